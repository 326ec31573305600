/* What the user asks for, and the one pipeline that takes a model file to loops. */
#ifndef INGOT_PIPELINE_COMPILATION_H
#define INGOT_PIPELINE_COMPILATION_H

#include "import/import.h"
#include "ir/snapshot.h"
#include "lower/lower.h"
#include "passes/bind.h"
#include "passes/sensors.h"
#include "quantize/quantize.h"
#include "stream/stream.h"
#include "support/text.h"

typedef struct Compilation Compilation;

typedef struct Options {
    const char *model_path;
    const Model *model; /* if not NULL, in place of the file, and in the compilation's context */
    ImportOptions import;
    const char *name;    /* NULL for the file's stem */
    const char *targets; /* names, separated by commas */
    TargetOverrides overrides;
    BindOptions bind;
    SensorOptions sensors;
    StreamOptions streams;
    QuantizeOptions quantize; /* without its samples */
    const char *calibration_folder;
    bool narrows_caches;
    DType cache_dtype;
    ScheduleOptions schedule;
    void (*tune)(Compilation *c); /* gives its schedule a tuning; may be NULL */
    const struct Tuner *tuner;    /* for that */
    const char *weights_section;  /* NULL for one in .rodata */
    bool has_weights_file;
    bool emits_c, emits_shared; /* instead of an archive */
    int64_t flash_limit_bytes;  /* 0 for none */
    StringList dump_after;      /* names of passes, or "all" */
    const char *dump_folder;    /* NULL to print the dumps */
    bool shows_progress, shows_timing;
} Options;

struct Compilation {
    Context *context;
    const Options *options;
    Target target;
    Model model;
    Snapshot quantized;      /* the program just after that pass, if the options quantize it */
    SampleList samples;      /* that calibrated it */
    bool rounds_activations; /* the model itself does, so a float's rounding can move a step */
    Schedule schedule;
    const Plan *plan;
    const Lowered *earlier; /* whose weights it shares, or NULL */
    Lowered lowered;
    StringList operators; /* the name of each that the outputs need */
    int next_pass;
};

/* A context for compiling the model once more. It is destroyed with `owner`. */
Context *context_beside(Context *owner);

/* `target` may be NULL if the pipeline will stop at LAST_PURE_PASS. */
Compilation *compilation_new(Context *context, const Options *options, const Target *target);

/* Whether no float may stand between integer layers, by the flags or for the target's sake. */
bool rescales_in_integers(const Compilation *c);

/* The options' own, with the samples read and the target taken into account. */
QuantizeOptions quantize_options(const Compilation *c);

/* Those in the options' folder, for the first function before it is streamed. */
SampleList calibration_samples(const Compilation *c);

/* choose_algorithms(), with an eye on the limits on RAM. */
void choose_algorithms_to_fit(Compilation *c);

/* Marks the few on which the cost of quantizing is measured. */
SampleList with_some_checked(SampleList samples);

/* Adds the region's to c->operators. */
void list_operators(Compilation *c, const Region *region);

#define LAST_FLOAT_PASS "bound"
#define LAST_WHOLE_PASS "quantize" /* before it is streamed */
#define LAST_PURE_PASS "stream"
#define LAST_SCHEDULE_PASS "choose-tiles"
#define LAST_PASS "lower"

/* Runs the passes that have not yet run, up to and including `last`. */
void run_pipeline(Compilation *c, const char *last);

/* The last of the passes that the options ask to dump. */
const char *last_dumped_pass(Context *context, const Options *options);

/* Says on a terminal what is going on. NULL clears the line. */
void show_progress(const Options *options, const char *activity);

/* With --time-passes, says how long it has been since `start`. */
void show_timing(const Options *options, const char *activity, double start);
double seconds_now(void);

#endif
