/* Reading elements at indices that come from tensors, and writing them by advanced indexing.
 * Indices are checked in their own shape, before they are broadcast. */
#include "operators/geometry.h"

/* What x[i, j, ...] addresses, for a list of integer tensors, masks and Nones. */
typedef struct {
    Shape shape;
    Map map;
    int count;
    Value *indices[MAX_RANK];
    Size extents[MAX_RANK];
} Selection;

static bool is_mask(const Value *index)
{
    return index->dtype == DTYPE_BOOL || index->dtype == DTYPE_U8;
}

static int axes_covered(const Value *index)
{
    return index && is_mask(index) ? index->shape.rank : 1;
}

/* Gives the mask as bools, in the shape of the axes of x that it covers. */
static Value *fitted_mask(Builder *b, const Value *x, int axis, Value *mask)
{
    Shape covered = shape_of(mask->shape.rank, x->shape.dims + axis);
    for (int k = 0; k < covered.rank; k++)
        ir_require_equal(b, mask->shape.dims[k], covered.dims[k],
                         "the sizes of a mask and of what it indexes");
    Map same = map_identity(&covered);
    return ir_cast(b, ir_map(b, mask, covered, &same), DTYPE_BOOL);
}

static ValueList arg_indices(Call *call, const Value *x)
{
    ValueList indices = arg_optional_tensors(call, "indices");
    int covered = 0;
    for (int i = 0; i < indices.count; i++) {
        covered += axes_covered(indices.items[i]);
        if (!axes_covered(indices.items[i]))
            fail(call->builder->context, "a mask needs at least one dimension");
    }
    if (covered > x->shape.rank)
        fail(call->builder->context, "%d indices are too many for the shape %s", covered,
             shape_text(call->builder->context, &x->shape));
    return indices;
}

/* The indices broadcast together. Their axes replace those that they index if these are adjacent,
 * and otherwise come first. A mask is one index, into its axes flattened. */
static Selection select_by(Call *call, const Value *x, ValueList given)
{
    Builder *b = call->builder;
    Selection selection = {.map = {.rank = x->shape.rank}};
    Shape covered[MAX_RANK];
    int first_axes[MAX_RANK] = {0};
    Shape common = {0};
    uint32_t indexed = 0;
    for (int i = 0, axis = 0; i < given.count; axis += axes_covered(given.items[i++])) {
        Value *index = given.items[i];
        if (!index)
            continue;
        int n = selection.count++;
        first_axes[n] = axis;
        covered[n] = shape_of(axes_covered(index), x->shape.dims + axis);
        indexed |= ((1U << covered[n].rank) - 1) << axis;
        selection.extents[n] = shape_count(b->context, &covered[n]);
        selection.indices[n] = is_mask(index)
                                   ? true_positions(call, fitted_mask(b, x, axis, index))
                                   : checked_indices(b, index, selection.extents[n], true);
        common = ir_broadcast_shapes(b, &common, &selection.indices[n]->shape);
    }

    uint32_t run = indexed >> first_axes[0];
    int place = run & (run + 1) ? 0 : first_axes[0];
    Shape *shape = &selection.shape;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        for (int k = 0; axis == place && k < common.rank; k++)
            shape_append(shape, common.dims[k]);
        if (!(indexed >> axis & 1)) {
            selection.map.index[axis] = size_index(shape->rank, x->shape.dims[axis]);
            shape_append(shape, x->shape.dims[axis]);
        }
    }
    Map to_common = {.rank = common.rank};
    for (int k = 0; k < common.rank; k++)
        to_common.index[k] = size_index(place + k, common.dims[k]);
    for (int n = 0; n < selection.count; n++) {
        Shape flat = shape_of(1, &selection.extents[n]);
        Size slot = size_index(shape->rank + n, selection.extents[n]);
        Map unflatten = map_reshape(b->context, &covered[n], &flat);
        for (int k = 0; k < unflatten.rank; k++)
            selection.map.index[first_axes[n] + k] = size_at(unflatten.index[k], &slot);
        selection.indices[n] =
            ir_map(b, ir_broadcast(b, selection.indices[n], common), *shape, &to_common);
    }
    return selection;
}

