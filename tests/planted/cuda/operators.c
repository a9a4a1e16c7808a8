/* Faults of CUDA operators, each with a correct twin. They are written against CUDA's own functions, as a user's are. */
#include "../native/planted.h"

enum { NCHW = 0, FLOAT = 0, RELU = 1, NON_BLOCKING = 1, HOST_TO_DEVICE = 1, ON_DEVICE = 3, SCRATCH_FLOATS = 64 };
enum { SCRATCH_BYTES = SCRATCH_FLOATS * sizeof(float) };

int cudaMalloc(void *, size_t), cudaMallocHost(void *, size_t), cudaMemset(void *, int, size_t);
int cudaMemsetAsync(void *, int, size_t, void *), cudaStreamSynchronize(void *), cudaStreamCreateWithFlags(void **, unsigned);
int cudaEventCreate(void **), cudaEventRecord(void *, void *), cudaStreamWaitEvent(void *, void *, unsigned);
int cudaEventSynchronize(void *), cudaEventDestroy(void *), cudaStreamDestroy(void *);
int cublasCreate_v2(void **), cublasSetStream_v2(void *, void *), cublasDestroy_v2(void *);
int cublasSscal_v2(void *, int, const float *, float *, int), cusparseCreate(void **);
int cudnnCreate(void **), cudnnSetStream(void *, void *), cudnnDestroy(void *);
int cudnnCreateTensorDescriptor(void **), cudnnDestroyTensorDescriptor(void *);
int cudnnSetTensor4dDescriptor(void *, int, int, int, int, int, int);
int cudnnSoftmaxForward(void *, int, int, const float *, void *, const void *, const float *, void *, void *);
const char *cudnnGetErrorString(int);

typedef struct {
    void *descriptor, *events[2];
    float *scratch, *staging, factor;
    unsigned calls;
} State;

static void lock(Kernel *kernel) { pthread_mutex_lock(&kernel->lock); }
static void unlock(Kernel *kernel) { pthread_mutex_unlock(&kernel->lock); }

static State *prepared(Kernel *kernel) {
    State *state = kernel->state;
    lock(kernel);
    if (!state->scratch) {
        cudaMalloc(&state->scratch, 2 * SCRATCH_BYTES), cudaMallocHost(&state->staging, SCRATCH_BYTES);
        cudnnCreateTensorDescriptor(&state->descriptor);
        cudaEventCreate(&state->events[0]), cudaEventCreate(&state->events[1]);
    }
    unlock(kernel);
    return state;
}

/* The input's descriptor is the kernel's, and the output's is the call's. */
static const char *shared_descriptor(Kernel *kernel, Call *call) {
    State *state = prepared(kernel);
    void *handle, *output;
    cudnnCreate(&handle), cudnnSetStream(handle, call->stream), cudnnCreateTensorDescriptor(&output);
    cudnnSetTensor4dDescriptor(output, NCHW, FLOAT, call->count, 1, 1, 1);
    lock_if_fixed(kernel);
    cudnnSetTensor4dDescriptor(state->descriptor, NCHW, FLOAT, call->count, 1, 1, 1);
    int status = cudnnSoftmaxForward(handle, 0, 0, &(float){1}, state->descriptor, call->x, &(float){0}, output, call->y);
    unlock_if_fixed(kernel);
    cudnnDestroyTensorDescriptor(output), cudnnDestroy(handle);
    return status ? cudnnGetErrorString(status) : NULL;
}

static void pass_through(float *scratch, Call *call) {
    cudaMemcpyAsync(scratch, call->x, SCRATCH_BYTES, ON_DEVICE, call->stream);
    cudaMemcpyAsync(call->y, scratch, SCRATCH_BYTES, ON_DEVICE, call->stream);
}

/* A lock keeps the host's threads apart, and not the work that they have queued. */
static const char *locked_scratch(Kernel *kernel, Call *call) {
    State *state = prepared(kernel);
    lock(kernel);
    if (kernel->fixed) cudaStreamWaitEvent(call->stream, state->events[0], 0);
    pass_through(state->scratch, call);
    cudaEventRecord(state->events[0], call->stream);
    unlock(kernel);
    return NULL;
}

