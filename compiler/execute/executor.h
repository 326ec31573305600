/* One way to call a model, whatever runs it. An executor keeps the model's state between calls. */
#ifndef INGOT_EXECUTE_EXECUTOR_H
#define INGOT_EXECUTE_EXECUTOR_H

#include "library/library.h"

typedef struct Executor {
    /* Inputs have their ports' types and ranks, and are written through if the model mutates them.
     * Outputs last as long as `call`, on which a run that does not succeed is a fail(). */
    void (*run)(struct Executor *self, Context *call, int function, Array *inputs, Array *outputs);
    void (*reset)(struct Executor *self);
    uint64_t *seed; /* of random operators */
} Executor;

/* The reference evaluator, on a program that is at least pure. */
Executor *reference_executor(Program *program);

/* The library's own objects, between guard pages: in this process if it can run them, and else in
 * a program that the target's C compiler builds and QEMU runs. */
Executor *compiled_executor(const Library *library, int workers);

/* The elements of an output for these inputs, or a first guess if that depends on their data. */
int64_t output_capacity(Context *context, const Function *function, const Array *inputs,
                        int output);

#endif
