/* What the files for cuDNN share. A descriptor keeps what it was told, and a call whose descriptors disagree is refused. */
#pragma once
#include "device.h"

enum { MOST_AXES = 8, DNN_DOUBLE = 1 };
/* The real sizes depend on the algorithm. Any but zero makes ORT allocate, which is what can race. */
enum { WORKSPACE_BYTES = 256 };

/* A filter is one too. A rank of zero is a descriptor that was never set. */
typedef struct {
    int type, format, rank, sizes[MOST_AXES], strides[MOST_AXES];
} Tensor;

/* Of a convolution or a pooling. */
typedef struct {
    int rank, mode, type, groups, sizes[MOST_AXES], pads[MOST_AXES], strides[MOST_AXES], dilations[MOST_AXES];
} Window;

/* Of an activation, a reduction, a normalisation or a dropout: nothing in it bears on memory. */
typedef struct {
    uint64_t identity;
} Settings;

/* CUDNN_STATUS_BAD_PARAM, whose number depends on the version. */
int bad_param(const char *complaint);
int bad_descriptor(void);
int create_descriptor(Handle *, Kind, size_t bytes);
int destroy_descriptor(Handle, Kind);
int send_to_cudnn(const Step *, Handle handle);
int wait_for_cudnn(Handle handle);
size_t dnn_type_bytes(int type);
/* NULL unless it is live and was set. */
Tensor *tensor_of(Handle);
Tensor *filter_of(Handle);
Tensor packed_tensor(int type, int format, int rank, const int *sizes);
void add_tensor(Step *, Use, const Tensor *, uintptr_t at);

#define DESCRIPTOR(name, kind, type)                                                                                 \
    EXPORT int cudnnCreate##name##Descriptor(Handle *handle) { return create_descriptor(handle, kind, sizeof(type)); } \
    EXPORT int cudnnDestroy##name##Descriptor(Handle handle) { return destroy_descriptor(handle, kind); }
