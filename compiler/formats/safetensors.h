/* Named arrays in the safetensors format: a length, a JSON header, and the data. */
#ifndef INGOT_FORMATS_SAFETENSORS_H
#define INGOT_FORMATS_SAFETENSORS_H

#include "ir/dtype.h"

#include <stdio.h>

typedef struct Safetensors Safetensors;

/* Keeps `bytes`, which must live as long as the context. `name` is for messages. */
Safetensors *safetensors_open(Context *context, const char *name, char *bytes, size_t length);

/* The array's data is part of the bytes where it is aligned. Fails if it is missing or damaged. */
Array safetensors_get(const Safetensors *file, const char *key);

/* Gives `array` its data. Fails unless the stored one has its type and dims. */
void safetensors_fill(const Safetensors *file, const char *key, Array *array);

typedef struct {
    const char *key;
    const Array *array;
} NamedArray;

/* Errors are left in the stream. */
void safetensors_write(Context *context, FILE *stream, int count, const NamedArray *arrays);

#endif
