/* The memory that outlives a call, and the memory that a call shares only with its helpers. */
#include "interleave.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_MAPPINGS = 4096, MOST_LIBRARIES = 512 };

typedef struct {
    _Atomic uintptr_t start[MOST_MAPPINGS], end[MOST_MAPPINGS];
    atomic_int used;
} Table;

Range main_heap;
/* The arena lends each part of a region to one call at a time, so a call's writes there are no events. */
static Table arena_regions, subjects_mappings;
static Range statics[MOST_LIBRARIES];
static int static_count;
static bool is_overfull;

/* Its successor, mallinfo2, is newer than the oldest glibc that this runs on. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

__attribute__((constructor)) static void keep_sessions_in_the_main_heap(void) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_ARENA_MAX, MOST_TASKS);
    main_heap.start = DOWN(sbrk(0) - mallinfo().arena);
}

static bool add(Table *table, uintptr_t start, size_t bytes) {
    for (int at = 0; at < MOST_MAPPINGS; at++) {
        if (!atomic_compare_exchange_strong(&table->start[at], &(uintptr_t){0}, start)) continue;
        table->end[at] = UP(start + bytes);
        while (table->used <= at) table->used++;
        return true;
    }
    return false;
}

/* A word that one copy of the process saw contested is looked for in the next, so a region must have one address in
 * both. The kernel's own choice moves with all that Python has mapped meanwhile. It never comes down this far. */
static uintptr_t after_the_last_region(void) {
    const uintptr_t lowest = UINT64_C(1) << 45, highest = UINT64_C(1) << 46;
    uintptr_t address = lowest;
    for (int at = 0; at < arena_regions.used; at++)
        if (arena_regions.end[at] >= address && arena_regions.end[at] < highest) address = arena_regions.end[at] + PAGE;
    return address;
}

void *new_arena_region(size_t bytes) {
    long start = KERNEL(SYS_mmap, after_the_last_region(), bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (start < 0) return NULL;
    if (add(&arena_regions, start, bytes)) return (void *)start;
    KERNEL(SYS_munmap, start, bytes);
    return NULL;
}

bool free_arena_region(void *start) {
    for (int at = 0; (uintptr_t)start % PAGE == 0 && at < arena_regions.used; at++) {
        if (arena_regions.start[at] != (uintptr_t)start) continue;
        KERNEL(SYS_munmap, start, arena_regions.end[at] - (uintptr_t)start);
        arena_regions.end[at] = arena_regions.start[at] = 0;
        return true;
    }
    return false;
}

static void forget_mapping(void *address, size_t bytes) {
    Range gone = {(uintptr_t)address, UP((uintptr_t)address + bytes)};
    for (int at = 0; at < subjects_mappings.used; at++) {
        Range one = {subjects_mappings.start[at], subjects_mappings.end[at]};
        if (!one.start || one.start >= gone.end || one.end <= gone.start) continue;
        subjects_mappings.end[at] = subjects_mappings.start[at] = 0;
        if (one.start < gone.start) is_overfull |= !add(&subjects_mappings, one.start, gone.start - one.start);
        if (one.end > gone.end) is_overfull |= !add(&subjects_mappings, gone.end, one.end - gone.end);
    }
}

static void *noted(void *address, size_t bytes, uintptr_t caller) {
    Dl_info found;
    if (address == MAP_FAILED || !has_started() || in_python(caller)) return address;
    hush();
    forget_mapping(address, bytes);
    if (!dladdr((void *)caller, &found) || !is_foreign(found.dli_fname, (uintptr_t)found.dli_fbase))
        is_overfull |= !add(&subjects_mappings, (uintptr_t)address, bytes);
    unhush();
    return address;
}

EXPORT void *mmap(void *wanted, size_t bytes, int protection, int flags, int file, off_t offset) {
    void *address = (void *)syscall(SYS_mmap, wanted, bytes, protection, flags, file, offset);
    return flags & MAP_STACK ? address : noted(address, bytes, RETURN_ADDRESS);
}
EXPORT __typeof__(mmap) mmap64 __attribute__((alias("mmap")));

EXPORT int munmap(void *address, size_t bytes) {
    forget_mapping(address, bytes);
    return syscall(SYS_munmap, address, bytes);
}

EXPORT void *mremap(void *address, size_t had, size_t bytes, int flags, ...) {
    va_list more;
    va_start(more, flags);
    void *moved = (void *)syscall(SYS_mremap, address, had, bytes, flags, flags & MREMAP_FIXED ? va_arg(more, void *) : NULL);
    va_end(more);
    if (moved != MAP_FAILED) forget_mapping(address, had);
    return noted(moved, bytes, RETURN_ADDRESS);
}

static int add_statics(struct dl_phdr_info *object, size_t size, void *unused) {
    if (is_foreign(object->dlpi_name, object->dlpi_addr)) return 0;
    for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        uintptr_t start = object->dlpi_addr + part->p_vaddr;
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
        if (static_count == MOST_LIBRARIES) return is_overfull = true;
        statics[static_count++] = (Range){DOWN(start), UP(start + part->p_memsz)};
    }
    return 0;
}

