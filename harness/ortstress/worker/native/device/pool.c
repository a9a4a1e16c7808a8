#define _GNU_SOURCE
#include "pool.h"

#include <stdlib.h>
#include <sys/mman.h>

/* A block is a power of two in size, and its header says which. */
enum { HEADER = 16, SMALLEST = 5, SLAB = 1 << 20 };

static void *returned[64];
static char *slab;
static size_t slab_left;

static size_t *size_class_of(void *block) { return (size_t *)((char *)block - HEADER); }

static char *mapped(size_t bytes) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) abort();
    return start;
}

static char *carved(size_t bytes) {
    if (bytes >= SLAB) return mapped(bytes);
    if (slab_left < bytes) slab = mapped(slab_left = SLAB);
    slab_left -= bytes;
    return slab + slab_left;
}

void *pool_take(size_t bytes) {
    size_t size_class = SMALLEST;
    while (((size_t)1 << size_class) < bytes + HEADER) size_class++;
    void *block = returned[size_class];
    if (block) {
        returned[size_class] = *(void **)block;
        return memset(block, 0, ((size_t)1 << size_class) - HEADER);
    }
    block = carved((size_t)1 << size_class) + HEADER;
    *size_class_of(block) = size_class;
    return block;
}

void pool_return(void *block) {
    if (!block) return;
    *(void **)block = returned[*size_class_of(block)];
    returned[*size_class_of(block)] = block;
}

void *pool_grow(void *block, size_t bytes) {
    size_t room = block ? ((size_t)1 << *size_class_of(block)) - HEADER : 0;
    if (bytes <= room) return block;
    void *larger = pool_take(bytes);
    if (block) memcpy(larger, block, room);
    pool_return(block);
    return larger;
}
