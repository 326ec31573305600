/* Reads a folder of calibration samples. */
#ifndef INGOT_QUANTIZE_CALIBRATION_H
#define INGOT_QUANTIZE_CALIBRATION_H

#include "quantize/quantize.h"

enum { CHECKED_SAMPLES = 3 };

/* Each .npy, .npz or .wav file in the folder or below it is one sample, in order of their paths.
 * Fails, naming the file, on one that does not fit the function or holds a NaN. */
SampleList calibration_read(Context *context, const Function *function, const char *folder);

#endif
