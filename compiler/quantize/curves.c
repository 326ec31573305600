/* Finds the values that are nonlinear functions of one other value, however they are written: a
 * GELU, a hard swish and 1 / sqrt(x + epsilon) are each some elementwise steps whose only other
 * operands are numbers. */
#include "quantize/quantizer.h"

enum { MOST_STEPS = 128 };

static bool descends_from(const Quantizer *q, const Value *value, const Value *ancestor)
{
    while (value && value != ancestor)
        value = note_of(q, value)->parent;
    return value;
}

Value *first_ancestor(const Quantizer *q, Value *value)
{
    while (note_of(q, value)->parent)
        value = note_of(q, value)->parent;
    return value;
}

static Value *common_ancestor(const Quantizer *q, const Node *node)
{
    Value *common = NULL;
    for (int i = 0; i < node->operand_count; i++) {
        Value *x = node->operands[i];
        if (value_is(x, OP_FILL))
            continue;
        if (x->dtype != DTYPE_F32 && !note_of(q, x)->parent)
            return NULL;
        common = common ? common : x;
        while (common && !descends_from(q, x, common))
            common = note_of(q, common)->parent;
        if (!common)
            return NULL;
    }
    return common;
}

static bool is_linear_or_clamp(const Value *value)
{
    double limit;
    ElementOp op = value->node->attributes.element;
    return op == ELEMENT_ADD || op == ELEMENT_SUB || op == ELEMENT_NEG ||
           split_clamp(value, &limit) || split_constant(NULL, value, NULL);
}

/* By itself it is a product, which needs no table. */
static bool is_square(const Value *value)
{
    return value_is_element(value, ELEMENT_MUL) &&
           value->node->operands[0] == value->node->operands[1];
}

void find_curves(Quantizer *q)
{
    for (int n = 0; n < q->nodes.count; n++) {
        const Node *node = q->nodes.items[n];
        Value *parent = node->op == OP_ELEMENTWISE ? common_ancestor(q, node) : NULL;
        if (!parent)
            continue;
        Value *value = node->results[0];
        bool is_curved = !is_linear_or_clamp(value) && !is_square(value);
        for (int i = 0; i < node->operand_count; i++)
            is_curved |= note_of(q, node->operands[i])->source || is_square(node->operands[i]);
        Note *note = note_of(q, value);
        Value *source = note_of(q, parent)->source ? note_of(q, parent)->source
                        : is_square(parent)        ? note_of(q, parent)->parent
                                                   : parent;
        source = source ? source : parent;
        if (curve_from(q, first_ancestor(q, parent), value).steps.count > MOST_STEPS)
            continue;
        note->parent = parent;
        note->source = is_curved ? source : NULL;
        for (int i = 0; is_curved && i < node->operand_count; i++)
            note_of(q, node->operands[i])->inner_uses++;
    }
}

bool is_curve_end(const Quantizer *q, const Value *value)
{
    const Note *note = note_of(q, value);
    return note->source && value->dtype == DTYPE_F32 &&
           (note->is_output || note->uses > note->inner_uses);
}

static int step_number(const Curve *curve, const Value *value)
{
    int i = curve->steps.count - 1;
    while (i >= 0 && curve->steps.items[i] != value)
        i--;
    return i;
}

static void add_steps(Context *context, Curve *curve, Value *value)
{
    curve->source_uses += value == curve->source;
    if (value == curve->source || value_is(value, OP_FILL) || step_number(curve, value) >= 0)
        return;
    for (int i = 0; i < value->node->operand_count; i++)
        add_steps(context, curve, value->node->operands[i]);
    curve->has_logarithm |=
        value_is_element(value, ELEMENT_LOG) || value_is_element(value, ELEMENT_LOG1P);
    PUSH(context, curve->steps, value);
}

Curve curve_from(const Quantizer *q, Value *source, Value *end)
{
    Curve curve = {.source = source};
    add_steps(q->program->context, &curve, end);
    return curve;
}

double curve_at(const Curve *curve, double x)
{
    Scalar results[MOST_STEPS + 1] = {scalar_from_double(DTYPE_F32, x)};
    ASSERT(curve->steps.count < (int)COUNT_OF(results));
    for (int n = 0; n < curve->steps.count; n++) {
        const Value *value = curve->steps.items[n];
        const Node *node = value->node;
        Scalar operands[3] = {0};
        for (int i = 0; i < node->operand_count; i++)
            operands[i] = value_is(node->operands[i], OP_FILL)
                              ? node->operands[i]->node->attributes.scalar
                              : results[step_number(curve, node->operands[i]) + 1];
        results[n + 1] = element_apply(node->attributes.element, value->dtype,
                                       node->operands[node->operand_count - 1]->dtype, operands);
    }
    return results[curve->steps.count].real;
}
