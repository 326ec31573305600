/* Convolutions, fully connected layers and matrix products. Each is one contraction in the file's
 * own layout, of floats or of integers, and padding is a condition of the input's map. */
#include "operators/tflite/tflite.h"

#include "ir/evaluate.h"

#include <inttypes.h>

static Size result_axis(Product *p, Size size)
{
    shape_append(&p->shape, size);
    return size_index(p->shape.rank - 1, size);
}

static Size summed_axis(Product *p, Size size)
{
    shape_append(&p->summed, size);
    return size_index(p->shape.rank + p->summed.rank - 1, size);
}

/* A scalar stays one. */
static Value *along_channels(Builder *b, const Product *p, Value *vector, const char *what)
{
    if (!vector || !vector->shape.rank)
        return vector;
    Shape channels = shape_of(p->channel_rank, p->shape.dims + p->shape.rank - p->channel_rank);
    ir_require_equal(b, shape_count(b->context, &channels), shape_count(b->context, &vector->shape),
                     format_string(b->context, "the numbers of channels and of %s", what));
    return ir_reshape(b, vector, channels);
}

static Value *weight_scales(Builder *b, const Product *p, Tensor weights)
{
    if (!weights.scales)
        return ir_number(b, DTYPE_F32, weights.scale);
    if (weights.axis != p->channel_axis)
        fail(b->context,
             "its weights have their scales along axis %" PRId64 ", but its channels are axis %d",
             weights.axis, p->channel_axis);
    return along_channels(b, p, ir_array(b, *weights.scales), "scales");
}

static bool has_zero_point(Tensor x)
{
    bool found = x.zero;
    for (int64_t i = 0; x.zeros && i < x.zeros->dims[0]; i++)
        found |= ((const int32_t *)x.zeros->data)[i] != 0;
    return found;
}

Value *float_sums(Builder *b, const Product *p, Tensor x, Tensor weights, Value *bias)
{
    bool has_scales = is_quantized(weights) || weights.scales;
    if (!has_scales && !dtype_is_float(weights.dtype))
        fail(b->context, "its weights are %s, but have no scale", dtype_user_name(weights.dtype));
    bool scales_sums = has_scales && !has_zero_point(weights);
    Value *wide = has_scales && !scales_sums ? dequantized(b, weights) : weights.value;
    Value *y = ir_contract(b, x.dtype, p->shape, p->summed, x.value, &p->x,
                           ir_cast(b, wide, x.dtype), &p->weights);
    if (scales_sums)
        y = ir_mul(b, y, weight_scales(b, p, weights));
    return bias ? ir_add(b, y, along_channels(b, p, bias, "biases")) : y;
}

Value *integer_sums(Builder *b, const Product *p, DType dtype, Tensor x, Tensor weights,
                    Value *bias)
{
    Tensor sides[] = {x, weights};
    for (int i = 0; i < 2; i++)
        if (sides[i].dtype != DTYPE_I8 && sides[i].dtype != DTYPE_U8 && sides[i].dtype != DTYPE_I16)
            fail(b->context, "it cannot multiply %s by %s", dtype_user_name(x.dtype),
                 dtype_user_name(weights.dtype));
    if (bias && !dtype_is_integer(bias->dtype))
        fail(b->context, "its bias must be integers, but is %s", dtype_user_name(bias->dtype));
    Value *zeros = weights.zeros && has_zero_point(weights)
                       ? along_channels(b, p, ir_array(b, *weights.zeros), "zero points")
                       : ir_integer(b, DTYPE_I32, weights.zero);
    return ir_integer_contract(b, dtype, p->shape, p->summed,
                               (IntegerOperand){x.value, p->x, ir_integer(b, DTYPE_I32, x.zero)},
                               (IntegerOperand){weights.value, p->weights, zeros},
                               along_channels(b, p, bias, "biases"));
}

