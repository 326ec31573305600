/* Pooling: a reduction over a view of windows. Padding never counts, and the integers of a
 * quantized tensor are pooled as they are stored. */
#include "operators/tflite/fixed_point.h"

enum { AVERAGE, MAXIMUM, ROOT_MEAN_SQUARE };

typedef struct {
    Shape shape; /* of the result, and then the two axes of taps */
    Map map;
    Size count; /* of the elements in each window */
} Windows;

static Windows windows_of(Builder *b, const Layer *l, Tensor x)
{
    Windows w = {x.value->shape, map_identity(&x.value->shape), ir_size(b, 1)};
    for (int i = 0; i < 2; i++) {
        Size taps = ir_size(b, layer_positive(l, i ? "filter_w" : "filter_h", 0));
        Size length = dim(x, 1 + i);
        Window window = layer_window(l, i, length, taps);
        Size start =
            size_sub(size_mul_int(size_index(1 + i, window.count), window.stride), window.before);
        w.shape.dims[1 + i] = window.count;
        w.map.index[1 + i] = size_add(start, size_index(w.shape.rank, taps));
        shape_append(&w.shape, taps);
        map_require(&w.map, size_within(w.map.index[1 + i], length));
        w.count = size_mul(
            w.count, size_sub(size_min(size_add(start, taps), length), size_max_int(start, 0)));
    }
    return w;
}

static Value *reduced(Builder *b, const Windows *w, ElementOp op, Value *x)
{
    if (size_is(w->shape.dims[1], 1) && size_is(w->shape.dims[2], 1) &&
        w->count == count_over(b, x, axes_between(1, 3)))
        return ir_reduce(b, op, x, axes_between(1, 3));
    Value *outside = ir_fill(b, x->dtype, (Shape){0}, element_identity(op, x->dtype));
    Value *view = ir_map_or(b, x, w->shape, &w->map, outside);
    return ir_drop_axes(b, ir_reduce(b, op, view, axes_between(4, 6)), axes_between(4, 6));
}

static Value *averaged(Builder *b, const Windows *w, Value *x)
{
    Size one = ir_size(b, 1), places[] = {one, w->shape.dims[1], w->shape.dims[2], one};
    Value *counts = ir_cast(b, ir_iota(b, shape_of(4, places), w->count), x->dtype);
    Value *sums = reduced(b, w, ELEMENT_ADD, x);
    if (dtype_is_float(x->dtype))
        return ir_mul(b, sums, reciprocal(b, counts));
    Value *half = shifted_right(b, counts, 1);
    return ir_div(b, ir_add(b, sums, ir_select(b, above(b, sums, 0), half, ir_neg(b, half))),
                  counts);
}

static Value *pool(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 4, 4);
    Windows w = windows_of(b, l, x);
    if (l->variant == ROOT_MEAN_SQUARE)
        return layer_activate(l, ir_sqrt(b, averaged(b, &w, square(b, layer_floats(l, x)))));
    if (!layer_is_quantized(l, x, l->outputs[0])) {
        Value *floats = layer_floats(l, x);
        return layer_activate(l, l->variant == MAXIMUM ? reduced(b, &w, ELEMENT_MAX, floats)
                                                       : averaged(b, &w, floats));
    }
    Value *y = l->variant == MAXIMUM ? reduced(b, &w, ELEMENT_MAX, x.value)
                                     : averaged(b, &w, ir_cast(b, x.value, DTYPE_I32));
    IntegerRange range = layer_range(l), whole = whole_range(x);
    y = range.low > whole.low ? at_least(b, y, range.low) : y;
    return ir_cast(b, range.high < whole.high ? at_most(b, y, range.high) : y, x.dtype);
}

static const Operator rows[] = {
    TFLITE("AVERAGE_POOL_2D", pool, AVERAGE),
    TFLITE("MAX_POOL_2D", pool, MAXIMUM),
    TFLITE("L2_POOL_2D", pool, ROOT_MEAN_SQUARE),
};
OPERATOR_GROUP(tflite_pooling, rows);
