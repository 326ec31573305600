/* ONNX's numbers for element types and opsets. */
#ifndef INGOT_OPERATORS_ONNX_TYPES_H
#define INGOT_OPERATORS_ONNX_TYPES_H

#include "ir/dtype.h"

enum { ONNX_OLDEST_OPSET = 7, ONNX_NEWEST_OPSET = 27 };
enum { ONNX_FLOAT16 = 10, ONNX_BFLOAT16 = 16 };

/* Fails on a type that Ingot does not have. */
DType onnx_dtype(Context *context, int64_t number);
/* Integers of under eight bits, which only weights and quantized tensors inside a graph may be. */
typedef struct OnnxSmallType {
    int bits; /* 0 for any other type */
    DType held_in;
} OnnxSmallType;

OnnxSmallType onnx_small_type(int64_t number);
/* The type that a tensor has between operators: float32 for the 16-bit floats. */
DType onnx_widened(DType dtype);

#endif
