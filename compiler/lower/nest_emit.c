/* Emits a nest's loops, and at each tile applies the tail to the sums and stores. */
#include "cost/estimate.h"
#include "lower/nest_emitter.h"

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

Extent extent_at(Emitter *e, LoopBuilder *b, int axis, const Stretch *stretch, Size counter)
{
    int64_t unit = unit_of(e->nest, axis);
    Extent extent = {size_add(stretch->start, size_mul_int(counter, unit * stretch->units)),
                     stretch->units, NULL};
    if (stretch->is_ragged) {
        Size last = size_add_int(extent.first, unit * (stretch->units - 1));
        Size left = size_sub(nest_extent(e->nest, axis), last);
        if (size_is(stretch->count, 1) &&
            size_is_constant(size_mod_int(nest_extent(e->nest, axis), unit)))
            extent.last_active = size_mod_int(nest_extent(e->nest, axis), unit);
        else
            extent.last_active =
                loop_bind(b, loop_size(b, b->module->index_dtype, size_min_int(left, unit)),
                          (Range){1, unit});
    }
    return extent;
}

void move_to(Emitter *e, int row, int vector)
{
    const Tile *tile = &e->nest->tile;
    Point *p = &e->point;
    p->row = row;
    p->rows = e->rows.units;
    if (tile->row_axis != NO_AXIS)
        p->at[tile->row_axis] = size_add_int(e->rows.first, row);
    if (tile->vector_axis != NO_AXIS && e->vectors.first)
        point_set_vector(p, size_add_int(e->vectors.first, (int64_t)vector * tile->lanes),
                         vector == e->vectors.units - 1 ? e->vectors.last_active : NULL);
}

static void emit_tile(Emitter *e, LoopBuilder *b)
{
    Point *p = &e->point;
    if (e->nest->formula->sum)
        compute_sums(e, b);
    point_enter(p, b);
    for (int row = 0; row < e->rows.units; row++) {
        for (int vector = 0; vector < e->vectors.units; vector++) {
            move_to(e, row, vector);
            p->sum = e->sums[row][vector];
            point_store(p, point_term(p, e->nest->formula->result));
        }
    }
}

static int units_along(const Nest *nest, int axis)
{
    if (axis == nest->tile.vector_axis)
        return nest->tile.vectors;
    return axis == nest->tile.row_axis ? nest->tile.rows : 1;
}

static Size tile_count(const Nest *nest, int axis)
{
    Stretches list = stretches_of(nest, axis, units_along(nest, axis));
    Size count = size_constant(nest->context, 0);
    for (int i = 0; i < list.count; i++)
        count = size_add(count, list.items[i].count);
    return count;
}

/* Enters the stretch if the task's tile lies in it, and leaves `rest` for the other stretches. */
static LoopBuilder select_stretch(LoopBuilder *rest, const Stretch *stretch, bool is_last,
                                  Size *position, Size *counter)
{
    LoopBuilder outer = *rest;
    LoopBuilder body =
        is_last ? outer : loop_if(&outer, size_less(*position, stretch->count), rest);
    Range range = size_range(size_index(0, stretch->count));
    *counter = size_constant(body.context, 0);
    if (range.high > 0) {
        *counter = loop_bind(&body, loop_size(&body, body.module->index_dtype, *position), range);
        if (!size_is_constant(stretch->count))
            (*counter)->symbol->limit = size_add_int(stretch->count, -1);
    }
    *position = size_sub(*position, stretch->count);
    return body;
}

/* The halves share the first stretch, and the second also takes what is left over. */
static LoopBuilder repeat_in_halves(const Emitter *e, LoopBuilder *b, const Stretch *stretch,
                                    bool is_first, Size *counter)
{
    Size has_second = size_add_int(e->end_half, -1);
    if (!is_first) {
        LoopBuilder second = loop_if(b, has_second, NULL);
        return repeat(&second, stretch->count, counter);
    }
    Size middle = size_div_up_int(stretch->count, 2);
    LoopBuilder body = loop_for(b, size_mul(e->first_half, middle),
                                size_select(has_second, stretch->count, middle), 1, counter);
    limit_counter(*counter, stretch->count);
    return body;
}

