/* Compiled code shows a value by calling back into the compiler, as it would call a custom
 * operator. That works alike in branches, in loops and at dynamic sizes. */
#include "execute/samples.h"

#include "cost/estimate.h"
#include "execute/load.h"
#include "import/tensors.h"
#include "ir/builder.h"
#include "ir/evaluate.h"

#include <stdio.h>

/* Roughly, and only to choose between the two. */
#define EVALUATED_PRODUCT_SECONDS 0.5e-9
#define EVALUATED_ELEMENT_SECONDS 1e-8
#define COMPILED_NODE_SECONDS 5e-3

typedef struct {
    double evaluating, compiling;
} Seconds;

static void add_seconds(const Region *region, double runs, Seconds *seconds)
{
    FOR_EACH_NODE (node, region) {
        double steps = node->op == OP_LOOP ? (double)size_largest(node->symbols[0]) + 1 : 1;
        for (int i = 0; i < node->region_count; i++)
            add_seconds(node->regions[i], runs * steps, seconds);
        if (node->result_count != 1 || node->op == OP_CONSTANT)
            continue;
        double each = EVALUATED_ELEMENT_SECONDS;
        if (node->op == OP_CONTRACT)
            each += EVALUATED_PRODUCT_SECONDS * node_summed_count(node);
        seconds->evaluating += runs * each * shape_largest_count(&node->results[0]->shape);
        seconds->compiling += COMPILED_NODE_SECONDS;
    }
}

static bool repays_compiling(const Program *program, int runs)
{
    Seconds seconds = {0};
    add_seconds(program->functions.items[0]->body, runs, &seconds);
    return seconds.evaluating > seconds.compiling;
}

typedef struct {
    Program *program;
    Executor *executor;
} Build;

static void build_for_host(void *data)
{
    Build *build = data;
    Context *context = build->program->context;
    Model *model = NEW(context, Model);
    *model = (Model){.program = build->program, .name = "samples", .after = LAST_PURE_PASS};
    Options *options = NEW(context, Options);
    /* Winograd's transform of the weights takes longer than it would save. */
    *options = (Options){.model = model, .targets = "native", .schedule.direct_convolution = true};
    const Library *library = library_build(context, options);
    if (runs_in_process(library))
        build->executor = compiled_executor(library, 1);
}

/* NULL if only the evaluator can run it, as when a size has no bound. It changes the program. */
static Executor *host_executor(Program *program)
{
    Build build = {program, NULL};
    context_try(program->context, build_for_host, &build);
    return build.executor;
}

Executor *quickest_executor(Context *owner, const Snapshot *snapshot, int runs)
{
    Program *program = snapshot_copy(context_beside(owner), snapshot);
    Executor *compiled = repays_compiling(program, runs)
                             ? host_executor(snapshot_copy(context_beside(owner), snapshot))
                             : NULL;
    return compiled ? compiled : reference_executor(program);
}

/* A call's operand is named by the address of one of these. */
typedef struct {
    const Watch *watch;
    const Value *value;
} Probe;

/* The command exports this to the code that it loads. */
IngotCustomOperator ingot_probe;

int32_t ingot_probe(void *user, const IngotOperand *inputs, size_t input_count,
                    const IngotOperand *outputs, size_t output_count)
{
    (void)user, (void)input_count, (void)outputs, (void)output_count;
    const Probe *probe = NULL;
    sscanf(inputs->name, "%p", (void **)&probe);
    Array array = {.dtype = probe->value->dtype, .rank = (int)inputs->rank, .data = inputs->data};
    for (int axis = 0; axis < array.rank; axis++)
        array.dims[axis] = inputs->shape[axis];
    probe->watch->observe(probe->value, &array, probe->watch->data);
    return 0;
}

static void add_probes(Builder b, const Watch *watch, int count, Value *const *originals,
                       Value *const *copies)
{
    for (int i = 0; i < count; i++) {
        if (!watch->is_watched[originals[i]->id])
            continue;
        Probe *probe = duplicate(b.context, &(Probe){watch, originals[i]}, 1, sizeof(Probe));
        Argument *name = NEW(b.context, Argument);
        name->name = format_string(b.context, "%p", (void *)probe);
        ir_node(&b, OP_EXTERNAL, 1, &copies[i],
                (Attributes){.name = "ingot_probe", .argument_count = 1, .arguments = name});
    }
}

