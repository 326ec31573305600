/* Makes a signal of each value that grows with a sequence's length, and refuses a layer that reads
 * in a way that does not move along with it. */
#include "stream/signals.h"

void refuse_layer(const Stream *s, const Node *node, const char *reason)
{
    s->context->location = node->location;
    fail(s->context,
         "this layer needs the whole signal: %s. Stream the layers before it, or give the axis a "
         "fixed length to stream a window",
         reason);
}

static NORETURN void refuse_limit(const Stream *s, const Node *node, Size size)
{
    s->context->location = node->location;
    fail(s->context,
         "this layer needs the whole signal, or one of limited length, because of %s. Give the "
         "axis a fixed length to stream a window",
         size_text(size));
}

int time_axis(const Stream *s, const Value *value)
{
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (has_length(s, value->shape.dims[axis]))
            return axis;
    return NO_AXIS;
}

/* How much longer each hop makes a size; 0 after a misfit. */
static int64_t step_of(Stream *s, const Node *node, Size length)
{
    Probe far = probe_after(s, NULL, FAR_HOPS);
    Drift drift = drift_of(&far, length);
    note_misfit(s, node, drift.flaw);
    if (!s->misfit && (drift.flaw || drift.shift <= 0))
        refuse_limit(s, node, length);
    return s->misfit ? 0 : drift.shift;
}

static void require_one_time_axis(const Stream *s, const Node *node)
{
    const Attributes *a = &node->attributes;
    for (int i = 0; i < a->size_count; i++)
        if (has_length(s, a->sizes[i]))
            refuse_layer(s, node,
                         node->op == OP_CONTRACT ? "it sums over all of time"
                                                 : "data decides which step it takes");
    for (int i = 0; i < node->result_count; i++) {
        const Value *result = node->results[i];
        for (int axis = time_axis(s, result) + 1; axis < result->shape.rank; axis++)
            if (has_length(s, result->shape.dims[axis]))
                refuse_layer(s, node, "it relates every step to every other");
    }
}

static void add_if_steady(Stream *s, Signal *signal, const char *reason)
{
    Probe far = probe_after(s, signal, FAR_HOPS);
    int64_t flaw = signal_flaw(s, &far, signal);
    note_misfit(s, signal->node, flaw);
    if (flaw == 1)
        refuse_layer(s, signal->node, reason);
    signal_add(s, signal);
}

static void follow_regions(Stream *s, const Node *node)
{
    Size count = node->attributes.size;
    Signal *owner;
    if (node->op == OP_LOOP && count && has_length(s, count)) {
        int64_t step = step_of(s, node, count);
        if (!step)
            return;
        owner = follow_recurrence(s, node, step);
    } else {
        owner = follow_columnwise(s, node);
    }
    owner->step = step_of(s, node, owner->length);
    if (!owner->step)
        return;
    add_if_steady(s, owner, "it does not run forwards in time");
    for (int i = 0; i < node->result_count; i++) {
        Value *result = node->results[i];
        note_for(s, result)->is_streamed |= owner->kind == SIGNAL_RECURRENCE;
        if (time_axis(s, result) == NO_AXIS)
            note_for(s, result)->verdict = node; /* the last state, which nothing may use */
        else
            signal_add(s, signal_new(s, SIGNAL_RESULT, result, time_axis(s, result), owner->step));
    }
}

static void follow_signal(Stream *s, const Node *node, int axis)
{
    Value *result = node->results[0];
    int64_t step = step_of(s, node, result->shape.dims[axis]);
    if (!step)
        return;
    bool is_scan = node->op == OP_SCAN && axis == result->shape.rank - 1;
    note_for(s, result)->is_streamed |= is_scan || node->op == OP_RANDOM;
    Signal *signal = signal_new(s, is_scan || node->op == OP_RANDOM ? SIGNAL_CARRIED : SIGNAL_NODE,
                                result, axis, step);
    if (is_scan)
        PUSH(s->context, signal->reads,
             (Read){node, 0, node->operands[0], map_identity(&result->shape),
                    signal_of(s, node->operands[0])});
    else if (!list_reads(s, node, axis, &signal->reads))
        refuse_layer(s, node, "it cannot compute some steps without the others");
    add_if_steady(s, signal,
                  "what it reads for a step depends on the length, or on how far the "
                  "step is from the start");
}

/* As x[:1] and x[-1:] are. */
static void follow_piece(Stream *s, const Node *node)
{
    Signal *signal = signal_new(s, SIGNAL_PIECE, node->results[0], NO_AXIS, 0);
    bool has_map = node->op == OP_MAP || node->op == OP_CONTRACT || node->op == OP_GATHER;
    if (!has_map || !list_reads(s, node, NO_AXIS, &signal->reads))
        refuse_layer(s, node,
                     node->op == OP_REDUCE ? "it reduces over all of time"
                                           : "it depends on the signal's length");
    Probe far = probe_after(s, signal, FAR_HOPS);
    if (!signal_flaw(s, &far, signal))
        note_for(s, signal->value)->ready = AT_FINISH;
    else
        note_for(s, signal->value)->ready = max_int(note_for(s, signal->value)->ready, 1);
    signal_add(s, signal); /* time_signals() finds when the start is known, or refuses */
}

