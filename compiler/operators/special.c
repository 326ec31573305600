/* The error, gamma and Bessel functions. Those that lose digits on the way work in float64. */
#include "operators/pointwise.h"

/* Recurrences move an argument up by this much, to where the asymptotic series are accurate. */
enum { SHIFT = 12 };

/* B(2), B(4), ... */
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6};
enum { TERMS = COUNT_OF(bernoulli) };

/* 1 - erf(x) cancels in the tail, where Laplace's continued fraction converges quickly. */
static Value *complementary_error(Builder *b, Value *x)
{
    bool is_double = x->dtype == DTYPE_F64;
    Value *bounded = at_most(b, x, 30);
    Value *squared = square(b, bounded);
    Value *base = plus(b, times(b, squared, 2), 1);
    int depth = is_double ? 24 : 10;
    Value *fraction = plus(b, base, 4 * depth);
    for (int k = depth; k > 0; k--) {
        Value *rest = ir_div(b, number_like(b, x, (2.0 * k - 1) * 2 * k), fraction);
        fraction = ir_sub(b, plus(b, base, 4 * (k - 1)), rest);
    }
    Value *decay = ir_exp(b, ir_neg(b, squared));
    Value *tail = ir_div(b, ir_mul(b, times(b, bounded, M_2_SQRTPI), decay), fraction);
    Value *body = subtract_from(b, 1, ir_erf(b, x));
    return ir_select(b, above(b, x, is_double ? 2.25 : 1.5), tail, body);
}

static Value *normal_distribution(Builder *b, Value *x)
{
    return times(b, complementary_error(b, times(b, x, -M_SQRT1_2)), 0.5);
}

/* Winitzki's estimate, which is within 0.2%, refined by Halley's method. */
static Value *inverse_error(Builder *b, Value *input)
{
    const double a = 0.147;
    Value *y = ir_abs(b, ir_cast(b, input, DTYPE_F64));
    Value *logarithm = ir_log1p(b, ir_neg(b, square(b, y)));
    Value *centre = plus(b, times(b, logarithm, 0.5), 2 / (M_PI * a));
    Value *spread = times(b, logarithm, -1 / a);
    Value *root = ir_sqrt(b, ir_add(b, square(b, centre), spread));
    Value *x = ir_sqrt(b, ir_sub(b, root, centre));
    for (int i = 0; i < 3; i++) {
        Value *error = ir_sub(b, ir_erf(b, x), y);
        Value *slope = times(b, ir_exp(b, ir_neg(b, square(b, x))), M_2_SQRTPI);
        x = ir_sub(b, x, ir_div(b, error, ir_add(b, slope, ir_mul(b, x, error))));
    }
    x = number_if(b, equals(b, y, 1), INFINITY, x);
    return copy_sign(b, ir_cast(b, x, input->dtype), input);
}

/* The mean of exp(|x| (cos t - 1)) over half a turn. The midpoint rule converges geometrically on
 * it, until the peak grows too narrow, and from there the asymptotic series is exact. */
static Value *scaled_bessel_i0(Builder *b, Value *x)
{
    enum { POINTS = 64, NARROW = 200 };
    static const double series[] = {
        2401245.0 / 4194304, 59535.0 / 262144, 3675.0 / 32768, 75.0 / 1024, 9.0 / 128, 1.0 / 8, 1};
    uint32_t last = axis_bit(x->shape.rank);
    Value *size = ir_abs(b, x);
    Value *point = plus(b, ir_cast(b, count_up(b, ir_size(b, POINTS)), x->dtype), 0.5);
    Value *drop = times(b, square(b, ir_sin(b, times(b, point, M_PI / 2 / POINTS))), -2);
    Value *samples = ir_exp(b, ir_mul(b, ir_unsqueeze(b, size, x->shape.rank), drop));
    Value *integral = ir_drop_axes(b, mean_over(b, samples, last), last);
    Value *far = polynomial(b, reciprocal(b, size), COUNT_OF(series), series);
    far = ir_div(b, far, ir_sqrt(b, times(b, size, 2 * M_PI)));
    return ir_select(b, above(b, size, NARROW), far, integral);
}

Value *bessel_i0(Builder *b, Value *x)
{
    Value *growth = ir_exp(b, ir_abs(b, x));
    return ir_mul(b, growth, scaled_bessel_i0(b, x));
}

/* The sum over k >= 1 of B(2k) * (2k + order - 1)! / (2k)! / z^(2k + order). With an order of -1
 * it is the tail of Stirling's series, and with higher ones that of its derivatives. */
static Value *stirling_tail(Builder *b, Value *z, int order)
{
    double coefficients[TERMS];
    for (int k = 1; k <= TERMS; k++)
        coefficients[TERMS - k] = bernoulli[k - 1] * tgamma(2 * k + order) / tgamma(2 * k + 1);
    Value *inverse = reciprocal(b, z);
    Value *series = polynomial(b, square(b, inverse), TERMS, coefficients);
    return ir_mul(b, series, power_of(b, inverse, 2 + order));
}

/* pi * x less a multiple of pi, reduced before it is rounded. */
static Value *reduced_angle(Builder *b, Value *x)
{
    return times(b, ir_sub(b, x, ir_round(b, x)), M_PI);
}

static Value *reflected(Builder *b, Value *x)
{
    Value *mirror = subtract_from(b, 1, x);
    return ir_select(b, below(b, x, 0), mirror, x);
}

