/* Goes from the outputs back to the inputs, deciding which columns of each signal a call computes
 * and which it takes from a ring. Each is computed as late as its readers allow, so that only a
 * reach across columns, or a reader that runs behind another, needs a ring at all. */
#include "stream/signals.h"

/* Keeps the list sorted and apart. */
static void add_span(Context *context, SpanList *list, Span span, bool bridges_gaps)
{
    if (!span_length(span))
        return;
    SpanList merged = {0};
    int i = 0;
    for (; !bridges_gaps && i < list->count && list->items[i].end < span.begin; i++)
        PUSH(context, merged, list->items[i]);
    for (; i < list->count && (bridges_gaps || list->items[i].begin <= span.end); i++)
        span = (Span){min_int(span.begin, list->items[i].begin),
                      max_int(span.end, list->items[i].end)};
    PUSH(context, merged, span);
    for (; i < list->count; i++)
        PUSH(context, merged, list->items[i]);
    *list = merged;
}

static void want(const Stream *s, Signal *signal, Phase phase, Span span)
{
    add_span(s->context, &signal->wanted[phase], span, is_sequence(s));
}

static Span overlap(Span a, Span b)
{
    return (Span){max_int(a.begin, b.begin), min_int(a.end, b.end)};
}

Span reach_of(const Stream *s, const Signal *reader, const Read *read, Phase phase, Span span)
{
    if (is_sequence(s))
        return sequence_reach(s, reader, read, phase, span);
    Probe probe = {.slot = reader->axis, .columns = span};
    if (read->map.condition && !drift_of(&probe, read->map.condition).high)
        return (Span){0};
    Drift index = drift_of(&probe, read->map.index[read->signal->axis]);
    return overlap((Span){index.low, index.high + 1}, (Span){0, read->signal->length->value});
}

Span sink_span(const Signal *signal, Phase phase)
{
    int64_t end = min_int(signal->final, signal->step);
    return (Span){end - signal->step, phase == PHASE_STEP ? end : max_int(signal->most, end)};
}

static void want_all(const Stream *s, const Value *value)
{
    Signal *signal = signal_of(s, value);
    if (signal && !is_sequence(s))
        want(s, signal, PHASE_STEP, (Span){0, signal->length->value});
    for (Phase phase = 0; signal && is_sequence(s) && phase < PHASE_COUNT; phase++)
        want(s, signal, phase, sink_span(signal, phase));
}

static bool is_cut(const Stream *s, const Node *node)
{
    const Signal *signal = node->result_count ? note_for(s, node->results[0])->signal : NULL;
    return table_get_pointer(s->node_signals, node) ||
           (signal && (signal->is_streamed || is_sequence(s)));
}

static void want_for_whole_nodes(const Stream *s)
{
    FOR_EACH_NODE (node, s->whole->body) {
        if (is_cut(s, node) || (node->op == OP_COMMIT && signal_of(s, node->operands[0])))
            continue;
        ValueList values = outer_values(s, node);
        for (int i = 0; i < values.count; i++)
            want_all(s, values.items[i]);
    }
    for (int i = 0; i < s->whole->outputs.count; i++)
        want_all(s, s->whole->body->yields.items[i]);
}

/* A ring holds an int8 activation or a raw sample, and not the float that is made of it. */
static void find_narrowest(Signal *signal)
{
    if (signal->kind != SIGNAL_NODE)
        return;
    const Node *node = signal->node;
    if (node->op != OP_MAP &&
        (node->op != OP_ELEMENTWISE || element_info(node->attributes.element)->cost > 1))
        return;
    for (int i = 0; i < signal->reads.count; i++) {
        Signal *source = signal->reads.items[i].signal;
        if (!source || !source->is_streamed)
            continue;
        Signal *origin = source->narrowest ? source->narrowest : source;
        if (origin->value->dtype == DTYPE_BOOL ||
            (signal->narrowest && signal->narrowest != origin) ||
            dtype_bytes(origin->value->dtype) >= dtype_bytes(signal->value->dtype)) {
            signal->narrowest = NULL;
            return;
        }
        signal->narrowest = origin;
    }
}

static bool has_fixed_columns(const Signal *signal)
{
    Shape column = signal->value->shape;
    column.dims[signal->axis] = size_constant(signal->length->context, 1);
    return shape_is_static(&column);
}

static bool is_worth_keeping(const Signal *signal)
{
    return signal->value && signal->is_streamed && !signal->narrowest &&
           !value_is(signal->value, OP_MAP) && has_fixed_columns(signal);
}

