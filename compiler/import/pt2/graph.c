/* Turns the nodes of an exported graph into calls, and the graphs in their arguments into regions.
 * The shapes that the file records for results are left behind: Ingot infers its own. */
#include "import/pt2/reader.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_NODES = 1000000, MAX_NESTING = 64 };

static const char *enumerator(Reader *reader, const char *const *names, size_t count,
                              const json_t *value, const char *what)
{
    int64_t number = expect_int(reader->context, value, what);
    if (number < 0 || (size_t)number >= count || !names[number])
        fail(reader->context, "the %s numbered %" PRId64 " is not supported", what, number);
    return names[number];
}

static const char *scalar_type_name(Reader *reader, const json_t *value)
{
    static const char *const names[] = {
        [1] = "uint8",
        [2] = "int8",
        [3] = "int16",
        [4] = "int32",
        [5] = "int64",
        [6] = "float16",
        [7] = "float32",
        [8] = "float64",
        [9] = "complex32",
        [10] = "complex64",
        [11] = "complex128",
        [12] = "bool",
        [13] = "bfloat16",
        [28] = "uint16",
        [29] = "float8_e4m3fn",
        [30] = "float8_e5m2",
        [31] = "float8_e4m3fnuz",
        [32] = "float8_e5m2fnuz",
        [33] = "float8_e8m0fnu",
        [34] = "uint32",
        [35] = "uint64",
    };
    return enumerator(reader, names, COUNT_OF(names), value, "element type");
}

static const char *layout_name(Reader *reader, const json_t *value)
{
    static const char *const names[] = {NULL,         "sparse_coo", "sparse_csr", "sparse_csc",
                                        "sparse_bsr", "sparse_bsc", "_mkldnn",    "strided"};
    return enumerator(reader, names, COUNT_OF(names), value, "layout");
}

static const char *memory_format_name(Reader *reader, const json_t *value)
{
    static const char *const names[] = {NULL, "contiguous_format", "channels_last",
                                        "channels_last_3d", "preserve_format"};
    return enumerator(reader, names, COUNT_OF(names), value, "memory format");
}

const char *pt2_dtype_name(Reader *reader, const json_t *meta)
{
    return scalar_type_name(reader, json_object_get(meta, "dtype"));
}

DType pt2_dtype(Reader *reader, const json_t *meta, bool *is_complex)
{
    DType dtype;
    const char *layout = layout_name(reader, json_object_get(meta, "layout"));
    const char *name = pt2_dtype_name(reader, meta);
    if (strcmp(layout, "strided") != 0)
        fail(reader->context, "the layout %s is not supported. Use to_dense()", layout);
    if (!dtype_parse(name, &dtype, is_complex))
        fail(reader->context, "the type %s is not supported", name);
    return dtype;
}

json_t *pt2_tensor_meta(Reader *reader, const Scope *scope, const char *name)
{
    return field_object(reader->context,
                        field_object(reader->context, scope->graph, "tensor_values"), name);
}

void pt2_define(Reader *reader, Scope *scope, const char *name, Value *value)
{
    table_set_string(scope->values, name, value);
    table_set_pointer(reader->metas, value,
                      json_object_get(json_object_get(scope->graph, "tensor_values"), name));
}

Value *pt2_value(Reader *reader, const Scope *scope, const char *name)
{
    Value *value = table_get_string(scope->values, name);
    if (!value)
        fail_damaged(reader->context, "`%s` is used before it is defined", name);
    return value;
}

const char *pt2_argument_name(Reader *reader, json_t *argument)
{
    const char *tag;
    json_t *value = expect_union(reader->context, argument, "an argument", &tag);
    if (!strcmp(tag, "as_tensor"))
        return field_string(reader->context, value, "name");
    if (!strcmp(tag, "as_optional_tensor"))
        return pt2_argument_name(reader, value);
    return json_string_value(json_object_get(value, "as_name"));
}

