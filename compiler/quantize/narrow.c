/* --weights: contractions and tables whose weights are stored as f16, int8 or int4, and widened
 * again for float arithmetic. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"
#include "quantize/blocks.h"

#include <float.h>
#include <math.h>

enum {
    SMALLEST_NARROWED = 256, /* elements; below this the scales cost more than is saved */
    INT4_GROUP = 32,         /* weights that share a scale */
};

/* Whether all the weights at some index of some axis, such as those of one input or one output, are
 * too small for float16. Single small weights among large ones do no harm. */
static bool has_faint_slice(Context *context, const Array *array)
{
    const float *x = array->data, smallest_normal = 0x1p-14F;
    int64_t count = array_count(array), inner = count;
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t length = array->dims[axis];
        float *peaks = NEW_ARRAY(context, float, length);
        inner /= length;
        for (int64_t at = 0; at < count;)
            for (int64_t i = 0; i < length; i++)
                for (int64_t end = at + inner; at < end; at++)
                    peaks[i] = fabsf(x[at]) > peaks[i] ? fabsf(x[at]) : peaks[i];
        for (int64_t i = 0; i < length; i++)
            if (peaks[i] > 0 && peaks[i] < smallest_normal)
                return true;
    }
    return false;
}

static void warn_if_faint(const Array *array, void *context)
{
    if (has_faint_slice(context, array))
        warn(context, "--weights f16 rounds the weights of some of this layer's inputs to zero or "
                      "nearly, as they are under 2e-9 of the others. If those inputs are large, "
                      "leave the layer out with --keep-float");
}

/* float16 ends at 65504, and loses bits below 6e-5. Weights that it would spoil are laid out, and
 * get a scale for each channel. The others stay as they are. Without a layout the first kind stays
 * in float32, and this gives no halves. */
static IntegerWeights as_halves(Quantizer *q, Builder *b, Value *weights,
                                const WeightLayout *layout)
{
    const double largest = 65504, scaled_peak = 0x1p15;
    const Array *array = value_array(weights);
    bool is_scaled = !array_is_within(array, largest) || has_faint_slice(b->context, array);
    if (is_scaled && !layout) {
        warn(b->context, "this layer's weights stay float32, since float16 cannot hold them");
        return (IntegerWeights){0};
    }
    WeightLayout plain = plain_layout(weights, 0);
    IntegerWeights *made =
        cached_weights(q, weights, is_scaled ? layout : &plain, WEIGHTS_F16, NULL);
    if (made->integers)
        return *made;
    Value *x = weights;
    if (is_scaled) {
        x = laid_out(b, weights, layout);
        made->scales = symmetric_scales(b, x, row_axes(layout), scaled_peak, FLT_MIN);
        x = ir_div(b, x, ir_constant(b, made->scales));
        evaluate_briefly(x, warn_if_faint, b->context);
    }
    made->integers = pack_constant(b, ir_cast(b, x, DTYPE_F16));
    made->integers->name = weights->node->attributes.constant->name;
    return *made;
}

Value *gather_from(Builder *b, const Node *gather, Value *table, const Map *map)
{
    const Attributes *a = &gather->attributes;
    Value *found = ir_gather(b, table, gather->results[0]->shape, map, a->size_count,
                             gather->operands + 1, a->sizes);
    return ir_cast(b, found, DTYPE_F32);
}

/* A table has a scale for each row, and stays at eight bits where contractions go to four. */
static Value *narrow_table(Quantizer *q, Builder *b, const Node *node)
{
    Value *table = node->operands[0];
    Map map = *node->attributes.maps[0];
    WeightLayout layout = plain_layout(table, 1);
    IntegerWeights made = {0};
    if (q->options->weights == WEIGHTS_F16)
        made = as_halves(q, b, table, table->shape.rank < 2 ? NULL : &layout);
    else if (table->shape.rank >= 2)
        made = quantize_weights(q, b, table, &layout, NULL, (RowForm){0});
    Value *found = made.integers ? gather_from(b, node, ir_constant(b, made.integers), &map) : NULL;
    if (!made.scales)
        return found;
    for (int axis = 1; axis < map.rank; axis++)
        map.index[axis] = ir_size(b, 0);
    return ir_mul(b, found, gather_from(b, node, ir_constant(b, made.scales), &map));
}

static bool split_into_groups(Builder *b, const Node *node, Node *copy)
{
    int axis = longest_even_sum(node);
    int64_t length = axis < 0 ? 0 : node->attributes.sizes[axis]->value;
    return length &&
           split_into_pairs(b, node, axis, length % INT4_GROUP ? length : INT4_GROUP, copy);
}

static Value *as_nibbles(Quantizer *q, Builder *b, Value *weights, const WeightLayout *layout)
{
    int last = layout->shape.rank - 1;
    IntegerWeights *made = cached_weights(q, weights, layout, WEIGHTS_INT4, NULL);
    if (!made->integers) {
        Value *x = laid_out(b, weights, layout);
        made->scales = symmetric_scales(b, x, 3U << (last - 1), 7, LEAST_STEP);
        made->integers = pack_nibbles(b, ir_cast(b, rounded(b, x, made->scales), DTYPE_I8));
        made->integers->name = weights->node->attributes.constant->name;
    }
    Value *integers = unpack_nibbles(b, made->integers);
    return ir_mul(b, ir_cast(b, integers, DTYPE_F32), ir_constant(b, made->scales));
}

static Value *contract_with(Builder *b, const Node *node, int side, Value *weights, const Map *map)
{
    return contract_again(b, node, DTYPE_F32, side, ir_cast(b, weights, DTYPE_F32), map,
                          node->operands[!side], node->attributes.maps[!side]);
}

static Value *narrow_contraction(Quantizer *q, Builder *b, const Node *node, int side)
{
    Value *weights = node->operands[side];
    WeightLayout layout, pairs;
    Node paired;
    bool has_layout = integer_layout_of(b->context, node, side, &layout);
    if (q->options->weights == WEIGHTS_INT4 && has_layout && split_into_groups(b, node, &paired) &&
        integer_layout_of(b->context, &paired, side, &pairs))
        return contract_with(b, &paired, side, as_nibbles(q, b, weights, &pairs), &pairs.map);
    IntegerWeights made = {0};
    if (q->options->weights == WEIGHTS_F16)
        made = as_halves(q, b, weights, has_layout ? &layout : NULL);
    else if (has_layout)
        made = quantize_weights(q, b, weights, &layout, NULL, (RowForm){0});
    if (!made.integers)
        return NULL;
    if (!made.scales)
        return contract_with(b, node, side, ir_constant(b, made.integers),
                             node->attributes.maps[side]);
    Value *sums = contract_with(b, node, side, ir_constant(b, made.integers), &layout.map);
    return ir_mul(b, sums, per_channel(b, ir_constant(b, made.scales), &layout, sums->shape.rank));
}

Value *narrow_weights(Quantizer *q, Builder *b, const Node *node)
{
    int side = node->op == OP_GATHER ? 0 : weight_side(node);
    const Array *array = side < 0 ? NULL : value_array(node->operands[side]);
    if (!array || array->dtype != DTYPE_F32 || array_count(array) < SMALLEST_NARROWED ||
        !array_is_within(array, FLT_MAX))
        return NULL;
    return node->op == OP_GATHER ? narrow_table(q, b, node) : narrow_contraction(q, b, node, side);
}
