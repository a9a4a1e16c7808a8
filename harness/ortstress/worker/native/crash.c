/* Writes the crashing thread's native stack, and then lets the earlier handler, Python's, write the rest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>

/* The first two frames are this handler and the kernel's way into it. */
enum { MOST_FRAMES = 32, OWN_FRAMES = 2 };

static const int signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
static struct sigaction earlier[NSIG];
static int out;

static void on_crash(int number) {
    void *frames[MOST_FRAMES];
    sigaction(number, &earlier[number], NULL);
    int count = backtrace(frames, MOST_FRAMES);
    dprintf(out, "Native frames\n");
    for (int at = OWN_FRAMES; at < count; at++) {
        Dl_info found;
        /* A return address lies past its call. */
        if (dladdr(frames[at], &found))
            dprintf(out, "frame %tx %s\n", (char *)frames[at] - (char *)found.dli_fbase - (at > OWN_FRAMES), found.dli_fname);
    }
    raise(number);
}

void report_crashes_to(int file) {
    void *frame;
    backtrace(&frame, 1); /* Its first use loads the unwinder, which a handler must not. */
    out = file;
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_NODEFER | SA_ONSTACK};
    for (unsigned at = 0; at < sizeof signals / sizeof *signals; at++) sigaction(signals[at], &action, &earlier[signals[at]]);
}
