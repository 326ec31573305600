/* Accumulates one register tile: the loops over the summed axes, and their prefetch. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "lower/nest_emitter.h"

int vectors_of_sums(const Emitter *e)
{
    return sums_across_lanes(e->nest) ? e->nest->tile.vectors : e->vectors.units;
}

static Instruction *add_product(Emitter *e, Instruction *sum, const Term *product)
{
    Point *p = &e->point;
    Instruction *y = point_term(p, product->operands[1]);
    bool is_entry = y->op == LOOP_CONSTANT && value_is_sparse(product->operands[1]->source);
    double entry = is_entry ? scalar_to_double(y->type.dtype, y->scalar) : 0;
    if (is_entry && entry == 0)
        return sum;
    Instruction *x = point_term(p, product->operands[0]);
    if (is_entry && sum->op == LOOP_CONSTANT)
        return lanewise(p->b, ELEMENT_MUL, product->dtype, loop_splat(p->b, x, sum->type.lanes), y,
                        NULL);
    if (is_entry && (entry == 1 || entry == -1))
        return lanewise(p->b, entry > 0 ? ELEMENT_ADD : ELEMENT_SUB, product->dtype, sum, x, NULL);
    return lanewise(p->b, ELEMENT_MULADD, product->dtype, x, y, sum);
}

static Instruction *accumulate(Emitter *e, Instruction *sum)
{
    Point *p = &e->point;
    const Term *total = e->nest->formula->sum, *summand = total->operands[0];
    Size guard = point_size(p, e->nest->sum_guard);
    if (guard && size_is(guard, 0))
        return sum;
    if (e->nest->tile.group)
        return add_dot(e, sum);
    Instruction *next;
    if (total->element == ELEMENT_ADD && summand->kind == TERM_ELEMENT &&
        summand->element == ELEMENT_MUL && element_accepts(ELEMENT_MULADD, total->dtype))
        next = add_product(e, sum, summand);
    else
        next = lanewise(p->b, total->element, total->dtype, sum, point_term(p, summand), NULL);
    if (!p->active || !sums_across_lanes(e->nest))
        return next;
    Instruction *lane = loop_ramp(p->b, loop_type(DTYPE_I32, e->nest->tile.lanes));
    Instruction *is_active =
        lanewise(p->b, ELEMENT_LT, DTYPE_BOOL, lane, loop_size(p->b, DTYPE_I32, p->active), NULL);
    return loop_select(p->b, is_active, next, sum);
}

/* How far the prefetch moves at each step, so that the next panel has arrived when this one's last
 * tile ends. */
static Size prefetch_step(const Emitter *e)
{
    const Nest *nest = e->nest;
    Size steps = size_constant(nest->context, 1);
    bool is_inside = false;
    for (int depth = 0; depth < first_block_axis(nest); depth++) {
        int axis = depth < nest->parallel_count ? e->order[depth] : depth;
        int64_t tile = axis == nest->tile.row_axis ? nest->tile.rows : unit_of(nest, axis);
        if (axis == nest->axis_count - 1)
            tile *= nest->tile.unroll;
        if (is_inside)
            steps = size_mul(steps, size_div_up_int(nest_extent(nest, axis), tile));
        is_inside |= axis == nest->tile.vector_axis;
    }
    Size step = size_div_up(nest->panel_bytes, size_max_int(steps, 1));
    return e->first_half ? size_mul(step, size_sub(size_add_int(e->first_half, 3), e->end_half))
                         : step;
}

static void prefetch(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    Size step = prefetch_step(e);
    int64_t lines = divide_up(size_typical(step), CACHE_LINE_BYTES);
    Instruction *done = loop_get(b, e->prefetched_bytes);
    Size at = loop_bind(b, done, RANGE_ANY);
    for (int64_t i = 0; i < lines; i++)
        loop_prefetch(b, nest->accesses[nest->streamed->id].pointer,
                      size_add_int(at, i * CACHE_LINE_BYTES));
    loop_set(b, e->prefetched_bytes,
             loop_binary(b, ELEMENT_ADD, done, loop_size(b, done->type.dtype, step)));
}

void start_prefetch(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    Point start = e->point;
    for (int i = 0; i < nest->axis_count; i++)
        if (i >= nest->parallel_count || !start.at[i] || i == nest->tile.row_axis)
            start.at[i] = size_constant(nest->context, 0);
    start.at[nest->tile.vector_axis] = e->vectors.first;
    Size bytes = size_mul_int(point_size(&start, nest->accesses[nest->streamed->id].offset),
                              dtype_bytes(nest->streamed->dtype));
    e->prefetched_bytes =
        loop_variable(b, loop_size(b, b->module->index_dtype, size_add(bytes, nest->panel_bytes)));
}

