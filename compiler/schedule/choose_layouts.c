/* Gives each value an order of axes in memory.
 *
 * A contraction puts innermost the axis along which it will be vectorised, which for a convolution
 * is the channels, and the rest inherit from their operands. Where an operand has the wrong order,
 * a clone converts it. Constants and generated values get no order, because they can take any. */
#include "cost/estimate.h"
#include "ir/block_sums.h"
#include "ir/value_facts.h"
#include "passes/passes.h"
#include "schedule/orders.h"
#include "schedule/schedule.h"

#include <math.h>

/* Where whole vectors of the source stay together, as its channels do in resizing, the result keeps
 * its order. An axis along which an index varies stands for the one that is looked up. */
static void order_gather(const Node *node, const Target *target)
{
    Value *result = node->results[0];
    const Value *x = node->operands[0];
    const Map *map = node->attributes.maps[0];
    int rank = result->shape.rank, lanes = target_lanes(target, result->dtype);
    int64_t strides[MAX_RANK];
    bool has_vectors = false;
    for (int axis = 0; x->placement.has_order && axis < rank; axis++) {
        strides[axis] = stride_of_slot(x, map, axis);
        bool is_run = strides[axis] == 1;
        for (int i = 1; i < node->operand_count; i++) {
            const Value *index = node->operands[i];
            if (value_is(index, OP_MAP) &&
                !(map_slots(index->node->attributes.maps[0]) >> axis & 1))
                continue;
            strides[axis] = max_int(strides[axis], stride_of_slot(x, map, rank + i - 1));
            is_run = false;
        }
        has_vectors |= is_run && lanes > 1 &&
                       lane_efficiency(result->shape.dims[axis], lanes) >= costs.useful_lanes;
    }
    if (has_vectors)
        order_by_strides(result, strides);
    else
        order_as_given(result);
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

/* A small tensor that repeats unevenly along the result's rows, as a group's mean does along its
 * channels, is first spread to one element for each. Otherwise x itself. */
static Value *spread_along_rows(Builder *b, Value *x, const Value *result)
{
    int inner = value_inner_axis(result);
    if (inner < 0 || !value_is(x, OP_MAP) || x->node->operand_count > 1 || !x->placement.has_order)
        return x;
    const Map *map = x->node->attributes.maps[0];
    Size slot = size_index(inner, x->shape.dims[inner]);
    bool is_even = true;
    for (int axis = 0; axis < map->rank; axis++)
        is_even &= size_coefficient(map->index[axis], slot) != NULL;
    Shape narrow = x->shape;
    for (int axis = 0; axis < narrow.rank; axis++)
        if (!(map_slots(map) >> axis & 1) && size_range(narrow.dims[axis]).low > 0)
            narrow.dims[axis] = ir_size(b, 1);
    if (is_even ||
        costs.spread_repeats * shape_typical_count(&narrow) > shape_typical_count(&x->shape))
        return x;
    Value *spread = ir_map(b, x->node->operands[0], narrow, map);
    order_like(spread, result);
    Map point = map_identity(&narrow);
    Value *whole = ir_map(b, clone_like(b, spread, result), x->shape, &point);
    order_like(whole, result);
    return whole;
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
        if (target->vector_bytes)
            operands[i] = spread_along_rows(b, operands[i], result);
        if (skews_product(operands[i]))
            operands[i] = clone_like(b, operands[i], operands[i]);
        if (is_across(operands[i], result, target))
            operands[i] = clone_like(b, operands[i], result);
    }
}

/* If an axis that is kept lies between short reduced ones and long ones in memory, as the groups of
 * a group norm do, the long ones go first, with vectors that span the groups. */
