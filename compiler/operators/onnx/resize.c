/* ONNX's resampling. Resize works on one axis at a time: each output has a position in the input,
 * and is the weighted sum of the elements around it. Positions and weights depend on sizes alone,
 * so with fixed shapes they fold into tables.
 *
 * Sizes and positions are rounded to float32 at each step, as in ONNX Runtime and PyTorch, because
 * that decides which pixel is nearest, and that 10 by 0.7 is 7. ONNX's reference evaluator differs.
 */
#include "ir/integer.h"
#include "operators/onnx/size_trace.h"
#include "operators/resampling.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, SHIFTED, CROP };

typedef struct {
    int axis;
    Size inputs, outputs;
    Value *scale;    /* a float32 scalar, and a fill if it is known */
    double from, to; /* the region of interest */
} Stretch;

static Value *real(Builder *b, Size size)
{
    return size_as(b, size, DTYPE_F32);
}

static double known_scale(const Stretch *s) /* or 0 */
{
    return value_is(s->scale, OP_FILL) ? s->scale->node->attributes.scalar.real : 0;
}

static int coordinate_mode(Call *call)
{
    static const char *const names[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    return onnx_opset(call) < 11 ? ASYMMETRIC
                                 : arg_choice(call, "coordinate_transformation_mode", names);
}

static Value *source_positions(Builder *b, int mode, const Stretch *s, Value *k)
{
    Value *inputs = real(b, s->inputs), *outputs = real(b, s->outputs), *last = plus(b, inputs, -1);
    Value *shifted = ir_div(b, plus(b, k, 0.5), s->scale), *centred = plus(b, shifted, -0.5);
    Value *is_single = equals(b, outputs, 1), *gaps = plus(b, outputs, -1);
    switch (mode) {
    case HALF_PIXEL:
        return centred;
    case SYMMETRIC: { /* the one mode that ONNX Runtime sums in float64 */
        Value *lost = subtract_from(b, 1, ir_div(b, outputs, ir_mul(b, s->scale, inputs)));
        Value *offset = ir_cast(b, ir_mul(b, times(b, inputs, 0.5), lost), DTYPE_F64);
        shifted =
            ir_div(b, plus(b, ir_cast(b, k, DTYPE_F64), 0.5), ir_cast(b, s->scale, DTYPE_F64));
        return ir_cast(b, plus(b, ir_add(b, offset, shifted), -0.5), DTYPE_F32);
    }
    case PYTORCH_HALF_PIXEL:
        return number_if(b, is_single, 0, centred);
    case ALIGN_CORNERS:
        return number_if(b, is_single, 0, ir_div(b, ir_mul(b, k, last), gaps));
    case ASYMMETRIC:
        return ir_div(b, k, s->scale);
    case SHIFTED:
        return shifted;
    default: {
        Value *spread = ir_div(b, ir_mul(b, times(b, k, s->to - s->from), last), gaps);
        return ir_select(b, is_single, times(b, last, (s->from + s->to) / 2),
                         ir_add(b, times(b, last, s->from), spread));
    }
    }
}

enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };

static int rounding_rule(Call *call)
{
    static const char *const names[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
    return onnx_opset(call) < 11 ? FLOOR : arg_choice(call, "nearest_mode", names);
}

static Value *nearest_position(Builder *b, Call *call, const Stretch *s, Value *position)
{
    Value *down = ir_floor(b, position), *up = ir_unary(b, ELEMENT_CEIL, position);
    if (onnx_opset(call) < 11)
        return ir_select(b, below(b, s->scale, 1), up, down);
    int rule = rounding_rule(call);
    if (rule >= FLOOR)
        return rule == FLOOR ? down : up;
    Value *part = ir_sub(b, position, down);
    return rule == PREFER_FLOOR ? ir_select(b, above(b, part, 0.5), up, down)
                                : ir_select(b, below(b, part, 0.5), down, up);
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

/* The whole positions [outputs, taps] around each position, and their weights, which add up to 1.
 */
static Value *tap_weights(Builder *b, Call *call, int mode, const Stretch *s, Value *position,
                          Value **taps)
{
    Size reach = ir_size(b, mode);
    Value *narrowing = number_like(b, position, 1);
    if (arg_int_or(call, "antialias", 0)) {
        narrowing = at_most(b, s->scale, 1);
        Size wide = known_scale(s) != 0
                        ? ir_size(b, (int64_t)ceil(mode / known_scale(s)))
                        : size_div_up(size_mul_int(s->inputs, mode), size_max_int(s->outputs, 1));
        reach = size_max(reach, wide);
    }
    Value *offsets =
        ir_sub(b, count_up(b, size_mul_int(reach, 2)), ir_from_size(b, size_add_int(reach, -1)));
    position = ir_unsqueeze(b, position, 1);
    *taps = ir_add(b, ir_floor(b, position), ir_cast(b, offsets, DTYPE_F32));
    Value *weights =
        tap_weight(b, call, mode, ir_mul(b, ir_abs(b, ir_sub(b, *taps, position)), narrowing));
    if (arg_int_or(call, "exclude_outside", 0))
        weights = only_if(b, ir_and(b, above(b, *taps, -1), ir_lt(b, *taps, real(b, s->inputs))),
                          weights);
    return ir_div(b, weights, sum_over(b, weights, axis_bit(1)));
}

static Value *interpolate(Builder *b, Call *call, int mode, Value *x, const Stretch *s,
                          Value *position)
{
    enum { MOST_UNROLLED = 8 };
    int rank = x->shape.rank;
    Value *taps, *weights = ir_cast(b, tap_weights(b, call, mode, s, position, &taps), x->dtype);
    Size count = last_size(taps);
    if (!size_is_constant(count) || count->value > MOST_UNROLLED) {
        Value *near = onnx_select(b, ir_move_axis(b, x, s->axis, rank - 1), rank - 1,
                                  clamped_index(b, taps, s->inputs));
        Value *y =
            ir_drop_axes(b, sum_over(b, ir_mul(b, near, weights), axis_bit(rank)), axis_bit(rank));
        return ir_move_axis(b, y, rank - 1, s->axis);
    }
    Value *y = number_like(b, x, 0);
    for (int64_t i = 0; i < count->value; i++) {
        Value *share = along_axis(b, element_at(b, weights, 1, ir_size(b, i)), s->axis, rank);
        y = ir_add(b, y, ir_mul(b, share, sample(b, x, s, element_at(b, taps, 1, ir_size(b, i)))));
    }
    return y;
}

/* Gives NULL unless the axis is a stream's. */
static Value *stretch_exactly(Builder *b, Call *call, int mode, Value *x, const Stretch *s)
{
    int coordinates = coordinate_mode(call);
    int64_t count = (int64_t)known_scale(s);
    int64_t offset = coordinates == ASYMMETRIC ? 0 : coordinates == SHIFTED ? 1 : 1 - count;
    if (mode == NEAREST) {
        const int64_t roundings[] = {
            [PREFER_FLOOR] = count - 1, [PREFER_CEIL] = count, [FLOOR] = 0, [CEIL] = 2 * count - 1};
        offset += roundings[rounding_rule(call)];
    }
    ExactPosition at;
    if (coordinates == ALIGN_CORNERS || coordinates == CROP ||
        arg_int_or(call, "exclude_outside", 0) ||
        !exact_position(x, s->axis, s->outputs, known_scale(s), offset, &at))
        return NULL;
    if (mode == NEAREST)
        return exact_samples(b, &at, x, 0);
    Value *fraction = exact_fraction(b, &at, DTYPE_F32), *y = number_like(b, x, 0);
    for (int tap = 1 - mode; tap <= mode; tap++) {
        Value *weight = tap_weight(b, call, mode, ir_abs(b, plus(b, fraction, -tap)));
        weight = along_axis(b, ir_cast(b, weight, x->dtype), s->axis, x->shape.rank);
        y = ir_add(b, y, ir_mul(b, weight, exact_samples(b, &at, x, tap)));
    }
    return y;
}

static Value *stretch(Builder *b, Call *call, Value *x, const Stretch *s, Size keeps_shape)
{
    static const char *const modes[] = {"nearest", "linear", "cubic", "bilinear", NULL};
    int mode = arg_choice(call, "mode", modes), coordinates = coordinate_mode(call);
    mode = mode > CUBIC ? LINEAR : mode;
    bool crops = s->from != 0 || s->to != 1;
    if (!crops && (size_is(keeps_shape, 1) || known_scale(s) == 1))
        return x;
    if (mode != NEAREST && dtype_is_integer(x->dtype) && dtype_bytes(x->dtype) == 1)
        x = ir_cast(b, x, DTYPE_F32); /* until the last axis is done */
    if (mode != NEAREST && !dtype_is_float(x->dtype))
        fail(b->context, "only floats and bytes can be interpolated, not %s",
             dtype_user_name(x->dtype));
    ir_check(b, size_less(ir_size(b, 0), s->inputs), CHECK_ASSERTION,
             "an empty axis cannot be resized");
    Value *exact = stretch_exactly(b, call, mode, x, s);
    if (exact)
        return exact;
    Value *k = ir_cast(b, count_up(b, s->outputs), DTYPE_F32);
    Value *position = source_positions(b, coordinates, s, k);
    if (!crops && !size_is(keeps_shape, 0))
        position = ir_select(b, size_as(b, keeps_shape, DTYPE_BOOL), k, position);
    if (!crops && known_scale(s) == 0)
        position = ir_select(b, equals(b, s->scale, 1), k, position);
    x = mode == NEAREST ? sample(b, x, s, nearest_position(b, call, s, position))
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

static void read_scale(Builder *b, Value *scales, int index, Stretch *s)
{
    Size at = ir_size(b, index);
    Walk walk = {.b = b};
    Scalar known;
    Fraction scale = traced_fraction(&walk, scales, &at);
    s->scale = element_at(b, scales, 0, at);
    if (traced_constant(&walk, traced_origin(&walk, scales, &at), &known)) {
        if (!(known.real >= 0x1p-16 && known.real <= 0x1p16))
            fail(b->context, "a scale of %g is out of range", known.real);
        s->scale = ir_number(b, DTYPE_F32, known.real);
    } else if (!scale.over) {
        fail(b->context, "`scales` must come from constants and shapes. If it is an input of the "
                         "model, bind it with --constant");
    }
    Value *whole = ir_floor(b, ir_mul(b, s->scale, real(b, s->inputs)));
    Fraction length = fraction_product(scale, fraction_of_size(b, s->inputs));
    if (value_is(whole, OP_FILL)) {
        s->outputs = ir_size(b, (int64_t)whole->node->attributes.scalar.real);
    } else if (scale.under == s->inputs) { /* the way to write a size before opset 11 */
        s->outputs = size_max_int(scale.over, 0);
    } else {
        /* A scale such as 2 or 1.5 needs no rounding, though the input's size may lack a bound. */
        if (scale.accuracy == EXACT && size_is_constant(scale.over) && scale.under->value <= 8)
            length.accuracy = EXACT;
        s->outputs = size_max_int(fraction_whole(b, length, ELEMENT_FLOOR, whole), 0);
    }
}

static Value *scales_input(Builder *b, Call *call, int count)
{
    Value *scales = arg_given(call, "scales") ? onnx_list(call, "scales", DTYPE_F32)
                                              : onnx_input(call, onnx_opset(call) < 11 ? 1 : 2);
    if (scales->dtype != DTYPE_F32 || scales->shape.rank != 1 || !size_is(last_size(scales), count))
        fail(b->context, "`scales` must be %d floats", count);
    return scales;
}

static void keep_aspect_ratio(Builder *b, Call *call, int count, Stretch *stretches)
{
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy = arg_choice(call, "keep_aspect_ratio_policy", policies);
    float scale = policy == 1 ? INFINITY : 0;
    for (int i = 0; policy && i < count; i++)
        scale = (policy == 1 ? fminf : fmaxf)(scale, (float)known_scale(&stretches[i]));
    for (Stretch *s = stretches; policy && s < stretches + count; s++) {
        if (known_scale(s) == 0 || !size_is_constant(s->inputs) || !(scale <= 0x1p16))
            fail(b->context, "keeping the aspect ratio needs fixed sizes that are not zero");
        s->scale = ir_number(b, DTYPE_F32, scale);
        s->outputs = ir_size(b, llroundf(scale * (float)s->inputs->value));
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
        if (!sizes.rank)
            read_scale(b, scales_input(b, call, count), i, s);
        else if (s->outputs == s->inputs)
            s->scale = ir_number(b, DTYPE_F32, 1);
        else
            s->scale = ir_div(b, real(b, s->outputs), real(b, s->inputs));
        if (coordinate_mode(call) == CROP) {
            s->from = known_item(b, onnx_input(call, 1), i, 2 * count, "roi");
            s->to = known_item(b, onnx_input(call, 1), count + i, 2 * count, "roi");
        }
    }
    arg_ignore(call, "keep_aspect_ratio_policy");
    keep_aspect_ratio(b, call, sizes.rank, stretches);
    Size keeps_shape = ir_size(b, 1); /* then it is a copy, whatever the scales */
    for (int i = 0; i < count; i++)
        keeps_shape = size_and(keeps_shape, size_equal(stretches[i].outputs, stretches[i].inputs));
    DType dtype = x->dtype;
    for (int i = 0; i < count; i++)
        x = stretch(b, call, x, &stretches[i], keeps_shape);
    if (x->dtype == dtype)
        return x;
    x = ir_cast(b, ir_unary(b, ELEMENT_ROUND, x), DTYPE_I32);
    return ir_saturate(b, x, integer_range(dtype, 0));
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
