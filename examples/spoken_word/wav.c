/* A WAV file is a list of chunks. "fmt " describes the samples, and "data" holds them. */
#include "wav.h"

#include <string.h>

enum { FORMAT_PCM = 1, FORMAT_EXTENSIBLE = 0xfffe, FORMAT_BYTES = 16 };

static uint32_t read_16(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8;
}

static uint32_t read_32(const uint8_t *at)
{
    return read_16(at) | read_16(at + 2) << 16;
}

static bool is_our_format(const uint8_t *format)
{
    return (read_16(format) == FORMAT_PCM || read_16(format) == FORMAT_EXTENSIBLE) &&
           read_16(format + 2) == 1 && read_32(format + 4) == SAMPLE_RATE &&
           read_16(format + 12) == 2 && read_16(format + 14) == 16;
}

/* Keeps the chunk's first bytes. A pipe cannot seek past the others. */
static void read_chunk(Sound *sound, uint64_t length, uint8_t *start)
{
    uint8_t byte;
    for (uint64_t at = 0; at < length + length % 2 && sound->read(sound->source, &byte, 1); at++)
        if (at < FORMAT_BYTES)
            start[at] = byte;
}

const char *sound_open(Sound *sound, bool may_be_raw)
{
    uint8_t head[12] = {0};
    sound->read(sound->source, head, sizeof head);
    sound->bytes_left = UINT64_MAX;
    if (memcmp(head, "RIFF", 4) != 0 || memcmp(head + 8, "WAVE", 4) != 0)
        return may_be_raw ? NULL : "not a WAV file";
    bool format_fits = false;
    while (sound->read(sound->source, head, 8) == 8) {
        uint32_t length = read_32(head + 4);
        if (memcmp(head, "data", 4) == 0) {
            /* A recorder that writes to a pipe cannot go back, and leaves a length of 0 or 2 GB. */
            if (length > 0 && length < 0x7fff0000)
                sound->bytes_left = length;
            return format_fits ? NULL
                               : "not 16-bit mono at 16 kHz; convert it with sox IN -b 16 -c 1 -r "
                                 "16000 OUT";
        }
        uint8_t start[FORMAT_BYTES] = {0};
        read_chunk(sound, length, start);
        if (memcmp(head, "fmt ", 4) == 0)
            format_fits = is_our_format(start);
    }
    return "the WAV file has no samples";
}

size_t sound_read(Sound *sound, int16_t *samples, size_t count)
{
    uint8_t *bytes = (uint8_t *)samples;
    count = count < sound->bytes_left / 2 ? count : (size_t)(sound->bytes_left / 2);
    count = sound->read(sound->source, bytes, 2 * count) / 2;
    sound->bytes_left -= 2 * count;
    for (size_t i = 0; i < count; i++)
        samples[i] = (int16_t)read_16(bytes + 2 * i);
    return count;
}
