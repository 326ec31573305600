/* Turns one float contraction into i8 by i8 on a grid that is found at run time for each row of its
 * input. A row is whatever the sum runs over. It serves where blocks do not. */
#include "quantize/quantizer.h"

#include "quantize/block_rows.h"
#include "quantize/round_blocks.h"

#include <math.h>

/* A trained norm often gives a few channels many times the gain of the others, and those would
 * take up the grid. This gives the factors, at most 1, that move half of their excess (in the
 * logarithm) into the weights. NULL if x is not such a norm's result. */
static Constant *balance_of(Builder *b, const Value *x, uint32_t axes)
{
    const double worthwhile_factor = 0.7;
    Value *power = powers_of_norm(b, x, axes);
    if (!power)
        return NULL;
    Constant *balance = plain_constant(b, ir_unary(b, ELEMENT_SQRT, power));
    balance->array.data =
        duplicate(b->context, balance->array.data, array_bytes(&balance->array), 1);
    float *factors = balance->array.data;
    int64_t count = array_count(&balance->array);
    double mean = 0, least = 1;
    for (int64_t i = 0; i < count; i++)
        mean += factors[i] / (double)count;
    for (int64_t i = 0; i < count; i++) {
        factors[i] = factors[i] > mean ? (float)sqrt(mean / factors[i]) : 1;
        least = fmin(least, factors[i]);
    }
    return least < worthwhile_factor ? balance : NULL;
}

/* How many terms to mix, so that an outlier does not take up the grid. */
static int mixed_length_of(const Quantizer *q, const Node *node, int side, int64_t depth)
{
    enum { USUAL_LENGTH = 16, SHORTEST_LENGTH = 4 };
    if (depth <= SHORT_ROW || q->options->has_slow_floats || !suits_blocks(node, side))
        return 0;
    int64_t length = min_int(depth & -depth, USUAL_LENGTH);
    return length < SHORTEST_LENGTH ? 0 : (int)length;
}

/* The input as [..., depth], mixed, with the map that reads it. */
static Value *mixed_rows(Builder *b, const Node *node, int side, Value *x, int length, Map *read)
{
    const Attributes *a = &node->attributes;
    Shape summed = shape_of(a->size_count, a->sizes);
    BlockView view = block_view(b, node, !side, shape_count(b->context, &summed)->value);
    Size term = ir_size(b, 0);
    for (int i = 0; i < summed.rank; i++)
        term = size_add(size_mul(term, summed.dims[i]),
                        size_index(node->results[0]->shape.rank + i, summed.dims[i]));
    *read = view.map;
    read->index[read->rank++] = ir_size(b, 0);
    read->index[read->rank++] = term;
    return mixed(b, seen_in_blocks(b, x, &view), length);
}

/* The grid runs from the row's least value to its greatest, and has 0 on it. NaN or infinity in a
 * row reaches the result through the grid's step. */
Value *quantize_dynamic(Quantizer *q, Builder *b, const Node *node)
{
    enum { SHALLOWEST = 16 };       /* a shorter sum cannot repay finding the grid */
    enum { STEPS = UINT8_MAX - 2 }; /* with one to spare for rounding at each end */
    int side = weight_side(node);
    WeightLayout layout;
    Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
    if (!has_integer_weights(b, node, side, &layout) || !row_axes_of(node, side) ||
        shape_count(b->context, &summed)->value < SHALLOWEST)
        return NULL;
    Value *x = node->operands[!side];
    const Map *read = node->attributes.maps[!side];
    uint32_t axes = row_axes_of(node, side);

    Note *note = note_of(q, x);
    note->balance = note->balance ? note->balance : balance_of(b, x, axes);
    Divisor divisor = {.numbers = note->balance};
    if (note->balance) {
        Value *factors = ir_constant(b, note->balance);
        Map broadcast = ir_broadcast_map(b, &factors->shape, &x->shape);
        Map in_sum = map_compose(&broadcast, read);
        divisor.map = map_at(&in_sum, layout.point);
        x = ir_mul(b, x, factors);
    }
    Map flat;
    divisor.mixed_length = mixed_length_of(q, node, side, shape_count(b->context, &summed)->value);
    if (divisor.mixed_length) {
        x = mixed_rows(b, node, side, x, divisor.mixed_length, &flat);
        read = &flat;
        axes = 1U << (flat.rank - 1);
    }
    /* Mixing gains more than a step that suits 16-bit sums loses. */
    Node reader = *node;
    reader.attributes.maps[!side] = read;
    RowForm form = divisor.mixed_length ? row_form_of(&reader, side, &layout, true) : (RowForm){0};
    IntegerWeights weights = quantize_weights(q, b, node->operands[side], &layout, &divisor, form);

    Value *high = ir_binary_number(b, ELEMENT_MAX, ir_reduce(b, ELEMENT_MAX, x, axes), 1e-30);
    Value *low = ir_binary_number(b, ELEMENT_MIN, ir_reduce(b, ELEMENT_MIN, x, axes), 0);
    Value *span = ir_sub(b, high, low);
    Value *gain = ir_div(b, ir_number(b, DTYPE_F32, STEPS), span);
    Value *biased_zero = ir_sub(b, ir_number(b, DTYPE_F32, ROUNDING_BIAS - INT8_MAX),
                                ir_unary(b, ELEMENT_ROUND, ir_mul(b, low, gain)));
    Value *integers = low_byte_of(b, ir_add(b, ir_mul(b, x, gain), biased_zero));
    Value *sums = contract_again(b, node, DTYPE_I32, 1, ir_constant(b, weights.integers),
                                 &layout.map, integers, read);

    Shape shape = node->results[0]->shape;
    Map rows = *read;
    for (int axis = 0; axis < rows.rank; axis++)
        rows.index[axis] = axes >> axis & 1 ? ir_size(b, 0) : rows.index[axis];
    Value *zeros = ir_map(b, ir_cast(b, low_byte_of(b, biased_zero), DTYPE_I32), shape, &rows);
    Value *totals = per_channel(b, ir_constant(b, weights.totals), &layout, shape.rank);
    Value *y = ir_cast(b, ir_sub(b, sums, ir_mul(b, zeros, totals)), DTYPE_F32);
    Value *scales = ir_binary_number(b, ELEMENT_DIV, ir_constant(b, weights.scales), STEPS);
    y = ir_mul(b, y, per_channel(b, scales, &layout, shape.rank));
    return ir_mul(b, y, ir_map(b, span, shape, &rows));
}
