/* `ingot run`: calls a model once, and writes or prints its outputs. */
#include "formats/npy.h"
#include "import/tensors.h"
#include "session.h"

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

void command_run(const Request *request)
{
    Context *context = request->context;
    Session session = session_open(request);
    int entry = chosen_entry(request, session.program);
    const Function *function = session.program->functions.items[entry];
    Array *inputs = read_inputs(request, function);
    Array *outputs = session_call(request, &session, entry, inputs);

    Outputs *files = outputs_new(context);
    for (int i = 0; i < function->outputs.count; i++)
        give(request, files, "output", i, function->outputs.items[i], &outputs[i]);
    for (int i = 0; i < function->inputs.count; i++)
        if (function->inputs.items[i].is_written)
            give(request, files, "input", i, function->inputs.items[i], &inputs[i]);
    outputs_commit(files);
}
