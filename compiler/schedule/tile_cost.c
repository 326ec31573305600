/* Estimates the cycles of a tile from the target's table: its
 * multiply-add and load units, its latency, its registers and its caches. */
#include "schedule/tile_cost.h"
#include "cost/byte_pairs.h"
#include "cost/estimate.h"

#include <math.h>
#include <stdlib.h>

int transposing_axis(const Nest *nest, const Access *access, int lanes)
{
    for (int axis = 0; !nest->formula->sum && !nest->formula->is_ordered && !access->guard &&
                       lanes <= MAX_TILE_ROWS && axis < nest->parallel_count;
         axis++)
        if (nest_has_unit_stride(nest, access, axis) && typical_extent(nest, axis) >= lanes)
            return axis;
    return NO_AXIS;
}

static double load_cycles(const Nest *nest, const Term *term, int axis, int lanes)
{
    const Access *access = &nest->accesses[term->id];
    if (!varies_along(access, axis))
        return costs.broadcast_cycles;
    if (lanes == 1 || nest_has_unit_stride(nest, access, axis) || nest_can_pack(nest, term))
        return 1;
    Size stride = access->guard ? NULL : nest_stride(nest, access, axis);
    if (stride && size_is_constant(stride) && stride->value &&
        llabs(stride->value) <= MOST_INTERLEAVED && !nest->target->is_single_issue)
        return costs.shuffled_cycles * (double)llabs(stride->value);
    return transposing_axis(nest, access, lanes) != NO_AXIS
               ? log2(lanes) + costs.transposed_load_cycles
               : costs.gathered_lane_cycles * lanes;
}

double vectorised_cycles(const Nest *nest, int axis, int lanes)
{
    double inside = 0, outside = 0;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        double cycles = term->kind == TERM_ELEMENT ? element_info(term->element)->cost : 0;
        if (term->kind == TERM_LOAD)
            cycles = load_cycles(nest, term, axis, lanes);
        *(term->is_summed ? &inside : &outside) += cycles;
    }
    double width = lanes * lane_efficiency(nest_extent(nest, axis), lanes);
    inside *= formula_summed_count(nest->formula);
    if (is_summed_axis(nest, axis))
        return costs.summed_vector_factor * inside / width +
               costs.lane_halving_cycles * log2(lanes) + outside + 1;
    if (!nest->formula->sum && interleaved_axis(nest, axis, lanes) != NO_AXIS)
        return (outside + costs.shuffled_cycles) / width;
    return (inside + outside +
            (nest_has_unit_stride(nest, nest->store, axis) ? 1
                                                           : costs.scattered_lane_cycles * lanes)) /
           width;
}

Summand describe_summand(const Nest *nest, const Tile *tile)
{
    Summand s = {0};
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        const Access *access = &nest->accesses[i];
        bool by_row = varies_along(access, tile->row_axis);
        bool by_vector = varies_along(access, tile->vector_axis);
        bool is_part_of_load = term->element == ELEMENT_CAST && dtype_is_integer(term->dtype) &&
                               (tile->group || nest->target->is_single_issue);
        if (!is_in_inner_sum(nest, term))
            continue;
        if (term->kind == TERM_ELEMENT && !is_part_of_load)
            s.operations[by_row][by_vector] += element_info(term->element)->cost;
        if (term->kind != TERM_LOAD)
            continue;
        s.loads[by_row][by_vector]++;
        s.guarded_loads += access->guard && by_row && !tests_before_sum(nest, tile, access->guard);
        if (by_vector && !by_row)
            s.vector_bytes +=
                tile->lanes * dtype_bytes(term->dtype) * (double)max_int(tile->group, 1);
        const Array *weights = value_array(term->source);
        s.far_weights += by_row && by_vector && weights && nest->target->l2_bytes &&
                         (double)array_bytes(weights) > costs.l1_usable * nest->target->l1_bytes;
        Size stride = by_row ? nest_stride(nest, access, tile->row_axis) : NULL;
        s.has_dynamic_rows |= by_row && !(stride && size_is_constant(stride));
        Size step = nest_stride(nest, access, nest->axis_count - 1);
        s.has_far_rows |= by_row && by_vector && !tile->slide && stride && step &&
                          (double)size_typical(step) >= costs.evicting_stride &&
                          size_typical(stride) > size_typical(step);
    }
    if (tile->unpacking == UNPACK_NIBBLES)
        s.vector_bytes /= 2;
    s.operations[1][1] = fmax(s.operations[1][1], 1);
    return s;
}

static double in_tile(const double counts[2][2], double rows, double vectors)
{
    return counts[0][0] + counts[0][1] * vectors + (counts[1][0] + counts[1][1] * vectors) * rows;
}

