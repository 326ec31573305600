/* The transform for small cores, which fft.c includes. The input is copied to the output in
 * digit-reversed order, and passes of radix 4, 5, 3 and 2 then join ever longer transforms where
 * they lie. A pass keeps its twiddles in registers while it visits each block.
 *
 * The table holds that order, the twiddles of each pass, and half those that untangle reals. The
 * inverse is the same transform of the input read backwards, so only its order differs. */

#ifdef __GNUC__
#define PAIR_INLINE static inline __attribute__((always_inline))
#else
#define PAIR_INLINE static inline
#endif

typedef struct {
    float re, im;
} FftPair;

PAIR_INLINE FftPair pair_at(const float *at)
{
    return (FftPair){at[0], at[1]};
}

PAIR_INLINE void pair_put(float *at, FftPair x)
{
    at[0] = x.re;
    at[1] = x.im;
}

PAIR_INLINE FftPair pair_add(FftPair x, FftPair y)
{
    return (FftPair){x.re + y.re, x.im + y.im};
}

PAIR_INLINE FftPair pair_subtract(FftPair x, FftPair y)
{
    return (FftPair){x.re - y.re, x.im - y.im};
}

PAIR_INLINE FftPair pair_multiply(FftPair x, FftPair y)
{
    return (FftPair){x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

PAIR_INLINE FftPair pair_scale(FftPair x, float scale)
{
    return (FftPair){x.re * scale, x.im * scale};
}

/* Stores x - iy and x + iy. */
PAIR_INLINE void pair_put_turned(float *minus, float *plus, FftPair x, FftPair y)
{
    pair_put(minus, (FftPair){x.re + y.im, x.im - y.re});
    pair_put(plus, (FftPair){x.re - y.im, x.im + y.re});
}

/* Each of these takes the butterflies from `at` to `end` that share the twiddles `w`. The inputs of
 * one are `step` numbers apart. */
PAIR_INLINE void fft_join_2(float *at, const float *end, intptr_t step, const float *w)
{
    FftPair w1 = pair_at(w);
    for (; at < end; at += 2 * step) {
        FftPair a = pair_at(at);
        FftPair b = pair_multiply(pair_at(at + step), w1);
        pair_put(at, pair_add(a, b));
        pair_put(at + step, pair_subtract(a, b));
    }
}

PAIR_INLINE void fft_join_3(float *at, const float *end, intptr_t step, const float *w)
{
    FftPair w1 = pair_at(w);
    FftPair w2 = pair_at(w + 2);
    for (; at < end; at += 3 * step) {
        FftPair a = pair_at(at);
        FftPair b = pair_multiply(pair_at(at + step), w1);
        FftPair c = pair_multiply(pair_at(at + 2 * step), w2);
        FftPair sum = pair_add(b, c);
        pair_put(at, pair_add(a, sum));
        pair_put_turned(at + step, at + 2 * step, pair_subtract(a, pair_scale(sum, 0.5F)),
                        pair_scale(pair_subtract(b, c), 0.866025404F));
    }
}

PAIR_INLINE void fft_put_4(float *at, intptr_t step, FftPair a, FftPair b, FftPair c, FftPair d)
{
    FftPair even = pair_add(a, c);
    FftPair odd = pair_add(b, d);
    pair_put(at, pair_add(even, odd));
    pair_put(at + 2 * step, pair_subtract(even, odd));
    pair_put_turned(at + step, at + 3 * step, pair_subtract(a, c), pair_subtract(b, d));
}

PAIR_INLINE void fft_join_4(float *at, const float *end, intptr_t step, const float *w)
{
    FftPair w1 = pair_at(w);
    FftPair w2 = pair_at(w + 2);
    FftPair w3 = pair_at(w + 4);
    for (; at < end; at += 4 * step)
        fft_put_4(at, step, pair_at(at), pair_multiply(pair_at(at + step), w1),
                  pair_multiply(pair_at(at + 2 * step), w2),
                  pair_multiply(pair_at(at + 3 * step), w3));
}

PAIR_INLINE void fft_join_5(float *at, const float *end, intptr_t step, const float *w)
{
    const float cos1 = 0.309016994F;
    const float cos2 = -0.809016994F;
    const float sin1 = 0.951056516F;
    const float sin2 = 0.587785252F;
    for (; at < end; at += 5 * step) {
        FftPair a = pair_at(at);
        FftPair b = pair_multiply(pair_at(at + step), pair_at(w));
        FftPair c = pair_multiply(pair_at(at + 2 * step), pair_at(w + 2));
        FftPair d = pair_multiply(pair_at(at + 3 * step), pair_at(w + 4));
        FftPair e = pair_multiply(pair_at(at + 4 * step), pair_at(w + 6));
        FftPair outer = pair_add(b, e);
        FftPair inner = pair_add(c, d);
        FftPair outer_gap = pair_subtract(b, e);
        FftPair inner_gap = pair_subtract(c, d);
        pair_put(at, pair_add(a, pair_add(outer, inner)));
        pair_put_turned(at + step, at + 4 * step,
                        pair_add(a, pair_add(pair_scale(outer, cos1), pair_scale(inner, cos2))),
                        pair_add(pair_scale(outer_gap, sin1), pair_scale(inner_gap, sin2)));
        pair_put_turned(at + 2 * step, at + 3 * step,
                        pair_add(a, pair_add(pair_scale(outer, cos2), pair_scale(inner, cos1))),
                        pair_subtract(pair_scale(outer_gap, sin2), pair_scale(inner_gap, sin1)));
    }
}

/* As fft_untangle. */
static void fft_untangle_in_place(float *z, const float *twiddles, intptr_t pairs)
{
    float *high = z + 2 * pairs;
    pair_put(high, pair_at(z));
    for (float *low = z; low <= high; low += 2, high -= 2, twiddles += 2) {
        FftPair x = pair_at(low);
        FftPair y = pair_at(high);
        FftPair even = pair_scale((FftPair){x.re + y.re, x.im - y.im}, 0.5F);
        FftPair odd = pair_multiply((FftPair){x.im + y.im, y.re - x.re}, pair_at(twiddles));
        pair_put(high, (FftPair){even.re - odd.re, odd.im - even.im});
        pair_put(low, pair_add(even, odd));
    }
}

/* A first pass of radix 4 has no twiddles, and is done as the input is copied. */
static intptr_t fft_copied_radix(intptr_t pairs, int32_t kind)
{
    return pairs % 4 == 0 && kind != FFT_INVERSE ? 4 : 1;
}

void ingot_fft_in_place_f32(float *out, const float *in, const float *table, float *work,
                            intptr_t n, int32_t kind)
{
    (void)work;
    intptr_t pairs = kind == FFT_REAL ? n / 2 : n;
    intptr_t length = fft_copied_radix(pairs, kind);
    intptr_t quarter = pairs / 2;
    float *end = out + 2 * pairs;
    for (float *at = out; at < end && length == 1; at += 2)
        pair_put(at, pair_at(in + (int32_t)*table++));
    for (float *at = out; at < end && length == 4; at += 8) {
        const float *from = in + (int32_t)*table++;
        fft_put_4(at, 2, pair_at(from), pair_at(from + quarter), pair_at(from + 2 * quarter),
                  pair_at(from + 3 * quarter));
    }
    while (length < pairs) {
        int radix = fft_radix(pairs / length);
        intptr_t step = 2 * length;
        for (float *at = out; at < out + step && radix == 4; at += 2, table += 6)
            fft_join_4(at, end, step, table);
        for (float *at = out; at < out + step && radix != 4; at += 2, table += 2 * (radix - 1)) {
            if (radix == 2)
                fft_join_2(at, end, step, table);
            else if (radix == 3)
                fft_join_3(at, end, step, table);
            else
                fft_join_5(at, end, step, table);
        }
        length *= radix;
    }
    if (kind == FFT_REAL)
        fft_untangle_in_place(out, table, pairs);
}

intptr_t ingot_fft_in_place_table_count(intptr_t n, int32_t kind)
{
    enum { LONGEST = 1 << 22 }; /* the order is held in floats */
    intptr_t pairs = kind == FFT_REAL ? n / 2 : n;
    if (n < 2 || n > LONGEST || (kind == FFT_REAL && n % 2 == 1) || !fft_factors_up_to(pairs, 5))
        return 0;
    intptr_t copied = fft_copied_radix(pairs, kind);
    return pairs / copied + 2 * (pairs - copied) + (kind == FFT_REAL ? 2 * (pairs / 2 + 1) : 0);
}

static float *fft_put_root(float *table, intptr_t k, intptr_t n, double scale)
{
    pair_put(table, (FftPair){(float)(scale * fft_cosine(k, n)), (float)(-scale * fft_sine(k, n))});
    return table + 2;
}

void ingot_fft_in_place_prepare_f32(float *table, intptr_t n, int32_t kind)
{
    intptr_t pairs = kind == FFT_REAL ? n / 2 : n;
    intptr_t copied = fft_copied_radix(pairs, kind);
    for (intptr_t place = 0; place < pairs / copied; place++) {
        intptr_t source = 0;
        for (intptr_t digits = place, rest = pairs / copied; rest > 1;) {
            int radix = fft_radix(rest);
            source = source * radix + digits % radix;
            digits /= radix;
            rest /= radix;
        }
        *table++ = (float)(2 * (kind == FFT_INVERSE ? (pairs - source) % pairs : source));
    }
    for (intptr_t length = copied; length < pairs;) {
        int radix = fft_radix(pairs / length);
        for (intptr_t k = 0; k < length; k++)
            for (int power = 1; power < radix; power++)
                table = fft_put_root(table, k * power, length * radix, 1);
        length *= radix;
    }
    for (intptr_t k = 0; kind == FFT_REAL && k <= pairs / 2; k++)
        table = fft_put_root(table, k, n, 0.5);
}
