/* cuDNN. Its descriptors keep what they were told, and a call whose descriptors disagree is refused. */
#include "rig.h"

enum { BAD_PARAM = 2000, EXECUTION_FAILED = 5000, MOST_AXES = 8 };
enum { TYPE_INT64 = 3, TYPE_DESCRIPTOR = 15, TYPE_INT32 = 23, EXECUTION_PLAN = 5 };

typedef struct {
    int type, rank, sizes[MOST_AXES], strides[MOST_AXES];
} Tensor;

typedef struct {
    int steps, batch;
} Sequences;

static int create(void **created, size_t bytes) { return *created = calloc(1, bytes), 0; }
static int destroy(void *descriptor) { return free(descriptor), 0; }

size_t cudnnGetVersion(void) { return 91000; }
const char *cudnnGetErrorString(int status) { return status == BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED"; }
void cudnnGetLastErrorString(char *text, size_t room) { *text = 0; }
int cudnnGetStream(void *handle, void **stream) { return *stream = NULL, 0; }

int cudnnCreateTensorDescriptor(void **created) { return create(created, sizeof(Tensor)); }
int cudnnDestroyTensorDescriptor(void *descriptor) { return destroy(descriptor); }

int cudnnSetTensorNdDescriptor(Tensor *tensor, int type, int rank, const int *sizes, const int *strides) {
    if (rank > MOST_AXES) return BAD_PARAM;
    tensor->type = type, tensor->rank = rank;
    memcpy(tensor->sizes, sizes, rank * sizeof(int));
    memcpy(tensor->strides, strides, rank * sizeof(int));
    return 0;
}

int cudnnGetTensorNdDescriptor(const Tensor *tensor, int asked, int *type, int *rank, int *sizes, int *strides) {
    *type = tensor->type, *rank = tensor->rank;
    for (int axis = 0; axis < asked && axis < MOST_AXES; axis++) sizes[axis] = tensor->sizes[axis], strides[axis] = tensor->strides[axis];
    return 0;
}

int cudnnCreateRNNDataDescriptor(void **created) { return create(created, sizeof(Sequences)); }
int cudnnDestroyRNNDataDescriptor(void *descriptor) { return destroy(descriptor); }

int cudnnSetRNNDataDescriptor(Sequences *data, int type, int layout, int steps, int batch) {
    *data = (Sequences){steps, batch};
    return 0;
}

int cudnnGetRNNWeightParams(void *handle, void *rnn, int layer, size_t bytes, void *weights, int part, Tensor *matrix,
                            void **matrix_address, Tensor *bias, void **bias_address) {
    ENTER(EXECUTION_FAILED);
    *matrix = *bias = (Tensor){.rank = 3, .sizes = {1, 1, 1}, .strides = {1, 1, 1}};
    *matrix_address = *bias_address = weights;
    return 0;
}

int cudnnRNNForward(void *handle, void *rnn, int mode, void *lengths, Sequences *x, void *x_data, Sequences *y, void *y_data,
                    Tensor *hidden) {
    ENTER(EXECUTION_FAILED);
    return x->steps == y->steps && x->batch == y->batch && hidden->sizes[1] == x->batch ? 0 : BAD_PARAM;
}

int cudnnGetRNNTempSpaceSizes(void *handle, void *rnn, int mode, void *x, size_t *workspace, size_t *reserve) {
    *workspace = rig_number("RIG_WORKSPACE_MIB", 0) * (1 << 20) + 256;
    if (reserve) *reserve = 0;
    return 0;
}

int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) { return *bytes = 256, 0; }
int cudnnGetReductionIndicesSize(void *handle, void *how, void *from, void *to, size_t *bytes) { return *bytes = 256, 0; }
int cudnnGetReductionWorkspaceSize(void *handle, void *how, void *from, void *to, size_t *bytes) { return *bytes = 256, 0; }

int cudnnGetConvolutionForwardWorkspaceSize(void *handle, void *x, void *w, void *how, void *y, int algorithm, size_t *bytes) {
    return *bytes = 256, 0;
}

static int one_algorithm(int *count, void *results) { return *count = 1, memset(results, 0, 48), 0; }

int cudnnGetConvolutionForwardAlgorithm_v7(void *handle, void *x, void *w, void *how, void *y, int asked, int *count, void *results) {
    return one_algorithm(count, results);
}

int cudnnFindConvolutionForwardAlgorithmEx(void *handle, void *x, void *x_data, void *w, void *w_data, void *how, void *y,
                                           void *y_data, int asked, int *count, void *results) {
    return one_algorithm(count, results);
}

int cudnnBackendCreateDescriptor(int kind, void **created) {
    create(created, sizeof kind);
    *(int *)*created = kind;
    return 0;
}

int cudnnBackendDestroyDescriptor(void *descriptor) { return destroy(descriptor); }

/* A plan is built on the first call of each shape, and the real library searches for an algorithm then. */
int cudnnBackendFinalize(int *kind) {
    ENTER(EXECUTION_FAILED);
    static _Atomic int searched;
    if (*kind == EXECUTION_PLAN && !searched++) rig_sleep(rig_number("RIG_FIRST_CALL_SECONDS", 0));
    return 0;
}

int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t asked, int64_t *count, void *values) {
    if (count) *count = type == TYPE_INT64 || type == TYPE_DESCRIPTOR;
    if (type == TYPE_INT64 && values && asked) *(int64_t *)values = 0;
    if (type == TYPE_INT32 && values && asked) *(int32_t *)values = 0;
    return 0;
}