static void order_reduce(Builder *b, Node *node)
{
    Value *x = node->operands[0];
    uint32_t inner = 0, axes = node->attributes.axes;
    double counts[2] = {1, 1}; /* reduced inside the first kept axis, and outside it */
    bool is_outside = false;
    for (int depth = x->shape.rank - 1; x->placement.has_order && depth >= 0; depth--) {
        int axis = value_axis_at(x, depth);
        is_outside |= !(axes >> axis & 1) && !size_is(x->shape.dims[axis], 1);
        counts[is_outside] *= axes >> axis & 1 ? (double)size_typical(x->shape.dims[axis]) : 1;
        inner |= is_outside ? 0 : axes & 1U << axis;
    }
    if (counts[0] > 1 && counts[0] < costs.short_reduction && counts[1] >= costs.long_reduction) {
        node->operands[0] = ir_reduce(b, node->attributes.element, x, axes & ~inner);
        order_like(node->operands[0], x);
        node->attributes.axes = inner;
    }
    order_like(node->results[0], x);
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

typedef struct {
    const Schedule *schedule;
    const bool *is_in_blocks;
    int counted; /* values made since then are not */
} Ordering;

static bool is_in_blocks(const Ordering *o, const Value *value)
{
    return value->id < o->counted && o->is_in_blocks[value->id];
}

static void order_region(const Ordering *o, Region *region);

static void order_node(const Ordering *o, Node *node)
{
    const Schedule *schedule = o->schedule;
    Builder b = builder_before(schedule->program, node);
    b.context->location = node->location;
    bool is_formula = op_is_formula(node->op);
    Value *x = is_formula && node->operand_count ? node->operands[0] : NULL;
    if (is_formula && is_in_blocks(o, node->results[0])) {
        order_in_blocks(&b, node);
    } else if (x && is_in_blocks(o, x)) {
        order_over_blocks(node);
    } else if (node->op == OP_CONTRACT) {
        order_contraction(&b, node, schedule);
    } else if (node->op == OP_ELEMENTWISE) {
        order_elementwise(&b, node, schedule->target);
    } else if (node->op == OP_SCATTER) {
        order_scatter(node);
    } else if (node->op == OP_GATHER) {
        order_sampled(&b, node, schedule);
        order_gather(node, schedule->target);
    } else if (x && node->op == OP_REDUCE) {
        order_reduce(&b, node);
    } else if (node->op == OP_CONSTANT) {
        if (node->attributes.constant->is_state)
            order_as_given(node->results[0]);
    } else if (node->op == OP_MAP) {
        if (x && x->placement.has_order)
            order_through_map(node->results[0], x, node->attributes.maps[0]);
    } else if (is_formula) {
        if (x && !node->results[0]->placement.has_order)
            order_like(node->results[0], x);
    } else {
        for (int i = 0; i < node->operand_count; i++)
            if (node->operands[i]->placement.has_order)
                make_contiguous(&b, &node->operands[i]);
        for (int i = 0; i < node->region_count; i++)
            order_region(o, node->regions[i]);
        for (int i = 0; i < node->result_count; i++)
            order_as_given(node->results[i]);
    }
}

static void order_region(const Ordering *o, Region *region)
{
    const Schedule *schedule = o->schedule;
    for (int i = 0; i < region->parameters.count; i++)
        order_as_given(region->parameters.items[i]);
    for (Node *node = region->first; node;) {
        Node *previous = node->previous;
        Builder b = builder_before(schedule->program, node);
        b.context->location = node->location;
        node_resolve(node);
        Value *better = node->op == OP_REDUCE ? separate_windows(&b, node, schedule) : NULL;
        better = better ? better : separate_columns(&b, node, schedule);
        better = better ? better : pad_to_panels(&b, node, schedule);
        if (better) {
            value_replace(node->results[0], better);
            node_remove(node);
            node = previous ? previous->next : region->first;
        } else {
            order_node(o, node);
            node = node->next;
        }
    }
    for (int i = 0; i < region->yields.count; i++) {
        Builder b = builder_at_end(schedule->program, region);
        Value **yield = &region->yields.items[i];
        *yield = value_resolve(*yield);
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

void choose_layouts(const Schedule *schedule)
{
    Program *program = schedule->program;
    const Ordering *o = &(Ordering){schedule, find_block_sums(program), program->value_count};
    for (int i = 0; i < program->functions.count; i++) {
        order_region(o, program->functions.items[i]->body);
        hoist_above_commits(program->functions.items[i]->body);
    }
    program->context->location = NULL;
    prune(program);
}
