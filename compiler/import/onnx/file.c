/* Unpacks an ONNX file with protobuf-c, and turns its tensors into arrays, wherever in the file
 * or beside it their elements are kept. */
#include "import/onnx/file.h"

#include "operators/onnx/types.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    uint8_t *data;
    size_t length;
} Mapping;

static void unmap(void *resource)
{
    const Mapping *mapping = resource;
    munmap(mapping->data, mapping->length);
}

static Mapping map_file(Context *context, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        fail(context, "%s is missing, empty or not an ordinary file", path);
    Mapping *mapping = NEW(context, Mapping);
    int file = open(path, O_RDONLY);
    if (file < 0)
        fail(context, "cannot open %s: %s", path, strerror(errno));
    *mapping =
        (Mapping){mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0), status.st_size};
    int error = errno;
    close(file);
    if (mapping->data == MAP_FAILED)
        fail(context, "cannot read %s: %s", path, strerror(error));
    context_defer(context, unmap, mapping);
    return *mapping;
}

static void *allocate_bytes(void *context, size_t bytes)
{
    return allocate(context, bytes, 1);
}

static void leave_to_context(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

static void *unpack(Context *context, const ProtobufCMessageDescriptor *kind, Mapping bytes)
{
    ProtobufCAllocator allocator = {allocate_bytes, leave_to_context, context};
    void *message = protobuf_c_message_unpack(kind, &allocator, bytes.length, bytes.data);
    if (!message)
        fail(context, "this ONNX file is cut short or damaged");
    return message;
}

const Onnx__Model *onnx_read_model(Context *context, const char *path)
{
    Mapping file = map_file(context, path);
    if (file.length > INT32_MAX)
        fail(context, "an ONNX file cannot exceed 2 GiB; save its weights as external data");
    const Onnx__Model *model = unpack(context, &onnx__model__descriptor, file);
    madvise(file.data, file.length, MADV_DONTNEED); /* the message has its own copy */
    if (!model->graph)
        fail(context, "this ONNX file holds no graph");
    return model;
}

const Onnx__Graph *onnx_read_graph(Context *context, ProtobufCBinaryData bytes)
{
    return unpack(context, &onnx__graph__descriptor, (Mapping){bytes.data, bytes.len});
}

static const char *external_field(const Onnx__Tensor *tensor, const char *key, const char *absent)
{
    for (size_t i = 0; i < tensor->n_external; i++)
        if (!strcmp(tensor->external[i]->key, key))
            return tensor->external[i]->value;
    return absent;
}

static bool is_within(const char *path, char *file_in_folder)
{
    char folder[PATH_MAX];
    if (!realpath(dirname(file_in_folder), folder))
        return false;
    size_t length = strcmp(folder, "/") != 0 ? strlen(folder) : 0;
    return !strncmp(path, folder, length) && path[length] == '/';
}

/* A download cache links each file of a model to a store, so the folder of the file that
 * `model_path` leads to counts as the model's too. */
static const char *external_path(Context *context, const char *location, const char *model_path)
{
    const char *folder = dirname(format_string(context, "%s", model_path));
    char path[PATH_MAX], model[PATH_MAX];
    if (!realpath(format_string(context, "%s/%s", folder, location), path) && *location != '/')
        fail(context, "cannot find its external data '%s': %s", location, strerror(errno));
    if (*location == '/' || !(is_within(path, format_string(context, "%s", model_path)) ||
                              (realpath(model_path, model) && is_within(path, model))))
        fail(context, "its external data '%s' lies outside the model's folder", location);
    return format_string(context, "%s", path);
}

static Mapping external_bytes(Context *context, const Onnx__Tensor *tensor, const char *model_path,
                              size_t length)
{
    const char *location = external_field(tensor, "location", "");
    Mapping file = map_file(context, external_path(context, location, model_path));
    char *end;
    unsigned long long offset = strtoull(external_field(tensor, "offset", "0"), &end, 10);
    const char *stated = external_field(tensor, "length", NULL);
    if (stated)
        length = strtoull(stated, NULL, 10);
    if (*end || offset > file.length || length > file.length - offset)
        fail(context, "its elements do not lie within '%s', which has %zu bytes", location,
             file.length);
    return (Mapping){file.data + offset, length};
}

/* Without raw bytes, each type has its field. Those under 32 bits share one, as bit patterns. */
static Mapping typed_bytes(Context *context, const Onnx__Tensor *tensor, DType dtype)
{
    if (dtype == DTYPE_F32)
        return (Mapping){(uint8_t *)tensor->floats, tensor->n_floats * sizeof(float)};
    if (dtype == DTYPE_F64)
        return (Mapping){(uint8_t *)tensor->doubles, tensor->n_doubles * sizeof(double)};
    if (dtype == DTYPE_I64)
        return (Mapping){(uint8_t *)tensor->integers, tensor->n_integers * sizeof(int64_t)};
    bool is_wide = dtype == DTYPE_U32 || dtype == DTYPE_U64;
    size_t count = is_wide ? tensor->n_unsigned_integers : tensor->n_small_integers;
    size_t width = dtype_bytes(dtype);
    uint8_t *bytes = allocate(context, count, width);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits =
            is_wide ? tensor->unsigned_integers[i] : (uint64_t)tensor->small_integers[i];
        memcpy(bytes + i * width, &bits, width);
    }
    return (Mapping){bytes, count * width};
}

