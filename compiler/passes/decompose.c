/* Replaces each call by primitives, views and writes. It walks the calls in order and keeps what
 * each untyped result stands for: a tensor, a size, a float or a list of them. */
#include "operators/apply.h"
#include "passes/decomposer.h"
#include "passes/passes.h"
#include "support/text.h"

#include <string.h>

typedef struct {
    const Node *first;
    int count;
} Unsupported;

typedef struct {
    Context *context;
    Table *by_name;
    LIST(Unsupported *) operators;
} Census;

static void find_unsupported(Census *census, const Region *region);

static void find_unsupported_in(Census *census, int count, const Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        if (arguments[i].kind == ARGUMENT_REGION)
            find_unsupported(census, arguments[i].region);
        else if (arguments[i].kind == ARGUMENT_LIST)
            find_unsupported_in(census, arguments[i].count, arguments[i].items);
    }
}

static void find_unsupported(Census *census, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        Form form;
        if (node->op != OP_CALL)
            continue;
        find_unsupported_in(census, node->attributes.argument_count, node->attributes.arguments);
        if (operator_find(node->attributes.name, &form))
            continue;
        Unsupported *entry = table_get_string(census->by_name, node->attributes.name);
        if (!entry) {
            entry = NEW(census->context, Unsupported);
            entry->first = node;
            table_set_string(census->by_name, node->attributes.name, entry);
            PUSH(census->context, census->operators, entry);
        }
        entry->count++;
    }
}

typedef struct {
    Context *context;
    const Unsupported *entry;
} Refusal;

static void refuse(void *data)
{
    const Refusal *refusal = data;
    const Unsupported *entry = refusal->entry;
    refusal->context->location = entry->first->location;
    refusal->context->subject = entry->first->attributes.name;
    if (entry->count > 1)
        fail(refusal->context, "unsupported operator (used %d times)", entry->count);
    fail(refusal->context, "unsupported operator");
}

static void refuse_unsupported(const Program *program)
{
    Context *context = program->context;
    Census census = {.context = context, .by_name = table_new(context)};
    for (int i = 0; i < program->functions.count; i++)
        find_unsupported(&census, program->functions.items[i]->body);
    if (!census.operators.count)
        return;
    Text message = text_new(context);
    for (int i = 0; i < census.operators.count; i++) {
        context_try(context, refuse, &(Refusal){context, census.operators.items[i]});
        text_print(&message, "%s\n", context->error);
    }
    text_print(&message, "`ingot ops` lists the operators that are supported.");
    fail_verbatim(context, message.data);
}

static Argument resolve(const Decomposer *decomposer, Builder *b, Argument argument)
{
    if (argument.kind == ARGUMENT_VALUE)
        return argument_named(argument.name, decomposer->meanings[argument.value->id]);
    if (argument.kind != ARGUMENT_LIST)
        return argument;
    Argument list = argument_list(b, argument.count, argument.items);
    for (int i = 0; i < list.count; i++)
        list.items[i] = resolve(decomposer, b, list.items[i]);
    return argument_named(argument.name, list);
}

/* Passes a name in the file on to the tensor, and to the sizes from data that it is first to have.
 */
static void inherit_name(Argument meaning, const char *name)
{
    if (!name || meaning.kind != ARGUMENT_TENSOR || meaning.value->name)
        return;
    meaning.value->name = name;
    for (int axis = 0; axis < meaning.value->shape.rank; axis++) {
        Size dim = meaning.value->shape.dims[axis];
        if (dim->symbol && dim->symbol->location && !dim->symbol->has_own_label)
            size_label(dim, name);
    }
}

/* A graph may name fewer results than the operator has, but not more. */
static void bind_results(Decomposer *decomposer, Builder *b, const Node *node, Argument result)
{
    if (result.kind != ARGUMENT_LIST || (node->result_count == 1 && result.count != 1))
        result = argument_list(b, 1, &result);
    if (node->result_count > result.count)
        fail(b->context, "the graph expects %d results, but there are %d", node->result_count,
             result.count);
    for (int i = 0; i < node->result_count; i++) {
        decomposer->meanings[node->results[i]->id] = argument_named(NULL, result.items[i]);
        inherit_name(result.items[i], node->results[i]->name);
    }
}

static void decompose_node(Decomposer *decomposer, Builder *b, const Node *node)
{
    const Attributes *attributes = &node->attributes;
    if (node->op == OP_CONSTANT) {
        bind_results(decomposer, b, node, argument_tensor(ir_constant(b, attributes->constant)));
        return;
    }
    Argument arguments = {
        .kind = ARGUMENT_LIST, .count = attributes->argument_count, .items = attributes->arguments};
    Call call = {.builder = b,
                 .name = attributes->name,
                 .node = node,
                 .count = arguments.count,
                 .arguments = resolve(decomposer, b, arguments).items,
                 .decomposer = decomposer,
                 .states = decomposer->states};
    Argument result = operator_apply(&call);
    if (!decomposer->fork)
        bind_results(decomposer, b, node, result);
    program_apply_bounds(b->program);
}

