/* What CUDA's interface does not say of a step, learned from calls in which every buffer is an allocation of its own.
 *
 * Under ORT's arena a kernel's pointer has no extent, and what lies behind it may be left over from another tensor.
 * So the same calls are first made with `device_allocate` in place of the arena. `worker/simulation/rehearsal.py` does that.
 * A lesson is kept under the step's identity, and so holds for the same step in any session. */
#include "device.h"

enum { SMALLEST_TABLE = 1 << 10 };

typedef void ValueSource(uint64_t digest, void *to, size_t bytes);

typedef struct {
    uint64_t digest;
    const void *bytes;
    size_t count;
} Value;

Phase phase;
/* Open addressing, at most half full. */
static Lesson *table;
static size_t slots, filled;
static LIST(Value) values;
static ValueSource *ask_for_value;

static Lesson *slot_for(uint64_t key) {
    size_t at = key & (slots - 1);
    while (table[at].key && table[at].key != key) at = (at + 1) & (slots - 1);
    return &table[at];
}

static void make_room(void) {
    Lesson *old = table;
    size_t had = slots;
    table = pool_take((slots = had ? 2 * had : SMALLEST_TABLE) * sizeof *table);
    for (size_t at = 0; at < had; at++)
        if (old[at].key) *slot_for(old[at].key) = old[at];
    pool_return(old);
}

Lesson *lesson_for(uint64_t key) {
    key = key ?: 1;
    if (phase && 2 * filled >= slots) make_room();
    Lesson *lesson = slots ? slot_for(key) : NULL;
    if (!lesson || lesson->key) return lesson;
    if (!phase) return NULL;
    filled++;
    *lesson = (Lesson){key, UINT64_MAX, UINT64_MAX};
    return lesson;
}

void weigh_in(Lesson *lesson, int half, uint32_t value) {
    uint32_t weight = mix(0, value) | 1;
    lesson->imbalance[half] += phase == FIRST_OF_PAIR ? weight : phase == SECOND_OF_PAIR ? -weight : 0;
}

void recall_value(uint64_t digest, void *to, size_t bytes) {
    if (ask_for_value) return ask_for_value(digest, to, bytes);
    EACH(value, values)
        if (value->digest == digest && value->count == bytes) memcpy(to, value->bytes, bytes);
}

EXPORT void device_set_phase(Phase next) { phase = next; }
EXPORT void device_ask_for_values(ValueSource *source) { ask_for_value = source; }

EXPORT const Lesson *device_lessons(size_t *bytes) {
    *bytes = slots * sizeof *table;
    return table;
}

/* Forgets all lessons and values. */
EXPORT void device_load_lessons(const Lesson *saved, size_t bytes) {
    LOCKED;
    pool_return(table);
    table = memcpy(pool_take(bytes), saved, bytes), slots = bytes / sizeof *table, filled = values.count = 0;
    for (size_t at = 0; at < slots; at++) filled += table[at].key != 0;
}

/* The caller keeps the bytes. */
EXPORT void device_add_value(uint64_t digest, const void *bytes, size_t count) {
    LOCKED;
    PUSH(values, (Value){digest, bytes, count});
}

/* For the provider's options gpu_external_alloc, gpu_external_free and gpu_external_empty_cache. */
EXPORT void *device_allocate(size_t bytes) {
    LOCKED;
    return (void *)allocate(bytes, false);
}

EXPORT void device_release(void *start) {
    LOCKED;
    release((uintptr_t)start);
}

EXPORT void device_empty_cache(void) {}
