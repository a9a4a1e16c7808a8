/* A preloaded library that watches one call's accesses to memory that outlives calls, and can stop the call at one.
 *
 * Linux on x86-64 with glibc. `worker/scheduling/native/interleaving.py` mirrors the structures here, and is the only caller.
 *
 * Sessions are made on the main thread, so what they hold lies in glibc's main heap. The two calls run on threads of
 * their own, which allocate elsewhere. So the main heap and the libraries' statics are what the calls can share. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
/* The function that an exported one stands in front of. */
#define REAL(name)                                                  \
    ({                                                              \
        static __typeof__(&name) real;                              \
        real ? real : (real = (__typeof__(&name))dlsym(RTLD_NEXT, #name)); \
    })

enum { PAGE = 4096, DEPTH = 24, MOST_STACKS = 4096, MOST_EVENTS = 1 << 16, MOST_ALLOCATORS = 16, MOST_NESTED = 8 };
enum Kind { NOTHING, READ, WRITE, LOCK, UNLOCK, KINDS };
enum Flag { SWAP = 1, COUNTER = 2, SHARED_LOCK = 4, PRIVATE_LOCK = 8, IN_HEAP = 16, MAY_BE_A_STORE = 32, SAME_POINTER = 64 };
enum Role { BYSTANDER, FIRST, SECOND };

/* Return addresses, innermost first, up to the first that is zero. */
typedef struct {
    uint64_t frames[DEPTH];
} Stack;

/* A `place` stands for a call stack, and is the same in every process that runs the same build. */
typedef struct {
    uint64_t place, address;
    uint32_t nth, stack;
    uint8_t kind, flags, size, before, after;
} Event;

typedef struct {
    uint64_t place;
    uint32_t nth, kind, after;
} Stop;

/* It lies in shared memory, and so can be read after the process has crashed. Pairs are by role. */
typedef struct {
    Stop stops[2];
    /* READ or WRITE: record the first call's accesses of that kind, and its locks; after a stop, the second's. */
    uint32_t record;
    /* Sorted words of 8 bytes. Reads are watched only in these. */
    uint32_t word_count;
    const uint64_t *words;
    /* The other call is taken to be waiting for this one after so much CPU time, or so much time. */
    double spin_seconds, sleep_seconds;
    uint32_t exit_on_deadlock;

    uint32_t reached[2], blocked, deadlock, incomplete, crashed, event_count, stack_count;
    int64_t stopped_at;
    /* What a call asked for at once, where that is more than the machine has. */
    uint64_t impossible_bytes;
    uint64_t allocator_locks[MOST_ALLOCATORS];
    Stack last_stacks[2], stacks[MOST_STACKS];
    Event events[MOST_EVENTS];
} Trial;

typedef struct {
    enum Role role;
    /* READ or WRITE, while this thread has pages protected. */
    enum Kind watching;
    /* It records, or has not reached its stop yet. */
    bool counting;
    /* Above zero, the code that runs is ours or a library's own locking, and none of it is an event. */
    int quiet;
    /* Locks held, and how many were when a critical section began that is not stepped through. */
    int held, skimming_from;
    /* Above zero, inside pthread_once or the set-up of a function's static. */
    int setting_up;
    /* The innermost mutexes that it holds, and who took them. Kept for every thread, to learn which are the arena's. */
    struct {
        void *lock;
        uintptr_t pc;
    } nested[MOST_NESTED];
    int nested_count;
    uintptr_t own_heap, own_stack;
    /* The kernel reads this before every system call. */
    char dispatch;
} Thread;

extern __thread Thread self __attribute__((tls_model("initial-exec")));
extern Trial *trial;

/* events.c */
typedef struct {
    Event *event;
    /* How often this place has now been met in a row with this address. */
    unsigned repeats;
} Noted;
bool holds_gil(void);
void forget_stacks(void);
void find_helpers(void);
void unwind(uintptr_t pc, Stack *into);
Noted note(enum Kind kind, uintptr_t pc, uintptr_t sp, uintptr_t address, int flags, bool keep);
void stop_if_chosen(const Event *event, bool after);

/* libraries.c */
void find_libraries(void);
bool in_python(uintptr_t code);
bool in_loader(uintptr_t code);
bool in_ort(uintptr_t code);
bool in_cpp_runtime(uintptr_t code);
bool is_foreign(const struct dl_phdr_info *object);

/* pages.c */
void find_shared_memory(void);
bool is_shared(uintptr_t address);
bool in_main_heap(uintptr_t address);
void protect(void);
void unprotect(void);
void open_page(uintptr_t address);
void close_pages(void);

/* faults.c */
void catch_faults(void);
void release_faults(void);
void start_watching(void);
void stop_watching(void);

/* turns.c */
void share_progress(void);
void note_first_stop(void);
void pass_turn(void);
int lock_in_turn(pthread_mutex_t *mutex, uintptr_t pc);
void released(pthread_mutex_t *mutex);

/* heap.c */
void free_deferred(void);
bool is_allocator_lock(void *lock);
void report_allocator_locks(void);

static inline void hush(void) { self.quiet++, self.dispatch = 0; }
static inline void unhush(void) { self.dispatch = !--self.quiet && self.watching; }
