/* Element types, single elements, and dense arrays of known shape. */
#ifndef INGOT_IR_DTYPE_H
#define INGOT_IR_DTYPE_H

#include "support/context.h"

enum { MAX_RANK = 16 };

typedef enum { KIND_BOOL, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT } DTypeKind;

/* A bool is one byte, 0 or 1. The 16-bit floats are for storage: they can be moved and cast. */
#define DTYPES(X)                              \
    X(BOOL, "bool", "bool", 1, KIND_BOOL)      \
    X(U8, "u8", "uint8", 1, KIND_UNSIGNED)     \
    X(U16, "u16", "uint16", 2, KIND_UNSIGNED)  \
    X(U32, "u32", "uint32", 4, KIND_UNSIGNED)  \
    X(U64, "u64", "uint64", 8, KIND_UNSIGNED)  \
    X(I8, "i8", "int8", 1, KIND_SIGNED)        \
    X(I16, "i16", "int16", 2, KIND_SIGNED)     \
    X(I32, "i32", "int32", 4, KIND_SIGNED)     \
    X(I64, "i64", "int64", 8, KIND_SIGNED)     \
    X(F16, "f16", "float16", 2, KIND_FLOAT)    \
    X(BF16, "bf16", "bfloat16", 2, KIND_FLOAT) \
    X(F32, "f32", "float32", 4, KIND_FLOAT)    \
    X(F64, "f64", "float64", 8, KIND_FLOAT)

typedef enum {
#define X(id, ...) DTYPE_##id,
    DTYPES(X)
#undef X
        DTYPE_COUNT
} DType;

const char *dtype_name(DType dtype);      /* in the IR: "f32" */
const char *dtype_user_name(DType dtype); /* in messages: "float32" */
int dtype_bytes(DType dtype);
DTypeKind dtype_kind(DType dtype);
bool dtype_is_float(DType dtype);
bool dtype_is_integer(DType dtype); /* not bool */

/* One element. Floats use `real`, rounded to their type. The rest use `integer`, wrapped to their
 * type; a u64 keeps its bits. */
typedef union {
    double real;
    int64_t integer;
} Scalar;

Scalar scalar_load(DType dtype, const void *data, int64_t index);
void scalar_store(DType dtype, void *data, int64_t index, Scalar value);
/* As ELEMENT_CAST: a float is truncated and saturated to 64 bits, NaN to 0, and then wraps. */
Scalar scalar_cast(DType to, DType from, Scalar value);
Scalar scalar_from_double(DType dtype, double value);
Scalar scalar_from_int(DType dtype, int64_t value);
double scalar_to_double(DType dtype, Scalar value);
Scalar scalar_lowest(DType dtype); /* -infinity for floats */
Scalar scalar_highest(DType dtype);

/* Row-major and contiguous. */
typedef struct Array {
    DType dtype;
    int rank;
    int64_t dims[MAX_RANK];
    void *data;
} Array;

/* Zeroed. Fails if its size overflows. */
Array array_new(Context *context, DType dtype, int rank, const int64_t *dims);
int64_t array_count(const Array *array);
size_t array_bytes(const Array *array);

#endif
