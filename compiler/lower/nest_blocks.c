/* A tile of a layer in blocks (ir/block_sums.h). The sums within one block are those of an integer
 * nest of their own, which has the same tile. They are then a term of the float summand. */
#include "ir/block_sums.h"
#include "lower/nest_emitter.h"

void split_at_blocks(Emitter *e)
{
    Nest *outer = duplicate(e->nest->context, e->nest, 1, sizeof(Nest));
    Nest *inner = duplicate(outer->context, outer, 1, sizeof(Nest));
    Formula *formula = duplicate(outer->context, outer->formula, 1, sizeof(Formula));
    formula->sum = formula->block_sum;
    formula->block_sum = NULL;
    inner->formula = formula;
    /* A step takes both halves of its bytes, so they get no loop. */
    inner->parallel_count = first_block_axis(outer) + (outer->tile.unpacking == UNPACK_NIBBLES);
    inner->sum_guard = NULL;
    inner->biased = inner->streamed = NULL;
#define X(name, otherwise) .name = inner->tile.name,
    outer->tile = (Tile){TILE_FIELDS(X)};
#undef X
    e->block = inner;
    e->nest = e->point.nest = outer;
}

void compute_block_sums(const Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS])
{
    Emitter *block = NEW(b->context, Emitter);
    *block = (Emitter){.nest = e->block, .point = e->point, .rows = e->rows, .vectors = e->vectors};
    block->point.nest = e->block;
    compute_sums(block, b);
    for (int row = 0; row < e->rows.units; row++) {
        for (int vector = 0; vector < e->vectors.units; vector++) {
            Instruction *sum = block->sums[row][vector];
            if (e->block->tile.has_short_sums)
                sum = loop_dot(b, loop_integer(b, loop_type(DTYPE_I32, e->block->tile.lanes), 0),
                               sum, loop_integer(b, sum->type, 1));
            sums[row][vector] = sum;
        }
    }
}

Instruction *unpack_weights(Emitter *e, Instruction *bytes)
{
    const Nest *nest = e->nest;
    LoopBuilder *b = e->point.b;
    if (nest->tile.unpacking == UNPACK_NOTHING)
        return bytes;
    if (nest->tile.unpacking == UNPACK_SIGN)
        bytes = loop_binary(b, ELEMENT_XOR, bytes, loop_integer(b, bytes->type, INT8_MIN));
    else if (size_is(e->point.at[nest->axis_count - 2], 0))
        bytes = loop_binary(b, ELEMENT_AND, bytes, loop_integer(b, bytes->type, NIBBLE_MASK));
    else
        bytes = loop_binary(b, ELEMENT_SHR, bytes, loop_integer(b, bytes->type, NIBBLE_BITS));
    return loop_cast(b, bytes, unpacked_type(nest, &nest->tile));
}
