/* The transform for one type. fft.c includes this once for each. */

#define Lanes TYPED(FftLanes)
#define Complex TYPED(FftComplex)
#define Signal TYPED(FftSignal)

typedef Real Lanes FFT_VECTOR(Real);

#include "kernels/fft_butterflies.h"

/* Real and imaginary parts lie apart. Exchanging them turns a transform into its inverse. */
typedef struct {
    Real *re, *im;
} Signal;

FFT_INLINE Complex TYPED(fft_load)(const Real *re, const Real *im, intptr_t at)
{
    return (Complex){*(const Lanes *)(re + at), *(const Lanes *)(im + at)};
}

FFT_INLINE void TYPED(fft_store)(Signal to, intptr_t at, Complex x)
{
    *(Lanes *)(to.re + at) = x.re;
    *(Lanes *)(to.im + at) = x.im;
}

FFT_INLINE void TYPED(fft_run_narrow)(Signal to, Signal from, const Real *table, FftPass pass,
                                      int radix)
{
    intptr_t count = pass.twiddles;
    intptr_t place = 0;
    intptr_t in_group = 0;
    for (intptr_t at = 0; at < count; at += FFT_LANES) {
        Complex x[FFT_LARGEST_RADIX];
        for (int k = 0; k < radix; k++)
            x[k] = TYPED(fft_load)(from.re, from.im, k * count + at);
        TYPED(fft_butterfly)(x, radix, table);
        for (int k = 1; k < radix; k++) {
            const Real *twiddles = table + 2 * (radix + (k - 1) * count);
            x[k] = TYPED(fft_multiply)(x[k], TYPED(fft_load)(twiddles, twiddles + count, at));
        }
        for (int lane = 0; lane < FFT_LANES && at + lane < count; lane++) {
            for (int k = 0; k < radix; k++) {
                to.re[place + in_group + k * pass.stride] = FFT_LANE(x[k].re, lane);
                to.im[place + in_group + k * pass.stride] = FFT_LANE(x[k].im, lane);
            }
            in_group = in_group + 1 < pass.stride ? in_group + 1 : 0;
            place += in_group == 0 ? radix * pass.stride : 0;
        }
    }
}

/* The last vector of a group overlaps the one before it. */
FFT_INLINE void TYPED(fft_run_wide)(Signal to, Signal from, const Real *table, FftPass pass,
                                    int radix)
{
    intptr_t stride = pass.stride;
    for (intptr_t group = 0; group < pass.groups; group++) {
        for (intptr_t next = 0; next < stride; next += FFT_LANES) {
            intptr_t at = next + FFT_LANES <= stride ? next : stride - FFT_LANES;
            Complex x[FFT_LARGEST_RADIX];
            for (int k = 0; k < radix; k++)
                x[k] = TYPED(fft_load)(from.re, from.im, (k * pass.groups + group) * stride + at);
            TYPED(fft_butterfly)(x, radix, table);
            for (int k = 1; k < radix && group > 0; k++) {
                const Real *twiddle = table + 2 * (radix + (k - 1) * pass.groups) + group;
                x[k] = TYPED(fft_multiply)(
                    x[k], (Complex){(Lanes)twiddle[0], (Lanes)twiddle[pass.groups]});
            }
            for (int k = 0; k < radix; k++)
                TYPED(fft_store)(to, (group * radix + k) * stride + at, x[k]);
        }
    }
}

/* Leaves the result in buffers[0], which may have changed places with buffers[1]. Returns the end
 * of the passes' table. */
