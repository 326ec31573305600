/* Elementwise functions of one tensor. A piecewise linear one of integers is a rescale. Any other
 * of 8 bits is a table, which is filled by the same arithmetic as TensorFlow Lite Micro's kernel.
 */
#include "operators/tflite/fixed_point.h"

typedef Value *Unary(Builder *b, Value *x);

static Value *apply(const Layer *l, Unary *function)
{
    Builder *b = l->builder;
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    if (!layer_is_quantized(l, x, y))
        return function(b, layer_floats(l, x));
    if (x.dtype == DTYPE_I16 && y.dtype == DTYPE_I16)
        return ir_cast(b, short_function(b, ir_cast(b, x.value, DTYPE_I32), x, y, function),
                       y.dtype);
    if (dtype_bytes(x.dtype) != 1)
        layer_refuse_type(l, x);
    Value *steps = times(b, function(b, dequantized(b, table_domain(b, x))), 1 / (float)y.scale);
    return ir_lookup(b, x.value, steps_as(b, steps, y));
}

static Value *elu(Builder *b, Value *x)
{
    return ir_select(b, below(b, x, 0), ir_expm1(b, x), x);
}

/* The table is filled without expm1. */
static Value *rough_elu(Builder *b, Value *x)
{
    return ir_select(b, below(b, x, 0), plus(b, ir_exp(b, x), -1), x);
}

static Value *tanh_gelu(Builder *b, Value *x)
{
    const double scale = M_2_SQRTPI * M_SQRT1_2;
    Value *inner = ir_mul(b, x, plus(b, times(b, square(b, x), 0.044715 * scale), scale));
    return ir_mul(b, times(b, x, 0.5), plus(b, ir_tanh(b, inner), 1));
}

static Value *inverse_root(Builder *b, Value *x)
{
    return reciprocal(b, ir_sqrt(b, x));
}

static Value *hard_swish(Builder *b, Value *x)
{
    return times(b, ir_mul(b, x, clamped(b, plus(b, x, 3), 0, 6)), 1.0 / 6);
}

enum { EXP, LOG, SIN, COS, SQRT, ELU, GELU };

static Value *smooth(Builder *b, Layer *l)
{
    (void)b;
    Unary *const functions[] = {[EXP] = ir_exp,
                                [LOG] = ir_log,
                                [SIN] = ir_sin,
                                [COS] = ir_cos,
                                [SQRT] = ir_sqrt,
                                [ELU] = is_quantized(l->outputs[0]) ? rough_elu : elu,
                                [GELU] = arg_int_or(l->call, "approximate", 0) ? tanh_gelu : gelu};
    return apply(l, functions[l->variant]);
}

/* The input in steps of 2^-12 / 3. A scale that is 2^-12, or for tanh 2^-11, needs no rounding. */
static Value *short_argument(Builder *b, Tensor x, bool is_tanh)
{
    Value *wide = ir_cast(b, x.value, DTYPE_I32);
    float power = logf((float)x.scale) * (1 / logf(2)), whole = roundf(power);
    if (fabsf(power - whole) < 1e-3F && (whole == -12 || (whole == -11 && is_tanh)))
        return times(b, wide, ldexp(3, (int)whole + 12));
    int shift = 0;
    double multiplier = x.scale * 4096.0 * 3;
    for (; multiplier <= INT16_MAX / 2.0 && shift <= 30; shift++)
        multiplier *= 2;
    wide = times(b, wide, trunc(fmin(multiplier, INT32_MAX)));
    return shift ? shifted_right(b, plus(b, wide, ldexp(1, shift - 1)), shift) : wide;
}

