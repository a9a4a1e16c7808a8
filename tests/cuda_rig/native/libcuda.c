/* The driver. */
#include "rig.h"

int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDevicePrimaryCtxRetain(void **context) { return *context = (void *)cuDeviceGet, 0; }
int cuCtxGetCurrent(void **context) { return cuDevicePrimaryCtxRetain(context); }
int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR_ILLEGAL_ADDRESS", 0; }
int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }
int cuDeviceTotalMem_v2(size_t *total) { return *total = rig_number("RIG_DEVICE_MIB", 8192) * (1 << 20), 0; }

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    cuDeviceTotalMem_v2(total);
    return cuDeviceTotalMem_v2(available);
}
