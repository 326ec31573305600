/* Gives an integer contraction the operands that the target's dot product takes. */
#include "schedule/rewrites.h"
#include "schedule/value_facts.h"

#include "ir/evaluate.h"

/* The sum of the weights for each result, as a constant that is 1 long where they do not vary. */
static Value *weight_totals(Builder *b, const Node *node)
{
    const Attributes *attributes = &node->attributes;
    const Map *map = attributes->maps[1];
    Shape shape = node->results[0]->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!map_uses(map, size_index(axis, shape.dims[axis])))
            shape.dims[axis] = ir_size(b, 1);
    }
    Value *totals =
        ir_contract(b, DTYPE_I32, shape, shape_of(attributes->size_count, attributes->sizes),
                    ir_integer(b, DTYPE_I8, INT8_MIN), &(Map){0}, node->operands[1], map);
    const Array *array = evaluate_constant(b->program, totals);
    return array ? ir_array(b, *array) : NULL;
}

static bool shares_first_operand(const Node *node)
{
    const Shape *shape = &node->results[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!size_is(shape->dims[axis], 1) &&
            !map_uses(node->attributes.maps[0], size_index(axis, shape->dims[axis])))
            return true;
    return false;
}

/* With x + 128 in place of x, the sum gains 128 times the sum of the weights. */
Value *rewrite_integer_sum(Builder *b, Node *node, const Target *target)
{
    Value *x = node->operands[0], *result = node->results[0];
    if (x->dtype != DTYPE_I8 || node->operands[1]->dtype != DTYPE_I8 ||
        result->dtype != DTYPE_I32 || !value_array(node->operands[1]) ||
        node->attributes.maps[0]->condition || !target->dot.group || !target->vector_bytes ||
        !shares_first_operand(node))
        return NULL;
    if (target->dot.x == DTYPE_I16)
        node->operands[0] = ir_cast(b, x, DTYPE_I16);
    Value *correction = target->dot.x == DTYPE_U8 ? weight_totals(b, node) : NULL;
    if (!correction)
        return NULL;
    Value *shifted = ir_cast(b, ir_binary_number(b, ELEMENT_XOR, x, INT8_MIN), DTYPE_U8);
    Value *sum = ir_value(b, OP_CONTRACT, 2, (Value *[]){shifted, node->operands[1]},
                          node->attributes, DTYPE_I32, result->shape);
    return ir_add(b, sum, correction);
}
