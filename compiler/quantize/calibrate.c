/* Runs the float program on the samples, keeping a logarithmic histogram of each f32 value. A
 * value's grid is the one with the least squared error over that histogram, so it may clip rare
 * outliers. */
#include "quantize/quantizer.h"

#include "import/tensors.h"

#include <math.h>
#include <string.h>

/* A bin is a float's exponent and first bits, from 2^-32 up to 2^32. */
enum { BIN_SHIFT = 20, FIRST_BIN = (127 - 32) << 3, BIN_COUNT = 64 << 3 };

struct Statistics {
    float low, high;
    bool has_special, is_seen;
    float counts[2][BIN_COUNT]; /* of positive and of negative numbers */
};

static float float_of(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* On the bits, a number's sign, bin and order all come without a branch. */
static void observe(const Value *value, const Array *array, void *data)
{
    enum { RAW_BINS = 1 << (32 - BIN_SHIFT), SPECIAL_BIN = 255 << 3, RUN = 1 << 30 };
    Statistics *s = note_of(data, value)->statistics;
    const float *x = array->data;
    for (int64_t left = array_count(array); left > 0; left -= RUN, x += RUN) {
        uint32_t counts[2][RAW_BINS] = {0}; /* two, or a run of zeros would wait on one counter */
        int32_t most_positive = INT32_MIN;
        uint32_t most_negative = 0, least = UINT32_MAX;
        for (int64_t i = 0, count = min_int(left, RUN); i < count; i++) {
            uint32_t bits;
            memcpy(&bits, &x[i], sizeof bits);
            counts[i & 1][bits >> BIN_SHIFT]++;
            most_positive = (int32_t)bits > most_positive ? (int32_t)bits : most_positive;
            most_negative = bits > most_negative ? bits : most_negative;
            least = bits < least ? bits : least;
        }
        const uint32_t extremes[] = {(uint32_t)most_positive, most_negative, least};
        for (size_t i = 0; i < COUNT_OF(extremes); i++) {
            s->low = fminf(s->low, float_of(extremes[i]));
            s->high = fmaxf(s->high, float_of(extremes[i]));
        }
        for (int raw = 0; raw < RAW_BINS; raw++) {
            uint32_t count = counts[0][raw] + counts[1][raw];
            int bin = raw % (RAW_BINS / 2);
            s->has_special |= count && bin >= SPECIAL_BIN;
            if (count && bin >= FIRST_BIN)
                s->counts[raw >= RAW_BINS / 2][min_int(bin - FIRST_BIN, BIN_COUNT - 1)] +=
                    (float)count;
        }
        s->is_seen = true;
    }
}

Array *copy_inputs(Context *context, const Function *function, const Array *inputs)
{
    Array *copies = duplicate(context, inputs, (size_t)function->inputs.count, sizeof *inputs);
    for (int i = 0; i < function->inputs.count; i++) {
        Port port = function->inputs.items[i];
        if (port.is_written)
            copies[i].data = duplicate(context, inputs[i].data, array_bytes(&inputs[i]), 1);
        if (port.scale != 0)
            copies[i] = array_for_port(context, port, function->body->parameters.items[i]->dtype,
                                       inputs[i]);
    }
    return copies;
}

static Statistics *no_statistics(Context *context)
{
    Statistics *s = NEW(context, Statistics);
    *s = (Statistics){.low = INFINITY, .high = -INFINITY};
    return s;
}

Statistics *statistics_joined(Context *context, Statistics *a, Statistics *b)
{
    if (!a || !b)
        return a ? a : b;
    Statistics *both = duplicate(context, a, 1, sizeof *a);
    both->low = fminf(a->low, b->low);
    both->high = fmaxf(a->high, b->high);
    both->has_special |= b->has_special;
    for (int side = 0; side < 2; side++)
        for (int bin = 0; bin < BIN_COUNT; bin++)
            both->counts[side][bin] += b->counts[side][bin];
    return both;
}

/* Whether a map shows each element of its operand, and each as often. */
static bool shows_all(const Node *node)
{
    if (node->op != OP_MAP || node->operand_count > 1)
        return false;
    const Map *map = node->attributes.maps[0];
    const Shape *source = &node->operands[0]->shape, *result = &node->results[0]->shape;
    bool is_broadcast = true;
    uint32_t slots = 0;
    for (int axis = 0; axis < map->rank; axis++) {
        Size index = map->index[axis];
        is_broadcast &= size_is(source->dims[axis], 1) ||
                        (index->kind == SIZE_INDEX && !(slots & size_slots(index)) &&
                         index->operands[0] == source->dims[axis]);
        slots |= size_slots(index);
    }
    Map inverse;
    return is_broadcast ||
           (map->rank && map_invert(source->dims[0]->context, map, source, result, &inverse));
}

/* A step of a loop fills a row of such a buffer, and to look at all of it each time would take
 * quadratic time. */
static bool is_filled_in_loop(const Quantizer *q, const Value *value)
{
    while (value_is(value, OP_SCATTER) && !value->node->attributes.combines)
        value = value->node->operands[0];
    const Region *region = note_of(q, value)->region;
    for (int i = 0; region->owner && i < region->parameters.count; i++)
        if (region->parameters.items[i] == value)
            return value_is(region->owner->operands[i + 1], OP_UNDEFINED);
    return false;
}

/* The operand of a step with a constant or of a clamp, if nothing else reads it. It gets no grid.
 */
static const Value *passing_operand(const Quantizer *q, const Node *node)
{
    double limit;
    const Value *x = node->op == OP_ELEMENTWISE ? split_clamp(node->results[0], &limit) : NULL;
    x = x || node->op != OP_ELEMENTWISE ? x : split_constant(NULL, node->results[0], NULL);
    bool is_arithmetic = x && (value_is(x, OP_CONTRACT) || value_is_element(x, ELEMENT_ADD));
    return is_arithmetic && !note_of(q, x)->is_delicate && note_of(q, x)->uses == 1 &&
                   !note_of(q, x)->is_output && note_of(q, x)->region == node->parent
               ? x
               : NULL;
}

static bool needs_watching(const Quantizer *q, const Value *value)
{
    const Value *source = value_is(value, OP_MAP) && value->node->operand_count == 1
                              ? value->node->operands[0]
                              : value;
    return value->dtype == DTYPE_F32 && !value_array(source) && !value_is(source, OP_FILL) &&
           !value_is(value, OP_UNDEFINED) && !is_filled_in_loop(q, value) &&
           !(value->node && shows_all(value->node));
}

typedef struct {
    Quantizer *quantizer;
    bool *is_watched;
} Watching;

static void watch_region(const Watching *w, const Region *region);

static void watch_values(const Watching *w, int count, Value *const *values)
{
    for (int i = 0; i < count; i++)
        if ((w->is_watched[values[i]->id] = needs_watching(w->quantizer, values[i])))
            note_of(w->quantizer, values[i])->statistics =
                no_statistics(w->quantizer->program->context);
}

static void watch_region(const Watching *w, const Region *region)
{
    watch_values(w, region->parameters.count, region->parameters.items);
    FOR_EACH_NODE (node, region) {
        watch_values(w, node->result_count, node->results);
        const Value *passing = passing_operand(w->quantizer, node);
        if (passing)
            w->is_watched[passing->id] = false;
        for (int i = 0; i < node->region_count; i++)
            watch_region(w, node->regions[i]);
    }
}

/* The last bits of a float depend on the CPU that ran the samples, and the library should not. */
static float coarsened(float x)
{
    enum { KEPT_BITS = 12 };
    int exponent;
    float fraction = frexpf(x, &exponent);
    float near = ldexpf(rintf(ldexpf(fraction, KEPT_BITS)), exponent - KEPT_BITS);
    return isfinite(near) ? near : x;
}

void calibrate(Quantizer *q)
{
    Context *context = q->program->context;
    bool *is_watched = NEW_ARRAY(context, bool, q->note_count);
    watch_region(&(Watching){q, is_watched}, q->program->functions.items[0]->body);
    q->options->run_samples(q->options->runner_options, q->program,
                            &(Watch){q->options->samples, is_watched, observe, q});
    for (Note *note = q->notes; note < q->notes + q->note_count; note++) {
        Statistics *s = note->statistics;
        note->statistics = s && s->is_seen ? s : NULL;
        if (s && coarsened(s->low) < coarsened(s->high)) {
            s->low = coarsened(s->low);
            s->high = coarsened(s->high);
        }
    }
    for (int i = q->nodes.count - 1; i >= 0; i--) {
        const Value *passing = passing_operand(q, q->nodes.items[i]);
        if (!passing)
            continue;
        note_of(q, passing)->is_passing = true;
        note_of(q, passing)->statistics = note_of(q, q->nodes.items[i]->results[0])->statistics;
    }
    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        if (shows_all(node))
            note_of(q, node->results[0])->statistics = note_of(q, node->operands[0])->statistics;
    }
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
    return float_of((uint32_t)(bin + FIRST_BIN) << BIN_SHIFT | 1U << (BIN_SHIFT - 1));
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
Grid choose_byte_grid(const Statistics *statistics)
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
    return byte_grid_between(-limits[1], limits[0]);
}

