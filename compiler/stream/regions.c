/* Recognises the two kinds of loops and branches that a sequence can pass through: a loop with one
 * pass for each column, as in a recurrent layer, and one that treats all columns alike, as in a
 * recurrent layer over frequency. */
#include "stream/signals.h"

#include "ir/value_facts.h"

static bool is_true(const Value *value)
{
    return value_is(value, OP_FILL) && value->node->attributes.scalar.integer;
}

static bool map_contains(const Map *map, Size part, int except_axis)
{
    for (int axis = 0; axis < map->rank; axis++)
        if (axis != except_axis && size_contains(map->index[axis], part))
            return true;
    return map->condition && size_contains(map->condition, part);
}

bool runs_every_pass(const Node *loop)
{
    return is_true(loop->operands[0]) && is_true(loop->regions[0]->yields.items[0]);
}

bool writes_one_column(const Stream *s, const Node *loop, int carried, const int *uses)
{
    const Region *body = loop->regions[0];
    const Value *parameter = body->parameters.items[carried],
                *next = body->yields.items[carried + 1];
    if (!value_is(next, OP_SCATTER) || next->node->operands[0] != parameter ||
        uses[parameter->id] != 1 || uses[next->id] != 1)
        return false;
    const Attributes *a = &next->node->attributes;
    int axis = time_axis(s, parameter);
    Shape column = parameter->shape;
    column.dims[axis] = size_constant(s->context, 1);
    return !a->combines && !a->size_count && !a->maps[0]->condition &&
           !map_contains(a->maps[0], loop->symbols[0], axis) &&
           shape_count(s->context, &column) ==
               shape_count(s->context, &next->node->operands[1]->shape);
}

/* Whether each pass does no more to a carried value than to write the column of its own number. */
static bool collects(const Stream *s, const Node *loop, int carried, const int *uses)
{
    const Value *next = loop->regions[0]->yields.items[carried + 1];
    int axis = time_axis(s, loop->results[carried]);
    return writes_one_column(s, loop, carried, uses) &&
           loop->results[carried]->shape.dims[axis] == loop->attributes.size &&
           next->node->attributes.maps[0]->index[axis] == loop->symbols[0];
}

static bool is_collector(const Stream *s, const Node *loop, const Node *inner)
{
    const ValueList *yields = &loop->regions[0]->yields;
    for (int i = 1; i < yields->count; i++)
        if (yields->items[i]->node == inner && time_axis(s, yields->items[i]) != NO_AXIS)
            return true;
    return false;
}

typedef struct {
    const Stream *stream;
    Size counter;
    int count;
} TimedSizes;

static void count_timed(Size size, void *data)
{
    TimedSizes *timed = data;
    timed->count += size_contains(size, timed->counter) || has_length(timed->stream, size);
}

/* Time may enter a pass only through the maps by which it reads signals. */
static void add_inner_reads(const Stream *s, Signal *signal, const Node *inner)
{
    TimedSizes all = {s, signal->node->symbols[0], 0}, explained = all;
    visit_all_sizes(inner, count_timed, &all);
    ValueList outer = outer_values(s, inner);
    for (int i = 0; i < outer.count; i++)
        all.count += signal_of(s, outer.items[i]) != NULL;
    for (int i = 0; i < 2 && inner->op != OP_SCATTER && inner->attributes.maps[i]; i++) {
        const Map *map = inner->attributes.maps[i];
        Value *source = inner->operands[i];
        if (!signal_of(s, source))
            continue;
        PUSH(s->context, signal->reads, (Read){inner, i, source, *map, signal_of(s, source)});
        explained.count++;
        for (int axis = 0; axis <= map->rank; axis++)
            if (axis < map->rank || map->condition)
                count_timed(axis < map->rank ? map->index[axis] : map->condition, &explained);
    }
    if (all.count > explained.count && !is_collector(s, signal->node, inner))
        refuse_layer(s, inner, "a pass of its loop depends on the step's number or on all steps");
    /* Before the start and after the end, passes run on values that mean nothing. */
    if (inner->symbol_count || inner->region_count || inner->op == OP_CHECK ||
        inner->op == OP_EXTERNAL)
        refuse_layer(s, inner, "its loop over time has checks, branches or loops of its own");
}

static void add_fixed_reads(const Stream *s, Signal *signal)
{
    ValueList outer = outer_values(s, signal->node);
    for (int i = 0; i < outer.count; i++)
        if (!signal_of(s, outer.items[i]))
            PUSH(s->context, signal->reads, (Read){.source = outer.items[i]});
}

