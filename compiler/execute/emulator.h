/* Runs a library in a program of its own, under QEMU where this machine cannot. */
#ifndef INGOT_EXECUTE_EMULATOR_H
#define INGOT_EXECUTE_EMULATOR_H

#include "execute/executor.h"

typedef struct Emulator {
    const char *folder;
    StringList command;
    const char *too_big; /* the error for a board's memory running out, or NULL */
} Emulator;

/* What a call leaves in the folder's files "counts" and "steps": see runtime/harness/runner.c. */
typedef enum { COUNT_NOTHING, COUNT_CALL, COUNT_STEPS } Counting;

/* Links runtime/harness/runner.c with the library's archive. Fails, naming what to install. */
Emulator emulator_prepare(const Library *library, Counting counting);

/* Runs it once. The request and the response are as in runtime/harness/harness.h. */
Bytes emulator_call(const Emulator *emulator, Context *call, Bytes request);

/* As compiled_executor(), on one worker of this emulator. */
Executor *emulated_executor(const Library *library, Emulator emulator);

#endif