/* The output's scale is fixed by its type, whatever the file says. */
static Value *squash(Builder *b, Layer *l)
{
    enum { INPUT_BITS = 4 };
    Tensor x = layer_input(l, 0);
    bool is_tanh = l->variant;
    if (!layer_is_quantized(l, x, l->outputs[0]) || x.dtype == DTYPE_U8)
        return apply(l, is_tanh ? ir_tanh : sigmoid);
    if (x.dtype != DTYPE_I8)
        return ir_cast(b, (is_tanh ? short_tanh : short_sigmoid)(b, short_argument(b, x, is_tanh)),
                       DTYPE_I16);
    FixedScale scale = fixed_scale(ldexp(x.scale, 31 - INPUT_BITS));
    double radius = fixed_radius(INPUT_BITS, scale.shift);
    Value *steps = centred(b, table_domain(b, x));
    Value *y = fixed_rescaled(b, steps, number_like(b, steps, scale.multiplier),
                              number_like(b, steps, scale.shift));
    y = is_tanh ? fixed_halved(b, fixed_tanh(b, y), 24) : fixed_halved(b, fixed_sigmoid(b, y), 23);
    y = ir_saturate(b, y, integer_range(DTYPE_I8, is_tanh ? 0 : INT8_MIN));
    y = number_if(b, above(b, steps, radius - 1), INT8_MAX, y);
    return ir_lookup(b, x.value, number_if(b, below(b, steps, 1 - radius), INT8_MIN, y));
}

/* A product of 16-bit fractions. */
static Value *short_product(Builder *b, Value *x, FixedScale scale)
{
    int64_t multiplier = min_int(((int64_t)scale.multiplier + (1 << 15)) >> 16, INT16_MAX);
    return ir_multiply_high(b, x, number_like(b, x, ldexp((double)multiplier, 16)));
}

static Value *short_doubled(Builder *b, Value *x, int times)
{
    return clamped(b, shifted_left(b, x, (double)min_int(times, 16)), INT16_MIN, INT16_MAX);
}

/* The input at the output's scale, times a gate that goes from 0 to 1 over [-3, 3]. */
static Value *swish(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    if (!layer_is_quantized(l, x, y) || dtype_bytes(x.dtype) != 1)
        return apply(l, hard_swish);
    double fine = x.scale / 128;
    if (fine >= y.scale)
        fail(b->context, "its input's scale must be under 128 times its output's");
    FixedScale to_output = fixed_scale(fine / y.scale), to_gate = fixed_scale(fine / (3.0 / 32768));
    Value *steps = shifted_left(b, centred(b, table_domain(b, x)), 7), *gate;
    if (to_gate.shift > 0)
        gate = short_doubled(
            b, short_product(b, short_doubled(b, steps, to_gate.shift - 1), to_gate), 1);
    else
        gate = fixed_halved(b, short_product(b, steps, to_gate), -to_gate.shift);
    gate = shifted_right(b, plus(b, gate, 1 << 15), 1);
    Value *gated = over(b, ir_mul(b, gate, short_product(b, steps, to_output)), 1 << 15);
    gated = fixed_halved(b, gated, (int)max_int(-to_output.shift, 0));
    return ir_lookup(b, x.value, ir_saturate(b, gated, whole_range(y)));
}

/* Below the zero point, where TensorFlow Lite Micro fails, the result is the highest, as at it. */
static Value *quantized_root(Builder *b, Tensor x, Tensor y)
{
    enum { BITS = 20 };
    Value *steps = centred(b, x), *shift;
    Value *inverse = fixed_inverse_root(b, at_least(b, steps, 1), &shift);
    inverse = fixed_rescaled(b, number_like(b, steps, 1), inverse, plus(b, shift, BITS));
    FixedScale scale = fixed_scale(1 / (sqrt(x.scale) * y.scale));
    inverse = fixed_rescaled(b, inverse, number_like(b, steps, scale.multiplier),
                             number_like(b, steps, scale.shift - BITS));
    return number_if(b, below(b, steps, 1), whole_range(y).high,
                     ir_saturate(b, inverse, whole_range(y)));
}

static Value *root(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    if (!layer_is_quantized(l, x, y))
        return apply(l, inverse_root);
    if (dtype_bytes(x.dtype) == 1)
        return ir_lookup(b, x.value, quantized_root(b, table_domain(b, x), y));
    return quantized_root(b, x, y);
}

enum { RELU, RELU_6, RELU_1, RELU_0_TO_1 };