static void follow_size_check(Stream *s, const Node *check)
{
    Probe far = probe_after(s, NULL, FAR_HOPS);
    Drift holds = drift_of(&far, check->attributes.size);
    note_misfit(s, check, holds.flaw);
    if (drift_flaw(holds, 0) != 1 && holds.high)
        return;
    s->context->location = check->location;
    fail(s->context,
         "this layer limits the signal's length (%s). Give the axis a fixed length to stream a "
         "window",
         check->attributes.name);
}

typedef struct {
    const Stream *stream;
    const Node *verdict;
} VerdictSearch;

static void find_verdict_in_leaf(Size leaf, void *data)
{
    VerdictSearch *search = data;
    const Node *read = leaf->symbol ? leaf->symbol->node : NULL;
    if (read && read->op == OP_READ && !search->verdict)
        search->verdict = note_for(search->stream, read->operands[0])->verdict;
}

static void find_verdict(Size size, void *data)
{
    size_visit_leaves(size, find_verdict_in_leaf, data);
}

/* That every step passes a check can be asked of each hop in turn, if it is used for nothing else.
 */
static void guard_verdict(const Stream *s, const Node *node, const Node *verdict)
{
    VerdictSearch search = {s, NULL};
    visit_all_sizes(node, find_verdict, &search);
    if (search.verdict && (node->op != OP_CHECK || !node->attributes.size->symbol))
        refuse_layer(s, search.verdict, "it reduces over all of time");
    if (verdict && verdict->op == OP_LOOP)
        refuse_layer(s, verdict, "the model uses its last state");
    bool passes_on = node->op == OP_READ ||
                     (node->operand_count == 1 && time_axis(s, node->results[0]) == NO_AXIS &&
                      (node->op == OP_MAP || value_is_element(node->results[0], ELEMENT_CAST)));
    if (verdict && !passes_on)
        refuse_layer(s, verdict, "it reduces over all of time");
}

static bool reads_signal(const Stream *s, const Node *node)
{
    ValueList values = outer_values(s, node);
    for (int i = 0; i < values.count; i++)
        if (signal_of(s, values.items[i]))
            return true;
    return false;
}

static void follow_fixed(Stream *s, const Node *node, const Note *note)
{
    if (node->op == OP_RANDOM || (node->op == OP_COMMIT && node->operands[0]->node)) {
        s->context->location = node->location;
        fail(s->context, "the model %s once for a whole signal, which a sequence never is",
             node->op == OP_RANDOM ? "draws these random numbers" : "changes its state");
    }
    bool is_safe = node->op == OP_MAP || node->op == OP_ELEMENTWISE || node->op == OP_REDUCE ||
                   node->op == OP_CONTRACT ||
                   (node->op == OP_SCATTER && !node->attributes.size_count);
    if (note->ready && !is_safe)
        refuse_layer(s, node, "it depends on steps that may not have come yet");
}

static void follow_node(Stream *s, const Node *node)
{
    Note note;
    note_operands(s, node, &note);
    if (note.verdict && !node->result_count && node->op != OP_READ)
        refuse_layer(s, note.verdict, "its result is used for more than a check");
    if (node->op == OP_COMMIT && !node->operands[0]->node && signal_of(s, node->operands[0]))
        return;
    if (node->result_count || node->op == OP_READ || node->op == OP_CHECK)
        guard_verdict(s, node, note.verdict);
    bool is_timed = reads_signal(s, node) || mentions_length(s, node);
    for (int i = 0; i < node->result_count; i++) {
        *note_for(s, node->results[i]) = note;
        if (time_axis(s, node->results[i]) != NO_AXIS)
            note_for(s, node->results[i])->ready = 0;
    }
    if (!is_timed) {
        follow_fixed(s, node, &note);
        return;
    }
    require_one_time_axis(s, node);
    if (node->op == OP_CHECK)
        follow_size_check(s, node);
    else if (node->region_count)
        follow_regions(s, node);
    else if (node->result_count != 1 || node->op == OP_EXTERNAL || node->symbol_count)
        refuse_layer(s, node, "Ingot cannot tell which steps it reads");
    else if (time_axis(s, node->results[0]) != NO_AXIS)
        follow_signal(s, node, time_axis(s, node->results[0]));
    else if (node->op == OP_REDUCE && node->attributes.element == ELEMENT_MIN &&
             node->results[0]->dtype == DTYPE_BOOL)
        note_for(s, node->results[0])->verdict = node;
    else
        follow_piece(s, node);
}

static void require_moving_outputs(const Stream *s)
{
    for (int i = 0; i < s->whole->outputs.count; i++) {
        const Value *output = s->whole->body->yields.items[i];
        const Note *note = note_for(s, output);
        if (signal_of(s, output) || !(note->is_streamed || note->verdict))
            continue;
        const char *reason = format_string(s->context, "output '%s' has no axis of time",
                                           s->whole->outputs.items[i].name);
        refuse_layer(s, note->verdict ? note->verdict : output->node, reason);
    }
}

void follow_sequence(Stream *s)
{
    for (const Feed *feed = s->feeds.items; feed < s->feeds.items + s->feeds.count; feed++)
        signal_add(s, signal_new(s, SIGNAL_INPUT, s->whole->body->parameters.items[feed->input],
                                 feed->axis, feed->hop));
    for (const Node *node = s->whole->body->first; node && !s->misfit; node = node->next)
        follow_node(s, node);
    if (!s->misfit)
        require_moving_outputs(s);
}
