/* A task's system calls come here as signals. Every kind of lock ends in a futex, so modelling that one call is enough to
 * know which task waits for which. */
#include "interleave.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <time.h>

/* A task that sleeps or gives up the processor this often in one go is polling. */
enum { MOST_YIELDS = 100 };
/* A short sleep is part of its work. A stopped call that went on meanwhile would spoil the schedule. */
static const double HELPERS_NAP = 0.003, CALLS_NAP = 0.2;
/* No memory lies this low, so these stand for the file system, the mappings, and each open file. */
enum { FILE_SYSTEM = 8, MAPPINGS = 16, OPEN_FILES = 24 };

Action subjects_actions[NSIG];

static long as_asked(const greg_t *given) {
    return kernel(given[REG_RAX], given[REG_RDI], given[REG_RSI], given[REG_RDX], given[REG_R10], given[REG_R8], given[REG_R9]);
}

static double deadline_of(const struct timespec *limit, int operation) {
    if (!limit) return 0;
    double seconds = limit->tv_sec + limit->tv_nsec * 1e-9, now = seconds_on(CLOCK_MONOTONIC);
    if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT) return now + seconds;
    return operation & FUTEX_CLOCK_REALTIME ? now + seconds - seconds_on(CLOCK_REALTIME) : seconds;
}

/* False when the call is still to be made. */
static bool modelled_futex(greg_t *registers) {
    const volatile uint32_t *word = (uint32_t *)registers[REG_RDI];
    int operation = registers[REG_RSI], command = operation & FUTEX_CMD_MASK;
    uint32_t value = registers[REG_RDX], bits = command == FUTEX_WAIT_BITSET || command == FUTEX_WAKE_BITSET ? registers[REG_R9] : ~0u;
    if (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) {
        if (*word != value) return registers[REG_RAX] = -EAGAIN, true;
        double deadline = deadline_of((struct timespec *)registers[REG_R10], operation);
        if (!block((struct Wait){word, value, bits, operation & FUTEX_PRIVATE_FLAG, .deadline = deadline}, registers[REG_RIP]))
            return registers[REG_RAX] = -EINTR, true;
        return registers[REG_RAX] = self.task->wait.timed_out ? -ETIMEDOUT : 0, true;
    }
    if (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET) {
        long outside = as_asked(registers);
        if (trial->record == OVERLAP && !is_helper())
            begin_parallel_section(note(NOTHING, registers[REG_RIP], registers[REG_RSP], 0, 0, false).event->nth > 0);
        return registers[REG_RAX] = outside + unblock(word, value > INT_MAX ? INT_MAX : value, bits), true;
    }
    /* Waking too many is always allowed. */
    if (command == FUTEX_REQUEUE || command == FUTEX_CMP_REQUEUE || command == FUTEX_WAKE_OP) unblock(word, INT_MAX, bits);
    return false;
}

/* Returning from our handler sets the mask that its frame holds. */
static long change_mask(ucontext_t *context, int how, const uint64_t *wanted, uint64_t *before) {
    uint64_t *mask = (uint64_t *)&context->uc_sigmask, had = *mask;
    if (wanted) *mask = (how == SIG_BLOCK ? had | *wanted : how == SIG_UNBLOCK ? had & ~*wanted : *wanted) & ~our_signals;
    if (before) *before = had;
    return 0;
}

/* A library's crash reporter gets the signals that are none of ours. */
static long change_action(int number, const Action *wanted, Action *before) {
    Action had = subjects_actions[number];
    if (wanted) subjects_actions[number] = *wanted;
    if (before) *before = had;
    return 0;
}

/* A file's position and content outlive a call as memory does, and so does a mapping. The log does not count. */
static uintptr_t changed_by(const greg_t *registers) {
    switch (registers[REG_RAX]) {
    case SYS_read: case SYS_write: case SYS_readv: case SYS_writev: case SYS_pwrite64: case SYS_pread64:
    case SYS_lseek: case SYS_ftruncate: case SYS_close:
        return (int)registers[REG_RDI] > 2 ? OPEN_FILES + 8 * (registers[REG_RDI] % PAGE) : 0;
    case SYS_open: case SYS_openat: case SYS_rename: case SYS_renameat: case SYS_unlink: case SYS_unlinkat: case SYS_chdir:
        return FILE_SYSTEM;
    case SYS_munmap: case SYS_mremap: case SYS_mprotect:
        return is_shared(registers[REG_RDI]) ? MAPPINGS : 0;
    }
    return 0;
}

