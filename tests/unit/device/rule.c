/* `order.c` behind functions of whole numbers, for the property tests. */
#include "order.h"

static Order order;
static Clock events[8];

void reset(void) { order = (Order){0}, memset(events, 0, sizeof events); }
int open_stream(int kind, int device) { return order_open_stream(&order, kind, device); }
void close_stream(int stream) { order_close_stream(&order, stream); }
void record(int stream, int event) { order_record_event(&order, stream, &events[event]); }
void stream_waits(int stream, int event) { order_stream_waits(&order, stream, &events[event]); }
void host_waits_for_event(int event) { order_host_waits(&order, &events[event]); }
void host_waits_for_stream(int stream) { order_host_waits_for_stream(&order, stream); }
void host_waits_for_device(int device) { order_host_waits_for_device(&order, device); }

int use(int stream, int start, int sure_end, int end, int writes, int may_write, int sender) {
    order_begin_work(&order, stream);
    return order_access(&order, stream, &(Access){start, sure_end, end, writes, may_write, {.sender = sender}}, &(Access){0});
}
