#include "operators/grids.h"

#include "operators/vocabulary.h"

/* Adding this to a small float leaves the nearest integer in its low bits. */
static const double rounder = 0x1.8p23;

Levels levels_of(DType dtype)
{
    return (Levels){dtype, scalar_to_double(dtype, scalar_lowest(dtype)),
                    scalar_to_double(dtype, scalar_highest(dtype))};
}

/* A u8 is made from an i8, since that is what integer contractions take. */
Value *round_to_levels(Builder *b, Value *steps, Value *zero, Levels levels)
{
    if (!dtype_is_integer(levels.dtype))
        fail(b->context, "cannot quantize to %s", dtype_user_name(levels.dtype));
    zero = ir_cast(b, zero ? zero : ir_integer(b, DTYPE_I32, 0), DTYPE_I32);
    Value *real_zero = ir_cast(b, zero, steps->dtype);
    steps = ir_max(b, steps, subtract_from(b, levels.low, real_zero));
    steps = ir_min(b, steps, subtract_from(b, levels.high, real_zero));
    if (dtype_bytes(levels.dtype) > 2 || steps->dtype != DTYPE_F32)
        return ir_cast(b, ir_add(b, ir_round(b, steps), real_zero), levels.dtype);

    Value *rounded = plus(b, steps, rounder);
    Value *bits = ir_elementwise(b, ELEMENT_BITCAST, DTYPE_I32, &rounded);
    if (levels.dtype != DTYPE_U8)
        return ir_cast(b, ir_add(b, bits, zero), levels.dtype);
    Value *lowered = ir_cast(b, ir_add(b, bits, plus(b, zero, INT8_MIN)), DTYPE_I8);
    return ir_cast(b, ir_binary_number(b, ELEMENT_XOR, lowered, INT8_MIN), DTYPE_U8);
}

/* x, for `x op number`. Else NULL. */
static Value *with_number(const Value *value, ElementOp op, double *number)
{
    if (!value_is_element(value, op) || !value_is(value->node->operands[1], OP_FILL))
        return NULL;
    *number = scalar_to_double(value->dtype, value->node->operands[1]->node->attributes.scalar);
    return value->node->operands[0];
}

bool is_rounding(const Value *value)
{
    double number;
    return value_is_element(value, ELEMENT_BITCAST) &&
           with_number(value->node->operands[0], ELEMENT_ADD, &number) && number == rounder;
}

Value *unrounded_steps(const Value *value, int32_t *zero)
{
    if (!value_is_element(value, ELEMENT_CAST) || !dtype_is_integer(value->dtype) ||
        dtype_bytes(value->dtype) > 2 || value->node->operands[0]->dtype != DTYPE_I32)
        return NULL;
    double added = 0;
    const Value *sum = value->node->operands[0], *bits = with_number(sum, ELEMENT_ADD, &added);
    bits = bits ? bits : sum;
    *zero = (int32_t)added;
    return is_rounding(bits) ? bits->node->operands[0]->node->operands[0] : NULL;
}

Value *signed_source(const Value *value)
{
    double mask;
    if (value->dtype != DTYPE_U8 || !value_is_element(value, ELEMENT_CAST))
        return NULL;
    Value *x = with_number(value->node->operands[0], ELEMENT_XOR, &mask);
    return x && x->dtype == DTYPE_I8 && mask == INT8_MIN ? x : NULL;
}

Value *from_levels(Builder *b, Value *integers, Value *scale, Value *zero)
{
    Value *steps = ir_cast(b, integers, scale->dtype);
    return ir_mul(b, zero ? ir_sub(b, steps, ir_cast(b, zero, scale->dtype)) : steps, scale);
}

DynamicGrid dynamic_grid(Builder *b, Value *x, int highest)
{
    uint32_t all = axes_between(0, x->shape.rank);
    Levels levels = {DTYPE_U8, 0, highest};
    Value *low = at_most(b, ir_drop_axes(b, ir_reduce(b, ELEMENT_MIN, x, all), all), 0);
    Value *high = at_least(b, ir_drop_axes(b, ir_reduce(b, ELEMENT_MAX, x, all), all), 0);
    Value *scale = number_if(b, ir_eq(b, low, high), 1, over(b, ir_sub(b, high, low), highest));
    Value *zero = round_to_levels(b, ir_div(b, ir_neg(b, low), scale), NULL, levels);
    return (DynamicGrid){round_to_levels(b, ir_div(b, x, scale), zero, levels), scale, zero};
}

Value *on_dynamic_grid(Builder *b, Value *x, int highest)
{
    DynamicGrid grid = dynamic_grid(b, x, highest);
    return from_levels(b, grid.integers, grid.scale, grid.zero);
}
