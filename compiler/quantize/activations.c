/* Gives activations their i8 form, on demand from the layers that read them. What only moves or
 * picks elements is done on the i8 form of its source. Anything else gets a calibrated grid.
 *
 * Once an integral value has an i8 form, all its uses read that, so no float copy is stored. */
#include "quantize/quantizer.h"

#include <math.h>

static bool is_integral(const Quantizer *q, const Value *value)
{
    return note_of(q, value)->is_integral;
}

/* A map whose padding, if any, is on every grid: zero, or less than anything for a max pool. */
static bool is_move(const Node *node)
{
    if (node->op != OP_MAP || node->operand_count == 1)
        return node->op == OP_MAP;
    const Value *padding = node->operands[1];
    return value_is(padding, OP_FILL) && (padding->node->attributes.scalar.real == 0 ||
                                          padding->node->attributes.scalar.real == -INFINITY);
}

static bool is_pick(const Node *node)
{
    ElementOp op = node->attributes.element;
    return node->op == OP_REDUCE && (op == ELEMENT_MIN || op == ELEMENT_MAX);
}

static bool is_integral_arithmetic(const Quantizer *q, const Value *value)
{
    const Node *node = value->node;
    double limit;
    const Value *x = split_clamp(value, &limit);
    x = x ? x : split_constant(NULL, value, NULL);
    if (x)
        return is_integral(q, x);
    return (value_is_element(value, ELEMENT_ADD) || value_is_element(value, ELEMENT_SUB)) &&
           is_integral(q, node->operands[0]) && is_integral(q, node->operands[1]);
}

static bool follows_from_integers(const Quantizer *q, const Node *node)
{
    enum { LONGEST_SUM = INT32_MAX / UINT8_MAX };
    const Attributes *a = &node->attributes;
    const Value *x = node->operands[0];
    switch (node->op) {
    case OP_CONTRACT:
        return note_of(q, node->results[0])->sums;
    case OP_ELEMENTWISE:
        return is_integral_arithmetic(q, node->results[0]);
    case OP_REDUCE:
        return is_integral(q, x) &&
               (is_pick(node) ||
                (a->element == ELEMENT_ADD &&
                 size_range(shape_count(q->program->context, &x->shape)).high <= LONGEST_SUM));
    case OP_SCATTER:
        return !a->combines && !a->size_count && is_integral(q, node->operands[1]) &&
               (value_is(x, OP_UNDEFINED) || (value_is(x, OP_SCATTER) && is_integral(q, x)));
    default:
        return false;
    }
}

void note_integrality(Quantizer *q, const Node *node)
{
    if (node->result_count != 1 || !node->operand_count)
        return;
    Note *note = note_of(q, node->results[0]);
    note->is_integral =
        is_move(node) ? is_integral(q, node->operands[0])
                      : statistics_are_finite(note->statistics) && follows_from_integers(q, node);
}

Value *low_byte_of(Builder *b, Value *x)
{
    return ir_cast(b, ir_elementwise(b, ELEMENT_BITCAST, DTYPE_I32, &x), DTYPE_I8);
}

Value *round_to_int8(Builder *b, Value *x, int zero)
{
    return low_byte_of(b, ir_binary_number(b, ELEMENT_ADD, x, ROUNDING_BIAS + zero));
}

static Builder builder_after(const Quantizer *q, const Value *value)
{
    Region *region = note_of(q, value)->region;
    Builder b = builder_at_end(q->program, region);
    b.before = value->node ? value->node->next : region->first;
    return b;
}

static void move_integers(Quantizer *q, Builder *b, const Node *node, Note *note)
{
    const Note *source = quantize_activation(q, node->operands[0]);
    const Attributes *a = &node->attributes;
    note->grid = source->grid;
    if (is_pick(node)) {
        note->quantized = ir_reduce(b, a->element, source->quantized, a->axes);
        return;
    }
    bool is_lowest = node->operand_count > 1 && node->operands[1]->node->attributes.scalar.real < 0;
    note->quantized = ir_map_or(b, source->quantized, node->results[0]->shape, a->maps[0],
                                ir_integer(b, DTYPE_I8, is_lowest ? INT8_MIN : note->grid.zero));
}

/* Each part is brought to the grid of the whole. */
static Value *join_integers(Quantizer *q, Builder *b, const Value *joined, Grid grid)
{
    if (value_is(joined, OP_UNDEFINED))
        return ir_undefined(b, DTYPE_I8, joined->shape);
    const Node *node = joined->node;
    Value *base = join_integers(q, b, node->operands[0], grid);
    return ir_scatter(b, base, requantize(q, b, node->operands[1], grid), node->attributes.maps[0],
                      SCATTER_REPLACE, 0, NULL, NULL);
}

static Value *dequantize(Builder *b, const Note *note)
{
    Value *steps =
        ir_binary_number(b, ELEMENT_SUB, ir_cast(b, note->quantized, DTYPE_F32), note->grid.zero);
    return ir_binary_number(b, ELEMENT_MUL, steps, note->grid.scale);
}

const Note *quantize_activation(Quantizer *q, Value *value)
{
    Note *note = note_of(q, value);
    if (note->quantized)
        return note;
    Builder b = builder_after(q, value);
    const Node *node = value->node;
    const Location *outer = b.context->location;
    b.context->location = node ? node->location : outer;
    if (note->is_integral && node && (is_move(node) || is_pick(node))) {
        move_integers(q, &b, node, note);
    } else {
        note->grid = choose_grid(note->statistics);
        note->quantized = note->is_integral && value_is(value, OP_SCATTER)
                              ? join_integers(q, &b, value, note->grid)
                              : requantize(q, &b, value, note->grid);
    }
    if (note->is_integral && !note->is_output && !value_is(value, OP_MAP))
        note->replacement = dequantize(&b, note);
    b.context->location = outer;
    return note;
}
