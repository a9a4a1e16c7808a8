/* Operators whose state lies where a copy of the process, or a watched allocator, does not behave as usual. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "planted.h"

enum { LARGE = 2 << 20, LONG_ENOUGH_TO_MEET = 2000 * 1000 };

typedef struct {
    float *block;
    long calls;
    int file;
    volatile float scratch;
} Held;

static float *middle(Call *call) { return &call->y[call->count / 2]; }

/* As large and as aligned as the regions of ORT's arena. */
static const char *aligned_scratch(Kernel *kernel, Call *call) {
    Held *held = kernel->state;
    lock_if_fixed(kernel);
    volatile float *scratch = held->block;
    *scratch = *middle(call);
    *middle(call) = *scratch;
    unlock_if_fixed(kernel);
    return NULL;
}

static void take_aligned(void *state) { ((Held *)state)->block = aligned_alloc(64, LARGE); }
static void free_aligned(void *state) { free(((Held *)state)->block); }

/* The race is in the session's own memory. The mapping is guarded, and must agree with the session's count. */
static const char *shared_mapping(Kernel *kernel, Call *call) {
    Held *held = kernel->state;
    volatile float *staging = held->block;
    pthread_mutex_lock(&kernel->second_lock);
    staging[0] = *middle(call);
    work_for(kernel->window_ns);
    *middle(call) = staging[0];
    bool agrees = staging[1] == (float)(held->calls % 1000);
    staging[1] = (float)(++held->calls % 1000);
    pthread_mutex_unlock(&kernel->second_lock);
    lock_if_fixed(kernel);
    held->scratch = *middle(call);
    *middle(call) = held->scratch;
    unlock_if_fixed(kernel);
    return agrees ? NULL : "the mapping has changed";
}

static void map_shared(void *state) {
    ((Held *)state)->block = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static void unmap_shared(void *state) { munmap(((Held *)state)->block, 4096); }

/* It appends to a file, and reads back from where it knows that to be. */
static const char *journal(Kernel *kernel, Call *call) {
    Held *held = kernel->state;
    pthread_mutex_lock(&kernel->second_lock);
    off_t at = held->calls++ * sizeof(float);
    bool whole = write(held->file, middle(call), sizeof(float)) > 0 && lseek(held->file, 0, SEEK_END) == at + sizeof(float);
    whole = whole && pread(held->file, middle(call), sizeof(float), at) > 0;
    pthread_mutex_unlock(&kernel->second_lock);
    lock_if_fixed(kernel);
    held->scratch = *middle(call);
    *middle(call) = held->scratch;
    unlock_if_fixed(kernel);
    return whole ? NULL : "the journal has changed";
}

/* In the current folder, which is a worker's own. */
static void open_named(void *state) { ((Held *)state)->file = mkstemp((char[]){"journal-XXXXXX"}); }

static void open_nameless(void *state) {
    char name[] = "journal-XXXXXX";
    ((Held *)state)->file = mkstemp(name);
    unlink(name);
}

static void close_file(void *state) { close(((Held *)state)->file); }

/* Each call opens one file anew, so nothing that is open between calls gives it away. */
static const char *spill_file(Kernel *kernel, Call *call) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int file = open("spill", O_RDWR | O_CREAT, 0600);
    bool whole = pwrite(file, middle(call), sizeof(float), 0) > 0;
    work_for(LONG_ENOUGH_TO_MEET);
    whole = whole && pread(file, middle(call), sizeof(float), 0) > 0;
    close(file);
    pthread_mutex_unlock(&lock);
    return whole ? NULL : "the spill failed";
}

typedef struct {
    volatile size_t begin, end;
} Range;

/* Between the two stores the range is negative, and as a size it is vast. */
static const char *torn_size(Kernel *kernel, Call *call) {
    Range *range = kernel->state;
    lock_if_fixed(kernel);
    size_t size = range->end - range->begin, next = range->end + call->count;
    range->begin = next;
    range->end = next;
    unlock_if_fixed(kernel);
    void *volatile block = malloc(size + 1);
    bool refused = !block;
    free(block);
    return refused ? "std::bad_alloc" : NULL;
}

/* There is memory for one call at a time, and only for an instant. That is no race, and nothing to call clean. */
static const char *room_for_one(Kernel *kernel, Call *call) {
    atomic_int *users = kernel->state;
    bool taken = atomic_fetch_add(users, 1);
    atomic_fetch_sub(users, 1);
    return taken ? "std::bad_alloc" : NULL;
}

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
    return unused;
}

/* A process that has opened a device cannot be copied. Beside a preloaded library, the second calling thread ends it. */
static const char *dies_on_a_late_thread(Kernel *kernel, Call *call) {
    static atomic_int threads;
    static __thread bool counted;
    if (!counted && ++threads > 1 && getenv("LD_PRELOAD")) raise(SIGTERM);
    counted = true;
    Held *held = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    held->calls++;
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static void start_a_thread(void *state) {
    static pthread_t sleeper;
    if (!sleeper) pthread_create(&sleeper, NULL, sleep_for_ever, NULL), open("/dev/zero", O_RDONLY);
}

const Operator SURROUNDINGS[] = {
    {"AlignedScratch", aligned_scratch, sizeof(Held), free_aligned, .set_up = take_aligned},
    {"SharedMapping", shared_mapping, sizeof(Held), unmap_shared, .set_up = map_shared},
    {"NamelessJournal", journal, sizeof(Held), close_file, .set_up = open_nameless},
    {"NamedJournal", journal, sizeof(Held), close_file, .set_up = open_named},
    {"SpillFile", spill_file},
    {"TornSize", torn_size, sizeof(Range)},
    {"RoomForOne", room_for_one, sizeof(atomic_int)},
    {"DiesOnALateThread", dies_on_a_late_thread, sizeof(Held), .set_up = start_a_thread},
    {NULL},
};
