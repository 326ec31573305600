/* Computes a value on an i8 grid straight from the integers that it follows from.
 *
 * The constants on the way, and the grid's own scale, are gathered into one gain and one offset. At
 * a contraction the offset becomes an i32 bias and the gain a single multiplier, in f32 or in 32.32
 * fixed point. No product feeds an addition directly, so whether a target fuses the two cannot
 * change a bit. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"

#include <math.h>

/* x * gain + offset, with f32 constants that broadcast against x. `offset` may be NULL. */
typedef struct {
    Value *gain, *offset;
} Affine;

typedef struct {
    Quantizer *quantizer;
    Builder *builder;
    bool is_fixed_point;
} Lowering;

/* source[map] over `shape`, but with size 1 along the axes that the map ignores. */
static Shape varying_shape(Context *context, const Map *map, Shape shape)
{
    uint32_t slots = map_slots(map);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(slots >> axis & 1))
            shape.dims[axis] = size_constant(context, 1);
    return shape;
}

static bool read_constant(Builder *b, Value *value, Value **constant)
{
    if (value_is(value, OP_FILL)) {
        if (b)
            *constant = ir_fill(b, value->dtype, (Shape){0}, value->node->attributes.scalar);
        return true;
    }
    bool is_map = value_is(value, OP_MAP) && value->node->operand_count == 1;
    Value *source = is_map ? value->node->operands[0] : value;
    Map map = is_map ? *value->node->attributes.maps[0] : map_identity(&value->shape);
    if (!value_array(source) || !value->shape.rank)
        return false;
    Shape shape = varying_shape(value->shape.dims[0]->context, &map, value->shape);
    if (b && shape_is_static(&shape))
        *constant = ir_map(b, source, shape, &map);
    return shape_is_static(&shape);
}

Value *split_constant(Builder *b, const Value *value, Value **constant)
{
    bool commutes = value_is_element(value, ELEMENT_ADD) || value_is_element(value, ELEMENT_MUL);
    if (!commutes && !value_is_element(value, ELEMENT_SUB) && !value_is_element(value, ELEMENT_DIV))
        return NULL;
    Value *const *x = value->node->operands;
    if (read_constant(b, x[1], constant))
        return x[0];
    return commutes && read_constant(b, x[0], constant) ? x[1] : NULL;
}

Value *split_clamp(const Value *value, double *limit)
{
    if (!value_is_element(value, ELEMENT_MIN) && !value_is_element(value, ELEMENT_MAX))
        return NULL;
    Value *const *x = value->node->operands;
    int side = value_is(x[1], OP_FILL);
    if (!value_is(x[side], OP_FILL))
        return NULL;
    *limit = x[side]->node->attributes.scalar.real;
    return x[!side];
}

static bool is_within(Builder *b, const Value *constant, double limit)
{
    const Array *array = evaluate_constant(b->program, constant);
    return array && array_is_within(array, limit);
}

static Value *to_fixed_point(Builder *b, Value *constant, DType dtype)
{
    Value *raised = ir_binary_number(b, ELEMENT_MUL, constant, 0x1p32);
    return ir_cast(b, ir_unary(b, ELEMENT_ROUND, raised), dtype);
}

/* A multiplier below 1/2 is kept as an i32, for the widening multiply that most cores have. */
static Value *multiply(const Lowering *l, Value *integers, Value *gain)
{
    Builder *b = l->builder;
    if (!l->is_fixed_point)
        return ir_mul(b, ir_cast(b, integers, DTYPE_F32), gain);
    Value *factor = is_within(b, gain, 0.49)
                        ? ir_constant(b, pack_constant(b, to_fixed_point(b, gain, DTYPE_I32)))
                        : to_fixed_point(b, gain, DTYPE_I64);
    return ir_mul(b, ir_cast(b, integers, DTYPE_I64), ir_cast(b, factor, DTYPE_I64));
}

/* The minimum changes no result that fits an i8. It stands between a product and a sum. */
static Value *as_summand(const Lowering *l, Value *x)
{
    return !l->is_fixed_point && value_is_element(x, ELEMENT_MUL)
               ? ir_binary_number(l->builder, ELEMENT_MIN, x, 0x1p40)
               : x;
}

/* For (integers - zero) * scale. The offset joins the integers only where they are fine enough. */
static Value *lower_integers(const Lowering *l, Value *integers, Value *zero, Value *scale,
                             Affine a)
{
    Builder *b = l->builder;
    Value *gain = ir_mul(b, a.gain, scale);
    Value *bias = a.offset ? ir_unary(b, ELEMENT_ROUND, ir_div(b, a.offset, gain)) : NULL;
    if (bias && is_within(b, gain, 0x1p-3) && is_within(b, bias, 0x1p29)) {
        zero = ir_sub(b, zero, ir_cast(b, bias, DTYPE_I32));
        a.offset = NULL;
    }
    Value *product = multiply(l, ir_add(b, integers, ir_unary(b, ELEMENT_NEG, zero)), gain);
    if (!a.offset)
        return product;
    return ir_add(b, as_summand(l, product),
                  l->is_fixed_point ? to_fixed_point(b, a.offset, DTYPE_I64) : a.offset);
}

/* For the sum of `value` over `axes`, which may be none. */
static Value *lower_stored(const Lowering *l, Value *value, uint32_t axes, Affine a)
{
    Builder *b = l->builder;
    const Note *note = quantize_activation(l->quantizer, value);
    Value *steps =
        ir_binary_number(b, ELEMENT_SUB, ir_cast(b, note->quantized, DTYPE_I32), note->grid.zero);
    return lower_integers(l, ir_reduce(b, ELEMENT_ADD, steps, axes), ir_integer(b, DTYPE_I32, 0),
                          ir_number(b, DTYPE_F32, note->grid.scale), a);
}

