/* One step of an integer tile, as the target's dot product takes it. */
#include "lower/nest_emitter.h"

enum { WORD_BYTES = 4 };

/* One instruction loads the words of two neighbours. */
static Instruction *load_weight_word(Emitter *e, const Term *weights, Size offset)
{
    static const int in_order[] = {0, 1, 2, 3, 4, 5, 6, 7}, even_first[] = {0, 2, 1, 3, 4, 6, 5, 7};
    const int *picks = e->nest->tile.order == DOT_EVEN_FIRST ? even_first : in_order;
    Point *p = &e->point;
    int group = e->nest->tile.group;
    int64_t vector = size_sub(p->at[e->nest->tile.vector_axis], e->vectors.first)->value;
    int first = vector % 2 ? group : 0, count = (vector | 1) < e->vectors.units ? 2 * group : group;
    offset = size_add_int(offset, -first);
    Instruction *y = point_recall(p, weights->id, offset, NULL);
    if (!y) {
        y = loop_load(p->b, loop_type(weights->dtype, count),
                      e->nest->accesses[weights->id].pointer, offset);
        y->number = WORD_BYTES;
        point_remember(p, weights->id, offset, NULL, y);
    }
    y = unpack_weights(e, y);
    return loop_shuffle(p->b, y, y, group, picks + first);
}

/* The weights of a dot product at the point, each lane's together and in order. */
static Instruction *load_dot_weights(Emitter *e, const Term *weights)
{
    static const int from_halves[] = {0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15};
    const Tile *tile = &e->nest->tile;
    Point *p = &e->point;
    const Access *access = &e->nest->accesses[weights->id];
    Size offset = point_size(p, access->offset);
    if (!size_is_constant(p->lane))
        offset = size_substitute(offset, p->lane, size_constant(p->b->context, 0));
    if (e->nest->target->dot.order == DOT_EVEN_FIRST)
        return load_weight_word(e, weights, offset);
    Instruction *y = point_recall(p, weights->id, offset, NULL);
    if (y)
        return y;
    int count = tile->lanes * tile->group, piece = tile->order == DOT_IN_HALVES ? count / 2 : count;
    y = loop_load(p->b, loop_type(weights->dtype, piece), access->pointer, offset);
    if (e->nest->target->dot.is_scalar && size_is(size_mod_int(offset, WORD_BYTES), 0))
        y->number = WORD_BYTES;
    Instruction *rest = tile->order == DOT_IN_HALVES
                            ? loop_load(p->b, y->type, access->pointer, size_add_int(offset, piece))
                            : NULL;
    y = unpack_weights(e, y);
    if (rest)
        y = loop_shuffle(p->b, y, unpack_weights(e, rest), count, from_halves);
    return point_remember(p, weights->id, offset, NULL, y);
}

static Instruction *load_short_group(Emitter *e, const Term *term)
{
    Point *p = &e->point;
    const Access *access = &e->nest->accesses[term->id];
    Size offset = point_size(p, access->offset);
    Instruction *x = point_recall(p, term->id, offset, e->group_active);
    if (x)
        return x;
    x = loop_load_masked(p->b, loop_type(term->dtype, e->nest->tile.group), access->pointer, offset,
                         e->group_active, NULL);
    return point_remember(p, term->id, offset, e->group_active, x);
}

Instruction *add_dot(Emitter *e, Instruction *sum)
{
    const Tile *tile = &e->nest->tile;
    if (tile->adds_pairs)
        return add_pairs(e, sum);
    const Term *operands[2];
    nest_dot_operands(e->nest, operands);
    Instruction *x = e->group_active ? load_short_group(e, operands[0])
                                     : point_load_group(&e->point, operands[0], tile->group);
    Instruction *y = load_dot_weights(e, operands[1]);
    bool swaps = tile->unpacking && y->type.dtype == DTYPE_U8;
    Instruction *dot = loop_dot(e->point.b, sum, swaps ? y : x, swaps ? x : y);
    dot->number = tile->order == DOT_IN_HALVES ? DOT_LACKS_LOWEST
                  : tile->has_short_sums       ? DOT_HAS_SAFE_PAIRS
                                               : DOT_PROMISES_NOTHING;
    return dot;
}