bool fits_registers(const Nest *nest, const Tile *tile, const Summand *s)
{
    const Target *target = nest->target;
    int sums = tile->rows * tile->vectors;
    double integer_registers = target->is_thumb_1 ? costs.low_registers : costs.integer_registers;
    if (tile_has_scalar_dots(nest, tile) && tile->vectors > costs.scalar_dot_columns)
        return false;
    if (tile->lanes_in_pass)
        return tile->vectors == 1 && 2 * tile->rows <= costs.even_registers;
    if (tile->group && target->dot.is_scalar)
        return target->dot.order == DOT_EVEN_FIRST
                   ? sums + 2 * (tile->rows > 1 ? tile->vectors : 1) + 2 + (tile->vectors > 1) <=
                         integer_registers
                   : sums <= costs.even_registers;
    if (target->is_thumb_1 && tile->group && tile->rows > 1) /* each would need its own pointer */
        return false;
    if (tile_has_scalar_dots(nest, tile))
        return sums + (tile->rows > 1 ? tile->vectors : 1) + 1 <= integer_registers;
    if (tile->adds_pairs) /* with the products of a row, and a vector of ones to widen them */
        return sums + tile->group / PAIR_STEP * (tile->vectors + 1) + 2 <=
                   target->vector_registers &&
               !(s->has_dynamic_rows && tile->rows > costs.dynamic_rows);
    /* Loads that nothing shares gain nothing from a large tile, and LLVM would do them all first.
     */
    if (s->loads[1][1] > 0 && !tile->slide && sums > costs.unshared_sums)
        return false;
    /* A float16 lane must come from the lower half of the registers. LLVM spills unless the sums
     * fit the upper half, and the rest the lower with one step to spare. */
    if (tile->multiplies_lanes && formula_sums_halves(nest->formula) &&
        2 * max_int(sums, tile->rows + 2 * tile->vectors + 2) > target->vector_registers)
        return false;
    double needed = sums + (s->loads[1][1] > 0);
    if (tile->unpacking) /* a mask, and the bytes whose other halves are still to come */
        needed += 1 + (tile->unpacking == UNPACK_NIBBLES) * tile->vectors *
                          (tile->multiplies_lanes ? tile->unroll - 1 : 1);
    if (tile->slide && tile->unrolls_sum) /* a weight stays until the last row has had it */
        needed += (double)min_int(tile->unroll, tile->rows) * tile->vectors + tile->vectors - 1;
    else if (tile->slide)
        needed += (tile->unroll + 1) * tile->vectors - 1 - target->is_single_issue;
    else if (tile->pairs_rows)
        needed += tile->rows % 2 * tile->vectors + 2 * tile->vectors + 3;
    else if (tile->order == DOT_IN_HALVES)
        needed += target->vector_registers > 16 ? !tile->has_short_sums * sums + 2 * tile->vectors
                                                : tile->vectors + 3;
    else if (tile->multiplies_lanes) /* with room to load the next step's weights early */
        needed += tile->rows + tile->vectors * (target->vector_registers > 16 ? 2 : 1) +
                  (tile->group > 0);
    else /* and in a tall tile of one vector, LLVM loads the next step's early */
        needed += s->loads[0][1] * tile->vectors + s->loads[1][0] +
                  2 * (tile->vectors == 1 && tile->lanes > 1 && !target->is_single_issue);
    if (s->operations[1][1] + s->operations[0][1] > 2 || (tile->group && tile->group < 4))
        needed += tile->group ? 1 : costs.summand_registers;
    /* Helium has no integer multiply-add of two vectors, so the product takes a register. */
    if (target->simd == SIMD_HELIUM && tile->lanes > 1 &&
        !dtype_is_float(nest->formula->sum->dtype))
        needed += 1;
    bool is_integer = tile->lanes == 1 && !dtype_is_float(nest->formula->sum->dtype);
    /* Each row at an unknown distance takes an address register. */
    return needed <= (is_integer ? integer_registers : target->vector_registers) &&
           !(s->has_dynamic_rows && tile->rows > costs.dynamic_rows);
}

/* Whether a row of results ends inside a cache line, which the next tile must then fetch again. */
static bool splits_lines(const Nest *nest, const Tile *tile)
{
    int width = tile->lanes * tile->vectors,
        bytes = width * dtype_bytes(nest->formula->root->dtype);
    return bytes > CACHE_LINE_BYTES && bytes % CACHE_LINE_BYTES && tile->rows > 1 &&
           typical_extent(nest, tile->vector_axis) > width;
}

/* Whether narrow weights are made floats in x86's sixteen registers. */
static bool widens_weights(const Nest *nest, const Tile *tile, const Summand *s)
{
    const Target *target = nest->target;
    return nest->formula->is_contraction && nest->formula->sum->dtype == DTYPE_F32 &&
           !tile->group && s->operations[0][1] > 0 && tile->lanes > 1 &&
           !target->has_lane_multiply && !target->has_broadcast_operand;
}

