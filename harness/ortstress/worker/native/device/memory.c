/* Device and pinned memory, and what each stretch of it holds. No address is used twice, so all reuse is ORT's own. */
#include "device.h"

#include <sys/mman.h>

/* Far from what the loader and malloc use, so that a word in this range is a pointer and hardly ever data. */
#define FIRST_ADDRESS UINT64_C(0x3d0000000000)
#define ADDRESS_SPACE (UINT64_C(1) << 42)
#define CAPACITY (UINT64_C(40) << 30)
enum { PAGE = 4096 };

static uintptr_t bottom, top, limit;
static size_t used[MOST_DEVICES];
/* By address. */
static LIST(Allocation *) allocations;

/* Only the pages that an upload fills are ever touched. Under a limit on address space, less must do. */
void reserve_memory(void) {
    for (size_t bytes = ADDRESS_SPACE; bytes && !bottom; bytes /= 2) {
        void *start = mmap((void *)FIRST_ADDRESS, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start != MAP_FAILED) bottom = top = (uintptr_t)start, limit = bottom + bytes;
    }
}

bool is_device_address(uintptr_t address) { return address - bottom < top - bottom; }

/* With a page to spare, for pointers just past the end. */
static size_t padded(size_t bytes) { return (bytes + 2 * PAGE - 1) & -(size_t)PAGE; }

static size_t count_up_to(uintptr_t address) {
    size_t low = 0, high = allocations.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (allocations.items[middle]->start <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

Allocation *allocation_at(uintptr_t address) {
    size_t count = count_up_to(address);
    Allocation *one = count ? allocations.items[count - 1] : NULL;
    if (!one) return NULL;
    return address < (is_device_address(one->start) ? one->start + padded(one->end - one->start) : one->end) ? one : NULL;
}

static void enter(uintptr_t start, size_t bytes, bool is_pinned) {
    Allocation *one = pool_take(sizeof *one);
    *one = (Allocation){start, start + bytes, self.device, is_pinned, self.call};
    size_t position = count_up_to(start);
    PUSH(allocations, one);
    memmove(allocations.items + position + 1, allocations.items + position, (allocations.count - 1 - position) * sizeof one);
    allocations.items[position] = one;
}

size_t memory_left(size_t *total) { return (*total = CAPACITY) - used[self.device]; }

uintptr_t allocate(size_t bytes, bool is_pinned) {
    if (bytes > CAPACITY - used[self.device] || padded(bytes) > limit - top) return 0;
    enter(top, bytes, is_pinned);
    used[self.device] += is_pinned ? 0 : bytes;
    top += padded(bytes);
    return top - padded(bytes);
}

void register_host_memory(uintptr_t start, size_t bytes) { enter(start, bytes, true); }

bool release(uintptr_t start) {
    Allocation *one = allocation_at(start);
    if (!one || one->start != start) return false;
    bool was_touched = one->is_pinned;
    EACH(content, one->contents) was_touched |= content->substance != COMPUTED;
    if (was_touched && is_device_address(start)) madvise((void *)start, padded(one->end - start), MADV_DONTNEED);
    used[one->device] -= one->is_pinned ? 0 : one->end - start;
    size_t after = count_up_to(start);
    memmove(allocations.items + after - 1, allocations.items + after, (allocations.count-- - after) * sizeof one);
    pool_return(one->contents.items);
    pool_return(one);
    return true;
}

Content *content_from(Allocation *allocation, uintptr_t address) {
    size_t low = 0, high = allocation->contents.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (allocation->contents.items[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return allocation->contents.items + low;
}

static Content *end_of(Allocation *allocation) { return allocation->contents.items + allocation->contents.count; }

Content *content_at(Allocation *allocation, uintptr_t address) {
    Content *content = content_from(allocation, address);
    return content != end_of(allocation) && content->start <= address ? content : NULL;
}

void set_content(Allocation *allocation, Content fresh) {
    if (fresh.start >= fresh.end) return;
    allocation->contents.items = pool_grow(allocation->contents.items, (allocation->contents.count + 2) * sizeof fresh);
    Content *first = content_from(allocation, fresh.start), *after = first, *end = end_of(allocation), replacing[3];
    while (after != end && after->start < fresh.end) after++;
    size_t count = 0;
    if (first != after && first->start < fresh.start) replacing[count] = *first, replacing[count++].end = fresh.start;
    replacing[count++] = fresh;
    if (first != after && after[-1].end > fresh.end) {
        replacing[count] = after[-1], replacing[count].offset += fresh.end - after[-1].start;
        replacing[count++].start = fresh.end;
    }
    memmove(first + count, after, (end - after) * sizeof fresh);
    memcpy(first, replacing, count * sizeof fresh);
    allocation->contents.count += count - (after - first);
}

size_t bytes_held(Allocation *allocation, uintptr_t start, size_t most) {
    uintptr_t reached = start;
    for (Content *one = content_from(allocation, start); one != end_of(allocation) && one->start <= reached; one++)
        if ((reached = one->end) - start >= most) return most;
    return reached - start;
}

uint64_t mix_contents(uint64_t digest, Allocation *allocation, uintptr_t start, size_t bytes) {
    if (!bytes) return digest;
    for (Content *one = content_from(allocation, start); one != end_of(allocation) && one->start < start + bytes; one++)
        digest = mix(mix(digest, one->tag), one->offset + start - one->start);
    return digest;
}
