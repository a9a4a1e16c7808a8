/* Each tensor on pages of its own, which are never used again. A call that touches one after freeing it, or runs past
 * its end, crashes; and one that reads it before writing it reads nonsense. */
#include "interleave.h"

/* ORT's arena rounds every size up to this, so a kernel may count on it. */
enum { ROUNDING = 256 };
static const size_t RESERVED = (size_t)1 << 40;

static uintptr_t first;
static _Atomic uintptr_t next;

void *fenced_block(size_t bytes) {
    long reserved = first ?: KERNEL(SYS_mmap, NULL, RESERVED, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (reserved < 0) return NULL;
    if (!first) next = first = reserved;
    size_t rounded = (bytes + ROUNDING - 1) & -(size_t)ROUNDING, length = UP(rounded + sizeof length);
    uintptr_t start = atomic_fetch_add(&next, length + PAGE);
    if (start + length > first + RESERVED || KERNEL(SYS_mprotect, start, length, PROT_READ | PROT_WRITE)) return NULL;
    size_t *block = (size_t *)(start + length - rounded);
    block[-1] = length;
    return memset(block, SPOILED, rounded);
}

bool free_fenced_block(void *block) {
    if (!first || (uintptr_t)block - first >= RESERVED) return false;
    size_t *length = (size_t *)block - 1;
    KERNEL(SYS_mmap, DOWN(length), *length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
    return true;
}
