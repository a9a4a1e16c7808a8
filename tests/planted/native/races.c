/* Operators that are right on one thread and wrong on several. `kernel->fixed` turns each into its correct twin. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "planted.h"

static const char *shared_scratch(Kernel *kernel, Call *call) {
    Scratch own;
    pass_through_scratch(kernel->fixed ? &own : kernel->state, call, kernel->window_ns);
    return NULL;
}

/* Callers with one shape write the same descriptor, so only distinct shapes collide. */
static const char *shared_descriptor(Kernel *kernel, Call *call) {
    size_t own, *descriptor = kernel->fixed ? &own : kernel->state;
    *descriptor = call->count;
    work_for(kernel->window_ns);
    return *descriptor == call->count ? NULL : "PLANTED_STATUS_BAD_PARAM: the descriptor does not match the tensor";
}

typedef struct {
    bool claimed;
    float weight;
} LazyWeight;

/* The flag goes up before the weight is ready, so a second early caller multiplies by zero. */
static void apply_lazy_weight(Kernel *kernel, Call *call, LazyWeight *lazy, pthread_mutex_t *lock) {
    if (kernel->fixed) pthread_mutex_lock(lock);
    if (!lazy->claimed) {
        lazy->claimed = true;
        work_for(kernel->window_ns);
        lazy->weight = 1;
    }
    if (kernel->fixed) pthread_mutex_unlock(lock);
    scale_output(call, lazy->weight);
}

static const char *lazy_kernel(Kernel *kernel, Call *call) {
    apply_lazy_weight(kernel, call, kernel->state, &kernel->lock);
    return NULL;
}

static const char *lazy_static(Kernel *kernel, Call *call) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static LazyWeight weights[2]; /* One each, or running the twin would warm up the race. */
    apply_lazy_weight(kernel, call, &weights[kernel->fixed], &lock);
    return NULL;
}

typedef struct {
    float *values;
    size_t count;
} Ones;

static void release_ones(void *state) { free(((Ones *)state)->values); }

static void grow_ones(Ones *ones, size_t count) {
    float *grown = malloc(count * sizeof(float));
    for (size_t i = 0; i < count; i++) grown[i] = 1;
    /* As the block's next owner would; volatile, or the compiler drops stores to memory about to be freed. */
    for (size_t i = 0; i < ones->count; i++) ((volatile float *)ones->values)[i] = 0;
    free(ones->values);
    *ones = (Ones){grown, count};
}

/* Growing is locked and reading is not. It ends for good once the session has seen its largest shape. */
static const char *regrown_buffer(Kernel *kernel, Call *call) {
    Ones *ones = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    if (ones->count < call->count) grow_ones(ones, call->count);
    const float *values = ones->values;
    if (!kernel->fixed) pthread_mutex_unlock(&kernel->lock);
    work_for(kernel->window_ns);
    for (size_t i = 0; i < call->count; i++) call->y[i] *= values[i];
    unlock_if_fixed(kernel);
    return NULL;
}

