/* A preloaded library that runs a few calls, and the threads that work for them, one at a time in a chosen order.
 * It watches their accesses to memory that outlives calls, and can stop a task at one.
 *
 * Linux on x86-64 with glibc. `worker/scheduling/native/interleaving.py` mirrors the structures here, and is the only caller.
 *
 * Sessions are made on the main thread, so what they hold lies in glibc's main heap. Each call runs on a thread of its
 * own, which allocates elsewhere. A helper is a thread of the subject's: ORT's pool, an operator's own, or OpenMP's.
 *
 * Each file uses only those that are declared above its own part of this header. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define EXPORT __attribute__((visibility("default")))
/* The function that an exported one stands in front of. */
#define REAL(name)                                                  \
    ({                                                              \
        static __typeof__(&name) real;                              \
        real ? real : (real = (__typeof__(&name))dlsym(RTLD_NEXT, #name)); \
    })
#define RETURN_ADDRESS (uintptr_t)__builtin_return_address(0)
#define DOWN(address) ((uintptr_t)(address) & -(uintptr_t)PAGE)
#define UP(address) DOWN((uintptr_t)(address) + PAGE - 1)

enum { PAGE = 4096, DEPTH = 24, MOST_STACKS = 4096, MOST_EVENTS = 1 << 16, MOST_ALLOCATORS = 16, MOST_NESTED = 8 };
enum { MOST_CALLS = 8, MOST_TASKS = 1024, MOST_CHOICES = 16, MOST_CONTESTED = 64 };
/* glibc gives a thread a heap of its own within an aligned block of this many bits. */
enum { HEAP_BITS = 26 };
/* Interrupts a thread, to take it into a trial or to see whether it spins. Few programs have a use for it. */
enum { TICK = SIGURG };
/* UPDATE is a stop between the load and the store of one instruction, and WAIT is wherever a task first blocks or spins.
 * OVERLAP is a way of watching, in `overlaps.c`. */
enum Kind { NOTHING, READ, WRITE, LOCK, UNLOCK, UPDATE, OVERLAP, WAIT, KINDS };
enum Flag {
    SWAP = 1, COUNTER = 2, SHARED_LOCK = 4, PRIVATE_LOCK = 8, IN_HEAP = 16, MAY_BE_A_STORE = 32, SAME_POINTER = 64,
    UPDATES = 128, BY_THE_KERNEL = 256,
};
/* What was not watched. */
enum Gap { PAST_A_LIMIT = 1, AFTER_A_FORK = 2, LONG_LOOPS = 4, SYSTEM_CALLS = 8, REPEATED_LOOPS = 16 };

typedef struct {
    uintptr_t start, end;
} Range;

/* Return addresses, innermost first, up to the first that is zero. */
typedef struct {
    uint64_t frames[DEPTH];
} Stack;

/* A `place` stands for a call stack, and is the same in every process that runs the same build. */
typedef struct {
    uint64_t place, address;
    uint32_t nth, stack;
    uint16_t flags;
    uint8_t kind, size, before, after, task;
} Event;

/* The task runs until this event, or to its end. The number after the last call's stands for all the helpers. */
typedef struct {
    uint64_t place;
    uint32_t nth, kind, after, task;
} Choice;

/* It lies in shared memory, and so can be read after the process has crashed. */
typedef struct {
    Choice choices[MOST_CHOICES];
    uint32_t choice_count, call_count;
    /* READ, WRITE or OVERLAP: record accesses of that kind, and locks, while a choice from `record_from` on is followed. */
    uint32_t record, record_from;
    /* Sorted words of 8 bytes. Reads, and the helpers' writes, are watched only in these. */
    const uint64_t *words;
    uint32_t word_count, exit_on_deadlock;
    /* The tasks' aligned blocks, which ORT's tensors are, come from `fences.c`. */
    uint32_t fences;
    /* A task is taken to be spinning after so much CPU time in one go. */
    double spin_seconds;

    uint32_t reached[MOST_CHOICES];
    /* `blocked`: a stopped task had to go on early, as the chosen one waited. `crashed` is a task's number plus one. */
    uint32_t blocked, deadlock, gaps, crashed, event_count, stack_count, contested_count, parallel_pieces;
    uint32_t waits[MOST_CALLS];
    /* A sign of life, as watching can make a call slower than any limit would allow for. */
    uint64_t faults;
    int64_t stopped_at;
    /* What a call asked for at once, where that is more than the machine has. */
    uint64_t impossible_bytes;
    uint64_t allocator_locks[MOST_ALLOCATORS], contested[MOST_CONTESTED];
    /* Where each choice stopped, and where each task crashed or waits for ever. */
    Event stop_events[MOST_CHOICES];
    Stack last_stacks[MOST_CALLS + 1], stacks[MOST_STACKS];
    Event events[MOST_EVENTS];
} Trial;

enum State { ABSENT, READY, BLOCKED, IN_THE_KERNEL, LEAVING, ENDED };

typedef struct {
    _Atomic enum State state;
    /* A futex that changes whenever its thread should look whose turn it is. */
    _Atomic uint32_t calls_up;
    pid_t thread;
    bool has_begun, was_stopped;
    /* Until then it keeps its turn although it sleeps. */
    volatile double excused_until;
    int spins, yields;
    /* What it is blocked on, since when in the order of all waits, and until when. */
    struct Wait {
        const volatile uint32_t *word;
        uint32_t value, bits;
        bool is_private, timed_out;
        uint64_t ticket;
        double deadline;
    } wait;
    /* While it waits for its turn, the part of its stack that it has no need to write. And its thread's heap. */
    Range stack;
    uintptr_t heap;
} Task;

typedef struct {
    Task *task;
    /* Its number in choices and events. */
    unsigned number;
    /* READ, WRITE or OVERLAP, while this thread has pages protected. */
    enum Kind watching;
    /* It records, or has a stop ahead of it. */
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
    /* The kernel reads this before every system call, and turns the call into a signal if it is set. */
    char dispatch;
} Thread;

/* kernel.c: the state of the trial, and system calls that are never turned into signals. */
extern __thread Thread self __attribute__((tls_model("initial-exec")));
extern Trial *trial;
extern Task tasks[MOST_TASKS];
extern const uint64_t our_signals;
#define BIT(signal) (UINT64_C(1) << ((signal) - 1))
#define KERNEL(...) KERNEL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define KERNEL_(number, a, b, c, d, e, f, ...) kernel(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
long kernel(long number, long, long, long, long, long, long);
void return_from_signal(void);
long resume_in_new_thread(long flags, ucontext_t *frame, void *unused, void *cleared_at_exit, void *storage);
bool catch_system_calls(bool on);
double seconds_on(clockid_t clock);
void sleep_on(_Atomic uint32_t *word, uint32_t value, double seconds);
void wake_all(_Atomic uint32_t *word);
static inline bool is_helper(void) { return self.number == trial->call_count; }

/* libraries.c */
void find_libraries(void);
bool has_started(void);
bool holds_gil(void);
bool in_python(uintptr_t code);
bool in_loader(uintptr_t code);
bool in_libc(uintptr_t code);
bool in_ort(uintptr_t code);
bool in_cpp_runtime(uintptr_t code);
bool is_foreign(const char *path, uintptr_t base);

/* instructions.c */
int flags_of_instruction(uintptr_t pc);
size_t updated_bytes(uintptr_t pc);
size_t accessed_bytes(uintptr_t pc);
bool is_at_a_pause(uintptr_t pc);

/* mappings.c */
extern Range main_heap;
void *new_arena_region(size_t bytes);
bool free_arena_region(void *start);
void find_statics(void);
int find_shared_memory(Range *found, int room);
int find_lent_memory(Range *found, int room);
static inline bool holds(Range range, uintptr_t address) { return address >= range.start && address < range.end; }

/* pages.c */
void survey_memory(void);
void forget_range(uintptr_t start, size_t bytes);
bool is_shared(uintptr_t address);
bool is_protected_by_us(uintptr_t address);
bool has_watched_word(uintptr_t address, size_t bytes);
void protect(void);
void unprotect(void);
void open_page(uintptr_t address);
int pages_opened(void);
void close_last_page(void);
void close_pages(void);

/* overlaps.c */
void forget_overlaps(void);
void begin_parallel_section(bool is_familiar);
bool is_section_watched(void);
bool note_helpers_write(uintptr_t address, uintptr_t pc);
void end_parallel_section(void);

/* events.c */
typedef struct {
    Event *event;
    /* How often this place has now been met in a row with this address. */
    unsigned repeats;
} Noted;
void find_unwinder(void);
void forget_stacks(void);
void unwind(uintptr_t pc, Stack *into);
Noted note(enum Kind kind, uintptr_t pc, uintptr_t sp, uintptr_t address, int flags, bool keep);
bool is_allocator_lock(void *lock);
void interleave_note_allocator_lock(void *lock);
void report_allocator_locks(void);
bool is_recording(void);
void start_watching(void);
void stop_watching(void);
/* The choice that is being followed, and those that will never be. */
extern unsigned current_choice, spent_choices;

/* tasks.c */
void share_progress(void);
extern _Atomic(Task *) running;
extern atomic_bool playing;
extern atomic_int task_count;
extern _Atomic uint32_t supervisors_bell;
extern double cpu_at_turn;
extern bool catches_system_calls;
void begin_deciding(void);
void end_deciding(void);
double cpu_seconds(const Task *task);
bool calls_have_ended(void);
void wake_if_due(Task *task, bool by_any_change);
void hand_over(Task *from, bool stays_if_equal);
void reset_tasks(void);
Task *new_helper_task(void);
void join_trial(Task *task);
void leave_trial(void);
void end_task(enum State how);
bool stop_if_chosen(const Event *event, enum Kind kind, bool after);
bool has_helpers(void);
void offer_turn(void);
void give_way(void);
void await_turn(void);
bool block(struct Wait wait, uintptr_t pc);
int unblock(const volatile uint32_t *word, int most, uint32_t bits);
void preempt_if_spinning(const greg_t *registers);

/* supervisor.c */
void supervise(void);
void end_trial(void);

/* helpers.c */
void find_thread_layout(void);
void adopt_helpers(void);
bool answer_summons(ucontext_t *context);

/* system_calls.c */
typedef struct {
    void *handler;
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
} Action;
extern Action subjects_actions[NSIG];
void on_system_call(ucontext_t *context, bool is_loud);

/* faults.c */
void catch_faults(void);

/* fences.c */
enum { SPOILED = 0xdb };
void *fenced_block(size_t bytes);
bool free_fenced_block(void *block);

/* heap.c */
void free_deferred(void);

static inline void hush(void) { self.quiet++; }
static inline void unhush(void) { self.quiet--; }
