/* The transform of several rows at once, each in a lane of its own, so that no length is too short
 * to fill the vectors. The rows are transposed into the order of their reversed digits, transformed
 * in place, and transposed back.
 *
 * The table holds each pair's place; for each pass its roots and its twiddles; and then the
 * twiddles that untangle a real transform. */

enum { FFT_ROWS_LARGEST_RADIX = 7 };

static intptr_t fft_rows_pairs(intptr_t n, int32_t kind)
{
    return kind == FFT_REAL ? n / 2 : n;
}

intptr_t ingot_fft_rows_table_count(intptr_t n, int32_t kind)
{
    intptr_t pairs = fft_rows_pairs(n, kind), count = pairs;
    if ((kind == FFT_REAL && n % 2 == 1) || 2 * pairs < INGOT_FFT_ROWS ||
        !fft_factors_up_to(pairs, FFT_ROWS_LARGEST_RADIX))
        return 0;
    for (intptr_t span = 1, radix; span < pairs; span *= radix) {
        radix = fft_radix(pairs / span);
        count += 2 * (radix + (radix - 1) * span);
    }
    return count + (kind == FFT_REAL ? 2 * (pairs / 2 + 1) : 0);
}

intptr_t ingot_fft_rows_work_count(intptr_t n, int32_t kind)
{
    return 2 * (fft_rows_pairs(n, kind) + 1) * INGOT_FFT_ROWS;
}

void ingot_fft_rows_prepare_f32(float *table, intptr_t n, int32_t kind)
{
    intptr_t pairs = fft_rows_pairs(n, kind);
    float *next = table + pairs;
    for (intptr_t i = 0; i < pairs; i++)
        table[i] = 0;
    for (intptr_t span = 1, radix; span < pairs; span *= radix) {
        radix = fft_radix(pairs / span);
        intptr_t step = pairs / span / radix;
        for (intptr_t i = 0; i < pairs; i++)
            table[i] += (float)(i / step % radix * span);
        next = fft_fill_roots_f32(next, radix, 1, 1, radix);
        for (intptr_t j = 0; j < span; j++) {
            for (intptr_t k = 1; k < radix; k++) {
                *next++ = (float)fft_cosine(j * k, span * radix);
                *next++ = (float)-fft_sine(j * k, span * radix);
            }
        }
    }
    if (kind == FFT_REAL)
        fft_fill_roots_f32(next, pairs / 2 + 1, 1, 1, n);
}

#ifdef INGOT_VECTORS
typedef float FftColumn __attribute__((ext_vector_type(INGOT_FFT_ROWS), aligned(4)));

#define TYPED(name) name##_rows
#define Real float
#define Lanes FftColumn
#define Complex FftColumns
#include "kernels/fft_butterflies.h"
#undef TYPED
#undef Real
#undef Lanes
#undef Complex

