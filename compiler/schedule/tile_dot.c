/* Whether an integer sum can use the target's dot product, and in which way. */
#include "cost/byte_pairs.h"
#include "cost/estimate.h"
#include "ir/block_sums.h"
#include "schedule/tile.h"

#include <string.h>

/* A dot product into an integer register can also take a short last group. */
static bool has_groups(const Nest *nest)
{
    const DotShape *dot = &nest->target->dot;
    Size depth = nest_extent(nest, nest->axis_count - 1);
    return size_is(size_mod_int(depth, dot->group), 0) ||
           (dot->is_scalar && size_is_constant(depth) && depth->value > 2);
}

bool tile_has_scalar_dots(const Nest *nest, const Tile *tile)
{
    const Target *target = nest->target;
    return tile->group && (target->dot.is_scalar || (target->is_single_issue && tile->lanes == 1));
}

static bool is_element(const Term *term, ElementOp op)
{
    return term->kind == TERM_ELEMENT && term->element == op;
}

/* x for `x op number`, else NULL. */
static const Term *left_of(const Term *term, ElementOp op, int64_t number)
{
    return is_element(term, op) && term->operands[1]->kind == TERM_NUMBER &&
                   term->operands[1]->scalar.integer == number
               ? term->operands[0]
               : NULL;
}

/* Whether it is 0 and then 4 along the last axis but one, which is all else that a block has. */
static bool picks_nibble(const Nest *nest, const Term *shift, const Term *bytes)
{
    const Array *array = shift->source ? value_array(shift->source) : NULL;
    const Access *access = &nest->accesses[shift->id];
    int half = nest->axis_count - 2;
    return array && array->dtype == DTYPE_U8 && array_count(array) == 2 &&
           !memcmp(array->data, (uint8_t[]){0, NIBBLE_BITS}, 2) && first_block_axis(nest) <= half &&
           size_is(nest_extent(nest, half), 2) && access->offset == nest->axes[half] &&
           !access->guard && !varies_along(&nest->accesses[bytes->id], half);
}

/* The term that is unpacked into these weights. */
static const Term *packed_term(const Nest *nest, const Term *weights, Unpacking *unpacking)
{
    const Term *shifted = left_of(weights, ELEMENT_AND, NIBBLE_MASK);
    const Term *flipped = is_element(weights, ELEMENT_CAST) && weights->dtype == DTYPE_U8
                              ? left_of(weights->operands[0], ELEMENT_XOR, INT8_MIN)
                              : NULL;
    *unpacking = UNPACK_NOTHING;
    if (nest->block_axes == 2 && shifted && is_element(shifted, ELEMENT_SHR) &&
        picks_nibble(nest, shifted->operands[1], shifted->operands[0])) {
        *unpacking = UNPACK_NIBBLES;
        return shifted->operands[0];
    }
    if (nest->block_axes && flipped && flipped->dtype == DTYPE_I8 &&
        nest->target->dot.x == DTYPE_U8) {
        *unpacking = UNPACK_SIGN;
        return flipped;
    }
    return weights;
}

static bool find_operands(const Nest *nest, const Term **operands, Unpacking *unpacking)
{
    const Term *sum = nest->formula->block_sum ? nest->formula->block_sum : nest->formula->sum;
    const Term *product = sum ? sum->operands[0] : NULL;
    const DotShape *dot = &nest->target->dot;
    int inner = nest->axis_count - 1, vector = nest->tile.vector_axis;
    if (!sum || !dot->group || sum->dtype != DTYPE_I32 || sum->element != ELEMENT_ADD ||
        product->kind != TERM_ELEMENT || product->element != ELEMENT_MUL || vector == NO_AXIS ||
        is_summed_axis(nest, vector) || !is_summed_axis(nest, inner) || !has_groups(nest))
        return false;
    for (int i = 0; i < 2; i++) {
        const Term *cast = product->operands[i];
        if (!is_element(cast, ELEMENT_CAST))
            return false;
        operands[i] = i ? packed_term(nest, cast->operands[0], unpacking) : cast->operands[0];
        if (operands[i]->kind != TERM_LOAD || nest->accesses[operands[i]->id].guard)
            return false;
    }
    const Access *x = &nest->accesses[operands[0]->id], *y = &nest->accesses[operands[1]->id];
    return dtype_bytes(operands[0]->dtype) <= 2 && dtype_bytes(operands[1]->dtype) <= 2 &&
           dtype_is_integer(operands[0]->dtype) && dtype_is_integer(operands[1]->dtype) &&
           !varies_along(x, vector) && nest_has_unit_stride(nest, x, inner) &&
           varies_along(y, vector) && varies_along(y, inner) &&
           (y->is_packed || nest_can_pack(nest, operands[1]));
}