/* 16-bit inputs have sums of 64 bits, unless the bias has 32. */
static DType type_of_sums(const Layer *l, Tensor x, const Value *bias)
{
    enum { TYPE_INT32 = 2 };
    bool is_short = arg_int_or(l->call, "bias_type", 0) == TYPE_INT32;
    is_short = bias ? bias->dtype == DTYPE_I32 : is_short;
    return x.dtype == DTYPE_I16 && !is_short ? DTYPE_I64 : DTYPE_I32;
}

/* The sums with their bias, scales and activation. */
static Value *layer_of(const Layer *l, const Product *p, Tensor x, Tensor weights, Value *bias)
{
    Builder *b = l->builder;
    Tensor y = l->outputs[0];
    DType dtype = type_of_sums(l, x, bias);
    if (!layer_is_quantized(l, x, y)) {
        layer_floats(l, x);
        return layer_activate(l, float_sums(b, p, x, weights, bias));
    }
    if (!is_quantized(weights) && !weights.scales)
        layer_refuse_type(l, weights);
    Value *scale = ir_cast(b, weight_scales(b, p, weights), DTYPE_F64);
    scale = over(b, times(b, scale, x.scale), y.scale);
    return ir_requantize(b, integer_sums(b, p, dtype, x, weights, bias), scale, ROUND_AS_GEMMLOWP,
                         layer_range(l));
}

enum { DEPTHWISE = 1 };

static int64_t channels_per(const Layer *l, Size channels, Size parts)
{
    int64_t whole = layer_known(l, channels, "the number of channels");
    int64_t count = layer_known(l, parts, "the number of channels");
    if (whole < 1 || count < 1 || whole % count)
        fail(l->builder->context,
             "its input and its weights do not fit: %" PRId64
             " channels are no multiple of %" PRId64,
             whole, count);
    return whole / count;
}

/* A dense convolution of floats is stated with its channels first, as PyTorch's is, because that is
 * the form that Winograd's algorithm recognises. It says nothing of the layout in memory. */
static Value *float_convolution(const Layer *l, const Product *p, Value *x, Value *weights)
{
    static const int to_first[] = {0, 3, 1, 2}, to_last[] = {0, 2, 3, 1};
    Builder *b = l->builder;
    const Array *filters = evaluate_constant(b->program, ir_permute(b, weights, to_first));
    if (!filters)
        fail(b->context, "out of memory while arranging its weights");
    Product q = {0};
    Size slots[7];
    for (int i = 0; i < 4; i++)
        slots[to_first[i]] = result_axis(&q, p->shape.dims[to_first[i]]);
    q.weights = (Map){.rank = 4, .index = {slots[3]}};
    for (int i = 1; i < 4; i++)
        q.weights.index[i] = slots[3 + to_first[i]] =
            summed_axis(&q, p->summed.dims[to_first[i] - 1]);
    q.x = map_at(&p->x, slots);
    Value *y =
        ir_contract(b, x->dtype, q.shape, q.summed, x, &q.x, ir_array(b, *filters), &q.weights);
    Value *bias = along_channels(b, p, layer_optional(l, 2).value, "biases");
    y = bias ? ir_add(b, y, along_axis(b, bias, 1, 4)) : y;
    return ir_permute(b, layer_activate(l, y), to_last);
}

/* The weights are [outputs, height, width, inputs of a group], or if depthwise
 * [1, height, width, outputs]. */
