/* Runs a model again and again through its generic call. Each run starts from the first state and
 * the given inputs. Latency is timed without hooks, and a profile in runs of its own, each beside a
 * burst of the peak so that both see the same clock speed. */
#include "execute/measure.h"

#include "execute/executor.h"
#include "execute/load.h"
#include "import/tensors.h"
#include "library/describe.h"
#include "library/report.h"
#include "runtime/ingot_pool.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FEWEST_RUNS = 5, MOST_RUNS = 100000, MOST_PROFILED_RUNS = 200, PEAK_TURNS = 100000 };

typedef LIST(double) Samples;

typedef struct Bench {
    Context *context;
    const Library *library;
    const Function *function;
    Measurement what;
    IngotModel model;
    IngotContext run;
    IngotTensor *tensors;
    double (*clock)(void);
    double last_step_end;
    double *step_seconds; /* in the current run */
    int64_t *step_calls;
} Bench;

static void *allocate_aligned(Context *context, size_t bytes)
{
    char *block = allocate(context, bytes + INGOT_ALIGNMENT, 1);
    return block + -(uintptr_t)block % INGOT_ALIGNMENT;
}

static void destroy_pool(void *pool)
{
    ingot_pool_destroy(pool);
}

static void size_output(Bench *bench, int output, int64_t count)
{
    IngotTensor *tensor = &bench->tensors[bench->function->inputs.count + output];
    DType dtype = bench->function->body->yields.items[output]->dtype;
    tensor->data = allocate_aligned(bench->context, (size_t)(count * dtype_bytes(dtype)));
    tensor->capacity = (size_t)count;
}

static void set_up(Bench *bench)
{
    Context *context = bench->context;
    const Function *function = bench->function;
    const Array *inputs = bench->what.inputs;
    int count = function->inputs.count + function->outputs.count;
    bench->tensors = NEW_ARRAY(context, IngotTensor, count);
    for (int i = 0; i < count; i++)
        bench->tensors[i].shape = NEW_ARRAY(context, int64_t, MAX_RANK);
    for (int i = 0; i < function->inputs.count; i++) {
        size_t bytes = array_bytes(&inputs[i]);
        bench->tensors[i].data = memcpy(allocate_aligned(context, bytes), inputs[i].data, bytes);
        memcpy(bench->tensors[i].shape, inputs[i].dims, sizeof inputs[i].dims);
    }
    for (int i = 0; i < function->outputs.count; i++)
        size_output(bench, i, output_capacity(context, function, inputs, i));

    size_t bytes = bench->model.arena_bytes(bench->what.threads, bench->what.entry, bench->tensors);
    bench->model.init(&bench->run, sizeof bench->run, allocate_aligned(context, bytes), bytes);
    bench->run.state_bytes = (size_t)bench->library->figures.state;
    bench->run.state = allocate_aligned(context, bench->run.state_bytes);
    IngotPool *pool = ingot_pool_create(&bench->run, bench->what.threads);
    if (!pool)
        fail(context, "cannot start %d threads", bench->what.threads);
    context_defer(context, destroy_pool, pool);
}

static bool grow_outputs(Bench *bench)
{
    bool has_grown = false;
    for (int i = 0; i < bench->function->outputs.count; i++) {
        const IngotTensor *tensor = &bench->tensors[bench->function->inputs.count + i];
        int64_t count = 1;
        for (int axis = 0; axis < bench->function->body->yields.items[i]->shape.rank; axis++)
            count *= tensor->shape[axis];
        if ((size_t)count > tensor->capacity) {
            size_output(bench, i, count);
            has_grown = true;
        }
    }
    return has_grown;
}

