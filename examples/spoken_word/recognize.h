/* The part of the example that is the same on a PC and in firmware. */
#ifndef RECOGNIZE_H
#define RECOGNIZE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *error; /* NULL on success */
    const char *word;
    float probability;
} Recognition;

/* Names the word in the bytes of a WAV file of up to a second. Not reentrant. */
Recognition recognize(const uint8_t *wav, size_t size);

#endif
