/* `ingot verify`: runs the compiled model on each stored example, or on one set of inputs beside
 * the reference evaluator, and compares. A stream is compared with the model that is not streamed.
 */
#include "execute/samples.h"
#include "execute/streamed.h"
#include "import/tensors.h"
#include "session.h"
#include "stream/signal_arrays.h"

#include <math.h>
#include <string.h>

typedef struct {
    const Request *request;
    Session session;
    int compared, different;
} Verifier;

static double element(const Array *array, int64_t index)
{
    return scalar_to_double(array->dtype, scalar_load(array->dtype, array->data, index));
}

/* A 16-bit float can differ by its last two bits, whatever the tolerance. */
static double tolerance_for(double chosen, DType dtype)
{
    return fmax(chosen, dtype == DTYPE_F16 ? 0x1p-9 : dtype == DTYPE_BF16 ? 0x1p-6 : 0);
}

/* The worst error, as a share of the expected value plus the largest finite one. Integers, NaNs and
 * infinities are either the same or infinitely wrong. */
static double worst_error(const Array *got, const Array *want, int64_t *where)
{
    int64_t count = array_count(want);
    double largest = 0, worst = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(element(want, i)))
            largest = fmax(largest, fabs(element(want, i)));
    for (int64_t i = 0; i < count; i++) {
        double x = element(got, i), y = element(want, i), error = INFINITY;
        if (!dtype_is_float(want->dtype)) {
            if (scalar_load(got->dtype, got->data, i).integer ==
                scalar_load(want->dtype, want->data, i).integer)
                error = 0;
        } else if (x == y || (isnan(x) && isnan(y))) {
            error = 0;
        } else if (isfinite(x) && isfinite(y)) {
            error = fabs(x - y) / (fabs(y) + largest);
        }
        if (error > worst) {
            worst = error;
            *where = i;
        }
    }
    return worst;
}

static void compare(Verifier *v, const char *label, Port port, const Array *got, const Array *want)
{
    Context *context = v->request->context;
    const char *shape = array_shape_text(context, got), *wanted = array_shape_text(context, want);
    printf("%s, %s %s%s: ", label, port.name, dtype_user_name(got->dtype), shape);
    v->compared++;
    if (got->dtype != want->dtype || strcmp(shape, wanted) != 0) {
        printf("DIFFERS: expected %s%s\n", dtype_user_name(want->dtype), wanted);
        v->different++;
        return;
    }
    int64_t where = 0;
    double error = worst_error(got, want, &where);
    if (error <= tolerance_for(chosen_tolerance(v->request, v->session.compilation), want->dtype)) {
        printf("ok, error %.2g\n", error);
        return;
    }
    printf("DIFFERS: error %.2g; element %lld is %.9g, expected %.9g\n", error, (long long)where,
           element(got, where), element(want, where));
    v->different++;
}

static void verify_examples(Verifier *v, const Model *model)
{
    Context *context = v->request->context;
    for (int k = 0; k < model->examples.count; k++) {
        const Example *example = &model->examples.items[k];
        const Function *function = v->session.program->functions.items[example->function];
        if (example->outputs.count != function->outputs.count)
            fail(context, "example %d has %d outputs, but the model has %d", k + 1,
                 example->outputs.count, function->outputs.count);
        const char *label = context->subject = format_string(context, "example %d", k + 1);
        Array *outputs =
            session_call(v->request, &v->session, example->function,
                         copy_arrays(context, example->inputs.count, example->inputs.items));
        context->subject = NULL;
        for (int i = 0; i < function->outputs.count; i++)
            compare(v, label, function->outputs.items[i], &outputs[i], &example->outputs.items[i]);
    }
}

static void verify_entry(Verifier *v, const Session *reference, int entry)
{
    const Function *function = v->session.program->functions.items[entry];
    Array *inputs = sample_inputs(v->request, reference->compilation, entry);
    Array *expected_inputs = copy_arrays(v->request->context, function->inputs.count, inputs);
    const Array *expected = session_call(v->request, reference, entry, expected_inputs);
    const Array *outputs = session_call(v->request, &v->session, entry, inputs);
    for (int i = 0; i < function->outputs.count; i++)
        compare(v, function->name, function->outputs.items[i], &outputs[i], &expected[i]);
    for (int i = 0; i < function->inputs.count; i++)
        if (function->inputs.items[i].is_written)
            compare(v, function->name, function->inputs.items[i], &inputs[i], &expected_inputs[i]);
}

