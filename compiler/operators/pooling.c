/* Pooling: a reduction over a view of windows, whose axes are the input's leading ones, then the
 * windows, then the taps within a window. */
#include "operators/vocabulary.h"

/* A row's variant is its number of spatial axes, plus these. */
enum { MAX_SPATIAL = 3, SPATIAL_MASK = 3, ADAPTIVE = 4, WITH_INDICES = 8 };

typedef struct {
    Size count, taps;
    Size start;      /* of the window, in terms of its slot; it may lie in the padding */
    Size end;        /* past its last element within the input */
    Size padded_end; /* the same within the padded input */
    int64_t dilation;
} WindowAxis;

typedef struct {
    Value *x;
    int first, spatial; /* the pooled axes */
    WindowAxis axes[MAX_SPATIAL];
} Windows;

/* These may vary: a global pool is often written with the input's own size as its kernel. */
static void read_extents(Builder *b, Call *call, const char *name, int count, Size *extents)
{
    Shape given = arg_sizes(call, name);
    if (given.rank != 1 && given.rank != count)
        fail(b->context, "`%s` has %d sizes, but needs %d", name, given.rank, count);
    for (int i = 0; i < count; i++) {
        Size extent = given.dims[given.rank == 1 ? 0 : i];
        ir_check(b, size_less(ir_size(b, 0), extent), CHECK_ASSERTION,
                 "`%s` must be at least 1, but is %s", name, size_text(extent));
        extents[i] = size_max_int(extent, 1);
    }
}

static void read_sliding(Builder *b, Call *call, Windows *w)
{
    Size taps[MAX_SPATIAL], stride[MAX_SPATIAL];
    int64_t padding[MAX_SPATIAL], dilation[MAX_SPATIAL];
    bool has_stride = arg_sizes(call, "stride").rank > 0;
    read_extents(b, call, "kernel_size", w->spatial, taps);
    read_extents(b, call, has_stride ? "stride" : "kernel_size", w->spatial, stride);
    arg_ints_from(call, "padding", w->spatial, 0, 0, padding);
    arg_ints_from(call, "dilation", w->spatial, 1, 1, dilation);
    bool rounds_up = arg_bool_or(call, "ceil_mode", false);

    for (int i = 0; i < w->spatial; i++) {
        WindowAxis *axis = &w->axes[i];
        Size length = w->x->shape.dims[w->first + i];
        Size span = size_add_int(size_mul_int(size_add_int(taps[i], -1), dilation[i]), 1);
        /* Rounding up adds a window, unless that would start in the padding after the input. */
        Size slack = size_sub(size_mul_int(ir_size(b, padding[i]), 2), span);
        if (rounds_up)
            slack = size_add_int(size_min_int(size_add(slack, stride[i]), padding[i]), -1);
        Size last = size_div(size_add(length, slack), stride[i]);
        ir_check(b, size_nonnegative(last), CHECK_SIZE_MISMATCH,
                 "an input of length %s is too short for a window of %s", size_text(length),
                 size_text(span));
        axis->count = size_add_int(last, 1);
        axis->taps = taps[i];
        axis->dilation = dilation[i];
        Size window = size_index(w->first + i, axis->count);
        axis->start = size_add_int(size_mul(window, stride[i]), -padding[i]);
        Size end = size_add(axis->start, span);
        axis->padded_end = rounds_up ? size_min(end, size_add_int(length, padding[i])) : end;
        axis->end = length;
    }
}

/* Window k of n covers [floor(k * length / n), ceil((k + 1) * length / n)). */
static void read_adaptive(Builder *b, Call *call, Windows *w)
{
    Shape counts = arg_sizes(call, "output_size");
    if (counts.rank != 1 && counts.rank != w->spatial)
        fail(b->context, "`output_size` has %d sizes, but needs %d", counts.rank, w->spatial);
    for (int i = 0; i < w->spatial; i++) {
        WindowAxis *axis = &w->axes[i];
        Size length = w->x->shape.dims[w->first + i];
        axis->count = counts.dims[counts.rank == 1 ? 0 : i];
        axis->dilation = 1;
        ir_check(b, size_nonnegative(axis->count), CHECK_ASSERTION, "`output_size` is negative");
        Size divisor = size_max_int(axis->count, 1);
        Size window = size_index(w->first + i, axis->count);
        if (size_is(size_mod(length, divisor), 0)) {
            axis->taps = size_div(length, divisor);
            axis->start = size_mul(window, axis->taps);
            axis->end = size_add(axis->start, axis->taps);
        } else {
            axis->taps = size_add_int(size_div_up(length, divisor), 1);
            axis->start = size_div(size_mul(window, length), divisor);
            axis->end = size_div_up(size_mul(size_add_int(window, 1), length), divisor);
        }
        axis->padded_end = axis->end;
    }
}

