/* cuDNN's functions for one layer each. What they refuse is what cuDNN's API reference lists under CUDNN_STATUS_BAD_PARAM. */
#include "cudnn.h"

enum { ALGORITHM_RESULT_BYTES = 48 };

static size_t scalar_bytes(const Tensor *tensor) { return tensor->type == DNN_DOUBLE ? 8 : 4; }

static Step *begin_layer(const char *name, uint64_t numbers, const void *alpha, const Tensor *x, uintptr_t x_data, const void *beta,
                         const Tensor *y, uintptr_t y_data) {
    Step *step = begin_step(name, mix_bytes(mix_bytes(numbers, alpha, scalar_bytes(y)), beta, scalar_bytes(y)));
    add_tensor(step, READS, x, x_data);
    add_tensor(step, memcmp(beta, &(uint64_t){0}, scalar_bytes(y)) ? UPDATES : WRITES, y, y_data);
    return step;
}

static int size_along(const Tensor *tensor, int axis) { return axis < tensor->rank ? tensor->sizes[axis] : 1; }

/* With `may_broadcast`, a size of one in `part` agrees with any. */
static bool sizes_agree(const Tensor *part, const Tensor *whole, bool may_broadcast) {
    for (int axis = 0; axis < MOST_AXES; axis++)
        if (size_along(part, axis) != size_along(whole, axis) && !(may_broadcast && size_along(part, axis) == 1)) return false;
    return true;
}

static int disagreement(void) { return bad_param("the descriptors disagree in their sizes"); }

#define FROM_X_TO_Y const void *alpha, Handle x_handle, uintptr_t x_data, const void *beta, Handle y_handle, uintptr_t y_data

static int elementwise(const char *name, Handle handle, const Settings *settings, bool may_broadcast, FROM_X_TO_Y) {
    Tensor *x = tensor_of(x_handle), *y = tensor_of(y_handle);
    if (!x || !y || !settings) return bad_descriptor();
    if (!sizes_agree(x, y, may_broadcast)) return disagreement();
    return send_to_cudnn(begin_layer(name, settings->identity, alpha, x, x_data, beta, y, y_data), handle);
}

#define ELEMENTWISE(settings, may_broadcast) \
    STEP;                                    \
    return elementwise(__func__, handle, settings, may_broadcast, alpha, x_handle, x_data, beta, y_handle, y_data)

EXPORT int cudnnActivationForward(Handle handle, Handle how, FROM_X_TO_Y) { ELEMENTWISE(find(how, DNN_SETTINGS), false); }
EXPORT int cudnnLRNCrossChannelForward(Handle handle, Handle how, int mode, FROM_X_TO_Y) { ELEMENTWISE(find(how, DNN_SETTINGS), false); }
EXPORT int cudnnSoftmaxForward(Handle handle, int algorithm, int mode, FROM_X_TO_Y) { ELEMENTWISE(&(Settings){MIX(0, algorithm, mode)}, false); }
EXPORT int cudnnTransformTensor(Handle handle, FROM_X_TO_Y) { ELEMENTWISE(&(Settings){0}, false); }
EXPORT int cudnnAddTensor(Handle handle, FROM_X_TO_Y) { ELEMENTWISE(&(Settings){0}, true); }

static void add_workspace(Step *step, uintptr_t workspace, size_t bytes) { USES(step, WRITES, bytes ? workspace : 0, bytes); }

EXPORT int cudnnPoolingForward(Handle handle, Handle how, FROM_X_TO_Y) {
    STEP;
    Tensor *x = tensor_of(x_handle), *y = tensor_of(y_handle);
    Window *window = find(how, DNN_WINDOW);
    if (!x || !y || !window) return bad_descriptor();
    if (x->rank != y->rank || x->sizes[0] != y->sizes[0] || x->sizes[1] != y->sizes[1]) return disagreement();
    return send_to_cudnn(begin_layer(__func__, mix_bytes(0, window, sizeof *window), alpha, x, x_data, beta, y, y_data), handle);
}

static int check_reduction(Handle how, Handle x, Handle y) {
    if (!find(how, DNN_SETTINGS) || !tensor_of(x) || !tensor_of(y)) return bad_descriptor();
    return sizes_agree(tensor_of(y), tensor_of(x), true) ? 0 : disagreement();
}

EXPORT int cudnnGetReductionWorkspaceSize(Handle handle, Handle how, Handle x, Handle y, size_t *bytes) {
    STEP;
    *bytes = WORKSPACE_BYTES;
    return check_reduction(how, x, y);
}