/* Each of two slots has its event, but the second begins in the middle of the first. */
static const char *overlapping_slots(Kernel *kernel, Call *call) {
    State *state = prepared(kernel);
    lock(kernel);
    unsigned slot = state->calls++ % 2;
    cudaStreamWaitEvent(call->stream, state->events[slot], 0);
    pass_through(state->scratch + slot * (kernel->fixed ? SCRATCH_FLOATS : SCRATCH_FLOATS / 2), call);
    cudaEventRecord(state->events[slot], call->stream);
    unlock(kernel);
    return NULL;
}

/* The next call fills the pinned buffer while this one's upload may still be waiting. */
static const char *reused_staging(Kernel *kernel, Call *call) {
    State *state = prepared(kernel);
    lock(kernel);
    if (kernel->fixed) cudaEventSynchronize(state->events[0]);
    state->staging[0] = call->count;
    cudaMemcpyAsync(call->y, state->staging, sizeof(float), HOST_TO_DEVICE, call->stream);
    cudaEventRecord(state->events[0], call->stream);
    unlock(kernel);
    return NULL;
}

/* No CUDA function is called between the write and the read. */
static const char *shared_number(Kernel *kernel, Call *call) {
    State *state = kernel->state;
    void *handle;
    cublasCreate_v2(&handle), cublasSetStream_v2(handle, call->stream);
    lock_if_fixed(kernel);
    *(volatile float *)&state->factor = call->count;
    float factor = *(volatile float *)&state->factor;
    unlock_if_fixed(kernel);
    cublasSscal_v2(handle, call->count, &factor, call->y, 1);
    cublasDestroy_v2(handle);
    return NULL;
}

/* The work is all ordered, but on another call's data. */
static const char *shared_pointer(Kernel *kernel, Call *call) {
    State *state = kernel->state;
    cudaStreamSynchronize(call->stream);
    lock_if_fixed(kernel);
    *(float *volatile *)&state->staging = call->x;
    float *source = *(float *volatile *)&state->staging;
    unlock_if_fixed(kernel);
    cudaMemcpyAsync(call->y, source, SCRATCH_BYTES, ON_DEVICE, call->stream);
    return NULL;
}

/* The default stream does not order ORT's, which are non-blocking. */
static const char *default_stream(Kernel *kernel, Call *call) {
    if (kernel->fixed) cudaMemsetAsync(call->y, 0, sizeof(float), call->stream);
    else cudaMemset(call->y, 0, sizeof(float));
    return NULL;
}

/* It forks to a stream of its own, and forgets to join. */
static const char *unjoined_stream(Kernel *kernel, Call *call) {
    void *side, *event;
    cudaStreamCreateWithFlags(&side, NON_BLOCKING), cudaEventCreate(&event);
    cudaEventRecord(event, call->stream), cudaStreamWaitEvent(side, event, 0);
    cudaMemcpyAsync(call->y, call->x, SCRATCH_BYTES, ON_DEVICE, side);
    if (kernel->fixed) cudaEventRecord(event, side), cudaStreamWaitEvent(call->stream, event, 0);
    cudaEventDestroy(event), cudaStreamDestroy(side);
    return NULL;
}

static const char *unknown_library(Kernel *kernel, Call *call) { return cusparseCreate(&(void *){NULL}), NULL; }

const Operator ON_CUDA[] = {
    {"SharedDescriptor", shared_descriptor, sizeof(State)},
    {"LockedScratch", locked_scratch, sizeof(State)},
    {"OverlappingSlots", overlapping_slots, sizeof(State)},
    {"ReusedStaging", reused_staging, sizeof(State)},
    {"SharedNumber", shared_number, sizeof(State)},
    {"SharedPointer", shared_pointer, sizeof(State)},
    {"DefaultStream", default_stream},
    {"UnjoinedStream", unjoined_stream},
    {"UnknownLibrary", unknown_library},
    {NULL},
};
