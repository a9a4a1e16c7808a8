/* Written once the strategies were settled, for measuring them and never for tuning them. `kernel->fixed` makes the twin. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "planted.h"

static float *middle(Call *call) { return &call->y[call->count / 2]; }

typedef struct {
    atomic_uint ticket;
    volatile float ring[4];
} Ring;

static const char *ring_of_four(Kernel *kernel, Call *call) {
    Ring *state = kernel->state;
    lock_if_fixed(kernel);
    volatile float *own = &state->ring[state->ticket++ % 4];
    *own = *middle(call);
    *middle(call) = *own;
    unlock_if_fixed(kernel);
    return NULL;
}

static const char *static_calendar(Kernel *kernel, Call *call) {
    struct tm own;
    time_t moment = *(uint16_t *)middle(call) % 60;
    const volatile struct tm *parts = kernel->fixed ? gmtime_r(&moment, &own) : gmtime(&moment);
    return parts->tm_sec == moment ? NULL : "the clock went wrong";
}

typedef struct {
    pthread_rwlock_t lock;
    volatile int packings;
} Packed;

static const char *upgraded_lock(Kernel *kernel, Call *call) {
    Packed *state = kernel->state;
    pthread_rwlock_rdlock(&state->lock);
    bool is_missing = !state->packings;
    pthread_rwlock_unlock(&state->lock);
    pthread_rwlock_wrlock(&state->lock);
    if (kernel->fixed ? !state->packings : is_missing) state->packings++;
    scale_output(call, state->packings);
    pthread_rwlock_unlock(&state->lock);
    return NULL;
}

typedef struct {
    sem_t places;
    atomic_uint next;
    volatile float buffers[2];
} Admission;

static void admit_three(void *state) { sem_init(&((Admission *)state)->places, 0, 3); }

/* The semaphore admits three, and there are two buffers. */
static const char *generous_semaphore(Kernel *kernel, Call *call) {
    Admission *state = kernel->state;
    while (sem_wait(&state->places)) continue;
    lock_if_fixed(kernel);
    volatile float *own = &state->buffers[state->next++ > 0];
    *own = *middle(call);
    *middle(call) = *own;
    state->next--;
    unlock_if_fixed(kernel);
    sem_post(&state->places);
    return NULL;
}

typedef struct {
    pthread_cond_t freed;
    bool is_lent;
    volatile float workspace;
} Lender;

