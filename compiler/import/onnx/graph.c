/* Turns an ONNX graph into calls. A node of opset 17 becomes a call such as "onnx.Conv.v17", with
 * the list `inputs` and its attributes by name. Subgraphs become regions, and the model's own
 * functions are inlined. 16-bit floats are widened where they enter and narrowed where they leave,
 * so that operators never meet one. */
#include "import/calls.h"
#include "import/formats.h"
#include "import/onnx/file.h"
#include "operators/onnx/types.h"
#include "support/table.h"

#include <ctype.h>
#include <string.h>

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 27, MAX_NESTING = 64, MAX_CALLS = 2000000 };
enum { REAL = 1, INTEGER, TEXT, TENSOR, GRAPH, REALS, INTEGERS, TEXTS }; /* kinds of attribute */

typedef struct {
    const char *path;
    Table *functions;
    int nodes_seen;
} Importer;

/* One graph, or one use of a function. */
typedef struct Scope {
    Importer *importer;
    Builder b;
    const struct Scope *outer; /* whose values a subgraph can see */
    Table *values;
    Table *attributes; /* the Arguments that a function was given */
    int64_t opset;
    int depth;
} Scope;

static void import_nodes(Scope *scope, size_t count, Onnx__Node *const *nodes);

static bool is_standard(const char *domain)
{
    return !*domain || !strcmp(domain, "ai.onnx");
}

static int64_t find_opset(size_t count, Onnx__Opset *const *opsets, int64_t absent)
{
    for (size_t i = 0; i < count; i++)
        if (is_standard(opsets[i]->domain))
            return opsets[i]->version;
    return absent;
}

static Scope nested_scope(const Scope *scope)
{
    if (scope->depth == MAX_NESTING)
        fail(scope->b.context, "graphs and functions nest deeper than the limit of %d",
             MAX_NESTING);
    Scope inner = *scope;
    inner.outer = scope;
    inner.values = table_new(scope->b.context);
    inner.depth++;
    return inner;
}

/* An optional input that is left out has no name, or inside a function stands for None. */
static Argument look_up(const Scope *scope, const char *name)
{
    if (!*name)
        return (Argument){.kind = ARGUMENT_NONE};
    const Argument *found = table_get_string(scope->values, name);
    if (!found && !scope->outer)
        fail(scope->b.context, "nothing defines '%s' before it is used", name);
    return found ? *found : look_up(scope->outer, name);
}

static void remember(Context *context, Table *table, const char *name, Argument argument)
{
    table_set_string(table, name, duplicate(context, &argument, 1, sizeof argument));
}

static Argument cast(Builder *b, Argument x, DType dtype)
{
    return argument_value(
        CALL_VALUE(b, "aten._to_copy.default", argument_named("self", x),
                   argument_named("dtype", argument_string(dtype_user_name(dtype)))));
}

static bool is_narrow_float(DType dtype)
{
    return dtype != onnx_widened(dtype);
}

static Argument widened(Builder *b, Value *value)
{
    Argument argument = argument_value(value);
    return is_narrow_float(value->dtype) ? cast(b, argument, DTYPE_F32) : argument;
}

static Argument import_tensor(Scope *scope, const Onnx__Tensor *tensor)
{
    Array array = onnx_read_tensor(scope->b.context, tensor, scope->importer->path);
    return widened(&scope->b, ir_array(&scope->b, array));
}

static void import_initializers(Scope *scope, const Onnx__Graph *graph)
{
    if (graph->n_sparse_initializers)
        fail(scope->b.context, "sparse weights are not supported");
    for (size_t i = 0; i < graph->n_initializers; i++)
        remember(scope->b.context, scope->values, graph->initializers[i]->name,
                 import_tensor(scope, graph->initializers[i]));
}

static Value *output_value(Scope *scope, const Onnx__Port *port)
{
    Argument found = look_up(scope, port->name);
    if (found.kind != ARGUMENT_VALUE)
        fail(scope->b.context, "the output '%s' has no value", port->name);
    return found.value;
}

static Argument import_subgraph(const Scope *scope, ProtobufCBinaryData bytes)
{
    Program *program = scope->b.program;
    Scope inner = nested_scope(scope);
    const Onnx__Graph *graph = onnx_read_graph(program->context, bytes);
    Region *region = region_new(program);
    inner.b = builder_at_end(program, region);
    import_initializers(&inner, graph);
    for (size_t i = 0; i < graph->n_inputs; i++)
        remember(program->context, inner.values, graph->inputs[i]->name,
                 argument_value(region_add_parameter(program, region, DTYPE_COUNT, (Shape){0})));
    import_nodes(&inner, graph->n_nodes, graph->nodes);
    for (size_t i = 0; i < graph->n_outputs; i++)
        PUSH(program->context, region->yields, output_value(&inner, graph->outputs[i]));
    return (Argument){.kind = ARGUMENT_REGION, .region = region};
}

