/* Questions about the tensors that a function takes and gives. */
#ifndef INGOT_IMPORT_TENSORS_H
#define INGOT_IMPORT_TENSORS_H

#include "ir/graph.h"
#include "support/files.h"

/* The value of `symbol` at which `size` equals `value`, rounded down. NULL unless `size` is a
 * constant times `symbol` plus the rest. */
Size solve_for(Size size, Size symbol, Size value);

/* The axis of an input that decides one of a function's sizes. */
typedef struct SizeSource {
    Size symbol;
    int number; /* among the function's symbols */
    int input, axis;
} SizeSource;

/* One for each of the function's symbols, in an order in which solve_for() needs only earlier ones.
 * Fails if a size cannot be worked out from the shapes. */
const SizeSource *size_sources(Context *context, const Function *function);

/* The first of that name, or -1. */
int input_named(const Function *function, const char *name);
/* Fails, listing the inputs, unless some function has one of that name. */
void require_input(const Program *program, const char *flag, const char *name);

/* A port and its value: inputs, then outputs. `port` may be NULL. */
const Value *function_tensor(const Function *function, int index, Port *port);

static inline bool is_number_port(Port port)
{
    return port.kind != PORT_TENSOR && port.kind != PORT_COMPLEX;
}

/* Between floats and the integers of a port that has a scale, in either direction. An array that
 * has that type already is given back. */
Array array_for_port(Context *context, Port port, DType dtype, Array array);

/* Elements at the bounds, or INT64_MAX. */
int64_t largest_count(const Shape *shape);

/* Such as "float32[1, tokens]" or "complex64[4]". */
const char *port_type_text(Context *context, Port port, const Value *value);
const char *array_shape_text(Context *context, const Array *array);

#endif
