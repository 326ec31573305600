/* Recognises a dense convolution with constant weights among contractions. */
#ifndef INGOT_RESTRUCTURE_CONVOLUTION_H
#define INGOT_RESTRUCTURE_CONVOLUTION_H

#include "ir/map.h"

enum { MAX_SPATIAL = 2 };

typedef struct {
    int rank; /* spatial axes */
    Value *x;
    Shape input;          /* x as [n, in, spatial...], whatever the order of its own axes */
    Map view;             /* from there to x */
    const Array *weights; /* [out, in, taps...] */
    Shape result;         /* [n, out, spatial...] */
    int64_t stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
    Size start[MAX_SPATIAL]; /* the input under the first tap of the first result */
    /* Each channel of the input counts as so many, which take its elements along an axis in turns.
     */
    int64_t phases[MAX_SPATIAL];
} Convolution;

/* Only float32, or bytes by i8 into i32; not both strided and dilated, and padded with zeros if at
 * all. */
bool convolution_match(Context *context, const Node *node, Convolution *c);

/* The same convolution without strides: each phase of the input becomes a channel, and the filter
 * gets zeros to fill its phases. Only for float32. */
Convolution convolution_of_phases(Context *context, const Convolution *c);

#endif
