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
} Convolution;

/* Only float32, or bytes by i8 into i32; not both strided and dilated, and padded with zeros if at
 * all. */
bool convolution_match(Context *context, const Node *node, Convolution *c);

#endif
