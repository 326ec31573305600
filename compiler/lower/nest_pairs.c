/* Integer tiles that add their products in 16 bits first: see cost/byte_pairs.h. The weights that
 * could make those sums saturate leave the panels, and each vector of results then takes a list of
 * extra steps, which say where in the sum they belong. So the result is exact. */
#include "cost/byte_pairs.h"
#include "lower/nest_emitter.h"

#include <stdlib.h>

enum {
    MOST_LANES = 16,
    MOST_EXTRAS = 4
}; /* a step needs at most two, a weight of each pair in one */

typedef struct {
    int step; /* within its group */
    int8_t weights[MOST_LANES * PAIR_STEP];
} Extra;

/* One vector's weights for a group of terms, and the extra steps that have been taken out. */
typedef struct {
    int8_t *weights;   /* by step, lane and term */
    int steps, stride; /* in bytes, from one step to the next */
    int extra_count;
    Extra extras[MOST_EXTRAS];
} Group;

/* The extra step in which the weight can join its neighbour, or NULL. */
static Extra *extra_with_room(Group *g, int step, int at)
{
    int weight = g->weights[step * g->stride + at];
    for (Extra *extra = g->extras; extra < g->extras + g->extra_count; extra++)
        if (extra->step == step && abs(extra->weights[at ^ 1] + weight) <= PAIR_LIMIT)
            return extra;
    return NULL;
}

/* Takes weights of one sign out of the 16-bit sum whose first term is `first`, until it is safe.
 * Those that fit an extra step which exists go first, and then the largest. */
static void relieve(Group *g, int first, int sign)
{
    for (;;) {
        int total = 0, best = 0, best_merit = 0;
        for (int i = 0; i < 2 * g->steps; i++)
            total += (int)max_int(sign * g->weights[i / 2 * g->stride + first + i % 2], 0);
        if (total <= PAIR_LIMIT)
            return;
        for (int i = 0; i < 2 * g->steps; i++) {
            int merit = sign * g->weights[i / 2 * g->stride + first + i % 2];
            merit += merit > 0 && extra_with_room(g, i / 2, first + i % 2) ? PAIR_LIMIT : 0;
            best = merit > best_merit ? i : best;
            best_merit = (int)max_int(merit, best_merit);
        }
        int step = best / 2, at = first + best % 2;
        Extra *extra = extra_with_room(g, step, at);
        if (!extra) {
            ASSERT(g->extra_count < MOST_EXTRAS);
            *(extra = &g->extras[g->extra_count++]) = (Extra){.step = step};
        }
        extra->weights[at] = g->weights[step * g->stride + at];
        g->weights[step * g->stride + at] = 0;
    }
}

/* The steps of four terms along a summed axis, or the terms along any but the last. */
static int64_t places_along(const Nest *nest, int axis)
{
    return nest_extent(nest, axis)->value / (axis == nest->axis_count - 1 ? PAIR_STEP : 1);
}

static int64_t steps_in_panel(const Nest *nest)
{
    int64_t steps = 1;
    for (int axis = nest->parallel_count; axis < nest->axis_count; axis++)
        steps *= places_along(nest, axis);
    return steps;
}

static int vectors_in_panel(const Nest *nest)
{
    return tile_panel_width(nest) / nest->tile.lanes;
}

/* How many steps of one vector lie together, before those of the next. */
static int adjacent_steps(const Nest *nest)
{
    return tile_has_common_panels(nest, &nest->tile) ? 1 : nest->tile.group / PAIR_STEP;
}

static Instruction *placed(KernelBuilder *k, const void *data, int64_t bytes)
{
    k->step.weight_bytes += bytes;
    return kernel_pointer(k,
                          (Address){.weight_offset = weights_add(k->lowering, NULL, data, bytes)});
}

void set_aside_weights(KernelBuilder *k, Nest *nest, int8_t *panels, int64_t count)
{
    Context *context = nest->context;
    const Tile *tile = &nest->tile;
    int steps = tile->group / PAIR_STEP, step_bytes = tile->lanes * PAIR_STEP;
    int64_t depth = steps_in_panel(nest), vector_count = count / (depth * step_bytes);
    int across = vectors_in_panel(nest), adjacent = adjacent_steps(nest);
    int32_t *starts = NEW_ARRAY(context, int32_t, vector_count + 1);
    LIST(int8_t) weights = {0};
    LIST(uint16_t) places = {0};
    for (int64_t vector = 0; vector < vector_count; vector++) {
        int64_t before = vector / across * depth * across + vector % across * adjacent;
        for (int64_t step = 0; step < depth; step += steps) {
            Group g;
            g.weights = panels + (before + step * across) * step_bytes;
            g.steps = steps;
            g.stride = (adjacent == steps ? 1 : across) * step_bytes;
            g.extra_count = 0;
            for (int first = 0; first < step_bytes; first += 2) {
                relieve(&g, first, 1);
                relieve(&g, first, -1);
            }
            for (const Extra *extra = g.extras; extra < g.extras + g.extra_count; extra++) {
                for (int i = 0; i < step_bytes; i++)
                    PUSH(context, weights, extra->weights[i]);
                int64_t rest = step + extra->step;
                for (int axis = nest->axis_count - 1; axis >= nest->parallel_count; axis--) {
                    PUSH(context, places, (uint16_t)(rest % places_along(nest, axis)));
                    rest /= places_along(nest, axis);
                }
            }
        }
        starts[vector + 1] = weights.count / step_bytes;
    }
    if (!weights.count)
        return;
    nest->extra.starts = placed(k, starts, (vector_count + 1) * (int64_t)sizeof *starts);
    nest->extra.weights = placed(k, weights.items, weights.count);
    nest->extra.places = placed(k, places.items, places.count * (int64_t)sizeof(uint16_t));
}

