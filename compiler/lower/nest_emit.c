/* Emits a nest's loops, and inside them the register tile: accumulate, apply the tail, store. */
#include "lower/point.h"
#include "schedule/estimate.h"

enum { MAX_STRETCHES = 3, LINE_BYTES = 64 };

/* `count` tiles of `units` rows, vectors or steps each, from `start` on. */
typedef struct {
    Size start, count;
    int units;
    bool is_ragged; /* its last vector may be partial */
} Stretch;

typedef struct {
    int count;
    Stretch items[MAX_STRETCHES];
} Stretches;

typedef struct {
    Size first; /* along its axis */
    int units;
    Size last_active;
} Extent;

typedef struct {
    Nest *nest;
    Point point;
    int order[MAX_AXES]; /* the parallel axes, outermost first */
    int task_depth;      /* how many of those the task decides */
    Size task_counters[MAX_AXES];
    Extent rows, vectors;
    Instruction *sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    Size hoisted_guard;
    Instruction *prefetched_bytes; /* a variable */
} Emitter;

static void add_stretch(Stretches *list, Size start, Size count, int units, bool is_ragged)
{
    if (!size_is(count, 0))
        list->items[list->count++] = (Stretch){start, count, units, is_ragged};
}

static int unit_of(const Nest *nest, int axis)
{
    if (axis == nest->tile.vector_axis)
        return nest->tile.lanes;
    return axis == nest->axis_count - 1 && axis >= nest->parallel_count && nest->tile.group
               ? nest->tile.group
               : 1;
}

/* Whole tiles, and then what is left: in one piece if its size is known, else in smaller tiles. */
static Stretches stretches_of(const Nest *nest, int axis, int units)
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

static Extent extent_at(Emitter *e, LoopBuilder *b, int axis, const Stretch *stretch, Size counter)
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

static void move_to(Emitter *e, int row, int vector)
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

static bool sums_across_lanes(const Nest *nest)
{
    return nest->tile.vector_axis >= nest->parallel_count;
}

static Instruction *add_dot(Emitter *e, Instruction *sum)
{
    const Tile *tile = &e->nest->tile;
    const Term *operands[2];
    Point *p = &e->point;
    nest_dot_operands(e->nest, operands);
    Instruction *x = point_load_group(p, operands[0], tile->group);
    const Access *weights = &e->nest->accesses[operands[1]->id];
    Size offset = point_size(p, weights->offset);
    if (!size_is_constant(p->lane))
        offset = size_substitute(offset, p->lane, size_constant(p->b->context, 0));
    Instruction *y = point_recall(p, operands[1]->id, offset, NULL);
    if (!y) {
        y = loop_load(p->b, loop_type(operands[1]->dtype, tile->lanes * tile->group),
                      weights->pointer, offset);
        if (e->nest->target->dot.is_paired)
            y = loop_shuffle(p->b, y, y, tile->group, (const int[]){0, 2, 1, 3});
        point_remember(p, operands[1]->id, offset, NULL, y);
    }
    return loop_dot(p->b, sum, x, y);
}

static Instruction *add_product(Emitter *e, Instruction *sum, const Term *product)
{
    Point *p = &e->point;
    Instruction *y = point_term(p, product->operands[1]);
    const Value *source = product->operands[1]->source;
    bool is_entry = y->op == LOOP_CONSTANT && source && value_array(source) &&
                    source->node->attributes.constant->is_sparse;
    if (is_entry && y->scalar.real == 0)
        return sum;
    Instruction *x = point_term(p, product->operands[0]);
    if (is_entry && sum->op == LOOP_CONSTANT)
        return lanewise(p->b, ELEMENT_MUL, product->dtype, loop_splat(p->b, x, sum->type.lanes), y,
                        NULL);
    if (is_entry && (y->scalar.real == 1 || y->scalar.real == -1))
        return lanewise(p->b, y->scalar.real > 0 ? ELEMENT_ADD : ELEMENT_SUB, product->dtype, sum,
                        x, NULL);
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
    for (int depth = 0; depth < nest->axis_count; depth++) {
        int axis = depth < nest->parallel_count ? e->order[depth] : depth;
        int64_t tile = axis == nest->tile.row_axis ? nest->tile.rows : unit_of(nest, axis);
        if (axis == nest->axis_count - 1)
            tile *= nest->tile.unroll;
        if (is_inside)
            steps = size_mul(steps, size_div_up_int(nest_extent(nest, axis), tile));
        is_inside |= axis == nest->tile.vector_axis;
    }
    return size_div_up(nest->panel_bytes, size_max_int(steps, 1));
}

