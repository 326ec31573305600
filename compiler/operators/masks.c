/* Operators on masks, and others whose result has a size that depends on data. */
#include "operators/element_type.h"
#include "operators/geometry.h"

static Value *arg_mask(Call *call, const char *name)
{
    return argument_converted(call->builder, arg(call, name), (ElementType){DTYPE_BOOL, false})
        .value;
}

static Value *masked_fill(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    return ir_select(b, arg_mask(call, "mask"), argument_as(b, arg(call, "value"), x->dtype), x);
}

/* Broadcasts `self` and `mask` together, and gives the positions where the mask holds. */
static Value *arg_masked(Call *call, Value **x)
{
    Builder *b = call->builder;
    Value *mask = arg_mask(call, "mask");
    *x = arg_tensor(call, "self");
    Shape shape = ir_broadcast_shapes(b, &(*x)->shape, &mask->shape);
    *x = ir_broadcast(b, *x, shape);
    return true_positions(call, ir_broadcast(b, mask, shape));
}

static Value *masked_select(Builder *b, Call *call)
{
    Value *x;
    Value *positions = arg_masked(call, &x);
    return gather_along(b, flattened(b, x), 0, positions);
}

static Value *masked_scatter(Builder *b, Call *call)
{
    Value *x;
    Value *positions = arg_masked(call, &x);
    Value *source = flattened(b, arg_tensor(call, "source"));
    Size count = positions->shape.dims[0];
    ir_check(b, size_less_equal(count, source->shape.dims[0]), CHECK_SIZE_MISMATCH,
             "`source` has fewer elements than the mask selects");
    Value *flat = flattened(b, x);
    Map map = {1, {size_index(1, flat->shape.dims[0])}, NULL};
    flat = ir_scatter(b, flat, ir_slice(b, source, 0, ir_size(b, 0), count, 1), &map,
                      SCATTER_REPLACE, 1, &positions, flat->shape.dims);
    return ir_reshape(b, flat, x->shape);
}

/* For each axis of `shape`, the coordinate of each row-major position. */
static void unravel(Builder *b, Value *positions, const Shape *shape, Value **coordinates)
{
    for (int k = shape->rank - 1; k >= 0; k--) {
        Value *extent = ir_from_size(b, shape->dims[k]);
        coordinates[k] = k ? ir_binary(b, ELEMENT_REM, positions, extent) : positions;
        positions = ir_div(b, positions, extent);
    }
}

static Value *coordinate_rows(Builder *b, Value *positions, const Shape *shape)
{
    if (!shape->rank)
        return ir_fill(b, DTYPE_I64, shape_with_axis(positions->shape, 1, ir_size(b, 0)),
                       (Scalar){0});
    Value *columns[MAX_RANK];
    unravel(b, ir_unsqueeze(b, positions, 1), shape, columns);
    return ir_concat(b, shape->rank, columns, 1);
}

static Value *nonzero(Builder *b, Call *call)
{
    Value *mask = arg_mask(call, "self");
    return coordinate_rows(b, true_positions(call, mask), &mask->shape);
}

static Value *nonzero_static(Builder *b, Call *call)
{
    Value *rows = nonzero(b, call);
    Shape shape = rows->shape;
    shape.dims[0] = checked_extent(b, arg_size(call, "size"));
    Map map = map_identity(&shape);
    map_require(&map, size_less(map.index[0], rows->shape.dims[0]));
    return ir_map_or(b, rows, shape, &map,
                     ir_from_size(b, arg_size_or(call, "fill_value", ir_size(b, -1))));
}

static Argument nonzero_by_axis(Builder *b, Call *call)
{
    Value *mask = arg_mask(call, arg_given(call, "condition") ? "condition" : "self");
    mask = at_least_vector(b, mask);
    Value *coordinates[MAX_RANK];
    Argument results[MAX_RANK];
    unravel(b, true_positions(call, mask), &mask->shape, coordinates);
    for (int k = 0; k < mask->shape.rank; k++)
        results[k] = argument_tensor(coordinates[k]);
    return argument_list(b, mask->shape.rank, results);
}

/* The points of the r-fold grid whose coordinates rise. */
static Value *combinations(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 1, 1);
    int64_t length = arg_int_or(call, "r", 2);
    bool repeats = arg_bool_or(call, "with_replacement", false);
    if (length <= 0)
        return ir_slice(b, x, 0, ir_size(b, 0), ir_size(b, 0), 1);
    Shape grid = {0};
    Size rises = ir_size(b, 1);
    for (int k = 0; k < length; k++) {
        shape_append(&grid, x->shape.dims[0]);
        if (k)
            rises =
                size_and(rises, (repeats ? size_less_equal : size_less)(
                                    size_index(k - 1, grid.dims[0]), size_index(k, grid.dims[0])));
    }
    Value *positions = true_positions(call, ir_cast(b, ir_iota(b, grid, rises), DTYPE_BOOL));
    Value *rows = coordinate_rows(b, positions, &grid);
    return ir_reshape(b, gather_along(b, x, 0, flattened(b, rows)), rows->shape);
}

