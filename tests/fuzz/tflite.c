/* A sample is a .tflite. Its identifier is put right, so that every mutation reaches the reader. */
#include "harness.h"

#include <string.h>

void try_sample(const Sample *sample)
{
    static const char identifier[4] = {'T', 'F', 'L', '3'};
    if (sample->length < 4 + sizeof identifier)
        return;
    char *bytes = duplicate(sample->context, sample->bytes, sample->length, 1);
    memcpy(bytes + 4, identifier, sizeof identifier);
    try_model(sample->context, bytes, sample->length);
}
