/* Views that keep every element and change the shape or the order of axes. */
#include "operators/geometry.h"

/* Works out the one size that may be given as -1. */
static Shape infer_size(Builder *b, Shape shape, Size count)
{
    int open = -1;
    Size known = ir_size(b, 1);
    for (int k = 0; k < shape.rank; k++) {
        if (size_is(shape.dims[k], -1) && open < 0) {
            open = k;
            continue;
        }
        shape.dims[k] = checked_extent(b, shape.dims[k]);
        known = size_mul(known, shape.dims[k]);
    }
    if (open < 0)
        return shape;
    Size quotient = size_is(known, 0) ? NULL : size_div(count, known);
    if (!quotient || size_mul(quotient, known) != count) {
        ir_check(b, size_less(ir_size(b, 0), known), CHECK_SIZE_MISMATCH,
                 "a size of -1 is ambiguous beside a size of 0");
        quotient = size_div(count, size_max_int(known, 1));
    }
    shape.dims[open] = quotient;
    return shape;
}

/* `view` is `reshape` here: eager has already refused the strides that it cannot view. */
static Value *reshape(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    arg_ignore(call, "stride");
    Shape shape = arg_sizes(call, arg_given(call, "shape") ? "shape" : "size");
    return ir_view_reshape(b, x, infer_size(b, shape, shape_count(b->context, &x->shape)));
}

static Value *reshape_as(Builder *b, Call *call)
{
    return ir_view_reshape(b, arg_tensor(call, "self"), arg_tensor(call, "other")->shape);
}

static Value *merge_axes(Builder *b, Value *x, int first, int last)
{
    Shape shape = x->shape;
    for (int k = first; k < last; k++) {
        shape.dims[first] = size_mul(shape.dims[first], shape.dims[first + 1]);
        shape = shape_without_axis(shape, first + 1);
    }
    return first == last ? x : ir_view_reshape(b, x, shape);
}

static Value *flatten(Builder *b, Call *call)
{
    Value *x = view_at_least(b, arg_tensor(call, "self"), 1);
    int first = arg_axis_or(call, "start_dim", x->shape.rank, 0);
    int last = arg_axis_or(call, "end_dim", x->shape.rank, -1);
    if (first > last)
        fail(b->context, "`start_dim` comes after `end_dim`");
    return merge_axes(b, x, first, last);
}

static Value *ravel(Builder *b, Call *call)
{
    Value *x = view_at_least(b, arg_tensor(call, "self"), 1);
    return merge_axes(b, ir_view_contiguous(b, x, FORMAT_CONTIGUOUS), 0, x->shape.rank - 1);
}

static Value *unflatten(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 1, MAX_RANK);
    int axis = arg_axis(call, "dim", x->shape.rank);
    Shape parts = infer_size(b, arg_sizes(call, "sizes"), x->shape.dims[axis]);
    Shape shape = shape_without_axis(x->shape, axis);
    for (int k = 0; k < parts.rank; k++)
        shape = shape_with_axis(shape, axis + k, parts.dims[k]);
    return ir_view_reshape(b, x, shape);
}

static Value *view_broadcast(Builder *b, Value *x, Shape shape)
{
    require_rank(b, x, 0, shape.rank);
    Map map = ir_broadcast_map(b, &x->shape, &shape);
    return ir_view(b, x, shape, &map);
}

static Value *expand(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Shape shape = arg_sizes(call, "size");
    arg_ignore(call, "implicit");
    for (int k = 0; k < shape.rank; k++) {
        int axis = k - (shape.rank - x->shape.rank);
        shape.dims[k] = axis >= 0 && size_is(shape.dims[k], -1) ? x->shape.dims[axis]
                                                                : checked_extent(b, shape.dims[k]);
    }
    return view_broadcast(b, x, shape);
}

static Value *expand_as(Builder *b, Call *call)
{
    return view_broadcast(b, arg_tensor(call, "self"), arg_tensor(call, "other")->shape);
}

