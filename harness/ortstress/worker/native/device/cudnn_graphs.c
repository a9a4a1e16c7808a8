/* cuDNN's operation graphs. Tensors go into operations, those into a graph, and that into an engine and a plan.
 * Each descriptor takes over the tensors of those that it is given, so that a plan knows what its execution uses. */
#include "cudnn.h"

enum { TYPE_HANDLE = 0, TYPE_BOOLEAN = 2, TYPE_INT64 = 3, TYPE_DOUBLE = 5, TYPE_POINTER = 6, TYPE_DESCRIPTOR = 15, TYPE_INT32 = 23, TYPE_CHAR = 24, TYPE_FRACTION = 26 };
enum { TENSOR_DESCRIPTOR = 17 };
enum {
    HEURISTIC_RESULTS = 202, CONFIG_ENGINE = 300, CONFIG_WORKSPACE = 303, PLAN_CONFIG = 401, PLAN_WORKSPACE = 402, ENGINE_COUNT = 802,
    TENSOR_TYPE = 901, TENSOR_SIZES = 902, TENSOR_STRIDES = 903, TENSOR_ID = 906, TENSOR_IS_VIRTUAL = 907,
    PACK_IDS = 1000, PACK_POINTERS = 1001, PACK_WORKSPACE = 1003,
};
/* The attributes by which operations name their outputs: convolutions, pointwise work, matmul, reduction and attention. */
static const int outputs[] = {705, 710, 715, 753, 756, 1522, 1611, 2803, 2804};

typedef struct {
    int64_t id;
    size_t bytes;
    bool is_strided, is_written;
} Member;

typedef struct {
    int kind;
    uint64_t identity;
    LIST(Member) tensors;
    /* Of a tensor. */
    int type, rank;
    int64_t id, sizes[MOST_AXES], strides[MOST_AXES];
    bool is_virtual;
    /* Of a variant pack. */
    LIST(int64_t) ids, pointers;
    uintptr_t workspace;
} Descriptor;

EXPORT int cudnnBackendCreateDescriptor(int kind, Handle *handle) {
    LOCKED;
    ((Descriptor *)create(handle, DNN_BACKEND, sizeof(Descriptor)))->kind = kind;
    return 0;
}

EXPORT int cudnnBackendDestroyDescriptor(Handle handle) {
    LOCKED;
    Descriptor *descriptor = find(handle, DNN_BACKEND);
    if (!descriptor) return handle ? bad_descriptor() : 0;
    pool_return(descriptor->tensors.items), pool_return(descriptor->ids.items), pool_return(descriptor->pointers.items);
    destroy(handle, DNN_BACKEND);
    return 0;
}

static int take_over(Descriptor *whole, const Descriptor *part, int attribute) {
    if (!whole || !part) return bad_descriptor();
    bool is_output = false;
    for (size_t at = 0; at < COUNT(outputs); at++) is_output |= outputs[at] == attribute;
    whole->identity = mix(whole->identity, part->identity);
    EACH(member, part->tensors) PUSH(whole->tensors, *member)->is_written |= is_output;
    return 0;
}

static size_t element_bytes(int type) {
    return type == TYPE_FRACTION ? 16 : type == TYPE_BOOLEAN || type == TYPE_CHAR ? 1 : type == TYPE_INT64 || type == TYPE_DOUBLE ? 8 : 4;
}

