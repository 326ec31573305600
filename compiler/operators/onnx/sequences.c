/* ONNX's operators on sequences and optional values. Whether an optional value is there is always
 * known at compile time. */
#include "operators/onnx/sequence.h"

static Argument one_result(Builder *b, Argument result)
{
    return argument_list(b, 1, &result);
}

static Argument sequence_result(Builder *b, Sequence s)
{
    return one_result(b, sequence_argument(b, s));
}

static Argument first_input(Call *call)
{
    Argument inputs = arg_list(call, "inputs");
    return inputs.count ? inputs.items[0] : (Argument){.kind = ARGUMENT_NONE};
}

static Argument identity(Builder *b, Call *call)
{
    return one_result(b, first_input(call));
}

static Value *has_element(Builder *b, Call *call)
{
    return ir_integer(b, DTYPE_BOOL, first_input(call).kind != ARGUMENT_NONE);
}

static Argument construct(Builder *b, Call *call)
{
    arg_ignore(call, "dtype");
    return sequence_result(b, (Sequence){.items = arg_tensors(call, "inputs")});
}

static Value *length(Builder *b, Call *call)
{
    return ir_from_size(b, sequence_length(b, sequence_input(call, 0)));
}

/* An input as a position from 0 to `last`, which is also what its absence means. */
static Size read_position(Builder *b, Call *call, int input, Size count, Size last)
{
    Value *given = onnx_input_or_null(call, input);
    Size position = given ? onnx_element(b, given) : last;
    position = size_select(size_nonnegative(position), position, size_add(position, count));
    ir_check(b, size_within(position, size_add_int(last, 1)), CHECK_INDEX,
             "a position is out of range for a sequence of %s", size_text(count));
    return size_max_int(size_min(position, last), 0);
}

static Value *item_at(Builder *b, Call *call)
{
    Sequence s = sequence_input(call, 0);
    Size count = sequence_length(b, s);
    return sequence_item(b, s, read_position(b, call, 1, count, size_add_int(count, -1)));
}

/* The sequence with `added` items, 0 or 1, in the place of `removed` items from `position` on. */
static Sequence splice(Builder *b, Sequence s, Size position, int removed, Value *added)
{
    Size count = sequence_length(b, s), rest = size_add_int(position, removed);
    if (size_is_constant(count) && size_is_constant(position) && (!s.packed || s.ends)) {
        ValueList items = sequence_items(b, s), spliced = {0};
        for (int i = 0; i <= items.count; i++) {
            if (i == position->value && added)
                PUSH(b->context, spliced, added);
            if (i < items.count && (i < position->value || i >= rest->value))
                PUSH(b->context, spliced, items.items[i]);
        }
        return (Sequence){.items = spliced};
    }
    s = sequence_pack(b, s);
    if (s.ends)
        fail(b->context, "items of different shapes can be added at run time only at the end");
    ValueList parts = {0};
    PUSH(b->context, parts, ir_slice(b, s.packed, 0, ir_size(b, 0), position, 1));
    if (added)
        PUSH(b->context, parts, ir_unsqueeze(b, added, 0));
    PUSH(b->context, parts,
         ir_slice(b, s.packed, 0, rest, size_max_int(size_sub(count, rest), 0), 1));
    return (Sequence){.packed = ir_concat(b, parts.count, parts.items, 0)};
}

static Argument insert(Builder *b, Call *call)
{
    Sequence s = sequence_input(call, 0);
    Size count = sequence_length(b, s), position = read_position(b, call, 2, count, count);
    Value *item = onnx_input(call, 1);
    return sequence_result(b, position == count ? sequence_append(b, s, item)
                                                : splice(b, s, position, 0, item));
}

static Argument erase(Builder *b, Call *call)
{
    Sequence s = sequence_input(call, 0);
    Size count = sequence_length(b, s);
    Size position = read_position(b, call, 1, count, size_add_int(count, -1));
    return sequence_result(b, splice(b, s, position, 1, NULL));
}

static Value *concatenate(Builder *b, Call *call)
{
    Sequence s = sequence_input(call, 0);
    bool stacks = arg_int_or(call, "new_axis", 0);
    Value *first = s.packed ? s.packed : sequence_item(b, s, ir_size(b, 0));
    int axis = arg_axis(call, "axis", first->shape.rank - (s.packed && !s.ends) + stacks);
    if (!stacks && first->shape.rank == (s.packed && !s.ends))
        fail(b->context, "scalars can be joined only along a new axis");
    if (!s.packed) {
        for (int i = 0; stacks && i < s.items.count; i++)
            s.items.items[i] = ir_unsqueeze(b, s.items.items[i], axis);
        return ir_concat(b, s.items.count, s.items.items, axis);
    }
    if (s.ends && !stacks && axis == s.ragged)
        return ir_move_axis(b, s.packed, 0, axis);
    Value *y = ir_move_axis(b, sequence_stacked(b, s), 0, axis);
    return stacks ? y : onnx_merge_axes(b, y, axis, axis + 2);
}

/* The one length that all of `lengths` repeat, or NULL. */
static Size repeated_length(Builder *b, Value *lengths)
{
    while (value_is(lengths, OP_MAP) && lengths->node->operand_count == 1)
        lengths = lengths->node->operands[0];
    if (value_is(lengths, OP_FILL))
        return ir_size(b, lengths->node->attributes.scalar.integer);
    return size_is(shape_count(b->context, &lengths->shape), 1) ? onnx_element(b, lengths) : NULL;
}

