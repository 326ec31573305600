/* Under --quantize int4-dynamic, 4-bit weights that another tool rounded keep their integers,
 * scales and zero points, and meet an input that is rounded in blocks. */
#include "quantize/adopt/adopter.h"

#include "ir/evaluate.h"
#include "quantize/block_rows.h"
#include "quantize/quantizer.h"
#include "quantize/round_blocks.h"

#include <math.h>

/* What the weights have at each block's first term. False if it changes within a block. */
static bool for_each_block(Builder *b, const BlockView *view, Spread *spread)
{
    int last = view->shape.rank - 1;
    Size length = view->shape.dims[last], term = size_index(last, length);
    Size blocks = view->shape.dims[last - 1], block = size_index(last - 1, blocks);
    spread->map = map_at(&spread->map, view->source.index);
    for (Size *index = spread->map.index; index < spread->map.index + spread->map.rank; index++) {
        Size first = size_substitute(*index, term, ir_size(b, 0));
        for (int64_t k = 0; *index != first && k < blocks->value; k++) {
            Size at = blocks->value > 1 ? size_substitute(*index, block, ir_size(b, k)) : *index;
            for (int64_t i = 1; i < length->value; i++)
                if (size_substitute(at, term, ir_size(b, i)) !=
                    size_substitute(at, term, ir_size(b, 0)))
                    return false;
        }
        *index = first;
    }
    return true;
}

/* Its own numbers stay as few as they are, since a block of the file's may be several of ours. */
static Value *spread_over(Builder *b, const Spread *spread, Value *numbers, const BlockView *view)
{
    Shape shape = view->shape;
    shape.dims[shape.rank - 1] = ir_size(b, 1);
    return ir_map(b, numbers, shape, &spread->map);
}

static Value *folded(Builder *b, Value *numbers)
{
    return ir_constant(b, plain_constant(b, numbers));
}

static void join_halves(const Array *integers, void *data)
{
    const Array *bytes = data;
    int64_t half = bytes->dims[bytes->rank - 1];
    const uint8_t *from = integers->data;
    for (uint8_t *to = bytes->data, *end = to + array_count(bytes); to < end; from += 2 * half)
        for (int64_t i = 0; i < half; i++)
            *to++ = (uint8_t)((from[i] & NIBBLE_MASK) | from[half + i] << NIBBLE_BITS);
}

static Value *packed(Builder *b, Value *integers, double least, const BlockView *view)
{
    int64_t length = view->shape.dims[view->shape.rank - 1]->value;
    Constant *bytes = blocks_constant(b->context, DTYPE_U8, &view->shape, length / 2);
    Value *raised = ir_cast(b, ir_binary_number(b, ELEMENT_SUB, integers, least), DTYPE_U8);
    if (!evaluate_briefly(seen_in_blocks(b, raised, view), join_halves, &bytes->array))
        fail(b->context, "out of memory while quantizing weights");
    return ir_constant(b, bytes);
}

/* The zero points of integers that start from `least`. An offset is a fraction of one, unless a
 * scale is 0: then this gives NULL. */
static Value *zeros_of(Builder *b, const Linear *weights, double least, const BlockView *view)
{
    const Term *term = weights->terms;
    Value *zeros = ir_binary_number(b, ELEMENT_SUB, term->zero.source, least);
    Limits limits = limits_of(zeros);
    if (spread_is(&weights->offset, 0))
        return limits.low == limits.high
                   ? ir_number(b, DTYPE_F32, limits.low)
                   : spread_over(b, &term->zero, narrow_zero(b, zeros, DTYPE_F32), view);
    Spread steps;
    if (limits.low != limits.high ||
        !spread_combine(b, ELEMENT_DIV, &weights->offset, &term->scale, &view->shape, &steps))
        return NULL;
    zeros = folded(b, ir_sub(b, ir_number(b, DTYPE_F32, limits.low), steps.source));
    limits = limits_of(zeros);
    return isfinite(limits.high - limits.low) ? spread_over(b, &steps, zeros, view) : NULL;
}

Value *adopt_blocks(Adopter *a, Builder *b, const Node *node, int side)
{
    bool is_wanted = a->options->mode == QUANTIZE_INT4_DYNAMIC;
    for (int i = 0; i < a->options->pattern_count; i++)
        is_wanted &= !pattern_covers(b->context, a->options->keep_float[i], node->location);
    const Linear *found = linear_of(a, node->operands[side]);
    if (!is_wanted || node->results[0]->dtype != DTYPE_F32 || !is_fixed(a, node->operands[side]) ||
        is_fixed(a, node->operands[!side]) || node->attributes.maps[side]->condition ||
        !suits_blocks(node, side) || !fits_nibbles(found->terms[0].integers))
        return NULL;
    for (int64_t length = BLOCK_LENGTH; length >= BLOCK_LENGTH / 2; length /= 2) {
        BlockView columns = block_view(b, node, side, length);
        Linear weights = *found;
        Term *term = weights.terms;
        if (!shape_is_static(&columns.shape) || !for_each_block(b, &columns, &term->scale) ||
            !for_each_block(b, &columns, &term->zero) ||
            !for_each_block(b, &columns, &weights.offset))
            continue;
        double least = limits_of(term->integers).low;
        Value *zeros = zeros_of(b, &weights, least, &columns);
        if (!zeros)
            return NULL;
        BlockView view = block_view(b, node, !side, length);
        BlockOperand rows = round_input(b, seen_in_blocks(b, node->operands[!side], &view), &view);
        Value *scales = spread_over(b, &term->scale, folded(b, term->scale.source), &columns);
        return ir_block_contract(
            b, node->results[0]->shape, rows,
            (BlockOperand){packed(b, term->integers, least, &columns), scales, zeros, columns.map});
    }
    return NULL;
}
