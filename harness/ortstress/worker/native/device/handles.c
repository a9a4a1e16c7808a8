/* Streams, events, descriptors and plans. A handle holds a generation, so that one which was destroyed is told apart. */
#include "device.h"

/* cuFFT's handles are ints, and the lowest numbers are the default streams. */
enum { INDEX_BITS = 22, GENERATIONS = 511 };

typedef struct {
    Handle handle;
    Kind kind;
    void *body;
} Object;

static LIST(Object) objects;
static LIST(size_t) spare;

void *create(Handle *created, Kind kind, size_t bytes) {
    if (!spare.count) {
        PUSH(spare, objects.count);
        PUSH(objects, (Object){0});
    }
    size_t index = spare.items[--spare.count];
    Object *object = &objects.items[index];
    *object = (Object){((object->handle >> INDEX_BITS) % GENERATIONS + 1) << INDEX_BITS | index, kind, pool_take(bytes)};
    *created = object->handle;
    return object->body;
}

void *find(Handle handle, Kind kind) {
    size_t index = handle % (1 << INDEX_BITS);
    bool is_live = index < objects.count && objects.items[index].handle == handle && objects.items[index].kind == kind;
    return is_live ? objects.items[index].body : NULL;
}

bool destroy(Handle handle, Kind kind) {
    void *body = find(handle, kind);
    if (!body) return false;
    pool_return(body);
    objects.items[*PUSH(spare, handle % (1 << INDEX_BITS))].kind = 0;
    return true;
}
