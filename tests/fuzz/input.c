/* A sample is a .npy or a WAV file. */
#include "harness.h"

#include "formats/npy.h"
#include "formats/wav.h"

void try_sample(const Sample *sample)
{
    Bytes file = {(const void *)sample->bytes, sample->length};
    bool is_complex;
    if (is_npy(file))
        npy_parse(sample->context, file, &is_complex);
    else if (is_wav(file))
        wav_parse(sample->context, file);
}
