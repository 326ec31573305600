/* Reads a WAV file as one channel of floats. */
#ifndef WAV_H
#define WAV_H

#include <stdint.h>
#include <stdio.h>

typedef struct {
    float *samples; /* full scale is 1; the caller frees them, also after a failure */
    size_t count;
    uint32_t rate;
} Sound;

/* Takes integer, float, A-law and mu-law samples, and averages the channels. The file may be a
 * pipe. Returns NULL, or what is wrong. */
const char *wav_read(FILE *file, Sound *sound);

#endif
