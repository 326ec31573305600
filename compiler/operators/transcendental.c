/* Exponentials, logarithms, and the circular and hyperbolic functions, written so that they
 * neither cancel near zero nor overflow before their result does. */
#include "operators/pointwise.h"

static Value *power_of_two(Builder *b, Value *x)
{
    Value *whole = ir_round(b, at_most(b, at_least(b, x, -2000), 2000));
    /* In two halves, each of which is a normal number even where the result is not. */
    bool is_double = x->dtype == DTYPE_F64;
    double bias = is_double ? 1023 : 127;
    Value *half = ir_floor(b, times(b, whole, 0.5));
    Value *halves[] = {half, ir_sub(b, whole, half)};
    Value *result = ir_exp(b, times(b, ir_sub(b, x, whole), M_LN2));
    for (int i = 0; i < 2; i++) {
        Value *biased = plus(b, at_most(b, at_least(b, halves[i], 1 - bias), bias), bias);
        Value *bits = ir_cast(b, biased, is_double ? DTYPE_I64 : DTYPE_I32);
        bits = ir_binary_number(b, ELEMENT_SHL, bits, is_double ? 52 : 23);
        result = ir_mul(b, result, ir_elementwise(b, ELEMENT_BITCAST, x->dtype, &bits));
    }
    return result;
}

/* Exact at powers of two, which models floor to choose a bucket or a pyramid level. */
static Value *binary_log(Builder *b, Value *x)
{
    Value *estimate = times(b, ir_log(b, x), M_LOG2E);
    Value *whole = ir_round(b, estimate);
    return ir_select(b, ir_eq(b, power_of_two(b, whole), x), whole, estimate);
}

static Value *decimal_log(Builder *b, Value *x)
{
    return over(b, ir_log(b, x), M_LN10);
}

static Value *tangent(Builder *b, Value *x)
{
    Value *sine = ir_sin(b, x);
    return ir_div(b, sine, ir_cos(b, x));
}

Value *cardinal_sine(Builder *b, Value *x)
{
    Value *angle = times(b, x, M_PI);
    Value *ratio = ir_div(b, ir_sin(b, angle), angle);
    return number_if(b, equals(b, x, 0), 1, ratio);
}

static Value *arc_sine(Builder *b, Value *x)
{
    Value *gap = subtract_from(b, 1, x);
    return ir_atan(b, ir_div(b, x, ir_sqrt(b, ir_mul(b, gap, plus(b, x, 1)))));
}

static Value *arc_cosine(Builder *b, Value *x)
{
    Value *gap = subtract_from(b, 1, x);
    return times(b, ir_atan(b, ir_sqrt(b, ir_div(b, gap, plus(b, x, 1)))), 2);
}

Value *arc_tangent(Builder *b, Value *y, Value *x)
{
    Value *rise = ir_abs(b, y);
    Value *run = ir_abs(b, x);
    /* Two zeros or two infinities have no quotient, but do have an angle. */
    Value *diagonal = ir_cast(b, above(b, rise, 0), y->dtype);
    Value *slope = ir_div(b, rise, run);
    Value *angle = ir_atan(b, ir_select(b, ir_eq(b, rise, run), diagonal, slope));
    Value *mirrored = subtract_from(b, M_PI, angle);
    return copy_sign(b, ir_select(b, has_sign_bit(b, x), mirrored, angle), y);
}

static Value *real_angle(Builder *b, Value *x)
{
    Value *angle = times(b, ir_cast(b, below(b, x, 0), x->dtype), M_PI);
    return ir_select(b, is_nan(b, x), x, angle);
}

Value *hypotenuse(Builder *b, Value *x, Value *y)
{
    /* Scaling by a power of two is exact, and keeps the squares in range. */
    double limit = x->dtype == DTYPE_F64 ? 0x1p500 : 0x1p50;
    double scale = x->dtype == DTYPE_F64 ? 0x1p600 : 0x1p90;
    Value *first = ir_abs(b, x);
    Value *second = ir_abs(b, y);
    Value *larger = ir_max(b, first, second);
    Value *is_huge = above(b, larger, limit);
    Value *is_tiny = below(b, larger, 1 / limit);
    Value *one = number_like(b, x, 1);
    Value *into = number_if(b, is_huge, 1 / scale, number_if(b, is_tiny, scale, one));
    Value *back = number_if(b, is_huge, scale, number_if(b, is_tiny, 1 / scale, one));
    Value *total = square(b, ir_mul(b, first, into));
    total = ir_add(b, total, square(b, ir_mul(b, second, into)));
    Value *length = ir_mul(b, ir_sqrt(b, total), back);
    length = number_if(b, equals(b, first, INFINITY), INFINITY, length);
    return number_if(b, equals(b, second, INFINITY), INFINITY, length);
}

static Value *hyperbolic_cosine(Builder *b, Value *x)
{
    Value *root = ir_exp(b, times(b, ir_abs(b, x), 0.5));
    Value *half = ir_mul(b, times(b, root, 0.5), root);
    return ir_add(b, half, times(b, reciprocal(b, half), 0.25));
}

static Value *hyperbolic_sine(Builder *b, Value *x)
{
    Value *cosine = hyperbolic_cosine(b, x);
    return ir_mul(b, ir_tanh(b, x), cosine);
}

