/* Gives each nest of a planned program a tile, unless it has one: lists the candidates, has
 * tile_cost.c price them, and writes the cheapest into the program. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/schedule.h"
#include "schedule/tile_cost.h"
#include "schedule/tune_kernels.h"
#include "support/table.h"
#include "support/text.h"

#include <math.h>

static void choose_vector_axis(Nest *nest)
{
    Tile *tile = &nest->tile;
    int last = nest->parallel_count - 1, full_lanes = natural_lanes(nest);
    *tile = (Tile){
        .vector_axis = last, .lanes = 1, .vectors = 1, .row_axis = NO_AXIS, .rows = 1, .unroll = 1};
    const Term *operands[2];
    if (nest->target->dot.is_scalar && nest_dot_operands(nest, operands)) {
        tile->lanes =
            nest->formula->is_ordered || nest->block_axes ? 1 : full_lanes; /* for the tail */
        return;
    }
    double best =
        last == NO_AXIS ? INFINITY : costs.scalar_factor * vectorised_cycles(nest, last, 1);
    for (int axis = nest->axis_count - 1; axis >= 0; axis--) {
        int lanes = full_lanes;
        while (lanes > costs.fewest_lanes && size_range(nest_extent(nest, axis)).high <= lanes / 2)
            lanes /= 2;
        bool keeps_order = axis == last && nest_has_unit_stride(nest, nest->store, axis);
        if (lanes == 1 || (nest->formula->is_ordered && !keeps_order) ||
            (is_summed_axis(nest, axis) && (axis != nest->axis_count - 1 || nest->block_axes)))
            continue;
        double cycles = vectorised_cycles(nest, axis, lanes);
        if (cycles < best) {
            best = cycles;
            tile->vector_axis = axis;
            tile->lanes = lanes;
        }
    }
}

/* Few turns of the loop, and if possible no steps left over, which would need code of their own. */
static int scalar_dot_unroll(int64_t steps)
{
    int most = (int)costs.scalar_dot_steps;
    for (int unroll = most; unroll > most / 3; unroll--)
        if (steps % unroll == 0)
            return unroll;
    return (int)min_int(steps, most / 2);
}

static int choose_unroll(const Nest *nest, const Tile *tile, bool optimize_size)
{
    const Target *target = nest->target;
    int inner = nest->axis_count - 1;
    if (!is_summed_axis(nest, inner))
        return 1;
    Size extent = nest_extent(nest, inner);
    if (tile->multiplies_lanes)
        return tile->lanes;
    if (tile->unrolls_sum)
        return (int)divide_up(extent->value, max_int(tile->group, 1));
    if (size_is_constant(extent) && extent->value <= LONGEST_UNROLLED && !tile->group)
        return (int)max_int(extent->value, 1);
    if (tile->slide)
        return (int)costs.sliding_steps * (target->vector_registers > 16 ? 2 : 1);
    if (optimize_size || tile->pairs_rows || tile->adds_pairs || tile->has_short_sums ||
        tile->order == DOT_IN_HALVES)
        return 1;
    if (tile_has_scalar_dots(nest, tile))
        return scalar_dot_unroll(divide_up(typical_extent(nest, inner), tile->group));
    return target->sum_unroll;
}

/* How a nest's tile is to be chosen. */
typedef struct {
    bool optimize_size;
    int vectors; /* along the vector axis of a sum, or 0 for as many as are best */
    bool lists;  /* all the tiles of a sum that it could have */
    LIST(struct {
        Tile tile;
        double cycles;
    })
    listed;
} Wishes;

/* It would then keep a part of a further panel in the cache. */
static bool straddles_panels(const Nest *nest, const Tile *tile)
{
    int width = tile->lanes * tile->vectors, columns = nest->target->panel_columns;
    return tile_has_common_panels(nest, tile) && width % columns && columns % width;
}

