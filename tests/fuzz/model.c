/* A sample is a whole model file. This suits ONNX and IR text, which have no checksums. */
#include "harness.h"

void try_sample(const Sample *sample)
{
    try_model(sample->context, sample->bytes, sample->length);
}
