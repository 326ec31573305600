/* The online softmax: attention over a few hundred keys at a time, which stay in the cache while
 * every query passes. A row carries its peak so far, and its total and weighed values relative to
 * that. When the peak rises, those decay by as much. */
#include "cost/estimate.h"
#include "operators/vocabulary.h"
#include "restructure/attention_parts.h"

#include <float.h>

/* A kernel has one result, so the peak and the total are two more columns beside the sums. */
enum { PEAK_COLUMN, TOTAL_COLUMN, EXTRA_COLUMNS };

/* Whether each row of the scores is one of the result, whose last axis has its columns. */
static bool has_plain_rows(const Attention *a)
{
    const Map *map = a->product->attributes.maps[0];
    const Shape *shape = &a->product->results[0]->shape;
    uint32_t found = axis_bit(a->key_axis);
    for (int slot = 0; slot < shape->rank - 1; slot++) {
        int axis = axis_of_slot(map, slot);
        if (axis >= 0 && a->scores->shape.dims[axis] == shape->dims[slot])
            found |= axis_bit(axis);
        else if (!size_is(shape->dims[slot], 1))
            return false;
    }
    for (int axis = 0; axis < map->rank; axis++)
        if (!(found >> axis & 1) && !size_is(a->scores->shape.dims[axis], 1))
            return false;
    return !(map_slots(map) >> (shape->rank - 1) & 1);
}

int64_t keys_in_round(const Attention *a, const Target *target)
{
    Size keys = a->product->attributes.sizes[0], width = last_size(a->product->results[0]);
    double key_bytes = 2 * sizeof(float) * (double)max_int(size_typical(width), 1); /* and value */
    double fitting = fmin(costs.round_l2_share * target->l2_bytes / key_bytes, costs.round_keys);
    int64_t most = a->key_multiple * max_int((int64_t)fitting / a->key_multiple, 1);
    most =
        max_int(most, round_up((int64_t)costs.round_widths * size_typical(width), a->key_multiple));
    bool pays = (double)size_typical(keys) >= costs.fewest_rounds * (double)most;
    bool is_accurate = (double)size_largest(keys) <= costs.most_carried_bands * (double)most;
    return pays && is_accurate && has_plain_rows(a) ? most : 0;
}

static Value *read_sums(Builder *b, Value *carried)
{
    Size width = size_add_int(last_size(carried), -EXTRA_COLUMNS);
    return ir_slice(b, carried, carried->shape.rank - 1, ir_size(b, 0), width, 1);
}

/* With the axes of the scores. */
static Value *read_column(Builder *b, const Attention *a, const Block *block, Value *carried,
                          int column)
{
    Shape shape = block_shape(a, block);
    shape.dims[a->key_axis] = ir_size(b, 1);
    Map map = {.rank = carried->shape.rank};
    for (int slot = 0; slot < map.rank - 1; slot++) {
        int axis = axis_of_slot(a->product->attributes.maps[0], slot);
        map.index[slot] = axis < 0 ? ir_size(b, 0) : size_index(axis, shape.dims[axis]);
    }
    map.index[map.rank - 1] = size_add_int(last_size(carried), column - EXTRA_COLUMNS);
    return ir_map(b, carried, shape, &map);
}

static Value *is_peak_column(Builder *b, Shape shape)
{
    Size all = shape.dims[shape.rank - 1], place = size_add_int(all, PEAK_COLUMN - EXTRA_COLUMNS);
    Size at = size_index(shape.rank - 1, all);
    Size is_there = size_and(size_less_equal(at, place), size_less_equal(place, at));
    return ir_cast(b, ir_iota(b, shape, is_there), DTYPE_BOOL);
}

static Value *scale_sums(Builder *b, const Attention *a, Value *carried, Value *kept)
{
    Value *sums = read_sums(b, carried);
    return ir_mul(b, sums, spread_rows(b, a, kept, sums->shape));
}

/* One round. With a target, it packs the operands for that. */
static Value *take_keys(Builder *b, const Attention *a, const Block *block, Value *carried,
                        const Target *target)
{
    Cut c = begin_cut(b, a, block_shape(a, block));
    Map at = block_map(a, block, &c.shape), same = map_identity(&c.shape);
    uint32_t keys = axis_bit(a->key_axis);
    Value *scores = cut(&c, a->scores, &at);
    Value *earlier_peak = read_column(b, a, block, carried, PEAK_COLUMN);
    Value *peak = ir_binary(b, ELEMENT_MAX, earlier_peak, ir_reduce(b, ELEMENT_MAX, scores, keys));
    Value *shift = at_least(b, peak, -FLT_MAX); /* -infinity less itself would be NaN */
    Value *powers = decay_from(b, shift, scores), *kept = decay_from(b, shift, earlier_peak);
    Value *total = ir_mul(b, read_column(b, a, block, carried, TOTAL_COLUMN), kept);
    total = ir_add(b, total, sum_over(b, powers, keys));
    Value *part = weigh_values(b, a, block, powers);
    Value *sums = ir_add(b, scale_sums(b, a, carried, kept), part);
    for (int i = 0; target && i < c.products.count; i++)
        pack_keys(b, a, c.products.items[i].part, &same, target);
    if (target)
        pack_values(b, part->node, target);

    Shape shape = carried->shape;
    Value *extra = ir_select(b, is_peak_column(b, shape), spread_rows(b, a, peak, shape),
                             spread_rows(b, a, total, shape));
    Map map = map_identity(&shape);
    map_require(&map, size_less(map.index[shape.rank - 1], last_size(sums)));
    return ir_map_or(b, sums, shape, &map, extra);
}

/* The keys of a round, written so that it shows what they are a multiple of. */
static Block round_block(const Attention *a, const Block *all, Size step, int64_t most)
{
    int64_t unit = a->key_multiple;
    while (!size_is(size_mod_int(all->keys, unit), 0))
        unit /= 2;
    Size left = size_sub(size_div_int(all->keys, unit), size_mul_int(step, most / unit));
    Block block = *all;
    block.first_key = size_add(all->first_key, size_mul_int(step, most));
    block.keys = size_mul_int(size_max_int(size_min_int(left, most / unit), 0), unit);
    return block;
}

Value *attend_online(Builder *b, const Attention *a, const Block *block, const Target *target,
                     bool packs)
{
    int64_t most = keys_in_round(a, target);
    Shape shape = block_result_shape(a, block);
    shape.dims[shape.rank - 1] = size_add_int(shape.dims[shape.rank - 1], EXTRA_COLUMNS);
    Value *carried = number_if(b, is_peak_column(b, shape), -INFINITY,
                               ir_fill(b, DTYPE_F32, shape, (Scalar){0}));
    Repeat r = repeat_begin(b, size_div_up_int(block->keys, most), 1, &carried);
    size_tune_for(r.step, 0);
    Block round = round_block(a, block, r.step, most);
    carried = take_keys(&r.body, a, &round, carried, packs ? target : NULL);
    repeat_finish(b, &r);

    /* This is 1, but for a wholly hidden row it is 0 or NaN, as the model's own weights are. */
    Value *peak = read_column(b, a, block, carried, PEAK_COLUMN);
    Value *kept = decay_from(b, with_reduction(b, a->peak, peak), peak);
    Value *total = ir_mul(b, read_column(b, a, block, carried, TOTAL_COLUMN), kept);
    return scale_rows(b, a, scale_sums(b, a, carried, kept), with_reduction(b, a->scale, total));
}
