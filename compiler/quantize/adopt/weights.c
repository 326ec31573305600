/* Keeps quantized weights narrow where floats meet them, in contractions and in tables. Integers
 * that span at most sixteen values are packed two to a byte, whatever type the file gave them. */
#include "quantize/adopt/adopter.h"

#include "ir/evaluate.h"
#include "quantize/blocks.h"
#include "quantize/quantizer.h"

#include <math.h>

enum { LOWEST_NIBBLE = -8, HIGHEST_NIBBLE = 7 };

bool fits_nibbles(const Value *integers)
{
    enum { FEWEST = 256 }; /* below this, unpacking takes more code than it saves */
    int64_t count = 1;
    for (int axis = 0; axis < integers->shape.rank; axis++)
        count *= integers->shape.dims[axis]->value;
    Limits limits = count < FEWEST ? (Limits){NAN, NAN} : limits_of(integers);
    return limits.high - limits.low <= HIGHEST_NIBBLE - LOWEST_NIBBLE;
}

/* Repacks a term whose last axis is the two of a pair. Its integers move to where a nibble has
 * them, and if they can, to where the zero point is 0. */
static void as_nibbles(Builder *b, Term *term)
{
    Limits limits = limits_of(term->integers), zeros = limits_of(term->zero.source);
    double shift = fmin(fmax(zeros.low, limits.high - HIGHEST_NIBBLE), limits.low - LOWEST_NIBBLE);
    DType dtype = term->integers->dtype;
    Value *moved = ir_sub(b, term->integers, ir_cast(b, ir_number(b, DTYPE_I32, shift), dtype));
    term->integers = unpack_nibbles(b, pack_nibbles(b, ir_cast(b, moved, DTYPE_I8)));
    term->zero.source = ir_binary_number(b, ELEMENT_SUB, term->zero.source, shift);
}

Value *narrow_zero(Builder *b, Value *zero, DType dtype)
{
    Limits limits = limits_of(zero);
    if (limits.low == limits.high)
        return ir_fill(b, dtype, zero->shape, scalar_from_double(dtype, limits.low));
    DType narrow = limits.low >= INT8_MIN && limits.high <= INT8_MAX ? DTYPE_I8
                   : limits.low >= 0 && limits.high <= UINT8_MAX     ? DTYPE_U8
                                                                     : DTYPE_I32;
    return ir_cast(b, ir_constant(b, pack_constant(b, ir_cast(b, zero, narrow))), dtype);
}

static Value *fixed_value(Builder *b, const Spread *spread, Shape shape)
{
    return ir_constant(b, plain_constant(b, spread_value(b, spread, shape)));
}

/* The first step along a summed axis at which the scale is another, or 0 if there is none. */
static int64_t block_along(Builder *b, const Node *node, const Map *scale, int axis)
{
    Size length = node->attributes.sizes[axis];
    Size slot = size_index(node->results[0]->shape.rank + axis, length);
    if (!size_is_constant(length) || size_is_constant(slot) ||
        !(map_slots(scale) >> slot->value & 1))
        return 0;
    for (int64_t step = 1; step < length->value; step++)
        for (int i = 0; i < scale->rank; i++)
            if (size_substitute(scale->index[i], slot, ir_size(b, step)) !=
                size_substitute(scale->index[i], slot, ir_size(b, 0)))
                return step;
    return 0;
}

/* Splits the summed axis that has the longest blocks, or else for nibbles the longest. */
static bool split_sum(Builder *b, const Node *node, int side, const Term *term, bool has_nibbles,
                      Node *paired)
{
    Map scale = map_at(&term->scale.map, node->attributes.maps[side]->index);
    int chosen = -1;
    int64_t block = 1;
    for (int axis = 0; axis < node->attributes.size_count; axis++) {
        int64_t length = block_along(b, node, &scale, axis);
        if (length > block && length % 2 == 0) {
            chosen = axis;
            block = length;
        }
    }
    if (chosen < 0 && has_nibbles && (chosen = longest_even_sum(node)) >= 0)
        block = node->attributes.sizes[chosen]->value;
    return chosen >= 0 && split_into_pairs(b, node, chosen, block, paired);
}

/* Where the layout has no weight, it gets one of 0. */
static bool lay_out(Builder *b, const WeightLayout *layout, Linear *weights)
{
    Term *term = weights->terms;
    if (!spread_through(b, &term->zero, &layout->source, &term->zero) ||
        !spread_through(b, &term->scale, &layout->source, &term->scale) ||
        !spread_through(b, &weights->offset, &layout->source, &weights->offset))
        return false;
    Value *zero = ir_cast(b, spread_value(b, &term->zero, layout->shape), term->integers->dtype);
    term->integers = ir_constant(
        b, pack_constant(b, ir_map_or(b, term->integers, layout->shape, &layout->source, zero)));
    return true;
}

/* With an `integer_input`, whose scale is one along the sum as the weights' is, the sum is an i32.
 */
