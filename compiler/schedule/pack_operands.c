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

Value *pad_to_panels(Builder *b, const Node *node, const Schedule *schedule)
{
    const Target *target = schedule->target;
    if (node->op != OP_CONTRACT || node->attributes.size_count != 1 || !target->l2_bytes ||
        !target->vector_bytes || !spends_memory(schedule))
        return NULL;
    const Value *result = node->results[0];
    const Map *const *maps = (const Map *const *)node->attributes.maps;
    Value *y = node->operands[1];
    int last = result->shape.rank - 1, axis = last < 0 ? -1 : unit_step_axis(maps[1], last);
    if (axis < 0 || y->dtype != DTYPE_F32 || !y->placement.has_order || maps[1]->condition ||
        map_slots(maps[0]) >> last & 1)
        return NULL;
    Size columns = result->shape.dims[last];
    double depth = node_summed_count(node), row = (double)size_typical(columns);
    if (panel_width(target, columns) || maps[1]->index[axis] != size_index(last, columns) ||
        __builtin_popcount(map_slots(maps[1])) >= MAX_RANK - 1 || y->shape.dims[axis] != columns ||
        depth < costs.padded_panel_depth || row < costs.padded_panel_depth ||
        shape_typical_count(&result->shape) * depth <
            costs.packing_rows * shape_typical_count(&y->shape))
        return NULL;
    int64_t width = 2 * (int64_t)target_lanes(target, DTYPE_F32);
    Shape padded = y->shape, shape = result->shape, space = shape;
    padded.dims[axis] = shape.dims[last] = space.dims[last] =
        size_mul_int(size_div_up_int(columns, width), width);
    shape_append(&space, node->attributes.sizes[0]);
    Map inside = map_identity(&padded), point = map_identity(&space);
    map_require(&inside, map_in_bounds(b->context, &inside, &y->shape));
    Map x_map = map_at(maps[0], point.index), y_map = map_at(maps[1], point.index);
    Value *wide =
        ir_contract(b, result->dtype, shape, shape_of(1, node->attributes.sizes), node->operands[0],
                    &x_map, ir_map_or(b, y, padded, &inside, ir_number(b, y->dtype, 0)), &y_map);
    return ir_slice(b, wide, last, ir_size(b, 0), columns, 1);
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

/* The slots in a difference that is divided, as where padded rows are read with another length to
 * shift each by one more. No split of an axis removes such a division. */
static uint32_t skewed_slots(Size size)
{
    uint32_t slots = 0;
    if (!size->has_index || size->kind == SIZE_INDEX)
        return 0;
    for (int i = 0; i < size->count; i++)
        slots |= skewed_slots(size->operands[i]);
    Size sum = size->operands[0];
    bool divides_sum = (size->kind == SIZE_DIV || size->kind == SIZE_MOD) && sum->kind == SIZE_SUM;
    for (int i = 0; divides_sum && i < sum->count; i++)
        slots |= sum->coefficients[i] < 0 && sum->operands[i]->has_index ? size_slots(sum) : 0;
    return slots;
}

bool unskew_operand(Builder *b, Node *node, int i, int vector_slot, const Schedule *schedule)
{
    const Value *x = node->operands[i], *result = node->results[0];
    const Map *map = node->attributes.maps[i];
    uint32_t slots = 0;
    for (int axis = 0; axis < map->rank; axis++)
        slots |= skewed_slots(map->index[axis]);
    int rank = result->shape.rank, row_slot = slots ? __builtin_ctz(slots) : rank;
    OperandCopy copy;
    if (!(slots >> rank) || vector_slot >= rank || map_slots(map) >> vector_slot & 1 ||
        x->dtype != DTYPE_F32 || !x->placement.has_order || !spends_memory(schedule) ||
        (double)size_typical(result->shape.dims[vector_slot]) < costs.packing_rows ||
        !plan_operand_copy(node, i, row_slot, 0, &copy) ||
        costs.transposed_part * shape_typical_count(&copy.shape) > shape_typical_count(&x->shape))
        return false;
    read_from_copy(b, node, i, &copy);
    return true;
}
