/* Streams, events, and the host's waits. The device finishes nothing until the host waits for it or asks after it. */
#include "device.h"

enum { PER_THREAD_STREAM = 2, NON_BLOCKING_FLAG = 1 };

typedef struct {
    int device;
    Clock clock;
    Graph *capture;
} Event;

static Handle legacy_streams[MOST_DEVICES];

static int open_stream(Handle *created, StreamKind kind) {
    *(Stream *)create(created, STREAM, sizeof(Stream)) = (Stream){order_open_stream(&order, kind, self.device), self.device, kind};
    return 0;
}

Stream *stream_of(Handle handle) {
    if (handle <= PER_THREAD_STREAM) {
        Handle *known = handle == PER_THREAD_STREAM ? &self.own_streams[self.device] : &legacy_streams[self.device];
        if (!*known) open_stream(known, handle == PER_THREAD_STREAM ? BLOCKING : LEGACY);
        handle = *known;
    }
    Stream *stream = find(handle, STREAM);
    if (!stream) refuse(INVALID_HANDLE, "the stream was destroyed, or never made");
    return stream;
}

static Event *event_of(Handle handle) {
    Event *event = find(handle, EVENT);
    if (!event) refuse(INVALID_HANDLE, "the event was destroyed, or never made");
    return event;
}

/* A kernel's fault shows when the host next waits. */
static int delayed_error(void) {
    int status = self.delayed_error;
    self.delayed_error = 0;
    return status;
}

int wait_for_stream(Stream *stream) {
    if (stream->capture) return refuse_in_capture(stream, "waiting for the stream");
    if (refuse_beside_capture(stream)) return self.last_error;
    check_pending_uploads();
    order_host_waits_for_stream(&order, stream->number);
    return delayed_error();
}

int wait_for_device(void) {
    if (refuse_in_capture(NULL, "waiting for the device")) return self.last_error;
    check_pending_uploads();
    order_host_waits_for_device(&order, self.device);
    return delayed_error();
}

EXPORT int cudaStreamCreateWithFlags(Handle *created, unsigned flags) {
    LOCKED;
    return open_stream(created, flags & NON_BLOCKING_FLAG ? NON_BLOCKING : BLOCKING);
}

EXPORT int cudaStreamCreate(Handle *created) { return cudaStreamCreateWithFlags(created, 0); }
EXPORT int cudaStreamCreateWithPriority(Handle *created, unsigned flags, int priority) { return cudaStreamCreateWithFlags(created, flags); }
EXPORT int cuStreamCreate(Handle *created, unsigned flags) { return cudaStreamCreateWithFlags(created, flags); }

/* It returns at once, and the stream's work goes on. */
EXPORT int cudaStreamDestroy(Handle handle) {
    LOCKED;
    Stream *stream = find(handle, STREAM);
    if (!stream) return refuse(INVALID_HANDLE, "the stream was destroyed, or never made");
    order_close_stream(&order, stream->number);
    destroy(handle, STREAM);
    return 0;
}

EXPORT int cuStreamDestroy_v2(Handle handle) { return cudaStreamDestroy(handle); }

EXPORT int cudaStreamSynchronize(Handle handle) {
    STEP;
    Stream *stream = stream_of(handle);
    return stream ? wait_for_stream(stream) : self.last_error;
}

EXPORT int cudaStreamQuery(Handle handle) { return cudaStreamSynchronize(handle); }
EXPORT int cuStreamSynchronize(Handle handle) { return cudaStreamSynchronize(handle); }

EXPORT int cudaDeviceSynchronize(void) {
    STEP;
    return wait_for_device();
}

/* It runs once the stream has come so far, and that may as well be now. */
EXPORT int cudaLaunchHostFunc(Handle handle, void (*function)(void *), void *argument) {
    {
        STEP;
        Stream *stream = stream_of(handle);
        if (!stream) return self.last_error;
        if (stream->capture) return report_unmodelled("a host function in a CUDA graph"), 0;
        int status = wait_for_stream(stream);
        if (status) return status;
    }
    function(argument);
    return 0;
}

EXPORT int cudaEventCreate(Handle *created) {
    LOCKED;
    ((Event *)create(created, EVENT, sizeof(Event)))->device = self.device;
    return 0;
}

EXPORT int cudaEventCreateWithFlags(Handle *created, unsigned flags) { return cudaEventCreate(created); }

EXPORT int cudaEventDestroy(Handle handle) {
    LOCKED;
    Event *event = event_of(handle);
    if (!event) return self.last_error;
    pool_return(event->clock.items);
    destroy(handle, EVENT);
    return 0;
}

EXPORT int cudaEventRecord(Handle handle, Handle on) {
    STEP;
    Event *event = event_of(handle);
    Stream *stream = stream_of(on);
    if (!event || !stream) return self.last_error;
    if (event->device != stream->device) return refuse(INVALID_HANDLE, "the event and the stream belong to different devices");
    if (!(event->capture = stream->capture)) order_record_event(&order, stream->number, &event->clock);
    return 0;
}

EXPORT int cudaEventRecordWithFlags(Handle event, Handle stream, unsigned flags) { return cudaEventRecord(event, stream); }

EXPORT int cudaStreamWaitEvent(Handle on, Handle handle, unsigned flags) {
    STEP;
    Event *event = event_of(handle);
    Stream *stream = stream_of(on);
    if (!event || !stream) return self.last_error;
    if (event->capture) join_capture(stream, event->capture);
    else order_stream_waits(&order, stream->number, &event->clock);
    return 0;
}

EXPORT int cudaEventSynchronize(Handle handle) {
    STEP;
    Event *event = event_of(handle);
    if (!event) return self.last_error;
    if (event->capture) return refuse(CAPTURED_EVENT, "the host waits for an event that was recorded during a capture");
    check_pending_uploads();
    order_host_waits(&order, &event->clock);
    return delayed_error();
}

EXPORT int cudaEventQuery(Handle event) { return cudaEventSynchronize(event); }
EXPORT int cudaEventElapsedTime(float *milliseconds, Handle start, Handle end) { return *milliseconds = 1, 0; }
