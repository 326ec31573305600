/* What the C that `--emit c` writes starts with. */
#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error "This code needs IEEE arithmetic in each type's own precision."
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "This code needs a little-endian target."
#endif

#ifdef __GNUC__
/* The routines below are the same for every model, and a model uses only some. */
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#else
#define __attribute__(list)
#define __builtin_assume_aligned(pointer, alignment) (pointer)
#define __builtin_memcpy memcpy
#define __builtin_memset memset
#endif

/* The arena holds tensors of different types in turn, so it is read and written as bytes. */
#define DEFINE_ACCESS(name, Type)                                       \
    static inline Type load_##name(const char *base, intptr_t index)    \
    {                                                                   \
        Type x;                                                         \
        memcpy(&x, base + index * (intptr_t)sizeof x, sizeof x);        \
        return x;                                                       \
    }                                                                   \
    static inline void store_##name(char *base, intptr_t index, Type x) \
    {                                                                   \
        memcpy(base + index * (intptr_t)sizeof x, &x, sizeof x);        \
    }

typedef char *Pointer;

DEFINE_ACCESS(pointer, Pointer)
DEFINE_ACCESS(bool, uint8_t)
DEFINE_ACCESS(u8, uint8_t)
DEFINE_ACCESS(u16, uint16_t)
DEFINE_ACCESS(u32, uint32_t)
DEFINE_ACCESS(u64, uint64_t)
DEFINE_ACCESS(i8, int8_t)
DEFINE_ACCESS(i16, int16_t)
DEFINE_ACCESS(i32, int32_t)
DEFINE_ACCESS(i64, int64_t)
DEFINE_ACCESS(f16, uint16_t)
DEFINE_ACCESS(bf16, uint16_t)
DEFINE_ACCESS(f32, float)
DEFINE_ACCESS(f64, double)

/* The result may lie outside any object until an index brings it back. */
static inline Pointer offset_by(const char *base, intptr_t bytes)
{
    return (Pointer)((uintptr_t)base + (uintptr_t)bytes);
}

static inline int64_t size_min(int64_t x, int64_t y)
{
    return x < y ? x : y;
}

static inline int64_t size_max(int64_t x, int64_t y)
{
    return x > y ? x : y;
}

static inline int64_t size_mod(int64_t x, int64_t y)
{
    int64_t rest = y == 0 || y == -1 ? 0 : x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static inline int64_t size_div(int64_t x, int64_t y)
{
    if (y == 0 || y == -1)
        return (int64_t)((uint64_t)x * (uint64_t)y);
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

static inline int32_t leading_zeros(uint32_t x)
{
    int32_t count = 32;
    for (int half = 16; half; half /= 2) {
        if (x >> half) {
            x >>= half;
            count -= half;
        }
    }
    return count - (int32_t)x;
}

static inline int64_t saturate_i64(double x)
{
    if (x > -0x1p63 && x < 0x1p63)
        return (int64_t)x;
    return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

static inline uint64_t saturate_u64(double x)
{
    return x >= 0x1p64 ? UINT64_MAX : x > 0 ? (uint64_t)x : (uint64_t)saturate_i64(x);
}