Grid byte_grid_between(double low, double high)
{
    low = fmin(low, 0);
    double scale = (fmax(high, 0) - low) / UINT8_MAX;
    if (scale < 1e-30)
        return (Grid){1, 0, BYTE_BITS};
    return (Grid){(float)scale, (int)lrint(-low / scale) + INT8_MIN, BYTE_BITS};
}

Extent extent_of(const Statistics *s)
{
    double count = 0, squares = 0;
    for (int side = 0; side < 2; side++) {
        for (int bin = 0; bin < BIN_COUNT; bin++) {
            count += s->counts[side][bin];
            squares += s->counts[side][bin] * bin_middle(bin) * bin_middle(bin);
        }
    }
    return (Extent){s->low, s->high, fmaxf(s->high, -s->low), count ? sqrt(squares / count) : 0};
}

bool statistics_fit_a_grid(const Statistics *s)
{
    const double huge = 0x1p14, lost_below = 0x1p-19, most_lost = 0.02;
    double peak = fmaxf(s->high, -s->low), count = 0, lost = 0;
    for (int bin = 0; bin < BIN_COUNT; bin++) {
        double both = (double)s->counts[0][bin] + s->counts[1][bin];
        count += both;
        lost += bin_middle(bin) < lost_below * peak ? both : 0;
    }
    return peak < huge || (peak < bin_middle(BIN_COUNT - 1) && lost <= most_lost * count);
}

/* The largest number may lose a step, so that 1 is not a reason to give up a bit. */
Grid wide_grid_to(double largest, int bits)
{
    int exponent;
    frexp(fmax(largest * (1 - 0x1p-20), 0x1p-60), &exponent);
    return (Grid){ldexp(1, exponent - bits), 0, bits};
}

double headroom_of(int bits)
{
    return bits == HALF_BITS ? 4 : 16;
}

Grid choose_wide_grid(const Statistics *statistics, int bits)
{
    return wide_grid_to(extent_of(statistics).peak * headroom_of(bits), bits);
}
