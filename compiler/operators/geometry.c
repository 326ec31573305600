/* Checks of sizes and indices, and the views that several operators build on. */
#include "operators/geometry.h"

#include <inttypes.h>
#include <string.h>

#define MAX_EXTENT ((int64_t)1 << 48)
enum { MAX_LIST_LENGTH = 100000 };

Size checked_extent(Builder *b, Size size)
{
    if (size_range(size).low > MAX_EXTENT)
        fail(b->context, "the size %s is too large: the limit is 2^48", size_text(size));
    ir_check(b, size_nonnegative(size), CHECK_ASSERTION, "the size %s must not be negative",
             size_text(size));
    return size_max_int(size, 0);
}

Shape arg_shape(Call *call, const char *name)
{
    Shape shape = arg_sizes(call, name);
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = checked_extent(call->builder, shape.dims[k]);
    return shape;
}

Format arg_format(Call *call, Format absent)
{
    const char *name = arg_string_or(call, "memory_format", NULL);
    if (!name)
        return absent;
    if (strstr(name, "channels_last"))
        return FORMAT_CHANNELS_LAST;
    return strstr(name, "preserve") ? FORMAT_PRESERVE : FORMAT_CONTIGUOUS;
}

Size checked_index(Builder *b, Size index, Size extent)
{
    Size from_end = size_add(index, extent);
    ir_check(b, size_and(size_nonnegative(from_end), size_less(index, extent)), CHECK_INDEX,
             "the index %s is out of range for a size of %s", size_text(index), size_text(extent));
    Truth is_forward = size_truth(size_nonnegative(index));
    if (is_forward == UNKNOWN)
        return size_mod(index, size_max_int(extent, 1));
    return is_forward == PROVED ? index : from_end;
}

Value *checked_indices(Builder *b, Value *indices, Size extent, bool wraps)
{
    if (!dtype_is_integer(indices->dtype))
        fail(b->context, "indices must be integers, but are %s", dtype_user_name(indices->dtype));
    indices = ir_cast(b, indices, DTYPE_I64);
    Value *end = ir_from_size(b, extent);
    Value *zero = ir_integer(b, DTYPE_I64, 0);
    if (wraps)
        indices =
            ir_select(b, ir_binary(b, ELEMENT_LT, indices, zero), ir_add(b, indices, end), indices);
    Value *is_within = ir_binary(b, ELEMENT_AND, ir_binary(b, ELEMENT_LE, zero, indices),
                                 ir_binary(b, ELEMENT_LT, indices, end));
    ir_check_all(
        b, is_within, CHECK_INDEX,
        format_string(b->context, "an index is out of range for a size of %s", size_text(extent)));
    return indices;
}

void require_rank(Builder *b, const Value *x, int lowest, int highest)
{
    int rank = x->shape.rank;
    if (rank < lowest || rank > highest)
        fail(b->context, "it needs a tensor of at %s %d dimensions, but found the shape %s",
             rank < lowest ? "least" : "most", rank < lowest ? lowest : highest,
             shape_text(b->context, &x->shape));
}

int checked_list_length(Builder *b, int64_t length)
{
    if (length < 0 || length > MAX_LIST_LENGTH)
        fail(b->context, "it would give %" PRId64 " tensors, and the limit is %d", length,
             MAX_LIST_LENGTH);
    return (int)length;
}

Shape shape_with_axis(Shape shape, int axis, Size dim)
{
    shape_append(&shape, dim);
    for (int k = shape.rank - 1; k > axis; k--)
        shape.dims[k] = shape.dims[k - 1];
    shape.dims[axis] = dim;
    return shape;
}

Shape shape_without_axis(Shape shape, int axis)
{
    shape.rank--;
    for (int k = axis; k < shape.rank; k++)
        shape.dims[k] = shape.dims[k + 1];
    shape.dims[shape.rank] = NULL;
    return shape;
}

