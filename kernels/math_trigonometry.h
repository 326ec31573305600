/* The sine, cosine and arc tangent. */

/* sin(rest + quadrant pi/2), for a rest within pi/4 of 0. */
MATH_INLINE Real TYPED(sine_in_quadrant)(Real rest, Word quadrant)
{
    Real z = rest * rest;
    Real sine = TYPED(fused)(TYPED(polynomial)(z, TERMS(TYPED(sin_terms))), z * rest, rest);
    Real cosine = TYPED(fused)(TYPED(polynomial)(z, TERMS(TYPED(cos_terms))), z, 1);
    Real y = TYPED(choose)(quadrant & 1, cosine, sine);
    return TYPED(from_bits)(TYPED(bits)(y) ^ (quadrant >> 1 << BY_TYPE(31, 63)));
}

/* The 16 bits of 2/pi that follow the first `skipped` after the point, which may be negative. */
static uint32_t TYPED(two_over_pi_limb)(int skipped)
{
    if (skipped <= -16)
        return 0;
    int next = (skipped + 16) / 16;
    uint32_t both = next > 0 ? (uint32_t)two_over_pi_limbs[next - 1] << 16 : 0;
    return (both | two_over_pi_limbs[next]) >> (16 - (skipped + 16) % 16) & 0xffff;
}

/* sin(x + shift pi/2) for any x that is not negative. The integer mantissa is multiplied by just
 * those bits of 2/pi that decide the quadrant and the fraction of it. */
Real TYPED(ingot_sine_routine)(Real x, Real shift)
{
    enum { LIMBS = 11, FRACTION_LIMBS = 8 };
    if (!(x < REAL_INFINITY))
        return REAL_NAN;
    Word mantissa = (TYPED(bits)(x) & (IMPLICIT_BIT - 1)) | IMPLICIT_BIT;
    int exponent = (int)(TYPED(bits)(x) >> FRACTION_BITS) - EXPONENT_BIAS - FRACTION_BITS;
    uint32_t product[LIMBS];
    for (int i = 0; i < LIMBS; i++)
        product[i] = 0;
    for (int place = 0; mantissa != 0; place++, mantissa >>= 16) {
        uint32_t carry = 0;
        for (int i = LIMBS - 1; i >= place; i--) {
            carry += product[i - place] +
                     (uint32_t)(mantissa & 0xffff) * TYPED(two_over_pi_limb)(exponent - 2 + 16 * i);
            product[i - place] = carry & 0xffff;
            carry >>= 16;
        }
    }

    uint32_t quadrant = (product[0] + 0x2000) >> 14;
    Real rest = (Real)((int32_t)product[0] - (int32_t)(quadrant << 14));
    Real unit = 1;
    for (int i = 1; i < FRACTION_LIMBS; i++) {
        unit /= 65536;
        rest += (Real)product[i] * unit;
    }
    return TYPED(sine_in_quadrant)(rest * (TYPED(half_pi_parts)[0] / 0x4000),
                                   quadrant + (shift > 0));
}

MATH_INLINE Real TYPED(shifted_sine)(Real x, Word shift)
{
    Real rounded = TYPED(fused)(x, (Real)0.6366197723675814, ROUNDER);
    Real n = rounded - ROUNDER;
    Real rest = 0;
    Real limit = 0;
    if (TYPED(has_fused)()) {
        rest = TYPED(subtract_multiple)(x, n, TERMS(TYPED(half_pi_parts)));
        limit = BY_TYPE(0x1p18F, 0x1p40);
    } else {
        /* The products with the short parts must be exact. */
        rest = TYPED(subtract_multiple)(x, n, TERMS(TYPED(half_pi_short_parts)));
        limit = BY_TYPE(0x1p12F, 0x1p26);
    }
    Real y = TYPED(sine_in_quadrant)(rest, TYPED(bits)(rounded) + shift);
    return TYPED(unless_rare)(y, x > limit, TYPED(ingot_sine_routine), x, (Real)shift);
}

Real TYPED(ingot_sin)(Real x)
{
    Real y = TYPED(shifted_sine)(TYPED(magnitude)(x), 0);
    return TYPED(from_bits)(TYPED(bits)(y) ^ (TYPED(bits)(x) & SIGN_BIT));
}

Real TYPED(ingot_cos)(Real x)
{
    return TYPED(shifted_sine)(TYPED(magnitude)(x), 1);
}

Real TYPED(ingot_atan)(Real x)
{
    Real size = TYPED(magnitude)(x);
    Real t = TYPED(choose)(size > 1, 1 / size, size);
    Real z = t * t;
    Real y = TYPED(fused)(TYPED(polynomial)(z, TERMS(TYPED(atan_terms))), z * t, t);
    Real complement = TYPED(half_pi_parts)[0] - (y - TYPED(half_pi_parts)[1]);
    return TYPED(with_sign)(TYPED(choose)(size > 1, complement, y), x);
}
