#include "restructure/attention_form.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "operators/vocabulary.h"

/* The operand of a map that only repeats it along `axis`, or NULL. */
static Value *repeated_along(const Value *x, int axis)
{
    if (!value_is(x, OP_MAP) || x->node->operand_count > 1)
        return NULL;
    Value *row = x->node->operands[0];
    Shape narrow = x->shape;
    narrow.dims[axis] = size_constant(narrow.dims[axis]->context, 1);
    Map same = map_identity(&narrow);
    return shape_same(&row->shape, &narrow) && map_same(x->node->attributes.maps[0], &same) ? row
                                                                                            : NULL;
}

/* The reduction `op` of `x` along `axis`, if `row` is made from that and numbers alone. */
static Value *reduction_behind(Value *row, ElementOp op, const Value *x, int axis, int depth)
{
    if (value_is(row, OP_REDUCE)) {
        const Attributes *a = &row->node->attributes;
        return a->element == op && a->axes == axis_bit(axis) && row->node->operands[0] == x ? row
                                                                                            : NULL;
    }
    Value *found = NULL;
    for (int i = 0; depth && value_is(row, OP_ELEMENTWISE) && i < row->node->operand_count; i++) {
        Value *operand = row->node->operands[i];
        if (value_is(operand, OP_FILL))
            continue;
        found = reduction_behind(operand, op, x, axis, depth - 1);
        if (!found)
            return NULL;
    }
    return found;
}

/* Whether it is a row's maximum, or that with a number in place of -infinity. */
static bool is_peak(Value *peak, const Value *scores, int axis)
{
    if (!value_is_element(peak, ELEMENT_SELECT))
        return reduction_behind(peak, ELEMENT_MAX, scores, axis, 0);
    const Value *test = peak->node->operands[0];
    return reduction_behind(peak, ELEMENT_MAX, scores, axis, 2) &&
           value_is(peak->node->operands[2], OP_REDUCE) && value_is_element(test, ELEMENT_EQ) &&
           value_is(test->node->operands[1], OP_FILL) &&
           test->node->operands[1]->node->attributes.scalar.real == -INFINITY;
}

static bool match_softmax(Attention *a, const Value *weights, const int *uses)
{
    if (!(value_is_element(weights, ELEMENT_MUL) || value_is_element(weights, ELEMENT_DIV)) ||
        uses[weights->id] != 1)
        return false;
    a->scales = weights->node->attributes.element;
    a->powers = weights->node->operands[0];
    a->scale = repeated_along(weights->node->operands[1], a->key_axis);
    if (!a->scale || !value_is_element(a->powers, ELEMENT_EXP) ||
        !value_is_element(a->powers->node->operands[0], ELEMENT_SUB))
        return false;
    Value *const *terms = a->powers->node->operands[0]->node->operands;
    a->scores = terms[0];
    a->peak = repeated_along(terms[1], a->key_axis);
    a->total = reduction_behind(a->scale, ELEMENT_ADD, a->powers, a->key_axis, 2);
    return a->peak && a->total && is_peak(a->peak, a->scores, a->key_axis);
}

int axis_of_slot(const Map *map, int slot)
{
    int found = -1;
    for (int axis = 0; axis < map->rank; axis++) {
        if (!(size_slots(map->index[axis]) >> slot & 1))
            continue;
        if (found >= 0 || map->index[axis]->kind != SIZE_INDEX)
            return -1;
        found = axis;
    }
    return found;
}

bool match_attention(Attention *a, Node *node, const int *uses)
{
    const Attributes *attributes = &node->attributes;
    const Value *weights = node->operands[0], *result = node->results[0];
    const Map *map = attributes->maps[0];
    *a = (Attention){.product = node, .row_slot = -1, .hiding_mask = -1e30, .key_multiple = 64};
    if (result->dtype != DTYPE_F32 || weights->dtype != DTYPE_F32 || attributes->size_count != 1 ||
        map->condition)
        return false;
    a->typical_keys = size_typical(attributes->sizes[0]) / 2;
    a->key_axis = axis_of_slot(map, result->shape.rank);
    if (a->key_axis < 0 || weights->shape.dims[a->key_axis] != attributes->sizes[0])
        return false;
    for (int slot = 0; slot < result->shape.rank; slot++) {
        int axis = axis_of_slot(map, slot);
        if (axis >= 0 && !(map_slots(attributes->maps[1]) >> slot & 1) &&
            weights->shape.dims[axis] == result->shape.dims[slot] &&
            (double)size_typical(result->shape.dims[slot]) >= costs.many_queries) {
            a->row_slot = slot;
            a->row_axis = axis;
        }
    }
    return match_softmax(a, weights, uses);
}