EXPORT int cudnnGetReductionIndicesSize(Handle handle, Handle how, Handle x, Handle y, size_t *bytes) {
    STEP;
    int status = check_reduction(how, x, y);
    *bytes = sizeof(uint32_t);
    for (int axis = 0; !status && axis < tensor_of(y)->rank; axis++) *bytes *= tensor_of(y)->sizes[axis];
    return status;
}

EXPORT int cudnnReduceTensor(Handle handle, Handle how, uintptr_t indices, size_t indices_bytes, uintptr_t workspace, size_t workspace_bytes, FROM_X_TO_Y) {
    STEP;
    int status = check_reduction(how, x_handle, y_handle);
    if (status) return status;
    Settings *settings = find(how, DNN_SETTINGS);
    Step *step = begin_layer(__func__, settings->identity, alpha, tensor_of(x_handle), x_data, beta, tensor_of(y_handle), y_data);
    add_workspace(step, indices, indices_bytes), add_workspace(step, workspace, workspace_bytes);
    return send_to_cudnn(step, handle);
}

static int normalise(const char *name, Handle handle, uint64_t numbers, FROM_X_TO_Y, Handle each_handle, const uintptr_t each[6], Use running) {
    STEP;
    Tensor *x = tensor_of(x_handle), *y = tensor_of(y_handle), *per_channel = tensor_of(each_handle);
    if (!x || !y || !per_channel) return bad_descriptor();
    if (!sizes_agree(x, y, false) || !sizes_agree(per_channel, x, true) || per_channel->sizes[1] != x->sizes[1]) return disagreement();
    Step *step = begin_layer(name, numbers, alpha, x, x_data, beta, y, y_data);
    for (int at = 0; at < 6; at++) add_tensor(step, at < 2 ? READS : at < 4 ? running : WRITES, per_channel, each[at]);
    return send_to_cudnn(step, handle);
}

EXPORT int cudnnBatchNormalizationForwardInference(Handle handle, int mode, const void *alpha, const void *beta, Handle x, uintptr_t x_data,
                                                   Handle y, uintptr_t y_data, Handle each, uintptr_t scale, uintptr_t bias,
                                                   uintptr_t mean, uintptr_t variance, double epsilon) {
    uintptr_t statistics[6] = {scale, bias, mean, variance};
    return normalise(__func__, handle, mix_bytes(mode, &epsilon, sizeof epsilon), alpha, x, x_data, beta, y, y_data, each, statistics, READS);
}

EXPORT int cudnnBatchNormalizationForwardTraining(Handle handle, int mode, const void *alpha, const void *beta, Handle x, uintptr_t x_data,
                                                  Handle y, uintptr_t y_data, Handle each, uintptr_t scale, uintptr_t bias, double momentum,
                                                  uintptr_t mean, uintptr_t variance, double epsilon, uintptr_t saved_mean, uintptr_t saved_variance) {
    uintptr_t statistics[6] = {scale, bias, mean, variance, saved_mean, saved_variance};
    return normalise(__func__, handle, mix_bytes(mode, &epsilon, sizeof epsilon), alpha, x, x_data, beta, y, y_data, each, statistics, UPDATES);
}

/* `x` is the side with the filter's input channels. Its output may be cut short, but not be larger than the window gives. */
static int check_convolution(Handle x_handle, Handle filter, Handle how, Handle y_handle) {
    Tensor *x = tensor_of(x_handle), *w = filter_of(filter), *y = tensor_of(y_handle);
    Window *window = find(how, DNN_WINDOW);
    if (!x || !w || !y || !window) return bad_descriptor();
    bool agree = x->rank == y->rank && x->rank == w->rank && x->sizes[0] == y->sizes[0] && y->sizes[1] == w->sizes[0] &&
                 x->sizes[1] == w->sizes[1] * window->groups;
    for (int axis = 0; agree && axis < window->rank && axis + 2 < x->rank; axis++) {
        int reach = (w->sizes[axis + 2] - 1) * window->dilations[axis] + 1;
        agree = y->sizes[axis + 2] <= 1 + (x->sizes[axis + 2] + 2 * window->pads[axis] - reach) / window->strides[axis];
    }
    return agree ? 0 : disagreement();
}

static Step *begin_convolution(const char *name, FROM_X_TO_Y, Handle filter, uintptr_t weights, Handle how, uintptr_t workspace, size_t workspace_bytes) {
    Step *step = begin_layer(name, mix_bytes(0, find(how, DNN_WINDOW), sizeof(Window)), alpha, tensor_of(x_handle), x_data, beta, tensor_of(y_handle), y_data);
    add_tensor(step, READS, filter_of(filter), weights);
    add_workspace(step, workspace, workspace_bytes);
    return step;
}