Value *adopt_weights(Adopter *a, Builder *b, const Node *node, int side, const Term *integer_input)
{
    enum { GROWTH = 4 }; /* of a transposed convolution's weights, which gain zeros */
    Linear weights = *linear_of(a, node->operands[side]);
    Term *term = weights.terms;
    bool has_offset = !spread_is(&weights.offset, 0);
    if (node->results[0]->dtype != DTYPE_F32 || !is_fixed(a, node->operands[side]) ||
        (has_offset && node->attributes.maps[side]->condition))
        return NULL;
    Node paired;
    WeightLayout layout;
    bool has_nibbles = fits_nibbles(term->integers);
    bool has_pairs = split_sum(b, node, side, term, has_nibbles, &paired);
    node = has_pairs ? &paired : node;
    if (!weight_layout_of(b->context, node, side, GROWTH, &layout) ||
        !lay_out(b, &layout, &weights))
        return NULL;
    if (has_pairs && has_nibbles && size_is(layout.shape.dims[layout.shape.rank - 1], 2) &&
        fits_nibbles(term->integers))
        as_nibbles(b, term);

    DType dtype = integer_input ? DTYPE_I32 : DTYPE_F32;
    Value *zero = narrow_zero(b, spread_value(b, &term->zero, layout.shape), dtype);
    Value *steps = ir_sub(b, ir_cast(b, term->integers, dtype), zero);
    const Map *read = node->attributes.maps[!side];
    if (has_offset || map_slots(&term->scale.map) >> layout.channel_rank) {
        Value *real = ir_mul(b, steps, fixed_value(b, &term->scale, layout.shape));
        if (has_offset)
            real = ir_add(b, real, fixed_value(b, &weights.offset, layout.shape));
        return contract_again(b, node, dtype, side, real, &layout.map, node->operands[!side], read);
    }

    Value *input = integer_input ? term_steps(b, integer_input) : node->operands[!side];
    Value *sums = contract_again(b, node, dtype, side, steps, &layout.map, input, read);
    Spread scale = {term->scale.source, map_at(&term->scale.map, layout.map.index)};
    Value *real = ir_mul(b, ir_cast(b, sums, DTYPE_F32), spread_value(b, &scale, sums->shape));
    if (!integer_input)
        return real;
    Spread own = {integer_input->scale.source, map_at(&integer_input->scale.map, read->index)};
    real = ir_mul(b, real, spread_value(b, &own, sums->shape));
    Linear linear = {1, {term_of_integers(a, b, sums)}, weights.offset, DTYPE_COUNT};
    if (spread_combine(b, ELEMENT_MUL, &scale, &own, &sums->shape, &linear.terms[0].scale))
        note_linear(a, b, real, &linear);
    return real;
}

static Value *gather_as_is(Builder *b, const Node *gather, Value *table, const Map *map)
{
    const Attributes *a = &gather->attributes;
    return ir_gather(b, table, gather->results[0]->shape, map, a->size_count, gather->operands + 1,
                     a->sizes);
}

static void gather_spread(Builder *b, const Node *gather, Spread *spread)
{
    const Shape *shape = &gather->results[0]->shape;
    spread->map = map_at(&spread->map, gather->attributes.maps[0]->index);
    if (map_slots(&spread->map) >> shape->rank)
        *spread =
            (Spread){gather_as_is(b, gather, spread->source, &spread->map), map_identity(shape)};
}

/* Only the rows that are looked up get widened. */
Value *adopt_table(Adopter *a, Builder *b, const Node *gather)
{
    const Value *table = gather->operands[0];
    if (table->dtype != DTYPE_F32 || !is_narrow(a, table))
        return NULL;
    Linear found = *linear_of(a, table);
    Term *term = found.terms;
    Map map = *gather->attributes.maps[0];
    Shape pairs = table->shape;
    bool has_nibbles = is_fixed(a, table) && pairs.rank && pairs.rank < MAX_RANK &&
                       pairs.dims[pairs.rank - 1]->value % 2 == 0 && fits_nibbles(term->integers);
    if (has_nibbles) {
        pairs.dims[pairs.rank - 1] = size_div_int(pairs.dims[pairs.rank - 1], 2);
        shape_append(&pairs, ir_size(b, 2));
        term->integers = ir_reshape(b, term->integers, pairs);
        as_nibbles(b, term);
        term->integers = ir_cast(b, ir_reshape(b, term->integers, table->shape), DTYPE_I8);
    }
    if (is_fixed(a, term->zero.source))
        term->zero.source = narrow_zero(b, term->zero.source, DTYPE_I32);
    term->integers = gather_as_is(b, gather, term->integers, &map);
    gather_spread(b, gather, &term->zero);
    gather_spread(b, gather, &term->scale);
    gather_spread(b, gather, &found.offset);
    found.cast_from = DTYPE_COUNT;
    Value *real = linear_value(b, &found);
    if (!has_nibbles && !term->scale.map.rank)
        note_linear(a, b, real, &found);
    return real;
}

/* A model may sum its own weights, to correct for a zero point. Folding leaves them alone. */
Value *fold_total(Adopter *a, Builder *b, const Node *reduction)
{
    const Value *x = reduction->operands[0];
    bool is_of_bytes =
        value_is_element(x, ELEMENT_CAST) && dtype_bytes(x->node->operands[0]->dtype) == 1;
    const Array *total =
        is_of_bytes && is_fixed(a, x) ? evaluate_constant(b->program, reduction->results[0]) : NULL;
    return total ? ir_array(b, *total) : NULL;
}