/* RELU6 keeps its input's scale, whatever the file says. */
static Value *relu(Builder *b, Layer *l)
{
    float low = l->variant == RELU_1 ? -1 : 0,
          high = (const float[]){INFINITY, 6, 1, 1}[l->variant];
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    if (!layer_is_quantized(l, x, y))
        return isfinite(high) ? clamped(b, x.value, low, high) : at_least(b, x.value, low);
    y = l->variant == RELU_6 ? x : y;
    IntegerRange range = {y.dtype, y.zero, quantized_number(y, low), quantized_number(y, high)};
    if (x.dtype == y.dtype && x.scale == y.scale && x.zero == y.zero)
        return clamped(b, x.value, range.low, range.high);
    return requantized(b, centred(b, x), x.scale / y.scale, range);
}

static Value *leaky_relu(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    double alpha = arg_float_or(l->call, "alpha", 0);
    if (!layer_is_quantized(l, x, y))
        return ir_select(b, above(b, layer_floats(l, x), 0), x.value, times(b, x.value, alpha));
    Value *steps = centred(b, x), *leaked = rescaled(b, steps, x.scale * fabs(alpha) / y.scale);
    steps = ir_select(b, below(b, steps, 0), alpha < 0 ? ir_neg(b, leaked) : leaked,
                      rescaled(b, steps, x.scale / y.scale));
    return ir_saturate(b, steps, whole_range(y));
}

static Value *prelu(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), alpha = layer_input(l, 1), y = l->outputs[0];
    if (!layer_is_quantized(l, x, y))
        return ir_select(b, below(b, layer_floats(l, x), 0), ir_mul(b, x.value, alpha.value),
                         x.value);
    layer_is_quantized(l, x, alpha);
    Value *steps = centred(b, x);
    Value *leaked =
        rescaled(b, ir_mul(b, steps, centred(b, alpha)), x.scale * alpha.scale / y.scale);
    steps = ir_select(b, below(b, steps, 0), leaked, rescaled(b, steps, x.scale / y.scale));
    return ir_saturate(b, steps, whole_range(y));
}

static Value *exact(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = l->outputs[0];
    ElementOp op = (ElementOp)l->variant;
    if (!layer_is_quantized(l, x, y))
        return ir_unary(b, op, x.value);
    if (op != ELEMENT_ABS && op != ELEMENT_NEG)
        layer_refuse_type(l, x);
    return requantized(b, ir_unary(b, op, centred(b, x)), x.scale / y.scale, whole_range(y));
}

static Value *second_power(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    return is_quantized(x) ? apply(l, square) : square(b, x.value);
}

static Value *sign(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    if (is_quantized(x))
        layer_refuse_type(l, x);
    return ir_sub(b, ir_cast(b, above(b, x.value, 0), x.dtype),
                  ir_cast(b, below(b, x.value, 0), x.dtype));
}

static const Operator rows[] = {
    TFLITE("EXP", smooth, EXP),
    TFLITE("LOG", smooth, LOG),
    TFLITE("SIN", smooth, SIN),
    TFLITE("COS", smooth, COS),
    TFLITE("SQRT", smooth, SQRT),
    TFLITE("ELU", smooth, ELU),
    TFLITE("GELU", smooth, GELU),
    TFLITE("LOGISTIC", squash, false),
    TFLITE("TANH", squash, true),
    TFLITE("HARD_SWISH", swish, 0),
    TFLITE("RSQRT", root, 0),
    TFLITE("RELU", relu, RELU),
    TFLITE("RELU6", relu, RELU_6),
    TFLITE("RELU_N1_TO_1", relu, RELU_1),
    TFLITE("RELU_0_TO_1", relu, RELU_0_TO_1),
    TFLITE("LEAKY_RELU", leaky_relu, 0),
    TFLITE("PRELU", prelu, 0),
    TFLITE("ABS", exact, ELEMENT_ABS),
    TFLITE("NEG", exact, ELEMENT_NEG),
    TFLITE("FLOOR", exact, ELEMENT_FLOOR),
    TFLITE("CEIL", exact, ELEMENT_CEIL),
    TFLITE("ROUND", exact, ELEMENT_ROUND),
    TFLITE("LOGICAL_NOT", exact, ELEMENT_NOT),
    TFLITE("SQUARE", second_power, 0),
    TFLITE("SIGN", sign, 0),
};
OPERATOR_GROUP(tflite_activations, rows);