/* The --input signals, or else a sample twice over, which takes each ring all the way round. */
static Array *window_signals(const Verifier *v, const Session *whole, int entry)
{
    const Request *request = v->request;
    const Function *function = whole->program->functions.items[entry];
    if (request->inputs.count)
        return read_inputs(request,
                           signal_signature(whole->program, function, &request->options.streams));
    const Model *model = &v->session.compilation->model;
    Array *signals = sample_inputs(request, whole->compilation, entry);
    int64_t hops = 0;
    for (int i = 0; i < function->inputs.count; i++) {
        StreamPort port = stream_input(model, i);
        if (port.axis == NO_AXIS)
            continue;
        hops = hops ? hops : 2 * port.window / port.hop;
        Array twice =
            arrays_joined(request->context, 2, (Array[]){signals[i], signals[i]}, port.axis);
        signals[i] = array_steps(request->context, &twice, port.axis, 0, hops * port.hop);
    }
    return signals;
}

/* A whole window costs many hops, so only a few are compared, unless the model has state. */
static void verify_window(Verifier *v, const Session *whole, int entry)
{
    enum { PARTS = 3 };
    Context *context = v->request->context;
    const Model *model = &v->session.compilation->model;
    const Function *function = whole->program->functions.items[entry];
    Array *signals = window_signals(v, whole, entry);
    int64_t count = count_hops(context, model, signals);
    if (!count)
        fail(context, "the signal is shorter than one hop");
    for (int64_t hop = 0; hop < count; hop++) {
        Array *window = duplicate(context, signals, (size_t)function->inputs.count, sizeof(Array));
        for (int i = 0; i < function->inputs.count; i++)
            if (stream_input(model, i).axis == NO_AXIS && function->inputs.items[i].is_written)
                window[i] = *copy_arrays(context, 1, &signals[i]);
        const Array *outputs = run_hop(v->session.executor, context, model, signals, hop);
        bool is_compared = !hop || (hop + 1) * PARTS / count != hop * PARTS / count;
        if (!is_compared && !whole->program->state.count)
            continue;
        for (int i = 0; i < function->inputs.count; i++) {
            StreamPort port = stream_input(model, i);
            if (port.axis != NO_AXIS)
                window[i] = array_steps(context, &signals[i], port.axis,
                                        (hop + 1) * port.hop - port.window, port.window);
        }
        const Array *expected = session_call(v->request, whole, entry, window);
        for (int i = 0; is_compared && i < function->outputs.count; i++)
            compare(v, format_string(context, "hop %lld", (long long)hop),
                    function->outputs.items[i], &outputs[i], &expected[i]);
    }
}

/* Gives what it compared with. */
static const char *verify_stream(Verifier *v, int entry)
{
    const Request *request = v->request;
    const Model *model = &v->session.compilation->model;
    Session whole = session_of_whole(request);
    if (whole.compilation->model.stream)
        fail(request->context, "this dump is streamed already, so it has no whole to compare with");
    bool is_window = stream_finish_entry(model) < 0;
    if (is_window)
        verify_window(v, &whole, entry);
    v->session.executor = unstreamed_executor(v->session.executor, model);
    if (!is_window)
        verify_entry(v, &whole, entry);
    if (is_quantizing(request) || whole.program->state.count ||
        !first_example(request, whole.compilation, entry))
        return "the whole model in the reference evaluator";
    verify_examples(v, &whole.compilation->model);
    return "the whole model in the reference evaluator, and its stored outputs";
}

typedef struct {
    const Request *request;
    Compilation *compilation;
    const Session *compiled; /* if its sums round more than the evaluator's; else NULL */
} Costing;

/* The files are for the quantized model's ports. */
static const Array *dequantized_inputs(const Request *request, const Function *floats, int entry)
{
    const Function *function = session_of_reference(request).program->functions.items[entry];
    Array *inputs = read_inputs(request, function);
    for (int i = 0; i < function->inputs.count; i++)
        inputs[i] = array_for_port(request->context, function->inputs.items[i],
                                   floats->body->parameters.items[i]->dtype, inputs[i]);
    return inputs;
}

static void print_deviation(const Deviation *d)
{
    printf("  %7.3f%%  %8.5f  %s %s\n", 100 * d->relative_error, d->cosine,
           d->is_output ? "output" : "layer", d->name);
}

