/* What the device says of itself, which device is current, and the words for errors. */
#include "device.h"

#include <dlfcn.h>
#include <stdio.h>

/* One property: its number in cudaDeviceAttr, and its offsets in cudaDeviceProp up to CUDA 12 and from 13. */
typedef struct {
    int attribute, old_offset, offset, value;
} Property;

enum { PROPERTY_COUNT = 22, OLD_PROPERTIES_BYTES = 728, TOTAL_MEMORY_OFFSET = 288, CONTEXT_DEPTH = 16 };

static __thread int pushed_devices[CONTEXT_DEPTH], pushed_count;

static int shared_memory(void) {
    int capability = hardware.capability;
    int kibibytes = capability == 75 ? 64 : capability < 80 ? 96 : capability == 80 || capability == 87 ? 163 : 99;
    return 1024 * (capability >= 90 && capability < 120 ? 227 : kibibytes);
}

static Property property(int position) {
    const Property all[PROPERTY_COUNT] = {
        {1, 320, 320, 1024}, {2, 324, 324, 1024}, {3, 328, 328, 1024}, {4, 332, 332, 64}, /* A block. */
        {5, 336, 336, INT32_MAX}, {6, 340, 340, 65535}, {7, 344, 344, 65535},             /* A grid. */
        {8, 296, 296, 49152}, {9, 352, 352, 65536}, {10, 308, 308, 32}, {12, 304, 304, 65536},
        {16, 388, 384, 108}, {19, 400, 392, 1}, {38, 616, 596, 40 << 20}, {39, 624, 604, 2048}, {41, 604, 588, 1},
        {75, 360, 360, hardware.capability / 10}, {76, 364, 364, hardware.capability % 10},
        {81, 640, 624, shared_memory() + 1024}, {82, 648, 632, 65536}, {95, 688, 668, 1}, {97, 696, 672, shared_memory()},
    };
    return all[position];
}

static int check_device(int device) { return device >= 0 && device < hardware.devices ? 0 : refuse(INVALID_DEVICE, "there is no device %d", device); }

EXPORT int cudaGetDeviceProperties(char *properties, int device) {
    LOCKED;
    memset(properties, 0, OLD_PROPERTIES_BYTES);
    strcpy(properties, "Simulated device");
    memory_left((size_t *)(properties + TOTAL_MEMORY_OFFSET));
    for (int at = 0; at < PROPERTY_COUNT; at++)
        *(int *)(properties + (hardware.cuda_major < 13 ? property(at).old_offset : property(at).offset)) = property(at).value;
    return check_device(device);
}

EXPORT int cudaGetDeviceProperties_v2(char *properties, int device) { return cudaGetDeviceProperties(properties, device); }

EXPORT int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MOST_BLOCKS = 106, HAS_MEMORY_POOLS = 115 };
    *value = attribute == MOST_BLOCKS ? 32 : attribute == HAS_MEMORY_POOLS;
    for (int at = 0; at < PROPERTY_COUNT; at++)
        if (property(at).attribute == attribute) *value = property(at).value;
    return check_device(device);
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device) { return cudaDeviceGetAttribute(value, attribute, device); }
EXPORT int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -5, 0; }
EXPORT int cudaRuntimeGetVersion(int *version) { return *version = 1000 * hardware.cuda_major + (hardware.cuda_major < 13 ? 80 : 0), 0; }
EXPORT int cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }
EXPORT int cudaGetDeviceCount(int *count) { return *count = hardware.devices, 0; }
EXPORT int cudaGetDevice(int *device) { return *device = self.device, 0; }
EXPORT int cudaSetDevice(int device) { return check_device(device) ?: (self.device = device, 0); }

/* A context is its device's number plus one. */
EXPORT int cuInit(unsigned flags) { return 0; }
EXPORT int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, check_device(ordinal); }
EXPORT int cuDevicePrimaryCtxRetain(Handle *context, int device) { return *context = device + 1, check_device(device); }
EXPORT int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
EXPORT int cuCtxGetCurrent(Handle *context) { return *context = self.device + 1, 0; }
EXPORT int cuCtxSetCurrent(Handle context) { return context ? cudaSetDevice(context - 1) : 0; }

EXPORT int cuCtxPushCurrent_v2(Handle context) {
    pushed_devices[pushed_count++ % CONTEXT_DEPTH] = self.device;
    return cuCtxSetCurrent(context);
}

EXPORT int cuCtxPopCurrent_v2(Handle *context) {
    if (context) cuCtxGetCurrent(context);
    return pushed_count ? cudaSetDevice(pushed_devices[--pushed_count % CONTEXT_DEPTH]) : INVALID_VALUE;
}

EXPORT int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags, int *found) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (found) *found = !*function;
    return 0;
}

EXPORT int cudaPeekAtLastError(void) { return self.last_error; }

EXPORT int cudaGetLastError(void) {
    int status = self.last_error;
    self.last_error = 0;
    return status;
}

static const struct Error {
    int status;
    const char *name, *text;
} errors[] = {
    {0, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {NOT_FOUND, "cudaErrorSymbolNotFound", "named symbol not found"},
    {ILLEGAL_ADDRESS, "cudaErrorIllegalAddress", "an illegal memory access was encountered"},
    {CAPTURE_UNSUPPORTED, "cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"},
    {CAPTURE_INVALIDATED, "cudaErrorStreamCaptureInvalidated", "operation failed due to a previous error during capture"},
    {CAPTURE_UNMATCHED, "cudaErrorStreamCaptureUnmatched", "capture was not ended in the same stream as it began"},
    {CAPTURE_IMPLICIT, "cudaErrorStreamCaptureImplicit", "the legacy stream would depend on a capturing blocking stream"},
    {CAPTURED_EVENT, "cudaErrorCapturedEvent", "operation not permitted on an event last recorded in a capturing stream"},
    {999, "cudaErrorUnknown", "unknown error"},
};

static const struct Error *error_of(int status) {
    const struct Error *error = errors;
    while (error->status != status && error < errors + COUNT(errors) - 1) error++;
    return error;
}

const char *with_complaint(const char *text) {
    static __thread char both[2 * sizeof self.complaint];
    snprintf(both, sizeof both, *self.complaint ? "%s (simulated device: %s)" : "%s", text, self.complaint);
    return both;
}

EXPORT const char *cudaGetErrorName(int status) { return error_of(status)->name; }
EXPORT const char *cudaGetErrorString(int status) { return status ? with_complaint(error_of(status)->text) : errors->text; }
EXPORT int cuGetErrorName(int status, const char **name) { return *name = cudaGetErrorName(status), 0; }
EXPORT int cuGetErrorString(int status, const char **text) { return *text = cudaGetErrorString(status), 0; }
