#include "cost/byte_pairs.h"

#include "cost/costs.h"

#include <math.h>

typedef struct {
    Size inner;
    int group, step;
    uint64_t number;
} Sample;

/* A place along each index that looks random, and is the same in every run. */
static int64_t sampled(Size leaf, void *data)
{
    const Sample *s = data;
    Range range = size_range(leaf);
    if (leaf->kind != SIZE_INDEX || range.high == INT64_MAX)
        return max_int(range.low, 0);
    uint64_t bits = (s->number * 64 + (uint64_t)leaf->value + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9U >> 32;
    int64_t place = (int64_t)(bits % (uint64_t)(range.high + 1));
    return leaf == s->inner ? place / s->group * s->group + s->step : place;
}

/* The share of the 16-bit sums that could saturate. */
static double saturating_share(const PairedWeights *paired, int group)
{
    enum { SAMPLES = 1024 };
    const int8_t *weights = paired->weights->data;
    int64_t count = array_count(paired->weights), found = 0;
    for (uint64_t number = 0; number < SAMPLES; number++) {
        Sample s = {paired->inner, group, 0, number};
        int64_t first = size_evaluate(paired->offset, sampled, &s);
        s.step = 1;
        int64_t stride = size_evaluate(paired->offset, sampled, &s) - first;
        int totals[2][2] = {{0}}; /* by half of a step, and by sign */
        for (int64_t i = 0, at = first; i < group && at >= 0 && at < count; i++, at += stride)
            totals[i / 2 % 2][weights[at] < 0] += weights[at] < 0 ? -weights[at] : weights[at];
        for (int half = 0; half < 2; half++)
            found += totals[half][0] > PAIR_LIMIT || totals[half][1] > PAIR_LIMIT;
    }
    return (double)found / (2 * SAMPLES);
}

double byte_pair_cost(const PairedWeights *paired, int group)
{
    enum { TERMS = 2 * PAIR_STEP, PLACE_BYTES = 4 };
    if (paired->inner->kind != SIZE_INDEX ||
        !size_is(size_mod_int(paired->inner->operands[0], group), 0))
        return INFINITY;
    double groups = (double)TERMS / group;
    double extra_steps = groups * (1 - pow(1 - saturating_share(paired, group), 2 * paired->lanes));
    double growth =
        extra_steps * (paired->lanes * PAIR_STEP + PLACE_BYTES) / (paired->lanes * TERMS);
    if (growth > costs.pair_growth)
        return INFINITY;
    return 2 + groups + extra_steps * costs.set_aside_multiplies +
           growth * fmin(costs.pair_streaming_uses / paired->uses, TERMS);
}
