/* Reads the one kind of sound that the model takes, 16-bit mono at 16 kHz, as it comes. */
#ifndef WAV_H
#define WAV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SAMPLE_RATE = 16000 };

typedef struct {
    /* Gives the next bytes, and fewer than `count` only at the end. */
    size_t (*read)(void *source, uint8_t *bytes, size_t count);
    void *source;
    uint64_t bytes_left;
} Sound;

/* Reads up to a WAV file's first sample. Returns NULL, or what is wrong with the file. If it may be
 * raw, what has no header is taken for samples, and the first six are lost. */
const char *sound_open(Sound *sound, bool may_be_raw);

/* Returns how many samples there were. */
size_t sound_read(Sound *sound, int16_t *samples, size_t count);

#endif
