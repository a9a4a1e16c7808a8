/* What glibc's allocator must do otherwise: keep ORT's arena out of sight, spoil what is freed, and tell of wild sizes. */
#include "interleave.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* The arena asks for regions of at least this size. */
enum { ARENA_REGION = 1 << 20, FENCED_ALIGNMENT = 256, MOST_DEFERRED = 1 << 14, MOST_SPOILED = 1 << 16 };

static bool arena_is_on;
static void *deferred[MOST_DEFERRED];
static atomic_int deferred_count;

EXPORT void interleave_set_arena(int on) { arena_is_on = on; }

/* Some releases call posix_memalign, and others C++'s aligned `new`. */
static bool is_called_by_ort(uintptr_t caller) {
    Stack stack;
    unwind(caller, &stack);
    return in_ort(stack.frames[in_cpp_runtime(caller)]);
}

/* NULL for a block that glibc is to allocate. */
static void *own_block(size_t alignment, size_t bytes, uintptr_t caller) {
    if (self.task && trial->fences && alignment <= FENCED_ALIGNMENT) return fenced_block(bytes);
    if (bytes < ARENA_REGION || alignment > PAGE || !arena_is_on || !is_called_by_ort(caller)) return NULL;
    interleave_note_allocator_lock(NULL);
    return new_arena_region(bytes);
}

/* The allocator's own writes are no events, but the pages that they opened may hold the C library's other statics. */
static void *leave_allocator(void *block, size_t bytes, int opened_before) {
    struct sysinfo machine;
    /* No shortage explains a request for more than the machine has: it is a size that was read wrongly. */
    if (!block && self.task && !sysinfo(&machine) && bytes / machine.mem_unit > machine.totalram + machine.totalswap)
        trial->impossible_bytes = bytes;
    if (self.watching && self.quiet == 1 && !self.skimming_from && pages_opened() > opened_before && !holds_gil()) close_pages();
    unhush();
    return block;
}

static int enter_allocator(void) { return hush(), pages_opened(); }

EXPORT void *malloc(size_t bytes) {
    int opened = enter_allocator();
    return leave_allocator(REAL(malloc)(bytes), bytes, opened);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t bytes) {
    int opened = enter_allocator();
    void *made = own_block(alignment, bytes, RETURN_ADDRESS);
    int status = made ? 0 : REAL(posix_memalign)(&made, alignment, bytes);
    if (leave_allocator(status ? NULL : made, bytes, opened)) *block = made;
    return status;
}

EXPORT void *aligned_alloc(size_t alignment, size_t bytes) {
    int opened = enter_allocator();
    return leave_allocator(own_block(alignment, bytes, RETURN_ADDRESS) ?: REAL(aligned_alloc)(alignment, bytes), bytes, opened);
}

/* A freed block is overwritten, as its next owner might. One from the main heap is kept back until the trial ends, or
 * the allocator's own writes there would be events, and the call would get it again as if it were private. */
EXPORT void free(void *block) {
    static __thread __attribute__((tls_model("initial-exec"))) bool resolving;
    static void (*real)(void *);
    if (!block || free_arena_region(block) || free_fenced_block(block) || resolving) return;
    if (!real) resolving = true, real = dlsym(RTLD_NEXT, "free"), resolving = false;
    if (!self.task) return real(block);
    bool old = holds(main_heap, (uintptr_t)block);
    int opened = enter_allocator();
    size_t bytes = malloc_usable_size(block);
    memset(block, SPOILED, bytes < MOST_SPOILED ? bytes : MOST_SPOILED);
    int position = old ? deferred_count++ : 0;
    if (old && position < MOST_DEFERRED) deferred[position] = block;
    if (!old) real(block);
    leave_allocator(block, 0, opened);
}

EXPORT void *realloc(void *block, size_t bytes) {
    if (!self.task || !holds(main_heap, (uintptr_t)block)) return REAL(realloc)(block, bytes);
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

/* glibc's cache for this thread also holds the small blocks that other threads made and this one freed, as when it closed
 * a session. A new session must get none of those, as only the main heap is watched. */
EXPORT void interleave_drop_foreign_blocks(void) {
    enum { SIZE_STEP = 16, LARGEST_CACHED = 1032, MOST_CACHED = 16 };
    for (size_t bytes = 24; bytes <= LARGEST_CACHED; bytes += SIZE_STEP) {
        void *blocks[MOST_CACHED];
        for (int at = 0; at < MOST_CACHED; at++) blocks[at] = malloc(bytes);
        for (int at = MOST_CACHED; at--;)
            if ((uintptr_t)blocks[at] >= main_heap.start && blocks[at] < sbrk(0)) free(blocks[at]);
    }
}
