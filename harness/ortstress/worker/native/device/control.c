/* The device's lock, and what Python tells the device and learns from it. */
#include "device.h"

#include <alloca.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

enum { MOST_NOTED = 32, SOILED_STACK = 1 << 15 };

typedef struct {
    char name[LONGEST_NAME];
    uint64_t identity;
    uint32_t position, sender, place, stream, is_default_stream, writes, is_pinned;
} Described;

typedef struct {
    uint64_t sent;
    /* A step with no name is none. */
    Described stray, earlier, later;
} CallReport;

typedef char Rows[MOST_NOTED][LONGEST_NAME];

/* Shared with the copies of this process, in which schedules are tried. */
typedef struct {
    Rows unmodelled, doubts, unordered;
} Notes;

typedef struct {
    uint64_t identity, nanoseconds, downloaded;
    uint32_t position, substance;
} Logged;

/* An A100. */
Hardware hardware = {13, 80, 1};
__thread Thread self;
Order order;

static atomic_flag busy = ATOMIC_FLAG_INIT;
/* It guards nothing. The interleaving detector can stop a call wherever a mutex is freed. */
EXPORT pthread_mutex_t device_stop = PTHREAD_MUTEX_INITIALIZER;
static Notes *notes;
static Described unordered[2];
static uint32_t calls, senders;
static bool is_logging;
static LIST(Logged) logged;

__attribute__((constructor)) static void switch_on(void) {
    notes = mmap(NULL, sizeof *notes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    reserve_memory();
    if (interleave_note_allocator_lock) interleave_note_allocator_lock(&device_stop);
}

/* Padding and unset fields of a struct hold what the stack did. A pair of calls shows them if that differs. */
__attribute__((noinline)) static void soil_stack(void) {
    char *below = alloca(SOILED_STACK);
    memset(below, phase == FIRST_OF_PAIR ? 0xa5 : 0x5a, SOILED_STACK);
    __asm__ volatile("" : : "r"(below) : "memory");
}

void lock_device(void) {
    while (atomic_flag_test_and_set(&busy)) sched_yield();
    if (!self.sender) self.sender = ++senders;
}

void unlock_device(const char *unused) {
    if (phase == FIRST_OF_PAIR || phase == SECOND_OF_PAIR) soil_stack();
    atomic_flag_clear(&busy);
}

void offer_stop(void) {
    pthread_mutex_lock(&device_stop);
    pthread_mutex_unlock(&device_stop);
}

uint64_t mix_bytes(uint64_t digest, const void *bytes, size_t count) {
    for (size_t at = 0; at < count; at += 8) {
        uint64_t word = 0;
        if (count - at >= 8) memcpy(&word, (const char *)bytes + at, 8);
        else memcpy(&word, (const char *)bytes + at, count - at);
        digest = mix(digest, is_device_address(word) ? 1 : word); /* Addresses differ from call to call. */
    }
    return digest;
}

int refuse(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(self.complaint, sizeof self.complaint, format, values);
    va_end(values);
    return self.last_error = status;
}

int library_refuses(int status, const char *complaint) {
    snprintf(self.complaint, sizeof self.complaint, "%s", complaint);
    return status;
}

static void note_once(Rows rows, const char *text) {
    for (int at = 0; at < MOST_NOTED; at++) {
        if (!*rows[at]) snprintf(rows[at], LONGEST_NAME, "%s", text);
        if (!strncmp(rows[at], text, LONGEST_NAME - 1)) return;
    }
}

void report_unmodelled(const char *what) { note_once(notes->unmodelled, what); }

/* Small enough for any reader of JSON. */
static uint64_t shortened(uint64_t identity) { return identity >> 12; }

static Described described(const Origin *origin) {
    Described step = {.identity = shortened(origin->identity), .position = origin->position, .sender = origin->sender, .place = origin->place};
    snprintf(step.name, sizeof step.name, "%s", origin->name ?: "");
    return step;
}

void report_unordered(Finding finding, const Access *earlier, const Access *later, bool is_pinned) {
    char pair[LONGEST_NAME];
    snprintf(pair, sizeof pair, "%s and %s", earlier->origin.name, later->origin.name);
    note_once(finding == UNORDERED ? notes->unordered : notes->doubts, pair);
    if (finding != UNORDERED || *unordered[0].name) return;
    for (int side = 0; side < 2; side++) {
        const Access *access = side ? later : earlier;
        unordered[side] = described(&access->origin);
        unordered[side].stream = access->stream, unordered[side].writes = access->writes, unordered[side].is_pinned = is_pinned;
        unordered[side].is_default_stream = access->stream < order.streams.count && order.streams.items[access->stream].kind == LEGACY;
    }
}

void report_step(const Origin *origin, uint64_t downloaded, Substance substance) {
    struct timespec now;
    if (!is_logging) return;
    clock_gettime(CLOCK_REALTIME, &now); /* The profiler's clock. */
    PUSH(logged, (Logged){shortened(origin->identity), now.tv_sec * UINT64_C(1000000000) + now.tv_nsec, downloaded, origin->position, substance});
}

EXPORT void device_configure(int cuda_major, int capability, int devices) { hardware = (Hardware){cuda_major, capability, devices}; }
EXPORT void device_set_place(uint32_t place) { self.place = place; }
EXPORT Notes *device_notes(void) { return notes; }

/* Each function that the device lacks leads here. */
EXPORT int device_lacks(const char *function) {
    LOCKED;
    report_unmodelled(function);
    return 0;
}

EXPORT void device_begin_call(void) {
    LOCKED;
    self.call = ++calls, self.steps = 0, self.sent = 0, self.stray = (Origin){0};
}

/* Unordered work is reported to whichever call ends first. */
EXPORT void device_end_call(CallReport *report) {
    LOCKED;
    *report = (CallReport){self.sent, described(&self.stray), unordered[0], unordered[1]};
    self.call = 0, *unordered[0].name = *unordered[1].name = 0;
}

EXPORT void device_begin_log(void) { is_logging = true, logged.count = 0; }

EXPORT Logged *device_end_log(size_t *bytes) {
    is_logging = false, *bytes = logged.count * sizeof *logged.items;
    return logged.items;
}
