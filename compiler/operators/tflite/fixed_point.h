/* Functions of i32s in fixed point, with the roundings of gemmlowp and TensorFlow Lite Micro. Qn
 * has n bits between the sign and the point, so Q0 is [-1, 1), where INT32_MAX stands for 1. */
#ifndef INGOT_OPERATORS_TFLITE_FIXED_POINT_H
#define INGOT_OPERATORS_TFLITE_FIXED_POINT_H

#include "operators/tflite/tflite.h"

NUMBER_SHORTHAND(shifted_left, SHL)
NUMBER_SHORTHAND(shifted_right, SHR)
NUMBER_SHORTHAND(masked, AND)

static inline Value *clamped(Builder *b, Value *x, double low, double high)
{
    return at_most(b, at_least(b, x, low), high);
}

Value *fixed_halved(Builder *b, Value *x, int times); /* rounded, with ties away from 0 */
Value *fixed_leading_zeros(Builder *b, Value *x);     /* of an x above 0 */
/* x * multiplier * 2^(shift - 31), where both are known only at run time. */
Value *fixed_rescaled(Builder *b, Value *x, Value *multiplier, Value *shift);
/* The largest x for which x * 2^shift lies within 2^bits - 1 as Q`bits`. */
int32_t fixed_radius(int bits, int shift);

Value *fixed_exp(Builder *b, Value *x, int bits); /* Q0, of Q`bits` that is not positive */
Value *fixed_sigmoid(Builder *b, Value *x);       /* Q0, of Q4 */
Value *fixed_tanh(Builder *b, Value *x);          /* Q0, of Q4 */
Value *fixed_log(Builder *b, Value *x);           /* Q5, of Q12 that is at least 1 */

/* These give a Q0 and a shift. The reciprocal is of Q`bits` above 0, and is to be shifted right.
 * The root is of an integer that is not negative, and is to be shifted left. */
Value *fixed_reciprocal(Builder *b, Value *x, int bits, Value **shift);
Value *fixed_inverse_root(Builder *b, Value *x, Value **shift);

/* table[index + offset] as an i32. The caller knows that it is in range. */
Value *table_entry(Builder *b, Value *table, Value *index, int offset);

/* In steps of 2^-15, of x in steps of 2^-12 / 3. */
Value *short_sigmoid(Builder *b, Value *x);
Value *short_tanh(Builder *b, Value *x);

/* A float function of 16-bit integers, as 512 straight pieces. `x` is an i32 within 16 bits, and
 * has the scale and zero point of `from`. The result is an i32 with the scale of `to`. */
Value *short_function(Builder *b, Value *x, Tensor from, Tensor to,
                      Value *(*function)(Builder *b, Value *x));

#endif