/* The constant as seen from the source of a map, or NULL if its shape would be dynamic there. */
static Value *move_constant(Builder *b, Value *constant, const Value *mapped, const Map *inverse)
{
    Map broadcast = ir_broadcast_map(b, &constant->shape, &mapped->shape);
    Map map = map_compose(&broadcast, inverse);
    Shape shape = varying_shape(b->context, &map, mapped->node->operands[0]->shape);
    return shape_is_static(&shape) ? ir_map(b, constant, shape, &map) : NULL;
}

static bool is_stored(const Lowering *l, const Value *value)
{
    const Note *note = note_of(l->quantizer, value);
    return note->quantized || note->uses > 1;
}

/* Whether lowering it reaches a contraction's sums. A kernel holds only one. */
static bool reaches_sums(const Lowering *l, const Value *value)
{
    if (is_stored(l, value) || value_is(value, OP_CONTRACT) || value_is(value, OP_REDUCE))
        return !is_stored(l, value);
    for (int i = 0; i < value->node->operand_count; i++) {
        const Value *operand = value->node->operands[i];
        if (note_of(l->quantizer, operand)->is_integral && reaches_sums(l, operand))
            return true;
    }
    return false;
}

static Value *lower_node(const Lowering *l, Value *value, Affine a);

static Value *lower_value(const Lowering *l, Value *value, Affine a)
{
    return is_stored(l, value) ? lower_stored(l, value, 0, a) : lower_node(l, value, a);
}

static Value *lower_map(const Lowering *l, Value *value, Affine a)
{
    Builder *b = l->builder;
    Value *source = value->node->operands[0];
    const Map *map = value->node->attributes.maps[0];
    Map inverse;
    if (!map_invert(b->context, map, &source->shape, &value->shape, &inverse))
        return lower_stored(l, value, 0, a);
    Affine moved = {move_constant(b, a.gain, value, &inverse),
                    a.offset ? move_constant(b, a.offset, value, &inverse) : NULL};
    if (!moved.gain || (a.offset && !moved.offset))
        return lower_stored(l, value, 0, a);
    return ir_map(b, as_summand(l, lower_value(l, source, moved)), value->shape, map);
}

static Value *lower_arithmetic(const Lowering *l, const Value *value, Affine a)
{
    Builder *b = l->builder;
    ElementOp op = value->node->attributes.element;
    Value *constant = NULL;
    Value *x = split_constant(b, value, &constant);
    if (x && (op == ELEMENT_MUL || op == ELEMENT_DIV))
        return lower_value(l, x, (Affine){ir_binary(b, op, a.gain, constant), a.offset});
    if (x) {
        Value *offset = a.offset ? a.offset : ir_number(b, DTYPE_F32, 0);
        return lower_value(l, x,
                           (Affine){a.gain, ir_binary(b, op, offset, ir_mul(b, a.gain, constant))});
    }
    Value *const *terms = value->node->operands;
    if (reaches_sums(l, terms[0]) && reaches_sums(l, terms[1]))
        quantize_activation(l->quantizer, terms[1]);
    Value *first = as_summand(l, lower_value(l, terms[0], a));
    return ir_binary(b, op, first, as_summand(l, lower_value(l, terms[1], (Affine){a.gain, NULL})));
}

static Value *lower_node(const Lowering *l, Value *value, Affine a)
{
    const Node *node = value->node;
    const Note *note = note_of(l->quantizer, value);
    double limit;
    if (node->op == OP_CONTRACT)
        return lower_integers(l, note->sums, note->zero, note->scale, a);
    if (node->op == OP_MAP)
        return lower_map(l, value, a);
    if (node->op == OP_REDUCE && node->attributes.element == ELEMENT_ADD)
        return lower_stored(l, node->operands[0], node->attributes.axes, a);
    if (node->op == OP_ELEMENTWISE && !split_clamp(value, &limit))
        return lower_arithmetic(l, value, a);
    return lower_stored(l, value, 0, a);
}

static Value *clamp(Builder *b, Value *x, double low, double high)
{
    return ir_binary_number(b, ELEMENT_MIN, ir_binary_number(b, ELEMENT_MAX, x, low), high);
}

Value *requantize(Quantizer *q, Builder *b, Value *value, Grid grid)
{
    /* A ReLU or a clamp merges with the one that the grid needs anyway. */
    double low = INT8_MIN - grid.zero, high = INT8_MAX - grid.zero, limit;
    Value *x = value;
    for (Value *inner; !note_of(q, x)->quantized && (inner = split_clamp(x, &limit)); x = inner) {
        double steps = fmin(fmax(rint(limit / grid.scale), low), high);
        *(value_is_element(x, ELEMENT_MIN) ? &high : &low) = steps;
    }
    const Note *note = note_of(q, x);
    Affine a = {ir_number(b, DTYPE_F32, 1.0 / grid.scale), NULL};
    if (!note->is_integral)
        return round_to_int8(b, clamp(b, ir_mul(b, x, a.gain), low, high), grid.zero);

    Lowering l = {q, b, q->options->is_integer_only};
    Value *steps = x == value && !note->quantized ? lower_node(&l, x, a) : lower_value(&l, x, a);
    if (!l.is_fixed_point)
        return round_to_int8(b, clamp(b, steps, low, high), grid.zero);
    steps = ir_binary_number(b, ELEMENT_SHR, ir_binary_number(b, ELEMENT_ADD, steps, 0x1p31), 32);
    steps = clamp(b, ir_cast(b, steps, DTYPE_I32), low, high);
    return ir_cast(b, ir_binary_number(b, ELEMENT_ADD, steps, grid.zero), DTYPE_I8);
}
