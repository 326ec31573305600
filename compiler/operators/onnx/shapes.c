/* ONNX's operators that only move elements, by an index map that does not depend on data. */
#include "operators/onnx/onnx.h"

static Value *reshape(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    SizeList wanted = onnx_integers(call, 1, "shape");
    bool zero_copies = !arg_int_or(call, "allowzero", 0);
    Shape shape = {0};
    int inferred = -1;
    for (int i = 0; i < wanted.count; i++) {
        Size size = wanted.items[i];
        if (inferred < 0 && ir_decide(b, size_equal(size, ir_size(b, -1)), false, "is a size -1")) {
            inferred = i;
            size = ir_size(b, 1);
        } else if (zero_copies && i < x->shape.rank && size != x->shape.dims[i]) {
            /* A computed size that comes out as 0 would ask for a copy, but can pass as itself. */
            Size differs = size_not(size_equal(x->shape.dims[i], ir_size(b, 0)));
            Size copies = size_and(size_equal(size, ir_size(b, 0)), differs);
            if (size_is(size, 0) || ir_decide(b, copies, false, "is a size 0"))
                size = x->shape.dims[i];
        }
        ir_check(b, size_nonnegative(size), CHECK_ASSERTION, "`shape` holds a negative size");
        shape_append(&shape, size_max_int(size, 0));
    }
    if (inferred >= 0) {
        Size rest = shape_count(b->context, &shape);
        ir_check(b, size_less(ir_size(b, 0), rest), CHECK_ASSERTION,
                 "a size of -1 means nothing beside one of 0");
        shape.dims[inferred] = size_div(shape_count(b->context, &x->shape), rest);
    }
    return ir_reshape(b, x, shape);
}

static Value *flatten(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    int rank = x->shape.rank;
    int axis = arg_int_or(call, "axis", 1) == rank ? rank : onnx_axis(call, x, 1);
    return onnx_merge_axes(b, onnx_merge_axes(b, x, axis, rank), 0, axis);
}

static Value *squeeze(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    uint32_t named = onnx_axis_mask(call, 1, "axes", x->shape.rank), axes = named;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size one = ir_size(b, 1), size = x->shape.dims[axis];
        if (named & axis_bit(axis))
            ir_require_equal(b, size, one, "the size of a squeezed axis and 1");
        else if (!named && ir_decide(b, size_equal(size, one), false, "is a squeezed size 1"))
            axes |= axis_bit(axis);
    }
    return ir_drop_axes(b, x, axes);
}

static Value *unsqueeze(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    int rank = x->shape.rank + onnx_integers(call, 1, "axes").count;
    if (rank > MAX_RANK)
        fail(b->context, "its result has rank %d, and Ingot's limit is %d", rank, MAX_RANK);
    uint32_t axes = onnx_axis_mask(call, 1, "axes", rank);
    for (int axis = 0; axis < rank; axis++)
        if (axes & axis_bit(axis))
            x = ir_unsqueeze(b, x, axis);
    return x;
}

static Value *transpose(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    int rank = x->shape.rank, axes[MAX_RANK];
    for (int i = 0; i < rank; i++)
        axes[i] = rank - 1 - i;
    if (arg_given(call, "perm") && onnx_axes(call, NO_INPUT, "perm", rank, axes) != rank)
        fail(b->context, "`perm` must name each of %d axes", rank);
    return ir_permute(b, x, axes);
}

static Value *expand(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Shape wanted = onnx_shape(call, 1, "shape");
    return ir_broadcast(b, x, ir_broadcast_shapes(b, &x->shape, &wanted));
}

static Value *tile(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Shape shape = onnx_shape(call, 1, "repeats");
    if (shape.rank != x->shape.rank)
        fail(b->context, "`repeats` has %d items for %d axes", shape.rank, x->shape.rank);
    Map map = {.rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = size_mul(shape.dims[axis], x->shape.dims[axis]);
        map.index[axis] = size_mod(size_index(axis, shape.dims[axis]), x->shape.dims[axis]);
    }
    return ir_map(b, x, shape, &map);
}

static Value *concat(Builder *b, Call *call)
{
    ValueList parts = onnx_inputs(call);
    return ir_concat(b, parts.count, parts.items, onnx_axis(call, parts.items[0], 0));
}

