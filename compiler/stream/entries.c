/* Builds a stream's step, and a sequence's `finish`, in one walk each over the whole function.
 *
 * The step stands for a signal that never ends: any length will do for columns that are final, and
 * a large one lets the conditions at the end fold away. `finish` knows the length. */
#include "stream/cutter.h"

#include "stream/stream.h"

#include <inttypes.h>

static const Feed *feed_of(const Stream *s, int input)
{
    for (int i = 0; i < s->feeds.count; i++)
        if (s->feeds.items[i].input == input)
            return &s->feeds.items[i];
    return NULL;
}

static void add_inputs(Cutter *c, Function *function)
{
    const Stream *s = c->stream;
    for (int i = 0; i < s->whole->symbols.count; i++)
        if (!has_length(s, s->whole->symbols.items[i]))
            PUSH(s->context, function->symbols, s->whole->symbols.items[i]);
    for (int i = 0; c->phase == PHASE_FINISH && i < s->lengths.count; i++) {
        const Length *length = &s->lengths.items[i];
        Size rest = size_symbol(s->context, "rest", (Range){0, length->most_rest});
        rest->symbol->has_example = true;
        rest->symbol->example = length->most_rest;
        PUSH(s->context, function->symbols, rest);
        table_set_pointer(c->copier.symbols, length->symbol, size_add_int(rest, length->first));
    }
    for (int i = 0; i < s->whole->inputs.count; i++) {
        const Value *whole = s->whole->body->parameters.items[i];
        Port port = s->whole->inputs.items[i];
        Shape shape = copy_shape(&c->copier, &whole->shape);
        const Feed *feed = feed_of(s, i);
        port.is_written &= !feed;
        if (feed && c->phase == PHASE_STEP)
            shape.dims[feed->axis] = ir_size(&c->b, feed->hop);
        table_set_pointer(c->copier.values, whole,
                          function_add_input(s->program, function, port, whole->dtype, shape));
    }
}

static void count_hops(Cutter *c)
{
    const Stream *s = c->stream;
    Builder *b = &c->b;
    Kept *count = keep(c, NULL, format_string(s->context, "hops.%" PRId64, s->settled), DTYPE_I64,
                       (Shape){0}, NULL);
    c->hops = ir_read_named(b, count->old, (Range){0, s->settled}, "hops");
    count->next = ir_from_size(b, size_min_int(size_add_int(c->hops, 1), s->settled));
    for (const Length *l = s->lengths.items; l < s->lengths.items + s->lengths.count; l++) {
        Size length = ir_size(b, l->first + 2 * (s->settled + 1) * l->step);
        int64_t least = l->symbol->symbol->range.low;
        if (c->phase == PHASE_FINISH) {
            length = size_add(size_mul_int(c->hops, l->step), copy_size(&c->copier, l->symbol));
            ir_check(b, size_less_equal(ir_size(b, least), length), CHECK_SIZE_BOUND,
                     "the signal is too short: the model needs %s to be at least %" PRId64,
                     l->symbol->symbol->name, least);
        }
        table_set_pointer(c->copier.symbols, l->symbol, length);
    }
}

static void add_signal(Cutter *c, const Signal *signal)
{
    CutList computed = {0};
    for (int i = 0; i < signal->computed[c->phase].count; i++) {
        Span span = signal->computed[c->phase].items[i];
        Cut cut = {span, cut_signal(c, signal, span)};
        if (signal->is_masked && signal->kind != SIGNAL_INPUT)
            cut.value = mask_columns(c, signal, cut, (Scalar){0});
        if (signal->kind == SIGNAL_PIECE)
            table_set_pointer(c->copier.values, signal->value, cut.value);
        PUSH(c->b.context, computed, cut);
    }
    if (signal->kind == SIGNAL_PIECE || !signal->value)
        return;
    make_views(c, signal, &computed);
    const CutList *views = &c->views[signal->number];
    if (!is_sequence(c->stream) && signal->is_streamed && views->count == 1 &&
        span_length(views->items[0].span) == signal->length->value)
        table_set_pointer(c->copier.values, signal->value, views->items[0].value);
}

/* A check on every column looks at those of this call. */
static void add_verdict(Cutter *c, const Node *reduce)
{
    const Signal *signal = signal_of(c->stream, reduce->operands[0]);
    Span span = sink_span(signal, c->phase);
    Value *x = mask_columns(c, signal, (Cut){span, columns_of(c, signal, span)},
                            scalar_from_int(DTYPE_BOOL, 1));
    table_set_pointer(c->copier.values, reduce->results[0],
                      ir_reduce(&c->b, ELEMENT_MIN, x, reduce->attributes.axes));
}

