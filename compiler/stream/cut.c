/* Builds some columns of a signal: a copy of its node, whose maps are moved to where those columns
 * are and then made to read from the columns that the operands have at hand. */
#include "stream/cutter.h"

static Size origin_of(const Cutter *c, const Signal *signal)
{
    return size_mul_int(c->hops, signal->step);
}

Size first_column(const Cutter *c, const Signal *signal, Span span)
{
    return size_add_int(origin_of(c, signal), span.begin);
}

Shape cut_shape(const Cutter *c, const Signal *signal, Span span)
{
    Shape shape = copy_shape(&c->copier, &signal->value->shape);
    shape.dims[signal->axis] = size_constant(c->b.context, span_length(span));
    return shape;
}

static Size clamped(Size index, Size extent)
{
    return size_min(size_max_int(index, 0), size_add_int(extent, -1));
}

static Cut view_at(Cutter *c, Builder *b, const Signal *signal, Span span)
{
    const CutList *views = &c->views[signal->number];
    for (int i = 0; i < views->count && span_length(span); i++)
        if (views->items[i].span.begin < span.end && span.begin < views->items[i].span.end)
            return views->items[i];
    Span one = {span.begin, span.begin + 1};
    return (Cut){one, ir_fill(b, signal->value->dtype, cut_shape(c, signal, one), (Scalar){0})};
}

Value *columns_of(Cutter *c, const Signal *signal, Span span)
{
    Cut view = view_at(c, &c->b, signal, span);
    Shape shape = cut_shape(c, signal, span);
    Map map = map_identity(&shape);
    map.index[signal->axis] =
        clamped(size_add_int(map.index[signal->axis], span.begin - view.span.begin),
                view.value->shape.dims[signal->axis]);
    return ir_map(&c->b, view.value, shape, &map);
}

/* In the step, columns that are final exist, so only the start needs looking at. */
static Size column_exists(const Cutter *c, const Signal *signal, Size column)
{
    return c->phase == PHASE_STEP && is_sequence(c->stream)
               ? size_nonnegative(column)
               : size_within(column, copy_size(&c->copier, signal->length));
}

Value *mask_columns(Cutter *c, const Signal *signal, Cut x, Scalar outside)
{
    Builder *b = &c->b;
    Size length = x.value->shape.dims[signal->axis];
    Size exists =
        column_exists(c, signal, size_add(first_column(c, signal, x.span), size_index(0, length)));
    if (size_truth(exists) == PROVED)
        return x.value;
    Value *mask = ir_cast(b, ir_iota(b, shape_of(1, &length), exists), DTYPE_BOOL);
    Map along = {1, {size_index(signal->axis, length)}, NULL};
    return ir_select(b, ir_map(b, mask, x.value->shape, &along), x.value,
                     ir_fill(b, x.value->dtype, x.value->shape, outside));
}

void redirect_read(Cutter *c, Builder *b, Node *copy, const Read *read, Span reach)
{
    const Signal *source = read->signal;
    Builder before = builder_before(b->program, copy);
    Cut view = view_at(c, &before, source, reach);
    Map map = *copy->attributes.maps[read->operand];
    Size *index = &map.index[source->axis], extent = view.value->shape.dims[source->axis];
    *index = size_sub(*index, first_column(c, source, view.span));
    if (copy->op == OP_CONTRACT || map.condition)
        map.condition =
            size_and(map.condition ? map.condition : ir_size(b, 1), size_within(*index, extent));
    else
        *index = clamped(*index, extent);
    copy->operands[read->operand] = view.value;
    copy->attributes.maps[read->operand] = ir_keep_map(b, &map);
    if (copy->op == OP_MAP && !copy->attributes.maps[0]->condition)
        copy->operand_count = 1;
}