static Windows read_windows(Builder *b, Call *call)
{
    Windows w = {.spatial = call->row->variant & SPATIAL_MASK};
    w.x = arg_of_rank(call, "self", w.spatial, MAX_RANK - w.spatial);
    w.first = w.x->shape.rank - w.spatial;
    if (call->row->variant & ADAPTIVE)
        read_adaptive(b, call, &w);
    else
        read_sliding(b, call, &w);
    return w;
}

static Shape pooled_shape(const Windows *w)
{
    Shape shape = w->x->shape;
    for (int i = 0; i < w->spatial; i++)
        shape.dims[w->first + i] = w->axes[i].count;
    return shape;
}

/* The windows of x, which has the input's shape. */
static Value *view_windows(Builder *b, const Windows *w, Value *x, Scalar outside)
{
    Shape shape = pooled_shape(w);
    Map map = map_identity(&shape);
    for (int i = 0; i < w->spatial; i++) {
        const WindowAxis *axis = &w->axes[i];
        Size tap = size_index(shape.rank, axis->taps);
        shape_append(&shape, axis->taps);
        Size position = size_add(axis->start, size_mul_int(tap, axis->dilation));
        map.index[w->first + i] = position;
        map_require(&map, size_within(position, axis->end));
    }
    return ir_map_or(b, x, shape, &map, ir_fill(b, x->dtype, (Shape){0}, outside));
}

static uint32_t tap_axes(const Windows *w)
{
    return axes_between(w->x->shape.rank, w->x->shape.rank + w->spatial);
}

static Value *reduce_taps(Builder *b, const Windows *w, ElementOp op, Value *view)
{
    return ir_drop_axes(b, ir_reduce(b, op, view, tap_axes(w)), tap_axes(w));
}

static Value *window_sizes(Builder *b, const Windows *w, bool counts_padding)
{
    Shape shape = pooled_shape(w);
    Size size = ir_size(b, 1);
    for (int axis = 0; axis < w->first; axis++)
        shape.dims[axis] = size;
    for (int i = 0; i < w->spatial; i++) {
        const WindowAxis *axis = &w->axes[i];
        Size start = counts_padding ? axis->start : size_max_int(axis->start, 0);
        Size end = counts_padding ? axis->padded_end : size_min(axis->padded_end, axis->end);
        size = size_mul(size, size_sub(end, start));
    }
    if (!size->has_index)
        return size_as(b, size, w->x->dtype);
    return ir_cast(b, ir_iota(b, shape, size), w->x->dtype);
}

static bool is_global(const Call *call, const Windows *w)
{
    bool is_whole = call->row->variant & ADAPTIVE;
    for (int i = 0; i < w->spatial; i++)
        is_whole &= size_is(w->axes[i].count, 1);
    return is_whole;
}

static Value *decompose_average(Builder *b, Call *call)
{
    Windows w = read_windows(b, call);
    if (is_global(call, &w))
        return mean_over(b, w.x, axes_between(w.first, w.x->shape.rank));
    Value *view = view_windows(b, &w, w.x, scalar_from_int(w.x->dtype, 0));
    Value *total = reduce_taps(b, &w, ELEMENT_ADD, view);
    Value *divisor = window_sizes(b, &w, arg_bool_or(call, "count_include_pad", true));
    if (arg_given(call, "divisor_override"))
        divisor = arg_as_or(call, "divisor_override", total->dtype, 1);
    if (!dtype_is_float(total->dtype))
        return ir_div(b, total, divisor);
    return ir_mul(b, total, reciprocal(b, divisor));
}

