/* cuFFT. A plan keeps its size and its stream, and one that was never made, or was destroyed, is refused. */
#include "rig.h"

enum { INVALID_PLAN = 1, ALLOC_FAILED = 2, EXEC_FAILED = 6, MOST_PLANS = 1 << 16 };

static struct Plan {
    long long batch;
    void *volatile stream;
} plans[MOST_PLANS];
static _Atomic int created;

static int is_made(int plan) { return plan > 0 && plan < MOST_PLANS && plans[plan].batch; }

int cufftCreate(int *plan) {
    ENTER(EXEC_FAILED);
    return (*plan = ++created) < MOST_PLANS ? 0 : ALLOC_FAILED;
}

int cufftXtMakePlanMany(int plan, int rank, long long *sizes, long long *in_embed, long long in_stride, long long in_distance,
                        int in_type, long long *out_embed, long long out_stride, long long out_distance, int out_type,
                        long long batch, size_t *workspace) {
    ENTER(EXEC_FAILED);
    if (plan <= 0 || plan >= MOST_PLANS) return INVALID_PLAN;
    plans[plan].batch = batch, *workspace = 0;
    return 0;
}

int cufftSetStream(int plan, void *stream) {
    ENTER(EXEC_FAILED);
    return is_made(plan) ? (plans[plan].stream = stream, 0) : INVALID_PLAN;
}

int cufftXtExec(int plan) {
    ENTER(EXEC_FAILED);
    return is_made(plan) ? 0 : INVALID_PLAN;
}

int cufftDestroy(int plan) { return is_made(plan) ? (plans[plan].batch = 0) : INVALID_PLAN; }
