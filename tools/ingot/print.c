/* The summary of a library, and the tables of a measurement. */
#include "print.h"

#include "library/describe.h"

#include <stdio.h>
#include <string.h>

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void print_stream(const Model *model)
{
    const Function *step = model->program->functions.items[stream_entry(model)];
    if (stream_finish_entry(model) < 0)
        printf("  a window: each hop reuses %.1f%% of its work\n",
               100 * real_at(model->stream, "reused"));
    for (int i = 0; i < step->outputs.count; i++) {
        StreamPort port = stream_output(model, i);
        if (port.axis != NO_AXIS)
            printf("  a sequence: each hop gives %lld steps of %s, with a delay of %lld\n",
                   (long long)port.hop, step->outputs.items[i].name, (long long)port.delay);
    }
}

void print_summary(const Library *library)
{
    Context *context = library->context;
    const Compilation *c = library_compilation(library);
    const Figures *f = &library->figures;
    Text labels = text_new(context);
    for (int i = 0; i < library->variants.count; i++)
        text_print(&labels, "%s%s", i ? "," : "",
                   library->variants.items[i].compilation->target.label);
    printf("%s for %s: %d operators in, %d kernels out, %d steps\n", library->name, labels.data,
           c->operators.count, c->lowered.kernel_count, c->lowered.steps.count);
    if (!library->options->emits_c)
        printf("  code     %10s\n", bytes_text(context, f->code));
    printf("  weights  %10s%s\n", bytes_text(context, f->weights),
           library->options->has_weights_file ? "  in their own file" : "");
    printf("  arena    %10s  for at most %s of live tensors\n", bytes_text(context, f->arena),
           bytes_text(context, f->live));
    const ScheduleOptions *schedule = &library->options->schedule;
    for (int i = 0; i < schedule->ram_count; i++)
        printf("           %10s  in %s, of %s\n", bytes_text(context, f->arenas[i]),
               schedule->rams[i].name, bytes_text(context, schedule->rams[i].bytes));
    if (f->state)
        printf("  state    %10s\n", bytes_text(context, f->state));
    if (!library->options->emits_c)
        printf("  stack    %10s\n", bytes_text(context, f->stack));
    if (c->model.stream)
        print_stream(&c->model);
    for (int i = 0; i < c->plan->capped_symbols.count; i++) {
        Size size = c->plan->capped_symbols.items[i];
        const Symbol *symbol = size->symbol;
        printf("  %s is at most %lld; --max %s=N %s that\n",
               described(context, symbol->label, symbol->location),
               (long long)size_planned_bound(size), symbol->label,
               symbol->is_capped ? "changes" : "lowers");
    }
}

static void print_step(const json_t *step, int name_width, double total_ms, double peak)
{
    double ms = real_at(step, "ms"), gflops = real_at(step, "gflops");
    printf("%5d %9.4f %5.1f%%", (int)integer_at(step, "step"), ms, 100 * ms / total_ms);
    if (json_is_real(json_object_get(step, "gflops")))
        printf(" %8.1f %5.0f%% %7.1f", gflops, 100 * gflops / peak, real_at(step, "gbytes_per_s"));
    else
        printf(" %8s %6s %7s", "-", "-", "-");
    printf("  %-*s  %s\n", name_width, text_at(step, "kernel"), text_at(step, "source"));
}

static int longest_name(const json_t *steps)
{
    size_t width = strlen("kernel");
    for (size_t i = 0; i < json_array_size(steps); i++)
        width = (size_t)max_int((int64_t)width,
                                (int64_t)strlen(text_at(json_array_get(steps, i), "kernel")));
    return (int)width;
}

static void print_profile(const json_t *measurement, const json_t *steps)
{
    double peak = real_at(measurement, "peak_gflops"), total_ms = 1e-12;
    int name_width = longest_name(steps);
    for (size_t i = 0; i < json_array_size(steps); i++)
        total_ms += real_at(json_array_get(steps, i), "ms");
    printf("%5s %9s %6s %8s %6s %7s  %-*s  %s\n", "step", "ms", "share", "GFLOP/s", "peak", "GB/s",
           name_width, "kernel", "source");
    for (size_t i = 0; i < json_array_size(steps); i++)
        print_step(json_array_get(steps, i), name_width, total_ms, peak);
    double gflops = real_at(measurement, "gflops");
    if (json_is_real(json_object_get(measurement, "gflops")))
        printf("\n%.1f GFLOP/s, %.0f%% of the FMA peak of %.1f\n", gflops, 100 * gflops / peak,
               peak);
    else
        printf("\nThe FMA peak is %.1f GFLOP/s. Rates need every size at its bound; see --max.\n",
               peak);
}

static void print_counts(const json_t *m, const json_t *steps)
{
    int name_width = longest_name(steps);
    if (steps)
        printf("%5s %13s %6s  %-*s  %s\n", "step", "instructions", "share", name_width, "kernel",
               "source");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        printf("%5d %13lld %5.1f%%  %-*s  %s\n", (int)integer_at(step, "step"),
               (long long)integer_at(step, "instructions"),
               100 * real_at(step, "instructions") / real_at(m, "instructions"), name_width,
               text_at(step, "kernel"), text_at(step, "source"));
    }
    printf("%s%s for %s under emulation: %lld instructions\n", steps ? "\n" : "",
           text_at(m, "name"), text_at(m, "target"), (long long)integer_at(m, "instructions"));
    printf("  For times, `ingot compile --with-bench` makes a benchmark to run on the device.\n");
}

static void print_times(const json_t *m, const json_t *steps)
{
    if (steps)
        print_profile(m, steps);
    int threads = (int)integer_at(m, "threads");
    printf("%s for %s on %d thread%s: median %.4g ms\n", text_at(m, "name"), text_at(m, "target"),
           threads, threads == 1 ? "" : "s", real_at(m, "median_ms"));
    printf("  %lld runs: min %.4g, p90 %.4g, p99 %.4g, first %.4g ms\n",
           (long long)integer_at(m, "runs"), real_at(m, "min_ms"), real_at(m, "p90_ms"),
           real_at(m, "p99_ms"), real_at(m, "first_ms"));
}

void print_measurement(const json_t *m)
{
    (json_object_get(m, "instructions") ? print_counts : print_times)(m,
                                                                      json_object_get(m, "steps"));
    json_t *inputs = json_object_get(m, "inputs");
    for (void *at = json_object_iter(inputs); at; at = json_object_iter_next(inputs, at))
        printf("  %s %s\n", json_object_iter_key(at),
               json_string_value(json_object_iter_value(at)));
}
