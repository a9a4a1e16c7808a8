/* Locks are events too: the gap between two critical sections is where another call can get in. */
#include "interleave.h"

#define CALLER RETURN_ADDRESS, (uintptr_t)__builtin_frame_address(0)

/* A critical section is stepped through this often at one place with one lock, and the arena's never. After that it
 * only opens its pages, and once it is familiar it leaves them open but for one time in so many. */
enum { STEPPED = 2, FAMILIAR = 32, SPOT_CHECK = 64 };
enum { STACK_BITS = 23 };

/* The GIL's own mutex comes here too, which is how the start of a call is noticed. */
static bool is_event(uintptr_t pc) {
    if (!self.task || self.quiet || self.setting_up || holds_gil()) return false;
    if (!in_python(pc)) return true;
    hush();
    close_pages();
    unhush();
    return false;
}

static int flags_of(void *lock) {
    if (!self.task) return 0; /* It was let go while it waited for this lock. */
    uintptr_t address = (uintptr_t)lock;
    bool own = address >> HEAP_BITS == self.task->heap >> HEAP_BITS || self.task->stack.end - address < 1 << STACK_BITS;
    return own && !is_shared(address) ? PRIVATE_LOCK : 0;
}

static void settle_pages(unsigned repeats) {
    if (!self.skimming_from && (repeats <= FAMILIAR || repeats % SPOT_CHECK == 0)) close_pages();
}

static Noted before_lock(void *lock, int flags, uintptr_t pc, uintptr_t sp) {
    hush();
    if (!self.counting) return (Noted){0};
    Noted noted = note(LOCK, pc, sp, (uintptr_t)lock, flags | flags_of(lock), !self.skimming_from);
    stop_if_chosen(noted.event, LOCK, false);
    return noted;
}

static int after_lock(void *lock, Noted noted, int status) {
    if (!status) {
        self.held++;
        bool skim = noted.repeats > STEPPED || self.watching == READ || is_allocator_lock(lock);
        if (skim && !self.skimming_from) self.skimming_from = self.held;
        if (noted.event) stop_if_chosen(noted.event, LOCK, true);
    }
    settle_pages(noted.repeats);
    unhush();
    return status;
}

static int after_unlock(void *lock, int status, uintptr_t pc, uintptr_t sp) {
    if (self.held == self.skimming_from) self.skimming_from = 0;
    if (self.held) self.held--;
    if (self.counting) {
        Noted noted = note(UNLOCK, pc, sp, (uintptr_t)lock, flags_of(lock), !self.skimming_from);
        settle_pages(noted.repeats);
        stop_if_chosen(noted.event, UNLOCK, true);
    } else {
        settle_pages(0);
    }
    unhush();
    return status;
}

static void forget_nested(void *lock) {
    for (int at = self.nested_count - 1; at >= 0; at--) {
        if (self.nested[at].lock != lock) continue;
        memmove(&self.nested[at], &self.nested[at + 1], (--self.nested_count - at) * sizeof *self.nested);
        return;
    }
}

EXPORT int pthread_mutex_lock(pthread_mutex_t *mutex) {
    uintptr_t pc = RETURN_ADDRESS;
    if (self.nested_count < MOST_NESTED) self.nested[self.nested_count].lock = mutex, self.nested[self.nested_count++].pc = pc;
    if (!is_event(pc)) return REAL(pthread_mutex_lock)(mutex);
    Noted noted = before_lock(mutex, 0, CALLER);
    return after_lock(mutex, noted, REAL(pthread_mutex_lock)(mutex));
}

/* Other callers wait for a set-up that is done once, so no stop inside it would let one in. */
static void begin_set_up(void) { self.setting_up++; }

static void end_set_up(uintptr_t pc) {
    if (--self.setting_up || !is_event(pc)) return;
    hush();
    settle_pages(0);
    unhush();
}

EXPORT int pthread_once(pthread_once_t *once, void (*set_up)(void)) {
    begin_set_up();
    int status = REAL(pthread_once)(once, set_up);
    end_set_up(RETURN_ADDRESS);
    return status;
}

/* C++'s function statics. Python loads its runtime out of the reach of RTLD_NEXT. */
#define IN_LIBSTDCXX(name)                                                                  \
    ({                                                                                      \
        static __typeof__(&name) real;                                                      \
        real ?: (real = (__typeof__(&name))dlsym(dlopen("libstdc++.so.6", RTLD_NOW), #name));\
    })

EXPORT int __cxa_guard_acquire(void *guard) {
    begin_set_up();
    int ours_to_do = IN_LIBSTDCXX(__cxa_guard_acquire)(guard);
    if (!ours_to_do) end_set_up(RETURN_ADDRESS);
    return ours_to_do;
}

#define ENDING_SET_UP(name)                                                                 \
    EXPORT void name(void *guard) {                                                         \
        IN_LIBSTDCXX(name)(guard);                                                          \
        end_set_up(RETURN_ADDRESS);                                                         \
    }

ENDING_SET_UP(__cxa_guard_release)
ENDING_SET_UP(__cxa_guard_abort)

/* Only a try that succeeds is a lock. */
#define TRYING(name, type, flags)                                                           \
    EXPORT int name(type *lock) {                                                           \
        if (!is_event(RETURN_ADDRESS)) return REAL(name)(lock);                             \
        hush();                                                                             \
        int status = REAL(name)(lock);                                                      \
        unhush();                                                                           \
        return status ? status : after_lock(lock, before_lock(lock, flags, CALLER), 0);     \
    }

#define LOCKING(name, type, flags)                                                          \
    EXPORT int name(type *lock) {                                                           \
        if (!is_event(RETURN_ADDRESS)) return REAL(name)(lock);                             \
        Noted noted = before_lock(lock, flags, CALLER);                                     \
        return after_lock(lock, noted, REAL(name)(lock));                                   \
    }

#define UNLOCKING(name, type)                                                               \
    EXPORT int name(type *lock) {                                                           \
        forget_nested(lock);                                                                \
        if (!is_event(RETURN_ADDRESS)) return REAL(name)(lock);                             \
        hush();                                                                             \
        return after_unlock(lock, REAL(name)(lock), CALLER);                                \
    }

TRYING(pthread_mutex_trylock, pthread_mutex_t, 0)
UNLOCKING(pthread_mutex_unlock, pthread_mutex_t)
LOCKING(pthread_rwlock_rdlock, pthread_rwlock_t, SHARED_LOCK)
LOCKING(pthread_rwlock_wrlock, pthread_rwlock_t, 0)
TRYING(pthread_rwlock_tryrdlock, pthread_rwlock_t, SHARED_LOCK)
TRYING(pthread_rwlock_trywrlock, pthread_rwlock_t, 0)
UNLOCKING(pthread_rwlock_unlock, pthread_rwlock_t)
