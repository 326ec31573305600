/* Runs layers through XNNPACK, for any library that was compiled with --kernels xnnpack. Compile it
 * once into your program, and link with -lXNNPACK.
 *
 * A layer's first run creates its operator, which packs the weights on the heap. The context keeps
 * those until ingot_release(). */
#include "ingot.h"
#include "xnnpack_layer.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <xnnpack.h>

/* XNNPACK has no version number, so flags that came at about the same time tell its three APIs
 * apart: that of Debian 12 (2022), of Debian 13 (2024), and of 2026. */
#if defined(XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC)
#define NO_CACHES NULL,
#define WORKSPACE(bytes) bytes
#elif defined(XNN_FLAG_KEEP_DIMS)
#define NO_CACHES NULL, NULL,
#define WORKSPACE(bytes) bytes, &(size_t){0}
#else
#define NO_CACHES
#endif

typedef struct {
    const IngotXnnpackLayer *layer;
    xnn_operator_t op;
} Prepared;

typedef struct {
    size_t count, staging_bytes;
    Prepared *layers;
    void *staging;
} Operators;

static void release(IngotContext *context)
{
    Operators *all = context->prepared;
    for (size_t i = 0; i < all->count; i++)
        if (all->layers[i].op)
            xnn_delete_operator(all->layers[i].op);
    free(all->layers);
    free(all->staging);
    free(all);
    context->prepared = NULL;
    context->release = NULL;
}

static Prepared *slot_of(IngotContext *context, size_t number)
{
    if (!context->prepared && xnn_initialize(NULL) == xnn_status_success)
        context->prepared = calloc(1, sizeof(Operators));
    Operators *all = context->prepared;
    if (!all)
        return NULL;
    context->release = release;
    if (number >= all->count) {
        Prepared *more = realloc(all->layers, (number + 1) * sizeof *more);
        if (!more)
            return NULL;
        memset(more + all->count, 0, (number + 1 - all->count) * sizeof *more);
        all->layers = more;
        all->count = number + 1;
    }
    return &all->layers[number];
}

static enum xnn_status create(const IngotXnnpackLayer *l, xnn_operator_t *op)
{
    const float *bias = (const float *)(l + 1), *filters = bias + l->outputs;
    if (l->is_fully_connected)
        return xnn_create_fully_connected_nc_f32(l->inputs, l->outputs, l->inputs, l->outputs,
                                                 filters, bias, l->lowest, l->highest, 0,
                                                 NO_CACHES op);
    return xnn_create_convolution2d_nhwc_f32(
        l->before[0], l->after[1], l->after[0], l->before[1], l->taps[0], l->taps[1], l->stride[0],
        l->stride[1], l->dilation[0], l->dilation[1], l->groups, l->inputs / l->groups,
        l->outputs / l->groups, l->inputs, l->outputs, filters, bias, l->lowest, l->highest, 0,
        NO_CACHES op);
}

/* Other weights in the context lie elsewhere, and are packed afresh. */
static xnn_operator_t operator_of(IngotContext *context, const IngotXnnpackLayer *layer)
{
    Prepared *slot = slot_of(context, layer->number);
    if (slot && slot->layer != layer) {
        if (slot->op)
            xnn_delete_operator(slot->op);
        slot->op = NULL;
        slot->layer = create(layer, &slot->op) == xnn_status_success ? layer : NULL;
    }
    return slot ? slot->op : NULL;
}

/* XNNPACK reads past the end of its input, so one that is not well inside the arena is copied. */
static const float *with_margin(IngotContext *context, const float *x, size_t bytes)
{
    Operators *all = context->prepared;
    size_t needed = bytes + XNN_EXTRA_BYTES, room = context->arenas[0].bytes;
    if (needed <= room && (uintptr_t)x - (uintptr_t)context->arenas[0].data <= room - needed)
        return x;
    if (needed > all->staging_bytes) {
        free(all->staging);
        all->staging = calloc(1, needed);
        all->staging_bytes = all->staging ? needed : 0;
    }
    return all->staging ? memcpy(all->staging, x, bytes) : NULL;
}

static size_t element_count(const IngotOperand *tensor)
{
    size_t count = 1;
    for (intptr_t axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->shape[axis];
    return count;
}

#ifdef WORKSPACE
/* Without a flag that asks for one, a convolution needs no workspace. */
static bool set_up(xnn_operator_t op, const IngotXnnpackLayer *layer, const IngotOperand *input,
                   const float *x, float *y)
{
    const int64_t *shape = input->shape;
    size_t workspace_bytes = 0;
    if (layer->is_fully_connected)
        return !xnn_reshape_fully_connected_nc_f32(op, element_count(input) / layer->inputs,
                                                   NULL) &&
               !xnn_setup_fully_connected_nc_f32(op, x, y);
    return !xnn_reshape_convolution2d_nhwc_f32(op, (size_t)shape[0], (size_t)shape[1],
                                               (size_t)shape[2], WORKSPACE(&workspace_bytes), NULL,
                                               NULL, NULL) &&
           !workspace_bytes && !xnn_setup_convolution2d_nhwc_f32(op, NULL, x, y);
}
#else
static bool set_up(xnn_operator_t op, const IngotXnnpackLayer *layer, const IngotOperand *input,
                   const float *x, float *y)
{
    const int64_t *shape = input->shape;
    if (layer->is_fully_connected)
        return !xnn_setup_fully_connected_nc_f32(op, element_count(input) / layer->inputs, x, y,
                                                 NULL);
    return !xnn_setup_convolution2d_nhwc_f32(op, (size_t)shape[0], (size_t)shape[1],
                                             (size_t)shape[2], x, y, NULL);
}
#endif

IngotCustomOperator ingot_v1_xnnpack;

/* `inputs` are the activations, channels last, and the layer. */
int32_t ingot_v1_xnnpack(void *context, const IngotOperand *inputs, size_t input_count,
                         const IngotOperand *outputs, size_t output_count)
{
    if (input_count != 2 || output_count != 1)
        return 1;
    if (!element_count(outputs))
        return 0;
    const IngotXnnpackLayer *layer = inputs[1].data;
    size_t count = element_count(inputs);
    xnn_operator_t op = operator_of(context, layer);
    const float *x = op ? with_margin(context, inputs->data, count * sizeof *x) : NULL;
    return !x || !set_up(op, layer, inputs, x, outputs->data) || xnn_run_operator(op, NULL);
}
