/* cuDNN's handles, statuses, and the descriptors of its layers. */
#include "cudnn.h"

#include <stdio.h>

enum { NCHW, NHWC, PER_ACTIVATION = 0, DNN_HALF = 2, DNN_BFLOAT16 = 9 };

typedef struct {
    Handle stream;
} Dnn;

static bool is_version_9(void) { return hardware.cuda_major > 11; }
static int bad_param_status(void) { return is_version_9() ? 2000 : 3; }

int bad_param(const char *complaint) { return library_refuses(bad_param_status(), complaint); }
int bad_descriptor(void) { return bad_param("a handle or descriptor was destroyed, or never set"); }

int create_descriptor(Handle *handle, Kind kind, size_t bytes) {
    LOCKED;
    create(handle, kind, bytes);
    return 0;
}

int destroy_descriptor(Handle handle, Kind kind) {
    LOCKED;
    return !handle || destroy(handle, kind) ? 0 : bad_descriptor();
}

static int as_cudnn_status(int of_runtime) { return !of_runtime ? 0 : is_version_9() ? 5000 : 8; }

int send_to_cudnn(const Step *step, Handle handle) {
    Dnn *dnn = find(handle, DNN);
    return dnn ? as_cudnn_status(send_step(step, dnn->stream)) : bad_descriptor();
}

int wait_for_cudnn(Handle handle) { return as_cudnn_status(wait_for_stream(stream_of(((Dnn *)find(handle, DNN))->stream))); }

EXPORT size_t cudnnGetVersion(void) { return is_version_9() ? 91000 : 8900; }
EXPORT size_t cudnnGetCudartVersion(void) { return 1000 * hardware.cuda_major; }
EXPORT void cudnnGetLastErrorString(char *text, size_t room) { snprintf(text, room, "%s", self.complaint); }

EXPORT const char *cudnnGetErrorString(int status) {
    return !status ? "CUDNN_STATUS_SUCCESS" : with_complaint(status == bad_param_status() ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED");
}

#define WITH(type, kind, statement)    \
    LOCKED;                            \
    type *it = find(handle, kind);     \
    return it ? (statement, 0) : bad_descriptor()

EXPORT int cudnnCreate(Handle *handle) { return create_descriptor(handle, DNN, sizeof(Dnn)); }
EXPORT int cudnnDestroy(Handle handle) { return destroy_descriptor(handle, DNN); }
EXPORT int cudnnSetStream(Handle handle, Handle stream) { WITH(Dnn, DNN, it->stream = stream); }
EXPORT int cudnnGetStream(Handle handle, Handle *stream) { WITH(Dnn, DNN, *stream = it->stream); }

DESCRIPTOR(Tensor, DNN_TENSOR, Tensor)
DESCRIPTOR(Filter, DNN_FILTER, Tensor)
DESCRIPTOR(Convolution, DNN_WINDOW, Window)
DESCRIPTOR(Pooling, DNN_WINDOW, Window)
DESCRIPTOR(Activation, DNN_SETTINGS, Settings)
DESCRIPTOR(ReduceTensor, DNN_SETTINGS, Settings)
DESCRIPTOR(LRN, DNN_SETTINGS, Settings)
DESCRIPTOR(Dropout, DNN_SETTINGS, Settings)

size_t dnn_type_bytes(int type) {
    static const uint8_t bytes[] = {4, 8, 2, 1, 4, 1, 1, 1, 1, 2, 8, 1, 1, 1, 4};
    return (size_t)type < COUNT(bytes) ? bytes[type] : 1;
}

static Tensor *if_set(Tensor *tensor) { return tensor && tensor->rank ? tensor : NULL; }
Tensor *tensor_of(Handle handle) { return if_set(find(handle, DNN_TENSOR)); }
Tensor *filter_of(Handle handle) { return if_set(find(handle, DNN_FILTER)); }

Tensor packed_tensor(int type, int format, int rank, const int *sizes) {
    Tensor tensor = {type, format, rank};
    int stride = format == NHWC ? sizes[1] : 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        bool is_innermost = format == NHWC && axis == 1;
        tensor.sizes[axis] = sizes[axis], tensor.strides[axis] = is_innermost ? 1 : stride;
        stride *= is_innermost ? 1 : sizes[axis];
    }
    return tensor;
}