Signal *follow_recurrence(Stream *s, const Node *loop, int64_t step)
{
    const Region *body = loop->regions[0];
    if (!runs_every_pass(loop))
        refuse_layer(s, loop, "data decides when its loop ends");
    const int *uses = count_uses(s->program);
    for (int i = 0; i < loop->result_count; i++)
        if (time_axis(s, loop->results[i]) != NO_AXIS && !collects(s, loop, i, uses))
            refuse_layer(s, loop, "its loop does more than to write the next step in each pass");
    Signal *signal = signal_new(s, SIGNAL_RECURRENCE, NULL, NO_AXIS, step);
    signal->node = loop;
    signal->length = loop->attributes.size;
    FOR_EACH_NODE (inner, body)
        add_inner_reads(s, signal, inner);
    add_fixed_reads(s, signal);
    return signal;
}

typedef struct {
    const Stream *stream;
    Size length;
    bool holds;
} Columnwise;

static bool is_column(const Columnwise *c, Size size)
{
    return size->kind == SIZE_INDEX && size->operands[0] == c->length;
}

static void note_column(Size leaf, void *data)
{
    Columnwise *c = data;
    c->holds &= !is_column(c, leaf);
}

static void require_timeless(Columnwise *c, Size size)
{
    c->holds &= !size || !has_length(c->stream, size);
    if (size)
        size_visit_leaves(size, note_column, c);
}

static void check_shape(Columnwise *c, const Value *value)
{
    int time = time_axis(c->stream, value);
    c->holds &= time == NO_AXIS || value->shape.dims[time] == c->length;
    for (int axis = time + 1; axis < value->shape.rank; axis++)
        require_timeless(c, value->shape.dims[axis]);
}

static void check_columnwise(Columnwise *c, const Node *node)
{
    const Attributes *a = &node->attributes;
    require_timeless(c, a->size);
    for (int i = 0; i < a->size_count; i++)
        require_timeless(c, a->sizes[i]);
    for (int i = 0; i < 2 && a->maps[i]; i++) {
        require_timeless(c, a->maps[i]->condition);
        for (int axis = 0; axis < a->maps[i]->rank; axis++) {
            if (axis == time_axis(c->stream, node->operands[i]))
                c->holds &= is_column(c, a->maps[i]->index[axis]);
            else
                require_timeless(c, a->maps[i]->index[axis]);
        }
    }
    for (int i = 0; i < node->operand_count; i++)
        check_shape(c, node->operands[i]);
    for (int i = 0; i < node->result_count; i++)
        check_shape(c, node->results[i]);
    int axis = node->result_count ? time_axis(c->stream, node->results[0]) : NO_AXIS;
    bool reads_time = node->operand_count && time_axis(c->stream, node->operands[0]) != NO_AXIS;
    ReadList unused = {0};
    if (!node->region_count && (axis != NO_AXIS || reads_time))
        c->holds &= axis != NO_AXIS && node->op != OP_RANDOM &&
                    (node->op == OP_SCATTER || list_reads(c->stream, node, axis, &unused));
    for (int r = 0; r < node->region_count; r++) {
        c->holds &= !node->regions[r]->sizes.count;
        FOR_EACH_NODE (inner, node->regions[r])
            check_columnwise(c, inner);
    }
}

Signal *follow_columnwise(Stream *s, const Node *node)
{
    Signal *signal = signal_new(s, SIGNAL_REGIONS, NULL, 0, 0);
    signal->node = node;
    for (int i = 0; i < node->result_count; i++)
        if (time_axis(s, node->results[i]) != NO_AXIS)
            signal->length = node->results[i]->shape.dims[time_axis(s, node->results[i])];
    Columnwise c = {s, signal->length, signal->length != NULL};
    if (c.holds)
        check_columnwise(&c, node);
    if (!c.holds)
        refuse_layer(s, node, "its branch or loop depends on the length, or mixes the steps");
    ValueList outer = outer_values(s, node);
    for (int i = 0; i < outer.count; i++) {
        Read read = {.source = outer.items[i], .signal = signal_of(s, outer.items[i])};
        if (!read.signal)
            continue;
        read.map.rank = read.source->shape.rank;
        for (int axis = 0; axis < read.map.rank; axis++)
            read.map.index[axis] = axis == read.signal->axis ? size_index(0, signal->length)
                                                             : size_constant(s->context, 0);
        PUSH(s->context, signal->reads, read);
    }
    add_fixed_reads(s, signal);
    return signal;
}