Value *flattened(Builder *b, Value *x)
{
    Size count = shape_count(b->context, &x->shape);
    return ir_reshape(b, x, shape_of(1, &count));
}

Value *at_least_vector(Builder *b, Value *x)
{
    return x->shape.rank ? x : flattened(b, x);
}

Value *view_slice(Builder *b, Value *x, int axis, Size start, Size length, Size step)
{
    Shape shape = x->shape;
    shape.dims[axis] = length;
    Map map = map_identity(&shape);
    map.index[axis] = size_add(start, size_mul(map.index[axis], step));
    return ir_view(b, x, shape, &map);
}

Value *view_select(Builder *b, Value *x, int axis, Size index)
{
    Shape shape = shape_without_axis(x->shape, axis);
    Map map = {.rank = x->shape.rank};
    for (int k = 0; k < map.rank; k++)
        map.index[k] = k == axis ? index : size_index(k - (k > axis), x->shape.dims[k]);
    return ir_view(b, x, shape, &map);
}

Value *view_unsqueeze(Builder *b, Value *x, int axis)
{
    Map map = {.rank = x->shape.rank};
    for (int k = 0; k < map.rank; k++)
        map.index[k] = size_index(k + (k >= axis), x->shape.dims[k]);
    return ir_view(b, x, shape_with_axis(x->shape, axis, ir_size(b, 1)), &map);
}

Value *view_diagonal(Builder *b, Value *x, Size offset, int first_axis, int second_axis)
{
    if (first_axis == second_axis)
        fail(b->context, "a diagonal needs two different dimensions");
    Shape shape = {0};
    Map map = {.rank = x->shape.rank};
    for (int k = 0; k < map.rank; k++) {
        if (k == first_axis || k == second_axis)
            continue;
        map.index[k] = size_index(shape.rank, x->shape.dims[k]);
        shape_append(&shape, x->shape.dims[k]);
    }
    Size row = size_max_int(size_mul_int(offset, -1), 0);
    Size column = size_max_int(offset, 0);
    Size length = size_max_int(size_min(size_sub(x->shape.dims[first_axis], row),
                                        size_sub(x->shape.dims[second_axis], column)),
                               0);
    map.index[first_axis] = size_add(row, size_index(shape.rank, length));
    map.index[second_axis] = size_add(column, size_index(shape.rank, length));
    shape_append(&shape, length);
    return ir_view(b, x, shape, &map);
}

Value *view_at_least(Builder *b, Value *x, int rank)
{
    while (x->shape.rank < rank)
        x = view_unsqueeze(b, x, x->shape.rank == 2 ? 2 : 0);
    return x;
}

Value *gather_along(Builder *b, Value *x, int axis, Value *indices)
{
    Size extent = x->shape.dims[axis];
    Shape shape = x->shape;
    shape.dims[axis] = indices->shape.dims[0];
    Map map = map_identity(&shape);
    indices = ir_map(b, indices, shape, &(Map){.rank = 1, .index = {map.index[axis]}});
    map.index[axis] = size_index(shape.rank, extent);
    return ir_gather(b, x, shape, &map, 1, &indices, &extent);
}

Map along_axis_map(Builder *b, const Value *x, int axis, const Value *indices)
{
    require_rank(b, indices, x->shape.rank, x->shape.rank);
    Map map = map_identity(&indices->shape);
    for (int k = 0; k < map.rank; k++) {
        if (k == axis)
            map.index[k] = size_index(map.rank, x->shape.dims[k]);
        else
            ir_check(b, size_less_equal(indices->shape.dims[k], x->shape.dims[k]),
                     CHECK_SIZE_MISMATCH, "indices of shape %s are too large for the shape %s",
                     shape_text(b->context, &indices->shape), shape_text(b->context, &x->shape));
    }
    return map;
}

Value *true_positions(Call *call, Value *mask)
{
    Value *positions = ir_compact(call->builder, flattened(call->builder, mask));
    call_observe(call, positions->shape.dims[0]);
    return positions;
}
