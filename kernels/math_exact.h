/* The functions whose results are exact: rounding, the remainder and the square root. */

MATH_ENTRY Real TYPED(ingot_round)(Real x)
{
    Real size = TYPED(magnitude)(x);
    Real whole = (Real)IMPLICIT_BIT;
    Real lifted = size + whole;
    return TYPED(choose)(size < whole, TYPED(with_sign)(lifted - whole, x), x);
}

MATH_ENTRY Real TYPED(ingot_floor)(Real x)
{
    Real nearest = TYPED(ingot_round)(x);
    return nearest - TYPED(choose)(nearest > x, 1, 0);
}

Real TYPED(ingot_ceil)(Real x)
{
    return -TYPED(ingot_floor)(-x);
}

Real TYPED(ingot_trunc)(Real x)
{
    return TYPED(with_sign)(TYPED(ingot_floor)(TYPED(magnitude)(x)), x);
}

/* Long division, in which every subtraction is exact. */
Real TYPED(ingot_rem_routine)(Real x, Real y)
{
    Real rest = TYPED(magnitude)(x);
    Real divisor = TYPED(magnitude)(y);
    if (!(rest < REAL_INFINITY && divisor > 0))
        return REAL_NAN;
    Real multiple = divisor;
    while (multiple + multiple <= rest)
        multiple += multiple;
    while (rest >= divisor) {
        if (rest >= multiple)
            rest -= multiple;
        multiple /= 2;
    }
    return TYPED(with_sign)(rest, x);
}

Real TYPED(ingot_rem)(Real x, Real y)
{
    if (!TYPED(has_fused)())
        return TYPED(unless_rare)(0, true, TYPED(ingot_rem_routine), x, y);
    Real size = TYPED(magnitude)(x);
    Real divisor = TYPED(magnitude)(y);
    Real quotient = size / divisor;
    Real rest = TYPED(fused)(ROUNDER - (quotient + ROUNDER), divisor, size);
    rest = TYPED(magnitude)(TYPED(choose)(rest < 0, rest + divisor, rest));
    bool is_rare = !(quotient < (Real)IMPLICIT_BIT / 4) | (divisor == REAL_INFINITY);
    return TYPED(unless_rare)(TYPED(with_sign)(rest, x), is_rare, TYPED(ingot_rem_routine), x, y);
}

/* A bit at a time, for a target without the instruction. */
Real TYPED(ingot_sqrt_routine)(Real x, Real unused)
{
    (void)unused;
    if (!(x > 0 && x < REAL_INFINITY))
        return x < 0 ? REAL_NAN : x;
    int exponent = (int)(TYPED(bits)(x) >> FRACTION_BITS);
    Word rest = TYPED(bits)(x) & (IMPLICIT_BIT - 1);
    rest = exponent > 0 ? rest | IMPLICIT_BIT : rest << 1;
    for (; rest < IMPLICIT_BIT; rest <<= 1)
        exponent--;
    exponent += EXPONENT_BIAS;
    rest <<= 1 + exponent % 2;

    Word root = 0;
    for (Word bit = 2 * IMPLICIT_BIT; bit != 0; bit >>= 1, rest <<= 1) {
        if (2 * root + bit <= rest) {
            rest -= 2 * root + bit;
            root += bit;
        }
    }
    return TYPED(from_bits)(((Word)(exponent / 2 - 1) << FRACTION_BITS) + (root + 1) / 2);
}

Real TYPED(ingot_sqrt)(Real x)
{
    return TYPED(unless_rare)(0, true, TYPED(ingot_sqrt_routine), x, 0);
}

Real TYPED(ingot_wrap_routine)(Real x, Real unused)
{
    (void)unused;
    if (!(TYPED(magnitude)(x) < (Real)0x1p63))
        return x > 0 ? -1 : 0;
    return (Real)(int32_t)(uint32_t)(int64_t)x;
}

/* A number that fits an int32_t, and converts to the same low bits as x saturated to 64. */
Real TYPED(ingot_wrap)(Real x)
{
    return TYPED(unless_rare)(x, !(TYPED(magnitude)(x) < (Real)0x1p31), TYPED(ingot_wrap_routine),
                              x, 0);
}
