/* Calls compiled code through the harness, here or under emulation. The state lives on this side
 * and travels with each request, so a call whose output did not fit can simply be made again. */
#include "execute/emulator.h"
#include "execute/executor.h"
#include "execute/load.h"
#include "import/tensors.h"
#include "runtime/harness/harness.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)HARNESS_MAX_RANK == (int)MAX_RANK, "the harness must hold any shape");

/* For an output whose size depends on data. */
enum { FIRST_GUESS_ELEMENTS = 1 << 18 };

typedef struct {
    Executor base;
    const Library *library;
    IngotModel model; /* if it is in this process */
    Emulator emulator;
    HarnessRequest next;
    void *state;
} Compiled;

int64_t output_capacity(Context *context, const Function *function, const Array *inputs, int output)
{
    const SizeSource *sources = size_sources(context, function);
    const Shape *shape = &function->body->yields.items[output]->shape;
    Shape known = *shape;
    for (int i = function->symbols.count - 1; i >= 0; i--) {
        SizeSource source = sources[i];
        Size dim = function->body->parameters.items[source.input]->shape.dims[source.axis];
        Range range = size_range(dim);
        int64_t found =
            max_int(range.low, min_int(range.high, inputs[source.input].dims[source.axis]));
        Size value = solve_for(dim, source.symbol, size_constant(dim->context, found));
        for (int axis = 0; axis < known.rank; axis++)
            known.dims[axis] = size_substitute(known.dims[axis], source.symbol, value);
    }
    int64_t count = max_int(0, largest_count(&known));
    return shape_is_static(&known) ? count : min_int(count, FIRST_GUESS_ELEMENTS);
}

static Bytes make_request(const Compiled *self, Context *call, const Function *function,
                          const Array *inputs, const int64_t *capacities)
{
    Text request = text_new(call);
    text_append(&request, &self->next, sizeof self->next);
    if (self->next.has_state)
        text_append(&request, self->state, (size_t)self->library->figures.state);
    for (int i = 0; i < function->inputs.count; i++) {
        HarnessTensor tensor = {.count = array_count(&inputs[i])};
        memcpy(tensor.shape, inputs[i].dims, (size_t)inputs[i].rank * sizeof *tensor.shape);
        text_append(&request, &tensor, sizeof tensor);
        text_append(&request, inputs[i].data, array_bytes(&inputs[i]));
    }
    for (int i = 0; i < function->outputs.count; i++)
        text_append(&request, &(HarnessTensor){.count = capacities[i]}, sizeof(HarnessTensor));
    return (Bytes){(const uint8_t *)request.data, request.length};
}

static Bytes call_here(const Compiled *self, Context *call, Bytes request)
{
    char *data = NULL;
    size_t length = 0;
    FILE *in = fmemopen((void *)request.data, request.length, "rb");
    FILE *out = open_memstream(&data, &length);
    ASSERT(in && out);
    const char *problem = harness_call(&self->model, in, out);
    fclose(in);
    fclose(out);
    context_defer(call, free, data);
    if (problem)
        fail(call, "%s", problem);
    return (Bytes){(const uint8_t *)data, length};
}

static void take(Bytes *response, void *data, size_t bytes)
{
    ASSERT(bytes <= response->length);
    memcpy(data, response->data, bytes);
    response->data += bytes;
    response->length -= bytes;
}

/* Returns false, with larger capacities, if the call has to be made again. */
static bool take_response(Compiled *self, Context *call, const Function *function, Bytes response,
                          int64_t *capacities, Array *inputs, Array *outputs)
{
    HarnessResponse answer;
    take(&response, &answer, sizeof answer);
    char *text = allocate(call, (size_t)answer.text_bytes + 1, 1);
    take(&response, text, (size_t)answer.text_bytes);
    bool has_grown = false;
    for (int i = 0; i < function->outputs.count; i++) {
        const Value *value = function->body->yields.items[i];
        HarnessTensor tensor;
        take(&response, &tensor, sizeof tensor);
        outputs[i] = array_new(call, value->dtype, value->shape.rank, tensor.shape);
        has_grown |= array_count(&outputs[i]) > capacities[i];
        capacities[i] = max_int(capacities[i], array_count(&outputs[i]));
    }
    if (INGOT_CAUSE(answer.status) == INGOT_OUTPUT_TOO_SMALL && has_grown)
        return false;
    for (int i = 0; i < function->outputs.count && answer.status == INGOT_OK; i++)
        take(&response, outputs[i].data, array_bytes(&outputs[i]));
    for (int i = 0; i < function->inputs.count && answer.status == INGOT_OK; i++)
        if (function->inputs.items[i].is_written)
            take(&response, inputs[i].data, array_bytes(&inputs[i]));
    take(&response, self->state, (size_t)self->library->figures.state);
    self->next.has_state = true;
    self->next.seed = answer.seed;
    if (answer.status != INGOT_OK)
        fail(call, "%s", text);
    return true;
}

static void run(Executor *base, Context *call, int entry, Array *inputs, Array *outputs)
{
    Compiled *self = (Compiled *)base;
    const Function *function =
        library_compilation(self->library)->model.program->functions.items[entry];
    int64_t *capacities = NEW_ARRAY(call, int64_t, function->outputs.count);
    for (int i = 0; i < function->outputs.count; i++)
        capacities[i] = output_capacity(call, function, inputs, i);
    self->next.entry = entry;
    for (bool is_done = false; !is_done;) {
        Bytes request = make_request(self, call, function, inputs, capacities);
        Bytes response = self->model.call ? call_here(self, call, request)
                                          : emulator_call(&self->emulator, call, request);
        is_done = take_response(self, call, function, response, capacities, inputs, outputs);
    }
}

static void reset(Executor *base)
{
    Compiled *self = (Compiled *)base;
    self->next.has_state = false;
    self->next.seed = 0;
}

static Compiled *compiled_new(const Library *library, int workers)
{
    Compiled *self = NEW(library->context, Compiled);
    *self = (Compiled){
        .base = {run, reset, &self->next.seed}, .library = library, .next.workers = workers};
    self->state = allocate(library->context, (size_t)library->figures.state, 1);
    return self;
}

Executor *emulated_executor(const Library *library, Emulator emulator)
{
    Compiled *self = compiled_new(library, 1);
    self->emulator = emulator;
    return &self->base;
}

Executor *compiled_executor(const Library *library, int workers)
{
    Compiled *self = compiled_new(library, workers);
    if (runs_in_process(library))
        self->model = load_model(library);
    else
        self->emulator = emulator_prepare(library, COUNT_NOTHING);
    return &self->base;
}
