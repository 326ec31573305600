/* Runs a library in a program of its own, under QEMU where this machine cannot. */
#ifndef INGOT_EXECUTE_EMULATOR_H
#define INGOT_EXECUTE_EMULATOR_H

#include "library/library.h"

typedef struct Emulator {
    const char *folder;
    StringList command;
} Emulator;

/* Links runtime/harness/runner.c with the library's archive. Fails, naming what to install. */
Emulator emulator_prepare(const Library *library);

/* Runs it once. The request and the response are as in runtime/harness/harness.h. */
Bytes emulator_call(const Emulator *emulator, Context *call, Bytes request);

#endif