static void choose_sum_tile(Nest *nest, Wishes *wishes)
{
    Tile base = nest->tile;
    double best = INFINITY;
    int64_t most_vectors = divide_up(size_largest(nest_extent(nest, base.vector_axis)), base.lanes);
    double most_accumulators = wishes->optimize_size ? costs.small_tile_sums : INFINITY;
    for (int axis = nest->parallel_count - 1; axis >= NO_AXIS; axis--) {
        if (axis == base.vector_axis)
            continue;
        Tile tile = base;
        tile.row_axis = axis;
        tile_derive(nest, &tile);
        tile.unroll = choose_unroll(nest, &tile, wishes->optimize_size);
        Summand s = describe_summand(nest, &tile);
        int64_t most_rows = axis == NO_AXIS ? 1 : max_int(size_largest(nest_extent(nest, axis)), 1);
        for (tile.rows = 1; tile.rows <= min_int(most_rows, MAX_TILE_ROWS); tile.rows++) {
            for (tile.vectors = 1;
                 tile.vectors <= min_int(max_int(most_vectors, 1), MAX_TILE_VECTORS);
                 tile.vectors++) {
                int count = tile.rows * tile.vectors;
                if (count > 1 && (count > most_accumulators || !fits_registers(nest, &tile, &s)))
                    break;
                double cycles =
                    nest_cycles(nest, &tile, &s) * (1 + costs.tile_size_penalty * count);
                if ((nest->block_axes && BLOCK_VECTORS % tile.vectors) ||
                    (wishes->vectors && tile.vectors != wishes->vectors) ||
                    (tile.vectors < most_vectors && straddles_panels(nest, &tile)))
                    continue;
                if (wishes->lists)
                    PUSH(nest->context, wishes->listed, {tile, cycles});
                if (cycles < best) {
                    best = cycles;
                    nest->tile = tile;
                }
            }
        }
    }
}

/* Keeps one panel of the shared operand in cache while the rows pass, unless all of it is small or
 * the other operand is the one that would spill. */
static bool wants_panels_outside(const Nest *nest)
{
    const Tile *tile = &nest->tile;
    double bytes[2] = {0};
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Access *access = &nest->accesses[i];
        bool by_row = varies_along(access, tile->row_axis);
        if (!term_at(nest, i)->source || !term_at(nest, i)->is_summed)
            continue;
        double size = dtype_bytes(term_at(nest, i)->dtype);
        for (int axis = 0; axis < nest->axis_count; axis++)
            size *= varies_along(access, axis) ? (double)typical_extent(nest, axis) : 1;
        if (by_row)
            size = fmin(size, dtype_bytes(term_at(nest, i)->dtype) *
                                  shape_typical_count(&term_at(nest, i)->source->shape));
        if (by_row || varies_along(access, tile->vector_axis))
            bytes[by_row] += size;
    }
    const Target *target = nest->target;
    if (bytes[1] > target->l2_bytes && bytes[0] < costs.l2_panel_share * target->l2_bytes)
        return false;
    return target->l2_bytes && (bytes[0] > costs.panels_l2_share * target->l2_bytes ||
                                (bytes[0] > costs.panels_l1_share * target->l1_bytes &&
                                 bytes[1] < costs.l2_usable * target->l2_bytes));
}

/* Whether the nest is a matrix product in which, at some size, one row is all that uses the
 * vectors' operand, as in a classifier or a decoder's step. */
static bool may_have_lone_row(const Nest *nest)
{
    const Tile *tile = &nest->tile;
    if (nest->block_axes) /* nibbles come 1.4 times as fast in one stream, with prefetch */
        return false;
    if (!tile_can_widen(nest, tile) || nest->target->has_scarce_ram || nest->sum_guard ||
        (double)typical_extent(nest, nest->axis_count - 1) < costs.lone_depth)
        return false;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Access *access = &nest->accesses[i];
        if (!term_at(nest, i)->is_summed || !term_at(nest, i)->source ||
            !varies_along(access, tile->vector_axis))
            continue;
        for (int axis = 0; axis < nest->parallel_count; axis++)
            if ((axis == tile->row_axis || !varies_along(access, axis)) &&
                size_range(nest_extent(nest, axis)).low > 1)
                return false;
    }
    return true;
}

/* One row has too few sums to hide their latency, so it takes as many panels as fit. Memory also
 * delivers several streams faster than one, so if there is never a second row they are narrow. */
static void choose_lone_vectors(Nest *nest, bool is_width_given)
{
    Tile *tile = &nest->tile;
    int most = (int)min_int(min_int(MAX_TILE_VECTORS, nest->target->vector_registers / 2),
                            typical_extent(nest, tile->vector_axis) / tile->lanes);
    if (tile->row_axis == NO_AXIS && !is_width_given && most == MAX_TILE_VECTORS)
        tile->vectors = most / (int)costs.lone_streams;
    if (most >= 2 * tile->vectors)
        tile->lone_vectors = most / tile->vectors * tile->vectors;
}

