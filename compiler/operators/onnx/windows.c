/* ONNX's convolutions and pools. Unlike ATen's, they may pad the two ends of an axis unequally. */
#include "operators/onnx/onnx.h"

enum { MAX_SPATIAL = 3 };
enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER };

typedef struct {
    int spatial, padding;
    int64_t taps[MAX_SPATIAL], stride[MAX_SPATIAL], dilation[MAX_SPATIAL], span[MAX_SPATIAL];
    Size before[MAX_SPATIAL], after[MAX_SPATIAL];
} Geometry;

static void share_padding(Geometry *g, int axis, Size total)
{
    Size less = size_div_int(total, 2), more = size_sub(total, less);
    g->before[axis] = g->padding == PAD_SAME_UPPER ? less : more;
    g->after[axis] = g->padding == PAD_SAME_UPPER ? more : less;
}

/* The taps are those of `weight`, or without one the attribute's. */
static Geometry read_geometry(Builder *b, Call *call, const Value *x, const Value *weight)
{
    static const char *const paddings[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    Geometry g = {
        x->shape.rank - 2, arg_choice(call, "auto_pad", paddings), {0}, {0}, {0}, {0}, {0}, {0}};
    if (g.spatial < 1 || g.spatial > MAX_SPATIAL || (weight && weight->shape.rank != x->shape.rank))
        fail(b->context, "its input and weight must both have rank 3, 4 or 5");
    int64_t pads[2 * MAX_SPATIAL];
    arg_ints_from(call, "kernel_shape", g.spatial, weight != NULL, 1, g.taps);
    arg_ints_from(call, "strides", g.spatial, 1, 1, g.stride);
    arg_ints_from(call, "dilations", g.spatial, 1, 1, g.dilation);
    arg_ints_from(call, "pads", 2 * g.spatial, 0, 0, pads);
    for (int i = 0; i < g.spatial; i++) {
        if (weight)
            g.taps[i] = onnx_known(b, weight->shape.dims[2 + i], "the size of the filter");
        g.span[i] = size_mul_int(ir_size(b, g.taps[i] - 1), g.dilation[i])->value + 1;
        g.before[i] = ir_size(b, pads[i]);
        g.after[i] = ir_size(b, pads[g.spatial + i]);
        Size past_last_start = size_mod_int(size_add_int(x->shape.dims[2 + i], -1), g.stride[i]);
        if (g.padding >= PAD_SAME_UPPER)
            share_padding(&g, i,
                          size_max_int(size_sub(ir_size(b, g.span[i] - 1), past_last_start), 0));
    }
    return g;
}

static Argument integer_list(Builder *b, const char *name, int count, const int64_t *items)
{
    return onnx_size_list(b, name, count, shape_from_ints(b->context, count, items).dims);
}

static Value *convolve(Call *call, const Geometry *g, Value *const *operands,
                       const int64_t *padding, bool is_transposed)
{
    Builder *b = call->builder;
    return ATEN(call, "convolution", TENSOR("input", operands[0]), TENSOR("weight", operands[1]),
                TENSOR("bias", operands[2]), integer_list(b, "stride", g->spatial, g->stride),
                integer_list(b, "padding", g->spatial, padding),
                integer_list(b, "dilation", g->spatial, g->dilation),
                INTEGER(b, "transposed", is_transposed),
                INTEGER(b, "groups", arg_int_or(call, "group", 1)));
}

Value *onnx_convolve(Builder *b, Call *call, Value *x, Value *weight, Value *bias)
{
    Geometry g = read_geometry(b, call, x, weight);
    int64_t padding[MAX_SPATIAL] = {0};
    for (int i = 0; i < g.spatial; i++) {
        if (g.before[i] == g.after[i] && size_is_constant(g.before[i]))
            padding[i] = g.before[i]->value;
        else
            x = slice_or_zero(b, x, 2 + i, size_mul_int(g.before[i], -1),
                              size_add(x->shape.dims[2 + i], size_add(g.before[i], g.after[i])));
    }
    return convolve(call, &g, (Value *[]){x, weight, bias}, padding, false);
}

static Value *convolution(Builder *b, Call *call)
{
    return onnx_convolve(b, call, onnx_input(call, 0), onnx_input(call, 1),
                         onnx_input_or_null(call, 2));
}

/* Here padding is what gets cut from the result. */
static Value *transposed_convolution(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0), *weight = onnx_input(call, 1),
          *bias = onnx_input_or_null(call, 2);
    Geometry g = read_geometry(b, call, x, weight);
    Shape wanted = onnx_shape(call, NO_INPUT, "output_shape");
    if (wanted.rank && wanted.rank < g.spatial)
        fail(b->context, "`output_shape` has %d sizes for %d axes", wanted.rank, g.spatial);
    int64_t extra[MAX_SPATIAL];
    arg_ints_from(call, "output_padding", g.spatial, 0, 0, extra);
    Value *y = convolve(call, &g, (Value *[]){x, weight, NULL}, (int64_t[MAX_SPATIAL]){0}, true);
    for (int i = 0; i < g.spatial; i++) {
        Size whole = size_add_int(y->shape.dims[2 + i], extra[i]);
        Size length = size_sub(whole, size_add(g.before[i], g.after[i]));
        if (wanted.rank || g.padding >= PAD_SAME_UPPER) {
            length = wanted.rank ? wanted.dims[wanted.rank - g.spatial + i]
                                 : size_mul_int(x->shape.dims[2 + i], g.stride[i]);
            share_padding(&g, i, size_max_int(size_sub(whole, length), 0));
        }
        ir_check(b, size_nonnegative(length), CHECK_SIZE_MISMATCH, "`pads` leaves no result");
        y = slice_or_zero(b, y, 2 + i, g.before[i], length);
    }
    return bias ? ir_add(b, y, along_axis(b, bias, 1, y->shape.rank)) : y;
}

