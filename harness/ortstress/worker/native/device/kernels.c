/* Launching kernels. What a kernel's parameters are comes from a table that `runtime/simulation/kernel_table.py` writes and explains. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_THREADS_IN_BLOCK = 1024, LONGEST_GRID = 65535, NESTED_LAUNCHES = 4 };
/* In the `extra` of a driver's launch. */
enum { END_OF_EXTRAS, PARAMETER_BUFFER };

typedef struct {
    unsigned x, y, z;
} Dim3;

typedef struct {
    Dim3 grid, block;
    size_t shared_bytes;
    Handle stream;
} Launch;

typedef struct {
    Handle function;
    const char *symbol;
    /* From the table, on first use. */
    const char *name, *parameters;
} Kernel;

static const char *table, *table_end;
/* By the address of the host's stub, with open addressing. A wheel registers tens of thousands. */
static Kernel *kernels;
static size_t slots, filled;
static LIST(size_t) lines_used;
static __thread Launch pushed[NESTED_LAUNCHES];
static __thread unsigned pushed_count;

/* The caller keeps the text. */
EXPORT void device_set_kernel_table(const char *text, size_t bytes) {
    LOCKED;
    table = text, table_end = text + bytes;
}

/* Where the lines of the kernels that were launched begin. A bundle needs no others. */
EXPORT const size_t *device_kernels_used(size_t *bytes) {
    *bytes = lines_used.count * sizeof *lines_used.items;
    return lines_used.items;
}

static Kernel *slot_for(Handle function) {
    size_t at = mix(0, function) & (slots - 1);
    while (kernels[at].function && kernels[at].function != function) at = (at + 1) & (slots - 1);
    return &kernels[at];
}

static void enter(Handle function, const char *symbol) {
    if (2 * ++filled >= slots) {
        Kernel *old = kernels;
        size_t had = slots;
        kernels = pool_take((slots = had ? 2 * had : 1024) * sizeof *kernels);
        for (size_t at = 0; at < had; at++)
            if (old[at].function) *slot_for(old[at].function) = old[at];
        pool_return(old);
    }
    *slot_for(function) = (Kernel){function, symbol};
}

static char *copy_of(const char *text, size_t length) { return memcpy(pool_take(length + 1), text, length); }

/* The lines are sorted. */
static void look_up(Kernel *kernel) {
    size_t length = strlen(kernel->symbol);
    kernel->name = kernel->symbol;
    for (const char *low = table, *high = table_end; low < high;) {
        const char *line = low + (high - low) / 2;
        while (line > low && line[-1] != '\n') line--;
        const char *end = strchr(line, '\n');
        int side = strncmp(line, kernel->symbol, length) ?: line[length] - '\t';
        if (side < 0) low = end + 1;
        else if (side > 0) high = line;
        else {
            const char *name = line + length + 1, *parameters = strchr(name, '\t') + 1;
            kernel->name = copy_of(name, parameters - 1 - name), kernel->parameters = copy_of(parameters, end - parameters);
            PUSH(lines_used, line - table);
            return;
        }
    }
}

static uintptr_t word_at(const char *bytes, size_t count) {
    uintptr_t word = 0;
    memcpy(&word, bytes, count < sizeof word ? count : sizeof word);
    return word;
}

/* ORT's TArray is a count, and then room for the elements. */
static void add_array(Step *step, char code, const char *value, size_t bytes, size_t element) {
    size_t first = element % 8 ? 4 : 8, count = (uint32_t)word_at(value, 4), room = (bytes - first) / element;
    count = count < room ? count : room;
    step->identity = code == 'a' ? mix_bytes(mix(step->identity, count), value + first, count * element) : mix(step->identity, count);
    for (size_t at = 0; code != 'a' && at < count; at++) USES(step, code == 'c' ? READS : MAY_WRITE, word_at(value + first + 8 * at, 8), 0);
}

static void add_parameter(Step *step, char code, const char *value, size_t bytes, const char *detail) {
    switch (code) {
    case 'r': case 'w':
        USES(step, code == 'r' ? READS : MAY_WRITE, word_at(value, 8), 0);
        break;
    case 'R': case 'W':
        add_table(step, word_at(value, 8), 0, (Operand){.use = code == 'R' ? READS : MAY_WRITE});
        break;
    case 'n':
        step->identity = mix_bytes(step->identity, value, bytes);
        break;
    case 'a': case 'c': case 'd':
        add_array(step, code, value, bytes, atoi(detail));
        break;
    case 's':
        for (size_t at = 0; at < bytes; at += 8)
            if (detail[at / 8] != '0') add_operand(step, (Operand){word_at(value + at, bytes - at), FIELD, .halves = detail[at / 8] - '0'});
    }
}

static bool is_possible(Dim3 grid, Dim3 block) {
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    return threads && threads <= MOST_THREADS_IN_BLOCK && grid.x && grid.x <= INT32_MAX && grid.y - 1 < LONGEST_GRID && grid.z - 1 < LONGEST_GRID;
}

