/* Sums, means, extremes and norms along axes. */
#include "operators/tflite/fixed_point.h"

enum { MEAN = ELEMENT_COUNT }; /* a variant beside the ElementOps */

static Value *quantized_sum(Builder *b, const Layer *l, Tensor x, uint32_t axes)
{
    Tensor y = l->outputs[0];
    Size count = count_over(b, x.value, axes);
    Value *sums = sum_over(b, ir_cast(b, x.value, DTYPE_I32), axes);
    sums = ir_sub(b, sums, size_as(b, size_mul_int(count, x.zero), DTYPE_I32));
    double scale = x.scale / y.scale;
    if (l->variant != MEAN)
        return requantized(b, sums, scale, whole_range(y));
    int64_t elements = layer_known(l, count, "the number of elements in a quantized mean");
    if (!elements || !(scale < 0x1p30))
        fail(b->context, "it takes the mean of no elements, or its scales are 2^30 apart");
    /* The division goes into the multiplier, which may then be under a half. */
    FixedScale fixed = fixed_scale(scale);
    int shift = (int)min_int(min_int(ilogb((double)elements), 32), 31 + fixed.shift);
    int64_t multiplier = ((int64_t)fixed.multiplier << shift) / elements;
    shift = fixed.shift - shift;
    sums = ir_multiply_high(b, shifted_left(b, sums, (double)max_int(shift, 0)),
                            ir_integer(b, DTYPE_I32, multiplier));
    return ir_saturate(b, fixed_halved(b, sums, (int)max_int(-shift, 0)), whole_range(y));
}

static Value *reduced(Builder *b, const Layer *l, Tensor x, uint32_t axes)
{
    Tensor y = l->outputs[0];
    if (!layer_is_quantized(l, x, y))
        return l->variant == MEAN ? mean_over(b, x.value, axes)
                                  : ir_reduce(b, (ElementOp)l->variant, x.value, axes);
    if (l->variant == MEAN || l->variant == ELEMENT_ADD)
        return quantized_sum(b, l, x, axes);
    if (l->variant == ELEMENT_MUL)
        layer_refuse_type(l, x);
    x.value = ir_reduce(b, (ElementOp)l->variant, x.value, axes);
    if (x.scale == y.scale && x.zero == y.zero)
        return x.value;
    return requantized(b, centred(b, x), x.scale / y.scale, whole_range(y));
}

static Value *reduce(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    SizeList listed = layer_sizes(l, 1);
    uint32_t axes = 0;
    for (int i = 0; i < listed.count && rank_of(x); i++)
        axes |= axis_bit(wrap_axis(b, layer_known(l, listed.items[i], "an axis"), rank_of(x)));
    Value *y = reduced(b, l, x, axes);
    return arg_int_or(l->call, "keep_dims", 0) ? y : ir_drop_axes(b, y, axes);
}

static Value *position(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK);
    int axis = layer_axis(l, 1, rank_of(x));
    Value *y = position_of_extreme(b, (ElementOp)l->variant, x.value, axis);
    return ir_cast(b, ir_drop_axes(b, y, axis_bit(axis)), l->outputs[0].dtype);
}

static Value *reversed(Builder *b, Value *x, int axis)
{
    Size length = x->shape.dims[axis];
    return ir_slice(b, x, axis, size_add_int(length, -1), length, -1);
}

static Value *running_sum(Builder *b, Layer *l)
{
    enum { BITS = 20 };
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK), y = l->outputs[0];
    int axis = layer_axis(l, 1, rank_of(x));
    bool is_integer = layer_is_quantized(l, x, y), is_reversed = arg_int_or(l->call, "reverse", 0);
    if (is_integer && dtype_bytes(x.dtype) != 1)
        layer_refuse_type(l, x);
    Value *sums = is_integer ? centred(b, x) : x.value;
    sums = ir_scan(b, ELEMENT_ADD, is_reversed ? reversed(b, sums, axis) : sums, axis);
    if (arg_int_or(l->call, "exclusive", 0))
        sums = slice_or_zero(b, sums, axis, ir_size(b, -1), dim(x, axis));
    sums = is_reversed ? reversed(b, sums, axis) : sums;
    if (!is_integer)
        return sums;
    layer_warn_of_first_term(l, x);
    return requantized(b, shifted_left(b, plus(b, sums, -x.zero), BITS - 1),
                       2.0 * x.scale / ldexp(y.scale, BITS), whole_range(y));
}

/* A quantized result is in steps of 2^-7, whatever the file says. */
static Value *normalize(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK);
    uint32_t last = axis_bit(rank_of(x) - 1);
    if (arg_int_or(l->call, "activation", ACTIVATION_NONE) != ACTIVATION_NONE)
        fail(b->context, "a fused activation is not supported");
    if (!layer_is_quantized(l, x, l->outputs[0])) {
        Value *norm = ir_sqrt(b, sum_over(b, square(b, layer_floats(l, x)), last));
        return ir_div(b, x.value, at_least(b, norm, 1e-6));
    }
    if (dtype_bytes(x.dtype) != 1)
        layer_refuse_type(l, x);
    Value *steps = centred(b, x), *shift;
    Value *inverse = fixed_inverse_root(b, sum_over(b, square(b, steps), last), &shift);
    return ir_saturate(b, fixed_rescaled(b, steps, inverse, plus(b, shift, 7)),
                       integer_range(x.dtype, x.dtype == DTYPE_U8 ? 128 : 0));
}

static Value *largest(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK);
    int last = rank_of(x) - 1;
    Size count = checked_extent(b, layer_size(l, 1));
    layer_require_outputs(l, 2);
    ir_check(b, size_less_equal(count, dim(x, last)), CHECK_ASSERTION,
             "it takes %s of only %s elements", size_text(count), size_text(dim(x, last)));
    Value *order = ir_slice(b, ir_sort(b, x.value, last, true), last, ir_size(b, 0),
                            size_min(count, dim(x, last)), 1);
    l->outputs[0].value = take_along(b, x.value, last, order);
    l->outputs[1].value = ir_cast(b, order, l->outputs[1].dtype);
    return NULL;
}

static const Operator rows[] = {
    TFLITE("MEAN", reduce, MEAN),
    TFLITE("SUM", reduce, ELEMENT_ADD),
    TFLITE("REDUCE_PROD", reduce, ELEMENT_MUL),
    TFLITE("REDUCE_MAX", reduce, ELEMENT_MAX),
    TFLITE("REDUCE_MIN", reduce, ELEMENT_MIN),
    TFLITE("REDUCE_ANY", reduce, ELEMENT_MAX),
    TFLITE("REDUCE_ALL", reduce, ELEMENT_MIN),
    TFLITE("ARG_MAX", position, ELEMENT_MAX),
    TFLITE("ARG_MIN", position, ELEMENT_MIN),
    TFLITE("CUMSUM", running_sum, 0),
    TFLITE("L2_NORMALIZATION", normalize, 0),
    TFLITE("TOPK_V2", largest, 0),
};
OPERATOR_GROUP(tflite_reductions, rows);