static Value *log_gamma(Builder *b, Value *input)
{
    Value *x = ir_cast(b, input, DTYPE_F64);
    Value *z = reflected(b, x);
    Value *shifted = plus(b, z, SHIFT);
    /* Each factor is divided by the shifted argument, so that the product cannot overflow. */
    Value *inverse = reciprocal(b, shifted);
    Value *factors = ir_mul(b, z, inverse);
    for (int k = 1; k < SHIFT; k++)
        factors = ir_mul(b, factors, ir_mul(b, plus(b, z, k), inverse));
    Value *y = ir_log(b, shifted);
    y = plus(b, ir_sub(b, ir_mul(b, y, plus(b, z, -0.5)), shifted), 0.5 * log(2 * M_PI));
    y = ir_add(b, y, stirling_tail(b, shifted, -1));
    y = ir_sub(b, y, ir_log(b, factors));
    y = number_if(b, equals(b, ir_abs(b, plus(b, z, -1.5)), 0.5), 0, y);
    Value *sine = ir_abs(b, ir_sin(b, reduced_angle(b, x)));
    Value *mirrored = ir_sub(b, subtract_from(b, log(M_PI), ir_log(b, sine)), y);
    y = ir_select(b, below(b, x, 0), mirrored, y);
    return ir_cast(b, number_if(b, is_infinite(b, x), INFINITY, y), input->dtype);
}

static Value *multivariate_log_gamma(Builder *b, Call *call, Value *const *x)
{
    int64_t p;
    arg_ints_from(call, "p", 1, 0, 1, &p);
    uint32_t last = axis_bit(x[0]->shape.rank);
    Value *steps = times(b, ir_cast(b, count_up(b, ir_size(b, p)), x[0]->dtype), -0.5);
    Value *terms = log_gamma(b, ir_add(b, ir_unsqueeze(b, x[0], x[0]->shape.rank), steps));
    double constant = (double)p * (double)(p - 1) * log(M_PI) / 4;
    return plus(b, ir_drop_axes(b, sum_over(b, terms, last), last), constant);
}

enum { HIGHEST_POLYGAMMA = 16 };

/* The derivative of pi * cot(pi * x) of some order, which is a polynomial in the cotangent. */
static Value *cotangent_derivative(Builder *b, Value *x, int order)
{
    double lowest_first[HIGHEST_POLYGAMMA + 3] = {0, M_PI};
    for (int i = 0; i < order; i++) {
        double before = 0;
        for (int k = 0; k <= i + 2; k++) {
            double own = lowest_first[k];
            lowest_first[k] = -M_PI * ((k + 1) * lowest_first[k + 1] + (k - 1) * before);
            before = own;
        }
    }
    double coefficients[HIGHEST_POLYGAMMA + 2];
    for (int k = 0; k <= order + 1; k++)
        coefficients[k] = lowest_first[order + 1 - k];
    Value *angle = reduced_angle(b, x);
    Value *cosine = ir_cos(b, angle);
    return polynomial(b, ir_div(b, cosine, ir_sin(b, angle)), order + 2, coefficients);
}

static Value *polygamma_of(Builder *b, Value *input, int order)
{
    Value *x = ir_cast(b, input, DTYPE_F64);
    Value *z = reflected(b, x);
    Value *shifted = plus(b, z, SHIFT);
    Value *powers = times(b, power_of(b, reciprocal(b, shifted), order + 1), 0.5);
    for (int k = 0; k < SHIFT; k++)
        powers = ir_add(b, powers, power_of(b, reciprocal(b, k ? plus(b, z, k) : z), order + 1));
    Value *y = order ? times(b, power_of(b, reciprocal(b, shifted), order), tgamma(order))
                     : ir_neg(b, ir_log(b, shifted));
    y = ir_add(b, y, times(b, powers, tgamma(order + 1)));
    y = ir_add(b, y, stirling_tail(b, shifted, order));
    Value *mirrored = ir_neg(b, ir_add(b, y, cotangent_derivative(b, x, order)));
    if (order == 0)
        mirrored = number_if(b, ir_eq(b, x, ir_round(b, x)), NAN, mirrored);
    y = order % 2 ? y : ir_neg(b, y);
    return ir_cast(b, ir_select(b, below(b, x, 0), mirrored, y), input->dtype);
}

static Value *digamma(Builder *b, Value *x)
{
    return polygamma_of(b, x, 0);
}

static Value *polygamma(Builder *b, Call *call, Value *const *x)
{
    int64_t order = arg_int(call, "n");
    if (order < 0 || order > HIGHEST_POLYGAMMA)
        fail(b->context, "`n` is %lld, but must be from 0 to %d", (long long)order,
             HIGHEST_POLYGAMMA);
    return polygamma_of(b, x[0], (int)order);
}

static const Operator rows[] = {
    FUNCTION("erf", ir_erf),
    FUNCTION("special_erf", ir_erf),
    FUNCTION("erfc", complementary_error),
    FUNCTION("special_erfc", complementary_error),
    FUNCTION("erfinv", inverse_error),
    FUNCTION("special_erfinv", inverse_error),
    FUNCTION("special_ndtr", normal_distribution),
    FUNCTION("i0", bessel_i0),
    FUNCTION("special_i0", bessel_i0),
    FUNCTION("special_i0e", scaled_bessel_i0),
    FUNCTION("lgamma", log_gamma),
    FUNCTION("special_gammaln", log_gamma),
    FUNCTION("digamma", digamma),
    FUNCTION("special_digamma", digamma),
    FUNCTION("special_psi", digamma),
    FORMULA("mvlgamma", PROMOTE_TO_FLOAT, multivariate_log_gamma, "self"),
    FORMULA("polygamma", PROMOTE_TO_FLOAT, polygamma, "self"),
};
OPERATOR_GROUP(special, rows);