static Argument broadcast_tensors(Builder *b, Call *call)
{
    ValueList tensors = arg_tensors(call, "tensors");
    Argument *results = NEW_ARRAY(b->context, Argument, tensors.count);
    Shape shape = {0};
    for (int i = 0; i < tensors.count; i++)
        shape = ir_broadcast_shapes(b, &shape, &tensors.items[i]->shape);
    for (int i = 0; i < tensors.count; i++)
        results[i] = argument_tensor(view_broadcast(b, tensors.items[i], shape));
    return argument_list(b, tensors.count, results);
}

static Argument meshgrid(Builder *b, Call *call)
{
    ValueList tensors = arg_tensors(call, "tensors");
    bool swaps = *arg_string_or(call, "indexing", "ij") == 'x' && tensors.count > 1;
    Shape shape = {0};
    for (int k = 0; k < tensors.count; k++) {
        const Value *x = tensors.items[swaps && k < 2 ? 1 - k : k];
        require_rank(b, x, 0, 1);
        shape_append(&shape, shape_count(b->context, &x->shape));
    }
    Argument grids[MAX_RANK];
    for (int i = 0; i < tensors.count; i++) {
        int axis = swaps && i < 2 ? 1 - i : i;
        Map map = {tensors.items[i]->shape.rank, {size_index(axis, shape.dims[axis])}, NULL};
        grids[i] = argument_tensor(ir_view(b, tensors.items[i], shape, &map));
    }
    return argument_list(b, tensors.count, grids);
}

/* Axis k of the result is axis axes[k] of x. */
static Value *view_permute(Builder *b, Value *x, const int *axes)
{
    Shape shape = {.rank = x->shape.rank};
    Map map = {.rank = shape.rank};
    for (int k = 0; k < shape.rank; k++) {
        if (map.index[axes[k]])
            fail(b->context, "dimension %d appears twice", axes[k]);
        shape.dims[k] = x->shape.dims[axes[k]];
        map.index[axes[k]] = size_index(k, shape.dims[k]);
    }
    return ir_view(b, x, shape, &map);
}

static void arg_axis_list(Call *call, const char *name, int count, int rank, int *axes)
{
    int64_t given[MAX_RANK];
    if (arg_list(call, name).count != count || count > MAX_RANK)
        fail(call->builder->context, "`%s` must name %d dimensions", name, count);
    arg_ints(call, name, count, 0, given);
    for (int k = 0; k < count; k++)
        axes[k] = wrap_axis(call->builder, given[k], rank);
}

static Value *permute(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    int axes[MAX_RANK] = {0};
    arg_axis_list(call, "dims", x->shape.rank, x->shape.rank, axes);
    return view_permute(b, x, axes);
}

static Value *swap_axes(Builder *b, Value *x, int first, int second)
{
    int axes[MAX_RANK] = {0};
    for (int k = 0; k < x->shape.rank; k++)
        axes[k] = k;
    axes[first] = second;
    axes[second] = first;
    return view_permute(b, x, axes);
}

static Value *transpose(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    bool says_axis = arg_given(call, "axis0");
    return swap_axes(b, x, arg_axis(call, says_axis ? "axis0" : "dim0", x->shape.rank),
                     arg_axis(call, says_axis ? "axis1" : "dim1", x->shape.rank));
}

static Value *transpose_matrices(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    return x->shape.rank < 2 ? x : swap_axes(b, x, x->shape.rank - 2, x->shape.rank - 1);
}

static Argument adjoint(Builder *b, Call *call)
{
    (void)b;
    Argument x = CALL_OPERATOR(call, "aten.mT", arg(call, "self"));
    return x.kind == ARGUMENT_COMPLEX ? CALL_OPERATOR(call, "aten.conj", argument_named("self", x))
                                      : x;
}

static Value *reverse_axes(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    int axes[MAX_RANK] = {0};
    for (int k = 0; k < x->shape.rank; k++)
        axes[k] = x->shape.rank - 1 - k;
    return view_permute(b, x, axes);
}

