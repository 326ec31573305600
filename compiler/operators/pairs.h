/* Complex tensors, which a decomposition handles as their two real parts. */
#ifndef INGOT_OPERATORS_PAIRS_H
#define INGOT_OPERATORS_PAIRS_H

#include "operators/vocabulary.h"

typedef struct {
    Value *real, *imaginary;
} Complex;

/* `pairs` has a last axis of (real, imaginary). */
Complex complex_split(Builder *b, Value *pairs);
Value *complex_join(Builder *b, Complex z);
/* The pairs of a real or complex tensor. */
Value *argument_pairs(Builder *b, Argument argument);
Value *conjugate_pairs(Builder *b, Value *pairs);
Complex complex_multiply(Builder *b, Complex x, Complex y);
Complex complex_divide(Builder *b, Complex x, Complex y);

typedef Value *RealOperator(Builder *b, Call *call);
/* Applies an operator that is linear in `self`, to each of its parts if it is complex. */
Argument apply_linear(Builder *b, Call *call, RealOperator *real);
/* The same for one that is linear in each of two arguments, such as a matrix product. */
Argument apply_bilinear(Builder *b, Call *call, RealOperator *real, const char *left,
                        const char *right);
/* Adds the argument `bias` if it or y is complex, along the axis of y that `later` others follow.
 */
Argument plus_complex_bias(Call *call, Argument y, int later);

#endif
