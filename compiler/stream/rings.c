/* Keeps a signal's past columns in the state, with time as the outermost axis.
 *
 * A short ring is a row of columns, oldest first, that each call writes again. In a long one the
 * new columns overwrite the oldest, at a position that goes round, so a call costs what it reads
 * and not what is kept. Saved states rely on this choice, and on the names, which are part of their
 * stamp. */
#include "stream/cutter.h"

#include <inttypes.h>
#include <string.h>

Kept *keep(Cutter *c, const Signal *signal, const char *role, DType dtype, Shape shape,
           const Array *first)
{
    Context *context = c->b.context;
    if (!shape_is_static(&shape))
        fail(context, "a tensor of shape %s must be kept between calls, so its sizes must be fixed",
             shape_text(context, &shape));
    const char *key = format_string(context, "%d.%s", signal ? signal->number : -1, role);
    Kept *kept = table_get_string(c->state, key);
    if (!kept) {
        int64_t dims[MAX_RANK];
        for (int axis = 0; axis < shape.rank; axis++)
            dims[axis] = shape.dims[axis]->value;
        kept = NEW(context, Kept);
        kept->constant = NEW(context, Constant);
        *kept->constant =
            (Constant){.name = format_string(context, "stream.%d.%s", c->kept.count, role),
                       .array = first ? *first : array_new(context, dtype, shape.rank, dims),
                       .is_state = true};
        table_set_string(c->state, key, kept);
        PUSH(context, c->kept, kept);
    }
    if (!kept->old)
        kept->old = ir_constant(&c->b, kept->constant);
    return kept;
}

Value *slice_cut(Builder *b, Cut cut, int axis, Span span)
{
    return ir_slice(b, cut.value, axis, ir_size(b, span.begin - cut.span.begin),
                    ir_size(b, span_length(span)), 1);
}

typedef struct {
    const Signal *signal;
    Kept *kept;
    int64_t length; /* in columns */
    Size turn;      /* where this call's new columns go; NULL if it is a plain row */
    Cut held;       /* the columns that can be read from it, in the state's order of axes */
} Ring;

static int64_t ring_position(const Ring *ring, int64_t column)
{
    return column - ring->signal->history.end + ring->length;
}

static Array first_contents(Context *context, const Ring *ring, const Shape *shape)
{
    const Signal *signal = ring->signal;
    int64_t dims[MAX_RANK], outer = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = shape->dims[axis]->value;
    Array array = array_new(context, signal->value->dtype, shape->rank, dims);
    const Array *whole = signal->first_values;
    for (int axis = 0; whole && axis < signal->axis; axis++)
        outer *= whole->dims[axis];
    int64_t bytes = (int64_t)array_bytes(&array) / max_int(ring->length * outer, 1);
    for (int64_t column = max_int(signal->history.begin, 0); whole && column < signal->history.end;
         column++)
        for (int64_t row = 0; row < outer; row++)
            memcpy((char *)array.data + (ring_position(ring, column) * outer + row) * bytes,
                   (const char *)whole->data + (row * whole->dims[signal->axis] + column) * bytes,
                   (size_t)bytes);
    return array;
}

/* A number that counts the calls, modulo `period`. */
static Size turn_of(Cutter *c, int64_t period)
{
    const char *name = format_string(c->b.context, "turn.%" PRId64, period);
    Size turn = table_get_string(c->turns, name);
    if (turn)
        return turn;
    Kept *kept = keep(c, NULL, name, DTYPE_I64, (Shape){0}, NULL);
    turn = ir_read_named(&c->b, kept->old, (Range){0, period - 1}, "turn");
    kept->next = ir_from_size(&c->b, size_mod_int(size_add_int(turn, 1), period));
    table_set_string(c->turns, name, turn);
    return turn;
}

/* Going round costs a remainder for each column that is read, and spares two copies of each. */
static bool goes_round(const Signal *signal, int64_t column_elements)
{
    enum { LEAST_TURNS = 3, ELEMENTS_FOR_REMAINDER = 8 };
    int64_t length = span_length(signal->history), read = 0;
    for (int i = 0; i < signal->wanted[PHASE_STEP].count; i++)
        read += span_length(signal->wanted[PHASE_STEP].items[i]);
    return length >= LEAST_TURNS * signal->step &&
           (length + signal->step) * column_elements >= ELEMENTS_FOR_REMAINDER * read;
}

