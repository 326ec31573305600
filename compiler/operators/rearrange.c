/* Operators that copy elements to places that depend on sizes alone. Each is an index map. */
#include "operators/geometry.h"

static Value *flip_axes(Builder *b, Value *x, uint32_t axes)
{
    Map map = map_identity(&x->shape);
    for (int k = 0; k < map.rank; k++)
        if (axes >> k & 1)
            map.index[k] = size_sub(size_add_int(x->shape.dims[k], -1), map.index[k]);
    return ir_map(b, x, x->shape, &map);
}

/* The variant is the mask of axes, for flipud and fliplr. */
static Value *flip(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    bool has_axes = arg_list(call, "dims").count;
    return flip_axes(
        b, x, has_axes ? arg_axes(call, "dims", x->shape.rank) : (uint32_t)call->row->variant);
}

static Value *rotate(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 2, MAX_RANK);
    int64_t dims[2] = {0, 1};
    if (arg_given(call, "dims"))
        arg_ints(call, "dims", 2, 0, dims);
    int first = wrap_axis(b, dims[0], x->shape.rank);
    int second = wrap_axis(b, dims[1], x->shape.rank);
    int axes[MAX_RANK];
    for (int k = 0; k < MAX_RANK; k++)
        axes[k] = k;
    axes[first] = second;
    axes[second] = first;
    for (int64_t turns = arg_int_or(call, "k", 1) & 3; turns > 0; turns--)
        x = ir_permute(b, flip_axes(b, x, 1U << second), axes);
    return x;
}

static Value *roll_axis(Builder *b, Value *x, int axis, Size shift)
{
    Map map = map_identity(&x->shape);
    Size extent = size_max_int(x->shape.dims[axis], 1);
    map.index[axis] = size_mod(size_sub(map.index[axis], shift), extent);
    return ir_map(b, x, x->shape, &map);
}

static Value *roll(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Shape shifts = arg_sizes(call, "shifts");
    int count = arg_list(call, "dims").count;
    if (shifts.rank != max_int(count, 1))
        fail(b->context, "it has %d shifts for %d dimensions", shifts.rank, count);
    if (!count || !x->shape.rank)
        return ir_reshape(b, roll_axis(b, flattened(b, x), 0, shifts.dims[0]), x->shape);
    int64_t dims[MAX_RANK];
    arg_ints(call, "dims", count, 0, dims);
    for (int i = 0; i < count; i++)
        x = roll_axis(b, x, wrap_axis(b, dims[i], x->shape.rank), shifts.dims[i]);
    return x;
}

static Value *repeat(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Shape shape = arg_shape(call, arg_given(call, "dims") ? "dims" : "repeats");
    while (shape.rank < x->shape.rank)
        shape = shape_with_axis(shape, 0, ir_size(b, 1));
    Map map = {.rank = x->shape.rank};
    for (int k = 0; k < map.rank; k++) {
        int axis = k + shape.rank - map.rank;
        Size extent = x->shape.dims[k];
        bool repeats = !size_is(shape.dims[axis], 1);
        shape.dims[axis] = size_mul(shape.dims[axis], extent);
        map.index[k] = size_index(axis, shape.dims[axis]);
        if (repeats)
            map.index[k] = size_mod(map.index[k], size_max_int(extent, 1));
    }
    return ir_map(b, x, shape, &map);
}

static Value *repeat_each(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    x = arg_given(call, "dim") ? at_least_vector(b, x) : flattened(b, x);
    int axis = arg_axis_or(call, "dim", x->shape.rank, 0);
    Size times = checked_extent(b, arg_size(call, "repeats"));
    Shape shape = x->shape;
    shape.dims[axis] = size_mul(shape.dims[axis], times);
    ir_require_equal(b, shape.dims[axis], arg_size_or(call, "output_size", shape.dims[axis]),
                     "the result's size and `output_size`");
    Map map = map_identity(&shape);
    map.index[axis] = size_div(map.index[axis], size_max_int(times, 1));
    return ir_map(b, x, shape, &map);
}

static int64_t arg_factor(Call *call, const char *name)
{
    int64_t factor = arg_int(call, name);
    if (factor < 1 || factor > INT32_MAX)
        fail(call->builder->context, "`%s` must be positive", name);
    return factor;
}

static Size divide_exactly(Builder *b, Size size, int64_t divisor)
{
    ir_check(b, size_equal(size_mod_int(size, divisor), ir_size(b, 0)), CHECK_SIZE_MISMATCH,
             "the size %s must be a multiple of %lld", size_text(size), (long long)divisor);
    return size_div_int(size, divisor);
}

static Value *pixel_shuffle(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 3, MAX_RANK);
    int64_t factor = arg_factor(call, "upscale_factor");
    int channel = x->shape.rank - 3;
    Shape shape = x->shape;
    shape.dims[channel] = divide_exactly(b, shape.dims[channel], factor * factor);
    for (int k = channel + 1; k < shape.rank; k++)
        shape.dims[k] = size_mul_int(shape.dims[k], factor);
    Map map = map_identity(&shape);
    for (int k = channel + 1; k < shape.rank; k++) {
        map.index[channel] =
            size_add(size_mul_int(map.index[channel], factor), size_mod_int(map.index[k], factor));
        map.index[k] = size_div_int(map.index[k], factor);
    }
    return ir_map(b, x, shape, &map);
}

