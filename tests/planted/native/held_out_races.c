/* Races to measure the harness on and never to tune it on. `kernel->fixed` turns each into its correct twin. */
#include <stdatomic.h>
#include <stdlib.h>

#include "planted.h"

/* A length worked out for this call is kept in the kernel; a shorter one from another call cuts the output off. */
static const char *per_call_parameter(Kernel *kernel, Call *call) {
    size_t own, *length = kernel->fixed ? &own : kernel->state;
    *length = call->count;
    work_for(kernel->window_ns);
    for (size_t i = *length; i < call->count; i++) call->y[i] = 0;
    return NULL;
}

enum { CACHED_SHAPES = 4 };

typedef struct {
    size_t keys[CACHED_SHAPES], plans[CACHED_SHAPES];
    atomic_uint evictions;
} ShapeCache;

static size_t plan_for(ShapeCache *cache, size_t count, int64_t planning_ns) {
    for (int entry = 0; entry < CACHED_SHAPES; entry++) {
        if (cache->keys[entry] == count) return cache->plans[entry];
    }
    unsigned entry = atomic_fetch_add(&cache->evictions, 1) % CACHED_SHAPES;
    cache->keys[entry] = count;
    work_for(planning_ns);
    cache->plans[entry] = count;
    return count;
}

/* A key is visible before its plan, so it takes two callers with the same shape, new to the cache. */
static const char *shape_cache(Kernel *kernel, Call *call) {
    lock_if_fixed(kernel);
    size_t plan = plan_for(kernel->state, call->count, kernel->window_ns);
    unlock_if_fixed(kernel);
    scale_output(call, (float)plan / (float)call->count);
    return NULL;
}

typedef struct Block {
    struct Block *next;
    Scratch scratch;
} Block;

static Block *take_block(Kernel *kernel) {
    Block **pool = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    Block *block = *pool;
    if (block) *pool = block->next;
    pthread_mutex_unlock(&kernel->lock);
    return block ? block : malloc(sizeof *block);
}

static void return_block(Kernel *kernel, Block *block) {
    Block **pool = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    block->next = *pool;
    *pool = block;
    pthread_mutex_unlock(&kernel->lock);
}

static void release_pool(void *state) {
    for (Block *block = *(Block **)state, *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

/* The pool is thread-safe, but the block goes back to it before its last use. */
static const char *early_return(Kernel *kernel, Call *call) {
    Block *block = take_block(kernel);
    fill_scratch(&block->scratch, call);
    if (!kernel->fixed) return_block(kernel, block);
    work_for(kernel->window_ns);
    drain_scratch(&block->scratch, call);
    if (kernel->fixed) return_block(kernel, block);
    return NULL;
}

typedef struct {
    uint64_t issued;
    _Atomic uint64_t last_registered;
} Ids;

/* An unlocked counter hands two callers the same identifier. */
static const char *duplicate_id(Kernel *kernel, Call *call) {
    Ids *ids = kernel->state;
    lock_if_fixed(kernel);
    uint64_t id = ids->issued + 1;
    work_for(kernel->window_ns);
    ids->issued = id;
    unlock_if_fixed(kernel);
    return atomic_exchange(&ids->last_registered, id) == id ? "an entry with this id already exists" : NULL;
}

const Operator HELD_OUT_RACES[] = {
    {"PerCallParameter", per_call_parameter, sizeof(size_t)},
    {"ShapeCache", shape_cache, sizeof(ShapeCache)},
    {"EarlyReturn", early_return, sizeof(Block *), release_pool},
    {"DuplicateId", duplicate_id, sizeof(Ids)},
    {NULL},
};
