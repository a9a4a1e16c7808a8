/* Races with nothing in their window but the next instruction, as most real ones are. `kernel->fixed` makes the twin.
 * Their fields are volatile only so that the compiler keeps the order that is written here. */
#include <stdlib.h>

#include "planted.h"

typedef struct {
    volatile size_t key, plan;
} LastShape;

/* The key and the plan are two words, so another caller can get the one without the other. */
static const char *two_word_cache(Kernel *kernel, Call *call) {
    LastShape *last = kernel->state;
    lock_if_fixed(kernel);
    size_t plan = call->count;
    if (last->key == call->count) plan = last->plan;
    else last->key = call->count, last->plan = plan;
    unlock_if_fixed(kernel);
    scale_output(call, (float)plan / (float)call->count);
    return NULL;
}

typedef struct {
    volatile bool ready;
    volatile float weight;
} Weight;

static const char *flag_before_data(Kernel *kernel, Call *call) {
    Weight *lazy = kernel->state;
    lock_if_fixed(kernel);
    if (!lazy->ready) lazy->ready = true, lazy->weight = 1;
    unlock_if_fixed(kernel);
    scale_output(call, lazy->weight);
    return NULL;
}

typedef struct {
    volatile bool taken;
    volatile float value;
} Slot;

/* A caller that finds the slot taken does without. Two can find it free. */
static const char *check_then_act(Kernel *kernel, Call *call) {
    Slot *slot = kernel->state;
    float *element = &call->y[call->count / 2];
    lock_if_fixed(kernel);
    bool mine = !slot->taken;
    if (mine) slot->taken = true;
    unlock_if_fixed(kernel);
    if (!mine) return NULL;
    slot->value = *element;
    *element = slot->value;
    lock_if_fixed(kernel);
    slot->taken = false;
    unlock_if_fixed(kernel);
    return NULL;
}

/* Every access is under the lock, so there is no data race for a sanitizer to see. */
static const char *split_section(Kernel *kernel, Call *call) {
    float *argument = kernel->state, *element = &call->y[call->count / 2];
    pthread_mutex_lock(&kernel->lock);
    *argument = *element;
    if (!kernel->fixed) pthread_mutex_unlock(&kernel->lock), pthread_mutex_lock(&kernel->lock);
    *element = *argument;
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

typedef struct {
    volatile size_t rows, elements;
} Largest;

/* The writer holds the lock. A caller that only reads does not, and can pair an old word with a new one. */
static const char *torn_read(Kernel *kernel, Call *call) {
    Largest *largest = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    if (call->count > largest->rows) largest->rows = call->count, largest->elements = 2 * call->count;
    if (!kernel->fixed) pthread_mutex_unlock(&kernel->lock);
    size_t rows = largest->rows, elements = largest->elements;
    unlock_if_fixed(kernel);
    return elements == 2 * rows ? NULL : "the workspace's sizes disagree";
}

/* Set-up that is right when done once, and is done twice by two callers that both found it undone. */
static const char *double_set_up(Kernel *kernel, Call *call) {
    Weight *lazy = kernel->state;
    lock_if_fixed(kernel);
    if (!lazy->ready) lazy->weight += 1, lazy->ready = true;
    unlock_if_fixed(kernel);
    scale_output(call, lazy->weight);
    return NULL;
}

const Operator INSTANT_RACES[] = {
    {"TwoWordCache", two_word_cache, sizeof(LastShape)},
    {"FlagBeforeData", flag_before_data, sizeof(Weight)},
    {"CheckThenAct", check_then_act, sizeof(Slot)},
    {"SplitSection", split_section, sizeof(float)},
    {"TornRead", torn_read, sizeof(Largest)},
    {"DoubleSetUp", double_set_up, sizeof(Weight)},
    {NULL},
};
