/* Reads a .tflite. Its first subgraph is the first entry point, and each other that has a signature
 * is one more. Inputs and outputs keep the file's order, types and layout. */
#include "import/formats.h"
#include "import/tflite/reader.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { ALIAS_NAME, ALIAS_TENSOR };
enum { SCHEMA_VERSION = 3, MOST_PORTS = 1000, MOST_SIGNATURES = 1000, LONGEST_NAME = 200 };

typedef struct {
    Reader *reader;
    ImportOptions options;
    Table *seen;    /* the names of open sizes */
    Text unbounded; /* those without a bound, each after a space */
} Importer;

typedef struct {
    Function *function;
    FlatTable subgraph, signature; /* which may be absent */
    Size batch;
} Entry;

static FlatVector ports_of(Context *context, const Entry *entry, int field)
{
    FlatVector ports = flat_vector(entry->subgraph, field, sizeof(int32_t));
    if (ports.count > MOST_PORTS)
        fail(context, "the model has more inputs or outputs than the limit of %d", MOST_PORTS);
    return ports;
}

/* The signature has the name that the model's author chose, and the tensor the converter's. */
static Port port_of(Reader *reader, const Entry *entry, int side, int position, Declared *tensor)
{
    Context *context = reader->context;
    bool is_input = side == SIGNATURE_INPUTS;
    int64_t index = flat_integer_at(
        ports_of(context, entry, is_input ? SUBGRAPH_INPUTS : SUBGRAPH_OUTPUTS), position);
    *tensor = tflite_declared(
        reader, flat_table_at(flat_tables(entry->subgraph, SUBGRAPH_TENSORS), index, "tensor"));
    if (tensor->is_handle)
        fail(context, "the handle of a variable cannot be an input or an output");
    const char *name = tensor->name;
    FlatVector aliases = flat_tables(entry->signature, side);
    for (int i = (int)min_int(aliases.count, MOST_PORTS) - 1; i >= 0; i--) {
        FlatTable alias = flat_table_at(aliases, i, "name");
        if (flat_integer(alias, ALIAS_TENSOR, sizeof(int32_t), 0) == index)
            name = flat_string(alias, ALIAS_NAME);
    }
    reader_spend(reader, LONGEST_NAME + sizeof(Value));
    name = *name ? format_string(context, "%.*s", LONGEST_NAME, name)
                 : format_string(context, "%s_%d", is_input ? "input" : "output", position);
    return (Port){.name = name, .scale = tensor->scale, .zero_point = tensor->zero_point};
}

/* A size of -1 is the one in the file's shape, unless the user gives it a bound. */
static Size open_size(Importer *importer, Entry *entry, const char *input, int axis, int64_t stored)
{
    Context *context = importer->reader->context;
    const char *name = axis ? format_string(context, "%s_%d", input, axis) : "batch";

    if (!axis && entry->batch)
        return entry->batch;
    for (int i = importer->options.bound_count - 1; i >= 0; i--) {
        Bound bound = importer->options.bounds[i];
        if (strcmp(bound.name, name) != 0)
            continue;
        Size size = size_symbol(context, name, (Range){1, max_int(bound.most, 1)});
        PUSH(context, entry->function->symbols, size);
        entry->batch = axis ? entry->batch : size;
        return size;
    }
    if (!table_get_string(importer->seen, name))
        text_print(&importer->unbounded, " %s", name);
    table_set_string(importer->seen, name, name);
    if (axis)
        warn(context,
             "axis %d of input '%s' has no fixed size, and is compiled as %" PRId64
             ". To let it vary, give --max %s=N",
             axis, input, stored, name);
    return size_constant(context, stored);
}

/* Only such a name can follow --max. */
static const char *as_identifier(Context *context, const char *name)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    char *copy = format_string(context, "%s%s", *name >= '0' && *name <= '9' ? "_" : "", name);
    for (char *at = copy; *at; at++)
        *at = strchr(letters, *at) ? *at : '_';
    return copy;
}

