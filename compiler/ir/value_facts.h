/* Questions about values that several of the schedule's passes ask. */
#ifndef INGOT_IR_VALUE_FACTS_H
#define INGOT_IR_VALUE_FACTS_H

#include "ir/map.h"

/* For each value id, how many operands and yields name it. */
int *count_uses(const Program *program);

/* Whether a loop nest can compute the op one element at a time. Every other op reads and writes
 * whole contiguous buffers. */
bool op_is_formula(Op op);
bool value_accumulates(const Value *value); /* a reduction or a contraction */
int scanned_axis(const Node *scan);

/* Whether it is a transform matrix whose zeros are to be left out. Takes NULL too. */
bool value_is_sparse(const Value *value);

/* Whether they are small integers times one power of two, as the weights of a count, a stencil or a
 * binomial filter are. Their sums of products with small integers are exact in any order. */
bool floats_are_coarse(const float *numbers, int64_t count);

enum { LONGEST_UNROLLED = 7 }; /* the widest filter in common use */

/* Whether a contraction sums only a short window of its first operand, as a depthwise convolution
 * does. The window gets unrolled, and then conditions cost less than a padded copy would. */
bool sums_short_window(const Node *node);

/* The axis at `depth` in memory, outermost first. Without an order, the axes are as they come. */
int value_axis_at(const Value *value, int depth);
/* The innermost axis that is longer than 1, or -1. */
int value_inner_axis(const Value *value);
bool value_same_order(const Value *a, const Value *b); /* ignoring axes of size 1 */
bool value_is_contiguous(const Value *value);

bool map_uses(const Map *map, Size index);
/* The condition that each of `map`'s indices is within `source`. */
Size map_in_bounds(Context *context, const Map *map, const Shape *source);
/* Whether `value` is its operand moved by `shift` along each axis, with one number all around. */
bool value_is_padding(const Value *value, Size *shift);

/* Whether it is a contraction of two float16 operands into float32. */
bool multiplies_halves(const Node *node);

#endif
