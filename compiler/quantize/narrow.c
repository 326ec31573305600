/* --weights: contractions and tables whose weights are stored as f16, int8 or int4, and widened
 * again for float arithmetic. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"
#include "quantize/block_rows.h"
#include "quantize/blocks.h"
#include "quantize/round_blocks.h"

#include <float.h>
#include <math.h>

enum { SMALLEST_NARROWED = 256 }; /* elements; below this the scales cost more than is saved */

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
           split_into_pairs(b, node, axis, length % BLOCK_LENGTH ? length : BLOCK_LENGTH, copy);
}

typedef struct {
    const IntegerWeights *made;
    int length;
    const float *importance;
    int8_t *integers; /* of one group */
} Groups;

static void round_groups(const Array *weights, void *data)
{
    const Groups *g = data;
    uint8_t *bytes = g->made->integers->array.data;
    uint16_t *scales = g->made->scales->array.data;
    for (int64_t first = 0, count = array_count(weights); first < count; first += g->length) {
        *scales++ = round_block((const float *)weights->data + first, g->importance, g->length,
                                NIBBLE_BITS, g->integers);
        for (int i = 0; i < g->length; i += 2)
            *bytes++ = (uint8_t)((uint8_t)g->integers[i] << NIBBLE_BITS |
                                 (g->integers[i + 1] & NIBBLE_MASK));
    }
}

static IntegerWeights as_nibbles(Quantizer *q, Builder *b, Value *weights,
                                 const WeightLayout *layout)
{
    IntegerWeights *made = cached_weights(q, weights, layout, WEIGHTS_INT4, NULL);
    if (!made->integers) {
        Shape shape = layout->shape;
        int length = 2 * (int)shape.dims[shape.rank - 2]->value;
        float *ones = NEW_ARRAY(b->context, float, length);
        for (int i = 0; i < length; i++)
            ones[i] = 1;
        made->integers = blocks_constant(b->context, DTYPE_I8, &shape, 1);
        made->integers->name = weights->node->attributes.constant->name;
        shape.dims[shape.rank - 2] = ir_size(b, 1);
        made->scales = blocks_constant(b->context, DTYPE_BF16, &shape, 1);
        evaluate_in_order(b, weights, layout, round_groups,
                          &(Groups){made, length, ones, NEW_ARRAY(b->context, int8_t, length)});
    }
    return *made;
}

static Value *contract_with(Builder *b, const Node *node, int side, Value *weights, const Map *map)
{
    return contract_again(b, node, DTYPE_F32, side, ir_cast(b, weights, DTYPE_F32), map,
                          node->operands[!side], node->attributes.maps[!side]);
}

/* A matrix product scales each block's sum, and anything else each weight. */
static Value *contract_nibbles(Builder *b, const Node *paired, int side, IntegerWeights made,
                               const WeightLayout *layout)
{
    const Attributes *a = &paired->attributes;
    Value *integers = ir_cast(b, unpack_nibbles(b, made.integers), DTYPE_F32);
    Value *scales = ir_cast(b, ir_constant(b, made.scales), DTYPE_F32);
    Shape shape = paired->results[0]->shape, blocked = shape;
    Map read = *ir_keep_map(b, a->maps[!side]), per_block = layout->map;
    if (a->size_count != 3 || read.condition || !suits_blocks(paired, side))
        return contract_with(b, paired, side, ir_mul(b, integers, scales), &layout->map);
    shape_append(&blocked, a->sizes[0]);
    Value *sums = ir_contract(b, DTYPE_F32, blocked, shape_of(2, a->sizes + 1),
                              paired->operands[!side], &read, integers, &layout->map);
    Map each = map_identity(&blocked);
    per_block.index[per_block.rank - 2] = per_block.index[per_block.rank - 1] = ir_size(b, 0);
    return ir_contract(b, DTYPE_F32, shape, shape_of(1, a->sizes), sums, &each, scales, &per_block);
}

static Value *narrow_contraction(Quantizer *q, Builder *b, const Node *node, int side)
{
    Value *weights = node->operands[side];
    WeightLayout layout, pairs;
    Node paired;
    bool has_layout = integer_layout_of(b->context, node, side, &layout);
    if (q->options->weights == WEIGHTS_INT4 && has_layout && split_into_groups(b, node, &paired) &&
        integer_layout_of(b->context, &paired, side, &pairs))
        return contract_nibbles(b, &paired, side, as_nibbles(q, b, weights, &pairs), &pairs);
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
