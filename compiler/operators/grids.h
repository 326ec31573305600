/* Between real numbers and the integers that stand for them, (integer - zero) * scale.
 *
 * Every quantized operator decomposes to the float one between these, and the pass `adopt` then
 * finds the integers again. Scales and zero points broadcast, and a zero point may be NULL. */
#ifndef INGOT_OPERATORS_GRIDS_H
#define INGOT_OPERATORS_GRIDS_H

#include "ir/builder.h"

/* The integers that a quantized tensor may hold. */
typedef struct Levels {
    DType dtype;
    double low, high;
} Levels;

Levels levels_of(DType dtype); /* all of an integer type */

/* clamp(round(steps) + zero), with ties to even. `zero` holds integers, in any type. */
Value *round_to_levels(Builder *b, Value *steps, Value *zero, Levels levels);
/* If `value` is what round_to_levels() gave for a fixed zero point and up to 16 bits, its steps,
 * clamped but not yet rounded. Else NULL. No other operator rounds in that way. */
Value *unrounded_steps(const Value *value, int32_t *zero);
/* Whether it is where such a result's steps are rounded, whatever its zero point. */
bool is_rounding(const Value *value);
/* The i8 that is 128 less than a u8, if the u8 was made from one. Else NULL. */
Value *signed_source(const Value *value);

/* In the scale's type. */
Value *from_levels(Builder *b, Value *integers, Value *scale, Value *zero);

/* x on the grid of u8s from 0 to `highest` that spans its own values and 0. */
typedef struct DynamicGrid {
    Value *integers, *scale, *zero;
} DynamicGrid;

DynamicGrid dynamic_grid(Builder *b, Value *x, int highest);
Value *on_dynamic_grid(Builder *b, Value *x, int highest); /* and back again */

#endif