static void plan_window_signal(const Stream *s, Signal *signal)
{
    const SpanList *wanted = &signal->wanted[PHASE_STEP];
    SpanList hull = {0};
    int64_t moving = 0;
    for (int i = 0; i < wanted->count; i++) {
        moving += span_length(overlap(wanted->items[i], signal->steady));
        add_span(s->context, &hull, overlap(wanted->items[i], signal->steady), true);
    }
    bool is_input = signal->kind == SIGNAL_INPUT;
    if (!moving || (!is_input && (moving <= signal->step || !is_worth_keeping(signal)))) {
        signal->computed[PHASE_STEP] = *wanted;
        return;
    }
    Span kept = {hull.items[0].begin, is_input ? signal->steady.end : hull.items[0].end};
    signal->history = (Span){kept.begin, kept.end - signal->step};
    SpanList *computed = &signal->computed[PHASE_STEP];
    add_span(s->context, computed, (Span){signal->history.end, kept.end}, false);
    for (int i = 0; i < wanted->count; i++) {
        add_span(s->context, computed, overlap(wanted->items[i], (Span){0, kept.begin}), false);
        add_span(s->context, computed, overlap(wanted->items[i], (Span){kept.end, ENDLESS}), false);
    }
}

static bool is_computed_once(const Stream *s, const Signal *signal)
{
    if (signal->kind == SIGNAL_RESULT)
        signal = table_get_pointer(s->node_signals, signal->node);
    return signal->kind == SIGNAL_INPUT || signal->kind == SIGNAL_CARRIED ||
           signal->kind == SIGNAL_RECURRENCE;
}

static Span wanted_span(const Signal *signal, Phase phase)
{
    return signal->wanted[phase].count ? signal->wanted[phase].items[0] : (Span){ENDLESS, -ENDLESS};
}

static void plan_sequence_signal(const Stream *s, Signal *signal)
{
    Span step = wanted_span(signal, PHASE_STEP), finish = wanted_span(signal, PHASE_FINISH);
    bool is_once = is_computed_once(s, signal);
    bool is_kept = is_once
                       ? span_length(step) || span_length(finish)
                       : signal->kind != SIGNAL_PIECE && span_length(step) > signal->step &&
                             step.end - signal->step <= signal->early && is_worth_keeping(signal);
    if (!is_kept) {
        for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
            if (signal->kind == SIGNAL_PIECE)
                want(s, signal, phase, (Span){0, 1});
            signal->computed[phase] = signal->wanted[phase];
        }
        return;
    }
    int64_t end = is_once ? signal->final : step.end;
    signal->history = (Span){min_int(step.begin, finish.begin), end - signal->step};
    add_span(s->context, &signal->computed[PHASE_STEP], (Span){signal->history.end, end}, true);
    add_span(s->context, &signal->computed[PHASE_FINISH], (Span){signal->history.end, finish.end},
             true);
}

/* A contraction that pads with zeros runs without its condition if the zeros are really there. */
static bool pads_with_zeros(const Signal *reader, const Read *read)
{
    if (reader->kind != SIGNAL_NODE || reader->node->op != OP_CONTRACT || !read->map.condition)
        return false;
    Size inside = size_within(read->map.index[read->signal->axis], read->signal->length);
    return without_factors(read->map.condition, inside) != read->map.condition;
}

static void pass_on(Stream *s, Signal *signal, Phase phase, Span span)
{
    if (signal->kind == SIGNAL_RESULT)
        want(s, table_get_pointer(s->node_signals, signal->node), phase, span);
    for (int i = 0; i < signal->reads.count; i++) {
        const Read *read = &signal->reads.items[i];
        if (!read->signal) {
            want_all(s, read->source);
            continue;
        }
        want(s, read->signal, phase, reach_of(s, signal, read, phase, span));
        read->signal->is_masked |= is_sequence(s) && pads_with_zeros(signal, read);
    }
    if (is_sequence(s))
        s->settled =
            max_int(s->settled,
                    signal->settled +
                        (signal->step ? divide_up(max_int(1 - span.begin, 0), signal->step) : 0));
}

void plan_stream(Stream *s)
{
    for (int i = 0; i < s->signals.count; i++)
        find_narrowest(s->signals.items[i]);
    want_for_whole_nodes(s);
    for (int i = s->signals.count - 1; i >= 0; i--) {
        Signal *signal = s->signals.items[i];
        (is_sequence(s) ? plan_sequence_signal : plan_window_signal)(s, signal);
        for (Phase phase = 0; phase < PHASE_COUNT; phase++)
            for (int k = 0; k < signal->computed[phase].count; k++)
                pass_on(s, signal, phase, signal->computed[phase].items[k]);
    }
}
