/* Correct operators that write to shared memory, in ways that a tool which watches memory must survive. */
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "planted.h"

static const char *plain_counter(Kernel *kernel, Call *call) {
    ++*(volatile long *)kernel->state;
    return NULL;
}

static const char *guarded_counters(Kernel *kernel, Call *call) {
    ++*(atomic_long *)kernel->state;
    pthread_mutex_lock(&kernel->lock);
    ++((volatile long *)kernel->state)[1];
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

static const char *same_value(Kernel *kernel, Call *call) {
    volatile float *weight = kernel->state;
    *weight = 1;
    scale_output(call, *weight);
    return NULL;
}

/* As a kernel that hands its helper the session's allocator in every call. */
static const char *same_pointer(Kernel *kernel, Call *call) {
    Kernel *volatile *owner = kernel->state;
    *owner = kernel;
    return (*owner)->operator ? NULL : "no operator";
}

typedef struct {
    atomic_int busy;
    Scratch scratch;
} Guarded;

static const char *spin_lock(Kernel *kernel, Call *call) {
    Guarded *guarded = kernel->state;
    while (atomic_exchange(&guarded->busy, 1)) sched_yield();
    pass_through_scratch(&guarded->scratch, call, 0);
    atomic_store_explicit(&guarded->busy, 0, memory_order_release);
    return NULL;
}

typedef struct {
    atomic_uint next, serving;
    Scratch scratch;
} Queued;

static const char *ticket_lock(Kernel *kernel, Call *call) {
    Queued *queued = kernel->state;
    for (unsigned ticket = queued->next++; queued->serving != ticket;) sched_yield();
    pass_through_scratch(&queued->scratch, call, 0);
    queued->serving++;
    return NULL;
}

/* Callers wait on a futex, with no mutex held while they work. */
static const char *condition_wait(Kernel *kernel, Call *call) {
    static pthread_cond_t freed = PTHREAD_COND_INITIALIZER;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Guarded *guarded = kernel->state;
    pthread_mutex_lock(&lock);
    while (guarded->busy) pthread_cond_wait(&freed, &lock);
    guarded->busy = 1;
    pthread_mutex_unlock(&lock);
    pass_through_scratch(&guarded->scratch, call, 0);
    pthread_mutex_lock(&lock);
    guarded->busy = 0;
    pthread_cond_broadcast(&freed);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static float once_weight;
static void set_once_weight(void) { once_weight = 1; }

static const char *set_up_once(Kernel *kernel, Call *call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_once_weight);
    scale_output(call, once_weight);
    return NULL;
}

static const char *thread_buffer(Kernel *kernel, Call *call) {
    static _Thread_local Scratch scratch;
    pass_through_scratch(&scratch, call, 0);
    return NULL;
}

/* The kernel of the operating system writes into the session's memory. */
static const char *reads_a_file(Kernel *kernel, Call *call) {
    int file = open("/dev/zero", O_RDONLY);
    pthread_mutex_lock(&kernel->lock);
    ssize_t got = read(file, kernel->state, sizeof(Scratch));
    pthread_mutex_unlock(&kernel->lock);
    close(file);
    return got == sizeof(Scratch) ? NULL : "the read failed";
}

typedef struct {
    atomic_uint next;
    volatile size_t counts[1024];
} Log;

/* An atomic counter gives each caller a slot of its own. */
static const char *claimed_slot(Kernel *kernel, Call *call) {
    Log *log = kernel->state;
    log->counts[log->next++ % 1024] = call->count;
    return NULL;
}

const Operator HARMLESS_WRITES[] = {
    {"PlainCounter", plain_counter, sizeof(long)},
    {"GuardedCounters", guarded_counters, 2 * sizeof(long)},
    {"SameValue", same_value, sizeof(float)},
    {"SamePointer", same_pointer, sizeof(Kernel *)},
    {"SpinLock", spin_lock, sizeof(Guarded)},
    {"TicketLock", ticket_lock, sizeof(Queued)},
    {"ConditionWait", condition_wait, sizeof(Guarded)},
    {"SetUpOnce", set_up_once},
    {"ThreadBuffer", thread_buffer},
    {"ReadsAFile", reads_a_file, sizeof(Scratch)},
    {"ClaimedSlot", claimed_slot, sizeof(Log)},
    {NULL},
};
