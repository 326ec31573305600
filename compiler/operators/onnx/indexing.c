/* ONNX's operators that find their elements through the contents of a tensor. */
#include "operators/onnx/onnx.h"

Value *onnx_wrap_indices(Builder *b, Value *indices, Size extent)
{
    if (!dtype_is_integer(indices->dtype))
        fail(b->context, "indices must be integers, not %s", dtype_user_name(indices->dtype));
    indices = ir_cast(b, indices, DTYPE_I64);
    indices = ir_add(b, indices, only_if(b, below(b, indices, 0), ir_from_size(b, extent)));
    require_indices(b, indices, extent, "an index is out of range");
    return indices;
}

static Value *with_trailing_axes(Builder *b, Value *x, int count)
{
    for (int i = 0; i < count; i++)
        x = ir_unsqueeze(b, x, x->shape.rank);
    return x;
}

Value *onnx_select(Builder *b, Value *x, int axis, Value *indices)
{
    Size extent = x->shape.dims[axis];
    Shape shape = shape_of(axis, x->shape.dims);
    Map map = map_identity(&shape);
    map.rank = x->shape.rank;
    for (int i = 0; i < indices->shape.rank; i++)
        shape_append(&shape, indices->shape.dims[i]);
    for (int i = axis + 1; i < x->shape.rank; i++) {
        map.index[i] = size_index(shape.rank, x->shape.dims[i]);
        shape_append(&shape, x->shape.dims[i]);
    }
    const Array *known = value_array(indices);
    if (known && !known->rank && dtype_kind(known->dtype) == KIND_SIGNED) { /* a plain view */
        int64_t index = max_int(scalar_load(known->dtype, known->data, 0).integer, -INT64_MAX / 2);
        map.index[axis] = index < 0 ? size_add_int(extent, index) : ir_size(b, index);
        ir_check(b, size_within(map.index[axis], extent), CHECK_INDEX,
                 "index %lld is out of range for a size of %s", (long long)index,
                 size_text(extent));
        return ir_map(b, x, shape, &map);
    }
    map.index[axis] = size_index(shape.rank, extent);
    indices =
        with_trailing_axes(b, onnx_wrap_indices(b, indices, extent), x->shape.rank - axis - 1);
    return ir_gather(b, x, shape, &map, 1, &indices, &extent);
}

static Value *gather(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    return onnx_select(b, x, onnx_axis(call, x, 0), onnx_input(call, 1));
}

/* Where the elements of a gather come from, or those of a scatter go. */
typedef struct {
    Shape shape;
    Map map;
    int count;
    Value *indices[MAX_RANK];
    Size extents[MAX_RANK];
} Places;

static void add_index(Builder *b, Places *places, const Value *x, int axis, Value *indices)
{
    Size extent = x->shape.dims[axis];
    places->map.index[axis] = size_index(places->shape.rank + places->count, extent);
    places->extents[places->count] = extent;
    places->indices[places->count++] = onnx_wrap_indices(b, indices, extent);
}

static Places element_places(Builder *b, Call *call, const Value *x)
{
    int axis = onnx_axis(call, x, 0), rank = x->shape.rank;
    Value *indices = onnx_input_of_rank(call, 1, rank, rank);
    Places places = {.shape = indices->shape, .map = map_identity(&indices->shape)};
    for (int i = 0; i < rank; i++)
        if (i != axis)
            ir_check(b, size_less_equal(indices->shape.dims[i], x->shape.dims[i]),
                     CHECK_SIZE_MISMATCH, "the indices are larger than the data on axis %d", i);
    add_index(b, &places, x, axis, indices);
    return places;
}

/* The last axis of the indices holds the coordinates of a slice. */
static Places slice_places(Builder *b, Call *call, const Value *x)
{
    Value *indices = onnx_input_of_rank(call, 1, 1, MAX_RANK);
    int last = indices->shape.rank - 1;
    int64_t batch = arg_int_or(call, "batch_dims", 0);
    int64_t depth = onnx_known(b, last_size(indices), "the number of coordinates");
    if (batch < 0 || batch > last || depth > x->shape.rank - batch)
        fail(b->context, "its indices do not fit a tensor of rank %d", x->shape.rank);
    Places places = {.shape = shape_of(last, indices->shape.dims)};
    places.map = map_identity(&places.shape);
    places.map.rank = x->shape.rank;
    for (int axis = 0; axis < batch; axis++)
        ir_require_equal(b, x->shape.dims[axis], places.shape.dims[axis], "the batch sizes");
    for (int axis = (int)(batch + depth); axis < x->shape.rank; axis++) {
        places.map.index[axis] = size_index(places.shape.rank, x->shape.dims[axis]);
        shape_append(&places.shape, x->shape.dims[axis]);
    }
    for (int i = 0; i < depth; i++) {
        Value *column = element_at(b, indices, last, ir_size(b, i));
        column = with_trailing_axes(b, column, places.shape.rank - last);
        add_index(b, &places, x, (int)batch + i, column);
    }
    return places;
}

