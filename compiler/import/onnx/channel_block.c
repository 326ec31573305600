/* Channels are padded to whole blocks of 8 or 16. A count that 16 does not divide proves 8, and
 * padding of 8 or more proves 16. */
#include "import/onnx/channel_block.h"

#include "support/table.h"

#include <string.h>

enum { NARROW = 8, WIDE = 16 };

static int64_t proved_block(Context *context, const Onnx__Graph *graph)
{
    Table *weights = table_new(context), *filters = table_new(context);
    for (size_t i = 0; i < graph->n_initializers; i++)
        table_set_string(weights, graph->initializers[i]->name, graph->initializers[i]);
    for (size_t i = 0; i < graph->n_nodes; i++) {
        const Onnx__Node *node = graph->nodes[i];
        if (strcmp(node->domain, ONNX_BLOCKED_DOMAIN) != 0 || !node->n_inputs || !node->n_outputs)
            continue;
        bool is_convolution = !strcmp(node->operation, "Conv") && node->n_inputs > 1;
        const Onnx__Tensor *filter = is_convolution ? table_get_string(weights, node->inputs[1])
                                                    : table_get_string(filters, node->inputs[0]);
        if (!filter || !filter->n_dims)
            continue;
        table_set_string(filters, node->outputs[0], filter);
        if (filter->dims[0] % WIDE)
            return NARROW;
        for (size_t k = 0; k < node->n_attributes; k++)
            if (!strcmp(node->attributes[k]->name, "channels") && filter->dims[0] > 0 &&
                node->attributes[k]->integer <= filter->dims[0] - NARROW)
                return WIDE;
    }
    return 0;
}

int64_t onnx_channel_block(Context *context, const Onnx__Model *model, ImportOptions options)
{
    int64_t proved = proved_block(context, model->graph), given = options.channel_block;
    if (given && given != NARROW && given != WIDE)
        fail(context, "--channel-block must be %d or %d", NARROW, WIDE);
    if (given && proved && given != proved)
        fail(context, "--channel-block is %lld, but this file has blocks of %lld", (long long)given,
             (long long)proved);
    return proved ? proved : given;
}