static void probe_region(Program *program, const Watch *watch, const Region *original, Region *copy)
{
    Builder b = {program->context, program, copy, copy->first};
    add_probes(b, watch, copy->parameters.count, original->parameters.items,
               copy->parameters.items);
    FOR_EACH_NODE (twin, original) {
        Node *node = b.before;
        b.before = node->next;
        if (node->op == OP_UNDEFINED) /* as in the evaluator, so that no stray bits are seen */
            node->op = OP_FILL;
        for (int i = 0; i < node->region_count; i++)
            probe_region(program, watch, twin->regions[i], node->regions[i]);
        add_probes(b, watch, node->result_count, twin->results, node->results);
    }
}

/* A stream's length needs no bound, but its samples have one. */
static void bound_by_samples(const Function *function, SampleList samples)
{
    const SizeSource *sources = size_sources(function->symbols.items[0]->context, function);
    for (const SizeSource *s = sources; s < sources + function->symbols.count; s++) {
        int64_t longest = 0;
        for (int i = 0; i < samples.count; i++)
            longest = max_int(longest, samples.items[i].inputs[s->input].dims[s->axis]);
        Size dim = function->body->parameters.items[s->input]->shape.dims[s->axis];
        Size most = solve_for(dim, s->symbol, size_constant(dim->context, longest));
        if (size_range(s->symbol).high >= INT32_MAX && size_range(most).high < INT32_MAX)
            size_narrow(s->symbol, (Range){INT64_MIN, max_int(size_range(most).high,
                                                              size_range(s->symbol).low + 1)});
    }
}

static Executor *probed_executor(Context *context, const Program *program, const Watch *watch)
{
    Snapshot snapshot = snapshot_of(program);
    Program *copy = snapshot_copy(context, &snapshot);
    copy->functions.count = 1;
    const Function *function = copy->functions.items[0];
    probe_region(copy, watch, program->functions.items[0]->body, function->body);
    if (function->symbols.count)
        bound_by_samples(function, watch->samples);
    return host_executor(copy);
}

static void observe_if_watched(const Value *value, const Array *array, void *data)
{
    const Watch *watch = data;
    if (watch->is_watched[value->id])
        watch->observe(value, array, watch->data);
}

typedef struct {
    const Function *function;
    const CalibrationSample *sample;
    Executor *executor;
    Context *context;
    Array *outputs;
} Call;

static void call_compiled(void *data)
{
    const Call *c = data;
    c->context->subject = c->sample->name;
    c->executor->run(c->executor, c->context, 0,
                     copy_inputs(c->context, c->function, c->sample->inputs), c->outputs);
}

/* Only the outputs of a checked sample last. */
static void run_compiled(Context *context, Call call)
{
    call.context = call.sample->is_checked ? context_beside(context) : context_create();
    bool has_failed = context_try(call.context, call_compiled, &call) != STATUS_OK;
    const char *error = has_failed ? format_string(context, "%s", call.context->error) : NULL;
    if (!call.sample->is_checked)
        context_destroy(call.context);
    if (error)
        fail_verbatim(context, error);
}

static bool has_memory(const Program *program, const Region *region)
{
    bool has = program->state.count;
    FOR_EACH_NODE (node, region) {
        has |= node->op == OP_RANDOM;
        for (int i = 0; i < node->region_count; i++)
            has |= has_memory(program, node->regions[i]);
    }
    return has;
}

void run_samples(const Options *options, Program *program, const Watch *watch)
{
    Context *context = program->context;
    const Function *function = program->functions.items[0];
    int count = watch->samples.count;
    double start = seconds_now();
    show_progress(options, "calibrate: compile");
    Executor *compiled = repays_compiling(program, count)
                             ? probed_executor(context_beside(context), program, watch)
                             : NULL;
    if (compiled)
        show_timing(options, "of quantize: compile for calibration", start);
    start = seconds_now();
    Evaluator *evaluator = evaluator_new(program);
    evaluator_observe(evaluator, observe_if_watched, (void *)watch);
    for (int i = 0; i < count; i++) {
        CalibrationSample *sample = &watch->samples.items[i];
        show_progress(options, format_string(context, "calibrate: sample %d of %d", i + 1, count));
        Array *outputs = NEW_ARRAY(context, Array, function->outputs.count);
        context->subject = sample->name;
        if (compiled)
            run_compiled(context, (Call){function, sample, compiled, NULL, outputs});
        else
            evaluator_run(evaluator, function, copy_inputs(context, function, sample->inputs),
                          outputs);
        if (sample->is_checked && (!i || !has_memory(program, function->body)))
            sample->outputs = outputs;
    }
    context->subject = NULL;
    show_timing(options, "of quantize: run the samples", start);
    show_progress(options, "quantize");
}
