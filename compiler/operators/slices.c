/* Views of a part of a tensor, and the functional forms of writing to one. */
#include "operators/geometry.h"

#include <string.h>

/* Python's "to the end" arrives as 2^63 - 1, on which arithmetic would overflow. */
#define BEYOND_ANY_SIZE ((int64_t)1 << 49)

/* The tensor `self` and its axis `dim`, which must exist. */
static Value *arg_sliced(Call *call, const char *axis_name, int *axis)
{
    Value *x = arg_tensor(call, "self");
    require_rank(call->builder, x, 1, MAX_RANK);
    *axis = arg_axis_or(call, axis_name, x->shape.rank, 0);
    return x;
}

/* Python's rule for an end of a slice: count from the back if negative, then clamp. */
static Size clamp_bound(Size bound, Size extent)
{
    Range range = size_range(bound);
    if (range.low >= BEYOND_ANY_SIZE)
        return extent;
    if (range.high <= -BEYOND_ANY_SIZE)
        return size_constant(bound->context, 0);
    Truth is_forward = size_truth(size_nonnegative(bound));
    if (is_forward == PROVED)
        return size_min(bound, extent);
    if (is_forward == REFUTED)
        return size_max_int(size_add(bound, extent), 0);
    Size wrapped = size_add(bound, size_mul(size_not(size_nonnegative(bound)), extent));
    return size_min(size_max_int(wrapped, 0), extent);
}

static Value *python_slice(Builder *b, Value *x, int axis, Size start, Size end, Size step)
{
    Size extent = x->shape.dims[axis];
    ir_check(b, size_less(ir_size(b, 0), step), CHECK_ASSERTION, "the step must be positive");
    step = size_is_constant(step) ? ir_size(b, min_int(max_int(step->value, 1), BEYOND_ANY_SIZE))
                                  : size_max_int(step, 1);
    Size first = clamp_bound(start, extent);
    Size span = size_max_int(size_sub(clamp_bound(end, extent), first), 0);
    /* Where the start was clamped from above the slice is empty, so the plainer start will do. */
    if (size_truth(size_nonnegative(start)) == PROVED && size_range(start).low < BEYOND_ANY_SIZE &&
        !size_is_constant(first))
        first = start;
    return view_slice(b, x, axis, first, size_div_up(span, step), step);
}

static Value *slice(Builder *b, Call *call)
{
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    Size start = arg_size_or(call, "start", ir_size(b, 0));
    Size end = arg_size_or(call, "end", x->shape.dims[axis]);
    return python_slice(b, x, axis, start, end, arg_size_or(call, "step", ir_size(b, 1)));
}

static Value *select_index(Builder *b, Call *call)
{
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    return view_select(b, x, axis, checked_index(b, arg_size(call, "index"), x->shape.dims[axis]));
}

static Value *narrow(Builder *b, Call *call)
{
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    Size extent = x->shape.dims[axis];
    Size start = arg_size(call, "start");
    Size length = checked_extent(b, arg_size(call, "length"));
    start = size_add(start, size_mul(size_not(size_nonnegative(start)), extent));
    ir_check(b, size_and(size_nonnegative(start), size_less_equal(size_add(start, length), extent)),
             CHECK_INDEX, "%s elements from %s do not fit in a size of %s", size_text(length),
             size_text(start), size_text(extent));
    if (size_range(length).high > size_range(extent).high)
        length = size_min(length, extent);
    return view_slice(b, x, axis, start, length, ir_size(b, 1));
}

/* How many tensors a list has. The graph takes them one by one, so the number cannot vary, and the
 * caller checks it. */
static int list_length(Call *call, Size length)
{
    int64_t count = call->node->result_count;
    if (size_is_constant(length))
        count = length->value;
    else if (count <= 1)
        size_example(length, &count);
    return checked_list_length(call->builder, count);
}

static Argument pieces(Builder *b, Value *x, int axis, int count, const Size *lengths)
{
    Argument *results = NEW_ARRAY(b->context, Argument, count);
    Size start = ir_size(b, 0);
    for (int i = 0; i < count; i++) {
        results[i] = argument_tensor(view_slice(b, x, axis, start, lengths[i], ir_size(b, 1)));
        start = size_add(start, lengths[i]);
    }
    ir_require_equal(b, start, x->shape.dims[axis], "a size and the sum of its pieces");
    return (Argument){.kind = ARGUMENT_LIST, .count = count, .items = results};
}