static Value *move_axes(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    int rank = x->shape.rank;
    int count = arg_list(call, "source").count;
    int sources[MAX_RANK], destinations[MAX_RANK], axes[MAX_RANK] = {0};
    arg_axis_list(call, "source", count, rank, sources);
    arg_axis_list(call, "destination", count, rank, destinations);
    uint32_t moved = count ? arg_axes(call, "source", rank) : 0;
    uint32_t taken = count ? arg_axes(call, "destination", rank) : 0;
    for (int i = 0; i < count; i++)
        axes[destinations[i]] = sources[i];
    for (int k = 0, next = 0; k < rank; k++) {
        while (moved >> next & 1)
            next++;
        if (!(taken >> k & 1))
            axes[k] = next++;
    }
    return view_permute(b, x, axes);
}

static Value *squeeze(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    if (arg_given(call, "dim") && !arg_list(call, "dim").count)
        return x;
    uint32_t axes = arg_axes(call, "dim", x->shape.rank);
    for (int k = x->shape.rank - 1; k >= 0; k--) {
        Size dim = x->shape.dims[k];
        if (axes >> k & 1 &&
            ir_decide(b, size_equal(dim, ir_size(b, 1)), false,
                      format_string(b->context, "whether %s is 1, for squeeze", size_text(dim))))
            x = view_select(b, x, k, ir_size(b, 0));
    }
    return x;
}

static Value *unsqueeze(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    return view_unsqueeze(b, x, arg_axis(call, "dim", x->shape.rank + 1));
}

/* The variant is the rank. */
static Argument at_least(Builder *b, Call *call)
{
    ValueList tensors = arg_tensors(call, arg_given(call, "tensors") ? "tensors" : "self");
    Argument *results = NEW_ARRAY(b->context, Argument, tensors.count);
    for (int i = 0; i < tensors.count; i++)
        results[i] = argument_tensor(view_at_least(b, tensors.items[i], call->row->variant));
    return tensors.count == 1 ? results[0] : argument_list(b, tensors.count, results);
}

static Value *alias(Builder *b, Call *call)
{
    (void)b;
    return arg_tensor(call, "self");
}

static const Operator views[] = {
    {"aten.view", reshape, VIEWS},
    {"aten._unsafe_view", reshape, VIEWS},
    {"aten.reshape", reshape, VIEWS},
    {"aten._reshape_alias", reshape, VIEWS},
    {"aten.view_as", reshape_as, VIEWS},
    {"aten.reshape_as", reshape_as, VIEWS},
    {"aten.flatten", flatten, VIEWS},
    {"aten.ravel", ravel, VIEWS},
    {"aten.unflatten", unflatten, VIEWS},
    {"aten.expand", expand, VIEWS},
    {"aten.broadcast_to", expand, VIEWS},
    {"aten.expand_as", expand_as, VIEWS},
    {"aten.broadcast_tensors", .general = broadcast_tensors, VIEWS},
    {"aten.meshgrid", .general = meshgrid, VIEWS},
    {"aten.permute", permute, VIEWS},
    {"aten.transpose", transpose, VIEWS},
    {"aten.swapaxes", transpose, VIEWS},
    {"aten.swapdims", transpose, VIEWS},
    {"aten.t", transpose_matrices, VIEWS},
    {"aten.mT", transpose_matrices, VIEWS},
    {"aten.mH", .general = adjoint, .aliases = true},
    {"aten.adjoint", .general = adjoint, .aliases = true},
    {"aten.matrix_H", .general = adjoint, .aliases = true},
    {"aten.numpy_T", reverse_axes, VIEWS},
    {"aten.movedim", move_axes, VIEWS},
    {"aten.moveaxis", move_axes, VIEWS},
    {"aten.squeeze", squeeze, VIEWS},
    {"aten.unsqueeze", unsqueeze, VIEWS},
    {"aten.atleast_1d", .general = at_least, .variant = 1, VIEWS},
    {"aten.atleast_2d", .general = at_least, .variant = 2, VIEWS},
    {"aten.atleast_3d", .general = at_least, .variant = 3, VIEWS},
    {"aten.alias", alias, VIEWS},
    {"aten.detach", alias, VIEWS},
    {"aten.data", alias, VIEWS},
    {"aten.lift", alias, VIEWS},
    {"aten.lift_fresh", alias, VIEWS},
    {"aten.requires_grad", alias, VIEWS},
};
OPERATOR_GROUP(views, views);
