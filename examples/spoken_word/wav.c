/* A WAV file is a list of chunks. "fmt " describes the samples, and "data" holds them. */
#include "wav.h"

#include <stdbool.h>
#include <string.h>

enum { FORMAT_PCM = 1, FORMAT_EXTENSIBLE = 0xfffe, SAMPLE_RATE = 16000 };

static uint32_t read_16(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8;
}

static uint32_t read_32(const uint8_t *at)
{
    return read_16(at) | read_16(at + 2) << 16;
}

static bool is_our_format(const uint8_t *format, size_t size)
{
    return size >= 16 && (read_16(format) == FORMAT_PCM || read_16(format) == FORMAT_EXTENSIBLE) &&
           read_16(format + 2) == 1 && read_32(format + 4) == SAMPLE_RATE &&
           read_16(format + 12) == 2 && read_16(format + 14) == 16;
}

/* Whether a whole chunk of tags starts here. */
static bool is_tags(const uint8_t *at, size_t left)
{
    return left >= 8 && (memcmp(at, "LIST", 4) == 0 || memcmp(at, "id3 ", 4) == 0) &&
           read_32(at + 4) <= left - 8;
}

/* A recorder that writes to a pipe cannot go back, and leaves a length that is 0 or huge. */
static size_t data_length(const uint8_t *data, size_t stated, size_t left)
{
    if (stated > 0 && stated <= left)
        return stated;
    size_t length = 0;
    while (length < left && !is_tags(data + length, left - length))
        length++;
    return length;
}

static const char *read_samples(const uint8_t *data, size_t found, float *samples, size_t count)
{
    if (found > count)
        return "the clip is longer than the model's input; cut it with sox's trim";
    for (size_t i = 0; i < count; i++)
        samples[i] = i < found ? (float)(int16_t)read_16(data + 2 * i) / 32768 : 0;
    return NULL;
}

const char *wav_decode(const uint8_t *file, size_t size, float *samples, size_t count)
{
    if (size < 12 || memcmp(file, "RIFF", 4) != 0 || memcmp(file + 8, "WAVE", 4) != 0)
        return "not a WAV file";
    bool format_fits = false;
    for (size_t at = 12; at + 8 <= size;) {
        const uint8_t *name = file + at, *body = name + 8;
        size_t stated = read_32(name + 4), left = size - at - 8;
        size_t length = stated < left ? stated : left;
        if (memcmp(name, "fmt ", 4) == 0)
            format_fits = is_our_format(body, length);
        else if (memcmp(name, "data", 4) == 0 && format_fits)
            return read_samples(body, data_length(body, stated, left) / 2, samples, count);
        else if (memcmp(name, "data", 4) == 0)
            return "not 16-bit mono at 16 kHz; convert it with sox IN -b 16 -c 1 -r 16000 OUT";
        at += 8 + length + length % 2;
    }
    return "the WAV file has no samples";
}