static Argument import_list(Builder *b, const Onnx__Attribute *attribute)
{
    LIST(Argument) items = {0};
    for (size_t i = 0; i < attribute->n_reals; i++)
        PUSH(b->context, items, argument_float(attribute->reals[i]));
    for (size_t i = 0; i < attribute->n_integers; i++)
        PUSH(b->context, items, argument_int(ir_size(b, attribute->integers[i])));
    for (size_t i = 0; i < attribute->n_texts; i++)
        PUSH(b->context, items, argument_string(attribute->texts[i]));
    return argument_list(b, items.count, items.items);
}

static Argument import_attribute(Scope *scope, const Onnx__Attribute *attribute)
{
    if (*attribute->reference) {
        const Argument *given = table_get_string(scope->attributes, attribute->reference);
        if (given && given->kind == ARGUMENT_REGION)
            fail(scope->b.context, "a graph as the attribute of a function is not supported");
        return given ? *given : (Argument){.kind = ARGUMENT_NONE};
    }
    if (attribute->kind == REAL)
        return argument_float(attribute->real);
    if (attribute->kind == INTEGER)
        return argument_int(ir_size(&scope->b, attribute->integer));
    if (attribute->kind == TEXT)
        return argument_string(attribute->text);
    if (attribute->kind == TENSOR && attribute->tensor)
        return import_tensor(scope, attribute->tensor);
    if (attribute->kind == GRAPH)
        return import_subgraph(scope, attribute->graph);
    if (attribute->kind >= REALS && attribute->kind <= TEXTS)
        return import_list(&scope->b, attribute);
    fail(scope->b.context, "the attribute '%s' is of a kind that is not supported",
         attribute->name);
}

static void bind_attributes(Scope *scope, Table *table, size_t count, Onnx__Attribute *const *items)
{
    for (size_t i = 0; i < count; i++) {
        Argument argument = import_attribute(scope, items[i]);
        if (argument.kind != ARGUMENT_NONE)
            remember(scope->b.context, table, items[i]->name, argument);
    }
}

static void inline_function(Scope *scope, const Onnx__Node *node, const Onnx__Function *function)
{
    Context *context = scope->b.context;
    if (node->n_inputs > function->n_inputs || node->n_outputs > function->n_outputs)
        fail(context, "the function '%s' has fewer inputs or outputs than this", function->name);
    Scope inner = nested_scope(scope);
    inner.outer = NULL;
    inner.opset = find_opset(function->n_opsets, function->opsets, scope->opset);
    inner.attributes = table_new(context);
    bind_attributes(scope, inner.attributes, function->n_defaults, function->defaults);
    bind_attributes(scope, inner.attributes, node->n_attributes, node->attributes);
    for (size_t i = 0; i < function->n_inputs; i++)
        remember(context, inner.values, function->inputs[i],
                 look_up(scope, i < node->n_inputs ? node->inputs[i] : ""));
    import_nodes(&inner, function->n_nodes, function->nodes);
    for (size_t i = 0; i < node->n_outputs; i++)
        remember(context, scope->values, node->outputs[i], look_up(&inner, function->outputs[i]));
}

static const char *call_name(const Scope *scope, const Onnx__Node *node)
{
    Context *context = scope->b.context;
    const char *end = node->operation;
    while (isalnum((unsigned char)*end))
        end++;
    if (*end || !is_standard(node->domain))
        return format_string(context, "onnx_extension.%s.%s", node->domain, node->operation);
    if (scope->opset < OLDEST_OPSET || scope->opset > NEWEST_OPSET)
        fail(context,
             "the model has opset %lld, but Ingot reads %d to %d; onnx.version_converter "
             "can change it",
             (long long)scope->opset, OLDEST_OPSET, NEWEST_OPSET);
    return format_string(context, "onnx.%s.v%d", node->operation, (int)scope->opset);
}

static void append_call(Scope *scope, const Onnx__Node *node)
{
    Builder *b = &scope->b;
    Argument *inputs = NEW_ARRAY(b->context, Argument, node->n_inputs);
    for (size_t i = 0; i < node->n_inputs; i++)
        inputs[i] = look_up(scope, node->inputs[i]);
    Argument *arguments = NEW_ARRAY(b->context, Argument, node->n_attributes + 1);
    arguments[0] = argument_named("inputs", argument_list(b, (int)node->n_inputs, inputs));
    for (size_t i = 0; i < node->n_attributes; i++)
        arguments[i + 1] =
            argument_named(node->attributes[i]->name, import_attribute(scope, node->attributes[i]));

    Node *call = call_append(b, call_name(scope, node), (int)node->n_attributes + 1, arguments);
    size_t count = node->n_outputs;
    while (count > 1 && !*node->outputs[count - 1] && strcmp(node->operation, "Split") != 0)
        count--;
    for (size_t i = 0; i < count; i++)
        remember(b->context, scope->values, node->outputs[i],
                 argument_value(call_add_result(b, call)));
}

