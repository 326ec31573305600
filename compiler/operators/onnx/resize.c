/* ONNX's resampling. Resize works on one axis at a time: each output has a position in the input,
 * and is the weighted sum of the elements around it. Positions and weights depend on sizes alone,
 * so with fixed shapes they fold into tables. */
#include "operators/onnx/onnx.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, CROP };

typedef struct {
    int axis;
    Size inputs, outputs;
    double scale;    /* 0 if it is outputs / inputs and those are not both fixed */
    double from, to; /* the region of interest */
} Stretch;

static Value *real(Builder *b, Size size)
{
    return size_as(b, size, DTYPE_F64);
}

static int coordinate_mode(Call *call)
{
    static const char *const names[] = {"half_pixel",
                                        "half_pixel_symmetric",
                                        "pytorch_half_pixel",
                                        "align_corners",
                                        "asymmetric",
                                        "tf_crop_and_resize",
                                        NULL};
    return onnx_opset(call) < 11 ? ASYMMETRIC
                                 : arg_choice(call, "coordinate_transformation_mode", names);
}

static Value *source_positions(Builder *b, int mode, const Stretch *s)
{
    Value *inputs = real(b, s->inputs), *outputs = real(b, s->outputs), *last = plus(b, inputs, -1);
    Value *scale = s->scale != 0 ? number_like(b, inputs, s->scale) : ir_div(b, outputs, inputs);
    Value *width = ir_mul(b, scale, inputs), *is_single = equals(b, outputs, 1);
    Value *k = ir_cast(b, count_up(b, s->outputs), DTYPE_F64);
    Value *centred = plus(b, ir_div(b, plus(b, k, 0.5), scale), -0.5);
    Value *spread = ir_div(b, ir_mul(b, k, last), plus(b, width, -1));
    switch (mode) {
    case HALF_PIXEL:
        return centred;
    case SYMMETRIC:
        return ir_add(
            b, centred,
            ir_mul(b, over(b, inputs, 2), subtract_from(b, 1, ir_div(b, outputs, width))));
    case PYTORCH_HALF_PIXEL:
        return number_if(b, is_single, 0, centred);
    case ALIGN_CORNERS:
        return number_if(b, is_single, 0, spread);
    case ASYMMETRIC:
        return ir_div(b, k, scale);
    default:
        spread = ir_select(b, is_single, over(b, last, 2), spread);
        return ir_add(b, times(b, spread, s->to - s->from), times(b, last, s->from));
    }
}

