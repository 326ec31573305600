/* The pipeline as one list, and the loop that runs, checks, dumps and times it. */
#include "cost/estimate.h"
#include "import/dump.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/bound.h"
#include "passes/passes.h"
#include "pipeline/compilation.h"
#include "quantize/adopt.h"
#include "restructure/narrow_caches.h"
#include "restructure/restructure.h"
#include "restructure/trim.h"
#include "schedule/schedule.h"
#include "support/files.h"
#include "support/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A pass has one of the three functions, by how much it needs to see. */
typedef struct {
    const char *name;
    void (*on_compilation)(Compilation *c);
    void (*on_program)(Program *program);
    void (*on_schedule)(const Schedule *schedule);
} Pass;

static ImportOptions import_options(const Compilation *c)
{
    const SettingList *settings = &c->options->bind.bounds;
    Bound *bounds = NEW_ARRAY(c->context, Bound, settings->count);
    for (int i = 0; i < settings->count; i++)
        bounds[i] = (Bound){settings->items[i].name, strtoll(settings->items[i].value, NULL, 10)};
    ImportOptions options = c->options->import;
    options.reads_example_inputs |= c->options->quantize.has_half_precision;
    options.bounds = bounds;
    options.bound_count = settings->count;
    return options;
}

static void import(Compilation *c)
{
    const Options *options = c->options;
    c->model = options->model ? *options->model
                              : import_model(c->context, options->model_path, import_options(c));
    c->schedule.program = c->model.program;
}

static void bind(Compilation *c)
{
    bind_inputs(&c->model, &c->options->bind);
    open_streams(&c->model, &c->options->streams, &c->options->bind.bounds);
}

static void bind_sizes(Compilation *c)
{
    bind_data_sizes(&c->model, &c->options->bind);
}

static void adapt_sensors(Compilation *c)
{
    adapt_sensor_inputs(&c->model, &c->options->sensors);
}

static void narrow_caches_if_asked(Compilation *c)
{
    if (c->options->narrows_caches)
        narrow_caches(c->model.program, c->options->cache_dtype);
}

static void stream(Compilation *c)
{
    cut_streams(&c->model, &c->options->streams);
}

static void tune_and_choose_algorithms(Compilation *c)
{
    if (c->options->tune)
        c->options->tune(c);
    choose_algorithms_to_fit(c);
}

static void plan(Compilation *c)
{
    c->plan = plan_memory(&c->schedule);
    announce_guesses(c->model.program);
}

static void lower_planned(Compilation *c)
{
    c->lowered = lower(&c->schedule, c->plan, c->earlier);
    const Model *model = &c->model;
    if (model->loops && model->loops_hash != dump_hash(loop_module_text(c->lowered.module)))
        fail(c->context,
             "%s: graph.txt no longer lowers to the loops that were dumped with it. Give the same "
             "flags, and change a choice in the dump after choose-tiles",
             c->options->model_path);
    if (model->loops && model->loops_hash != dump_hash(model->loops))
        replace_loops(&c->lowered,
                      loop_module_parse(c->context, model->loops, strlen(model->loops)));
}

static void prune_and_count(Compilation *c)
{
    Program *program = c->model.program;
    prune(program);
    for (int i = 0; i < program->functions.count; i++)
        list_operators(c, program->functions.items[i]->body);
}

static void adopt_quantized(Compilation *c)
{
    const QuantizeOptions *given = &c->options->quantize;
    c->rounds_activations = adopt(c->model.program, rescales_in_integers(c), given);
    if (given->is_integer_only && !given->mode && !c->rounds_activations)
        fail(c->context, "--integer-only needs --quantize int8, or a model that quantizes itself");
}

static void quantize_and_simplify(Compilation *c)
{
    QuantizeOptions options = quantize_options(c);
    quantize(c->model.program, &options);
    simplify(c->model.program);
    c->samples = options.samples;
    if (options.has_integer_ports)
        c->model.examples.count = 0; /* their inputs are no longer the model's */
    if (options.mode || options.weights || options.has_half_precision)
        c->quantized = snapshot_of(c->model.program);
}

/* A file of IR text may start at any stage, so each pass runs only up to the stage that it takes.
 */