enum { BY_ELEMENT, BY_SLICE };

static Places read_places(Builder *b, Call *call, const Value *x)
{
    return call->row->variant == BY_SLICE ? slice_places(b, call, x) : element_places(b, call, x);
}

static Value *gather_places(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Places p = read_places(b, call, x);
    return ir_gather(b, x, p.shape, &p.map, p.count, p.indices, p.extents);
}

static Value *scatter_places(Builder *b, Call *call)
{
    static const char *const names[] = {"none", "add", "mul", "max", "min", NULL};
    static const ElementOp ops[] = {SCATTER_REPLACE, ELEMENT_ADD, ELEMENT_MUL, ELEMENT_MAX,
                                    ELEMENT_MIN};
    Value *x = onnx_input(call, 0);
    Places p = read_places(b, call, x);
    if (!p.count)
        fail(b->context, "its indices have no coordinates");
    return ir_scatter(b, x, ir_broadcast(b, onnx_input(call, 2), p.shape), &p.map,
                      ops[arg_choice(call, "reduction", names)], p.count, p.indices, p.extents);
}

/* Writes each batch's new tokens into a cache, from that batch's own position on. */
static Value *tensor_scatter(Builder *b, Call *call)
{
    static const char *const modes[] = {"linear", "circular", NULL};
    Value *cache = onnx_input(call, 0), *starts = onnx_input_or_null(call, 2);
    int rank = cache->shape.rank, axis = onnx_axis(call, cache, -2);
    Value *update = onnx_input_of_rank(call, 1, rank, rank), *at = positions(b, update, axis);
    for (int i = 0; i < rank; i++)
        if (i != axis)
            ir_require_equal(b, cache->shape.dims[i], update->shape.dims[i], "the other sizes");
    if (starts)
        at = ir_add(b, at, along_axis(b, starts, 0, rank));
    if (arg_choice(call, "mode", modes))
        at = ir_binary(b, ELEMENT_REM, at, ir_from_size(b, cache->shape.dims[axis]));
    Places p = {.shape = update->shape, .map = map_identity(&update->shape)};
    add_index(b, &p, cache, axis, at);
    return ir_scatter(b, cache, update, &p.map, SCATTER_REPLACE, 1, p.indices, p.extents);
}

static Value *one_hot(Builder *b, Call *call)
{
    Size depth = size_max_int(onnx_element(b, ir_cast(b, onnx_input(call, 1), DTYPE_I64)), 0);
    Value *indices = ir_cast(b, onnx_input(call, 0), DTYPE_I64);
    int axis = arg_axis_or(call, "axis", indices->shape.rank + 1, -1);
    if (onnx_opset(call) >= 11)
        indices = ir_add(b, indices, only_if(b, below(b, indices, 0), ir_from_size(b, depth)));
    indices = ir_unsqueeze(b, indices, axis);
    Value *is_hot = ir_eq(b, indices, along_axis(b, count_up(b, depth), axis, indices->shape.rank));
    Value *values = ir_reshape(b, onnx_input(call, 2), (Shape){1, {ir_size(b, 2)}});
    return ir_select(b, is_hot, element_at(b, values, 0, ir_size(b, 1)),
                     element_at(b, values, 0, ir_size(b, 0)));
}

Value *onnx_coordinates(Builder *b, Value *x)
{
    Value *flat = ir_unsqueeze(b, ir_compact(b, onnx_merge_axes(b, x, 0, x->shape.rank)), 0),
          *coordinates[MAX_RANK];
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        Value *extent = ir_from_size(b, x->shape.dims[axis]);
        coordinates[axis] = ir_binary(b, ELEMENT_REM, flat, extent);
        flat = ir_div(b, flat, extent);
    }
    return ir_concat(b, x->shape.rank, coordinates, 0);
}

