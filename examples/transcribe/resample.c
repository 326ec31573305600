/* Changes the rate with a windowed sinc, which also removes what the lower rate cannot hold. A new
 * sample lies at one of a few phases between two old ones, and each phase has its own taps. */
#include "resample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ZERO_CROSSINGS = 16, LANES = 8 };

static const double pi = 3.14159265358979323846, passed_share = 0.97;

static uint32_t common_divisor(uint32_t a, uint32_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* `cutoff` is a share of the highest frequency that the old rate holds. */
static float tap(double distance, double cutoff)
{
    double angle = pi * distance * cutoff, window = cos(angle / (2 * ZERO_CROSSINGS));
    if (fabs(angle) >= pi * ZERO_CROSSINGS)
        return 0;
    return (float)(cutoff * window * window * (angle == 0 ? 1 : sin(angle) / angle));
}

/* In separate sums, which the C compiler can keep in a vector. */
static float dot(const float *x, const float *y, size_t count)
{
    float sums[LANES] = {0}, total = 0;
    for (size_t i = 0; i < count; i += LANES)
        for (size_t k = 0; k < LANES; k++)
            sums[k] += x[i + k] * y[i + k];
    for (size_t k = 0; k < LANES; k++)
        total += sums[k];
    return total;
}

const char *resample(Sound *sound, uint32_t rate)
{
    if (sound->rate == rate || !sound->count)
        return NULL;
    uint32_t divisor = common_divisor(rate, sound->rate);
    uint64_t phases = rate / divisor, step = sound->rate / divisor;
    double cutoff = passed_share * fmin(1, (double)rate / sound->rate);
    size_t reach = LANES * (size_t)ceil(ZERO_CROSSINGS / cutoff / LANES), width = 2 * reach;
    size_t count = (size_t)((sound->count * phases + step - 1) / step);
    float *taps = calloc(phases * width, sizeof *taps), *result = calloc(count, sizeof *result);
    float *padded = calloc(sound->count + width, sizeof *padded);
    const char *error = taps && result && padded ? NULL : "out of memory";
    if (error) {
        free(result);
    } else {
        for (size_t phase = 0; phase < phases; phase++)
            for (size_t k = 0; k < width; k++)
                taps[phase * width + k] =
                    tap((double)k - (double)reach - (double)phase / (double)phases, cutoff);
        memcpy(padded + reach, sound->samples, sound->count * sizeof *padded);
        for (size_t i = 0; i < count; i++)
            result[i] = dot(taps + i * step % phases * width, padded + i * step / phases, width);
        free(sound->samples);
        *sound = (Sound){result, count, rate};
    }
    free(taps);
    free(padded);
    return error;
}
