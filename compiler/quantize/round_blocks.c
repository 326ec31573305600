/* The scale that just reaches a block's largest weight is seldom the best: a smaller one clips that
 * weight and serves the rest better, and a slightly different one may happen to fall near many. So
 * several are tried, side by side in the lanes of the host's vectors. */
#include "quantize/round_blocks.h"

#include <math.h>
#include <string.h>

enum { CANDIDATES = 16, HALF_SHIFT = 16 };

static uint32_t bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static float nearest_within(float x, float low, float high)
{
    const float rounder = 0x1.8p23F;
    x = x > low ? x : low;
    x = x < high ? x : high;
    return x + rounder - rounder;
}

/* Each is a bfloat16. Nibbles reach one further below 0, so their scale may have either sign. */
static void list_scales(float peak, int bits, float *scales)
{
    static const float reaches[CANDIDATES] = {-9.2F, -8.9F, -8.6F, -8.4F, -8.2F, -8, -7.8F, -7.6F,
                                              -7.4F, -7.2F, -7,    -6.7F, 6.7F,  7,  7.3F,  7.6F};
    const uint32_t step = 1U << HALF_SHIFT;
    for (int i = 0; i < CANDIDATES; i++) {
        uint32_t near = bits == 4 ? bits_of(peak / reaches[i]) + step / 2
                                  : bits_of(fabsf(peak) / INT8_MAX) + (uint32_t)i * step;
        scales[i] = float_of(near & -step);
    }
}

uint16_t round_block(const float *weights, const float *importance, int length, int bits,
                     int8_t *integers)
{
    const float least_peak = 1e-20F; /* so that a product of two steps is still a float */
    const float low = bits == 4 ? -8 : -INT8_MAX, high = bits == 4 ? 7 : INT8_MAX;
    float least = -least_peak, most = least_peak;
    for (int k = 0; k < length; k++) {
        least = weights[k] < least ? weights[k] : least;
        most = weights[k] > most ? weights[k] : most;
    }
    float scales[CANDIDATES], gains[CANDIDATES], errors[CANDIDATES] = {0};
    list_scales(most > -least ? most : least, bits, scales);
    for (int i = 0; i < CANDIDATES; i++)
        gains[i] = 1 / scales[i];
    for (int k = 0; k < length; k++) {
        for (int i = 0; i < CANDIDATES; i++) {
            float steps = weights[k] * gains[i], miss = steps - nearest_within(steps, low, high);
            errors[i] += importance[k] * miss * miss;
        }
    }
    int best = 0;
    for (int i = 0; i < CANDIDATES; i++) {
        errors[i] *= (scales[i] * gains[0]) * (scales[i] * gains[0]);
        best = errors[i] < errors[best] ? i : best;
    }
    float gain = gains[best];
    for (int k = 0; k < length; k++)
        integers[k] = (int8_t)nearest_within(weights[k] * gain, low, high);
    return (uint16_t)(bits_of(scales[best]) >> HALF_SHIFT);
}

void unmix(float *numbers, int64_t count, int length)
{
    for (float *x = numbers; x < numbers + count; x += length) {
        for (int apart = 1; apart < length; apart *= 2) {
            for (int i = 0; i < length / 2; i++) {
                int at = i + (i & -apart);
                float first = x[at] / 2, second = x[at + apart] / 2;
                x[at] = first + second;
                x[at + apart] = first - second;
            }
        }
    }
}
