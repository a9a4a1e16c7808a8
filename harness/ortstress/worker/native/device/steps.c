/* One piece of work on a stream: is it ordered, and what does it leave in memory?
 *
 * A step's result stands for its identity and for all that it reads, and becomes what its outputs hold. The sum of a
 * call's results so stands for everything that it sent, and is the same in every call with the same inputs. */
#include "device.h"

/* An operand, with all that is known of it. */
typedef struct {
    Allocation *allocation;
    Access access;
    bool changes_content;
} Resolved;

static Step building;
static LIST(Resolved) resolved;

Step *begin_step(const char *name, uint64_t numbers) {
    building = (Step){name, mix_bytes(numbers, name, strlen(name)), .operands = {building.operands.items}};
    return &building;
}

void add_operand(Step *step, Operand operand) { PUSH(step->operands, operand); }

void add_table(Step *step, uintptr_t table, size_t count, Operand each) {
    Allocation *allocation = allocation_at(table);
    Content *content = allocation ? content_at(allocation, table) : NULL;
    bool is_readable = allocation && (allocation->is_pinned ? count > 0 : content && content->substance == REAL);
    if (is_readable && !count) count = (content->end - table) / sizeof(uintptr_t);
    USES(step, is_readable ? READS : MAY_WRITE, table, count * sizeof(uintptr_t));
    for (size_t at = 0; is_readable && at < count; at++) {
        each.at = ((uintptr_t *)table)[at];
        add_operand(step, each);
    }
    if (phase && allocation && !is_readable && (content || allocation->is_pinned))
        report_unmodelled("a table of pointers that was not uploaded");
}

void check_order(Stream *stream, Access access, const Allocation *allocation) {
    Access earlier;
    Finding finding = order_access(&order, stream->number, &access, &earlier);
    /* A rehearsal's streams are not the user's, and it does not know yet what its steps do. */
    if (finding != ORDERED && !phase) report_unordered(finding, &earlier, &access, allocation->is_pinned);
}

/* Steps that only some calls send, as when a buffer is filled on first use, do not count. */
void count_result(const Origin *origin, uint64_t result) {
    Lesson *lesson = lesson_for(origin->identity);
    if (lesson) weigh_in(lesson, 0, 0);
    if (lesson && lesson->imbalance[0]) return;
    if (lesson) self.sent += result;
    bool is_known = phase && phase != NOTING_RESULTS ? true : lesson_for(result) != NULL;
    if (!is_known && !self.stray.name) self.stray = *origin;
}

static void learn_buffer(Lesson *lesson, const Operand *operand, Allocation *allocation) {
    size_t extent = operand->at < allocation->end ? allocation->end - operand->at : 0;
    if (extent < lesson->extent) lesson->extent = extent;
    size_t held = bytes_held(allocation, operand->at, operand->bytes ?: lesson->extent);
    if (held < lesson->held) lesson->held = held;
    Content *content = content_at(allocation, operand->at);
    if (allocation->call != self.call) lesson->flags |= OUTLIVES_CALL;
    if (!content) return;
    if (content->call && content->call != self.call) lesson->flags |= HOLDS_OLDER_RESULT;
    if (content->is_filling) lesson->flags |= HOLDS_FILLING;
    else if (!content->call) lesson->flags |= HOLDS_WEIGHTS;
    else if (content->substance == REAL) lesson->flags |= HOLDS_UPLOAD;
}

static void learn_field(Lesson *lesson, const Operand *field, const Allocation *allocation) {
    bool looks_like_a_pointer = field->at >> 40 && !(field->at >> 47);
    if (field->at) lesson->flags |= allocation ? WAS_POINTER : looks_like_a_pointer ? WAS_HOST_POINTER : WAS_NUMBERS;
    weigh_in(lesson, 0, field->at), weigh_in(lesson, 1, field->at >> 32);
}

/* A number in a struct may be left unset, and then changes with whatever used the stack last. So it is no part of the
 * result. It is wrong only when it is not this call's own, and is one that this kernel gets for other inputs. */
static bool is_anothers_number(const Step *step, uint64_t result, size_t place, uint32_t number) {
    bool is_known = lesson_for(MIX(mix_bytes(0, step->name, strlen(step->name)), place, number));
    Lesson *own = lesson_for(MIX(result, place));
    if (phase && own->extent != number) own->flags |= own->extent == UINT64_MAX ? 0 : VARIES, own->extent = number;
    return own && !(own->flags & VARIES) && own->extent != number && number && is_known;
}

static bool has_anothers_number(const Step *step, uint64_t result) {
    bool found = false;
    for (size_t slot = 0; slot < step->operands.count && (!phase || phase == NOTING_RESULTS); slot++) {
        const Operand *field = &step->operands.items[slot];
        Lesson *known = field->use == FIELD ? lesson_for(mix(step->identity, slot)) : NULL, lesson = known ? *known : (Lesson){0};
        for (int half = 0; known && !(lesson.flags & (WAS_POINTER | WAS_HOST_POINTER)) && half < 2; half++)
            if (field->halves >> half & 1 && !lesson.imbalance[half])
                found |= is_anothers_number(step, result, 2 * slot + half, field->at >> 32 * half);
    }
    return found;
}

static bool is_pointer(const Operand *field, const Lesson *lesson) {
    return field->halves & 1 && (lesson->flags & (WAS_POINTER | WAS_NUMBERS | WAS_HOST_POINTER)) == WAS_POINTER;
}

