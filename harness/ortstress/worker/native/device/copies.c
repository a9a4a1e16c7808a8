/* Copies and fillings. What the host uploads is really there, and comes back as it was. What a kernel wrote is not.
 *
 * Which of them the host waits for is taken from "API synchronization behavior" in the CUDA Runtime API. */
#include "device.h"

enum { TO, FROM };
enum { FIRST_MAPPED = 4096 };
/* A larger filling is a workspace, which nobody reads back, and would cost real memory. */
enum { LARGEST_REAL_FILLING = 4096 };

/* An upload from pinned memory reads it whenever the device gets there, so the host must leave it alone until then. */
typedef struct {
    Access access;
    uint64_t digest;
} PendingUpload;

static LIST(PendingUpload) pending;
static LIST(Content) moved;

static Allocation *on_device(uintptr_t address) {
    Allocation *allocation = allocation_at(address);
    return allocation && !allocation->is_pinned ? allocation : NULL;
}

static uint64_t digest_of(const Access *access) {
    return mix_bytes(0, (void *)access->start, access->end - access->start);
}

void check_pending_uploads(void) {
    KEEP_IF(upload, pending, !order_is_finished(&order, upload->access.stream, upload->access.tick) && allocation_at(upload->access.start));
    EACH(upload, pending) {
        if (upload->digest == digest_of(&upload->access)) continue;
        upload->digest = digest_of(&upload->access);
        if (!phase) report_unordered(UNORDERED, &upload->access, &(Access){.writes = true, .origin = {"the host"}, .stream = UINT32_MAX}, true);
    }
}

static int check_operands(const Step *step, Stream *stream, const Origin *origin) {
    EACH(operand, step->operands) {
        Allocation *allocation = allocation_at(operand->at);
        uintptr_t end = operand->at + operand->bytes;
        if (!allocation && is_device_address(operand->at) && !phase) return refuse(INVALID_VALUE, "%s uses memory that was freed", step->name);
        if (!allocation) continue;
        if (end > allocation->end && !phase) return refuse(INVALID_VALUE, "%s runs past the end of an allocation", step->name);
        check_order(stream, (Access){operand->at, end, end, operand->use == WRITES, .origin = *origin}, allocation);
    }
    return 0;
}

static void upload(Allocation *allocation, uintptr_t to, uintptr_t from, size_t bytes) {
    memmove((void *)to, (void *)from, bytes);
    set_content(allocation, (Content){to, to + bytes, mix_bytes(bytes, (void *)to, bytes), 0, REAL, false, self.call});
}

/* What a kernel would have left in this memory, which may be the host's too. It is no step, and orders nothing. */
EXPORT void device_put(uintptr_t to, uintptr_t from, size_t bytes) {
    LOCKED;
    if (on_device(to)) upload(on_device(to), to, from, bytes);
    else memmove((void *)to, (void *)from, bytes);
}

static void move_contents(Allocation *target, uintptr_t to, Allocation *source, uintptr_t from, size_t bytes) {
    moved.count = 0;
    Content *end = source->contents.items + source->contents.count;
    for (Content *one = content_from(source, from); one != end && one->start < from + bytes; one++) {
        Content *part = PUSH(moved, *one);
        if (part->start < from) part->offset += from - part->start, part->start = from;
        if (part->end > from + bytes) part->end = from + bytes;
    }
    EACH(part, moved) {
        if (part->substance != COMPUTED) memmove((void *)(part->start - from + to), (void *)part->start, part->end - part->start);
        part->start += to - from, part->end += to - from;
        /* A copy of what an earlier call left still depends on that call. */
        if (!part->call) part->call = self.call;
        set_content(target, *part);
    }
}

/* What a kernel wrote comes back as what the host had put there, or as zeros, unless its true value has been learned. */
static void download(uintptr_t to, Allocation *allocation, uintptr_t from, size_t bytes, const Origin *origin) {
    Lesson *lesson = lesson_for(mix(origin->identity, 0));
    size_t held = bytes_held(allocation, from, bytes);
    if (phase && held < lesson->held) lesson->held = held;
    /* What lies past the part that was seen to be written is left over from another tensor. */
    held = lesson ? lesson->held : bytes;
    uint64_t digest = mix_contents(origin->identity, allocation, from, lesson ? held : 0);
    Substance substance = held < bytes ? COMPUTED : REAL;
    memset((void *)to, 0, bytes);
    Content *end = allocation->contents.items + allocation->contents.count;
    for (Content *one = content_from(allocation, from); held && one != end && one->start < from + held; one++) {
        uintptr_t start = one->start > from ? one->start : from, stop = one->end < from + held ? one->end : from + held;
        if (one->substance != COMPUTED) memcpy((void *)(to + start - from), (void *)start, stop - start);
        if (substance != COMPUTED && one->substance != REAL) substance = one->substance;
    }
    recall_value(mix(digest, self.sent), (void *)to, bytes);
    if (substance != REAL) count_result(origin, digest);
    report_step(origin, bytes, substance);
}

static int perform_copy(const Step *step, Stream *stream, const Origin *origin) {
    uintptr_t to = step->operands.items[TO].at, from = step->operands.items[FROM].at;
    size_t bytes = step->operands.items[TO].bytes;
    if (check_operands(step, stream, origin)) return self.last_error;
    Allocation *target = on_device(to), *source = on_device(from);
    if (target && source) move_contents(target, to, source, from, bytes);
    else if (target) upload(target, to, from, bytes);
    else if (source) download(to, source, from, bytes, origin);
    else memmove((void *)to, (void *)from, bytes);
    if (!target) KEEP_IF(one, pending, one->access.end <= to || one->access.start >= to + bytes);
    if (target && !source && allocation_at(from)) {
        Access reading = {from, from + bytes, from + bytes, .origin = *origin, stream->number, order_begin_work(&order, stream->number)};
        PUSH(pending, (PendingUpload){reading, digest_of(&reading)});
    }
    if (target) report_step(origin, 0, REAL);
    return 0;
}

