/* Builds what a sequence carries from one call to the next besides its rings: running sums, the
 * state of recurrent layers, and pieces of its start. */
#include "stream/cutter.h"

static Value *as_condition(Builder *b, Size condition)
{
    return ir_cast(b, ir_from_size(b, condition), DTYPE_BOOL);
}

static Kept *keep_for(Cutter *c, const Signal *signal, int number, DType dtype, Shape shape)
{
    return keep(c, signal, format_string(c->b.context, "carried.%d", number), dtype, shape, NULL);
}

Value *uncounted_hops(Cutter *c)
{
    Builder *b = &c->b;
    Kept *count = keep(c, NULL, "count", DTYPE_I64, (Shape){0}, NULL);
    count->next = ir_binary_number(b, ELEMENT_ADD, count->old, 1);
    return ir_sub(b, count->old, ir_from_size(b, c->hops));
}

Value *cut_scan(Cutter *c, const Signal *signal, Span span)
{
    Builder *b = &c->b;
    ElementOp op = signal->node->attributes.element;
    DType dtype = signal->value->dtype;
    bool rounds = dtype_is_float(dtype) && (op == ELEMENT_ADD || op == ELEMENT_MUL);
    DType wide = rounds ? DTYPE_F64 : dtype; /* as within a scan */
    Scalar nothing = element_identity(op, wide);
    Value *x = ir_cast(b, columns_of(c, signal->reads.items[0].signal, span), wide);
    x = ir_scan(b, op, mask_columns(c, signal, (Cut){span, x}, nothing), signal->axis);

    Span last = {span.end - 1, span.end};
    Kept *total = keep_for(c, signal, 0, wide, cut_shape(c, signal, last));
    Value *before = ir_select(b, as_condition(b, size_less(ir_size(b, 0), c->hops)), total->old,
                              ir_fill(b, wide, total->old->shape, nothing));
    x = ir_binary(b, op, before, x);
    total->next = slice_cut(b, (Cut){span, x}, signal->axis, last);
    return ir_cast(b, x, dtype);
}

Value *cut_piece(Cutter *c, const Signal *signal, Value *computed)
{
    Builder *b = &c->b;
    int64_t ready = note_for(c->stream, signal->value)->ready;
    if (ready == AT_FINISH)
        return c->phase == PHASE_FINISH ? computed
                                        : ir_fill(b, computed->dtype, computed->shape, (Scalar){0});
    Kept *piece = keep_for(c, signal, 0, computed->dtype, computed->shape);
    Value *is_past = as_condition(b, size_less(ir_size(b, ready), c->hops));
    return piece->next = ir_select(b, is_past, piece->old, computed);
}

static void copy_pass(Cutter *c, const Signal *signal, Span span, const Copier *copier, Node *loop)
{
    Builder b = builder_at_end(c->b.program, loop->regions[0]);
    FOR_EACH_NODE (node, signal->node->regions[0]) {
        Node *copy = copy_node(copier, &b, node);
        for (int i = 0; i < signal->reads.count; i++) {
            const Read *read = &signal->reads.items[i];
            if (read->node == node)
                redirect_read(c, &b, copy, read, reach_of(c->stream, signal, read, c->phase, span));
        }
        int axis = time_axis(c->stream, node->results[0]);
        if (axis != NO_AXIS) {
            Map map = *copy->attributes.maps[0];
            map.index[axis] = loop->symbols[0];
            copy->attributes.maps[0] = ir_keep_map(&b, &map);
        }
    }
}

Node *cut_recurrence(Cutter *c, const Signal *signal, Span span)
{
    Builder *b = &c->b;
    const Node *whole = signal->node;
    const Region *body = whole->regions[0];
    Copier copier = c->copier;
    copier.old_extent = signal->length;
    copier.new_extent = ir_size(b, span_length(span));

    int count = whole->result_count;
    Value **carried = NEW_ARRAY(b->context, Value *, count);
    Kept **kept = NEW_ARRAY(b->context, Kept *, count);
    for (int i = 0; i < count; i++) {
        const Value *result = whole->results[i];
        Shape shape = copy_shape(&copier, &result->shape);
        if (time_axis(c->stream, result) == NO_AXIS)
            kept[i] = keep_for(c, signal, i, result->dtype, shape);
        carried[i] = kept[i] ? kept[i]->old : ir_undefined(b, result->dtype, shape);
    }
    Value *always = ir_integer(b, DTYPE_BOOL, 1);
    Node *loop = ir_loop_begin(b, copier.new_extent, always, count, carried);
    Builder inner = builder_at_end(b->program, loop->regions[0]);
    Size column = size_add(first_column(c, signal, span), loop->symbols[0]);
    table_set_pointer(copier.symbols, whole->symbols[0], column);
    Value *has_begun = as_condition(&inner, size_less(ir_size(b, 0), column));
    for (int i = 0; i < count; i++) {
        Value *value = loop->regions[0]->parameters.items[i];
        if (kept[i])
            value = ir_select(&inner, has_begun, value, copy_of(&copier, whole->operands[i + 1]));
        table_set_pointer(copier.values, body->parameters.items[i], value);
    }
    copy_pass(c, signal, span, &copier, loop);
    PUSH(b->context, loop->regions[0]->yields, always);
    for (int i = 0; i < count; i++)
        PUSH(b->context, loop->regions[0]->yields, copy_of(&copier, body->yields.items[i + 1]));
    ir_loop_finish(b, loop);
    clamp_indices(c, loop);
    for (int i = 0; i < count; i++)
        if (kept[i])
            kept[i]->next = loop->results[i];
    return loop;
}
