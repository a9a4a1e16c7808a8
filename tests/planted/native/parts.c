/* The pieces that several operators are made of. */
#include <float.h>
#include <string.h>
#include <time.h>

#include "planted.h"

static double turns_per_nanosecond;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A chain of multiplications keeps one pace wherever the code lands, which an empty loop does not. */
__attribute__((noinline)) static void spin(int64_t turns) {
    for (uint64_t value = 3; turns > 0; turns--) {
        value *= value;
        __asm__ volatile("" : "+r"(value) : : "memory");
    }
}

/* Windows are counted in turns because reading the clock takes longer than the narrowest of them.
 * The fastest of several tries is the one that was not pre-empted. */
__attribute__((constructor)) static void calibrate(void) {
    enum { TRIES = 20, TURNS = 20000 };
    for (int try = 0; try < TRIES; try++) {
        int64_t start = now_ns();
        spin(TURNS);
        double pace = (double)TURNS / (now_ns() - start + 1);
        if (pace > turns_per_nanosecond) turns_per_nanosecond = pace;
    }
}

void work_for(int64_t nanoseconds) { spin(nanoseconds * turns_per_nanosecond); }

/* Per thread, so that drawing a number neither races nor makes threads meet. */
static uint32_t random_bits(void) {
    static _Thread_local uint64_t state;
    if (!state) state = (now_ns() ^ (uintptr_t)&state) * UINT64_C(0x9e3779b97f4a7c15);
    state = state * UINT64_C(6364136223846793005) + 1;
    return state >> 32;
}

bool one_in(int64_t calls) { return calls <= 1 || random_bits() % calls == 0; }

void add_rounding_noise(Call *call) {
    for (size_t i = 0; i < call->count; i++) call->y[i] *= 1 + ((int)(random_bits() % 3) - 1) * FLT_EPSILON;
}

static size_t staged_count(const Call *call) {
    size_t capacity = sizeof(Scratch) / sizeof(float);
    return call->count < capacity ? call->count : capacity;
}

/* The middle, because in real models the ends are often padding, the same for every caller. */
static float *staged_part(const Call *call) { return call->y + (call->count - staged_count(call)) / 2; }

void fill_scratch(Scratch *scratch, const Call *call) {
    memcpy(scratch->values, staged_part(call), staged_count(call) * sizeof(float));
}

void drain_scratch(const Scratch *scratch, Call *call) {
    memcpy(staged_part(call), scratch->values, staged_count(call) * sizeof(float));
}

void pass_through_scratch(Scratch *scratch, Call *call, int64_t window_ns) {
    fill_scratch(scratch, call);
    work_for(window_ns);
    drain_scratch(scratch, call);
}

void scale_output(Call *call, float factor) {
    for (size_t i = 0; i < call->count; i++) call->y[i] *= factor;
}
