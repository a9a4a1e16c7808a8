/* The main thread looks on: it finds tasks that spin or sleep in the kernel, and those that wait for ever. */
#include "interleave.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const double POLL_SECONDS = 200e-6;
/* When nothing has happened for this long, the tasks are let go. What hangs then is no doing of ours. */
static const double STUCK_SECONDS = 2;

static long read_from_proc(const char *path, char *text, size_t room) {
    long file = KERNEL(SYS_open, path, O_RDONLY), length = KERNEL(SYS_read, file, text, room - 1);
    KERNEL(SYS_close, file);
    text[length > 0 ? length : 0] = 0;
    return length;
}

/* A field of /proc's `stat`, counted from the state. */
static const char *status_field(pid_t thread, int position, char text[static 512]) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    read_from_proc(path, text, 512);
    const char *field = strrchr(text, ')');
    for (int at = 0; field && at <= position; at++) field = strchr(field + 1, ' ');
    return field ? field + 1 : "";
}

static bool is_running(const Task *task) {
    char text[512];
    return *status_field(task->thread, 0, text) == 'R';
}

/* Every task waits for another, with no deadline, and the process has no other thread that could wake one. */
static bool is_deadlock(void) {
    char text[512];
    int waiting = 0;
    for (Task *task = tasks; task < tasks + task_count; task++) {
        if (task->state == ENDED && task - tasks >= trial->call_count) continue;
        if (task->state != ENDED && (task->state != BLOCKED || task->wait.deadline || !task->wait.is_private)) return false;
        waiting++;
    }
    if (atoi(status_field(getpid(), 17, text)) <= waiting + 1) return true;
    for (Task *task = tasks; task < tasks + task_count; task++) wake_if_due(task, true);
    return false;
}

static void restart_if_possible(void) {
    for (Task *task = tasks; task < tasks + task_count; task++) {
        while (task->state == LEAVING && !KERNEL(SYS_tgkill, getpid(), task->thread, 0)) KERNEL(SYS_sched_yield);
        if (task->state == LEAVING) task->state = ENDED;
    }
    hand_over(NULL, false);
    if (running || calls_have_ended() || !is_deadlock()) return;
    trial->deadlock = true;
    for (unsigned number = 0; number < trial->call_count; number++) trial->waits[number] = tasks[number].state == BLOCKED;
    if (trial->exit_on_deadlock) _exit(1);
}

static bool has_a_rival(const Task *one) {
    for (Task *task = tasks; task < tasks + task_count; task++) {
        bool may_wake = task->state == BLOCKED && task->wait.deadline;
        if (task != one && (may_wake || (task->state == READY && (task->has_begun || task - tasks >= trial->call_count)))) return true;
    }
    return false;
}

void supervise(void) {
    double cpu_before = 0, moved_at = 0;
    for (uint64_t moves_before = UINT64_MAX; !calls_have_ended();) {
        char text[512];
        uint32_t seen = supervisors_bell;
        double now = seconds_on(CLOCK_MONOTONIC);
        uint64_t moves = (uint64_t)current_choice + trial->faults;
        if (moves != moves_before) moves_before = moves, moved_at = now;
        if (now - moved_at > STUCK_SECONDS + trial->spin_seconds && !trial->deadlock) {
            trial->gaps |= PAST_A_LIMIT;
            return;
        }
        begin_deciding();
        Task *task = running;
        if (!task) {
            restart_if_possible();
        } else if (now > task->excused_until) {
            double cpu = cpu_seconds(task);
            /* A signal would end its system call early, unless that is made in our handler. */
            bool may_interrupt = catches_system_calls || cpu - cpu_at_turn > trial->spin_seconds;
            if (cpu != cpu_before && may_interrupt && has_a_rival(task)) KERNEL(SYS_tgkill, getpid(), task->thread, TICK);
            if (cpu == cpu_before && *status_field(task->thread, 0, text) == 'S') {
                task->state = IN_THE_KERNEL;
                hand_over(task, false);
            }
            cpu_before = cpu;
        }
        for (Task *one = tasks; !catches_system_calls && one < tasks + task_count; one++)
            if (one->state == IN_THE_KERNEL && is_running(one)) KERNEL(SYS_tgkill, getpid(), one->thread, TICK);
        end_deciding();
        if (!calls_have_ended()) sleep_on(&supervisors_bell, seen, POLL_SECONDS);
    }
}

/* The tasks that are left go on by themselves. One that is in the kernel finds out when it returns. */
void end_trial(void) {
    begin_deciding();
    playing = false;
    end_deciding();
    for (Task *task = tasks; task < tasks + task_count; task++) wake_all(&task->calls_up);
    for (Task *task = running; task && task->state == READY && task->thread; sleep_on(&supervisors_bell, supervisors_bell, POLL_SECONDS))
        if (KERNEL(SYS_tgkill, getpid(), task->thread, TICK) || !is_running(task)) break;
    for (Task *task = tasks; task < tasks + task_count; task++)
        for (uint32_t seen; seen = supervisors_bell, task != running && (task->state == READY || task->state == BLOCKED);)
            sleep_on(&supervisors_bell, seen, POLL_SECONDS);
}