/* Three rounds that each exchange ever larger parts, as one instruction can. */
FFT_INLINE void fft_rows_transpose(FftColumn *x)
{
    FftColumn y[INGOT_FFT_ROWS];
    for (int i = 0; i < INGOT_FFT_ROWS; i += 2) {
        y[i] = __builtin_shufflevector(x[i], x[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        y[i + 1] = __builtin_shufflevector(x[i], x[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int i = 0; i < INGOT_FFT_ROWS; i += 2) {
        int from = i / 4 * 4 + i % 4 / 2;
        x[i] = __builtin_shufflevector(y[from], y[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        x[i + 1] = __builtin_shufflevector(y[from], y[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    for (int i = 0; i < 4; i++) {
        FftColumn low = __builtin_shufflevector(x[i], x[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        x[i + 4] = __builtin_shufflevector(x[i], x[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
        x[i] = low;
    }
}

FFT_INLINE void fft_rows_pass(FftColumns *z, const float *table, intptr_t pairs, intptr_t span,
                              int radix)
{
    for (FftColumns *block = z; block < z + pairs; block += span * radix) {
        for (intptr_t j = 0; j < span; j++) {
            const float *twiddles = table + 2 * (radix + j * (radix - 1));
            FftColumns x[FFT_ROWS_LARGEST_RADIX];
            for (int k = 0; k < radix; k++)
                x[k] = block[j + k * span];
            for (int k = 1; k < radix && j > 0; k++, twiddles += 2)
                x[k] = fft_multiply_rows(
                    x[k], (FftColumns){(FftColumn)twiddles[0], (FftColumn)twiddles[1]});
            fft_butterfly_rows(x, radix, table);
            for (int k = 0; k < radix; k++)
                block[j + k * span] = x[k];
        }
    }
}

/* Returns the end of the passes' table. */
static const float *fft_rows_passes(FftColumns *z, const float *table, intptr_t pairs)
{
    for (intptr_t span = 1, radix; span < pairs; span *= radix) {
        radix = fft_radix(pairs / span);
        if (radix == 4)
            fft_rows_pass(z, table, pairs, span, 4);
        else if (radix == 2)
            fft_rows_pass(z, table, pairs, span, 2);
        else if (radix == 3)
            fft_rows_pass(z, table, pairs, span, 3);
        else if (radix == 5)
            fft_rows_pass(z, table, pairs, span, 5);
        else
            fft_rows_pass(z, table, pairs, span, 7);
        table += 2 * (radix + (radix - 1) * span);
    }
    return table;
}

static void fft_rows_untangle(FftColumns *z, const float *twiddles, intptr_t pairs)
{
    intptr_t count = pairs / 2 + 1;
    z[pairs] = z[0];
    for (intptr_t k = 0; k < count; k++) {
        FftColumns low = z[k], high = {z[pairs - k].re, -z[pairs - k].im};
        fft_untangle_bins_rows(
            &low, &high, (FftColumns){(FftColumn)twiddles[k], (FftColumn)twiddles[count + k]});
        z[pairs - k] = high;
        z[k] = low;
    }
}

/* The last block of a row overlaps the one before it. */
FFT_INLINE intptr_t fft_rows_block(intptr_t next, intptr_t count)
{
    return next + INGOT_FFT_ROWS <= count ? next : count - INGOT_FFT_ROWS;
}

void ingot_fft_rows_f32(float *out, const float *in, const float *table, float *work, intptr_t n,
                        int32_t kind, intptr_t rows, intptr_t out_stride, intptr_t in_stride)
{
    intptr_t pairs = fft_rows_pairs(n, kind), results = 2 * (pairs + (kind == FFT_REAL));
    /* Exchanging real and imaginary parts turns a transform into its inverse. */
    FftColumn *parts[] = {(FftColumn *)work + (kind == FFT_INVERSE),
                          (FftColumn *)work + (kind != FFT_INVERSE)};
    intptr_t row[INGOT_FFT_ROWS]; /* spare lanes repeat the last */
    for (intptr_t i = 0; i < INGOT_FFT_ROWS; i++)
        row[i] = i < rows ? i : rows - 1;
    FftColumn x[INGOT_FFT_ROWS];
    for (intptr_t next = 0; next < 2 * pairs; next += INGOT_FFT_ROWS) {
        intptr_t at = fft_rows_block(next, 2 * pairs);
        for (int i = 0; i < INGOT_FFT_ROWS; i++)
            x[i] = *(const FftColumn *)(in + row[i] * in_stride + at);
        fft_rows_transpose(x);
        for (int i = 0; i < INGOT_FFT_ROWS; i += 2) {
            intptr_t place = 2 * (intptr_t)table[(at + i) >> 1];
            parts[0][place] = x[i];
            parts[1][place] = x[i + 1];
        }
    }
    table = fft_rows_passes((FftColumns *)work, table + pairs, pairs);
    if (kind == FFT_REAL)
        fft_rows_untangle((FftColumns *)work, table, pairs);
    for (intptr_t next = 0; next < results; next += INGOT_FFT_ROWS) {
        intptr_t at = fft_rows_block(next, results);
        for (int i = 0; i < INGOT_FFT_ROWS; i++)
            x[i] = parts[i % 2][at + i - i % 2];
        fft_rows_transpose(x);
        for (int i = 0; i < INGOT_FFT_ROWS; i++)
            *(FftColumn *)(out + row[i] * out_stride + at) = x[i];
    }
}
#endif
