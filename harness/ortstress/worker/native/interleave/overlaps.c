/* The words that the pieces of one parallel loop contend for. Tensors are too large to be watched write by write.
 *
 * A helper that runs whenever it can takes every piece of ORT's loop, each by an atomic addition on the caller's stack.
 * A page is copied when a piece first writes to it, and compared when the piece ends. No byte should change in two pieces.
 * Other threads show no pieces, so of their writes the first at each instruction counts as contested. */
#include "interleave.h"

enum { MOST_DIRTY = 1 << 16, SLOTS = 1 << 18, MOST_PLACES = 256, MOST_STEPS = 1 << 14 };
/* After a second or two of watching, a loop that the call comes to again from the same place goes unwatched. Protecting
 * all memory for a loop costs about as much as some faults in each of its pieces. */
enum { FAULTS_BEFORE_SKIPPING = 200000, FAULTS_IN_A_PIECE = 50 };
/* More words from one instruction would show the same race again. */
enum { WORDS_AT_A_PLACE = 2 };

typedef struct {
    uintptr_t page;
    uint32_t slot, piece;
    uint8_t changed[PAGE / 8];
} History;

typedef struct {
    History *history;
    uintptr_t pc;
    uint64_t before[PAGE / 8];
} Dirty;

static Dirty *dirty;
static History *histories;
static uint32_t *slots;
static uint32_t dirty_count, history_count, piece = 1, steps;
static bool in_a_loop, is_skipped;
static struct {
    uintptr_t pc;
    int words;
} places[MOST_PLACES];

void forget_overlaps(void) { memset(places, 0, sizeof places), is_skipped = false; }

void begin_parallel_section(bool is_familiar) {
    is_skipped = is_familiar && trial->faults + trial->parallel_pieces * FAULTS_IN_A_PIECE > FAULTS_BEFORE_SKIPPING;
    if (is_skipped) trial->gaps |= REPEATED_LOOPS;
}

bool is_section_watched(void) { return !is_skipped; }

static void *reserve(size_t bytes) {
    return (void *)KERNEL(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

static void contest(uintptr_t address, uintptr_t pc) {
    int at = 0;
    while (at < MOST_PLACES - 1 && places[at].pc && places[at].pc != pc) at++;
    for (uint32_t known = 0; known < trial->contested_count; known++)
        if (trial->contested[known] == (address & -8)) return;
    places[at].pc = pc;
    if (places[at].words++ >= WORDS_AT_A_PLACE) return;
    if (trial->contested_count < MOST_CONTESTED) trial->contested[trial->contested_count++] = address & -8;
    else trial->gaps |= LONG_LOOPS;
}

static void end_piece(void) {
    for (Dirty *one = dirty; one < dirty + dirty_count; one++) {
        const uint64_t *now = (uint64_t *)one->history->page;
        for (int word = 0; word < PAGE / 8; word++) {
            uint64_t bits = now[word] ^ one->before[word];
            if (!bits) continue;
            /* One bit for each byte that differs. */
            bits |= bits >> 4, bits |= bits >> 2, bits |= bits >> 1;
            uint8_t bytes = (bits & UINT64_C(0x0101010101010101)) * UINT64_C(0x0102040810204080) >> 56;
            if (bytes & one->history->changed[word]) contest((uintptr_t)&now[word], one->pc);
            one->history->changed[word] |= bytes;
        }
    }
    dirty_count = 0, piece++;
}

void end_parallel_section(void) {
    end_piece();
    history_count = steps = 0, in_a_loop = false;
}

/* A slot that points to no history of this section, or to one that points elsewhere, is free. */
static History *history_of(uintptr_t page) {
    for (uint32_t at = page / PAGE % SLOTS;; at = (at + 1) % SLOTS) {
        History *known = &histories[slots[at]];
        if (slots[at] < history_count && known->slot == at) {
            if (known->page == page) return known;
            continue;
        }
        if (history_count == MOST_DIRTY) return NULL;
        histories[slots[at] = history_count++] = (History){page, at};
        return &histories[slots[at]];
    }
}

static void copy_page(uintptr_t page, uintptr_t pc) {
    if (!dirty) dirty = reserve(MOST_DIRTY * sizeof *dirty), histories = reserve(MOST_DIRTY * sizeof *histories);
    if (!slots) slots = reserve(SLOTS * sizeof *slots);
    History *history = (long)dirty < 0 || (long)histories < 0 || (long)slots < 0 ? NULL : history_of(page);
    if (!history) trial->gaps |= LONG_LOOPS;
    if (!history || history->piece == piece) return;
    history->piece = piece;
    dirty[dirty_count].history = history, dirty[dirty_count].pc = pc;
    memcpy(dirty[dirty_count++].before, (void *)page, PAGE);
}

static bool is_on_a_callers_stack(uintptr_t address) {
    for (Task *call = tasks; call < tasks + trial->call_count; call++)
        if (holds((Range){call->stack.start, UP(call->stack.end)}, address)) return true;
    return false;
}

/* Returns whether the page must be closed again after this one write. */
bool note_helpers_write(uintptr_t address, uintptr_t pc) {
    if (in_loader(pc)) return false; /* It sets up a new thread's own storage. */
    bool on_a_stack = is_on_a_callers_stack(address);
    int flags = flags_of_instruction(pc);
    if (on_a_stack && flags & COUNTER && in_ort(pc)) {
        end_piece();
        close_pages();
        trial->parallel_pieces++;
        return in_a_loop = true;
    }
    if (in_a_loop) copy_page(DOWN(address), pc);
    else if (!in_ort(pc) && !in_libc(pc) && !in_cpp_runtime(pc)) contest(address, pc);
    bool is_stepped = on_a_stack || (!in_a_loop && (in_libc(pc) || flags & (SWAP | COUNTER)));
    if (is_stepped && ++steps > MOST_STEPS) trial->gaps |= LONG_LOOPS;
    if (!is_stepped && !in_a_loop && !in_ort(pc)) trial->gaps |= LONG_LOOPS;
    return is_stepped && steps <= MOST_STEPS;
}
