/* Long attention, however it was written: softmax(scores) times values.
 *
 * The division by each row's total moves from the weights to the result, which is far narrower.
 * If the scores have a mask, the queries also go a block at a time, in a loop. Each round finds the
 * first and the last key that the block can see, and computes nothing of the others. It reads that
 * from the mask itself, so a causal one, a sliding window and padding are all the same to it. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "operators/vocabulary.h"
#include "restructure/attention_form.h"
#include "restructure/operand_copy.h"
#include "restructure/rewrites.h"

/* A mask hides its key as long as no query, key or value exceeds this. */
static const double largest_operand = 1e9;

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
    if (node->results[0]->placement.algorithm.kind > ALGORITHM_DIRECT ||
        !match_attention(&a, node, uses) ||
        (double)size_typical(node->attributes.sizes[0]) < costs.long_attention)
        return NULL;
    Block all = {.first_key = ir_size(b, 0), .keys = node->attributes.sizes[0]};
    bool may_loop = a.row_slot >= 0 && uses[a.powers->id] == 2 && spends_memory(schedule);
    Value *result = may_loop ? attend_in_blocks(b, &a, all, schedule->target) : NULL;
    return result ? result : weigh_values(b, &a, &all, a.powers, a.scale);
}
