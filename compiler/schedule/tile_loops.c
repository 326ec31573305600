/* How tiles cover a nest's axes, and the order of the loops over them. */
#include "schedule/tile.h"

#include "cost/estimate.h"

bool sums_across_lanes(const Nest *nest)
{
    return nest->tile.vector_axis >= nest->parallel_count;
}

bool tests_before_sum(const Nest *nest, const Tile *tile, Size guard)
{
    int inner = nest->axis_count - 1;
    return nest->formula->sum_condition && nest->formula->is_contraction &&
           !nest->formula->lookups.count && !nest->target->has_scarce_ram &&
           is_summed_axis(nest, inner) && tile->vector_axis != NO_AXIS &&
           (double)typical_extent(nest, inner) >= costs.skipped_depth &&
           !size_contains(guard, nest->axes[inner]) &&
           !size_contains(guard, nest->axes[tile->vector_axis]);
}

static bool is_long_chain(const Term *term)
{
    return term->element == ELEMENT_EXP || term->element == ELEMENT_QUICK_EXP ||
           term->element == ELEMENT_TANH || term->element == ELEMENT_ERF ||
           term->element == ELEMENT_LOG;
}

static bool is_plain_step(const Term *term)
{
    switch (term->element) {
    case ELEMENT_CAST:
        return dtype_is_integer(term->operands[0]->dtype) &&
               dtype_bytes(term->operands[0]->dtype) <= (int)sizeof(float);
    case ELEMENT_XOR:
    case ELEMENT_BITCAST:
        return true;
    case ELEMENT_NEG:
    case ELEMENT_ADD:
    case ELEMENT_SUB:
    case ELEMENT_MUL:
    case ELEMENT_DIV:
    case ELEMENT_MIN:
    case ELEMENT_MAX:
        return term->dtype == DTYPE_F32;
    default:
        return false;
    }
}

bool tile_can_join(const Nest *nest, const Term *term)
{
    const Tile *tile = &nest->tile;
    const Access *access = &nest->accesses[term->id];
    bool is_narrow =
        dtype_is_integer(term->dtype) && dtype_bytes(term->dtype) <= (int)sizeof(float);
    return term->kind == TERM_ELEMENT && term != nest->biased &&
           (term->dtype == DTYPE_F32 || is_narrow) &&
           (is_long_chain(term) || is_plain_step(term)) &&
           varies_along(access, tile->vector_axis) &&
           (tile->row_axis == NO_AXIS || varies_along(access, tile->row_axis));
}

bool tile_joins_vectors(const Nest *nest, bool is_summed)
{
    const Tile *tile = &nest->tile;
    if (tile->lanes == 1 || tile->lanes * (int)sizeof(float) > nest->target->vector_bytes ||
        nest->target->is_single_issue || nest->formula->is_ordered ||
        (is_summed ? tile->slide : sums_across_lanes(nest)))
        return false;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        if (term->is_summed == is_summed && tile_can_join(nest, term) &&
            (is_long_chain(term) ||
             (term->element == ELEMENT_CAST && dtype_bytes(term->dtype) == 1 &&
              term->operands[0]->dtype == DTYPE_I32)))
            return true;
    }
    return false;
}

int interleaved_axis(const Nest *nest, int axis, int lanes)
{
    int last = nest->parallel_count - 1;
    if (axis == NO_AXIS || axis >= last || lanes < 2 || lanes > MAX_TILE_ROWS ||
        nest->formula->is_ordered || nest->store->guard ||
        !nest_has_unit_stride(nest, nest->store, last))
        return NO_AXIS;
    Size count = nest_extent(nest, last);
    return size_is_constant(count) && count->value > 1 && count->value <= MOST_INTERLEAVED &&
                   nest_stride(nest, nest->store, axis) == count
               ? last
               : NO_AXIS;
}

int tile_tail_rows(int rows)
{
    if (rows <= 3)
        return 1;
    return rows <= 8 ? 2 : 4;
}

static void add_stretch(Stretches *list, Size start, Size count, int units, bool is_ragged)
{
    if (!size_is(count, 0))
        list->items[list->count++] = (Stretch){start, count, units, is_ragged};
}

int unit_of(const Nest *nest, int axis)
{
    if (axis == nest->tile.vector_axis)
        return nest->tile.lanes;
    return axis == nest->axis_count - 1 && axis >= nest->parallel_count && nest->tile.group
               ? nest->tile.group
               : 1;
}

Stretches stretches_of(const Nest *nest, int axis, int units)
{
    Size extent = nest_extent(nest, axis), one = size_constant(nest->context, 1);
    int64_t unit = unit_of(nest, axis), tile = unit * units;
    Size count = size_div_int(extent, tile), rest = size_mod_int(extent, tile);
    Size start = size_mul_int(count, tile);
    Stretches list = {0};
    bool is_vector = axis == nest->tile.vector_axis && unit > 1;
    if (is_vector && units == 1 && !size_is_constant(rest) && nest->target->has_masked_memory &&
        nest->formula->sum && axis < nest->parallel_count) {
        add_stretch(&list, size_constant(nest->context, 0), size_div_up_int(extent, unit), 1, true);
        return list;
    }
    add_stretch(&list, size_constant(nest->context, 0), count, units, false);
    if (size_is_constant(rest)) {
        if (rest->value)
            add_stretch(&list, start, one, (int)divide_up(rest->value, unit), rest->value % unit);
    } else if (is_vector && nest->target->has_masked_memory) {
        add_stretch(&list, start, size_div_up_int(rest, unit), 1, true);
    } else {
        int middle = axis == nest->tile.row_axis && nest->formula->sum ? tile_tail_rows(units) : 1;
        count = size_div_int(rest, middle * unit);
        add_stretch(&list, start, count, middle, false);
        add_stretch(&list, size_add(start, size_mul_int(count, middle * unit)),
                    size_div_up_int(size_mod_int(rest, middle * unit), unit), 1, is_vector);
    }
    return list;
}

int units_along(const Nest *nest, int axis)
{
    if (axis == nest->tile.vector_axis)
        return nest->tile.vectors;
    return axis == nest->tile.row_axis ? nest->tile.rows : 1;
}

Size tile_count(const Nest *nest, int axis)
{
    Stretches list = stretches_of(nest, axis, units_along(nest, axis));
    Size count = size_constant(nest->context, 0);
    for (int i = 0; i < list.count; i++)
        count = size_add(count, list.items[i].count);
    return count;
}

/* The rows and the vectors go innermost, unless a panel is to stay in cache: then the vectors go
 * outside every axis along which the panel does not change. */
void order_loops(const Nest *nest, int *order)
{
    const Tile *tile = &nest->tile;
    uint64_t panel_axes = 0;
    for (int i = 0; i < nest->formula->terms.count; i++)
        if (nest->formula->terms.items[i]->is_summed && nest->formula->terms.items[i]->source &&
            varies_along(&nest->accesses[i], tile->vector_axis))
            panel_axes |= nest->accesses[i].axes;
    int count = 0;
    bool has_vectors = tile->vector_axis != NO_AXIS && !sums_across_lanes(nest);
    for (int inside = 0; inside < 2; inside++) {
        for (int axis = 0; axis < nest->parallel_count; axis++)
            if (axis != tile->row_axis && axis != tile->vector_axis &&
                inside == (tile->panels_outside && !(panel_axes >> axis & 1)))
                order[count++] = axis;
        if (inside && tile->row_axis != NO_AXIS)
            order[count++] = tile->row_axis;
        if (has_vectors && inside != tile->panels_outside)
            order[count++] = tile->vector_axis;
    }
}