static Value *pixel_unshuffle(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 3, MAX_RANK);
    int64_t factor = arg_factor(call, "downscale_factor");
    int channel = x->shape.rank - 3;
    Shape shape = x->shape;
    shape.dims[channel] = size_mul_int(shape.dims[channel], factor * factor);
    for (int k = channel + 1; k < shape.rank; k++)
        shape.dims[k] = divide_exactly(b, shape.dims[k], factor);
    Map map = map_identity(&shape);
    for (int k = shape.rank - 1; k > channel; k--) {
        map.index[k] =
            size_add(size_mul_int(map.index[k], factor), size_mod_int(map.index[channel], factor));
        map.index[channel] = size_div_int(map.index[channel], factor);
    }
    return ir_map(b, x, shape, &map);
}

static Value *channel_shuffle(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 2, MAX_RANK);
    int64_t groups = arg_factor(call, "groups");
    Size per_group = divide_exactly(b, x->shape.dims[1], groups);
    Map map = map_identity(&x->shape);
    map.index[1] = size_add(size_mul(size_mod_int(map.index[1], groups), per_group),
                            size_div_int(map.index[1], groups));
    return ir_map(b, x, x->shape, &map);
}

/* The variant is 1 for the upper triangle and -1 for the lower. */
static Value *triangle(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 2, MAX_RANK);
    Map map = map_identity(&x->shape);
    Size above = size_sub(size_sub(map.index[map.rank - 1], map.index[map.rank - 2]),
                          arg_size_or(call, "diagonal", ir_size(b, 0)));
    Value *distance = ir_iota(b, x->shape, size_mul_int(above, call->row->variant));
    Value *is_kept = ir_binary(b, ELEMENT_LE, ir_integer(b, DTYPE_I64, 0), distance);
    return ir_select(b, is_kept, x, ir_integer(b, x->dtype, 0));
}

/* Zeros, with the last axis of x along a diagonal of the two axes. */
static Value *embed_diagonal(Builder *b, Value *x, Size offset, int first, int second)
{
    if (first == second)
        fail(b->context, "a diagonal needs two different dimensions");
    int last = x->shape.rank - 1;
    Size side = size_add(x->shape.dims[last], size_max(offset, size_mul_int(offset, -1)));
    Shape shape = shape_without_axis(x->shape, last);
    shape = shape_with_axis(shape, (int)min_int(first, second), side);
    shape = shape_with_axis(shape, (int)max_int(first, second), side);
    Value *whole =
        ir_fresh(b, ir_fill(b, x->dtype, shape, (Scalar){0}), FORMAT_CONTIGUOUS, 0, NULL);
    ir_write(b, view_diagonal(b, whole, offset, first, second), x);
    return whole;
}

static Value *diag_embed(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 1, MAX_RANK);
    return embed_diagonal(b, x, arg_size_or(call, "offset", ir_size(b, 0)),
                          arg_axis_or(call, "dim1", x->shape.rank + 1, -2),
                          arg_axis_or(call, "dim2", x->shape.rank + 1, -1));
}

static Value *diag(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 1, 2);
    Size offset = arg_size_or(call, "diagonal", ir_size(b, 0));
    return x->shape.rank == 1 ? embed_diagonal(b, x, offset, 0, 1)
                              : view_diagonal(b, x, offset, 0, 1);
}

static Value *diag_flat(Builder *b, Call *call)
{
    return embed_diagonal(b, flattened(b, arg_tensor(call, "self")),
                          arg_size_or(call, "offset", ir_size(b, 0)), 0, 1);
}

static Value *fill_diagonal(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 2, MAX_RANK);
    Map map = map_identity(&x->shape);
    if (arg_bool_or(call, "wrap", false) && map.rank == 2)
        map.index[0] = size_mod(map.index[0], size_add_int(x->shape.dims[1], 1));
    Size is_on_it = ir_size(b, 1);
    for (int k = 1; k < map.rank; k++)
        is_on_it = size_and(is_on_it, size_equal(map.index[0], map.index[k]));
    return ir_select(b, ir_cast(b, ir_iota(b, x->shape, is_on_it), DTYPE_BOOL),
                     argument_as(b, arg(call, "fill_value"), x->dtype), x);
}

static const Operator rearrangements[] = {
    {"aten.flip", flip, .format = FORMAT_PRESERVE, MOVES},
    {"aten.flipud", flip, .variant = 1, .format = FORMAT_PRESERVE, MOVES},
    {"aten.fliplr", flip, .variant = 2, .format = FORMAT_PRESERVE, MOVES},
    {"aten.rot90", rotate, MOVES},
    {"aten.roll", roll, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.repeat", repeat, MOVES},
    {"aten.tile", repeat, MOVES},
    {"aten.repeat_interleave.self_int", repeat_each, MOVES},
    {"aten.pixel_shuffle", pixel_shuffle, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.pixel_unshuffle", pixel_unshuffle, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.channel_shuffle", channel_shuffle, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.native_channel_shuffle", channel_shuffle, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.triu", triangle, .variant = 1, MOVES},
    {"aten.tril", triangle, .variant = -1, MOVES},
    {"aten.diag_embed", diag_embed, MOVES},
    {"aten.diag", diag, MOVES},
    {"aten.diagflat", diag_flat, MOVES},
    {"aten.fill_diagonal", fill_diagonal, MOVES},
};
OPERATOR_GROUP(rearrange, rearrangements);
