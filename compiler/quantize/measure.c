/* Measures what quantization costs, by evaluating a function before and after it. A layer's error
 * includes that of every layer before it. */
#include "quantize/quantizer.h"

#include "import/tensors.h"
#include "ir/evaluate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEAP = 2 }; /* a layer may multiply the error before it by so much without blame */

typedef struct {
    Context *context;
    Table *floats; /* the first contents of each layer of the float program */
    Table *layers; /* by the value that stands for each, until it has been seen */
    DeviationList deviations;
    const Layer *latest; /* whose deviation is the last, until its float form has been seen */
    double worst_error;  /* of the layers before that */
} Measurement;

static Deviation deviation_between(const Array *want, const Array *got)
{
    Deviation deviation = {0};
    double wanted = 0, gotten = 0, both = 0, error = 0, different = 0;
    int64_t count = array_count(want);
    for (int64_t i = 0; i < min_int(count, array_count(got)); i++) {
        double x = scalar_to_double(want->dtype, scalar_load(want->dtype, want->data, i));
        double y = scalar_to_double(got->dtype, scalar_load(got->dtype, got->data, i));
        if (!isfinite(x) && (x == y || (isnan(x) && isnan(y))))
            continue;
        wanted += x * x;
        gotten += y * y;
        both += x * y;
        error += (x - y) * (x - y);
        different += x != y;
    }
    bool is_comparable = count == array_count(got) && isfinite(error);
    deviation.relative_error = !is_comparable ? INFINITY : error > 0 ? sqrt(error / wanted) : 0;
    deviation.cosine = is_comparable && wanted * gotten > 0 ? both / sqrt(wanted * gotten)
                                                            : deviation.relative_error == 0;
    if (is_comparable && error > 0 && !dtype_is_float(want->dtype))
        deviation.relative_error = different / (double)count;
    return deviation;
}

Deviation output_deviation(Context *context, Port port, const Array *want, const Array *got)
{
    Array reals = array_for_port(context, port, want->dtype, *got);
    return deviation_between(want, &reals);
}

static Array *copy_of(Context *context, const Array *array)
{
    Array *copy = duplicate(context, array, 1, sizeof *array);
    copy->data = duplicate(context, array->data, array_bytes(array), 1);
    return copy;
}

static void keep_float(const Value *value, const Array *array, void *data)
{
    Measurement *m = data;
    if ((!value_is(value, OP_CONTRACT) && !value_is(value, OP_GATHER)) ||
        table_get_pointer(m->floats, value))
        return;
    table_set_pointer(m->floats, value, copy_of(m->context, array));
}

static const char *layer_name(Context *context, const Location *at)
{
    if (at && at->module && *at->module)
        return at->module;
    return at && at->file ? format_string(context, "%s:%d", at->file, at->line) : "(unnamed)";
}

/* The float form of a layer follows the quantized one, and reads the same input, so their
 * difference is the layer's own. That misses a loss in making its input, which shows as a leap in
 * the error. */
static void compare_layer(const Value *value, const Array *array, void *data)
{
    Measurement *m = data;
    if (m->latest && value == m->latest->before) {
        Deviation *last = &m->deviations.items[m->deviations.count - 1];
        double own = deviation_between(array, table_get_pointer(m->floats, value)).relative_error;
        last->own_error = fmax(own, last->relative_error - LEAP * m->worst_error);
        m->worst_error = fmax(m->worst_error, last->relative_error);
        m->latest = NULL;
    }
    const Layer *layer = table_get_pointer(m->layers, value);
    Array *want = layer ? table_get_pointer(m->floats, layer->before) : NULL;
    if (!want)
        return;
    Deviation deviation = deviation_between(want, array);
    deviation.name = layer_name(m->context, layer->location);
    deviation.module = layer->location ? layer->location->module : NULL;
    PUSH(m->context, m->deviations, deviation);
    if (array_bytes(want) == array_bytes(array)) { /* its float contents have served */
        memcpy(want->data, array->data, array_bytes(array));
        m->latest = layer;
    }
    table_set_pointer(m->layers, value, NULL);
}

static Array *run_observed(Program *program, const Function *function, const Array *inputs,
                           void (*observe)(const Value *, const Array *, void *), Measurement *m)
{
    Evaluator *evaluator = evaluator_new(program);
    Array *outputs = NEW_ARRAY(m->context, Array, function->outputs.count);
    evaluator_observe(evaluator, observe, m);
    evaluator_run(evaluator, function, copy_inputs(m->context, function, inputs), outputs);
    return outputs;
}

static int compare_deviations(const void *first, const void *second)
{
    const Deviation *a = first, *b = second;
    if (a->is_output != b->is_output)
        return b->is_output - a->is_output;
    return (a->relative_error < b->relative_error) - (a->relative_error > b->relative_error);
}

DeviationList quantize_and_measure(Program *program, const QuantizeOptions *options,
                                   const Function *function, const Array *inputs)
{
    Context *context = program->context;
    Measurement m = {
        .context = context, .floats = table_new(context), .layers = table_new(context)};
    const Array *want = run_observed(program, function, inputs, keep_float, &m);
    LayerList layers = quantize(program, options);
    for (int i = 0; i < layers.count; i++)
        table_set_pointer(m.layers, layers.items[i].after, &layers.items[i]);
    const Array *got = run_observed(program, function, inputs, compare_layer, &m);
    for (int i = 0; i < function->outputs.count; i++) {
        Deviation deviation =
            output_deviation(context, function->outputs.items[i], &want[i], &got[i]);
        deviation.name = function->outputs.items[i].name;
        deviation.is_output = true;
        PUSH(context, m.deviations, deviation);
    }
    if (m.deviations.count)
        qsort(m.deviations.items, (size_t)m.deviations.count, sizeof(Deviation),
              compare_deviations);
    return m.deviations;
}

StringList costliest_modules(Context *context, DeviationList deviations, int most)
{
    const double least_share = 0.25; /* of the worst */
    StringList modules = {0};
    for (double least = 0; modules.count < most;) {
        const Deviation *worst = NULL;
        for (const Deviation *d = deviations.items; d < deviations.items + deviations.count; d++) {
            bool is_new = d->module && *d->module && d->own_error > least;
            for (int i = 0; is_new && i < modules.count; i++)
                is_new = strcmp(modules.items[i], d->module) != 0;
            worst = is_new && (!worst || d->own_error > worst->own_error) ? d : worst;
        }
        if (!worst)
            break;
        least = modules.count ? least : least_share * fmin(worst->own_error, 1);
        PUSH(context, modules, worst->module);
    }
    return modules;
}
