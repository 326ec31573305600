/* Compiles as far as the request needs, and gathers what a call takes. */
#include "session.h"

#include "import/input_files.h"
#include "import/tensors.h"
#include "passes/bound.h"
#include "support/text.h"

#include <string.h>

Session session_of_library(const Request *request, const Library *library)
{
    Compilation *c = library_compilation(library);
    return (Session){library, c, c->model.program,
                     compiled_executor(library, (int)request->threads)};
}

static void make_whole(void *data)
{
    run_pipeline(data, LAST_WHOLE_PASS);
}

static void make_pure(void *data)
{
    Compilation *c = data;
    run_pipeline(c, LAST_PURE_PASS);
    announce_guesses(c->model.program);
}

static Session evaluated(const Request *request, void (*make)(void *compilation))
{
    last_dumped_pass(request->context, &request->options); /* checks the names */
    Context *own = context_beside(request->context);
    Compilation *c = compilation_new(own, &request->options, NULL);
    if (context_try(own, make, c) != STATUS_OK)
        fail_verbatim(request->context, own->error);
    return (Session){NULL, c, c->model.program, reference_executor(c->model.program)};
}

Session session_of_reference(const Request *request)
{
    return evaluated(request, make_pure);
}

Session session_of_whole(const Request *request)
{
    return evaluated(request, make_whole);
}

Session session_open(const Request *request)
{
    if (request->uses_reference)
        return session_of_reference(request);
    return session_of_library(request, library_build(request->context, &request->options));
}

Array *session_call(const Request *request, const Session *session, int entry, Array *inputs)
{
    const Function *function = session->program->functions.items[entry];
    Array *outputs = NEW_ARRAY(request->context, Array, function->outputs.count);
    session->executor->run(session->executor, request->context, entry, inputs, outputs);
    return outputs;
}

/* Float rounding before a quantized layer can move an activation by a step, 1/255 of its range. */
double chosen_tolerance(const Request *request, const Compilation *c)
{
    if (request->tolerance >= 0)
        return request->tolerance;
    bool rounds = request->options.quantize.mode || request->options.narrows_caches ||
                  request->options.quantize.has_half_precision;
    return rounds || c->rounds_activations ? 2e-2 : 1e-4;
}

int chosen_entry(const Request *request, const Program *program)
{
    Text names = text_new(request->context);
    for (int i = 0; i < program->functions.count; i++) {
        if (!request->entry || !strcmp(request->entry, program->functions.items[i]->name))
            return i;
        text_print(&names, " '%s'", program->functions.items[i]->name);
    }
    fail(request->context, "the model has no entry point '%s'. It has:%s", request->entry,
         names.data);
}

static bool has_prefix(const char *argument, Port input)
{
    size_t length = strlen(input.name);
    return !strncmp(argument, input.name, length) && argument[length] == '=';
}

static bool names_input(const Function *function, const char *argument)
{
    for (int i = 0; i < function->inputs.count; i++)
        if (has_prefix(argument, function->inputs.items[i]))
            return true;
    return false;
}

/* The input that `argument` names, with `argument` moved on to the path; else the first free one.
 */
static int input_for(const Function *function, const Array *inputs, const char **argument)
{
    for (int i = 0; i < function->inputs.count; i++) {
        if (!inputs[i].data && has_prefix(*argument, function->inputs.items[i])) {
            *argument += strlen(function->inputs.items[i].name) + 1;
            return i;
        }
    }
    int first = 0;
    while (inputs[first].data)
        first++;
    return first;
}

Array *read_inputs(const Request *request, const Function *function)
{
    Context *context = request->context;
    int count = function->inputs.count;
    Array *inputs =
        count > 1 && request->inputs.count == 1 && !names_input(function, request->inputs.items[0])
            ? inputs_read(context, function, request->inputs.items[0])
            : NULL;
    if (inputs)
        return inputs;
    if (request->inputs.count != count) {
        Text list = text_new(context);
        for (int i = 0; i < count; i++)
            text_print(&list, "\n    %s: %s", function->inputs.items[i].name,
                       port_type_text(context, function->inputs.items[i],
                                      function->body->parameters.items[i]));
        fail(context, "the model takes %d input%s, but --input gives %d%s", count,
             count == 1 ? "" : "s", request->inputs.count, list.data);
    }
    inputs = NEW_ARRAY(context, Array, count);
    for (int i = 0; i < count; i++) {
        const char *path = request->inputs.items[i];
        int input = input_for(function, inputs, &path);
        inputs[input] = input_read(context, function, input, path);
    }
    return inputs;
}
