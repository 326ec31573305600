/* Quantization: rewrites the float contractions of a pure, simplified program into integer ones,
 * and its weights into narrow types. Inputs and outputs keep their types unless the options say
 * otherwise. */
#ifndef INGOT_QUANTIZE_QUANTIZE_H
#define INGOT_QUANTIZE_QUANTIZE_H

#include "ir/graph.h"
#include "support/text.h"

typedef enum {
    QUANTIZE_NONE,
    QUANTIZE_INT8,
    QUANTIZE_INT8_DYNAMIC,
    QUANTIZE_INT4_DYNAMIC
} QuantizeMode;
typedef enum {
    WEIGHTS_FLOAT,
    WEIGHTS_F16,
    WEIGHTS_INT8,
    WEIGHTS_INT4,
    WEIGHTS_MIXED,
    WEIGHTS_IN_BLOCKS /* for dynamic layers */
} WeightFormat;

/* Inputs for the program's first function. */
typedef struct CalibrationSample {
    const char *name;
    Array *inputs;
    bool is_checked; /* one of the few on which the cost of quantizing is measured */
    Array *outputs;  /* of the float program, if it is checked and calibration found them */
} CalibrationSample;

typedef LIST(CalibrationSample) SampleList;

/* Copies of those that the function writes to, and floats as integers where its ports are. */
Array *copy_inputs(Context *context, const Function *function, const Array *inputs);

/* What calibration wants to see, each time that the first function computes it on the samples. */
typedef struct Watch {
    SampleList samples;
    const bool *is_watched;                                              /* by value id */
    void (*observe)(const Value *value, const Array *array, void *data); /* must not fail() */
    void *data;
} Watch;

/* Running code is a later layer's job. It leaves the program as it is. */
struct Options;
typedef void SampleRunner(const struct Options *options, Program *program, const Watch *watch);

typedef struct QuantizeOptions {
    QuantizeMode mode;
    WeightFormat weights;    /* of whatever `mode` leaves in float */
    bool has_half_precision; /* likewise */
    int pattern_count;
    const char *const *keep_float; /* shell patterns of module paths */
    bool is_integer_only;          /* between integer layers, for a core without an FPU */
    bool has_slow_floats; /* so that a scale for each block of 8-bit weights would cost too much */
    /* The rest are for QUANTIZE_INT8, and the samples also serve the dynamic modes. */
    bool avoids_floats; /* also where an FPU would be faster: in FFTs, and at the ends */
    bool has_integer_ports;
    /* Half precision looks at samples too, if there are any. */
    SampleList samples;
    SampleRunner *run_samples;
    const struct Options *runner_options;
} QuantizeOptions;

static inline bool is_dynamic_mode(QuantizeMode mode)
{
    return mode == QUANTIZE_INT8_DYNAMIC || mode == QUANTIZE_INT4_DYNAMIC;
}

/* Whether a --keep-float pattern covers the module of this place, which may be NULL. */
bool pattern_covers(Context *context, const char *pattern, const Location *location);

/* A value of the float program, and the one that now stands for it. */
typedef struct Layer {
    const Value *before, *after;
    const Location *location;
} Layer;

typedef LIST(Layer) LayerList;

/* The program is left unsimplified, so that the layers that it lists can be observed. */
LayerList quantize(Program *program, const QuantizeOptions *options);

/* How far a tensor of the quantized program is from the float one's. */
typedef struct Deviation {
    const char *name;
    bool is_output;
    double relative_error; /* of the root mean square; for integers, the share that differ */
    double cosine;
    const char *module; /* a layer's, or NULL */
    double own_error;   /* the part of a layer's error that the layers before it do not explain */
} Deviation;

typedef LIST(Deviation) DeviationList;

/* Quantizes the program, evaluating `function` before and after. Gives its outputs and then its
 * layers, each worst first. */
DeviationList quantize_and_measure(Program *program, const QuantizeOptions *options,
                                   const Function *function, const Array *inputs);

Deviation output_deviation(Context *context, Port port, const Array *want, const Array *got);

/* The modules of the layers whose own errors stand out, worst first. */
StringList costliest_modules(Context *context, DeviationList deviations, int most);

#endif
