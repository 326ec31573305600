/* Exponentials, logarithms and powers. */

#define EXP_HIGHEST BY_TYPE(89.0F, 710.0)
/* Far enough down that the result is 0 without being a denormal first, which is slow on x86. */
#define EXP_LOWEST BY_TYPE(-110.0F, -760.0)
#define NEGLIGIBLE ((Real)0.25 / (Real)IMPLICIT_BIT)

/* The argument is n ln 2 + rest. The low bits of `biased` are n plus a bias. */
typedef struct {
    Real n, rest;
    Word biased;
} TYPED(Octaves);

MATH_INLINE TYPED(Octaves) TYPED(split_with_bias)(Real x, Real bias)
{
    Real rounder = ROUNDER + bias;
    Real rounded = TYPED(fused)(x, (Real)1.4426950408889634, rounder);
    Real n = rounded - rounder;
    Real rest = TYPED(subtract_multiple)(x, n, TERMS(TYPED(ln2_parts)));
    return (TYPED(Octaves)){n, rest, TYPED(bits)(rounded)};
}

MATH_INLINE TYPED(Octaves) TYPED(split_octaves)(Real x)
{
    return TYPED(split_with_bias)(x, 2 * EXPONENT_BIAS);
}

MATH_INLINE Real TYPED(exp_of_rest)(Real rest)
{
    return TYPED(fused)(TYPED(polynomial)(rest, TERMS(TYPED(exp_terms))), rest, 1);
}

/* 2^n may not be a normal number, but its two halves are. */
MATH_INLINE Real TYPED(exp_of_octaves)(TYPED(Octaves) x)
{
    Real y = TYPED(exp_of_rest)(x.rest);
#ifdef INGOT_WIDENED
    if (TYPED(has_scale)())
        return TYPED(scale)(y, x.n);
#endif
    Word half = x.biased >> 1 << FRACTION_BITS;
    return y * TYPED(from_bits)(half) * TYPED(from_bits)((x.biased << FRACTION_BITS) - half);
}

MATH_ENTRY Real TYPED(ingot_exp)(Real x)
{
    return TYPED(exp_of_octaves)(TYPED(split_octaves)(TYPED(clamp)(x, EXP_LOWEST, EXP_HIGHEST)));
}

/* At the ends of its range the bits of 2^n are those of 0 and of infinity. */
MATH_ENTRY Real TYPED(ingot_quick_exp)(Real x)
{
    Real held = TYPED(at_least)(x, BY_TYPE(-88.0F, -709.0));
    TYPED(Octaves) split = TYPED(split_with_bias)(held, EXPONENT_BIAS);
    return TYPED(exp_of_rest)(split.rest) * TYPED(from_bits)(split.biased << FRACTION_BITS);
}

/* 2^n (e^rest - 1) + 2^n - 1, halved on the way so that 2^n cannot overflow. */
MATH_ENTRY Real TYPED(ingot_expm1)(Real x)
{
    TYPED(Octaves) split = TYPED(split_octaves)(TYPED(clamp)(x, -40, EXP_HIGHEST));
    Real rest = split.rest;
    Real rise = TYPED(fused)(TYPED(polynomial)(rest, TERMS(TYPED(expm1_terms))), rest * rest, rest);
    Real half_power = TYPED(from_bits)((split.biased - EXPONENT_BIAS - 1) << FRACTION_BITS);
    Real y = 2 * TYPED(fused)(half_power, rise, half_power - (Real)0.5);
    return TYPED(choose)(TYPED(magnitude)(x) < NEGLIGIBLE, x, y);
}

/* A positive x is 2^exponent (1 + fraction), where 1 + fraction is within sqrt(2) of 1. */
typedef struct {
    Real exponent, fraction;
} TYPED(Scientific);

MATH_INLINE TYPED(Scientific) TYPED(to_scientific)(Real x)
{
    bool is_denormal = x < TYPED(from_bits)(IMPLICIT_BIT);
    Word lowest = TYPED(bits)((Real)0.7071067811865476);
    Word bits = TYPED(bits)(x * TYPED(choose)(is_denormal, (Real)IMPLICIT_BIT, 1));
    bits += TYPED(bits)(1) - lowest;
    Real biased = TYPED(from_bits)(TYPED(bits)(ROUNDER) + (bits >> FRACTION_BITS));
    Real bias = TYPED(choose)(is_denormal, ROUNDER + EXPONENT_BIAS + FRACTION_BITS,
                              ROUNDER + EXPONENT_BIAS);
    Real mantissa = TYPED(from_bits)((bits & (IMPLICIT_BIT - 1)) + lowest);
    return (TYPED(Scientific)){biased - bias, mantissa - 1};
}