/* Opening all pages and closing them again takes a millisecond, so the commonest calls are known to need neither. */
static bool spares_our_pages(const greg_t *registers) {
    uintptr_t buffer = registers[REG_RSI], bytes = registers[REG_RDX];
    switch (registers[REG_RAX]) {
    case SYS_madvise: case SYS_sched_yield: case SYS_lseek: case SYS_close: case SYS_getpid: case SYS_gettid:
        return true;
    case SYS_write: case SYS_pwrite64: case SYS_open: case SYS_openat:
        return self.watching == WRITE || self.watching == OVERLAP;
    case SYS_read: case SYS_pread64:
        return bytes <= PAGE && !is_protected_by_us(buffer) && !is_protected_by_us(buffer + bytes - 1);
    }
    return false;
}

/* The kernel cannot write to a page that we have protected. */
static long with_pages_open(const greg_t *registers) {
    long number = registers[REG_RAX];
    bool changes_rights = number == SYS_mprotect || number == SYS_munmap || number == SYS_mremap || number == SYS_mmap;
    changes_rights &= number != SYS_mmap || registers[REG_R10] & MAP_FIXED;
    bool opens = !spares_our_pages(registers) && (number != SYS_mmap || changes_rights);
    if (opens) unprotect();
    if (changes_rights) forget_range(registers[REG_RDI], registers[REG_RSI]);
    long result = as_asked(registers);
    if (self.task) await_turn();
    if (opens && self.watching) protect();
    return result;
}

static void note_pause(void) {
    if (++self.task->yields > MOST_YIELDS || has_helpers()) give_way();
}

void on_system_call(ucontext_t *context, bool is_loud) {
    greg_t *registers = context->uc_mcontext.gregs;
    long number = registers[REG_RAX], first = registers[REG_RDI];
    if (self.task) await_turn();
    if (!self.task || !playing) {
        leave_trial();
        registers[REG_RIP] -= 2;
        return;
    }
    switch (number) {
    case SYS_futex:
        if (modelled_futex(registers)) return;
        break;
    case SYS_rt_sigprocmask:
        registers[REG_RAX] = change_mask(context, first, (uint64_t *)registers[REG_RSI], (uint64_t *)registers[REG_RDX]);
        return;
    case SYS_rt_sigaction:
        if (first < 1 || first >= NSIG || !(our_signals & BIT(first))) break;
        registers[REG_RAX] = change_action(first, (Action *)registers[REG_RSI], (Action *)registers[REG_RDX]);
        return;
    case SYS_rt_sigreturn:
        registers[REG_RIP] = (greg_t)return_from_signal;
        return;
    case SYS_exit:
        end_task(LEAVING);
        registers[REG_RIP] -= 2;
        return;
    /* A child would start inside this handler. The rest of the call goes unwatched. */
    case SYS_clone: case 435 /* clone3 */: case SYS_fork: case SYS_vfork:
        trial->gaps |= AFTER_A_FORK;
        stop_watching();
        self.counting = false, self.dispatch = false;
        registers[REG_RIP] -= 2;
        return;
    case SYS_sched_yield: case SYS_nanosleep: case SYS_clock_nanosleep:
        note_pause();
        if (self.task) self.task->excused_until = seconds_on(CLOCK_MONOTONIC) + (is_helper() ? HELPERS_NAP : CALLS_NAP);
        break;
    }
    uintptr_t changed = is_loud && self.watching == WRITE && !is_helper() ? changed_by(registers) : 0;
    Event *event = changed ? note(WRITE, registers[REG_RIP], registers[REG_RSP], changed, BY_THE_KERNEL, true).event : NULL;
    if (event) stop_if_chosen(event, WRITE, false);
    registers[REG_RAX] = with_pages_open(registers);
    if (self.task) self.task->excused_until = 0;
    if (number == SYS_sigaltstack) KERNEL(SYS_sigaltstack, NULL, &context->uc_stack);
    if (event) stop_if_chosen(event, WRITE, true);
}
