/* Between floats and quantized integers, and from one scale to another. */
#include "operators/tflite/tflite.h"

Value *centred(Builder *b, Tensor x)
{
    Value *wide = ir_cast(b, x.value, DTYPE_I32);
    return x.zero ? plus(b, wide, -(double)x.zero) : wide;
}

Value *rescaled(Builder *b, Value *x, double scale)
{
    return scale == 1 && x->dtype == DTYPE_I32
               ? x
               : ir_rescale(b, x, ir_number(b, DTYPE_F64, scale), ROUND_AS_GEMMLOWP);
}

Value *requantized(Builder *b, Value *x, double scale, IntegerRange range)
{
    if (scale == 1 && x->dtype == DTYPE_I32)
        return ir_saturate(b, x, range);
    return ir_requantize(b, x, ir_number(b, DTYPE_F64, scale), ROUND_AS_GEMMLOWP, range);
}

IntegerRange whole_range(Tensor x)
{
    return integer_range(x.dtype, x.zero);
}

int32_t quantized_number(Tensor x, float number)
{
    IntegerRange range = whole_range(x);
    return (int32_t)fmin(fmax((double)roundf(number / (float)x.scale) + x.zero, range.low),
                         range.high);
}

static Value *for_each_channel(Builder *b, Tensor x, const Array *numbers)
{
    int axis = wrap_axis(b, x.axis, rank_of(x));
    require_rank(b, x.value, 1, MAX_RANK);
    ir_require_equal(b, dim(x, axis), ir_size(b, numbers->dims[0]),
                     "the numbers of channels and of scales");
    return along_axis(b, ir_array(b, *numbers), axis, rank_of(x));
}

Value *dequantized(Builder *b, Tensor x)
{
    if (!x.scales)
        return is_quantized(x) ? times(b, ir_cast(b, centred(b, x), DTYPE_F32), x.scale)
                               : ir_cast(b, x.value, DTYPE_F32);
    Value *steps = ir_sub(b, ir_cast(b, x.value, DTYPE_I32), for_each_channel(b, x, x.zeros));
    return ir_mul(b, ir_cast(b, steps, DTYPE_F32), for_each_channel(b, x, x.scales));
}

Tensor table_domain(Builder *b, Tensor x)
{
    x.value = ir_table_domain(b, x.dtype);
    return x;
}

/* The largest float under a half carries exactly those over that are at least halfway. */
static Value *nudged(Builder *b, Value *x)
{
    const double half = nextafterf(0.5F, 0);
    return ir_add(b, x, number_if(b, below(b, x, 0), -half, number_like(b, x, half)));
}

Value *rounded_away(Builder *b, Value *x)
{
    return ir_unary(b, ELEMENT_TRUNC, nudged(b, x));
}

Value *steps_as(Builder *b, Value *steps, Tensor like)
{
    IntegerRange range = whole_range(like);
    steps = at_most(b, at_least(b, steps, range.low - range.zero), range.high - range.zero);
    return ir_cast(b, plus(b, ir_cast(b, nudged(b, steps), DTYPE_I32), like.zero), like.dtype);
}

static Value *quantize(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    bool is_float = x.dtype == DTYPE_F32;
    if (!is_quantized(y) || y.scales ||
        (dtype_bytes(y.dtype) > 2 && (is_float || y.dtype != DTYPE_I32)))
        layer_refuse_type(l, y);
    if (is_float)
        return steps_as(b, over(b, x.value, y.scale), y);
    if (!is_quantized(x) || x.scales || dtype_bytes(x.dtype) > 4)
        layer_refuse_type(l, x);
    return requantized(b, centred(b, x), x.scale / y.scale, whole_range(y));
}

static Value *dequantize(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    if (!dtype_is_float(x.dtype) && ((!is_quantized(x) && !x.scales) || dtype_bytes(x.dtype) > 4))
        layer_refuse_type(l, x);
    return dequantized(b, x);
}

static Value *cast(Builder *b, Layer *l)
{
    return ir_cast(b, layer_input(l, 0).value, l->outputs[0].dtype);
}

static const Operator rows[] = {
    TFLITE("QUANTIZE", quantize, 0),
    TFLITE("DEQUANTIZE", dequantize, 0),
    TFLITE("CAST", cast, 0),
};
OPERATOR_GROUP(tflite_quantization, rows);
