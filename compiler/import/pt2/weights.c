/* Reads parameters, buffers and constants. Each is a strided view of a raw storage in the archive,
 * and several may share one. A storage is read once, and the weights point into it. */
#include "import/pt2/reader.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    char *bytes;
    size_t length;
    int view_count;  /* of those that differ */
    bool has_buffer; /* some view is no parameter, so the model may write it */
    Value *whole;    /* as a flat constant, once that is needed */
} RawStorage;

typedef struct {
    const char *name;
    RawStorage *storage;
    DType dtype;
    bool is_complex;
    int rank; /* with the axis of pairs; strides and offset count real elements */
    int64_t dims[MAX_RANK], strides[MAX_RANK], offset;
    int64_t count;
    Value *value;
} Weight;

typedef struct {
    Reader *reader;
    json_t *configs[2];
    Table *storages; /* by member */
    Table *views;    /* by all of a Weight but its name */
} Loader;

static const char *const folders[] = {"data/weights/", "data/constants/"};

static int64_t static_size(Context *context, json_t *size, int64_t scale)
{
    int64_t value = field_int(context, size, "as_int");
    if (value < 0 || __builtin_mul_overflow(value, scale, &value))
        fail_damaged(context, "a size, stride or offset is negative or too large");
    return value;
}

static void read_geometry(Reader *reader, const json_t *meta, Weight *weight)
{
    Context *context = reader->context;
    json_t *sizes = field_array(context, meta, "sizes");
    json_t *strides = field_array(context, meta, "strides");
    weight->dtype = pt2_dtype(reader, meta, &weight->is_complex);
    int parts = weight->is_complex ? 2 : 1;
    if (json_array_size(sizes) + weight->is_complex > MAX_RANK)
        fail(context, "it has too many dimensions: the limit is %d", MAX_RANK);
    if (json_array_size(sizes) != json_array_size(strides))
        fail_damaged(context, "its sizes and strides differ in number");
    for (size_t k = 0; k < json_array_size(sizes); k++) {
        weight->dims[weight->rank] = static_size(context, json_array_get(sizes, k), 1);
        weight->strides[weight->rank++] = static_size(context, json_array_get(strides, k), parts);
    }
    if (weight->is_complex) {
        weight->dims[weight->rank] = 2;
        weight->strides[weight->rank++] = 1;
    }
    weight->offset = static_size(context, json_object_get(meta, "storage_offset"), parts);
}

static int64_t storage_count(const Weight *weight)
{
    return (int64_t)(weight->storage->length / (size_t)dtype_bytes(weight->dtype));
}

static void require_within_storage(Context *context, Weight *weight)
{
    bool overflows = false;
    bool is_empty = false;
    int64_t last = weight->offset;
    weight->count = 1;
    for (int k = 0; k < weight->rank; k++) {
        int64_t extent = max_int(weight->dims[k], 1);
        int64_t reach;
        is_empty |= !weight->dims[k];
        overflows |= __builtin_mul_overflow(weight->count, extent, &weight->count);
        overflows |= __builtin_mul_overflow(extent - 1, weight->strides[k], &reach);
        overflows |= __builtin_add_overflow(last, reach, &last);
    }
    if (!overflows && is_empty)
        weight->count = weight->offset = 0;
    else if (!weight->storage->length)
        fail(context, "the archive holds no data for it. Was the model on the meta device?");
    else if (overflows || last >= storage_count(weight))
        fail_damaged(context, "it reaches outside its storage of %zu bytes",
                     weight->storage->length);
}

static RawStorage *read_storage(Loader *loader, const char *folder, const json_t *entry)
{
    Reader *reader = loader->reader;
    Context *context = reader->context;
    const char *member = format_string(context, "%s%s%s", reader->folder, folder,
                                       field_string(context, entry, "path_name"));
    RawStorage *storage = table_get_string(loader->storages, member);
    if (!storage) {
        storage = NEW(context, RawStorage);
        storage->bytes = zip_file_read(reader->archive, member, PTRDIFF_MAX / 2, &storage->length);
        table_set_string(loader->storages, member, storage);
    }
    storage->has_buffer |= !json_is_true(json_object_get(entry, "is_param"));
    return storage;
}

/* Tied weights give the same Weight. */
static Weight *read_weight(Loader *loader, const char *name)
{
    Context *context = loader->reader->context;
    int source = !json_object_get(loader->configs[0], name);
    json_t *entry = json_object_get(loader->configs[source], name);
    if (!entry)
        fail_damaged(context, "the archive lacks this weight");
    if (json_is_true(json_object_get(entry, "use_pickle")))
        fail(context, "it is a pickled tensor subclass or object. Make it a plain tensor");

    Weight *weight = NEW(context, Weight);
    weight->storage = read_storage(loader, folders[source], entry);
    read_geometry(loader->reader, field_object(context, entry, "tensor_meta"), weight);
    require_within_storage(context, weight);
    Weight *same = table_get(loader->views, weight, sizeof *weight);
    if (same)
        return same;
    table_set(loader->views, weight, sizeof *weight, weight);
    weight->name = name;
    weight->storage->view_count++;
    return weight;
}

static bool is_contiguous(const Weight *weight)
{
    int64_t expected = 1;
    for (int k = weight->rank - 1; k >= 0 && weight->count; k--) {
        if (weight->dims[k] != 1 && weight->strides[k] != expected)
            return false;
        expected *= weight->dims[k];
    }
    return true;
}

