/* Builds a library's exported functions in the loop IR. */
#ifndef INGOT_LIBRARY_API_H
#define INGOT_LIBRARY_API_H

#include "library/library.h"

/* The state of building one variant's functions. */
typedef struct Api {
    Context *context;
    const Library *library;
    const Variant *variant;
    LoopModule *module;
    const char *prefix;
    LoopData *layout;
    LoopData *weights;  /* if they go through code generation */
    LoopData *outcomes; /* for each result of an entry's body */
    StringList texts;
    int64_t text_bytes; /* of the tables of texts and the descriptor */
} Api;

/* What the generic functions need of an entry point. An outcome is as in runtime/run.h. */
typedef struct EntryApi {
    LoopFunction *call;    /* outcome (context, const IngotTensor *) */
    LoopFunction *measure; /* outcome (const IngotTensor *, int64_t *sizes) */
} EntryApi;

/* Adds a variant's functions to its module. With several variants, these are not the public ones.
 * Returns the bytes of its texts. */
int64_t api_build_variant(const Library *library, const Variant *variant, bool inlines_weights);
/* The public functions of a library with several variants, which pass each call to one of them. */
LoopModule *api_build_dispatcher(const Library *library, int64_t *text_bytes);

EntryApi api_build_entry(Api *api, int index);

LoopBuilder api_begin_function(Api *api, const char *name, LoopType result, bool is_exported);
/* Returns `result`, and adds the function to the module. */
LoopFunction *api_end_function(LoopBuilder *b, Instruction *result);
/* The outcome for `status` with this text. */
int32_t api_outcome(Api *api, int32_t status, const char *format, ...) PRINTF_LIKE(3);
/* These append to `b`. A condition is a bool scalar. */
void api_return_if(LoopBuilder *b, Instruction *condition, Instruction *result);
Instruction *api_int32(LoopBuilder *b, int64_t value);
Instruction *api_compare(LoopBuilder *b, ElementOp op, Instruction *x, int64_t y);
Instruction *api_conclude(Api *api, LoopBuilder *b, Instruction *context, Instruction *outcome);
Instruction *api_weights(Api *api, LoopBuilder *b);
/* The arena for the `sizes` of an entry point, with scratch for `workers`. */
Instruction *api_arena_need(Api *api, LoopBuilder *b, int entry, Instruction *workers,
                            Instruction *sizes);

#define CALL_RUNTIME(b, result, name, ...)                                            \
    loop_call_named(b, result, name, (int)COUNT_OF(((Instruction *[]){__VA_ARGS__})), \
                    (Instruction *[]){__VA_ARGS__})
#define CALL_FUNCTION(b, function, ...)                                     \
    loop_call(b, function, (int)COUNT_OF(((Instruction *[]){__VA_ARGS__})), \
              (Instruction *[]){__VA_ARGS__})

#define TYPE_INT32 loop_type(DTYPE_I32, 1)
#define TYPE_INT64 loop_type(DTYPE_I64, 1)
#define TYPE_POINTER loop_pointer_type()

#endif
