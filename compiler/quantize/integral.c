/* Decides which values can be computed in integers. With an FPU that is fast, those are the linear
 * steps after a layer. Without, curves, products and choices are too, and a float may join them. */
#include "quantize/quantizer.h"

#include <math.h>

static bool is_integral(const Quantizer *q, const Value *value)
{
    return note_of(q, value)->is_integral;
}

bool is_move(const Node *node)
{
    if (node->op != OP_MAP || node->operand_count == 1)
        return node->op == OP_MAP;
    const Value *padding = node->operands[1];
    return value_is(padding, OP_FILL) && (padding->node->attributes.scalar.real == 0 ||
                                          padding->node->attributes.scalar.real == -INFINITY);
}

bool is_pick(const Node *node)
{
    ElementOp op = node->attributes.element;
    return node->op == OP_REDUCE && (op == ELEMENT_MIN || op == ELEMENT_MAX);
}

bool is_choice(const Value *value)
{
    double limit;
    return value_is_element(value, ELEMENT_SELECT) ||
           ((value_is_element(value, ELEMENT_MIN) || value_is_element(value, ELEMENT_MAX)) &&
            !split_clamp(value, &limit));
}

int64_t longest_sum(const Node *reduce)
{
    const Shape *shape = &reduce->operands[0]->shape;
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (reduce->attributes.axes >> axis & 1)
            count *= (double)size_range(shape->dims[axis]).high;
    return count < 0x1p62 ? (int64_t)count : INT64_MAX;
}

/* A float gets a grid only if the samples showed its range. A mask that hid nothing has not. */
static bool can_join(const Quantizer *q, const Value *value)
{
    const Note *note = note_of(q, value);
    return note->is_integral ||
           (q->options->is_integer_only && statistics_are_finite(note->statistics) &&
            !statistics_are_constant(note->statistics) && statistics_fit_a_grid(note->statistics));
}

static bool is_integral_arithmetic(const Quantizer *q, Value *value)
{
    const Note *note = note_of(q, value);
    Value *const *x = value->node->operands;
    ElementOp op = value->node->attributes.element;
    bool is_free = q->options->is_integer_only && !note->is_kept;
    if (note->source)
        return is_free && is_curve_end(q, value) && curve_has_table(q, value);
    if (note->is_fine && (op == ELEMENT_ADD || op == ELEMENT_SUB || is_choice(value)) &&
        !statistics_fit_a_grid(note->statistics))
        return false;
    double limit;
    const Value *only = split_clamp(value, &limit);
    only = only ? only : split_constant(NULL, value, NULL);
    if (only)
        return is_integral(q, only);
    if (op == ELEMENT_NEG || (op == ELEMENT_SUB && read_constant(NULL, x[0], NULL)))
        return is_free && is_integral(q, x[op == ELEMENT_SUB]);
    if (op == ELEMENT_CAST)
        return is_free && dtype_is_integer(x[0]->dtype) && dtype_bytes(x[0]->dtype) == 1;
    if (op != ELEMENT_ADD && op != ELEMENT_SUB &&
        !(is_free && (op == ELEMENT_MUL || is_choice(value))))
        return false;
    x += op == ELEMENT_SELECT;
    if (!is_free)
        return is_integral(q, x[0]) && is_integral(q, x[1]);
    for (int i = 0; i < 2; i++)
        if (!can_join(q, x[i]) && !(is_choice(value) && read_constant(NULL, x[i], NULL)))
            return false;
    return is_integral(q, x[0]) || is_integral(q, x[1]);
}

/* For a concatenation. */
static bool joins_integers(const Quantizer *q, const Value *value)
{
    bool has_integers = false;
    for (; value_is(value, OP_SCATTER); value = value->node->operands[0]) {
        const Node *node = value->node;
        if (node->attributes.combines || node->attributes.size_count ||
            !can_join(q, node->operands[1]))
            return false;
        has_integers |= is_integral(q, node->operands[1]);
    }
    return has_integers && value_is(value, OP_UNDEFINED);
}

static bool follows_from_integers(const Quantizer *q, const Node *node)
{
    enum { LONGEST_BYTE_SUM = 1 << 23, LONGEST_WIDE_SUM = 1 << 16 };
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
                 longest_sum(node) <=
                     (note_of(q, x)->is_fine ? LONGEST_WIDE_SUM : LONGEST_BYTE_SUM)));
    case OP_SCATTER:
        return joins_integers(q, node->results[0]);
    default:
        return false;
    }
}

void note_integrality(Quantizer *q, const Node *node)
{
    for (int i = 0; node->op == OP_LOOP && q->options->is_integer_only && i < node->result_count;
         i++) {
        const Value *part = collected_part(q, node->results[i]);
        if (part)
            note_of(q, node->results[i])->is_integral = is_integral(q, part);
    }
    if (node->result_count != 1 || !node->operand_count || node->region_count)
        return;
    Note *note = note_of(q, node->results[0]);
    note->is_integral =
        is_move(node) ? is_integral(q, node->operands[0])
                      : statistics_are_finite(note->statistics) && follows_from_integers(q, node);
}
