/* Emits a nest's loops, and at each tile applies the tail to the sums and stores. */
#include "cost/costs.h"
#include "lower/nest_emitter.h"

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
    if (e->nest->tile.lanes_in_pass)
        compute_sums_in_passes(e, b);
    else if (e->nest->formula->sum)
        compute_sums(e, b);
    point_enter(p, b);
    const Tile *tile = &e->nest->tile;
    if (tile->row_axis != NO_AXIS && size_is(nest_extent(e->nest, tile->row_axis), e->rows.units) &&
        tile->row_axis == interleaved_axis(e->nest, tile->vector_axis, tile->lanes)) {
        for (int vector = 0; vector < e->vectors.units; vector++)
            store_interleaved(e, vector);
        return;
    }
    store_tile(e);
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

static void emit_loops(Emitter *e, LoopBuilder *b, int depth)
{
    const Nest *nest = e->nest;
    if (depth == nest->parallel_count) {
        advance_streams(e, b);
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
        if (depth < nest->tile.task_depth)
            body = select_stretch(&rest, &list.items[i], i == list.count - 1, &position, &counter);
        else if (depth == nest->tile.task_depth && e->first_half)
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
        prefetch_lookups(e, &body, depth);
        emit_loops(e, &body, depth + 1);
    }
}

static void emit_nest(KernelBuilder *k, Nest *nest, LoopBuilder *b)
{
    Emitter *e = NEW(nest->context, Emitter);
    e->nest = e->point.nest = nest;
    e->point.lane = size_constant(nest->context, 0);
    e->rows.units = e->vectors.units = 1;
    if (sums_across_lanes(nest) || nest->tile.lanes_in_pass)
        nest->biased = NULL;
    if (nest->block_axes)
        split_at_blocks(e);
    order_loops(nest, e->order);
    hoist_guard(e);
    plan_runs(e);
    plan_halves(e);

    Size counts[MAX_AXES];
    for (int depth = 0; depth < nest->tile.task_depth; depth++)
        counts[depth] = tile_count(nest, e->order[depth]);
    LoopBuilder body = *b;
    if (nest->tile.halves_rows)
        body = kernel_halved_tasks(k, nest->tile.task_depth, counts, e->task_counters,
                                   &e->first_half, &e->end_half);
    else if (nest->tile.task_depth)
        body = kernel_tasks(k, nest->tile.task_depth, counts, e->task_counters);
    start_streams(e, &body);
    emit_loops(e, &body, 0);
}

/* Where the weights come from memory, a few rows do better one by one too: the first streams the
 * panels in, and the others find them in the cache. */
static int most_lone_rows(const Nest *nest)
{
    return nest->streamed && !nest->tile.group && nest->streamed->dtype == DTYPE_F32
               ? (int)costs.lone_rows
               : 1;
}

/* The same loops for a single row, whose tile spans several panels. It is faster without prefetch:
 * the core follows each panel as a stream of its own. */
static Nest *lone_nest(const Nest *nest)
{
    Nest *lone = duplicate(nest->context, nest, 1, sizeof *nest);
    Tile *tile = &lone->tile;
    int count = nest->formula->terms.count;
    lone->accesses = duplicate(nest->context, nest->accesses, count + 1, sizeof *nest->accesses);
    lone->store = &lone->accesses[count];
    lone->streamed = NULL;
    lone->ahead.count = 0;
    tile->vectors = tile->lone_vectors;
    tile->rows = 1;
    tile->halves_rows = 0;
    return lone;
}

/* Gives the number of its tasks. */
static Size emit_branch(KernelBuilder *k, Nest *nest, LoopBuilder branch)
{
    LoopBuilder body = k->body;
    Size outer_tasks = k->task_count;
    k->body = branch;
    emit_nest(k, nest, &branch);
    Size tasks = k->task_count;
    k->body = body;
    k->task_count = outer_tasks;
    return tasks;
}

void nest_emit(KernelBuilder *k, Nest *nest, LoopBuilder *b)
{
    const Tile *tile = &nest->tile;
    Size one = size_constant(nest->context, 1);
    Size rows = tile->row_axis == NO_AXIS ? one : nest_extent(nest, tile->row_axis);
    Size is_lone = size_less_equal(rows, size_constant(nest->context, most_lone_rows(nest)));
    Truth truth = tile->lone_vectors ? size_truth(is_lone) : REFUTED;
    if (truth != UNKNOWN) {
        emit_nest(k, truth == PROVED ? lone_nest(nest) : nest, b);
        return;
    }
    LoopBuilder many, single = loop_if(b, is_lone, &many);
    Size single_tasks = emit_branch(k, lone_nest(nest), single);
    Size tasks = emit_branch(k, nest, many);
    if (tile->task_depth)
        k->task_count = size_select(is_lone, single_tasks, tasks);
}
