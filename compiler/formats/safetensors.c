/* Reads and writes safetensors files. Each array is checked against the file's length. */
#include "formats/safetensors.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "formats/json_fields.h"
#include "support/text.h"

struct Safetensors {
    Context *context;
    const char *name;
    json_t *header;
    char *data;
    size_t data_bytes;
};

Safetensors *safetensors_open(Context *context, const char *name, char *bytes, size_t length)
{
    uint64_t header_bytes = 0;
    if (length >= sizeof header_bytes)
        memcpy(&header_bytes, bytes, sizeof header_bytes);
    if (length < sizeof header_bytes || header_bytes > length - sizeof header_bytes)
        fail_damaged(context, "%s is cut short", name);
    char *header = bytes + sizeof header_bytes;
    Safetensors *file = NEW(context, Safetensors);
    *file = (Safetensors){.context = context,
                          .name = name,
                          .header = parse_json(context, name, header, header_bytes),
                          .data = header + header_bytes,
                          .data_bytes = length - sizeof header_bytes - header_bytes};
    return file;
}

/* The format's names for types are the IR's, in capitals. */
static DType read_dtype(Context *context, const char *name)
{
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (!strcasecmp(name, dtype_name(dtype)))
            return dtype;
    fail(context, "tensors of type %s are not supported", name);
}

/* Gives the size in bytes. */
static int64_t read_shape(Context *context, const json_t *shape, const char *key, Array *array)
{
    if (json_array_size(shape) > MAX_RANK)
        fail(context, "\"%s\" has more than %d axes", key, MAX_RANK);
    int64_t bytes = dtype_bytes(array->dtype);
    array->rank = (int)json_array_size(shape);
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t size = expect_int(context, json_array_get(shape, (size_t)axis), "a size");
        if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
            fail_damaged(context, "\"%s\" has an impossible shape", key);
        array->dims[axis] = size;
    }
    return bytes;
}

Array safetensors_get(const Safetensors *file, const char *key)
{
    Context *context = file->context;
    const json_t *entry = json_object_get(file->header, key);
    if (!entry)
        fail_damaged(context, "%s has no tensor \"%s\"", file->name, key);
    Array array = {.dtype = read_dtype(context, field_string(context, entry, "dtype"))};
    int64_t bytes = read_shape(context, field_array(context, entry, "shape"), key, &array);

    const json_t *offsets = field_array(context, entry, "data_offsets");
    int64_t begin = expect_int(context, json_array_get(offsets, 0), "an offset");
    int64_t end = expect_int(context, json_array_get(offsets, 1), "an offset");
    if (begin < 0 || end < begin || (uint64_t)end > file->data_bytes || end - begin != bytes)
        fail_damaged(context, "the data of \"%s\" does not fit its shape or %s", key, file->name);

    char *data = file->data + begin;
    if (array.dtype == DTYPE_BOOL)
        for (int64_t i = 0; i < bytes; i++)
            data[i] = (char)(data[i] != 0);
    bool is_aligned = (uintptr_t)data % (size_t)dtype_bytes(array.dtype) == 0;
    array.data = is_aligned ? data : duplicate(context, data, (size_t)bytes, 1);
    return array;
}

void safetensors_fill(const Safetensors *file, const char *key, Array *array)
{
    Array stored = safetensors_get(file, key);
    if (stored.dtype != array->dtype || stored.rank != array->rank ||
        memcmp(stored.dims, array->dims, (size_t)stored.rank * sizeof *stored.dims) != 0)
        fail_damaged(file->context, "the weight \"%s\" differs in type or shape from the graph's",
                     key);
    array->data = stored.data;
}

static int append_text(const char *bytes, size_t length, void *text)
{
    text_append(text, bytes, length);
    return 0;
}

void safetensors_write(Context *context, FILE *stream, int count, const NamedArray *arrays)
{
    json_t *header = keep_json(context, json_object());
    json_int_t offset = 0;
    for (int i = 0; i < count; i++) {
        const Array *array = arrays[i].array;
        char *type = format_string(context, "%s", dtype_name(array->dtype));
        for (char *c = type; *c; c++)
            *c = (char)toupper(*c);
        json_t *shape = json_array();
        for (int axis = 0; axis < array->rank; axis++)
            json_array_append_new(shape, json_integer(array->dims[axis]));
        json_int_t end = offset + (json_int_t)array_bytes(array);
        json_object_set_new(
            header, arrays[i].key,
            json_pack("{ss so s[II]}", "dtype", type, "shape", shape, "data_offsets", offset, end));
        offset = end;
    }
    Text text = text_new(context);
    json_dump_callback(header, append_text, &text, JSON_COMPACT);
    while (text.length % sizeof(uint64_t))
        text_append(&text, " ", 1);
    fwrite(&(uint64_t){text.length}, sizeof(uint64_t), 1, stream);
    fwrite(text.data, 1, text.length, stream);
    for (int i = 0; i < count; i++)
        if (array_bytes(arrays[i].array))
            fwrite(arrays[i].array->data, 1, array_bytes(arrays[i].array), stream);
}
