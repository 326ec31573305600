/* Resizing images, one axis at a time. */
#include "operators/tflite/fixed_point.h"

#include "ir/evaluate.h"

/* Neighbours in the output are step / unit apart in the input. */
typedef struct {
    Size length, step, unit;
    bool aligns_corners, has_half_pixels;
} Sampling;

static Sampling sampling_of(Builder *b, const Layer *l, int axis, Size from)
{
    Sampling s = {.length = checked_extent(b, layer_sizes_of_count(l, 1, 2).items[axis - 1]),
                  .aligns_corners = arg_int_or(l->call, "align_corners", 0),
                  .has_half_pixels = arg_int_or(l->call, "half_pixel_centers", 0)};
    ir_check(b, size_less(ir_size(b, 0), size_min(from, s.length)), CHECK_ASSERTION,
             "it cannot resize a length of %s to %s", size_text(from), size_text(s.length));
    int shorter = s.aligns_corners && !size_is(s.length, 1);
    s.step = size_add_int(from, -shorter);
    s.unit = size_max_int(size_add_int(s.length, -shorter), 1);
    return s;
}

static Value *sampled(Builder *b, Value *x, int axis, Size length, Size index)
{
    Shape shape = x->shape;
    shape.dims[axis] = length;
    Map map = map_identity(&shape);
    map.index[axis] = size_min(size_max_int(index, 0), size_add_int(x->shape.dims[axis], -1));
    return ir_map(b, x, shape, &map);
}

/* Integers are sampled in steps of 2^-10, and gain ten bits. */
static Value *interpolated(Builder *b, const Layer *l, Value *x, int axis)
{
    enum { UNIT = 1 << 10 };
    Sampling s = sampling_of(b, l, axis, x->shape.dims[axis]);
    bool is_float = dtype_is_float(x->dtype);
    Size step =
        is_float ? size_mul_int(s.step, 2)
                 : size_div(size_add(size_mul_int(s.step, UNIT), size_div_int(s.unit, 2)), s.unit);
    Size unit = is_float ? size_mul_int(s.unit, 2) : ir_size(b, UNIT);
    Size place = size_mul(size_index(axis, s.length), step);
    if (s.has_half_pixels)
        place = size_add(place, size_sub(size_div_int(step, 2), size_div_int(unit, 2)));
    Size index = size_div(place, unit);
    Value *low = sampled(b, x, axis, s.length, index);
    Value *slope = ir_sub(b, sampled(b, x, axis, s.length, size_add_int(index, 1)), low);
    Shape line = x->shape;
    for (int i = 0; i < line.rank; i++)
        line.dims[i] = i == axis ? s.length : ir_size(b, 1);
    Value *part = ir_cast(b, ir_iota(b, line, size_mod(place, unit)), x->dtype);
    if (is_float)
        return ir_add(b, low, ir_mul(b, slope, ir_div(b, part, size_as(b, unit, x->dtype))));
    return ir_add(b, times(b, low, UNIT), ir_mul(b, slope, part));
}

static Value *bilinear(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 4, 4);
    if (!layer_is_quantized(l, x, l->outputs[0]))
        return interpolated(b, l, interpolated(b, l, layer_floats(l, x), 2), 1);
    Value *y = ir_cast(b, x.value, dtype_bytes(x.dtype) == 1 ? DTYPE_I32 : DTYPE_I64);
    y = interpolated(b, l, interpolated(b, l, y, 2), 1);
    y = ir_sub(b, plus(b, y, 1 << 19), ir_cast(b, below(b, y, 0), y->dtype));
    return ir_cast(b, shifted_right(b, y, 20), x.dtype);
}

static bool is_constant_true(Builder *b, Value *condition)
{
    const Array *all = evaluate_constant(b->program, ir_reduce(b, ELEMENT_MIN, condition, 1));
    return all && *(const bool *)all->data;
}

/* TensorFlow Lite finds the place in float32. Where that agrees with exact arithmetic, as it does
 * for whole factors, the result is an index map. */
static Value *nearest_along(Builder *b, const Layer *l, Value *x, int axis)
{
    enum { LONGEST_COMPARED = 1 << 20 };
    Size from = x->shape.dims[axis];
    Sampling s = sampling_of(b, l, axis, from);
    Value *places = plus(b, ir_cast(b, count_up(b, s.length), DTYPE_F32), s.has_half_pixels / 2.0);
    places =
        ir_mul(b, places, ir_div(b, size_as(b, s.step, DTYPE_F32), size_as(b, s.unit, DTYPE_F32)));
    Value *indices = clamped_index(b, s.aligns_corners ? rounded_away(b, places) : places, from);

    Size halves = size_add_int(size_mul_int(size_index(axis, s.length), 2), s.has_half_pixels);
    Size exact = size_add(size_mul(halves, s.step), size_mul_int(s.unit, s.aligns_corners));
    exact = size_div(exact, size_mul_int(s.unit, 2));
    Size slots[MAX_RANK] = {0};
    slots[axis] = size_index(0, s.length);
    Value *same =
        ir_iota(b, indices->shape, size_min(size_at(exact, slots), size_add_int(from, -1)));
    if (size_range(s.length).high <= LONGEST_COMPARED &&
        is_constant_true(b, ir_eq(b, indices, same)))
        return sampled(b, x, axis, s.length, exact);
    return gather_along(b, x, axis, indices);
}

static Value *nearest(Builder *b, Layer *l)
{
    return nearest_along(b, l, nearest_along(b, l, layer_input_of_rank(l, 0, 4, 4).value, 2), 1);
}

static const Operator rows[] = {
    TFLITE("RESIZE_BILINEAR", bilinear, 0),
    TFLITE("RESIZE_NEAREST_NEIGHBOR", nearest, 0),
};
OPERATOR_GROUP(tflite_resize, rows);
