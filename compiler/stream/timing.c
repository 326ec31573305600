/* Works out when each column of a sequence's signals can be computed, and from which columns of
 * their operands. The first few calls are looked at one by one, because padding at the start may
 * read what the later ones do not. From `settled` on, each is the one before it, moved. */
#include "stream/signals.h"

static Probe probe_lengths(const Stream *s, const Signal *signal, int64_t hops)
{
    Probe probe = {.slot = signal ? signal->axis : NO_AXIS, .length_count = s->lengths.count};
    if (signal && signal->kind == SIGNAL_RECURRENCE)
        probe.counter = signal->node->symbols[0];
    for (int i = 0; i < s->lengths.count; i++) {
        const Length *length = &s->lengths.items[i];
        probe.lengths[i].symbol = length->symbol;
        probe.lengths[i].range = (Range){length->first + hops * length->step, ENDLESS};
    }
    return probe;
}

/* The lengths at which `finish` may come after so many hops, or one of `parts` of them. */
static Probe probe_finish(const Stream *s, const Signal *signal, int64_t call, int part, int parts)
{
    Probe probe = probe_lengths(s, signal, call);
    for (int i = 0; i < s->lengths.count; i++) {
        Range *range = &probe.lengths[i].range;
        int64_t rests = s->lengths.items[i].most_rest + 1;
        range->high = range->low + divide_up(rests * (part + 1), parts) - 1;
        range->low += rests * part / parts;
    }
    return probe;
}

Probe probe_after(const Stream *s, const Signal *signal, int64_t hops)
{
    Probe probe = probe_lengths(s, signal, hops);
    for (int i = 0; i < s->lengths.count; i++)
        probe.lengths[i].shift = s->lengths.items[i].step;
    probe.shift = signal ? signal->step : 0;
    probe.columns = (Span){hops * probe.shift, ENDLESS};
    if (signal && signal->length) {
        Probe least = probe_finish(s, signal, hops, 0, 1);
        probe.first_end = drift_of(&least, signal->length).high;
    }
    return probe;
}

/* These columns stay where they are, while the signal that has had `hops` grows by any amount. */
static Probe probe_growth(const Stream *s, const Signal *signal, int64_t hops, Span columns)
{
    Probe probe = probe_lengths(s, signal, hops);
    for (int i = 0; i < s->lengths.count; i++) {
        Range *range = &probe.lengths[i].range;
        range->low = max_int(range->low, s->lengths.items[i].symbol->symbol->range.low);
        probe.lengths[i].shift = 1 + (int64_t)i * FAR_HOPS; /* and each by another */
    }
    probe.columns = columns;
    return probe;
}

int64_t signal_flaw(const Stream *s, const Probe *probe, const Signal *signal)
{
    int64_t flaw = signal->length ? drift_flaw(drift_of(probe, signal->length), signal->step) : 0;
    if (!flaw && signal->node && signal->node->op == OP_IOTA) /* it may count, at a steady pace */
        flaw = drift_of(probe, signal->node->attributes.size).flaw;
    for (int i = 0; !flaw && i < signal->reads.count; i++)
        flaw = read_flaw(s, probe, &signal->reads.items[i]);
    return flaw;
}

static int64_t next_try(int64_t hops)
{
    return min_int(hops + hops / 2 + 1, FAR_HOPS);
}

static int64_t hops_to_settle(const Stream *s, const Signal *signal)
{
    for (int64_t hops = 0;; hops = next_try(hops)) {
        Probe probe = probe_after(s, signal, hops);
        if (hops == FAR_HOPS || !signal_flaw(s, &probe, signal))
            return hops;
    }
}

/* Call -1 is the time before the first. */
static bool is_read_final(const Stream *s, const Probe *probe, const Read *read, int64_t call)
{
    if (read->map.condition) {
        Drift condition = drift_of(probe, read->map.condition);
        if (drift_flaw(condition, 0) || !condition.high)
            return !drift_flaw(condition, 0);
    }
    const Note *note = note_for(s, read->source);
    const Signal *signal = read->signal;
    if (!signal && (call < 0 ? note->is_streamed : note->ready > call))
        return false;
    for (int axis = 0; axis < read->map.rank; axis++) {
        Drift index = drift_of(probe, read->map.index[axis]);
        if (drift_flaw(index, 0))
            return false;
        if (signal && axis == signal->axis &&
            index.high >=
                max_int(call < 0 ? signal->early : call * signal->step + signal->final, 0))
            return false;
    }
    return true;
}

