/* `ingot run`: calls a model once, or streams a signal through it, and writes or prints its
 * outputs.
 */
#include "execute/streamed.h"
#include "formats/npy.h"
#include "import/tensors.h"
#include "session.h"
#include "stream/signal_arrays.h"

#include <string.h>

enum { PRINTED_ELEMENTS = 12 };

static void print_array(Context *context, const char *label, Port port, const Array *array)
{
    printf("%s (%s): %s%s", label, port.name, dtype_user_name(array->dtype),
           array_shape_text(context, array));
    int64_t count = array_count(array);
    for (int64_t i = 0; i < min_int(count, PRINTED_ELEMENTS); i++) {
        Scalar value = scalar_load(array->dtype, array->data, i);
        if (dtype_is_float(array->dtype))
            printf(" %g", value.real);
        else
            printf(array->dtype == DTYPE_U64 ? " %llu" : " %lld", (long long)value.integer);
    }
    printf("%s\n", count > PRINTED_ELEMENTS ? " ..." : "");
}

static void give(const Request *request, Outputs *files, const char *role, int number, Port port,
                 const Array *array)
{
    Context *context = request->context;
    const char *label = format_string(context, "%s_%d", role, number);
    if (!request->output_folder) {
        print_array(context, label, port, array);
        return;
    }
    const char *path =
        path_join(context, request->output_folder, format_string(context, "%s.npy", label));
    npy_write(context, outputs_open(files, path), array, port.kind == PORT_COMPLEX);
}

static void print_hop(Context *context, const Function *step, int hop, const Array *outputs)
{
    for (int i = 0; i < step->outputs.count; i++)
        print_array(context, format_string(context, "hop %d, output_%d", hop, i),
                    step->outputs.items[i], &outputs[i]);
}

/* The results of all hops, along a new first axis. */
static Array stacked(Context *context, const char *name, int count, Array *results)
{
    if (results[0].rank == MAX_RANK)
        fail(context, "output '%s' has too many axes to take one more for the hops", name);
    for (Array *result = results + count - 1; result >= results; result--) {
        if (memcmp(result->dims, results->dims, (size_t)result->rank * sizeof *result->dims) != 0)
            fail(context, "output '%s' changes shape from hop to hop, so it can only be printed",
                 name);
        memmove(result->dims + 1, result->dims, (size_t)result->rank++ * sizeof *result->dims);
        result->dims[0] = 1;
    }
    return arrays_joined(context, count, results, 0);
}

/* Gives the outputs, or NULL if it has printed them. Steps that fill no hop are left over. */
static Array *run_windows(const Request *request, const Session *session, const Array *signals)
{
    Context *context = request->context;
    const Model *model = &session->compilation->model;
    const Function *step = session->program->functions.items[stream_entry(model)];
    int count = (int)count_hops(context, model, signals);
    if (!count)
        fail(context, "the signal is shorter than one hop");
    Array *results = NEW_ARRAY(context, Array, (int64_t)step->outputs.count * count);
    for (int hop = 0; hop < count; hop++) {
        const Array *outputs = run_hop(session->executor, context, model, signals, hop);
        for (int i = 0; i < step->outputs.count; i++)
            results[(int64_t)i * count + hop] = outputs[i];
        if (!request->output_folder)
            print_hop(context, step, hop, outputs);
    }
    Array *outputs = request->output_folder ? NEW_ARRAY(context, Array, step->outputs.count) : NULL;
    for (int i = 0; outputs && i < step->outputs.count; i++)
        outputs[i] =
            stacked(context, step->outputs.items[i].name, count, &results[(int64_t)i * count]);
    return outputs;
}

void command_run(const Request *request)
{
    Context *context = request->context;
    Session session = session_open(request);
    int entry = chosen_entry(request, session.program);
    const Function *function = session.program->functions.items[entry];
    const Model *model = &session.compilation->model;
    bool is_stream = entry == stream_entry(model);
    Array *inputs = read_inputs(
        request, is_stream ? signal_signature(session.program, function, &request->options.streams)
                           : function);
    bool is_window = is_stream && stream_finish_entry(model) < 0;
    if (!is_window)
        session.executor = unstreamed_executor(session.executor, model);
    Array *outputs = is_window ? run_windows(request, &session, inputs)
                               : session_call(request, &session, entry, inputs);

    Outputs *files = outputs_new(context);
    for (int i = 0; outputs && i < function->outputs.count; i++)
        give(request, files, "output", i, function->outputs.items[i], &outputs[i]);
    for (int i = 0; i < function->inputs.count; i++)
        if (function->inputs.items[i].is_written)
            give(request, files, "input", i, function->inputs.items[i], &inputs[i]);
    outputs_commit(files);
}