static void add_signals_of(Cutter *c, const Value *value)
{
    for (const Signal *signal = note_for(c->stream, value)->signal; signal; signal = signal->next)
        add_signal(c, signal);
}

static void add_node(Cutter *c, const Node *node)
{
    const Stream *s = c->stream;
    const Signal *own = table_get_pointer(s->node_signals, node);
    const Note *first = node->result_count ? note_for(s, node->results[0]) : &(Note){0};
    bool is_cut = own || (first->signal && (first->signal->is_streamed || is_sequence(s)));
    s->context->location = node->location;
    if (own)
        add_signal(c, own);
    else if (first->verdict == node)
        add_verdict(c, node);
    else if (!is_cut && (c->phase == PHASE_FINISH || !mentions_length(s, node)))
        copy_node(&c->copier, &c->b, node);
    for (int i = 0; i < node->result_count; i++)
        add_signals_of(c, node->results[i]);
}

/* The columns that exist, of those that the call deals with. */
static Value *output_columns(Cutter *c, const Signal *signal)
{
    Span span = sink_span(signal, c->phase);
    Size first = first_column(c, signal, span), all = ir_size(&c->b, span_length(span));
    Size end =
        c->phase == PHASE_STEP ? size_add(first, all) : copy_size(&c->copier, signal->length);
    Size count = size_max_int(size_min(size_min(end, size_sub(end, first)), all), 0);
    return ir_slice(&c->b, columns_of(c, signal, span), signal->axis,
                    size_max_int(size_mul_int(first, -1), 0), count, 1);
}

static Value *first_value(Builder *b, const Array *array)
{
    for (size_t i = 0; i < array_bytes(array); i++)
        if (((const char *)array->data)[i])
            return ir_array(b, *array);
    return ir_fill(b, array->dtype, shape_from_ints(b->context, array->rank, array->dims),
                   (Scalar){0});
}

static void add_commits(Cutter *c)
{
    for (int i = 0; c->phase == PHASE_FINISH && i < c->kept.count; i++) {
        Kept *kept = c->kept.items[i];
        kept->old = kept->old ? kept->old : ir_constant(&c->b, kept->constant);
        kept->next = first_value(&c->b, &kept->constant->array);
    }
    FOR_EACH_NODE (node, c->stream->whole->body)
        if (node->op == OP_COMMIT && !signal_of(c->stream, node->operands[0]))
            copy_node(&c->copier, &c->b, node);
    for (int i = 0; i < c->kept.count; i++) {
        Kept *kept = c->kept.items[i];
        ir_node(&c->b, OP_COMMIT, 2, (Value *[]){kept->old, kept->next}, (Attributes){0});
        kept->old = kept->next = NULL;
    }
}

static Function *build_entry(Cutter *c)
{
    Stream *s = c->stream;
    Function *function = NEW(s->context, Function);
    *function = (Function){.name = c->phase == PHASE_STEP ? s->whole->name : FINISH_ENTRY,
                           .body = region_new(s->program),
                           .structure = s->whole->structure};
    c->b = builder_at_end(s->program, function->body);
    c->copier = copier_new(s->context);
    c->views = NEW_ARRAY(s->context, CutList, s->signals.count);
    c->regions = table_new(s->context);
    c->turns = table_new(s->context);
    c->hops = ir_size(&c->b, 0);
    s->context->location = NULL;
    add_inputs(c, function);
    if (is_sequence(s))
        count_hops(c);
    for (int i = 0; i < s->feeds.count; i++)
        add_signal(c, s->signals.items[i]);
    FOR_EACH_NODE (node, s->whole->body)
        if (node->op != OP_COMMIT)
            add_node(c, node);
    s->context->location = NULL;
    for (int i = 0; i < s->whole->outputs.count; i++) {
        const Value *whole = s->whole->body->yields.items[i];
        const Signal *signal = is_sequence(s) ? signal_of(s, whole) : NULL;
        function_add_output(s->program, function, s->whole->outputs.items[i],
                            signal ? output_columns(c, signal) : copy_of(&c->copier, whole));
    }
    add_commits(c);
    return function;
}

void build_entries(Stream *s, Function **functions)
{
    Cutter c = {.stream = s, .state = table_new(s->context)};
    for (; c.phase < (is_sequence(s) ? PHASE_COUNT : PHASE_FINISH); c.phase++)
        functions[c.phase] = build_entry(&c);
}
