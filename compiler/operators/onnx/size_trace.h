/* Following one element of a small tensor back to the sizes and constants that it was made from:
 * integers in shape_arithmetic.c, and floats in float_sizes.c. */
#ifndef INGOT_OPERATORS_ONNX_SIZE_TRACE_H
#define INGOT_OPERATORS_ONNX_SIZE_TRACE_H

#include "operators/onnx/onnx.h"

typedef struct {
    Builder *b;
    int steps; /* shared operands are visited again, so the walk needs a limit */
    bool met_floats;
} Walk;

typedef struct {
    const Value *tensor; /* NULL if it cannot be worked out */
    Size index[MAX_RANK];
} Element;

/* How a float differs from its fraction. One rounding cannot carry it across a whole number. */
typedef enum { EXACT, ROUNDED_ONCE, APPROXIMATE } Accuracy;

typedef struct {
    Size over, under; /* NULL if it cannot be worked out; `under` is not negative */
    Accuracy accuracy;
} Fraction;

/* The same element, before the maps, gathers and joins that only moved it. */
Element traced_origin(Walk *walk, const Value *x, const Size *index);
bool traced_constant(Walk *walk, Element element, Scalar *value);
Size traced_size(Walk *walk, const Value *x, const Size *index); /* or NULL */
Fraction traced_fraction(Walk *walk, const Value *x, const Size *index);
/* An element of the result of a node that rounds a float or casts it to an integer, or NULL. */
Size traced_whole(Walk *walk, const Node *node, const Size *index);

Fraction fraction_of_number(Builder *b, double number);
Fraction fraction_of_size(Builder *b, Size size);
Fraction fraction_product(Fraction x, Fraction y);
/* x after FLOOR, CEIL, TRUNC or ROUND. `whole` is the scalar that holds it at run time. */
Size fraction_whole(Builder *b, Fraction x, ElementOp rounding, Value *whole);

#endif
