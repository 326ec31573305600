#include "schedule/orders.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"

#include <math.h>

#include <string.h>

void order_as_given(Value *value)
{
    value->placement.has_order = true;
    for (int i = 0; i < value->shape.rank; i++)
        value->placement.order[i] = (int8_t)i;
}

void order_like(Value *value, const Value *model)
{
    value->placement.has_order = model->placement.has_order;
    memcpy(value->placement.order, model->placement.order, sizeof value->placement.order);
}

void move_innermost(Value *value, int axis)
{
    if (!value->placement.has_order)
        order_as_given(value);
    int8_t *order = value->placement.order;
    for (int i = 0, kept = 0; i < value->shape.rank; i++)
        if (order[i] != axis)
            order[kept++] = order[i];
    order[value->shape.rank - 1] = (int8_t)axis;
}

int64_t stride_of_slot(const Value *x, const Map *map, int slot)
{
    double distance = 0, stride = 1;
    for (int depth = x->shape.rank - 1; depth >= 0; depth--) {
        int axis = value_axis_at(x, depth);
        Size index = map->index[axis];
        distance += stride * (double)(size_typical_at(index, slot, 1) - size_typical(index));
        stride *= (double)max_int(size_typical(x->shape.dims[axis]), 1);
    }
    return (int64_t)fmin(fabs(distance), 0x1p62);
}

void order_by_strides(Value *value, int64_t *strides)
{
    order_as_given(value);
    int8_t *order = value->placement.order;
    for (int i = 0; i < value->shape.rank; i++) {
        if (strides[i] == 0)
            strides[i] = INT64_MAX;
        int depth = i;
        for (; depth > 0 && strides[order[depth - 1]] < strides[i]; depth--)
            order[depth] = order[depth - 1];
        order[depth] = (int8_t)i;
    }
}

void order_through_map(Value *value, const Value *x, const Map *map)
{
    int64_t strides[MAX_RANK];
    for (int i = 0; i < value->shape.rank; i++)
        strides[i] = stride_of_slot(x, map, i);
    order_by_strides(value, strides);
}

int unit_step_axis(const Map *map, int slot)
{
    int found = -1;
    for (int i = 0; i < map->rank; i++) {
        int64_t step = size_typical_at(map->index[i], slot, 1) - size_typical(map->index[i]);
        if (step != 0 && (step != 1 || found >= 0))
            return -1;
        found = step ? i : found;
    }
    return found;
}

Value *clone_like(Builder *b, Value *x, const Value *model)
{
    Value *copy = ir_clone(b, x);
    order_like(copy, model);
    return copy;
}
