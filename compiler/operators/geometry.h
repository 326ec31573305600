/* What the operators for views, shapes and indexing have in common. */
#ifndef INGOT_OPERATORS_GEOMETRY_H
#define INGOT_OPERATORS_GEOMETRY_H

#include "operators/operator.h"

/* The end of a row that takes views, or that only moves elements. */
#define VIEWS .aliases = true, .operands = OPERANDS_VIEWED
#define MOVES .operands = OPERANDS_MOVED

/* Checks that a size that the model computed can be that of a tensor. */
Size checked_extent(Builder *b, Size size);
Shape arg_shape(Call *call, const char *name);
/* The argument `memory_format`. */
Format arg_format(Call *call, Format absent);

/* These check an index against [-extent, extent), and give it in [0, extent). A tensor of indices
 * may hold negative ones only if it `wraps`. */
Size checked_index(Builder *b, Size index, Size extent);
Value *checked_indices(Builder *b, Value *indices, Size extent, bool wraps);

void require_rank(Builder *b, const Value *x, int lowest, int highest);
/* Fails if an operator would give an absurd number of tensors. */
int checked_list_length(Builder *b, int64_t length);

Shape shape_with_axis(Shape shape, int axis, Size dim);
Shape shape_without_axis(Shape shape, int axis);

Value *flattened(Builder *b, Value *x);
/* A tensor of rank 0 as one of rank 1, which is how operators along an axis treat it. */
Value *at_least_vector(Builder *b, Value *x);

/* Aliases. Arguments are known to be in range. */
Value *view_slice(Builder *b, Value *x, int axis, Size start, Size length, Size step);
Value *view_select(Builder *b, Value *x, int axis, Size index);
Value *view_unsqueeze(Builder *b, Value *x, int axis);
Value *view_diagonal(Builder *b, Value *x, Size offset, int first_axis, int second_axis);
/* As torch.atleast_1d, atleast_2d and atleast_3d. */
Value *view_at_least(Builder *b, Value *x, int rank);

/* The elements of x at checked `indices`, a vector, along one axis. */
Value *gather_along(Builder *b, Value *x, int axis, Value *indices);

/* The map of torch.gather, from the shape of `indices` to x, which must be at least as large along
 * every other axis than `axis`. If that is -1 no axis is indexed, which gives the corner of x. */
Map along_axis_map(Builder *b, const Value *x, int axis, const Value *indices);
/* The row-major positions at which a bool tensor is true. */
Value *true_positions(Call *call, Value *mask);

#endif
