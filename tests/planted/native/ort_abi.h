/* The corner of ONNX Runtime's C ABI that a custom operator needs, so that the tests build without ORT's headers.
 * ORT only ever appends to its function table, so these slot numbers hold for every release from 1.16 on. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The oldest version in which a kernel can return an error. */
enum { ORT_API_VERSION = 16 };
enum { ORT_FAIL = 1 };
enum { ORT_FLOAT = 1 };

typedef struct OrtStatus OrtStatus;
typedef struct OrtValue OrtValue;
typedef struct OrtShape OrtShape;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtCustomOp OrtCustomOp;

#define ORT_SLOT(number, result, name, ...) \
    struct {                                \
        void *before_##name[number];        \
        result (*name)(__VA_ARGS__);        \
    }

typedef union {
    OrtStatus *(*CreateStatus)(int code, const char *message);
    ORT_SLOT(26, OrtStatus *, CreateCustomOpDomain, const char *, OrtCustomOpDomain **);
    ORT_SLOT(27, OrtStatus *, CustomOpDomain_Add, OrtCustomOpDomain *, const OrtCustomOp *);
    ORT_SLOT(28, OrtStatus *, AddCustomOpDomain, OrtSessionOptions *, OrtCustomOpDomain *);
    ORT_SLOT(51, OrtStatus *, GetTensorMutableData, OrtValue *, void **);
    ORT_SLOT(61, OrtStatus *, GetDimensionsCount, const OrtShape *, size_t *);
    ORT_SLOT(62, OrtStatus *, GetDimensions, const OrtShape *, int64_t *, size_t);
    ORT_SLOT(64, OrtStatus *, GetTensorShapeElementCount, const OrtShape *, size_t *);
    ORT_SLOT(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtShape **);
    ORT_SLOT(86, OrtStatus *, KernelInfoGetAttribute_int64, const OrtKernelInfo *, const char *, int64_t *);
    ORT_SLOT(90, OrtStatus *, KernelContext_GetInput, const OrtKernelContext *, size_t, OrtValue **);
    ORT_SLOT(91, OrtStatus *, KernelContext_GetOutput, OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **);
    ORT_SLOT(93, void, ReleaseStatus, OrtStatus *);
    ORT_SLOT(99, void, ReleaseTensorTypeAndShapeInfo, OrtShape *);
    ORT_SLOT(193, OrtStatus *, KernelContext_GetGPUComputeStream, const OrtKernelContext *, void **);
    /* Past the end of the table before ORT 1.17. */
    ORT_SLOT(274, OrtStatus *, KernelContext_ParallelFor, const OrtKernelContext *, void (*)(void *, size_t), size_t,
             size_t, void *);
} OrtApi;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

struct OrtCustomOp {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    int (*GetInputType)(const OrtCustomOp *, size_t);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    int (*GetOutputType)(const OrtCustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *kernel);
    int (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetInputMemoryType)(const OrtCustomOp *, size_t);
    void *variadic_callbacks[4];
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **kernel);
    OrtStatus *(*KernelComputeV2)(void *kernel, OrtKernelContext *);
    void *callbacks_of_later_versions[7];
};
