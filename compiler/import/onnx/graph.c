/* Turns an ONNX graph into calls. A node of opset 17 becomes a call such as "onnx.Conv.v17", with
 * the list `inputs` and its attributes by name. Nodes may come in any order. Subgraphs become
 * regions, and the model's own functions are inlined. 16-bit floats are widened where they enter
 * and narrowed where they leave, so that operators never meet one. Integers of under eight bits
 * become bytes. */
#include "import/calls.h"
#include "import/formats.h"
#include "import/onnx/channel_block.h"
#include "import/onnx/file.h"
#include "operators/onnx/types.h"
#include "support/table.h"

#include <ctype.h>
#include <string.h>

enum { MAX_NESTING = 64, MAX_CALLS = 2000000 };
enum { REAL = 1, INTEGER, TEXT, TENSOR, GRAPH, REALS, INTEGERS, TEXTS }; /* kinds of attribute */

typedef struct {
    const char *path;
    Table *functions;
    Table *small_types; /* by value, a tensor of the type of under eight bits that it has */
    int nodes_seen;
    int waiting; /* subgraphs that wait for a later node of a graph around them */
    int64_t channel_block;
    bool has_branches;
} Importer;

typedef enum { NODE_UNSEEN, NODE_WAITING, NODE_IMPORTED } Progress;

typedef struct {
    const Onnx__Node *node;
    Progress progress;
    size_t inputs_seen;
} Pending;

/* One graph, or one use of a function. */
typedef struct Scope {
    Importer *importer;
    Builder b;
    struct Scope *outer; /* whose values a subgraph can see */
    Table *values;
    Table *producers;  /* the Pending node that gives each name */
    Table *attributes; /* the Arguments that a function was given */
    int64_t opset;
    int depth;
} Scope;

static void import_nodes(Scope *scope, size_t count, Onnx__Node *const *nodes);
static void import_with_inputs(Scope *scope, Pending *last);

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

static Scope nested_scope(Scope *scope)
{
    if (scope->depth == MAX_NESTING)
        fail(scope->b.context, "graphs and functions nest deeper than the limit of %d",
             MAX_NESTING);
    Scope inner = *scope;
    inner.outer = scope;
    inner.values = table_new(scope->b.context);
    inner.producers = table_new(scope->b.context);
    inner.depth++;
    return inner;
}

static const Argument *find_value(const Scope *scope, const char *name)
{
    const Argument *found = table_get_string(scope->values, name);
    return found || !scope->outer ? found : find_value(scope->outer, name);
}

