/* Which work on a CUDA device is ordered before which. It knows nothing of CUDA's functions, of threads or of time.
 *
 * Each stream has a vector clock: for every stream, how much of that one's work is finished before this one's next
 * begins. The rules are those of "Stream synchronization behavior" and "Event Management" in the CUDA Runtime API:
 *
 *   - Work on one stream runs in the order in which it was sent.
 *   - Work on a device's legacy default stream waits for its blocking streams, and they wait for it.
 *   - An event captures a stream's work so far, and a stream that waits for the event runs its later work after that.
 *   - What the host has waited for is finished, and so comes before all later work, whichever thread sends it. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "pool.h"

typedef enum { NON_BLOCKING, BLOCKING, LEGACY } StreamKind;
typedef LIST(uint64_t) Clock;

/* What sent an access. The rule only hands it back. */
typedef struct {
    const char *name;
    uint64_t identity;
    uint32_t position, sender, place;
} Origin;

typedef struct {
    /* It surely touches the bytes up to `sure_end`, and owns those up to `end`. */
    uintptr_t start, sure_end, end;
    /* `may_write` without `writes` is a guess at its direction. */
    bool writes, may_write;
    Origin origin;
    /* The rule fills these in. */
    uint32_t stream;
    uint64_t tick;
} Access;

typedef struct {
    StreamKind kind;
    int device;
    bool is_closed;
    Clock clock;
    /* Those that the host has not yet seen finish. */
    LIST(Access) reads, writes;
} Timeline;

typedef struct {
    LIST(Timeline) streams;
    Clock finished;
} Order;

typedef enum { ORDERED, PERHAPS_UNORDERED, UNORDERED } Finding;

uint32_t order_open_stream(Order *, StreamKind, int device);
void order_close_stream(Order *, uint32_t stream);
/* A new piece of work, to which the stream's next accesses belong. Returns its tick. */
uint64_t order_begin_work(Order *, uint32_t stream);
/* Unless it is ORDERED, `earlier` gets the access that this one meets. */
Finding order_access(Order *, uint32_t stream, Access *access, Access *earlier);
void order_record_event(Order *, uint32_t stream, Clock *event);
void order_stream_waits(Order *, uint32_t stream, const Clock *event);
void order_host_waits(Order *, const Clock *event);
void order_host_waits_for_stream(Order *, uint32_t stream);
void order_host_waits_for_device(Order *, int device);
bool order_is_finished(const Order *, uint32_t stream, uint64_t tick);
