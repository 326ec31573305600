/* A compilation's state, and what it shows of its progress. */
#include "pipeline/compilation.h"

#include "quantize/calibration.h"
#include "stream/signal_arrays.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

void list_operators(Compilation *c, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (node->op != OP_CONSTANT)
            PUSH(c->context, c->operators,
                 node->op == OP_CALL ? node->attributes.name : op_info(node->op)->name);
        for (int i = 0; i < node->region_count; i++)
            list_operators(c, node->regions[i]);
        for (int i = 0; i < node->attributes.argument_count; i++)
            if (node->attributes.arguments[i].kind == ARGUMENT_REGION)
                list_operators(c, node->attributes.arguments[i].region);
    }
}

/* Without a name if there is no one target. */
static Target target_of(const Compilation *c)
{
    const Options *given = c->options;
    if (c->target.name || !strcmp(given->targets, "reference") || strchr(given->targets, ','))
        return c->target;
    return target_configure(c->context, given->targets, given->overrides);
}

static bool avoids_floats(const Compilation *c)
{
    Target target = target_of(c);
    return c->options->quantize.is_integer_only || (target.name && !target.has_fpu);
}

bool rescales_in_integers(const Compilation *c)
{
    return avoids_floats(c) || target_of(c).has_slow_floats;
}

SampleList calibration_samples(const Compilation *c)
{
    Program *program = c->model.program;
    const Function *first = program->functions.items[0];
    const StreamOptions *streams = &c->options->streams;
    SampleList signals = calibration_read(c->context, signal_signature(program, first, streams),
                                          c->options->calibration_folder);
    return with_some_checked(samples_in_windows(program, first, streams, signals));
}

SampleList with_some_checked(SampleList samples)
{
    for (int64_t i = 0; samples.count && i < CHECKED_SAMPLES; i++)
        samples.items[i * samples.count / CHECKED_SAMPLES].is_checked = true;
    return samples;
}

/* Among several CPUs, those without it keep float32. */
static bool can_use_halves(const Compilation *c)
{
    Target target = target_of(c);
    if (!target.name || target.has_half_arithmetic)
        return true;
    bool has_use = false;
    char *names = format_string(c->context, "%s", c->options->targets);
    for (const char *name; (name = strsep(&names, ","));)
        has_use |= target_configure(c->context, name, c->options->overrides).has_half_arithmetic;
    if (!has_use)
        fail(c->context,
             "--precision f16 needs half-precision arithmetic, which %s lacks. AArch64 has it from "
             "ARMv8.2 (cortex-a55, cortex-a76) and Cortex-M with Helium (cortex-m55, cortex-m85). "
             "On any CPU, --weights f16 halves the weights",
             target.label);
    warn(c->context, "%s lacks half-precision arithmetic, so its variant stays float32",
         target.label);
    return false;
}

/* The first few of the first function's. */
static SampleList example_samples(const Compilation *c)
{
    SampleList samples = {0};
    for (int i = 0; i < c->model.examples.count && samples.count < CHECKED_SAMPLES; i++)
        if (c->model.examples.items[i].function == 0)
            PUSH(c->context, samples,
                 (CalibrationSample){.name = "the stored example",
                                     .inputs = c->model.examples.items[i].inputs.items});
    return with_some_checked(samples);
}

QuantizeOptions quantize_options(const Compilation *c)
{
    const Options *given = c->options;
    QuantizeOptions options = given->quantize;
    options.runner_options = given;
    options.has_slow_floats = rescales_in_integers(c);
    options.has_half_precision = options.has_half_precision && can_use_halves(c);
    if ((options.mode || options.has_half_precision) && given->calibration_folder)
        options.samples = calibration_samples(c);
    else if (options.has_half_precision && !options.mode)
        options.samples = example_samples(c);
    if (options.mode != QUANTIZE_INT8)
        return options;
    options.is_integer_only = rescales_in_integers(c);
    options.avoids_floats = avoids_floats(c);
    return options;
}

static void destroy_context(void *context)
{
    context_destroy(context);
}

Context *context_beside(Context *owner)
{
    Context *context = context_create();
    context_defer(owner, destroy_context, context);
    return context;
}

Compilation *compilation_new(Context *context, const Options *options, const Target *target)
{
    Compilation *c = NEW(context, Compilation);
    c->context = context;
    c->options = options;
    if (target)
        c->target = *target;
    c->schedule.target = &c->target;
    c->schedule.options = options->schedule;
    return c;
}

void show_progress(const Options *options, const char *activity)
{
    if (options->shows_progress)
        fprintf(stderr, "\r\033[K%s%s", activity ? activity : "", activity ? "..." : "");
}

void show_timing(const Options *options, const char *activity, double start)
{
    if (!options->shows_timing)
        return;
    show_progress(options, NULL);
    fprintf(stderr, "%9.1f ms  %s\n", (seconds_now() - start) * 1e3, activity);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
