/* Trades a map's condition for a padded copy of what it reads. */
#ifndef INGOT_IR_PADDING_H
#define INGOT_IR_PADDING_H

#include "ir/builder.h"

/* A tensor with `fill` around it that `map` can read without its condition, which must say no more
 * than that the indices are in bounds. Adjusts `map`, or gives NULL. */
Value *pad_for_map(Builder *b, Value *x, Map *map, Scalar fill);
Value *pad_with(Builder *b, Value *x, Map *map, Value *fill); /* the same, for a scalar value */

#endif
