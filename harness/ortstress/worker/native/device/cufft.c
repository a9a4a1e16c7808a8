/* cuFFT. A plan has one stream and one work area, which is why the library allows it only one execution at a time. */
#include "device.h"

enum { INVALID_PLAN = 1, EXECUTION_FAILED = 6, INVALID_SIZE = 8, WORK_AREA_BYTES = 256 };

typedef struct {
    Handle stream;
    uint64_t identity;
    uintptr_t work_area;
    size_t input_bytes, output_bytes;
} Plan;

static int bad_plan(void) { return library_refuses(INVALID_PLAN, "the cuFFT plan was destroyed, or never made"); }

EXPORT int cufftCreate(int *created) {
    LOCKED;
    Handle handle;
    create(&handle, FFT_PLAN, sizeof(Plan));
    *created = handle;
    return 0;
}

EXPORT int cufftXtMakePlanMany(int handle, int rank, const int64_t *sizes, const int64_t *in_embedding, int64_t in_stride,
                               int64_t in_distance, int in_type, const int64_t *out_embedding, int64_t out_stride,
                               int64_t out_distance, int out_type, int64_t batches, size_t *work_bytes) {
    STEP;
    Plan *plan = find(handle, FFT_PLAN);
    if (!plan) return bad_plan();
    int64_t whole = batches;
    for (int axis = 0; axis < rank; axis++) whole *= sizes[axis];
    if (whole <= 0) return library_refuses(INVALID_SIZE, "the transform has no elements");
    /* The complex side of a real transform holds half of the last axis. Other layouts have their extents learned. */
    size_t in_bits = cuda_type_bits(in_type), out_bits = cuda_type_bits(out_type), half = whole / sizes[rank - 1] * (sizes[rank - 1] / 2 + 1);
    plan->input_bytes = in_embedding ? 0 : (in_bits > out_bits ? half : (size_t)whole) * in_bits / 8;
    plan->output_bytes = out_embedding ? 0 : (out_bits > in_bits ? half : (size_t)whole) * out_bits / 8;
    plan->identity = mix_bytes(MIX(0, in_type, out_type, batches), sizes, rank * sizeof *sizes);
    plan->work_area = allocate(*work_bytes = WORK_AREA_BYTES, false);
    return 0;
}

EXPORT int cufftSetStream(int handle, Handle stream) {
    STEP;
    Plan *plan = find(handle, FFT_PLAN);
    return plan ? (plan->stream = stream, 0) : bad_plan();
}

EXPORT int cufftXtExec(int handle, uintptr_t input, uintptr_t output, int direction) {
    STEP;
    Plan *plan = find(handle, FFT_PLAN);
    if (!plan || !plan->work_area) return bad_plan();
    Step *step = begin_step(__func__, mix(plan->identity, direction));
    USES(step, WRITES, plan->work_area, WORK_AREA_BYTES);
    USES(step, READS, input, plan->input_bytes), USES(step, WRITES, output, plan->output_bytes);
    return send_step(step, plan->stream) ? EXECUTION_FAILED : 0;
}

/* It frees the work area, and so waits for the device. */
EXPORT int cufftDestroy(int handle) {
    STEP;
    Plan *plan = find(handle, FFT_PLAN);
    if (!plan) return bad_plan();
    wait_for_device();
    release(plan->work_area);
    destroy(handle, FFT_PLAN);
    return 0;
}