void clamp_indices(const Cutter *c, Node *copy)
{
    for (int r = 0; r < copy->region_count; r++)
        FOR_EACH_NODE (inner, copy->regions[r])
            clamp_indices(c, inner);
    if (copy->op != OP_GATHER && copy->op != OP_SCATTER)
        return;
    Builder b = builder_before(c->b.program, copy);
    for (int i = 0; is_sequence(c->stream) && i < copy->attributes.size_count; i++) {
        Value **index = &copy->operands[copy->operand_count - copy->attributes.size_count + i];
        Value *last = ir_from_size(&b, size_add_int(copy->attributes.sizes[i], -1));
        *index = ir_binary(&b, ELEMENT_MIN, ir_binary_number(&b, ELEMENT_MAX, *index, 0), last);
    }
}

static Copier copier_at(const Cutter *c, const Signal *signal, Span span)
{
    Copier copier = c->copier;
    if (signal->axis != NO_AXIS) {
        copier.slot = signal->axis;
        copier.position =
            size_add(first_column(c, signal, span),
                     size_index(signal->axis, size_constant(c->b.context, span_length(span))));
    }
    return copier;
}

static Value *cut_scatter(Cutter *c, const Signal *signal, Span span)
{
    const Stream *s = c->stream;
    const Read *reads = signal->reads.items;
    const Signal *moving = reads[1].signal;
    Value *operands[2 + MAX_RANK] = {0};
    if (reads[0].signal) {
        operands[0] = columns_of(c, reads[0].signal, span);
    } else {
        Cut whole = {{0, signal->length->value}, copy_of(&c->copier, reads[0].source)};
        operands[0] = slice_cut(&c->b, whole, signal->axis, span);
    }
    if (value_is(reads[0].source, OP_UNDEFINED))
        operands[0] = ir_undefined(&c->b, signal->value->dtype, operands[0]->shape);
    Span reach = moving ? reach_of(s, signal, &reads[1], c->phase, span) : (Span){0, 1};
    if (!span_length(reach))
        return operands[0];
    for (int i = 1; i < signal->reads.count; i++) {
        operands[i] = reads[i].signal ? columns_of(c, reads[i].signal, reach)
                                      : copy_of(&c->copier, reads[i].source);
    }
    Copier copier = moving ? copier_at(c, moving, reach) : c->copier;
    Node *copy = copy_node_apart(&copier, &c->b, signal->node);
    for (int i = 0; i < copy->operand_count; i++)
        copy->operands[i] = operands[i];
    copy->results[0]->shape = operands[0]->shape;
    Map map = *copy->attributes.maps[0];
    Size *index = &map.index[signal->axis];
    *index = size_sub(*index, first_column(c, signal, span));
    map_require(&map, size_within(*index, operands[0]->shape.dims[signal->axis]));
    /* A column that does not exist may overwrite only another such. */
    if (moving && (copy->attributes.combines ||
                   size_sub(reads[1].map.index[moving->axis],
                            size_index(signal->axis, signal->length)) != ir_size(&c->b, 0) ||
                   moving->length != signal->length))
        map_require(&map, column_exists(c, moving, copier.position));
    copy->attributes.maps[0] = ir_keep_map(&c->b, &map);
    clamp_indices(c, copy);
    return copy->results[0];
}

/* The copy's condition without what the zeros around a masked signal see to. */
static void drop_padding(Cutter *c, const Copier *copier, Node *copy, const Read *read)
{
    Map map = read->map;
    map.condition = without_factors(
        map.condition, size_within(map.index[read->signal->axis], read->signal->length));
    map = copy_map(copier, &map);
    copy->attributes.maps[read->operand] = ir_keep_map(&c->b, &map);
}

static Value *cut_node(Cutter *c, const Signal *signal, Span span)
{
    const Node *node = signal->node;
    Value *aligned[2 + MAX_RANK] = {0};
    int mapped = (node->attributes.maps[0] != NULL) + (node->attributes.maps[1] != NULL);
    for (int i = mapped; i < signal->reads.count; i++)
        if (signal->reads.items[i].signal)
            aligned[i] = columns_of(c, signal->reads.items[i].signal, span);
    Copier copier = copier_at(c, signal, span);
    Node *copy = copy_node_apart(&copier, &c->b, node);
    if (signal->axis != NO_AXIS)
        copy->results[0]->shape = cut_shape(c, signal, span);
    for (int i = signal->reads.count - 1; i >= 0; i--) {
        const Read *read = &signal->reads.items[i];
        if (aligned[i])
            copy->operands[i] = aligned[i];
        if (i >= mapped || !read->signal)
            continue;
        if (node->op == OP_CONTRACT && read->signal->is_masked)
            drop_padding(c, &copier, copy, read);
        redirect_read(c, &c->b, copy, read, reach_of(c->stream, signal, read, c->phase, span));
    }
    clamp_indices(c, copy);
    return copy->results[0];
}

