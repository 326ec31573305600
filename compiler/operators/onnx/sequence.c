/* The forms of a sequence, and the ways from one to another. As an argument a sequence is a list:
 * of its items, or, if it has a `size`, which is its ragged axis, of the tensors that pack it. */
#include "operators/onnx/sequence.h"

#include "ir/scopes.h"

enum { MAX_LISTED = 4096 };

bool is_sequence(Argument argument)
{
    return argument.kind == ARGUMENT_LIST;
}

Sequence sequence_of(Builder *b, Argument argument)
{
    if (!is_sequence(argument))
        fail(b->context, "it needs a sequence, but is given %s", argument_description(argument));
    ValueList items = {0};
    for (int i = 0; i < argument.count; i++)
        PUSH(b->context, items,
             argument_as(b, argument.items[i], promote_arguments(b, 1, &argument.items[i])));
    if (!argument.size || !items.count)
        return (Sequence){.items = items};
    return (Sequence){.packed = items.items[0],
                      .ends = items.count > 1 ? items.items[1] : NULL,
                      .ragged = (int)argument.size->value};
}

Argument sequence_argument(Builder *b, Sequence s)
{
    if (!s.packed)
        return tensor_results(b, s.items.count, s.items.items);
    Argument argument = tensor_results(b, s.ends ? 2 : 1, (Value *[]){s.packed, s.ends});
    argument.size = ir_size(b, s.ragged);
    return argument;
}

Sequence sequence_input(Call *call, int position)
{
    Argument inputs = arg_list(call, "inputs");
    return sequence_of(call->builder,
                       position < inputs.count ? inputs.items[position] : (Argument){0});
}

Size sequence_length(Builder *b, Sequence s)
{
    return s.packed ? (s.ends ? s.ends : s.packed)->shape.dims[0] : ir_size(b, s.items.count);
}

/* The end of the item before `position`, at most `limit`. */
static Size boundary(Builder *b, Sequence s, Size position, Size limit)
{
    Value *end = slice_or_zero(b, s.ends, 0, size_add_int(position, -1), ir_size(b, 1));
    return size_min(ir_read_named(b, end, (Range){0, INT64_MAX}, "boundary"), limit);
}

Value *sequence_item(Builder *b, Sequence s, Size position)
{
    if (!s.packed && size_is_constant(position) && position->value >= 0 &&
        position->value < s.items.count)
        return s.items.items[position->value];
    s = sequence_pack(b, s);
    if (!s.ends)
        return element_at(b, s.packed, 0, position);
    Size end = boundary(b, s, size_add_int(position, 1), s.packed->shape.dims[0]);
    Size start = boundary(b, s, position, end);
    return ir_move_axis(b, ir_slice(b, s.packed, 0, start, size_sub(end, start), 1), 0, s.ragged);
}

ValueList sequence_items(Builder *b, Sequence s)
{
    Size length = sequence_length(b, s);
    if (s.packed && (!size_is_constant(length) || length->value > MAX_LISTED))
        fail(b->context,
             "this needs a sequence of a fixed length, at most %d, but its length is %s. "
             "ConcatFromSequence makes a tensor of any sequence",
             MAX_LISTED, size_text(length));
    for (int64_t i = 0; s.packed && i < length->value; i++)
        PUSH(b->context, s.items, sequence_item(b, s, ir_size(b, i)));
    return s.items;
}

static Sequence packed_alone(Builder *b, Value *item)
{
    return (Sequence){.packed = ir_unsqueeze(b, item, 0)};
}

Sequence sequence_pack(Builder *b, Sequence s)
{
    if (s.packed)
        return s;
    if (!s.items.count)
        fail(b->context, "the sequence is empty");
    Sequence packed = packed_alone(b, s.items.items[0]);
    Value **rows = NEW_ARRAY(b->context, Value *, s.items.count);
    int alike = 0;
    for (; alike < s.items.count &&
           shape_same(&s.items.items[alike]->shape, &s.items.items[0]->shape);
         alike++)
        rows[alike] = ir_unsqueeze(b, s.items.items[alike], 0);
    packed.packed = ir_concat(b, alike, rows, 0);
    for (int i = alike; i < s.items.count; i++)
        packed = sequence_append(b, packed, s.items.items[i]);
    return packed;
}

