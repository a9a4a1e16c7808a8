/* Races that take more than two callers, a long history, another thread, or memory outside the heap; and correct code
 * that meddles with signals, pages and threads. `kernel->fixed` makes a race's twin. */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "planted.h"

static float *middle(Call *call) { return &call->y[call->count / 2]; }

static void map_a_page(void *state) {
    *(void **)state = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void unmap_the_page(void *state) { munmap(*(void **)state, 4096); }

static const char *mapped_scratch(Kernel *kernel, Call *call) {
    volatile float *scratch = *(float **)kernel->state;
    lock_if_fixed(kernel);
    *scratch = *middle(call);
    *middle(call) = *scratch;
    unlock_if_fixed(kernel);
    return NULL;
}

static const char *static_tokens(Kernel *kernel, Call *call) {
    char text[64], *rest;
    snprintf(text, sizeof text, "value %a", *middle(call));
    kernel->fixed ? strtok_r(text, " ", &rest) : strtok(text, " ");
    char *number = kernel->fixed ? strtok_r(NULL, " ", &rest) : strtok(NULL, " ");
    if (!number) return "the number is missing";
    *middle(call) = strtof(number, NULL);
    return NULL;
}

typedef struct {
    atomic_bool taken[3];
    volatile float values[3];
} Slots;

/* When all are taken, the last is shared. */
static const char *three_slots(Kernel *kernel, Call *call) {
    Slots *slots = kernel->state;
    int own = 0;
    while (own < 3 && atomic_exchange(&slots->taken[own], true)) own++;
    if (own == 3 && kernel->fixed) return NULL;
    own -= own == 3;
    slots->values[own] = *middle(call);
    *middle(call) = slots->values[own];
    slots->taken[own] = false;
    return NULL;
}

typedef struct {
    atomic_long calls;
    volatile float drift;
} Calibrated;

static const char *every_hundredth(Kernel *kernel, Call *call) {
    Calibrated *state = kernel->state;
    lock_if_fixed(kernel);
    if (++state->calls % 100 == 0) state->drift = 1, state->drift -= 1;
    scale_output(call, 1 + state->drift);
    unlock_if_fixed(kernel);
    return NULL;
}

typedef struct {
    int count, oldest;
    volatile float keys[6], values[6];
} Cache;

/* An entry is used after the lock is freed, and by then it may be another's. */
static const char *evicting_cache(Kernel *kernel, Call *call) {
    Cache *cache = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    int at = 0;
    while (at < cache->count && cache->keys[at] != *middle(call)) at++;
    if (at == 6) at = cache->oldest++ % 6;
    if (at == cache->count) cache->count++;
    cache->keys[at] = cache->values[at] = *middle(call);
    if (!kernel->fixed) pthread_mutex_unlock(&kernel->lock);
    *middle(call) = cache->values[at];
    unlock_if_fixed(kernel);
    return NULL;
}

typedef struct {
    atomic_bool busy;
    pthread_cond_t idle;
} Gate;

static const char *lost_wake_up(Kernel *kernel, Call *call) {
    Gate *gate = kernel->state;
    while (atomic_exchange(&gate->busy, true)) {
        pthread_mutex_lock(&kernel->lock);
        if (!kernel->fixed || gate->busy) pthread_cond_wait(&gate->idle, &kernel->lock);
        pthread_mutex_unlock(&kernel->lock);
    }
    lock_if_fixed(kernel);
    gate->busy = false;
    unlock_if_fixed(kernel);
    pthread_cond_broadcast(&gate->idle);
    return NULL;
}

typedef struct {
    bool fixed;
    long done;
} Tally;

static void count_a_piece(void *job, size_t index) {
    Tally *tally = job;
    if (tally->fixed) __atomic_fetch_add(&tally->done, 1, __ATOMIC_RELAXED);
    else tally->done++; /* One instruction. */
}

static const char *counted_pieces(Kernel *kernel, Call *call) {
    Tally tally = {kernel->fixed};
    parallel_for(kernel, call, count_a_piece, 8, &tally);
    scale_output(call, tally.done / 8.0f);
    return NULL;
}

typedef int32_t Row __attribute__((vector_size(16), aligned(4), may_alias));

typedef struct {
    Kernel *kernel;
    volatile Row *sums;
} Summing;

static void add_a_row(void *job, size_t index) {
    Summing *summing = job;
    lock_if_fixed(summing->kernel);
    *summing->sums += (Row){0, 0, 0, 1}; /* What changes is not where the store begins. */
    unlock_if_fixed(summing->kernel);
}

/* The sums lie in the output tensor, whose memory a fresh session gets during the call. */
static const char *summed_rows(Kernel *kernel, Call *call) {
    if (call->count < 4) return NULL;
    Summing summing = {kernel, (Row *)call->y};
    Row kept = *summing.sums;
    *summing.sums = (Row){0};
    parallel_for(kernel, call, add_a_row, 8, &summing);
    int32_t total = (*summing.sums)[3];
    *summing.sums = kept;
    scale_output(call, total / 8.0f);
    return NULL;
}

typedef struct {
    volatile float given, result;
    atomic_bool is_done;
    bool fixed;
} Errand;

static void *run_errand(void *given) {
    Errand *errand = given;
    if (!errand->fixed) errand->is_done = true;
    errand->result = errand->given;
    errand->is_done = true;
    return NULL;
}

static const char *own_thread(Kernel *kernel, Call *call) {
    Errand errand = {.given = *middle(call), .fixed = kernel->fixed};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_errand, &errand)) return "no thread";
    while (!errand.is_done) sched_yield();
    *middle(call) = errand.result;
    pthread_join(thread, NULL);
    return NULL;
}

