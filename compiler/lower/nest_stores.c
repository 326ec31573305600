/* Stores a tile whose rows are neighbours in memory, such as the parts of complex numbers or the
 * copies of a pixel, as one run. */
#include "lower/nest_emitter.h"

enum { MOST_LANES = 64 };

static Instruction *joined(LoopBuilder *b, Instruction *x, Instruction *y)
{
    int picks[MOST_LANES];
    for (int i = 0; i < 2 * x->type.lanes; i++)
        picks[i] = i;
    return loop_shuffle(b, x, y, 2 * x->type.lanes, picks);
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