static void choose_elementwise_tile(Nest *nest, bool optimize_size)
{
    Tile *tile = &nest->tile;
    tile->row_axis = interleaved_axis(nest, tile->vector_axis, tile->lanes);
    if (tile->row_axis != NO_AXIS) {
        tile->rows = (int)typical_extent(nest, tile->row_axis);
        return;
    }
    for (int i = 0; i < nest->formula->terms.count && tile->lanes > 1; i++) {
        const Access *access = &nest->accesses[i];
        if (term_at(nest, i)->kind == TERM_LOAD && varies_along(access, tile->vector_axis) &&
            !nest_has_unit_stride(nest, access, tile->vector_axis) &&
            !nest_can_pack(nest, term_at(nest, i)) && tile->row_axis == NO_AXIS)
            tile->row_axis = transposing_axis(nest, access, tile->lanes);
    }
    if (tile->row_axis != NO_AXIS) {
        tile->rows = tile->lanes;
    } else if (tile->lanes > 1 && !optimize_size &&
               !(nest->formula->is_ordered && nest->target->is_single_issue)) {
        Size extent = nest_extent(nest, tile->vector_axis);
        int64_t vectors = size_is_constant(extent) ? divide_up(extent->value, tile->lanes) : 1;
        if (tile_joins_vectors(nest, false) &&
            typical_extent(nest, tile->vector_axis) >= (int64_t)MOST_JOINED / 2 * tile->lanes)
            tile->vectors = MOST_JOINED / 2;
        else if ((double)vectors <= costs.unrolled_vectors &&
                 formula_cost(nest->formula) < costs.unrolled_instructions)
            tile->vectors = (int)max_int(vectors, 1);
        else if (vectors % 2 == 0)
            tile->vectors = 2;
    } else if (nest->target->is_single_issue && tile->vector_axis != NO_AXIS &&
               !nest->formula->is_ordered && !optimize_size &&
               formula_cost(nest->formula) <= costs.copy_instructions) {
        tile->vectors = (int)min_int(typical_extent(nest, tile->vector_axis), MAX_TILE_VECTORS);
    }
}

/* The rows of a tile that sums across lanes. If an outer axis would read all that the last one
 * walks once more, as grouped queries read their keys, it is that one. */
static int axis_sharing_stream(const Nest *nest)
{
    int last = nest->parallel_count - 1, axis = last - 1;
    if (axis < 0 || !nest->formula->is_contraction || !size_is_constant(nest_extent(nest, axis)) ||
        (double)typical_extent(nest, axis) > costs.reduction_sums ||
        typical_extent(nest, axis) >= typical_extent(nest, last))
        return last;
    for (int i = 0; i < nest->formula->terms.count; i++)
        if (term_at(nest, i)->is_summed && term_at(nest, i)->source &&
            varies_along(&nest->accesses[i], last) && varies_along(&nest->accesses[i], axis))
            return last;
    return axis;
}

static void choose_shape(Nest *nest, Wishes *wishes)
{
    Tile *tile = &nest->tile;
    choose_vector_axis(nest);
    if (!nest->formula->sum) {
        choose_elementwise_tile(nest, wishes->optimize_size);
    } else if (tile->vector_axis == NO_AXIS) {
        return;
    } else if (sums_across_lanes(nest)) {
        /* Several sums at once hide the latency of each. Each takes at least two steps. */
        tile->row_axis = axis_sharing_stream(nest);
        bool streams = nest->formula->is_contraction && nest->target->l2_bytes &&
                       (double)typical_extent(nest, tile->vector_axis) >= costs.streamed_row;
        tile->rows = (int)min_int(typical_extent(nest, tile->row_axis),
                                  (int64_t)(streams ? costs.streamed_rows : costs.reduction_rows));
        tile->vectors = (int)max_int(
            min_int(typical_extent(nest, tile->vector_axis) / tile->lanes / 2,
                    (int64_t)(streams ? 2 * costs.streamed_rows : costs.reduction_sums) /
                        tile->rows),
            1);
    } else if (sparse_axis(nest) != NO_AXIS) { /* whose zeros are skipped only if all is unrolled */
        int inner = nest->axis_count - 1;
        tile->row_axis = sparse_axis(nest);
        tile->rows = (int)nest_extent(nest, tile->row_axis)->value;
        if (is_summed_axis(nest, inner))
            tile->unroll = (int)min_int(typical_extent(nest, inner), MAX_TILE_ROWS);
    } else {
        choose_sum_tile(nest, wishes);
        tile->panels_outside = wants_panels_outside(nest);
        if (!wishes->optimize_size && may_have_lone_row(nest))
            choose_lone_vectors(nest, wishes->vectors > 0);
    }
}

