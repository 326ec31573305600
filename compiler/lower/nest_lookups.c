/* Prefetches the rows that a nest will look up in a large table, which no hardware can foresee. */
#include "cost/estimate.h"
#include "lower/nest_emitter.h"

enum { ROWS_AHEAD = 8, MOST_LINES = 8 };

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