/* The last piece may be shorter. An empty axis gives `count_if_empty` pieces. */
static Argument pieces_of_length(Call *call, Value *x, int axis, Size length, int count_if_empty)
{
    Builder *b = call->builder;
    Size extent = x->shape.dims[axis];
    Size is_empty = size_equal(extent, ir_size(b, 0));
    int count = list_length(call, size_select(is_empty, ir_size(b, count_if_empty),
                                              size_div_up(extent, size_max_int(length, 1))));
    Size last = size_sub(extent, size_mul_int(length, count - 1));
    Size fits = size_and(size_less(ir_size(b, 0), last), size_less_equal(last, length));
    if (count == count_if_empty)
        fits = size_or(fits, is_empty);
    ir_check(b, fits, CHECK_PATH, "a size of %s must split into %d pieces", size_text(extent),
             count);
    Size *lengths = NEW_ARRAY(b->context, Size, count);
    for (int i = 0; i < count; i++)
        lengths[i] = i < count - 1 ? length : size_max_int(last, 0);
    return pieces(b, x, axis, count, lengths);
}

static Argument split(Builder *b, Call *call)
{
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    Argument sizes = arg(call, arg_given(call, "split_sizes") ? "split_sizes" : "split_size");
    if (sizes.kind != ARGUMENT_LIST) {
        Size length = argument_size(b, sizes, "split_size");
        if (size_range(length).low >= BEYOND_ANY_SIZE)
            length = x->shape.dims[axis];
        return pieces_of_length(call, x, axis, checked_extent(b, length), 1);
    }
    Size *lengths = NEW_ARRAY(b->context, Size, sizes.count);
    for (int i = 0; i < sizes.count; i++) {
        lengths[i] = checked_extent(b, argument_size(b, sizes.items[i], "split_sizes"));
        if (size_range(lengths[i]).high > size_range(x->shape.dims[axis]).high &&
            !size_is_constant(lengths[i]))
            ir_check(b,
                     size_less_equal(lengths[i], ir_size(b, size_range(x->shape.dims[axis]).high)),
                     CHECK_ASSERTION, "a piece is longer than the tensor that is split");
    }
    return pieces(b, x, axis, sizes.count, lengths);
}

static int arg_piece_count(Call *call, const char *name)
{
    int count = checked_list_length(call->builder, arg_int(call, name));
    if (!count)
        fail(call->builder->context, "`%s` must be positive", name);
    return count;
}

static Argument chunk(Builder *b, Call *call)
{
    (void)b;
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    int chunks = arg_piece_count(call, "chunks");
    return pieces_of_length(call, x, axis, size_div_up_int(x->shape.dims[axis], chunks), chunks);
}

static Argument split_evenly(Builder *b, Value *x, int axis, int count)
{
    Size *lengths = NEW_ARRAY(b->context, Size, count);
    Size extent = x->shape.dims[axis];
    for (int i = 0; i < count; i++)
        lengths[i] = size_div_int(size_add_int(extent, count - 1 - i), count);
    return pieces(b, x, axis, count, lengths);
}

static Argument split_at(Builder *b, Value *x, int axis, Argument cuts)
{
    Argument *results = NEW_ARRAY(b->context, Argument, cuts.count + 1);
    Size start = ir_size(b, 0);
    for (int i = 0; i <= cuts.count; i++) {
        Size end =
            i < cuts.count ? argument_size(b, cuts.items[i], "indices") : x->shape.dims[axis];
        results[i] = argument_tensor(python_slice(b, x, axis, start, end, ir_size(b, 1)));
        start = end;
    }
    return argument_list(b, cuts.count + 1, results);
}

static Argument tensor_elements(Call *call, Value *vector)
{
    Builder *b = call->builder;
    Size length = vector->shape.dims[0];
    if (!size_is_constant(length))
        fail(b->context, "the number of indices must be fixed, but is %s", size_text(length));
    int count = checked_list_length(b, length->value);
    Argument *items = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        items[i] = argument_tensor(view_select(b, vector, 0, ir_size(b, i)));
    return argument_list(b, count, items);
}

/* The variant is the axis, for vsplit, hsplit and dsplit. */
static Argument tensor_split(Builder *b, Call *call)
{
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    if (call->row->variant && x->shape.rank > 1)
        axis = wrap_axis(b, call->row->variant, x->shape.rank);
    if (arg_given(call, "sections"))
        return split_evenly(b, x, axis, arg_piece_count(call, "sections"));
    Value *tensor = arg_tensor_or_null(call, "tensor_indices_or_sections");
    if (!tensor)
        return split_at(b, x, axis, arg_list(call, "indices"));
    if (tensor->shape.rank)
        return split_at(b, x, axis, tensor_elements(call, tensor));
    Size sections = arg_size(call, "tensor_indices_or_sections");
    int count = size_is_constant(sections) ? list_length(call, sections) : call->node->result_count;
    ir_require_equal(b, sections, ir_size(b, count), "the sections and those that were traced");
    return split_evenly(b, x, axis, count);
}

static Argument unbind(Builder *b, Call *call)
{
    int axis;
    Value *x = arg_sliced(call, "dim", &axis);
    Size extent = x->shape.dims[axis];
    int count = list_length(call, extent);
    ir_check(b, size_equal(extent, ir_size(b, count)), CHECK_PATH,
             "%s must be %d, as it was when its items were taken one by one", size_text(extent),
             count);
    Argument *results = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        results[i] = argument_tensor(view_select(b, x, axis, ir_size(b, i)));
    return argument_list(b, count, results);
}