/* Whether each panel of packed weights is prefetched while the one before is used. */
static bool streams_panels(const Nest *nest)
{
    const Tile *tile = &nest->tile;
    for (int i = 0; i < nest->formula->terms.count; i++)
        if (tile->panels_outside && tile->lanes * tile->vectors > 1 &&
            term_at(nest, i)->is_summed && tile_packs(nest, term_at(nest, i)))
            return true;
    return false;
}

static void choose_tasks(Nest *nest)
{
    Tile *tile = &nest->tile;
    const Formula *formula = nest->formula;
    double instructions = shape_typical_count(&formula->domain->shape) * formula_cost(formula) /
                          target_lanes(nest->target, DTYPE_F32);
    if (!nest->may_be_shared || instructions <= costs.shared_instructions)
        return;
    int order[MAX_AXES];
    order_loops(nest, order);
    bool streams = streams_panels(nest);
    for (double tasks = 1; tasks < costs.enough_tasks && tile->task_depth < nest->parallel_count;) {
        int axis = order[tile->task_depth++];
        tasks *= (double)max_int(size_typical(tile_count(nest, axis)), 1);
        /* Tasks inside a panel would each start its prefetch again. */
        if (axis == tile->vector_axis && streams && tasks > 1)
            break;
    }
    /* Threads that share the panels must each read all the rows, fresh from another core's cache.
     * With enough rows they do better to take half of those each, and keep to them from layer to
     * layer. */
    tile->halves_rows = streams && tile->task_depth > 0 &&
                        tile->task_depth < nest->parallel_count &&
                        order[tile->task_depth] == tile->row_axis &&
                        (double)typical_extent(nest, tile->row_axis) >= costs.halved_rows;
}

static const char *axes_note(const Nest *nest)
{
    Text note = text_new(nest->context);
    for (int axis = 0; axis < nest->axis_count; axis++) {
        const char *start = axis == nest->parallel_count ? axis ? ", summed " : "summed "
                            : axis                       ? " "
                                                         : "axes ";
        text_print(&note, "%s%d:%s%lld", start, axis,
                   size_is_constant(nest_extent(nest, axis)) ? "" : "~",
                   (long long)typical_extent(nest, axis));
    }
    return note.length ? note.data : NULL;
}

static TileChoice with_tasks(Nest *nest)
{
    choose_tasks(nest);
#define X(name, otherwise) .name = nest->tile.name,
    return (TileChoice){.border = nest->border, .note = axes_note(nest), TILE_FIELDS(X)};
#undef X
}

static TileChoice choose_tile(Nest *nest, bool optimize_size, int vectors)
{
    choose_shape(nest, &(Wishes){.optimize_size = optimize_size, .vectors = vectors});
    return with_tasks(nest);
}

/* Each tile of a sum, with its loops in either order and, if the sum is a plain one, unrolled by 1,
 * 2 or 4. It overwrites the nest's own. */
static PricedTiles list_tiles(Nest *nest, bool optimize_size, int vectors)
{
    Wishes wishes = {.optimize_size = optimize_size, .vectors = vectors, .lists = true};
    choose_shape(nest, &wishes);
    PricedTiles all = {0};
    int inner = nest->axis_count - 1;
    for (int i = 0; i < wishes.listed.count; i++) {
        nest->tile = wishes.listed.items[i].tile;
        if (!optimize_size && may_have_lone_row(nest))
            choose_lone_vectors(nest, true);
        Tile usual = nest->tile;
        usual.panels_outside = wants_panels_outside(nest);
        bool is_plain = !optimize_size && is_summed_axis(nest, inner) && !usual.group &&
                        !usual.slide && !usual.multiplies_lanes && !usual.unrolls_sum &&
                        typical_extent(nest, inner) > LONGEST_UNROLLED;
        for (int k = 0; k < (is_plain ? 6 : 2); k++) {
            nest->tile = usual;
            nest->tile.panels_outside = k % 2;
            nest->tile.unroll = is_plain ? 1 << k / 2 : usual.unroll;
            bool varies = k % 2 != usual.panels_outside || nest->tile.unroll != usual.unroll;
            PUSH(nest->context, all,
                 (PricedTile){with_tasks(nest), wishes.listed.items[i].cycles, varies});
        }
    }
    return all;
}