static void gather_elements(const Weight *weight, char *to)
{
    size_t bytes = (size_t)dtype_bytes(weight->dtype);
    int64_t index[MAX_RANK] = {0};
    int64_t at = weight->offset;
    for (int64_t i = 0; i < weight->count; i++) {
        memcpy(to + (size_t)i * bytes, weight->storage->bytes + (size_t)at * bytes, bytes);
        for (int k = weight->rank - 1; k >= 0; k--) {
            if (++index[k] < weight->dims[k]) {
                at += weight->strides[k];
                break;
            }
            at -= (weight->dims[k] - 1) * weight->strides[k];
            index[k] = 0;
        }
    }
}

/* A storage with no other user is rearranged where it lies. */
static void *row_major_elements(Context *context, const Weight *weight)
{
    size_t element_bytes = (size_t)dtype_bytes(weight->dtype);
    size_t bytes = (size_t)weight->count * element_bytes;
    if (is_contiguous(weight))
        return weight->storage->bytes + (size_t)weight->offset * element_bytes;
    bool is_alone = weight->storage->view_count == 1;
    char *elements = is_alone ? malloc(bytes) : allocate(context, bytes, 1);
    if (!elements)
        fail(context, "out of memory");
    gather_elements(weight, elements);
    if (!is_alone)
        return elements;
    memcpy(weight->storage->bytes, elements, bytes);
    free(elements);
    return weight->storage->bytes;
}

static Value *dense_constant(Builder *b, const Weight *weight)
{
    Constant *constant = NEW(b->context, Constant);
    Array *array = &constant->array;
    constant->name = weight->name;
    *array = (Array){.dtype = weight->dtype, .rank = weight->rank};
    memcpy(array->dims, weight->dims, sizeof array->dims);
    array->data = row_major_elements(b->context, weight);
    if (!is_contiguous(weight))
        constant->strides = duplicate(b->context, weight->strides, MAX_RANK, sizeof(int64_t));
    for (int64_t i = 0; weight->dtype == DTYPE_BOOL && i < weight->count; i++)
        ((char *)array->data)[i] = ((char *)array->data)[i] != 0;
    return ir_constant(b, constant);
}

static Argument integer_list(Builder *b, const char *name, int count, const int64_t *integers)
{
    Argument items[MAX_RANK];
    for (int i = 0; i < count; i++)
        items[i] = argument_int(ir_size(b, integers[i]));
    return argument_named(name, argument_list(b, count, items));
}

/* Keeps the aliasing between buffers, and does not spell out an expanded weight. */
static Value *view_of_storage(Builder *b, const Weight *weight)
{
    RawStorage *storage = weight->storage;
    if (!storage->whole) {
        int64_t count = storage_count(weight);
        storage->whole = dense_constant(b, &(Weight){.name = weight->name,
                                                     .storage = storage,
                                                     .dtype = weight->dtype,
                                                     .rank = 1,
                                                     .dims = {count},
                                                     .strides = {1},
                                                     .count = count});
    }
    if (storage->whole->dtype != weight->dtype)
        fail(b->context, "it shares its storage with a tensor of another type. Clone one of them");
    return CALL_VALUE(b, "aten.as_strided.default",
                      argument_named("self", argument_value(storage->whole)),
                      integer_list(b, "size", weight->rank, weight->dims),
                      integer_list(b, "stride", weight->rank, weight->strides),
                      argument_named("storage_offset", argument_int(ir_size(b, weight->offset))));
}

static Value *weight_value(Builder *b, Weight *weight)
{
    if (weight->value)
        return weight->value;
    const RawStorage *storage = weight->storage;
    bool is_view = weight->count > storage_count(weight) ||
                   (weight->count && storage->view_count > 1 && storage->has_buffer);
    weight->value = is_view ? view_of_storage(b, weight) : dense_constant(b, weight);
    if (weight->is_complex)
        weight->value = CALL_VALUE(b, "aten.view_as_complex.default",
                                   argument_named("self", argument_value(weight->value)));
    return weight->value;
}

Table *pt2_read_weights(Reader *reader, Scope *scope, json_t *input_specs)
{
    Context *context = reader->context;
    json_t *weights = pt2_read_json(reader, "data/weights/model_weights_config.json");
    json_t *constants = pt2_read_json(reader, "data/constants/model_constants_config.json");
    Loader loader = {reader,
                     {json_object_get(weights, "config"), json_object_get(constants, "config")},
                     table_new(context),
                     table_new(context)};

    /* How a weight is held depends on the others in its storage, so all are read first. */
    typedef struct {
        const char *name, *placeholder;
        Weight *weight;
    } Use;
    LIST(Use) uses = {0};
    for (size_t i = 0; i < json_array_size(input_specs); i++) {
        const char *kind;
        json_t *spec = expect_union(context, json_array_get(input_specs, i), "an input", &kind);
        if (!strcmp(kind, "user_input") || !strcmp(kind, "constant_input") ||
            !strcmp(kind, "token"))
            continue;
        if (!strcmp(kind, "custom_obj"))
            fail(context, "the graph uses a TorchScript object, which is not supported");
        Use use = {.name = field_string(context, spec, format_string(context, "%s_name", kind)),
                   .placeholder =
                       field_string(context, field_object(context, spec, "arg"), "name")};
        context->subject = use.name;
        use.weight = read_weight(&loader, use.name);
        context->subject = NULL;
        PUSH(context, uses, use);
    }

    Table *by_name = table_new(context);
    for (int i = 0; i < uses.count; i++) {
        context->subject = uses.items[i].name;
        Value *value = weight_value(&scope->builder, uses.items[i].weight);
        pt2_define(reader, scope, uses.items[i].placeholder, value);
        table_set_string(by_name, uses.items[i].name, value);
    }
    context->subject = NULL;
    return by_name;
}
