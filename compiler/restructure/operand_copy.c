#include "restructure/operand_copy.h"

#include "cost/estimate.h"

int64_t panel_width(const Target *target, Size extent)
{
    int64_t lanes = target_lanes(target, DTYPE_F32);
    for (int vectors = target->vector_registers > 16 ? 4 : 2; vectors >= 2; vectors /= 2)
        if (size_is(size_mod_int(extent, vectors * lanes), 0))
            return vectors * lanes;
    return 0;
}

static Size slot_extent(const Node *node, int slot)
{
    const Shape *result = &node->results[0]->shape;
    return slot < result->rank ? result->dims[slot] : node->attributes.sizes[slot - result->rank];
}

static Size add_axis(OperandCopy *copy, Size extent, Size index)
{
    copy->read.index[copy->read.rank++] = index;
    shape_append(&copy->shape, extent);
    return size_index(copy->shape.rank - 1, extent);
}

bool plan_operand_copy(const Node *node, int operand, int vector_slot, int64_t width,
                       OperandCopy *copy)
{
    const Map *map = node->attributes.maps[operand];
    int rank = node->results[0]->shape.rank, count = rank + node->attributes.size_count;
    if (map->condition || count == rank || vector_slot >= rank ||
        __builtin_popcount(map_slots(map)) >= MAX_RANK - 1)
        return false;
    Size extent = slot_extent(node, vector_slot), vector = size_index(vector_slot, extent);
    Size panel = size_constant(extent->context, 0), at[2 * MAX_RANK];
    *copy = (OperandCopy){0};
    for (int slot = 0; slot < count; slot++) {
        if (slot == rank && width)
            panel = add_axis(copy, size_div_int(extent, width), size_div_int(vector, width));
        at[slot] = size_index(slot, slot_extent(node, slot));
        if (slot != vector_slot && map_slots(map) >> slot & 1)
            at[slot] = add_axis(copy, slot_extent(node, slot), at[slot]);
    }
    Size lane =
        width ? add_axis(copy, size_constant(extent->context, width), size_mod_int(vector, width))
              : add_axis(copy, extent, vector);
    at[vector_slot] = size_add(size_mul_int(panel, width), lane);
    copy->source = map_at(map, at);
    return true;
}

Value *make_operand_copy(Builder *b, Node *node, int operand, const OperandCopy *copy)
{
    Value *clone = ir_clone(b, ir_map(b, node->operands[operand], copy->shape, &copy->source));
    clone->placement.has_order = true;
    for (int axis = 0; axis < clone->shape.rank; axis++)
        clone->placement.order[axis] = (int8_t)axis;
    node->operands[operand] = clone;
    node->attributes.maps[operand] = ir_keep_map(b, &copy->read);
    return clone;
}
