/* The messages and the tensors of an ONNX file. Everything lives in the context. */
#ifndef INGOT_IMPORT_ONNX_FILE_H
#define INGOT_IMPORT_ONNX_FILE_H

#include "ir/dtype.h"
#include "schema.pb-c.h"

const Onnx__Model *onnx_read_model(Context *context, const char *path);
const Onnx__Graph *onnx_read_graph(Context *context, ProtobufCBinaryData bytes);

/* External data is looked for in the folder of `model_path`, and nowhere else. */
Array onnx_read_tensor(Context *context, const Onnx__Tensor *tensor, const char *model_path);

#endif
