/* A stride of checked calls with no Python between them, and so no GIL. Needs no header of ORT's: see c_api.py. */
#define _POSIX_C_SOURCE 199309L
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

enum { RUN = 9, DATA = 51, ELEMENT_TYPE = 60, RANK = 61, DIMENSIONS = 62, TYPE_AND_SHAPE = 65 };
enum { RELEASE_STATUS = 93, RELEASE_VALUE = 96, RELEASE_TYPE_AND_SHAPE = 99 };
enum { MAX_RANK = 32 };

typedef struct {
    const void *data;
    size_t bytes;
    const int64_t *shape;
    size_t rank;
    int type;
} Expected;

typedef struct {
    void *input_names, *inputs;
    size_t input_count;
    const Expected *expected;
} Feed;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void release(void **api, int slot, void *object) { ((void (*)(void *))api[slot])(object); }

static int get(void **api, int slot, void *object, void *result) {
    void *status = ((void *(*)(void *, void *))api[slot])(object, result);
    if (status) release(api, RELEASE_STATUS, status);
    return !status;
}

static int is_identical(void **api, void *value, const Expected *expected) {
    void *info, *data;
    int64_t shape[MAX_RANK];
    size_t rank;
    int type;
    if (!value || !get(api, TYPE_AND_SHAPE, value, &info)) return 0;
    int same = get(api, ELEMENT_TYPE, info, &type) && type == expected->type && get(api, RANK, info, &rank) &&
               rank == expected->rank && rank <= MAX_RANK &&
               !((void *(*)(void *, int64_t *, size_t))api[DIMENSIONS])(info, shape, rank) &&
               !memcmp(shape, expected->shape, rank * sizeof *shape);
    release(api, RELEASE_TYPE_AND_SHAPE, info);
    return same && (!expected->bytes || (get(api, DATA, value, &data) && !memcmp(data, expected->data, expected->bytes)));
}

/* Makes the calls, until one fails or is not bit for bit right, and returns how many were. Of that one, `status` or
 * `outputs` are left for the caller. `ends` receives when each call ended, counted from the start. */
size_t ortstress_stride(void **api, void *session, const Feed **feeds, size_t count, void *output_names,
                        size_t output_count, void **outputs, void **status, double *ends) {
    void *(*run)(void *, void *, void *, void *, size_t, void *, size_t, void **) = api[RUN];
    double start = now();
    for (size_t call = 0; call < count; call++) {
        const Feed *feed = feeds[call];
        memset(outputs, 0, output_count * sizeof *outputs);
        *status = run(session, NULL, feed->input_names, feed->inputs, feed->input_count, output_names, output_count,
                      outputs);
        ends[call] = now() - start;
        if (*status) return call;
        for (size_t n = 0; n < output_count; n++)
            if (!is_identical(api, outputs[n], &feed->expected[n])) return call;
        for (size_t n = 0; n < output_count; n++) release(api, RELEASE_VALUE, outputs[n]);
    }
    return count;
}
