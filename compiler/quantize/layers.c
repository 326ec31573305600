/* Turns one float contraction into i8 by i8 with i32 sums: on a calibrated grid, or on the one
 * that the model brought along. */
#include "quantize/quantizer.h"

#include "ir/padding.h"
#include "ir/value_facts.h"

#include <float.h>
#include <math.h>

int weight_side(const Node *node)
{
    if (node->op != OP_CONTRACT || node->operands[0]->dtype != DTYPE_F32 ||
        node->operands[1]->dtype != DTYPE_F32 || node->results[0]->dtype != DTYPE_F32 ||
        !value_array(node->operands[0]) == !value_array(node->operands[1]))
        return -1;
    return value_array(node->operands[1]) != NULL;
}

bool has_integer_weights(Builder *b, const Node *node, int side, WeightLayout *layout)
{
    return side >= 0 && integer_layout_of(b->context, node, side, layout) &&
           array_is_within(value_array(node->operands[side]), FLT_MAX);
}

/* Padding is made part of the operand, since it is `zero` and not 0. NULL if that cannot be done.
 * A short window is better off skipping it, and can if x is made unsigned, which changes `zero`. */
static Value *integer_sums(Builder *b, const Node *node, int side, const WeightLayout *layout,
                           Value *weights, Value *x, int *zero)
{
    Map map = *node->attributes.maps[!side];
    if (side == 1 && sums_short_window(node) && *zero == INT8_MIN) {
        x = ir_cast(b, ir_binary_number(b, ELEMENT_XOR, x, INT8_MIN), DTYPE_U8);
        *zero = 0;
    } else {
        x = pad_for_map(b, x, &map, scalar_from_int(DTYPE_I8, *zero));
    }
    return x ? contract_again(b, node, DTYPE_I32, 1, weights, &layout->map, x, &map) : NULL;
}

/* From the sums of rows and the scales of the weights, fills in what the integer sums stand for. */
static Value *scale_sums(Builder *b, Note *note, const WeightLayout *layout, Value *totals,
                         Value *scales, Grid grid)
{
    int rank = note->sums->shape.rank;
    note->zero = ir_binary_number(b, ELEMENT_MUL, per_channel(b, totals, layout, rank), grid.zero);
    note->scale =
        ir_binary_number(b, ELEMENT_MUL, per_channel(b, scales, layout, rank), grid.scale);
    return ir_mul(
        b, ir_cast(b, ir_add(b, note->sums, ir_unary(b, ELEMENT_NEG, note->zero)), DTYPE_F32),
        note->scale);
}

static void check_statistics(Builder *b, const Statistics *statistics)
{
    if (!statistics_are_finite(statistics))
        fail(b->context, "this layer's input holds NaN or infinity during calibration. "
                         "Check the samples, or leave the layer out with --keep-float");
    if (statistics_are_constant(statistics))
        fail(b->context,
             "this layer's input is one constant in every calibration sample, so it has "
             "no range. Use real samples, or leave the layer out with --keep-float");
}

Value *quantize_static(Quantizer *q, Builder *b, const Node *node)
{
    int side = weight_side(node);
    WeightLayout layout;
    if (!has_integer_weights(b, node, side, &layout))
        return NULL;
    Value *x = node->operands[!side];
    Map trial = *node->attributes.maps[!side];
    if (!note_of(q, x)->statistics || !note_of(q, node->results[0])->statistics ||
        !pad_for_map(b, x, &trial, (Scalar){0}))
        return NULL;
    check_statistics(b, note_of(q, x)->statistics);

    const Note *input = quantize_activation(q, x);
    IntegerWeights weights = quantize_weights(q, b, node->operands[side], &layout, NULL);
    Note *note = note_of(q, node->results[0]);
    Grid grid = input->grid;
    note->sums = integer_sums(b, node, side, &layout, ir_constant(b, weights.integers),
                              input->quantized, &grid.zero);
    return scale_sums(b, note, &layout, ir_constant(b, weights.totals),
                      ir_constant(b, weights.scales), grid);
}

/* (cast(integers) - zero) * scale, as a `dequantize` operator leaves it. */
typedef struct {
    Value *integers, *scale;
    int zero;
} Dequantized;

static bool read_dequantized(Builder *b, Value *value, Dequantized *parts)
{
    *parts = (Dequantized){.scale = ir_number(b, DTYPE_F32, 1)};
    Value *x =
        value_is_element(value, ELEMENT_MUL) ? split_constant(b, value, &parts->scale) : value;
    if (x && value_is_element(x, ELEMENT_SUB) && value_is(x->node->operands[1], OP_FILL)) {
        double zero = x->node->operands[1]->node->attributes.scalar.real;
        if (!(fabs(zero) <= UINT8_MAX) || zero != rint(zero))
            return false;
        parts->zero = (int)zero;
        x = x->node->operands[0];
    }
    if (!x || !value_is_element(x, ELEMENT_CAST))
        return false;
    parts->integers = x = x->node->operands[0];
    if (x->dtype == DTYPE_U8) {
        parts->integers = ir_cast(b, ir_binary_number(b, ELEMENT_XOR, x, -INT8_MIN), DTYPE_I8);
        parts->zero += INT8_MIN;
    }
    return parts->integers->dtype == DTYPE_I8 && parts->zero >= INT8_MIN && parts->zero <= INT8_MAX;
}

static bool casts_bytes(const Value *value, int depth)
{
    if (value_is_element(value, ELEMENT_CAST))
        return dtype_bytes(value->node->operands[0]->dtype) == 1;
    return depth && value_is(value, OP_ELEMENTWISE) &&
           casts_bytes(value->node->operands[0], depth - 1);
}

Value *adopt_quantized(Builder *b, const Node *node)
{
    Dequantized parts[2];
    if (node->op != OP_CONTRACT || node->results[0]->dtype != DTYPE_F32 ||
        !casts_bytes(node->operands[0], 2) || !casts_bytes(node->operands[1], 2) ||
        !read_dequantized(b, node->operands[0], &parts[0]) ||
        !read_dequantized(b, node->operands[1], &parts[1]))
        return NULL;
    int side = value_array(parts[1].integers) != NULL;
    const Dequantized *weights = &parts[side], *x = &parts[!side];
    WeightLayout layout;
    if (!value_array(weights->integers) || weights->zero || !value_is(x->scale, OP_FILL) ||
        !integer_layout_of(b->context, node, side, &layout))
        return NULL;

    Map broadcast = ir_broadcast_map(b, &weights->scale->shape, &weights->integers->shape);
    Map channel = map_at(&broadcast, layout.source.index);
    if (map_slots(&channel) >> layout.channel_rank)
        return NULL;
    Constant *integers = pack_constant(b, ir_map_or(b, weights->integers, layout.shape,
                                                    &layout.source, ir_integer(b, DTYPE_I8, 0)));
    Grid grid = {(float)x->scale->node->attributes.scalar.real, x->zero};
    Note note = {.sums = integer_sums(b, node, side, &layout, ir_constant(b, integers), x->integers,
                                      &grid.zero)};
    if (!note.sums)
        return NULL;
    Value *totals =
        ir_constant(b, plain_constant(b, sum_rows(b, ir_constant(b, integers), &layout)));
    return scale_sums(b, &note, &layout, totals, ir_map(b, weights->scale, totals->shape, &channel),
                      grid);
}
