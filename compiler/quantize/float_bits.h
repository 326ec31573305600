/* Between f32s and integers by way of their bits, so that no software float is called. Each
 * truncates, and what is too small to be a normal float is 0. An exponent is the power of two that
 * one step of an integer stands for. */
#ifndef INGOT_QUANTIZE_FLOAT_BITS_H
#define INGOT_QUANTIZE_FLOAT_BITS_H

#include "ir/builder.h"

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };

Value *shifted(Builder *b, Value *x, int left); /* an i32 times 2^left, rounded */
Value *bits_of_float(Builder *b, Value *x);     /* as an i32 */
Value *bits_of_magnitude(Builder *b, Value *x); /* those of |x|, which are in its order */
/* The bits of the float for an i32 or i64 that is positive. Those for 0 are of a number below 1. */
Value *bits_of_integer(Builder *b, Value *x);

/* An i32 that saturates below 2^bits, as NaN does too. */
Value *integer_from_float(Builder *b, Value *x, int exponent, int bits);
/* The same for i32 exponents of at least -126 that broadcast, where it is known to fit. */
Value *integer_in_block(Builder *b, Value *x, Value *exponent);
/* From an i32 or i64 that is not the lowest, and i32 exponents that broadcast. */
Value *float_from_integer(Builder *b, Value *x, Value *exponent);

#endif
