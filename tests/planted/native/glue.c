/* Presents the planted operators to ONNX Runtime as one custom-operator library. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "planted.h"

#define TRY(expression)                   \
    do {                                  \
        OrtStatus *status = (expression); \
        if (status) return status;        \
    } while (0)

enum { MAX_OPERATORS = 128, MAX_RANK = 64 };

typedef struct {
    OrtCustomOp callbacks; /* First, so that the pointer that ORT hands back is also the Registration's. */
    const Operator *operator;
} Registration;

typedef struct {
    int64_t dimensions[MAX_RANK];
    size_t rank, count;
    void *data;
} Tensor;

static Registration registrations[MAX_OPERATORS];
static size_t registration_count;
static _Atomic bool runtime_lends_threads;

static const Operator *operator_of(const OrtCustomOp *op) { return ((const Registration *)op)->operator; }
static const char *name_of(const OrtCustomOp *op) { return operator_of(op)->name; }
#ifdef FOR_CUDA
static const char *provider(const OrtCustomOp *op) { return "CUDAExecutionProvider"; }
#else
static const char *provider(const OrtCustomOp *op) { return NULL; }
#endif
static size_t input_count(const OrtCustomOp *op) { return operator_of(op)->has_second_input ? 2 : 1; }
static size_t output_count(const OrtCustomOp *op) { return 1; }
static int float_type(const OrtCustomOp *op, size_t index) { return ORT_FLOAT; }
static int required(const OrtCustomOp *op, size_t index) { return 0; }
static int default_memory(const OrtCustomOp *op, size_t index) { return 0; }

static int64_t attribute(const OrtApi *api, const OrtKernelInfo *info, const char *name, int64_t fallback) {
    int64_t value;
    OrtStatus *missing = api->KernelInfoGetAttribute_int64(info, name, &value);
    if (!missing) return value;
    api->ReleaseStatus(missing);
    return fallback;
}

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info, void **created) {
    Kernel *kernel = malloc(sizeof *kernel);
    *kernel = (Kernel){
        .operator = operator_of(op),
        .api = api,
        .fixed = attribute(api, info, "fixed", 0),
        .window_ns = attribute(api, info, "window_ns", 0),
        .rarity = attribute(api, info, "rarity", 1),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .second_lock = PTHREAD_MUTEX_INITIALIZER,
        .state = calloc(1, operator_of(op)->state_size),
    };
    if (kernel->operator->set_up) kernel->operator->set_up(kernel->state);
    *created = kernel;
    return NULL;
}

static void destroy_kernel(void *opaque) {
    Kernel *kernel = opaque;
    if (kernel->operator->release) kernel->operator->release(kernel->state);
    free(kernel->state);
    free(kernel);
}

static OrtStatus *read_shape(const OrtApi *api, const OrtShape *shape, Tensor *tensor) {
    TRY(api->GetDimensionsCount(shape, &tensor->rank));
    if (tensor->rank > MAX_RANK) return api->CreateStatus(ORT_FAIL, "too many dimensions");
    TRY(api->GetDimensions(shape, tensor->dimensions, tensor->rank));
    return api->GetTensorShapeElementCount(shape, &tensor->count);
}

static OrtStatus *read_input(const OrtApi *api, OrtKernelContext *context, size_t index, Tensor *tensor) {
    OrtValue *value;
    OrtShape *shape;
    TRY(api->KernelContext_GetInput(context, index, &value));
    TRY(api->GetTensorMutableData(value, &tensor->data));
    TRY(api->GetTensorTypeAndShape(value, &shape));
    OrtStatus *status = read_shape(api, shape, tensor);
    api->ReleaseTensorTypeAndShapeInfo(shape);
    return status;
}

static OrtStatus *compute(void *opaque, OrtKernelContext *context) {
    Kernel *kernel = opaque;
    const OrtApi *api = kernel->api;
    Tensor x, second = {.count = 0};
    OrtValue *output;
    void *y;
    TRY(read_input(api, context, 0, &x));
    if (kernel->operator->has_second_input) TRY(read_input(api, context, 1, &second));
    TRY(api->KernelContext_GetOutput(context, 0, x.dimensions, x.rank, &output));
    if (x.count == 0) return NULL;
    TRY(api->GetTensorMutableData(output, &y));
    Call call = {.context = context, .x = x.data, .y = y, .count = x.count, .second_count = second.count};
#ifdef FOR_CUDA
    TRY(api->KernelContext_GetGPUComputeStream(context, &call.stream));
    cudaMemcpyAsync(y, x.data, x.count * sizeof(float), 3 /* within the device */, call.stream);
#else
    memmove(y, x.data, x.count * sizeof(float));
#endif
    const char *error = kernel->operator->compute(kernel, &call);
    return error ? api->CreateStatus(ORT_FAIL, error) : NULL;
}

void parallel_for(Kernel *kernel, Call *call, void (*task)(void *, size_t), size_t tasks, void *job) {
    if (!runtime_lends_threads) {
        for (size_t index = 0; index < tasks; index++) task(job, index);
    } else if (kernel->api->KernelContext_ParallelFor(call->context, task, tasks, 0, job)) {
        abort();
    }
}

static void describe(const Operator *operators) {
    static const OrtCustomOp callbacks = {
        .version = ORT_API_VERSION,
        .GetName = name_of,
        .GetExecutionProviderType = provider,
        .GetInputType = float_type,
        .GetInputTypeCount = input_count,
        .GetOutputType = float_type,
        .GetOutputTypeCount = output_count,
        .KernelDestroy = destroy_kernel,
        .GetInputCharacteristic = required,
        .GetOutputCharacteristic = required,
        .GetInputMemoryType = default_memory,
        .CreateKernelV2 = create_kernel,
        .KernelComputeV2 = compute,
    };
    for (const Operator *operator = operators; operator->name; operator++) {
        if (registration_count == MAX_OPERATORS) abort();
        registrations[registration_count++] = (Registration){callbacks, operator};
    }
}

__attribute__((constructor)) static void describe_all(void) {
#ifdef FOR_CUDA
    describe(ON_CUDA);
#else
    describe(RACES);
    describe(HELD_OUT_RACES);
    describe(INSTANT_RACES);
    describe(HELD_OUT_INSTANT_RACES);
    describe(LOOK_ALIKES);
    describe(HARMLESS_WRITES);
    describe(SURROUNDINGS);
    describe(SCHEDULED_RACES);
    describe(HELD_OUT_SCHEDULED_RACES);
#endif
}

__attribute__((visibility("default"))) OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    const OrtApi *api = base->GetApi(ORT_API_VERSION);
    /* Asking for version 17 would tell as well, but a runtime that lacks it complains on stderr. */
    int major = 0, minor = 0;
    sscanf(base->GetVersionString(), "%d.%d", &major, &minor);
    runtime_lends_threads = major > 1 || minor >= 17;

    /* Never released: it must outlive every session made from these options, and ORT does not say when that is. */
    OrtCustomOpDomain *domain;
    TRY(api->CreateCustomOpDomain("planted", &domain));
    for (size_t i = 0; i < registration_count; i++) TRY(api->CustomOpDomain_Add(domain, &registrations[i].callbacks));
    return api->AddCustomOpDomain(options, domain);
}
