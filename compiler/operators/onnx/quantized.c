/* ONNX's quantized operators. A QLinear operator is the float one between a dequantize and a
 * quantize, which is the form that the quantization pass turns into integer kernels. */
#include "operators/onnx/onnx.h"

/* A scale or a zero point, for the whole of x, for each place on an axis, or for each block. */
static Value *spread(Builder *b, Call *call, Value *parameter, const Value *x, int64_t axis)
{
    int64_t block;
    arg_ints_from(call, "block_size", 1, 0, 0, &block);
    if (!block && size_is(shape_count(b->context, &parameter->shape), 1))
        return ir_reshape(b, parameter, (Shape){0});
    int along = wrap_axis(b, axis, x->shape.rank);
    if (!block)
        return parameter->shape.rank == 1 ? along_axis(b, parameter, along, x->shape.rank)
                                          : parameter;
    Shape blocks = x->shape;
    if (!blocks.rank)
        fail(b->context, "a scalar has no blocks");
    blocks.dims[along] = size_div_up_int(blocks.dims[along], block);
    Map map = map_identity(&x->shape);
    map.index[along] = size_div_int(map.index[along], block);
    return ir_map(b, ir_broadcast(b, parameter, blocks), x->shape, &map);
}

static Value *centred(Builder *b, Call *call, Value *q, Value *zero, int64_t axis, DType dtype)
{
    Value *x = ir_cast(b, q, dtype);
    return zero ? ir_sub(b, x, ir_cast(b, spread(b, call, zero, q, axis), dtype)) : x;
}

/* The inputs from `first` on are the integers, their scale and their zero point. */
static Value *dequantize_at(Builder *b, Call *call, int first, int64_t axis)
{
    Value *q = onnx_input(call, first),
          *scale = spread(b, call, onnx_input(call, first + 1), q, axis);
    return ir_mul(b, centred(b, call, q, onnx_input_or_null(call, first + 2), axis, scale->dtype),
                  scale);
}

static Value *to_integers(Builder *b, Value *x, Value *scale, Value *zero, DType dtype)
{
    if (!dtype_is_integer(dtype))
        fail(b->context, "cannot quantize to %s", dtype_user_name(dtype));
    Value *steps = ir_round(b, ir_div(b, ir_cast(b, x, scale->dtype), scale));
    steps = zero ? ir_add(b, steps, ir_cast(b, zero, scale->dtype)) : steps;
    steps = at_least(b, steps, scalar_to_double(dtype, scalar_lowest(dtype)));
    return ir_cast(b, at_most(b, steps, scalar_to_double(dtype, scalar_highest(dtype))), dtype);
}

/* The inputs from `first` on are the scale and the zero point. */
static Value *quantize_at(Builder *b, Call *call, Value *x, int first, int64_t axis)
{
    Value *zero = onnx_input_or_null(call, first + 1);
    DType dtype = arg_int_or(call, "output_dtype", 0)
                      ? onnx_dtype_or(call, "output_dtype", DTYPE_U8)
                      : DTYPE_U8;
    return to_integers(b, x, spread(b, call, onnx_input(call, first), x, axis),
                       zero ? spread(b, call, zero, x, axis) : NULL, zero ? zero->dtype : dtype);
}

static Value *quantize_linear(Builder *b, Call *call)
{
    arg_ignore(call, "saturate"); /* for float8 */
    arg_ignore(call, "precision");
    return quantize_at(b, call, onnx_input(call, 0), 1, arg_int_or(call, "axis", 1));
}

static Value *dequantize_linear(Builder *b, Call *call)
{
    arg_ignore(call, "output_dtype"); /* narrower floats are widened anyway */
    return dequantize_at(b, call, 0, arg_int_or(call, "axis", 1));
}

static Argument dynamic_quantize(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    uint32_t all = axes_between(0, x->shape.rank);
    Value *low = at_most(b, ir_drop_axes(b, ir_reduce(b, ELEMENT_MIN, x, all), all), 0);
    Value *high = at_least(b, ir_drop_axes(b, ir_reduce(b, ELEMENT_MAX, x, all), all), 0);
    Value *scale = number_if(b, ir_eq(b, low, high), 1, over(b, ir_sub(b, high, low), UINT8_MAX));
    Value *zero = to_integers(b, ir_neg(b, low), scale, NULL, DTYPE_U8);
    return OUTPUTS(call, to_integers(b, x, scale, zero, DTYPE_U8), scale, zero);
}

static Value *quantized_matmul(Builder *b, Call *call)
{
    Value *y = matrix_product(b, dequantize_at(b, call, 0, -2), dequantize_at(b, call, 3, -1));
    return quantize_at(b, call, y, 6, -2);
}

static Value *quantized_convolution(Builder *b, Call *call)
{
    Value *bias = onnx_input_or_null(call, 8);
    if (bias)
        bias = ir_mul(b, ir_cast(b, bias, DTYPE_F32),
                      ir_mul(b, onnx_input(call, 1), onnx_input(call, 4)));
    Value *y =
        onnx_convolve(b, call, dequantize_at(b, call, 0, 1), dequantize_at(b, call, 3, 0), bias);
    return quantize_at(b, call, y, 6, 1);
}

static Value *integer_operand(Builder *b, Call *call, int position, int axis)
{
    return centred(b, call, onnx_input(call, position), onnx_input_or_null(call, position + 2),
                   axis, DTYPE_I32);
}

static Value *integer_matmul(Builder *b, Call *call)
{
    return matrix_product(b, integer_operand(b, call, 0, -2), integer_operand(b, call, 1, -1));
}

static Value *integer_convolution(Builder *b, Call *call)
{
    return onnx_convolve(b, call, integer_operand(b, call, 0, 1), integer_operand(b, call, 1, 0),
                         NULL);
}

static const Operator rows[] = {
    ONNX("QuantizeLinear", quantize_linear),
    ONNX("DequantizeLinear", dequantize_linear),
    ONNX_MANY("DynamicQuantizeLinear", dynamic_quantize),
    ONNX("QLinearMatMul", quantized_matmul),
    ONNX("QLinearConv", quantized_convolution),
    ONNX("MatMulInteger", integer_matmul),
    ONNX("ConvInteger", integer_convolution),
};
OPERATOR_GROUP(onnx_quantized, rows);
