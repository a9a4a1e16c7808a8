/* The faults of a machine with a GPU, in front of the simulated device. `__init__.py` lists the switches. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700, CUDNN_FAILED = 5000, HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };
/* Smaller copies carry shapes, counts and conditions, which the host acts on. */
enum { SMALLEST_TENSOR = 32 };

/* More words than any of these functions takes. */
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m, long n, long o, long p, long q, long r, long s, long t
#define PASS_ON                                                                            \
    ({                                                                                     \
        static int (*real)(WORDS);                                                         \
        real = real ?: dlsym(dlopen("libdevice.so", RTLD_NOW | RTLD_NOLOAD), __func__);    \
        real(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t);                  \
    })

void device_configure(int cuda_major, int capability, int devices);
int cudaMemGetInfo(size_t *left, size_t *total);
int cudaPointerGetAttributes(int *attributes, long address);

static atomic_int poisoned, inside, has_lagged, is_lagging;
static _Atomic bool rounds_up;
static _Thread_local uint32_t last_upload;
static int trace = -1;

static double number(const char *variable) { return atof(getenv(variable) ?: "0"); }
static bool names(const char *variable, const char *function) { return !strcmp(getenv(variable) ?: "", function); }
static void pause_for(double seconds) { nanosleep(&(struct timespec){seconds, (seconds - (long)seconds) * 1e9}, NULL); }

static void start(void) {
    if (getenv("FAKE_TRACE")) trace = open(getenv("FAKE_TRACE"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    device_configure(13, 90, number("FAKE_DEVICES") ?: 1);
    pause_for(number("FAKE_START_SECONDS"));
}

/* Returns whether the context is poisoned. */
static bool enter(const char *function) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start);
    if (trace >= 0) dprintf(trace, "%s\n", function);
    if (names("FAKE_ERROR_700_AT", function)) poisoned = true;
    if (names("FAKE_ERROR_700_BESIDE_LAG", function) && is_lagging) poisoned = true;
    if (names("FAKE_ERROR_700_ON_OVERLAP", function)) {
        if (inside++ && (has_lagged || !getenv("FAKE_ONLY_WHEN_LAGGING"))) poisoned = true;
        pause_for(1e-4);
        inside--;
    }
    return poisoned;
}

#define FALLIBLE(name, status) \
    int name(WORDS) { return enter(__func__) ? status : PASS_ON; }

FALLIBLE(cudaGetDeviceCount, ILLEGAL_ADDRESS)
FALLIBLE(cudaSetDevice, ILLEGAL_ADDRESS)
FALLIBLE(cudaStreamSynchronize, ILLEGAL_ADDRESS)
FALLIBLE(cuStreamSynchronize, ILLEGAL_ADDRESS)
FALLIBLE(cudaDeviceSynchronize, ILLEGAL_ADDRESS)
FALLIBLE(cudnnRNNForward, CUDNN_FAILED)

/* A replay is all that such a call does, and on a device it takes time. */
int cudaGraphLaunch(WORDS) { return enter(__func__) ? ILLEGAL_ADDRESS : (pause_for(2e-4), PASS_ON); }

int cuLaunchKernel(WORDS) {
    has_lagged = true;
    is_lagging = true;
    pause_for(1e-3);
    is_lagging = false;
    return PASS_ON;
}

int cudaMalloc(WORDS) {
    size_t left, total, capacity = number("FAKE_DEVICE_MIB") * (1 << 20);
    cudaMemGetInfo(&left, &total);
    return enter(__func__) ? ILLEGAL_ADDRESS : capacity && total - left + b > capacity ? OUT_OF_MEMORY : PASS_ON;
}

int cudnnGetRNNTempSpaceSizes(WORDS) {
    int status = PASS_ON;
    *(size_t *)e += number("FAKE_WORKSPACE_MIB") * (1 << 20);
    return status;
}

/* The real library searches for an algorithm in a shape's first call. */
int cudnnBackendExecute(WORDS) {
    static atomic_int calls;
    if (!calls++) pause_for(number("FAKE_FIRST_CALL_SECONDS"));
    return PASS_ON;
}

/* Each session asks once, and then rounds in its own way. */
int cudaGetDeviceProperties(WORDS) {
    static atomic_int sessions;
    int period = number("FAKE_ROUNDING_SESSIONS");
    rounds_up = period && ++sessions % period == 0;
    return enter(__func__) ? ILLEGAL_ADDRESS : PASS_ON;
}

static bool is_pageable(long address) {
    int attributes[32];
    return cudaPointerGetAttributes(attributes, address), !*attributes;
}

/* The first float of an output stands for this thread's last upload. ORT's tables of addresses come from pinned memory. */
static int echo(int status, long to, long from, size_t bytes, int direction) {
    /* With no rehearsal the device takes no kernel to write, and would return an earlier call's upload. */
    if (direction == DEVICE_TO_HOST && bytes >= SMALLEST_TENSOR && !status) memset((void *)to, 0, bytes);
    if (!getenv("FAKE_ECHO")) return status;
    if (direction == HOST_TO_DEVICE && bytes >= 8 * SMALLEST_TENSOR && is_pageable(from)) {
        last_upload = bytes;
        for (int at = 0; at < 8 * SMALLEST_TENSOR; at++) last_upload = last_upload * 16777619 ^ ((uint8_t *)from)[at];
        last_upload ^= last_upload >> 15;
    }
    if (direction == DEVICE_TO_HOST && bytes >= SMALLEST_TENSOR) {
        uint32_t calls = number("FAKE_ROUNDING_CALLS");
        uint32_t one_to_two = (0x3f800000 | (last_upload & 0x7ffff0)) + (rounds_up || (calls && random() % calls == 0));
        memcpy((void *)to, &one_to_two, sizeof one_to_two);
    }
    return status;
}

int cudaMemcpy(WORDS) { return enter(__func__) ? ILLEGAL_ADDRESS : echo(PASS_ON, a, b, c, d); }
int cudaMemcpyAsync(WORDS) { return enter(__func__) ? ILLEGAL_ADDRESS : echo(PASS_ON, a, b, c, d); }
