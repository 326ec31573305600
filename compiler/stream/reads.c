/* States what any node reads as index maps from its result, so that the rest of the analysis need
 * not know one primitive from another. */
#include "stream/signals.h"

typedef struct {
    const Stream *stream;
    const Node *node;
    ReadList *reads;
} Reading;

static void add_read(const Reading *r, int operand, const Map *map)
{
    Value *source = r->node->operands[operand];
    PUSH(r->stream->context, *r->reads,
         (Read){r->node, operand, source, *map, signal_of(r->stream, source)});
}

/* The operands from `first` on are read at the result's own point, and whole along `axes`. */
static void add_aligned_reads(const Reading *r, int first, uint32_t axes)
{
    for (int i = first; i < r->node->operand_count; i++) {
        const Shape *shape = &r->node->operands[i]->shape;
        Map map = map_identity(shape);
        for (int axis = 0; axis < shape->rank; axis++)
            if (axes >> axis & 1)
                map.index[axis] = size_index(MAX_RANK + axis, shape->dims[axis]);
        add_read(r, i, &map);
    }
}

static bool has_factor(Size condition, Size factor)
{
    for (int i = 0; condition->kind == SIZE_PRODUCT && i < condition->count; i++)
        if (condition->operands[i] == factor)
            return true;
    return condition == factor;
}

Size without_factors(Size condition, Size dropped)
{
    Map rest = {0};
    bool is_product = condition && condition->kind == SIZE_PRODUCT;
    for (int i = 0; condition && i < (is_product ? condition->count : 1); i++) {
        Size factor = is_product ? condition->operands[i] : condition;
        if (!has_factor(dropped, factor))
            map_require(&rest, factor);
    }
    return rest.condition;
}

/* The axis of a scatter's updates that takes the longest steps along `index`, or NO_AXIS. */
static int leading_slot(const Stream *s, Size index, const Value *updates, int64_t *stride)
{
    const Signal *signal = signal_of(s, updates);
    int leading = NO_AXIS;
    for (int slot = 0; slot < updates->shape.rank; slot++) {
        if (!(size_slots(index) >> slot & 1) || (signal && slot != signal->axis))
            continue;
        Size step = size_coefficient(index, size_index(slot, updates->shape.dims[slot]));
        if (step && size_is_constant(step) && step->value > (leading == NO_AXIS ? 0 : *stride)) {
            leading = slot;
            *stride = step->value;
        }
    }
    return leading;
}

/* Whether each column that the updates reach is replaced entirely, as in a concatenation. */
static bool replaces_columns(const Node *scatter, int axis)
{
    const Attributes *a = &scatter->attributes;
    const Shape *updates = &scatter->operands[1]->shape, *whole = &scatter->results[0]->shape;
    if (a->combines || a->size_count || a->maps[0]->condition || updates->rank != whole->rank)
        return false;
    Map same = map_identity(updates);
    for (int k = 0; k < whole->rank; k++)
        if (k == axis ? size_sub(a->maps[0]->index[k], same.index[k])->has_index
                      : a->maps[0]->index[k] != same.index[k] || updates->dims[k] != whole->dims[k])
            return false;
    return true;
}

/* A scatter's map goes from its updates to its result. It is turned round along the axis of time
 * only, which may take in columns that the strides skip. */
static bool add_scatter_reads(const Reading *r, int axis)
{
    const Attributes *a = &r->node->attributes;
    const Map *write = a->maps[0];
    const Shape *updates = &r->node->operands[1]->shape, *whole = &r->node->results[0]->shape;
    Size target = write->index[axis], slots[2 * MAX_RANK];
    int64_t stride = 1;
    int leading = leading_slot(r->stream, target, r->node->operands[1], &stride);
    Size condition = without_factors(write->condition, size_within(target, whole->dims[axis]));
    for (int k = 0; k < whole->rank; k++) {
        Size other = k == axis ? condition : write->index[k];
        if (other && (has_length(r->stream, other) ||
                      (leading != NO_AXIS && size_slots(other) >> leading & 1)))
            return false;
    }
    if (size_slots(target) >> updates->rank)
        return false;

    for (int slot = 0; slot < updates->rank; slot++)
        slots[slot] = slot == leading ? size_constant(target->context, 0)
                                      : size_index(MAX_RANK + slot, updates->dims[slot]);
    Size distance = size_sub(size_index(axis, whole->dims[axis]), size_at(target, slots));
    Map read = {.rank = updates->rank};
    for (int slot = 0; slot < updates->rank; slot++)
        read.index[slot] = slot == leading ? size_div_int(distance, stride) : slots[slot];
    Size reached = leading == NO_AXIS ? size_within(distance, size_constant(target->context, 1))
                                      : size_within(read.index[leading], updates->dims[leading]);
    map_require(&read, reached);
    Map base = map_identity(whole);
    if (replaces_columns(r->node, axis))
        map_require(&base, size_not(reached));
    add_read(r, 0, &base);
    for (int i = 1; i < r->node->operand_count; i++)
        add_read(r, i, &read);
    return true;
}

/* The axes that a routine takes whole are the last ones. */
static bool add_routine_reads(const Reading *r, int axis, int whole_axes)
{
    int batch = r->node->operands[0]->shape.rank - whole_axes;
    add_aligned_reads(r, 0, ~0U << batch);
    return axis < batch;
}