/* A model that counts steps, as a running mean does, goes on counting after the sequence settles.
 */
static Value *cut_iota(Cutter *c, const Signal *signal, Span span)
{
    Value *iota = cut_node(c, signal, span);
    if (!is_sequence(c->stream))
        return iota;
    Probe far = probe_after(c->stream, signal, FAR_HOPS);
    int64_t shift = drift_of(&far, signal->node->attributes.size).shift;
    if (!shift)
        return iota;
    Value *missing = ir_mul(&c->b, uncounted_hops(c), ir_integer(&c->b, DTYPE_I64, shift));
    return ir_add(&c->b, iota, missing);
}

static Value *cut_input(Cutter *c, const Signal *signal, Span span)
{
    Value *given = copy_of(&c->copier, signal->value);
    if (c->phase == PHASE_STEP)
        return given;
    Shape shape = cut_shape(c, signal, span);
    Map map = map_identity(&shape);
    map_require(&map, size_less(map.index[signal->axis], given->shape.dims[signal->axis]));
    return ir_map_or(&c->b, given, shape, &map, ir_fill(&c->b, given->dtype, shape, (Scalar){0}));
}

static Node *cut_columnwise(Cutter *c, const Signal *signal, Span span)
{
    Copier copier = c->copier;
    copier.values = table_new(c->b.context);
    copier.old_extent = signal->length;
    copier.new_extent = ir_size(&c->b, span_length(span));
    for (const Read *read = signal->reads.items; read < signal->reads.items + signal->reads.count;
         read++)
        table_set_pointer(copier.values, read->source,
                          read->signal ? columns_of(c, read->signal, span)
                                       : copy_of(&c->copier, read->source));
    Node *copy = copy_node_apart(&copier, &c->b, signal->node);
    clamp_indices(c, copy);
    return copy;
}

static Value *cut_result(Cutter *c, const Signal *signal, Span span)
{
    const Signal *owner = table_get_pointer(c->stream->node_signals, signal->node);
    const Node *node = table_get_pointer(c->regions, owner);
    Cut all = {owner->computed[c->phase].items[0],
               node->results[value_result_index(signal->value)]};
    return slice_cut(&c->b, all, signal->axis, span);
}

Value *cut_signal(Cutter *c, const Signal *signal, Span span)
{
    switch (signal->kind) {
    case SIGNAL_INPUT:
        return cut_input(c, signal, span);
    case SIGNAL_PIECE:
        return cut_piece(c, signal, cut_node(c, signal, span));
    case SIGNAL_RECURRENCE:
    case SIGNAL_REGIONS:
        table_set_pointer(
            c->regions, signal,
            (signal->kind == SIGNAL_REGIONS ? cut_columnwise : cut_recurrence)(c, signal, span));
        return NULL;
    case SIGNAL_RESULT:
        return cut_result(c, signal, span);
    default:
        break;
    }
    if (signal->node->op == OP_CONSTANT) {
        Cut whole = {{0, signal->length->value}, copy_of(&c->copier, signal->value)};
        return slice_cut(&c->b, whole, signal->axis, span);
    }
    if (signal->node->op == OP_SCAN && signal->kind == SIGNAL_CARRIED)
        return cut_scan(c, signal, span);
    if (signal->node->op == OP_SCATTER)
        return cut_scatter(c, signal, span);
    return (signal->node->op == OP_IOTA ? cut_iota : cut_node)(c, signal, span);
}
