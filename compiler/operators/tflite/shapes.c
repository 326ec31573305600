/* Operators that give elements another shape or order, join them, or make them from a shape. */
#include "operators/tflite/tflite.h"

#include <inttypes.h>

static bool is_fixed(const Shape *declared)
{
    for (int axis = 0; axis < declared->rank; axis++)
        if (size_is(declared->dims[axis], -1))
            return false;
    return true;
}

/* The file's shape of the output holds if it can, as in TensorFlow Lite Micro. Otherwise the new
 * shape is an input or an option. */
static Value *reshape(Builder *b, Layer *l)
{
    Value *x = layer_input(l, 0).value, *given = layer_optional(l, 1).value;
    bool has_option = arg_given(l->call, "new_shape");
    Shape shape = arg_sizes(l->call, "new_shape");
    Shape declared = layer_declared_shape(l);
    if (declared.rank && is_fixed(&declared) &&
        shape_count(b->context, &declared) == shape_count(b->context, &x->shape)) {
        shape = declared;
    } else if (given && given->shape.rank == 1 && dtype_is_integer(given->dtype)) {
        SizeList sizes = layer_sizes(l, 1);
        shape.rank = 0;
        for (int i = 0; i < sizes.count; i++)
            shape_append(&shape, sizes.items[i]);
    } else if (!has_option || (shape.rank == 1 && size_is(shape.dims[0], 0))) {
        shape = declared;
    }
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (open < 0 && size_is(shape.dims[axis], -1))
            open = axis;
        shape.dims[axis] = open == axis ? ir_size(b, 1) : checked_extent(b, shape.dims[axis]);
    }
    if (open >= 0)
        shape.dims[open] = size_div(shape_count(b->context, &x->shape),
                                    size_max_int(shape_count(b->context, &shape), 1));
    return ir_reshape(b, x, shape);
}

static Value *squeeze(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    Shape listed = arg_sizes(l->call, "squeeze_dims");
    uint32_t axes = 0;
    for (int i = 0; i < listed.rank && rank_of(x); i++) {
        int axis = wrap_axis(b, layer_known(l, listed.dims[i], "an axis"), rank_of(x));
        ir_require_equal(b, dim(x, axis), ir_size(b, 1), "the size of a squeezed axis and 1");
        axes |= axis_bit(axis);
    }
    for (int axis = 0; axis < rank_of(x) && !listed.rank; axis++)
        axes |= size_is(dim(x, axis), 1) ? axis_bit(axis) : 0;
    return ir_drop_axes(b, x.value, axes);
}

static Value *expand_dims(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    return ir_unsqueeze(b, x.value, layer_axis(l, 1, rank_of(x) + 1));
}

static Value *transpose(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    SizeList order = layer_sizes_of_count(l, 1, rank_of(x));
    int axes[MAX_RANK] = {0};
    uint32_t seen = 0;
    for (int i = 0; i < order.count; i++) {
        axes[i] = wrap_axis(b, layer_known(l, order.items[i], "an axis"), order.count);
        seen |= axis_bit(axes[i]);
    }
    if (seen != axes_between(0, order.count))
        fail(b->context, "its permutation has an axis twice");
    return ir_permute(b, x.value, axes);
}

static Value *reverse(Builder *b, Layer *l)
{
    Value *x = layer_input_of_rank(l, 0, 1, MAX_RANK).value;
    SizeList axes = layer_sizes(l, 1);
    for (int i = 0; i < axes.count; i++) {
        int axis = wrap_axis(b, layer_known(l, axes.items[i], "an axis"), x->shape.rank);
        x = ir_slice(b, x, axis, size_add_int(x->shape.dims[axis], -1), x->shape.dims[axis], -1);
    }
    return x;
}

/* Only old uint8 models join tensors of different scales. Others are copied as they are stored. */
static Value *join(Builder *b, Layer *l)
{
    bool stacks = l->variant;
    Tensor y = l->outputs[0];
    int rank = rank_of(layer_input_of_rank(l, 0, !stacks, MAX_RANK));
    int axis = arg_axis_or(l->call, "axis", rank + stacks, 0);
    Value **parts = NEW_ARRAY(b->context, Value *, l->input_count);
    for (int i = 0; i < l->input_count; i++) {
        Tensor x = layer_input_of_rank(l, i, rank, rank);
        if (dtype_bytes(x.dtype) == 1 && (x.scale != y.scale || x.zero != y.zero) &&
            layer_is_quantized(l, x, y))
            x.value = ir_lookup(
                b, x.value, steps_as(b, over(b, dequantized(b, table_domain(b, x)), y.scale), y));
        parts[i] = stacks ? ir_unsqueeze(b, x.value, axis) : x.value;
    }
    if (arg_int_or(l->call, "activation", ACTIVATION_NONE) != ACTIVATION_NONE)
        fail(b->context, "a fused activation is not supported");
    return ir_concat(b, l->input_count, parts, axis);
}