static const char *function_key(Context *context, const char *domain, const char *name,
                                const char *overload)
{
    return format_string(context, "%s\n%s\n%s", domain, name, overload);
}

static void import_nodes(Scope *scope, size_t count, Onnx__Node *const *nodes)
{
    Context *context = scope->b.context;
    const Location *outer = context->location;
    for (size_t i = 0; i < count; i++) {
        const Onnx__Node *node = nodes[i];
        Location place = {.file = scope->importer->path};
        place.module = *node->name || !node->n_outputs ? node->name : node->outputs[0];
        context->location = duplicate(context, &place, 1, sizeof place);
        if (++scope->importer->nodes_seen > MAX_CALLS)
            fail(context, "the model has more nodes than the limit of %d", MAX_CALLS);
        const Onnx__Function *function =
            table_get_string(scope->importer->functions,
                             function_key(context, node->domain, node->operation, node->overload));
        if (function)
            inline_function(scope, node, function);
        else
            append_call(scope, node);
    }
    context->location = outer;
}

/* Dimensions with one name are one size. One with neither name nor value is a size of its own. */
static Size import_dimension(Context *context, Function *function, Table *named,
                             const Onnx__Dimension *dim, const char *fallback)
{
    if (dim->has_value && dim->value >= 0)
        return size_constant(context, dim->value);
    bool has_name = *dim->name && strcmp(dim->name, "?") != 0;
    Size symbol = has_name ? table_get_string(named, dim->name) : NULL;
    if (symbol)
        return symbol;
    symbol = size_symbol(context, has_name ? dim->name : fallback, (Range){0, INT64_MAX});
    table_set_string(named, dim->name, symbol);
    PUSH(context, function->symbols, symbol);
    return symbol;
}

static void import_input(Scope *scope, Function *function, Table *named, const Onnx__Port *port)
{
    Context *context = scope->b.context;
    context->subject = format_string(context, "input '%s'", port->name);
    const Onnx__TensorType *type = port->type ? port->type->tensor : NULL;
    if (!type || !type->shape)
        fail(context, "it must be a tensor of known rank");
    Shape shape = {0};
    for (size_t i = 0; i < type->shape->n_dims; i++)
        shape_append(&shape, import_dimension(context, function, named, type->shape->dims[i],
                                              format_string(context, "%s_%zu", port->name, i)));
    Value *value = function_add_input(scope->b.program, function, (Port){.name = port->name},
                                      onnx_dtype(context, type->element), shape);
    remember(context, scope->values, port->name, widened(&scope->b, value));
    context->subject = NULL;
}

static void import_output(Scope *scope, Function *function, const Onnx__Port *port)
{
    Context *context = scope->b.context;
    Value *value = output_value(scope, port);
    context->subject = format_string(context, "output '%s'", port->name);
    if (port->type && !port->type->tensor)
        fail(context, "it must be a tensor");
    int element = port->type ? port->type->tensor->element : 0;
    if (element && is_narrow_float(onnx_dtype(context, element)))
        value = cast(&scope->b, argument_value(value), onnx_dtype(context, element)).value;
    function_add_output(scope->b.program, function, (Port){.name = port->name}, value);
    context->subject = NULL;
}

Model import_onnx(Context *context, const char *path)
{
    const Onnx__Model *model = onnx_read_model(context, path);
    Importer importer = {format_string(context, "%s", path), table_new(context), 0};
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__Function *each = model->functions[i];
        table_set_string(importer.functions,
                         function_key(context, each->domain, each->name, each->overload), each);
    }

    Program *program = program_new(context);
    Function *function = function_new(program, "forward");
    Scope scope = {.importer = &importer,
                   .b = builder_at_end(program, function->body),
                   .values = table_new(context),
                   .attributes = table_new(context),
                   .opset = find_opset(model->n_opsets, model->opsets, 0)};
    const Onnx__Graph *graph = model->graph;
    import_initializers(&scope, graph);
    Table *named_sizes = table_new(context);
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!table_get_string(scope.values, graph->inputs[i]->name)) /* old files list weights */
            import_input(&scope, function, named_sizes, graph->inputs[i]);
    import_nodes(&scope, graph->n_nodes, graph->nodes);
    for (size_t i = 0; i < graph->n_outputs; i++)
        import_output(&scope, function, graph->outputs[i]);
    return (Model){.program = program};
}