EXPORT int cudnnBackendSetAttribute(Handle handle, int attribute, int type, int64_t count, const int64_t *values) {
    LOCKED;
    Descriptor *it = find(handle, DNN_BACKEND);
    if (!it) return bad_descriptor();
    size_t axes = count < MOST_AXES ? count : MOST_AXES;
    switch (attribute) {
    case TENSOR_TYPE: it->type = *(int *)values; break;
    case TENSOR_SIZES: memcpy(it->sizes, values, (it->rank = axes) * sizeof *values); break;
    case TENSOR_STRIDES: memcpy(it->strides, values, axes * sizeof *values); break;
    case TENSOR_IS_VIRTUAL: it->is_virtual = *(bool *)values; break;
    case TENSOR_ID: return it->id = *values, 0;
    case PACK_WORKSPACE: return it->workspace = *values, 0;
    case PACK_IDS: case PACK_POINTERS:
        for (int64_t at = 0; at < count; at++) PUSH(*(attribute == PACK_IDS ? &it->ids : &it->pointers), values[at]);
        return 0;
    }
    int status = 0;
    for (int64_t at = 0; type == TYPE_DESCRIPTOR && at < count; at++) status = status ?: take_over(it, find(values[at], DNN_BACKEND), attribute);
    if (type != TYPE_DESCRIPTOR && type != TYPE_HANDLE && type != TYPE_POINTER)
        it->identity = mix_bytes(mix(it->identity, attribute), values, count * element_bytes(type));
    return status;
}

EXPORT int cudnnBackendFinalize(Handle handle) {
    LOCKED;
    Descriptor *it = find(handle, DNN_BACKEND);
    if (!it) return bad_descriptor();
    if (it->kind != TENSOR_DESCRIPTOR || it->is_virtual) return 0;
    size_t span = 1, elements = 1;
    for (int axis = 0; axis < it->rank; axis++) {
        if (it->sizes[axis] <= 0) return bad_param("a tensor has a size that is not positive");
        span += (it->sizes[axis] - 1) * it->strides[axis], elements *= it->sizes[axis];
    }
    PUSH(it->tensors, (Member){it->id, span * dnn_type_bytes(it->type), span > elements});
    return 0;
}

/* There is one engine for any graph, with no knobs and no notes. */
EXPORT int cudnnBackendGetAttribute(Handle handle, int attribute, int type, int64_t asked, int64_t *count, int64_t *values) {
    LOCKED;
    Descriptor *it = find(handle, DNN_BACKEND);
    if (!it) return bad_descriptor();
    bool leads_on = attribute == HEURISTIC_RESULTS || attribute == CONFIG_ENGINE || attribute == PLAN_CONFIG;
    if (count) *count = leads_on || type == TYPE_INT64 || type == TYPE_INT32;
    if (!asked || !values) return 0;
    if (type == TYPE_INT64) *values = attribute == PLAN_WORKSPACE || attribute == CONFIG_WORKSPACE ? WORKSPACE_BYTES : attribute == ENGINE_COUNT;
    if (type == TYPE_INT32) *(int32_t *)values = 0;
    return leads_on ? take_over(find(*values, DNN_BACKEND), it, attribute) : 0;
}

static const int64_t *pointer_for(const Descriptor *pack, int64_t id) {
    for (size_t at = 0; at < pack->ids.count && at < pack->pointers.count; at++)
        if (pack->ids.items[at] == id) return &pack->pointers.items[at];
    return NULL;
}

EXPORT int cudnnBackendExecute(Handle handle, Handle plan_handle, Handle pack_handle) {
    STEP;
    Descriptor *plan = find(plan_handle, DNN_BACKEND), *pack = find(pack_handle, DNN_BACKEND);
    if (!plan || !pack) return bad_descriptor();
    Step *step = begin_step(__func__, plan->identity);
    bool has_output = false;
    EACH(member, plan->tensors) {
        const int64_t *pointer = pointer_for(pack, member->id);
        if (!pointer) return bad_param("the variant pack lacks a tensor of the plan");
        add_operand(step, (Operand){*pointer, !member->is_written ? READS : member->is_strided ? UPDATES : WRITES, member->bytes, member->is_strided});
        has_output |= member->is_written;
    }
    if (!has_output) report_unmodelled("a cuDNN graph whose output is of an unknown kind of operation");
    USES(step, WRITES, pack->workspace, WORKSPACE_BYTES);
    return send_to_cudnn(step, handle);
}
