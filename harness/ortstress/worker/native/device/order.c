#include "order.h"

/* A stream comes back to the same few buffers, so an access replaces its like among this many of the latest. */
enum { LOOKED_BACK = 32 };

static uint64_t tick_of(const Clock *clock, uint32_t stream) { return stream < clock->count ? clock->items[stream] : 0; }

static void advance(Clock *clock, uint32_t stream, uint64_t tick) {
    while (clock->count <= stream) PUSH(*clock, 0);
    if (clock->items[stream] < tick) clock->items[stream] = tick;
}

static void join(Clock *into, const Clock *other) {
    for (uint32_t stream = 0; stream < other->count; stream++) advance(into, stream, other->items[stream]);
}

bool order_is_finished(const Order *order, uint32_t stream, uint64_t tick) { return tick <= tick_of(&order->finished, stream); }

/* A number is used again only when nothing that its old stream waited for or did is still under way. */
static bool is_spare(const Order *order, const Timeline *line) {
    for (uint32_t stream = 0; stream < line->clock.count; stream++)
        if (!order_is_finished(order, stream, line->clock.items[stream])) return false;
    return line->is_closed;
}

uint32_t order_open_stream(Order *order, StreamKind kind, int device) {
    uint32_t stream = 0;
    while (stream < order->streams.count && !is_spare(order, &order->streams.items[stream])) stream++;
    Timeline *line = stream < order->streams.count ? &order->streams.items[stream] : PUSH(order->streams, (Timeline){0});
    line->kind = kind, line->device = device, line->is_closed = false;
    return stream;
}

void order_close_stream(Order *order, uint32_t stream) { order->streams.items[stream].is_closed = true; }

uint64_t order_begin_work(Order *order, uint32_t stream) {
    Timeline *line = &order->streams.items[stream];
    if (line->kind != NON_BLOCKING)
        EACH(other, order->streams)
            if (other->device == line->device && other->kind == (line->kind == LEGACY ? BLOCKING : LEGACY))
                join(&line->clock, &other->clock);
    advance(&line->clock, stream, tick_of(&line->clock, stream) + 1);
    return line->clock.items[stream];
}

/* Between two senders, to own the same bytes is enough. One sender may have shared a buffer out among its streams. */
static Finding weigh(const Access *one, const Access *other) {
    if (one->start >= other->end || other->start >= one->end) return ORDERED;
    bool meet = one->origin.sender != other->origin.sender || (one->start < other->sure_end && other->start < one->sure_end);
    return meet && (one->writes || other->writes) ? UNORDERED : PERHAPS_UNORDERED;
}

static Finding gravest(const Access *access, const Access *others, size_t count, uint64_t known, Finding found, Access *earlier) {
    for (const Access *other = others + count; other != others && other[-1].tick > known && found != UNORDERED;) {
        Finding finding = weigh(access, --other);
        if (finding > found) found = finding, *earlier = *other;
    }
    return found;
}

static bool is_alike(const Access *one, const Access *other) {
    return one->start == other->start && one->sure_end == other->sure_end && one->end == other->end &&
           one->writes == other->writes && one->origin.sender == other->origin.sender;
}

Finding order_access(Order *order, uint32_t stream, Access *access, Access *earlier) {
    Timeline *line = &order->streams.items[stream];
    access->stream = stream, access->tick = tick_of(&line->clock, stream), access->may_write |= access->writes;
    Finding found = ORDERED;
    for (uint32_t number = 0; number < order->streams.count; number++) {
        const Timeline *other = &order->streams.items[number];
        uint64_t known = tick_of(&line->clock, number);
        found = gravest(access, other->writes.items, other->writes.count, known, found, earlier);
        if (access->may_write) found = gravest(access, other->reads.items, other->reads.count, known, found, earlier);
    }
    __typeof__(line->reads) *own = access->may_write ? &line->writes : &line->reads;
    for (size_t back = 1; back <= own->count && back <= LOOKED_BACK; back++) {
        Access *like = &own->items[own->count - back];
        if (!is_alike(like, access)) continue;
        memmove(like, like + 1, (back - 1) * sizeof *like);
        own->count--;
        break;
    }
    PUSH(*own, *access);
    return found;
}

void order_record_event(Order *order, uint32_t stream, Clock *event) {
    order_begin_work(order, stream);
    event->count = 0;
    join(event, &order->streams.items[stream].clock);
}

void order_stream_waits(Order *order, uint32_t stream, const Clock *event) {
    order_begin_work(order, stream);
    join(&order->streams.items[stream].clock, event);
}

void order_host_waits(Order *order, const Clock *event) {
    join(&order->finished, event);
    EACH(line, order->streams) {
        KEEP_IF(access, line->reads, !order_is_finished(order, access->stream, access->tick));
        KEEP_IF(access, line->writes, !order_is_finished(order, access->stream, access->tick));
    }
}

void order_host_waits_for_stream(Order *order, uint32_t stream) {
    order_begin_work(order, stream);
    order_host_waits(order, &order->streams.items[stream].clock);
}

void order_host_waits_for_device(Order *order, int device) {
    EACH(line, order->streams)
        if (line->device == device) join(&order->finished, &line->clock);
    order_host_waits(order, &(Clock){0});
}
