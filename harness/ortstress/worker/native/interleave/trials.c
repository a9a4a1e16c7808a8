/* What Python calls. Its main thread prepares a trial, starts a thread for each call, and plays. */
#include "interleave.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static _Atomic uint32_t has_ended;

/* Call it once ORT is imported. Returns whether malloc is glibc's, on which everything here rests. */
EXPORT int interleave_start(void) {
    find_unwinder();
    find_libraries();
    find_thread_layout();
    share_progress();
    catch_faults();
    void *volatile block = malloc(1 << 20);
    bool in_heap = (uintptr_t)block >= main_heap.start && block < sbrk(0);
    free(block);
    return in_heap;
}

EXPORT void interleave_prepare(Trial *next) {
    trial = next;
    has_ended = 0;
    forget_stacks();
    forget_overlaps();
    reset_tasks();
}

EXPORT void interleave_await_arrival(unsigned number) {
    while (!tasks[number].state) sleep_on(&tasks[number].calls_up, 0, 0);
}

/* It waits here, and not in Python, whose locks lie in the memory that is protected meanwhile. */
EXPORT void interleave_play(void) {
    catch_faults();
    find_statics();
    adopt_helpers();
    survey_memory();
    supervise();
    end_trial();
    report_allocator_locks();
    free_deferred();
    wake_all(&has_ended);
}

EXPORT void interleave_enter(unsigned number) {
    void *volatile block = malloc(PAGE);
    tasks[number].heap = (uintptr_t)block, tasks[number].stack.end = (uintptr_t)__builtin_frame_address(0);
    free(block);
    hush();
    join_trial(&tasks[number]);
    unhush();
}

EXPORT void interleave_leave(void) {
    hush();
    if (self.task) await_turn();
    if (self.setting_up) trial->gaps |= PAST_A_LIMIT; /* An exception left pthread_once. */
    if (self.task) end_task(ENDED);
    unhush();
    while (!has_ended) sleep_on(&has_ended, 0, 0);
}

/* A child that waits for ever must not outlive the process that would have killed it. */
EXPORT void interleave_end_with_parent(void) { prctl(PR_SET_PDEATHSIG, SIGKILL); }
