/* Runs the float program on the samples, keeping a logarithmic histogram of each f32 value. A
 * value's grid is the one with the least squared error over that histogram, so it may clip rare
 * outliers. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"

#include <math.h>
#include <string.h>

/* A bin is a float's exponent and first bits, from 2^-32 up to 2^32. */
enum { BIN_SHIFT = 20, FIRST_BIN = (127 - 32) << 3, BIN_COUNT = 64 << 3 };

struct Statistics {
    float low, high;
    bool has_special;
    float counts[2][BIN_COUNT]; /* of positive and of negative numbers */
};

static bool is_plain_constant(const Value *value)
{
    if (value_is(value, OP_MAP) && value->node->operand_count == 1)
        value = value->node->operands[0];
    return value_array(value) || value_is(value, OP_FILL);
}

static void observe(const Value *value, const Array *array, void *data)
{
    const Quantizer *q = data;
    int64_t count = array_count(array);
    if (value->dtype != DTYPE_F32 || !count || is_plain_constant(value))
        return;
    Note *note = note_of(q, value);
    if (!note->statistics) {
        note->statistics = NEW(q->program->context, Statistics);
        *note->statistics = (Statistics){.low = INFINITY, .high = -INFINITY};
    }
    Statistics *s = note->statistics;
    int64_t counts[2][BIN_COUNT + 1] = {0}; /* the last holds what is too small to matter */
    float low = s->low, high = s->high;
    bool has_special = s->has_special;
    for (const float *x = array->data, *end = x + count; x < end; x++) {
        has_special |= !isfinite(*x);
        low = *x < low ? *x : low;
        high = *x > high ? *x : high;
        uint32_t bits;
        memcpy(&bits, x, sizeof bits);
        int64_t bin = (int64_t)((bits & INT32_MAX) >> BIN_SHIFT) - FIRST_BIN;
        counts[*x < 0][bin < 0 ? BIN_COUNT : min_int(bin, BIN_COUNT - 1)]++;
    }
    s->low = low;
    s->high = high;
    s->has_special = has_special;
    for (int side = 0; side < 2; side++)
        for (int bin = 0; bin < BIN_COUNT; bin++)
            s->counts[side][bin] += (float)counts[side][bin];
}

Array *copy_inputs(Context *context, const Function *function, const Array *inputs)
{
    Array *copies = duplicate(context, inputs, (size_t)function->inputs.count, sizeof *inputs);
    for (int i = 0; i < function->inputs.count; i++)
        if (function->inputs.items[i].is_written)
            copies[i].data = duplicate(context, inputs[i].data, array_bytes(&inputs[i]), 1);
    return copies;
}

void calibrate(Quantizer *q)
{
    Context *context = q->program->context;
    const Function *function = q->program->functions.items[0];
    Evaluator *evaluator = evaluator_new(q->program);
    evaluator_observe(evaluator, observe, q);
    Array *outputs = NEW_ARRAY(context, Array, function->outputs.count);
    for (int i = 0; i < q->options->samples.count; i++) {
        const CalibrationSample *sample = &q->options->samples.items[i];
        context->subject = sample->name;
        evaluator_run(evaluator, function, copy_inputs(context, function, sample->inputs), outputs);
    }
    context->subject = NULL;
}

bool statistics_are_finite(const Statistics *statistics)
{
    return statistics && !statistics->has_special;
}

bool statistics_are_constant(const Statistics *statistics)
{
    return statistics->low == statistics->high;
}

static double bin_middle(int bin)
{
    uint32_t bits = (uint32_t)(bin + FIRST_BIN) << BIN_SHIFT | 1U << (BIN_SHIFT - 1);
    float middle;
    memcpy(&middle, &bits, sizeof middle);
    return middle;
}

/* `limits` are the largest magnitudes of positive and of negative numbers. */
static double squared_error(const Statistics *s, const double *limits)
{
    double step = (limits[0] + limits[1]) / UINT8_MAX;
    double error = 0;
    for (int side = 0; side < 2; side++) {
        for (int bin = 0; bin < BIN_COUNT; bin++) {
            double x = fmin(bin_middle(bin), side ? -s->low : s->high);
            double clipped = fmax(x - limits[side], 0);
            error += s->counts[side][bin] * (clipped * clipped + fmin(x * x, step * step / 12));
        }
    }
    return error;
}

/* Zero is always on the grid, so that padding is exact. */
Grid choose_grid(const Statistics *statistics)
{
    double limits[] = {fmax(statistics->high, 0), fmax(-statistics->low, 0)};
    double least = squared_error(statistics, limits);
    for (bool has_improved = true; has_improved;) {
        has_improved = false;
        for (int side = 0; side < 2; side++) {
            double tried[] = {limits[0], limits[1]};
            tried[side] *= 0.95;
            double error = squared_error(statistics, tried);
            if (error < least) {
                least = error;
                limits[side] = tried[side];
                has_improved = true;
            }
        }
    }
    double scale = (limits[0] + limits[1]) / UINT8_MAX;
    if (scale < 1e-30)
        return (Grid){1, 0};
    return (Grid){(float)scale, (int)lrint(limits[1] / scale) + INT8_MIN};
}
