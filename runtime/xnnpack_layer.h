/* How a library that was compiled with --kernels xnnpack describes a layer to xnnpack.c. */
#ifndef INGOT_XNNPACK_LAYER_H
#define INGOT_XNNPACK_LAYER_H

#include <stdint.h>

/* In the weights it is followed by a bias for each output channel, and then by the filters as
 * [output, height, width, input in its group]. Pairs are (height, width). */
typedef struct IngotXnnpackLayer {
    uint32_t number; /* among the library's layers, from 0 */
    uint32_t is_fully_connected;
    uint32_t inputs, outputs, groups;
    uint32_t taps[2], stride[2], dilation[2], before[2], after[2];
    float lowest, highest;
} IngotXnnpackLayer;

#endif