void add_tensor(Step *step, Use use, const Tensor *tensor, uintptr_t at) {
    size_t span = 1, elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        span += (size_t)(tensor->sizes[axis] - 1) * tensor->strides[axis], elements *= tensor->sizes[axis];
    step->identity = mix(mix_bytes(step->identity, tensor, sizeof *tensor), at != 0);
    add_operand(step, (Operand){at, use == WRITES && span > elements ? UPDATES : use, span * dnn_type_bytes(tensor->type), span > elements});
}

/* Without strides it is packed. */
static int set_tensor(Handle handle, Kind kind, int type, int format, int rank, const int *sizes, const int *strides) {
    LOCKED;
    Tensor *tensor = find(handle, kind);
    if (!tensor) return bad_descriptor();
    if (rank <= 0 || rank > MOST_AXES) return bad_param("a tensor has no axis, or more than eight");
    for (int axis = 0; axis < rank; axis++)
        if (sizes[axis] <= 0 || (strides && strides[axis] <= 0)) return bad_param("a tensor has a size or a stride that is not positive");
    *tensor = packed_tensor(type, format, rank, sizes);
    if (strides) memcpy(tensor->strides, strides, rank * sizeof *strides);
    return 0;
}

EXPORT int cudnnSetTensorNdDescriptor(Handle handle, int type, int rank, const int *sizes, const int *strides) {
    return set_tensor(handle, DNN_TENSOR, type, NCHW, rank, sizes, strides);
}

EXPORT int cudnnSetTensor4dDescriptor(Handle handle, int format, int type, int n, int c, int h, int w) {
    return set_tensor(handle, DNN_TENSOR, type, format, 4, (int[]){n, c, h, w}, NULL);
}

EXPORT int cudnnSetTensor4dDescriptorEx(Handle handle, int type, int n, int c, int h, int w, int n_stride, int c_stride, int h_stride, int w_stride) {
    return cudnnSetTensorNdDescriptor(handle, type, 4, (int[]){n, c, h, w}, (int[]){n_stride, c_stride, h_stride, w_stride});
}

EXPORT int cudnnSetFilterNdDescriptor(Handle handle, int type, int format, int rank, const int *sizes) {
    return set_tensor(handle, DNN_FILTER, type, format, rank, sizes, NULL);
}

EXPORT int cudnnSetFilter4dDescriptor(Handle handle, int type, int format, int k, int c, int h, int w) {
    return cudnnSetFilterNdDescriptor(handle, type, format, 4, (int[]){k, c, h, w});
}

static int describe(const Tensor *tensor, int asked, int *type, int *rank, int *sizes, int *strides) {
    if (!tensor) return bad_descriptor();
    *type = tensor->type, *rank = tensor->rank;
    for (int axis = 0; axis < asked && axis < tensor->rank; axis++) {
        sizes[axis] = tensor->sizes[axis];
        if (strides) strides[axis] = tensor->strides[axis];
    }
    return 0;
}

EXPORT int cudnnGetTensorNdDescriptor(Handle handle, int asked, int *type, int *rank, int *sizes, int *strides) {
    STEP;
    return describe(find(handle, DNN_TENSOR), asked, type, rank, sizes, strides);
}

EXPORT int cudnnGetFilterNdDescriptor(Handle handle, int asked, int *type, int *format, int *rank, int *sizes) {
    STEP;
    Tensor *filter = find(handle, DNN_FILTER);
    *format = filter ? filter->format : NCHW;
    return describe(filter, asked, type, rank, sizes, NULL);
}