static Value *nonzero(Builder *b, Call *call)
{
    return onnx_coordinates(b, ir_cast(b, onnx_input_of_rank(call, 0, 1, MAX_RANK), DTYPE_BOOL));
}

static Value *compress(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0),
          *keep = ir_cast(b, onnx_input_of_rank(call, 1, 1, 1), DTYPE_BOOL);
    x = arg_given(call, "axis") ? x : onnx_merge_axes(b, x, 0, x->shape.rank);
    return onnx_select(b, x, onnx_axis(call, x, 0), ir_compact(b, keep));
}

static Argument top_k(Builder *b, Call *call)
{
    arg_ignore(call, "sorted");
    Value *x = onnx_input(call, 0);
    int axis = onnx_axis(call, x, -1);
    Size k = arg_given(call, "k") ? arg_size(call, "k") : onnx_element(b, onnx_input(call, 1));
    ir_check(b, size_within(k, size_add_int(x->shape.dims[axis], 1)), CHECK_ASSERTION,
             "k is %s, but there are %s elements", size_text(k), size_text(x->shape.dims[axis]));
    Value *order = ir_sort(b, x, axis, arg_int_or(call, "largest", 1));
    order = ir_slice(b, order, axis, ir_size(b, 0), k, 1);
    return OUTPUTS(call, take_along(b, x, axis, order), order);
}

static Value *collect(Builder *b, ElementOp op, Value *items, Value *groups, Size count,
                      Scalar none)
{
    Map map = {.rank = 1, .index = {size_index(1, count)}};
    return ir_scatter(b, ir_fill(b, DTYPE_I64, shape_of(1, &count), none), items, &map, op, 1,
                      &groups, &count);
}

static Argument unique(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    x = arg_given(call, "axis") ? x : onnx_merge_axes(b, x, 0, x->shape.rank);
    int axis = onnx_axis(call, x, 0);
    Argument found =
        CALL_OPERATOR(call, "aten.unique_dim", TENSOR("self", x), INTEGER(b, "dim", axis),
                      INTEGER(b, "return_inverse", 1), INTEGER(b, "return_counts", 1));
    Value *groups = found.items[1].value, *counts = found.items[2].value;
    Size count = last_size(counts);
    Value *firsts = collect(b, ELEMENT_MIN, count_up(b, last_size(groups)), groups, count,
                            scalar_highest(DTYPE_I64));
    if (!arg_int_or(call, "sorted", 1)) {
        Value *order = ir_sort(b, firsts, 0, false);
        groups = take_rows(
            b, collect(b, SCATTER_REPLACE, count_up(b, count), order, count, (Scalar){0}), groups);
        firsts = take_rows(b, firsts, order);
        counts = take_rows(b, counts, order);
    }
    return OUTPUTS(call, onnx_select(b, x, axis, firsts), firsts, groups, counts);
}

static Value *reverse_sequence(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK);
    int rank = x->shape.rank, time = arg_axis_or(call, "time_axis", rank, 0);
    Value *lengths =
        along_axis(b, onnx_input(call, 1), arg_axis_or(call, "batch_axis", rank, 1), rank);
    Value *step = positions(b, x, time);
    Value *source =
        ir_select(b, ir_lt(b, step, lengths), plus(b, ir_sub(b, lengths, step), -1), step);
    return take_along(b, x, time, onnx_wrap_indices(b, source, x->shape.dims[time]));
}

static const Operator rows[] = {
    ONNX("Gather", gather),
    ONNX("GatherElements", gather_places, .variant = BY_ELEMENT),
    ONNX("GatherND", gather_places, .variant = BY_SLICE),
    ONNX("Scatter", scatter_places, .variant = BY_ELEMENT),
    ONNX("ScatterElements", scatter_places, .variant = BY_ELEMENT),
    ONNX("ScatterND", scatter_places, .variant = BY_SLICE),
    ONNX("TensorScatter", tensor_scatter),
    ONNX("OneHot", one_hot),
    ONNX("NonZero", nonzero),
    ONNX("Compress", compress),
    ONNX_MANY("Unique", unique),
    ONNX_MANY("TopK", top_k),
    ONNX("ReverseSequence", reverse_sequence),
};
OPERATOR_GROUP(onnx_indexing, rows);
