/* Gives a norm that is written out by hand, as many models and older ONNX files have it, the mean
 * that a built-in one has. The rounding of a sum is open anyway. */
#include "passes/simplify/rules.h"

#include "operators/vocabulary.h"

static bool is_size(const Value *value, Size size)
{
    if (value_is(value, OP_FILL))
        return size_is_constant(size) && value->node->attributes.scalar.real == (double)size->value;
    if (plain_map(value) ||
        (value_is_element(value, ELEMENT_CAST) && dtype_bytes(value->dtype) >= 4))
        return is_size(value->node->operands[0], size);
    return value_is(value, OP_IOTA) && value->node->attributes.size == size;
}

/* x - sum(x) / n  =  x - (p + sum(x - p) / n), for any finite p. */
Value *centre_on_element(Builder *b, Node *node)
{
    if (node->attributes.element != ELEMENT_SUB || !dtype_is_float(node->results[0]->dtype))
        return NULL;
    Value *x = node->operands[0];
    const Map *map = plain_map(node->operands[1]);
    const Value *mean = map ? node->operands[1]->node->operands[0] : NULL;
    if (!mean || !value_is_element(mean, ELEMENT_DIV))
        return NULL;
    const Node *sum = mean->node->operands[0]->node;
    if (!sum || sum->op != OP_REDUCE || sum->attributes.element != ELEMENT_ADD ||
        sum->operands[0] != x)
        return NULL;
    uint32_t axes = sum->attributes.axes;
    if (!is_size(mean->node->operands[1], count_over(b, x, axes)))
        return NULL;
    Value *pivot = pivot_over(b, x, axes);
    pivot = number_if(b, is_infinite(b, pivot), 0, pivot);
    Value *centre = ir_add(b, pivot, mean_over(b, ir_sub(b, x, pivot), axes));
    return ir_sub(b, x, ir_map(b, centre, x->shape, map));
}
