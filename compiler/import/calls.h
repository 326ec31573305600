/* Appends calls to a program at STAGE_CALLS, at the context's location. */
#ifndef INGOT_IMPORT_CALLS_H
#define INGOT_IMPORT_CALLS_H

#include "operators/operator.h"

Argument argument_value(Value *value);

/* A call with no results yet. */
Node *call_append(Builder *b, const char *name, int count, const Argument *arguments);
Value *call_add_result(Builder *b, Node *node);

void call_append_assertion(Builder *b, Argument condition, const char *message);

/* Marks the calls whose meaning was different in that release of PyTorch, such as "2.13.0+cpu".
 * NULL stands for a release from before files recorded it. */
void calls_follow_release(Program *program, const char *release);

/* A call with one result. */
#define CALL_VALUE(b, name, ...)                                                        \
    call_add_result(b, call_append(b, name, (int)COUNT_OF(((Argument[]){__VA_ARGS__})), \
                                   (Argument[]){__VA_ARGS__}))

#endif
