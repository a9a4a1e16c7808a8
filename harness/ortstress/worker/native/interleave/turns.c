/* One of the two calls runs at a time. Each hand-over is one that the operating system could have made. */
#include "interleave.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { POLL_NANOSECONDS = 500 * 1000 };
/* A call that gives up the processor this often is spinning. */
enum { MOST_YIELDS = 100 };

static struct Call {
    sem_t turn;
    pid_t thread;
    clockid_t cpu_clock;
    pthread_mutex_t *volatile awaited;
    volatile bool running, done;
    volatile int yields;
} calls[2];
static sem_t arrived, finished;
/* One call waited for the other by some means that we cannot see into, so both now run freely. */
static volatile bool released_both;
/* Of the latest trial. It is shared with the process that this one is a copy of, which asks when this one has died. */
static volatile bool *first_was_stopped;

void share_progress(void) {
    if (!first_was_stopped) first_was_stopped = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

void note_first_stop(void) { *first_was_stopped = true; }
EXPORT int interleave_first_was_stopped(void) { return *first_was_stopped; }

static struct Call *own(void) { return &calls[self.role - 1]; }
static struct Call *other(void) { return &calls[2 - self.role]; }

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore)) continue;
}

static double seconds_on(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static bool sleeps_on_a_futex(pid_t thread) {
    char text[64] = "";
    snprintf(text, sizeof text, "/proc/self/task/%d/syscall", thread);
    int file = open(text, O_RDONLY);
    bool found = file >= 0 && read(file, text, sizeof text - 1) > 0 && atoi(text) == SYS_futex;
    if (file >= 0) close(file);
    return found;
}

static void await_turn(void) {
    double start = seconds_on(CLOCK_MONOTONIC), cpu_start = seconds_on(other()->cpu_clock), cpu_before = -1;
    while (!released_both) {
        struct timespec limit;
        clock_gettime(CLOCK_REALTIME, &limit);
        if ((limit.tv_nsec += POLL_NANOSECONDS) >= 1000000000) limit.tv_nsec -= 1000000000, limit.tv_sec++;
        if (!sem_timedwait(&own()->turn, &limit)) return;
        if (!other()->running) continue;
        double cpu = seconds_on(other()->cpu_clock);
        bool asleep = cpu == cpu_before && sleeps_on_a_futex(other()->thread);
        bool late = seconds_on(CLOCK_MONOTONIC) - start > trial->sleep_seconds;
        cpu_before = cpu;
        bool spinning = other()->yields > MOST_YIELDS || cpu - cpu_start > trial->spin_seconds;
        if (!asleep && !late && !spinning) continue;
        if (sem_trywait(&own()->turn)) released_both = true, trial->blocked = true;
        return;
    }
}

void pass_turn(void) {
    if (released_both || other()->done) return;
    stop_watching();
    own()->running = false, other()->yields = 0;
    sem_post(&other()->turn);
    await_turn();
    own()->running = true;
    if (!released_both) start_watching();
}

EXPORT int sched_yield(void) {
    hush();
    if (self.role) own()->yields++;
    int status = syscall(SYS_sched_yield);
    unhush();
    return status;
}

static bool is_held_by(const pthread_mutex_t *mutex, const struct Call *call) {
    return mutex && mutex->__data.__owner == call->thread;
}

int lock_in_turn(pthread_mutex_t *mutex, uintptr_t pc) {
    while (!released_both && !other()->done && is_held_by(mutex, other())) {
        trial->blocked = true;
        unwind(pc, &trial->last_stacks[self.role - 1]);
        if (is_held_by(other()->awaited, own())) {
            trial->deadlock = true;
            if (trial->exit_on_deadlock) _exit(1);
            break;
        }
        own()->awaited = mutex;
        pass_turn();
        own()->awaited = NULL;
    }
    return REAL(pthread_mutex_lock)(mutex);
}

void released(pthread_mutex_t *mutex) {
    if (other()->awaited == mutex && !is_held_by(mutex, own())) pass_turn();
}

/* The main thread calls this, starts the two threads, and then calls `interleave_play`. */
EXPORT void interleave_prepare(Trial *next) {
    trial = next;
    memset(calls, 0, sizeof calls);
    sem_init(&calls[0].turn, 0, 0), sem_init(&calls[1].turn, 0, 0), sem_init(&arrived, 0, 0), sem_init(&finished, 0, 0);
    released_both = *first_was_stopped = false;
}

/* It waits here, and not in Python, whose locks lie in the memory that is protected meanwhile. */
EXPORT void interleave_play(void) {
    await(&arrived), await(&arrived);
    find_shared_memory();
    catch_faults();
    sem_post(&calls[0].turn);
    await(&finished), await(&finished);
    release_faults();
    report_allocator_locks();
    free_deferred();
    sem_post(&arrived), sem_post(&arrived);
}

EXPORT void interleave_enter(enum Role role) {
    struct Call *call = &calls[role - 1];
    call->thread = syscall(SYS_gettid);
    pthread_getcpuclockid(pthread_self(), &call->cpu_clock);
    void *volatile block = malloc(PAGE);
    self = (Thread){.own_heap = (uintptr_t)block, .own_stack = (uintptr_t)__builtin_frame_address(0)};
    free(block);
    sem_post(&arrived);
    await(&call->turn);
    self.role = role, call->running = true;
    self.counting = trial->stops[role - 1].kind || (trial->record && (role == FIRST || trial->reached[0]));
    hush();
    forget_stacks();
    if (!released_both) start_watching();
    unhush();
}

EXPORT void interleave_leave(void) {
    hush();
    stop_watching();
    if (self.setting_up) trial->incomplete = true; /* An exception left pthread_once. */
    own()->done = true;
    sem_post(&other()->turn);
    self = (Thread){0};
    sem_post(&finished);
    await(&arrived);
}

/* A child that waits for ever must not outlive the process that would have killed it. */
EXPORT void interleave_end_with_parent(void) { prctl(PR_SET_PDEATHSIG, SIGKILL); }
