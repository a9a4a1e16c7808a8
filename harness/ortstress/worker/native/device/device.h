/* A CUDA device that computes nothing, behind the functions of CUDA's runtime, its driver, cuBLAS, cuDNN and cuFFT.
 *
 * Each function that gives the device work turns it into a Step: a name, its numbers, and the memory that it uses.
 * `steps.c` checks the step against the rule of `order.h`, and follows which data flows where.
 * `worker/devices/simulator.py` mirrors the structures of `control.c`, and is the only caller that is not ORT. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>

#include "order.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The runtime's statuses. The driver's have the same numbers. */
enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONFIGURATION = 9, INVALID_DEVICE = 101, INVALID_HANDLE = 400,
    NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_UNMATCHED = 903,
    CAPTURE_IMPLICIT = 906, CAPTURED_EVENT = 907,
};
enum { MOST_DEVICES = 16, LONGEST_NAME = 120 };

typedef uintptr_t Handle;

static inline uint64_t mix(uint64_t digest, uint64_t word) {
    digest = (digest ^ word ^ UINT64_C(0x2545f4914f6cdd1d)) * UINT64_C(0x9e3779b97f4a7c15);
    return digest ^ digest >> 29;
}

uint64_t mix_bytes(uint64_t digest, const void *bytes, size_t count);
#define MIX(digest, ...) mix_bytes(digest, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

/* control.c: the one lock, what is known of each thread, and what Python is told. */
typedef struct {
    int cuda_major, capability, devices;
} Hardware;

typedef struct {
    int device, last_error, delayed_error;
    char complaint[240];
    Handle own_streams[MOST_DEVICES];
    /* Zero outside a call. */
    uint32_t call, sender, steps;
    /* Stands for the line of the user's code that it is in, if any. */
    uint32_t place;
    /* The sum of the results of the call's steps, and the first step that no golden run has had. */
    uint64_t sent;
    Origin stray;
} Thread;

extern Hardware hardware;
extern __thread Thread self;
extern Order order;

void lock_device(void);
void unlock_device(const char *unused);
void offer_stop(void);
/* Holds the lock to the end of the function. */
#define LOCKED __attribute__((cleanup(unlock_device))) const char locked = (lock_device(), 0)
/* The same, in a function before which another call is worth letting in. */
#define STEP \
    offer_stop(); \
    LOCKED

/* Of the interleaving detector, where that is loaded. It keeps its record of such a lock short. */
__attribute__((weak, visibility("default"))) void interleave_note_allocator_lock(void *lock);