static double read_float(Reader *reader, const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value);
    const char *text = expect_string(reader->context, value, "a float");
    if (!strcmp(text, "NaN"))
        return NAN;
    if (strcmp(text + (*text == '-'), "Infinity") != 0)
        fail_damaged(reader->context, "\"%s\" is not a float", text);
    return *text == '-' ? -INFINITY : INFINITY;
}

static Value *yielded_value(Reader *reader, Scope *scope, json_t *output)
{
    Argument argument = pt2_read_argument(reader, scope, output);
    if (argument.kind == ARGUMENT_VALUE)
        return argument.value;
    return CALL_VALUE(&scope->builder, "ingot.literal", argument_named("value", argument));
}

static Argument read_region(Reader *reader, const Scope *outer, json_t *graph)
{
    Context *context = reader->context;
    if (outer->depth >= MAX_NESTING)
        fail(context, "control flow is nested too deeply: the limit is %d levels", MAX_NESTING);
    Region *region = region_new(reader->program);
    Scope scope = {builder_at_end(reader->program, region), graph, table_new(context),
                   outer->depth + 1};

    json_t *inputs = field_array(context, graph, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *name = pt2_argument_name(reader, json_array_get(inputs, i));
        Value *parameter = region_add_parameter(reader->program, region, DTYPE_COUNT, (Shape){0});
        if (name)
            pt2_define(reader, &scope, name, parameter);
    }
    pt2_read_nodes(reader, &scope);
    json_t *outputs = field_array(context, graph, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        PUSH(context, region->yields, yielded_value(reader, &scope, json_array_get(outputs, i)));
    return (Argument){.kind = ARGUMENT_REGION, .region = region};
}

/* For the tag of a list, that of its items. They have their own if it is "as_optional_tensor". */
static const char *item_tag(const char *tag)
{
    static const char *const tags[][2] = {
        {"as_tensors", "as_tensor"},
        {"as_ints", "as_int"},
        {"as_floats", "as_float"},
        {"as_strings", "as_string"},
        {"as_bools", "as_bool"},
        {"as_sym_ints", "as_sym_int"},
        {"as_sym_bools", "as_sym_bool"},
        {"as_sym_floats", "as_sym_float"},
        {"as_int_lists", "as_ints"},
        {"as_float_lists", "as_floats"},
        {"as_nested_tensors", "as_tensors"},
        {"as_optional_tensors", "as_optional_tensor"},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (!strcmp(tag, tags[i][0]))
            return tags[i][1];
    return NULL;
}

static bool holds_union(const char *tag)
{
    return !strncmp(tag, "as_sym_", strlen("as_sym_")) || !strcmp(tag, "as_optional_tensor");
}

static Argument read_tagged(Reader *reader, Scope *scope, const char *tag, json_t *value)
{
    Context *context = reader->context;
    Builder *b = &scope->builder;
    if (item_tag(tag)) {
        int count = (int)json_array_size(expect_array(context, value, tag));
        Argument *items = NEW_ARRAY(context, Argument, count);
        for (int i = 0; i < count; i++)
            items[i] = read_tagged(reader, scope, item_tag(tag), json_array_get(value, (size_t)i));
        return (Argument){.kind = ARGUMENT_LIST, .count = count, .items = items};
    }
    if (holds_union(tag))
        return pt2_read_argument(reader, scope, value);
    if (!strcmp(tag, "as_tensor"))
        return argument_value(pt2_value(reader, scope, field_string(context, value, "name")));
    if (!strcmp(tag, "as_name"))
        return argument_value(pt2_value(reader, scope, expect_string(context, value, tag)));
    if (!strcmp(tag, "as_none"))
        return (Argument){.kind = ARGUMENT_NONE};
    if (!strcmp(tag, "as_int"))
        return argument_int(ir_size(b, expect_int(context, value, tag)));
    if (!strcmp(tag, "as_bool"))
        return argument_bool(ir_size(b, expect_int(context, value, tag) != 0));
    if (!strcmp(tag, "as_float"))
        return argument_float(read_float(reader, value));
    if (!strcmp(tag, "as_complex"))
        return (Argument){.kind = ARGUMENT_COMPLEX_NUMBER,
                          .real = read_float(reader, json_object_get(value, "real")),
                          .imaginary = read_float(reader, json_object_get(value, "imag"))};
    if (!strcmp(tag, "as_string") || !strcmp(tag, "as_operator"))
        return argument_string(expect_string(context, value, tag));
    if (!strcmp(tag, "as_scalar_type"))
        return argument_string(scalar_type_name(reader, value));
    if (!strcmp(tag, "as_layout"))
        return argument_string(layout_name(reader, value));
    if (!strcmp(tag, "as_memory_format"))
        return argument_string(memory_format_name(reader, value));
    if (!strcmp(tag, "as_device"))
        return argument_string(field_string(context, value, "type"));
    if (!strcmp(tag, "as_graph"))
        return read_region(reader, scope, field_object(context, value, "graph"));
    fail(context, "an argument of the kind `%s` is not supported", tag);
}

Argument pt2_read_argument(Reader *reader, Scope *scope, json_t *argument)
{
    const char *tag;
    json_t *value = expect_union(reader->context, argument, "an argument", &tag);
    return read_tagged(reader, scope, tag, value);
}

/* Each item of a returned list is a result of its own. */
static void add_results(Reader *reader, Scope *scope, Node *call, const char *tag, json_t *value)
{
    if (item_tag(tag)) {
        for (size_t i = 0; i < json_array_size(expect_array(reader->context, value, tag)); i++)
            add_results(reader, scope, call, item_tag(tag), json_array_get(value, i));
    } else if (holds_union(tag)) {
        value = expect_union(reader->context, value, "a result", &tag);
        add_results(reader, scope, call, tag, value);
    } else {
        Value *result = call_add_result(&scope->builder, call);
        const char *name =
            json_string_value(strcmp(tag, "as_name") ? json_object_get(value, "name") : value);
        if (name)
            pt2_define(reader, scope, name, result);
    }
}

static const char *operator_name(const char *target)
{
    const char *prefix = "torch.ops.";
    return strncmp(target, prefix, strlen(prefix)) ? target : target + strlen(prefix);
}

static void read_node(Reader *reader, Scope *scope, const json_t *node)
{
    Context *context = reader->context;
    const char *name = operator_name(field_string(context, node, "target"));
    json_t *inputs = field_array(context, node, "inputs");
    json_t *outputs = field_array(context, node, "outputs");
    int count = (int)json_array_size(inputs);
    Argument *arguments = NEW_ARRAY(context, Argument, count);
    bool is_autocast = reader->is_autocast;
    for (int i = 0; i < count; i++) {
        reader->is_autocast |= pt2_enables_autocast(name, i, arguments);
        json_t *input = json_array_get(inputs, (size_t)i);
        const char *parameter = field_string(context, input, "name");
        arguments[i] = pt2_read_argument(reader, scope, json_object_get(input, "arg"));
        arguments[i].name = *parameter ? parameter : format_string(context, "argument_%d", i);
    }
    reader->is_autocast = is_autocast;
    reader->reads_strides |= strstr(name, "as_strided") != NULL;

    const Location *file = context->location;
    context->location = pt2_location(reader, node);
    Node *call = call_append(&scope->builder, name, count, arguments);
    context->location = file;
    if (json_array_size(outputs) == 1 && json_object_get(json_array_get(outputs, 0), "as_none"))
        return;
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const char *tag;
        json_t *output = expect_union(context, json_array_get(outputs, i), "a result", &tag);
        add_results(reader, scope, call, tag, output);
    }
    pt2_adapt_custom_call(reader, call);
    if (is_autocast)
        pt2_autocast_operands(reader, call);
}

void pt2_read_nodes(Reader *reader, Scope *scope)
{
    json_t *nodes = field_array(reader->context, scope->graph, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        if (++reader->node_count > MAX_NODES)
            fail(reader->context, "the graph is too large: the limit is %d operators", MAX_NODES);
        json_t *node = json_array_get(nodes, i);
        if (!pt2_is_doubtful_assertion(reader, scope, node))
            read_node(reader, scope, node);
    }
}
