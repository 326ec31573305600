/* Decodes the one kind of WAV that the model takes: 16-bit mono at 16 kHz. */
#ifndef WAV_H
#define WAV_H

#include <stddef.h>
#include <stdint.h>

/* Fills `count` samples between -1 and 1 from a file's bytes, with silence after a shorter clip.
 * Returns NULL, or what is wrong with the file. */
const char *wav_decode(const uint8_t *file, size_t size, float *samples, size_t count);

#endif
