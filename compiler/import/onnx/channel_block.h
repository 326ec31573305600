/* At its highest level ONNX Runtime's optimizer puts channels in blocks, whose size suits the CPU
 * that it runs on, and does not write that size into the file. */
#ifndef INGOT_IMPORT_ONNX_CHANNEL_BLOCK_H
#define INGOT_IMPORT_ONNX_CHANNEL_BLOCK_H

#include "import/import.h"
#include "import/onnx/file.h"

#define ONNX_BLOCKED_DOMAIN "com.microsoft.nchwc"

/* The size that the file's padding proves, or else the user's, or else 0. Fails if they differ. */
int64_t onnx_channel_block(Context *context, const Onnx__Model *model, ImportOptions options);

#endif
