/* cuBLAS and cuBLASLt. Their matrices are stored by columns. */
#include "device.h"

enum { NOT_INITIALIZED = 1, BAD_VALUE = 7, EXECUTION_FAILED = 13 };
/* cudaDataType and cublasComputeType_t. */
enum { FLOAT = 0, DOUBLE = 1, HALF = 2, COMPUTE_16F = 64, COMPUTE_64F = 70 };
enum { BY_ROWS = 1, MOST_ATTRIBUTES = 48 };

typedef struct {
    Handle stream;
    int math_mode;
} Blas;

typedef struct {
    int64_t type, rows, columns, leading, stride, batches, order;
} Layout;

typedef struct {
    uint64_t attributes[MOST_ATTRIBUTES];
} Operation;

typedef struct {
    uintptr_t at;
    int type, leading;
    int64_t stride;
} Matrix;

size_t cuda_type_bits(int type) {
    static const uint8_t bits[] = {32, 64, 16, 8, 64, 128, 32, 16, 8, 16, 32, 64, 32, 64, 16, 32, 4, 8, 4, 8, 16, 32, 16, 32, 64, 128, 64, 128, 8, 8, 8, 6, 6, 4};
    return (size_t)type < COUNT(bits) ? bits[type] : 8;
}

static Operand operand_for(uintptr_t at, Use use, Layout layout) {
    int64_t span = layout.leading * (layout.columns - 1) + layout.rows + layout.stride * (layout.batches - 1);
    if (layout.rows <= 0 || layout.columns <= 0) return (Operand){0};
    bool is_strided = span > layout.rows * layout.columns * layout.batches;
    return (Operand){at, use == WRITES && is_strided ? UPDATES : use, (span * cuda_type_bits(layout.type) + 7) / 8, is_strided};
}

static int bad_handle(void) { return library_refuses(NOT_INITIALIZED, "the cuBLAS handle or descriptor was destroyed, or never made"); }

static int send_on_handle(const Step *step, Handle handle) {
    Blas *blas = find(handle, BLAS);
    return !blas ? bad_handle() : send_step(step, blas->stream) ? EXECUTION_FAILED : 0;
}

static bool is_zero(const void *scalar, size_t bytes) { return !memcmp(scalar, &(uint64_t){0}, bytes); }

static size_t scalar_bytes(int compute_type) {
    return compute_type == HALF || compute_type / 2 == COMPUTE_16F / 2 ? 2 : compute_type == DOUBLE || compute_type / 2 == COMPUTE_64F / 2 ? 8 : 4;
}

static bool add_matrix(Step *step, Use use, Matrix matrix, bool is_transposed, int rows, int columns, int batches, bool is_table) {
    Layout layout = {matrix.type, is_transposed ? columns : rows, is_transposed ? rows : columns, matrix.leading, matrix.stride, is_table ? 1 : batches};
    step->identity = mix_bytes(step->identity, &layout, sizeof layout);
    if (is_table) add_table(step, matrix.at, batches, operand_for(0, use, layout));
    else add_operand(step, operand_for(matrix.at, use, layout));
    return matrix.leading >= layout.rows && matrix.leading >= 1;
}

static int gemm(const char *name, Handle handle, int turn_a, int turn_b, int m, int n, int k, const void *alpha, Matrix a, Matrix b,
                const void *beta, Matrix c, int batches, int compute_type, bool is_table) {
    STEP;
    if (m < 0 || n < 0 || k < 0 || batches < 0) return library_refuses(BAD_VALUE, "a matrix has a negative size");
    if (!m || !n || !batches) return 0;
    size_t scalar = scalar_bytes(compute_type);
    Step *step = begin_step(name, mix_bytes(mix_bytes(MIX(0, turn_a, turn_b, batches), alpha, scalar), beta, scalar));
    bool fits = add_matrix(step, READS, a, turn_a, m, k, batches, is_table) & add_matrix(step, READS, b, turn_b, k, n, batches, is_table) &
                add_matrix(step, is_zero(beta, scalar) ? WRITES : UPDATES, c, false, m, n, batches, is_table);
    return fits || !k ? send_on_handle(step, handle) : library_refuses(BAD_VALUE, "a matrix is taller than its leading dimension");
}

#define GEMM_START Handle handle, int turn_a, int turn_b, int m, int n, int k, const void *alpha
#define GEMM(a_type, a_stride, b_type, b_stride, c_type, c_stride, batches, compute_type, is_table)                     \
    gemm(__func__, handle, turn_a, turn_b, m, n, k, alpha, (Matrix){a, a_type, lda, a_stride}, (Matrix){b, b_type, ldb, b_stride}, \
         beta, (Matrix){c, c_type, ldc, c_stride}, batches, compute_type, is_table)

