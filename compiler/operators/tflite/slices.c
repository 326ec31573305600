/* Operators that take or replace some of a tensor's elements. */
#include "operators/tflite/tflite.h"

#include <inttypes.h>

static Value *slice(Builder *b, Layer *l)
{
    Value *x = layer_input(l, 0).value;
    SizeList starts = layer_sizes_of_count(l, 1, x->shape.rank);
    SizeList lengths = layer_sizes_of_count(l, 2, x->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size start = checked_extent(b, starts.items[axis]), extent = x->shape.dims[axis];
        Size rest = size_sub(extent, start), length = lengths.items[axis];
        length = checked_extent(b, size_select(size_nonnegative(length), length, rest));
        ir_check(b, size_less_equal(length, rest), CHECK_INDEX,
                 "%s elements from %s on are out of range for a size of %s", size_text(length),
                 size_text(start), size_text(extent));
        x = ir_slice(b, x, axis, start, size_min(length, extent), 1);
    }
    return x;
}

/* As in Python. Going down, the place before the first element is -1. */
static Size slice_bound(Size index, Size extent, int64_t step)
{
    index = size_add(index, size_mul(size_not(size_nonnegative(index)), extent));
    return size_min(size_max_int(index, -(step < 0)), size_add_int(extent, -(step < 0)));
}

typedef struct {
    SizeList starts, ends, steps;
    int64_t open_starts, open_ends; /* bit masks */
    bool counts_from_start;
} Slices;

static Value *slice_axis(const Layer *l, const Slices *s, int i, Value *x, int axis)
{
    Builder *b = l->builder;
    int64_t step = layer_known(l, s->steps.items[i], "a stride");
    if (!step || step < -INT32_MAX || step > INT32_MAX)
        fail(b->context, "a stride cannot be %" PRId64, step);
    Size extent = x->shape.dims[axis];
    Size low = ir_size(b, -(step < 0)), high = size_add_int(extent, -(step < 0));
    Size start = s->open_starts >> i & 1 ? (step < 0 ? high : low)
                                         : slice_bound(s->starts.items[i], extent, step);
    Size end = s->counts_from_start ? size_add(start, s->ends.items[i]) : s->ends.items[i];
    end = s->open_ends >> i & 1 ? (step < 0 ? low : high) : slice_bound(end, extent, step);
    Size distance = step < 0 ? size_sub(start, end) : size_sub(end, start);
    return ir_slice(b, x, axis, start, size_max_int(size_div_up_int(distance, imaxabs(step)), 0),
                    step);
}

static Value *strided_slice(Builder *b, Layer *l)
{
    Value *x = layer_input(l, 0).value;
    Slices s = {.starts = layer_sizes(l, 1),
                .open_starts = arg_int_or(l->call, "begin_mask", 0),
                .open_ends = arg_int_or(l->call, "end_mask", 0),
                .counts_from_start = arg_int_or(l->call, "offset", 0)};
    int count = s.starts.count;
    if (count > MAX_RANK)
        fail(b->context, "it has %d indices, and Ingot's limit is %d", count, MAX_RANK);
    s.ends = layer_sizes_of_count(l, 2, count);
    s.steps = layer_sizes_of_count(l, 3, count);
    uint32_t ellipsis = (uint32_t)arg_int_or(l->call, "ellipsis_mask", 0);
    uint32_t added = (uint32_t)arg_int_or(l->call, "new_axis_mask", 0) & ~ellipsis;
    uint32_t dropped = (uint32_t)arg_int_or(l->call, "shrink_axis_mask", 0);
    for (int i = 0, axis = 0; i < count; i++) {
        if (ellipsis >> i & 1) {
            int later = __builtin_popcount(axes_between(i + 1, count) & ~added);
            axis = (int)max_int(axis, x->shape.rank - later);
        } else if (added >> i & 1) {
            x = ir_unsqueeze(b, x, axis++);
        } else if (axis == x->shape.rank) {
            fail(b->context, "it has more indices than its input has axes");
        } else if (dropped >> i & 1) {
            Size index = s.open_starts >> i & 1 ? ir_size(b, 0) : s.starts.items[i];
            x = element_at(b, x, axis, checked_index(b, index, x->shape.dims[axis]));
        } else {
            x = slice_axis(l, &s, i, x, axis++);
        }
    }
    return x;
}