/* The head is a node's number in its low half. The twin counts the changes in its high half. */
typedef struct {
    _Atomic uint64_t head;
    _Atomic uint32_t next[17];
    volatile float values[17];
} FreeList;

static void link_nodes(void *state) {
    FreeList *list = state;
    for (int node = 1; node < 16; node++) list->next[node] = node + 1;
    list->head = 1;
}

static uint64_t new_head(const Kernel *kernel, uint64_t old, uint32_t node) {
    return kernel->fixed ? ((old >> 32) + 1) << 32 | node : node;
}

static uint32_t pop(Kernel *kernel) {
    FreeList *list = kernel->state;
    uint64_t head = list->head;
    while ((uint32_t)head && !atomic_compare_exchange_strong(&list->head, &head, new_head(kernel, head, list->next[(uint32_t)head]))) continue;
    return head;
}

static void push(Kernel *kernel, uint32_t node) {
    FreeList *list = kernel->state;
    uint64_t head = list->head;
    do atomic_store_explicit(&list->next[node], head, memory_order_relaxed);
    while (node && !atomic_compare_exchange_strong(&list->head, &head, new_head(kernel, head, node)));
}

/* A caller can find the same head again, although the node behind it has been taken meanwhile. */
static const char *recycled_head(Kernel *kernel, Call *call) {
    FreeList *list = kernel->state;
    uint32_t first = pop(kernel), second = pop(kernel);
    if (second) list->values[second] = *middle(call);
    push(kernel, first);
    if (second) *middle(call) = list->values[second];
    push(kernel, second);
    return NULL;
}

static void write_a_table(void *state) {
    FILE *file = *(FILE **)state = tmpfile();
    for (int byte = 0; byte < 256; byte++) fputc(byte, file);
    fflush(file);
}

static void close_the_table(void *state) { fclose(*(FILE **)state); }

static const char *file_position(Kernel *kernel, Call *call) {
    int file = fileno(*(FILE **)kernel->state);
    unsigned char *byte = (unsigned char *)middle(call) + 1, row = *byte;
    if (!kernel->fixed) lseek(file, row, SEEK_SET);
    return (kernel->fixed ? pread(file, byte, 1, row) : read(file, byte, 1)) == 1 ? NULL : "the table has ended";
}

static const char *under_the_lock(Kernel *kernel, Call *call) {
    pthread_mutex_lock(&kernel->lock);
    volatile float *scratch = (float *)kernel->state + 2;
    *scratch = *middle(call);
    *middle(call) = *scratch;
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static void report_the_crash(int number) { _exit(99); }

static const char *crash_reporter(Kernel *kernel, Call *call) {
    signal(SIGSEGV, report_the_crash);
    return under_the_lock(kernel, call);
}

static void drop_the_code(void *state) {
    if (*(void **)state) mprotect(*(void **)state, 4096, PROT_READ | PROT_WRITE), free(*(void **)state);
}

static const char *generated_code(Kernel *kernel, Call *call) {
    void **code = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    if (!*code) mprotect(memset(*code = aligned_alloc(4096, 4096), 0xc3 /* ret */, 4096), 4096, PROT_READ | PROT_EXEC);
    pthread_mutex_unlock(&kernel->lock);
    *middle(call) = ((float (*)(float))*code)(*middle(call));
    return NULL;
}

/* Two threads each set their own bit of one byte while the session is made. The twin uses the copy that they set safely. */
typedef struct {
    volatile uint8_t bits;
    _Atomic uint8_t safe_bits;
} Packed;

static void pack(Packed *packed, uint8_t bit) { packed->bits |= bit, packed->safe_bits |= bit; }
static void *pack_the_low_bit(void *packed) { return pack(packed, 1), NULL; }

static void pack_on_two_threads(void *packed) {
    pthread_t other;
    pthread_create(&other, NULL, pack_the_low_bit, packed);
    pack(packed, 2);
    pthread_join(other, NULL);
}

static const char *packed_at_load(Kernel *kernel, Call *call) {
    Packed *packed = kernel->state;
    scale_output(call, (kernel->fixed ? packed->safe_bits : packed->bits) / 3.0f);
    return NULL;
}

static void *doze(void *unused) {
    for (;;) usleep(50 * 1000);
    return NULL;
}

static void start_dozing(void *state) {
    static pthread_t dozer;
    if (!dozer) pthread_create(&dozer, NULL, doze, NULL);
}

const Operator SCHEDULED_RACES[] = {
    {"MappedScratch", mapped_scratch, sizeof(void *), unmap_the_page, .set_up = map_a_page},
    {"StaticTokens", static_tokens},
    {"ThreeSlots", three_slots, sizeof(Slots)},
    {"EveryHundredth", every_hundredth, sizeof(Calibrated)},
    {"EvictingCache", evicting_cache, sizeof(Cache)},
    {"LostWakeUp", lost_wake_up, sizeof(Gate)},
    {"CountedPieces", counted_pieces},
    {"SummedRows", summed_rows},
    {"OwnThread", own_thread},
    {"PackedAtLoad", packed_at_load, sizeof(Packed), .set_up = pack_on_two_threads},
    {"RecycledHead", recycled_head, sizeof(FreeList), .set_up = link_nodes},
    {"FilePosition", file_position, sizeof(FILE *), close_the_table, .set_up = write_a_table},
    {"CrashReporter", crash_reporter, 16},
    {"GeneratedCode", generated_code, sizeof(void *), drop_the_code},
    {"BackgroundThread", under_the_lock, 16, .set_up = start_dozing},
    {0},
};
