/* Measures what quantization costs, by evaluating a function before and after it. A layer's error
 * includes that of every layer before it. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Context *context;
    Table *floats; /* the first contents of each layer of the float program */
    Table *layers; /* by the value that stands for each, until it has been seen */
    DeviationList deviations;
} Measurement;

static void add_deviation(Measurement *m, Deviation deviation, const Array *want, const Array *got)
{
    double wanted = 0, gotten = 0, both = 0, error = 0;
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
    }
    bool is_comparable = count == array_count(got) && isfinite(error);
    deviation.relative_error = !is_comparable ? INFINITY : error > 0 ? sqrt(error / wanted) : 0;
    deviation.cosine = is_comparable && wanted * gotten > 0 ? both / sqrt(wanted * gotten)
                                                            : deviation.relative_error == 0;
    PUSH(m->context, m->deviations, deviation);
}

static void keep_float(const Value *value, const Array *array, void *data)
{
    Measurement *m = data;
    if ((!value_is(value, OP_CONTRACT) && !value_is(value, OP_GATHER)) ||
        table_get_pointer(m->floats, value))
        return;
    Array *copy = duplicate(m->context, array, 1, sizeof *array);
    copy->data = duplicate(m->context, array->data, array_bytes(array), 1);
    table_set_pointer(m->floats, value, copy);
}

static const char *layer_name(Context *context, const Location *at)
{
    if (at && at->module && *at->module)
        return at->module;
    return at && at->file ? format_string(context, "%s:%d", at->file, at->line) : "(unnamed)";
}

static void compare_layer(const Value *value, const Array *array, void *data)
{
    Measurement *m = data;
    const Layer *layer = table_get_pointer(m->layers, value);
    const Array *want = layer ? table_get_pointer(m->floats, layer->before) : NULL;
    if (!want)
        return;
    add_deviation(m, (Deviation){.name = layer_name(m->context, layer->location)}, want, array);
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
    for (int i = 0; i < function->outputs.count; i++)
        add_deviation(&m, (Deviation){.name = function->outputs.items[i].name, .is_output = true},
                      &want[i], &got[i]);
    if (m.deviations.count)
        qsort(m.deviations.items, (size_t)m.deviations.count, sizeof(Deviation),
              compare_deviations);
    return m.deviations;
}