/* Indexing that may be out of range wherever the mask is false. */
static Argument arg_clamped_indices(Call *call)
{
    Builder *b = call->builder;
    Value *x = arg_tensor(call, "self");
    ValueList indices = arg_optional_tensors(call, "indices");
    require_rank(b, x, indices.count, MAX_RANK);
    Argument clamped[MAX_RANK] = {0};
    for (int k = 0; k < indices.count; k++) {
        if (!indices.items[k])
            continue;
        Value *index = ir_cast(b, indices.items[k], DTYPE_I64);
        index =
            ir_binary(b, ELEMENT_MAX, index, ir_from_size(b, size_mul_int(x->shape.dims[k], -1)));
        index =
            ir_binary(b, ELEMENT_MIN, index, ir_from_size(b, size_add_int(x->shape.dims[k], -1)));
        clamped[k] = argument_tensor(index);
    }
    return argument_named("indices", argument_list(b, indices.count, clamped));
}

static Value *masked_index(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *mask = arg_mask(call, "mask");
    Value *fill = argument_as(b, arg(call, "fill"), x->dtype);
    Value *picked =
        CALL_OPERATOR(call, "aten.index", arg(call, "self"), arg_clamped_indices(call)).value;
    return ir_select(b, mask, picked, fill);
}

static Value *masked_accumulate(Builder *b, Call *call)
{
    Value *values = arg_tensor(call, "values");
    values = ir_select(b, arg_mask(call, "mask"), values, ir_integer(b, values->dtype, 0));
    return CALL_OPERATOR(call, "aten.index_put", arg(call, "self"), arg_clamped_indices(call),
                         argument_named("values", argument_tensor(values)),
                         argument_named("accumulate", argument_bool(ir_size(b, 1))))
        .value;
}

/* Each i, repeats[i] times. It marks the place where each run ends, and counts the marks. */
static Value *run_indices(Call *call, Value *repeats)
{
    Builder *b = call->builder;
    require_rank(b, repeats, 1, 1);
    repeats = ir_cast(b, repeats, DTYPE_I64);
    Value *zero = ir_integer(b, DTYPE_I64, 0);
    ir_check_all(b, ir_binary(b, ELEMENT_LE, zero, repeats), CHECK_ASSERTION,
                 "`repeats` must not be negative");
    Size total = ir_read(b, ir_reduce(b, ELEMENT_ADD, repeats, 1), (Range){0, INT64_MAX});
    call_observe(call, total);
    Size length = checked_extent(b, arg_size_or(call, "output_size", total));
    ir_require_equal(b, total, length, "the sum of `repeats` and `output_size`");

    Size places = size_add_int(length, 1);
    Value *ends = checked_indices(b, ir_scan(b, ELEMENT_ADD, repeats, 0), places, false);
    Value *marks =
        ir_scatter(b, ir_broadcast(b, zero, shape_of(1, &places)),
                   ir_broadcast(b, ir_integer(b, DTYPE_I64, 1), repeats->shape),
                   &(Map){1, {size_index(1, places)}, NULL}, ELEMENT_ADD, 1, &ends, &places);
    return ir_scan(b, ELEMENT_ADD, ir_slice(b, marks, 0, ir_size(b, 0), length, 1), 0);
}

static Value *repeat_interleave(Builder *b, Call *call)
{
    Value *repeats = arg_tensor(call, "repeats");
    Value *x = arg_tensor_or_null(call, "self");
    if (!x)
        return ir_cast(b, run_indices(call, repeats), repeats->dtype);
    x = arg_given(call, "dim") ? at_least_vector(b, x) : flattened(b, x);
    int axis = arg_axis_or(call, "dim", x->shape.rank, 0);
    repeats = ir_broadcast(b, repeats, shape_of(1, &x->shape.dims[axis]));
    return gather_along(b, x, axis, run_indices(call, repeats));
}

static const Operator masks[] = {
    {"aten.masked_fill", masked_fill, MOVES},
    {"aten.masked_select", masked_select, MOVES},
    {"aten.masked_scatter", masked_scatter, MOVES},
    {"aten.nonzero", .tensor = nonzero},
    {"aten.argwhere", .tensor = nonzero},
    {"aten.nonzero_static", .tensor = nonzero_static},
    {"aten.nonzero_numpy", .general = nonzero_by_axis},
    {"aten.where.default", .general = nonzero_by_axis},
    {"aten.combinations", combinations, MOVES},
    {"aten._unsafe_masked_index", .tensor = masked_index},
    {"aten._unsafe_masked_index_put_accumulate", .tensor = masked_accumulate},
    {"aten.repeat_interleave", repeat_interleave, MOVES},
};
OPERATOR_GROUP(masks, masks);
