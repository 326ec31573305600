/* A WAV file is a list of chunks. "fmt " describes the samples, and "data" holds them. */
#include "wav.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { PCM = 1, FLOAT = 3, A_LAW = 6, MU_LAW = 7, EXTENSIBLE = 0xfffe };
enum { FORMAT_BYTES = 26, LOWEST_RATE = 1000, HIGHEST_RATE = 768000 };

typedef struct {
    uint32_t encoding, channels, sample_bytes;
} Format;

static uint64_t little_endian(const uint8_t *bytes, uint32_t count)
{
    uint64_t number = 0;
    while (count--)
        number = number << 8 | bytes[count];
    return number;
}

/* The two codes of telephony are tiny floats: a sign, 3 bits of exponent and 4 of fraction. */
static float expand(uint8_t byte, bool is_a_law)
{
    int code = byte ^ (is_a_law ? 0xd5 : 0xff), exponent = code >> 4 & 7;
    int size = (132 + 8 * (code & 15)) << exponent;
    if (!is_a_law)
        size -= 132;
    else if (exponent == 0)
        size = 2 * size - 256;
    return (float)(code & 0x80 ? -size : size) / 32768;
}

static float decode(const Format *format, const uint8_t *bytes)
{
    uint32_t width = format->sample_bytes;
    if (format->encoding == A_LAW || format->encoding == MU_LAW)
        return expand(*bytes, format->encoding == A_LAW);
    if (width == 1)
        return (float)(*bytes - 128) / 128;
    uint64_t bits = little_endian(bytes, width);
    if (format->encoding == PCM)
        return (float)(int32_t)(bits << (32 - 8 * width)) / 0x1p31F;
    union {
        uint32_t bits;
        float number;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double number;
    } wide = {bits};
    return width == 4 ? narrow.number : (float)wide.number;
}

static const char *parse_format(const uint8_t *chunk, Format *format, uint32_t *rate)
{
    uint32_t encoding = little_endian(chunk, 2), channels = little_endian(chunk + 2, 2);
    uint32_t frame_bytes = little_endian(chunk + 12, 2);
    encoding = encoding == EXTENSIBLE ? little_endian(chunk + 24, 2) : encoding;
    *rate = little_endian(chunk + 4, 4);
    if (!channels || !frame_bytes)
        return "the WAV file does not describe its samples";
    uint32_t width = frame_bytes % channels ? 0 : frame_bytes / channels;
    *format = (Format){encoding, channels, width};
    if (!(encoding == PCM && width >= 1 && width <= 4) &&
        !(encoding == FLOAT && (width == 4 || width == 8)) &&
        !((encoding == A_LAW || encoding == MU_LAW) && width == 1))
        return "the samples are compressed; convert them with sox IN -b 16 OUT.wav";
    return *rate < LOWEST_RATE || *rate > HIGHEST_RATE ? "the rate is not between 1 and 768 kHz"
                                                       : NULL;
}

/* A file that was cut short gives the samples that it has. */
static const char *read_samples(FILE *file, const Format *format, uint64_t bytes_left, Sound *sound)
{
    uint8_t block[UINT16_MAX]; /* holds any frame */
    size_t frame_bytes = (size_t)format->channels * format->sample_bytes, room = 0;
    for (uint64_t left = bytes_left / frame_bytes; left;) {
        size_t most = sizeof block / frame_bytes;
        size_t frames = fread(block, frame_bytes, left < most ? (size_t)left : most, file);
        left = frames ? left - frames : 0;
        if (sound->count + frames > room) {
            room = 2 * (sound->count + frames);
            float *larger = realloc(sound->samples, room * sizeof *larger);
            if (!larger)
                return "out of memory";
            sound->samples = larger;
        }
        for (const uint8_t *at = block; frames--;) {
            float sum = 0;
            for (uint32_t k = 0; k < format->channels; k++, at += format->sample_bytes)
                sum += decode(format, at);
            if (!isfinite(sum))
                return "a sample is infinite or not a number";
            sound->samples[sound->count++] = sum / (float)format->channels;
        }
    }
    return NULL;
}

const char *wav_read(FILE *file, Sound *sound)
{
    uint8_t head[12], description[FORMAT_BYTES] = {0};
    *sound = (Sound){0};
    if (!fread(head, sizeof head, 1, file) || memcmp(head + 8, "WAVE", 4) != 0 ||
        (memcmp(head, "RIFF", 4) != 0 && memcmp(head, "RF64", 4) != 0))
        return "not a WAV file; convert it with sox IN -b 16 OUT.wav";
    while (fread(head, 8, 1, file)) {
        uint64_t length = little_endian(head + 4, 4);
        if (memcmp(head, "data", 4) == 0) {
            Format format;
            const char *error = parse_format(description, &format, &sound->rate);
            /* A recorder that writes to a pipe cannot go back, and leaves a length of 0 or 2 GB. */
            bool is_open = length == 0 || length >= 0x7fff0000;
            return error ? error
                         : read_samples(file, &format, is_open ? UINT64_MAX : length, sound);
        }
        bool is_format = memcmp(head, "fmt ", 4) == 0;
        int byte;
        for (uint64_t at = 0; at < length + length % 2 && (byte = getc(file)) != EOF; at++)
            if (is_format && at < FORMAT_BYTES)
                description[at] = (uint8_t)byte;
    }
    return "the WAV file has no samples";
}
