/* Turns the choice in the program into a nest's tile. Any choice that passes the checks here gives
 * the right result; choose_tiles.c only looks for a fast one. */
#include "schedule/tile.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"

/* One register of the widest type that does the main work. 64-bit integers may span several where
 * they are only indices, or the products of a rescaling. */
int natural_lanes(const Nest *nest)
{
    const Formula *formula = nest->formula;
    if (formula_sums_halves(formula))
        return target_lanes(nest->target, DTYPE_F16);
    DType widest = formula->root->dtype;
    bool is_narrow = formula->sum && formula->sum->dtype == DTYPE_I32;
    for (int i = 0; i < formula->terms.count; i++)
        is_narrow |= term_at(nest, i)->dtype == DTYPE_F32 || term_at(nest, i)->dtype == DTYPE_F64;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        DType dtype = term->kind == TERM_SIZE || nest->accesses[i].guard ? DTYPE_I32 : term->dtype;
        if (is_narrow && !dtype_is_float(dtype) && dtype_bytes(dtype) > 4)
            dtype = DTYPE_I32;
        if (nest->accesses[i].axes && dtype_bytes(dtype) > dtype_bytes(widest))
            widest = dtype;
    }
    return target_lanes(nest->target, widest);
}

int sparse_axis(const Nest *nest)
{
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Value *source = term_at(nest, i)->source;
        if (!value_is_sparse(source))
            continue;
        for (int axis = 0; axis < nest->parallel_count; axis++) {
            Size extent = nest_extent(nest, axis);
            if (varies_along(&nest->accesses[i], axis) && axis != nest->tile.vector_axis &&
                size_is_constant(extent) && extent->value <= MAX_TILE_ROWS && extent->value > 0)
                return axis;
        }
    }
    return NO_AXIS;
}

bool tile_can_widen(const Nest *nest, const Tile *tile)
{
    return nest->formula->is_contraction && !nest->formula->is_ordered && tile->lanes > 1 &&
           !is_summed_axis(nest, tile->vector_axis) && !tile->adds_pairs && !tile->pairs_rows &&
           !tile->lanes_in_pass;
}

bool tile_has_common_panels(const Nest *nest, const Tile *tile)
{
    return nest->formula->is_contraction && tile->order == DOT_IN_ORDER && !tile->pairs_rows &&
           !tile->lanes_in_pass && tile->lanes > 1 && !is_summed_axis(nest, tile->vector_axis) &&
           tile->lanes <= nest->target->panel_columns;
}

int tile_panel_width(const Nest *nest)
{
    const Tile *tile = &nest->tile;
    if (tile_has_common_panels(nest, tile))
        return nest->target->panel_columns;
    return tile->lanes_in_pass ? tile->lanes_in_pass : tile->lanes * tile->vectors;
}

bool is_in_inner_sum(const Nest *nest, const Term *term)
{
    return term->is_summed &&
           (!nest->block_axes || nest->accesses[term->id].axes >> first_block_axis(nest));
}

/* How the loads that vary by row move along the last summed axis. */
static void find_reuse(const Nest *nest, Tile *tile)
{
    int inner = nest->axis_count - 1;
    bool has_broadcast = false, broadcasts_in_runs = true;
    for (int i = 0; i < nest->formula->terms.count && tile->row_axis != NO_AXIS; i++) {
        const Access *access = &nest->accesses[i];
        if (term_at(nest, i)->kind != TERM_LOAD || !is_in_inner_sum(nest, term_at(nest, i)) ||
            !varies_along(access, tile->row_axis))
            continue;
        Size stride = nest_stride(nest, access, inner);
        if (varies_along(access, tile->vector_axis)) {
            for (int slide = 1; stride && slide <= 2; slide++)
                if (size_mul_int(stride, slide) == nest_stride(nest, access, tile->row_axis))
                    tile->slide = slide;
        } else {
            has_broadcast = true;
            broadcasts_in_runs &=
                stride && size_is(stride, 1) && !access->guard &&
                (tile->group || term_at(nest, i)->dtype == nest->formula->sum->operands[0]->dtype);
        }
    }
    int run = tile->lanes * (int)max_int(tile->group, 1);
    tile->multiplies_lanes = nest->target->has_lane_multiply && has_broadcast &&
                             broadcasts_in_runs && typical_extent(nest, inner) >= run &&
                             tile->lanes > 1 &&
                             (!tile->group || (tile->group == 4 && tile->order == DOT_IN_ORDER));
}

/* On a core that issues one instruction at a time, a loop costs as much as several products. */
static bool is_short_integer_sum(const Nest *nest, const Tile *tile)
{
    double steps = 1;
    for (int axis = nest->parallel_count; axis < nest->axis_count; axis++) {
        Size extent = nest_extent(nest, axis);
        int64_t unit = axis == nest->axis_count - 1 ? max_int(tile->group, 1) : 1;
        if (!size_is_constant(extent))
            return false;
        steps *= (double)divide_up(extent->value, unit);
    }
    return nest->target->is_single_issue && dtype_is_integer(nest->formula->sum->dtype) &&
           !nest->sum_guard && steps >= 1 && steps <= costs.scalar_dot_steps;
}

void tile_derive(const Nest *nest, Tile *tile)
{
    if (!is_summed_axis(nest, nest->axis_count - 1) || tile->vector_axis == NO_AXIS ||
        is_summed_axis(nest, tile->vector_axis) || sparse_axis(nest) != NO_AXIS)
        return;
    tile_find_dot(nest, tile);
    if (tile->group || !nest->block_axes)
        find_reuse(nest, tile);
    tile->unrolls_sum = is_short_integer_sum(nest, tile);
}