ValueList onnx_split(Builder *b, Value *x, int axis, SizeList lengths)
{
    ValueList parts = {0};
    Size whole = x->shape.dims[axis], start = ir_size(b, 0);
    for (int i = 0; i < lengths.count; i++) {
        Size length = lengths.items[i];
        ir_check(b, size_within(length, size_add_int(size_sub(whole, start), 1)),
                 CHECK_SIZE_MISMATCH, "a part of %s does not fit in an axis of %s",
                 size_text(length), size_text(whole));
        PUSH(b->context, parts, ir_slice(b, x, axis, start, length, 1));
        start = size_add(start, length);
    }
    ir_require_equal(b, start, whole, "the sum of the parts and the whole");
    return parts;
}

static Argument split(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    int axis = onnx_axis(call, x, 0), count = onnx_output_count(call);
    SizeList lengths = onnx_integers(call, 1, "split");
    if (arg_int_or(call, "num_outputs", count) != count || !count ||
        (lengths.count && lengths.count != count))
        fail(b->context, "the number of parts is not that of its %d outputs", count);
    for (Size left = x->shape.dims[axis]; lengths.count < count;) {
        Size length = size_min(size_div_up_int(x->shape.dims[axis], count), left);
        PUSH(b->context, lengths, length);
        left = size_sub(left, length);
    }
    return onnx_outputs(call, count, onnx_split(b, x, axis, lengths).items);
}

/* Wraps a position and holds it within [low, length + reach]. Exporters write "to the end" as the
 * largest integer, with which sizes could not do arithmetic. */
static Size slice_position(Size position, Size length, int low, int reach)
{
    Size high = size_add_int(length, reach);
    if (size_is_constant(position) && position->value >= INT32_MAX)
        return high;
    if (size_is_constant(position) && position->value <= -INT32_MAX)
        return size_min_int(high, low);
    Size wrapped = size_select(size_nonnegative(position), position, size_add(position, length));
    return size_min(size_max_int(wrapped, low), high);
}

/* The axes that a call names, or else the first `count`. */
static void read_axes(Call *call, int position, const Value *x, int count, int *axes)
{
    for (int i = 0; i < x->shape.rank; i++)
        axes[i] = i;
    int named = onnx_axes(call, position, "axes", x->shape.rank, axes);
    if (named ? named != count : count > x->shape.rank)
        fail(call->builder->context, "it is given %d amounts, but another number of axes", count);
}

/* A bound that was itself sliced out at run time has a length that is not proved to be 1. */
static SizeList slice_bounds(Builder *b, Call *call, int position, const char *name)
{
    Value *given = onnx_input_or_null(call, position), *axes = onnx_input_or_null(call, 3);
    if (!given || shape_is_static(&given->shape))
        return onnx_integers(call, position, name);
    return onnx_elements(b, ir_reshape(b, given, axes ? axes->shape : (Shape){0}));
}

