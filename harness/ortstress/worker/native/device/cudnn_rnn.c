/* cuDNN's recurrent layers, in the interfaces of versions 8 and 9. ORT makes each layer a network of its own. */
#include "cudnn.h"

enum { LSTM = 2, GRU = 3 };

/* The older interface says the input's size only with each call. */
typedef struct {
    int cell, directions, hidden, input, type;
} Network;

typedef struct {
    int type, steps, batch, width;
    uint64_t lengths;
} Sequences;

typedef struct {
    Handle descriptor;
    uintptr_t before, after;
} State;

DESCRIPTOR(RNN, DNN_RNN, Network)
DESCRIPTOR(RNNData, DNN_SEQUENCES, Sequences)

static int set_network(Handle handle, Network set, int layers) {
    LOCKED;
    Network *network = find(handle, DNN_RNN);
    if (layers != 1) report_unmodelled("a recurrent network of several layers");
    return network ? (*network = set, 0) : bad_descriptor();
}

EXPORT int cudnnSetRNNDescriptor_v8(Handle handle, int algorithm, int cell, int bias, int is_two_way, int input_mode, int type, int precision,
                                    int math, int input, int hidden, int projection, int layers) {
    return set_network(handle, (Network){cell, 1 + is_two_way, hidden, input, type}, layers);
}

EXPORT int cudnnSetRNNDescriptor_v6(Handle dnn, Handle handle, int hidden, int layers, Handle dropout, int input_mode, int is_two_way, int cell,
                                    int algorithm, int type) {
    return set_network(handle, (Network){cell, 1 + is_two_way, hidden, 0, type}, layers);
}

EXPORT int cudnnSetRNNMatrixMathType(void) { return 0; }
EXPORT int cudnnSetRNNPaddingMode(void) { return 0; }

EXPORT int cudnnSetRNNDataDescriptor(Handle handle, int type, int layout, int steps, int batch, int width, const int *lengths) {
    LOCKED;
    Sequences *sequences = find(handle, DNN_SEQUENCES);
    if (!sequences) return bad_descriptor();
    if (steps <= 0 || batch <= 0 || width <= 0) return bad_param("the sequences have a size that is not positive");
    for (int at = 0; at < batch; at++)
        if (lengths[at] < 0 || lengths[at] > steps) return bad_param("a sequence's length is negative, or above the longest");
    *sequences = (Sequences){type, steps, batch, width, mix_bytes(layout, lengths, batch * sizeof *lengths)};
    return 0;
}

static int gates_of(const Network *network) { return network->cell == LSTM ? 4 : network->cell == GRU ? 3 : 1; }

/* Each direction has the matrices of its input and of its state, and after all those come the biases. Returns the address. */
static uintptr_t locate(Network network, int direction, int part, bool is_bias, uintptr_t weights, Tensor *described) {
    size_t gates = gates_of(&network), hidden = network.hidden, each_direction = gates * hidden * (network.input + hidden);
    size_t of_input = (size_t)part < gates ? (size_t)part : gates;
    size_t offset = is_bias ? network.directions * each_direction + (direction * 2 * gates + part) * hidden
                            : direction * each_direction + hidden * (of_input * network.input + (part - of_input) * hidden);
    *described = packed_tensor(network.type, 0, 3, (int[]){1, hidden, is_bias ? 1 : (size_t)part < gates ? network.input : (int)hidden});
    return weights + offset * dnn_type_bytes(network.type);
}

EXPORT int cudnnGetRNNWeightParams(Handle dnn, Handle handle, int direction, size_t bytes, uintptr_t weights, int part, Handle matrix,
                                   uintptr_t *matrix_at, Handle bias, uintptr_t *bias_at) {
    LOCKED;
    Network *network = find(handle, DNN_RNN);
    if (!network) return bad_descriptor();
    if (find(matrix, DNN_TENSOR)) *matrix_at = locate(*network, direction, part, false, weights, find(matrix, DNN_TENSOR));
    if (find(bias, DNN_TENSOR)) *bias_at = locate(*network, direction, part, true, weights, find(bias, DNN_TENSOR));
    return 0;
}

static int locate_for_input(Handle handle, int direction, Handle x, Handle all, uintptr_t weights, int part, bool is_bias, Handle filter, uintptr_t *at) {
    LOCKED;
    Network *known = find(handle, DNN_RNN);
    if (!known || !tensor_of(x) || !filter_of(all) || !find(filter, DNN_FILTER)) return bad_descriptor();
    Network network = {known->cell, known->directions, known->hidden, tensor_of(x)->sizes[1], filter_of(all)->type};
    *at = locate(network, direction, part, is_bias, weights, find(filter, DNN_FILTER));
    return 0;
}

EXPORT int cudnnGetRNNLinLayerMatrixParams(Handle dnn, Handle handle, int direction, Handle x, Handle all, uintptr_t weights, int part, Handle filter, uintptr_t *at) {
    return locate_for_input(handle, direction, x, all, weights, part, false, filter, at);
}

EXPORT int cudnnGetRNNLinLayerBiasParams(Handle dnn, Handle handle, int direction, Handle x, Handle all, uintptr_t weights, int part, Handle filter, uintptr_t *at) {
    return locate_for_input(handle, direction, x, all, weights, part, true, filter, at);
}