static const Real *TYPED(fft_run_passes)(Signal *buffers, const Real *table, intptr_t length)
{
    for (intptr_t stride = 1; stride < length;) {
        FftPass pass = fft_pass(length, stride);
        Signal from = buffers[0];
        Signal to = buffers[1];
        /* A constant radix keeps the butterfly in registers. */
        if (pass.is_narrow && pass.radix == 4)
            TYPED(fft_run_narrow)(to, from, table, pass, 4);
        else if (pass.is_narrow)
            TYPED(fft_run_narrow)(to, from, table, pass, pass.radix);
        else if (pass.radix == 4)
            TYPED(fft_run_wide)(to, from, table, pass, 4);
        else if (pass.radix == 2)
            TYPED(fft_run_wide)(to, from, table, pass, 2);
        else if (pass.radix == 3)
            TYPED(fft_run_wide)(to, from, table, pass, 3);
        else if (pass.radix == 5)
            TYPED(fft_run_wide)(to, from, table, pass, 5);
        else
            TYPED(fft_run_wide)(to, from, table, pass, pass.radix);
        buffers[0] = to;
        buffers[1] = from;
        table += pass.table_count;
        stride *= pass.radix;
    }
    return table;
}

static void TYPED(fft_exchange_parts)(Signal *x)
{
    *x = (Signal){x->im, x->re};
}

/* Multiplies x by `count` factors, and clears the rest of its `length`. */
static void TYPED(fft_weigh)(Signal x, const Real *factors, intptr_t count, intptr_t length)
{
    for (intptr_t at = 0; at < count; at += FFT_LANES)
        TYPED(fft_store)(x, at,
                         TYPED(fft_multiply)(TYPED(fft_load)(x.re, x.im, at),
                                             TYPED(fft_load)(factors, factors + count, at)));
    for (intptr_t at = count; at < length; at++)
        x.re[at] = x.im[at] = 0;
}

/* As fft_run_passes, for any length. */
static const Real *TYPED(fft_run_complex)(Signal *buffers, const Real *table, FftPlan plan)
{
    if (plan.length == plan.pairs)
        return TYPED(fft_run_passes)(buffers, table, plan.length);
    const Real *chirp = table + fft_pass_table_count(plan.length);
    const Real *spectrum = chirp + 2 * plan.pairs;
    TYPED(fft_weigh)(buffers[0], chirp, plan.pairs, plan.length);
    TYPED(fft_run_passes)(buffers, table, plan.length);
    TYPED(fft_weigh)(buffers[0], spectrum, plan.length, 0);
    TYPED(fft_exchange_parts)(buffers);
    TYPED(fft_run_passes)(buffers, table, plan.length);
    TYPED(fft_exchange_parts)(buffers);
    TYPED(fft_weigh)(buffers[0], chirp, plan.pairs, 0);
    return spectrum + 2 * plan.length;
}

/* z is the transform of the even samples plus i times that of the odd ones. Bins k and pairs - k
 * of z separate the two, and give the same bins of the result. */
static void TYPED(fft_untangle)(Real *out, Signal z, const Real *twiddles, intptr_t pairs)
{
    intptr_t count = pairs / 2 + 1;
    z.re[pairs] = z.re[0];
    z.im[pairs] = z.im[0];
    for (intptr_t at = 0; at < count; at += FFT_LANES) {
        Complex low = TYPED(fft_load)(z.re, z.im, at);
        Complex high = low;
        for (int lane = 0; lane < FFT_LANES; lane++) {
            FFT_LANE(high.re, lane) = z.re[pairs - at - lane];
            FFT_LANE(high.im, lane) = -z.im[pairs - at - lane];
        }
        TYPED(fft_untangle_bins)(&low, &high, TYPED(fft_load)(twiddles, twiddles + count, at));
        for (int lane = 0; lane < FFT_LANES && at + lane < count; lane++) {
            out[2 * (pairs - at - lane)] = FFT_LANE(high.re, lane);
            out[2 * (pairs - at - lane) + 1] = FFT_LANE(high.im, lane);
            out[2 * (at + lane)] = FFT_LANE(low.re, lane);
            out[2 * (at + lane) + 1] = FFT_LANE(low.im, lane);
        }
    }
}

static void TYPED(fft_divide_work)(Signal *buffers, Real *work, intptr_t length)
{
    intptr_t room = length + FFT_PADDING;
    work += FFT_PADDING;
    buffers[0] = (Signal){work, work + room};
    buffers[1] = (Signal){work + 2 * room, work + 3 * room};
}