/* An optional input that is left out has no name, or inside a function stands for None. */
static Argument look_up(Scope *scope, const char *name)
{
    Context *context = scope->b.context;
    if (!*name)
        return (Argument){.kind = ARGUMENT_NONE};
    for (Scope *owner = scope; owner && !find_value(scope, name); owner = owner->outer) {
        Pending *producer = table_get_string(owner->producers, name);
        if (!producer)
            continue;
        if (++scope->importer->waiting > MAX_NESTING)
            fail(context, "more than %d subgraphs wait for later nodes; sort the nodes",
                 MAX_NESTING);
        import_with_inputs(owner, producer);
        scope->importer->waiting--;
    }
    const Argument *found = find_value(scope, name);
    if (!found)
        fail(context, "nothing defines '%s'", name);
    return *found;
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
    Value *value = ir_array(&scope->b, array);
    if (onnx_small_type(tensor->type).bits)
        table_set_pointer(scope->importer->small_types, value, tensor);
    return widened(&scope->b, value);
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

static Argument import_subgraph(Scope *scope, ProtobufCBinaryData bytes)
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
    enum { LONGEST_LIST = 4 * MAX_RANK };
    /* A forest has millions of numbers in its attributes, which are smaller as a tensor. */
    bool has_reals = attribute->n_reals;
    Array array = {has_reals ? DTYPE_F32 : DTYPE_I64,
                   1,
                   {(int64_t)(has_reals ? attribute->n_reals : attribute->n_integers)},
                   has_reals ? (void *)attribute->reals : (void *)attribute->integers};
    if (array.dims[0] > LONGEST_LIST)
        return argument_value(ir_array(b, array));

    size_t count = attribute->n_reals + attribute->n_integers + attribute->n_texts;
    Argument list = {.kind = ARGUMENT_LIST, .items = NEW_ARRAY(b->context, Argument, count)};
    for (size_t i = 0; i < attribute->n_reals; i++)
        list.items[list.count++] = argument_float(attribute->reals[i]);
    for (size_t i = 0; i < attribute->n_integers; i++)
        list.items[list.count++] = argument_int(ir_size(b, attribute->integers[i]));
    for (size_t i = 0; i < attribute->n_texts; i++)
        list.items[list.count++] = argument_string(attribute->texts[i]);
    return list;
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

/* No operator of the other domains changed its meaning with their versions. */
static const char *call_name(const Scope *scope, const Onnx__Node *node)
{
    static const char *const spaces[][2] = {{"ai.onnx.ml", "ai_onnx_ml"},
                                            {"com.microsoft", "com_microsoft"},
                                            {ONNX_BLOCKED_DOMAIN, "com_microsoft_nchwc"}};
    Context *context = scope->b.context;
    const char *end = node->operation;
    while (isalnum((unsigned char)*end))
        end++;
    for (size_t i = 0; !*end && i < COUNT_OF(spaces); i++)
        if (!strcmp(node->domain, spaces[i][0]))
            return format_string(context, "%s.%s", spaces[i][1], node->operation);
    if (*end || !is_standard(node->domain))
        return format_string(context, "onnx_extension.%s.%s", node->domain, node->operation);
    if (scope->opset < ONNX_OLDEST_OPSET || scope->opset > ONNX_NEWEST_OPSET)
        fail(context,
             "the model has opset %lld, but Ingot reads %d to %d; onnx.version_converter "
             "can change it",
             (long long)scope->opset, ONNX_OLDEST_OPSET, ONNX_NEWEST_OPSET);
    return format_string(context, "onnx.%s.v%d", node->operation, (int)scope->opset);
}

static const Onnx__Tensor *small_type_of(const Scope *scope, Argument argument)
{
    return argument.value ? table_get_pointer(scope->importer->small_types, argument.value) : NULL;
}

/* Two operators must know that their bytes stand for a smaller type. NONE for the others. */
static Argument small_type_argument(Scope *scope, const Onnx__Node *node, const Argument *inputs)
{
    bool quantizes = !strcmp(node->operation, "QuantizeLinear");
    size_t position = quantizes ? 2 : 0;
    const Onnx__Tensor *like = NULL;
    if (position < node->n_inputs &&
        (quantizes || !strcmp(node->operation, "GatherBlockQuantized")))
        like = small_type_of(scope, inputs[position]);
    for (size_t i = 0; like && i < node->n_attributes; i++)
        if (!strcmp(node->attributes[i]->name, "output_dtype") && node->attributes[i]->integer)
            like = NULL;
    return like ? argument_named(quantizes ? "output_dtype" : "_small_type",
                                 argument_int(ir_size(&scope->b, like->type)))
                : (Argument){.kind = ARGUMENT_NONE};
}

/* Only operators that move elements take such a type, apart from those that convert it. */
static void pass_on_small_type(Scope *scope, const Onnx__Node *node, const Argument *arguments,
                               const Value *result)
{
    const Onnx__Tensor *like = NULL;
    if (node->n_inputs || node->n_attributes)
        like = small_type_of(scope, node->n_inputs ? arguments[0].items[0] : arguments[1]);
    if (like && !strstr(node->operation, "Cast") && !strstr(node->operation, "uantize"))
        table_set_pointer(scope->importer->small_types, result, like);
}

static void append_call(Scope *scope, const Onnx__Node *node)
{
    Builder *b = &scope->b;
    Argument *inputs = NEW_ARRAY(b->context, Argument, node->n_inputs);
    for (size_t i = 0; i < node->n_inputs; i++)
        inputs[i] = look_up(scope, node->inputs[i]);
    Argument *arguments = NEW_ARRAY(b->context, Argument, node->n_attributes + 3);
    arguments[0] = argument_named("inputs", argument_list(b, (int)node->n_inputs, inputs));
    int argument_count = 1;
    Argument small_type = small_type_argument(scope, node, inputs);
    if (small_type.name)
        arguments[argument_count++] = small_type;
    for (size_t i = 0; i < node->n_attributes; i++)
        if (!small_type.name || strcmp(node->attributes[i]->name, small_type.name) != 0)
            arguments[argument_count++] = argument_named(
                node->attributes[i]->name, import_attribute(scope, node->attributes[i]));
    if (!strcmp(node->domain, ONNX_BLOCKED_DOMAIN))
        arguments[argument_count++] =
            argument_named("block", argument_int(ir_size(b, scope->importer->channel_block)));
    scope->importer->has_branches |= !strcmp(node->operation, "If");

    Node *call = call_append(b, call_name(scope, node), argument_count, arguments);
    size_t count = node->n_outputs;
    while (count > 1 && !*node->outputs[count - 1] && strcmp(node->operation, "Split") != 0)
        count--;
    for (size_t i = 0; i < count; i++) {
        Value *result = call_add_result(b, call);
        result->name = node->outputs[i];
        pass_on_small_type(scope, node, arguments, result);
        remember(b->context, scope->values, node->outputs[i], argument_value(result));
    }
}

static const char *function_key(Context *context, const char *domain, const char *name,
                                const char *overload)
{
    return format_string(context, "%s\n%s\n%s", domain, name, overload);
}

static void blame(Scope *scope, const Onnx__Node *node)
{
    Location place = {.file = scope->importer->path};
    place.module = *node->name || !node->n_outputs ? node->name : node->outputs[0];
    scope->b.context->location = duplicate(scope->b.context, &place, 1, sizeof place);
}

static void import_node(Scope *scope, const Onnx__Node *node)
{
    Context *context = scope->b.context;
    blame(scope, node);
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

/* The standard wants nodes in order, but ONNX Runtime sorts them, so unsorted files circulate. */
static void import_with_inputs(Scope *scope, Pending *last)
{
    Context *context = scope->b.context;
    const Location *outer = context->location;
    LIST(Pending *) stack = {0};
    for (Pending *next = last; next || stack.count;) {
        if (next && next->progress == NODE_WAITING) {
            blame(scope, next->node);
            fail(context, "this node depends on its own result");
        }
        if (next && next->progress == NODE_UNSEEN) {
            next->progress = NODE_WAITING;
            PUSH(context, stack, next);
        }
        next = NULL;
        Pending *top = stack.count ? stack.items[stack.count - 1] : NULL;
        if (top && top->inputs_seen < top->node->n_inputs) {
            const char *name = top->node->inputs[top->inputs_seen++];
            if (*name && !find_value(scope, name))
                next = table_get_string(scope->producers, name);
        } else if (top) {
            import_node(scope, top->node);
            top->progress = NODE_IMPORTED;
            stack.count--;
        }
    }
    context->location = outer;
}

static void import_nodes(Scope *scope, size_t count, Onnx__Node *const *nodes)
{
    Pending *pending = NEW_ARRAY(scope->b.context, Pending, count);
    for (size_t i = 0; i < count; i++) {
        pending[i].node = nodes[i];
        for (size_t k = 0; k < nodes[i]->n_outputs; k++)
            table_set_string(scope->producers, nodes[i]->outputs[k], &pending[i]);
    }
    for (size_t i = 0; i < count; i++)
        import_with_inputs(scope, &pending[i]);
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
    const Onnx__TensorType *type = port->type ? port->type->tensor : NULL;
    if (type && onnx_small_type(type->element).bits)
        fail(context, "it has under 8 bits, which is supported only inside a graph");
    if (!type || scope->importer->has_branches) {
        Argument rank = {.kind = ARGUMENT_NONE};
        if (type && type->shape)
            rank = argument_int(ir_size(&scope->b, (int64_t)type->shape->n_dims));
        value =
            CALL_VALUE(&scope->b, "ingot.onnx_output",
                       argument_named("self", argument_value(value)), argument_named("rank", rank));
    }
    if (type && (type->element == ONNX_FLOAT16 || type->element == ONNX_BFLOAT16))
        value = cast(&scope->b, argument_value(value), onnx_dtype(context, type->element)).value;
    function_add_output(scope->b.program, function, (Port){.name = port->name}, value);
    context->subject = NULL;
}

Model import_onnx(Context *context, const char *path, ImportOptions options)
{
    const Onnx__Model *model = onnx_read_model(context, path);
    Importer importer = {.path = format_string(context, "%s", path),
                         .functions = table_new(context),
                         .small_types = table_new(context),
                         .channel_block = onnx_channel_block(context, model, options)};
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
                   .producers = table_new(context),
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
