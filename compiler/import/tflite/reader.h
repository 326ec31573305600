/* What the parts of the .tflite importer share. The numbers of fields and codes are those of
 * TensorFlow Lite's schema.fbs. */
#ifndef INGOT_IMPORT_TFLITE_READER_H
#define INGOT_IMPORT_TFLITE_READER_H

#include "import/calls.h"
#include "import/tflite/flatbuffer.h"
#include "support/table.h"

enum { MODEL_VERSION, MODEL_CODES, MODEL_SUBGRAPHS, MODEL_BUFFERS = 4, MODEL_METADATA = 6 };
enum { MODEL_SIGNATURES = 7 };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS };
enum { OPERATOR_CODE, OPERATOR_INPUTS, OPERATOR_OUTPUTS, OPERATOR_OPTIONS_TYPE, OPERATOR_OPTIONS };
enum { OPERATOR_CUSTOM_OPTIONS = 5 };

typedef struct Reader {
    Context *context;
    Program *program;
    const char *path;
    FlatTable model;
    Table *constants; /* by the position of the tensor's table */
    Table *variables; /* by name */
    int64_t budget_bytes;
} Reader;

/* Tables may be shared and subgraphs inlined, so a small file can stand for a vast model. Whatever
 * is made for a part of the file is counted here first, and too much is a fail(). */
void reader_spend(Reader *reader, int64_t bytes);

/* A tensor as the file declares it. */
typedef struct Declared {
    FlatTable table;
    const char *name;
    bool is_handle;     /* of a variable; it has no type or shape */
    bool is_variable;   /* an operator's own state */
    Array array;        /* without data */
    uint32_t open_axes; /* those of size -1 */
    /* Of the whole tensor, or of its first channel. The scale is 0 if it has none. */
    float scale;
    int32_t zero_point;
} Declared;

Declared tflite_declared(Reader *reader, FlatTable tensor);
Constant *tflite_constant(Reader *reader, const Declared *tensor); /* NULL if it has no data */
/* State of the tensor's type and shape, which starts at the zero point. */
Constant *tflite_state(Reader *reader, const Declared *tensor, const char *name);
/* As operators/tflite/tflite.h lays them out. */
Argument tflite_quantization(Reader *reader, Builder *b, const Declared *tensor);
Argument tflite_declaration(Reader *reader, Builder *b, const Declared *tensor);

/* Such as "tflite.CONV_2D", or for a custom operator "tflite_custom.Name". */
const char *tflite_operator_name(Reader *reader, FlatTable operation);

typedef LIST(Argument) ArgumentList;
/* Adds the options that the operator of that name has in the file. */
void tflite_add_options(Builder *b, FlatTable operation, const char *name, ArgumentList *arguments);

/* What a tensor's number stands for while its subgraph is imported: one of the two. */
typedef struct Slot {
    Value *value;
    struct Variable *variable;
} Slot;

typedef LIST(Slot) SlotList;

/* Appends the calls of a subgraph through `b`, and gives its outputs. An input that is all zeros
 * becomes a parameter of the builder's region. */
SlotList tflite_import_subgraph(Reader *reader, Builder *b, int64_t index, SlotList inputs);

#endif
