#ifndef RESAMPLE_H
#define RESAMPLE_H

#include "wav.h"

/* Replaces the sound's samples by those at `rate`. Returns NULL, or what went wrong. */
const char *resample(Sound *sound, uint32_t rate);

#endif
