/* One way to call a model, whatever runs it. An executor keeps the model's state between calls. */
#ifndef INGOT_DRIVER_EXECUTOR_H
#define INGOT_DRIVER_EXECUTOR_H

#include "ir/graph.h"

typedef struct Executor {
    /* Inputs have their ports' types and ranks, and are written through if the model mutates them.
     * Outputs last as long as `call`, on which a run that does not succeed is a fail(). */
    void (*run)(struct Executor *self, Context *call, int function, Array *inputs, Array *outputs);
    void (*reset)(struct Executor *self);
} Executor;

/* The reference evaluator, on a program that is at least pure. */
Executor *reference_executor(Program *program);

#endif