EXPORT int cublasGemmEx(GEMM_START, uintptr_t a, int a_type, int lda, uintptr_t b, int b_type, int ldb, const void *beta, uintptr_t c,
                        int c_type, int ldc, int compute_type) {
    return GEMM(a_type, 0, b_type, 0, c_type, 0, 1, compute_type, false);
}

EXPORT int cublasGemmBatchedEx(GEMM_START, uintptr_t a, int a_type, int lda, uintptr_t b, int b_type, int ldb, const void *beta,
                               uintptr_t c, int c_type, int ldc, int batches, int compute_type) {
    return GEMM(a_type, 0, b_type, 0, c_type, 0, batches, compute_type, true);
}

EXPORT int cublasGemmStridedBatchedEx(GEMM_START, uintptr_t a, int a_type, int lda, int64_t a_stride, uintptr_t b, int b_type, int ldb,
                                      int64_t b_stride, const void *beta, uintptr_t c, int c_type, int ldc, int64_t c_stride,
                                      int batches, int compute_type) {
    return GEMM(a_type, a_stride, b_type, b_stride, c_type, c_stride, batches, compute_type, false);
}

static int geam(const char *name, Handle handle, int turn_a, int turn_b, int m, int n, const void *alpha, Matrix a, const void *beta, Matrix b, Matrix c) {
    STEP;
    size_t scalar = scalar_bytes(c.type);
    if (!m || !n) return 0;
    Step *step = begin_step(name, mix_bytes(mix_bytes(MIX(0, turn_a, turn_b), alpha, scalar), beta, scalar));
    if (!is_zero(alpha, scalar)) add_matrix(step, READS, a, turn_a, m, n, 1, false);
    if (!is_zero(beta, scalar)) add_matrix(step, READS, b, turn_b, m, n, 1, false);
    add_matrix(step, WRITES, c, false, m, n, 1, false);
    return send_on_handle(step, handle);
}

/* Work on vectors: `from` is read unless it is null, and `to` is used as `use` says. */
static int on_vectors(const char *name, Handle handle, int count, const void *alpha, Matrix from, Matrix to, Use use) {
    STEP;
    if (count <= 0) return 0;
    Step *step = begin_step(name, alpha ? mix_bytes(0, alpha, scalar_bytes(to.type)) : 0);
    if (from.at) add_matrix(step, READS, from, false, 1, count, 1, false);
    add_matrix(step, use, to, false, 1, count, 1, false);
    return send_on_handle(step, handle);
}

/* A factorisation in place when there is no `inverse`. Zero in `info` is success. */
static int on_squares(const char *name, Handle handle, int n, Matrix a, uintptr_t pivots, Matrix inverse, uintptr_t info, int batches) {
    STEP;
    if (n <= 0 || batches <= 0) return 0;
    Step *step = begin_step(name, batches);
    add_matrix(step, inverse.at ? READS : UPDATES, a, false, n, n, batches, true);
    if (inverse.at) add_matrix(step, WRITES, inverse, false, n, n, batches, true);
    USES(step, inverse.at ? READS : WRITES, pivots, sizeof(int) * n * batches);
    USES(step, UPDATES, info, sizeof(int) * batches);
    return send_on_handle(step, handle);
}

#define FOR_TYPE(letter, type)                                                                                                              \
    EXPORT int cublas##letter##gemm_v2(GEMM_START, uintptr_t a, int lda, uintptr_t b, int ldb, const void *beta, uintptr_t c, int ldc) {    \
        return GEMM(type, 0, type, 0, type, 0, 1, type, false);                                                                             \
    }                                                                                                                                       \
    EXPORT int cublas##letter##gemmBatched(GEMM_START, uintptr_t a, int lda, uintptr_t b, int ldb, const void *beta, uintptr_t c, int ldc,  \
                                           int batches) {                                                                                   \
        return GEMM(type, 0, type, 0, type, 0, batches, type, true);                                                                        \
    }                                                                                                                                       \
    EXPORT int cublas##letter##gemmStridedBatched(GEMM_START, uintptr_t a, int lda, int64_t a_stride, uintptr_t b, int ldb,                 \
                                                  int64_t b_stride, const void *beta, uintptr_t c, int ldc, int64_t c_stride, int batches) { \
        return GEMM(type, a_stride, type, b_stride, type, c_stride, batches, type, false);                                                  \
    }                                                                                                                                       \
    EXPORT int cublas##letter##geam(Handle handle, int turn_a, int turn_b, int m, int n, const void *alpha, uintptr_t a, int lda,           \
                                    const void *beta, uintptr_t b, int ldb, uintptr_t c, int ldc) {                                         \
        return geam(__func__, handle, turn_a, turn_b, m, n, alpha, (Matrix){a, type, lda}, beta, (Matrix){b, type, ldb}, (Matrix){c, type, ldc}); \
    }                                                                                                                                       \
    EXPORT int cublas##letter##copy_v2(Handle handle, int count, uintptr_t x, int x_step, uintptr_t y, int y_step) {                        \
        return on_vectors(__func__, handle, count, NULL, (Matrix){x, type, x_step}, (Matrix){y, type, y_step}, WRITES);                     \
    }                                                                                                                                       \
    EXPORT int cublas##letter##scal_v2(Handle handle, int count, const void *alpha, uintptr_t x, int x_step) {                              \
        return on_vectors(__func__, handle, count, alpha, (Matrix){0}, (Matrix){x, type, x_step}, UPDATES);                                 \
    }                                                                                                                                       \
    EXPORT int cublas##letter##getrfBatched(Handle handle, int n, uintptr_t a, int lda, uintptr_t pivots, uintptr_t info, int batches) {    \
        return on_squares(__func__, handle, n, (Matrix){a, type, lda}, pivots, (Matrix){0}, info, batches);                                 \
    }                                                                                                                                       \
    EXPORT int cublas##letter##getriBatched(Handle handle, int n, uintptr_t a, int lda, uintptr_t pivots, uintptr_t c, int ldc,             \
                                            uintptr_t info, int batches) {                                                                  \
        return on_squares(__func__, handle, n, (Matrix){a, type, lda}, pivots, (Matrix){c, type, ldc}, info, batches);                      \
    }

