/* Moves a quantize back towards the integers that its operand follows from. Rounding keeps order,
 * so it can go before a clamp, a maximum, padding and a concatenation. */
#include "quantize/adopt/adopter.h"

#include "operators/grids.h"
#include "support/table.h"

#include <math.h>

enum { FARTHEST = 256 }; /* steps back, of which a concatenation takes one for each part */

/* The integers of `range` nearest to a value times `gain`, which is positive. */
typedef struct {
    double gain;
    IntegerRange range;
} Goal;

static int32_t nearest(const Goal *goal, double real)
{
    double level = rint(real * goal->gain) + goal->range.zero;
    return (int32_t)fmin(fmax(level, goal->range.low), goal->range.high);
}

/* For a clamp, or a positive factor: its operand, with the goal that this must then meet. */
static Value *peel(Builder *b, const Value *value, Goal *goal)
{
    if (!value_is(value, OP_ELEMENTWISE) || value->node->operand_count != 2)
        return NULL;
    ElementOp op = value->node->attributes.element;
    int side = op == ELEMENT_DIV || !value_is(value->node->operands[0], OP_FILL);
    Spread other = spread_of(b, value->node->operands[side]);
    double number;
    if (!spread_is_number(&other, &number) || isnan(number))
        return NULL;
    if (op == ELEMENT_MIN || op == ELEMENT_MAX)
        *(op == ELEMENT_MIN ? &goal->range.high : &goal->range.low) = nearest(goal, number);
    else if ((op == ELEMENT_MUL || op == ELEMENT_DIV) && number > 0 && isfinite(number))
        goal->gain = op == ELEMENT_MUL ? goal->gain * number : goal->gain / number;
    else
        return NULL;
    return value->node->operands[!side];
}

typedef struct {
    Builder *builder;
    Value *source;
    Table *rebuilt;
} Tabulation;

/* `value` for each byte, if it is a function of one tensor of bytes. Else NULL. */
static Value *for_each_byte(Tabulation *t, Value *value, int depth)
{
    Builder *b = t->builder;
    Value *known = table_get_pointer(t->rebuilt, value), *operands[3] = {0};
    if (known)
        return known;
    Spread single = spread_of(b, value);
    double number;
    if (spread_is_number(&single, &number))
        return ir_reshape(b, single.source, (Shape){0});
    if (dtype_is_integer(value->dtype) && dtype_bytes(value->dtype) == 1) {
        t->source = t->source ? t->source : value;
        return t->source == value ? ir_table_domain(b, value->dtype) : NULL;
    }
    if (!value_is(value, OP_ELEMENTWISE) || !depth)
        return NULL;
    for (int i = 0; i < value->node->operand_count; i++)
        if (!(operands[i] = for_each_byte(t, value->node->operands[i], depth - 1)))
            return NULL;
    known = ir_elementwise(b, value->node->attributes.element, value->dtype, operands);
    table_set_pointer(t->rebuilt, value, known);
    return known;
}

static Value *in_float(Builder *b, Value *value, const Goal *goal)
{
    return round_float(b, ir_binary_number(b, ELEMENT_MUL, value, goal->gain), goal->range);
}

static Value *by_table(Builder *b, Value *value, const Goal *goal)
{
    Tabulation t = {b, NULL, table_new(b->context)};
    Value *entries = for_each_byte(&t, value, FARTHEST);
    return entries && t.source ? ir_lookup(b, t.source, in_float(b, entries, goal)) : NULL;
}

static Value *from_integers(Adopter *a, Builder *b, Value *value, Goal goal, int depth);

/* The operands of a concatenation or a padding, if any of them follows from integers. */
static bool both_operands(Adopter *a, Builder *b, const Node *node, const Goal *goal, int depth,
                          Value **parts)
{
    for (int i = 0; i < 2; i++)
        parts[i] = from_integers(a, b, node->operands[i], *goal, depth - 1);
    if (!parts[0] && !parts[1])
        return false;
    for (int i = 0; i < 2; i++) {
        Value *x = node->operands[i];
        if (!parts[i])
            parts[i] = value_is(x, OP_UNDEFINED) ? ir_undefined(b, goal->range.dtype, x->shape)
                                                 : in_float(b, x, goal);
    }
    return true;
}

/* NULL if nothing is gained. */
static Value *from_integers(Adopter *a, Builder *b, Value *value, Goal goal, int depth)
{
    const Linear *linear = linear_of(a, value);
    Value *rescaled = linear ? rescale_linear(a, b, linear, goal.gain, goal.range) : NULL;
    if (rescaled || !value->node || !depth)
        return rescaled;
    const Node *node = value->node;
    const Attributes *attributes = &node->attributes;
    Value *inner = peel(b, value, &goal), *parts[2];
    if (inner)
        return from_integers(a, b, inner, goal, depth - 1);
    if (node->op == OP_ELEMENTWISE)
        return a->is_integer_only ? by_table(b, value, &goal) : NULL;
    if (node->op == OP_SCATTER && !attributes->combines && !attributes->size_count &&
        both_operands(a, b, node, &goal, depth, parts))
        return ir_scatter(b, parts[0], parts[1], attributes->maps[0], SCATTER_REPLACE, 0, NULL,
                          NULL);
    if (node->op == OP_MAP && node->operand_count == 2)
        return both_operands(a, b, node, &goal, depth, parts)
                   ? ir_map_or(b, parts[0], value->shape, attributes->maps[0], parts[1])
                   : NULL;
    bool picks = node->op == OP_REDUCE &&
                 (attributes->element == ELEMENT_MIN || attributes->element == ELEMENT_MAX);
    if ((!picks && node->op != OP_MAP) ||
        !(inner = from_integers(a, b, node->operands[0], goal, depth - 1)))
        return NULL;
    return picks ? ir_reduce(b, attributes->element, inner, attributes->axes)
                 : ir_map(b, inner, value->shape, attributes->maps[0]);
}

Value *adopt_rounding(Adopter *a, Builder *b, const Value *integers)
{
    int32_t zero;
    a->rounds_activations |= is_rounding(integers) && !is_fixed(a, integers);
    Value *steps = unrounded_steps(integers, &zero);
    if (!steps || is_fixed(a, steps))
        return NULL;
    return from_integers(a, b, steps, (Goal){1, integer_range(integers->dtype, zero)}, FARTHEST);
}
