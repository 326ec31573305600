/* The fast Fourier transform in 32-bit integers, for cores without an FPU. The input is copied to
 * the output in digit-reversed order, and combined there in place. An even number of reals is
 * transformed as half as many pairs.
 *
 * Nothing is scaled on the way, since the caller leaves room for the growth. No product is wider
 * than 32 bits, which is all that a Cortex-M0+ has. */
#include "kernels/kernels.h"

#define FIXED_INLINE static inline __attribute__((always_inline))

enum { FIXED_INVERSE = 1, FIXED_REAL = 2 };

typedef struct {
    int32_t re, im;
} FixedPair;

/* (x * c + y * s) / 2^15, rounded. */
FIXED_INLINE int32_t fixed_blend(int32_t x, int32_t c, int32_t y, int32_t s)
{
    return (x >> 15) * c + (y >> 15) * s + (((x & 0x7fff) * c + (y & 0x7fff) * s + 0x4000) >> 15);
}

FIXED_INLINE FixedPair fixed_turn(FixedPair x, const int16_t *root)
{
    return (FixedPair){fixed_blend(x.re, root[0], x.im, -root[1]),
                       fixed_blend(x.re, root[1], x.im, root[0])};
}

FIXED_INLINE FixedPair fixed_add(FixedPair x, FixedPair y)
{
    return (FixedPair){x.re + y.re, x.im + y.im};
}

FIXED_INLINE FixedPair fixed_sub(FixedPair x, FixedPair y)
{
    return (FixedPair){x.re - y.re, x.im - y.im};
}

FIXED_INLINE FixedPair fixed_times_minus_i(FixedPair x)
{
    return (FixedPair){x.im, -x.re};
}

FIXED_INLINE void fixed_combine_4(FixedPair *x, intptr_t span, FixedPair b, FixedPair c,
                                  FixedPair d)
{
    FixedPair even = fixed_add(x[0], c), odd = fixed_add(b, d);
    FixedPair even_gap = fixed_sub(x[0], c), odd_gap = fixed_times_minus_i(fixed_sub(b, d));
    x[0] = fixed_add(even, odd);
    x[span] = fixed_add(even_gap, odd_gap);
    x[2 * span] = fixed_sub(even, odd);
    x[3 * span] = fixed_sub(even_gap, odd_gap);
}

/* A pass joins transforms of length `span`. Its roots are `step` numbers apart in `roots`. */
static void fixed_pass_4(FixedPair *first, FixedPair *end, intptr_t span, const int16_t *roots,
                         intptr_t step)
{
    for (FixedPair *x = first; x < end; x += 4 * span) {
        fixed_combine_4(x, span, x[span], x[2 * span], x[3 * span]);
        for (intptr_t j = 1, at = step; j < span; j++, at += step)
            fixed_combine_4(x + j, span, fixed_turn(x[j + span], roots + at),
                            fixed_turn(x[j + 2 * span], roots + 2 * at),
                            fixed_turn(x[j + 3 * span], roots + 3 * at));
    }
}

/* It comes first if at all, so it has nothing to turn. */
static void fixed_pass_2(FixedPair *first, FixedPair *end)
{
    for (FixedPair *x = first; x < end; x += 2) {
        FixedPair gap = fixed_sub(x[0], x[1]);
        x[0] = fixed_add(x[0], x[1]);
        x[1] = gap;
    }
}

/* Results k and radix - k share their cosine terms, and have opposite sine terms. */
static void fixed_combine_odd(FixedPair *x, intptr_t span, int radix, const int16_t *roots,
                              intptr_t at, intptr_t turn)
{
    FixedPair sums[INGOT_FIXED_FFT_LARGEST_RADIX / 2 + 1],
        gaps[INGOT_FIXED_FFT_LARGEST_RADIX / 2 + 1];
    FixedPair first = x[0];
    for (int j = 1; 2 * j < radix; j++) {
        FixedPair low = x[j * span], high = x[(radix - j) * span];
        if (at) {
            low = fixed_turn(low, roots + j * at);
            high = fixed_turn(high, roots + (radix - j) * at);
        }
        sums[j] = fixed_add(low, high);
        gaps[j] = fixed_sub(low, high);
        x[0] = fixed_add(x[0], sums[j]);
    }
    for (int k = 1; 2 * k < radix; k++) {
        FixedPair shared = first, opposite = {0, 0};
        for (int j = 1, power = k; 2 * j < radix; j++) {
            const int16_t *root = roots + power * turn;
            shared.re += fixed_blend(sums[j].re, root[0], 0, 0);
            shared.im += fixed_blend(sums[j].im, root[0], 0, 0);
            opposite.re -= fixed_blend(gaps[j].im, root[1], 0, 0);
            opposite.im += fixed_blend(gaps[j].re, root[1], 0, 0);
            power += power + k < radix ? k : k - radix;
        }
        x[k * span] = fixed_add(shared, opposite);
        x[(radix - k) * span] = fixed_sub(shared, opposite);
    }
}

/* From the transform of the reals as pairs to the first half of their own. */
static void fixed_untangle(FixedPair *x, intptr_t pairs, const int16_t *roots)
{
    x[pairs] = (FixedPair){x[0].re - x[0].im, 0};
    x[0] = (FixedPair){x[0].re + x[0].im, 0};
    for (FixedPair *low = x + 1, *high = x + pairs - 1; low <= high; low++, high--) {
        FixedPair even = {(low->re + high->re) >> 1, (low->im - high->im) >> 1};
        FixedPair odd = {(low->im + high->im) >> 1, (high->re - low->re) >> 1};
        roots += 2;
        odd = fixed_turn(odd, roots);
        *low = fixed_add(even, odd);
        *high = (FixedPair){even.re - odd.re, odd.im - even.im};
    }
}

/* An inverse transform is a forward one with the two parts exchanged before and after. */
static void fixed_exchange(FixedPair *first, FixedPair *end)
{
    for (FixedPair *x = first; x < end; x++)
        *x = (FixedPair){x->im, x->re};
}

void ingot_fft_i32(int32_t *out, const int32_t *in, const int16_t *table, void *work, intptr_t n,
                   int32_t kind)
{
    (void)work;
    intptr_t pairs = kind == FIXED_REAL ? n / 2 : n;
    const int16_t *roots = table, *order = roots + 2 * n, *passes = order + pairs;
    FixedPair *first = (FixedPair *)out, *end = first + pairs;
    for (intptr_t i = 0; i < pairs; i++)
        first[i] = (FixedPair){in[2 * order[i]], in[2 * order[i] + 1]};
    if (kind == FIXED_INVERSE)
        fixed_exchange(first, end);
    for (intptr_t span = 1; span < pairs; span *= passes[0], passes += 2) {
        int radix = passes[0];
        intptr_t step = passes[1];
        if (radix == 2)
            fixed_pass_2(first, end);
        else if (radix == 4)
            fixed_pass_4(first, end, span, roots, step);
        else
            for (FixedPair *x = first; x < end; x += radix * span)
                for (intptr_t j = 0; j < span; j++)
                    fixed_combine_odd(x + j, span, radix, roots, j * step, span * step);
    }
    if (kind == FIXED_INVERSE)
        fixed_exchange(first, end);
    if (kind == FIXED_REAL)
        fixed_untangle(first, pairs, roots);
}