FOR_TYPE(S, FLOAT)
FOR_TYPE(D, DOUBLE)

static int created(Handle *handle, Kind kind, const void *body, size_t bytes) {
    LOCKED;
    memcpy(create(handle, kind, bytes), body, bytes);
    return 0;
}

static int destroyed(Handle handle, Kind kind) {
    LOCKED;
    return destroy(handle, kind) ? 0 : bad_handle();
}

#define WITH_BLAS(statement)             \
    LOCKED;                              \
    Blas *blas = find(handle, BLAS);     \
    return blas ? (statement, 0) : bad_handle()

EXPORT int cublasCreate_v2(Handle *handle) { return created(handle, BLAS, &(Blas){0}, sizeof(Blas)); }
EXPORT int cublasDestroy_v2(Handle handle) { return destroyed(handle, BLAS); }
EXPORT int cublasSetStream_v2(Handle handle, Handle stream) { WITH_BLAS(blas->stream = stream); }
EXPORT int cublasGetStream_v2(Handle handle, Handle *stream) { WITH_BLAS(*stream = blas->stream); }
EXPORT int cublasSetMathMode(Handle handle, int mode) { WITH_BLAS(blas->math_mode = mode); }
EXPORT int cublasGetMathMode(Handle handle, int *mode) { WITH_BLAS(*mode = blas->math_mode); }

