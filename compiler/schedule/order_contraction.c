/* Picks the axis along which a contraction will be vectorised, and so the orders that it needs. */
#include "schedule/orders.h"

#include "cost/estimate.h"
#include "cost/windows.h"
#include "ir/value_facts.h"

#include <math.h>

typedef struct {
    double cycles;
    int transposed_axis[2]; /* of each operand, to move innermost; -1 if it can stay */
} Vectorising;

static Vectorising vectorise_along(const Node *node, int slot, Size extent, const Target *target)
{
    const Value *result = node->results[0];
    int lanes = target_lanes(target, multiplies_halves(node) ? DTYPE_F16 : result->dtype),
        varying = 0;
    double work = shape_typical_count(&result->shape) * node_summed_count(node) /
                  (2 * lanes * lane_efficiency(extent, lanes));
    Vectorising choice = {0, {-1, -1}};
    for (int i = 0; i < 2; i++) {
        const Value *x = node->operands[i];
        const Map *map = node->attributes.maps[i];
        if (!map_uses(map, size_index(slot, extent)))
            continue;
        varying++;
        if (value_is_sparse(x)) {
            work *= lanes; /* its zeros can be skipped only if it is the same in every lane */
        } else if (!x->placement.has_order) {
            work *= slot < result->shape.rank ? costs.packed_operand_factor : 1;
        } else if (stride_of_slot(x, map, slot) != 1) {
            choice.transposed_axis[i] = unit_step_axis(map, slot);
            if (choice.transposed_axis[i] < 0)
                work *= lanes;
            else
                choice.cycles += costs.transposition_cycles * shape_typical_count(&x->shape);
        }
    }
    if (varying == 1 && result->dtype == DTYPE_F32 && size_largest(extent) <= lanes &&
        !target->has_lane_multiply && !target->is_single_issue)
        work *= costs.one_vector_factor;
    choice.cycles += work * (varying == 2 ? costs.two_vector_loads_factor : 1);
    if (slot >= result->shape.rank) /* each result ends in a sum across the lanes */
        choice.cycles += costs.summed_vectors_penalty * work +
                         costs.lane_sum_cycles * shape_typical_count(&result->shape);
    else if (slot != result->shape.rank - 1)
        choice.cycles *= costs.reordering_factor;
    return choice;
}

/* A dot product takes neighbours in memory. If the summed axis that runs along the first operand's
 * rows is not whole groups and another is, the axis of the operand that this other walks. */
static int axis_for_groups(const Node *node, int vector_slot, const Target *target)
{
    const Attributes *a = &node->attributes;
    const Value *x = node->operands[0], *result = node->results[0];
    int found = -1;
    if (result->dtype != DTYPE_I32 || target->dot.group < 2 || !x->placement.has_order ||
        !value_array(node->operands[1]) || map_slots(a->maps[0]) >> vector_slot & 1 ||
        dtype_bytes(x->dtype) > 2)
        return -1;
    for (int i = 0; i < a->size_count; i++) {
        int slot = result->shape.rank + i;
        bool may_be_ragged = target->dot.is_scalar && size_is_constant(a->sizes[i]) &&
                             2 * a->sizes[i]->value >= target->dot.group;
        if (!may_be_ragged && !size_is(size_mod_int(a->sizes[i], target->dot.group), 0))
            continue;
        if (stride_of_slot(x, a->maps[0], slot) == 1)
            return -1;
        found = found < 0 ? unit_step_axis(a->maps[0], slot) : found;
    }
    return found;
}

/* A deep sum that takes each element of its broadcast operand from another line of the cache keeps
 * evicting them. If so, the axis of the operand that the sum walks. */
static int axis_for_lines(const Node *node, int vector_slot, const Target *target)
{
    const Attributes *a = &node->attributes;
    const Value *x = node->operands[0], *result = node->results[0];
    int found = -1;
    if (target->has_scarce_ram || !x->placement.has_order || !value_array(node->operands[1]) ||
        map_slots(a->maps[0]) >> vector_slot & 1 ||
        (double)size_typical(result->shape.dims[vector_slot]) < costs.evicting_columns)
        return -1;
    for (int i = 0; i < a->size_count; i++) {
        int slot = result->shape.rank + i;
        if ((double)size_typical(a->sizes[i]) >= costs.evicting_depth &&
            (double)stride_of_slot(x, a->maps[0], slot) >= costs.evicting_stride)
            found = unit_step_axis(a->maps[0], slot);
    }
    return found;
}

void order_contraction(Builder *b, Node *node, const Schedule *schedule)
{
    const Target *target = schedule->target;
    Value *result = node->results[0];
    int rank = result->shape.rank, best_slot = -1;
    Vectorising best = {INFINITY, {-1, -1}};
    for (int slot = 0; slot < rank + node->attributes.size_count; slot++) {
        Size extent = slot < rank ? result->shape.dims[slot] : node->attributes.sizes[slot - rank];
        if (size_is(extent, 1))
            continue;
        Vectorising choice = vectorise_along(node, slot, extent, target);
        if (choice.cycles < best.cycles) {
            best = choice;
            best_slot = slot;
        }
    }
    order_as_given(result);
    if (best_slot >= 0 && best_slot < rank)
        move_innermost(result, best_slot);
    for (int i = 0; i < 2 && target->vector_bytes; i++) {
        if (best_slot < 0 || pack_operand(b, node, i, best_slot, schedule) ||
            unskew_operand(b, node, i, best_slot, schedule) || best.transposed_axis[i] < 0 ||
            transpose_part(b, node, i, best_slot))
            continue;
        node->operands[i] = clone_like(b, node->operands[i], node->operands[i]);
        move_innermost(node->operands[i], best.transposed_axis[i]);
    }
    int along = -1;
    if (best_slot >= 0 && best_slot < rank)
        along = (int)max_int(axis_for_groups(node, best_slot, target),
                             axis_for_lines(node, best_slot, target));
    int skipping = skipping_axis(schedule, node);
    if (skipping >= 0 && node->operands[0]->placement.has_order)
        along = skipping == value_inner_axis(node->operands[0]) ? -1 : skipping;
    if (along >= 0) {
        node->operands[0] = clone_like(b, node->operands[0], node->operands[0]);
        move_innermost(node->operands[0], along);
    }
}

/* The vectors run along the weights' channels, and a dot product takes neighbours in a block. */
void order_in_blocks(Builder *b, Node *node)
{
    Value *result = node->results[0], **x = node->operands;
    if (node->op != OP_CONTRACT) {
        while (value_is(*x, OP_MAP) && x + 1 < node->operands + node->operand_count)
            x++;
        order_like(result, *x);
        return;
    }
    uint32_t channels = map_slots(node->attributes.maps[1]) & ~map_slots(node->attributes.maps[0]);
    order_as_given(result);
    for (int axis = 0; axis < result->shape.rank; axis++)
        if (channels >> axis & 1)
            move_innermost(result, axis);
    if (dtype_is_integer((*x)->dtype) && (*x)->placement.has_order &&
        value_inner_axis(*x) != (*x)->shape.rank - 1) {
        *x = ir_clone(b, *x);
        order_as_given(*x);
    }
}

void order_over_blocks(const Node *node)
{
    Value *result = node->results[0];
    const Value *x = node->operands[0];
    order_as_given(result);
    for (int depth = 0; depth < x->shape.rank; depth++)
        if (value_axis_at(x, depth) < result->shape.rank)
            move_innermost(result, value_axis_at(x, depth));
}
