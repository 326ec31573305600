/* Reads what a .tflite says of each tensor: its type, shape, scales and data. */
#include "import/tflite/reader.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_NAME, TENSOR_QUANTIZATION };
enum { TENSOR_IS_VARIABLE = 5, TENSOR_SPARSITY, TENSOR_SIGNATURE, TENSOR_EXTERNAL = 10 };
enum { QUANTIZATION_SCALES = 2, QUANTIZATION_ZEROS, QUANTIZATION_DETAILS, QUANTIZATION_AXIS = 6 };
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { TYPE_RESOURCE = 13, TYPE_INT4 = 17 };
enum { MOST_ELEMENTS = 1 << 30 };

void reader_spend(Reader *reader, int64_t bytes)
{
    reader->budget_bytes -= bytes;
    if (reader->budget_bytes < 0)
        fail(reader->context, "the model is too large for its file: its operators and state would "
                              "take more than 256 MiB and 16 times the file's size");
}

/* Four-bit integers get a byte each. */
static DType dtype_of(Context *context, const Declared *tensor, int64_t type)
{
    static const char *const names[] = {
        "float32", "float16",   "int32",  "uint8",   "int64",      "string", "bool",
        "int16",   "complex64", "int8",   "float64", "complex128", "uint64", "resource",
        "variant", "uint32",    "uint16", "int8",    "bfloat16",   "int2",   "uint4"};
    DType dtype;
    bool is_complex, is_known = type >= 0 && type < (int64_t)COUNT_OF(names);
    if (!is_known || !dtype_parse(names[type], &dtype, &is_complex) || is_complex)
        fail(context, "the tensor '%s' has the type %s, which is not supported", tensor->name,
             is_known ? names[type] : format_string(context, "%" PRId64, type));
    return dtype;
}

static void read_shape(Context *context, Declared *tensor)
{
    FlatVector dims = flat_vector(tensor->table, TENSOR_SHAPE, sizeof(int32_t));
    FlatVector signature = flat_vector(tensor->table, TENSOR_SIGNATURE, sizeof(int32_t));
    if (dims.count > MAX_RANK)
        fail(context, "the tensor '%s' has %d axes, and Ingot's limit is %d", tensor->name,
             dims.count, MAX_RANK);
    tensor->array.rank = dims.count;
    int64_t count = 1;
    for (int axis = 0; axis < dims.count; axis++) {
        int64_t dim = flat_integer_at(dims, axis);
        if (dim < -1)
            fail(context, "the file is damaged: the tensor '%s' has a size of %" PRId64,
                 tensor->name, dim);
        if (dim == -1 || (signature.count == dims.count && flat_integer_at(signature, axis) == -1))
            tensor->open_axes |= 1U << axis;
        tensor->array.dims[axis] = dim == -1 ? 1 : dim;
        count *= max_int(dim, 1);
        if (count > MOST_ELEMENTS)
            fail(context, "the tensor '%s' has more elements than the limit of 2^30", tensor->name);
    }
}

static FlatVector quantization_list(const Declared *tensor, int field)
{
    return flat_vector(flat_table(tensor->table, TENSOR_QUANTIZATION), field,
                       field == QUANTIZATION_ZEROS ? sizeof(int64_t) : sizeof(float));
}

static float scale_at(Context *context, const Declared *tensor, int channel)
{
    float scale = flat_float_at(quantization_list(tensor, QUANTIZATION_SCALES), channel);
    if (!isfinite(scale) || scale < 0)
        fail(context, "the file is damaged: the tensor '%s' has a scale of %g", tensor->name,
             (double)scale);
    return scale;
}

/* Where all channels have the same one, a file may hold it once. */
static int32_t zero_at(Context *context, const Declared *tensor, int channel)
{
    FlatVector zeros = quantization_list(tensor, QUANTIZATION_ZEROS);
    int64_t zero = zeros.count ? flat_integer_at(zeros, zeros.count > 1 ? channel : 0) : 0;
    DType dtype = dtype_bytes(tensor->array.dtype) > 2 ? DTYPE_I32 : tensor->array.dtype;
    if (zero < scalar_lowest(dtype).integer || zero > scalar_highest(dtype).integer)
        fail(context, "the file is damaged: the %s tensor '%s' has a zero point of %" PRId64,
             dtype_user_name(tensor->array.dtype), tensor->name, zero);
    return (int32_t)zero;
}

Declared tflite_declared(Reader *reader, FlatTable table)
{
    Context *context = reader->context;
    int64_t type = flat_integer(table, TENSOR_TYPE, 1, 0);
    Declared tensor = {.table = table,
                       .name = flat_string(table, TENSOR_NAME),
                       .is_handle = type == TYPE_RESOURCE,
                       .is_variable = flat_integer(table, TENSOR_IS_VARIABLE, 1, 0)};
    if (tensor.is_handle)
        return tensor;
    tensor.array.dtype = dtype_of(context, &tensor, type);
    read_shape(context, &tensor);
    if (flat_integer(flat_table(table, TENSOR_QUANTIZATION), QUANTIZATION_DETAILS, 1, 0))
        fail(context,
             "the tensor '%s' is quantized in blocks or in a custom way. Ingot reads one scale for "
             "a tensor or for each channel",
             tensor.name);
    if (dtype_is_integer(tensor.array.dtype) &&
        quantization_list(&tensor, QUANTIZATION_SCALES).count) {
        tensor.scale = scale_at(context, &tensor, 0);
        tensor.zero_point = zero_at(context, &tensor, 0);
    }
    return tensor;
}

