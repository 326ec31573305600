/* Gives an integer contraction the operands that the target's dot product takes. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "restructure/rewrites.h"

#include "cost/byte_pairs.h"
#include "ir/evaluate.h"
#include "ir/padding.h"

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

/* The summed slot that runs along x's rows in memory: the channels, which index an axis all by
 * themselves, or where there is only one channel the last tap. */
static int innermost_summed(const Node *node)
{
    const Attributes *a = &node->attributes;
    int rank = node->results[0]->shape.rank, found = a->size_count - 1;
    for (int i = 0; i < a->size_count; i++)
        for (int axis = 0; axis < a->maps[0]->rank; axis++)
            if (!size_is(a->sizes[i], 1) &&
                a->maps[0]->index[axis] == size_index(rank + i, a->sizes[i]))
                found = i;
    return found;
}

/* Lengthens the innermost summed axis to whole groups, with weights of zero. */
static void pad_to_groups(Builder *b, Node *node, int group)
{
    Attributes *a = &node->attributes;
    int rank = node->results[0]->shape.rank, inner = innermost_summed(node);
    if (inner < 0 || !size_is_constant(a->sizes[inner]) || a->sizes[inner]->value % group == 0 ||
        2 * a->sizes[inner]->value <= group || a->maps[1]->condition)
        return;
    Size length = a->sizes[inner], padded = ir_size(b, round_up(length->value, group));
    Size old_slot = size_index(rank + inner, length), slot = size_index(rank + inner, padded);
    Value *operands[2];
    Map maps[2];
    for (int side = 0; side < 2; side++) {
        maps[side] = *a->maps[side];
        for (int axis = 0; axis < maps[side].rank; axis++)
            maps[side].index[axis] = size_substitute(maps[side].index[axis], old_slot, slot);
        map_require(&maps[side],
                    map_in_bounds(b->context, &maps[side], &node->operands[side]->shape));
        operands[side] = pad_for_map(b, node->operands[side], &maps[side], (Scalar){0});
    }
    /* The added steps must all fall outside the weights. */
    bool ends_with_weights = false;
    for (int axis = 0; axis < maps[1].rank; axis++)
        ends_with_weights |=
            a->maps[1]->index[axis] == old_slot && node->operands[1]->shape.dims[axis] == length;
    const Array *weights = operands[1] ? evaluate_constant(b->program, operands[1]) : NULL;
    if (!ends_with_weights || !operands[0] || !weights)
        return;
    Size *sizes =
        duplicate(b->context, (const void *)a->sizes, (size_t)a->size_count, sizeof(Size));
    sizes[inner] = padded;
    a->sizes = sizes;
    node->operands[0] = operands[0];
    node->operands[1] = ir_array(b, *weights);
    for (int side = 0; side < 2; side++)
        a->maps[side] = ir_keep_map(b, &maps[side]);
}

/* The elements that a window of several rows has side by side in each, or 0 for any other sum. */
static int64_t window_run(const Node *node)
{
    const Attributes *a = &node->attributes;
    int rank = node->results[0]->shape.rank, windows = 0;
    int64_t run = 1, rows = 1;
    for (int i = 0; i < a->size_count; i++) {
        if (!size_is_constant(a->sizes[i]))
            return 0;
        run *= a->sizes[i]->value;
    }
    for (int axis = a->maps[0]->rank - 1; axis >= 0; axis--) {
        uint32_t slots = size_slots(a->maps[0]->index[axis]), summed = slots >> rank;
        if (summed && slots != summed << rank) {
            windows++;
            rows = a->sizes[__builtin_ctz(summed)]->value;
        }
    }
    return windows > 1 && rows > 1 ? run / rows : 0;
}

/* The operand with an axis for each of the result's that it varies along, and a last for the sum.
 */
static Value *flattened(Builder *b, const Node *node, int side, Size depth, Map *map)
{
    const Attributes *a = &node->attributes;
    const Shape *result = &node->results[0]->shape;
    Shape shape = {0};
    Size point[2 * MAX_RANK];
    *map = (Map){0};
    for (int slot = 0; slot < result->rank; slot++) {
        point[slot] = size_index(shape.rank, result->dims[slot]);
        if (map_slots(a->maps[side]) >> slot & 1) {
            map->index[map->rank++] = size_index(slot, result->dims[slot]);
            shape_append(&shape, result->dims[slot]);
        }
    }
    Size rest = size_index(shape.rank, depth);
    for (int i = a->size_count - 1; i >= 0; i--) {
        point[result->rank + i] = size_mod(rest, a->sizes[i]);
        rest = size_div(rest, a->sizes[i]);
    }
    map->index[map->rank++] = size_index(result->rank, depth);
    shape_append(&shape, depth);
    Map source = map_at(a->maps[side], point);
    return ir_map(b, node->operands[side], shape, &source);
}

/* Copies each window into one row, where its own rows would each fill little of a dot product. */
static void gather_windows(Builder *b, Node *node, int group)
{
    Attributes *a = &node->attributes;
    int64_t run = window_run(node);
    if (!run || 2 * run > group || a->maps[1]->condition ||
        node->results[0]->shape.rank == MAX_RANK)
        return;
    Shape summed = shape_of(a->size_count, a->sizes);
    Size depth = shape_count(b->context, &summed);
    Map maps[2];
    const Array *weights = evaluate_constant(b->program, flattened(b, node, 1, depth, &maps[1]));
    if (!weights || array_count(weights) > array_count(value_array(node->operands[1])))
        return;
    node->operands[0] = ir_clone(b, flattened(b, node, 0, depth, &maps[0]));
    node->operands[1] = ir_array(b, *weights);
    a->size_count = 1;
    a->sizes = duplicate(b->context, (const void *)&depth, 1, sizeof(Size));
    for (int side = 0; side < 2; side++)
        a->maps[side] = ir_keep_map(b, &maps[side]);
}

