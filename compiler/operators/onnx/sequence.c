/* The forms of a sequence, and the ways from one to another. As an argument a sequence is a list:
 * of its items, or, if it has a `size`, which is its ragged axis, of the tensors that pack it. */
#include "operators/onnx/sequence.h"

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
    if (!argument.size)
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

Sequence sequence_ragged(Builder *b, Sequence s, int axis)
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

Sequence sequence_like(Builder *b, Sequence s, Sequence model)
{
    if (s.packed || s.items.count)
        return model.ends ? sequence_ragged(b, s, model.ragged) : sequence_pack(b, s);
    Shape shape = model.packed->shape;
    shape.dims[0] = ir_size(b, 0);
    model.packed = ir_fill(b, model.packed->dtype, shape, (Scalar){0});
    model.ends = model.ends ? count_up(b, shape.dims[0]) : NULL;
    return model;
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