/* The evaluator rounds a layer's operands but sums exactly, so only compiled code shows all that
 * half precision costs. Gives a deviation for each output. */
static const Deviation *compiled_deviations(const Costing *costing, int entry, const Array *inputs)
{
    const Compilation *c = costing->compilation;
    const Function *function = c->model.program->functions.items[entry];
    const Session *session = costing->compiled;
    Snapshot floats = snapshot_of(c->model.program);
    Session exact = {.program = c->model.program,
                     .executor = quickest_executor(c->context, &floats, 1)};
    const Array *want =
        session_call(costing->request, &exact, entry, copy_inputs(c->context, function, inputs));
    const Function *rounded = session->program->functions.items[entry];
    const Array *got =
        session_call(costing->request, session, entry, copy_inputs(c->context, rounded, inputs));
    session->executor->reset(session->executor);
    Deviation *deviations = NEW_ARRAY(c->context, Deviation, function->outputs.count);
    for (int i = 0; i < function->outputs.count; i++) {
        deviations[i] = output_deviation(c->context, rounded->outputs.items[i], &want[i], &got[i]);
        deviations[i].name = function->outputs.items[i].name;
        deviations[i].is_output = true;
    }
    return deviations;
}

static void print_deviations(void *data)
{
    const Costing *costing = data;
    Compilation *c = costing->compilation;
    run_pipeline(c, LAST_FLOAT_PASS);
    QuantizeOptions options = quantize_options(c);
    int entry = chosen_entry(costing->request, c->model.program);
    bool is_given = costing->request->inputs.count || first_example(costing->request, c, entry);
    is_given &= !costing->request->options.streams.count; /* a signal need not fit a window */
    const Array *inputs =
        !is_given && !entry && options.samples.count ? options.samples.items[0].inputs
        : costing->request->inputs.count && options.has_integer_ports
            ? dequantized_inputs(costing->request, c->model.program->functions.items[entry], entry)
            : sample_inputs(costing->request, c, entry);
    const Function *function = c->model.program->functions.items[entry];
    const Deviation *compiled =
        costing->compiled ? compiled_deviations(costing, entry, inputs) : NULL;
    DeviationList found = quantize_and_measure(c->model.program, &options, function, inputs);
    printf("Against float, worst first:\n     error    cosine\n");
    for (const Deviation *d = found.items; d < found.items + found.count; d++)
        print_deviation(d);
    if (compiled)
        printf("In compiled code, whose sums are rounded too:\n");
    for (int i = 0; compiled && i < function->outputs.count; i++)
        print_deviation(&compiled[i]);
}

static void report_quantization(const Request *request, const Session *compiled)
{
    Context *own = context_beside(request->context);
    Costing costing = {request, compilation_new(own, &request->options, NULL), compiled};
    if (context_try(own, print_deviations, &costing) != STATUS_OK)
        fail_verbatim(request->context, own->error);
}

void command_verify(const Request *request)
{
    bool is_quantized = is_quantizing(request);
    bool rounds_sums = request->options.quantize.has_half_precision && !request->uses_reference &&
                       !request->options.streams.count;
    if (is_quantized && !rounds_sums)
        report_quantization(request, NULL);
    if (is_quantized && request->uses_reference && !request->options.streams.count)
        return;
    Verifier v = {.request = request, .session = session_open(request)};
    if (rounds_sums)
        report_quantization(request, &v.session);
    int entry = chosen_entry(request, v.session.program);
    bool is_stored = !is_quantized && first_example(request, v.session.compilation, entry);
    const char *oracle = is_stored ? "the stored outputs" : "the reference evaluator";
    if (entry == stream_entry(&v.session.compilation->model)) {
        oracle = verify_stream(&v, entry);
    } else if (is_stored) {
        verify_examples(&v, &v.session.compilation->model);
    } else if (request->uses_reference) {
        fail(request->context,
             "there are no stored outputs to check the reference evaluator against");
    } else {
        Session reference = session_of_reference(request);
        bool is_all = !request->entry && !request->inputs.count && !request->sizes.count;
        for (int end = is_all ? v.session.program->functions.count : entry + 1; entry < end;
             entry++)
            verify_entry(&v, &reference, entry);
    }
    if (v.different)
        fail(request->context, "%d of %d results differ from %s by more than %g", v.different,
             v.compared, oracle, chosen_tolerance(request, v.session.compilation));
    printf("All results match %s.\n", oracle);
}
