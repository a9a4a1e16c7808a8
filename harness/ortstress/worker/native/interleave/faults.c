/* An access to a protected page faults. The page is opened, the processor steps over that one instruction, and the page
 * is closed again. */
#include "interleave.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, WROTE = 2, FETCHED = 16, WIDEST_ACCESS = 64 };
/* A page that is touched this often in a row is a buffer being filled, and stays open until something else happens. */
enum { FLOOD = 48 };
/* Fewer pages are protected then than when the read was recorded, so fewer other faults break the row. */
enum { FLOOD_ON_THE_WAY_TO_A_READ = 1024 };
/* A place that has touched one address this often has shown what it does, and is then looked at one time in so many. */
enum { FAMILIAR = 32, SPOT_CHECK = 64 };
/* Linux 5.11 can turn a thread's system calls into signals. Without that, one that writes to a watched page fails. */
enum { SET_DISPATCH = 59, DISPATCH_OFF = 0, DISPATCH_ON = 1 };

static const int signals[] = {SIGSEGV, SIGTRAP, SIGSYS, SIGABRT, SIGBUS, SIGILL, SIGFPE};
static struct sigaction earlier[NSIG];
static uintptr_t signal_return;

/* Only one thread watches at a time. */
static struct {
    bool active, stays_open;
    Event *event;
    uint8_t before[WIDEST_ACCESS];
    size_t room;
} step;
static struct {
    uintptr_t page, pc;
    int count;
} flood;

static int atomic_kind(const uint8_t *code) {
    bool locked = false;
    for (; *code == 0xf0 || *code == 0x66 || *code == 0xf2 || *code == 0xf3 || (*code & 0xf0) == 0x40; code++)
        locked |= *code == 0xf0;
    if (*code == 0x86 || *code == 0x87) return SWAP | MAY_BE_A_STORE; /* xchg needs no prefix. */
    if (!locked) return 0;
    bool adds = *code == 0x0f ? code[1] == 0xc0 || code[1] == 0xc1 : *code <= 0x01 || *code == 0x28 || *code == 0x29 || *code >= 0xfe;
    bool adds_constant = *code >= 0x80 && *code <= 0x83 && ((code[1] & 0x38) == 0 || (code[1] & 0x38) == 0x28);
    return adds || adds_constant ? COUNTER : SWAP;
}

static bool is_watched_word(uintptr_t address) {
    uint32_t low = 0, high = trial->word_count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (trial->words[middle] == (address & -8)) return true;
        if (trial->words[middle] < address) low = middle + 1;
        else high = middle;
    }
    return false;
}

static void pass_on(int number, const greg_t *registers) {
    if (self.role && !trial->crashed) {
        trial->crashed = self.role;
        hush();
        stop_watching();
        unwind(registers[REG_RIP], &trial->last_stacks[self.role - 1]);
    }
    sigaction(number, &earlier[number], NULL);
    raise(number);
}

static bool is_flooding(uintptr_t address, uintptr_t pc) {
    int most = self.watching == READ && !trial->record ? FLOOD_ON_THE_WAY_TO_A_READ : FLOOD;
    if (address / PAGE != flood.page && !(flood.count > most && pc == flood.pc)) flood.count = 0;
    flood.page = address / PAGE, flood.pc = pc;
    return ++flood.count > most;
}

static void on_access(uintptr_t address, greg_t *registers) {
    uintptr_t pc = registers[REG_RIP];
    enum Kind kind = registers[REG_ERR] & WROTE ? WRITE : READ;
    if (is_flooding(address, pc)) return open_page(address);
    step.event = NULL, step.stays_open = false;
    /* Among reads the writes are noted too, as some of them are locks. The loader only sets up thread-local storage. */
    if (!in_loader(pc) && (self.watching == WRITE ? kind == WRITE : is_watched_word(address))) {
        int atomic = atomic_kind((uint8_t *)pc);
        Noted noted = note(kind, pc, registers[REG_RSP], address, atomic, true);
        stop_if_chosen(step.event = noted.event, false);
        step.stays_open = noted.repeats > FAMILIAR && noted.repeats % SPOT_CHECK && !(atomic & SWAP);
        if (atomic || noted.repeats > 1) flood.count = 0;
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
    if (event) {
        const uint8_t *now = (uint8_t *)event->address;
        event->before = step.before[0], event->after = now[0];
        for (event->size = step.room; event->size > 1 && now[event->size - 1] == step.before[event->size - 1];) event->size--;
        bool is_a_word = event->address % sizeof(uintptr_t) == 0;
        if (is_a_word && !memcmp(now, step.before, step.room) && in_main_heap(*(uintptr_t *)now)) event->flags |= SAME_POINTER;
    }
    if (!step.stays_open) close_pages();
    if (event) stop_if_chosen(event, true);
}

static void on_system_call(greg_t *registers) {
    long number = registers[REG_RAX];
    switch (number) {
    /* These change the thread itself, and cannot be made for it from in here. The rest of the call goes unwatched. */
    case SYS_clone: case 435 /* clone3 */: case SYS_fork: case SYS_vfork: case SYS_exit:
    case SYS_rt_sigprocmask: case SYS_rt_sigreturn: case SYS_sigaltstack:
        trial->incomplete = true;
        stop_watching();
        registers[REG_RIP] -= 2;
        return;
    }
    bool touches_memory = number != SYS_mmap && number != SYS_munmap && number != SYS_mprotect && number != SYS_madvise;
    if (touches_memory) unprotect();
    long result = syscall(number, registers[REG_RDI], registers[REG_RSI], registers[REG_RDX], registers[REG_R10],
                          registers[REG_R8], registers[REG_R9]);
    registers[REG_RAX] = result == -1 ? -errno : result;
    if (touches_memory) protect();
}

static void on_signal(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t address = (uintptr_t)info->si_addr;
    int saved_errno = errno;
    bool loud = self.watching && !self.quiet;
    hush();
    if (number == SIGSEGV && info->si_code == SEGV_ACCERR && !(registers[REG_ERR] & FETCHED) && is_shared(address)) {
        /* Under the GIL it is Python's business. An instruction that is being stepped over may touch a second page. */
        if (loud && !step.active && !self.skimming_from && !self.setting_up && !holds_gil()) on_access(address, registers);
        else open_page(address);
    } else if (number == SIGTRAP && registers[REG_EFL] & TRAP_FLAG) {
        registers[REG_EFL] &= ~TRAP_FLAG;
        on_step();
    } else if (number == SIGSYS && loud) {
        on_system_call(registers);
    } else {
        pass_on(number, registers);
    }
    unhush();
    errno = saved_errno;
}

void catch_faults(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART};
    for (size_t at = 0; at < sizeof signals / sizeof *signals; at++) sigaction(signals[at], &action, &earlier[signals[at]]);
    sigaction(SIGSYS, NULL, &action);
    signal_return = (uintptr_t)action.sa_restorer;
}

void release_faults(void) {
    for (size_t at = 0; at < sizeof signals / sizeof *signals; at++) sigaction(signals[at], &earlier[signals[at]], NULL);
}

void start_watching(void) {
    enum Kind kind = trial->record ? trial->record : trial->stops[self.role - 1].kind;
    if (!self.counting || (kind != READ && kind != WRITE)) return;
    self.watching = kind;
    step.active = false, flood.count = 0;
    prctl(SET_DISPATCH, DISPATCH_ON, signal_return, 16, &self.dispatch);
    protect();
}

void stop_watching(void) {
    if (!self.watching) return;
    self.watching = NOTHING;
    unprotect();
    prctl(SET_DISPATCH, DISPATCH_OFF, 0, 0, 0);
}