static int perform_filling(const Step *step, Stream *stream, const Origin *origin) {
    const Operand *to = &step->operands.items[TO];
    Allocation *allocation = allocation_at(to->at);
    if (check_operands(step, stream, origin)) return self.last_error;
    if (!allocation) return phase ? 0 : refuse(INVALID_VALUE, "memset is given memory that is not the device's");
    bool is_real = to->bytes <= LARGEST_REAL_FILLING || allocation->is_pinned;
    if (is_real) memset((void *)to->at, step->value, to->bytes);
    set_content(allocation, (Content){to->at, to->at + to->bytes, step->identity, 0, is_real ? REAL : COMPUTED, true, self.call});
    report_step(origin, 0, REAL);
    return 0;
}

static int send_copy(uintptr_t to, uintptr_t from, size_t bytes, Handle stream) {
    if (!bytes) return 0;
    /* An empty tensor has no memory, and a pointer into it lies just above or below zero. */
    if ((intptr_t)to < FIRST_MAPPED || (intptr_t)from < FIRST_MAPPED) return refuse(INVALID_VALUE, "a copy is given a null pointer");
    Step *step = begin_step(on_device(to) ? on_device(from) ? "a copy" : "an upload" : "a download", bytes);
    step->perform = perform_copy;
    USES(step, WRITES, to, bytes), USES(step, READS, from, bytes);
    return send_step(step, stream);
}

static int wait_if(bool is_synchronous, Handle stream) { return is_synchronous ? wait_for_stream(stream_of(stream)) : 0; }

EXPORT int cudaMemcpyAsync(uintptr_t to, uintptr_t from, size_t bytes, int direction, Handle stream) {
    STEP;
    bool reaches_pageable_memory = !allocation_at(to), stays_on_host = !on_device(to) && !on_device(from);
    return send_copy(to, from, bytes, stream) ?: wait_if(bytes && (reaches_pageable_memory || stays_on_host), stream);
}

/* An upload from pageable memory waits for the stream first, and may still be under way when it returns. */
EXPORT int cudaMemcpy(uintptr_t to, uintptr_t from, size_t bytes, int direction) {
    STEP;
    bool is_staged = on_device(to) && !allocation_at(from), stays_on_device = on_device(to) && on_device(from);
    return wait_if(is_staged, 0) ?: send_copy(to, from, bytes, 0) ?: wait_if(!is_staged && !stays_on_device, 0);
}

static Operand rows_of(uintptr_t at, Use use, size_t pitch, size_t width, size_t height) {
    return (Operand){at, use, pitch * (height - 1) + width, pitch != width && height > 1};
}

EXPORT int cudaMemcpy2DAsync(uintptr_t to, size_t to_pitch, uintptr_t from, size_t from_pitch, size_t width, size_t height,
                             int direction, Handle stream) {
    STEP;
    if (!width || !height) return 0;
    if (width > to_pitch || width > from_pitch) return refuse(INVALID_VALUE, "a row of a copy is wider than its pitch");
    if (on_device(to) && on_device(from)) {
        Step *step = begin_step("a strided copy", MIX(0, to_pitch, from_pitch, width, height));
        add_operand(step, rows_of(to, UPDATES, to_pitch, width, height));
        add_operand(step, rows_of(from, READS, from_pitch, width, height));
        return send_step(step, stream);
    }
    int status = 0;
    for (size_t row = 0; row < height && !status; row++) status = send_copy(to + row * to_pitch, from + row * from_pitch, width, stream);
    return status ?: wait_if(!allocation_at(to), stream);
}

static int send_filling(uintptr_t to, int value, size_t bytes, Handle stream) {
    if (!bytes) return 0;
    Step *step = begin_step("memset", MIX(0, (uint8_t)value, bytes));
    step->perform = perform_filling, step->value = value;
    USES(step, WRITES, to, bytes);
    return send_step(step, stream);
}

EXPORT int cudaMemsetAsync(uintptr_t to, int value, size_t bytes, Handle stream) {
    STEP;
    return send_filling(to, value, bytes, stream);
}

/* For all its name, the host does not wait for it, unless the memory is pinned. */
EXPORT int cudaMemset(uintptr_t to, int value, size_t bytes) {
    STEP;
    return send_filling(to, value, bytes, 0) ?: wait_if(!on_device(to), 0);
}

EXPORT int cudaMemset2DAsync(uintptr_t to, size_t pitch, int value, size_t width, size_t height, Handle stream) {
    STEP;
    if (!width || !height) return 0;
    Step *step = begin_step("a strided memset", MIX(0, (uint8_t)value, pitch, width, height));
    add_operand(step, rows_of(to, UPDATES, pitch, width, height));
    return send_step(step, stream);
}

/* The variable's host twin holds what it was initialised with. */
EXPORT int cudaMemcpyFromSymbol(void *to, const char *symbol, size_t bytes, size_t offset, int direction) {
    LOCKED;
    if (!on_device((uintptr_t)to)) memcpy(to, symbol + offset, bytes);
    else report_unmodelled("cudaMemcpyFromSymbol to the device");
    return wait_if(true, 0);
}
