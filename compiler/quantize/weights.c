/* Makes narrow weights. The arithmetic is built as IR and handed to the evaluator, and what is left
 * of that IR is pruned later. Weights that are not finite stay in float. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"

#include <float.h>
#include <math.h>

enum {
    SMALLEST_NARROWED = 256, /* elements; below this the scales cost more than is saved */
    INT4_GROUP = 32,         /* weights that share a scale */
};

Constant *pack_constant(Builder *b, const Value *value)
{
    const Array *array = evaluate_constant(b->program, value);
    if (!array)
        fail(b->context, "out of memory while quantizing weights");
    Constant *constant = NEW(b->context, Constant);
    *constant = (Constant){.array = *array, .is_packed = true};
    return constant;
}

bool array_is_within(const Array *array, double limit)
{
    const float *x = array->data;
    for (int64_t i = 0, count = array_count(array); i < count; i++)
        if (!(fabsf(x[i]) <= limit))
            return false;
    return true;
}

/* Transposed convolutions gain zeros, which is why a layout may be larger than its weights. */
bool integer_layout_of(Context *context, const Node *node, int side, WeightLayout *layout)
{
    enum { GROWTH = 4, DEEPEST = INT32_MAX / (UINT8_MAX * -INT8_MIN) };
    Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
    if (!weight_layout_of(context, node, side, GROWTH, layout))
        return false;
    Shape row = shape_of(layout->shape.rank - layout->channel_rank,
                         layout->shape.dims + layout->channel_rank);
    Size depth = shape_count(context, &row);
    return depth == shape_count(context, &summed) && depth->value <= DEEPEST;
}

Constant *plain_constant(Builder *b, const Value *value)
{
    Constant *constant = pack_constant(b, value);
    constant->is_packed = false;
    return constant;
}

static uint32_t row_axes(const WeightLayout *layout)
{
    return (1U << layout->shape.rank) - (1U << layout->channel_rank);
}

static Value *laid_out(Builder *b, Value *weights, const WeightLayout *layout)
{
    return ir_map_or(b, weights, layout->shape, &layout->source, ir_number(b, weights->dtype, 0));
}

/* The step that takes the largest magnitude along `axes` to `steps`. */
static Constant *symmetric_scales(Builder *b, Value *x, uint32_t axes, double steps)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, ir_unary(b, ELEMENT_ABS, x), axes);
    Value *step = ir_binary_number(b, ELEMENT_DIV, peak, steps);
    return plain_constant(b, ir_binary_number(b, ELEMENT_MAX, step, 1e-20));
}

static Value *rounded(Builder *b, Value *x, Constant *scales)
{
    return ir_unary(b, ELEMENT_ROUND, ir_div(b, x, ir_constant(b, scales)));
}

/* What has been made of these weights in this layout, zeroed if nothing has. */
static IntegerWeights *cached(Quantizer *q, const Value *weights, const WeightLayout *layout,
                              WeightFormat format)
{
    const void *key[2 * MAX_RANK + 3] = {weights->node->attributes.constant,
                                         layout->source.condition};
    for (int axis = 0; axis < MAX_RANK; axis++) {
        key[2 + axis] = axis < layout->source.rank ? layout->source.index[axis] : NULL;
        key[2 + MAX_RANK + axis] = axis < layout->shape.rank ? layout->shape.dims[axis] : NULL;
    }
    key[2 * MAX_RANK + 2] =
        size_constant(q->program->context, format * MAX_RANK + layout->channel_rank);
    IntegerWeights *made = table_get(q->weights, (const void *)key, sizeof key);
    if (!made) {
        made = NEW(q->program->context, IntegerWeights);
        table_set(q->weights, (const void *)key, sizeof key, made);
    }
    return made;
}

Value *sum_rows(Builder *b, Value *integers, const WeightLayout *layout)
{
    return ir_reduce(b, ELEMENT_ADD, ir_cast(b, integers, DTYPE_I32), row_axes(layout));
}

IntegerWeights quantize_weights(Quantizer *q, Builder *b, Value *weights,
                                const WeightLayout *layout)
{
    IntegerWeights *made = cached(q, weights, layout, WEIGHTS_INT8);
    if (made->integers)
        return *made;
    Value *x = laid_out(b, weights, layout);
    made->scales = symmetric_scales(b, x, row_axes(layout), INT8_MAX);
    made->integers = pack_constant(b, ir_cast(b, rounded(b, x, made->scales), DTYPE_I8));
    made->integers->name = weights->node->attributes.constant->name;
    made->totals = plain_constant(b, sum_rows(b, ir_constant(b, made->integers), layout));
    return *made;
}

Value *per_channel(Builder *b, Value *channels, const WeightLayout *layout, int result_rank)
{
    Shape shape = {0};
    Map map = layout->map;
    for (int axis = 0; axis < result_rank; axis++)
        shape_append(&shape, ir_size(b, 1));
    for (int axis = 0; axis < map.rank; axis++) {
        if (axis < layout->channel_rank)
            shape.dims[map.index[axis]->value] = layout->shape.dims[axis];
        else
            map.index[axis] = ir_size(b, 0);
    }
    return ir_map(b, channels, shape, &map);
}

static WeightLayout plain_layout(const Value *weights, int channel_rank)
{
    return (WeightLayout){.shape = weights->shape,
                          .channel_rank = channel_rank,
                          .source = map_identity(&weights->shape)};
}