/* It takes a lock of the loader's, which a helper may hold when it is taken into a trial. */
void find_statics(void) {
    static_count = 0;
    dl_iterate_phdr(add_statics, NULL);
}

static Range heap_around(uintptr_t block) {
    uintptr_t start = block >> HEAP_BITS << HEAP_BITS;
    /* A thread's heap begins with its arena, the heap before it, and its size. */
    return !block || holds(main_heap, block) ? (Range){0} : (Range){start, start + ((size_t *)start)[2]};
}

typedef struct {
    Range *found;
    int count, room;
} List;

static void add_part(List *list, Range one, Range within) {
    Range part = {one.start > within.start ? one.start : within.start, one.end < within.end ? one.end : within.end};
    if (part.start >= part.end) return;
    if (list->count && list->found[list->count - 1].end == part.start) list->found[list->count - 1].end = part.end;
    else if (list->count < list->room) list->found[list->count++] = part;
    else is_overfull = true;
}

static void add_shared_parts(List *list, Range writable) {
    add_part(list, main_heap, writable);
    for (int at = 0; at < static_count; at++) add_part(list, statics[at], writable);
    for (int at = 0; at < subjects_mappings.used; at++)
        if (subjects_mappings.start[at]) add_part(list, (Range){subjects_mappings.start[at], subjects_mappings.end[at]}, writable);
    for (Task *helper = tasks + trial->call_count; helper->state; helper++) add_part(list, heap_around(helper->heap), writable);
}

/* Only what can be written and not run: protecting a page of generated code would take its rights away. */
int find_shared_memory(Range *found, int room) {
    List list = {found, 0, room};
    main_heap.end = UP(sbrk(0));
    char text[4 * PAGE];
    long file = KERNEL(SYS_open, "/proc/self/maps", O_RDONLY), kept = 0, got;
    while ((got = KERNEL(SYS_read, file, text + kept, sizeof text - kept)) > 0) {
        char *line = text, *end, *rest;
        for (kept += got; (end = memchr(line, '\n', text + kept - line)); line = end + 1) {
            uintptr_t start = strtoul(line, &rest, 16), stop = strtoul(rest + 1, &rest, 16);
            if (!memcmp(rest, " rw-", 4)) add_shared_parts(&list, (Range){start, stop});
        }
        memmove(text, line, kept -= line - text);
    }
    KERNEL(SYS_close, file);
    if (is_overfull || file < 0) trial->gaps |= PAST_A_LIMIT;
    return list.count;
}

/* The calls' stacks and heaps, and their tensors. */
int find_lent_memory(Range *found, int room) {
    List list = {found, 0, room};
    Range everything = {0, UINTPTR_MAX};
    for (Task *call = tasks; call < tasks + trial->call_count; call++) {
        if (call->state == ENDED) continue;
        if (call->state != IN_THE_KERNEL) add_part(&list, (Range){UP(call->stack.start), UP(call->stack.end)}, everything);
        add_part(&list, heap_around(call->heap), everything);
    }
    for (int at = 0; at < arena_regions.used; at++)
        if (arena_regions.start[at]) add_part(&list, (Range){arena_regions.start[at], arena_regions.end[at]}, everything);
    return list.count;
}