static Size weight_offset(Emitter *e, const Term *weights)
{
    Point *p = &e->point;
    Size offset = point_size(p, e->nest->accesses[weights->id].offset);
    return size_is_constant(p->lane)
               ? offset
               : size_substitute(offset, p->lane, size_constant(e->nest->context, 0));
}

static LoopType step_type(const Nest *nest)
{
    return loop_type(DTYPE_I8, nest->tile.lanes * PAIR_STEP);
}

Instruction *add_pairs(Emitter *e, Instruction *sum)
{
    const Nest *nest = e->nest;
    Point *p = &e->point;
    const Term *operands[2];
    nest_dot_operands(nest, operands);
    Size *inner = &p->at[nest->axis_count - 1], first = *inner;
    for (int term = 0; term < nest->tile.group; term += PAIR_STEP) {
        *inner = size_add_int(first, term);
        Size offset = weight_offset(e, operands[1]);
        Instruction *y = point_recall(p, operands[1]->id, offset, NULL);
        if (!y)
            y = point_remember(
                p, operands[1]->id, offset, NULL,
                loop_load(p->b, step_type(nest), nest->accesses[operands[1]->id].pointer, offset));
        sum = loop_dot(p->b, sum, point_load_group(p, operands[0], PAIR_STEP), y);
        sum->number = term ? DOT_JOINS_PAIRS : DOT_HAS_SAFE_PAIRS;
    }
    *inner = first;
    return sum;
}

static Size load_size(LoopBuilder *b, DType dtype, Instruction *pointer, Size index, int64_t most)
{
    Instruction *x = loop_load(b, loop_type(dtype, 1), pointer, index);
    return loop_bind(b, loop_cast(b, x, b->module->index_dtype), (Range){0, most});
}

static void add_extra_steps_of(Emitter *e, LoopBuilder *b, int vector)
{
    const Nest *nest = e->nest;
    const Tile *tile = &nest->tile;
    Point *p = &e->point;
    const Term *operands[2];
    nest_dot_operands(nest, operands);
    int inner = nest->axis_count - 1, summed = nest->axis_count - nest->parallel_count;
    for (int axis = nest->parallel_count; axis <= inner; axis++)
        p->at[axis] = size_constant(nest->context, 0);
    move_to(e, 0, vector);
    Size offset = weight_offset(e, operands[1]);
    int64_t panel = steps_in_panel(nest) * vectors_in_panel(nest) * step_type(nest).lanes;
    Size number = size_add(size_mul_int(size_div_int(offset, panel), vectors_in_panel(nest)),
                           size_div_int(size_mod_int(offset, panel),
                                        (int64_t)tile->lanes * adjacent_steps(nest) * PAIR_STEP));
    int64_t most = INT32_MAX / step_type(nest).lanes;
    Size begin = load_size(b, DTYPE_I32, nest->extra.starts, number, most);
    Size end = load_size(b, DTYPE_I32, nest->extra.starts, size_add_int(number, 1), most), counter;

    Instruction *sums[MAX_TILE_ROWS] = {0};
    for (int row = 0; row < e->rows.units; row++)
        sums[row] = loop_variable(b, e->sums[row][vector]);
    LoopBuilder body = loop_for(b, begin, end, 1, &counter);
    point_enter(p, &body);
    for (int axis = inner; axis >= nest->parallel_count; axis--) {
        Size place = load_size(&body, DTYPE_U16, nest->extra.places,
                               size_add_int(size_mul_int(counter, summed), inner - axis),
                               places_along(nest, axis) - 1);
        p->at[axis] = size_mul_int(place, axis == inner ? PAIR_STEP : 1);
    }
    Instruction *y = loop_load(&body, step_type(nest), nest->extra.weights,
                               size_mul_int(counter, step_type(nest).lanes));
    for (int row = 0; row < e->rows.units; row++) {
        move_to(e, row, vector);
        Instruction *x = point_load_group(p, operands[0], PAIR_STEP);
        Instruction *sum = loop_dot(&body, loop_get(&body, sums[row]), x, y);
        sum->number = DOT_HAS_SAFE_PAIRS;
        loop_set(&body, sums[row], sum);
    }
    for (int row = 0; row < e->rows.units; row++)
        e->sums[row][vector] = loop_get(b, sums[row]);
}

void add_extra_steps(Emitter *e, LoopBuilder *b)
{
    for (int vector = 0; e->nest->extra.starts && vector < e->vectors.units; vector++)
        add_extra_steps_of(e, b, vector);
}