static Value *slice(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    SizeList starts = slice_bounds(b, call, 1, "starts"), ends = slice_bounds(b, call, 2, "ends");
    SizeList steps = onnx_integers(call, 4, "steps");
    int axes[MAX_RANK];
    read_axes(call, 3, x, starts.count, axes);
    if (ends.count != starts.count || (steps.count && steps.count != starts.count))
        fail(b->context, "`starts`, `ends` and `steps` differ in length");
    for (int i = 0; i < starts.count; i++) {
        int64_t step = steps.count ? onnx_known(b, steps.items[i], "steps") : 1;
        if (!step)
            fail(b->context, "a step is zero");
        step = max_int(min_int(step, INT32_MAX), -INT32_MAX);
        int back = step < 0 ? -1 : 0;
        Size start = slice_position(starts.items[i], x->shape.dims[axes[i]], 0, back);
        Size end = slice_position(ends.items[i], x->shape.dims[axes[i]], back, back);
        Size count = size_mul_int(size_div_int(size_sub(start, end), step), -1);
        x = ir_slice(b, x, axes[i], start, size_max_int(count, 0), step);
    }
    return x;
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

static Size padded_index(Size index, Size length, int mode)
{
    Size last = size_add_int(length, -1);
    if (mode == PAD_EDGE)
        return size_max_int(size_min(index, last), 0);
    if (mode == PAD_WRAP)
        return size_mod(index, length);
    Size period = size_max_int(size_mul_int(last, 2), 1), phase = size_mod(index, period);
    return size_min(phase, size_sub(period, phase));
}

static Value *pad(Builder *b, Call *call)
{
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    int mode = arg_choice(call, "mode", modes), axes[MAX_RANK];
    Value *x = onnx_input(call, 0), *fill = onnx_input_or_null(call, 2);
    SizeList pads = onnx_integers(call, 1, "pads");
    int count = pads.count / 2;
    read_axes(call, 3, x, count, axes);
    Shape shape = x->shape;
    Map map = map_identity(&shape);
    for (int i = 0; i < count; i++) {
        int axis = axes[i];
        Size before = pads.items[i], after = pads.items[count + i], whole = shape.dims[axis];
        if (size_is(before, 0) && size_is(after, 0))
            continue;
        Size padded = size_add(whole, size_add(before, after));
        ir_check(b, size_nonnegative(padded), CHECK_ASSERTION, "`pads` removes more than there is");
        shape.dims[axis] = size_max_int(padded, 0);
        Size index = size_sub(size_index(axis, shape.dims[axis]), before);
        if (mode == PAD_CONSTANT) {
            map_require(&map, size_within(index, whole));
        } else { /* negative amounts crop first, and the rest is what gets repeated */
            Size start = size_max_int(size_mul_int(before, -1), 0);
            Size kept = size_add(size_sub(whole, start), size_min_int(after, 0));
            ir_check(b, size_less(ir_size(b, 0), kept), CHECK_ASSERTION,
                     "nothing is left to repeat");
            index = size_add(start, padded_index(size_sub(index, start), kept, mode));
        }
        map.index[axis] = index;
    }
    fill = fill && !size_is(shape_count(b->context, &fill->shape), 0)
               ? ir_cast(b, ir_reshape(b, fill, (Shape){0}), x->dtype)
               : arg_as_or(call, "value", x->dtype, 0);
    return ir_map_or(b, x, shape, &map, fill);
}

static Value *center_crop_pad(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Shape wanted = onnx_shape(call, 1, "shape");
    int axes[MAX_RANK];
    read_axes(call, NO_INPUT, x, wanted.rank, axes);
    for (int i = 0; i < wanted.rank; i++) {
        Size excess = size_sub(x->shape.dims[axes[i]], wanted.dims[i]);
        Size start = size_select(size_nonnegative(excess), size_div_int(excess, 2),
                                 size_div_up_int(excess, 2));
        x = slice_or_zero(b, x, axes[i], start, wanted.dims[i]);
    }
    return x;
}

static Size block_size(Call *call)
{
    int64_t block;
    arg_ints_from(call, "blocksize", 1, 0, 1, &block);
    return ir_size(call->builder, block);
}

static Value *depth_to_space(Builder *b, Call *call)
{
    static const char *const modes[] = {"DCR", "CRD", NULL};
    Value *x = onnx_input_of_rank(call, 0, 4, 4);
    const Size *d = x->shape.dims;
    Size block = block_size(call), depth = size_div(d[1], size_mul(block, block));
    x = ir_reshape(b, x,
                   arg_choice(call, "mode", modes)
                       ? (Shape){6, {d[0], depth, block, block, d[2], d[3]}}
                       : (Shape){6, {d[0], block, block, depth, d[2], d[3]}});
    x = arg_choice(call, "mode", modes) ? x : ir_move_axis(b, x, 3, 1);
    x = ir_permute(b, x, (int[]){0, 1, 4, 2, 5, 3});
    return onnx_merge_axes(b, onnx_merge_axes(b, x, 4, 6), 2, 4);
}

static Value *space_to_depth(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 4, 4);
    const Size *d = x->shape.dims;
    Size block = block_size(call);
    Shape blocks = {6, {d[0], d[1], size_div(d[2], block), block, size_div(d[3], block), block}};
    return onnx_merge_axes(b, ir_permute(b, ir_reshape(b, x, blocks), (int[]){0, 3, 5, 1, 2, 4}), 1,
                           4);
}

static Value *triangle(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK), *k = onnx_input_or_null(call, 1);
    int rank = x->shape.rank;
    Value *diagonal = ir_sub(b, positions(b, x, rank - 1), positions(b, x, rank - 2));
    k = k ? ir_reshape(b, k, (Shape){0}) : ir_integer(b, DTYPE_I64, 0);
    return only_if(b, arg_int_or(call, "upper", 1) ? ir_le(b, k, diagonal) : ir_le(b, diagonal, k),
                   x);
}

static const Operator rows[] = {
    ONNX("Reshape", reshape),
    ONNX("Flatten", flatten),
    ONNX("Squeeze", squeeze),
    ONNX("Unsqueeze", unsqueeze),
    ONNX("Transpose", transpose),
    ONNX("Expand", expand),
    ONNX("Tile", tile),
    ONNX("Concat", concat),
    ONNX_MANY("Split", split),
    ONNX("Slice", slice),
    ONNX("Pad", pad),
    ONNX("CenterCropPad", center_crop_pad),
    ONNX("DepthToSpace", depth_to_space),
    ONNX("SpaceToDepth", space_to_depth),
    ONNX("Trilu", triangle),
};
OPERATOR_GROUP(onnx_shapes, rows);
