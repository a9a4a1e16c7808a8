/* One task runs at a time: the chosen one, or a stand-in while that one waits. Each hand-over is one that the operating
 * system could have made. */
#include "interleave.h"

#include <limits.h>
#include <stdlib.h>
#include <time.h>

/* Tasks that have spun this often are all as unlikely to get on, and go round. */
enum { HOPELESS = 6 };
enum { STILL_TICKS = 4, SHORT_LOOP = 128 };

_Atomic(Task *) running;
atomic_bool playing;
static atomic_flag deciding;
atomic_int task_count;
_Atomic uint32_t supervisors_bell;
static uint64_t tickets;
double cpu_at_turn;
bool catches_system_calls;
/* Of the latest trial. It is shared with the process that this one is a copy of, which asks when this one has died. */
static volatile bool *has_stopped;

void share_progress(void) {
    if (!has_stopped) has_stopped = (bool *)KERNEL(SYS_mmap, NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
}

EXPORT int interleave_has_stopped(void) { return *has_stopped; }

void begin_deciding(void) {
    while (atomic_flag_test_and_set(&deciding)) KERNEL(SYS_sched_yield);
}

void end_deciding(void) { atomic_flag_clear(&deciding); }

static unsigned number_of(const Task *task) { return task - tasks < trial->call_count ? task - tasks : trial->call_count; }

double cpu_seconds(const Task *task) { return seconds_on(~(unsigned)task->thread << 3 | 6); }

void reset_tasks(void) {
    memset(tasks, 0, task_count * sizeof *tasks);
    current_choice = spent_choices = 0, *has_stopped = false;
    tasks[0].has_begun = trial->choice_count && trial->choices[0].task == trial->call_count; /* The helpers work for it. */
    task_count = trial->call_count;
    running = NULL;
    playing = true;
}

Task *new_helper_task(void) {
    if (task_count < MOST_TASKS - 1) return &tasks[task_count++];
    trial->gaps |= PAST_A_LIMIT;
    return NULL;
}

bool has_helpers(void) { return task_count > (int)trial->call_count; }

/* When the choices have run out, the calls end in their order. */
static unsigned chosen(void) {
    for (; current_choice < trial->choice_count; current_choice++) {
        unsigned number = trial->choices[current_choice].task;
        if (!(spent_choices >> current_choice & 1) && (number == trial->call_count || tasks[number].state != ENDED)) return number;
    }
    unsigned number = 0;
    while (number < trial->call_count && tasks[number].state == ENDED) number++;
    return number;
}

bool calls_have_ended(void) {
    for (unsigned number = 0; number < trial->call_count; number++)
        if (tasks[number].state != ENDED) return false;
    return true;
}

/* The kernel wakes those that join a thread, and other processes those that share a word with them. */
void wake_if_due(Task *task, bool by_any_change) {
    struct Wait *wait = &task->wait;
    if (task->state != BLOCKED) return;
    if ((by_any_change || !wait->is_private) && *wait->word != wait->value) task->state = READY;
    else if (wait->deadline && seconds_on(CLOCK_MONOTONIC) > wait->deadline) wait->timed_out = true, task->state = READY;
}

/* A stopped task is held for as long as any other can get on. A call starts early only if nothing else can run. */
static int reluctance(const Task *task, unsigned wanted) {
    bool is_a_call = task - tasks < trial->call_count;
    int base = (task->was_stopped || is_a_call) && has_helpers() ? HOPELESS - 1 : 1;
    if (number_of(task) == wanted) base = 0;
    else if (is_a_call && !task->has_begun) return HOPELESS + 1;
    return base + 2 * task->spins < HOPELESS ? base + 2 * task->spins : HOPELESS;
}

void hand_over(Task *from, bool stays_if_equal) {
    unsigned wanted = chosen();
    int start = from ? from - tasks + !stays_if_equal : 0, least = INT_MAX;
    Task *next = NULL;
    for (int step = 0; step < task_count && !calls_have_ended(); step++) {
        Task *task = &tasks[(start + step) % task_count];
        wake_if_due(task, false);
        if (task->state == READY && reluctance(task, wanted) < least) next = task, least = reluctance(task, wanted);
    }
    if (next && next->was_stopped && number_of(next) != wanted) trial->blocked = true;
    if (next) next->has_begun = true, cpu_at_turn = cpu_seconds(next);
    if (next != self.task) stop_watching();
    running = next;
    if (next != self.task) wake_all(next ? &next->calls_up : &supervisors_bell);
}

/* Below a spare page, so that the rest of its stack can be protected meanwhile. */
static __attribute__((noinline)) void park(Task *task) {
    for (uint32_t seen; seen = task->calls_up, playing && running != task;) sleep_on(&task->calls_up, seen, 0);
}

static void change_turns(bool stays_if_equal) {
    volatile char spare[2 * PAGE];
    Task *task = self.task;
    unsigned choice = current_choice;
    task->stack.start = (uintptr_t)spare + PAGE - 1, spare[0] = 0;
    if (task->state == IN_THE_KERNEL) task->state = READY;
    if (running == task) hand_over(task, stays_if_equal);
    bool stays = running == task && current_choice == choice && self.watching;
    end_deciding();
    if (stays) return;
    park(task);
    if (!playing) return leave_trial();
    stop_watching();
    start_watching();
}

/* Call it in our handler of a signal, or with `hush`. */
void join_trial(Task *task) {
    self.task = task, self.number = number_of(task);
    self.held = self.skimming_from = self.setting_up = 0;
    task->thread = KERNEL(SYS_gettid);
    if (!(catches_system_calls = catch_system_calls(true))) trial->gaps |= SYSTEM_CALLS;
    begin_deciding();
    task->state = READY;
    wake_all(&task->calls_up);
    change_turns(true);
}

void leave_trial(void) {
    Task *task = self.task;
    stop_watching();
    catch_system_calls(false);
    self.task = NULL, self.counting = false;
    if (task) task->state = ENDED;
    if (task) wake_all(&supervisors_bell);
}

/* After a thread's end the supervisor goes on, once the kernel has told those that join it. */
void end_task(enum State how) {
    Task *task = self.task;
    stop_watching();
    begin_deciding();
    task->state = how;
    for (int at = 0; at < task_count; at++) tasks[at].spins = 0;
    if (running == task && how == ENDED) hand_over(task, false);
    else if (atomic_compare_exchange_strong(&running, &task, NULL)) wake_all(&supervisors_bell);
    self.task = NULL;
    end_deciding();
    leave_trial();
}

bool stop_if_chosen(const Event *event, enum Kind kind, bool after) {
    unsigned at = current_choice;
    while (at < trial->choice_count && (trial->choices[at].task != self.number || spent_choices >> at & 1)) at++;
    const Choice *stop = &trial->choices[at];
    if (!self.counting || at == trial->choice_count || stop->kind != kind) return false;
    if (stop->place != event->place || stop->nth != event->nth || stop->after != after) return false;
    begin_deciding();
    spent_choices |= 1u << at;
    if (at != current_choice) return end_deciding(), false; /* It came there as a stand-in. */
    if (!at) trial->stopped_at = seconds_on(CLOCK_REALTIME) * 1e9;
    trial->reached[at] = self.task->was_stopped = *has_stopped = true;
    trial->stop_events[at] = *event;
    stop_watching();
    change_turns(false);
    return true;
}

/* To a thread that it has just started, if the helpers are chosen. */
void offer_turn(void) {
    begin_deciding();
    change_turns(true);
}

static void note_wait(void) {
    const Choice *choice = &trial->choices[current_choice];
    if (current_choice == trial->choice_count || choice->task != self.number || choice->kind != WAIT) return;
    spent_choices |= 1u << current_choice;
    trial->reached[current_choice] = self.task->was_stopped = true;
}

void give_way(void) {
    begin_deciding();
    note_wait();
    self.task->spins++, self.task->yields = 0;
    change_turns(false);
}

/* The supervisor may have given its turn away while it slept in the kernel. */
void await_turn(void) {
    if (running == self.task) return;
    stop_watching();
    begin_deciding();
    change_turns(true);
}

/* False when the trial has ended meanwhile. */
bool block(struct Wait wait, uintptr_t pc) {
    Task *task = self.task;
    if (!is_helper()) unwind(pc, &trial->last_stacks[self.number]);
    begin_deciding();
    note_wait();
    wait.ticket = ++tickets;
    task->wait = wait, task->state = BLOCKED;
    for (int at = 0; at < task_count; at++) tasks[at].spins = 0;
    change_turns(false);
    return self.task;
}

/* Those that have waited longest. If the chosen task is among them, it goes on at once. */
int unblock(const volatile uint32_t *word, int most, uint32_t bits) {
    int woken = 0;
    bool frees_the_chosen = false;
    begin_deciding();
    for (; woken < most; woken++) {
        Task *first = NULL;
        for (Task *task = tasks; task < tasks + task_count; task++)
            if (task->state == BLOCKED && task->wait.word == word && task->wait.bits & bits && (!first || task->wait.ticket < first->wait.ticket))
                first = task;
        if (!first) break;
        first->spins = 0, first->state = READY;
        frees_the_chosen |= number_of(first) == chosen() && self.number != chosen();
    }
    if (frees_the_chosen) change_turns(false);
    else end_deciding();
    return woken;
}

/* A loop that computes something changes its registers. */
static bool stands_still(const greg_t *registers) {
    static greg_t before[REG_RIP + 1];
    static int times;
    bool is_same = !memcmp(before, registers, REG_RIP * sizeof *before) && labs(registers[REG_RIP] - before[REG_RIP]) < SHORT_LOOP;
    memcpy(before, registers, sizeof before);
    times = is_same ? times + 1 : 0;
    return times >= STILL_TICKS;
}

/* Not inside the libraries whose locks our own code needs. */
void preempt_if_spinning(const greg_t *registers) {
    uintptr_t pc = registers[REG_RIP];
    if (running != self.task) return await_turn();
    bool is_overdue = stands_still(registers) || cpu_seconds(self.task) - cpu_at_turn > trial->spin_seconds;
    if ((is_overdue && !in_loader(pc) && !holds_gil()) || is_at_a_pause(pc)) give_way();
}