/* The variant is 1 for linalg.diagonal, which takes the last two axes. */
static Value *diagonal(Builder *b, Call *call)
{
    bool is_linalg = call->row->variant;
    Value *x = arg_tensor(call, is_linalg ? "A" : "self");
    return view_diagonal(b, x, arg_size_or(call, "offset", ir_size(b, 0)),
                         arg_axis_or(call, "dim1", x->shape.rank, is_linalg ? -2 : 0),
                         arg_axis_or(call, "dim2", x->shape.rank, is_linalg ? -1 : 1));
}

static Value *unfold(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    int axis = arg_axis(call, "dimension", x->shape.rank);
    Size width = checked_extent(b, arg_size(call, "size"));
    Size step = arg_size(call, "step");
    Size extent = x->shape.rank ? x->shape.dims[axis] : ir_size(b, 1);
    ir_check(b, size_less(ir_size(b, 0), step), CHECK_ASSERTION, "the step must be positive");
    ir_check(b, size_less_equal(width, extent), CHECK_ASSERTION,
             "a window of %s does not fit in a size of %s", size_text(width), size_text(extent));
    Shape shape = x->shape;
    if (shape.rank)
        shape.dims[axis] = size_add_int(
            size_div(size_max_int(size_sub(extent, width), 0), size_max_int(step, 1)), 1);
    Map map = map_identity(&shape);
    if (shape.rank)
        map.index[axis] = size_add(size_mul(map.index[axis], step), size_index(shape.rank, width));
    shape_append(&shape, width);
    return ir_view(b, x, shape, &map);
}

static Value *as_strided(Builder *b, Call *call)
{
    Shape shape = arg_shape(call, "size");
    Shape strides = arg_shape(call, "stride");
    if (strides.rank != shape.rank)
        fail(b->context, "it has %d sizes, but %d strides", shape.rank, strides.rank);
    Size offset = arg_size_or(call, "storage_offset", NULL);
    return ir_view_strided(b, arg_tensor(call, "self"), shape, strides.dims,
                           offset ? checked_extent(b, offset) : NULL);
}

/* "aten.slice_scatter" and its kin write `src` to that view of a copy. */
static Argument scatter_to_view(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *source = argument_as(b, arg(call, "src"), x->dtype);
    Value *copy = ir_fresh(b, x, FORMAT_PRESERVE, 1, &x);
    LIST(Argument) arguments = {0};
    PUSH(b->context, arguments, argument_named("self", argument_tensor(copy)));
    for (int i = 2; i < call->count && !argument_is_tensor(call->arguments[i]); i++)
        PUSH(b->context, arguments, arg_at(call, i));
    int length = (int)(strlen(call->row->name) - strlen("_scatter"));
    const char *name = format_string(b->context, "%.*s", length, call->row->name);
    ir_write(b, call_operator(call, name, arguments.count, arguments.items).value, source);
    return argument_tensor(copy);
}

static const Operator slices[] = {
    {"aten.slice", slice, VIEWS},
    {"aten.select", select_index, VIEWS},
    {"aten.narrow", narrow, VIEWS},
    {"aten.split", .general = split, VIEWS},
    {"aten.unsafe_split", .general = split, VIEWS},
    {"aten.split_with_sizes", .general = split, VIEWS},
    {"aten.unsafe_split_with_sizes", .general = split, VIEWS},
    {"aten.chunk", .general = chunk, VIEWS},
    {"aten.unsafe_chunk", .general = chunk, VIEWS},
    {"aten.tensor_split", .general = tensor_split, VIEWS},
    {"aten.vsplit", .general = tensor_split, VIEWS},
    {"aten.hsplit", .general = tensor_split, .variant = 1, VIEWS},
    {"aten.dsplit", .general = tensor_split, .variant = 2, VIEWS},
    {"aten.unbind", .general = unbind, VIEWS},
    {"aten.diagonal", diagonal, VIEWS},
    {"aten.linalg_diagonal", diagonal, .variant = 1, VIEWS},
    {"aten.unfold", unfold, VIEWS},
    {"aten.as_strided", as_strided, VIEWS},
    {"aten.slice_scatter", .general = scatter_to_view, .format = FORMAT_PRESERVE, MOVES},
    {"aten.select_scatter", .general = scatter_to_view, .format = FORMAT_PRESERVE, MOVES},
    {"aten.diagonal_scatter", .general = scatter_to_view, .format = FORMAT_PRESERVE, MOVES},
    {"aten.as_strided_scatter", .general = scatter_to_view, .format = FORMAT_PRESERVE, MOVES},
};
OPERATOR_GROUP(slices, slices);
