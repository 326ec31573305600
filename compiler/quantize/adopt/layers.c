/* Turns a contraction of two dequantized operands into an integer one, and a scale after it. */
#include "quantize/adopt/adopter.h"

#include "operators/grids.h"

#include <math.h>

typedef struct {
    IntegerOperand operand;
    Spread scale; /* from the result's points */
} Side;

/* Weights of seven bits have room for their zero point, which then costs nothing at run time. */
static void absorb_zero(Adopter *a, Builder *b, IntegerOperand *weights)
{
    Value *integers = weights->integers;
    if (!is_fixed(a, integers) || !is_fixed(a, weights->zero) || dtype_bytes(integers->dtype) > 1)
        return;
    Limits zero = limits_of(weights->zero);
    if (zero.low != zero.high || !zero.low)
        return;
    Limits limits = limits_of(integers);
    if (limits.low - zero.low < INT8_MIN || limits.high - zero.low > INT8_MAX)
        return;
    weights->integers = ir_cast(b, ir_binary_number(b, ELEMENT_SUB, integers, zero.low), DTYPE_I8);
    weights->zero = NULL;
}

/* False if the scale or the zero point changes along the sum. */
static bool read_side(Builder *b, const Node *node, int side, const Term *term, Side *result)
{
    const Map *map = node->attributes.maps[side];
    Shape shape = node->results[0]->shape;
    Spread zero;
    if (!spread_through(b, &term->zero, map, &zero) ||
        !spread_through(b, &term->scale, map, &result->scale) ||
        (map_slots(&zero.map) | map_slots(&result->scale.map)) >> shape.rank)
        return false;
    IntegerOperand *x = &result->operand;
    *x = (IntegerOperand){term->integers, *map, spread_value(b, &zero, shape)};
    while (value_is(x->integers, OP_MAP) && x->integers->node->operand_count == 1) {
        x->map = map_compose(x->integers->node->attributes.maps[0], &x->map);
        x->integers = x->integers->node->operands[0];
    }
    if (x->integers->dtype == DTYPE_U16) {
        x->integers =
            ir_cast(b, ir_binary_number(b, ELEMENT_XOR, x->integers, -INT16_MIN), DTYPE_I16);
        x->zero = ir_binary_number(b, ELEMENT_ADD, x->zero, INT16_MIN);
    }
    return true;
}

static bool may_overflow(Builder *b, Shape summed, DType x, DType y)
{
    double largest = ldexp(1, 8 * (dtype_bytes(x) + dtype_bytes(y)));
    return (double)size_range(shape_count(b->context, &summed)).high * largest > INT32_MAX;
}

/* x = 256 * high + low, for the dot products of bytes. */
static void split_bytes(Builder *b, const IntegerOperand *x, IntegerOperand *parts)
{
    parts[0] = parts[1] = *x;
    parts[0].integers = ir_cast(b, x->integers, DTYPE_U8);
    parts[0].zero = ir_binary_number(b, ELEMENT_AND, x->zero, UINT8_MAX);
    parts[1].integers = ir_cast(b, ir_binary_number(b, ELEMENT_SHR, x->integers, 8), DTYPE_I8);
    parts[1].zero = ir_binary_number(b, ELEMENT_SHR, x->zero, 8);
}

static Value *integer_layer(Adopter *a, Builder *b, const Node *node, const Side *x, Side *w)
{
    absorb_zero(a, b, &w->operand);
    Shape shape = node->results[0]->shape;
    Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
    if (node->results[0]->dtype == DTYPE_I32)
        return ir_integer_contract(b, DTYPE_I32, shape, summed, x->operand, w->operand, NULL);

    DType narrow = x->operand.integers->dtype, weight = w->operand.integers->dtype;
    Linear sums = {1, .offset = spread_number(b, DTYPE_F32, 0), .cast_from = DTYPE_COUNT};
    IntegerOperand parts[2] = {x->operand};
    if (narrow == DTYPE_I16 && !a->is_integer_only && !may_overflow(b, summed, DTYPE_I8, weight)) {
        split_bytes(b, &x->operand, parts);
        narrow = DTYPE_I8;
        sums.count = 2;
    }
    /* A scale for each row and one for each column are applied in turn. */
    Spread scale;
    bool is_one_scale = spread_combine(b, ELEMENT_MUL, &w->scale, &x->scale, &shape, &scale);
    DType dtype = may_overflow(b, summed, narrow, weight) ? DTYPE_I64 : DTYPE_I32;
    for (int i = 0; i < sums.count; i++) {
        Term *term = &sums.terms[i];
        *term = term_of_integers(
            a, b, ir_integer_contract(b, dtype, shape, summed, parts[i], w->operand, NULL));
        term->scale = is_one_scale ? scale : w->scale;
        if (i)
            term->scale.source = ir_binary_number(b, ELEMENT_MUL, term->scale.source, 256);
    }
    Value *real = linear_value(b, &sums);
    if (!is_one_scale)
        return ir_mul(b, real, spread_value(b, &x->scale, shape));
    note_linear(a, b, real, &sums);
    return real;
}

Value *adopt_layer(Adopter *a, Builder *b, const Node *node)
{
    DType dtype = node->results[0]->dtype;
    int side = !is_fixed(a, node->operands[0]) || is_fixed(a, node->operands[1]);
    Value *weights = node->operands[side], *input = node->operands[!side];
    if (weights->dtype != dtype || input->dtype != dtype || !is_narrow(a, weights))
        return NULL;
    Value *blocks = adopt_blocks(a, b, node, side);
    if (blocks || !is_narrow(a, input))
        return blocks ? blocks : adopt_weights(a, b, node, side, NULL);

    const Term *w = grid_of(a, weights), *x = grid_of(a, input);
    Side sides[2];
    Excuse excuse = EXCUSE_NIBBLES;
    if (!x || !read_side(b, node, !side, x, &sides[0]))
        excuse = EXCUSE_GRID;
    else if (!w || !read_side(b, node, side, w, &sides[1]))
        excuse = is_fixed(a, weights) ? EXCUSE_BLOCKS : EXCUSE_GRID;
    else if (dtype != DTYPE_F32 || !is_fixed(a, weights) || !fits_nibbles(w->integers))
        return integer_layer(a, b, node, &sides[0], &sides[1]);

    bool stays_integer =
        excuse == EXCUSE_NIBBLES && a->is_integer_only &&
        !may_overflow(b, shape_of(node->attributes.size_count, node->attributes.sizes),
                      x->integers->dtype, DTYPE_I8);
    Value *narrow = adopt_weights(a, b, node, side, stays_integer ? x : NULL);
    if (!narrow && excuse == EXCUSE_NIBBLES)
        return integer_layer(a, b, node, &sides[0], &sides[1]);
    if (!stays_integer && dtype == DTYPE_F32 && !a->left_in_float[excuse].count++)
        a->left_in_float[excuse].first = node->location;
    return narrow;
}
