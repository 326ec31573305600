/* Makes narrow weights. The arithmetic is built as IR and handed to the evaluator, and what is left
 * of that IR is pruned later. Weights that are not finite stay in float. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"
#include "quantize/round_blocks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

WeightLayout plain_layout(const Value *weights, int channel_rank)
{
    return (WeightLayout){.shape = weights->shape,
                          .channel_rank = channel_rank,
                          .source = map_identity(&weights->shape)};
}

uint32_t row_axes(const WeightLayout *layout)
{
    return (1U << layout->shape.rank) - (1U << layout->channel_rank);
}

Value *laid_out(Builder *b, Value *weights, const WeightLayout *layout)
{
    return ir_map_or(b, weights, layout->shape, &layout->source, ir_number(b, weights->dtype, 0));
}

Constant *blocks_constant(Context *context, DType dtype, const Shape *shape, int64_t last)
{
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = axis == shape->rank - 1 ? last : shape->dims[axis]->value;
    Constant *constant = NEW(context, Constant);
    *constant =
        (Constant){.array = array_new(context, dtype, shape->rank, dims), .is_packed = true};
    return constant;
}

void evaluate_in_order(Builder *b, Value *weights, const WeightLayout *layout,
                       void (*use)(const Array *array, void *data), void *data)
{
    Size from = ir_size(b, 0), to = from;
    for (int axis = 0; axis < weights->shape.rank; axis++)
        from = size_add(size_mul(from, weights->shape.dims[axis]), layout->source.index[axis]);
    for (int axis = 0; axis < layout->shape.rank; axis++)
        to = size_add(size_mul(to, layout->shape.dims[axis]),
                      size_index(axis, layout->shape.dims[axis]));
    Size condition = layout->source.condition;
    if (from == to && (!condition || size_truth(condition) == PROVED) &&
        shape_count(b->context, &weights->shape) == shape_count(b->context, &layout->shape))
        use(value_array(weights), data);
    else if (!evaluate_briefly(laid_out(b, weights, layout), use, data))
        fail(b->context, "out of memory while quantizing weights");
}

Constant *symmetric_scales(Builder *b, Value *x, uint32_t axes, double steps, double least)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, ir_unary(b, ELEMENT_ABS, x), axes);
    Value *step = ir_binary_number(b, ELEMENT_DIV, peak, steps);
    return plain_constant(b, ir_binary_number(b, ELEMENT_MAX, step, least));
}

IntegerWeights *cached_weights(Quantizer *q, const Value *weights, const WeightLayout *layout,
                               WeightFormat format, const Constant *divisors)
{
    const void *key[2 * MAX_RANK + 4] = {weights->node->attributes.constant,
                                         layout->source.condition};
    for (int axis = 0; axis < MAX_RANK; axis++) {
        key[2 + axis] = axis < layout->source.rank ? layout->source.index[axis] : NULL;
        key[2 + MAX_RANK + axis] = axis < layout->shape.rank ? layout->shape.dims[axis] : NULL;
    }
    key[2 * MAX_RANK + 2] =
        size_constant(q->program->context, format * MAX_RANK + layout->channel_rank);
    uint32_t hash =
        divisors ? (uint32_t)hash_bytes(0, divisors->array.data, array_bytes(&divisors->array)) : 0;
    key[2 * MAX_RANK + 3] = size_constant(q->program->context, hash);
    IntegerWeights *made = table_get(q->weights, (const void *)key, sizeof key);
    if (!made) {
        made = NEW(q->program->context, IntegerWeights);
        table_set(q->weights, (const void *)key, sizeof key, made);
    }
    return made;
}

static Constant *new_constant(Context *context, DType dtype, int rank, const int64_t *dims)
{
    Constant *constant = NEW(context, Constant);
    constant->array = array_new(context, dtype, rank, dims);
    return constant;
}

typedef struct {
    Context *context;
    int channel_rank;
    RowForm form;
    IntegerWeights *made;
    int mixed_length;
} RowRounding;

/* There are millions, and the evaluator would take ten times as long. */
static void round_rows(const Array *weights, void *data)
{
    const RowRounding *r = data;
    IntegerWeights *made = r->made;
    int64_t dims[MAX_RANK], depth = 1;
    for (int axis = 0; axis < weights->rank; axis++) {
        dims[axis] = axis < r->channel_rank ? weights->dims[axis] : 1;
        depth *= axis < r->channel_rank ? 1 : weights->dims[axis];
    }
    made->integers = new_constant(r->context, DTYPE_I8, weights->rank, weights->dims);
    made->integers->is_packed = true;
    made->scales = new_constant(r->context, DTYPE_F32, weights->rank, dims);
    made->totals = new_constant(r->context, DTYPE_I32, weights->rank, dims);
    RowForm form = r->form;
    limit_group(&form, weights->data, array_count(&made->scales->array));
    for (int64_t row = 0; row < array_count(&made->scales->array); row++) {
        const float *x = (const float *)weights->data + row * depth;
        int8_t *integers = (int8_t *)made->integers->array.data + row * depth;
        float scale = round_row(&form, x, depth, integers);
        int32_t total = 0;
        int64_t magnitude = 0;
        for (int64_t i = 0; i < depth; i++) {
            total += integers[i];
            magnitude += abs(integers[i]);
        }
        ((float *)made->scales->array.data)[row] = scale;
        ((int32_t *)made->totals->array.data)[row] = total;
        made->largest_magnitude = max_int(made->largest_magnitude, magnitude);
    }
}

static void unmix_and_round(const Array *weights, void *data)
{
    const RowRounding *r = data;
    Array copy = *weights;
    copy.data = malloc(array_bytes(weights));
    if (!copy.data)
        fail(r->context, "out of memory while quantizing weights");
    memcpy(copy.data, weights->data, array_bytes(weights));
    unmix(copy.data, array_count(weights), r->mixed_length);
    round_rows(&copy, data);
    free(copy.data);
}

IntegerWeights quantize_weights(Quantizer *q, Builder *b, Value *weights,
                                const WeightLayout *layout, const Divisor *divisor, RowForm form)
{
    Constant *divisors = divisor ? divisor->numbers : NULL;
    int mixed_length = divisor ? divisor->mixed_length : 0;
    IntegerWeights *made =
        cached_weights(q, weights, layout, mixed_length ? WEIGHTS_MIXED : WEIGHTS_INT8, divisors);
    if (made->integers)
        return *made;
    Value *x = laid_out(b, weights, layout);
    if (divisors)
        x = ir_div(b, x, ir_map(b, ir_constant(b, divisors), layout->shape, &divisor->map));
    if (!evaluate_briefly(
            x, mixed_length ? unmix_and_round : round_rows,
            &(RowRounding){b->context, layout->channel_rank, form, made, mixed_length}))
        fail(b->context, "out of memory while quantizing weights");
    made->integers->name = weights->node->attributes.constant->name;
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
