/* Named arrays in the safetensors format: a length, a JSON header, and the data. */
#ifndef INGOT_FORMATS_SAFETENSORS_H
#define INGOT_FORMATS_SAFETENSORS_H

#include "ir/dtype.h"

typedef struct Safetensors Safetensors;

/* Keeps `bytes`, which must live as long as the context. `name` is for messages. */
Safetensors *safetensors_open(Context *context, const char *name, char *bytes, size_t length);

/* The array's data is part of the bytes where it is aligned. Fails if it is missing or damaged. */
Array safetensors_get(const Safetensors *file, const char *key);

#endif