static Value *cut_product(Cut *c, Node *node, const Map *at)
{
    const Attributes *a = &node->attributes;
    Size slots[2 * MAX_RANK];
    for (int i = 0; i < at->rank + a->size_count; i++)
        slots[i] = i < at->rank ? at->index[i]
                                : size_index(c->shape.rank + i - at->rank, a->sizes[i - at->rank]);
    Map x = map_at(a->maps[0], slots), y = map_at(a->maps[1], slots);
    c->slots |= map_slots(at);
    Value *part =
        ir_contract(c->b, node->results[0]->dtype, c->shape, shape_of(a->size_count, a->sizes),
                    node->operands[0], &x, node->operands[1], &y);
    PUSH(c->b->context, c->products, (Product){node, *at, part->node});
    return part;
}

Value *cut(Cut *c, Value *x, const Map *at)
{
    Node *node = x->node;
    if (!node) {
        c->slots |= map_slots(at);
        return ir_map(c->b, x, c->shape, at);
    }
    bool is_large = shape_typical_count(&x->shape) >= c->large_count;
    if (is_large && c->budget-- > 0) {
        if (node->op == OP_CONTRACT)
            return cut_product(c, node, at);
        if (node->op == OP_MAP && node->operand_count == 1) {
            Map both = map_compose(node->attributes.maps[0], at);
            return cut(c, node->operands[0], &both);
        }
        Value *operands[3] = {0};
        for (int i = 0; node->op == OP_ELEMENTWISE && i < node->operand_count; i++)
            operands[i] = cut(c, node->operands[i], at);
        if (node->op == OP_ELEMENTWISE)
            return ir_elementwise(c->b, node->attributes.element, x->dtype, operands);
    }
    c->stores_large |=
        is_large && node->operand_count && op_is_formula(node->op) && node->op != OP_SCATTER;
    if (value_is(x, OP_IOTA))
        c->slots |= size_slots(size_at(node->attributes.size, at->index));
    else if (!value_is(x, OP_FILL))
        c->slots |= map_slots(at);
    return ir_map(c->b, x, c->shape, at);
}

bool holds_product(const Cut *c, const Value *x, int depth)
{
    if (!depth || !x->node || shape_typical_count(&x->shape) < c->large_count)
        return false;
    bool is_pointwise = value_is(x, OP_ELEMENTWISE) || value_is(x, OP_MAP);
    for (int i = 0; is_pointwise && i < x->node->operand_count; i++)
        if (holds_product(c, x->node->operands[i], depth - 1))
            return true;
    return value_is(x, OP_CONTRACT);
}

Value *find_hidden(Cut *c, Value *x, const Map *at)
{
    Builder *b = c->b;
    if (value_is(x, OP_FILL) && !(x->node->attributes.scalar.real <= c->hiding_mask))
        return NULL;
    if (!holds_product(c, x, DEEPEST))
        return ir_le(b, cut(c, x, at), number_like(b, x, c->hiding_mask));
    Value *const *operands = x->node->operands;
    if (value_is(x, OP_MAP) && x->node->operand_count == 1) {
        Map both = map_compose(x->node->attributes.maps[0], at);
        return find_hidden(c, operands[0], &both);
    }
    bool selects = value_is_element(x, ELEMENT_SELECT);
    if (!selects && !value_is_element(x, ELEMENT_ADD))
        return NULL;
    Value *first = find_hidden(c, operands[selects], at);
    Value *second = find_hidden(c, operands[selects + 1], at);
    if (!first && !second)
        return NULL;
    Value *never = ir_integer(b, DTYPE_BOOL, 0);
    if (!selects)
        return first && second ? ir_or(b, first, second) : first ? first : second;
    if (holds_product(c, operands[0], DEEPEST))
        return NULL;
    return ir_select(b, cut(c, operands[0], at), first ? first : never, second ? second : never);
}

