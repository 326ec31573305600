/* `ingot serve`: how the Python package calls what it cannot load into its own process.
 *
 * The server writes the model's report as one line of JSON, and then answers lines until its input
 * ends. {"reset": true} resets the state, and {"seed": "digits"} sets the random seed. {"entry": k,
 * "shapes": [...]}, followed by the bytes of each input, calls the model. The answer is {"error":
 * text}, or {"shapes": [...]} followed by the bytes of each output and of each mutated input.
 *
 * With --shared, a model that this machine can run is instead written as a shared object, and the
 * report says so. */
#include "execute/load.h"
#include "library/report.h"
#include "session.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Context *call;
    const Session *session;
    const char *line;
} Exchange;

static void reply(Context *call, json_t *json)
{
    puts(json_line(call, json_owned(call, json)));
}

static Array receive_array(Context *call, const Value *parameter, const json_t *shape)
{
    int64_t dims[MAX_RANK];
    int rank = parameter->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = max_int(0, json_integer_value(json_array_get(shape, (size_t)axis)));
    Array array = array_new(call, parameter->dtype, rank, dims);
    if (fread(array.data, 1, array_bytes(&array), stdin) != array_bytes(&array))
        fail(call, "the request is cut short");
    return array;
}

static void answer_call(Context *call, const Session *session, const json_t *request)
{
    json_int_t entry = json_integer_value(json_object_get(request, "entry"));
    if (entry < 0 || entry >= session->program->functions.count)
        fail(call, "there is no entry point %lld", (long long)entry);
    const Function *function = session->program->functions.items[entry];
    Array *inputs = NEW_ARRAY(call, Array, function->inputs.count);
    Array *outputs = NEW_ARRAY(call, Array, function->outputs.count);
    for (int i = 0; i < function->inputs.count; i++)
        inputs[i] = receive_array(call, function->body->parameters.items[i],
                                  json_array_get(json_object_get(request, "shapes"), (size_t)i));
    session->executor->run(session->executor, call, (int)entry, inputs, outputs);

    json_t *shapes = json_array();
    for (int i = 0; i < function->outputs.count; i++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < outputs[i].rank; axis++)
            json_array_append_new(shape, json_integer(outputs[i].dims[axis]));
        json_array_append_new(shapes, shape);
    }
    reply(call, json_pack("{so}", "shapes", shapes));
    for (int i = 0; i < function->outputs.count; i++)
        fwrite(outputs[i].data, 1, array_bytes(&outputs[i]), stdout);
    for (int i = 0; i < function->inputs.count; i++)
        if (function->inputs.items[i].is_written)
            fwrite(inputs[i].data, 1, array_bytes(&inputs[i]), stdout);
}

static void answer(void *data)
{
    const Exchange *exchange = data;
    json_t *request = json_owned(exchange->call, json_loads(exchange->line, 0, NULL));
    if (!json_is_object(request))
        fail(exchange->call, "the request is not a JSON object");
    const char *seed = json_string_value(json_object_get(request, "seed"));
    if (seed) {
        *exchange->session->executor->seed = strtoull(seed, NULL, 10);
        reply(exchange->call, json_object());
    } else if (json_is_true(json_object_get(request, "reset"))) {
        exchange->session->executor->reset(exchange->session->executor);
        reply(exchange->call, json_object());
    } else {
        answer_call(exchange->call, exchange->session, request);
    }
}

static void answer_all(const Session *session)
{
    char *line = NULL;
    size_t capacity = 0;
    while (fflush(stdout) == 0 && getline(&line, &capacity, stdin) > 0) {
        Exchange exchange = {context_create(), session, line};
        if (context_try(exchange.call, answer, &exchange) != STATUS_OK)
            reply(exchange.call, json_pack("{so}", "error", json_text(exchange.call->error)));
        context_destroy(exchange.call);
    }
    free(line);
}

void command_serve(const Request *request)
{
    Context *context = request->context;
    Session session = {0};
    json_t *report;
    if (request->uses_reference) {
        if (request->output_folder)
            fail(context, "the reference evaluator has no library to write; name a target");
        session = session_of_reference(request);
        check_quantization(request, NULL, session.compilation);
        report = report_program(session.compilation);
    } else {
        const Library *library = library_build(context, &request->options);
        check_quantization(request, library, library_compilation(library));
        report = report_library(library);
        if (request->output_folder) {
            Outputs *outputs = outputs_new(context);
            library_write(library, outputs, request->output_folder);
            outputs_commit(outputs);
        }
        if (request->shared_folder && runs_in_process(library) && !request->options.emits_c) {
            Outputs *outputs = outputs_new(context);
            library_write_shared(library, outputs, request->shared_folder);
            outputs_commit(outputs);
            json_object_set_new(report, "shared", json_true());
        } else {
            session = session_of_library(request, library);
        }
    }
    finish_tuning(request);
    puts(json_line(context, report));
    if (session.executor)
        answer_all(&session);
}