static Value *index_tensor(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Selection at = select_by(call, x, arg_indices(call, x));
    return ir_gather(b, x, at.shape, &at.map, at.count, at.indices, at.extents);
}

/* If the only index is a mask and `values` are the same wherever it holds, no positions are needed.
 * Then this gives the mask, ready to broadcast against x, and otherwise NULL. */
static Value *mask_for_select(Builder *b, const Value *x, ValueList indices, const Value *values)
{
    Value *mask = NULL;
    int axis = 0;
    for (int i = 0; i < indices.count; i++) {
        if (!indices.items[i])
            continue;
        if (mask || !is_mask(indices.items[i]))
            return NULL;
        mask = indices.items[i];
        axis = i;
    }
    int trailing = mask ? x->shape.rank - axis - mask->shape.rank : -1;
    if (values->shape.rank > trailing)
        return NULL;
    mask = fitted_mask(b, x, axis, mask);
    for (int k = 0; k < trailing; k++)
        mask = ir_unsqueeze(b, mask, mask->shape.rank);
    return mask;
}

static Value *index_put(Builder *b, Call *call)
{
    Value *target = arg_tensor(call, "self");
    ValueList indices = arg_indices(call, target);
    bool accumulates = arg_bool_or(call, "accumulate", false);
    arg_ignore(call, "unsafe");
    DType dtype = target->dtype;
    Value *x = ir_cast(
        b, target, accumulates && dtype_is_float(dtype) ? promote_types(dtype, DTYPE_F32) : dtype);
    Value *values = argument_as(b, arg(call, "values"), x->dtype);
    while (values->shape.rank && size_is(values->shape.dims[0], 1))
        values = ir_drop_axes(b, values, 1);

    Value *mask = mask_for_select(b, x, indices, values);
    if (mask) {
        values = ir_broadcast(b, values, x->shape);
        return ir_cast(b, ir_select(b, mask, accumulates ? ir_add(b, x, values) : values, x),
                       dtype);
    }
    Selection at = select_by(call, x, indices);
    x = ir_scatter(b, x, ir_broadcast(b, values, at.shape), &at.map,
                   accumulates ? ELEMENT_ADD : SCATTER_REPLACE, at.count, at.indices, at.extents);
    return ir_cast(b, x, dtype);
}

static Value *index_select(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *index = arg_tensor(call, "index");
    require_rank(b, index, 0, 1);
    int axis = arg_axis(call, "dim", x->shape.rank);
    Value *source = at_least_vector(b, x);
    index = checked_indices(b, at_least_vector(b, index), source->shape.dims[axis], false);
    Value *result = gather_along(b, source, axis, index);
    return x->shape.rank ? result : ir_reshape(b, result, x->shape);
}

/* The rows of `table` at checked indices of any shape. */
static Value *look_up(Builder *b, Value *table, Value *indices)
{
    Shape shape = indices->shape;
    Map to_indices = map_identity(&shape);
    Map map = {.rank = table->shape.rank};
    for (int k = 1; k < map.rank; k++) {
        map.index[k] = size_index(shape.rank, table->shape.dims[k]);
        shape_append(&shape, table->shape.dims[k]);
    }
    map.index[0] = size_index(shape.rank, table->shape.dims[0]);
    indices = ir_map(b, indices, shape, &to_indices);
    return ir_gather(b, table, shape, &map, 1, &indices, table->shape.dims);
}

static Value *embedding(Builder *b, Call *call)
{
    Value *table = arg_tensor(call, "weight");
    require_rank(b, table, 2, 2);
    arg_ignore(call, "padding_idx"); /* these three concern gradients */
    arg_ignore(call, "scale_grad_by_freq");
    arg_ignore(call, "sparse");
    return look_up(b, table,
                   checked_indices(b, arg_tensor(call, "indices"), table->shape.dims[0], false));
}

