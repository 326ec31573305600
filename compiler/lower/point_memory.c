/* Loads and stores at a point: contiguous where the lanes are, and otherwise as a broadcast, a
 * transposed block or a gather. */
#include "ir/value_facts.h"
#include "lower/point.h"

#include <stdlib.h>

enum { KNOWN_BLOCK = -3, KNOWN_RUN = -4, WORD_BYTES = 4 };

static Size at_lane(const Point *p, Size size, int lane)
{
    if (size_is_constant(p->lane))
        return size;
    return size_substitute(size, p->lane, size_constant(size->context, lane));
}

static Size lane_stride(const Point *p, Size offset)
{
    Size stride = size_is_constant(p->lane) ? NULL : size_coefficient(offset, p->lane);
    return stride && !stride->has_index && !at_lane(p, offset, 0)->has_index ? stride : NULL;
}

static Instruction *mask_of(Point *p, Size guard)
{
    return guard && !size_is(guard, 1) ? point_condition(p, guard) : NULL;
}

static Instruction *interleave(LoopBuilder *b, Instruction *x, Instruction *y, int distance,
                               bool upper)
{
    int picks[MAX_TILE_ROWS], lanes = x->type.lanes;
    for (int i = 0; i < lanes; i++)
        picks[i] = (i & distance ? lanes + i - distance : i) + (upper ? distance : 0);
    return loop_shuffle(b, x, y, lanes, picks);
}

/* Loads a square block along the rows, and swaps ever smaller quarters of it. */
static Instruction *load_transposed(Point *p, const Term *term, Size offset)
{
    const Access *access = &p->nest->accesses[term->id];
    int lanes = p->nest->tile.lanes;
    Size corner = size_add_int(offset, -p->row);
    Instruction **block = (Instruction **)point_recall(p, KNOWN_BLOCK, term, corner);
    if (block)
        return block[p->row];

    block = NEW_ARRAY(p->b->context, Instruction *, lanes);
    for (int i = 0; i < lanes; i++)
        block[i] =
            loop_load(p->b, loop_type(term->dtype, lanes), access->pointer, at_lane(p, corner, i));
    for (int distance = lanes / 2; distance; distance /= 2) {
        for (int i = 0; i < lanes; i++) {
            if (i & distance)
                continue;
            Instruction *x = block[i], *y = block[i + distance];
            block[i] = interleave(p->b, x, y, distance, false);
            block[i + distance] = interleave(p->b, x, y, distance, true);
        }
    }
    point_remember(p, KNOWN_BLOCK, term, corner, (Instruction *)block);
    return block[p->row];
}

/* For strides of up to 4 either way, which are common: one wider load and a shuffle. */
static Instruction *load_spaced(Point *p, const Term *term, Size offset, int stride)
{
    enum { MAX_LANES = 64 };
    int lanes = p->nest->tile.lanes, picks[MAX_LANES];
    bool is_fixed = !p->active || size_is_constant(p->active);
    int count = p->active && is_fixed ? (int)p->active->value : lanes, distance = abs(stride);
    int wide = lanes * (distance == 3 ? 4 : distance), span = (count - 1) * distance + 1;
    for (int i = 0; i < lanes; i++)
        picks[i] = i < count ? (stride < 0 ? count - 1 - i : i) * distance : 0;
    Size active = span < wide ? size_constant(p->b->context, span) : NULL;
    if (!is_fixed)
        active = size_add_int(size_mul_int(p->active, distance), 1 - distance);
    Instruction *all =
        loop_load_masked(p->b, loop_type(term->dtype, wide), p->nest->accesses[term->id].pointer,
                         at_lane(p, offset, stride < 0 ? count - 1 : 0), active, NULL);
    return loop_shuffle(p->b, all, all, lanes, picks);
}

static Instruction *with_active_lanes(Point *p, Instruction *mask)
{
    if (p->active) {
        Size is_active =
            size_less(size_index((int)p->lane->value, size_constant(p->b->context, 64)), p->active);
        Instruction *lanes = point_condition(p, is_active);
        mask = mask ? lanewise(p->b, ELEMENT_AND, DTYPE_BOOL, mask, lanes, NULL) : lanes;
    }
    return mask ? loop_splat(p->b, mask, p->nest->tile.lanes) : NULL;
}

static Instruction *gather(Point *p, const Term *term, Size offset, Instruction *mask)
{
    Size base = size_constant(p->b->context, offset->kind == SIZE_SUM ? offset->value : 0);
    for (int i = 0; offset->kind == SIZE_SUM && i < offset->count; i++)
        if (!offset->operands[i]->has_index)
            base = size_add(base, size_mul_int(offset->operands[i], offset->coefficients[i]));
    Instruction *offsets = point_integer(p, size_sub(offset, base), DTYPE_COUNT);
    return loop_gather(p->b, term->dtype, p->nest->accesses[term->id].pointer, base,
                       loop_splat(p->b, offsets, p->nest->tile.lanes), with_active_lanes(p, mask));
}

static Instruction *repeat_lanes(LoopBuilder *b, Instruction *x, int first, int count, int lanes)
{
    enum { MAX_LANES = 256 };
    int picks[MAX_LANES];
    for (int i = 0; i < lanes; i++)
        picks[i] = first + i % count;
    return loop_shuffle(b, x, x, lanes, picks);
}

