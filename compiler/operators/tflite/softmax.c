/* Softmax and its logarithm, along the last axis. */
#include "operators/tflite/fixed_point.h"

enum { DIFFERENCE_BITS = 5, SUM_BITS = 12 }; /* before the point */

/* The rows of an 8-bit tensor, as distances from their peaks. */
typedef struct {
    FixedScale scale;  /* from those to Q5 */
    int32_t radius;    /* beyond which an element counts as 0 */
    Value *distances;  /* not positive */
    Value *exp, *sums; /* Q0 and Q12 */
} Exponentials;

static uint32_t last_axis(const Value *x)
{
    return axis_bit(x->shape.rank - 1);
}

static Value *from_peak(Builder *b, Value *x)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, x, last_axis(x));
    return ir_sub(b, ir_cast(b, x, DTYPE_I32), ir_cast(b, peak, DTYPE_I32));
}

static Value *in_fixed_point(Builder *b, const Exponentials *e, Value *distances)
{
    return ir_multiply_high(b, shifted_left(b, distances, e->scale.shift),
                            number_like(b, distances, e->scale.multiplier));
}

static Value *exp_of(Builder *b, const Exponentials *e, Value *distances)
{
    Value *y = fixed_exp(b, in_fixed_point(b, e, distances), DIFFERENCE_BITS);
    return number_if(b, below(b, distances, -e->radius), 0, y);
}

/* A table takes a kilobyte, which the few scores of a classifier do not earn. */
static Exponentials exponentials(Builder *b, Tensor x, double beta)
{
    enum { FEWEST_FOR_TABLE = 64 };
    double scale = fmin(ldexp(beta * x.scale, 31 - DIFFERENCE_BITS), INT32_MAX);
    if (!(scale > 1))
        fail(b->context, "beta times the input's scale is %g, but must be over 2^-26",
             beta * x.scale);
    Exponentials e = {.scale = fixed_scale(scale), .distances = from_peak(b, x.value)};
    e.radius = fixed_radius(DIFFERENCE_BITS, e.scale.shift);
    if (size_range(shape_count(b->context, &x.value->shape)).high < FEWEST_FOR_TABLE) {
        e.exp = exp_of(b, &e, e.distances);
    } else {
        Value *all = ir_neg(b, ir_cast(b, ir_table_domain(b, DTYPE_U8), DTYPE_I32));
        e.exp = ir_lookup(b, ir_cast(b, ir_neg(b, e.distances), DTYPE_U8), exp_of(b, &e, all));
    }
    e.sums = sum_over(b, fixed_halved(b, e.exp, SUM_BITS), last_axis(x.value));
    return e;
}

static void require_output(Builder *b, Tensor y, double scale, int32_t zero)
{
    if (fabs(y.scale / scale - 1) > 1e-3 || y.zero != zero)
        fail(b->context,
             "its output must have the scale %g and the zero point %d, but has %g and %d", scale,
             zero, y.scale, y.zero);
}

static Value *softmax_of_bytes(Builder *b, Tensor x, Tensor y, double beta)
{
    int bits = 8 * dtype_bytes(y.dtype);
    IntegerRange range = whole_range(y);
    require_output(b, y, ldexp(1, -bits), range.low);
    Exponentials e = exponentials(b, x, beta);
    Value *shift, *inverse = fixed_reciprocal(b, e.sums, SUM_BITS, &shift);
    shift = plus(b, shift, 31 - bits);
    /* From a sum of 512 on, where TensorFlow Lite Micro aborts, every share rounds to 0. */
    inverse = number_if(b, above(b, shift, 31), 0, inverse);
    Value *shares = ir_multiply_high(b, e.exp, inverse);
    return ir_saturate(b, ir_divide_by_power(b, shares, at_most(b, shift, 31)), range);
}

static Value *one_over_one_plus(Builder *b, Value *x)
{
    return reciprocal(b, plus(b, x, 1));
}

/* One table has the exponential over [-10, 0], and another 1 / (1 + x) over [0, 1]. */
static Value *softmax_of_shorts(Builder *b, Tensor x, Tensor y, double beta)
{
    const Tensor exponents = {.scale = 10.0F / UINT16_MAX, .zero = INT16_MAX};
    const Tensor fractions = {.scale = 1.0F / UINT16_MAX, .zero = INT16_MIN};
    const Tensor results = {.scale = 2.0F / UINT16_MAX};
    require_output(b, y, 0x1p-15, 0);
    Value *at = rescaled(b, from_peak(b, x.value), x.scale * beta / (10.0 / UINT16_MAX));
    at = clamped(b, plus(b, at, INT16_MAX), INT16_MIN, INT16_MAX);
    Value *exp = short_function(b, at, exponents, results, ir_exp);
    Value *sums = sum_over(b, exp, last_axis(exp)), *zeros = fixed_leading_zeros(b, sums);
    at = shifted_right(b, ir_binary(b, ELEMENT_SHL, sums, plus(b, zeros, -1)), 13);
    at = clamped(b, plus(b, shifted_right(b, plus(b, at, 1), 1), -0x18000), INT16_MIN, INT16_MAX);
    Value *shares = ir_mul(b, exp, short_function(b, at, fractions, results, one_over_one_plus));
    shares = ir_binary(b, ELEMENT_SHL_ROUND, shares, plus(b, zeros, -31));
    return ir_saturate(b, shares, (IntegerRange){y.dtype, 0, 0, INT16_MAX});
}

static Value *softmax(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK), y = l->outputs[0];
    double beta = arg_float_or(l->call, "beta", 0);
    if (layer_is_quantized(l, x, y))
        return dtype_bytes(x.dtype) == 1 ? softmax_of_bytes(b, x, y, beta)
                                         : softmax_of_shorts(b, x, y, beta);
    Value *floats = layer_floats(l, x);
    return softmax_over(b, beta == 1 ? floats : times(b, floats, beta), last_axis(floats), false);
}

static Value *log_softmax(Builder *b, Layer *l)
{
    enum { OUTPUT_BITS = 4 };
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK), y = l->outputs[0];
    if (!layer_is_quantized(l, x, y))
        return log_softmax_over(b, layer_floats(l, x), last_axis(x.value));
    if (dtype_bytes(x.dtype) != 1)
        layer_refuse_type(l, x);
    IntegerRange range = whole_range(y);
    require_output(b, y, ldexp(1, -OUTPUT_BITS), range.high);
    Exponentials e = exponentials(b, x, 1);
    Value *logarithm = fixed_log(b, e.sums);
    /* At this distance and beyond, the difference would leave Q5. */
    Value *limit = rescaled(b, plus(b, logarithm, INT32_MIN),
                            ldexp(1, 31 - e.scale.shift) / e.scale.multiplier);
    Value *difference = ir_sub(b, in_fixed_point(b, &e, e.distances), logarithm);
    Value *result =
        ir_saturate(b, fixed_halved(b, difference, 31 - DIFFERENCE_BITS - OUTPUT_BITS), range);
    return number_if(b, ir_le(b, e.distances, at_least(b, limit, -e.radius - 1.0)), range.low,
                     result);
}

static const Operator rows[] = {
    TFLITE("SOFTMAX", softmax, 0),
    TFLITE("LOG_SOFTMAX", log_softmax, 0),
};
OPERATOR_GROUP(tflite_softmax, rows);
