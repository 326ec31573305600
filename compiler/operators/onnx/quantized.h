/* What ONNX's quantized operators and ONNX Runtime's share. */
#ifndef INGOT_OPERATORS_ONNX_QUANTIZED_H
#define INGOT_OPERATORS_ONNX_QUANTIZED_H

#include "operators/grids.h"
#include "operators/onnx/onnx.h"

/* A scale or a zero point, shaped to broadcast against x. It is for the whole of x, for each place
 * on an axis, or unless `block` is 0 for each so many places. NULL gives NULL. */
Value *onnx_spread(Builder *b, Value *parameter, const Value *x, int64_t axis, int64_t block);
/* Input `integers` as reals, with its scale and zero point at those positions. */
Value *onnx_dequantize(Call *call, int integers, int scale, int zero, int64_t axis);
/* The same for three inputs in a row. */
Value *onnx_dequantize_at(Call *call, int first, int64_t axis);
/* The scale is input `first`, and the zero point follows. Without one the result is `absent`. */
Value *onnx_quantize_at(Call *call, Value *x, int first, int64_t axis, DType absent);
/* Around an operator that has `channels_last`. */
Value *onnx_channels_first(Call *call, Value *x);
Value *onnx_channels_as_given(Call *call, Value *y);

#endif