static void prefetch(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    Size step = prefetch_step(e);
    int64_t lines = divide_up(size_typical(step), LINE_BYTES);
    Instruction *done = loop_get(b, e->prefetched_bytes);
    Size at = loop_bind(b, done, RANGE_ANY);
    for (int64_t i = 0; i < lines; i++)
        loop_prefetch(b, nest->accesses[nest->streamed->id].pointer,
                      size_add_int(at, i * LINE_BYTES));
    loop_set(b, e->prefetched_bytes,
             loop_binary(b, ELEMENT_ADD, done, loop_size(b, done->type.dtype, step)));
}

static void start_prefetch(Emitter *e, LoopBuilder *b)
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
static void emit_steps(Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS],
                       Extent steps)
{
    const Nest *nest = e->nest;
    Point *p = &e->point;
    int inner = nest->axis_count - 1, rows = e->rows.units, slide = nest->tile.slide;
    point_enter(p, b);
    p->steps = steps.units;
    for (int element = 0; element < steps.units + slide * (rows - 1); element++) {
        for (int row = 0; row < rows; row++) {
            p->step = element - slide * row;
            if (p->step < 0 || p->step >= steps.units)
                continue;
            if (steps.first)
                p->at[inner] = size_add_int(steps.first, (int64_t)p->step * unit_of(nest, inner));
            for (int vector = 0; vector < e->vectors.units; vector++) {
                move_to(e, row, vector);
                sums[row][vector] = accumulate(e, sums[row][vector]);
            }
        }
    }
    p->steps = 0;
}

static void emit_steps_on_variables(Emitter *e, LoopBuilder *b, Extent steps)
{
    Instruction *sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    for (int row = 0; row < e->rows.units; row++)
        for (int vector = 0; vector < e->vectors.units; vector++)
            sums[row][vector] = loop_get(b, e->sums[row][vector]);
    emit_steps(e, b, sums, steps);
    for (int row = 0; row < e->rows.units; row++)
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
        LoopBuilder body = repeat(b, list.items[i].count, &counter);
        Extent steps = extent_at(e, &body, inner, &list.items[i], counter);
        if (is_vector) {
            e->vectors = steps;
            steps = (Extent){NULL, 1, NULL};
        }
        if (nest->streamed && i == 0)
            prefetch(e, &body);
        emit_steps_on_variables(e, &body, steps);
    }
}

static void emit_sum(Emitter *e, LoopBuilder *b, int axis)
{
    const Nest *nest = e->nest;
    if (axis < nest->axis_count - 1) {
        LoopBuilder body = repeat(b, nest_extent(nest, axis), &e->point.at[axis]);
        emit_sum(e, &body, axis + 1);
        return;
    }
    point_enter(&e->point, b);
    Size guard = point_size(&e->point, e->hoisted_guard);
    LoopBuilder body = guard && !size_is(guard, 1) ? loop_if(b, guard, NULL) : *b;
    if (axis == nest->axis_count)
        emit_steps_on_variables(e, &body, (Extent){NULL, 1, NULL});
    else
        emit_inner_sum(e, &body);
}

/* What the sum at the point starts from. */
static Instruction *first_sum(Emitter *e, int row, int vector)
{
    const Nest *nest = e->nest;
    const Term *sum = nest->formula->sum, *biased = nest->biased;
    if (!biased)
        return loop_constant(e->point.b, loop_type(sum->dtype, nest->tile.lanes),
                             element_identity(sum->element, sum->dtype));
    move_to(e, row, vector);
    Instruction *bias = point_term(&e->point, biased->operands[biased->operands[0] == sum]);
    return loop_splat(e->point.b, bias, nest->tile.lanes);
}

