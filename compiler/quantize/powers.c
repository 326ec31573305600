/* How large each term of a dynamic layer's input tends to be, as a mean square: measured on the
 * samples, or else guessed from the gains of a norm before it. */
#include "quantize/quantizer.h"

#include "quantize/block_rows.h"
#include "quantize/round_blocks.h"

#include <float.h>
#include <math.h>

/* Whether it is a tensor times one number for each row, as a norm leaves it. */
static bool is_normalized(const Value *value, uint32_t axes)
{
    if (!value_is_element(value, ELEMENT_MUL) && !value_is_element(value, ELEMENT_DIV))
        return false;
    for (int i = 0; i < 2; i++) {
        const Value *scale = value->node->operands[i];
        if (value_is(scale, OP_MAP) && !value_array(scale->node->operands[0]) &&
            !(map_slots(scale->node->attributes.maps[0]) & axes))
            return true;
    }
    return false;
}

Value *powers_of_norm(Builder *b, const Value *x, uint32_t axes)
{
    Value *gain, *shift = ir_number(b, DTYPE_F32, 0);
    if (value_is_element(x, ELEMENT_ADD))
        x = split_constant(b, x, &shift);
    x = x && value_is_element(x, ELEMENT_MUL) ? split_constant(b, x, &gain) : NULL;
    if (!x || !is_normalized(x, axes))
        return NULL;
    Value *powers = ir_add(b, ir_mul(b, gain, gain), ir_mul(b, shift, shift));
    for (int axis = 0; axis < powers->shape.rank; axis++)
        if (!(axes >> axis & 1) && !size_is(powers->shape.dims[axis], 1))
            return NULL;
    return powers;
}

/* Each row counts alike, or the few with huge values would decide. */
static Value *shares_of_rows(Builder *b, const Node *node, int side)
{
    BlockView view = block_view(b, node, !side, BLOCK_LENGTH);
    Value *rows = seen_in_blocks(b, node->operands[!side], &view);
    Value *squares = ir_mul(b, rows, rows);
    uint32_t outer = (1U << view.map.rank) - 1;
    Value *totals = ir_reduce(b, ELEMENT_ADD, squares, 3U << view.map.rank);
    Value *shares = ir_div(b, squares, ir_binary_number(b, ELEMENT_MAX, totals, FLT_MIN));
    return outer ? ir_reduce(b, ELEMENT_ADD, shares, outer) : shares;
}

static void add_shares(const Value *value, const Array *array, void *layers)
{
    float *powers = table_get_pointer(layers, value);
    for (int64_t i = 0, count = array_count(array); i < count; i++)
        powers[i] += ((const float *)array->data)[i];
}

void measure_powers(Quantizer *q)
{
    Context *context = q->program->context;
    Table *layers = table_new(context);
    ValueList watched = {0};
    for (int i = 0; i < q->nodes.count; i++) {
        Node *node = q->nodes.items[i];
        int side = weight_side(node);
        if (side < 0 || !suits_blocks(node, side))
            continue;
        Builder b = builder_before(q->program, node);
        Value *shares = shares_of_rows(&b, node, side);
        float *powers = NEW_ARRAY(context, float, shape_count(context, &shares->shape)->value);
        table_set_pointer(layers, shares, note_of(q, node->results[0])->powers = powers);
        PUSH(context, watched, shares);
    }
    bool *is_watched = NEW_ARRAY(context, bool, q->program->value_count);
    for (int i = 0; i < watched.count; i++)
        is_watched[watched.items[i]->id] = true;
    if (watched.count)
        q->options->run_samples(q->options->runner_options, q->program,
                                &(Watch){q->options->samples, is_watched, add_shares, layers});
}

static float mean_root(const float *powers, int64_t count)
{
    double total = 0;
    for (int64_t i = 0; powers && i < count; i++)
        total += sqrtf(powers[i]);
    return (float)(total / (double)count);
}

static const float *guessed_powers(Builder *b, const Node *node, int side, const BlockView *view)
{
    const Value *x = node->operands[!side];
    Value *powers = powers_of_norm(b, x, row_axes_of(node, side));
    if (!powers)
        return NULL;
    BlockView row = *view;
    for (int axis = 0; axis < view->map.rank; axis++)
        row.shape.dims[axis] = ir_size(b, 1);
    Map broadcast = ir_broadcast_map(b, &powers->shape, &x->shape);
    row.source = map_compose(&broadcast, &view->source);
    return plain_constant(b, seen_in_blocks(b, powers, &row))->array.data;
}

/* They are whole powers of the fourth root of 2, since the last bits of a measurement depend on the
 * CPU that ran the samples, and the library should not. */
float *input_sizes(Quantizer *q, Builder *b, const Node *node, int side, int64_t count)
{
    const float least = 0.1F; /* a term that the samples never showed may yet matter */
    const float *powers = note_of(q, node->results[0])->powers;
    if (!isnormal(mean_root(powers, count))) {
        BlockView view = block_view(b, node, !side, BLOCK_LENGTH);
        powers = guessed_powers(b, node, side, &view);
    }
    float mean = mean_root(powers, count), *sizes = NEW_ARRAY(b->context, float, count);
    for (int64_t i = 0; i < count; i++)
        sizes[i] =
            isnormal(mean) ? exp2f(rintf(4 * log2f(fmaxf(sqrtf(powers[i]) / mean, least))) / 4) : 1;
    return sizes;
}
