/* Python's numbers during decomposition. An int or a bool is a size. A float is a constant or an
 * f64 scalar, and turning one back into a size keeps as much as is known about it. */
#ifndef INGOT_OPERATORS_PYTHON_NUMBER_H
#define INGOT_OPERATORS_PYTHON_NUMBER_H

#include "operators/operator.h"

/* A number as it is, or the one element of a tensor, as Tensor.item() gives it. */
Argument python_number(Call *call, Argument argument);

/* An f64 scalar as a float, which is a constant where it can be. */
Argument python_float(Value *scalar);

/* An f64 scalar, rounded by ELEMENT_FLOOR, CEIL, TRUNC or ROUND. */
Size float_to_size(Builder *b, Value *scalar, ElementOp rounding);

/* ELEMENT_EQ, NE, LT or LE of two f64 scalars. */
Size float_compare(Builder *b, ElementOp op, Value *x, Value *y);

#endif
