/* Prefetches rows that no hardware foresees: those that a nest will look up in a large table, and
 * those of a product's next tile. */
#include "cost/estimate.h"
#include "lower/nest_emitter.h"

enum { ROWS_AHEAD = 16, MOST_LINES = 8 };

void prefetch_lookups(Emitter *e, LoopBuilder *b, int depth)
{
    const Nest *nest = e->nest;
    int axis = e->order[depth], vector = nest->tile.vector_axis;
    if (!nest->formula->lookups.count || nest->formula->sum || !nest->target->l2_bytes ||
        depth != nest->parallel_count - 2 || e->order[depth + 1] != vector)
        return;
    Point ahead = e->point;
    point_enter(&ahead, b);
    ahead.at[axis] = size_min(size_add_int(ahead.at[axis], ROWS_AHEAD),
                              size_add_int(nest_extent(nest, axis), -1));
    ahead.at[vector] = ahead.lane = size_constant(nest->context, 0);
    ahead.active = NULL;
    ahead.rows = 1;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        const Access *access = &nest->accesses[i];
        int64_t bytes = dtype_bytes(term->dtype);
        if (!term->source || access->guard || nest_stride(nest, access, axis) ||
            !nest_has_unit_stride(nest, access, vector) ||
            size_range(nest_extent(nest, vector)).low < 1 ||
            shape_typical_count(&term->source->shape) * (double)bytes <= nest->target->l2_bytes)
            continue;
        Size start = size_mul_int(point_size(&ahead, access->offset), bytes);
        int64_t lines = divide_up(typical_extent(nest, vector) * bytes, CACHE_LINE_BYTES);
        for (int64_t line = 0; line < min_int(lines, MOST_LINES); line++)
            loop_prefetch(b, access->pointer, size_add_int(start, line * CACHE_LINE_BYTES));
    }
}

/* Each panel passes over all the rows. If they outgrow L2, a tile would start by waiting for its
 * own, so the one before runs through them at its sum's pace. Beside the prefetch of
 * weights that gains nothing. */
void prefetch_next_rows(Emitter *e, LoopBuilder *b, Extent steps)
{
    const Nest *nest = e->nest;
    const Tile *tile = &nest->tile;
    int inner = nest->axis_count - 1;
    if (!tile->panels_outside || tile->row_axis == NO_AXIS || inner != nest->parallel_count ||
        nest->streamed || tile->group || nest->formula->lookups.count || e->rows.units < tile->rows)
        return;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        const Access *access = &nest->accesses[i];
        if (!term->is_summed || !term->source || varies_along(access, tile->vector_axis) ||
            !nest_has_unit_stride(nest, access, inner))
            continue;
        Size pitch = nest_stride(nest, access, tile->row_axis);
        int64_t depth = typical_extent(nest, inner), bytes = dtype_bytes(term->dtype);
        if (!pitch || size_typical(pitch) < depth || size_typical(pitch) > depth + depth / 8 ||
            typical_extent(nest, tile->row_axis) * depth * bytes < nest->target->l2_bytes)
            continue;
        Point next = e->point;
        next.at[tile->row_axis] = size_add_int(e->rows.first, tile->rows);
        next.at[inner] = size_mul_int(steps.first, tile->rows);
        Size at = size_mul_int(point_size(&next, access->offset), bytes);
        for (int64_t done = 0; done < (int64_t)steps.units * tile->rows * bytes;
             done += CACHE_LINE_BYTES)
            loop_prefetch(b, access->pointer, size_add_int(at, done));
    }
}
