/* Tells from a file's content what it is, and hands it to the right reader. For a file that is not
 * a model, the message says what it is instead and how to get a model from it. */
#include "import/formats.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "import/dump.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "support/text.h"

enum { HEAD_BYTES = 4096, MAX_TEXT_BYTES = 1 << 30 };

#define HOW_TO_EXPORT                                                                    \
    "Load the weights into the model in Python, then save it with torch.export.save or " \
    "ingot.capture"

static Text read_start(Context *context, const char *path, size_t limit_bytes)
{
    struct stat status;
    if (!stat(path, &status) && !S_ISREG(status.st_mode))
        fail(context, "this is %s, not a model file",
             S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    Text text = text_new(context);
    FILE *file = fopen(path, "rb");
    if (!file)
        fail(context, "cannot open the file: %s", strerror(errno));
    char block[HEAD_BYTES];
    while (text.length < limit_bytes && !feof(file) && !ferror(file))
        text_append(&text, block, fread(block, 1, sizeof block, file));
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error)
        fail(context, "cannot read the file: %s", strerror(error));
    return text;
}

void fail_and_suggest_conversion(Context *context, const char *path, const char *what)
{
    fail(context, "this is %s. Convert it with:\n    python -m ingot convert %s", what,
         shell_quoted(context, path));
}

static Model import_archive(Context *context, const char *path, ImportOptions options)
{
    ZipFile *archive = zip_file_open(context, path);
    const char *graph = zip_file_find(archive, "models/model.json");
    if (graph) {
        int length = (int)(strlen(graph) - strlen("models/model.json"));
        return import_pt2(context, archive, format_string(context, "%.*s", length, graph), path,
                          options);
    }
    if (zip_file_find(archive, "ingot.json"))
        return import_ingot_file(context, archive);
    if (zip_file_find(archive, "serialized_exported_program.json"))
        fail_and_suggest_conversion(context, path, "a .pt2 from an old release of PyTorch");
    if (zip_file_find(archive, "archive_format"))
        fail(context, "this .pt2 holds no exported program named \"model\". It may be a package "
                      "from AOTInductor. Save the program with torch.export.save");
    if (zip_file_find(archive, "constants.pkl"))
        fail_and_suggest_conversion(context, path, "a TorchScript file");
    if (zip_file_find(archive, "data.pkl"))
        fail(context, "this is a checkpoint from torch.save, such as a state_dict, which holds "
                      "weights but no graph. " HOW_TO_EXPORT);
    fail(context, "this is a zip archive, but not a .pt2 or an .ingot file");
}

static void refuse_known_strangers(Context *context, const Text *head)
{
    static const struct {
        size_t offset;
        const char *signature, *message;
    } strangers[] = {
        {0, "version https://git-lfs",
         "a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`"},
        {0, "\x80\x02",
         "a pickled checkpoint, such as a state_dict, which holds no graph. " HOW_TO_EXPORT},
        {8, "{\"", "a safetensors file, which holds weights but no graph. " HOW_TO_EXPORT},
        {0, "\x93NUMPY", "a NumPy array, not a model"},
        {0, "RIFF", "a WAV or other RIFF file, not a model"},
        {0, "\x1f\x8b", "compressed with gzip. Unpack it first"},
        {0, "<", "a web page or XML, not a model. The download may have failed"},
        {4, "ET12", "an ExecuTorch program. Ingot reads the .pt2 that it was made from"},
        {0, "GGUF", "a GGUF file. Ingot reads .pt2, .ingot, .onnx and .tflite files"},
    };
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        size_t length = strlen(strangers[i].signature);
        if (head->length >= strangers[i].offset + length &&
            !memcmp(head->data + strangers[i].offset, strangers[i].signature, length))
            fail(context, "this is %s", strangers[i].message);
    }
}

static bool is_ir_text(const char *text)
{
    while (*(text += strspn(text, " \t\r\n")) == '#')
        text += strcspn(text, "\n");
    return !strncmp(text, "stage ", strlen("stage "));
}

/* A ModelProto starts with field 1, its small IR version, and then a field with a length or 5. */
static bool is_onnx(const Text *head)
{
    const unsigned char *bytes = (const unsigned char *)head->data;
    return head->length > 2 && bytes[0] == 0x08 && bytes[1] < 64 &&
           ((bytes[2] & 7) == 2 || bytes[2] == 0x28);
}

static Model import_by_content(Context *context, const char *path, ImportOptions options)
{
    if (is_dump(context, path))
        return import_dump(context, path);
    Text head = read_start(context, path, HEAD_BYTES);
    if (!head.length)
        fail(context, "the file is empty");
    if (head.length >= 8 && !memcmp(head.data + 4, "TFL3", 4))
        return import_tflite(context, path, options);
    if (!strncmp(head.data, "PK", 2))
        return import_archive(context, path, options);
    if (is_onnx(&head))
        return import_onnx(context, path, options);
    if (is_ir_text(head.data)) {
        Text text = read_start(context, path, MAX_TEXT_BYTES);
        if (text.length >= MAX_TEXT_BYTES)
            fail(context, "the file is too long: the limit for IR text is 1 GiB");
        return (Model){.program = program_parse(context, text.data, text.length, NULL, NULL)};
    }
    refuse_known_strangers(context, &head);
    fail(context, "this is not a model. Ingot reads .pt2, .ingot, .onnx and .tflite files");
}

static const char *stem_of(Context *context, const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    return format_string(context, "%.*s", (int)(dot ? (size_t)(dot - name) : strlen(name)), name);
}

Model import_model(Context *context, const char *path, ImportOptions options)
{
    const Location *outer = context->location;
    Location *file = NEW(context, Location);
    file->file = format_string(context, "%s", path);
    context->location = file;
    Model model = import_by_content(context, path, options);
    context->location = file;
    const char *fault = program_verify(model.program);
    if (fault)
        fail(context, "the model is damaged: %s", fault);
    model.name = model.name ? model.name : stem_of(context, path);
    context->location = outer;
    return model;
}
