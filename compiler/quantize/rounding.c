/* Neighbouring activations are much alike, and far from 0 on average, so what matters most is the
 * sum of a filter's rounding errors. A few weights near a tie are rounded the other way to cancel
 * it. That gains more than a coarser step loses, which lets x86 without VNNI add products in 16
 * bits. Every target gets the same weights, and so the same results. */
#include "quantize/rounding.h"

#include "cost/byte_pairs.h"
#include "cost/costs.h"
#include "cost/estimate.h"
#include "quantize/quantizer.h"

#include <math.h>
#include <stdlib.h>

RowForm row_form_of(const Node *contract, int side, const WeightLayout *layout, bool wants_groups)
{
    const Map *x = contract->attributes.maps[!side];
    int found = -1;
    for (int axis = layout->channel_rank; axis < layout->shape.rank; axis++)
        for (int i = 0; i < x->rank; i++)
            if (x->index[i] == layout->map.index[axis] && !size_is(layout->shape.dims[axis], 1))
                found = axis;
    RowForm form = {1, 1, 1, 0};
    for (int axis = layout->channel_rank; axis < layout->shape.rank; axis++)
        *(axis < found    ? &form.outer
          : axis == found ? &form.inputs
                          : &form.inner) *= layout->shape.dims[axis]->value;
    double products =
        shape_typical_count(&contract->results[0]->shape) * node_summed_count(contract);
    if (wants_groups && form.inputs > 2 && products >= costs.paired_products &&
        products >= costs.paired_uses * shape_typical_count(&layout->shape))
        form.group = form.inputs % (int64_t)(2 * PAIR_STEP) ? PAIR_STEP : 2 * PAIR_STEP;
    return form;
}

static int64_t place(const RowForm *form, int64_t input, int64_t tap)
{
    return (tap / form->inner * form->inputs + input) * form->inner + tap % form->inner;
}

/* The most that the weights of one sign come to in any 16-bit sum. One array is NULL. */
static float largest_share(const RowForm *form, const float *reals, const int8_t *integers)
{
    float largest = 0;
    for (int64_t tap = 0; form->group && tap < form->outer * form->inner; tap++) {
        int64_t start = place(form, 0, tap);
        for (int64_t first = 0; first < form->inputs; first += form->group) {
            float totals[2] = {0}, magnitudes[2] = {0};
            for (int64_t i = first; i < min_int(first + form->group, form->inputs); i++) {
                int64_t at = start + i * form->inner;
                float weight = reals ? reals[at] : (float)integers[at];
                totals[i / 2 % 2] += weight;
                magnitudes[i / 2 % 2] += fabsf(weight);
            }
            for (int half = 0; half < 2; half++) {
                float share = (magnitudes[half] + fabsf(totals[half])) / 2;
                largest = share > largest ? share : largest;
            }
        }
    }
    return largest;
}

static float finest_step(const float *x, int64_t depth)
{
    float peak = 0;
    for (int64_t i = 0; i < depth; i++)
        peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
    return fmaxf(peak / INT8_MAX, (float)LEAST_STEP);
}

static float step_for(const RowForm *form, const float *x, int64_t depth)
{
    return fmaxf(finest_step(x, depth), largest_share(form, x, NULL) / INT8_MAX);
}

void limit_group(RowForm *form, const float *rows, int64_t count)
{
    int64_t depth = form->outer * form->inputs * form->inner;
    double growth = 0;
    for (const float *x = rows; form->group > PAIR_STEP && x < rows + count * depth; x += depth)
        growth += step_for(form, x, depth) / finest_step(x, depth);
    if (growth > costs.paired_step * (double)count)
        form->group = PAIR_STEP;
}

/* Over the taps of one input, or over all the inputs if each has one. */
static void cancel_errors(const RowForm *form, int64_t input, const float *x, float step,
                          int8_t *integers)
{
    int64_t taps = form->outer * form->inner, count = taps > 1 ? taps : form->inputs;
    float total = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = taps > 1 ? place(form, input, i) : i;
        total += x[at] / step - (float)integers[at];
    }
    int sign = total < 0 ? -1 : 1;
    for (long left = labs(lrintf(total)); left > 0; left--) {
        int64_t best = -1;
        float worst = 0;
        for (int64_t i = 0; i < count; i++) {
            int64_t at = taps > 1 ? place(form, input, i) : i;
            float error = (x[at] / step - (float)integers[at]) * (float)sign;
            if (error > worst && integers[at] * sign < INT8_MAX) {
                worst = error;
                best = at;
            }
        }
        if (best >= 0)
            integers[best] = (int8_t)(integers[best] + sign);
    }
}

float round_row(const RowForm *form, const float *x, int64_t depth, int8_t *integers)
{
    float step = step_for(form, x, depth);
    int64_t filters = form->outer * form->inner > 1 ? form->inputs : form->inputs > 1;
    for (;;) {
        for (int64_t i = 0; i < depth; i++)
            integers[i] = (int8_t)lrintf(x[i] / step);
        for (int64_t input = 0; input < filters; input++)
            cancel_errors(form, input, x, step, integers);
        if (largest_share(form, NULL, integers) <= PAIR_LIMIT)
            return step;
        step += step / PAIR_LIMIT;
    }
}
