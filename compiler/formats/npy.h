/* NumPy's .npy format. A complex array is real, with a last axis of (real, imaginary). */
#ifndef INGOT_FORMATS_NPY_H
#define INGOT_FORMATS_NPY_H

#include "ir/dtype.h"
#include "support/files.h"

bool is_npy(Bytes file);
/* Takes any version, order and byte order. Fails on what is not a whole array of numbers. */
Array npy_parse(Context *context, Bytes file, bool *is_complex);
/* NumPy has no bfloat16, so that is written as float32. */
void npy_write(Context *context, FILE *stream, const Array *array, bool is_complex);

#endif