/* A depthwise convolution over the past and the present, and what the next call needs of them. */
static Argument causal_convolution(Builder *b, Call *call)
{
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    Value *x = onnx_input_of_rank(call, 0, 3, 3), *weight = onnx_input_of_rank(call, 1, 3, 3);
    Value *past = onnx_input_or_null(call, 3);
    Size length = last_size(x), kept = size_add_int(last_size(weight), -1);
    Shape state = {3, {x->shape.dims[0], x->shape.dims[1], kept}};
    past = ir_broadcast(b, past ? past : number_like(b, x, 0), state);
    x = ir_concat(b, 2, (Value *[]){past, x}, 2);
    Value *y = ATEN(call, "conv1d", TENSOR("input", x), TENSOR("weight", weight),
                    TENSOR("bias", onnx_input_or_null(call, 2)),
                    argument_named("groups", argument_int(state.dims[1])));
    y = arg_choice(call, "activation", activations) ? ir_mul(b, y, sigmoid(b, y)) : y;
    return OUTPUTS(call, y, ir_slice(b, x, 2, length, kept, 1));
}

/* Adds each block of an image into its place. */
static Value *columns_to_image(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 3, 3);
    Shape plane = onnx_shape(call, 1, "image_shape"), block = onnx_shape(call, 2, "block_shape");
    int spatial = plane.rank;
    if (spatial < 1 || spatial > MAX_SPATIAL || block.rank != spatial)
        fail(b->context, "`image_shape` and `block_shape` must both have 1, 2 or 3 sizes");
    int64_t stride[MAX_SPATIAL], dilation[MAX_SPATIAL], pads[2 * MAX_SPATIAL];
    arg_ints_from(call, "strides", spatial, 1, 1, stride);
    arg_ints_from(call, "dilations", spatial, 1, 1, dilation);
    arg_ints_from(call, "pads", 2 * spatial, 0, 0, pads);
    Size channels = size_div(x->shape.dims[1], size_max_int(shape_count(b->context, &block), 1));
    Shape image = {2, {x->shape.dims[0], channels}}, blocks = image;
    Map map = map_identity(&image);
    blocks.rank += 2 * spatial;
    for (int i = 0; i < spatial; i++) {
        Size reach = size_mul_int(size_add_int(block.dims[i], -1), dilation[i]);
        Size slack = size_sub(size_add_int(plane.dims[i], pads[i] + pads[spatial + i] - 1), reach);
        Size count = size_max_int(size_add_int(size_div_int(slack, stride[i]), 1), 0);
        blocks.dims[2 + i] = block.dims[i];
        blocks.dims[2 + spatial + i] = count;
        Size position = size_add(size_mul_int(size_index(2 + i, block.dims[i]), dilation[i]),
                                 size_mul_int(size_index(2 + spatial + i, count), stride[i]));
        map.index[map.rank++] = size_add_int(position, -pads[i]);
        map_require(&map, size_within(map.index[2 + i], plane.dims[i]));
        shape_append(&image, plane.dims[i]);
    }
    return ir_scatter(b, ir_fill(b, x->dtype, image, (Scalar){0}), ir_reshape(b, x, blocks), &map,
                      ELEMENT_ADD, 0, NULL, NULL);
}