/* Straight-line code for `steps` along the innermost summed axis. `sums` holds values. Where the
 * window slides, all the products of one element come together, so that its register is soon free.
 */
static void emit_products(Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS],
                          Extent steps)
{
    const Nest *nest = e->nest;
    Point *p = &e->point;
    int inner = nest->axis_count - 1, rows = e->rows.units, slide = nest->tile.slide;
    point_enter(p, b);
    p->steps = steps.units;
    for (int element = 0; element < steps.units + slide * (rows - 1); element++) {
        if (tile_has_scalar_dots(nest, &nest->tile)) /* no register can keep a load */
            point_enter(p, b);
        for (int row = 0; row < rows; row++) {
            p->step = element - slide * row;
            if (p->step < 0 || p->step >= steps.units)
                continue;
            if (steps.first)
                p->at[inner] = size_add_int(steps.first, (int64_t)p->step * unit_of(nest, inner));
            e->group_active = p->step == steps.units - 1 ? steps.last_active : NULL;
            if (nest->tile.pairs_rows && row % 2 == 0)
                add_blocks(e, sums, row);
            for (int vector = 0; vector < e->vectors.units && !nest->tile.pairs_rows; vector++) {
                join_functions(e, row * e->vectors.units + vector, true);
                move_to(e, row, vector);
                sums[row][vector] = accumulate(e, sums[row][vector]);
            }
        }
    }
    p->steps = 0;
}

/* Nibbles take the steps twice, once for each half of their bytes. */
static void emit_steps(Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS],
                       Extent steps)
{
    bool has_halves = e->nest->tile.unpacking == UNPACK_NIBBLES;
    for (int half = 0; half <= has_halves; half++) {
        if (has_halves)
            e->point.at[e->nest->axis_count - 2] = size_constant(b->context, half);
        emit_products(e, b, sums, steps);
    }
}

static void emit_steps_on_variables(Emitter *e, LoopBuilder *b, Extent steps)
{
    Instruction *sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    for (int row = 0; row < rows_of_sums(e); row++)
        for (int vector = 0; vector < e->vectors.units; vector++)
            sums[row][vector] = loop_get(b, e->sums[row][vector]);
    emit_steps(e, b, sums, steps);
    for (int row = 0; row < rows_of_sums(e); row++)
        for (int vector = 0; vector < e->vectors.units; vector++)
            loop_set(b, e->sums[row][vector], sums[row][vector]);
}

static void emit_inner_sum(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    int inner = nest->axis_count - 1;
    bool is_vector = sums_across_lanes(nest);
    Stretches list = stretches_of(nest, inner, is_vector ? nest->tile.vectors : nest->tile.unroll);
    for (int i = 0; i < list.count; i++) {
        Size counter;
        OpenRuns runs = {0};
        LoopBuilder body = i == 0 ? begin_runs(e, b, inner, list.items[i].count, &counter, &runs)
                                  : repeat(b, list.items[i].count, &counter);
        Extent steps = extent_at(e, &body, inner, &list.items[i], counter);
        if (is_vector) {
            e->vectors = steps;
            steps = (Extent){NULL, 1, NULL};
        }
        if (nest->streamed && i == 0)
            prefetch(e, &body);
        if (i == 0 && !is_vector)
            prefetch_next_rows(e, &body, steps);
        emit_steps_on_variables(e, &body, steps);
        end_runs(e, &runs);
    }
}

static void add_block(Emitter *e, LoopBuilder *b)
{
    Instruction *block_sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    if (e->nest->streamed)
        prefetch(e, b);
    compute_block_sums(e, b, block_sums);
    point_enter(&e->point, b);
    for (int row = 0; row < e->rows.units; row++) {
        for (int vector = 0; vector < e->vectors.units; vector++) {
            move_to(e, row, vector);
            e->point.sum = block_sums[row][vector];
            loop_set(b, e->sums[row][vector], accumulate(e, loop_get(b, e->sums[row][vector])));
        }
    }
}

