/* What a planted operator is written against.
 *
 * Every operator is an identity when it works, so that it can stand anywhere in any model. The glue copies the input
 * to the output; the operator then does what its mechanism does to that copy. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ort_abi.h"

typedef struct Operator Operator;

/* One node in one session. */
typedef struct {
    const Operator *operator;
    const OrtApi *api; /* Not global: the Python binding and the C library are two runtimes in one process. */
    bool fixed;        /* Set in a race's correct twin. */
    int64_t window_ns; /* How long a race stays open. */
    int64_t rarity;    /* One call in this many is exposed to the fault. */
    pthread_mutex_t lock, second_lock;
    void *state; /* The operator's `state_size` bytes, zeroed. */
} Kernel;

typedef struct {
    OrtKernelContext *context;
    float *x, *y;
    size_t count;        /* Elements in x and in y; never zero. */
    size_t second_count; /* Elements in the second input, if the operator has one. */
    void *stream;        /* Of an operator for CUDA, whose x and y lie on the device. */
} Call;

struct Operator {
    const char *name;
    const char *(*compute)(Kernel *, Call *); /* Returns an error message, or NULL. */
    size_t state_size;
    void (*release)(void *state);
    bool has_second_input;
    void (*set_up)(void *state); /* As the session is made. */
};

/* Each ends with an entry that has no name. */
extern const Operator RACES[], HELD_OUT_RACES[], INSTANT_RACES[], HELD_OUT_INSTANT_RACES[], LOOK_ALIKES[], HARMLESS_WRITES[],
    SURROUNDINGS[], SCHEDULED_RACES[], HELD_OUT_SCHEDULED_RACES[];

/* These alone are in a library that is built with FOR_CUDA. */
extern const Operator ON_CUDA[];
int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int direction, void *stream);

/* Runs the tasks on the session's intra-op threads, or in turn where the runtime does not lend them. */
void parallel_for(Kernel *, Call *, void (*task)(void *job, size_t index), size_t tasks, void *job);

/* Stands for computation. The compiler cannot move memory accesses across it. */
void work_for(int64_t nanoseconds);

static inline void lock_if_fixed(Kernel *kernel) {
    if (kernel->fixed) pthread_mutex_lock(&kernel->lock);
}

static inline void unlock_if_fixed(Kernel *kernel) {
    if (kernel->fixed) pthread_mutex_unlock(&kernel->lock);
}

bool one_in(int64_t calls);

/* Moves each output by up to two units in the last place, as a sum taken in varying order would. */
void add_rounding_noise(Call *);

typedef struct {
    float values[256];
} Scratch;

/* The two halves of a computation that keeps the middle of its tensor in a scratch buffer. */
void fill_scratch(Scratch *, const Call *);
void drain_scratch(const Scratch *, Call *);
void pass_through_scratch(Scratch *, Call *, int64_t window_ns);

void scale_output(Call *, float factor);
