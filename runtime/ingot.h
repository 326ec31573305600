/* The part of the API that every model shares. Each generated header holds a copy, and the first
 * one that is included serves all. Later releases only add values, and fields at a struct's end. */
#ifndef INGOT_ABI_VERSION
#define INGOT_ABI_VERSION 1

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Arenas, states and weights start at multiples of this many bytes. */
#define INGOT_ALIGNMENT 64

#if defined(_MSC_VER)
#define INGOT_ALIGNED __declspec(align(64))
#define INGOT_INLINE static __inline
#else
#define INGOT_ALIGNED __attribute__((aligned(INGOT_ALIGNMENT)))
#define INGOT_INLINE static inline __attribute__((unused))
#endif

#ifdef __cplusplus
#define INGOT_CAST(Type, value) static_cast<Type>(value)
extern "C" {
#else
#define INGOT_CAST(Type, value) ((Type)(value))
#endif

/* A run that fails leaves the state and the inputs as they were, unless INGOT_NEEDS_RESET is added
 * to its status. Outputs hold nothing of use after any failure. */
typedef int32_t IngotStatus;
enum {
    INGOT_OK = 0,
    INGOT_SIZE_OUT_OF_BOUNDS = 1,
    INGOT_SIZE_MISMATCH = 2,
    INGOT_INDEX_OUT_OF_RANGE = 3,
    INGOT_DIVISION_BY_ZERO = 4,
    INGOT_PATH_NOT_TRACED = 5,
    INGOT_ASSERTION_FAILED = 6,
    INGOT_OUTPUT_TOO_SMALL = 7, /* that output's shape says what it needs */
    INGOT_CANCELLED = 8,
    INGOT_CUSTOM_OPERATOR_FAILED = 9,
    /* These are found before the model starts, and never need a reset. */
    INGOT_ARENA_TOO_SMALL = 10,
    INGOT_ARENA_MISALIGNED = 11,
    INGOT_BAD_STATE = 12,
    INGOT_BAD_WEIGHTS = 13,
    INGOT_BAD_ARGUMENT = 14,
    INGOT_UNSUPPORTED_CPU = 15,
    /* The state and mutated inputs may be half written. Runs give INGOT_BAD_STATE until the state
     * is reset or restored from a copy. */
    INGOT_NEEDS_RESET = 0x100
};
#define INGOT_CAUSE(status) ((status) & 0xff)

/* Calls task(job, worker, begin, end) on ranges that cover [0, count) once, and returns when all
 * have finished. Calls that overlap in time have different workers, each below context.workers. */
typedef void IngotTask(void *job, int32_t worker, size_t begin, size_t end);
typedef void IngotParallelFor(void *pool, IngotTask *task, void *job, size_t count);

/* Called on the caller's thread after each kernel. A result other than 0 cancels the run. */
typedef int32_t IngotStepHook(void *user, int32_t step);

typedef struct IngotArena {
    void *data;
    size_t bytes;
} IngotArena;

/* All that a run touches apart from its tensors. The caller owns it and what it points to. In every
 * field, zero is the default. Contexts that share no arena and no state can run at the same time.
 */
typedef struct IngotContext {
    uint32_t size;        /* of this struct */
    int32_t workers;      /* how many threads parallel_for may use */
    uint64_t seed;        /* of random operators, which advance it */
    IngotArena arenas[4]; /* as --arena names them; they hold nothing between runs */
    void *state;          /* holds no pointers, so it can be copied, moved and saved */
    size_t state_bytes;
    const void *weights; /* in place of those in the archive */
    size_t weights_bytes;
    IngotParallelFor *parallel_for;
    void *pool; /* for parallel_for */
    IngotStepHook *after_step;
    void *user;      /* for after_step and custom operators */
    int32_t variant; /* which CPU's code to run, in an archive for several */
    int32_t failure; /* private: what the last call's error text is */
    void *prepared;  /* private, like `release`: what --kernels xnnpack keeps on the heap */
    void (*release)(struct IngotContext *);
} IngotContext;

/* Frees what runs of a library with --kernels xnnpack have allocated. No other library does. */
INGOT_INLINE void ingot_release(IngotContext *context)
{
    if (context->release)
        context->release(context);
}

/* An input or an output of the generic call. `shape` may be NULL, except for a dynamic input. */
typedef struct IngotTensor {
    void *data;      /* row-major, without gaps, aligned as its elements */
    int64_t *shape;  /* read for an input, and written for an output */
    size_t capacity; /* of an output, in elements */
} IngotTensor;

enum {
    INGOT_BOOL = 1,
    INGOT_UINT8 = 2,
    INGOT_UINT16 = 3,
    INGOT_UINT32 = 4,
    INGOT_UINT64 = 5,
    INGOT_INT8 = 6,
    INGOT_INT16 = 7,
    INGOT_INT32 = 8,
    INGOT_INT64 = 9,
    INGOT_FLOAT16 = 10,
    INGOT_BFLOAT16 = 11,
    INGOT_FLOAT32 = 12,
    INGOT_FLOAT64 = 13
};

/* An argument or a result of a custom operator. A number has rank 0, a list of numbers rank 1, and
 * a string is its bytes with a final 0. Arguments that are None or left at their default are
 * absent. */
typedef struct IngotOperand {
    const char *name; /* as in the operator's schema; empty for a result */
    void *data;       /* row-major, without gaps; an argument's must not be written */
    const int64_t *shape;
    intptr_t rank;
    intptr_t type; /* such as INGOT_FLOAT32 */
} IngotOperand;

/* Fills every output, and returns 0 or else ends the run with INGOT_CUSTOM_OPERATOR_FAILED. */
typedef int32_t IngotCustomOperator(void *user, const IngotOperand *inputs, size_t input_count,
                                    const IngotOperand *outputs, size_t output_count);

enum {
    INGOT_TENSOR_DYNAMIC = 1,
    INGOT_TENSOR_WRITTEN = 2, /* an input that the model mutates */
    INGOT_TENSOR_COMPLEX = 4  /* its last axis is (real, imaginary) */
};

/* The descriptor holds no pointers. An offset counts bytes from its start. */
typedef uint32_t IngotOffset;

typedef struct IngotTensorInfo {
    IngotOffset name;
    int32_t type, element_bytes, rank;
    uint32_t flags;
    IngotOffset shape, strides; /* the largest, in elements; -1 where there is no bound */
    float scale;                /* an element stands for scale * (element - zero_point) */
    int32_t zero_point;
} IngotTensorInfo;

typedef struct IngotEntryInfo {
    IngotOffset name;
    int32_t input_count, output_count;
    IngotOffset tensors; /* inputs, then outputs */
} IngotEntryInfo;

typedef struct IngotDescriptor {
    uint32_t size; /* of this struct */
    uint32_t abi_version;
    uint64_t arena_bytes;  /* of all arenas, at the bounds, with one worker */
    uint64_t worker_bytes; /* more arena for each further worker */
    uint64_t state_bytes, weights_bytes;
    IngotOffset name, target;
    int32_t entry_count;
    IngotOffset entries;
    int32_t step_count;
    int32_t needs_weights; /* whether they are outside the archive */
    int32_t arena_count;   /* above 1 only with --arena */
    int32_t worker_arena;  /* the one that grows by worker_bytes */
    uint64_t each_arena_bytes[4];
} IngotDescriptor;

/* A model's functions, for code that runs any model. */
typedef struct IngotModel {
    const IngotDescriptor *(*descriptor)(void);
    IngotStatus (*init)(IngotContext *, size_t context_bytes, void *arena, size_t arena_bytes);
    IngotStatus (*reset)(IngotContext *);
    IngotStatus (*call)(IngotContext *, int32_t entry, const IngotTensor *);
    size_t (*arena_bytes)(int32_t workers, int32_t entry, const IngotTensor *);
    const char *(*error_text)(const IngotContext *);
    const char *(*step_name)(const IngotContext *, int32_t step);
} IngotModel;

INGOT_INLINE const char *ingot_string(const IngotDescriptor *descriptor, IngotOffset offset)
{
    return INGOT_CAST(const char *, INGOT_CAST(const void *, descriptor)) + offset;
}

#define INGOT_AT(Type, descriptor, offset) \
    INGOT_CAST(const Type *, INGOT_CAST(const void *, ingot_string(descriptor, offset)))

INGOT_INLINE const int64_t *ingot_dims(const IngotDescriptor *descriptor, IngotOffset offset)
{
    return INGOT_AT(int64_t, descriptor, offset);
}

INGOT_INLINE const IngotEntryInfo *ingot_entry(const IngotDescriptor *descriptor, int32_t index)
{
    const IngotOffset *entries = INGOT_AT(IngotOffset, descriptor, descriptor->entries);
    return INGOT_AT(IngotEntryInfo, descriptor, entries[index]);
}

INGOT_INLINE const IngotTensorInfo *ingot_tensor(const IngotDescriptor *descriptor,
                                                 const IngotEntryInfo *entry, int32_t index)
{
    const IngotOffset *tensors = INGOT_AT(IngotOffset, descriptor, entry->tensors);
    return INGOT_AT(IngotTensorInfo, descriptor, tensors[index]);
}

#ifdef __cplusplus
}
#endif

#endif
