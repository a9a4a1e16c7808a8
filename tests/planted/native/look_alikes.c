/* Operators that a careless tester would call racy. Some are faulty, but concurrency is never the cause. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "planted.h"

/* Far beyond rounding, whatever the value. */
static void spoil(float *element) { *element = 2 * fabsf(*element) + 1; }

static const char *rounding_noise(Kernel *kernel, Call *call) {
    add_rounding_noise(call);
    return NULL;
}

static const char *nan_outputs(Kernel *kernel, Call *call) {
    for (size_t i = 3; i < call->count; i += 4) call->y[i] = NAN;
    return NULL;
}

static const char *slow(Kernel *kernel, Call *call) {
    nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, NULL);
    return NULL;
}

static const char *locks_internally(Kernel *kernel, Call *call) {
    pthread_mutex_lock(&kernel->lock);
    pass_through_scratch(kernel->state, call, kernel->window_ns);
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static const char *sleeps_under_a_lock(Kernel *kernel, Call *call) {
    pthread_mutex_lock(&kernel->lock);
    nanosleep(&(struct timespec){.tv_nsec = 1000 * 1000}, NULL);
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static const char *carried_state(Kernel *kernel, Call *call) {
    _Atomic float *previous = kernel->state;
    float *element = &call->y[call->count / 2];
    *element += atomic_exchange(previous, *element);
    return NULL;
}

typedef struct {
    size_t count;
    float *values;
} LastOutput;

/* One branch never writes its result, so such an input gets the answer of the last call of its size. */
static const char *left_over_output(Kernel *kernel, Call *call) {
    LastOutput *last = kernel->state;
    size_t bytes = call->count * sizeof(float);
    pthread_mutex_lock(&kernel->lock);
    if (last->count == call->count && call->x[0] < 0) memcpy(call->y, last->values, bytes);
    *last = (LastOutput){call->count, memcpy(realloc(last->values, bytes), call->y, bytes)};
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static void release_last_output(void *state) { free(((LastOutput *)state)->values); }

static const char *rare_fault(Kernel *kernel, Call *call) {
    if (one_in(kernel->rarity)) spoil(&call->y[call->count / 2]);
    return NULL;
}

/* Once it has struck, every call fails, so the rate seen says nothing about how long a control must be. */
static const char *sticky_fault(Kernel *kernel, Call *call) {
    atomic_bool *struck = kernel->state;
    if (one_in(kernel->rarity)) *struck = true;
    if (*struck) spoil(&call->y[call->count / 2]);
    return NULL;
}

static const char *always_aborts(Kernel *kernel, Call *call) { abort(); }

static const char *hangs_eventually(Kernel *kernel, Call *call) {
    enum { HEALTHY_CALLS = 400 }; /* Enough to get through the golden runs. */
    atomic_uint *calls = kernel->state;
    if (atomic_fetch_add(calls, 1) < HEALTHY_CALLS) return NULL;
    for (;;) pause();
}

static const char *writes_input(Kernel *kernel, Call *call) {
    spoil(&call->x[call->count / 2]);
    return NULL;
}

/* ORT does not check that dimensions with one name agree, so inputs of different lengths get this far. */
static const char *broken_by_rejection(Kernel *kernel, Call *call) {
    atomic_long *left_busy = kernel->state;
    if (*left_busy >= kernel->rarity) return "every request is still busy with an earlier call";
    if (call->second_count == call->count) return NULL;
    ++*left_busy;
    return "the inputs differ in size";
}

/* One rejected call in `rarity` breaks it. Valid calls are slow and rejected ones are not, so a disturbing thread that
 * runs freely gets through far more of them than one that takes turns with the callers. */
static const char *rarely_broken_by_rejection(Kernel *kernel, Call *call) {
    atomic_bool *broken = kernel->state;
    if (call->second_count != call->count) {
        if (one_in(kernel->rarity)) *broken = true;
        return "the inputs differ in size";
    }
    nanosleep(&(struct timespec){.tv_nsec = 30 * 1000 * 1000}, NULL);
    return *broken ? "an earlier call left it broken" : NULL;
}

static const char *ignores_input(Kernel *kernel, Call *call) {
    for (size_t i = 0; i < call->count; i++) call->y[i] = 1;
    return NULL;
}

/* No ordinary input has one. */
static const char *fails_on_denormals(Kernel *kernel, Call *call) {
    if (fpclassify(call->x[0]) == FP_SUBNORMAL) *(volatile int *)kernel->operator->release = 0;
    return NULL;
}

const Operator LOOK_ALIKES[] = {
    {"FailsOnDenormals", fails_on_denormals},
    {"RoundingNoise", rounding_noise},
    {"NanOutputs", nan_outputs},
    {"Slow", slow},
    {"LocksInternally", locks_internally, sizeof(Scratch)},
    {"CarriedState", carried_state, sizeof(_Atomic float)},
    {"LeftOverOutput", left_over_output, sizeof(LastOutput), release_last_output},
    {"RareFault", rare_fault},
    {"StickyFault", sticky_fault, sizeof(atomic_bool)},
    {"AlwaysAborts", always_aborts},
    {"HangsEventually", hangs_eventually, sizeof(atomic_uint)},
    {"WritesInput", writes_input},
    {"BrokenByRejection", broken_by_rejection, sizeof(atomic_long), .has_second_input = true},
    {"RarelyBrokenByRejection", rarely_broken_by_rejection, sizeof(atomic_bool), .has_second_input = true},
    {"SleepsUnderALock", sleeps_under_a_lock},
    {"IgnoresInput", ignores_input},
    {NULL},
};