EXPORT int cudnnConvolutionForward(Handle handle, const void *alpha, Handle x, uintptr_t x_data, Handle filter, uintptr_t weights, Handle how,
                                   int algorithm, uintptr_t workspace, size_t workspace_bytes, const void *beta, Handle y, uintptr_t y_data) {
    STEP;
    return check_convolution(x, filter, how, y)
        ?: send_to_cudnn(begin_convolution(__func__, alpha, x, x_data, beta, y, y_data, filter, weights, how, workspace, workspace_bytes), handle);
}

EXPORT int cudnnConvolutionBackwardData(Handle handle, const void *alpha, Handle filter, uintptr_t weights, Handle y, uintptr_t y_data, Handle how,
                                        int algorithm, uintptr_t workspace, size_t workspace_bytes, const void *beta, Handle x, uintptr_t x_data) {
    STEP;
    return check_convolution(x, filter, how, y)
        ?: send_to_cudnn(begin_convolution(__func__, alpha, y, y_data, beta, x, x_data, filter, weights, how, workspace, workspace_bytes), handle);
}

EXPORT int cudnnConvolutionBiasActivationForward(Handle handle, const void *alpha, Handle x, uintptr_t x_data, Handle filter, uintptr_t weights,
                                                 Handle how, int algorithm, uintptr_t workspace, size_t workspace_bytes, const void *z_factor,
                                                 Handle z, uintptr_t z_data, Handle bias, uintptr_t bias_data, Handle activation, Handle y, uintptr_t y_data) {
    STEP;
    int status = check_convolution(x, filter, how, y);
    Settings *settings = find(activation, DNN_SETTINGS);
    if (status || !settings || !tensor_of(z) || !tensor_of(bias)) return status ?: bad_descriptor();
    Step *step = begin_convolution(__func__, alpha, x, x_data, &(uint64_t){0}, y, y_data, filter, weights, how, workspace, workspace_bytes);
    step->identity = mix(step->identity, settings->identity);
    add_tensor(step, READS, tensor_of(bias), bias_data);
    if (memcmp(z_factor, &(uint64_t){0}, scalar_bytes(tensor_of(y)))) add_tensor(step, READS, tensor_of(z), z_data);
    return send_to_cudnn(step, handle);
}

static int one_algorithm(int *found, char *results) {
    enum { MEMORY_OFFSET = 16 };
    memset(results, 0, ALGORITHM_RESULT_BYTES);
    *(size_t *)(results + MEMORY_OFFSET) = WORKSPACE_BYTES;
    return *found = 1, 0;
}

EXPORT int cudnnGetConvolutionForwardWorkspaceSize(Handle handle, Handle x, Handle filter, Handle how, Handle y, int algorithm, size_t *bytes) {
    STEP;
    *bytes = WORKSPACE_BYTES;
    return check_convolution(x, filter, how, y);
}

EXPORT int cudnnGetConvolutionForwardAlgorithm_v7(Handle handle, Handle x, Handle filter, Handle how, Handle y, int asked, int *found, char *results) {
    STEP;
    return check_convolution(x, filter, how, y) ?: one_algorithm(found, results);
}

/* A search runs the algorithms, and blocks the host until they have finished. It is no part of what the call computes. */
static int search(const char *name, Handle handle, Handle from, uintptr_t from_data, Handle filter, uintptr_t weights, Handle how, Handle to,
                  uintptr_t to_data, uintptr_t workspace, size_t workspace_bytes) {
    uint64_t sent = self.sent, zero = 0;
    int status = send_to_cudnn(begin_convolution(name, &zero, from, from_data, &zero, to, to_data, filter, weights, how, workspace, workspace_bytes), handle);
    self.sent = sent;
    return status ?: wait_for_cudnn(handle);
}

EXPORT int cudnnFindConvolutionForwardAlgorithmEx(Handle handle, Handle x, uintptr_t x_data, Handle filter, uintptr_t weights, Handle how, Handle y,
                                                  uintptr_t y_data, int asked, int *found, char *results, uintptr_t workspace, size_t workspace_bytes) {
    STEP;
    return check_convolution(x, filter, how, y)
        ?: search(__func__, handle, x, x_data, filter, weights, how, y, y_data, workspace, workspace_bytes) ?: one_algorithm(found, results);
}

EXPORT int cudnnFindConvolutionBackwardDataAlgorithmEx(Handle handle, Handle filter, uintptr_t weights, Handle y, uintptr_t y_data, Handle how, Handle x,
                                                       uintptr_t x_data, int asked, int *found, char *results, uintptr_t workspace, size_t workspace_bytes) {
    STEP;
    return check_convolution(x, filter, how, y)
        ?: search(__func__, handle, y, y_data, filter, weights, how, x, x_data, workspace, workspace_bytes) ?: one_algorithm(found, results);
}
