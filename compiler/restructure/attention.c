/* Long attention, however it was written: softmax(scores) times values.
 *
 * The division by each row's total moves from the weights to the result, which is far narrower.
 * If the scores have a mask, the queries also go a block at a time, in a loop. Each round finds the
 * first and the last key that the block can see, and computes nothing of the others. It reads that
 * from the mask itself, so a causal one, a sliding window and padding are all the same to it. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "operators/vocabulary.h"
#include "restructure/operand_copy.h"
#include "restructure/rewrites.h"

enum { KEY_MULTIPLE = 64 /* holds whole panels on any target */, DEEPEST = 24 };

/* A mask at or below this hides its key, as long as no query, key or value exceeds the second. */
static const double hiding_mask = -1e30, largest_operand = 1e9;

typedef struct {
    Node *product;
    Value *scores, *powers, *total; /* powers = exp(scores - peak), and their sum for each row */
    Value *peak;
    Value *scale; /* for each row, and so with one key */
    ElementOp scales;
    int key_axis, row_axis; /* of the scores */
    int row_slot;           /* of the result */
} Attention;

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
           value_is(peak->node->operands[2], OP_REDUCE) && value_is_element(test, ELEMENT_EQ);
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

/* The axis of a map's source that is exactly this slot, if no other axis uses it; else -1. */
static int axis_of_slot(const Map *map, int slot)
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

static bool match(Attention *a, Node *node, const int *uses)
{
    const Attributes *attributes = &node->attributes;
    const Value *weights = node->operands[0], *result = node->results[0];
    const Map *map = attributes->maps[0];
    *a = (Attention){.product = node, .row_slot = -1};
    if (result->dtype != DTYPE_F32 || weights->dtype != DTYPE_F32 || attributes->size_count != 1 ||
        map->condition || (double)size_typical(attributes->sizes[0]) < costs.long_attention)
        return false;
    a->key_axis = axis_of_slot(map, result->shape.rank);
    if (a->key_axis < 0 || weights->shape.dims[a->key_axis] != attributes->sizes[0])
        return false;
    for (int slot = 0; slot < result->shape.rank; slot++) {
        int axis = axis_of_slot(map, slot);
        if (axis >= 0 && !(map_slots(attributes->maps[1]) >> slot & 1) &&
            weights->shape.dims[axis] == result->shape.dims[slot] &&
            (double)size_typical(result->shape.dims[slot]) >= costs.long_attention) {
            a->row_slot = slot;
            a->row_axis = axis;
        }
    }
    return match_softmax(a, weights, uses);
}

typedef struct {
    Node *node;
    Map at;
} Product;

/* A part of the scores, and of what they are computed from. */
typedef struct {
    Builder *b;
    Shape shape;
    double large_count;
    uint32_t slots;    /* along which what was cut varies */
    bool stores_large; /* a computed value of at least `large_count` elements could not be cut */
    int budget;        /* of nodes */
    LIST(Product) products;
} Cut;

static Value *cut_product(Cut *c, Node *node, const Map *at)
{
    const Attributes *a = &node->attributes;
    Size slots[2 * MAX_RANK];
    for (int i = 0; i < at->rank + a->size_count; i++)
        slots[i] = i < at->rank ? at->index[i]
                                : size_index(c->shape.rank + i - at->rank, a->sizes[i - at->rank]);
    Map x = map_at(a->maps[0], slots), y = map_at(a->maps[1], slots);
    c->slots |= map_slots(at);
    PUSH(c->b->context, c->products, (Product){node, *at});
    return ir_contract(c->b, node->results[0]->dtype, c->shape, shape_of(a->size_count, a->sizes),
                       node->operands[0], &x, node->operands[1], &y);
}

/* x[at], computed from the same parts of its operands as long as they are large. */
static Value *cut(Cut *c, Value *x, const Map *at)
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

static bool holds_product(const Cut *c, const Value *x, int depth)
{
    if (!depth || !x->node || shape_typical_count(&x->shape) < c->large_count)
        return false;
    bool is_pointwise = value_is(x, OP_ELEMENTWISE) || value_is(x, OP_MAP);
    for (int i = 0; is_pointwise && i < x->node->operand_count; i++)
        if (holds_product(c, x->node->operands[i], depth - 1))
            return true;
    return value_is(x, OP_CONTRACT);
}