EXPORT int cudnnDeriveBNTensorDescriptor(Handle handle, Handle of, int mode) {
    STEP;
    Tensor *derived = find(handle, DNN_TENSOR), *x = tensor_of(of);
    if (!derived || !x) return bad_descriptor();
    int sizes[MOST_AXES];
    for (int axis = 0; axis < x->rank; axis++) sizes[axis] = axis == 1 || (axis && mode == PER_ACTIVATION) ? x->sizes[axis] : 1;
    *derived = packed_tensor(x->type == DNN_HALF || x->type == DNN_BFLOAT16 ? 0 : x->type, NCHW, x->rank, sizes);
    return 0;
}

static int set_window(Handle handle, int rank, int mode, int type, const int *sizes, const int *pads, const int *strides, const int *dilations) {
    LOCKED;
    Window *window = find(handle, DNN_WINDOW);
    if (!window) return bad_descriptor();
    if (rank < 0 || rank > MOST_AXES - 2) return bad_param("a window has too many axes");
    Window set = {rank, mode, type, window->groups ?: 1};
    for (int axis = 0; axis < rank; axis++) {
        set.sizes[axis] = sizes ? sizes[axis] : 0, set.dilations[axis] = dilations ? dilations[axis] : 1;
        set.pads[axis] = pads[axis], set.strides[axis] = strides[axis];
        if (pads[axis] < 0 || strides[axis] <= 0 || set.dilations[axis] <= 0) return bad_param("a window has a negative pad, or a stride that is not positive");
    }
    *window = set;
    return 0;
}

EXPORT int cudnnSetConvolutionNdDescriptor(Handle handle, int rank, const int *pads, const int *strides, const int *dilations, int mode, int type) {
    return set_window(handle, rank, mode, type, NULL, pads, strides, dilations);
}

EXPORT int cudnnSetConvolution2dDescriptor(Handle handle, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h, int dilation_w, int mode, int type) {
    return set_window(handle, 2, mode, type, NULL, (int[]){pad_h, pad_w}, (int[]){stride_h, stride_w}, (int[]){dilation_h, dilation_w});
}

EXPORT int cudnnSetPoolingNdDescriptor(Handle handle, int mode, int nan_mode, int rank, const int *sizes, const int *pads, const int *strides) {
    return set_window(handle, rank, mode, 0, sizes, pads, strides, NULL);
}

EXPORT int cudnnSetPooling2dDescriptor(Handle handle, int mode, int nan_mode, int height, int width, int pad_h, int pad_w, int stride_h, int stride_w) {
    return set_window(handle, 2, mode, 0, (int[]){height, width}, (int[]){pad_h, pad_w}, (int[]){stride_h, stride_w}, NULL);
}

EXPORT int cudnnSetConvolutionGroupCount(Handle handle, int groups) { WITH(Window, DNN_WINDOW, it->groups = groups); }
EXPORT int cudnnSetConvolutionMathType(Handle handle, int math) { WITH(Window, DNN_WINDOW, (void)it); }

EXPORT int cudnnSetActivationDescriptor(Handle handle, int mode, int nan_mode, double coefficient) {
    WITH(Settings, DNN_SETTINGS, it->identity = mix_bytes(mode, &coefficient, sizeof coefficient));
}

EXPORT int cudnnSetReduceTensorDescriptor(Handle handle, int operation, int type, int nan_mode, int indices, int index_type) {
    WITH(Settings, DNN_SETTINGS, it->identity = MIX(0, operation, type, indices));
}

EXPORT int cudnnSetLRNDescriptor(Handle handle, unsigned size, double alpha, double beta, double bias) {
    double numbers[] = {alpha, beta, bias};
    WITH(Settings, DNN_SETTINGS, it->identity = mix_bytes(size, numbers, sizeof numbers));
}

EXPORT int cudnnSetDropoutDescriptor(Handle handle) { WITH(Settings, DNN_SETTINGS, (void)it); }
EXPORT int cudnnDropoutGetStatesSize(Handle handle, size_t *bytes) { return *bytes = WORKSPACE_BYTES, 0; }
