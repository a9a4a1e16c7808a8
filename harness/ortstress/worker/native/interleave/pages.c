/* Protecting pages, so that an access to them faults. */
#include "interleave.h"

enum { MOST_RANGES = 1024, MOST_OPEN = 512 };

static Range shared[MOST_RANGES], lent[MOST_RANGES];
static int shared_count, lent_count;
static enum Kind protected_from;
/* Only the pages that hold the trial's words are protected. */
static bool by_words;
static uintptr_t open_pages[MOST_OPEN];
static atomic_int open_count;

void survey_memory(void) { shared_count = find_shared_memory(shared, MOST_RANGES), lent_count = 0; }

/* The subject has unmapped it, or given it rights of its own choosing. Call it while nothing is protected. */
void forget_range(uintptr_t start, size_t bytes) {
    uintptr_t end = UP(start + bytes);
    for (int at = shared_count - 1; at >= 0; at--) {
        Range one = shared[at];
        if (one.start >= end || one.end <= start) continue;
        shared[at].end = start > one.start ? start : one.start;
        if (end >= one.end) continue;
        if (shared_count < MOST_RANGES) shared[shared_count++] = (Range){end, one.end};
        else trial->gaps |= PAST_A_LIMIT;
    }
}

static bool is_in(const Range *ranges, int count, uintptr_t address) {
    while (count--)
        if (holds(ranges[count], address)) return true;
    return false;
}

bool is_shared(uintptr_t address) { return is_in(shared, shared_count, address); }
bool is_protected_by_us(uintptr_t address) { return is_shared(address) || is_in(lent, lent_count, address); }

bool has_watched_word(uintptr_t address, size_t bytes) {
    uint32_t low = 0, high = trial->word_count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (trial->words[middle] < (address & -8)) low = middle + 1;
        else high = middle;
    }
    return low < trial->word_count && trial->words[low] < address + bytes;
}

static void set(Range range, int protection) { KERNEL(SYS_mprotect, range.start, range.end - range.start, protection); }

static void set_all(int protection) {
    /* A helper's own heap holds its scratch memory, which no other task knows of. */
    for (int at = 0; !by_words && at < shared_count; at++)
        if (!(protected_from == OVERLAP && shared[at].start >> HEAP_BITS == self.task->heap >> HEAP_BITS)) set(shared[at], protection);
    for (int at = 0; !by_words && at < lent_count; at++) set(lent[at], protection);
    uintptr_t done = 0;
    for (uint32_t at = 0; by_words && at < trial->word_count; at++) {
        uintptr_t page = DOWN(trial->words[at]);
        if (page != done && is_protected_by_us(page)) set((Range){done = page, page + PAGE}, protection);
    }
}

static int closed(void) { return protected_from == READ ? PROT_NONE : PROT_READ; }

void protect(void) {
    protected_from = self.watching;
    by_words = protected_from == READ || (protected_from == WRITE && is_helper());
    lent_count = is_helper() ? find_lent_memory(lent, MOST_RANGES) : 0;
    open_count = 0;
    set_all(closed());
}

void unprotect(void) {
    if (protected_from) set_all(PROT_READ | PROT_WRITE);
    protected_from = NOTHING;
}

/* Any thread may call it. */
void open_page(uintptr_t address) {
    set((Range){DOWN(address), DOWN(address) + PAGE}, PROT_READ | PROT_WRITE);
    int position = open_count++;
    trial->faults++;
    if (position < MOST_OPEN) open_pages[position] = DOWN(address);
}

int pages_opened(void) { return open_count; }

void close_last_page(void) {
    if (!open_count || open_count > MOST_OPEN) return close_pages();
    uintptr_t page = open_pages[--open_count];
    set((Range){page, page + PAGE}, closed());
}

void close_pages(void) {
    int count = open_count;
    if (!self.watching || !protected_from || !count) return;
    open_count = 0;
    if (count > MOST_OPEN) return set_all(closed());
    while (count--) set((Range){open_pages[count], open_pages[count] + PAGE}, closed());
}