/* A pool's windows: the axes of its result, and then the taps. */
typedef struct {
    Shape shape;
    Map map;
    Size within_padding;
    uint32_t taps;
} Windows;

static Windows read_windows(Builder *b, Call *call, const Value *x)
{
    Geometry g = read_geometry(b, call, x, NULL);
    Windows w = {
        .shape = x->shape, .map = map_identity(&x->shape), .within_padding = ir_size(b, 1)};
    bool rounds_up = arg_int_or(call, "ceil_mode", 0) && g.padding == PAD_EXPLICIT;
    for (int i = 0; i < g.spatial; i++) {
        Size length = x->shape.dims[2 + i], slack = size_add_int(g.after[i], -g.span[i]);
        if (rounds_up) /* but no window starts in the padding at the end */
            slack = size_min_int(size_add_int(slack, g.stride[i] - 1), -1);
        Size last = size_div_int(size_add(size_add(length, g.before[i]), slack), g.stride[i]);
        ir_check(b, size_nonnegative(last), CHECK_SIZE_MISMATCH,
                 "an input of length %s is too short for the window", size_text(length));
        w.shape.dims[2 + i] = size_add_int(last, 1);
        Size start = size_mul_int(size_index(2 + i, w.shape.dims[2 + i]), g.stride[i]);
        Size tap = size_mul_int(size_index(w.shape.rank, ir_size(b, g.taps[i])), g.dilation[i]);
        Size position = size_sub(size_add(start, tap), g.before[i]);
        w.map.index[2 + i] = position;
        map_require(&w.map, size_within(position, length));
        w.within_padding =
            size_and(w.within_padding, size_less(position, size_add(length, g.after[i])));
        w.taps |= axis_bit(w.shape.rank);
        shape_append(&w.shape, ir_size(b, g.taps[i]));
    }
    return w;
}

static Value *view(Builder *b, const Windows *w, Value *x, Scalar outside)
{
    return ir_map_or(b, x, w->shape, &w->map, ir_fill(b, x->dtype, (Shape){0}, outside));
}

static Value *average_pool(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Windows w = read_windows(b, call, x);
    Shape plane = w.shape;
    plane.dims[0] = plane.dims[1] = ir_size(b, 1);
    Size counts = arg_int_or(call, "count_include_pad", 0) ? w.within_padding : w.map.condition;
    Value *count = sum_over(b, ir_iota(b, plane, counts ? counts : ir_size(b, 1)), w.taps);
    Value *total = sum_over(b, view(b, &w, x, scalar_from_int(x->dtype, 0)), w.taps);
    return ir_drop_axes(b, ir_div(b, total, ir_cast(b, count, x->dtype)), w.taps);
}

