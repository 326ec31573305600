/* Recognises the power and the magnitude of an FFT's result by what they compute, so that it does
 * not matter how a model or an exporter has written them. */
#ifndef INGOT_QUANTIZE_SPECTRUM_H
#define INGOT_QUANTIZE_SPECTRUM_H

#include "quantize/quantizer.h"

enum { PROBE_COUNT = 16 };

/* About a value each of whose elements is the same function of one bin. */
typedef struct Spectrum {
    const Value *transform; /* the FFT's result */
    Map map; /* to that bin; its last index is 0 unless the function is of one part */
    Scalar at[2][PROBE_COUNT]; /* for each such part, the function of some made-up bins */
} Spectrum;

/* With p for gain * (re^2 + im^2): `combine` of p and `floor`, or the square root of that. */
typedef struct PowerLaw {
    double gain, floor;
    ElementOp combine; /* ADD or MAX */
    bool is_root;
} PowerLaw;

Spectrum *spectrum_of_transform(Context *context, const Value *transform);
/* From those of the node's operands. NULL if its result is no such value. */
Spectrum *spectrum_of_step(const Quantizer *q, const Node *node);
bool spectrum_has_law(const Spectrum *spectrum, PowerLaw *law);

#endif
