/* Lays out the constant descriptor. Its structs have no pointers and no padding, so the compiler's
 * own copies of them are right for every little-endian target. */
#include "import/tensors.h"
#include "library/library.h"
#include "support/text.h"

#include <string.h>

static const int32_t type_codes[DTYPE_COUNT] = {
    [DTYPE_BOOL] = INGOT_BOOL,   [DTYPE_U8] = INGOT_UINT8,      [DTYPE_U16] = INGOT_UINT16,
    [DTYPE_U32] = INGOT_UINT32,  [DTYPE_U64] = INGOT_UINT64,    [DTYPE_I8] = INGOT_INT8,
    [DTYPE_I16] = INGOT_INT16,   [DTYPE_I32] = INGOT_INT32,     [DTYPE_I64] = INGOT_INT64,
    [DTYPE_F16] = INGOT_FLOAT16, [DTYPE_BF16] = INGOT_BFLOAT16, [DTYPE_F32] = INGOT_FLOAT32,
    [DTYPE_F64] = INGOT_FLOAT64,
};

static IngotOffset add(Text *blob, const void *data, size_t bytes)
{
    while (blob->length % 8)
        text_append(blob, "", 1);
    IngotOffset offset = (IngotOffset)blob->length;
    text_append(blob, data, bytes);
    return offset;
}

static IngotOffset add_string(Text *blob, const char *string)
{
    return add(blob, string, strlen(string) + 1);
}

static IngotOffset add_tensor(Text *blob, Port port, const Value *value)
{
    int rank = value->shape.rank;
    int64_t dims[MAX_RANK], strides[MAX_RANK], stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t high = size_capped_range(value->shape.dims[axis]).high;
        dims[axis] = high == INT64_MAX ? -1 : high;
        strides[axis] = stride;
        if (stride < 0 || dims[axis] < 0 || __builtin_mul_overflow(stride, high, &stride))
            stride = -1;
    }
    IngotTensorInfo info = {.type = type_codes[value->dtype],
                            .element_bytes = dtype_bytes(value->dtype),
                            .rank = rank,
                            .scale = port.scale != 0 ? port.scale : 1,
                            .zero_point = port.zero_point};
    info.flags = (shape_is_static(&value->shape) ? 0 : INGOT_TENSOR_DYNAMIC) |
                 (port.is_written ? INGOT_TENSOR_WRITTEN : 0) |
                 (port.kind == PORT_COMPLEX ? INGOT_TENSOR_COMPLEX : 0);
    info.name = add_string(blob, port.name);
    info.shape = add(blob, dims, (size_t)rank * sizeof *dims);
    info.strides = add(blob, strides, (size_t)rank * sizeof *strides);
    return add(blob, &info, sizeof info);
}

static IngotOffset add_entry(Text *blob, const Function *function)
{
    int count = function->inputs.count + function->outputs.count;
    IngotOffset *tensors = NEW_ARRAY(blob->context, IngotOffset, count);
    for (int i = 0; i < count; i++) {
        Port port;
        const Value *value = function_tensor(function, i, &port);
        tensors[i] = add_tensor(blob, port, value);
    }
    IngotEntryInfo info = {add_string(blob, function->name), function->inputs.count,
                           function->outputs.count, 0};
    info.tensors = add(blob, tensors, (size_t)count * sizeof *tensors);
    return add(blob, &info, sizeof info);
}

Bytes descriptor_bytes(const Library *library)
{
    const Program *program = library_compilation(library)->model.program;
    const Figures *figures = &library->figures;
    IngotDescriptor descriptor = {.size = sizeof descriptor,
                                  .abi_version = INGOT_ABI_VERSION,
                                  .arena_bytes = (uint64_t)figures->arena,
                                  .worker_bytes = (uint64_t)figures->worker,
                                  .state_bytes = (uint64_t)figures->state,
                                  .weights_bytes = (uint64_t)figures->weights,
                                  .entry_count = program->functions.count,
                                  .step_count = figures->steps,
                                  .needs_weights = library->options->has_weights_file};
    descriptor.arena_count = library_compilation(library)->plan->arena_count;
    descriptor.worker_arena = figures->worker_arena;
    for (int i = 0; i < descriptor.arena_count; i++)
        descriptor.each_arena_bytes[i] = (uint64_t)figures->arenas[i];
    Text blob = text_new(library->context);
    add(&blob, &descriptor, sizeof descriptor);
    descriptor.name = add_string(&blob, library->name);
    descriptor.target = add_string(&blob, library->options->targets);
    IngotOffset *entries = NEW_ARRAY(library->context, IngotOffset, descriptor.entry_count);
    for (int i = 0; i < descriptor.entry_count; i++)
        entries[i] = add_entry(&blob, program->functions.items[i]);
    descriptor.entries = add(&blob, entries, (size_t)descriptor.entry_count * sizeof *entries);
    memcpy(blob.data, &descriptor, sizeof descriptor);
    return (Bytes){(const uint8_t *)blob.data, blob.length};
}
