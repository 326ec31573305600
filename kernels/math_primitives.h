/* What the elementary functions are made of, for the type that TYPED and BY_TYPE select. */

#define Real BY_TYPE(float, double)
#define Word BY_TYPE(uint32_t, uint64_t)
#define FRACTION_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
#define IMPLICIT_BIT ((Word)1 << FRACTION_BITS)
#define SIGN_BIT ((Word)1 << BY_TYPE(31, 63))
#define REAL_INFINITY TYPED(from_bits)(SIGN_BIT - IMPLICIT_BIT)
#define REAL_NAN TYPED(from_bits)(SIGN_BIT - IMPLICIT_BIT / 2)
/* Adding this to a small number rounds it, and leaves the integer in the low bits of the sum. */
#define ROUNDER ((Real)IMPLICIT_BIT * (Real)1.5)

#ifdef INGOT_WIDENED
/* compiler/codegen/llvm/widen.c puts the target's instructions in their place. */
__attribute__((const)) bool TYPED(has_fused)(void);
__attribute__((const)) bool TYPED(has_scale)(void);
__attribute__((const)) Real TYPED(fused)(Real x, Real y, Real z);
__attribute__((const)) Real TYPED(scale)(Real x, Real exponent);
__attribute__((const)) Real TYPED(choose)(bool condition, Real if_true, Real if_false);
__attribute__((const)) Real TYPED(at_most)(Real x, Real limit);
__attribute__((const)) Real TYPED(at_least)(Real x, Real limit);
__attribute__((const)) Real TYPED(unless_rare)(Real usual, bool is_rare, Real routine(Real, Real),
                                               Real x, Real y);
#else
/* Whether fused() rounds only once. */
static inline bool TYPED(has_fused)(void)
{
    return false;
}

static inline Real TYPED(fused)(Real x, Real y, Real z)
{
    return x * y + z;
}

static inline Real TYPED(choose)(bool condition, Real if_true, Real if_false)
{
    return condition ? if_true : if_false;
}

/* These two pass a NaN on. */
static inline Real TYPED(at_most)(Real x, Real limit)
{
    return limit < x ? limit : x;
}

static inline Real TYPED(at_least)(Real x, Real limit)
{
    return limit > x ? limit : x;
}

/* The routine must be safe for any arguments: if one lane is rare, all of them call it. */
static inline Real TYPED(unless_rare)(Real usual, bool is_rare, Real routine(Real, Real), Real x,
                                      Real y)
{
    return is_rare ? routine(x, y) : usual;
}
#endif

typedef union {
    Real real;
    Word word;
} TYPED(Pun);

MATH_INLINE Word TYPED(bits)(Real x)
{
    return (TYPED(Pun)){.real = x}.word;
}

MATH_INLINE Real TYPED(from_bits)(Word bits)
{
    return (TYPED(Pun)){.word = bits}.real;
}

MATH_INLINE Real TYPED(magnitude)(Real x)
{
    return TYPED(from_bits)(TYPED(bits)(x) & ~SIGN_BIT);
}

/* For a `size` that is not negative. */
MATH_INLINE Real TYPED(with_sign)(Real size, Real sign)
{
    return TYPED(from_bits)(TYPED(bits)(size) | (TYPED(bits)(sign) & SIGN_BIT));
}

MATH_INLINE Real TYPED(clamp)(Real x, Real low, Real high)
{
    return TYPED(at_most)(TYPED(at_least)(x, low), high);
}

MATH_INLINE Real TYPED(polynomial)(Real x, const Real *terms, int count)
{
    Real sum = terms[count - 1];
    MATH_UNROLLED
    for (int i = count - 2; i >= 0; i--)
        sum = TYPED(fused)(sum, x, terms[i]);
    return sum;
}

/* x less n times the sum of the parts. */
MATH_INLINE Real TYPED(subtract_multiple)(Real x, Real n, const Real *parts, int count)
{
    MATH_UNROLLED
    for (int i = 0; i < count; i++)
        x = TYPED(fused)(n, -parts[i], x);
    return x;
}

MATH_INLINE Real TYPED(upper_half)(Real x)
{
    return TYPED(from_bits)(TYPED(bits)(x) & ~(Word)0 << BY_TYPE(12, 27));
}

/* What rounding x * y to `product` lost. */
MATH_INLINE Real TYPED(product_error)(Real x, Real y, Real product)
{
    if (TYPED(has_fused)())
        return TYPED(fused)(x, y, -product);
    Real x_high = TYPED(upper_half)(x);
    Real y_high = TYPED(upper_half)(y);
    Real x_low = x - x_high;
    Real y_low = y - y_high;
    return x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low;
}
