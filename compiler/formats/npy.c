/* A .npy file is a magic string, a version, a Python dictionary with the keys descr, fortran_order
 * and shape, and then the elements. */
#include "formats/npy.h"

#include "support/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = 6, HEADER_ALIGNMENT = 64 };
static const char kind_letters[] = {
    [KIND_BOOL] = 'b', [KIND_UNSIGNED] = 'u', [KIND_SIGNED] = 'i', [KIND_FLOAT] = 'f'};

bool is_npy(Bytes file)
{
    return file.length >= MAGIC_BYTES && !memcmp(file.data, magic, MAGIC_BYTES);
}

static const char *find_value(Context *context, const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at || !(at = strchr(at, ':')))
        fail(context, "the .npy header has no '%s'", key);
    return at + 1 + strspn(at + 1, " \t");
}

static DType parse_type(Context *context, const char *at, bool *is_complex, bool *is_swapped)
{
    if (*at != '\'' && *at != '"')
        fail(context, "this is a structured array; save one array of numbers");
    const char *type = ++at;
    *is_swapped = *at == '>';
    at += *at && strchr("<>|=", *at);
    *is_complex = *at == 'c';
    int letter = *is_complex ? 'f' : *at;
    long bytes = *at ? strtol(at + 1, NULL, 10) / (*is_complex ? 2 : 1) : 0;
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (kind_letters[dtype_kind(dtype)] == letter && dtype_bytes(dtype) == bytes)
            return dtype;
    fail(context, "the elements have NumPy type '%.*s'; save booleans, integers or floats",
         (int)min_int((int64_t)strcspn(type, "'\""), 16), type);
}

static void parse_shape(Context *context, const char *at, int max_rank, Array *array)
{
    if (*at++ != '(')
        fail(context, "the shape in the .npy header is damaged");
    while (*(at += strspn(at, " ,L")) != ')') {
        if (!isdigit((unsigned char)*at))
            fail(context, "the shape in the .npy header is damaged");
        if (array->rank == max_rank)
            fail(context, "the array has more than %d axes", max_rank);
        char *end;
        array->dims[array->rank++] = strtoll(at, &end, 10);
        at = end;
    }
}

/* Where the element at a row-major position is in column-major data. */
static int64_t fortran_position(const Array *array, int rank, int64_t position)
{
    int64_t result = 0;
    for (int axis = rank - 1; axis >= 0; axis--) {
        result = result * array->dims[axis] + position % array->dims[axis];
        position /= array->dims[axis];
    }
    return result;
}

static void copy_elements(Array *array, const uint8_t *from, bool is_complex, bool is_fortran,
                          bool is_swapped)
{
    int64_t bytes = dtype_bytes(array->dtype), parts = is_complex ? 2 : 1;
    int64_t count = array_count(array);
    uint8_t *to = array->data;
    for (int64_t i = 0; i < count; i++) {
        int64_t source = i;
        if (is_fortran)
            source =
                fortran_position(array, array->rank - is_complex, i / parts) * parts + i % parts;
        for (int64_t k = 0; k < bytes; k++)
            to[i * bytes + k] = from[source * bytes + (is_swapped ? bytes - 1 - k : k)];
        if (array->dtype == DTYPE_BOOL)
            to[i] = to[i] != 0;
    }
}

Array npy_parse(Context *context, Bytes file, bool *is_complex)
{
    if (file.length < MAGIC_BYTES + 6)
        fail(context, "the file is cut short");
    int version = file.data[MAGIC_BYTES];
    if (version < 1 || version > 3)
        fail(context, "this is version %d of the .npy format; Ingot reads 1 to 3", version);
    int length_bytes = version == 1 ? 2 : 4;
    size_t start = MAGIC_BYTES + 2 + (size_t)length_bytes;
    size_t header_bytes = load_little(file.data + MAGIC_BYTES + 2, length_bytes);
    if (header_bytes > file.length - start)
        fail(context, "the file is cut short");
    char *header = allocate(context, header_bytes + 1, 1);
    memcpy(header, file.data + start, header_bytes);
    start += header_bytes;

    bool is_swapped;
    Array layout = {0};
    layout.dtype =
        parse_type(context, find_value(context, header, "descr"), is_complex, &is_swapped);
    parse_shape(context, find_value(context, header, "shape"), MAX_RANK - *is_complex, &layout);
    if (*is_complex)
        layout.dims[layout.rank++] = 2;
    double needed = dtype_bytes(layout.dtype);
    for (int axis = 0; axis < layout.rank; axis++)
        needed *= (double)layout.dims[axis];
    if (needed > (double)(file.length - start))
        fail(context, "the file is cut short: its shape needs %.0f bytes of data, but it has %zu",
             needed, file.length - start);

    Array array = array_new(context, layout.dtype, layout.rank, layout.dims);
    copy_elements(&array, file.data + start, *is_complex,
                  *find_value(context, header, "fortran_order") == 'T', is_swapped);
    return array;
}

void npy_write(Context *context, FILE *stream, const Array *array, bool is_complex)
{
    Array stored = *array;
    if (array->dtype == DTYPE_BF16 || (is_complex && array->dtype == DTYPE_F16)) {
        stored = array_new(context, DTYPE_F32, array->rank, array->dims);
        for (int64_t i = 0, count = array_count(array); i < count; i++)
            scalar_store(DTYPE_F32, stored.data, i, scalar_load(array->dtype, array->data, i));
    }
    int bytes = dtype_bytes(stored.dtype);
    Text header = text_new(context);
    text_print(&header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
               bytes == 1 ? '|' : '<', is_complex ? 'c' : kind_letters[dtype_kind(stored.dtype)],
               is_complex ? 2 * bytes : bytes);
    for (int axis = 0; axis < stored.rank - is_complex; axis++)
        text_print(&header, "%lld, ", (long long)stored.dims[axis]);
    text_print(&header, "), }");
    uint8_t version_and_length[4] = {1, 0};
    while ((MAGIC_BYTES + sizeof version_and_length + header.length + 1) % HEADER_ALIGNMENT)
        text_print(&header, " ");
    text_print(&header, "\n");
    store_little(version_and_length + 2, 2, header.length);

    fwrite(magic, 1, MAGIC_BYTES, stream);
    fwrite(version_and_length, 1, sizeof version_and_length, stream);
    fwrite(header.data, 1, header.length, stream);
    fwrite(stored.data, 1, array_bytes(&stored), stream);
}