/* Past 2^28 the root equals x in any of our types, and its square might overflow. */
static Value *log_of_sum_with_root(Builder *b, Value *x, Value *sum_less_one)
{
    Value *moderate = ir_log1p(b, sum_less_one);
    Value *large = plus(b, ir_log(b, x), M_LN2);
    return ir_select(b, above(b, x, 0x1p28), large, moderate);
}

static Value *area_sine(Builder *b, Value *x)
{
    Value *size = ir_abs(b, x);
    Value *squared = square(b, x);
    Value *excess = ir_div(b, squared, plus(b, ir_sqrt(b, plus(b, squared, 1)), 1));
    return copy_sign(b, log_of_sum_with_root(b, size, ir_add(b, size, excess)), x);
}

static Value *area_cosine(Builder *b, Value *x)
{
    Value *gap = plus(b, x, -1);
    Value *root = ir_sqrt(b, gap);
    root = ir_mul(b, root, ir_sqrt(b, plus(b, x, 1)));
    return log_of_sum_with_root(b, x, ir_add(b, gap, root));
}

static Value *area_tangent(Builder *b, Value *x)
{
    Value *rising = ir_log1p(b, x);
    return times(b, ir_sub(b, rising, ir_log1p(b, ir_neg(b, x))), 0.5);
}

static Value *log_add_in_base(Builder *b, Value *x, Value *y, double log_of_base)
{
    Value *gap = ir_abs(b, ir_sub(b, x, y));
    gap = number_if(b, ir_eq(b, x, y), 0, gap); /* equal infinities */
    Value *excess = ir_log1p(b, ir_exp(b, times(b, gap, -log_of_base)));
    excess = times(b, excess, 1 / log_of_base);
    return ir_add(b, ir_max(b, x, y), excess);
}

Value *log_add_exp(Builder *b, Value *x, Value *y)
{
    return log_add_in_base(b, x, y, 1);
}

static Value *log_add_exp2(Builder *b, Value *x, Value *y)
{
    return log_add_in_base(b, x, y, M_LN2);
}

/* Zero times any logarithm is zero, unless its argument y is NaN. */
static Value *times_logarithm(Builder *b, Value *x, Value *y, Value *logarithm)
{
    Value *product = ir_mul(b, x, logarithm);
    product = number_if(b, equals(b, x, 0), 0, product);
    return ir_select(b, is_nan(b, y), y, product);
}

Value *x_log_y(Builder *b, Value *x, Value *y)
{
    return times_logarithm(b, x, y, ir_log(b, y));
}

static Value *x_log1p_y(Builder *b, Value *x, Value *y)
{
    return times_logarithm(b, x, y, ir_log1p(b, y));
}

static Value *logit(Builder *b, Call *call, Value *const *operands)
{
    Value *x = operands[0];
    double eps = arg_float_or(call, "eps", -1);
    if (eps >= 0) {
        Value *lowered = at_most(b, x, 1 - eps);
        x = number_if(b, below(b, x, eps), eps, lowered);
    }
    return ir_log(b, ir_div(b, x, subtract_from(b, 1, x)));
}

static const Operator rows[] = {
    FUNCTION("exp", ir_exp),
    FUNCTION("exp2", power_of_two),
    FUNCTION("special_exp2", power_of_two),
    FUNCTION("expm1", ir_expm1),
    FUNCTION("special_expm1", ir_expm1),
    FUNCTION("log", ir_log),
    FUNCTION("log2", binary_log),
    FUNCTION("log10", decimal_log),
    FUNCTION("log1p", ir_log1p),
    FUNCTION("special_log1p", ir_log1p),
    FUNCTION("sin", ir_sin),
    FUNCTION("cos", ir_cos),
    FUNCTION("tan", tangent),
    FUNCTION("sinc", cardinal_sine),
    FUNCTION("special_sinc", cardinal_sine),
    FUNCTION("asin", arc_sine),
    FUNCTION("arcsin", arc_sine),
    FUNCTION("acos", arc_cosine),
    FUNCTION("arccos", arc_cosine),
    FUNCTION("atan", ir_atan),
    FUNCTION("arctan", ir_atan),
    FUNCTION("angle", real_angle),
    FUNCTION("sinh", hyperbolic_sine),
    FUNCTION("cosh", hyperbolic_cosine),
    FUNCTION("tanh", ir_tanh),
    FUNCTION("asinh", area_sine),
    FUNCTION("arcsinh", area_sine),
    FUNCTION("acosh", area_cosine),
    FUNCTION("arccosh", area_cosine),
    FUNCTION("atanh", area_tangent),
    FUNCTION("arctanh", area_tangent),
    BINARY("atan2", PROMOTE_TO_FLOAT, arc_tangent),
    BINARY("arctan2", PROMOTE_TO_FLOAT, arc_tangent),
    BINARY("hypot", PROMOTE_TO_FLOAT, hypotenuse),
    BINARY("logaddexp", PROMOTE_TO_FLOAT, log_add_exp),
    BINARY("logaddexp2", PROMOTE_TO_FLOAT, log_add_exp2),
    BINARY("xlogy", PROMOTE_TO_FLOAT, x_log_y),
    BINARY("special_xlogy", PROMOTE_TO_FLOAT, x_log_y),
    BINARY("special_xlog1py", PROMOTE_TO_FLOAT, x_log1p_y),
    FORMULA("logit", PROMOTE_TO_FLOAT, logit, "self"),
    FORMULA("special_logit", PROMOTE_TO_FLOAT, logit, "self"),
};
OPERATOR_GROUP(transcendental, rows);