/* A model of over 2 GB keeps its data after the FlatBuffer. */
static Bytes data_of(Reader *reader, const Declared *tensor)
{
    int64_t index = flat_integer(tensor->table, TENSOR_BUFFER, sizeof(int32_t), 0);
    FlatVector buffers = flat_tables(reader->model, MODEL_BUFFERS);
    if (!index && !buffers.count)
        return (Bytes){0};
    FlatTable buffer = flat_table_at(buffers, index, "buffer");
    FlatVector data = flat_vector(buffer, BUFFER_DATA, 1);
    uint64_t offset = (uint64_t)flat_integer(buffer, BUFFER_OFFSET, sizeof offset, 0);
    uint64_t size = (uint64_t)flat_integer(buffer, BUFFER_SIZE, sizeof size, 0);
    if (!data.count && offset > 1)
        return (Bytes){flat_bytes(buffer.file, offset, size), size};
    return (Bytes){data.data, (size_t)data.count};
}

static Array copied_array(Reader *reader, const Declared *tensor, Bytes data)
{
    Array array = tensor->array;
    int64_t count = array_count(&array);
    bool is_int4 = flat_integer(tensor->table, TENSOR_TYPE, 1, 0) == TYPE_INT4;
    size_t needed = is_int4 ? (size_t)divide_up(count, 2) : array_bytes(&array);
    if (data.length < needed)
        fail(reader->context,
             "the file is damaged: the tensor '%s' needs %zu bytes of data, but has %zu",
             tensor->name, needed, data.length);
    reader_spend(reader, (int64_t)array_bytes(&array));
    array = array_new(reader->context, array.dtype, array.rank, array.dims);
    int8_t *bytes = array.data;
    if (needed)
        memcpy(bytes, data.data, needed);
    for (int64_t i = 0; is_int4 && i < count; i++)
        bytes[i] = (int8_t)((int8_t)(data.data[i / 2] << (i % 2 ? 0 : 4)) >> 4);
    for (int64_t i = 0; array.dtype == DTYPE_BOOL && i < count; i++)
        bytes[i] = bytes[i] != 0;
    return array;
}

Constant *tflite_constant(Reader *reader, const Declared *tensor)
{
    enum { SMALLEST_PACKED = 64 }; /* elements; a constant that is smaller may be folded */
    const uint64_t *key = &tensor->table.position;
    Constant *constant = table_get(reader->constants, key, sizeof *key);
    if (constant || tensor->is_handle)
        return constant;
    if (flat_table(tensor->table, TENSOR_SPARSITY).position)
        fail(reader->context,
             "the tensor '%s' is sparse. Convert the model without Optimize.EXPERIMENTAL_SPARSITY",
             tensor->name);
    if (flat_integer(tensor->table, TENSOR_EXTERNAL, sizeof(int32_t), 0))
        fail(reader->context,
             "the tensor '%s' keeps its data in another file, which is not "
             "supported",
             tensor->name);
    Bytes data = data_of(reader, tensor);
    if (!data.length && array_count(&tensor->array))
        return NULL;
    constant = NEW(reader->context, Constant);
    constant->array = copied_array(reader, tensor, data);
    constant->is_packed =
        dtype_bytes(tensor->array.dtype) <= 2 && array_count(&tensor->array) >= SMALLEST_PACKED;
    table_set(reader->constants, key, sizeof *key, constant);
    return constant;
}

Constant *tflite_state(Reader *reader, const Declared *tensor, const char *name)
{
    const Array *form = &tensor->array;
    reader_spend(reader, (int64_t)array_bytes(form));
    Constant *state = NEW(reader->context, Constant);
    *state = (Constant){.name = name,
                        .array = array_new(reader->context, form->dtype, form->rank, form->dims)};
    if (dtype_bytes(form->dtype) == 1)
        memset(state->array.data, tensor->zero_point, array_bytes(form));
    return state;
}

Argument tflite_quantization(Reader *reader, Builder *b, const Declared *tensor)
{
    Context *context = reader->context;
    int64_t count = quantization_list(tensor, QUANTIZATION_SCALES).count;
    if (tensor->is_handle || !dtype_is_integer(tensor->array.dtype) || !count)
        return (Argument){.kind = ARGUMENT_NONE};
    if (count == 1)
        return argument_list(b, 2,
                             (Argument[]){argument_float(tensor->scale),
                                          argument_int(ir_size(b, tensor->zero_point))});
    reader_spend(reader, count * (int64_t)(sizeof(float) + sizeof(int32_t)));
    Array scales = array_new(context, DTYPE_F32, 1, &count);
    Array zeros = array_new(context, DTYPE_I32, 1, &count);
    for (int i = 0; i < count; i++) {
        ((float *)scales.data)[i] = scale_at(context, tensor, i);
        ((int32_t *)zeros.data)[i] = zero_at(context, tensor, i);
    }
    int64_t axis = flat_integer(flat_table(tensor->table, TENSOR_QUANTIZATION), QUANTIZATION_AXIS,
                                sizeof(int32_t), 0);
    return argument_list(b, 3,
                         (Argument[]){argument_value(ir_array(b, scales)),
                                      argument_value(ir_array(b, zeros)),
                                      argument_int(ir_size(b, axis))});
}

Argument tflite_declaration(Reader *reader, Builder *b, const Declared *tensor)
{
    Argument dims[MAX_RANK];
    for (int axis = 0; axis < tensor->array.rank; axis++)
        dims[axis] =
            argument_int(ir_size(b, tensor->open_axes >> axis & 1 ? -1 : tensor->array.dims[axis]));
    reader_spend(reader, tensor->array.rank * (int64_t)sizeof(Argument));
    return argument_list(b, 3,
                         (Argument[]){argument_string(dtype_user_name(tensor->array.dtype)),
                                      argument_list(b, tensor->array.rank, dims),
                                      tflite_quantization(reader, b, tensor)});
}
