#include "ir/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name, *user_name;
    int bytes;
    DTypeKind kind;
} dtypes[] = {
#define X(id, ...) {__VA_ARGS__},
    DTYPES(X)
#undef X
};

const char *dtype_name(DType dtype)
{
    return dtypes[dtype].name;
}

const char *dtype_user_name(DType dtype)
{
    return dtypes[dtype].user_name;
}

int dtype_bytes(DType dtype)
{
    return dtypes[dtype].bytes;
}

DTypeKind dtype_kind(DType dtype)
{
    return dtypes[dtype].kind;
}

bool dtype_is_float(DType dtype)
{
    return dtypes[dtype].kind == KIND_FLOAT;
}

bool dtype_is_integer(DType dtype)
{
    return dtypes[dtype].kind == KIND_SIGNED || dtypes[dtype].kind == KIND_UNSIGNED;
}

/* The 16-bit floats differ only in where the exponent ends. */
static int fraction_bits(DType dtype)
{
    return dtype == DTYPE_F16 ? 10 : 7;
}

static double decode_half(DType dtype, unsigned bits)
{
    int width = fraction_bits(dtype), top = 0x7fff >> width;
    int exponent = (int)(bits & 0x7fff) >> width, fraction = (int)bits & ((1 << width) - 1);
    double magnitude = exponent ? ldexp(fraction + (1 << width), exponent - top / 2 - width)
                                : ldexp(fraction, 1 - top / 2 - width);
    if (exponent == top)
        magnitude = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* PyTorch rounds to float32 first. */
static uint16_t encode_half(DType dtype, float value)
{
    int width = fraction_bits(dtype), top = 0x7fff >> width, bias = top / 2;
    int sign = signbit(value) ? 0x8000 : 0, infinity = top << width;
    if (!isfinite(value))
        return (uint16_t)(sign | infinity | (isnan(value) ? 1 << (width - 1) : 0));
    int exponent = value == 0 ? 1 - bias : (int)max_int(ilogbf(value), 1 - bias);
    int64_t bits = ((int64_t)(exponent + bias - 1) << width) +
                   (int64_t)nearbyint(ldexp(fabsf(value), width - exponent));
    return (uint16_t)(sign | min_int(bits, infinity));
}

Scalar scalar_load(DType dtype, const void *data, int64_t index)
{
    const char *at = (const char *)data + index * dtype_bytes(dtype);
    if (dtype == DTYPE_F32) {
        float real;
        memcpy(&real, at, sizeof real);
        return (Scalar){.real = real};
    }
    Scalar value = {.integer = 0};
    memcpy(&value, at, (size_t)dtype_bytes(dtype));
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return (Scalar){.real = decode_half(dtype, (unsigned)value.integer)};
    return dtype == DTYPE_F64 ? value : scalar_from_int(dtype, value.integer);
}

void scalar_store(DType dtype, void *data, int64_t index, Scalar value)
{
    char *at = (char *)data + index * dtype_bytes(dtype);
    if (dtype == DTYPE_F32) {
        float real = (float)value.real;
        memcpy(at, &real, sizeof real);
        return;
    }
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        value.integer = encode_half(dtype, (float)value.real);
    memcpy(at, &value, (size_t)dtype_bytes(dtype));
}

Scalar scalar_from_double(DType dtype, double value)
{
    if (dtype == DTYPE_F64 || dtype == DTYPE_F32)
        return (Scalar){.real = dtype == DTYPE_F32 ? (float)value : value};
    if (dtype_is_float(dtype))
        return (Scalar){.real = decode_half(dtype, encode_half(dtype, (float)value))};
    if (dtype == DTYPE_BOOL)
        return (Scalar){.integer = value != 0};
    if (dtype == DTYPE_U64 && value >= 0x1p63)
        return (Scalar){.integer = (int64_t)(value < 0x1p64 ? (uint64_t)value : UINT64_MAX)};
    if (value >= 0x1p63 || value < -0x1p63)
        return scalar_from_int(dtype, value > 0 ? INT64_MAX : INT64_MIN);
    return scalar_from_int(dtype, isnan(value) ? 0 : (int64_t)value);
}

Scalar scalar_from_int(DType dtype, int64_t value)
{
    int unused_bits = 64 - 8 * dtype_bytes(dtype);
    uint64_t raised = (uint64_t)value << unused_bits;
    switch (dtype_kind(dtype)) {
    case KIND_BOOL:
        return (Scalar){.integer = value != 0};
    case KIND_UNSIGNED:
        return (Scalar){.integer = (int64_t)(raised >> unused_bits)};
    case KIND_SIGNED:
        return (Scalar){.integer = (int64_t)raised >> unused_bits};
    default:
        return scalar_from_double(dtype, dtype == DTYPE_F64 ? (double)value : (float)value);
    }
}

double scalar_to_double(DType dtype, Scalar value)
{
    if (dtype_is_float(dtype))
        return value.real;
    return dtype == DTYPE_U64 ? (double)(uint64_t)value.integer : (double)value.integer;
}

Scalar scalar_cast(DType to, DType from, Scalar value)
{
    if (dtype_is_float(from) || (from == DTYPE_U64 && dtype_is_float(to)))
        return scalar_from_double(to, scalar_to_double(from, value));
    return scalar_from_int(to, value.integer);
}

Scalar scalar_lowest(DType dtype)
{
    if (dtype_is_float(dtype))
        return (Scalar){.real = -INFINITY};
    return (Scalar){.integer =
                        dtype_kind(dtype) == KIND_SIGNED ? -scalar_highest(dtype).integer - 1 : 0};
}

Scalar scalar_highest(DType dtype)
{
    if (dtype_is_float(dtype))
        return (Scalar){.real = INFINITY};
    if (dtype_kind(dtype) == KIND_SIGNED)
        return (Scalar){.integer = INT64_MAX >> (64 - 8 * dtype_bytes(dtype))};
    return scalar_from_int(dtype, -1);
}

Array array_new(Context *context, DType dtype, int rank, const int64_t *dims)
{
    Array array = {.dtype = dtype, .rank = rank};
    int64_t count = 1;
    ASSERT(rank <= MAX_RANK);
    for (int i = 0; i < rank; i++) {
        array.dims[i] = dims[i];
        if (dims[i] < 0 || __builtin_mul_overflow(count, dims[i], &count))
            fail(context, "a tensor's size is negative or does not fit in 64 bits");
    }
    array.data = allocate(context, (size_t)count, (size_t)dtype_bytes(dtype));
    return array;
}

int64_t array_count(const Array *array)
{
    int64_t count = 1;
    for (int i = 0; i < array->rank; i++)
        count *= array->dims[i];
    return count;
}

size_t array_bytes(const Array *array)
{
    return (size_t)array_count(array) * (size_t)dtype_bytes(array->dtype);
}