/* A byte for each. They are packed from the low bits up, and on across the rows. */
static uint8_t *spread_out(Context *context, const uint8_t *packed, int64_t count,
                           OnnxSmallType type)
{
    uint8_t *bytes = allocate(context, (size_t)count, 1);
    int mask = (1 << type.bits) - 1, sign = type.held_in == DTYPE_I8 ? (mask + 1) / 2 : 0;
    for (int64_t i = 0, each = 8 / type.bits; i < count; i++)
        bytes[i] = (uint8_t)(((packed[i / each] >> i % each * type.bits & mask) ^ sign) - sign);
    return bytes;
}

Array onnx_read_tensor(Context *context, const Onnx__Tensor *tensor, const char *model_path)
{
    const char *outer = context->subject;
    context->subject = format_string(context, "tensor '%s'", tensor->name);
    if (tensor->n_dims > MAX_RANK)
        fail(context, "it has rank %zu, and Ingot's limit is %d", tensor->n_dims, MAX_RANK);
    OnnxSmallType small = onnx_small_type(tensor->type);
    Array array = {.dtype = small.bits ? small.held_in : onnx_dtype(context, tensor->type),
                   .rank = (int)tensor->n_dims};
    int64_t width = dtype_bytes(array.dtype), length = width, span = width;
    for (int i = 0; i < array.rank; i++) {
        array.dims[i] = tensor->dims[i];
        if (array.dims[i] < 0 || __builtin_mul_overflow(span, max_int(array.dims[i], 1), &span))
            fail(context, "its shape is impossible");
        length *= array.dims[i];
    }
    if (small.bits)
        length = length / (8 / small.bits) + (length % (8 / small.bits) != 0);

    Mapping bytes = {tensor->raw.data, tensor->raw.len};
    if (tensor->is_external && length)
        bytes = external_bytes(context, tensor, model_path, length);
    else if (!tensor->has_raw)
        bytes = typed_bytes(context, tensor, array.dtype);
    if (bytes.length != (size_t)length)
        fail(context, "its shape needs %lld bytes, but it has %zu", (long long)length,
             bytes.length);
    array.data =
        small.bits ? spread_out(context, bytes.data, array_count(&array), small) : bytes.data;
    if (!length || (uintptr_t)bytes.data % width || array.dtype == DTYPE_BOOL)
        array.data = duplicate(context, length ? bytes.data : (void *)"",
                               (size_t)array_count(&array), width);
    for (int64_t i = 0; array.dtype == DTYPE_BOOL && i < length; i++)
        ((uint8_t *)array.data)[i] = bytes.data[i] != 0;
    context->subject = outer;
    return array;
}
