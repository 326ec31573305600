/* ONNX's numbers for element types. */
#ifndef INGOT_OPERATORS_ONNX_TYPES_H
#define INGOT_OPERATORS_ONNX_TYPES_H

#include "ir/dtype.h"

/* Fails on a type that Ingot does not have. */
DType onnx_dtype(Context *context, int64_t number);
/* The type that a tensor has between operators: float32 for the 16-bit floats. */
DType onnx_widened(DType dtype);

#endif
