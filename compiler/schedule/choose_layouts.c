/* Gives each value an order of axes in memory.
 *
 * A contraction puts innermost the axis along which it will be vectorised, which for a convolution
 * is the channels, and the rest inherit from their operands. Where an operand has the wrong order,
 * a clone converts it. Constants and generated values get no order, because they can take any. */
#include "ir/builder.h"
#include "schedule/estimate.h"
#include "schedule/schedule.h"
#include "schedule/value_facts.h"

#include <math.h>
#include <stdlib.h>

static void order_as_given(Value *value)
{
    value->placement.has_order = true;
    for (int i = 0; i < value->shape.rank; i++)
        value->placement.order[i] = (int8_t)i;
}

static void order_like(Value *value, const Value *model)
{
    value->placement = model->placement;
}

static void move_innermost(Value *value, int axis)
{
    if (!value->placement.has_order)
        order_as_given(value);
    int8_t *order = value->placement.order;
    for (int i = 0, kept = 0; i < value->shape.rank; i++)
        if (order[i] != axis)
            order[kept++] = order[i];
    order[value->shape.rank - 1] = (int8_t)axis;
}

/* How far in x's memory one step of `slot` goes. */
static int64_t stride_of_slot(const Value *x, const Map *map, int slot)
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

/* Sorts the axes by the strides with which they walk x. An axis that does not is outermost. */
static void order_through_map(Value *value, const Value *x, const Map *map)
{
    int64_t strides[MAX_RANK];
    order_as_given(value);
    int8_t *order = value->placement.order;
    for (int i = 0; i < value->shape.rank; i++) {
        strides[i] = stride_of_slot(x, map, i);
        if (strides[i] == 0)
            strides[i] = INT64_MAX;
        int depth = i;
        for (; depth > 0 && strides[order[depth - 1]] < strides[i]; depth--)
            order[depth] = order[depth - 1];
        order[depth] = (int8_t)i;
    }
}

/* How strongly an elementwise result should follow this operand: by the memory behind it, and most
 * of all if it is a sum whose tail the result could be. */
static double influence(const Value *x, int depth)
{
    if (!x->placement.has_order)
        return 0;
    double count = shape_typical_count(&x->shape);
    if (value_is(x, OP_MAP))
        return fmin(count, shape_typical_count(&x->node->operands[0]->shape));
    if (value_is(x, OP_CONTRACT))
        return count * (2 + depth);
    for (int i = 0; depth && value_is(x, OP_ELEMENTWISE) && i < x->node->operand_count; i++)
        count = fmax(count, influence(x->node->operands[i], depth - 1));
    return count;
}

static Value *clone_like(Builder *b, Value *x, const Value *model)
{
    Value *copy = ir_clone(b, x);
    order_like(copy, model);
    return copy;
}

/* Whether it takes diagonals of a product, as relative positions do. Bands of rows then need only
 * part of that product, if its rows are the axis that they cut. */
static bool skews_product(const Value *x)
{
    if (!value_is(x, OP_MAP) || x->node->operand_count > 1 ||
        !value_is(x->node->operands[0], OP_CONTRACT))
        return false;
    const Map *map = x->node->attributes.maps[0];
    uint32_t seen = 0, repeated = 0;
    for (int axis = 0; axis < map->rank; axis++) {
        if (map->index[axis]->kind == SIZE_INDEX || map->index[axis]->kind == SIZE_SUM) {
            repeated |= seen & size_slots(map->index[axis]);
            seen |= size_slots(map->index[axis]);
        }
    }
    return repeated &&
           shape_typical_count(&x->shape) < shape_typical_count(&x->node->operands[0]->shape);
}

/* The tail of a sum can read an operand of another order only by gathers, and a clone transposes it
 * in blocks. */
static bool is_across(const Value *x, const Value *tail, const Target *target)
{
    int lanes = target_lanes(target, tail->dtype), axis = value_inner_axis(x);
    double count = shape_typical_count(&tail->shape);
    return lanes > 1 && axis != value_inner_axis(tail) && influence(x, 0) >= count &&
           influence(tail, 4) > count && dtype_bytes(x->dtype) == dtype_bytes(tail->dtype) &&
           size_typical(x->shape.dims[axis]) >= lanes &&
           size_typical(x->shape.dims[value_inner_axis(tail)]) >= lanes;
}

static void order_elementwise(Builder *b, Node *node, const Target *target)
{
    Value *result = node->results[0], **operands = node->operands;
    const Value *model = operands[0];
    for (int i = 1; i < node->operand_count; i++)
        if (influence(operands[i], 3) > influence(model, 3))
            model = operands[i];
    order_like(result, model);
    for (int i = 0; i < node->operand_count; i++) {
        if (skews_product(operands[i]))
            operands[i] = clone_like(b, operands[i], operands[i]);
        if (is_across(operands[i], result, target))
            operands[i] = clone_like(b, operands[i], result);
    }
}

/* The one axis of the operand that `slot` walks an element at a time, or -1. */
static int unit_step_axis(const Map *map, int slot)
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

typedef struct {
    double cycles;
    int transposed_axis[2]; /* of each operand, to move innermost; -1 if it can stay */
} Vectorising;

