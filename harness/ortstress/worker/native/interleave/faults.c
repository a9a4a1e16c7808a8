/* An access to a protected page faults. The page is opened, the processor steps over that one instruction, and the page
 * is closed again. */
#include "interleave.h"

#include <errno.h>

enum { TRAP_FLAG = 0x100, WROTE = 2, FETCHED = 16, WIDEST_ACCESS = 64, FROM_DISPATCH = 2, HAS_RESTORER = 0x04000000 };
/* A page that is touched this often in a row is a buffer being filled, and stays open until something else happens. */
enum { FLOOD = 48 };
/* Fewer pages are protected then than when the read was recorded, so fewer other faults break the row. */
enum { FLOOD_ON_THE_WAY_TO_A_READ = 1024 };
/* The page of a tensor is stepped through for the sake of one word, but not for ever. */
enum { FLOOD_IN_A_HELPER = 1 << 16 };
/* A place that has touched one address this often has shown what it does, and is then looked at one time in so many. */
enum { FAMILIAR = 32, SPOT_CHECK = 64 };

static __thread __attribute__((tls_model("initial-exec"))) struct {
    bool active, stays_open;
    Event *event;
    uint8_t before[WIDEST_ACCESS];
    size_t room;
} step;
static __thread __attribute__((tls_model("initial-exec"))) struct {
    uintptr_t page, pc;
    int count;
} flood;

static void pass_on(int number, const greg_t *registers) {
    if (self.task && !trial->crashed) {
        trial->crashed = self.number + 1;
        stop_watching();
        unwind(registers[REG_RIP], &trial->last_stacks[self.number]);
    }
    if (self.task) self.dispatch = false;
    KERNEL(SYS_rt_sigaction, number, &subjects_actions[number], NULL, sizeof our_signals);
    KERNEL(SYS_tgkill, KERNEL(SYS_getpid), KERNEL(SYS_gettid), number);
}

static bool is_flooding(uintptr_t address, uintptr_t pc) {
    int most = is_helper() ? FLOOD_IN_A_HELPER : self.watching == READ && !trial->record ? FLOOD_ON_THE_WAY_TO_A_READ : FLOOD;
    if (address / PAGE != flood.page && !(flood.count > most && pc == flood.pc)) flood.count = 0;
    flood.page = address / PAGE, flood.pc = pc;
    if (++flood.count > most && is_recording()) trial->gaps |= LONG_LOOPS;
    return flood.count > most;
}

/* The instruction has loaded its operand, the others run, and it stores its result over whatever they wrote. */
static void stop_inside_if_chosen(const Event *event, uintptr_t pc) {
    uint64_t loaded;
    size_t bytes = event->flags & UPDATES ? updated_bytes(pc) : 0;
    if (!bytes || self.watching != WRITE || event->address % bytes) return;
    memcpy(&loaded, (void *)event->address, bytes);
    if (stop_if_chosen(event, UPDATE, false)) memcpy((void *)event->address, &loaded, bytes);
}

static void on_access(uintptr_t address, greg_t *registers) {
    uintptr_t pc = registers[REG_RIP];
    enum Kind kind = registers[REG_ERR] & WROTE ? WRITE : READ;
    if (self.watching == OVERLAP ? !note_helpers_write(address, pc) : is_flooding(address, pc)) return open_page(address);
    step.event = NULL, step.stays_open = false;
    bool is_watched = self.watching == WRITE && !is_helper() ? kind == WRITE : has_watched_word(address, accessed_bytes(pc));
    /* Among reads the writes are noted too, as some of them are locks. The loader only sets up thread-local storage. */
    if (self.counting && is_watched && !in_loader(pc)) {
        int flags = kind == WRITE ? flags_of_instruction(pc) : 0;
        Noted noted = note(kind, pc, registers[REG_RSP], address, flags, true);
        stop_if_chosen(step.event = noted.event, kind, false);
        stop_inside_if_chosen(noted.event, pc);
        step.stays_open = noted.repeats > FAMILIAR && noted.repeats % SPOT_CHECK && !(flags & SWAP);
        if (flags & (SWAP | COUNTER) || noted.repeats > 1) flood.count = 0;
    }
    if (!self.watching) return;
    open_page(address);
    step.room = PAGE - address % PAGE < WIDEST_ACCESS ? PAGE - address % PAGE : WIDEST_ACCESS;
    memcpy(step.before, (void *)address, step.room);
    step.active = true;
    registers[REG_EFL] |= TRAP_FLAG;
}

static void on_step(void) {
    Event *event = step.event;
    step.active = false;
    if (event && event->kind) {
        const uint8_t *now = (uint8_t *)event->address;
        event->before = step.before[0], event->after = now[0];
        for (event->size = step.room; event->size > 1 && now[event->size - 1] == step.before[event->size - 1];) event->size--;
        bool is_a_word = event->address % sizeof(uintptr_t) == 0;
        if (is_a_word && !memcmp(now, step.before, step.room) && holds(main_heap, *(uintptr_t *)now)) event->flags |= SAME_POINTER;
    }
    /* The other pages that a piece of a loop has written are to stay open. */
    if (self.watching == OVERLAP) close_last_page();
    else if (!step.stays_open) close_pages();
    if (event) stop_if_chosen(event, event->kind, true);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t address = (uintptr_t)info->si_addr;
    int saved_errno = errno;
    bool is_quiet = self.quiet;
    hush();
    /* Under the GIL it is Python's business. */
    bool is_loud = self.watching && !is_quiet && !self.skimming_from && !self.setting_up && !holds_gil();
    if (number == SIGSEGV && info->si_code == SEGV_ACCERR && !(registers[REG_ERR] & FETCHED) && is_protected_by_us(address)) {
        /* An instruction that is being stepped over may touch a second page. */
        if (is_loud && !step.active) on_access(address, registers);
        else open_page(address);
    } else if (number == SIGTRAP && registers[REG_EFL] & TRAP_FLAG) {
        registers[REG_EFL] &= ~TRAP_FLAG;
        on_step();
    } else if (number == SIGSYS && info->si_code == FROM_DISPATCH) {
        on_system_call(context, is_loud);
    } else if (number != TICK) {
        pass_on(number, registers);
    } else if (self.task && !playing) {
        if (!is_quiet && !step.active) leave_trial();
    } else if (!answer_summons(context) && self.task && !is_quiet && !step.active) {
        preempt_if_spinning(registers);
    }
    unhush();
    errno = saved_errno;
}

/* They stay in place after the trial. A handler that was set since the last one gets what is none of ours. */
void catch_faults(void) {
    Action ours = {on_signal, SA_SIGINFO | SA_NODEFER | SA_RESTART | HAS_RESTORER, return_from_signal, BIT(TICK)}, had;
    for (int number = 1; number < NSIG; number++) {
        if (!(our_signals & BIT(number))) continue;
        KERNEL(SYS_rt_sigaction, number, &ours, &had, sizeof our_signals);
        if (had.handler != on_signal) subjects_actions[number] = had;
    }
}
