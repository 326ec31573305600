/* Decides when a contraction reads an operand that is not a constant from a copy. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "restructure/operand_copy.h"
#include "schedule/orders.h"

#include <math.h>

static void read_from_copy(Builder *b, Node *node, int i, const OperandCopy *copy)
{
    const Value *x = node->operands[i];
    Value *view = make_operand_copy(b, node, i, copy)->node->operands[0];
    if (view != x)
        order_through_map(view, x, &copy->source);
}

/* The elements between one step of the sum and the next, once the vectors are innermost. */
static double row_length(const Node *node, int i, int vector_slot)
{
    const Value *x = node->operands[i], *result = node->results[0];
    const Map *map = node->attributes.maps[i];
    if (stride_of_slot(x, map, vector_slot) != 1)
        return (double)size_typical(result->shape.dims[vector_slot]);
    double shortest = INFINITY;
    for (int k = 0; k < node->attributes.size_count; k++)
        if (map_slots(map) >> (result->shape.rank + k) & 1)
            shortest = fmin(shortest, (double)stride_of_slot(x, map, result->shape.rank + k));
    return shortest < INFINITY ? shortest : 0;
}

bool pack_operand(Builder *b, Node *node, int i, int vector_slot, const Schedule *schedule)
{
    const Target *target = schedule->target;
    const Value *x = node->operands[i], *result = node->results[0];
    if (vector_slot >= result->shape.rank || x->dtype != DTYPE_F32 || !x->placement.has_order ||
        !(map_slots(node->attributes.maps[i]) >> vector_slot & 1) || !target->l2_bytes ||
        !spends_memory(schedule))
        return false;
    int64_t width = panel_width(target, result->shape.dims[vector_slot]);
    OperandCopy copy;
    if (!width || !plan_operand_copy(node, i, vector_slot, width, &copy))
        return false;
    double count = shape_typical_count(&copy.shape), depth = node_summed_count(node);
    double uses = shape_typical_count(&result->shape) * depth / count;
    double row = row_length(node, i, vector_slot);
    if (count > shape_typical_count(&x->shape) || uses < costs.packing_rows ||
        row <= (double)width ||
        depth * row * sizeof(float) < costs.packing_l2_share * target->l2_bytes)
        return false;
    read_from_copy(b, node, i, &copy);
    return true;
}

bool transpose_part(Builder *b, Node *node, int i, int vector_slot)
{
    OperandCopy copy;
    if (!plan_operand_copy(node, i, vector_slot, 0, &copy) ||
        costs.transposed_part * shape_typical_count(&node->operands[i]->shape) <
            shape_typical_count(&copy.shape))
        return false;
    read_from_copy(b, node, i, &copy);
    return true;
}
