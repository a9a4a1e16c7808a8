/* Linux 5.11 can turn a thread's system calls into signals, except those from one stretch of code. This is that stretch. */
#include "interleave.h"

#include <limits.h>
#include <linux/futex.h>
#include <time.h>

enum { SET_DISPATCH = 59 };

__thread Thread self;
Trial *trial;
Task tasks[MOST_TASKS];
const uint64_t our_signals = BIT(SIGSEGV) | BIT(SIGTRAP) | BIT(SIGSYS) | BIT(SIGABRT) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(TICK);

/* Unwinders know a signal's frame by the exact bytes of `return_from_signal`, as long as no unwind table covers it. */
__asm__(".text\n"
        ".globl kernel, resume_in_new_thread, return_from_signal, end_of_exempt_code\n"
        ".hidden kernel, resume_in_new_thread, return_from_signal, end_of_exempt_code\n"
        "kernel:\n"
        "    mov %rdi, %rax; mov %rsi, %rdi; mov %rdx, %rsi; mov %rcx, %rdx; mov %r8, %r10; mov %r9, %r8\n"
        "    mov 8(%rsp), %r9; syscall; ret\n"
        "resume_in_new_thread:\n"
        "    mov %rcx, %r10; mov $56, %eax; syscall; test %eax, %eax; jz return_from_signal; ret\n"
        "return_from_signal:\n"
        "    .byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0; syscall; nop\n"
        "end_of_exempt_code:\n");
void end_of_exempt_code(void);

bool catch_system_calls(bool on) {
    long length = (uintptr_t)end_of_exempt_code - (uintptr_t)kernel;
    self.dispatch = on;
    return !(on ? KERNEL(SYS_prctl, SET_DISPATCH, 1, kernel, length, &self.dispatch) : KERNEL(SYS_prctl, SET_DISPATCH));
}

double seconds_on(clockid_t clock) {
    struct timespec now = {0};
    KERNEL(SYS_clock_gettime, clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* For less than a second; or, with 0, until it is woken. */
void sleep_on(_Atomic uint32_t *word, uint32_t value, double seconds) {
    struct timespec limit = {0, seconds * 1e9};
    KERNEL(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, seconds ? &limit : NULL);
}

void wake_all(_Atomic uint32_t *word) {
    ++*word;
    KERNEL(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}
