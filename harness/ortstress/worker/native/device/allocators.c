/* CUDA's ways of getting and freeing memory. */
#include "device.h"

#include <dlfcn.h>

enum { UNREGISTERED, HOST_MEMORY, DEVICE_MEMORY };

typedef struct {
    int type, device;
    uintptr_t on_device, on_host;
} PointerAttributes;

static int allocate_into(uintptr_t *start, size_t bytes, bool is_pinned) {
    *start = bytes ? allocate(bytes, is_pinned) : 0;
    return *start || !bytes ? 0 : refuse(OUT_OF_MEMORY, "%zu bytes are asked for", bytes);
}

/* The provider's allocator is called by ORT's arena, under the arena's lock. An operator's own lock must not pass for it. */
static void note_arena(void *caller) {
    Dl_info found;
    if (interleave_note_allocator_lock && dladdr(caller, &found) && strstr(found.dli_fname, "/libonnxruntime_providers_cuda.so"))
        interleave_note_allocator_lock(NULL);
}

EXPORT int cudaMalloc(uintptr_t *start, size_t bytes) {
    note_arena(__builtin_return_address(0));
    LOCKED;
    return refuse_in_capture(NULL, "cudaMalloc") ?: allocate_into(start, bytes, false);
}

EXPORT int cudaMallocHost(uintptr_t *start, size_t bytes) {
    note_arena(__builtin_return_address(0));
    LOCKED;
    return refuse_in_capture(NULL, "cudaMallocHost") ?: allocate_into(start, bytes, true);
}

EXPORT int cudaHostAlloc(uintptr_t *start, size_t bytes, unsigned flags) { return cudaMallocHost(start, bytes); }

static int release_or_refuse(uintptr_t start) { return release(start) ? 0 : refuse(INVALID_VALUE, "the memory was freed already, or never allocated"); }

/* It first waits for the device that has the memory. */
EXPORT int cudaFree(uintptr_t start) {
    STEP;
    if (!start) return 0;
    Allocation *allocation = allocation_at(start);
    int current = self.device;
    self.device = allocation ? allocation->device : current;
    int status = wait_for_device();
    self.device = current;
    return status ?: release_or_refuse(start);
}

EXPORT int cudaFreeHost(uintptr_t start) { return cudaFree(start); }
EXPORT int cudaHostUnregister(uintptr_t start) { return cudaFree(start); }

EXPORT int cudaHostRegister(uintptr_t start, size_t bytes, unsigned flags) {
    LOCKED;
    register_host_memory(start, bytes);
    return 0;
}

EXPORT int cudaHostGetDevicePointer(uintptr_t *on_device, uintptr_t on_host, unsigned flags) { return *on_device = on_host, 0; }

/* To allocate or free on a stream is to write all of the memory there. No other stream may use it without an order. */
static int claim(const char *name, uintptr_t start, Handle handle) {
    Stream *stream = stream_of(handle);
    Allocation *allocation = allocation_at(start);
    if (!stream) return self.last_error;
    if (stream->capture) report_unmodelled("an allocation in a CUDA graph");
    if (!allocation || stream->capture) return 0;
    order_begin_work(&order, stream->number);
    check_order(stream, (Access){start, allocation->end, allocation->end, true, .origin = {name, 0, self.steps, self.sender, self.place}}, allocation);
    return 0;
}

EXPORT int cudaMallocAsync(uintptr_t *start, size_t bytes, Handle stream) {
    STEP;
    return allocate_into(start, bytes, false) ?: claim("cudaMallocAsync", *start, stream);
}

EXPORT int cudaMallocFromPoolAsync(uintptr_t *start, size_t bytes, Handle pool, Handle stream) { return cudaMallocAsync(start, bytes, stream); }

EXPORT int cudaFreeAsync(uintptr_t start, Handle stream) {
    STEP;
    if (!start) return 0;
    return claim("cudaFreeAsync", start, stream) ?: stream_of(stream)->capture ? 0 : release_or_refuse(start);
}

EXPORT int cudaMemPoolCreate(Handle *pool, const void *properties) { return *pool = 1, 0; }
EXPORT int cudaMemPoolDestroy(Handle pool) { return 0; }
EXPORT int cudaMemPoolSetAttribute(Handle pool, int attribute, void *value) { return 0; }
EXPORT int cudaMemPoolTrimTo(Handle pool, size_t bytes) { return 0; }

EXPORT int cudaMemPoolGetAttribute(Handle pool, int attribute, void *value) {
    enum { FIRST_SIZE = 4 };
    memset(value, 0, attribute >= FIRST_SIZE ? sizeof(uint64_t) : sizeof(int));
    return 0;
}

EXPORT int cudaMemGetInfo(size_t *left, size_t *total) {
    LOCKED;
    *left = memory_left(total);
    return 0;
}

EXPORT int cuMemGetInfo_v2(size_t *left, size_t *total) { return cudaMemGetInfo(left, total); }
EXPORT int cuDeviceTotalMem_v2(size_t *total, int device) { return cudaMemGetInfo(&(size_t){0}, total); }

EXPORT int cudaPointerGetAttributes(PointerAttributes *attributes, uintptr_t address) {
    LOCKED;
    Allocation *one = allocation_at(address);
    *attributes = (PointerAttributes){UNREGISTERED, -1, 0, address};
    if (one) *attributes = (PointerAttributes){one->is_pinned ? HOST_MEMORY : DEVICE_MEMORY, one->device, address, one->is_pinned ? address : 0};
    return 0;
}