Cut begin_cut(Builder *b, const Attention *a, Shape shape)
{
    const Size *dims = a->scores->shape.dims;
    double rows = a->row_slot < 0 ? 1 : (double)size_typical(dims[a->row_axis]);
    return (Cut){b, shape, rows * (double)size_typical(dims[a->key_axis]), .budget = 4 * DEEPEST,
                 .hiding_mask = a->hiding_mask};
}

Shape block_shape(const Attention *a, const Block *block)
{
    Shape shape = a->scores->shape;
    if (block->rows)
        shape.dims[a->row_axis] = block->rows;
    shape.dims[a->key_axis] = block->keys;
    return shape;
}

Map block_map(const Attention *a, const Block *block, const Shape *shape)
{
    Map map = map_identity(shape);
    if (block->rows)
        map.index[a->row_axis] = size_add(map.index[a->row_axis], block->first_row);
    map.index[a->key_axis] = size_add(map.index[a->key_axis], block->first_key);
    return map;
}

Value *with_reduction(Builder *b, const Value *row, Value *to)
{
    if (value_is(row, OP_REDUCE))
        return to;
    if (value_is(row, OP_FILL))
        return ir_fill(b, row->dtype, to->shape, row->node->attributes.scalar);
    Value *operands[3] = {0};
    for (int i = 0; i < row->node->operand_count; i++)
        operands[i] = with_reduction(b, row->node->operands[i], to);
    return ir_elementwise(b, row->node->attributes.element, row->dtype, operands);
}

Value *over_all(Builder *b, ElementOp op, Value *x)
{
    return ir_reshape(b, ir_reduce(b, op, x, axes_between(0, x->shape.rank)), (Shape){0});
}

void find_visible_keys(Builder *b, const Attention *a, uint32_t mask_slots, Value *may_skip,
                       Block *block)
{
    Shape shape = block_shape(a, block);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(mask_slots >> axis & 1) && axis != a->key_axis)
            shape.dims[axis] = size_min_int(shape.dims[axis], 1);
    Cut c = begin_cut(b, a, shape);
    Map at = block_map(a, block, &shape);
    uint32_t keys = axis_bit(a->key_axis);
    Value *hidden = ir_broadcast(b, find_hidden(&c, a->scores, &at), shape);
    Value *is_blind = over_all(b, ELEMENT_MAX, ir_reduce(b, ELEMENT_MIN, hidden, keys));
    Value *is_skipped = ir_reduce(b, ELEMENT_MIN, hidden, axes_between(0, shape.rank) & ~keys);
    is_skipped = ir_and(b, is_skipped, ir_and(b, may_skip, ir_not(b, is_blind)));

    Size all = block->keys, groups = size_div_up_int(all, a->key_multiple);
    Value *key = ir_cast(b, positions(b, is_skipped, a->key_axis), DTYPE_I32);
    Value *group = over(b, key, (double)a->key_multiple), *count = size_as(b, groups, DTYPE_I32);
    Value *first = over_all(b, ELEMENT_MIN, ir_select(b, is_skipped, count, group));
    Value *end = over_all(b, ELEMENT_MAX, number_if(b, is_skipped, 0, plus(b, group, 1)));
    first = ir_min(b, first, count);
    Range range = {0, size_range(groups).high};
    Size start = ir_read_named(b, first, range, "first_keys");
    Size length = ir_read_named(b, ir_sub(b, ir_max(b, end, first), first), range, "seen_keys");
    length->symbol->limit = size_is_constant(groups) ? NULL : groups;
    start->symbol->has_example = length->symbol->has_example = true; /* so that a dump keeps them */
    size_tune_for(start, 0);
    size_tune_for(length, max_int(a->typical_keys / a->key_multiple, 1));
    block->first_key = size_mul_int(start, a->key_multiple);
    block->keys = size_mul_int(length, a->key_multiple);
    if (!size_is(size_mod_int(all, a->key_multiple), 0))
        block->keys = size_max_int(size_min(block->keys, size_sub(all, block->first_key)), 0);
}