Instruction *point_load_group(Point *p, const Term *term, int count)
{
    const Tile *tile = &p->nest->tile;
    const Access *access = &p->nest->accesses[term->id];
    Size offset = point_size(p, access->offset);
    int step = tile->multiplies_lanes && p->steps == tile->unroll ? p->step : -1;
    if (step > 0)
        offset = size_add_int(offset, -(int64_t)step * count);
    Size active = p->active;
    p->active = NULL; /* every vector of the tile shares it */
    Instruction *run = point_recall(p, KNOWN_RUN, term, offset);
    if (!run) {
        LoopType type = loop_type(term->dtype, step < 0 ? count : count * tile->unroll);
        run = point_remember(p, KNOWN_RUN, term, offset,
                             loop_load(p->b, type, access->pointer, offset));
        if (access->is_aligned &&
            size_is(size_mod_int(size_mul_int(offset, dtype_bytes(term->dtype)), WORD_BYTES), 0))
            run->number = WORD_BYTES;
    }
    p->active = active;

    /* A group moves as one wider integer, which is what the broadcast instructions take. */
    int group_bytes = count * dtype_bytes(term->dtype);
    if (count > 1 && (group_bytes == 4 || group_bytes == 2) && tile->lanes > 1) {
        run = loop_reinterpret(p->b, run, group_bytes == 4 ? DTYPE_I32 : DTYPE_I16);
        run = step < 0 ? loop_splat(p->b, run, tile->lanes)
                       : repeat_lanes(p->b, run, step, 1, tile->lanes);
        return loop_reinterpret(p->b, run, term->dtype);
    }
    if (run->type.lanes == 1)
        return loop_splat(p->b, run, tile->lanes);
    if (tile->lanes == 1 && step < 0)
        return run;
    return repeat_lanes(p->b, run, step < 0 ? 0 : step * count, count, tile->lanes * count);
}

/* As unpack nibbles. A shift by a number takes fewer instructions, and some fold away. */
static bool is_pair_of_shifts(const Array *array)
{
    return dtype_is_integer(array->dtype) && array_count(array) == 2;
}

static Instruction *load_scalar(Point *p, const Term *term, Size offset, Instruction *mask)
{
    const Nest *nest = p->nest;
    const Access *access = &nest->accesses[term->id];
    const Array *array = access->is_packed ? NULL : value_array(term->source);
    LoopType type = loop_type(term->dtype, 1);
    if (array && !mask && size_is_constant(offset) &&
        (value_is_sparse(term->source) ||
         (is_pair_of_shifts(array) && (uint64_t)offset->value < 2)))
        return loop_constant(p->b, type, scalar_load(term->dtype, array->data, offset->value));
    if (nest->tile.multiplies_lanes && term->is_summed && p->steps == nest->tile.unroll &&
        varies_along(access, nest->tile.row_axis) && !varies_along(access, nest->tile.vector_axis))
        return point_load_group(p, term, 1);
    if (!mask || mask->type.lanes == 1)
        return loop_load_masked(p->b, type, access->pointer, offset, NULL, mask);
    return gather(p, term, offset, mask);
}

static Instruction *load(Point *p, const Term *term, Size offset, Size guard)
{
    const Nest *nest = p->nest;
    const Access *access = &nest->accesses[term->id];
    int lanes = nest->tile.lanes;
    if (guard && size_is(guard, 0))
        return loop_constant(p->b, loop_type(term->dtype, 1), (Scalar){0});
    Instruction *mask = mask_of(p, guard);
    if (!offset->has_index)
        return load_scalar(p, term, offset, mask);

    Size stride = lane_stride(p, offset);
    if (access->is_packed || (stride && size_is(stride, 1)))
        return loop_load_masked(p->b, loop_type(term->dtype, lanes), access->pointer,
                                at_lane(p, offset, 0), access->is_packed ? NULL : p->active, mask);
    if (stride && !mask && !p->active && !term->is_summed && p->rows == lanes &&
        nest_has_unit_stride(nest, access, nest->tile.row_axis))
        return load_transposed(p, term, offset);
    if (stride && !mask && size_is_constant(stride) && llabs(stride->value) <= 4 && lanes <= 16 &&
        (!p->active || size_is_constant(p->active) ||
         (stride->value > 0 && nest->target->has_masked_memory && dtype_bytes(term->dtype) >= 4)))
        return load_spaced(p, term, offset, (int)stride->value);
    return gather(p, term, offset, mask);
}

Instruction *point_load(Point *p, const Term *term)
{
    const Access *access = &p->nest->accesses[term->id];
    Size offset = point_size(p, access->offset), guard = point_size(p, access->guard);
    Instruction *known = point_recall(p, term->id, offset, guard);
    return known ? known : point_remember(p, term->id, offset, guard, load(p, term, offset, guard));
}

static void store_lane(Point *p, Size offset, Size guard, Instruction *value, int lane)
{
    Size condition = guard ? at_lane(p, guard, lane) : size_constant(p->b->context, 1);
    if (p->active)
        condition = size_and(condition, size_less(size_constant(p->b->context, lane), p->active));
    offset = at_lane(p, offset, lane);
    if (size_is(condition, 0))
        return;
    LoopBuilder b = size_is(condition, 1) ? *p->b : loop_if(p->b, condition, NULL);
    loop_store(&b, p->nest->store->pointer, offset,
               value->type.lanes > 1 ? loop_extract(&b, value, lane) : value);
}

void point_store(Point *p, Instruction *value)
{
    const Access *store = p->nest->store;
    Size offset = point_size(p, store->offset), guard = point_size(p, store->guard);
    Size stride = lane_stride(p, offset);
    if (stride && size_is(stride, 1)) {
        loop_store_masked(p->b, store->pointer, at_lane(p, offset, 0),
                          loop_splat(p->b, value, p->nest->tile.lanes), p->active,
                          mask_of(p, guard));
        return;
    }
    for (int lane = 0; lane <= size_range(p->lane).high; lane++)
        store_lane(p, offset, guard, value, lane);
}
