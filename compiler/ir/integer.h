/* The integer form of a quantized layer, which every importer and the quantizer build alike: sums
 * of products of integers less their zero points, a rescale, and a clamp to a narrow type.
 *
 * These only append primitives, so they serve in a decomposition and on a pure graph. A "constant"
 * here is anything that evaluate_constant() can compute, which a view or a `fresh` is not. */
#ifndef INGOT_IR_INTEGER_H
#define INGOT_IR_INTEGER_H

#include "ir/builder.h"

/* An f64 or i32 constant that varies along `axis` of a tensor of that rank, or a scalar if `count`
 * is 1. The numbers are copied. */
Value *ir_channel_scales(Builder *b, const double *scales, int64_t count, int axis, int rank);
Value *ir_channel_integers(Builder *b, const int32_t *numbers, int64_t count, int axis, int rank);

/* One side of an integer contraction. */
typedef struct IntegerOperand {
    Value *integers; /* i8, u8 or i16 */
    Map map;         /* as for ir_contract(); where its condition fails the element is `zero` */
    /* NULL for 0. Else integers within the operand's type, in any integer type, that broadcast
     * against the result. They need not be constant. */
    Value *zero;
} IntegerOperand;

/* bias + the sum of (x - x.zero) * (weights - weights.zero), in i32 or i64, which may wrap. `bias`
 * is NULL, or integers that broadcast against the result. Weights that are a constant stay narrow,
 * and what follows from them alone is computed now. They may also be a second activation. */
Value *ir_integer_contract(Builder *b, DType dtype, Shape shape, Shape summed, IntegerOperand x,
                           IntegerOperand weights, Value *bias);

/* How x * scale becomes an integer. All but the last use no float at run time. */
typedef enum {
    /* TensorFlow Lite Micro's MultiplyByQuantizedMultiplier(), bit for bit. An i32 is rounded
     * twice, with ties going up and then away from zero. An i64 meets a multiplier of 16 bits and
     * is rounded once. */
    ROUND_AS_GEMMLOWP,
    ROUND_TO_EVEN,  /* once, from the exact product with the multiplier */
    ROUND_CHEAPLY,  /* twice, with ties going up: within 3/4 of a step if the scale is under 1/2 */
    ROUND_IN_FLOAT, /* an f32 product, to even, as in ONNX Runtime and PyTorch */
} Rounding;

/* multiplier * 2^(shift - 31), as TensorFlow Lite's QuantizeMultiplier() gives it. To rescale by a
 * pair that was worked out otherwise, pass ldexp(multiplier, shift - 31), which is exact. */
typedef struct FixedScale {
    int32_t multiplier;
    int shift;
} FixedScale;

FixedScale fixed_scale(double scale);

/* x * scale as an i32. `x` is i32, or i64 within 48 bits. `scale` is a finite float constant that
 * broadcasts against it; only ROUND_IN_FLOAT takes one that is not constant. A result that does not
 * fit wraps, or with ROUND_IN_FLOAT saturates. */
Value *ir_rescale(Builder *b, Value *x, Value *scale, Rounding rounding);

/* The integers of a result. `low` and `high` are stored values, so they include `zero`. */
typedef struct IntegerRange {
    DType dtype;
    int32_t zero, low, high;
} IntegerRange;

IntegerRange integer_range(DType dtype, int32_t zero); /* all of a type of 8 or 16 bits, or i32 */
/* clamp(x + zero, low, high) in the range's type, for an i32. */
Value *ir_saturate(Builder *b, Value *x, IntegerRange range);
/* ir_saturate() of ir_rescale(), but cheaper: it leaves out what the clamp would hide. */
Value *ir_requantize(Builder *b, Value *x, Value *scale, Rounding rounding, IntegerRange range);

/* gemmlowp's SaturatingRoundingDoublingHighMul() and RoundingDivideByPOT() of i32s. Each exponent
 * is from 0 to 31, and need not be constant. */
Value *ir_multiply_high(Builder *b, Value *x, Value *y);
Value *ir_divide_by_power(Builder *b, Value *x, Value *exponent);

/* The 256 values of i8 or u8, in rising order. */
Value *ir_table_domain(Builder *b, DType dtype);
/* The entry for each element of x, an i8 or u8. `table` is a constant of any type with an entry for
 * each value of the domain: an array, or any function of ir_table_domain(). */
Value *ir_lookup(Builder *b, Value *x, Value *table);

#endif
