#include "import/dump.h"

#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "ir/text.h"
#include "support/files.h"
#include "support/table.h"

#include <string.h>
#include <unistd.h>

static const char *constant_key(Context *context, int64_t number)
{
    return format_string(context, "@%lld", (long long)number);
}

static void load_constant(Context *context, int64_t number, Constant *constant, void *file)
{
    safetensors_fill(file, constant_key(context, number), &constant->array);
}

static Bytes read_part(Context *context, const char *folder, const char *name)
{
    return file_read(context, path_join(context, folder, name));
}

int64_t dump_hash(const char *text)
{
    return text ? (int64_t)(hash_bytes(0, text, strlen(text)) >> 1) | 1 : 0;
}

bool is_dump(Context *context, const char *path)
{
    return access(path_join(context, path, "dump.json"), F_OK) == 0;
}

Model import_dump(Context *context, const char *folder)
{
    Bytes bytes = read_part(context, folder, "dump.json");
    const json_t *manifest =
        parse_json(context, "dump.json", (const char *)bytes.data, bytes.length);
    const char *release = field_string(context, manifest, "release");
    if (strcmp(release, INGOT_VERSION) != 0)
        fail(context, "Ingot %s wrote this dump, and this is %s. Dump the model again", release,
             INGOT_VERSION);
    Model model = {.name = field_string(context, manifest, "name"),
                   .after = field_string(context, manifest, "after")};
    model.stream = json_object_get(manifest, "stream");
    model.loops_hash = field_int(context, manifest, "loops_hash");
    if (model.loops_hash)
        model.loops = (const char *)read_part(context, folder, "loops.txt").data;

    bytes = read_part(context, folder, "constants.safetensors");
    Safetensors *constants =
        safetensors_open(context, "constants.safetensors", (char *)bytes.data, bytes.length);
    bytes = read_part(context, folder, "graph.txt");
    model.program =
        program_parse(context, (const char *)bytes.data, bytes.length, load_constant, constants);
    return model;
}

void dump_write(const Model *model, const char *folder)
{
    Context *context = model->program->context;
    Outputs *outputs = outputs_new(context);
    char *ascii = format_string(context, "%s", model->name); /* a file's name need not be UTF-8 */
    for (char *c = ascii; *c; c++)
        *c = *c & 0x80 ? '_' : *c;
    json_t *manifest = keep_json(
        context, json_pack("{ss ss ss sI}", "release", INGOT_VERSION, "name", ascii, "after",
                           model->after, "loops_hash", (json_int_t)dump_hash(model->loops)));
    if (model->stream)
        json_object_set(manifest, "stream", model->stream);
    json_dumpf(manifest, outputs_open(outputs, path_join(context, folder, "dump.json")),
               JSON_INDENT(2));

    ConstantList constants;
    fputs(program_text_apart(model->program, &constants),
          outputs_open(outputs, path_join(context, folder, "graph.txt")));
    NamedArray *arrays = NEW_ARRAY(context, NamedArray, constants.count);
    for (int i = 0; i < constants.count; i++)
        arrays[i] = (NamedArray){constant_key(context, i), &constants.items[i]->array};
    safetensors_write(context,
                      outputs_open(outputs, path_join(context, folder, "constants.safetensors")),
                      constants.count, arrays);
    if (model->loops)
        fputs(model->loops, outputs_open(outputs, path_join(context, folder, "loops.txt")));
    outputs_commit(outputs);
}
