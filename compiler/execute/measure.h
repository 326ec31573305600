/* Times a library in this process, or counts its instructions under emulation. */
#ifndef INGOT_EXECUTE_MEASURE_H
#define INGOT_EXECUTE_MEASURE_H

#include "library/library.h"

#include <jansson.h>

typedef struct Measurement {
    int entry, threads;
    const Array *inputs;
    int64_t runs; /* or 0 to go by `seconds` */
    double seconds;
    bool wants_profile;
} Measurement;

/* What `ingot bench --json` prints. The context owns it. */
json_t *measure(const Library *library, Measurement what);
json_t *count_instructions(const Library *library, Measurement what); /* its part under emulation */

/* Times the steps of one entry point, on `what.inputs` and one thread. */
typedef struct Bench Stopwatch;

Stopwatch *stopwatch_new(const Library *library, IngotModel loaded, Measurement what);
/* Runs it once. Each step that ran replaces its item of `least` if that is 0 or longer. */
void stopwatch_run(Stopwatch *watch, double *least);

/* A function that does the most floating-point work that one core of the target can. */
typedef struct Peak {
    void (*spin)(float *sink, intptr_t turns);
    double flops_per_turn;
} Peak;

Peak peak_load(Context *context, const Target *target);

#endif
