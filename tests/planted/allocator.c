/* Another allocator, as jemalloc or tcmalloc is one: its memory lies outside glibc's heap. It never reuses any. */
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

static const size_t ROOM = (size_t)16 << 30;
static char *start;
static atomic_size_t used;

void *memalign(size_t alignment, size_t bytes) {
    if (!start) start = mmap(NULL, ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes > ROOM) return NULL;
    alignment = alignment < 16 ? 16 : alignment;
    size_t taken = bytes + 2 * alignment, at = atomic_fetch_add(&used, taken);
    if (at + taken > ROOM) return NULL;
    size_t *block = (size_t *)(((uintptr_t)start + at + 2 * alignment) & -alignment);
    block[-1] = bytes;
    return block;
}

size_t malloc_usable_size(void *block) { return block ? ((size_t *)block)[-1] : 0; }
void *malloc(size_t bytes) { return memalign(16, bytes); }
void *calloc(size_t count, size_t bytes) { return memalign(16, count * bytes); }
void *aligned_alloc(size_t alignment, size_t bytes) { return memalign(alignment, bytes); }
int posix_memalign(void **block, size_t alignment, size_t bytes) { return (*block = memalign(alignment, bytes)) ? 0 : 12; }
void free(void *block) {}

void *realloc(void *block, size_t bytes) {
    size_t had = malloc_usable_size(block);
    void *moved = memalign(16, bytes);
    return moved && block ? memcpy(moved, block, had < bytes ? had : bytes) : moved;
}

/* C++'s new and delete, which such allocators take over too. */
void *_Znwm(size_t bytes) { return memalign(16, bytes); }
void _ZdlPv(void *block) {}
void _ZdlPvm(void *block, size_t bytes) {}
