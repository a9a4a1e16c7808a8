/* Races with no delay in their window, to measure the harness on and never to tune it on. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "planted.h"

typedef struct {
    volatile int users;
    float *volatile table;
} Counted;

/* The first user builds the table and the last frees it, and the count of users has no lock. */
static const char *plain_reference_count(Kernel *kernel, Call *call) {
    Counted *counted = kernel->state;
    lock_if_fixed(kernel);
    if (counted->users++ == 0) counted->table = malloc(sizeof(float)), *counted->table = 1;
    unlock_if_fixed(kernel);
    scale_output(call, *counted->table);
    lock_if_fixed(kernel);
    if (--counted->users == 0) free(counted->table), counted->table = NULL;
    unlock_if_fixed(kernel);
    return NULL;
}

typedef struct {
    pthread_rwlock_t lock;
    volatile size_t most_recent;
} Recent;

/* A look-up takes the lock for reading, and notes its hit all the same. */
static const char *write_under_read_lock(Kernel *kernel, Call *call) {
    Recent *recent = kernel->state;
    (kernel->fixed ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&recent->lock);
    recent->most_recent = call->count;
    size_t found = recent->most_recent;
    pthread_rwlock_unlock(&recent->lock);
    return found == call->count ? NULL : "the entry is for another shape";
}

/* A helper returns its text in a static buffer, as ctime does. */
static const char *static_result(Kernel *kernel, Call *call) {
    static char shared[32];
    char own[32], *text = kernel->fixed ? own : shared;
    snprintf(text, sizeof own, "%zu", call->count);
    scale_output(call, (float)atol(text) / (float)call->count);
    return NULL;
}

typedef struct {
    atomic_bool busy;
    volatile float value;
} Guarded;

/* A home-made lock that tests and then sets, each atomically. */
static const char *test_then_set(Kernel *kernel, Call *call) {
    Guarded *guarded = kernel->state;
    float *element = &call->y[call->count / 2];
    while (kernel->fixed ? atomic_exchange(&guarded->busy, true) : atomic_load(&guarded->busy)) continue;
    if (!kernel->fixed) atomic_store(&guarded->busy, true);
    guarded->value = *element;
    *element = guarded->value;
    atomic_store(&guarded->busy, false);
    return NULL;
}

typedef struct {
    size_t *volatile seen;
    volatile size_t length;
} Shapes;

/* A list of the shapes seen grows by one, and its length is raised before its new entry is there. */
static const char *growing_list(Kernel *kernel, Call *call) {
    Shapes *shapes = kernel->state;
    lock_if_fixed(kernel);
    size_t at = 0;
    while (at < shapes->length && shapes->seen[at] != call->count) at++;
    if (at == shapes->length) {
        shapes->length = at + 1;
        shapes->seen = realloc(shapes->seen, (at + 1) * sizeof(size_t));
        shapes->seen[at] = call->count;
    }
    scale_output(call, (float)shapes->seen[at] / (float)call->count);
    unlock_if_fixed(kernel);
    return NULL;
}

static void release_shapes(void *state) { free(((Shapes *)state)->seen); }

/* Its buffer is made by the first call, and so is not where the session's own memory is. */
static const char *late_scratch(Kernel *kernel, Call *call) {
    Scratch **scratch = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    if (!*scratch) *scratch = malloc(sizeof(Scratch));
    if (!kernel->fixed) pthread_mutex_unlock(&kernel->lock);
    pass_through_scratch(*scratch, call, 0);
    unlock_if_fixed(kernel);
    return NULL;
}

static void release_scratch(void *state) { free(*(Scratch **)state); }

const Operator HELD_OUT_INSTANT_RACES[] = {
    {"PlainReferenceCount", plain_reference_count, sizeof(Counted)},
    {"WriteUnderReadLock", write_under_read_lock, sizeof(Recent)},
    {"StaticResult", static_result},
    {"TestThenSet", test_then_set, sizeof(Guarded)},
    {"GrowingList", growing_list, sizeof(Shapes), release_shapes},
    {"LateScratch", late_scratch, sizeof(Scratch *), release_scratch},
    {NULL},
};
