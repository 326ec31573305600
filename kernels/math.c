/* Elementary functions, right for NaN, infinities, denormals, signed zeros and huge arguments.
 *
 * This is scalar C99, but no function named ingot_NAME_TYPE has a branch that depends on its
 * arguments, and the compiler widens each to any number of lanes. What needs a loop is a routine
 * behind unless_rare(). docs/kernels.md states the errors. */
#include "kernels/math_coefficients.h"

#include <stdbool.h>
#include <stdint.h>

#ifdef INGOT_WIDENED
#define MATH_INLINE static inline __attribute__((always_inline))
#define MATH_ENTRY __attribute__((always_inline))
#define MATH_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define MATH_INLINE static inline
#define MATH_ENTRY
#define MATH_UNROLLED
#endif

#define TERMS(table) table, (int)(sizeof(table) / sizeof((table)[0]))

#define TYPED(name) name##_f32
#define BY_TYPE(for_f32, for_f64) for_f32
#include "kernels/math_functions.h"
#undef TYPED
#undef BY_TYPE

#define TYPED(name) name##_f64
#define BY_TYPE(for_f32, for_f64) for_f64
#include "kernels/math_functions.h"
#undef TYPED
#undef BY_TYPE

/* x P(x^2) / Q(x^2) reaches 1 before x^2 is held at `limit`, and goes on rising with x. */
MATH_INLINE float sigmoid_ratio(float x, float limit, const float *top, const float *bottom,
                                int count)
{
    float square = at_most_f32(x * x, limit);
    float y = x * polynomial_f32(square, top, count) / polynomial_f32(square, bottom, count);
    return clamp_f32(y, -1, 1);
}

float ingot_tanh_f32(float x)
{
    return sigmoid_ratio(x, 81, tanh_top_f32, TERMS(tanh_bottom_f32));
}

float ingot_erf_f32(float x)
{
    return sigmoid_ratio(x, 16, erf_top_f32, TERMS(erf_bottom_f32));
}

double ingot_tanh_f64(double x)
{
    double growth = ingot_expm1_f64(2 * at_most_f64(magnitude_f64(x), 20));
    return with_sign_f64(growth / (growth + 2), x);
}

double ingot_erf_f64(double x)
{
    double size = at_most_f64(magnitude_f64(x), 6);
    double square = size * size;
    double near = size * polynomial_f64(square, TERMS(erf_near_f64));
    double tail = ingot_exp_f64(-square) * polynomial_f64(4 / (size + 2) - 1, TERMS(erf_far_f64));
    return with_sign_f64(choose_f64(size < 1, near, 1 - tail), x);
}

/* A 16-bit float is in the low half of a word. No step has a denormal float, which ARMv7's NEON
 * would flush. */
float ingot_from_f16(uint32_t half)
{
    uint32_t shifted = (half & 0x7fff) << 13;
    float normal = from_bits_f32(shifted + (112U << 23));
    float denormal = from_bits_f32(shifted + (113U << 23)) - 0x1p-14F;
    float special = from_bits_f32(shifted | 0x7f800000);
    float size =
        choose_f32(shifted < 1U << 23, denormal, choose_f32(shifted >= 31U << 23, special, normal));
    return from_bits_f32(bits_f32(size) | (half & 0x8000) << 16);
}

MATH_INLINE uint32_t choose_word(bool condition, uint32_t if_true, uint32_t if_false)
{
    return bits_f32(choose_f32(condition, from_bits_f32(if_true), from_bits_f32(if_false)));
}

uint32_t ingot_to_f16(float x)
{
    float size = at_most_f32(magnitude_f32(x), 65536);
    uint32_t bits = bits_f32(size);
    uint32_t normal = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    uint32_t denormal = bits_f32(size + 0.5F) - bits_f32(0.5F);
    uint32_t half = choose_word(size < 0x1p-14F, denormal, normal);
    return choose_word(x != x, 0x7e00, half) | (bits_f32(x) >> 16 & 0x8000);
}

uint32_t ingot_to_bf16(float x)
{
    uint32_t bits = bits_f32(x);
    return choose_word(x != x, 0x7fc0, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
