/* Signals of any length as arrays: what users keep in files for a streamed model. */
#ifndef INGOT_STREAM_SIGNAL_ARRAYS_H
#define INGOT_STREAM_SIGNAL_ARRAYS_H

#include "quantize/quantize.h"
#include "stream/stream.h"

/* The function's inputs alone, with each streamed axis of any length, to read files for. */
const Function *signal_signature(Program *program, const Function *function,
                                 const StreamOptions *options);

/* The steps [begin, begin + length) along an axis, with zeros where the array has none. */
Array array_steps(Context *context, const Array *array, int axis, int64_t begin, int64_t length);

/* At least one array, all alike except along `axis`. */
Array arrays_joined(Context *context, int count, const Array *arrays, int axis);

/* Cuts the signals for a window into as many windows as cover them. Those for a sequence stay. */
SampleList samples_in_windows(Program *program, const Function *whole, const StreamOptions *options,
                              SampleList signals);

#endif
