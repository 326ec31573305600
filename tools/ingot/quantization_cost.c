/* Warns when quantizing has cost a model far more than it usually does. The outputs are compared on
 * a few samples or the stored example, and only if they are bad is each layer measured. */
#include "execute/load.h"
#include "execute/samples.h"
#include "quantize/calibration.h"
#include "session.h"

#include <math.h>
#include <string.h>

enum { MOST_NAMED_LAYERS = 8 };

/* Above the worst error of each mode in docs/quantization.md. f16 weights have checks of their own.
 */
static double usual_limit(const QuantizeOptions *options)
{
    static const double by_mode[] = {
        [QUANTIZE_INT8] = 0.15, [QUANTIZE_INT8_DYNAMIC] = 0.15, [QUANTIZE_INT4_DYNAMIC] = 0.5};
    static const double by_weights[] = {[WEIGHTS_INT8] = 0.1, [WEIGHTS_INT4] = 0.5};
    double by_precision = options->has_half_precision ? 0.02 : 0;
    return fmax(fmax(by_mode[options->mode], by_weights[options->weights]), by_precision);
}

typedef struct {
    const Request *request;
    const Library *library;
    const Compilation *quantized;
    Compilation *floats; /* in a context of its own */
    SampleList samples;
    Executor *executor, *float_executor;

    /* The call with the worst output so far. */
    Deviation worst;
    CalibrationSample sample;
    int entry;
} Check;

static Executor *quantized_executor(const Check *check)
{
    const Library *library = check->library;
    if (library && !library->options->emits_c && !check->quantized->model.stream &&
        runs_in_process(library))
        return compiled_executor(library, 1);
    return quickest_executor(check->floats->context, &check->quantized->quantized, CHECKED_SAMPLES);
}

static const Array *call(Context *context, const Compilation *c, Executor *executor, int entry,
                         const Array *inputs)
{
    const Function *function = c->model.program->functions.items[entry];
    Array *outputs = NEW_ARRAY(context, Array, function->outputs.count);
    executor->reset(executor);
    executor->run(executor, context, entry, copy_inputs(context, function, inputs), outputs);
    return outputs;
}

/* Without `want`, the float model is run. */
static void compare(Check *check, int entry, CalibrationSample sample, const Array *want)
{
    if (!want && !check->float_executor) {
        run_pipeline(check->floats, LAST_FLOAT_PASS);
        Snapshot floats = snapshot_of(check->floats->model.program);
        check->float_executor = quickest_executor(check->floats->context, &floats, CHECKED_SAMPLES);
    }
    want = want ? want
                : call(check->floats->context, check->floats, check->float_executor, entry,
                       sample.inputs);
    check->executor = check->executor ? check->executor : quantized_executor(check);
    const Array *got =
        call(check->floats->context, check->quantized, check->executor, entry, sample.inputs);
    const Function *function = check->quantized->model.program->functions.items[entry];
    for (int i = 0; i < function->outputs.count; i++) {
        Deviation deviation =
            output_deviation(check->floats->context, function->outputs.items[i], &want[i], &got[i]);
        if (deviation.relative_error > check->worst.relative_error) {
            check->worst = deviation;
            check->worst.name = function->outputs.items[i].name;
            check->sample = sample;
            check->entry = entry;
        }
    }
}

/* A pattern that matches only the name. */
static const char *pattern_for(Context *context, const char *name)
{
    Text pattern = text_new(context);
    for (; *name; name++)
        text_print(&pattern, "%s%c", strchr("*?[\\", *name) ? "\\" : "", *name);
    return shell_quoted(context, pattern.data);
}

static const char *advice(const Check *check)
{
    Compilation *c = check->floats;
    run_pipeline(c, LAST_FLOAT_PASS);
    QuantizeOptions options = quantize_options(c);
    const Function *function = c->model.program->functions.items[check->entry];
    StringList names = costliest_modules(
        c->context,
        quantize_and_measure(c->model.program, &options, function, check->sample.inputs),
        MOST_NAMED_LAYERS);
    if (!names.count)
        return "`ingot verify` lists the layers";
    Text text = text_new(c->context);
    text_print(&text, "To leave the layers that cost most in float, add\n   ");
    for (int i = 0; i < names.count; i++)
        text_print(&text, " --keep-float %s", pattern_for(c->context, names.items[i]));
    return text.data;
}

static void compare_and_warn(void *data)
{
    Check *check = data;
    const Model *model = &check->quantized->model;
    int count = check->samples.count;
    for (int i = 0; i < count; i++)
        if (check->samples.items[i].is_checked)
            compare(check, 0, check->samples.items[i], check->samples.items[i].outputs);
    if (!count && !model->examples.count) {
        run_pipeline(check->floats, "prune");
        model = &check->floats->model;
    }
    if (!count && model->examples.count) {
        const Example *example = model->examples.items;
        const Function *function = model->program->functions.items[example->function];
        compare(check, example->function,
                (CalibrationSample){.name = "the stored example", .inputs = example->inputs.items},
                example->outputs.count == function->outputs.count ? example->outputs.items : NULL);
    }
    const QuantizeOptions *options = &check->request->options.quantize;
    double limit = usual_limit(options);
    if (check->worst.relative_error > limit)
        warn(check->floats->context,
             "%s changes output '%s' by %.0f%% on %s, where under %.0f%% is usual. %s",
             options->mode || !options->has_half_precision ? "quantizing" : "--precision f16",
             check->worst.name, 100 * check->worst.relative_error, check->sample.name, 100 * limit,
             advice(check));
}

static void try_comparing(void *data)
{
    context_try(((Check *)data)->floats->context, compare_and_warn, data);
}

/* A model that cannot be run here, as one with a custom operator cannot, goes unchecked. */
void check_quantization(const Request *request, const Library *library, const Compilation *c)
{
    if (usual_limit(&request->options.quantize) == 0 || !c->quantized.text)
        return;
    Context *context = request->context;
    Options *options = duplicate(context, &request->options, 1, sizeof *options);
    options->dump_after.count = 0;
    options->shows_timing = options->shows_progress = false;
    options->import.reads_example_inputs = true;
    Check check = {.request = request,
                   .library = library,
                   .quantized = c,
                   .samples = c->samples,
                   .floats = compilation_new(context_beside(context), options, NULL)};
    if (options->calibration_folder && !c->samples.count && !c->model.stream)
        check.samples = with_some_checked(calibration_read(
            context, c->model.program->functions.items[0], options->calibration_folder));
    show_progress(&request->options, "measure quantization");
    double start = seconds_now();
    context_try(context, try_comparing, &check);
    show_timing(&request->options, "measure quantization", start);
    show_progress(&request->options, NULL);
}