static void import_entry(Importer *importer, const char *name, int64_t index, FlatTable signature)
{
    Reader *reader = importer->reader;
    Context *context = reader->context;
    Entry entry = {function_new(reader->program, name),
                   flat_table_at(flat_tables(reader->model, MODEL_SUBGRAPHS), index, "subgraph"),
                   signature, NULL};
    Declared tensor;
    SlotList inputs = {0};
    for (int i = 0; i < ports_of(context, &entry, SUBGRAPH_INPUTS).count; i++) {
        Port port = port_of(reader, &entry, SIGNATURE_INPUTS, i, &tensor);
        Shape shape = shape_from_ints(context, tensor.array.rank, tensor.array.dims);
        for (int axis = 0; axis < shape.rank; axis++)
            if (tensor.open_axes >> axis & 1)
                shape.dims[axis] = open_size(importer, &entry, as_identifier(context, port.name),
                                             axis, tensor.array.dims[axis]);
        Value *input =
            function_add_input(reader->program, entry.function, port, tensor.array.dtype, shape);
        PUSH(context, inputs, (Slot){.value = input});
    }
    Builder b = builder_at_end(reader->program, entry.function->body);
    SlotList outputs = tflite_import_subgraph(reader, &b, index, inputs);
    for (int i = 0; i < outputs.count; i++) {
        Port port = port_of(reader, &entry, SIGNATURE_OUTPUTS, i, &tensor);
        if (!outputs.items[i].value)
            fail(context, "the handle of a variable cannot be an input or an output");
        function_add_output(reader->program, entry.function, port, outputs.items[i].value);
    }
}

static void import_entries(Importer *importer)
{
    Reader *reader = importer->reader;
    FlatVector signatures = flat_tables(reader->model, MODEL_SIGNATURES);
    if (signatures.count > MOST_SIGNATURES)
        fail(reader->context, "the model has more signatures than the limit of %d",
             MOST_SIGNATURES);
    FlatTable first = {signatures.file, 0};
    LIST(FlatTable) others = {0};
    for (int i = 0; i < signatures.count; i++) {
        FlatTable signature = flat_table_at(signatures, i, "signature");
        if (!first.position && !flat_integer(signature, SIGNATURE_SUBGRAPH, sizeof(int32_t), 0))
            first = signature;
        else
            PUSH(reader->context, others, signature);
    }
    import_entry(importer,
                 others.count && first.position ? flat_string(first, SIGNATURE_KEY) : "forward", 0,
                 first);
    for (int i = 0; i < others.count; i++)
        import_entry(importer, flat_string(others.items[i], SIGNATURE_KEY),
                     flat_integer(others.items[i], SIGNATURE_SUBGRAPH, sizeof(int32_t), 0),
                     others.items[i]);
}

static void refuse_compressed(const Reader *reader)
{
    FlatVector metadata = flat_tables(reader->model, MODEL_METADATA);
    for (int i = 0; i < metadata.count; i++)
        if (!strcmp(flat_string(flat_table_at(metadata, i, "note"), 0), "COMPRESSION_METADATA"))
            fail(reader->context, "its weights were compressed for TensorFlow Lite Micro. Give "
                                  "Ingot the file from before that step");
}

Model import_tflite(Context *context, const char *path, ImportOptions options)
{
    FlatFile *file = NEW(context, FlatFile);
    *file = (FlatFile){context, file_read(context, path)};
    Reader reader = {.context = context,
                     .program = program_new(context),
                     .path = format_string(context, "%s", path),
                     .model = flat_root(file),
                     .constants = table_new(context),
                     .variables = table_new(context),
                     .budget_bytes = (256 << 20) + 16 * (int64_t)file->bytes.length};
    int64_t version = flat_integer(reader.model, MODEL_VERSION, sizeof(int32_t), 0);
    if (version != SCHEMA_VERSION)
        fail(context,
             "the file has version %" PRId64 " of TensorFlow Lite's schema, but Ingot "
             "reads version %d",
             version, SCHEMA_VERSION);
    refuse_compressed(&reader);
    Importer importer = {&reader, options, table_new(context), text_new(context)};
    import_entries(&importer);
    return (Model){.program = reader.program,
                   .open_sizes = importer.unbounded.data,
                   .has_channels_last = true};
}
