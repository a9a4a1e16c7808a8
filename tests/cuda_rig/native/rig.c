/* The switches that apply to any function of any stand-in library. */
#define _GNU_SOURCE
#include "rig.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static const char *poison_at, *poison_on_overlap;
static atomic_int poisoned, inside;
static int trace = -1;

double rig_number(const char *variable, double fallback) {
    const char *text = getenv(variable);
    return text ? atof(text) : fallback;
}

void rig_sleep(double seconds) {
    if (seconds > 0) nanosleep(&(struct timespec){seconds, (seconds - (long)seconds) * 1e9}, NULL);
}

uint32_t rig_random(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_nsec * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

__attribute__((constructor)) static void read_switches(void) {
    poison_at = getenv("RIG_ERROR_700_AT");
    poison_on_overlap = getenv("RIG_ERROR_700_ON_OVERLAP");
    if (getenv("RIG_TRACE")) trace = open(getenv("RIG_TRACE"), O_WRONLY | O_CREAT | O_APPEND, 0600);
}

static void start_slowly(void) { rig_sleep(rig_number("RIG_START_SECONDS", 0)); }

int rig_enter(const char *function) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    if (function[0] == '_' && !strstr(function, "Launch")) return 0; /* Registration, as the provider is loaded. */
    pthread_once(&started, start_slowly);
    if (trace >= 0) dprintf(trace, "%s\n", function);
    if (poison_at && !strcmp(function, poison_at)) poisoned = 1;
    if (poison_on_overlap && !strcmp(function, poison_on_overlap)) {
        if (inside++) poisoned = 1;
        rig_sleep(1e-4);
        inside--;
    }
    return poisoned;
}
