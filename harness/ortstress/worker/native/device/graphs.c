/* CUDA graphs. A capture keeps its steps, with their addresses, and each launch performs them again. */
#include "device.h"

enum { GLOBAL_MODE = 0, RELAXED_MODE = 2 };

struct Graph {
    LIST(Step) steps;
    /* While it is being captured. */
    LIST(Stream *) streams;
    int mode;
    uint32_t sender;
    bool is_spoiled;
    int users;
};

static LIST(Graph *) captures;

int capture_step(Graph *graph, const Step *step) {
    if (graph->is_spoiled) return refuse(CAPTURE_INVALIDATED, "%s is sent to a capture that an earlier error has spoiled", step->name);
    size_t bytes = step->operands.count * sizeof(Operand);
    PUSH(graph->steps, *step)->operands.items = memcpy(pool_take(bytes), step->operands.items, bytes);
    return 0;
}

void join_capture(Stream *stream, Graph *graph) {
    bool is_under_way = false;
    EACH(capture, captures) is_under_way |= *capture == graph;
    if (!is_under_way || stream->capture == graph) return;
    report_unmodelled("a CUDA graph of several streams");
    PUSH(graph->streams, stream);
    stream->capture = graph;
}

int refuse_in_capture(const Stream *stream, const char *what) {
    EACH(capture, captures) {
        Graph *graph = *capture;
        bool binds_thread = graph->mode == GLOBAL_MODE || (graph->mode != RELAXED_MODE && graph->sender == self.sender);
        if (stream ? stream->capture != graph : !binds_thread) continue;
        graph->is_spoiled = true;
        return refuse(CAPTURE_UNSUPPORTED, "%s while a stream is being captured", what);
    }
    return 0;
}

int refuse_beside_capture(const Stream *legacy) {
    EACH(capture, captures) {
        const Stream *captured = (*capture)->streams.items[0];
        if (legacy->kind != LEGACY || captured->kind != BLOCKING || captured->device != legacy->device) continue;
        (*capture)->is_spoiled = true;
        return refuse(CAPTURE_IMPLICIT, "the default stream would wait for a blocking stream that is being captured");
    }
    return 0;
}

EXPORT int cudaStreamBeginCapture(Handle handle, int mode) {
    STEP;
    Stream *stream = stream_of(handle);
    if (!stream) return self.last_error;
    if (stream->capture || stream->kind == LEGACY) return refuse(CAPTURE_UNSUPPORTED, "this stream cannot begin a capture");
    Graph *graph = stream->capture = *PUSH(captures, pool_take(sizeof *graph));
    graph->mode = mode, graph->sender = self.sender;
    PUSH(graph->streams, stream);
    return 0;
}

static int share(Handle *created, Graph *graph) {
    *(Graph **)create(created, GRAPH, sizeof graph) = graph;
    graph->users++;
    return 0;
}

static void discard(Graph *graph) {
    EACH(step, graph->steps) pool_return(step->operands.items);
    pool_return(graph->steps.items), pool_return(graph->streams.items), pool_return(graph);
}

EXPORT int cudaStreamEndCapture(Handle handle, Handle *created) {
    STEP;
    Stream *stream = stream_of(handle);
    Graph *graph = stream ? stream->capture : NULL;
    *created = 0;
    if (!graph) return refuse(CAPTURE_UNMATCHED, "the stream is not being captured");
    EACH(joined, graph->streams) (*joined)->capture = NULL;
    KEEP_IF(capture, captures, *capture != graph);
    if (!graph->is_spoiled) return share(created, graph);
    discard(graph);
    return refuse(CAPTURE_INVALIDATED, "an earlier error has spoiled the capture");
}

EXPORT int cudaStreamIsCapturing(Handle handle, int *status) {
    LOCKED;
    Stream *stream = stream_of(handle);
    if (!stream) return self.last_error;
    *status = stream->capture ? 1 + stream->capture->is_spoiled : 0;
    return 0;
}

static Graph *graph_of(Handle handle) {
    Graph **graph = find(handle, GRAPH);
    if (!graph) refuse(INVALID_VALUE, "the graph was destroyed, or never made");
    return graph ? *graph : NULL;
}

EXPORT int cudaGraphInstantiate(Handle *created, Handle handle) {
    LOCKED;
    Graph *graph = graph_of(handle);
    return graph ? share(created, graph) : self.last_error;
}

EXPORT int cudaGraphLaunch(Handle handle, Handle on) {
    STEP;
    Graph *graph = graph_of(handle);
    Stream *stream = stream_of(on);
    if (!graph || !stream) return self.last_error;
    int status = 0;
    EACH(step, graph->steps) status = status ?: stream->capture ? capture_step(stream->capture, step) : perform_step(step, stream);
    return status;
}

EXPORT int cudaGraphDestroy(Handle handle) {
    LOCKED;
    Graph *graph = graph_of(handle);
    if (!graph) return self.last_error;
    destroy(handle, GRAPH);
    if (!--graph->users) discard(graph);
    return 0;
}

EXPORT int cudaGraphExecDestroy(Handle handle) { return cudaGraphDestroy(handle); }