/* The largest constant that a contraction's tile reads in panels, or NULL. */
static const Array *packed_weights(const Nest *nest)
{
    const Array *largest = NULL;
    for (int i = 0; i < nest->formula->terms.count && nest->formula->is_contraction; i++) {
        const Term *term = term_at(nest, i);
        if (term->is_summed && !sums_across_lanes(nest) && tile_packs(nest, term) &&
            (!largest || array_bytes(value_array(term->source)) > array_bytes(largest)))
            largest = value_array(term->source);
    }
    return largest;
}

/* Panels of another width would be another copy of the weights. So where nests share weights, as a
 * prompt's and a token's do, the one with the most rows sets the width. */
static void agree_on_panels(const Schedule *schedule, NestList nests)
{
    Table *leaders = table_new(schedule->program->context);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < nests.count; i++) {
            Nest *nest = nests.items[i];
            const Array *weights = packed_weights(nest);
            const Nest *leader = weights ? table_get_pointer(leaders, weights) : NULL;
            if (round == 0 && weights && (!leader || nest->tile.rows > leader->tile.rows))
                table_set_pointer(leaders, weights, nest);
            if (round == 1 && leader && leader->tile.vectors != nest->tile.vectors &&
                leader->tile.lanes == nest->tile.lanes) {
                *tile_choice_of(nest) =
                    choose_tile(nest, schedule->options.optimize_size, leader->tile.vectors);
                tile_obey(nest);
            }
        }
    }
}

/* Weights that several nests read keep the width that those agreed on. */
static void tune_tiles(const Schedule *schedule, NestList nests, const Table *roots)
{
    Table *readers = table_new(schedule->program->context),
          *shared = table_new(schedule->program->context);
    for (int i = 0; i < nests.count; i++) {
        const Array *weights = packed_weights(nests.items[i]);
        if (weights)
            table_set_pointer(table_get_pointer(readers, weights) ? shared : readers, weights,
                              weights);
    }
    for (int i = 0; i < nests.count; i++) {
        Nest *nest = nests.items[i];
        if (!nest->formula->sum || nest->formula->runs || nest->formula->is_ordered)
            continue;
        int vectors = table_get_pointer(shared, packed_weights(nest)) ? nest->tile.vectors : 0;
        tune_tile(schedule, table_get_pointer(roots, nest), nest,
                  list_tiles(nest, schedule->options.optimize_size, vectors));
    }
}

/* What was written where it can have no effect is a mistake in an edited dump. */
static void check_place(Context *context, const Node *node)
{
    const Value *value = node->results[0];
    const Placement *placement = &value->placement;
    bool is_stage = op_is_formula(node->op) && placement->storage != STORAGE_INLINE;
    if (placement->tiles.count && !is_stage)
        fail(context,
             "%s has no nest of its own. Its tile is that of the stored value that it ends in",
             placement->tiles.items[0].label);
    for (int axis = 0; axis < MAX_RANK; axis++)
        if ((placement->band[axis] || placement->carry[axis]) && !node_is_kernel(node))
            fail(context, "only the root of a kernel has bands, and the %s%s is none",
                 dtype_name(value->dtype), shape_text(context, &value->shape));
}

static void choose_in_region(const Schedule *schedule, const Region *region, NestList *chosen,
                             Table *roots)
{
    Context *context = schedule->program->context;
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            choose_in_region(schedule, node->regions[i], chosen, roots);
        context->location = node->location;
        if (node->result_count)
            check_place(context, node);
        if (!node_is_kernel(node))
            continue;
        NestList nests =
            kernel_nests(context, schedule->target, kernel_of(context, node->results[0]));
        for (int i = 0; i < nests.count; i++) {
            Nest *nest = nests.items[i];
            if (!tile_choice_of(nest)) {
                TileChoice choice = choose_tile(nest, schedule->options.optimize_size, 0);
                PUSH(context, nest->formula->root->placement.tiles, choice);
                PUSH(context, *chosen, nest);
                table_set_pointer(roots, nest, node->results[0]);
            }
            tile_choice_of(nest)->note = axes_note(nest);
            tile_obey(nest);
        }
    }
}

void choose_tiles(const Schedule *schedule)
{
    NestList chosen = {0};
    Table *roots = table_new(schedule->program->context); /* of their kernels */
    for (int i = 0; i < schedule->program->functions.count; i++)
        choose_in_region(schedule, schedule->program->functions.items[i]->body, &chosen, roots);
    agree_on_panels(schedule, chosen);
    if (schedule->options.tuning)
        tune_tiles(schedule, chosen, roots);
}