/* Whether these columns exist, and have their values, whatever follows the call. */
static bool is_final(const Stream *s, const Signal *signal, int64_t call, Span columns)
{
    columns.begin = max_int(columns.begin, 0);
    Probe probe = probe_growth(s, signal, call + 1, columns);
    if ((signal->length && drift_of(&probe, signal->length).low < columns.end) ||
        (signal->node->op == OP_IOTA &&
         drift_flaw(drift_of(&probe, signal->node->attributes.size), 0)))
        return false;
    for (int i = 0; i < signal->reads.count; i++)
        if (!is_read_final(s, &probe, &signal->reads.items[i], call))
            return false;
    return true;
}

/* The first call in which a span has a column that is not negative, and the first that is like all
 * later ones. */
static Range calls_to_try(const Signal *signal, Span span)
{
    int64_t first = divide_up(max_int(1 - span.end, 0), signal->step);
    return (Range){first, signal->settled + divide_up(max_int(-span.begin, 0), signal->step)};
}

static Span span_in_call(const Signal *signal, Span span, int64_t call)
{
    return (Span){max_int(span.begin + call * signal->step, 0), span.end + call * signal->step};
}

static bool is_always_final(const Stream *s, const Signal *signal, int64_t end)
{
    Span span = {min_int(end - signal->step, 0), end};
    if (!is_final(s, signal, 0, span) && end > 0)
        return false;
    span.begin = end - signal->step;
    Range calls = calls_to_try(signal, span);
    for (int64_t call = calls.low; call <= calls.high; call++)
        if (!is_final(s, signal, call, span_in_call(signal, span, call)))
            return false;
    return is_final(s, signal, FAR_HOPS, span_in_call(signal, span, FAR_HOPS));
}

static bool is_early(const Stream *s, const Signal *signal, int64_t end)
{
    return is_final(s, signal, -1, (Span){0, end});
}

