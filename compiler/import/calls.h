/* Appends calls to a program at STAGE_CALLS, at the context's location. */
#ifndef INGOT_IMPORT_CALLS_H
#define INGOT_IMPORT_CALLS_H

#include "operators/operator.h"

Argument argument_value(Value *value);

/* A call with no results yet. */
Node *call_append(Builder *b, const char *name, int count, const Argument *arguments);
Value *call_add_result(Builder *b, Node *node);

void call_append_assertion(Builder *b, Argument condition, const char *message);

/* A call with one result. */
#define CALL_VALUE(b, name, ...)                                                        \
    call_add_result(b, call_append(b, name, (int)COUNT_OF(((Argument[]){__VA_ARGS__})), \
                                   (Argument[]){__VA_ARGS__}))

#endif
