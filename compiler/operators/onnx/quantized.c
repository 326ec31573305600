/* ONNX's quantized operators. A QLinear operator is the float one between a dequantize and a
 * quantize. */
#include "operators/onnx/quantized.h"

Value *onnx_spread(Builder *b, Value *parameter, const Value *x, int64_t axis, int64_t block)
{
    if (!parameter)
        return NULL;
    if (size_is(shape_count(b->context, &parameter->shape), 1))
        return ir_reshape(b, parameter, (Shape){0});
    int along = wrap_axis(b, axis, x->shape.rank);
    if (!x->shape.rank)
        fail(b->context, "a scalar has no axis for several scales");
    if (!block)
        return parameter->shape.rank == 1 ? along_axis(b, parameter, along, x->shape.rank)
                                          : parameter;
    Shape blocks = x->shape;
    blocks.dims[along] = size_div_up_int(blocks.dims[along], block);
    Map map = map_identity(&x->shape);
    map.index[along] = size_div_int(map.index[along], block);
    return ir_map(b, ir_broadcast(b, parameter, blocks), x->shape, &map);
}

static Value *spread_input(Call *call, Value *parameter, const Value *x, int64_t axis)
{
    int64_t block;
    arg_ints_from(call, "block_size", 1, 0, 0, &block);
    return onnx_spread(call->builder, parameter, x, axis, block);
}

static Value *zero_point(Call *call, int position, const Value *x, int64_t axis, DType dtype)
{
    Value *zero = onnx_input_or_null(call, position);
    return spread_input(call, zero ? ir_cast(call->builder, zero, dtype) : NULL, x, axis);
}

Value *onnx_dequantize(Call *call, int integers, int scale, int zero, int64_t axis)
{
    Value *x = onnx_input(call, integers);
    Value *step = spread_input(call, onnx_input(call, scale), x, axis);
    return from_levels(call->builder, x, step, zero_point(call, zero, x, axis, step->dtype));
}

Value *onnx_dequantize_at(Call *call, int first, int64_t axis)
{
    return onnx_dequantize(call, first, first + 1, first + 2, axis);
}

static Value *quantize_to(Call *call, Value *x, int first, int64_t axis, Levels levels)
{
    Builder *b = call->builder;
    Value *scale = spread_input(call, onnx_input(call, first), x, axis);
    return round_to_levels(b, ir_div(b, ir_cast(b, x, scale->dtype), scale),
                           zero_point(call, first + 1, x, axis, DTYPE_I32), levels);
}

Value *onnx_quantize_at(Call *call, Value *x, int first, int64_t axis, DType absent)
{
    Value *zero = onnx_input_or_null(call, first + 1);
    return quantize_to(call, x, first, axis, levels_of(zero ? zero->dtype : absent));
}

/* A type of under eight bits is held in bytes, so the importer names it in `output_dtype`. */
static Value *quantize_linear(Builder *b, Call *call)
{
    arg_ignore(call, "saturate"); /* for float8 */
    arg_ignore(call, "precision");
    int64_t type = arg_int_or(call, "output_dtype", 0), axis = arg_int_or(call, "axis", 1);
    Value *x = onnx_input(call, 0);
    OnnxSmallType small = onnx_small_type(type);
    if (!small.bits)
        return onnx_quantize_at(call, x, 1, axis, type ? onnx_dtype(b->context, type) : DTYPE_U8);
    int count = 1 << small.bits, low = small.held_in == DTYPE_I8 ? -count / 2 : 0;
    return quantize_to(call, x, 1, axis, (Levels){small.held_in, low, low + count - 1});
}

static Value *dequantize_linear(Builder *b, Call *call)
{
    (void)b;
    arg_ignore(call, "output_dtype"); /* narrower floats are widened anyway */
    return onnx_dequantize_at(call, 0, arg_int_or(call, "axis", 1));
}

static Argument dynamic_quantize(Builder *b, Call *call)
{
    DynamicGrid grid = dynamic_grid(b, onnx_input(call, 0), UINT8_MAX);
    return OUTPUTS(call, grid.integers, grid.scale, grid.zero);
}

static Value *quantized_matmul(Builder *b, Call *call)
{
    Value *y = matrix_product(b, onnx_dequantize_at(call, 0, -2), onnx_dequantize_at(call, 3, -1));
    return onnx_quantize_at(call, y, 6, -2, DTYPE_U8);
}

Value *onnx_channels_first(Call *call, Value *x)
{
    bool moves = arg_int_or(call, "channels_last", 0) && x->shape.rank > 2;
    return moves ? ir_move_axis(call->builder, x, x->shape.rank - 1, 1) : x;
}

Value *onnx_channels_as_given(Call *call, Value *y)
{
    bool moves = arg_int_or(call, "channels_last", 0) && y->shape.rank > 2;
    return moves ? ir_move_axis(call->builder, y, 1, y->shape.rank - 1) : y;
}

static Value *quantized_convolution(Builder *b, Call *call)
{
    Value *bias = onnx_input_or_null(call, 8);
    if (bias)
        bias = from_levels(b, bias, ir_mul(b, onnx_input(call, 1), onnx_input(call, 4)), NULL);
    Value *y = onnx_convolve(b, call, onnx_channels_first(call, onnx_dequantize_at(call, 0, 1)),
                             onnx_dequantize_at(call, 3, 0), bias);
    return onnx_channels_as_given(call, onnx_quantize_at(call, y, 6, 1, DTYPE_U8));
}

static Value *integer_operand(Builder *b, Call *call, int position, int axis)
{
    Value *x = ir_cast(b, onnx_input(call, position), DTYPE_I32);
    Value *zero = zero_point(call, position + 2, x, axis, DTYPE_I32);
    return zero ? ir_sub(b, x, zero) : x;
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
    MICROSOFT("QuantizeLinear", quantize_linear),
    MICROSOFT("DequantizeLinear", dequantize_linear),
    MICROSOFT("QLinearConv", quantized_convolution),
    MICROSOFT("MatMulInteger16", integer_matmul),
};
OPERATOR_GROUP(onnx_quantized, rows);