static Value *nearest_position(Builder *b, Call *call, Value *position)
{
    static const char *const names[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
    int rule = onnx_opset(call) < 11 ? 2 : arg_choice(call, "nearest_mode", names);
    position = plus(b, position, rule == 0 ? -0.5 : rule == 1 ? 0.5 : 0);
    return ir_unary(b, rule == 0 || rule == 3 ? ELEMENT_CEIL : ELEMENT_FLOOR, position);
}

/* The elements at whole positions, which are held within the axis. */
static Value *sample(Builder *b, Value *x, const Stretch *s, Value *position)
{
    Value *index = clamped_index(b, position, s->inputs);
    return take_along(b, x, s->axis, along_axis(b, index, s->axis, x->shape.rank));
}

static Value *tap_weight(Builder *b, Call *call, int mode, Value *distance)
{
    if (mode == LINEAR)
        return at_least(b, subtract_from(b, 1, distance), 0);
    return cubic_kernel(b, distance, arg_float_or(call, "cubic_coeff_a", -0.75));
}

static Value *interpolate(Builder *b, Call *call, int mode, Value *x, const Stretch *s,
                          Value *position)
{
    enum { MAX_REACH = 256 };
    double narrowing = arg_int_or(call, "antialias", 0) ? fmin(s->scale, 1) : 1;
    if (!(narrowing * MAX_REACH >= mode))
        fail(b->context, "antialiasing needs a fixed scale of at least %d/%d", mode, MAX_REACH);
    int reach = (int)ceil(mode / narrowing);
    Value *total = number_like(b, position, 0), *taps[2 * MAX_REACH], *weights[2 * MAX_REACH];
    for (int i = 0; i < 2 * reach; i++) {
        taps[i] = plus(b, ir_floor(b, position), i + 1 - reach);
        weights[i] =
            tap_weight(b, call, mode, times(b, ir_abs(b, ir_sub(b, taps[i], position)), narrowing));
        if (arg_int_or(call, "exclude_outside", 0))
            weights[i] =
                only_if(b, ir_and(b, above(b, taps[i], -1), ir_lt(b, taps[i], real(b, s->inputs))),
                        weights[i]);
        total = ir_add(b, total, weights[i]);
    }
    Value *y = number_like(b, x, 0);
    for (int i = 0; i < 2 * reach; i++) {
        Value *share = along_axis(b, ir_cast(b, ir_div(b, weights[i], total), x->dtype), s->axis,
                                  x->shape.rank);
        y = ir_add(b, y, ir_mul(b, share, sample(b, x, s, taps[i])));
    }
    return y;
}

static Value *stretch(Builder *b, Call *call, Value *x, const Stretch *s)
{
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    int mode = arg_choice(call, "mode", modes), coordinates = coordinate_mode(call);
    if (s->outputs == s->inputs && (s->scale == 1 || s->scale == 0) && s->from == 0 && s->to == 1)
        return x;
    if (mode != NEAREST && !dtype_is_float(x->dtype))
        fail(b->context, "only floats can be interpolated, not %s", dtype_user_name(x->dtype));
    ir_check(b, size_less(ir_size(b, 0), s->inputs), CHECK_ASSERTION,
             "an empty axis cannot be resized");
    Value *position = source_positions(b, coordinates, s);
    x = mode == NEAREST ? sample(b, x, s, nearest_position(b, call, position))
                        : interpolate(b, call, mode, x, s, position);
    if (coordinates != CROP)
        return x;
    Value *is_outside =
        ir_or(b, below(b, position, 0), ir_lt(b, plus(b, real(b, s->inputs), -1), position));
    return ir_select(b, along_axis(b, is_outside, s->axis, x->shape.rank),
                     arg_as_or(call, "extrapolation_value", x->dtype, 0), x);
}

static double known_item(Builder *b, const Value *x, int index, int count, const char *name)
{
    const Array *array = onnx_known_array(b, x, name);
    if (array_count(array) != count)
        fail(b->context, "`%s` must have %d items", name, count);
    return scalar_to_double(array->dtype, scalar_load(array->dtype, array->data, index));
}

/* floor(inputs * scale), as a size. A float32 scale is a fraction with a small denominator. */
static Size scaled_size(Builder *b, Size inputs, double scale)
{
    if (!(scale >= 0x1p-16 && scale <= 0x1p16))
        fail(b->context, "a scale of %g is out of range", scale);
    int64_t denominator = 1;
    for (scale = (float)scale; scale != floor(scale); scale *= 2)
        denominator *= 2;
    return size_div_int(size_mul_int(inputs, (int64_t)scale), denominator);
}

static void keep_aspect_ratio(Builder *b, Call *call, int count, Stretch *stretches)
{
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy = arg_choice(call, "keep_aspect_ratio_policy", policies);
    double scale = policy == 1 ? INFINITY : 0;
    for (int i = 0; policy && i < count; i++)
        scale = (policy == 1 ? fmin : fmax)(scale, stretches[i].scale);
    for (Stretch *s = stretches; policy && s < stretches + count; s++) {
        if (s->scale == 0 || scale > 0x1p16)
            fail(b->context, "keeping the aspect ratio needs fixed sizes that are not zero");
        s->scale = scale;
        s->outputs = ir_size(b, (int64_t)floor(scale * (double)s->inputs->value + 0.5));
    }
}

static Value *resize(Builder *b, Call *call)
{
    static const char *const sometimes_idle[] = {"antialias", "cubic_coeff_a", "exclude_outside",
                                                 "extrapolation_value", "nearest_mode"};
    for (size_t i = 0; i < COUNT_OF(sometimes_idle); i++)
        arg_ignore(call, sometimes_idle[i]);
    Value *x = onnx_input_of_rank(call, 0, 1, MAX_RANK);
    int axes[MAX_RANK], named = onnx_axes(call, NO_INPUT, "axes", x->shape.rank, axes);
    int count = named ? named : x->shape.rank;
    Shape sizes = onnx_shape(call, 3, "sizes");
    if (sizes.rank && sizes.rank != count)
        fail(b->context, "`sizes` must have %d items", count);

    Stretch stretches[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        Stretch *s = &stretches[i];
        *s = (Stretch){.axis = named ? axes[i] : i, .outputs = sizes.dims[i], .to = 1};
        s->inputs = x->shape.dims[s->axis];
        if (!sizes.rank) {
            s->scale =
                known_item(b, onnx_input(call, onnx_opset(call) < 11 ? 1 : 2), i, count, "scales");
            s->outputs = scaled_size(b, s->inputs, s->scale);
        } else if (size_is_constant(s->inputs) && size_is_constant(s->outputs) &&
                   s->inputs->value) {
            s->scale = (double)s->outputs->value / (double)s->inputs->value;
        }
        if (coordinate_mode(call) == CROP) {
            s->from = known_item(b, onnx_input(call, 1), i, 2 * count, "roi");
            s->to = known_item(b, onnx_input(call, 1), count + i, 2 * count, "roi");
        }
    }
    arg_ignore(call, "keep_aspect_ratio_policy");
    keep_aspect_ratio(b, call, sizes.rank, stretches);
    for (int i = 0; i < count; i++)
        x = stretch(b, call, x, &stretches[i]);
    return x;
}

static Value *grid_sample(Builder *b, Call *call)
{
    static const char *const modes[] = {"linear", "nearest", "cubic", "bilinear",
                                        "",       "bicubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    return ATEN(call, "grid_sampler", TENSOR("input", onnx_input(call, 0)),
                TENSOR("grid", onnx_input(call, 1)),
                INTEGER(b, "interpolation_mode", arg_choice(call, "mode", modes) % 3),
                INTEGER(b, "padding_mode", arg_choice(call, "padding_mode", paddings)),
                INTEGER(b, "align_corners", arg_int_or(call, "align_corners", 0)));
}

static Value *affine_grid(Builder *b, Call *call)
{
    Shape size = onnx_shape(call, 1, "size");
    return ATEN(call, "affine_grid_generator", TENSOR("theta", onnx_input(call, 0)),
                onnx_size_list(b, "size", size.rank, size.dims),
                INTEGER(b, "align_corners", arg_int_or(call, "align_corners", 0)));
}

static const Operator rows[] = {
    ONNX("Resize", resize),
    ONNX("Upsample", resize),
    ONNX("GridSample", grid_sample),
    ONNX("AffineGrid", affine_grid),
};
OPERATOR_GROUP(onnx_resize, rows);
