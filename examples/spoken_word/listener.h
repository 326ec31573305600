/* The part of the example that is the same on a PC and in firmware. */
#ifndef LISTENER_H
#define LISTENER_H

#include "wav.h"

/* Calls `heard` as soon as each word has been spoken, with the time since the sound began. Returns
 * when the sound ends, as a microphone's never does: NULL, or what went wrong. Not reentrant. */
const char *listen_to(Sound *sound, void (*heard)(const char *word, uint64_t milliseconds));

#endif
