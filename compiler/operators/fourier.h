/* Unnormalised transforms along the last axis of a signal. A complex signal is given as pairs. */
#ifndef INGOT_OPERATORS_FOURIER_H
#define INGOT_OPERATORS_FOURIER_H

#include "operators/pairs.h"

/* The `length` real samples whose spectrum begins with `pairs`. Missing bins are zero. */
Value *inverse_real_transform(Builder *b, Value *pairs, Size length);
/* x / sqrt(length) ^ halves. */
Value *scale_by_length(Builder *b, Value *x, Size length, int64_t halves);

#endif
