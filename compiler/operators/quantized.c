/* The operators that PyTorch's PT2E flow leaves in a graph. They decompose to plain arithmetic, in
 * which the quantizer later finds contractions of two dequantized operands. */
#include "operators/vocabulary.h"

enum { PER_CHANNEL = 1 };

/* A number, a tensor of one element, or one element for each channel. */
static Value *parameter(Builder *b, Call *call, const Value *x, const char *single,
                        const char *several)
{
    if (call->row->variant != PER_CHANNEL)
        return ir_reshape(b, argument_as(b, arg(call, single), DTYPE_F32), (Shape){0});
    int axis = arg_axis(call, "axis", x->shape.rank);
    if (!arg_given(call, several))
        return ir_number(b, DTYPE_F32, 0);
    return along_axis(b, ir_cast(b, arg_of_rank(call, several, 1, 1), DTYPE_F32), axis,
                      x->shape.rank);
}

static Value *decompose_quantize(Builder *b, Call *call)
{
    Value *x = ir_cast(b, arg_tensor(call, "input"), DTYPE_F32);
    Value *steps =
        ir_round(b, ir_mul(b, x, reciprocal(b, parameter(b, call, x, "scale", "scales"))));
    steps = ir_add(b, steps, parameter(b, call, x, "zero_point", "zero_points"));
    steps = at_least(b, steps, (double)arg_int(call, "quant_min"));
    steps = at_most(b, steps, (double)arg_int(call, "quant_max"));
    return ir_cast(b, steps, arg_dtype_or(call, "dtype", DTYPE_I8));
}

static Value *decompose_dequantize(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input");
    arg_ignore(call, "quant_min");
    arg_ignore(call, "quant_max");
    arg_ignore(call, "dtype");

    Value *steps =
        ir_sub(b, ir_cast(b, x, DTYPE_F32), parameter(b, call, x, "zero_point", "zero_points"));
    Value *real = ir_mul(b, steps, parameter(b, call, x, "scale", "scales"));
    return ir_cast(b, real, arg_dtype_or(call, "out_dtype", DTYPE_F32));
}

/* The scale and zero point of a tensor's own range, widened to include zero. */
static Argument decompose_choose(Builder *b, Call *call)
{
    Value *x = ir_cast(b, arg_tensor(call, "input"), DTYPE_F32);
    double lowest = (double)arg_int(call, "quant_min"),
           highest = (double)arg_int(call, "quant_max");
    arg_ignore(call, "dtype");
    uint32_t axes = axes_between(0, x->shape.rank);
    Shape one = shape_from_ints(b->context, 1, (int64_t[]){1});
    Value *low = at_most(b, ir_reshape(b, ir_reduce(b, ELEMENT_MIN, x, axes), one), 0);
    Value *high = at_least(b, ir_reshape(b, ir_reduce(b, ELEMENT_MAX, x, axes), one), 0);
    Value *scale =
        at_least(b, over(b, ir_sub(b, high, low), highest - lowest), arg_float_or(call, "eps", 0));
    Value *zero = subtract_from(b, lowest, ir_round(b, ir_div(b, low, scale)));
    return RESULTS(b, ir_cast(b, scale, DTYPE_F64),
                   ir_cast(b, at_most(b, at_least(b, zero, lowest), highest), DTYPE_I64));
}

static const Operator rows[] = {
    {"quantized_decomposed.quantize_per_tensor", .tensor = decompose_quantize},
    {"quantized_decomposed.quantize_per_channel", .tensor = decompose_quantize,
     .variant = PER_CHANNEL},
    {"quantized_decomposed.dequantize_per_tensor", .tensor = decompose_dequantize},
    {"quantized_decomposed.dequantize_per_channel", .tensor = decompose_dequantize,
     .variant = PER_CHANNEL},
    {"quantized_decomposed.choose_qparams", .general = decompose_choose},
};
OPERATOR_GROUP(quantized, rows);
