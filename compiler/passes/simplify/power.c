/* A power spectrum is the square of a modulus, and most of a modulus is there to keep the squares
 * of its parts in range. Their sum overflows only where the square of its root would too. */
#include "passes/simplify/rules.h"

#include <math.h>

/* The operand of that element, or NULL. Takes NULL too. */
static Value *operand_of(const Value *value, ElementOp op, int operand)
{
    return value && value_is_element(value, op) ? value->node->operands[operand] : NULL;
}

/* x, from select(x == infinity, infinity, ...). */
static Value *tested_for_infinity(const Value *value)
{
    const Value *test = operand_of(value, ELEMENT_SELECT, 0);
    bool is_so = operand_of(test, ELEMENT_EQ, 1) && is_fill_of(test->node->operands[1], INFINITY) &&
                 is_fill_of(value->node->operands[1], INFINITY);
    return is_so ? test->node->operands[0] : NULL;
}

/* The scale, from (x * scale)^2. */
static Value *scale_in_square(const Value *value, const Value *x)
{
    const Value *scaled = operand_of(value, ELEMENT_MUL, 0);
    bool is_so =
        scaled == operand_of(value, ELEMENT_MUL, 1) && operand_of(scaled, ELEMENT_MUL, 0) == x;
    return is_so ? scaled->node->operands[1] : NULL;
}

/* Whether they choose by the same conditions between numbers whose product is exactly 1. */
static bool are_reciprocal(const Value *x, const Value *y)
{
    if (value_is(x, OP_FILL) && value_is(y, OP_FILL))
        return x->node->attributes.scalar.real * y->node->attributes.scalar.real == 1;
    return operand_of(x, ELEMENT_SELECT, 0) &&
           operand_of(x, ELEMENT_SELECT, 0) == operand_of(y, ELEMENT_SELECT, 0) &&
           are_reciprocal(x->node->operands[1], y->node->operands[1]) &&
           are_reciprocal(x->node->operands[2], y->node->operands[2]);
}

static bool is_from_fft(const Value *part)
{
    return value_is(part, OP_MAP) && value_is(part->node->operands[0], OP_FFT);
}

/* hypotenuse(re, im)^2 = re^2 + im^2, or infinity if either is, even beside a NaN. Which parts of a
 * spectrum are infinite and which NaN is an accident of the algorithm, so there that is left out.
 */
Value *square_of_modulus(Builder *b, Value *x)
{
    Value *second = tested_for_infinity(x), *inner = operand_of(x, ELEMENT_SELECT, 2);
    Value *first = tested_for_infinity(inner), *length = operand_of(inner, ELEMENT_SELECT, 2);
    Value *re = operand_of(first, ELEMENT_ABS, 0), *im = operand_of(second, ELEMENT_ABS, 0);
    Value *total = operand_of(operand_of(length, ELEMENT_MUL, 0), ELEMENT_SQRT, 0);
    if (!re || !im || !operand_of(total, ELEMENT_ADD, 0))
        return NULL;
    Value *scale = scale_in_square(total->node->operands[0], first);
    if (!scale || scale != scale_in_square(total->node->operands[1], second) ||
        !are_reciprocal(scale, length->node->operands[1]))
        return NULL;
    Value *power = ir_add(b, ir_mul(b, re, re), ir_mul(b, im, im));
    if (is_from_fft(re) && is_from_fft(im))
        return power;
    Value *infinity = x->node->operands[1];
    power = ir_select(b, inner->node->operands[0], infinity, power);
    return ir_select(b, x->node->operands[0], infinity, power);
}
