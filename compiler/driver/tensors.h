/* Fits files and arrays to a function's inputs. */
#ifndef INGOT_DRIVER_TENSORS_H
#define INGOT_DRIVER_TENSORS_H

#include "ir/graph.h"

/* A .npy or WAV file in the input's type. Fails if that would change a value, or if the file's
 * shape differs in rank or in a fixed axis. */
Array input_read(Context *context, const Function *function, int input, const char *path);

/* Fails unless `array` has the input's rank and fixed axes. */
void input_check_shape(Context *context, const Function *function, int input, const Array *array);

/* The value of `symbol` at which `size` equals `value`, rounded down. NULL unless `size` is a
 * constant times `symbol` plus the rest. */
Size solve_for(Size size, Size symbol, Size value);

/* Such as "float32[1, tokens]" or "complex64[4]". */
const char *port_type_text(Context *context, Port port, const Value *value);
const char *array_shape_text(Context *context, const Array *array);

#endif