/* Where x[at] is hidden, whatever the product in it is. NULL if that is nowhere. */
static Value *find_hidden(Cut *c, Value *x, const Map *at)
{
    Builder *b = c->b;
    if (value_is(x, OP_FILL) && !(x->node->attributes.scalar.real <= hiding_mask))
        return NULL;
    if (!holds_product(c, x, DEEPEST))
        return ir_le(b, cut(c, x, at), number_like(b, x, hiding_mask));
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

/* The rows and the keys that one round computes. */
typedef struct {
    Size first_row, rows, first_key, keys;
} Block;

static Cut begin_cut(Builder *b, const Attention *a, Shape shape)
{
    const Size *dims = a->scores->shape.dims;
    double plane =
        (double)size_typical(dims[a->row_axis]) * (double)size_typical(dims[a->key_axis]);
    return (Cut){b, shape, plane, .budget = 4 * DEEPEST};
}

static Shape block_shape(const Attention *a, const Block *block)
{
    Shape shape = a->scores->shape;
    shape.dims[a->row_axis] = block->rows;
    shape.dims[a->key_axis] = block->keys;
    return shape;
}

static Map block_map(const Attention *a, const Block *block, const Shape *shape)
{
    Map map = map_identity(shape);
    map.index[a->row_axis] = size_add(map.index[a->row_axis], block->first_row);
    map.index[a->key_axis] = size_add(map.index[a->key_axis], block->first_key);
    return map;
}

/* `row` with `to` in place of the reduction that it is made from. */
static Value *with_reduction(Builder *b, const Value *row, Value *to)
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

/* The product of `powers`, which are the block's, and the values; then each row's scale. */
static Value *weigh_values(Builder *b, const Attention *a, const Block *block, Value *powers,
                           Value *scale)
{
    const Attributes *attributes = &a->product->attributes;
    Shape shape = a->product->results[0]->shape;
    if (block->rows)
        shape.dims[a->row_slot] = block->rows;
    Size slots[MAX_RANK + 1];
    for (int i = 0; i <= shape.rank; i++)
        slots[i] = size_index(i, i < shape.rank ? shape.dims[i] : block->keys);
    Map weight = map_at(attributes->maps[0], slots), row = weight;
    slots[shape.rank] = size_add(slots[shape.rank], block->first_key);
    Map value = map_at(attributes->maps[1], slots);
    row.index[a->key_axis] = ir_size(b, 0);
    Value *sum = ir_contract(b, DTYPE_F32, shape, shape_of(1, &block->keys), powers, &weight,
                             a->product->operands[1], &value);
    return ir_binary(b, a->scales, sum, ir_map(b, scale, shape, &row));
}

static Value *attend_block(Builder *b, const Attention *a, const Block *block)
{
    Cut c = begin_cut(b, a, block_shape(a, block));
    Map at = block_map(a, block, &c.shape);
    uint32_t keys = axis_bit(a->key_axis);
    Value *scores = cut(&c, a->scores, &at);
    Value *peak = with_reduction(b, a->peak, ir_reduce(b, ELEMENT_MAX, scores, keys));
    Value *powers = ir_exp(b, ir_sub(b, scores, peak));
    return weigh_values(b, a, block, powers,
                        with_reduction(b, a->scale, sum_over(b, powers, keys)));
}

static Value *over_all(Builder *b, ElementOp op, Value *x)
{
    return ir_reshape(b, ir_reduce(b, op, x, axes_between(0, x->shape.rank)), (Shape){0});
}

/* Otherwise a hidden key might still show in eager's result, as NaN. */
static Value *are_moderate(Builder *b, ValueList factors)
{
    Value *all = ir_integer(b, DTYPE_BOOL, 1);
    for (int i = 0; i < factors.count; i++) {
        int first = 0;
        while (factors.items[first] != factors.items[i])
            first++;
        if (first < i)
            continue;
        Value *magnitude = ir_abs(b, ir_cast(b, factors.items[i], DTYPE_F32));
        all = ir_and(b, all, below(b, over_all(b, ELEMENT_MAX, magnitude), largest_operand));
    }
    return all;
}

/* Narrows the block's keys to whole multiples around those that it sees. A row that sees none
 * weighs all alike, or is NaN, so it needs them all. */
static void find_visible_keys(Builder *b, const Attention *a, uint32_t mask_slots, Value *may_skip,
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

    Size all = block->keys, groups = size_div_up_int(all, KEY_MULTIPLE);
    Value *key = ir_cast(b, positions(b, is_skipped, a->key_axis), DTYPE_I32);
    Value *group = over(b, key, KEY_MULTIPLE), *count = size_as(b, groups, DTYPE_I32);
    Value *first = over_all(b, ELEMENT_MIN, ir_select(b, is_skipped, count, group));
    Value *end = over_all(b, ELEMENT_MAX, number_if(b, is_skipped, 0, plus(b, group, 1)));
    first = ir_min(b, first, count);
    Range range = {0, size_range(groups).high};
    Size start = ir_read_named(b, first, range, "first_keys");
    Size length = ir_read_named(b, ir_sub(b, ir_max(b, end, first), first), range, "seen_keys");
    length->symbol->limit = size_is_constant(groups) ? NULL : groups;
    start->symbol->has_example = length->symbol->has_example = true; /* so that a dump keeps them */
    size_tune_for(start, 0);
    size_tune_for(length, size_typical(groups) / 2);
    block->first_key = size_mul_int(start, KEY_MULTIPLE);
    block->keys = size_mul_int(length, KEY_MULTIPLE);
    if (!size_is(size_mod_int(all, KEY_MULTIPLE), 0))
        block->keys = size_max_int(size_min(block->keys, size_sub(all, block->first_key)), 0);
}

/* Each round reads the same keys and values, so they are laid out for the tiles just once. */
static void pack_before_loop(const Builder *b, Node *node, int operand, int vector_slot,
                             const Target *target)
{
    Builder before = builder_before(b->program, node);
    int64_t width = panel_width(target, node->results[0]->shape.dims[vector_slot]);
    OperandCopy copy;
    if (!value_array(node->operands[operand]) && node->operands[operand]->dtype == DTYPE_F32 &&
        plan_operand_copy(node, operand, vector_slot, width, &copy))
        make_operand_copy(&before, node, operand, &copy);
}

static void pack_keys(const Builder *b, const Attention *a, Product product, const Target *target)
{
    int key = axis_of_slot(&product.at, a->key_axis), row = axis_of_slot(&product.at, a->row_axis);
    for (int i = 0; i < 2 && key >= 0 && row >= 0; i++) {
        uint32_t slots = map_slots(product.node->attributes.maps[i]);
        if (slots >> key & 1 && !(slots >> row & 1))
            pack_before_loop(b, product.node, i, key, target);
    }
}

/* NULL if there is no mask, or if the scores cannot be computed a block at a time. */
static Value *attend_in_blocks(Builder *b, const Attention *a, Block block, const Target *target)
{
    Cut mask = begin_cut(b, a, a->scores->shape), scores = mask;
    Map whole = map_identity(&mask.shape);
    if (!holds_product(&mask, a->scores, DEEPEST) || !find_hidden(&mask, a->scores, &whole) ||
        size_range(block.keys).high > INT32_MAX)
        return NULL;
    cut(&scores, a->scores, &whole);
    if (scores.stores_large)
        return NULL;
    ValueList factors = {0};
    PUSH(b->context, factors, a->product->operands[1]);
    for (int i = 0; i < scores.products.count; i++) {
        for (int k = 0; k < 2; k++)
            PUSH(b->context, factors, scores.products.items[i].node->operands[k]);
        pack_keys(b, a, scores.products.items[i], target);
    }
    Value *may_skip = are_moderate(b, factors);
    int last = a->product->results[0]->shape.rank - 1;
    if (map_slots(a->product->attributes.maps[1]) >> last & 1)
        pack_before_loop(b, a->product, 1, last, target);

    int64_t most = (int64_t)costs.attention_rows;
    Size rows = mask.shape.dims[a->row_axis];
    Value *result = ir_undefined(b, DTYPE_F32, a->product->results[0]->shape);
    Repeat r = repeat_begin(b, size_div_up_int(rows, most), 1, &result);
    size_tune_for(r.step, 0);
    block.first_row = size_mul_int(r.step, most);
    block.rows = size_max_int(size_min_int(size_sub(rows, block.first_row), most), 0);
    find_visible_keys(&r.body, a, mask.slots, may_skip, &block);
    Value *part = attend_block(&r.body, a, &block);
    Map place = map_identity(&part->shape);
    place.index[a->row_slot] = size_add(place.index[a->row_slot], block.first_row);
    result = ir_scatter(&r.body, result, part, &place, SCATTER_REPLACE, 0, NULL, NULL);
    repeat_finish(b, &r);
    return result;
}

Value *rewrite_attention(Builder *b, Node *node, const Schedule *schedule, const int *uses)
{
    Attention a;
    if (node->results[0]->placement.algorithm.kind > ALGORITHM_DIRECT || !match(&a, node, uses))
        return NULL;
    Block all = {.first_key = ir_size(b, 0), .keys = node->attributes.sizes[0]};
    bool may_loop = a.row_slot >= 0 && uses[a.powers->id] == 2 && spends_memory(schedule);
    Value *result = may_loop ? attend_in_blocks(b, &a, all, schedule->target) : NULL;
    return result ? result : weigh_values(b, &a, &all, a.powers, a.scale);
}