/* The largest number up to `high` that passes, or `low` if no larger one does. */
static int64_t last_passing(const Stream *s, const Signal *signal, int64_t low, int64_t high,
                            bool (*passes)(const Stream *, const Signal *, int64_t))
{
    while (low < high) {
        int64_t middle = high - (high - low) / 2;
        if (passes(s, signal, middle))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static void time_columns(const Stream *s, Signal *signal)
{
    Probe far = probe_growth(s, signal, FAR_HOPS + 1, (Span){0});
    int64_t high = drift_of(&far, signal->length).low - FAR_HOPS * signal->step, low = high;
    if (signal->kind == SIGNAL_CARRIED || signal->kind == SIGNAL_RECURRENCE)
        low = high = min_int(high, signal->step);
    for (int64_t back = 1; !is_always_final(s, signal, low); back *= 2) {
        if (back > FAR_HOPS / 4 * signal->step)
            refuse_layer(s, signal->node, "none of its steps is known before the signal ends");
        high = low - 1;
        low -= back;
    }
    signal->final = last_passing(s, signal, low, high, is_always_final);
    if (signal->kind == SIGNAL_NODE && !note_for(s, signal->value)->varies)
        signal->early = last_passing(s, signal, 0, signal->final - signal->step, is_early);
}

static void time_piece(const Stream *s, Signal *signal, Note *note)
{
    if (note->ready == AT_FINISH) {
        Probe far = probe_after(s, signal, FAR_HOPS);
        if (signal_flaw(s, &far, signal))
            refuse_layer(s, signal->node, "it combines the start with the end");
        signal->settled = hops_to_settle(s, signal);
        return;
    }
    if (!is_final(s, signal, FAR_HOPS, (Span){0}))
        refuse_layer(s, signal->node, "which step it takes depends on the length");
    for (note->ready = 0; !is_final(s, signal, note->ready, (Span){0});)
        note->ready++;
    signal->settled = note->ready + 1;
}

static void time_signal(const Stream *s, Signal *signal)
{
    if (signal->kind == SIGNAL_PIECE) {
        time_piece(s, signal, note_for(s, signal->value));
        return;
    }
    signal->settled = hops_to_settle(s, signal);
    if (signal->kind == SIGNAL_INPUT)
        signal->final = signal->step;
    else if (signal->kind == SIGNAL_RESULT)
        signal->final = ((const Signal *)table_get_pointer(s->node_signals, signal->node))->final;
    else
        time_columns(s, signal);
    signal->most = INT64_MIN;
    for (int64_t call = 0; call <= signal->settled; call++) {
        Probe probe = probe_finish(s, signal, call, 0, 1);
        signal->most =
            max_int(signal->most, drift_of(&probe, signal->length).high - call * signal->step);
    }
}

static void settle_check(Stream *s, const Node *check)
{
    for (;; s->settled = next_try(s->settled)) {
        Probe probe = probe_after(s, NULL, s->settled);
        if (s->settled >= FAR_HOPS || !drift_flaw(drift_of(&probe, check->attributes.size), 0))
            return;
    }
}

void time_signals(Stream *s)
{
    int next = 0;
    for (; next < s->feeds.count; next++)
        time_signal(s, s->signals.items[next]);
    FOR_EACH_NODE (node, s->whole->body) {
        bool is_fixed = next == s->signals.count || s->signals.items[next]->node != node;
        Note operands;
        note_operands(s, node, &operands);
        for (int i = 0; is_fixed && i < node->result_count; i++)
            note_for(s, node->results[i])->ready = operands.ready;
        for (; next < s->signals.count && s->signals.items[next]->node == node; next++)
            time_signal(s, s->signals.items[next]);
        if (node->op == OP_CHECK)
            settle_check(s, node);
    }
    for (const Length *l = s->lengths.items; l < s->lengths.items + s->lengths.count; l++)
        s->settled = max_int(
            s->settled, divide_up(max_int(l->symbol->symbol->range.low - l->first, 0), l->step));
}

static void add_reach(const Probe *probe, const Read *read, int64_t call, Span *reach)
{
    if (read->map.condition && !drift_of(probe, read->map.condition).high)
        return;
    Drift index = drift_of(probe, read->map.index[read->signal->axis]);
    int64_t origin = call * read->signal->step;
    if (index.high >= 0)
        *reach = (Span){min_int(reach->begin, max_int(index.low, 0) - origin),
                        max_int(reach->end, index.high + 1 - origin)};
}

/* A reflection at the end reads further back the shorter the signal is, so the lengths are tried in
 * parts, or the ring would be a hop longer than it need be. */
static void add_finish_reach(const Stream *s, const Signal *reader, const Read *read, int64_t call,
                             Span columns, Span *reach)
{
    enum { PARTS = 64 };
    bool reflects = s->lengths.count == 1 && has_length(s, read->map.index[read->signal->axis]);
    int parts = reflects ? (int)min_int(PARTS, s->lengths.items[0].most_rest + 1) : 1;
    for (int part = 0; part < parts; part++) {
        Probe probe = probe_finish(s, reader, call, part, parts);
        probe.columns = columns;
        if (reader->length)
            probe.columns.end = min_int(columns.end, drift_of(&probe, reader->length).high);
        if (span_length(probe.columns))
            add_reach(&probe, read, call, reach);
    }
}

static Range calls_that_read(const Stream *s, const Signal *reader, Phase phase, Span span)
{
    if (reader->kind == SIGNAL_PIECE) {
        int64_t ready = note_for(s, reader->value)->ready;
        if (ready == AT_FINISH)
            return (Range){0, phase == PHASE_FINISH ? reader->settled : -1};
        return (Range){phase == PHASE_FINISH ? 0 : ready, ready};
    }
    return calls_to_try(reader, span);
}

static Span reach_in_any_call(const Stream *s, const Signal *reader, const Read *read, Phase phase,
                              Span span)
{
    Span reach = {INT64_MAX / 2, INT64_MIN / 2};
    Range calls = calls_that_read(s, reader, phase, span);
    bool goes_on = reader->kind != SIGNAL_PIECE ||
                   (phase == PHASE_FINISH && note_for(s, reader->value)->ready == AT_FINISH);
    for (int64_t call = calls.low; call <= calls.high + goes_on; call++) {
        /* Last comes one so late that nothing which it reads is before the start. */
        int64_t at = call > calls.high ? FAR_HOPS : call;
        Span columns = span_in_call(reader, span, at);
        Probe probe = probe_growth(s, reader, at + 1, columns);
        if (phase == PHASE_STEP)
            add_reach(&probe, read, at, &reach);
        else
            add_finish_reach(s, reader, read, at, columns, &reach);
    }
    return reach;
}

Span sequence_reach(const Stream *s, const Signal *reader, const Read *read, Phase phase, Span span)
{
    Size index = read->map.index[read->signal->axis];
    bool is_aligned =
        !read->map.condition && index->kind == SIZE_INDEX && index->value == reader->axis;
    Span reach = is_aligned ? span : reach_in_any_call(s, reader, read, phase, span);
    reach.end = min_int(reach.end, phase == PHASE_STEP ? read->signal->final : read->signal->most);
    return span_length(reach) ? reach : (Span){0};
}
