/* Chooses the form of fused attention.
 *
 * The division by each row's total moves from the weights to the result, which is narrower. Keys
 * that outgrow the cache go a round at a time (attention_online.c). If long scores have a mask, the
 * queries also go a block at a time, in a loop. Each block finds the first and the last key that it
 * can see, and computes nothing of the others. It reads that from the mask itself, so a causal one,
 * a sliding window and padding are all the same to it. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "operators/vocabulary.h"
#include "restructure/attention_parts.h"
#include "restructure/rewrites.h"

/* A mask hides its key as long as no query, key or value exceeds this. */
static const double largest_operand = 1e9;

static Value *attend_at_once(Builder *b, const Attention *a, const Block *block)
{
    Cut c = begin_cut(b, a, block_shape(a, block));
    Map at = block_map(a, block, &c.shape);
    uint32_t keys = axis_bit(a->key_axis);
    Value *scores = cut(&c, a->scores, &at);
    Value *peak = with_reduction(b, a->peak, ir_reduce(b, ELEMENT_MAX, scores, keys));
    Value *powers = decay_from(b, peak, scores);
    Value *scale = with_reduction(b, a->scale, sum_over(b, powers, keys));
    return scale_rows(b, a, weigh_values(b, a, block, powers), scale);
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

static void pack_operands(const Builder *b, const Attention *a, const Cut *scores,
                          const Target *target)
{
    for (int i = 0; i < scores->products.count; i++)
        pack_keys(b, a, scores->products.items[i].node, &scores->products.items[i].at, target);
    pack_values(b, a->product, target);
}

typedef struct {
    Repeat repeat;
    Value *result;
} RowLoop;

/* Narrows the block to `most` rows for each step of the loop. */
static Builder *begin_rows(Builder *b, const Attention *a, RowLoop *loop, Block *block,
                           int64_t most)
{
    loop->result = ir_undefined(b, DTYPE_F32, a->product->results[0]->shape);
    loop->repeat = repeat_begin(b, size_div_up_int(block->rows, most), 1, &loop->result);
    size_tune_for(loop->repeat.step, 0);
    block->first_row = size_mul_int(loop->repeat.step, most);
    block->rows = size_max_int(size_min_int(size_sub(block->rows, block->first_row), most), 0);
    return &loop->repeat.body;
}

static Value *end_rows(Builder *b, const Attention *a, RowLoop *loop, const Block *block,
                       Value *part)
{
    Map place = map_identity(&part->shape);
    place.index[a->row_slot] = size_add(place.index[a->row_slot], block->first_row);
    loop->result =
        ir_scatter(&loop->repeat.body, loop->result, part, &place, SCATTER_REPLACE, 0, NULL, NULL);
    repeat_finish(b, &loop->repeat);
    return loop->result;
}

/* What the rows carry takes twice the memory of their result, so very many go in equal blocks. */
static Value *attend_to_all(Builder *b, const Attention *a, Block block, const Target *target)
{
    int64_t rows = size_largest(block.rows), blocks = divide_up(rows, (int64_t)costs.online_rows);
    if (blocks <= 1)
        return attend_online(b, a, &block, target, true);
    RowLoop loop;
    Builder *body = begin_rows(b, a, &loop, &block, divide_up(rows, blocks));
    return end_rows(b, a, &loop, &block, attend_online(body, a, &block, target, true));
}

/* NULL if there is no mask. */
static Value *attend_to_visible(Builder *b, const Attention *a, Block block, const Cut *scores,
                                const Target *target)
{
    Cut mask = begin_cut(b, a, a->scores->shape);
    Map whole = map_identity(&mask.shape);
    if (!holds_product(&mask, a->scores, DEEPEST) || !find_hidden(&mask, a->scores, &whole) ||
        size_range(block.keys).high > INT32_MAX)
        return NULL;
    ValueList factors = {0};
    PUSH(b->context, factors, a->product->operands[1]);
    for (int i = 0; i < scores->products.count; i++)
        for (int k = 0; k < 2; k++)
            PUSH(b->context, factors, scores->products.items[i].node->operands[k]);
    Value *may_skip = are_moderate(b, factors);
    pack_operands(b, a, scores, target); /* just once, since every block reads them */

    RowLoop loop;
    Builder *body = begin_rows(b, a, &loop, &block, (int64_t)costs.attention_rows);
    find_visible_keys(body, a, mask.slots, may_skip, &block);
    Value *part = keys_in_round(a, target) ? attend_online(body, a, &block, target, false)
                                           : attend_at_once(body, a, &block);
    return end_rows(b, a, &loop, &block, part);
}

static bool is_long(Size size)
{
    return (double)size_typical(size) >= costs.long_attention;
}

/* Queries that may be few, with keys of their own, are often one token's before a cache. A copy of
 * that would cost more than the rest. */
static bool has_many_queries(const Attention *a)
{
    if (a->row_slot < 0)
        return false;
    Size rows = a->scores->shape.dims[a->row_axis];
    return (double)size_range(rows).low >= costs.many_queries || is_long(rows) ||
           rows == a->scores->shape.dims[a->key_axis];
}

/* NULL if it needs no loop, or if the scores cannot be computed a part at a time. */
static Value *attend_many_queries(Builder *b, const Attention *a, const Block *all,
                                  const Target *target)
{
    Cut scores = begin_cut(b, a, a->scores->shape);
    Map whole = map_identity(&scores.shape);
    cut(&scores, a->scores, &whole);
    Block block = *all;
    block.first_row = ir_size(b, 0);
    block.rows = scores.shape.dims[a->row_axis];
    Value *result = NULL;
    if (!scores.stores_large && is_long(block.rows) && is_long(block.keys))
        result = attend_to_visible(b, a, block, &scores, target);
    if (!scores.stores_large && !result && keys_in_round(a, target))
        result = attend_to_all(b, a, block, target);
    if (!result)
        pack_operands(b, a, &scores, target);
    return result;
}

Value *rewrite_attention(Builder *b, Node *node, const Schedule *schedule, const int *uses)
{
    Attention a;
    if (node->results[0]->placement.algorithm.kind > ALGORITHM_DIRECT ||
        !match_attention(&a, node, uses))
        return NULL;
    Block all = {.first_key = ir_size(b, 0), .keys = node->attributes.sizes[0]};
    bool is_fast = spends_memory(schedule) && uses[a.powers->id] == 2;
    Value *result =
        is_fast && has_many_queries(&a) ? attend_many_queries(b, &a, &all, schedule->target) : NULL;
    if (result)
        return result;
    if (is_fast)
        a.powers->node->attributes.element = ELEMENT_QUICK_EXP;
    bool is_narrower =
        shape_typical_count(&node->results[0]->shape) < shape_typical_count(&a.scores->shape);
    if (!is_long(all.keys) && !(is_fast && is_narrower))
        return NULL;
    return scale_rows(b, &a, weigh_values(b, &a, &all, a.powers), a.scale);
}