static Value *split_evenly(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 1, 1, MAX_RANK);
    int axis = layer_axis(l, 0, rank_of(x));
    Size length = size_div_int(dim(x, axis), l->output_count);
    ir_require_equal(b, size_mul_int(length, l->output_count), dim(x, axis),
                     "the parts and the whole");
    for (int i = 0; i < l->output_count; i++)
        l->outputs[i].value = ir_slice(b, x.value, axis, size_mul_int(length, i), length, 1);
    return NULL;
}

/* One length may be -1, for the rest. */
static Value *split(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK);
    SizeList lengths = layer_sizes_of_count(l, 1, l->output_count);
    int axis = layer_axis(l, 2, rank_of(x));
    Size rest = dim(x, axis), start = ir_size(b, 0);
    for (int i = 0; i < lengths.count; i++)
        rest = size_is(lengths.items[i], -1) ? rest : size_sub(rest, lengths.items[i]);
    for (int i = 0; i < lengths.count; i++) {
        Size length = checked_extent(b, size_is(lengths.items[i], -1) ? rest : lengths.items[i]);
        l->outputs[i].value = ir_slice(b, x.value, axis, start, length, 1);
        start = size_add(start, length);
    }
    ir_require_equal(b, start, dim(x, axis), "the parts and the whole");
    return NULL;
}

static Value *unpack(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK);
    int axis = arg_axis_or(l->call, "axis", rank_of(x), 0);
    ir_require_equal(b, dim(x, axis), ir_size(b, l->output_count),
                     "the axis and the number of outputs");
    for (int i = 0; i < l->output_count; i++)
        l->outputs[i].value = element_at(b, x.value, axis, ir_size(b, i));
    return NULL;
}

/* The axis gives way to those of the indices, after the `shared` that both begin with. */
static Value *gathered(Builder *b, Value *x, int axis, Value *indices, int shared)
{
    Size extent = x->shape.dims[axis];
    Shape shape = shape_of(axis, x->shape.dims);
    Map map = map_identity(&shape), spread = {.rank = indices->shape.rank};
    for (int i = 0; i < spread.rank; i++) {
        if (i < shared)
            ir_require_equal(b, x->shape.dims[i], indices->shape.dims[i], "the sizes of the batch");
        else
            shape_append(&shape, indices->shape.dims[i]);
        int slot = i < shared ? i : shape.rank - 1;
        spread.index[i] = size_index(slot, shape.dims[slot]);
    }
    map.rank = x->shape.rank;
    for (int i = axis + 1; i < map.rank; i++) {
        map.index[i] = size_index(shape.rank, x->shape.dims[i]);
        shape_append(&shape, x->shape.dims[i]);
    }
    map.index[axis] = size_index(shape.rank, extent);
    indices = ir_map(b, checked_indices(b, indices, extent, false), shape, &spread);
    return ir_gather(b, x, shape, &map, 1, &indices, &extent);
}

/* A table of float16 is widened only where it is read. */
static Value *gathered_narrow(Builder *b, Value *x, int axis, Value *indices, int shared)
{
    Value *stored = value_is_element(x, ELEMENT_CAST) ? x->node->operands[0] : x;
    return ir_cast(b, gathered(b, value_array(stored) ? stored : x, axis, indices, shared),
                   x->dtype);
}

static Value *gather(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK), indices = layer_input(l, 1);
    int axis = arg_axis_or(l->call, "axis", rank_of(x), 0);
    int64_t shared = arg_int_or(l->call, "batch_dims", 0);
    shared += shared < 0 ? rank_of(indices) : 0;
    if (shared < 0 || shared > axis || shared > rank_of(indices))
        fail(b->context, "`batch_dims` does not fit its axis and its indices");
    return gathered_narrow(b, x.value, axis, indices.value, (int)shared);
}