bool tile_packs(const Nest *nest, const Term *term)
{
    const Access *access = &nest->accesses[term->id];
    int axis = nest->tile.vector_axis;
    return varies_along(access, axis) && nest_can_pack(nest, term) &&
           (term->is_summed || (nest->tile.lanes > 1 && !nest_has_unit_stride(nest, access, axis)));
}

TileChoice *tile_choice_of(const Nest *nest)
{
    const Placement *placement = &nest->formula->root->placement;
    for (int i = 0; i < placement->tiles.count; i++)
        if (placement->tiles.items[i].border == nest->border)
            return &placement->tiles.items[i];
    return NULL;
}

static void require(const Nest *nest, bool holds, const char *rule, int number)
{
    if (holds)
        return;
    const char *label = tile_choice_of(nest)->label;
    ASSERT(label); /* choose_tiles() chooses no such tile */
    nest->context->location = nest->formula->root->node->location;
    fail(nest->context, "the tile of %s does not suit it on %s: %s%s", label, nest->target->label,
         rule, number < 0 ? "" : format_string(nest->context, " %d", number));
}

static void check_shape(const Nest *nest)
{
    const Tile *t = &nest->tile;
    int last = nest->axis_count - 1, parallel = nest->parallel_count, lanes = natural_lanes(nest);
    require(nest, t->vector_axis <= last, "vector_axis must be below", last + 1);
    require(nest, t->row_axis < parallel, "row_axis is not summed, so it must be below", parallel);
    require(nest, t->row_axis == NO_AXIS || t->row_axis != t->vector_axis,
            "row_axis and vector_axis must differ", -1);
    require(nest, t->lanes > 0 && t->lanes <= lanes && !(t->lanes & (t->lanes - 1)),
            "lanes must be a power of two up to", lanes);
    require(nest, t->vectors > 0 && t->vectors <= MAX_TILE_VECTORS, "vectors must be from 1 to",
            MAX_TILE_VECTORS);
    require(nest, t->lone_vectors >= 0 && t->lone_vectors <= MAX_TILE_VECTORS,
            "lone_vectors can be at most", MAX_TILE_VECTORS);
    require(nest, t->rows > 0 && t->rows <= MAX_TILE_ROWS, "rows must be from 1 to", MAX_TILE_ROWS);
    require(nest, t->unroll > 0 && t->unroll <= MAX_TILE_ROWS, "unroll must be from 1 to",
            MAX_TILE_ROWS);
    require(nest, t->row_axis != NO_AXIS || t->rows == 1, "rows need a row_axis", -1);
    require(nest, t->vector_axis != NO_AXIS || (!parallel && t->lanes * t->vectors == 1),
            "it needs a vector_axis", -1);
    require(nest, !sums_across_lanes(nest) || (t->vector_axis == last && t->lanes > 1),
            "a summed vector_axis needs several lanes, and must be", last);
    require(nest, !sums_across_lanes(nest) || !nest->block_axes,
            "a sum in blocks cannot have a summed vector_axis", -1);
    require(nest, t->unroll == 1 || (last >= parallel && !sums_across_lanes(nest)),
            "unroll needs a summed axis that is not the vector_axis", -1);
    require(nest,
            !nest->formula->is_ordered ||
                (t->vector_axis == parallel - 1 && t->row_axis == NO_AXIS &&
                 (t->lanes == 1 ? t->vectors == 1
                                : nest_has_unit_stride(nest, nest->store, t->vector_axis))),
            "its updates must run in order", -1);
}

static void check_loops(const Nest *nest)
{
    const Tile *t = &nest->tile;
    int order[MAX_AXES], most_depth = nest->may_be_shared ? nest->parallel_count : 0;
    require(nest, t->panels_outside <= 1 && t->halves_rows <= 1,
            "panels_outside and halves_rows are 0 or 1", -1);
    require(nest,
            !t->panels_outside ||
                (nest->formula->sum && t->vector_axis != NO_AXIS && !sums_across_lanes(nest)),
            "panels_outside needs a sum, and a vector_axis that is not summed", -1);
    require(nest, t->task_depth <= most_depth, "task_depth can be at most", most_depth);
    order_loops(nest, order);
    require(nest,
            !t->halves_rows || (t->task_depth > 0 && t->task_depth < nest->parallel_count &&
                                order[t->task_depth] == t->row_axis),
            "halves_rows needs the loop over rows just inside the tasks", -1);
}

void tile_obey(Nest *nest)
{
    const TileChoice *choice = tile_choice_of(nest);
    ASSERT(choice);
#define X(name, otherwise) .name = choice->name,
    nest->tile = (Tile){TILE_FIELDS(X)};
#undef X
    if (formula_sums_halves(nest->formula) && !nest->target->has_half_arithmetic)
        fail(nest->context, "this dump was made for half-precision arithmetic, which %s lacks",
             nest->target->label);
    check_shape(nest);
    check_loops(nest);
    tile_derive(nest, &nest->tile);
    require(nest, !nest->tile.lone_vectors || tile_can_widen(nest, &nest->tile),
            "lone_vectors needs a contraction with vectors of results, in a plain tile", -1);
    nest->tile.multiplies_lanes &= nest->tile.unroll == nest->tile.lanes;
}
