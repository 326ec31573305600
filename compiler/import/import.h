/* Reads a model file of any supported kind, recognised by its content. */
#ifndef INGOT_IMPORT_IMPORT_H
#define INGOT_IMPORT_IMPORT_H

#include "ir/graph.h"

/* One call with the results that the model's own framework gave. */
typedef struct Example {
    int function;
    LIST(Array) inputs;
    LIST(Array) outputs;
} Example;

typedef struct Model {
    Program *program;       /* verified; at STAGE_CALLS unless it was IR text or a dump */
    LIST(Example) examples; /* in the order in which they ran */
    const char *name;       /* the stem of its file, or of the one that a dump came from */
    struct json_t *stream;  /* once it is streamed, how: see stream/stream.h; else NULL */
    const char *open_sizes; /* " batch": those that are fixed only for want of a bound; or NULL */
    bool has_channels_last; /* its format's images usually do */
    /* Only a dump has these. */
    const char *after;  /* the last pass that has run */
    const char *loops;  /* after the last pass, their text, perhaps edited; else NULL */
    int64_t loops_hash; /* of that text as it was written */
} Model;

/* What a file may leave unsaid. */
typedef struct {
    int64_t channel_block;     /* of ONNX Runtime's NCHWc operators; 0 if the user did not say */
    bool reads_example_inputs; /* makes an example without outputs of those in a .pt2 */
    const Bound *bounds;       /* from --max: only with one does a size of a .tflite vary */
    int bound_count;
} ImportOptions;

/* Fails with a message that says what the file is and what to do, if it is not a model. */
Model import_model(Context *context, const char *path, ImportOptions options);

#endif
