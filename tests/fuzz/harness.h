/* What the fuzz targets share. A fail() is a proper outcome, and only a crash is a finding. */
#ifndef INGOT_TESTS_FUZZ_HARNESS_H
#define INGOT_TESTS_FUZZ_HARNESS_H

#include "support/context.h"

typedef struct {
    Context *context;
    const char *bytes;
    size_t length;
} Sample;

/* Each target defines this. */
void try_sample(const Sample *sample);

/* Imports a model file with these bytes, and takes it as far as a pure program. */
void try_model(Context *context, const void *bytes, size_t length);

#endif