static Value *look_up_rows(Builder *b, Layer *l)
{
    Value *indices = layer_input_of_rank(l, 0, 1, 1).value;
    Tensor table = layer_input_of_rank(l, 1, 1, MAX_RANK), rows = table;
    rows.value = gathered_narrow(b, table.value, 0, indices, 0);
    if (table.dtype == l->outputs[0].dtype)
        return rows.value;
    if (!table.scales || table.axis)
        return dequantized(b, rows);
    ir_require_equal(b, dim(table, 0), ir_size(b, table.scales->dims[0]),
                     "the numbers of rows and of scales");
    Value *scales = gathered(b, ir_array(b, *table.scales), 0, indices, 0);
    return ir_mul(b, ir_cast(b, rows.value, DTYPE_F32), along_axis(b, scales, 0, rank_of(rows)));
}

/* The last axis of the indices holds a place on each of x's first axes. */
static Value *gather_points(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), points = layer_input_of_rank(l, 1, 1, MAX_RANK);
    int64_t count = layer_known(l, dim(points, -1), "the length of an index");
    if (count < 0 || count > rank_of(x))
        fail(b->context, "it has more indices than its input has axes");
    int last = rank_of(points) - 1;
    Shape shape = shape_of(last, points.value->shape.dims);
    Map spread = map_identity(&shape), map = {.rank = rank_of(x)};
    for (int axis = (int)count; axis < map.rank; axis++) {
        Size length = x.value->shape.dims[axis];
        map.index[axis] = size_index(shape.rank, length);
        shape_append(&shape, length);
    }
    Value *indices[MAX_RANK];
    for (int axis = 0; axis < count; axis++) {
        Value *places = element_at(b, points.value, last, ir_size(b, axis));
        indices[axis] = ir_map(b, checked_indices(b, places, dim(x, axis), false), shape, &spread);
        map.index[axis] = size_index(shape.rank + axis, dim(x, axis));
    }
    return ir_gather(b, x.value, shape, &map, (int)count, indices, x.value->shape.dims);
}

/* A start is moved as far as the update needs to fit. */
static Value *update_slice(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), update = layer_input_of_rank(l, 1, rank_of(x), rank_of(x));
    SizeList starts = layer_sizes_of_count(l, 2, rank_of(x));
    Map map = map_identity(&update.value->shape);
    for (int axis = 0; axis < map.rank; axis++) {
        Size room = checked_extent(b, size_sub(dim(x, axis), dim(update, axis)));
        map.index[axis] =
            size_add(map.index[axis], size_min(size_max_int(starts.items[axis], 0), room));
    }
    return ir_scatter(b, x.value, update.value, &map, SCATTER_REPLACE, 0, NULL, NULL);
}

static Value *one_hot(Builder *b, Layer *l)
{
    Tensor indices = layer_input(l, 0);
    int rank = rank_of(indices) + 1, axis = arg_axis_or(l->call, "axis", rank, 0);
    Value *classes = along_axis(b, count_up(b, checked_extent(b, layer_size(l, 1))), axis, rank);
    Value *is_hot =
        ir_eq(b, ir_unsqueeze(b, indices.value, axis), ir_cast(b, classes, indices.dtype));
    return ir_select(b, is_hot, layer_input(l, 2).value, layer_input(l, 3).value);
}

static const Operator rows[] = {
    TFLITE("SLICE", slice, 0),
    TFLITE("STRIDED_SLICE", strided_slice, 0),
    TFLITE("SPLIT", split_evenly, 0),
    TFLITE("SPLIT_V", split, 0),
    TFLITE("UNPACK", unpack, 0),
    TFLITE("GATHER", gather, 0),
    TFLITE("GATHER_ND", gather_points, 0),
    TFLITE("EMBEDDING_LOOKUP", look_up_rows, 0),
    TFLITE("DYNAMIC_UPDATE_SLICE", update_slice, 0),
    TFLITE("ONE_HOT", one_hot, 0),
};
OPERATOR_GROUP(tflite_slices, rows);
