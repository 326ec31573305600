/* PyTorch's element types, which unlike the IR's include the complex ones. */
#ifndef INGOT_OPERATORS_ELEMENT_TYPE_H
#define INGOT_OPERATORS_ELEMENT_TYPE_H

#include "operators/operator.h"

typedef struct {
    DType dtype; /* of the parts, if it is complex */
    bool is_complex;
} ElementType;

/* That of a tensor, or the one that PyTorch gives a Python number. */
ElementType argument_type(Builder *b, Argument argument);
/* The argument `dtype`. */
ElementType arg_element_type(Call *call, ElementType absent);
/* A tensor or a number as a tensor of this type, as Tensor.to converts it. */
Argument argument_converted(Builder *b, Argument argument, ElementType type);
/* The same, and broadcast. */
Argument argument_spread(Builder *b, Argument argument, ElementType type, Shape shape);
/* A copy in storage of its own, laid out by `format` or like the tensor `like`. */
Argument argument_fresh(Builder *b, Argument tensor, Format format, Argument like);

#endif
