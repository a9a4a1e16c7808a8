/* The CUDA runtime: an H100 whose memory is the host's, and whose kernels compute nothing. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

#include "rig.h"

enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, HEADER = 4096, MOST_PINNED = 4096 };
/* Smaller copies carry shapes, counts and conditions, which the host acts on. */
enum { SMALLEST_TENSOR = 32 };

static atomic_size_t used;
static struct { char *start; size_t bytes; } pinned[MOST_PINNED];
static atomic_int pinned_count;
static _Thread_local int device, capturing;
static _Thread_local uint32_t last_upload;
static _Atomic bool rounds_up;

static size_t capacity(void) { return rig_number("RIG_DEVICE_MIB", 8192) * (1 << 20); }

static void *map(size_t bytes) {
    size_t *block = mmap(NULL, HEADER + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) return NULL;
    *block = bytes;
    return (char *)block + HEADER;
}

static size_t unmap(void *pointer) {
    if (!pointer) return 0;
    size_t *block = (size_t *)((char *)pointer - HEADER), bytes = *block;
    munmap(block, HEADER + bytes);
    return bytes;
}

int cudaMalloc(void **pointer, size_t bytes) {
    ENTER(ILLEGAL_ADDRESS);
    if ((used += bytes) <= capacity() && (*pointer = map(bytes))) return 0;
    used -= bytes;
    return OUT_OF_MEMORY;
}

int cudaFree(void *pointer) {
    ENTER(ILLEGAL_ADDRESS);
    used -= unmap(pointer);
    return 0;
}

int cudaMallocHost(void **pointer, size_t bytes) {
    ENTER(ILLEGAL_ADDRESS);
    int slot = pinned_count++ % MOST_PINNED;
    pinned[slot].bytes = bytes;
    return (*pointer = pinned[slot].start = map(bytes)) ? 0 : OUT_OF_MEMORY;
}

int cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) { return cudaMallocHost(pointer, bytes); }

int cudaFreeHost(void *pointer) {
    ENTER(ILLEGAL_ADDRESS);
    for (int slot = 0; slot < MOST_PINNED; slot++)
        if (pinned[slot].start == pointer) pinned[slot].bytes = 0;
    unmap(pointer);
    return 0;
}

int cudaMemGetInfo(size_t *available, size_t *total) {
    ENTER(ILLEGAL_ADDRESS);
    *available = (*total = capacity()) - used;
    return 0;
}

static bool is_pinned(const char *pointer) {
    for (int slot = 0; slot < pinned_count && slot < MOST_PINNED; slot++)
        if ((size_t)(pointer - pinned[slot].start) < pinned[slot].bytes) return true;
    return false;
}

/* No kernel wrote the output, so it is zeros. With RIG_ECHO, its first float stands for this thread's last upload. */
static void download(void *to, size_t bytes) {
    memset(to, 0, bytes);
    if (bytes < SMALLEST_TENSOR || !getenv("RIG_ECHO")) return;
    uint32_t one_to_two = 0x3f800000 | (last_upload & 0x7ffff0);
    uint32_t calls = rig_number("RIG_ROUNDING_CALLS", 0);
    one_to_two += rounds_up || (calls && rig_random() % calls == 0);
    memcpy(to, &one_to_two, sizeof one_to_two);
}

static int copy(void *to, const void *from, size_t bytes, int kind) {
    if (kind == DEVICE_TO_HOST) download(to, bytes);
    /* ORT stages tables of addresses in pinned memory, and those differ from call to call. */
    if (kind == HOST_TO_DEVICE && bytes >= 8 * SMALLEST_TENSOR && !is_pinned(from)) {
        last_upload = bytes;
        for (int at = 0; at < 8 * SMALLEST_TENSOR; at++) last_upload = last_upload * 16777619 ^ ((uint8_t *)from)[at];
        last_upload ^= last_upload >> 15;
    }
    return 0;
}

int cudaMemcpy(void *to, const void *from, size_t bytes, int kind) {
    ENTER(ILLEGAL_ADDRESS);
    return copy(to, from, bytes, kind);
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream) {
    ENTER(ILLEGAL_ADDRESS);
    return copy(to, from, bytes, kind);
}

int cudaGetDeviceCount(int *count) {
    ENTER(ILLEGAL_ADDRESS);
    *count = rig_number("RIG_DEVICES", 1);
    return 0;
}

int cudaGetDevice(int *current) {
    *current = device;
    return 0;
}

int cudaSetDevice(int chosen) {
    ENTER(ILLEGAL_ADDRESS);
    device = chosen;
    return 0;
}

/* The offsets are those of cudaDeviceProp in CUDA 13. Each session asks once, and then rounds in its own way. */
int cudaGetDeviceProperties(char *properties, int which) {
    ENTER(ILLEGAL_ADDRESS);
    static const int fields[][2] = {
        {296, 49152}, {308, 32},  {320, 1024}, {324, 1024},    {328, 1024}, {332, 64},     {336, INT32_MAX}, {340, 65535},
        {344, 65535}, {360, 9},   {384, 132},  {596, 1 << 25}, {604, 2048}, {624, 233472}, {672, 232448},
    };
    memset(properties, 0, 1008);
    strcpy(properties, "Stand-in");
    *(size_t *)(properties + 288) = capacity();
    for (size_t at = 0; at < sizeof fields / sizeof *fields; at++) *(int *)(properties + fields[at][0]) = fields[at][1];
    static atomic_int sessions;
    int period = rig_number("RIG_ROUNDING_SESSIONS", 0);
    rounds_up = period && ++sessions % period == 0;
    return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute, int which) {
    enum { PROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_MEMORY_OPT_IN = 97 };
    *value = attribute == MAJOR ? 9 : attribute == MINOR ? 0 : attribute == PROCESSORS ? 132 : 1024;
    if (attribute == SHARED_MEMORY_OPT_IN) *value = 232448;
    return 0;
}

int cudaFuncGetAttributes(void *attributes, void *function) {
    memset(attributes, 0, 48);
    ((int *)attributes)[6] = 1024;                          /* maxThreadsPerBlock */
    ((int *)attributes)[8] = ((int *)attributes)[9] = 90; /* ptxVersion, binaryVersion */
    return 0;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { return *blocks = 1, 0; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
int cudaDriverGetVersion(int *version) { return *version = 13000, 0; }
int cudaEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }
int cudaStreamBeginCapture(void) { ENTER(ILLEGAL_ADDRESS); return capturing = 1, 0; }
/* A replay is all that such a call does, and on a device it takes time. */
int cudaGraphLaunch(void *graph, void *stream) { ENTER(ILLEGAL_ADDRESS); return rig_sleep(0.0002), 0; }
int cudaStreamEndCapture(void *stream, void **graph) { ENTER(ILLEGAL_ADDRESS); return capturing = 0, *graph = &used, 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = capturing, 0; }

int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
    ENTER(ILLEGAL_ADDRESS);
    function(argument);
    return 0;
}

const char *cudaGetErrorName(int error) { return error == OUT_OF_MEMORY ? "cudaErrorMemoryAllocation" : "cudaErrorIllegalAddress"; }

const char *cudaGetErrorString(int error) {
    return error == OUT_OF_MEMORY ? "out of memory" : "an illegal memory access was encountered";
}