static Vectorising vectorise_along(const Node *node, int slot, Size extent, const Target *target)
{
    const double transposition_cycles = 0.3;
    const Value *result = node->results[0];
    int lanes = target_lanes(target, result->dtype), varying = 0;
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
            work *= slot < result->shape.rank ? 0.6 : 1; /* packed weights are the fastest */
        } else if (stride_of_slot(x, map, slot) != 1) {
            choice.transposed_axis[i] = unit_step_axis(map, slot);
            if (choice.transposed_axis[i] < 0)
                work *= lanes;
            else
                choice.cycles += transposition_cycles * shape_typical_count(&x->shape);
        }
    }
    choice.cycles += work * (varying == 2 ? 1.4 : 1);
    if (slot >= result->shape.rank) /* each result ends in a sum across the lanes */
        choice.cycles += 0.5 * work + 6 * shape_typical_count(&result->shape);
    else if (slot != result->shape.rank - 1)
        choice.cycles *= 1.02;
    return choice;
}

/* A dot product takes neighbours in memory. If the summed axis that runs along the first operand's
 * rows is not whole groups and another is, the axis of the operand that this other walks. */
static int axis_for_groups(const Node *node, const Target *target)
{
    const Attributes *a = &node->attributes;
    const Value *x = node->operands[0], *result = node->results[0];
    int found = -1;
    if (result->dtype != DTYPE_I32 || target->dot.group < 2 || !x->placement.has_order ||
        !value_array(node->operands[1]) || sums_short_window(node))
        return -1;
    for (int i = 0; i < a->size_count; i++) {
        int slot = result->shape.rank + i;
        if (!size_is(size_mod_int(a->sizes[i], target->dot.group), 0))
            continue;
        if (stride_of_slot(x, a->maps[0], slot) == 1)
            return -1;
        found = found < 0 ? unit_step_axis(a->maps[0], slot) : found;
    }
    return found;
}

static void order_contraction(Builder *b, Node *node, const Target *target)
{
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
        if (best.transposed_axis[i] < 0)
            continue;
        node->operands[i] = clone_like(b, node->operands[i], node->operands[i]);
        move_innermost(node->operands[i], best.transposed_axis[i]);
    }
    int grouped = best_slot < rank ? axis_for_groups(node, target) : -1;
    if (grouped >= 0) {
        node->operands[0] = clone_like(b, node->operands[0], node->operands[0]);
        move_innermost(node->operands[0], grouped);
    }
}

static void make_contiguous(Builder *b, Value **value)
{
    if (!value_is_contiguous(*value))
        *value = ir_clone(b, *value);
    order_as_given(*value);
}

static void order_scatter(const Node *node)
{
    Value *result = node->results[0];
    const Value *base = node->operands[0], *updates = node->operands[1];
    const Map *map = node->attributes.maps[0];
    bool keeps_axes = map->rank == updates->shape.rank && node->operand_count == 2;
    for (int i = 0; keeps_axes && i < map->rank; i++)
        keeps_axes = size_is(updates->shape.dims[i], 1) || unit_step_axis(map, i) == i;
    if (base->placement.has_order)
        order_like(result, base);
    else if (keeps_axes && updates->placement.has_order)
        order_like(result, updates);
    else
        order_as_given(result);
}

static void order_region(Schedule *schedule, Region *region);

static void order_node(Schedule *schedule, Node *node)
{
    Builder b = builder_before(schedule->program, node);
    b.context->location = node->location;
    Value *x = op_is_formula(node->op) && node->operand_count ? node->operands[0] : NULL;
    if (node->op == OP_CONTRACT) {
        order_contraction(&b, node, schedule->target);
    } else if (node->op == OP_ELEMENTWISE) {
        order_elementwise(&b, node, schedule->target);
    } else if (node->op == OP_SCATTER) {
        order_scatter(node);
    } else if (node->op == OP_GATHER) {
        order_as_given(node->results[0]);
    } else if (node->op == OP_CONSTANT) {
        if (node->attributes.constant->is_state)
            order_as_given(node->results[0]);
    } else if (node->op == OP_MAP) {
        if (x && x->placement.has_order)
            order_through_map(node->results[0], x, node->attributes.maps[0]);
    } else if (op_is_formula(node->op)) {
        if (x)
            order_like(node->results[0], x);
    } else {
        for (int i = 0; i < node->operand_count; i++)
            if (node->operands[i]->placement.has_order)
                make_contiguous(&b, &node->operands[i]);
        for (int i = 0; i < node->region_count; i++)
            order_region(schedule, node->regions[i]);
        for (int i = 0; i < node->result_count; i++)
            order_as_given(node->results[i]);
    }
}

static void order_region(Schedule *schedule, Region *region)
{
    for (int i = 0; i < region->parameters.count; i++)
        order_as_given(region->parameters.items[i]);
    FOR_EACH_NODE (node, region)
        order_node(schedule, node);
    for (int i = 0; i < region->yields.count; i++) {
        Builder b = builder_at_end(schedule->program, region);
        Value **yield = &region->yields.items[i];
        b.context->location = (*yield)->node ? (*yield)->node->location : NULL;
        if ((*yield)->placement.has_order)
            make_contiguous(&b, yield);
    }
}

/* What a commit needs is computed before the first of them. */
static void hoist_above_commits(Region *region)
{
    Node *first_commit = NULL;
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_COMMIT && !first_commit) {
            first_commit = node;
        } else if (node->op != OP_COMMIT && first_commit) {
            node_remove(node);
            node_insert(node, region, first_commit);
        }
    }
}

void choose_layouts(Schedule *schedule)
{
    Program *program = schedule->program;
    for (int i = 0; i < program->functions.count; i++) {
        order_region(schedule, program->functions.items[i]->body);
        hoist_above_commits(program->functions.items[i]->body);
    }
    program->context->location = NULL;
}