static Value *take(Builder *b, Call *call)
{
    Value *x = flattened(b, arg_tensor(call, "self"));
    return look_up(b, x, checked_indices(b, arg_tensor(call, "index"), x->shape.dims[0], true));
}

static Value *gather_elements(Builder *b, Value *x, int axis, Value *indices)
{
    Map map = along_axis_map(b, x, axis, indices);
    return ir_gather(b, x, indices->shape, &map, 1, &indices, &x->shape.dims[axis]);
}

static Value *gather(Builder *b, Call *call)
{
    Value *x = at_least_vector(b, arg_tensor(call, "self"));
    Value *index = arg_tensor(call, "index");
    int axis = arg_axis(call, "dim", x->shape.rank);
    arg_ignore(call, "sparse_grad");
    if (size_is(shape_count(b->context, &index->shape), 0))
        return ir_fill(b, x->dtype, index->shape, (Scalar){0});
    Value *checked = checked_indices(b, at_least_vector(b, index), x->shape.dims[axis], false);
    return ir_reshape(b, gather_elements(b, x, axis, checked), index->shape);
}

/* Unlike gather, this broadcasts the other axes. */
static Value *take_along_dim(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *indices = arg_tensor(call, "indices");
    bool has_axis = arg_given(call, "dim");
    x = has_axis ? at_least_vector(b, x) : flattened(b, x);
    indices = has_axis ? at_least_vector(b, indices) : flattened(b, indices);
    int axis = arg_axis_or(call, "dim", x->shape.rank, 0);
    require_rank(b, indices, x->shape.rank, x->shape.rank);
    indices = checked_indices(b, indices, x->shape.dims[axis], true);
    Shape shape = x->shape;
    shape.dims[axis] = indices->shape.dims[axis];
    shape = ir_broadcast_shapes(b, &shape, &indices->shape);
    indices = ir_broadcast(b, indices, shape);
    shape.dims[axis] = x->shape.dims[axis];
    return gather_elements(b, ir_broadcast(b, x, shape), axis, indices);
}

static Value *one_hot(Builder *b, Call *call)
{
    Value *x = ir_cast(b, arg_tensor(call, "self"), DTYPE_I64);
    Size classes = arg_size_or(call, "num_classes", ir_size(b, -1));
    if (size_is(classes, -1)) {
        Value *largest = ir_reduce(b, ELEMENT_MAX, flattened(b, x), 1);
        classes = ir_read(b, ir_binary_number(b, ELEMENT_ADD, largest, 1), (Range){1, INT64_MAX});
        call_observe(call, classes);
    }
    classes = checked_extent(b, classes);
    x = ir_unsqueeze(b, checked_indices(b, x, classes, false), x->shape.rank);
    Value *labels = ir_iota(b, shape_of(1, &classes), size_index(0, classes));
    return ir_cast(b, ir_binary(b, ELEMENT_EQ, x, labels), DTYPE_I64);
}

static const Operator indexing[] = {
    {"aten.index", index_tensor, MOVES},
    {"aten._unsafe_index", index_tensor, MOVES},
    {"aten.index_put", index_put, .format = FORMAT_PRESERVE, MOVES},
    {"aten._unsafe_index_put", index_put, .format = FORMAT_PRESERVE, MOVES},
    {"aten._index_put_impl", index_put, .format = FORMAT_PRESERVE, MOVES},
    {"aten.index_select", index_select, MOVES},
    {"aten.embedding", embedding, MOVES},
    {"aten.take", take, MOVES},
    {"aten.gather", gather, MOVES},
    {"aten.take_along_dim", take_along_dim, MOVES},
    {"aten.one_hot", .tensor = one_hot},
};
OPERATOR_GROUP(indexing, indexing);