/* The same items, with `ends` for an axis on which they may differ. */
static Sequence sequence_ragged(Builder *b, Sequence s, int axis)
{
    s = sequence_pack(b, s);
    if (s.ends ? s.ragged != axis : axis >= s.packed->shape.rank - 1)
        fail(b->context, "the items of a sequence whose length or index is known only at run time "
                         "may differ on one axis alone");
    if (s.ends)
        return s;
    Size count = s.packed->shape.dims[0], length = s.packed->shape.dims[1 + axis];
    Size end = size_mul(size_add_int(size_index(0, count), 1), length);
    return (Sequence){.packed = onnx_merge_axes(b, ir_move_axis(b, s.packed, 1 + axis, 1), 0, 2),
                      .ends = ir_iota(b, shape_of(1, &count), end),
                      .ragged = axis};
}

Sequence sequence_append(Builder *b, Sequence s, Value *item)
{
    if (!s.packed) {
        PUSH(b->context, s.items, item);
        return s;
    }
    const Shape *shape = &s.packed->shape;
    if (item->shape.rank != shape->rank - !s.ends)
        fail(b->context, "the items of a sequence whose length or index is known only at run time "
                         "must have one rank");
    for (int axis = 0; !s.ends && axis < item->shape.rank; axis++)
        if (item->shape.dims[axis] != shape->dims[1 + axis])
            s = sequence_ragged(b, s, axis);
    item = s.ends ? ir_move_axis(b, item, s.ragged, 0) : packed_alone(b, item).packed;
    s.packed = ir_concat(b, 2, (Value *[]){s.packed, item}, 0);
    if (s.ends) {
        Value *end = ir_unsqueeze(b, ir_from_size(b, s.packed->shape.dims[0]), 0);
        s.ends = ir_concat(b, 2, (Value *[]){s.ends, end}, 0);
    }
    return s;
}

Value *sequence_stacked(Builder *b, Sequence s)
{
    if (!s.ends)
        return s.packed;
    Size count = sequence_length(b, s);
    Shape shape = {2, {count, size_div(s.packed->shape.dims[0], size_max_int(count, 1))}};
    Value *even = ir_mul(b, plus(b, count_up(b, count), 1), ir_from_size(b, shape.dims[1]));
    ir_check_all(b, ir_eq(b, s.ends, even), CHECK_SIZE_MISMATCH, "its items differ in shape");
    for (int i = 1; i < s.packed->shape.rank; i++)
        shape_append(&shape, s.packed->shape.dims[i]);
    return ir_move_axis(b, ir_reshape(b, s.packed, shape), 1, 1 + s.ragged);
}

SequenceForm sequence_form(Builder *b, Sequence s, const Node *scope)
{
    s = sequence_pack(b, s);
    for (int axis = 1; scope && !s.ends && axis < s.packed->shape.rank; axis++)
        if (size_is_inside(s.packed->shape.dims[axis], scope))
            s = sequence_ragged(b, s, axis - 1);
    SequenceForm form = {s.packed->dtype, s.packed->shape, s.ends != NULL, s.ragged};
    for (int axis = 0; axis < form.shape.rank; axis++)
        if (!axis || (scope && size_is_inside(form.shape.dims[axis], scope)))
            form.shape.dims[axis] = ir_size(b, 0);
    return form;
}

Sequence sequence_in_form(Builder *b, Sequence s, SequenceForm form)
{
    if (!s.packed && !s.items.count)
        return (Sequence){.packed = ir_fill(b, form.dtype, form.shape, (Scalar){0}),
                          .ends = form.is_ragged ? count_up(b, ir_size(b, 0)) : NULL,
                          .ragged = form.ragged};
    s = sequence_pack(b, s);
    return form.is_ragged ? sequence_ragged(b, s, form.ragged)
                          : (Sequence){.packed = sequence_stacked(b, s)};
}

void sequence_list_tensors(Builder *b, Argument values, ValueList *tensors)
{
    if (values.kind != ARGUMENT_LIST)
        PUSH(b->context, *tensors, argument_as(b, values, promote_arguments(b, 1, &values)));
    for (int i = 0; values.kind == ARGUMENT_LIST && i < values.count; i++)
        sequence_list_tensors(b, values.items[i], tensors);
}

static Argument with_next_tensors(Builder *b, Argument values, const Argument **tensors)
{
    if (values.kind != ARGUMENT_LIST)
        return *(*tensors)++;
    values.items = argument_list(b, values.count, values.items).items;
    for (int i = 0; i < values.count; i++)
        values.items[i] = with_next_tensors(b, values.items[i], tensors);
    return values;
}

Argument sequence_with_tensors(Builder *b, Argument values, const Argument *tensors)
{
    return with_next_tensors(b, values, &tensors);
}
