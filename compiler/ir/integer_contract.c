/* Sums of products of integers that have zero points. With n terms,
 *
 *     sum (x - a)(w - b) = sum x w - a sum w - b (sum x - n a),
 *
 * so the long sum multiplies the stored integers, which is what dot products take. */
#include "ir/integer.h"

#include "ir/evaluate.h"
#include "ir/padding.h"
#include "ir/value_facts.h"

typedef struct {
    Builder *builder;
    DType dtype;
    Shape shape, summed;
} Sum;

static Value *folded(Builder *b, Value *x)
{
    const Array *array =
        value_is(x, OP_FILL) || value_array(x) ? NULL : evaluate_constant(b->program, x);
    if (array && array_count(array) == 1)
        return ir_fill(b, x->dtype, x->shape, scalar_load(x->dtype, array->data, 0));
    return array ? ir_array(b, *array) : x;
}

static bool is_all(Builder *b, const Value *x, int64_t number)
{
    const Array *array = evaluate_constant(b->program, x);
    for (int64_t i = 0; array && i < array_count(array); i++)
        if (scalar_load(array->dtype, array->data, i).integer != number)
            return false;
    return array;
}

/* The same bytes with the other sign, which are 128 more or less. */
static void flip_sign(Builder *b, IntegerOperand *x)
{
    bool is_signed = x->integers->dtype == DTYPE_I8;
    Value *flipped = ir_binary(b, ELEMENT_XOR, x->integers, ir_integer(b, x->integers->dtype, 128));
    x->integers = ir_cast(b, flipped, is_signed ? DTYPE_U8 : DTYPE_I8);
    x->zero = folded(b, ir_binary_number(b, ELEMENT_ADD, x->zero, is_signed ? 128 : -128));
}

static Value *kept_narrow(Builder *b, Value *weights)
{
    const Array *array = value_array(weights) ? NULL : evaluate_constant(b->program, weights);
    if (!array)
        return weights;
    Constant *constant = NEW(b->context, Constant);
    *constant = (Constant){.array = *array, .is_packed = true};
    return ir_constant(b, constant);
}

/* The sum of x * y, which is 1 long along the axes that neither map uses. */
static Value *narrow_sum(const Sum *s, Value *x, const Map *x_map, Value *y, const Map *y_map)
{
    Builder *b = s->builder;
    Shape shape = s->shape;
    uint32_t slots = map_slots(x_map) | map_slots(y_map);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(slots >> axis & 1))
            shape.dims[axis] = ir_size(b, 1);
    return ir_contract(b, s->dtype, shape, s->summed, x, x_map, y, y_map);
}

static Value *total(const Sum *s, const IntegerOperand *x)
{
    Value *one = ir_integer(s->builder, DTYPE_I8, 1);
    return folded(s->builder, narrow_sum(s, x->integers, &x->map, one, &(Map){0}));
}

/* The sum of y over the terms in which x's condition holds. */
static Value *total_where(const Sum *s, const IntegerOperand *y, Size condition)
{
    Value *one = ir_integer(s->builder, DTYPE_I8, 1);
    return narrow_sum(s, one, &(Map){.condition = condition}, y->integers, &y->map);
}

static Value *as_scalar(Builder *b, Value *x)
{
    return size_is(shape_count(b->context, &x->shape), 1) ? ir_reshape(b, x, (Shape){0}) : NULL;
}

static void subtract_zero(Builder *b, IntegerOperand *x, Value *zero)
{
    DType wide = dtype_bytes(x->integers->dtype) == 1 ? DTYPE_I16 : DTYPE_I32;
    x->integers = ir_sub(b, ir_cast(b, x->integers, wide), ir_cast(b, zero, wide));
    x->zero = NULL;
}

/* A contraction skips the elements that fail a condition, which is right only for a zero point of
 * 0. Any other is written around the operand, or else taken off it first. */