static Sequence split_evenly(Builder *b, Value *x, int axis, Size count, Size each)
{
    Shape shape = shape_of(axis, x->shape.dims);
    shape_append(&shape, count);
    for (int i = axis; i < x->shape.rank; i++)
        shape_append(&shape, i == axis ? each : x->shape.dims[i]);
    return (Sequence){.packed = ir_move_axis(b, ir_reshape(b, x, shape), axis, 0)};
}

static Sequence split_at(Builder *b, Value *x, int axis, Value *lengths)
{
    enum { MOST_TRACED = 256 };
    Size whole = x->shape.dims[axis], count = last_size(lengths);
    if (size_is_constant(count) && count->value <= MOST_TRACED && onnx_is_traced(b, lengths)) {
        ValueList parts = onnx_split(b, x, axis, onnx_elements(b, lengths));
        return (Sequence){.items = parts};
    }
    lengths = ir_cast(b, lengths, DTYPE_I64);
    Value *adds_up = ir_eq(b, sum_over(b, lengths, axis_bit(0)), ir_from_size(b, whole));
    ir_check_all(b, ir_and(b, adds_up, above(b, lengths, -1)), CHECK_SIZE_MISMATCH,
                 "the parts do not add up to the whole");
    return (Sequence){.packed = ir_move_axis(b, x, axis, 0),
                      .ends = ir_scan(b, ELEMENT_ADD, lengths, 0),
                      .ragged = axis};
}

static Argument split(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0), *lengths = onnx_input_or_null(call, 1);
    int axis = onnx_axis(call, x, 0);
    lengths = lengths ? onnx_input_of_rank(call, 1, 0, 1) : ir_integer(b, DTYPE_I64, 1);
    Size whole = x->shape.dims[axis], each = repeated_length(b, lengths);
    /* The standard ignores `keepdims` beside `split`, but PyTorch exports unbind so. */
    if (!arg_int_or(call, "keepdims", 1) && !lengths->shape.rank && size_is(each, 1))
        return sequence_result(b, (Sequence){.packed = ir_move_axis(b, x, axis, 0)});
    if (each)
        ir_check(b, size_less_equal(ir_size(b, !lengths->shape.rank), each), CHECK_ASSERTION,
                 "`split` must be positive");
    if (each && lengths->shape.rank)
        return sequence_result(b,
                               split_evenly(b, x, axis, last_size(lengths), size_max_int(each, 0)));
    if (each) {
        each = size_max_int(each, 1);
        Size count = size_div_up(whole, each);
        if (size_is(size_mod(whole, each), 0))
            return sequence_result(b, split_evenly(b, x, axis, count, each));
        Size left = size_sub(whole, size_mul(size_index(0, count), each));
        lengths = ir_iota(b, shape_of(1, &count), size_min(each, left));
    }
    return sequence_result(b, split_at(b, x, axis, lengths));
}

static Argument map_items(Builder *b, Call *call)
{
    Argument inputs = arg_list(call, "inputs");
    Argument *parameters = NEW_ARRAY(b->context, Argument, inputs.count);
    ValueList first = sequence_items(b, sequence_input(call, 0));
    int count = onnx_output_count(call);
    Sequence *mapped = NEW_ARRAY(b->context, Sequence, count);
    arg_ignore(call, "body");
    for (int step = 0; step < first.count; step++) {
        for (int i = 0; i < inputs.count; i++) {
            parameters[i] = inputs.items[i];
            if (!is_sequence(inputs.items[i]))
                continue;
            Sequence s = sequence_input(call, i);
            ir_require_equal(b, sequence_length(b, s), ir_size(b, first.count), "the lengths");
            parameters[i] = argument_tensor(sequence_item(b, s, ir_size(b, step)));
        }
        Argument yields = onnx_subgraph(call, b, "body", inputs.count, parameters, count);
        for (int i = 0; i < count; i++)
            mapped[i] = sequence_append(b, mapped[i], onnx_yielded_tensor(b, yields, i));
    }
    Argument *results = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        results[i] = sequence_argument(b, mapped[i]);
    return argument_list(b, count, results);
}

/* An output of the model. A sequence becomes its items. Inside a fork, which has come this far
 * because its two ways differ in rank, only the way with the rank that the file declares will do.
 */
static Argument output(Builder *b, Call *call)
{
    Argument x = arg(call, "self");
    int64_t rank = arg_int_or(call, "rank", -1);
    if (is_sequence(x))
        return sequence_result(b, (Sequence){.items = sequence_items(b, sequence_of(b, x))});
    if (b->region->owner && rank >= 0 && rank != argument_shape(x).rank)
        fail(b->context, "an output would have rank %d, but the file declares %lld",
             argument_shape(x).rank, (long long)rank);
    return one_result(b, x);
}

static const Operator rows[] = {
    ONNX_MANY("Identity", identity),
    ONNX_MANY("Optional", identity),
    ONNX_MANY("OptionalGetElement", identity),
    ONNX("OptionalHasElement", has_element),
    ONNX_MANY("SequenceEmpty", construct),
    ONNX_MANY("SequenceConstruct", construct),
    ONNX("SequenceLength", length),
    ONNX("SequenceAt", item_at),
    ONNX_MANY("SequenceInsert", insert),
    ONNX_MANY("SequenceErase", erase),
    ONNX("ConcatFromSequence", concatenate),
    ONNX_MANY("SplitToSequence", split),
    ONNX_MANY("SequenceMap", map_items),
    {"ingot.onnx_output", .general = output, .aliases = true},
};
OPERATOR_GROUP(onnx_sequences, rows);
