/* Where a call is: its stack as one number, and how often it has been there. */
#include "interleave.h"

#include <time.h>

enum { BUCKETS = 1024 };
/* Of many visits to a counter or to the arena at one place, only the first few and the last are of use. */
enum { RECORDED_VISITS = 4 };

/* Unwinding is slow, so a stack is remembered with the slots that held its return addresses, and known again by them. */
typedef struct {
    uintptr_t pc, sp, last_address;
    const uint64_t *slots[DEPTH];
    uint64_t place;
    uint32_t counts[KINDS], last_event[KINDS], repeats;
    /* Positions plus one. Stacks with one place count in the first of them. */
    uint16_t next, counts_in;
} Known;

typedef struct {
    uintptr_t pc;
    int depth;
    Stack *stack;
    const uint64_t **slots;
} Walk;

__thread Thread self;
Trial *trial;

static Known known[MOST_STACKS];
static uint16_t buckets[BUCKETS];
/* Earlier stacks are those of the other call. */
static int first_own;
static int (*gil_check)(void);
static int (*backtrace_with)(int (*)(void *, void *), void *);
static uintptr_t (*frame_pc)(void *), (*frame_sp)(void *);

bool holds_gil(void) { return gil_check(); }

void find_helpers(void) {
    void *unwinder = dlopen("libgcc_s.so.1", RTLD_NOW); /* ORT needs it too. */
    backtrace_with = dlsym(unwinder, "_Unwind_Backtrace");
    frame_pc = dlsym(unwinder, "_Unwind_GetIP");
    frame_sp = dlsym(unwinder, "_Unwind_GetCFA");
    gil_check = dlsym(RTLD_DEFAULT, "PyGILState_Check");
}

void forget_stacks(void) {
    memset(buckets, 0, sizeof buckets);
    first_own = trial->stack_count;
}

/* Our own frames come before `pc`, and Python's differ between the worker and a bundle's script. */
static int visit(void *frame, void *opaque) {
    Walk *walk = opaque;
    uintptr_t pc = frame_pc(frame);
    if (!walk->depth && pc != walk->pc) return 0;
    if (walk->depth == DEPTH || (walk->depth && in_python(pc))) return 1;
    const uint64_t *slot = (uint64_t *)frame_sp(frame) - 1;
    if (walk->slots) walk->slots[walk->depth] = walk->depth && *slot == pc ? slot : NULL;
    walk->stack->frames[walk->depth++] = pc;
    return 0;
}

static void walk_stack(uintptr_t pc, Stack *into, const uint64_t **slots) {
    *into = (Stack){{pc}};
    backtrace_with(visit, &(Walk){pc, 0, into, slots});
}

void unwind(uintptr_t pc, Stack *into) { walk_stack(pc, into, NULL); }

static bool is_current(int position, uintptr_t pc, uintptr_t sp) {
    const Known *one = &known[position];
    if (one->pc != pc || one->sp != sp) return false;
    for (int depth = 1; depth < DEPTH; depth++)
        if (one->slots[depth] && *one->slots[depth] != trial->stacks[position].frames[depth]) return false;
    return true;
}

static int find_stack(uintptr_t pc, uintptr_t sp) {
    uint16_t *bucket = &buckets[(pc ^ sp >> 3) % BUCKETS];
    for (int at = *bucket; at; at = known[at - 1].next)
        if (is_current(at - 1, pc, sp)) return at - 1;
    if (trial->stack_count == MOST_STACKS) return -1;
    int position = trial->stack_count++;
    Known *one = &known[position];
    *one = (Known){.pc = pc, .sp = sp, .next = *bucket, .counts_in = position + 1};
    walk_stack(pc, &trial->stacks[position], one->slots);
    /* Libraries move by whole pages from one process to the next. */
    for (int depth = 0; depth < DEPTH; depth++)
        one->place = (one->place ^ trial->stacks[position].frames[depth] % PAGE) * UINT64_C(0x100000001b3);
    one->place >>= 12; /* Small enough for any reader of JSON. */
    for (int earlier = position - 1; earlier >= first_own; earlier--)
        if (known[earlier].place == one->place) one->counts_in = earlier + 1;
    *bucket = position + 1;
    return position;
}

Noted note(enum Kind kind, uintptr_t pc, uintptr_t sp, uintptr_t address, int flags, bool keep) {
    static __thread __attribute__((tls_model("initial-exec"))) Event unrecorded;
    Event *event = &unrecorded;
    int position = find_stack(pc, sp);
    if (position < 0 || trial->event_count == MOST_EVENTS) {
        trial->incomplete = true;
        stop_watching();
        self.counting = false;
        return (Noted){memset(event, 0, sizeof *event), 0};
    }
    Known *one = &known[known[position].counts_in - 1];
    one->repeats = one->last_address == address ? one->repeats + 1 : 1;
    one->last_address = address;
    if (trial->record && keep) {
        bool routine = flags & COUNTER || is_allocator_lock((void *)address);
        if (!routine || one->counts[kind] < RECORDED_VISITS || !one->last_event[kind]) one->last_event[kind] = ++trial->event_count;
        event = &trial->events[one->last_event[kind] - 1];
    }
    *event = (Event){one->place, address, one->counts[kind]++, position, kind, flags | (in_main_heap(address) ? IN_HEAP : 0)};
    return (Noted){event, one->repeats};
}

void stop_if_chosen(const Event *event, bool after) {
    const Stop *stop = &trial->stops[self.role - 1];
    if (!self.counting || !stop->kind || stop->kind != event->kind) return;
    if (stop->place != event->place || stop->nth != event->nth || stop->after != after) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (self.role == FIRST) trial->stopped_at = now.tv_sec * INT64_C(1000000000) + now.tv_nsec, note_first_stop();
    trial->reached[self.role - 1] = true;
    self.counting = false;
    stop_watching();
    pass_turn();
}
