/* Batches of real or complex matrices, in one form for both: [..., rows, columns, parts], where
 * `parts` is 1 or 2. Moving, selecting, adding and scaling by a real need not know which. */
#ifndef INGOT_OPERATORS_MATRICES_H
#define INGOT_OPERATORS_MATRICES_H

#include "operators/pairs.h"

/* Axes, counted from the end. */
enum { PARTS = 1, COLUMNS = 2, ROWS = 3 };

static inline Size size_along(const Value *m, int from_end)
{
    return m->shape.dims[m->shape.rank - from_end];
}

static inline Shape batch_of(const Value *m)
{
    return shape_of(m->shape.rank - ROWS, m->shape.dims);
}

/* A real or complex tensor of floats, with an axis of parts after at least `lowest` others. */
Value *arg_with_parts(Call *call, const char *name, int lowest);
Value *arg_square(Call *call, const char *name);
/* The right-hand sides of a system with the matrix `a`. Vectors are given as columns. */
Value *arg_sides(Call *call, const char *name, const Value *a, bool *are_vectors);
/* The real or complex tensor that has these parts. */
Argument result_of_parts(Builder *b, Value *x);
Argument result_of_sides(Builder *b, Value *x, bool are_vectors);

/* Elementwise. The results of the last two have one part. */
Value *parts_multiply(Builder *b, Value *x, Value *y);
Value *parts_divide(Builder *b, Value *x, Value *y);
Value *parts_conjugate(Builder *b, Value *x);
Value *parts_real(Builder *b, Value *x);
Value *parts_modulus(Builder *b, Value *x);

Value *matrices_transpose(Builder *b, Value *m);
Value *matrices_adjoint(Builder *b, Value *m);
Value *matrices_multiply(Builder *b, Value *x, Value *y);
/* Those of each matrix, in descending order along the last axis, with no axis of parts. */
Value *singular_values(Builder *b, Value *m);

#endif
