/* A table starts with the distance back to its list of fields, which holds its own length and then
 * the offset of each field, or 0. Tables, vectors and strings are reached by a distance forward. */
#include "import/tflite/flatbuffer.h"

#include <inttypes.h>
#include <string.h>

enum { WORD_BYTES = 4 };

const uint8_t *flat_bytes(const FlatFile *file, uint64_t position, uint64_t length)
{
    if (position > file->bytes.length || length > file->bytes.length - position)
        fail(file->context,
             "the file is damaged or cut short: it refers to bytes that are not among its %zu",
             file->bytes.length);
    return file->bytes.data + position;
}

static uint64_t load(const FlatFile *file, uint64_t position, int bytes)
{
    return load_little(flat_bytes(file, position, (uint64_t)bytes), bytes);
}

static int64_t with_sign(uint64_t bits, int bytes)
{
    int unused = 64 - 8 * bytes;
    return (int64_t)(bits << unused) >> unused;
}

static double as_real(uint64_t bits, int bytes)
{
    float narrow;
    double wide;
    memcpy(&narrow, &(uint32_t){(uint32_t)bits}, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return bytes == sizeof wide ? wide : narrow;
}

static uint64_t follow(const FlatFile *file, uint64_t position)
{
    return position + load(file, position, WORD_BYTES);
}

FlatTable flat_root(const FlatFile *file)
{
    return (FlatTable){file, follow(file, 0)};
}

/* 0 if it is absent. */
static uint64_t field_position(FlatTable table, int field)
{
    if (!table.position)
        return 0;
    int64_t distance = with_sign(load(table.file, table.position, WORD_BYTES), WORD_BYTES);
    uint64_t fields = table.position - (uint64_t)distance, entry = 4 + 2 * (uint64_t)field;
    uint64_t offset = entry < load(table.file, fields, 2) ? load(table.file, fields + entry, 2) : 0;
    return offset ? table.position + offset : 0;
}

int64_t flat_integer(FlatTable table, int field, int bytes, int64_t absent)
{
    uint64_t position = field_position(table, field);
    return position ? with_sign(load(table.file, position, bytes), bytes) : absent;
}

float flat_float(FlatTable table, int field)
{
    return (float)as_real((uint64_t)flat_integer(table, field, sizeof(float), 0), sizeof(float));
}

FlatTable flat_table(FlatTable table, int field)
{
    uint64_t position = field_position(table, field);
    return (FlatTable){table.file, position ? follow(table.file, position) : 0};
}

FlatVector flat_vector(FlatTable table, int field, int item_bytes)
{
    FlatVector vector = {.file = table.file, .item_bytes = item_bytes};
    uint64_t position = flat_table(table, field).position;
    if (!position)
        return vector;
    uint64_t count = load(table.file, position, WORD_BYTES);
    vector.data = flat_bytes(table.file, position + WORD_BYTES, count * (uint64_t)item_bytes);
    if (count > INT32_MAX)
        fail(table.file->context, "the file is damaged: it has a list of %" PRIu64 " items", count);
    vector.count = (int)count;
    return vector;
}

FlatVector flat_tables(FlatTable table, int field)
{
    return flat_vector(table, field, WORD_BYTES);
}

static uint64_t position_of(FlatVector vector)
{
    return (uint64_t)(vector.data - vector.file->bytes.data);
}

const char *flat_string(FlatTable table, int field)
{
    FlatVector letters = flat_vector(table, field, 1);
    if (!letters.count)
        return "";
    if (load(table.file, position_of(letters) + (uint64_t)letters.count, 1))
        fail(table.file->context, "the file is damaged: a name has no end");
    return (const char *)letters.data;
}

static uint64_t item_position(FlatVector vector, int64_t index, const char *what)
{
    if (index < 0 || index >= vector.count)
        fail(vector.file->context, "the file is damaged: it refers to %s %" PRId64 ", but has %d",
             what, index, vector.count);
    return position_of(vector) + (uint64_t)(index * vector.item_bytes);
}

FlatTable flat_table_at(FlatVector vector, int64_t index, const char *what)
{
    return (FlatTable){vector.file, follow(vector.file, item_position(vector, index, what))};
}

int64_t flat_integer_at(FlatVector vector, int index)
{
    uint64_t bits = load(vector.file, item_position(vector, index, "item"), vector.item_bytes);
    return with_sign(bits, vector.item_bytes);
}

float flat_float_at(FlatVector vector, int index)
{
    return (float)as_real((uint64_t)flat_integer_at(vector, index), sizeof(float));
}

/* A FlexBuffer ends in its root's value, type and width, and its distances lead backwards. Before
 * a map's values stand the distance to its keys, their width and their count. Its types follow. */
enum { FLEX_INT = 1, FLEX_UINT, FLEX_FLOAT, FLEX_MAP = 9, FLEX_BOOL = 26, FLEX_MOST_KEYS = 256 };

static int flex_width(const FlatFile *file, uint64_t bytes)
{
    if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8)
        fail(file->context, "the file is damaged: its custom options are no FlexBuffer");
    return (int)bytes;
}

static uint64_t flex_follow(const FlatFile *file, uint64_t position, int width)
{
    return position - load(file, position, width);
}

static bool flex_key_is(const FlatFile *file, uint64_t position, const char *key)
{
    for (; *key && load(file, position, 1) == (uint8_t)*key; position++)
        key++;
    return !*key && !load(file, position, 1);
}

bool flex_number(FlatVector buffer, const char *key, double *number)
{
    if (!buffer.count)
        return false;
    const FlatFile *file = buffer.file;
    uint64_t end = position_of(buffer) + (uint64_t)buffer.count, type = load(file, end - 2, 1);
    if (type >> 2 != FLEX_MAP)
        return false;
    int width = flex_width(file, load(file, end - 1, 1));
    uint64_t values = flex_follow(file, end - 2 - (uint64_t)width, width);
    width = 1 << (type & 3);
    uint64_t step = (uint64_t)width, count = load(file, values - step, width);
    uint64_t keys = flex_follow(file, values - 3 * step, width);
    int key_width = flex_width(file, load(file, values - 2 * step, width));
    for (uint64_t i = 0; i < count && i < FLEX_MOST_KEYS; i++) {
        if (!flex_key_is(file, flex_follow(file, keys + i * (uint64_t)key_width, key_width), key))
            continue;
        uint64_t bits = load(file, values + i * step, width);
        type = load(file, values + count * step + i, 1) >> 2;
        *number = type == FLEX_FLOAT ? as_real(bits, width)
                  : type == FLEX_INT ? (double)with_sign(bits, width)
                                     : (double)bits;
        return (type >= FLEX_INT && type <= FLEX_FLOAT) || type == FLEX_BOOL;
    }
    return false;
}