/* Returns `status`, which becomes the thread's last error. */
int refuse(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The same for a library's status, which leaves the runtime's last error as it was. */
int library_refuses(int status, const char *complaint);
void report_unmodelled(const char *what);
void report_unordered(Finding, const Access *earlier, const Access *later, bool is_pinned);

/* properties.c: `text`, with why the thread was last refused. */
const char *with_complaint(const char *text);

/* cublas.c: of a cudaDataType, some of which are narrower than a byte. */
size_t cuda_type_bits(int type);

/* handles.c */
typedef enum {
    STREAM = 1, EVENT, GRAPH, BLAS, BLAS_LAYOUT, BLAS_OPERATION, DNN, DNN_TENSOR, DNN_FILTER, DNN_WINDOW,
    DNN_SETTINGS, DNN_RNN, DNN_SEQUENCES, DNN_BACKEND, FFT_PLAN,
} Kind;

/* Returns its body, zeroed. */
void *create(Handle *created, Kind, size_t bytes);
/* NULL for a handle that was destroyed, or is of another kind. */
void *find(Handle, Kind);
bool destroy(Handle, Kind);

/* memory.c */
typedef enum { REAL, COMPUTED, COMPUTED_OVER_REAL } Substance;

/* What a stretch of memory holds: `tag` stands for the data, of which it has the part from `offset` on. */
typedef struct {
    uintptr_t start, end;
    uint64_t tag, offset;
    Substance substance;
    bool is_filling;
    uint32_t call;
} Content;

typedef struct {
    uintptr_t start, end;
    int device;
    bool is_pinned;
    uint32_t call;
    LIST(Content) contents;
} Allocation;

/* In control.c. For a download: its size, and the least real of what it holds. */
void report_step(const Origin *, uint64_t downloaded, Substance);

void reserve_memory(void);
bool is_device_address(uintptr_t address);
/* NULL for memory that was freed, or is the host's and pageable. */
Allocation *allocation_at(uintptr_t address);
uintptr_t allocate(size_t bytes, bool is_pinned);
void register_host_memory(uintptr_t start, size_t bytes);
bool release(uintptr_t start);
size_t memory_left(size_t *total);
/* The first that ends after `address`, or the end of the list. */
Content *content_from(Allocation *, uintptr_t address);
Content *content_at(Allocation *, uintptr_t address);
void set_content(Allocation *, Content);
/* How many bytes from `start` on hold something, up to `most`. */
size_t bytes_held(Allocation *, uintptr_t start, size_t most);
uint64_t mix_contents(uint64_t digest, Allocation *, uintptr_t start, size_t bytes);

/* streams.c */
typedef struct Graph Graph;

typedef struct {
    uint32_t number;
    int device;
    StreamKind kind;
    Graph *capture;
} Stream;

/* NULL, with the thread's last error set, when the handle is bad. */
Stream *stream_of(Handle);
int wait_for_stream(Stream *);
int wait_for_device(void);

/* steps.c */
typedef enum {
    READS, WRITES, UPDATES,
    /* A pointer that is not const, which many a kernel only reads. */
    MAY_WRITE,
    /* Eight bytes of a struct, which may be a pointer or numbers. */
    FIELD,
} Use;

typedef struct {
    uintptr_t at;
    Use use;
    /* Zero where the call does not say. `is_strided`: it skips some of them. */
    size_t bytes;
    bool is_strided;
    /* Of a field: which of its two halves the kernel's code reads. */
    uint8_t halves;
} Operand;

typedef struct Step Step;
typedef int Performer(const Step *, Stream *, const Origin *);

struct Step {
    const char *name;
    /* Stands for all that it is told but the addresses. */
    uint64_t identity;
    /* A copy or a filling has its own, and all other work has none. */
    Performer *perform;
    uint64_t value;
    LIST(Operand) operands;
};

/* The one step that is being put together. */
Step *begin_step(const char *name, uint64_t numbers);
void add_operand(Step *, Operand);
/* A table of `count` pointers, and what they point to. With no count, as many as were uploaded. */
void add_table(Step *, uintptr_t table, size_t count, Operand each);
#define USES(step, use, pointer, size) add_operand(step, (Operand){(uintptr_t)(pointer), use, size})
int send_step(const Step *, Handle stream);
int perform_step(const Step *, Stream *);
void check_order(Stream *, Access, const Allocation *);
void count_result(const Origin *, uint64_t result);

/* graphs.c */
int capture_step(Graph *, const Step *);
void join_capture(Stream *, Graph *);
/* For what a capture forbids. Returns the status, and spoils the capture. `stream` may be NULL. */
int refuse_in_capture(const Stream *, const char *what);
int refuse_beside_capture(const Stream *legacy);

/* copies.c */
void check_pending_uploads(void);

/* lessons.c */
typedef enum { NOT_LEARNING, FIRST_OF_PAIR, SECOND_OF_PAIR, REVISING, NOTING_RESULTS } Phase;
enum {
    /* The buffer is older than the call; or what it holds is from an earlier call, and may depend on that one. */
    OUTLIVES_CALL = 1, HOLDS_OLDER_RESULT = 2,
    /* The host had put data there: at loading, or in the call. */
    HOLDS_WEIGHTS = 4, HOLDS_UPLOAD = 8, HOLDS_FILLING = 16,
    /* It had gone back to the allocator, which under the arena leaves it valid for its stream. */
    WAS_FREED = 32,
    /* What a field was seen to be. */
    WAS_POINTER = 64, WAS_NUMBERS = 128, WAS_HOST_POINTER = 256,
    /* A number differed between steps that were alike in all else. */
    VARIES = 512,
};

typedef struct {
    uint64_t key;
    /* The least that was seen: bytes to the end of the buffer, and bytes that held something. */
    uint64_t extent, held;
    uint32_t flags;
    /* What the first call of each pair had, less what the second had. */
    uint32_t imbalance[2];
} Lesson;

extern Phase phase;
/* NULL when there is none, unless it is being learned. It moves when the next one is made. */
Lesson *lesson_for(uint64_t key);
void weigh_in(Lesson *, int half, uint32_t value);
/* Puts the true bytes of a download into `to`, if they are known. */
void recall_value(uint64_t digest, void *to, size_t bytes);