/* A buffer that outlives the call may have grown since, or be a part of a pool. Only its first byte is sure. */
static size_t extent_of(const Operand *operand, const Lesson *lesson) {
    return operand->bytes ?: lesson && !(lesson->flags & (OUTLIVES_CALL | WAS_FREED)) ? lesson->extent : 1;
}

static Resolved resolve(const Operand *operand, const Lesson *lesson, Allocation *allocation) {
    Resolved one = {allocation, {operand->at, .end = operand->at + extent_of(operand, lesson)}};
    one.access.sure_end = operand->bytes && !operand->is_strided ? one.access.end : operand->at + 1;
    if (operand->use == WRITES || operand->use == UPDATES) {
        one.access.writes = one.changes_content = true;
    } else if (operand->use != READS) {
        /* A buffer that holds nothing yet, or was only cleared, can only be there to be written. */
        one.access.writes = lesson && (!lesson->held || (operand->use == MAY_WRITE && lesson->flags & HOLDS_FILLING));
        one.access.may_write = operand->use == MAY_WRITE;
        one.changes_content = one.access.writes || (one.access.may_write && !(lesson && lesson->flags & HOLDS_WEIGHTS));
    }
    one.changes_content &= !(lesson && lesson->flags & WAS_FREED);
    return one;
}

static uint64_t mix_input(uint64_t result, const Operand *operand, const Lesson *lesson, Allocation *allocation) {
    if (!lesson || !lesson->held || lesson->flags & WAS_FREED || operand->use == WRITES || allocation->is_pinned) return result;
    if (lesson->flags & HOLDS_OLDER_RESULT) return mix(result, content_at(allocation, operand->at) != NULL);
    size_t extent = extent_of(operand, lesson);
    return mix_contents(result, allocation, operand->at, lesson->held < extent ? lesson->held : extent);
}

/* An input that a kernel may have overwritten keeps its tag, as the caller may well send it again. */
static void leave_result(const Resolved *one, uint64_t tag, const Lesson *lesson) {
    Content *before = lesson && lesson->held ? content_at(one->allocation, one->access.start) : NULL;
    if (before && !one->access.writes && lesson->flags & HOLDS_UPLOAD) {
        before->substance = before->substance == REAL ? COMPUTED_OVER_REAL : before->substance;
        return;
    }
    Substance substance = before && before->substance != COMPUTED ? COMPUTED_OVER_REAL : COMPUTED;
    set_content(one->allocation, (Content){one->access.start, one->access.end, tag, 0, substance, false, self.call});
}

static int illegal_address(const Step *step, const char *memory) {
    return self.delayed_error = refuse(ILLEGAL_ADDRESS, "%s uses %s", step->name, memory);
}

static int compute(const Step *step, Stream *stream, const Origin *origin) {
    uint64_t result = step->identity;
    resolved.count = 0;
    for (size_t slot = 0; slot < step->operands.count; slot++) {
        const Operand *operand = &step->operands.items[slot];
        Allocation *allocation = allocation_at(operand->at);
        Resolved *one = PUSH(resolved, (Resolved){0});
        if (!allocation && operand->use != FIELD) {
            if (!is_device_address(operand->at)) continue;
            if (!phase) return illegal_address(step, "memory that was freed");
            lesson_for(mix(step->identity, slot))->flags |= WAS_FREED;
            continue;
        }
        Lesson *lesson = lesson_for(mix(step->identity, slot));
        /* An empty tensor is null in a rehearsal. Under a memory pattern it has the address of some other tensor. */
        if (!lesson && !operand->bytes && lesson_for(step->identity)) continue;
        if (phase && operand->use == FIELD) learn_field(lesson, operand, allocation);
        if (phase && allocation) learn_buffer(lesson, operand, allocation);
        if (operand->use == FIELD && !(allocation && lesson && is_pointer(operand, lesson))) continue;
        if (!allocation->is_pinned && allocation->device != stream->device) return illegal_address(step, "another device's memory");
        result = mix_input(result, operand, lesson, allocation);
        *one = resolve(operand, lesson, allocation);
    }
    for (size_t slot = 0; slot < resolved.count; slot++) {
        Resolved *one = &resolved.items[slot];
        if (!one->allocation || one->access.start == one->access.end) continue;
        one->access.origin = *origin;
        check_order(stream, one->access, one->allocation);
        if (one->changes_content) leave_result(one, mix(result, slot), lesson_for(mix(step->identity, slot)));
    }
    count_result(origin, has_anothers_number(step, result) ? ~result : result);
    report_step(origin, 0, REAL);
    return 0;
}

int perform_step(const Step *step, Stream *stream) {
    order_begin_work(&order, stream->number);
    return (step->perform ?: compute)(step, stream, &(Origin){step->name, step->identity, self.steps++, self.sender, self.place});
}

int send_step(const Step *step, Handle handle) {
    Stream *stream = stream_of(handle);
    if (!stream) return self.last_error;
    if (!step->perform && stream->device != self.device)
        return refuse(INVALID_HANDLE, "%s is sent to a stream of device %d, and device %d is current", step->name, stream->device, self.device);
    if (stream->capture) return capture_step(stream->capture, step);
    return refuse_beside_capture(stream) ?: perform_step(step, stream);
}
