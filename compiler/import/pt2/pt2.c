/* Imports an archive from torch.export.save: its signature becomes a function, and its graph the
 * function's calls. Nothing in the archive is unpickled. */
#include "import/pt2/reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SCHEMA_MAJOR = 8, MAX_JSON_BYTES = 256 << 20 };

static const char *member_name(Reader *reader, const char *name)
{
    return format_string(reader->context, "%s%s", reader->folder, name);
}

json_t *pt2_read_json(Reader *reader, const char *name)
{
    size_t length;
    const char *member = member_name(reader, name);
    if (!zip_file_has(reader->archive, member))
        return NULL;
    const char *text = zip_file_read(reader->archive, member, MAX_JSON_BYTES, &length);
    return parse_json(reader->context, name, text, length);
}

static void require_readable_version(Reader *reader)
{
    Context *context = reader->context;
    json_t *version = field_object(context, reader->root, "schema_version");
    int64_t major = field_int(context, version, "major");
    const char *what = format_string(context, "a .pt2 of schema version %" PRId64 ".%" PRId64,
                                     major, field_int(context, version, "minor"));
    if (major > SCHEMA_MAJOR)
        fail(context,
             "this is %s, and this release of Ingot reads version %d. Upgrade Ingot, or save the "
             "model with ingot.capture",
             what, SCHEMA_MAJOR);
    if (major < SCHEMA_MAJOR)
        fail_and_suggest_conversion(context, reader->path,
                                    format_string(context, "%s, which is too old", what));
    if (zip_file_has(reader->archive, member_name(reader, "data/weights/model.pt")))
        fail_and_suggest_conversion(context, reader->path,
                                    "a .pt2 from an old release of PyTorch, with pickled weights");

    size_t length;
    const char *order = member_name(reader, "byteorder");
    if (zip_file_has(reader->archive, order) &&
        !strcmp(zip_file_read(reader->archive, order, MAX_JSON_BYTES, &length), "big"))
        fail(context, "the model was saved on a big-endian machine. Export it on another");
}

static json_t *add_output(Reader *reader, Scope *scope, Function *function, json_t *argument)
{
    const char *name = pt2_argument_name(reader, argument);
    if (!name)
        return pt2_constant_leaf(reader, argument);
    int port = function->outputs.count;
    function_add_output(reader->program, function,
                        (Port){.name = format_string(reader->context, "output_%d", port)},
                        pt2_value(reader, scope, name));
    return pt2_port_leaf(reader, port);
}

/* After run_decompositions() a graph has no writes, and returns the new contents instead. */
static Value *mutated_value(Reader *reader, const Scope *scope, const Table *weights,
                            const char *kind, const json_t *spec)
{
    Context *context = reader->context;
    if (!strcmp(kind, "user_input_mutation"))
        return pt2_value(reader, scope, field_string(context, spec, "user_input_name"));
    if (strcmp(kind, "buffer_mutation") != 0 && strcmp(kind, "parameter_mutation") != 0)
        fail(context, "the graph has an output of the kind `%s`, which is not supported", kind);
    const char *name = field_string(context, spec, *kind == 'b' ? "buffer_name" : "parameter_name");
    Value *weight = table_get_string(weights, name);
    if (!weight)
        fail_damaged(context, "the graph changes `%s`, which does not exist", name);
    return weight;
}

static json_t *read_outputs(Reader *reader, Scope *scope, Function *function, json_t *specs,
                            const Table *weights)
{
    Context *context = reader->context;
    Builder *b = &scope->builder;
    json_t *outputs = field_array(context, scope->graph, "outputs");
    if (json_array_size(outputs) != json_array_size(specs))
        fail_damaged(context, "the graph and its signature have different numbers of outputs");

    json_t *leaves = keep_json(context, json_array());
    ValueList targets = {0};
    ValueList contents = {0};
    for (size_t i = 0; i < json_array_size(specs); i++) {
        const char *kind;
        json_t *spec = expect_union(context, json_array_get(specs, i), "an output", &kind);
        json_t *output = json_array_get(outputs, i);
        if (!strcmp(kind, "token"))
            continue;
        if (!strcmp(kind, "user_output") || !strcmp(kind, "loss_output")) {
            json_array_append(leaves, add_output(reader, scope, function, output));
            continue;
        }
        /* A new content may be a view of another target, so all are read before any is written. */
        PUSH(context, targets, mutated_value(reader, scope, weights, kind, spec));
        Argument content = argument_named("self", pt2_read_argument(reader, scope, output));
        PUSH(context, contents, CALL_VALUE(b, "aten.clone.default", content));
    }
    for (int i = 0; i < targets.count; i++)
        CALL_VALUE(b, "aten.copy_.default",
                   argument_named("self", argument_value(targets.items[i])),
                   argument_named("src", argument_value(contents.items[i])));
    return leaves;
}