/* ln(x) + small. With s = f / (2 + f), ln(1 + f) = 2 atanh(s), and 2 s = f - s f. */
MATH_INLINE Real TYPED(log_plus)(Real x, Real small)
{
    TYPED(Scientific) split = TYPED(to_scientific)(x);
    Real f = split.fraction;
    Real s = f / (2 + f);
    Real z = s * s;
    Real bend = TYPED(fused)(z, TYPED(polynomial)(z, TERMS(TYPED(log_terms))), -f);
    Real low = TYPED(fused)(s, bend, TYPED(fused)(split.exponent, TYPED(ln2_parts)[1], small));
    Real y = TYPED(fused)(split.exponent, TYPED(ln2_parts)[0], f + low);
    y = TYPED(choose)(x > 0, y, TYPED(choose)(x == 0, -REAL_INFINITY, REAL_NAN));
    return TYPED(choose)(x == REAL_INFINITY, x, y);
}

Real TYPED(ingot_log)(Real x)
{
    return TYPED(log_plus)(x, 0);
}

Real TYPED(ingot_log1p)(Real x)
{
    Real sum = 1 + x;
    Real y = TYPED(log_plus)(sum, (x - (sum - 1)) / sum);
    return TYPED(choose)(TYPED(magnitude)(x) < NEGLIGIBLE, x, y);
}

/* A number in twice the precision. */
typedef struct {
    Real high, low;
} TYPED(Pair);

/* For x.high = 0, or else no smaller than y. */
MATH_INLINE TYPED(Pair) TYPED(pair_add)(TYPED(Pair) x, Real y)
{
    Real sum = x.high + y;
    return (TYPED(Pair)){sum, x.low + (x.high - sum + y)};
}

MATH_INLINE TYPED(Pair) TYPED(pair_multiply)(TYPED(Pair) x, TYPED(Pair) y)
{
    Real product = x.high * y.high;
    Real low = TYPED(fused)(x.low, y.high, TYPED(product_error)(x.high, y.high, product));
    return (TYPED(Pair)){product, TYPED(fused)(x.high, y.low, low)};
}

/* A power multiplies the error of its logarithm, so the series starts in pairs. */
MATH_INLINE TYPED(Pair) TYPED(pair_log)(Real x)
{
    TYPED(Scientific) split = TYPED(to_scientific)(x);
    Real f = split.fraction;
    TYPED(Pair) divisor = TYPED(pair_add)((TYPED(Pair)){2, 0}, f);
    Real inverse = 1 / divisor.high;
    TYPED(Pair) s = {f * inverse, 0};
    TYPED(Pair) back = TYPED(pair_multiply)(s, divisor);
    s.low = (f - back.high - back.low) * inverse;

    TYPED(Pair) square = TYPED(pair_multiply)(s, s);
    TYPED(Pair) series = {TYPED(two_thirds_parts)[0], TYPED(two_thirds_parts)[1]};
    series = TYPED(pair_add)(series,
                             square.high * TYPED(polynomial)(square.high, TERMS(TYPED(pow_terms))));
    series = TYPED(pair_multiply)(TYPED(pair_multiply)(square, s), series);

    TYPED(Pair)
    sum = {split.exponent * TYPED(ln2_parts)[0],
           TYPED(fused)(split.exponent, TYPED(ln2_parts)[1], 2 * s.low + series.low)};
    sum = TYPED(pair_add)(TYPED(pair_add)(sum, 2 * s.high), series.high);
    return TYPED(pair_add)((TYPED(Pair)){sum.high, 0}, sum.low);
}

/* For an x that is not negative. */
MATH_INLINE Real TYPED(positive_power)(Real x, Real y)
{
    TYPED(Pair) logarithm = TYPED(pair_log)(x);
    logarithm.high = TYPED(choose)(x < REAL_INFINITY, logarithm.high, x);
    logarithm.high = TYPED(choose)(x == 0, -REAL_INFINITY, logarithm.high);
    TYPED(Pair) exponent = TYPED(pair_multiply)(logarithm, (TYPED(Pair)){y, 0});
    Real held = TYPED(clamp)(exponent.high, EXP_LOWEST, EXP_HIGHEST);
    TYPED(Octaves) split = TYPED(split_octaves)(held);
    split.rest += TYPED(choose)(held == exponent.high, exponent.low, 0);
    return TYPED(exp_of_octaves)(split);
}

Real TYPED(ingot_pow)(Real x, Real y)
{
    Real size = TYPED(magnitude)(x);
    bool is_integer = TYPED(ingot_round)(y) == y;
    bool is_odd = is_integer & (TYPED(ingot_round)(y / 2) != y / 2);
    Real power = TYPED(positive_power)(size, y);
    power = TYPED(choose)((size == 1) & (y == y), 1, power);
    power = TYPED(choose)(is_odd, TYPED(with_sign)(power, x), power);
    power = TYPED(choose)((x < 0) & (size < REAL_INFINITY) & !is_integer, REAL_NAN, power);
    return TYPED(choose)((x == 1) | (y == 0), 1, power);
}

#undef EXP_HIGHEST
#undef EXP_LOWEST