bool nest_dot_operands(const Nest *nest, const Term **operands)
{
    Unpacking unpacking;
    return find_operands(nest, operands, &unpacking);
}

/* x86 multiplies unsigned bytes by signed ones, and nibbles can be either. */
DType unpacked_type(const Nest *nest, const Tile *tile)
{
    return nest->target->dot.x == DTYPE_U8 ||
                   (nest->target->dot.has_byte_pairs && tile->has_short_sums)
               ? DTYPE_U8
               : DTYPE_I8;
}

/* Whether 16 bits hold half of a block's products, and it takes fewer instructions if they do. */
static bool suits_short_sums(const Nest *nest, const Tile *tile, const Term *x)
{
    const DotShape *dot = &nest->target->dot;
    Size products = nest_extent(nest, nest->axis_count - 1);
    return tile->unpacking == UNPACK_NIBBLES && x->dtype == DTYPE_I8 && tile->lanes >= 4 &&
           (dot->has_byte_pairs || dot->order == DOT_IN_HALVES) && size_is_constant(products) &&
           products->value % PAIR_STEP == 0 &&
           products->value * NIBBLE_MASK * -INT8_MIN <= INT16_MAX;
}

/* Every weight must have one place in a sum of known shape, which the tile's rows share. */
static bool can_add_pairs(const Nest *nest, const Tile *tile, const Term **operands)
{
    const Access *weights = &nest->accesses[operands[1]->id];
    for (int axis = nest->parallel_count; axis < nest->axis_count; axis++)
        if (!size_is_constant(nest_extent(nest, axis)) || !varies_along(weights, axis) ||
            nest_extent(nest, axis)->value > UINT16_MAX)
            return false;
    return !nest->block_axes && nest->target->dot.has_byte_pairs &&
           operands[0]->dtype == DTYPE_U8 && operands[1]->dtype == DTYPE_I8 &&
           value_array(operands[1]->source) && !nest->sum_guard && tile->lanes >= PAIR_STEP &&
           !varies_along(weights, tile->row_axis) &&
           size_is(size_mod_int(nest_extent(nest, nest->axis_count - 1), PAIR_STEP), 0);
}

static int group_of_pairs(const Nest *nest, const Tile *tile, const Term *term)
{
    const Array *weights = value_array(term->source);
    const Formula *formula = nest->formula;
    double products = shape_typical_count(&formula->domain->shape) * formula_summed_count(formula);
    PairedWeights paired = {weights, nest->accesses[term->id].offset,
                            nest->axes[nest->axis_count - 1],
                            products / (double)array_count(weights), tile->lanes};
    bool joins = byte_pair_cost(&paired, 2 * PAIR_STEP) < byte_pair_cost(&paired, PAIR_STEP);
    return joins ? 2 * PAIR_STEP : PAIR_STEP;
}

void tile_find_dot(const Nest *nest, Tile *tile)
{
    enum { BLOCK_DEPTH = 8 };
    const DotShape *dot = &nest->target->dot;
    const Term *operands[2];
    Unpacking unpacking;
    if (!find_operands(nest, operands, &unpacking) ||
        (nest->block_axes && dot->is_scalar && tile->lanes > 1))
        return;
    tile->adds_pairs = can_add_pairs(nest, tile, operands);
    if (tile->adds_pairs) {
        tile->group = group_of_pairs(nest, tile, operands[1]);
        return;
    }
    const Array *weights = value_array(operands[1]->source);
    bool is_exact = operands[0]->dtype == dot->x && (unpacking || operands[1]->dtype == dot->y);
    if (dot->order == DOT_IN_HALVES &&
        (!is_exact || tile->lanes != 4 ||
         (!unpacking && memchr(weights->data, INT8_MIN, array_bytes(weights)))))
        return;
    tile->unpacking = unpacking;
    tile->has_short_sums = suits_short_sums(nest, tile, operands[0]);
    /* Activations that are widened like the weights fall into the same order. */
    bool are_alike = dot->order == DOT_EVEN_FIRST && operands[0]->dtype == DTYPE_I8;
    tile->order = are_alike ? DOT_IN_ORDER : dot->order;
    /* Blocks are packed alike for one row and for many, so that they ship once. */
    tile->pairs_rows =
        dot->has_blocks && is_exact && tile->lanes == 4 &&
        (tile->row_axis != NO_AXIS || nest->block_axes) &&
        !varies_along(&nest->accesses[operands[1]->id], tile->row_axis) &&
        size_is(size_mod_int(nest_extent(nest, nest->axis_count - 1), BLOCK_DEPTH), 0);
    tile->group = tile->pairs_rows ? BLOCK_DEPTH : tile->has_short_sums ? PAIR_STEP : dot->group;
    if (dot->is_scalar && tile->lanes > 1)
        tile->lanes_in_pass = tile->rows > 1 ? 2 : tile->lanes;
}