/* The parameters come one by one in `values`, or else side by side in `packed`. */
static int launch(Handle function, const Launch *how, char **values, const char *packed) {
    STEP;
    Kernel *kernel = slots ? slot_for(function) : NULL;
    if (!kernel || !kernel->function) return refuse(INVALID_HANDLE, "the kernel was never registered or loaded");
    if (!kernel->name) look_up(kernel);
    Dim3 grid = how->grid, block = how->block;
    if (!is_possible(grid, block))
        return refuse(INVALID_CONFIGURATION, "%s has a grid of %u x %u x %u and a block of %u x %u x %u", kernel->name, grid.x, grid.y, grid.z, block.x, block.y, block.z);
    uint64_t numbers = MIX(0, grid.x, grid.y, grid.z, block.x, block.y, block.z, how->shared_bytes);
    Step *step = begin_step(kernel->name, mix_bytes(numbers, kernel->symbol, strlen(kernel->symbol)));
    if (!kernel->parameters) {
        char what[LONGEST_NAME];
        snprintf(what, sizeof what, "the kernel %s", kernel->name);
        report_unmodelled(what);
    }
    for (char *next = (char *)kernel->parameters ?: ""; *next; next += strcspn(next, " "), next += *next == ' ') {
        char code = *next;
        size_t offset = strtoul(next + 1, &next, 10), bytes = strtoul(next + 1, &next, 10);
        add_parameter(step, code, values ? *values++ : packed + offset, bytes, next + 1);
    }
    return send_step(step, how->stream);
}

EXPORT Handle __cudaRegisterFatBinary(Handle binary) { return binary; }
EXPORT void __cudaRegisterFatBinaryEnd(Handle binary) {}
EXPORT void __cudaUnregisterFatBinary(Handle binary) {}
EXPORT void __cudaRegisterVar(void) {}

EXPORT void __cudaRegisterFunction(Handle binary, Handle function, const char *on_device, const char *symbol) {
    LOCKED;
    enter(function, symbol);
}

EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, Handle stream) {
    pushed[pushed_count++ % NESTED_LAUNCHES] = (Launch){grid, block, shared_bytes, stream};
    return 0;
}

EXPORT int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared_bytes, Handle *stream) {
    const Launch *how = &pushed[--pushed_count % NESTED_LAUNCHES];
    *grid = how->grid, *block = how->block, *shared_bytes = how->shared_bytes, *stream = how->stream;
    return 0;
}

EXPORT int cudaLaunchKernel(Handle function, Dim3 grid, Dim3 block, char **values, size_t shared_bytes, Handle stream) {
    return launch(function, &(Launch){grid, block, shared_bytes, stream}, values, NULL);
}

EXPORT __typeof__(cudaLaunchKernel) __cudaLaunchKernel __attribute__((alias("cudaLaunchKernel")));
EXPORT __typeof__(cudaLaunchKernel) cudaLaunchCooperativeKernel __attribute__((alias("cudaLaunchKernel")));
EXPORT int cudaLaunchKernelExC(const Launch *how, Handle function, char **values) { return launch(function, how, values, NULL); }
EXPORT int __cudaGetKernel(Handle *kernel, Handle function) { return *kernel = function, 0; }

EXPORT int cuLaunchKernel(Handle function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, Handle stream, char **values, char **extras) {
    const char *packed = NULL;
    for (; !values && extras && (uintptr_t)*extras != END_OF_EXTRAS; extras += 2)
        if ((uintptr_t)*extras == PARAMETER_BUFFER) packed = extras[1];
    return launch(function, &(Launch){{x, y, z}, {block_x, block_y, block_z}, shared_bytes, stream}, values, packed);
}

EXPORT int cuLaunchCooperativeKernel(Handle function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                                     unsigned block_z, unsigned shared_bytes, Handle stream, char **values) {
    return cuLaunchKernel(function, x, y, z, block_x, block_y, block_z, shared_bytes, stream, values, NULL);
}

/* A kernel that is loaded at run time is in the table too, if its machine code lies in the library. */
EXPORT int cuModuleLoadData(Handle *module, Handle image) { return *module = image, 0; }
EXPORT int cuModuleUnload(Handle module) { return 0; }

EXPORT int cuModuleGetFunction(Handle *function, Handle module, const char *symbol) {
    LOCKED;
    *function = mix_bytes(0, symbol, strlen(symbol)) | 1;
    if (!slots || !slot_for(*function)->function) enter(*function, copy_of(symbol, strlen(symbol)));
    return 0;
}

EXPORT int cudaLibraryLoadData(Handle *library, Handle image) { return cuModuleLoadData(library, image); }
EXPORT int cudaLibraryUnload(Handle library) { return 0; }
EXPORT int cudaLibraryGetKernel(Handle *kernel, Handle library, const char *symbol) { return cuModuleGetFunction(kernel, library, symbol); }

EXPORT int cudaFuncGetAttributes(int *attributes, Handle function) {
    enum { MOST_THREADS = 6, PTX_VERSION = 8, BINARY_VERSION = 9, BYTES_IN_EVERY_VERSION = 56 };
    memset(attributes, 0, BYTES_IN_EVERY_VERSION);
    attributes[MOST_THREADS] = MOST_THREADS_IN_BLOCK, attributes[PTX_VERSION] = attributes[BINARY_VERSION] = hardware.capability;
    return 0;
}

EXPORT int cudaFuncSetAttribute(void) { return 0; }
EXPORT int cudaKernelSetAttributeForDevice(void) { return 0; }
EXPORT int cuFuncSetAttribute(void) { return 0; }
EXPORT int cuFuncSetCacheConfig(void) { return 0; }
EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { return *blocks = 2, 0; }

/* The map reaches a kernel as a struct, which its code does not read word by word. */
EXPORT int cuTensorMapEncodeTiled(void *map) {
    LOCKED;
    memset(map, 0, 128);
    report_unmodelled("a tensor map");
    return 0;
}
