/* Finds the values of a window that move, and for each the columns that do nothing else. Whatever
 * this cannot show to move is computed whole in every call, so it refuses nothing. */
#include "stream/signals.h"

#include <string.h>

enum { SEEDS = 16 }; /* columns from which a steady span is sought */

static Signal *follow_value(Stream *s, Value *value, int axis, int64_t step, int64_t *flaw);

static Probe probe_of(int axis, Span columns, int64_t shift)
{
    return (Probe){.slot = axis, .columns = columns, .shift = shift};
}

static int read_axis(const Read *read)
{
    return read->signal ? read->signal->axis : NO_AXIS;
}

static int64_t span_flaw(const Stream *s, const Signal *signal, Span span)
{
    Probe probe = probe_of(signal->axis, span, signal->step);
    int64_t flaw = signal->node->op == OP_IOTA
                       ? drift_flaw(drift_of(&probe, signal->node->attributes.size), 0)
                       : 0;
    for (int i = 0; !flaw && i < signal->reads.count; i++)
        flaw = read_flaw(s, &probe, &signal->reads.items[i]);
    /* A scatter's indices are cut as its updates are. */
    for (int i = 2; !flaw && signal->node->op == OP_SCATTER && i < signal->reads.count; i++)
        flaw = read_axis(&signal->reads.items[i]) != read_axis(&signal->reads.items[1]);
    return flaw;
}

static Span grow(const Stream *s, const Signal *signal, Span span)
{
    for (int64_t by = signal->length->value; by; by = by > 1 ? divide_up(by, 2) : 0) {
        if (span.begin >= by && !span_flaw(s, signal, (Span){span.begin - by, span.end}))
            span.begin -= by;
        if (span.end + by <= signal->length->value &&
            !span_flaw(s, signal, (Span){span.begin, span.end + by}))
            span.end += by;
    }
    return span;
}

/* The longest run of columns in which each equals the one a step later. */
static Span repeating_span(const Array *array, int axis, int64_t step)
{
    int64_t length = array->dims[axis], outer = 1;
    for (int k = 0; k < axis; k++)
        outer *= array->dims[k];
    int64_t bytes = (int64_t)array_bytes(array) / max_int(outer * length, 1);
    Span best = {0};
    for (int64_t begin = 0, column = 0; column + step < length; column++) {
        for (int64_t row = 0; row < outer && begin <= column; row++) {
            const char *data = (const char *)array->data + (row * length + column) * bytes;
            if (memcmp(data, data + step * bytes, (size_t)bytes) != 0)
                begin = column + 1;
        }
        if (begin <= column && column + step + 1 - begin > span_length(best))
            best = (Span){begin, column + step + 1};
    }
    return best;
}

/* A bias or a mask that is the same from hop to hop moves along with whatever reads it. */
static Signal *follow_constant(Stream *s, Value *value, int axis, int64_t step)
{
    Signal *signal = note_for(s, value)->signal;
    while (signal && (signal->axis != axis || signal->step != step))
        signal = signal->next;
    int64_t flaw = 0;
    if (!signal && !(signal = follow_value(s, value, axis, step, &flaw)))
        signal = signal_new(s, SIGNAL_NODE, value, axis, step); /* so that it is not tried again */
    if (!signal->number)
        signal_add(s, signal);
    return span_length(signal->steady) ? signal : NULL;
}

static void follow_constant_reads(Stream *s, Signal *signal, const Probe *probe)
{
    for (Read *read = signal->reads.items; read < signal->reads.items + signal->reads.count; read++)
        for (int axis = 0; !note_for(s, read->source)->is_streamed && axis < read->map.rank;
             axis++) {
            Drift index = drift_of(probe, read->map.index[axis]);
            if (!read->signal && !index.flaw && index.shift > 0)
                read->signal = follow_constant(s, read->source, axis, index.shift);
        }
}

/* The step of the result that keeps pace with a streamed operand at this column, or 0. */
static int64_t matching_step(const ReadList *reads, int axis, Span column, int64_t *flaw)
{
    for (const Read *read = reads->items; read < reads->items + reads->count; read++) {
        if (!read->signal)
            continue;
        Size index = read->map.index[read->signal->axis];
        Probe probe = probe_of(axis, column, divisible_shift(index));
        Drift drift = drift_of(&probe, index);
        if (drift.flaw || drift.shift <= 0 || probe.shift > INT32_MAX ||
            (read->map.condition && !drift_of(&probe, read->map.condition).high))
            continue;
        int64_t scaled = read->signal->step * probe.shift;
        *flaw = drift.shift / common_divisor(drift.shift, scaled);
        return *flaw > 1 ? 0 : scaled / drift.shift;
    }
    return 0;
}

/* A `step` of 0 is taken from the operands. Gives NULL if no column only moves. */
static Signal *follow_value(Stream *s, Value *value, int axis, int64_t step, int64_t *flaw)
{
    ReadList reads = {0};
    int64_t length = value->shape.dims[axis]->value;
    if (length < 2 || !list_reads(s, value->node, axis, &reads))
        return NULL;
    Signal *best = signal_new(s, SIGNAL_NODE, value, axis, step);
    if (value_array(value))
        best->steady = repeating_span(value_array(value), axis, step);
    for (int i = 0; i < SEEDS && !value_array(value); i++) {
        int64_t seed = (2 * ((i + SEEDS / 2) % SEEDS) + 1) * length / (2 * (int64_t)SEEDS);
        if (best->steady.begin <= seed && seed < best->steady.end)
            continue;
        Span column = {seed, seed + 1};
        int64_t found = 0;
        Signal tried = *best;
        tried.step = step ? step : matching_step(&reads, axis, column, &found);
        if (tried.step) {
            tried.reads.items =
                duplicate(s->context, reads.items, (size_t)reads.count, sizeof(Read));
            tried.reads.count = tried.reads.capacity = reads.count;
            Probe probe = probe_of(axis, column, tried.step);
            follow_constant_reads(s, &tried, &probe);
            found = span_flaw(s, &tried, column);
            tried.steady = found ? (Span){0} : grow(s, &tried, column);
            if (span_length(tried.steady) > max_int(span_length(best->steady), tried.step))
                *best = tried;
        }
        *flaw = max_int(*flaw, found);
    }
    return span_length(best->steady) ? best : NULL;
}

static void follow_node(Stream *s, const Node *node)
{
    Note note;
    note_operands(s, node, &note);
    for (int i = 0; i < node->result_count; i++)
        *note_for(s, node->results[i]) = note;
    if (!note.is_streamed || note.varies || node->result_count != 1 ||
        !shape_is_static(&node->results[0]->shape))
        return;
    int64_t flaw = 0;
    for (int axis = 0; axis < node->results[0]->shape.rank; axis++) {
        Signal *signal = follow_value(s, node->results[0], axis, 0, &flaw);
        if (signal) {
            signal_add(s, signal);
            return;
        }
    }
    note_misfit(s, node, flaw);
}

void follow_window(Stream *s)
{
    for (const Feed *feed = s->feeds.items; feed < s->feeds.items + s->feeds.count; feed++) {
        Value *input = s->whole->body->parameters.items[feed->input];
        Signal *signal = signal_new(s, SIGNAL_INPUT, input, feed->axis, feed->hop);
        signal->steady = (Span){0, signal->length->value};
        signal_add(s, signal);
    }
    FOR_EACH_NODE (node, s->whole->body)
        follow_node(s, node);
}