EXPORT int cudnnGetRNNTempSpaceSizes(Handle dnn, Handle handle, int mode, Handle x, size_t *workspace, size_t *reserve) {
    STEP;
    *workspace = WORKSPACE_BYTES;
    if (reserve) *reserve = 0;
    return find(handle, DNN_RNN) && find(x, DNN_SEQUENCES) ? 0 : bad_descriptor();
}

EXPORT int cudnnGetRNNWorkspaceSize(Handle dnn, Handle handle, int steps, const Handle *x, size_t *workspace) {
    STEP;
    *workspace = WORKSPACE_BYTES;
    return find(handle, DNN_RNN) ? 0 : bad_descriptor();
}

static void add_sequences(Step *step, Use use, const Sequences *data, uintptr_t at) {
    step->identity = mix_bytes(step->identity, data, sizeof *data);
    USES(step, use, at, (size_t)data->steps * data->batch * data->width * dnn_type_bytes(data->type));
}

static int forward(const char *name, Handle dnn, Handle handle, const Sequences *x, uintptr_t x_data, const Sequences *y, uintptr_t y_data,
                   State hidden, State cell, uintptr_t lengths, uintptr_t weights, uintptr_t workspace, size_t workspace_bytes) {
    Network *network = find(handle, DNN_RNN);
    if (!network || !x || !y || !x->steps || !y->steps) return bad_descriptor();
    bool agree = x->steps == y->steps && x->batch == y->batch && y->width == network->directions * network->hidden;
    Step *step = begin_step(name, mix_bytes(0, network, sizeof *network));
    add_sequences(step, READS, x, x_data), add_sequences(step, WRITES, y, y_data);
    for (State *state = &hidden; state; state = state == &hidden && network->cell == LSTM ? &cell : NULL) {
        Tensor *tensor = tensor_of(state->descriptor);
        if (!state->before && !state->after) continue;
        if (!tensor) return bad_descriptor();
        agree &= tensor->sizes[0] == network->directions && tensor->sizes[1] == x->batch && tensor->sizes[2] == network->hidden;
        add_tensor(step, READS, tensor, state->before), add_tensor(step, WRITES, tensor, state->after);
    }
    size_t gates = gates_of(network), weight_count = network->directions * gates * network->hidden * (x->width + network->hidden + 2);
    USES(step, READS, weights, weight_count * dnn_type_bytes(x->type));
    USES(step, READS, lengths, x->batch * sizeof(int));
    USES(step, WRITES, workspace_bytes ? workspace : 0, workspace_bytes);
    return agree && (!network->input || network->input == x->width) ? send_to_cudnn(step, dnn) : bad_param("the descriptors disagree in their sizes");
}

EXPORT int cudnnRNNForward(Handle dnn, Handle handle, int mode, uintptr_t lengths, Handle x, uintptr_t x_data, Handle y, uintptr_t y_data,
                           Handle h, uintptr_t hx, uintptr_t hy, Handle c, uintptr_t cx, uintptr_t cy, size_t weight_bytes, uintptr_t weights,
                           size_t workspace_bytes, uintptr_t workspace) {
    STEP;
    return forward(__func__, dnn, handle, find(x, DNN_SEQUENCES), x_data, find(y, DNN_SEQUENCES), y_data, (State){h, hx, hy}, (State){c, cx, cy},
                   lengths, weights, workspace, workspace_bytes);
}

EXPORT int cudnnRNNForwardInferenceEx(Handle dnn, Handle handle, Handle x, uintptr_t x_data, Handle h, uintptr_t hx, Handle c, uintptr_t cx,
                                      Handle all, uintptr_t weights, Handle y, uintptr_t y_data, Handle h_after, uintptr_t hy, Handle c_after,
                                      uintptr_t cy, Handle k, void *keys, Handle context, void *attention, Handle i, void *indices, Handle q,
                                      void *queries, uintptr_t workspace, size_t workspace_bytes) {
    STEP;
    return forward(__func__, dnn, handle, find(x, DNN_SEQUENCES), x_data, find(y, DNN_SEQUENCES), y_data, (State){hx ? h : h_after, hx, hy},
                   (State){cx ? c : c_after, cx, cy}, 0, weights, workspace, workspace_bytes);
}

/* There is a descriptor for each step, and ORT's are all alike. */
EXPORT int cudnnRNNForwardInference(Handle dnn, Handle handle, int steps, const Handle *xs, uintptr_t x_data, Handle h, uintptr_t hx, Handle c,
                                    uintptr_t cx, Handle all, uintptr_t weights, const Handle *ys, uintptr_t y_data, Handle h_after, uintptr_t hy,
                                    Handle c_after, uintptr_t cy, uintptr_t workspace, size_t workspace_bytes) {
    STEP;
    Tensor *x = steps > 0 ? tensor_of(*xs) : NULL, *y = steps > 0 ? tensor_of(*ys) : NULL;
    if (!x || !y) return bad_descriptor();
    return forward(__func__, dnn, handle, &(Sequences){x->type, steps, x->sizes[0], x->sizes[1]}, x_data, &(Sequences){y->type, steps, y->sizes[0], y->sizes[1]},
                   y_data, (State){hx ? h : h_after, hx, hy}, (State){cx ? c : c_after, cx, cy}, 0, weights, workspace, workspace_bytes);
}