const Node *decompose_step(Decomposer *decomposer, Builder *b, const Node *node)
{
    Context *context = b->context;
    const Location *location = context->location;
    const char *subject = context->subject;
    context->location = node->location ? node->location : location;
    context->subject = node->op == OP_CALL ? node->attributes.name : NULL;
    decompose_node(decomposer, b, node);
    Size fork = decomposer->fork;
    decomposer->fork = NULL;
    const Node *next = fork ? decompose_fork(decomposer, b, node, fork) : node->next;
    context->location = location;
    context->subject = subject;
    return next;
}

static void decompose_nodes(Decomposer *decomposer, Builder *b, const Node *node)
{
    const Choice *choices = decomposer->choices;
    while (node)
        node = decompose_step(decomposer, b, node);
    decomposer->choices = choices;
}

Argument call_region(Call *call, Builder *b, const Region *region, int count,
                     const Argument *parameters)
{
    Argument *meanings = call->decomposer->meanings;
    if (count != region->parameters.count)
        fail(b->context, "a function takes %d arguments, but is given %d", region->parameters.count,
             count);
    for (int i = 0; i < count; i++)
        meanings[region->parameters.items[i]->id] = parameters[i];
    decompose_nodes(call->decomposer, b, region->first);
    Argument yields = {.kind = ARGUMENT_LIST,
                       .count = region->yields.count,
                       .items = NEW_ARRAY(b->context, Argument, region->yields.count)};
    for (int i = 0; i < yields.count; i++)
        yields.items[i] = meanings[region->yields.items[i]->id];
    return yields;
}

/* A list becomes an output for each item, unless `structure` has counted the outputs already. */
static void add_outputs(Builder *b, Function *function, Port port, Argument output)
{
    if (output.kind != ARGUMENT_LIST || function->structure) {
        Value *value = argument_to_port(b, output, &port.kind);
        function_add_output(b->program, function, port, value);
        return;
    }
    for (int i = 0; i < output.count; i++) {
        Port item = {.name = format_string(b->context, "%s_%d", port.name, i)};
        add_outputs(b, function, item, output.items[i]);
    }
}

/* A function as it was imported, which each round decomposes anew. */
typedef struct {
    Decomposer *decomposer;
    Program *program;
    Function *function;
    const Node *calls;
    ValueList outputs;
    const Port *ports;
    Symbol *symbols; /* before any check narrowed them */
} Source;

static Source keep_source(Decomposer *decomposer, Program *program, Function *function)
{
    Source source = {decomposer,
                     program,
                     function,
                     function->body->first,
                     function->body->yields,
                     function->outputs.items,
                     NEW_ARRAY(program->context, Symbol, function->symbols.count)};
    for (int i = 0; i < function->symbols.count; i++)
        source.symbols[i] = *function->symbols.items[i]->symbol;
    return source;
}

static void decompose_function(void *data)
{
    const Source *source = data;
    Decomposer *decomposer = source->decomposer;
    Function *function = source->function;
    Region *body = function->body;
    body->first = body->last = NULL;
    body->yields = source->outputs;
    Builder b = builder_at_end(source->program, body);

    states_begin_function(decomposer->states, &b);
    for (int i = 0; i < body->parameters.count; i++) {
        Value *input = body->parameters.items[i];
        Port port = function->inputs.items[i];
        input->name = port.name;
        decomposer->meanings[input->id] = argument_from_port(&b, port.kind, input);
        if (port.kind == PORT_INT)
            size_label(decomposer->meanings[input->id].size, port.name);
    }
    program_apply_bounds(b.program);
    decompose_nodes(decomposer, &b, source->calls);
    body->yields = (ValueList){0};
    memset(&function->outputs, 0, sizeof function->outputs);
    for (int i = 0; i < source->outputs.count; i++)
        add_outputs(&b, function, source->ports[i],
                    decomposer->meanings[source->outputs.items[i]->id]);
}

/* A function may fail for the state as it starts, and work once another has changed that. So a
 * failure counts only in the last round. */
static bool run_round(Program *program, Source *sources)
{
    const char *error = NULL;
    for (int i = 0; i < program->functions.count; i++)
        if (context_try(program->context, decompose_function, &sources[i]) != STATUS_OK && !error)
            error = program->context->error;
    if (states_end_round(sources->decomposer->states))
        return false;
    if (error)
        fail_verbatim(program->context, error);
    return true;
}

void decompose(Program *program)
{
    Context *context = program->context;
    refuse_unsupported(program);
    Decomposer decomposer = {.meanings = NEW_ARRAY(context, Argument, program->value_count),
                             .value_count = program->value_count,
                             .states = states_new(context)};
    Source *sources = NEW_ARRAY(context, Source, program->functions.count);
    for (int i = 0; i < program->functions.count; i++)
        sources[i] = keep_source(&decomposer, program, program->functions.items[i]);
    int symbol_count = size_symbol_count(context);
    while (!run_round(program, sources)) {
        size_forget_symbols(context, symbol_count);
        for (int i = 0; i < program->functions.count; i++)
            for (int k = 0; k < sources[i].function->symbols.count; k++)
                size_restore(sources[i].function->symbols.items[k], &sources[i].symbols[k]);
    }
    program->stage = STAGE_PRIMITIVE;
}