static void emit_sum(Emitter *e, LoopBuilder *b, int axis)
{
    const Nest *nest = e->nest;
    if (e->block && axis == first_block_axis(nest)) {
        add_block(e, b);
        return;
    }
    if (axis < nest->axis_count - 1) {
        OpenRuns runs;
        LoopBuilder body =
            begin_runs(e, b, axis, nest_extent(nest, axis), &e->point.at[axis], &runs);
        emit_sum(e, &body, axis + 1);
        end_runs(e, &runs);
        return;
    }
    point_enter(&e->point, b);
    Size guard = point_size(&e->point, e->hoisted_guard);
    LoopBuilder body = guard && !size_is(guard, 1) ? loop_if(b, guard, NULL) : *b;
    if (axis == nest->axis_count)
        emit_steps_on_variables(e, &body, (Extent){NULL, 1, NULL});
    else if (e->row_guard)
        branch_on_rows(e, &body, emit_inner_sum);
    else
        emit_inner_sum(e, &body);
}

/* What the sum at the point starts from. */
static Instruction *first_sum(Emitter *e, int row, int vector)
{
    const Nest *nest = e->nest;
    const Term *sum = nest->formula->sum, *biased = nest->biased;
    if (nest->tile.has_short_sums)
        return loop_integer(e->point.b, loop_type(DTYPE_I16, 2 * nest->tile.lanes), 0);
    if (!biased)
        return loop_constant(e->point.b, loop_type(sum->dtype, nest->tile.lanes),
                             element_identity(sum->element, sum->dtype));
    move_to(e, row, vector);
    Instruction *bias = point_term(&e->point, biased->operands[biased->operands[0] == sum]);
    return loop_splat(e->point.b, bias, nest->tile.lanes);
}

static void sum_in_variables(Emitter *e, LoopBuilder *b, int vectors)
{
    const Nest *nest = e->nest;
    ElementOp op = nest->formula->sum->element;
    for (int row = 0; row < rows_of_sums(e); row++)
        for (int vector = 0; vector < vectors; vector++)
            e->sums[row][vector] = loop_variable(b, e->sums[row][vector]);
    emit_sum(e, b, nest->parallel_count);
    for (int row = 0; row < rows_of_sums(e); row++) {
        Instruction **sums = e->sums[row];
        for (int vector = 0; vector < vectors; vector++)
            sums[vector] = whole_sum(e, b, row, vector, loop_get(b, sums[vector]));
        for (int vector = 1; sums_across_lanes(nest) && vector < vectors; vector++)
            sums[0] = loop_binary(b, op, sums[0], sums[vector]);
        if (sums_across_lanes(nest))
            sums[0] = loop_reduce(b, op, sums[0]);
    }
}

/* Every step of a sum of known length, with no loop. */
static void sum_in_values(Emitter *e, LoopBuilder *b, int axis)
{
    const Nest *nest = e->nest;
    int64_t extent = nest_extent(nest, axis)->value, unit = unit_of(nest, axis);
    if (axis == nest->axis_count - 1) {
        Size rest = extent % unit ? size_constant(nest->context, extent % unit) : NULL;
        emit_steps(e, b, e->sums,
                   (Extent){size_constant(nest->context, 0), (int)divide_up(extent, unit), rest});
        return;
    }
    for (int64_t step = 0; step < extent; step++) {
        e->point.at[axis] = size_constant(nest->context, step);
        sum_in_values(e, b, axis + 1);
    }
}

void compute_sums(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    int inner = nest->axis_count - 1;
    int vectors = vectors_of_sums(e);
    bool is_straight =
        inner == nest->parallel_count && !sums_across_lanes(nest) && !e->hoisted_guard &&
        !e->row_guard && !nest->streamed && !e->block &&
        size_is(nest_extent(nest, inner), (int64_t)nest->tile.unroll * unit_of(nest, inner));
    point_enter(&e->point, b);
    for (int row = 0; row < rows_of_sums(e); row++)
        for (int vector = 0; vector < vectors; vector++)
            e->sums[row][vector] = first_sum(e, (int)min_int(row, e->rows.units - 1), vector);
    swap_blocks(e, b, e->sums);
    bool is_half = formula_sums_halves(nest->formula);
    if (is_half)
        begin_halves(e, b);
    if (!is_half && (is_straight || nest->tile.unrolls_sum))
        sum_in_values(e, b, nest->parallel_count);
    else
        sum_in_variables(e, b, vectors);
    swap_blocks(e, b, e->sums);
    add_extra_steps(e, b);
    if (sums_across_lanes(nest)) {
        e->vectors = (Extent){NULL, 1, NULL};
        e->point.lane = size_constant(nest->context, 0);
        e->point.active = NULL;
    }
}