static const struct {
    Pass pass;
    Stage takes;
} pipeline[] = {
    {{"import", .on_compilation = import}, STAGE_CALLS},
    {{"bind", .on_compilation = bind}, STAGE_PURE},
    {{"prune", .on_compilation = prune_and_count}, STAGE_PURE},
    {{"decompose", .on_program = decompose}, STAGE_CALLS},
    {{"bind-sizes", .on_compilation = bind_sizes}, STAGE_PURE},
    {{"propagate-strides", .on_program = propagate_strides}, STAGE_PRIMITIVE},
    {{"functionalize", .on_program = functionalize}, STAGE_STRIDED},
    {{"sensor-inputs", .on_compilation = adapt_sensors}, STAGE_PURE},
    {{"simplify", .on_program = simplify}, STAGE_PURE},
    {{"hoist", .on_program = hoist}, STAGE_PURE},
    {{"narrow-caches", .on_compilation = narrow_caches_if_asked}, STAGE_PURE},
    {{"lay-out-state", .on_program = lay_out_state}, STAGE_PURE},
    {{"bound", .on_program = bound_data_sizes}, STAGE_PURE},
    {{"adopt", .on_compilation = adopt_quantized}, STAGE_PURE},
    {{"quantize", .on_compilation = quantize_and_simplify}, STAGE_PURE},
    {{"stream", .on_compilation = stream}, STAGE_PURE},
    {{"trim", .on_schedule = trim}, STAGE_PURE},
    {{"choose-algorithms", .on_compilation = tune_and_choose_algorithms}, STAGE_PURE},
    {{"restructure", .on_schedule = restructure}, STAGE_PURE},
    {{"choose-layouts", .on_schedule = choose_layouts}, STAGE_PURE},
    {{"fuse", .on_schedule = fuse_to_fit}, STAGE_PURE},
    {{"insert-clones", .on_schedule = insert_clones}, STAGE_FUSED},
    {{"plan-memory", .on_compilation = plan}, STAGE_PLANNED},
    {{"choose-tiles", .on_schedule = choose_tiles}, STAGE_PLANNED},
    {{"lower", .on_compilation = lower_planned}, STAGE_PLANNED},
};

static int find_pass(Context *context, const char *name)
{
    Text names = text_new(context);
    for (size_t i = 0; i < COUNT_OF(pipeline); i++) {
        if (!strcmp(pipeline[i].pass.name, name))
            return (int)i;
        text_print(&names, "%s, ", pipeline[i].pass.name);
    }
    fail(context, "there is no pass '%s'. The passes are %sor all", name, names.data);
}

const char *last_dumped_pass(Context *context, const Options *options)
{
    int64_t last = 0;
    for (int i = 0; i < options->dump_after.count; i++) {
        const char *name = options->dump_after.items[i];
        last = max_int(last, find_pass(context, strcmp(name, "all") ? name : LAST_PASS));
    }
    return pipeline[last].pass.name;
}

static void dump(const Compilation *c, const char *pass, bool is_one_of_several)
{
    const char *folder = c->options->dump_folder;
    Model model = c->model;
    model.after = pass;
    model.loops = strcmp(pass, LAST_PASS) ? NULL : loop_module_text(c->lowered.module);
    if (folder) {
        dump_write(&model, is_one_of_several ? path_join(c->context, folder, pass) : folder);
        return;
    }
    show_progress(c->options, NULL);
    if (is_one_of_several)
        printf("# after %s\n", pass);
    fputs(model.loops ? model.loops : program_text(model.program, false), stdout);
    fflush(stdout);
}

static void dump_if_requested(const Compilation *c, const char *pass)
{
    const StringList *wanted = &c->options->dump_after;
    for (int i = 0; i < wanted->count; i++) {
        bool is_all = !strcmp(wanted->items[i], "all");
        if (is_all || !strcmp(wanted->items[i], pass)) {
            dump(c, pass, is_all || wanted->count > 1);
            return;
        }
    }
}

/* The passes that take a planned program keep what is written in it, and work out the rest again.
 */
static bool is_done(const Compilation *c, int pass)
{
    const Model *model = &c->model;
    if (!model->program || pipeline[pass].takes == STAGE_PLANNED)
        return false;
    bool shows_in_stage =
        pipeline[pass].takes < STAGE_PURE || pipeline[pass].pass.on_schedule == fuse_to_fit;
    return model->program->stage > pipeline[pass].takes ||
           (!shows_in_stage && model->after && pass <= find_pass(c->context, model->after));
}

static void verify_or_abort(const Compilation *c, const char *pass)
{
    const char *problem = c->lowered.module ? loop_module_verify(c->lowered.module)
                                            : program_verify(c->model.program);
    if (problem)
        assertion_failed(format_string(c->context, "after %s: %s", pass, problem), __FILE__,
                         __LINE__);
}

void run_pipeline(Compilation *c, const char *last)
{
    for (int end = find_pass(c->context, last); c->next_pass <= end; c->next_pass++) {
        const Pass *pass = &pipeline[c->next_pass].pass;
        bool is_skipped = is_done(c, c->next_pass);
        if (is_skipped && c->options->tune && pass->on_compilation == tune_and_choose_algorithms)
            fail(c->context, "%s is past %s, so it is too late for --tune. Give the model itself",
                 c->options->model_path, pass->name);
        if (is_skipped)
            continue;
        show_progress(c->options, pass->name);
        double start = seconds_now();
        if (c->model.program && c->model.program->stage >= STAGE_PURE)
            believe_batch_sizes(c->model.program);
        if (pass->on_compilation)
            pass->on_compilation(c);
        else if (pass->on_program)
            pass->on_program(c->model.program);
        else
            pass->on_schedule(&c->schedule);
        c->context->location = NULL;
        c->context->subject = NULL;
        show_timing(c->options, pass->name, start);
        dump_if_requested(c, pass->name);
        verify_or_abort(c, pass->name);
    }
    show_progress(c->options, NULL);
}
