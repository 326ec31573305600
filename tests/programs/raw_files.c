/* Runs any model once, in buffers of the exact size. The file "in" holds a header for each input
 * and output, and then the inputs. The outputs go to "out". The status is 3 if the CPU will not do.
 */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_TENSORS = 16 };

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES];
static INGOT_ALIGNED unsigned char weights[MODEL_WEIGHTS_BYTES];
static IngotTensor tensors[MOST_TENSORS];
static struct {
    int64_t count, shape[15];
} headers[MOST_TENSORS];

static void load_weights(IngotContext *context)
{
    FILE *file = fopen("model.weights", "rb");
    if (file) {
        context->weights = weights;
        context->weights_bytes = fread(weights, 1, sizeof weights, file);
        fclose(file);
    }
}

int main(void)
{
    if (!model_cpu_supported())
        return 3;
    const IngotModel model = MODEL_MODEL;
    const IngotEntryInfo *entry = ingot_entry(model.descriptor(), 0);
    int count = entry->input_count + entry->output_count;
    size_t bytes[MOST_TENSORS] = {0};
    FILE *in = fopen("in", "rb");
    FILE *out = fopen("out", "wb");
    if (!in || !out || fread(headers, sizeof *headers * (size_t)count, 1, in) != 1)
        abort();
    for (int i = 0; i < count; i++) {
        const IngotTensorInfo *info = ingot_tensor(model.descriptor(), entry, i);
        bytes[i] = (size_t)headers[i].count * (size_t)info->element_bytes;
        tensors[i] = (IngotTensor){malloc(bytes[i]), headers[i].shape, (size_t)headers[i].count};
        if (i < entry->input_count && fread(tensors[i].data, bytes[i], 1, in) != 1)
            abort();
    }

    IngotContext context;
    model_init(&context, arena, sizeof arena);
    load_weights(&context);
    IngotStatus status = model.call(&context, 0, tensors);
    puts(model.error_text(&context));
    for (int i = entry->input_count; i < count; i++)
        fwrite(tensors[i].data, bytes[i], 1, out);
    return (fclose(in) | fclose(out) | status) != 0;
}