void TYPED(ingot_fft)(Real *out, const Real *in, const Real *table, Real *work, intptr_t n,
                      int32_t kind)
{
    FftPlan plan = fft_plan(n, kind);
    Signal buffers[2];
    TYPED(fft_divide_work)(buffers, work, plan.length);
    bool has_pairs = kind != FFT_REAL || plan.is_halved;
    for (intptr_t i = 0; i < plan.pairs; i++) {
        buffers[0].re[i] = in[has_pairs ? 2 * i : i];
        buffers[0].im[i] = has_pairs ? in[2 * i + 1] : 0;
    }
    if (kind == FFT_INVERSE)
        TYPED(fft_exchange_parts)(buffers);
    table = TYPED(fft_run_complex)(buffers, table, plan);
    if (kind == FFT_INVERSE)
        TYPED(fft_exchange_parts)(buffers);

    if (plan.is_halved) {
        TYPED(fft_untangle)(out, buffers[0], table, plan.pairs);
        return;
    }
    for (intptr_t i = 0; i < (kind == FFT_REAL ? n / 2 + 1 : n); i++) {
        out[2 * i] = buffers[0].re[i];
        out[2 * i + 1] = buffers[0].im[i];
    }
    if (kind == FFT_REAL)
        out[1] = 0;
}

/* Entry i of `count` is exp(-2 pi i k/n) for k = step * (i / repeats). Returns the end. */
static Real *TYPED(fft_fill_roots)(Real *table, intptr_t count, intptr_t repeats, intptr_t step,
                                   intptr_t n)
{
    for (intptr_t i = 0; i < count; i++) {
        intptr_t k = step * (i / repeats);
        table[i] = (Real)fft_cosine(k, n);
        table[count + i] = (Real)-fft_sine(k, n);
    }
    return table + 2 * count;
}

/* The chirp is exp(-pi i k^2/pairs), and the spectrum is that of its conjugate, wrapped round. */
static Real *TYPED(fft_fill_chirp)(Real *chirp, const Real *table, Real *work, FftPlan plan)
{
    Signal buffers[2];
    TYPED(fft_divide_work)(buffers, work, plan.length);
    TYPED(fft_weigh)(buffers[0], chirp, 0, plan.length);
    intptr_t period = 2 * plan.pairs;
    for (intptr_t k = 0, square = 0; k < plan.pairs; square = (square + 2 * k + 1) % period, k++) {
        intptr_t opposite = k == 0 ? 0 : plan.length - k;
        chirp[k] = (Real)fft_cosine(square, period);
        chirp[plan.pairs + k] = (Real)-fft_sine(square, period);
        buffers[0].re[k] = buffers[0].re[opposite] = chirp[k];
        buffers[0].im[k] = buffers[0].im[opposite] = -chirp[plan.pairs + k];
    }
    TYPED(fft_run_passes)(buffers, table, plan.length);
    Real *spectrum = chirp + period;
    for (intptr_t k = 0; k < plan.length; k++) {
        spectrum[k] = buffers[0].re[k] / (Real)plan.length;
        spectrum[plan.length + k] = buffers[0].im[k] / (Real)plan.length;
    }
    return spectrum + 2 * plan.length;
}

void TYPED(ingot_fft_prepare)(Real *table, Real *work, intptr_t n, int32_t kind)
{
    FftPlan plan = fft_plan(n, kind);
    Real *next = table;
    for (intptr_t stride = 1; stride < plan.length;) {
        FftPass pass = fft_pass(plan.length, stride);
        next = TYPED(fft_fill_roots)(next, pass.radix, 1, 1, pass.radix);
        for (int k = 1; k < pass.radix; k++)
            next = TYPED(fft_fill_roots)(next, pass.twiddles, pass.is_narrow ? stride : 1,
                                         k * stride, plan.length);
        stride *= pass.radix;
    }
    if (plan.length > plan.pairs)
        next = TYPED(fft_fill_chirp)(next, table, work, plan);
    if (plan.is_halved)
        next = TYPED(fft_fill_roots)(next, plan.pairs / 2 + 1, 1, 1, n);
    for (int i = 0; i < FFT_PADDING; i++)
        next[i] = 0;
}

#undef Lanes
#undef Complex
#undef Signal
#undef TYPED
#undef Real