static double tile_cycles(const Nest *nest, const Tile *tile, const Summand *s, int rows,
                          int vectors)
{
    const Target *target = nest->target;
    double steps = formula_summed_count(nest->formula) / (double)max_int(tile->group, 1);
    double operations = in_tile(s->operations, rows, vectors);
    double loads = in_tile(s->loads, rows, vectors);
    if (tile->slide)
        loads = vectors * (1 + (double)(tile->slide * (rows - 1) + tile->unroll) / tile->unroll);
    if (tile->multiplies_lanes)
        loads -= s->loads[1][0] * rows * (1 - 1.0 / tile->unroll);
    if (!tile->slide) /* or else only the ends of the row are in doubt */
        loads += costs.guard_loads * s->guarded_loads * rows;
    else if (typical_extent(nest, tile->row_axis) > tile->rows)
        loads += costs.sliding_guard_loads * s->guarded_loads / tile->unroll;
    if (tile->group &&
        target->dot.order ==
            DOT_EVEN_FIRST) { /* two halves, and a widening of the weights for each */
        operations = 2 * (operations + vectors + (tile->order == DOT_IN_ORDER ? rows : 0));
        loads = rows + (double)divide_up(vectors, 2);
    }
    if (tile->unpacking == UNPACK_NIBBLES) /* a row has its scales, and may have to be spread out */
        operations += rows * (tile->order == DOT_IN_HALVES ? 1.5 : 0.5) - vectors;
    if (tile->order == DOT_IN_HALVES)
        operations *= 2;
    if (tile->lanes_in_pass) { /* each pass loads the rows again */
        operations = rows * vectors * tile->lanes;
        loads = vectors * (tile->lanes + rows * (tile->rows > 1 ? tile->lanes / 2.0 : 1));
    }
    if (tile->adds_pairs) {
        operations *= (double)tile->group / PAIR_STEP + 1;
        loads *= (double)tile->group / PAIR_STEP;
    }
    if (tile->pairs_rows)
        operations = (double)round_up(rows, 2) * vectors;
    if (tile->pairs_rows || tile->order == DOT_IN_HALVES)
        loads += vectors;
    if (target->is_single_issue)
        return steps * (operations + loads +
                        (tile->unrolls_sum ? 0 : costs.loop_instructions / tile->unroll)) +
               costs.tile_start_cycles + rows * vectors;

    if (widens_weights(nest, tile, s)) {
        operations -= (1 - costs.widening_share) * s->operations[0][1] * vectors;
        loads *= vectors == 1 ? costs.one_column_loads : 1;
    }
    double cycles = fmax(operations / (double)max_int(target->fma_units, 1),
                         loads / (double)max_int(target->load_units, 1));
    cycles = fmax(cycles, costs.latency_margin * target->fma_latency) +
             costs.issue_cycles * (loads + costs.loop_issues);

    cycles = fmax(cycles, costs.l2_vector_cycles * s->far_weights * rows * vectors);
    if (s->has_far_rows)
        cycles *= 1 + costs.far_row_penalty * (rows - 1);

    double panel_bytes = steps * vectors * s->vector_bytes;
    if (panel_bytes > costs.l1_usable * target->l1_bytes)
        cycles =
            fmax(cycles, costs.l2_vector_cycles * vectors * s->vector_bytes / target->vector_bytes);
    if (panel_bytes > costs.l2_panel_share * target->l2_bytes)
        cycles *= 1 + costs.far_panel_penalty *
                          fmin(panel_bytes / target->l2_bytes, costs.far_panel_most_l2s);
    return steps * cycles + costs.tile_start_cycles + rows * vectors +
           (splits_lines(nest, tile) ? costs.split_line_cycles * rows : 0);
}

static double column_cycles(const Nest *nest, const Tile *tile, const Summand *s, int vectors)
{
    int64_t extent = typical_extent(nest, tile->row_axis), rest = extent % tile->rows;
    double full = tile_cycles(nest, tile, s, tile->rows, vectors);
    if (tile->row_axis == NO_AXIS || size_is_constant(nest_extent(nest, tile->row_axis))) {
        int64_t full_tiles = extent / tile->rows;
        return (double)full_tiles * full +
               (rest ? costs.leftover_rows_factor * tile_cycles(nest, tile, s, (int)rest, vectors)
                     : 0);
    }
    int tail = tile_tail_rows(tile->rows);
    double left = fmin((tile->rows - 1) / 2.0, (double)extent);
    if (size_range(nest_extent(nest, tile->row_axis)).high == extent) /* a band, mostly full */
        left = (double)rest + costs.ragged_band_rows;
    return ((double)extent - left) / tile->rows * full +
           left / tail * tile_cycles(nest, tile, s, tail, vectors);
}

double nest_cycles(const Nest *nest, const Tile *tile, const Summand *s)
{
    int64_t vectors = divide_up(typical_extent(nest, tile->vector_axis), tile->lanes);
    int64_t panels = vectors / tile->vectors, rest = vectors % tile->vectors;
    double cycles = (double)panels * column_cycles(nest, tile, s, tile->vectors);
    if (size_is_constant(nest_extent(nest, tile->vector_axis)))
        cycles +=
            rest ? costs.leftover_vectors_factor * column_cycles(nest, tile, s, (int)rest) : 0;
    else
        cycles += (tile->vectors - 1) / 2.0 *
                      (column_cycles(nest, tile, s, 1) -
                       column_cycles(nest, tile, s, tile->vectors) / tile->vectors) +
                  (double)rest * column_cycles(nest, tile, s, tile->vectors) / tile->vectors;
    return cycles / (double)typical_extent(nest, tile->row_axis);
}