/* Threads that share the panels must each read all the rows, fresh from another core's cache. With
 * enough rows they do better to take half of those each, and keep to them from layer to layer. */
static bool halves_rows(const Emitter *e)
{
    enum { FEWEST_ROWS = 96 };
    const Nest *nest = e->nest;
    int depth = e->task_depth, rows = nest->tile.row_axis;
    return nest->streamed && depth > 0 && depth < nest->parallel_count && e->order[depth] == rows &&
           size_typical(nest_extent(nest, rows)) >= FEWEST_ROWS;
}

static void emit_loops(Emitter *e, LoopBuilder *b, int depth)
{
    const Nest *nest = e->nest;
    if (depth == nest->parallel_count) {
        emit_tile(e, b);
        return;
    }
    int axis = e->order[depth];
    Stretches list = stretches_of(nest, axis, units_along(nest, axis));
    LoopBuilder rest = *b;
    Size position = e->task_counters[depth];
    for (int i = 0; i < list.count; i++) {
        Size counter;
        LoopBuilder body;
        if (depth < e->task_depth)
            body = select_stretch(&rest, &list.items[i], i == list.count - 1, &position, &counter);
        else if (depth == e->task_depth && e->first_half)
            body = repeat_in_halves(e, b, &list.items[i], i == 0, &counter);
        else
            body = repeat(b, list.items[i].count, &counter);
        Extent extent = extent_at(e, &body, axis, &list.items[i], counter);
        e->point.at[axis] = extent.first;
        if (axis == nest->tile.row_axis)
            e->rows = extent;
        if (axis == nest->tile.vector_axis)
            e->vectors = extent;
        if (axis == nest->tile.vector_axis && nest->streamed)
            start_prefetch(e, &body);
        emit_loops(e, &body, depth + 1);
    }
}

/* The rows and the vectors go innermost, unless a panel is to stay in cache: then the vectors go
 * outside every axis along which the panel does not change. */
static void order_loops(Emitter *e)
{
    const Nest *nest = e->nest;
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
                e->order[count++] = axis;
        if (inside && tile->row_axis != NO_AXIS)
            e->order[count++] = tile->row_axis;
        if (has_vectors && inside != tile->panels_outside)
            e->order[count++] = tile->vector_axis;
    }
}

void nest_emit(Nest *nest, LoopBuilder *b, bool as_tasks)
{
    enum { ENOUGH_TASKS = 12 };
    Emitter *e = NEW(nest->context, Emitter);
    e->nest = e->point.nest = nest;
    e->point.lane = size_constant(nest->context, 0);
    e->rows.units = e->vectors.units = 1;
    if (sums_across_lanes(nest))
        nest->biased = NULL;
    order_loops(e);
    hoist_guard(e);

    Size counts[MAX_AXES];
    for (int64_t tasks = 1;
         as_tasks && tasks < ENOUGH_TASKS && e->task_depth < nest->parallel_count;) {
        int axis = e->order[e->task_depth];
        counts[e->task_depth++] = tile_count(nest, axis);
        tasks *= max_int(size_typical(tile_count(nest, axis)), 1);
        /* Tasks inside a panel would each start its prefetch again. */
        if (axis == nest->tile.vector_axis && nest->streamed && tasks > 1)
            break;
    }
    LoopBuilder body = *b;
    if (halves_rows(e))
        body = kernel_halved_tasks(nest->kernel, e->task_depth, counts, e->task_counters,
                                   &e->first_half, &e->end_half);
    else if (e->task_depth)
        body = kernel_tasks(nest->kernel, e->task_depth, counts, e->task_counters);
    emit_loops(e, &body, 0);
}