static void settle_padding(Builder *b, IntegerOperand *x)
{
    Value *zero = x->zero && x->map.condition ? as_scalar(b, x->zero) : NULL;
    if (!zero)
        return;
    Value *padded = pad_with(b, x->integers, &x->map, ir_cast(b, zero, x->integers->dtype));
    if (padded)
        x->integers = padded;
    else
        subtract_zero(b, x, zero);
}

static void prepare(Builder *b, IntegerOperand *x)
{
    x->zero = x->zero ? folded(b, ir_cast(b, x->zero, DTYPE_I32)) : ir_integer(b, DTYPE_I32, 0);
    x->map = *ir_keep_map(b, &x->map);
    if (x->integers->dtype == DTYPE_U8)
        flip_sign(b, x);
    if (is_all(b, x->zero, 0))
        x->zero = NULL;
}

/* Whether no sum of products can leave an i32, whatever x holds. */
static bool fits_i32(const Sum *s, const IntegerOperand *x, const IntegerOperand *weights)
{
    Builder *b = s->builder;
    if (dtype_bytes(x->integers->dtype) > 2 || !value_array(weights->integers))
        return false;
    IntegerOperand sizes = *weights;
    sizes.integers = ir_unary(b, ELEMENT_ABS, ir_cast(b, weights->integers, DTYPE_I32));
    const Array *totals = evaluate_constant(b->program, total(s, &sizes));
    for (int64_t i = 0; totals && i < array_count(totals); i++)
        if (scalar_load(s->dtype, totals->data, i).integer >=
            1 << (32 - 8 * dtype_bytes(x->integers->dtype)))
            return false;
    return totals;
}

Value *ir_integer_contract(Builder *b, DType dtype, Shape shape, Shape summed, IntegerOperand x,
                           IntegerOperand weights, Value *bias)
{
    Sum s = {b, dtype, shape, summed};
    prepare(b, &x);
    prepare(b, &weights);
    settle_padding(b, &weights);
    weights.integers = kept_narrow(b, weights.integers);

    /* A short window is better off skipping its padding, and can if x is made unsigned. */
    Value *sums =
        ir_contract(b, dtype, shape, summed, x.integers, &x.map, weights.integers, &weights.map);
    if (x.zero && x.integers->dtype == DTYPE_I8 && sums_short_window(sums->node) &&
        is_all(b, x.zero, INT8_MIN)) {
        flip_sign(b, &x);
        x.zero = NULL;
    }
    node_remove(sums->node);
    settle_padding(b, &x);

    DType narrow = dtype == DTYPE_I64 && fits_i32(&s, &x, &weights) ? DTYPE_I32 : dtype;
    sums =
        ir_contract(b, narrow, shape, summed, x.integers, &x.map, weights.integers, &weights.map);
    sums = ir_cast(b, sums, dtype);

    Value *offset = bias ? ir_cast(b, bias, dtype) : ir_integer(b, dtype, 0);
    Value *x_zero = x.zero ? ir_cast(b, x.zero, dtype) : NULL;
    if (x_zero) {
        Value *weight_total =
            x.map.condition ? total_where(&s, &weights, x.map.condition) : total(&s, &weights);
        offset = ir_sub(b, offset, ir_mul(b, x_zero, weight_total));
    }
    if (weights.zero) {
        Value *zero = ir_cast(b, weights.zero, dtype), *one = ir_integer(b, DTYPE_I8, 1);
        Value *x_total =
            weights.map.condition ? total_where(&s, &x, weights.map.condition) : total(&s, &x);
        sums = ir_sub(b, sums, ir_mul(b, zero, x_total));
        if (x_zero) {
            Value *count = narrow_sum(&s, one, &(Map){.condition = x.map.condition}, one,
                                      &(Map){.condition = weights.map.condition});
            offset = ir_add(b, offset, ir_mul(b, ir_mul(b, x_zero, zero), count));
        }
    }
    return ir_add(b, sums, folded(b, offset));
}