/* The first caller to finish takes the workspace away from the others, who then segfault. */
static const char *released_workspace(Kernel *kernel, Call *call) {
    float *own, **workspace = kernel->fixed ? &own : kernel->state;
    float *mapped = mmap(NULL, sizeof(float), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return "no memory for the workspace";
    *mapped = 1;
    *workspace = mapped;
    work_for(kernel->window_ns);
    scale_output(call, **workspace);
    *workspace = NULL;
    munmap(mapped, sizeof(float));
    return NULL;
}

static const char *lock_order(Kernel *kernel, Call *call) {
    atomic_uint *calls = kernel->state;
    bool reversed = atomic_fetch_add(calls, 1) % 2 && !kernel->fixed;
    pthread_mutex_t *outer = reversed ? &kernel->second_lock : &kernel->lock;
    pthread_mutex_t *inner = reversed ? &kernel->lock : &kernel->second_lock;
    pthread_mutex_lock(outer);
    work_for(kernel->window_ns);
    pthread_mutex_lock(inner);
    pthread_mutex_unlock(inner);
    pthread_mutex_unlock(outer);
    return NULL;
}

/* The lock covers one session and the buffer all of them, so only a session per thread collides. */
static const char *shared_static(Kernel *kernel, Call *call) {
    static Scratch process_wide;
    pthread_mutex_lock(&kernel->lock);
    pass_through_scratch(kernel->fixed ? kernel->state : &process_wide, call, kernel->window_ns);
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Another caller's parity flips the last bit of one element, which any tolerance would forgive. */
static const char *one_bit(Kernel *kernel, Call *call) {
    uint32_t own, *shared_parity = kernel->fixed ? &own : kernel->state;
    float *element = &call->y[call->count / 2];
    uint32_t bits = bits_of(*element), parity = __builtin_parity(bits);
    *shared_parity = parity;
    work_for(kernel->window_ns);
    bits ^= parity ^ *shared_parity;
    memcpy(element, &bits, sizeof bits);
    return NULL;
}

/* Atomic, so that the window is the one asked for: a plain store could wait in the core's store buffer, unseen by
 * other cores, for longer than a narrow window lasts. */
static float park_and_fetch(Kernel *kernel, float value) {
    _Atomic float own, *slot = kernel->fixed ? &own : kernel->state;
    atomic_store(slot, value);
    work_for(kernel->window_ns);
    return atomic_load(slot);
}

/* Every call disturbs the others, and one in `rarity` can be hurt, so that failures fall in proportion. */
static const char *window(Kernel *kernel, Call *call) {
    float *element = &call->y[call->count / 2];
    float fetched = park_and_fetch(kernel, *element);
    if (one_in(kernel->rarity)) *element = fetched;
    return NULL;
}

/* The damage is thousands of times the noise, yet small enough to slip under a generous fixed tolerance. */
static const char *race_under_noise(Kernel *kernel, Call *call) {
    float *element = &call->y[call->count / 2];
    float fetched = park_and_fetch(kernel, *element);
    if (bits_of(fetched) != bits_of(*element)) *element += (fetched - *element) / 256;
    add_rounding_noise(call);
    return NULL;
}

enum { TASKS = 8 };

typedef struct {
    Kernel *kernel;
    Call *call;
    float temporaries[TASKS];
} Job;

static void run_task(void *opaque, size_t task) {
    Job *job = opaque;
    size_t first = task * job->call->count / TASKS, end = (task + 1) * job->call->count / TASKS;
    if (first == end) return;
    float *temporary = &job->temporaries[job->kernel->fixed ? task : 0];
    *temporary = job->call->y[first];
    work_for(job->kernel->window_ns);
    job->call->y[first] = *temporary;
}

/* Callers share nothing; the tasks of one call do. */
static const char *intra_op(Kernel *kernel, Call *call) {
    Job job = {.kernel = kernel, .call = call};
    parallel_for(kernel, call, run_task, TASKS, &job);
    return NULL;
}

typedef struct {
    atomic_bool is_packed;
    volatile uint8_t bits;
} PackedWeight;

static void pack_bit(void *opaque, size_t bit) {
    Kernel *kernel = opaque;
    PackedWeight *weight = kernel->state;
    lock_if_fixed(kernel);
    uint8_t before = weight->bits;
    work_for(kernel->window_ns);
    weight->bits = before | 1 << bit;
    unlock_if_fixed(kernel);
}

static void multiply_tile(void *unused, size_t tile) { work_for(20000); }

/* The tasks that pack a weight share its bytes. That happens once in a session, and in few are the tasks apart. */
static const char *parallel_packing(Kernel *kernel, Call *call) {
    PackedWeight *weight = kernel->state;
    pthread_mutex_lock(&kernel->second_lock);
    if (!weight->is_packed && one_in(kernel->rarity)) parallel_for(kernel, call, pack_bit, TASKS, kernel);
    else if (!weight->is_packed) weight->bits = UINT8_MAX;
    weight->is_packed = true;
    pthread_mutex_unlock(&kernel->second_lock);
    parallel_for(kernel, call, multiply_tile, TASKS, NULL);
    scale_output(call, (float)weight->bits / UINT8_MAX);
    return NULL;
}

/* Two operators guard one buffer, each with a lock of its own, so either is safe without the other. */
static pthread_mutex_t left_lock = PTHREAD_MUTEX_INITIALIZER, right_lock = PTHREAD_MUTEX_INITIALIZER;

static const char *use_pair_scratch(Kernel *kernel, Call *call, pthread_mutex_t *lock) {
    static Scratch scratch;
    pthread_mutex_lock(lock);
    pass_through_scratch(&scratch, call, kernel->window_ns);
    pthread_mutex_unlock(lock);
    return NULL;
}

static const char *pair_left(Kernel *kernel, Call *call) { return use_pair_scratch(kernel, call, &left_lock); }

static const char *pair_right(Kernel *kernel, Call *call) {
    return use_pair_scratch(kernel, call, kernel->fixed ? &left_lock : &right_lock);
}

const Operator RACES[] = {
    {"SharedScratch", shared_scratch, sizeof(Scratch)},
    {"SharedDescriptor", shared_descriptor, sizeof(size_t)},
    {"LazyKernel", lazy_kernel, sizeof(LazyWeight)},
    {"LazyStatic", lazy_static},
    {"RegrownBuffer", regrown_buffer, sizeof(Ones), release_ones},
    {"ReleasedWorkspace", released_workspace, sizeof(float *)},
    {"LockOrder", lock_order, sizeof(atomic_uint)},
    {"SharedStatic", shared_static, sizeof(Scratch)},
    {"OneBit", one_bit, sizeof(uint32_t)},
    {"Window", window, sizeof(_Atomic float)},
    {"RaceUnderNoise", race_under_noise, sizeof(_Atomic float)},
    {"IntraOp", intra_op},
    {"ParallelPacking", parallel_packing, sizeof(PackedWeight)},
    {"PairLeft", pair_left},
    {"PairRight", pair_right},
    {NULL},
};