/* A third caller can take the workspace between the wake-up and the waiter's going on. */
static const char *unchecked_wake_up(Kernel *kernel, Call *call) {
    Lender *lender = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    for (bool again = true; again && lender->is_lent; again = kernel->fixed) pthread_cond_wait(&lender->freed, &kernel->lock);
    lender->is_lent = true;
    pthread_mutex_unlock(&kernel->lock);
    lender->workspace = *middle(call);
    *middle(call) = lender->workspace;
    pthread_mutex_lock(&kernel->lock);
    lender->is_lent = false;
    pthread_cond_broadcast(&lender->freed);
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

typedef struct {
    atomic_uint calls;
    float *volatile table;
} Renewed;

static float *new_table(void) {
    float *table = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return *table = 1, table;
}

static void first_table(void *state) { ((Renewed *)state)->table = new_table(); }
static void last_table(void *state) { munmap(((Renewed *)state)->table, 4096); }

static const char *renewed_mapping(Kernel *kernel, Call *call) {
    Renewed *state = kernel->state;
    lock_if_fixed(kernel);
    if (++state->calls % 256 == 0) last_table(state), first_table(state);
    scale_output(call, *state->table);
    unlock_if_fixed(kernel);
    return NULL;
}

typedef struct {
    Kernel *kernel;
    Call *call;
} Job;

static void stage_an_element(void *given, size_t index) {
    Job *job = given;
    float own, *element = &job->call->y[index * job->call->count / 8];
    volatile float *staging = job->kernel->fixed ? &own : job->kernel->state;
    *staging = *element;
    *element = *staging;
}

static const char *pieces_share_scratch(Kernel *kernel, Call *call) {
    pthread_mutex_lock(&kernel->lock);
    parallel_for(kernel, call, stage_an_element, 8, &(Job){kernel, call});
    pthread_mutex_unlock(&kernel->lock);
    return NULL;
}

typedef struct {
    pthread_t worker;
    sem_t asked, answered;
    pthread_mutex_t lock;
    float question, answer;
    bool is_closing;
} Mailbox;

static void *answer_questions(void *given) {
    for (Mailbox *box = given; !box->is_closing; sem_post(&box->answered)) {
        while (sem_wait(&box->asked)) continue;
        pthread_mutex_lock(&box->lock);
        box->answer = box->question;
        pthread_mutex_unlock(&box->lock);
    }
    return NULL;
}

static void open_mailbox(void *state) { pthread_create(&((Mailbox *)state)->worker, NULL, answer_questions, state); }

static void close_mailbox(void *state) {
    Mailbox *box = state;
    box->is_closing = true;
    sem_post(&box->asked);
    pthread_join(box->worker, NULL);
}

static const char *one_mailbox(Kernel *kernel, Call *call) {
    Mailbox *box = kernel->state;
    lock_if_fixed(kernel);
    pthread_mutex_lock(&box->lock);
    box->question = *middle(call);
    pthread_mutex_unlock(&box->lock);
    sem_post(&box->asked);
    while (sem_wait(&box->answered)) continue;
    pthread_mutex_lock(&box->lock);
    *middle(call) = box->answer;
    pthread_mutex_unlock(&box->lock);
    unlock_if_fixed(kernel);
    return NULL;
}

typedef struct {
    atomic_uint version;
    _Atomic float value, negated;
} Versioned;

/* The reader waits for a writer that has begun, and does not look again afterwards. */
static const char *unverified_read(Kernel *kernel, Call *call) {
    Versioned *pair = kernel->state;
    pthread_mutex_lock(&kernel->lock);
    pair->version++;
    pair->value = *middle(call);
    pair->negated = -*middle(call);
    pair->version++;
    pthread_mutex_unlock(&kernel->lock);
    for (;;) {
        unsigned version = pair->version;
        if (version % 2) continue;
        float value = pair->value, negated = pair->negated;
        if (!kernel->fixed || pair->version == version) return value == -negated || value != value ? NULL : "the pair is torn";
    }
}

/* A caller that was woken takes the lock as if nobody else waited, so the next waiter is forgotten. */
static const char *forgotten_waiter(Kernel *kernel, Call *call) {
    atomic_int *word = kernel->state;
    for (int taken_as = 1; !atomic_compare_exchange_strong(word, &(int){0}, taken_as); taken_as = 1 + kernel->fixed)
        if (atomic_compare_exchange_strong(word, &(int){1}, 2) || *word == 2) syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, 2, NULL);
    scale_output(call, 1);
    if (atomic_exchange(word, 0) == 2) syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
    return NULL;
}

const Operator HELD_OUT_SCHEDULED_RACES[] = {
    {"RingOfFour", ring_of_four, sizeof(Ring)},
    {"StaticCalendar", static_calendar},
    {"UpgradedLock", upgraded_lock, sizeof(Packed)},
    {"GenerousSemaphore", generous_semaphore, sizeof(Admission), .set_up = admit_three},
    {"UncheckedWakeUp", unchecked_wake_up, sizeof(Lender)},
    {"RenewedMapping", renewed_mapping, sizeof(Renewed), last_table, .set_up = first_table},
    {"PiecesShareScratch", pieces_share_scratch, sizeof(float)},
    {"OneMailbox", one_mailbox, sizeof(Mailbox), close_mailbox, .set_up = open_mailbox},
    {"UnverifiedRead", unverified_read, sizeof(Versioned)},
    {"ForgottenWaiter", forgotten_waiter, sizeof(int)},
    {0},
};
