/* Reads FlatBuffers, and the maps of numbers that FlexBuffers hold. Every access is checked against
 * the file's length, and one that leaves it is a fail(). Nothing is copied or allocated. */
#ifndef INGOT_IMPORT_TFLITE_FLATBUFFER_H
#define INGOT_IMPORT_TFLITE_FLATBUFFER_H

#include "support/files.h"

typedef struct FlatFile {
    Context *context;
    Bytes bytes;
} FlatFile;

/* A table that is absent has the position 0, and no fields. A field is known by its number: its
 * place in the schema's table, where a union counts twice, for its type and for its value. */
typedef struct FlatTable {
    const FlatFile *file;
    uint64_t position;
} FlatTable;

/* One that is absent is empty. */
typedef struct FlatVector {
    const FlatFile *file;
    const uint8_t *data;
    int count, item_bytes;
} FlatVector;

/* The bytes from `position` on, all within the file. */
const uint8_t *flat_bytes(const FlatFile *file, uint64_t position, uint64_t length);
FlatTable flat_root(const FlatFile *file);

/* Integers have a sign. */
int64_t flat_integer(FlatTable table, int field, int bytes, int64_t absent);
float flat_float(FlatTable table, int field);
FlatTable flat_table(FlatTable table, int field);
const char *flat_string(FlatTable table, int field); /* "" if it is absent */
FlatVector flat_vector(FlatTable table, int field, int item_bytes);
FlatVector flat_tables(FlatTable table, int field);

/* Each fails if `index` is not below the count. `what` names an item: "tensor". */
FlatTable flat_table_at(FlatVector vector, int64_t index, const char *what);
int64_t flat_integer_at(FlatVector vector, int index);
float flat_float_at(FlatVector vector, int index);

/* Whether the FlexBuffer in a vector of bytes is a map with a number or a bool under `key`. */
bool flex_number(FlatVector buffer, const char *key, double *number);

#endif