bool list_reads(const Stream *s, const Node *node, int axis, ReadList *reads)
{
    Reading r = {s, node, reads};
    const Attributes *a = &node->attributes;
    switch (node->op) {
    case OP_CONSTANT:
    case OP_FILL:
    case OP_UNDEFINED:
    case OP_IOTA:
    case OP_RANDOM:
    case OP_ELEMENTWISE:
    case OP_CLONE:
        add_aligned_reads(&r, 0, 0);
        return true;
    case OP_REDUCE:
        add_aligned_reads(&r, 0, a->axes);
        return true;
    case OP_MAP:
    case OP_GATHER:
    case OP_CONTRACT:
        for (int i = 0; i < 2 && a->maps[i]; i++)
            add_read(&r, i, a->maps[i]);
        add_aligned_reads(&r, reads->count, 0);
        return true;
    case OP_SCATTER:
        return axis != NO_AXIS && add_scatter_reads(&r, axis);
    case OP_SCAN:
    case OP_SORT:
        return add_routine_reads(&r, axis, 1);
    case OP_FFT:
        return add_routine_reads(&r, axis, a->fft == FFT_REAL_FORWARD ? 1 : 2);
    case OP_FACTOR:
        return add_routine_reads(&r, axis, 3);
    default:
        return false;
    }
}

int64_t read_flaw(const Stream *s, const Probe *probe, const Read *read)
{
    if (read->map.condition) {
        Drift condition = drift_of(probe, read->map.condition);
        if (drift_flaw(condition, 0) || !condition.high)
            return drift_flaw(condition, 0);
    }
    const Signal *signal = read->signal;
    if (!signal && !is_sequence(s) && note_for(s, read->source)->is_streamed)
        return 1;
    for (int axis = 0; axis < read->map.rank; axis++) {
        int64_t step = signal && axis == signal->axis ? signal->step : 0;
        Drift index = drift_of(probe, read->map.index[axis]);
        if (drift_flaw(index, step))
            return drift_flaw(index, step);
        if (step && !is_sequence(s) &&
            (index.low < signal->steady.begin || index.high >= signal->steady.end))
            return 1;
    }
    return 0;
}

static void add_if_outer(const Stream *s, Value *value, ValueList *values)
{
    const Region *body = s->whole->body;
    bool is_outer = value->node && value->node->parent == body;
    for (int i = 0; i < body->parameters.count; i++)
        is_outer |= body->parameters.items[i] == value;
    if (is_outer)
        PUSH(s->context, *values, value);
}

static void add_outer_values(const Stream *s, const Node *node, ValueList *values)
{
    for (int i = 0; i < node->operand_count; i++)
        add_if_outer(s, node->operands[i], values);
    for (int r = 0; r < node->region_count; r++) {
        FOR_EACH_NODE (inner, node->regions[r])
            add_outer_values(s, inner, values);
        for (int i = 0; i < node->regions[r]->yields.count; i++)
            add_if_outer(s, node->regions[r]->yields.items[i], values);
    }
}

ValueList outer_values(const Stream *s, const Node *node)
{
    ValueList values = {0};
    add_outer_values(s, node, &values);
    return values;
}

void visit_all_sizes(const Node *node, void (*visit)(Size size, void *data), void *data)
{
    node_visit_sizes(node, visit, data);
    for (int r = 0; r < node->region_count; r++)
        FOR_EACH_NODE (inner, node->regions[r])
            visit_all_sizes(inner, visit, data);
}

bool has_length(const Stream *s, Size size)
{
    for (int i = 0; i < s->lengths.count; i++)
        if (size_contains(size, s->lengths.items[i].symbol))
            return true;
    return false;
}

typedef struct {
    const Stream *stream;
    bool has_length, has_other_symbol;
} Mentions;

static void note_leaf(Size leaf, void *data)
{
    Mentions *m = data;
    bool is_length = false;
    for (int i = 0; i < m->stream->lengths.count; i++)
        is_length |= m->stream->lengths.items[i].symbol == leaf;
    m->has_length |= is_length;
    m->has_other_symbol |= leaf->symbol && !is_length;
}

static void note_size(Size size, void *data)
{
    size_visit_leaves(size, note_leaf, data);
}

bool mentions_length(const Stream *s, const Node *node)
{
    Mentions m = {.stream = s};
    visit_all_sizes(node, note_size, &m);
    return m.has_length;
}

void note_operands(const Stream *s, const Node *node, Note *note)
{
    Mentions m = {.stream = s};
    visit_all_sizes(node, note_size, &m);
    *note = (Note){.varies = m.has_other_symbol || node->region_count || node->op == OP_RANDOM ||
                             node->op == OP_EXTERNAL ||
                             (node->op == OP_CONSTANT && node->attributes.constant->is_state)};
    ValueList values = outer_values(s, node);
    for (int i = 0; i < values.count; i++) {
        const Note *other = note_for(s, values.items[i]);
        note->is_streamed |= other->is_streamed;
        note->varies |= other->varies;
        note->ready = max_int(note->ready, other->ready);
        note->verdict = note->verdict ? note->verdict : other->verdict;
    }
}

Signal *signal_new(const Stream *s, SignalKind kind, Value *value, int axis, int64_t step)
{
    Signal *signal = NEW(s->context, Signal);
    *signal = (Signal){.kind = kind, .value = value, .axis = axis, .step = step};
    if (value) {
        signal->node = value->node;
        signal->length = axis == NO_AXIS ? NULL : value->shape.dims[axis];
        signal->is_streamed = note_for(s, value)->is_streamed;
    }
    return signal;
}

void signal_add(Stream *s, Signal *signal)
{
    signal->number = s->signals.count;
    PUSH(s->context, s->signals, signal);
    if (!signal->value) {
        table_set_pointer(s->node_signals, signal->node, signal);
        return;
    }
    Note *note = note_for(s, signal->value);
    signal->next = note->signal;
    note->signal = signal;
}

void note_misfit(Stream *s, const Node *node, int64_t flaw)
{
    if (s->misfit || flaw <= 1)
        return;
    s->misfit = node;
    s->misfit_factor = flaw;
}