static Value *space_to_depth(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 4, 4);
    Size block = ir_size(b, layer_positive(l, "block_size", 0));
    Size rows = size_div(dim(x, 1), block), columns = size_div(dim(x, 2), block);
    Value *y = ir_reshape(b, x.value,
                          shape_of(6, (Size[]){dim(x, 0), rows, block, columns, block, dim(x, 3)}));
    Size depth = size_mul(size_mul(block, block), dim(x, 3));
    return ir_reshape(b, ir_move_axis(b, y, 2, 3),
                      shape_of(4, (Size[]){dim(x, 0), rows, columns, depth}));
}

static Value *depth_to_space(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 4, 4);
    Size block = ir_size(b, layer_positive(l, "block_size", 0));
    Size depth = size_div(dim(x, 3), size_mul(block, block));
    Value *y = ir_reshape(
        b, x.value, shape_of(6, (Size[]){dim(x, 0), dim(x, 1), dim(x, 2), block, block, depth}));
    Size dims[] = {dim(x, 0), size_mul(dim(x, 1), block), size_mul(dim(x, 2), block), depth};
    return ir_reshape(b, ir_move_axis(b, y, 2, 3), shape_of(4, dims));
}

/* The place within a block is the more significant part of the batch. Padding is the zero point,
 * where TensorFlow Lite Micro reads memory that it never set. */
static Value *move_blocks(Builder *b, Layer *l)
{
    bool to_batch = l->variant;
    Tensor x = layer_input_of_rank(l, 0, 2, MAX_RANK);
    SizeList blocks = layer_sizes(l, 1), edges = layer_sizes_of_count(l, 2, 2 * blocks.count);
    layer_input_of_rank(l, 0, blocks.count + 1, MAX_RANK);
    Shape shape = x.value->shape;
    Size places = ir_size(b, 1);

    for (int i = 0; i < blocks.count; i++) {
        Size block = blocks.items[i], *sides = edges.items + 2 * i;
        if (layer_known(l, block, "the size of a block") < 1)
            fail(b->context, "the size of a block must be at least 1");
        Size both = size_add(checked_extent(b, sides[0]), checked_extent(b, sides[1]));
        Size padded = size_add(dim(x, 1 + i), both);
        if (to_batch)
            ir_require_equal(b, size_mod(padded, block), ir_size(b, 0),
                             "what the blocks leave over and 0");
        shape.dims[1 + i] = to_batch
                                ? size_div(padded, block)
                                : checked_extent(b, size_sub(size_mul(dim(x, 1 + i), block), both));
        places = size_mul(places, block);
    }
    Size batch = shape.dims[0] = to_batch ? dim(x, 0) : size_div(dim(x, 0), places);
    if (to_batch)
        shape.dims[0] = size_mul(batch, places);
    else
        ir_require_equal(b, size_mul(batch, places), dim(x, 0),
                         "the batch and a multiple of the blocks");

    Map map = map_identity(&shape);
    Size place = to_batch ? size_div(map.index[0], size_max_int(batch, 1)) : ir_size(b, 0);
    for (int i = 0; i < blocks.count; i++) {
        Size block = blocks.items[i], before = edges.items[2 * i], *index = &map.index[1 + i];
        if (to_batch) {
            places = size_div(places, block);
            *index = size_sub(
                size_add(size_mul(*index, block), size_mod(size_div(place, places), block)),
                before);
            map_require(&map, size_within(*index, dim(x, 1 + i)));
        } else {
            place = size_add(size_mul(place, block), size_mod(size_add(*index, before), block));
            *index = size_div(size_add(*index, before), block);
        }
    }
    map.index[0] = to_batch ? size_mod(map.index[0], size_max_int(batch, 1))
                            : size_add(size_mul(place, batch), map.index[0]);
    return ir_map_or(b, x.value, shape, &map, ir_integer(b, x.dtype, x.zero));
}

enum { CONSTANT, MIRROR };

static Value *pad(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    SizeList edges = layer_sizes_of_count(l, 1, 2 * rank_of(x));
    int repeats = arg_int_or(l->call, "symmetric", 0) != 0; /* the element at the edge */
    Shape shape = x.value->shape;
    Map map = {.rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        Size before = checked_extent(b, edges.items[2 * axis]), length = dim(x, axis);
        Size after = checked_extent(b, edges.items[2 * axis + 1]);
        shape.dims[axis] = size_add(length, size_add(before, after));
        Size index = size_sub(size_index(axis, shape.dims[axis]), before);
        if (l->variant == MIRROR && shape.dims[axis] != length) {
            ir_check(b, size_less(size_max(before, after), size_add_int(length, repeats)),
                     CHECK_ASSERTION, "a length of %s is too short to mirror", size_text(length));
            index = size_max(index, size_add_int(size_mul_int(index, -1), -repeats));
            index = size_min(index,
                             size_sub(size_add_int(size_mul_int(length, 2), repeats - 2), index));
        } else {
            map_require(&map, size_within(index, length));
        }
        map.index[axis] = index;
    }
    Value *outside = layer_optional(l, 2).value;
    if (outside && outside->dtype != x.dtype)
        fail(b->context, "it cannot pad %s with %s", dtype_user_name(x.dtype),
             dtype_user_name(outside->dtype));
    outside =
        outside ? ir_reshape(b, outside, (Shape){0}) : ir_integer(b, x.dtype, l->outputs[0].zero);
    return ir_map_or(b, x.value, shape, &map, outside);
}

