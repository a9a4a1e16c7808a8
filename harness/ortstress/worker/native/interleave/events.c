/* Where a task is: its stack as one number, and how often it has been there. */
#include "interleave.h"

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
    unsigned task;
} Known;

typedef struct {
    uintptr_t pc;
    int depth;
    Stack *stack;
    const uint64_t **slots;
} Walk;

unsigned current_choice, spent_choices;

static Known known[MOST_STACKS];
static uint16_t buckets[BUCKETS];
static uint64_t allocator_locks[MOST_ALLOCATORS];
static int (*backtrace_with)(int (*)(void *, void *), void *);
static uintptr_t (*frame_pc)(void *), (*frame_sp)(void *);

void find_unwinder(void) {
    void *unwinder = dlopen("libgcc_s.so.1", RTLD_NOW); /* ORT needs it too. */
    backtrace_with = dlsym(unwinder, "_Unwind_Backtrace");
    frame_pc = dlsym(unwinder, "_Unwind_GetIP");
    frame_sp = dlsym(unwinder, "_Unwind_GetCFA");
}

void forget_stacks(void) { memset(buckets, 0, sizeof buckets); }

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
    *one = (Known){.pc = pc, .sp = sp, .next = *bucket, .counts_in = position + 1, .task = self.number};
    walk_stack(pc, &trial->stacks[position], one->slots);
    /* Libraries move by whole pages from one process to the next. */
    for (int depth = 0; depth < DEPTH; depth++)
        one->place = (one->place ^ trial->stacks[position].frames[depth] % PAGE) * UINT64_C(0x100000001b3);
    one->place >>= 12; /* Small enough for any reader of JSON. */
    for (int earlier = position - 1; earlier >= 0; earlier--)
        if (known[earlier].place == one->place && known[earlier].task == one->task) one->counts_in = earlier + 1;
    *bucket = position + 1;
    return position;
}

Noted note(enum Kind kind, uintptr_t pc, uintptr_t sp, uintptr_t address, int flags, bool keep) {
    static __thread __attribute__((tls_model("initial-exec"))) Event unrecorded;
    Event *event = &unrecorded;
    int position = find_stack(pc, sp);
    if (position < 0 || trial->event_count == MOST_EVENTS) {
        trial->gaps |= PAST_A_LIMIT;
        stop_watching();
        self.counting = false;
        return (Noted){memset(event, 0, sizeof *event), 0};
    }
    Known *one = &known[known[position].counts_in - 1];
    one->repeats = one->last_address == address ? one->repeats + 1 : 1;
    one->last_address = address;
    if (keep && is_recording()) {
        bool routine = flags & COUNTER || is_allocator_lock((void *)address);
        if (!routine || one->counts[kind] < RECORDED_VISITS || !one->last_event[kind]) one->last_event[kind] = ++trial->event_count;
        event = &trial->events[one->last_event[kind] - 1];
    }
    if (holds(main_heap, address)) flags |= IN_HEAP;
    *event = (Event){one->place, address, one->counts[kind]++, position, flags, kind, .task = self.number};
    return (Noted){event, one->repeats};
}

bool is_allocator_lock(void *lock) {
    for (int at = 0; at < MOST_ALLOCATORS; at++)
        if (allocator_locks[at] == (uintptr_t)lock) return true;
    return false;
}

/* The simulated device calls it too, for its own lock. NULL stands for the innermost that ORT's core holds. */
EXPORT void interleave_note_allocator_lock(void *lock) {
    for (int at = self.nested_count - 1; !lock && at >= 0; at--)
        if (in_ort(self.nested[at].pc)) lock = self.nested[at].lock;
    for (int at = 0; lock && at < MOST_ALLOCATORS; at++) {
        if (allocator_locks[at] && allocator_locks[at] != (uintptr_t)lock) continue;
        allocator_locks[at] = (uintptr_t)lock;
        break;
    }
}

void report_allocator_locks(void) { memcpy(trial->allocator_locks, allocator_locks, sizeof allocator_locks); }

bool is_recording(void) {
    bool in_range = current_choice >= trial->record_from && current_choice < trial->choice_count;
    return trial->record && in_range && trial->choices[current_choice].task == self.number;
}

/* A stop is known by a count, so its task is watched from its start. */
void start_watching(void) {
    enum Kind kind = is_recording() ? trial->record : NOTHING;
    if (kind == OVERLAP && !is_section_watched()) kind = NOTHING;
    self.counting = kind;
    for (unsigned at = current_choice; at < trial->choice_count; at++) {
        const Choice *choice = &trial->choices[at];
        if (choice->task != self.number || !choice->kind || spent_choices >> at & 1) continue;
        self.counting = true;
        if (!kind && choice->kind != LOCK && choice->kind != UNLOCK && choice->kind != WAIT) kind = choice->kind == READ ? READ : WRITE;
    }
    if (trial->gaps & (PAST_A_LIMIT | AFTER_A_FORK)) self.counting = false;
    self.watching = self.counting ? kind : NOTHING;
    self.counting &= kind != OVERLAP;
    if (self.watching) protect();
}

void stop_watching(void) {
    if (!self.watching) return;
    if (self.watching == OVERLAP) end_parallel_section();
    self.watching = NOTHING;
    unprotect();
}