/* A product with one row cannot widen its operand in bands. Doing it in registers costs a tenth.
 * The limit's size has no say, so that the least RAM is the same under any. */
static bool is_too_large_to_widen(const Node *node, const Schedule *schedule)
{
    const Attributes *a = &node->attributes;
    uint32_t result_slots = (1U << node->results[0]->shape.rank) - 1;
    double bytes = 2 * shape_largest_count(&node->operands[0]->shape);
    return schedule->target->dot.is_scalar && !(map_slots(a->maps[0]) & result_slots) &&
           limits_ram(&schedule->options) && bytes > costs.widened_row_bytes;
}

/* Inside its padding, so that one copy does both. */
static Value *widened(Builder *b, Value *x, DType dtype)
{
    Size shift[MAX_RANK];
    if (!value_is_padding(x, shift))
        return ir_cast(b, x, dtype);
    return ir_map_or(b, widened(b, x->node->operands[0], dtype), x->shape,
                     x->node->attributes.maps[0], ir_cast(b, x->node->operands[1], dtype));
}

static bool is_faster_in_pairs(Builder *b, const Node *node, const Target *target)
{
    const Attributes *a = &node->attributes;
    const Value *weights = node->operands[1], *result = node->results[0];
    int inner = innermost_summed(node);
    if (!target->dot.has_byte_pairs || inner < 0 || a->maps[1]->condition)
        return false;
    PairedWeights paired = {value_array(weights), ir_size(b, 0),
                            size_index(result->shape.rank + inner, a->sizes[inner]),
                            shape_typical_count(&result->shape) * node_summed_count(node) /
                                shape_typical_count(&weights->shape),
                            target_lanes(target, DTYPE_I32)};
    for (int axis = 0; axis < weights->shape.rank; axis++)
        paired.offset =
            size_add(size_mul(paired.offset, weights->shape.dims[axis]), a->maps[1]->index[axis]);
    return byte_pair_cost(&paired, PAIR_STEP) < costs.wide_pair_multiplies ||
           byte_pair_cost(&paired, 2 * PAIR_STEP) < costs.wide_pair_multiplies;
}

/* Inside its padding, so that one copy does both. */
static Value *made_unsigned(Builder *b, Value *x)
{
    Size shift[MAX_RANK];
    if (!value_is_padding(x, shift))
        return ir_cast(b, ir_binary_number(b, ELEMENT_XOR, x, INT8_MIN), DTYPE_U8);
    return ir_map_or(b, made_unsigned(b, x->node->operands[0]), x->shape,
                     x->node->attributes.maps[0], made_unsigned(b, x->node->operands[1]));
}

/* With x + 128 in place of x, the sum gains 128 times the sum of the weights. */
Value *rewrite_integer_sum(Builder *b, Node *node, const Schedule *schedule)
{
    const Target *target = schedule->target;
    Value *result = node->results[0];
    if (node->operands[0]->dtype != DTYPE_I8 || node->operands[1]->dtype != DTYPE_I8 ||
        result->dtype != DTYPE_I32 || !value_array(node->operands[1]) ||
        node->attributes.maps[0]->condition || (!target->vector_bytes && !target->dot.is_scalar) ||
        !shares_first_operand(node))
        return NULL;
    if (target->dot.is_scalar)
        gather_windows(b, node, target->dot.group);
    else
        pad_to_groups(b, node, target->dot.group);
    Value *x = node->operands[0];
    DType wanted = is_faster_in_pairs(b, node, target) ? DTYPE_U8 : target->dot.x;
    if (wanted == DTYPE_I16 && !is_too_large_to_widen(node, schedule))
        node->operands[0] = widened(b, x, DTYPE_I16);
    Value *correction = wanted == DTYPE_U8 ? weight_totals(b, node) : NULL;
    if (!correction)
        return NULL;
    Value *shifted = made_unsigned(b, x);
    Value *sum = ir_value(b, OP_CONTRACT, 2, (Value *[]){shifted, node->operands[1]},
                          node->attributes, DTYPE_I32, result->shape);
    return ir_add(b, sum, correction);
}

/* Totals of the weights for each block would add an eighth to them. So where one operand must be
 * unsigned, it is the weights, as they are loaded, and the sum gains 128 times the sum of x. */
Value *rewrite_block_sum(Builder *b, Node *node, const Target *target)
{
    const Attributes *a = &node->attributes;
    Value *x = node->operands[0], *weights = node->operands[1];
    if (x->dtype != DTYPE_I8 || weights->dtype != DTYPE_I8 || !value_array(weights) ||
        a->maps[0]->condition || a->maps[1]->condition)
        return NULL;
    if (target->dot.x == DTYPE_I16 && target->vector_bytes)
        node->operands[0] = ir_cast(b, x, DTYPE_I16);
    if (target->dot.x != DTYPE_U8)
        return NULL;
    Shape shape = node->results[0]->shape, rows = shape;
    for (int axis = 0; axis < rows.rank; axis++)
        if (!(map_slots(a->maps[0]) >> axis & 1))
            rows.dims[axis] = ir_size(b, 1);
    Value *correction = ir_contract(b, DTYPE_I32, rows, shape_of(a->size_count, a->sizes), x,
                                    a->maps[0], ir_integer(b, DTYPE_I8, INT8_MIN), &(Map){0});
    Value *sum = ir_value(b, OP_CONTRACT, 2, (Value *[]){x, made_unsigned(b, weights)}, *a,
                          DTYPE_I32, shape);
    return ir_add(b, sum, correction);
}
