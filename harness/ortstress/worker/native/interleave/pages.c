/* The memory that calls can share, and its protection. */
#include "interleave.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#define DOWN(address) ((uintptr_t)(address) & -(uintptr_t)PAGE)
#define UP(address) DOWN((uintptr_t)(address) + PAGE - 1)

enum { MOST_RANGES = 128, MOST_OPEN = 512 };

/* The first is the main heap. */
static struct {
    uintptr_t start, end;
} ranges[MOST_RANGES];
static int range_count;
static enum Kind protected_from;
static uintptr_t open_pages[MOST_OPEN];
static _Atomic int open_count;

/* Its successor, mallinfo2, is newer than the oldest glibc that this runs on. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

__attribute__((constructor)) static void keep_sessions_in_the_main_heap(void) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_ARENA_MAX, 64);
    ranges[0].start = DOWN(sbrk(0) - mallinfo().arena);
}

/* Call it once ORT is imported. Returns whether malloc is glibc's, on which everything here rests. */
EXPORT int interleave_start(void) {
    find_helpers();
    find_libraries();
    share_progress();
    void *volatile block = malloc(1 << 20);
    bool in_heap = (uintptr_t)block >= ranges[0].start && block < sbrk(0);
    free(block);
    return in_heap;
}

static int add_statics(struct dl_phdr_info *object, size_t size, void *unused) {
    if (is_foreign(object)) return 0;
    const Elf64_Phdr *parts = object->dlpi_phdr, *last = parts + object->dlpi_phnum;
    uintptr_t read_only_end = 0;
    for (const Elf64_Phdr *part = parts; part < last; part++)
        if (part->p_type == PT_GNU_RELRO) read_only_end = DOWN(object->dlpi_addr + part->p_vaddr + part->p_memsz);
    for (const Elf64_Phdr *part = parts; part < last; part++) {
        uintptr_t start = DOWN(object->dlpi_addr + part->p_vaddr), end = UP(object->dlpi_addr + part->p_vaddr + part->p_memsz);
        if (part->p_type != PT_LOAD || (part->p_flags & (PF_W | PF_X)) != PF_W || end <= read_only_end) continue;
        if (range_count == MOST_RANGES) return trial->incomplete = true;
        ranges[range_count].start = start < read_only_end ? read_only_end : start;
        ranges[range_count++].end = end;
    }
    return 0;
}

void find_shared_memory(void) {
    ranges[0].end = UP(sbrk(0));
    range_count = 1;
    dl_iterate_phdr(add_statics, NULL);
}

bool in_main_heap(uintptr_t address) { return address >= ranges[0].start && address < ranges[0].end; }

bool is_shared(uintptr_t address) {
    for (int at = 0; at < range_count; at++)
        if (address >= ranges[at].start && address < ranges[at].end) return true;
    return false;
}

static void set_all(int protection) {
    for (int at = 0; at < range_count; at++) mprotect((void *)ranges[at].start, ranges[at].end - ranges[at].start, protection);
}

/* For writes, all of it. For reads, only the pages that hold a word which some call writes. */
void protect(void) {
    protected_from = self.watching;
    open_count = 0;
    if (protected_from == WRITE) set_all(PROT_READ);
    uintptr_t done = 0;
    for (uint32_t at = 0; protected_from == READ && at < trial->word_count; at++) {
        uintptr_t page = DOWN(trial->words[at]);
        if (page != done && is_shared(page)) mprotect((void *)(done = page), PAGE, PROT_NONE);
    }
}

void unprotect(void) {
    if (protected_from) set_all(PROT_READ | PROT_WRITE);
    protected_from = NOTHING;
}

/* Any thread may call it. */
void open_page(uintptr_t address) {
    mprotect((void *)DOWN(address), PAGE, PROT_READ | PROT_WRITE);
    int position = open_count++;
    if (position < MOST_OPEN) open_pages[position] = DOWN(address);
}

void close_pages(void) {
    int count = open_count;
    if (!self.watching || !count) return;
    if (count > MOST_OPEN) return protect();
    open_count = 0;
    while (count--) mprotect((void *)open_pages[count], PAGE, protected_from == READ ? PROT_NONE : PROT_READ);
}