EXPORT const char *cublasGetStatusName(int status) {
    return status == NOT_INITIALIZED ? "CUBLAS_STATUS_NOT_INITIALIZED" : status == BAD_VALUE ? "CUBLAS_STATUS_INVALID_VALUE" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

EXPORT const char *cublasGetStatusString(int status) { return with_complaint(cublasGetStatusName(status)); }

EXPORT int cublasLtCreate(Handle *handle) { return cublasCreate_v2(handle); }
EXPORT int cublasLtDestroy(Handle handle) { return cublasDestroy_v2(handle); }

EXPORT int cublasLtMatrixLayoutCreate(Handle *handle, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    return created(handle, BLAS_LAYOUT, &(Layout){type, rows, columns, leading, .batches = 1}, sizeof(Layout));
}

EXPORT int cublasLtMatmulDescCreate(Handle *handle, int compute_type, int scale_type) {
    return created(handle, BLAS_OPERATION, &(Operation){{compute_type, scale_type}}, sizeof(Operation));
}

EXPORT int cublasLtMatrixTransformDescCreate(Handle *handle, int scale_type) { return cublasLtMatmulDescCreate(handle, 0, scale_type); }
EXPORT int cublasLtMatmulPreferenceCreate(Handle *handle) { return cublasLtMatmulDescCreate(handle, 0, 0); }
EXPORT int cublasLtMatrixLayoutDestroy(Handle handle) { return destroyed(handle, BLAS_LAYOUT); }
EXPORT int cublasLtMatmulDescDestroy(Handle handle) { return destroyed(handle, BLAS_OPERATION); }
EXPORT int cublasLtMatrixTransformDescDestroy(Handle handle) { return destroyed(handle, BLAS_OPERATION); }
EXPORT int cublasLtMatmulPreferenceDestroy(Handle handle) { return destroyed(handle, BLAS_OPERATION); }
EXPORT int cublasLtMatmulPreferenceSetAttribute(void) { return 0; }
EXPORT int cublasLtMatmulAlgoInit(void) { return 0; }
EXPORT int cublasLtMatmulAlgoConfigSetAttribute(void) { return 0; }

static uint64_t attribute_value(const void *value, size_t bytes) {
    uint64_t word = 0;
    memcpy(&word, value, bytes < sizeof word ? bytes : sizeof word);
    return word;
}

EXPORT int cublasLtMatrixLayoutSetAttribute(Handle handle, int name, const void *value, size_t bytes) {
    LOCKED;
    Layout *layout = find(handle, BLAS_LAYOUT);
    if (!layout) return bad_handle();
    int64_t *fields[] = {&layout->type, &layout->order, &layout->rows, &layout->columns, &layout->leading, &layout->batches, &layout->stride};
    if ((size_t)name < COUNT(fields)) *fields[name] = attribute_value(value, bytes);
    return 0;
}

EXPORT int cublasLtMatmulDescSetAttribute(Handle handle, int name, const void *value, size_t bytes) {
    LOCKED;
    Operation *operation = find(handle, BLAS_OPERATION);
    if (operation && (size_t)name < MOST_ATTRIBUTES) operation->attributes[name] = attribute_value(value, bytes);
    return operation ? 0 : bad_handle();
}

EXPORT int cublasLtMatmulAlgoGetHeuristic(Handle handle, Handle operation, Handle a, Handle b, Handle c, Handle d, Handle preference,
                                          int asked, void *results, int *found) {
    enum { RESULT_BYTES = 96 };
    memset(results, 0, RESULT_BYTES);
    return *found = 1, 0;
}

/* The tiled orders have no simple span, so their extents are learned. */
static bool add_laid_out(Step *step, Use use, uintptr_t at, Handle handle) {
    Layout *known = find(handle, BLAS_LAYOUT);
    if (!known) return !at;
    Layout layout = *known;
    step->identity = mix_bytes(step->identity, &layout, sizeof layout);
    if (layout.order == BY_ROWS) layout.rows = known->columns, layout.columns = known->rows;
    add_operand(step, layout.order > BY_ROWS ? (Operand){at, use} : operand_for(at, use, layout));
    return true;
}

/* A scalar lies on the host or on the device, as its pointer shows. Returns whether it may be other than zero. */
static bool add_scalar(Step *step, const void *scalar, const Operation *operation) {
    size_t bytes = cuda_type_bits(operation->attributes[1]) / 8;
    if (allocation_at((uintptr_t)scalar)) return USES(step, READS, scalar, 0), true;
    if (scalar) step->identity = mix_bytes(step->identity, scalar, bytes);
    return scalar && !is_zero(scalar, bytes);
}

static int lt_work(const char *name, Handle how, const void *alpha, const uintptr_t factors[4], const void *beta, uintptr_t c, Handle c_layout,
                   uintptr_t d, Handle d_layout, uintptr_t workspace, size_t workspace_bytes, Handle stream) {
    STEP;
    Operation *operation = find(how, BLAS_OPERATION);
    if (!operation) return bad_handle();
    Step *step = begin_step(name, mix_bytes(0, operation, sizeof *operation));
    add_scalar(step, alpha, operation);
    bool is_sound = add_laid_out(step, READS, factors[0], factors[1]) & add_laid_out(step, READS, factors[2], factors[3]);
    if (add_scalar(step, beta, operation)) is_sound &= add_laid_out(step, READS, c, c_layout);
    is_sound &= add_laid_out(step, WRITES, d, d_layout);
    if (workspace_bytes) USES(step, WRITES, workspace, workspace_bytes);
    for (int at = 0; at < MOST_ATTRIBUTES; at++) /* A bias, scales, and a maximum that is written. */
        if (is_device_address(operation->attributes[at])) add_operand(step, (Operand){operation->attributes[at], FIELD, .halves = 3});
    return !is_sound ? bad_handle() : send_step(step, stream) ? EXECUTION_FAILED : 0;
}

EXPORT int cublasLtMatmul(Handle handle, Handle how, const void *alpha, uintptr_t a, Handle a_layout, uintptr_t b, Handle b_layout,
                          const void *beta, uintptr_t c, Handle c_layout, uintptr_t d, Handle d_layout, const void *algorithm,
                          uintptr_t workspace, size_t workspace_bytes, Handle stream) {
    return lt_work(__func__, how, alpha, (uintptr_t[]){a, a_layout, b, b_layout}, beta, c, c_layout, d, d_layout, workspace, workspace_bytes, stream);
}

EXPORT int cublasLtMatrixTransform(Handle handle, Handle how, const void *alpha, uintptr_t a, Handle a_layout, const void *beta,
                                   uintptr_t b, Handle b_layout, uintptr_t c, Handle c_layout, Handle stream) {
    return lt_work(__func__, how, alpha, (uintptr_t[]){a, a_layout, 0, 0}, beta, b, b_layout, c, c_layout, 0, 0, stream);
}
