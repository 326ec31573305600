/* Computes a tile's tail and stores it. Rows that are neighbours in memory, such as the parts of
 * complex numbers or the copies of a pixel, are stored as one run. */
#include "lower/nest_emitter.h"

enum { MOST_LANES = 128 };

static Instruction *joined(LoopBuilder *b, Instruction *x, Instruction *y)
{
    int picks[MOST_LANES];
    for (int i = 0; i < 2 * x->type.lanes; i++)
        picks[i] = i;
    return loop_shuffle(b, x, y, 2 * x->type.lanes, picks);
}

/* The tile's vectors are numbered row by row. */
static void move_to_vector(Emitter *e, int number)
{
    int row = number / e->vectors.units, vector = number % e->vectors.units;
    move_to(e, row, vector);
    e->point.sum = e->sums[row][vector];
}

/* Vectors of a tile that take each step as if they were one. */
typedef struct {
    Emitter *emitter;
    int first, count;
    Instruction **values; /* by term, or NULL */
} Together;

static Instruction *joined_value(Together *t, const Term *term)
{
    Point *p = &t->emitter->point;
    if (t->values[term->id])
        return t->values[term->id];
    if (term->kind == TERM_NUMBER)
        return point_term(p, term);
    Instruction *parts[MOST_JOINED] = {0};
    for (int i = 0; i < t->count; i++) {
        move_to_vector(t->emitter, t->first + i);
        parts[i] = loop_splat(p->b, point_term(p, term), p->nest->tile.lanes);
    }
    for (int step = 1; step < t->count; step *= 2)
        for (int i = 0; i < t->count; i += 2 * step)
            parts[i] = joined(p->b, parts[i], parts[i + step < t->count ? i + step : i]);
    return t->values[term->id] = parts[0];
}

static void apply_together(Together *t, const Term *term)
{
    Point *p = &t->emitter->point;
    const Term *operands[3] = {0};
    ElementOp op = fused_operands(term, operands);
    Instruction *x[3] = {0};
    for (int i = 0; i < 3 && operands[i]; i++)
        x[i] = joined_value(t, operands[i]);
    Instruction *all = t->values[term->id] = lanewise(p->b, op, term->dtype, x[0], x[1], x[2]);
    int lanes = p->nest->tile.lanes, picks[MOST_LANES];
    for (int i = 0; i < t->count; i++) {
        for (int lane = 0; lane < lanes; lane++)
            picks[lane] = i * lanes + lane;
        move_to_vector(t->emitter, t->first + i);
        point_set_term(p, term, loop_shuffle(p->b, all, all, lanes, picks));
    }
}

void join_functions(Emitter *e, int number, bool is_summed)
{
    const Nest *nest = e->nest;
    int total = e->rows.units * e->vectors.units;
    int even = (int)divide_up(total, divide_up(total, MOST_JOINED));
    Together t = {e, number, (int)min_int(even, total - number), NULL};
    if (number % even || t.count == 1 || !tile_joins_vectors(nest, is_summed))
        return;
    t.values = NEW_ARRAY(nest->context, Instruction *, nest->formula->terms.count);
    for (int i = 0; i < nest->formula->terms.count; i++)
        if (term_at(nest, i)->is_summed == is_summed && tile_can_join(nest, term_at(nest, i)))
            apply_together(&t, term_at(nest, i));
}

void store_tile(Emitter *e)
{
    for (int i = 0; i < e->rows.units * e->vectors.units; i++) {
        join_functions(e, i, false);
        move_to_vector(e, i);
        point_store(&e->point, point_term(&e->point, e->nest->formula->result));
    }
}

void store_interleaved(Emitter *e, int vector)
{
    Point *p = &e->point;
    const Nest *nest = e->nest;
    int rows = e->rows.units, lanes = nest->tile.lanes, picks[MOST_LANES];
    Instruction *values[MOST_INTERLEAVED];
    ASSERT(rows > 1 && rows <= MOST_INTERLEAVED);
    for (int row = rows - 1; row >= 0; row--) {
        move_to(e, row, vector);
        p->sum = e->sums[row][vector];
        values[row] = loop_splat(p->b, point_term(p, nest->formula->result), lanes);
    }
    if (rows > 2) {
        values[0] = joined(p->b, values[0], values[1]);
        values[1] = joined(p->b, values[2], values[rows - 1]);
    }
    int width = 2 * values[0]->type.lanes;
    for (int i = 0; i < width; i++)
        picks[i] = i < rows * lanes ? i % rows * lanes + i / rows : 0;
    Size offset = point_size(p, nest->store->offset), zero = size_constant(nest->context, 0);
    Size active = size_mul_int(p->active ? p->active : size_constant(nest->context, lanes), rows);
    loop_store_masked(p->b, nest->store->pointer,
                      size_is_constant(p->lane) ? offset : size_substitute(offset, p->lane, zero),
                      loop_shuffle(p->b, values[0], values[1], width, picks),
                      size_is(active, width) ? NULL : active, NULL);
}