/* NULL if one is too large for the type. */
static Value *as_halves(Quantizer *q, Builder *b, Value *weights)
{
    if (!array_is_within(value_array(weights), 65504))
        return NULL;
    WeightLayout layout = plain_layout(weights, 0);
    IntegerWeights *made = cached(q, weights, &layout, WEIGHTS_F16);
    if (!made->integers) {
        made->integers = pack_constant(b, ir_cast(b, weights, DTYPE_F16));
        made->integers->name = weights->node->attributes.constant->name;
    }
    return ir_constant(b, made->integers);
}

static Value *gather_from(Builder *b, const Node *gather, Value *table, const Map *map)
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
    if (q->options->weights == WEIGHTS_F16) {
        Value *halves = as_halves(q, b, table);
        return halves ? gather_from(b, node, halves, &map) : NULL;
    }
    if (table->shape.rank < 2)
        return NULL;
    WeightLayout layout = plain_layout(table, 1);
    IntegerWeights made = quantize_weights(q, b, table, &layout);
    Value *found = gather_from(b, node, ir_constant(b, made.integers), &map);
    for (int axis = 1; axis < map.rank; axis++)
        map.index[axis] = ir_size(b, 0);
    return ir_mul(b, found, gather_from(b, node, ir_constant(b, made.scales), &map));
}

/* A copy of a contraction, outside the program, whose longest even summed axis is split into
 * groups, pairs within a group, and the two of a pair. False if it has no such axis. */
static bool split_into_pairs(Builder *b, const Node *node, Node *copy)
{
    const Attributes *a = &node->attributes;
    const Shape *result = &node->results[0]->shape;
    int chosen = -1;
    for (int i = 0; i < a->size_count; i++)
        if (size_is_constant(a->sizes[i]) && a->sizes[i]->value % 2 == 0 &&
            (chosen < 0 || a->sizes[i]->value > a->sizes[chosen]->value))
            chosen = i;
    if (chosen < 0 || a->size_count + 2 > MAX_RANK)
        return false;
    int64_t length = a->sizes[chosen]->value;
    int64_t group = length % INT4_GROUP ? length : INT4_GROUP;

    Size *extents = NEW_ARRAY(b->context, Size, a->size_count + 2);
    Size point[2 * MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < result->rank; axis++)
        point[axis] = size_index(axis, result->dims[axis]);
    for (int i = 0; i < a->size_count; i++) {
        if (i != chosen) {
            point[result->rank + i] = size_index(result->rank + count, a->sizes[i]);
            extents[count++] = a->sizes[i];
        }
    }
    Size position = ir_size(b, 0);
    const int64_t parts[] = {length / group, group / 2, 2};
    for (size_t i = 0; i < COUNT_OF(parts); i++, count++) {
        extents[count] = ir_size(b, parts[i]);
        position = size_add(size_mul_int(position, parts[i]),
                            size_index(result->rank + count, extents[count]));
    }
    point[result->rank + chosen] = position;

    *copy = *node;
    copy->attributes.size_count = count;
    copy->attributes.sizes = extents;
    for (int side = 0; side < 2; side++) {
        Map map = map_at(a->maps[side], point);
        copy->attributes.maps[side] = ir_keep_map(b, &map);
    }
    return group > 2;
}

/* A byte holds a pair, the first in its high half. Shifting left and then right extracts either. */
static Value *as_nibbles(Quantizer *q, Builder *b, Value *weights, const WeightLayout *layout)
{
    int last = layout->shape.rank - 1;
    Size two = ir_size(b, 2);
    IntegerWeights *made = cached(q, weights, layout, WEIGHTS_INT4);
    if (!made->integers) {
        Value *x = laid_out(b, weights, layout);
        made->scales = symmetric_scales(b, x, 3U << (last - 1), 7);
        Value *all = ir_cast(b, rounded(b, x, made->scales), DTYPE_I8);
        Value *first = ir_slice(b, all, last, ir_size(b, 0), ir_size(b, 1), 1);
        Value *second = ir_slice(b, all, last, ir_size(b, 1), ir_size(b, 1), 1);
        made->integers =
            pack_constant(b, ir_binary(b, ELEMENT_OR, ir_binary_number(b, ELEMENT_SHL, first, 4),
                                       ir_binary_number(b, ELEMENT_AND, second, 15)));
        made->integers->name = weights->node->attributes.constant->name;
    }
    Value *shifts = ir_iota(b, shape_of(1, &two), size_mul_int(size_index(0, two), 4));
    shifts = ir_cast(b, ir_binary_number(b, ELEMENT_ADD, shifts, 24), DTYPE_I32);
    Value *bytes = ir_broadcast(b, ir_constant(b, made->integers), layout->shape);
    Value *raised = ir_binary(b, ELEMENT_SHL, ir_cast(b, bytes, DTYPE_I32), shifts);
    Value *integers = ir_binary_number(b, ELEMENT_SHR, raised, 28);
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
    if (q->options->weights == WEIGHTS_F16) {
        Value *halves = as_halves(q, b, weights);
        return halves ? contract_with(b, node, side, halves, node->attributes.maps[side]) : NULL;
    }
    WeightLayout layout;
    Node paired;
    if (!integer_layout_of(b->context, node, side, &layout))
        return NULL;
    WeightLayout pairs;
    if (q->options->weights == WEIGHTS_INT4 && split_into_pairs(b, node, &paired) &&
        integer_layout_of(b->context, &paired, side, &pairs))
        return contract_with(b, &paired, side, as_nibbles(q, b, weights, &pairs), &pairs.map);
    IntegerWeights made = quantize_weights(q, b, weights, &layout);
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