static Value *convolution(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 4, 4), weights = layer_input_of_rank(l, 1, 4, 4);
    bool is_depthwise = l->variant == DEPTHWISE;
    Product p = {.x.rank = 4, .weights.rank = 4, .channel_axis = is_depthwise ? 3 : 0};
    Size zero = ir_size(b, 0), inputs = is_depthwise ? ir_size(b, 1) : dim(weights, 3);
    Size groups = ir_size(b, channels_per(l, dim(x, 3), inputs));
    Size outputs = ir_size(b, channels_per(l, dim(weights, p.channel_axis), groups));
    if (is_depthwise)
        ir_require_equal(b, dim(weights, 0), ir_size(b, 1), "the weights' first size and 1");

    Window windows[2];
    p.x.index[0] = result_axis(&p, dim(x, 0));
    for (int i = 0; i < 2; i++) {
        windows[i] = layer_window(l, i, dim(x, 1 + i), dim(weights, 1 + i));
        p.x.index[1 + i] = size_mul_int(result_axis(&p, windows[i].count), windows[i].stride);
    }
    Shape shape = p.shape;
    shape_append(&shape, size_mul(groups, outputs));
    Size group = groups->value > 1 ? result_axis(&p, groups) : zero;
    Size output = outputs->value > 1 || groups->value == 1 ? result_axis(&p, outputs) : zero;
    p.channel_rank = p.shape.rank - 3;
    for (int i = 0; i < 2; i++) {
        Size tap = p.weights.index[1 + i] = summed_axis(&p, dim(weights, 1 + i));
        Size offset = size_sub(size_mul_int(tap, windows[i].dilation), windows[i].before);
        p.x.index[1 + i] = size_add(p.x.index[1 + i], offset);
        map_require(&p.x, size_within(p.x.index[1 + i], dim(x, 1 + i)));
    }
    Size input = is_depthwise ? zero : summed_axis(&p, inputs);
    p.x.index[3] = size_add(size_mul(group, inputs), input);
    p.weights.index[p.channel_axis] = size_add(size_mul(group, outputs), output);
    p.weights.index[3 - p.channel_axis] = input;
    if (!is_depthwise && groups->value == 1 && x.dtype == DTYPE_F32 && weights.dtype == DTYPE_F32 &&
        value_array(weights.value)) {
        arg_ignore(l->call, "bias_type");
        return float_convolution(l, &p, x.value, weights.value);
    }
    return ir_reshape(b, layer_of(l, &p, x, weights, layer_optional(l, 2).value), shape);
}

/* Output o lies in step (o + before) / stride at a phase, which has every stride-th tap to itself.
 * The padding is that of the convolution from the output to the input. */
static Value *transposed_convolution(Builder *b, Layer *l)
{
    Tensor weights = layer_input_of_rank(l, 1, 4, 4), x = layer_input_of_rank(l, 2, 4, 4);
    Shape wanted = layer_declared_shape(l), whole = {.rank = 4, .dims = {dim(x, 0)}};
    /* TensorFlow Lite Micro never reads the first input, so it need not be a constant. */
    if (wanted.rank != 4 || size_is(wanted.dims[1], -1) || size_is(wanted.dims[2], -1))
        wanted = layer_shape(l, 0);
    if (wanted.rank != 4)
        fail(b->context, "the shape of its output must have 4 sizes, but has %d", wanted.rank);
    ir_require_equal(b, dim(x, 3), dim(weights, 3), "the channels of the input and of the weights");

    Product p = {.x.rank = 4, .weights.rank = 4, .channel_rank = 1};
    Window windows[2];
    Size phases[2], skipped[2];
    p.x.index[0] = result_axis(&p, dim(x, 0));
    for (int i = 0; i < 2; i++) {
        Window w = windows[i] = layer_window(l, i, wanted.dims[1 + i], dim(weights, 1 + i));
        skipped[i] = size_mod_int(w.before, w.stride);
        Size steps = size_div_up_int(size_add(wanted.dims[1 + i], skipped[i]), w.stride);
        whole.dims[1 + i] = size_mul_int(steps, w.stride);
        p.x.index[1 + i] = size_add(result_axis(&p, steps), size_div_int(w.before, w.stride));
        phases[i] = w.stride > 1 ? result_axis(&p, ir_size(b, w.stride)) : ir_size(b, 0);
    }
    p.weights.index[0] = result_axis(&p, whole.dims[3] = dim(weights, 0));
    for (int i = 0; i < 2; i++) {
        Size tap = summed_axis(&p, size_div_up_int(dim(weights, 1 + i), windows[i].stride));
        p.x.index[1 + i] = size_sub(p.x.index[1 + i], tap);
        p.weights.index[1 + i] = size_add(size_mul_int(tap, windows[i].stride), phases[i]);
        map_require(&p.x, size_within(p.x.index[1 + i], dim(x, 1 + i)));
        map_require(&p.weights, size_within(p.weights.index[1 + i], dim(weights, 1 + i)));
    }
    p.x.index[3] = p.weights.index[3] = summed_axis(&p, dim(x, 3));
    Value *y = layer_of(l, &p, x, weights, layer_optional(l, 3).value);
    y = ir_reshape(b, y, whole);
    for (int i = 0; i < 2; i++)
        y = ir_slice(b, y, 1 + i, skipped[i], wanted.dims[1 + i], 1);
    return y;
}