static double time_one_run(Bench *bench)
{
    for (;;) {
        const Array *inputs = bench->what.inputs;
        for (int i = 0; i < bench->function->inputs.count; i++)
            if (bench->function->inputs.items[i].is_written)
                memcpy(bench->tensors[i].data, inputs[i].data, array_bytes(&inputs[i]));
        bench->model.reset(&bench->run);
        double start = bench->last_step_end = bench->clock();
        IngotStatus status = bench->model.call(&bench->run, bench->what.entry, bench->tensors);
        double seconds = bench->clock() - start;
        if (status == INGOT_OK)
            return seconds;
        if (INGOT_CAUSE(status) != INGOT_OUTPUT_TOO_SMALL || !grow_outputs(bench))
            fail(bench->context, "%s\nGive inputs that the model accepts with --input.",
                 bench->model.error_text(&bench->run));
    }
}

static bool wants_more(const Bench *bench, int done, int most, double start)
{
    if (done >= most)
        return false;
    if (bench->what.runs)
        return done < bench->what.runs;
    return done < FEWEST_RUNS || seconds_now() - start < bench->what.seconds;
}

static int ascending(const void *x, const void *y)
{
    double a = *(const double *)x, b = *(const double *)y;
    return (a > b) - (a < b);
}

static double percentile(Samples samples, int percent)
{
    ASSERT(samples.count > 0);
    qsort(samples.items, (size_t)samples.count, sizeof(double), ascending);
    return samples.items[((int64_t)(samples.count - 1) * percent + 50) / 100];
}

static json_t *time_latency(Bench *bench)
{
    double first = time_one_run(bench), start = seconds_now();
    Samples samples = {0};
    while (wants_more(bench, samples.count, bench->what.runs ? INT32_MAX / 4 : MOST_RUNS, start))
        PUSH(bench->context, samples, time_one_run(bench) * 1e3);
    return json_pack("{si sf sf sf sf sf}", "runs", samples.count, "first_ms", first * 1e3,
                     "min_ms", percentile(samples, 0), "median_ms", percentile(samples, 50),
                     "p90_ms", percentile(samples, 90), "p99_ms", percentile(samples, 99));
}

static int32_t after_step(void *user, int32_t step)
{
    Bench *bench = user;
    double now = bench->clock();
    bench->step_seconds[step] += now - bench->last_step_end;
    bench->step_calls[step]++;
    bench->last_step_end = now;
    return 0;
}

static size_t step_count(const Bench *bench)
{
    return (size_t)bench->library->figures.steps;
}

static void watch_steps(Bench *bench)
{
    bench->step_seconds = NEW_ARRAY(bench->context, double, step_count(bench));
    bench->step_calls = NEW_ARRAY(bench->context, int64_t, step_count(bench));
    bench->run.after_step = after_step;
    bench->run.user = bench;
}

static void time_steps_once(Bench *bench)
{
    memset(bench->step_seconds, 0, step_count(bench) * sizeof *bench->step_seconds);
    memset(bench->step_calls, 0, step_count(bench) * sizeof *bench->step_calls);
    time_one_run(bench);
}

/* A step's operations and bytes are known at the bounds only. */
static bool is_at_bounds(const Bench *bench, const Lowered *lowered)
{
    for (int i = 0; i < bench->function->inputs.count; i++)
        if (array_count(&bench->what.inputs[i]) !=
            largest_count(&bench->function->body->parameters.items[i]->shape))
            return false;
    return lowered->plan->capped_symbols.count == 0;
}

static json_t *rate(bool is_known, double amount, double seconds)
{
    return is_known && seconds > 0 ? json_real(amount / seconds * 1e-9) : json_null();
}

static json_t *describe_steps(const Bench *bench, const Lowered *lowered, const Samples *samples,
                              double peak)
{
    bool is_known = is_at_bounds(bench, lowered);
    json_t *steps = json_array();
    double total_flops = 0, total_seconds = 0;
    for (int i = 0; i < lowered->steps.count; i++) {
        const Step *step = &lowered->steps.items[i];
        double calls = (double)bench->step_calls[i], seconds = percentile(samples[i], 50);
        if (calls == 0)
            continue;
        total_flops += calls * (double)step->flops;
        total_seconds += seconds;
        json_array_append_new(
            steps, json_pack("{si ss so sI sf so so}", "step", i, "kernel", step->name, "source",
                             json_text(location_text(bench->context, step_source(step))), "calls",
                             (json_int_t)calls, "ms", seconds * 1e3, "gflops",
                             rate(is_known, calls * (double)step->flops, seconds), "gbytes_per_s",
                             rate(is_known, calls * (double)step->bytes_moved, seconds)));
    }
    return json_pack("{sf so so}", "peak_gflops", peak * 1e-9, "gflops",
                     rate(is_known, total_flops, total_seconds), "steps", steps);
}