/* Positions count through the pooled axes. Eager gives the last NaN, or else the first maximum. */
static Value *peak_positions(Builder *b, const Windows *w, Value *view)
{
    Shape shape = w->x->shape;
    Size flat = ir_size(b, 0);
    for (int axis = w->first; axis < shape.rank; axis++)
        flat = size_add(size_mul(flat, shape.dims[axis]), size_index(axis, shape.dims[axis]));
    Scalar none = {.integer = INT64_MAX};
    Value *position = view_windows(b, w, ir_iota(b, shape, flat), none);
    Value *is_peak = ir_eq(b, view, ir_reduce(b, ELEMENT_MAX, view, tap_axes(w)));
    Value *peaks = ir_select(b, is_peak, position, ir_integer(b, DTYPE_I64, none.integer));
    Value *first_peak = reduce_taps(b, w, ELEMENT_MIN, peaks);
    Value *last_nan =
        reduce_taps(b, w, ELEMENT_MAX, number_if(b, ir_eq(b, view, view), -1, position));
    return ir_select(b, below(b, last_nan, 0), first_peak, last_nan);
}

static Argument decompose_maximum(Builder *b, Call *call)
{
    Windows w = read_windows(b, call);
    Value *view = view_windows(b, &w, w.x, scalar_lowest(w.x->dtype));
    Value *peak = reduce_taps(b, &w, ELEMENT_MAX, view);
    if (call->row->variant & WITH_INDICES)
        return RESULTS(b, peak, peak_positions(b, &w, view));
    return argument_tensor(peak);
}

static Value *decompose_unpool(Builder *b, Call *call)
{
    int spatial = call->row->variant;
    Value *x = arg_of_rank(call, "self", spatial, MAX_RANK);
    Shape plane = arg_sizes(call, "output_size");
    arg_ignore(call, "stride");
    arg_ignore(call, "padding");
    int first = x->shape.rank - spatial;
    Size area = shape_count(b->context, &plane);
    Value *indices = ir_cast(b, arg_tensor(call, "indices"), DTYPE_I64);
    require_indices(b, indices, area, "an index to unpool lies outside the output");

    Shape shape = shape_of(first, x->shape.dims);
    Map map = map_identity(&shape);
    map.index[map.rank++] = size_index(x->shape.rank, area);
    shape_append(&shape, area);
    Value *zeros = ir_broadcast(b, number_like(b, x, 0), shape);
    Value *flat = ir_scatter(b, zeros, x, &map, SCATTER_REPLACE, 1, &indices, &area);
    shape.rank = first;
    for (int i = 0; i < plane.rank; i++)
        shape_append(&shape, plane.dims[i]);
    return ir_reshape(b, flat, shape);
}

#define AVERAGE(name, kind) \
    {name, .tensor = decompose_average, .variant = (kind), .format = FORMAT_SUGGESTED}
#define MAXIMUM(name, kind) \
    {name, .general = decompose_maximum, .variant = (kind), .format = FORMAT_SUGGESTED}

static const Operator rows[] = {
    AVERAGE("aten.avg_pool1d", 1),
    AVERAGE("aten.avg_pool2d", 2),
    AVERAGE("aten.avg_pool3d", 3),
    AVERAGE("aten.adaptive_avg_pool1d", 1 | ADAPTIVE),
    AVERAGE("aten.adaptive_avg_pool2d", 2 | ADAPTIVE),
    AVERAGE("aten.adaptive_avg_pool3d", 3 | ADAPTIVE),
    AVERAGE("aten._adaptive_avg_pool2d", 2 | ADAPTIVE),
    AVERAGE("aten._adaptive_avg_pool3d", 3 | ADAPTIVE),
    MAXIMUM("aten.max_pool1d", 1),
    MAXIMUM("aten.max_pool2d", 2),
    MAXIMUM("aten.max_pool3d", 3),
    MAXIMUM("aten.max_pool1d_with_indices", 1 | WITH_INDICES),
    MAXIMUM("aten.max_pool2d_with_indices", 2 | WITH_INDICES),
    MAXIMUM("aten.max_pool3d_with_indices", 3 | WITH_INDICES),
    MAXIMUM("aten.adaptive_max_pool1d", 1 | ADAPTIVE | WITH_INDICES),
    MAXIMUM("aten.adaptive_max_pool2d", 2 | ADAPTIVE | WITH_INDICES),
    MAXIMUM("aten.adaptive_max_pool3d", 3 | ADAPTIVE | WITH_INDICES),
    {"aten.max_unpool2d", .tensor = decompose_unpool, .variant = 2, .format = FORMAT_SUGGESTED},
    {"aten.max_unpool3d", .tensor = decompose_unpool, .variant = 3},
};
OPERATOR_GROUP(pooling, rows);