Product product_with_rows(Builder *b, Tensor x, Tensor weights)
{
    ir_require_equal(b, dim(x, -1), dim(weights, 1), "the depths of the input and of the weights");
    Product p = {.shape = shape_without_axis(x.value->shape, rank_of(x) - 1),
                 .x = map_identity(&x.value->shape),
                 .weights.rank = 2,
                 .channel_rank = 1};
    p.weights.index[0] = result_axis(&p, dim(weights, 0));
    p.x.index[rank_of(x) - 1] = p.weights.index[1] = summed_axis(&p, dim(x, -1));
    return p;
}

static Value *fully_connected(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK), weights = layer_input_of_rank(l, 1, 2, 2);
    if (arg_int_or(l->call, "weights_format", 0))
        fail(b->context, "shuffled weights are not supported");
    Size depth = dim(weights, 1);
    Size flat[] = {size_div(shape_count(b->context, &x.value->shape), size_max_int(depth, 1)),
                   depth};
    if (!arg_int_or(l->call, "keep_num_dims", 0))
        x.value = ir_reshape(b, x.value, shape_of(2, flat));
    Product p = product_with_rows(b, x, weights);
    return layer_of(l, &p, x, weights, layer_optional(l, 2).value);
}

static Value *matrix_products(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 2, MAX_RANK), y = layer_input_of_rank(l, 1, 2, MAX_RANK);
    int row = rank_of(x) - 2, x_depth = row + 1, y_depth = rank_of(y) - 2, column = y_depth + 1;
    Shape x_batch = shape_of(row, x.value->shape.dims),
          y_batch = shape_of(y_depth, y.value->shape.dims);
    if (arg_int_or(l->call, "adj_x", 0))
        x_depth = row++;
    if (arg_int_or(l->call, "adj_y", 0))
        column = y_depth++;
    ir_require_equal(b, dim(x, x_depth), dim(y, y_depth), "the inner sizes of the matrices");
    Product p = {.shape = ir_broadcast_shapes(b, &x_batch, &y_batch),
                 .channel_rank = 1,
                 .channel_axis = column};
    p.x = ir_broadcast_map(b, &x_batch, &p.shape);
    p.weights = ir_broadcast_map(b, &y_batch, &p.shape);
    p.x.rank += 2;
    p.weights.rank += 2;
    p.x.index[row] = result_axis(&p, dim(x, row));
    p.weights.index[column] = result_axis(&p, dim(y, column));
    p.x.index[x_depth] = p.weights.index[y_depth] = summed_axis(&p, dim(x, x_depth));
    return layer_of(l, &p, x, y, NULL);
}

static const Operator rows[] = {
    TFLITE("CONV_2D", convolution, 0),
    TFLITE("DEPTHWISE_CONV_2D", convolution, DEPTHWISE),
    TFLITE("TRANSPOSE_CONV", transposed_convolution, 0),
    TFLITE("FULLY_CONNECTED", fully_connected, 0),
    TFLITE("BATCH_MATMUL", matrix_products, 0),
};
OPERATOR_GROUP(tflite_contractions, rows);