static Ring open_ring(Cutter *c, const Signal *signal)
{
    Context *context = c->b.context;
    Ring ring = {.signal = signal, .length = span_length(signal->history)};
    Shape column = cut_shape(c, signal, (Span){0, 1}), shape = {.rank = 1};
    if (goes_round(signal, size_range(shape_count(context, &column)).low)) {
        ring.length = round_up(ring.length + signal->step, signal->step);
        ring.turn = size_mul_int(turn_of(c, ring.length / signal->step), signal->step);
    }
    shape.dims[0] = ir_size(&c->b, ring.length);
    for (int axis = 0; axis < column.rank; axis++)
        if (axis != signal->axis)
            shape_append(&shape, column.dims[axis]);
    const char *role = format_string(context, "%s.%" PRId64 ".%" PRId64, ring.turn ? "ring" : "row",
                                     signal->history.end, signal->step);
    Array first = shape_is_static(&shape) ? first_contents(context, &ring, &shape) : (Array){0};
    ring.kept = keep(c, signal, role, signal->value->dtype, shape, &first);
    ring.held = (Cut){signal->history, ring.kept->old};
    return ring;
}

static Value *read_ring(Cutter *c, const Ring *ring, Span span)
{
    int axis = ring->signal->axis;
    Shape shape = cut_shape(c, ring->signal, span);
    Map point = map_identity(&shape), map = {.rank = 1};
    map.index[0] = size_add_int(point.index[axis], ring_position(ring, span.begin));
    if (ring->turn)
        map.index[0] = size_mod_int(size_add(map.index[0], ring->turn), ring->length);
    for (int k = 0; k < shape.rank; k++)
        if (k != axis)
            map.index[map.rank++] = point.index[k];
    return ir_map(&c->b, ring->held.value, shape, &map);
}

static const Cut *cut_with(const CutList *cuts, Span span)
{
    for (const Cut *cut = cuts->items; cut < cuts->items + cuts->count; cut++)
        if (cut->span.begin <= span.begin && span.end <= cut->span.end)
            return cut;
    return NULL;
}

static Value *assemble(Cutter *c, const Ring *ring, const CutList *computed, Span span)
{
    int axis = ring->signal->axis;
    ValueList pieces = {0};
    for (int64_t at = span.begin, end; at < span.end; at = end) {
        const Cut *cut = cut_with(computed, (Span){at, at + 1});
        ASSERT(cut || (ring->held.span.begin <= at && at < ring->held.span.end));
        end = min_int(span.end, cut ? cut->span.end : ring->held.span.end);
        PUSH(c->b.context, pieces,
             cut ? slice_cut(&c->b, *cut, axis, (Span){at, end})
                 : read_ring(c, ring, (Span){at, end}));
    }
    return ir_concat(&c->b, pieces.count, pieces.items, axis);
}

static void write_new_columns(Cutter *c, Ring *ring, const CutList *computed)
{
    const Signal *signal = ring->signal;
    Span fresh = {signal->history.end, signal->history.end + signal->step};
    Value *columns = assemble(c, ring, computed, fresh);
    Map point = map_identity(&columns->shape);
    Map map = {1, {size_add(ring->turn, point.index[signal->axis])}, NULL};
    for (int axis = 0; axis < point.rank; axis++)
        if (axis != signal->axis)
            map.index[map.rank++] = point.index[axis];
    ring->kept->next =
        ir_scatter(&c->b, ring->kept->old, columns, &map, SCATTER_REPLACE, 0, NULL, NULL);
    ring->held = (Cut){{signal->history.begin, fresh.end}, ring->kept->next};
}

void make_views(Cutter *c, const Signal *signal, const CutList *computed)
{
    Ring ring = span_length(signal->history) ? open_ring(c, signal) : (Ring){.signal = signal};
    if (ring.turn && c->phase == PHASE_STEP)
        write_new_columns(c, &ring, computed);
    CutList *views = &c->views[signal->number];
    for (int i = 0; i < signal->wanted[c->phase].count; i++) {
        Span span = signal->wanted[c->phase].items[i];
        PUSH(c->b.context, *views, (Cut){span, assemble(c, &ring, computed, span)});
    }
    if (!ring.kept || ring.turn || c->phase != PHASE_STEP)
        return;
    Span later = {signal->history.begin + signal->step, signal->history.end + signal->step};
    const Cut *view = cut_with(views, later);
    ring.kept->next = ir_move_axis(&c->b,
                                   view ? slice_cut(&c->b, *view, signal->axis, later)
                                        : assemble(c, &ring, computed, later),
                                   signal->axis, 0);
}