void compute_sums_in_passes(Emitter *e, LoopBuilder *b)
{
    const Tile *tile = &e->nest->tile;
    Nest scalar_nest = *e->nest;
    scalar_nest.tile.lanes = 1;
    Emitter *pass = duplicate(b->context, e, 1, sizeof *e);
    pass->nest = pass->point.nest = &scalar_nest;
    int count = e->vectors.units * tile->lanes;
    if (e->vectors.last_active && size_is_constant(e->vectors.last_active))
        count -= tile->lanes - (int)e->vectors.last_active->value;
    for (int row = 0; row < e->rows.units; row++)
        for (int vector = 0; vector < e->vectors.units; vector++)
            e->sums[row][vector] = loop_integer(b, loop_type(DTYPE_I32, tile->lanes), 0);
    for (int first = 0; first < count; first += tile->lanes_in_pass) {
        pass->vectors = (Extent){size_add_int(e->vectors.first, first),
                                 (int)min_int(tile->lanes_in_pass, count - first), NULL};
        compute_sums(pass, b);
        for (int row = 0; row < e->rows.units; row++) {
            for (int i = 0; i < pass->vectors.units; i++) {
                Instruction **sums = &e->sums[row][(first + i) / tile->lanes];
                *sums = loop_insert(b, *sums, (first + i) % tile->lanes, pass->sums[row][i]);
            }
        }
    }
}

int rows_of_sums(const Emitter *e)
{
    return (int)round_up(e->rows.units, e->nest->tile.pairs_rows ? 2 : 1);
}

static Instruction *join_halves(LoopBuilder *b, Instruction *x, Instruction *y, int first,
                                int count)
{
    int picks[16];
    for (int i = 0; i < 2 * count; i++)
        picks[i] = first + (i < count ? i : x->type.lanes + i - count);
    return loop_shuffle(b, x, y, 2 * count, picks);
}

void swap_blocks(Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS])
{
    for (int row = 0; e->nest->tile.pairs_rows && row < e->rows.units; row += 2) {
        for (int vector = 0; vector < e->vectors.units; vector++) {
            Instruction *upper = sums[row][vector], *lower = sums[row + 1][vector];
            for (int half = 0; half < 2; half++)
                sums[row + half][vector] = join_halves(b, upper, lower, 2 * half, 2);
        }
    }
}

void add_blocks(Emitter *e, Instruction *sums[][MAX_TILE_VECTORS], int row)
{
    const Term *operands[2];
    Point *p = &e->point;
    nest_dot_operands(e->nest, operands);
    int group = e->nest->tile.group;
    const Access *access = &e->nest->accesses[operands[0]->id];
    Instruction *rows[2];
    for (int i = 0; i < 2; i++) {
        move_to(e, (int)min_int(row + i, e->rows.units - 1), 0);
        rows[i] = loop_load(p->b, loop_type(DTYPE_I8, group), access->pointer,
                            point_size(p, access->offset));
    }
    Instruction *x = join_halves(p->b, rows[0], rows[1], 0, group);
    for (int vector = 0; vector < e->vectors.units; vector++) {
        move_to(e, row, vector);
        Instruction *y = load_dot_weights(e, operands[1]);
        for (int half = 0; half < 2; half++) {
            int picks[16];
            for (int i = 0; i < 2 * group; i++)
                picks[i] = 2 * group * half + i;
            sums[row + half][vector] = loop_block_dot(p->b, sums[row + half][vector], x,
                                                      loop_shuffle(p->b, y, y, 2 * group, picks));
        }
    }
}
