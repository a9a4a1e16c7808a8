/* The threads that the subject starts. Each becomes a task of the trial, and a copy of the process has them too. */
#include "interleave.h"

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    _Atomic pid_t thread;
    pthread_t storage;
    uintptr_t heap, stack;
    /* What the next signal is to do with it: make it this task, or hold it for a fork. */
    _Atomic(Task *) summoned_as;
    atomic_bool is_summoned_to_freeze;
    _Atomic(ucontext_t *) frozen;
} Helper;

typedef struct {
    void *(*routine)(void *), *argument;
    Task *task;
    _Atomic uint32_t *has_started;
} Start;

/* How often to look whether a thread that has not answered a signal has ended instead. */
static const double A_MOMENT = 1e-3;

static Helper helpers[MOST_TASKS];
static atomic_int helper_count;
static __thread __attribute__((tls_model("initial-exec"))) Helper *own;
static _Atomic uint32_t freezes, thaws;
/* Where glibc keeps a thread's id, which the kernel clears for those that join it. */
static size_t id_offset;

void find_thread_layout(void) {
    const pid_t *fields = (pid_t *)pthread_self();
    for (size_t at = 0; at < 256 && !id_offset; at++)
        if (fields[at] == KERNEL(SYS_gettid)) id_offset = at * sizeof *fields;
}

static bool send(Helper *helper, int number) {
    if (helper->thread > 0 && !KERNEL(SYS_tgkill, getpid(), helper->thread, number)) return true;
    if (helper->thread > 0) helper->thread = 0;
    return false;
}

static Helper *new_helper(void) {
    for (int at = 0; at < MOST_TASKS; at++) {
        if (send(&helpers[at], 0) || !atomic_compare_exchange_strong(&helpers[at].thread, &(pid_t){0}, -1)) continue;
        while (helper_count <= at) helper_count++;
        return &helpers[at];
    }
    return NULL;
}

static void *begin(void *given) {
    Start start = *(Start *)given;
    void *volatile block = malloc(PAGE);
    uintptr_t heap = (uintptr_t)block, stack = (uintptr_t)__builtin_frame_address(0);
    free(block);
    KERNEL(SYS_rt_sigprocmask, SIG_UNBLOCK, &our_signals, NULL, sizeof our_signals);
    if ((own = new_helper())) {
        own->storage = pthread_self(), own->heap = heap, own->stack = stack;
        own->summoned_as = NULL;
        own->is_summoned_to_freeze = false;
        own->frozen = NULL;
        own->thread = KERNEL(SYS_gettid);
    }
    wake_all(start.has_started);
    if (start.task) {
        start.task->heap = heap, start.task->stack.end = stack;
        hush();
        join_trial(start.task);
        unhush();
    }
    return start.routine(start.argument);
}

/* glibc blocks every signal while it makes a thread, so a fault or a caught system call would end the process. */
EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    if (!has_started() || in_python(RETURN_ADDRESS)) return REAL(pthread_create)(thread, attributes, routine, argument);
    _Atomic uint32_t started = 0;
    Start start = {routine, argument, self.task ? new_helper_task() : NULL, &started};
    hush();
    stop_watching();
    if (self.task) self.task->excused_until = INFINITY, self.dispatch = false;
    int status = REAL(pthread_create)(thread, attributes, begin, &start);
    while (!status && !started) sleep_on(&started, 0, 0);
    if (start.task && status) start.task->state = ENDED;
    while (start.task && !start.task->state) sleep_on(&start.task->calls_up, 0, 0);
    if (self.task) self.task->excused_until = 0, self.dispatch = true, offer_turn();
    unhush();
    return status;
}

/* A helper that blocked our signals could not be scheduled, and would die of its first fault. */
EXPORT int pthread_sigmask(int how, const sigset_t *wanted, sigset_t *before) {
    sigset_t allowed;
    if (wanted && own && how != SIG_UNBLOCK) allowed = *wanted, *(uint64_t *)&allowed &= ~our_signals, wanted = &allowed;
    return REAL(pthread_sigmask)(how, wanted, before);
}

EXPORT int sigprocmask(int how, const sigset_t *wanted, sigset_t *before) {
    int error = pthread_sigmask(how, wanted, before);
    return error ? errno = error, -1 : 0;
}

/* In the handler of TICK. Returns whether that was what it was sent for. */
bool answer_summons(ucontext_t *context) {
    if (own && atomic_exchange(&own->is_summoned_to_freeze, false)) {
        uint32_t seen = thaws;
        unhush(); /* Its copy goes on from the signal's frame, and never returns here. */
        own->frozen = context;
        wake_all(&freezes);
        while (thaws == seen) sleep_on(&thaws, seen, 0);
        hush();
        return true;
    }
    Task *task = own ? atomic_exchange(&own->summoned_as, NULL) : NULL;
    if (task) join_trial(task);
    return task;
}

void adopt_helpers(void) {
    for (Helper *helper = helpers; helper < helpers + helper_count; helper++) {
        Task *task = send(helper, 0) ? new_helper_task() : NULL;
        if (!task) continue;
        task->heap = helper->heap, task->stack.end = helper->stack, helper->summoned_as = task;
        for (bool is_alive = send(helper, TICK); !task->state; is_alive = send(helper, 0)) {
            if (is_alive) sleep_on(&task->calls_up, 0, A_MOMENT);
            else task->state = ENDED;
        }
    }
}

EXPORT int interleave_count_helpers(void) {
    int count = 0;
    for (int at = 0; id_offset && at < helper_count; at++) count += send(&helpers[at], 0);
    return count;
}

static void freeze_helpers(void) {
    /* One may start another meanwhile, so it takes a pass that finds none awake. */
    for (bool found = true; found;) {
        found = false;
        for (Helper *helper = helpers; helper < helpers + helper_count; helper++) {
            if (helper->frozen || !send(helper, 0)) continue;
            helper->is_summoned_to_freeze = found = true;
            send(helper, TICK);
            for (uint32_t seen; seen = freezes, !helper->frozen && send(helper, 0);) sleep_on(&freezes, seen, A_MOMENT);
        }
    }
}

/* Python's fork copies the helpers as well. Each is held in a signal handler, and its copy returns from that signal.
 * glibc's own fork would take their stacks for free, and run handlers that expect them to be gone. */
EXPORT pid_t fork(void) {
    if (!has_started() || !in_python(RETURN_ADDRESS) || !interleave_count_helpers()) return REAL(fork)();
    enum { AS_A_THREAD = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS };
    freeze_helpers();
    long child = KERNEL(SYS_fork);
    for (Helper *helper = helpers; helper < helpers + helper_count; helper++) {
        ucontext_t *frame = atomic_exchange(&helper->frozen, NULL);
        char *storage = (char *)helper->storage;
        if (!child) helper->thread = frame ? resume_in_new_thread(AS_A_THREAD | CLONE_CHILD_CLEARTID, frame, NULL, storage + id_offset, storage) : 0;
    }
    wake_all(&thaws);
    return child < 0 ? errno = -child, -1 : child;
}