static json_t *time_steps(Bench *bench)
{
    Context *context = bench->context;
    const Compilation *c = bench->library->variants.items[bench->run.variant].compilation;
    size_t count = (size_t)c->lowered.steps.count;
    Peak peak = peak_load(context, &c->target);
    float *sink = NEW_ARRAY(context, float, 1024);
    Samples peaks = {0}, *samples = NEW_ARRAY(context, Samples, count);
    watch_steps(bench);
    for (double start = seconds_now(); wants_more(bench, peaks.count, MOST_PROFILED_RUNS, start);) {
        time_steps_once(bench);
        for (size_t i = 0; i < count; i++)
            PUSH(context, samples[i], bench->step_seconds[i]);
        double before = seconds_now();
        peak.spin(sink, PEAK_TURNS);
        PUSH(context, peaks, PEAK_TURNS * peak.flops_per_turn / (seconds_now() - before));
    }
    return describe_steps(bench, &c->lowered, samples, percentile(peaks, 50) * bench->what.threads);
}

static void release_run(void *bench)
{
    ingot_release(&((Bench *)bench)->run);
}

static Bench *bench_new(const Library *library, IngotModel loaded, Measurement what)
{
    Bench *bench = NEW(library->context, Bench);
    *bench = (Bench){.context = library->context,
                     .library = library,
                     .function =
                         library_compilation(library)->model.program->functions.items[what.entry],
                     .what = what,
                     .clock = seconds_now,
                     .model = loaded};
    set_up(bench);
    context_defer(library->context, release_run, bench);
    return bench;
}

/* It stands still while another process has the core, as one will in a parallel build. */
static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

Stopwatch *stopwatch_new(const Library *library, IngotModel loaded, Measurement what)
{
    Bench *bench = bench_new(library, loaded, what);
    bench->clock = thread_seconds;
    watch_steps(bench);
    return bench;
}

void stopwatch_run(Stopwatch *watch, double *least)
{
    time_steps_once(watch);
    for (size_t i = 0; i < step_count(watch); i++)
        if (watch->step_calls[i] && (least[i] == 0 || watch->step_seconds[i] < least[i]))
            least[i] = watch->step_seconds[i];
}

static json_t *time_runs(const Library *library, Measurement what)
{
    Context *context = library->context;
    Bench *bench = bench_new(library, load_model(library), what);
    json_t *result = json_owned(
        context,
        json_pack("{ss so si sI}", "name", library->name, "target",
                  json_text(library->variants.items[bench->run.variant].compilation->target.name),
                  "threads", what.threads, "arena_bytes", (json_int_t)bench->run.arenas[0].bytes));
    show_progress(library->options, "measure");
    json_object_update_new(result, time_latency(bench));
    if (what.wants_profile)
        json_object_update_new(result, time_steps(bench));
    show_progress(library->options, NULL);
    return result;
}

json_t *measure(const Library *library, Measurement what)
{
    json_t *result = (runs_in_process(library) ? time_runs : count_instructions)(library, what);
    const Program *program = library_compilation(library)->model.program;
    json_t *shapes = json_object();
    for (int i = 0; i < program->functions.items[what.entry]->inputs.count; i++)
        json_object_set_new(shapes, library->signatures.items[what.entry].tensors.items[i],
                            json_text(array_shape_text(library->context, &what.inputs[i])));
    json_object_set_new(result, "inputs", shapes);
    return result;
}
