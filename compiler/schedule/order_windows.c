/* Pools one axis at a time, where that is less work or gives better vectors, and a long window as
 * windows of windows. That depends on the order of the input, so it happens as orders are chosen.
 */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/orders.h"

#include <math.h>

/* Result i takes the elements start + i * stride + k * dilation of `axis`, for k below `taps`. */
typedef struct {
    int axis;
    Size count, start;
    int64_t stride, dilation, taps;
    bool is_padded; /* so every tap has an element */
} Window;

typedef struct {
    Builder *b;
    ElementOp op;
    Value *nothing; /* which is what lies outside the input */
} Pool;

static int64_t constant_step(Size index, Size slot)
{
    Size step = size_coefficient(index, slot);
    return step && size_is_constant(step) ? step->value : 0;
}

static bool match_window(const Value *view, uint32_t reduced, int axis, Window *w)
{
    Size index = view->node->attributes.maps[0]->index[axis];
    uint32_t taps = size_slots(index) & reduced, kept = size_slots(index) & ~reduced;
    if (__builtin_popcount(taps) != 1 || __builtin_popcount(kept) != 1)
        return false;
    Size length = view->shape.dims[__builtin_ctz(taps)],
         tap = size_index(__builtin_ctz(taps), length);
    Size count = view->shape.dims[__builtin_ctz(kept)],
         own = size_index(__builtin_ctz(kept), count);
    *w = (Window){axis,
                  count,
                  NULL,
                  constant_step(index, own),
                  constant_step(index, tap),
                  size_is_constant(length) ? length->value : 0,
                  view->node->operand_count == 1};
    w->start =
        size_sub(index, size_add(size_mul_int(own, w->stride), size_mul_int(tap, w->dilation)));
    return w->stride > 0 && w->dilation > 0 && w->taps > 0 && !w->start->has_index;
}

static Value *read_within(const Pool *p, Value *x, Shape shape, Map map)
{
    map_require(&map, map_in_bounds(p->b->context, &map, &x->shape));
    return ir_map_or(p->b, x, shape, &map, p->nothing);
}

static Value *pool_directly(const Pool *p, Value *x, Window w)
{
    Shape shape = x->shape;
    shape.dims[w.axis] = w.count;
    Map map = map_identity(&shape);
    uint32_t last = 1U << shape.rank;
    Size tap = size_mul_int(size_index(shape.rank, ir_size(p->b, w.taps)), w.dilation);
    map.index[w.axis] = size_add(size_add(size_mul_int(map.index[w.axis], w.stride), tap), w.start);
    shape_append(&shape, ir_size(p->b, w.taps));
    Value *view = w.is_padded ? ir_map(p->b, x, shape, &map) : read_within(p, x, shape, map);
    return ir_drop_axes(p->b, ir_reduce(p->b, p->op, view, last), last);
}

/* Just what the windows read, so that they need no condition. */
static Value *pad(const Pool *p, Value *x, Window *w)
{
    Shape shape = x->shape;
    Size last = size_mul_int(size_add_int(w->count, -1), w->stride);
    shape.dims[w->axis] = size_max_int(size_add_int(last, (w->taps - 1) * w->dilation + 1), 0);
    Map map = map_identity(&shape);
    map.index[w->axis] = size_add(map.index[w->axis], w->start);
    w->start = ir_size(p->b, 0);
    w->is_padded = true;
    return read_within(p, x, shape, map);
}

static bool runs(const Window *w)
{
    return w->stride == 1 && w->dilation == 1 && (double)w->taps >= costs.running_taps;
}

/* A window of n is about sqrt(n) short ones of as many taps, which its neighbours share. */
static Value *pool_running(const Pool *p, Value *x, Window w)
{
    int64_t part = (int64_t)sqrt((double)w.taps), parts = w.taps / part;
    x = pad(p, x, &w);
    Window piece = {w.axis, size_add_int(w.count, (parts - 1) * part), w.start, 1, 1, part, true};
    Value *total = pool_directly(p, pool_directly(p, x, piece),
                                 (Window){w.axis, w.count, w.start, 1, part, parts, true});
    Window rest = {w.axis, w.count, ir_size(p->b, parts * part), 1, 1, w.taps % part, true};
    return rest.taps ? ir_binary(p->b, p->op, total, pool_directly(p, x, rest)) : total;
}

/* Outermost first. Gives their number, or 0 unless the view is plain windows over all of x. */
static int match_windows(const Node *node, Window *windows, Map *result)
{
    const Value *view = node->operands[0], *x = view->node->operands[0];
    const Map *map = view->node->attributes.maps[0];
    uint32_t reduced = node->attributes.axes, seen = 0;
    int count = 0;
    *result = (Map){.rank = map->rank};
    for (int depth = 0; depth < map->rank; depth++) {
        int axis = value_axis_at(x, depth);
        Size index = result->index[axis] = map->index[axis];
        uint32_t slots = size_slots(index);
        if (slots & seen)
            return 0;
        seen |= slots;
        if (slots & reduced) {
            if (!match_window(view, reduced, axis, &windows[count]))
                return 0;
            result->index[axis] =
                size_index(__builtin_ctz(slots & ~reduced), windows[count++].count);
        } else if (!size_is(x->shape.dims[axis], 1) &&
                   (index->kind != SIZE_INDEX || index->operands[0] != x->shape.dims[axis])) {
            return 0;
        }
    }
    Size inside = map_in_bounds(node->results[0]->shape.dims[0]->context, map, &x->shape);
    return !(reduced & ~seen) && (!map->condition || map->condition == inside) ? count : 0;
}

Value *separate_windows(Builder *b, const Node *node, const Schedule *schedule)
{
    const Value *view = node->operands[0];
    ElementOp op = node->attributes.element;
    if (!value_is(view, OP_MAP) || !spends_memory(schedule))
        return NULL;
    Value *x = view->node->operands[0];
    Scalar nothing = element_identity(op, x->dtype);
    const Value *outside = view->node->operand_count > 1 ? view->node->operands[1] : NULL;
    if (!x->placement.has_order || x->shape.rank == MAX_RANK ||
        (outside && !(value_is(outside, OP_FILL) &&
                      outside->node->attributes.scalar.integer == nothing.integer)))
        return NULL;
    Window windows[MAX_RANK];
    Map result;
    int count = match_windows(node, windows, &result), inner = value_inner_axis(x);
    double together = 1, apart = 0; /* taps for each result */
    bool is_better = false;
    for (int i = 0; i < count; i++) {
        together *= (double)windows[i].taps;
        apart = apart * (double)windows[i].stride + (double)windows[i].taps;
        is_better |= runs(&windows[i]) || (windows[i].axis == inner && outside);
    }
    if (!is_better && (!count || together < costs.separable_gain * apart))
        return NULL;

    Pool p = {b, op, ir_fill(b, x->dtype, (Shape){0}, nothing)};
    for (Window *w = windows; w < windows + count; w++) {
        if (w->axis == inner && outside && !runs(w))
            x = pad(&p, x, w);
        x = runs(w) ? pool_running(&p, x, *w) : pool_directly(&p, x, *w);
    }
    return ir_map(b, x, node->results[0]->shape, &result);
}