static Value *norm_pool(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Windows w = read_windows(b, call, x);
    Value *taps = view(b, &w, x, scalar_from_int(x->dtype, 0));
    return ir_drop_axes(b, norm_over(b, taps, w.taps, arg_float_or(call, "p", 2)), w.taps);
}

/* Each element's place in the whole tensor, with the spatial axes in either order. */
static Value *flat_positions(Builder *b, const Shape *shape, bool is_column_major)
{
    Size flat = ir_size(b, 0);
    for (int i = 0; i < shape->rank; i++) {
        int axis = is_column_major && i >= 2 ? shape->rank + 1 - i : i;
        flat = size_add(size_mul(flat, shape->dims[axis]), size_index(axis, shape->dims[axis]));
    }
    return ir_iota(b, *shape, flat);
}

static Argument max_pool(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Windows w = read_windows(b, call, x);
    Value *taps = view(b, &w, x, scalar_lowest(x->dtype));
    Value *peak = ir_drop_axes(b, ir_reduce(b, ELEMENT_MAX, taps, w.taps), w.taps);
    bool is_column_major = arg_int_or(call, "storage_order", 0);
    if (onnx_output_count(call) == 1)
        return argument_tensor(peak);
    /* Among equal peaks the first wins, unless it lies in the padding. */
    int rank = x->shape.rank;
    Value *places =
        view(b, &w, flat_positions(b, &x->shape, is_column_major), (Scalar){.integer = -1});
    Value *is_peak =
        ir_and(b, ir_eq(b, taps, ir_reduce(b, ELEMENT_MAX, taps, w.taps)), above(b, places, -1));
    is_peak = ir_cast(b, onnx_merge_axes(b, is_peak, rank, w.shape.rank), DTYPE_I32);
    places = take_along(b, onnx_merge_axes(b, places, rank, w.shape.rank), rank,
                        position_of_extreme(b, ELEMENT_MAX, is_peak, rank));
    return OUTPUTS(call, peak, ir_drop_axes(b, places, axis_bit(rank)));
}

static Value *max_unpool(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Geometry g = read_geometry(b, call, x, NULL);
    Shape shape = x->shape, wanted = onnx_shape(call, 2, "output_shape");
    for (int i = 0; i < g.spatial; i++) {
        Size last_start = size_mul_int(size_add_int(shape.dims[2 + i], -1), g.stride[i]);
        Size padding = size_add(g.before[i], g.after[i]);
        shape.dims[2 + i] = size_max_int(size_sub(size_add_int(last_start, g.span[i]), padding), 0);
    }
    for (int i = 0; i < wanted.rank && i < shape.rank; i++)
        ir_check(b, size_equal(wanted.dims[i], shape.dims[i]), CHECK_SIZE_MISMATCH,
                 "`output_shape` must be the shape that the windows cover, since runtimes "
                 "disagree about what the indices mean in any other");
    Size count = shape_count(b->context, &shape);
    Value *places = onnx_wrap_indices(b, onnx_input(call, 1), count);
    Map map = {.rank = 1, .index = {size_index(x->shape.rank, count)}};
    Value *zeros = ir_fill(b, x->dtype, shape_of(1, &count), (Scalar){0});
    return ir_reshape(b, ir_scatter(b, zeros, x, &map, SCATTER_REPLACE, 1, &places, &count), shape);
}

static const Operator rows[] = {
    ONNX("Conv", convolution),         ONNX("ConvTranspose", transposed_convolution),
    ONNX("AveragePool", average_pool), ONNX("LpPool", norm_pool),
    ONNX_MANY("MaxPool", max_pool),    ONNX("MaxUnpool", max_unpool),
    ONNX("Col2Im", columns_to_image),  ONNX_MANY("CausalConvWithState", causal_convolution),
};
OPERATOR_GROUP(onnx_windows, rows);