static void compute_sums(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    const Term *sum = nest->formula->sum;
    int inner = nest->axis_count - 1;
    int vectors = sums_across_lanes(nest) ? nest->tile.vectors : e->vectors.units;
    bool is_straight =
        inner == nest->parallel_count && !sums_across_lanes(nest) && !e->hoisted_guard &&
        !nest->streamed &&
        size_is(nest_extent(nest, inner), (int64_t)nest->tile.unroll * unit_of(nest, inner));
    point_enter(&e->point, b);
    for (int row = 0; row < e->rows.units; row++) {
        for (int vector = 0; vector < vectors; vector++) {
            Instruction *first = first_sum(e, row, vector);
            e->sums[row][vector] = is_straight ? first : loop_variable(b, first);
        }
    }
    if (is_straight) {
        emit_steps(e, b, e->sums,
                   (Extent){size_constant(nest->context, 0), nest->tile.unroll, NULL});
        return;
    }
    emit_sum(e, b, nest->parallel_count);
    for (int row = 0; row < e->rows.units; row++) {
        Instruction **sums = e->sums[row];
        for (int vector = 0; vector < vectors; vector++)
            sums[vector] = loop_get(b, sums[vector]);
        for (int vector = 1; sums_across_lanes(nest) && vector < vectors; vector++)
            sums[0] = loop_binary(b, sum->element, sums[0], sums[vector]);
        if (sums_across_lanes(nest))
            sums[0] = loop_reduce(b, sum->element, sums[0]);
    }
    if (sums_across_lanes(nest)) {
        e->vectors = (Extent){NULL, 1, NULL};
        e->point.lane = size_constant(nest->context, 0);
        e->point.active = NULL;
    }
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
        LoopBuilder body =
            depth < e->task_depth
                ? select_stretch(&rest, &list.items[i], i == list.count - 1, &position, &counter)
                : repeat(b, list.items[i].count, &counter);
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

static Size without_factor(Size condition, Size factor)
{
    if (!condition || condition == factor)
        return condition ? size_constant(condition->context, 1) : NULL;
    Size rest = size_constant(condition->context, 1);
    for (int i = 0; i < condition->count && condition->kind == SIZE_PRODUCT; i++)
        rest = condition->operands[i] == factor ? rest : size_mul(rest, condition->operands[i]);
    return condition->kind == SIZE_PRODUCT ? rest : condition;
}

/* What the whole tile shares of the summand's condition becomes one branch, such as that a row of
 * the window lies inside the image. */
static void hoist_guard(Emitter *e)
{
    Nest *nest = e->nest;
    Size guard = nest->sum_guard;
    int count = guard ? (guard->kind == SIZE_PRODUCT ? guard->count : 1) : 0;
    const int tiled[] = {nest->tile.row_axis, nest->tile.vector_axis, nest->axis_count - 1};
    for (int i = 0; i < count && !nest->formula->lookups.count; i++) {
        Size factor = guard->kind == SIZE_PRODUCT ? guard->operands[i] : guard;
        bool is_shared = true;
        for (size_t k = 0; k < COUNT_OF(tiled); k++)
            is_shared &= tiled[k] == NO_AXIS || !size_contains(factor, nest->axes[tiled[k]]);
        if (!is_shared)
            continue;
        e->hoisted_guard = e->hoisted_guard ? size_and(e->hoisted_guard, factor) : factor;
        nest->sum_guard = without_factor(nest->sum_guard, factor);
        for (int k = 0; k < nest->formula->terms.count; k++) {
            const Term *term = nest->formula->terms.items[k];
            Access *access = &nest->accesses[k];
            if (term->is_summed)
                access->guard = without_factor(access->guard, factor);
            if (term->is_summed && term->kind == TERM_SIZE && term->dtype == DTYPE_BOOL)
                access->offset = without_factor(access->offset, factor);
        }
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
    LoopBuilder body =
        e->task_depth ? kernel_tasks(nest->kernel, e->task_depth, counts, e->task_counters) : *b;
    emit_loops(e, &body, 0);
}
