/* Runs a library in a program of its own, under QEMU where this machine cannot. */
#ifndef INGOT_DRIVER_EXECUTE_EMULATOR_H
#define INGOT_DRIVER_EXECUTE_EMULATOR_H

#include "driver/library/library.h"

typedef struct Emulator {
    const char *folder;
    StringList command;
} Emulator;

/* Links tools/harness/runner.c with the library's archive. Fails, naming what to install. */
Emulator emulator_prepare(const Library *library);

/* Runs it once. The request and the response are as in tools/harness/harness.h. */
Bytes emulator_call(const Emulator *emulator, Context *call, Bytes request);

#endif
