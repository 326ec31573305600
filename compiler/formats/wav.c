/* A WAV file is a list of chunks, of which "fmt " describes the samples and "data" holds them. */
#include "formats/wav.h"

#include <string.h>

enum { FORMAT_PCM = 1, FORMAT_FLOAT = 3, FORMAT_EXTENSIBLE = 0xfffe };
enum { RIFF_BYTES = 12, CHUNK_HEADER_BYTES = 8 };

bool is_wav(Bytes file)
{
    return file.length >= RIFF_BYTES && !memcmp(file.data, "RIFF", 4) &&
           !memcmp(file.data + 8, "WAVE", 4);
}

static Bytes find_chunk(Context *context, Bytes file, const char *name)
{
    for (size_t at = RIFF_BYTES; at + CHUNK_HEADER_BYTES <= file.length;) {
        const uint8_t *chunk = file.data + at;
        size_t length = load_little(chunk + 4, 4), left = file.length - at - CHUNK_HEADER_BYTES;
        if (!memcmp(chunk, name, 4)) {
            /* A program that writes to a pipe cannot go back, and leaves a length near 2^31. */
            if (length > left && length < 0x7fff0000)
                fail(context, "the file is cut short: its '%s' chunk needs %zu bytes, but has %zu",
                     name, length, left);
            return (Bytes){chunk + CHUNK_HEADER_BYTES, length < left ? length : left};
        }
        at += CHUNK_HEADER_BYTES + length + length % 2;
    }
    fail(context, "the WAV file has no '%s' chunk", name);
}

static double load_sample(const uint8_t *at, int bytes, bool is_float)
{
    uint64_t bits = load_little(at, bytes);
    if (is_float)
        return scalar_load(bytes == 4 ? DTYPE_F32 : DTYPE_F64, &bits, 0).real;
    /* 8-bit samples are offset by half their range, and wider ones are in two's complement. */
    uint64_t half = (uint64_t)1 << (8 * bytes - 1);
    return (double)(bytes == 1 ? bits : bits ^ half) / (double)half - 1;
}

Array wav_parse(Context *context, Bytes file)
{
    Bytes format = find_chunk(context, file, "fmt "), data = find_chunk(context, file, "data");
    if (format.length < 16)
        fail(context, "the WAV file's format chunk is cut short");
    int tag = (int)load_little(format.data, 2), channels = (int)load_little(format.data + 2, 2);
    int bits = (int)load_little(format.data + 14, 2), bytes = (bits + 7) / 8;
    if (tag == FORMAT_EXTENSIBLE && format.length >= 26)
        tag = (int)load_little(format.data + 24, 2);
    if (tag != FORMAT_PCM && tag != FORMAT_FLOAT)
        fail(context, "the samples are compressed (format %d); save them as PCM or float", tag);
    if (channels == 0 || (tag == FORMAT_PCM ? bytes < 1 || bytes > 4 : bits != 32 && bits != 64))
        fail(context, "cannot read %d channels of %d-bit samples", channels, bits);

    int64_t frames = (int64_t)data.length / bytes / channels;
    Array array = array_new(context, DTYPE_F64, 2, (int64_t[]){channels, frames});
    double *samples = array.data;
    for (int64_t i = 0; i < frames * channels; i++)
        samples[i % channels * frames + i / channels] =
            load_sample(data.data + i * bytes, bytes, tag == FORMAT_FLOAT);
    return array;
}
