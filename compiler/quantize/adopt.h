/* Models that another tool has quantized. Their operators arrive as float arithmetic between a
 * dequantize and a quantize, and this finds the integers again: see adopt.c. */
#ifndef INGOT_QUANTIZE_ADOPT_H
#define INGOT_QUANTIZE_ADOPT_H

#include "quantize/quantize.h"

/* Takes a pure, simplified program and leaves it so. With `is_integer_only` no float stands between
 * two layers. It warns of each kind of quantized layer that it leaves in float. Gives whether the
 * model rounds anything to a grid at run time. Under QUANTIZE_INT4_DYNAMIC, 4-bit weights
 * get integer sums. */
bool adopt(Program *program, bool is_integer_only, const QuantizeOptions *options);

#endif
