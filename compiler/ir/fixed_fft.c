#include "ir/fixed_fft.h"

#include "kernels/kernels.h"

#include <math.h>

enum { LONGEST = 4096, MOST_PASSES = 12 }; /* beyond that, an input has fewer than 18 bits */

/* A single 2 goes first. Gives the number of passes, or -1 if a factor is too large. */
static int find_radices(int64_t pairs, int *radices)
{
    int count = 0;
    if (__builtin_ctzll((uint64_t)pairs) % 2)
        pairs /= radices[count++] = 2;
    for (int radix = INGOT_FIXED_FFT_LARGEST_RADIX; radix >= 3; radix -= 2)
        while (radix != 9 && pairs % radix == 0)
            pairs /= radices[count++] = radix;
    while (pairs % 4 == 0)
        pairs /= radices[count++] = 4;
    return pairs == 1 ? count : -1;
}

bool fixed_fft_takes(Size length, FftKind kind)
{
    int radices[MOST_PASSES];
    return size_is_constant(length) && length->value >= 2 && length->value <= LONGEST &&
           (kind != FFT_REAL_FORWARD || length->value % 2 == 0) &&
           find_radices(length->value, radices) >= 0;
}

int fixed_fft_input_bits(int64_t length)
{
    return 30 - (int)ceil(log2((double)length));
}

static int16_t in_15_bits(double x)
{
    return (int16_t)fmax(fmin(round(ldexp(x, 15)), INT16_MAX), -INT16_MAX);
}

int64_t fixed_fft_prepare(int16_t *table, int64_t length, FftKind kind)
{
    int64_t pairs = kind == FFT_REAL_FORWARD ? length / 2 : length;
    int radices[MOST_PASSES], count = find_radices(pairs, radices);
    int16_t *next = table;
    for (int64_t k = 0; k < length; k++) {
        *next++ = in_15_bits(cos(2 * M_PI * (double)k / (double)length));
        *next++ = in_15_bits(-sin(2 * M_PI * (double)k / (double)length));
    }
    for (int64_t i = 0; i < pairs; i++) {
        int64_t source = 0, digits = i;
        for (int pass = 0; pass < count; digits /= radices[pass++])
            source = source * radices[pass] + digits % radices[pass];
        *next++ = (int16_t)source;
    }
    int64_t joined = 1;
    for (int pass = 0; pass < count; pass++) {
        joined *= radices[pass];
        *next++ = (int16_t)radices[pass];
        *next++ = (int16_t)(2 * length / joined);
    }
    return next - table;
}