static Value *tile(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    SizeList times = layer_sizes_of_count(l, 1, rank_of(x));
    Shape shape = x.value->shape;
    Map map = {.rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = size_mul(dim(x, axis), checked_extent(b, times.items[axis]));
        map.index[axis] =
            size_mod(size_index(axis, shape.dims[axis]), size_max_int(dim(x, axis), 1));
    }
    return ir_map(b, x.value, shape, &map);
}

static Value *broadcast_to(Builder *b, Layer *l)
{
    Shape shape = layer_shape(l, 1);
    return ir_broadcast(b, layer_input_of_rank(l, 0, 0, shape.rank).value, shape);
}

static Value *fill(Builder *b, Layer *l)
{
    return ir_broadcast(b, ir_reshape(b, layer_input(l, 1).value, (Shape){0}), layer_shape(l, 0));
}

/* Zeros as they are stored, whatever the zero point. */
static Value *zeros_like(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    return ir_broadcast(b, number_like(b, x.value, 0), x.value->shape);
}

static Value *sizes_as_tensor(Builder *b, const Shape *shape, DType dtype)
{
    Size count = ir_size(b, shape->rank), formula = ir_size(b, 0);
    for (int axis = 0; axis < shape->rank; axis++) {
        Size is_here = size_equal(size_index(0, count), ir_size(b, axis));
        formula = size_add(formula, size_mul(is_here, shape->dims[axis]));
    }
    return ir_cast(b, ir_iota(b, shape_of(1, &count), formula), dtype);
}

static Value *shape_of_input(Builder *b, Layer *l)
{
    return sizes_as_tensor(b, &layer_input(l, 0).value->shape, l->outputs[0].dtype);
}

static Value *rank_of_input(Builder *b, Layer *l)
{
    return ir_integer(b, l->outputs[0].dtype, rank_of(layer_input(l, 0)));
}

static Value *broadcast_shapes(Builder *b, Layer *l)
{
    Shape x = layer_shape(l, 0), y = layer_shape(l, 1), both = ir_broadcast_shapes(b, &x, &y);
    return sizes_as_tensor(b, &both, l->outputs[0].dtype);
}

static Value *range(Builder *b, Layer *l)
{
    Size start = layer_size(l, 0), distance = size_sub(layer_size(l, 1), start);
    int64_t step = layer_known(l, layer_size(l, 2), "its step");
    if (!step || step < -INT32_MAX || step > INT32_MAX)
        fail(b->context, "its step cannot be %" PRId64, step);
    Size count =
        size_max_int(size_div_up_int(size_mul_int(distance, step < 0 ? -1 : 1), imaxabs(step)), 0);
    Size element = size_add(start, size_mul_int(size_index(0, count), step));
    return ir_cast(b, ir_iota(b, shape_of(1, &count), element), l->outputs[0].dtype);
}

static const Operator rows[] = {
    TFLITE("RESHAPE", reshape, 0),
    TFLITE("SQUEEZE", squeeze, 0),
    TFLITE("EXPAND_DIMS", expand_dims, 0),
    TFLITE("TRANSPOSE", transpose, 0),
    TFLITE("REVERSE_V2", reverse, 0),
    TFLITE("CONCATENATION", join, false),
    TFLITE("PACK", join, true),
    TFLITE("SPACE_TO_DEPTH", space_to_depth, 0),
    TFLITE("DEPTH_TO_SPACE", depth_to_space, 0),
    TFLITE("SPACE_TO_BATCH_ND", move_blocks, true),
    TFLITE("BATCH_TO_SPACE_ND", move_blocks, false),
    TFLITE("PAD", pad, CONSTANT),
    TFLITE("PADV2", pad, CONSTANT),
    TFLITE("MIRROR_PAD", pad, MIRROR),
    TFLITE("TILE", tile, 0),
    TFLITE("BROADCAST_TO", broadcast_to, 0),
    TFLITE("FILL", fill, 0),
    TFLITE("ZEROS_LIKE", zeros_like, 0),
    TFLITE("SHAPE", shape_of_input, 0),
    TFLITE("RANK", rank_of_input, 0),
    TFLITE("BROADCAST_ARGS", broadcast_shapes, 0),
    TFLITE("RANGE", range, 0),
};
OPERATOR_GROUP(tflite_shapes, rows);
