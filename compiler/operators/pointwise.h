/* Operators that compute each element from the same element of their operands. One function
 * promotes and widens the operands, applies a row's formula, and narrows the result. */
#ifndef INGOT_OPERATORS_POINTWISE_H
#define INGOT_OPERATORS_POINTWISE_H

#include "operators/vocabulary.h"

enum { MAX_POINTWISE_OPERANDS = 3 };

typedef enum {
    PROMOTE_USUAL,    /* torch.result_type */
    PROMOTE_TO_FLOAT, /* integers and bool give float32 */
    PROMOTE_TO_DOUBLE,
    PROMOTE_TO_BOOL,
    PROMOTE_COMPARED, /* as usual, but numbers too are rounded to a 16-bit float type */
} Promotion;

/* A row has one of the three functions. */
typedef struct Pointwise {
    Promotion promotion;
    const char *operands[MAX_POINTWISE_OPERANDS];
    Value *(*unary)(Builder *b, Value *x);
    Value *(*binary)(Builder *b, Value *x, Value *y);
    Value *(*formula)(Builder *b, Call *call, Value *const *x);
    bool has_optional_operands; /* any but the first may be None, and is then NULL */
} Pointwise;

Argument decompose_pointwise(Builder *b, Call *call);
/* The same for operands of which one at least is complex. */
Argument decompose_complex_pointwise(Builder *b, Call *call, const Argument *operands);

#define POINTWISE_FIELDS(function) \
    .general = (function), .format = FORMAT_POINTWISE, .operands = OPERANDS_AS_GIVEN
#define POINTWISE_DATA(...) .data = (&(const Pointwise){__VA_ARGS__})
#define POINTWISE_ROW(op, ...) \
    {"aten." op, POINTWISE_FIELDS(decompose_pointwise), POINTWISE_DATA(__VA_ARGS__)}
#define UNARY(op, promotion, function) POINTWISE_ROW(op, promotion, {"self"}, .unary = (function))
#define FUNCTION(op, function) UNARY(op, PROMOTE_TO_FLOAT, function)
#define BINARY(op, promotion, function) \
    POINTWISE_ROW(op, promotion, {"self", "other"}, .binary = (function))
#define FORMULA(op, promotion, function, ...) \
    POINTWISE_ROW(op, promotion, {__VA_ARGS__}, .formula = (function))

#endif
