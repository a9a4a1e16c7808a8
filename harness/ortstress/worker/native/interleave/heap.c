/* What glibc's allocator must do otherwise: keep ORT's arena out of sight, spoil what is freed, and tell of wild sizes. */
#include "interleave.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

/* The arena asks for regions of at least this size. It lends each part to one call at a time, so writes there are no
 * events; the locks around its bookkeeping are. */
enum { ARENA_REGION = 1 << 20, MOST_REGIONS = 4096, MOST_DEFERRED = 1 << 14, MOST_SPOILED = 1 << 16, SPOILED = 0xdb };

static struct {
    _Atomic(void *) start;
    size_t bytes;
} regions[MOST_REGIONS];
static atomic_int regions_used;
static bool arena_is_on;
static void *deferred[MOST_DEFERRED];
static atomic_int deferred_count;
static uint64_t allocator_locks[MOST_ALLOCATORS];

EXPORT void interleave_set_arena(int on) { arena_is_on = on; }

/* Some releases call posix_memalign, and others C++'s aligned `new`. */
static bool is_called_by_ort(uintptr_t caller) {
    Stack stack;
    unwind(caller, &stack);
    return in_ort(stack.frames[in_cpp_runtime(caller)]);
}

static void *new_region(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    for (int at = 0; at < MOST_REGIONS; at++) {
        if (!atomic_compare_exchange_strong(&regions[at].start, &(void *){NULL}, start)) continue;
        regions[at].bytes = bytes;
        while (regions_used <= at) regions_used++;
        return start;
    }
    munmap(start, bytes);
    return NULL;
}

static bool free_region(void *start) {
    for (int at = 0; (uintptr_t)start % PAGE == 0 && at < regions_used; at++) {
        if (regions[at].start != start) continue;
        munmap(start, regions[at].bytes);
        regions[at].start = NULL;
        return true;
    }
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

/* NULL when the block is not the arena's. */
static void *arena_region(size_t alignment, size_t bytes, void *caller) {
    if (bytes < ARENA_REGION || alignment > PAGE || !arena_is_on) return NULL;
    hush();
    void *block = is_called_by_ort((uintptr_t)caller) ? new_region(bytes) : NULL;
    if (block) interleave_note_allocator_lock(NULL);
    unhush();
    return block;
}

/* No shortage explains a request for more than the machine has: it is a size that was read wrongly. */
static void note_refusal(size_t bytes) {
    struct sysinfo machine;
    if (!self.role) return;
    hush();
    if (!sysinfo(&machine) && bytes / machine.mem_unit > machine.totalram + machine.totalswap) trial->impossible_bytes = bytes;
    unhush();
}

EXPORT void *malloc(size_t bytes) {
    void *block = REAL(malloc)(bytes);
    if (!block) note_refusal(bytes);
    return block;
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t bytes) {
    *block = arena_region(alignment, bytes, __builtin_return_address(0));
    int status = *block ? 0 : REAL(posix_memalign)(block, alignment, bytes);
    if (status) note_refusal(bytes);
    return status;
}

EXPORT void *aligned_alloc(size_t alignment, size_t bytes) {
    void *block = arena_region(alignment, bytes, __builtin_return_address(0)) ?: REAL(aligned_alloc)(alignment, bytes);
    if (!block) note_refusal(bytes);
    return block;
}

bool is_allocator_lock(void *lock) {
    for (int at = 0; at < MOST_ALLOCATORS; at++)
        if (allocator_locks[at] == (uintptr_t)lock) return true;
    return false;
}

void report_allocator_locks(void) { memcpy(trial->allocator_locks, allocator_locks, sizeof allocator_locks); }

/* A freed block is overwritten, as its next owner might. One from the main heap is kept back until the trial ends, or
 * the allocator's own writes there would be events, and the call would get it again as if it were private. */
EXPORT void free(void *block) {
    static __thread __attribute__((tls_model("initial-exec"))) bool resolving;
    static void (*real)(void *);
    if (!block || free_region(block) || resolving) return;
    if (!real) resolving = true, real = dlsym(RTLD_NEXT, "free"), resolving = false;
    if (!self.role) return real(block);
    bool old = in_main_heap((uintptr_t)block);
    hush();
    size_t bytes = malloc_usable_size(block);
    memset(block, SPOILED, bytes < MOST_SPOILED ? bytes : MOST_SPOILED);
    int position = old ? deferred_count++ : 0;
    if (old && position < MOST_DEFERRED) deferred[position] = block;
    if (old && self.quiet == 1 && !self.skimming_from && !holds_gil()) close_pages();
    if (!old) real(block);
    unhush();
}

EXPORT void *realloc(void *block, size_t bytes) {
    if (!self.role || !in_main_heap((uintptr_t)block)) return REAL(realloc)(block, bytes);
    void *moved = malloc(bytes);
    size_t had = malloc_usable_size(block);
    if (!moved) return NULL;
    memcpy(moved, block, had < bytes ? had : bytes);
    free(block);
    return moved;
}

void free_deferred(void) {
    for (int at = 0; at < deferred_count && at < MOST_DEFERRED; at++) free(deferred[at]);
    deferred_count = 0;
}