/* How arguments and results nest in Python, as yet without the leaves. */
static json_t *read_structure(Reader *reader, const json_t *module)
{
    Context *context = reader->context;
    json_t *top = json_array_get(field_array(context, module, "module_call_graph"), 0);
    json_t *signature = field_object(context, top, "signature");
    json_t *structure = keep_json(
        context, json_pack("{ssss}", "in_spec", field_string(context, signature, "in_spec"),
                           "out_spec", field_string(context, signature, "out_spec")));
    json_t *names = json_object_get(signature, "forward_arg_names");
    if (json_is_array(names))
        json_object_set(structure, "arg_names", names);

    json_t *namedtuples = keep_json(context, json_object());
    const char *type;
    json_t *definition;
    json_object_foreach (json_object_get(module, "treespec_namedtuple_fields"), type, definition)
        json_object_set(namedtuples, type, field_array(context, definition, "field_names"));
    json_object_set(structure, "namedtuples", namedtuples);
    return structure;
}

static const char *json_text(Context *context, const json_t *value)
{
    size_t length = json_dumpb(value, NULL, 0, JSON_COMPACT);
    char *text = allocate(context, length + 1, 1);
    json_dumpb(value, text, length, JSON_COMPACT);
    return text;
}

bool pt2_is_contiguous(const json_t *meta)
{
    json_t *sizes = json_object_get(meta, "sizes");
    uint64_t expected = 1;
    for (size_t k = json_array_size(sizes); k-- > 0;) {
        json_t *size = json_object_get(json_array_get(sizes, k), "as_int");
        json_t *stride = json_array_get(json_object_get(meta, "strides"), k);
        stride = json_object_get(stride, "as_int");
        if (!stride)
            return true;
        if (json_integer_value(size) != 1 && (uint64_t)json_integer_value(stride) != expected)
            return false;
        expected *= (uint64_t)json_integer_value(size);
    }
    return true;
}

/* Strides in the graph are numbers that hold only for the layout of the example. */
static void refuse_strides_of_other_layouts(Reader *reader, const Scope *scope,
                                            const Function *function)
{
    json_t *metas = json_object_get(scope->graph, "tensor_values");
    for (int i = 0; reader->reads_strides && i < function->inputs.count; i++)
        if (!pt2_is_contiguous(json_object_get(metas, function->inputs.items[i].name)))
            fail(reader->context,
                 "the model uses as_strided, and was exported with the input `%s` not contiguous. "
                 "Export it with contiguous examples",
                 function->inputs.items[i].name);
}

Model import_pt2(Context *context, ZipFile *archive, const char *folder, const char *path,
                 ImportOptions options)
{
    Reader reader = {.context = context,
                     .program = program_new(context),
                     .archive = archive,
                     .folder = folder,
                     .path = path,
                     .symbols = table_new(context),
                     .metas = table_new(context),
                     .locations = table_new(context)};
    reader.root = pt2_read_json(&reader, "models/model.json");
    require_readable_version(&reader);

    json_t *module = field_object(context, reader.root, "graph_module");
    json_t *signature = field_object(context, module, "signature");
    json_t *input_specs = field_array(context, signature, "input_specs");
    json_t *output_specs = field_array(context, signature, "output_specs");
    Function *function = function_new(reader.program, "forward");
    Scope scope = {.builder = builder_at_end(reader.program, function->body),
                   .graph = field_object(context, module, "graph"),
                   .values = table_new(context)};

    json_t *structure = read_structure(&reader, module);
    json_object_set(structure, "inputs", pt2_read_inputs(&reader, &scope, function, input_specs));
    pt2_read_guards(&reader, &scope, function, structure);
    Table *weights = pt2_read_weights(&reader, &scope, input_specs);
    pt2_read_nodes(&reader, &scope);
    refuse_strides_of_other_layouts(&reader, &scope, function);
    json_object_set(structure, "outputs",
                    read_outputs(&reader, &scope, function, output_specs, weights));
    calls_follow_release(reader.program,
                         json_string_value(json_object_get(reader.root, "torch_version")));
    function->structure = json_text(context, structure);
    Model model = {.program = reader.program};
    Example example = {0};
    if (options.reads_example_inputs && pt2_read_example(&reader, &scope, function, &example))
        PUSH(context, model.examples, example);
    return model;
}
