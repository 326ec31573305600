/* Turns one float contraction into i8 by i8 with i32 sums, on calibrated grids. */
#include "quantize/quantizer.h"

#include "ir/padding.h"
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

static IntegerOperand operand_of(Builder *b, Form form, const Map *map)
{
    return (IntegerOperand){form.integers, *map, ir_integer(b, DTYPE_I32, form.grid.zero)};
}

/* The constant that the zero points add is noted apart, so that a bias can join it. */
static Value *sum_integers(Quantizer *q, Builder *b, const Node *node, IntegerOperand x,
                           IntegerOperand y, Value *scale)
{
    Note *note = note_of(q, node->results[0]);
    Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
    Value *sums = ir_integer_contract(b, DTYPE_I32, node->results[0]->shape, summed, x, y, NULL);
    Value *offset = ir_integer(b, DTYPE_I32, 0);
    note->sums = value_is_element(sums, ELEMENT_ADD) ? split_constant(b, sums, &offset) : NULL;
    note->sums = note->sums ? note->sums : sums;
    note->zero = ir_unary(b, ELEMENT_NEG, offset);
    note->scale = scale;
    return ir_mul(b, ir_cast(b, sums, DTYPE_F32), scale);
}

/* As in attention. With an FPU that is fast, floats are the better choice. */
static Value *multiply_activations(Quantizer *q, Builder *b, const Node *node)
{
    Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
    double bound =
        (double)size_range(shape_count(b->context, &summed)).high * UINT8_MAX * UINT8_MAX;
    for (int i = 0; i < 2; i++) {
        const Note *note = note_of(q, node->operands[i]);
        if (!note->is_integral || !statistics_are_finite(note->statistics) ||
            statistics_are_constant(note->statistics))
            return NULL;
    }
    if (bound > INT32_MAX)
        return NULL;
    Form x = form_of(q, node->operands[0], FORM_BYTES),
         y = form_of(q, node->operands[1], FORM_BYTES);
    note_of(q, node->results[0])->sum_bound = bound;
    return sum_integers(q, b, node, operand_of(b, x, node->attributes.maps[0]),
                        operand_of(b, y, node->attributes.maps[1]),
                        ir_number(b, DTYPE_F32, x.grid.scale * y.grid.scale));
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
    Note *note = note_of(q, node->results[0]);
    WeightLayout layout;
    if (node->op != OP_CONTRACT || !note->statistics)
        return NULL;
    if (side < 0 && q->options->is_integer_only)
        return multiply_activations(q, b, node);
    Value *x = node->operands[!side];
    if (!has_integer_weights(b, node, side, &layout) || !note_of(q, x)->statistics)
        return NULL;
    check_statistics(b, note_of(q, x)->statistics);

    Form input = form_of(q, x, FORM_BYTES);
    RowForm form = row_form_of(node, side, &layout, !q->options->is_integer_only);
    IntegerWeights weights = quantize_weights(q, b, node->operands[side], &layout, NULL, form);
    Value *scales =
        per_channel(b, ir_constant(b, weights.scales), &layout, node->results[0]->shape.rank);
    note->sum_bound = (double)weights.largest_magnitude * UINT8_MAX;
    return sum_integers(q, b, node, operand_of(b, input, node->attributes.maps[!side]),
                        (IntegerOperand){ir_constant(b, weights.integers), layout.map, NULL},
                        ir_binary_number(b, ELEMENT_MUL, scales, input.grid.scale));
}
