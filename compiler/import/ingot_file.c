/* Reads an .ingot file, as ingot.capture writes it: a zip of a manifest, the program as text, and
 * the weights and examples as safetensors. docs/capture.md describes the format. */
#include "import/formats.h"

#include <string.h>

#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "import/calls.h"
#include "ir/text.h"

enum { MAX_TEXT_BYTES = 1 << 30 };
#define MAX_TENSOR_FILE_BYTES ((size_t)1 << 40)

typedef struct {
    Context *context;
    ZipFile *archive;
    const char *folder; /* with its slash, or empty */
} Reader;

static char *read_member(const Reader *reader, const char *name, size_t limit_bytes, size_t *length)
{
    const char *path = format_string(reader->context, "%s%s", reader->folder, name);
    return zip_file_read(reader->archive, path, limit_bytes, length);
}

static Safetensors *read_tensors(const Reader *reader, const char *name)
{
    size_t length = 0;
    char *bytes = read_member(reader, name, MAX_TENSOR_FILE_BYTES, &length);
    return safetensors_open(reader->context, name, bytes, length);
}

static json_t *read_manifest(const Reader *reader)
{
    size_t length = 0;
    const char *text = read_member(reader, "ingot.json", MAX_TEXT_BYTES, &length);
    json_t *manifest = parse_json(reader->context, "ingot.json", text, length);
    int64_t version = field_int(reader->context, manifest, "version");
    if (version < 1 || version > INGOT_FILE_VERSION)
        fail(reader->context,
             "this .ingot file has format version %lld, and this compiler reads up to version %d. "
             "Update Ingot, or capture the model again",
             (long long)version, INGOT_FILE_VERSION);
    return manifest;
}

static void load_weight(Context *context, int64_t number, Constant *constant, void *weights)
{
    if (!constant->name)
        fail_damaged(context, "the constant @%lld has no data", (long long)number);
    safetensors_fill(weights, constant->name, &constant->array);
}

static int find_function(const Program *program, const char *name)
{
    for (int i = 0; i < program->functions.count; i++)
        if (!strcmp(program->functions.items[i]->name, name))
            return i;
    fail_damaged(program->context, "an example calls \"%s\", which is not in the graph", name);
}

static Example read_example(const Program *program, const Safetensors *arrays, const json_t *call,
                            size_t number)
{
    Context *context = program->context;
    Example example = {.function = find_function(program, field_string(context, call, "function"))};
    const Function *function = program->functions.items[example.function];
    for (int i = 0; i < function->inputs.count; i++)
        PUSH(context, example.inputs,
             safetensors_get(arrays, format_string(context, "%zu.input.%d", number, i)));
    for (int i = 0; i < function->outputs.count; i++)
        PUSH(context, example.outputs,
             safetensors_get(arrays, format_string(context, "%zu.output.%d", number, i)));
    return example;
}

Model import_ingot_file(Context *context, ZipFile *archive)
{
    const char *marker = zip_file_find(archive, "ingot.json");
    int folder_length = (int)(strlen(marker) - strlen("ingot.json"));
    Reader reader = {context, archive, format_string(context, "%.*s", folder_length, marker)};
    const json_t *manifest = read_manifest(&reader);

    size_t length = 0;
    const char *text = read_member(&reader, "graph.txt", MAX_TEXT_BYTES, &length);
    Safetensors *weights = read_tensors(&reader, "weights.safetensors");
    Model model = {.program = program_parse(context, text, length, load_weight, weights)};
    if (model.program->stage != STAGE_CALLS)
        fail_damaged(context, "its graph is not at the stage of calls");
    calls_follow_release(model.program, json_string_value(json_object_get(manifest, "torch")));

    const Safetensors *arrays = read_tensors(&reader, "examples.safetensors");
    const json_t *calls = field_array(context, manifest, "examples");
    for (size_t i = 0; i < json_array_size(calls); i++)
        PUSH(context, model.examples,
             read_example(model.program, arrays, json_array_get(calls, i), i));
    return model;
}
