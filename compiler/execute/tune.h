/* Measures the choices that a tuning file lacks, while a model is being compiled. */
#ifndef INGOT_EXECUTE_TUNE_H
#define INGOT_EXECUTE_TUNE_H

#include "execute/tuning_file.h"
#include "pipeline/compilation.h"

typedef struct Tuner {
    TuningFile *file; /* which gets the winners, and which its owner saves */
    /* What to call an entry point with. They must last as long as the compilation. */
    const Array *(*inputs)(const struct Tuner *tuner, const Compilation *c, int entry);
    const void *data;
    bool is_quiet;
} Tuner;

/* For Options.tune, with a Tuner in Options.tuner. */
void tune(Compilation *c);

#endif
