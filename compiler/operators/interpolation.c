/* F.interpolate, one axis at a time. Each axis has vectors of source indices and weights, which
 * fold to constants where the sizes are fixed. They are computed in floats, step for step as eager
 * does, so that both round a position to the same sample. */
#include "operators/resampling.h"
#include "operators/vocabulary.h"

/* A row's variant is its number of spatial axes, plus a mode. */
enum {
    SPATIAL_MASK = 3,
    NEAREST = 4,
    NEAREST_EXACT = 8,
    LINEAR = 12,
    CUBIC = 16,
    LANCZOS = 20,
    ANTIALIAS = 32
};

typedef struct {
    int axis, mode;
    Size input, output;
    double factor; /* the caller's scale factor, or 0 */
    bool aligns_corners;
    DType dtype; /* of positions and weights */
} Resize;

/* Input samples for each output sample. */
static Value *step_of(Builder *b, const Resize *r)
{
    if (r->factor > 0 && !r->aligns_corners)
        return ir_number(b, r->dtype, 1 / r->factor);
    int64_t ends = r->aligns_corners ? -1 : 0;
    Size steps = size_add_int(r->output, ends);
    Size span = size_mul(size_add_int(r->input, ends), size_less(ir_size(b, 0), steps));
    Value *numerator = size_as(b, span, r->dtype);
    return ir_div(b, numerator, size_as(b, size_max_int(steps, 1), r->dtype));
}

static Value *scaled_outputs(Builder *b, const Resize *r, bool at_centres)
{
    Value *output = ir_cast(b, count_up(b, r->output), r->dtype);
    Value *step = step_of(b, r);
    return ir_mul(b, at_centres ? plus(b, output, 0.5) : output, step);
}

static Value *take_samples(Builder *b, const Resize *r, Value *x, Value *position)
{
    return take_along(b, x, r->axis,
                      along_axis(b, clamped_index(b, position, r->input), r->axis, x->shape.rank));
}

/* The outputs for each input, if either is stated or plain to see; else 0. */
static double ratio_of(const Resize *r)
{
    Size ratio = size_div(r->output, size_max_int(r->input, 1));
    return r->factor > 0 ? r->factor : size_is_constant(ratio) ? (double)ratio->value : 0;
}

/* The whole number of times that each sample repeats, if rounding cannot disturb that; else 0. */
static int64_t repetitions(const Resize *r)
{
    int64_t count = (int64_t)fmin(ratio_of(r), INT32_MAX);
    if (count < 1 || ratio_of(r) != (double)count || size_mul_int(r->input, count) != r->output)
        return 0;
    return (double)(float)(1.0 / (double)count) * (double)count > 1 - 0x1p-25 ? count : 0;
}

static Value *resize_nearest(Builder *b, const Resize *r, Value *x)
{
    int64_t count = repetitions(r);
    if (count == 0)
        return take_samples(b, r, x, scaled_outputs(b, r, r->mode == NEAREST_EXACT));
    Shape shape = x->shape;
    shape.dims[r->axis] = r->output;
    Map map = map_identity(&shape);
    map.index[r->axis] = size_div_int(map.index[r->axis], count);
    return ir_map(b, x, shape, &map);
}

Value *cubic_kernel(Builder *b, Value *offset, double sharpness)
{
    const double a = sharpness;
    Value *t = ir_abs(b, offset);
    Value *inner = polynomial(b, t, 4, (const double[]){a + 2, -(a + 3), 0, 1});
    Value *outer = polynomial(b, t, 4, (const double[]){a, -5 * a, 8 * a, -4 * a});
    outer = only_if(b, below(b, t, 2), outer);
    return ir_select(b, below(b, t, 1), inner, outer);
}

static int radius_of(const Resize *r)
{
    return r->mode == LINEAR ? 1 : r->mode == CUBIC ? 2 : 3;
}

static Value *antialiasing_kernel(Builder *b, const Resize *r, Value *offset)
{
    if (r->mode == CUBIC)
        return cubic_kernel(b, offset, -0.5);
    if (r->mode == LINEAR)
        return at_least(b, subtract_from(b, 1, ir_abs(b, offset)), 0);
    Value *window = cardinal_sine(b, over(b, offset, radius_of(r)));
    Value *weight = ir_mul(b, cardinal_sine(b, offset), window);
    return only_if(b, below(b, ir_abs(b, offset), radius_of(r)), weight);
}

static Value *resize_smoothly(Builder *b, const Resize *r, Value *x)
{
    Value *position = scaled_outputs(b, r, !r->aligns_corners);
    if (!r->aligns_corners)
        position = plus(b, position, -0.5);
    if (r->mode == LINEAR) {
        Value *own = ir_cast(b, count_up(b, r->output), r->dtype);
        Value *is_same = size_as(b, size_equal(r->input, r->output), DTYPE_BOOL);
        position = ir_select(b, is_same, own, at_least(b, position, 0));
    }
    Value *base = ir_floor(b, position);
    Value *fraction = ir_sub(b, position, base);
    ExactPosition exact;
    bool is_exact =
        !r->aligns_corners && exact_position(x, r->axis, r->output, ratio_of(r),
                                             1 - (int64_t)fmin(ratio_of(r), INT32_MAX), &exact);
    if (is_exact && r->mode == LINEAR)
        exact.numerator = size_max_int(exact.numerator, 0);
    if (is_exact)
        fraction = exact_fraction(b, &exact, r->dtype);
    int radius = radius_of(r);
    Value *total = NULL;
    for (int tap = 1 - radius; tap <= radius; tap++) {
        Value *weight = r->mode == CUBIC ? cubic_kernel(b, plus(b, fraction, -tap), -0.75)
                        : tap == 1       ? fraction
                                         : subtract_from(b, 1, fraction);
        Value *samples =
            is_exact ? exact_samples(b, &exact, x, tap) : take_samples(b, r, x, plus(b, base, tap));
        Value *term = ir_mul(b, samples, along_axis(b, weight, r->axis, x->shape.rank));
        total = total ? ir_add(b, total, term) : term;
    }
    return total;
}

static Size widest_step(Builder *b, const Resize *r)
{
    if (r->factor > 0 && !r->aligns_corners)
        return ir_size(b, (int64_t)fmin(ceil(1 / r->factor), INT32_MAX));
    int64_t ends = r->aligns_corners ? -1 : 0;
    return size_div_up(size_add_int(r->input, ends),
                       size_max_int(size_add_int(r->output, ends), 1));
}

/* The filter widens with the step, and is normalised over the taps that lie within the input. */
static Value *resize_antialiased(Builder *b, const Resize *r, Value *x)
{
    int radius = radius_of(r);
    Size taps = size_add_int(size_mul_int(size_max_int(widest_step(b, r), 1), 2L * radius), 1);
    Value *width = at_least(b, step_of(b, r), 1);
    Value *centre = ir_unsqueeze(b, scaled_outputs(b, r, true), 1);
    Value *first = ir_floor(b, plus(b, ir_sub(b, centre, times(b, width, radius)), 0.5));
    first = at_least(b, first, 0);
    Value *position = ir_add(b, first, ir_cast(b, count_up(b, taps), r->dtype));
    Value *offset = ir_div(b, plus(b, ir_sub(b, position, centre), 0.5), width);
    Value *weight = antialiasing_kernel(b, r, offset);
    weight = only_if(b, ir_lt(b, position, size_as(b, r->input, r->dtype)), weight);
    Value *total = sum_over(b, weight, axis_bit(1));
    weight = ir_div(b, weight, number_if(b, equals(b, total, 0), 1, total));

    /* Eager leaves an axis alone if its size does not change. */
    Value *is_same = size_as(b, size_equal(r->input, r->output), DTYPE_BOOL);
    Value *own = ir_cast(b, ir_unsqueeze(b, count_up(b, r->output), 1), r->dtype);
    weight = ir_select(b, is_same, ir_cast(b, ir_eq(b, position, own), r->dtype), weight);

    int rank = x->shape.rank;
    Shape shape = x->shape;
    shape.dims[r->axis] = r->output;
    Map map = map_identity(&shape);
    map.index[r->axis] = size_index(rank + 1, r->input);
    shape_append(&shape, taps);
    Value *index = clamped_index(b, position, r->input);
    for (int axis = r->axis + 1; axis < rank; axis++) {
        index = ir_unsqueeze(b, index, 1);
        weight = ir_unsqueeze(b, weight, 1);
    }
    Value *samples = ir_gather(b, x, shape, &map, 1, &index, &r->input);
    /* A tap that is not used must not pass on NaN. */
    samples = number_if(b, equals(b, weight, 0), 0, samples);
    return ir_drop_axes(b, sum_over(b, ir_mul(b, samples, weight), axis_bit(rank)), axis_bit(rank));
}

/* floor(size * factor), as a size expression where that is exact. */
static Size scaled_size(Builder *b, Size size, double factor)
{
    enum { DENOMINATOR = 1024 };
    if (!(factor > 0 && factor < INT32_MAX))
        fail(b->context, "a scale factor is %g, but must be positive and below 2^31", factor);
    if (factor * DENOMINATOR == floor(factor * DENOMINATOR))
        return size_div_int(size_mul_int(size, (int64_t)(factor * DENOMINATOR)), DENOMINATOR);
    double highest = (double)size_range(size).high * factor;
    Range range = {0, highest < 0x1p53 ? (int64_t)highest : INT64_MAX};
    if (size_is_constant(size))
        return ir_size(b, range.high);
    return ir_read(b, ir_cast(b, times(b, size_as(b, size, DTYPE_F64), factor), DTYPE_I64), range);
}

static void read_size(Builder *b, Call *call, Resize *r, int spatial)
{
    static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
    int i = r->axis - 2;
    Argument factors = arg_list(call, "scale_factors");
    Shape sizes = arg_sizes(call, "output_size");
    if (sizes.rank == spatial) {
        r->factor = arg_float_or(call, spatial == 1 ? "scales" : names[3 - spatial + i], 0);
        r->output = sizes.dims[i];
    } else if (factors.count == spatial) {
        Argument factor = factors.items[i];
        if (factor.kind == ARGUMENT_INT && size_is_constant(factor.size))
            factor = argument_float((double)factor.size->value);
        if (factor.kind != ARGUMENT_FLOAT || factor.value)
            fail(b->context, "`scale_factors` must be known at compile time; pass `size` instead");
        r->factor = factor.real;
        r->output = scaled_size(b, r->input, r->factor);
    } else {
        fail(b->context, "it needs %d output sizes or as many scale factors", spatial);
    }
    ir_check(b, size_less(ir_size(b, 0), size_min(r->input, r->output)), CHECK_SIZE_MISMATCH,
             "cannot resize from or to a size of zero");
}

/* Eager's kernel for small images disregards the factor if a size stays or exactly doubles. */
static void apply_small_image_rule(Resize *axes)
{
    enum { SMALL_IMAGE = 128 };
    Size outline = size_add(axes[0].output, axes[1].output);
    for (int i = 0; i < 2 && size_range(outline).high <= SMALL_IMAGE; i++)
        if (axes[i].output == axes[i].input || axes[i].output == size_mul_int(axes[i].input, 2))
            axes[i].factor = 0;
}

static Value *decompose_interpolate(Builder *b, Call *call)
{
    int spatial = call->row->variant & SPATIAL_MASK;
    int mode = call->row->variant & ~(SPATIAL_MASK | ANTIALIAS);
    Value *x = arg_of_rank(call, "self", spatial + 2, spatial + 2);
    if (mode >= LINEAR && !dtype_is_float(x->dtype))
        fail(b->context, "only the nearest modes support %s; convert to float32 first",
             dtype_user_name(x->dtype));
    Resize axes[SPATIAL_MASK];
    for (int i = 0; i < spatial; i++) {
        axes[i] = (Resize){2 + i, mode, x->shape.dims[2 + i], .dtype = floating_dtype(x->dtype)};
        axes[i].aligns_corners = arg_bool_or(call, "align_corners", false);
        read_size(b, call, &axes[i], spatial);
    }
    if (mode == NEAREST && spatial == 2)
        apply_small_image_rule(axes);

    /* Along the last axis each tap is a gather, so wide filters go there when the least is left. */
    bool shrinks = spatial > 1 && call->row->variant & ANTIALIAS &&
                   size_is_less_equal(axes[0].input, axes[0].output) != PROVED;
    for (int step = 0; step < spatial; step++) {
        int i = shrinks ? step : spatial - 1 - step;
        if (axes[i].input == axes[i].output && (mode == LINEAR || axes[i].factor == 0))
            continue;
        x = call->row->variant & ANTIALIAS ? resize_antialiased(b, &axes[i], x)
            : mode >= LINEAR               ? resize_smoothly(b, &axes[i], x)
                                           : resize_nearest(b, &axes[i], x);
    }
    return x;
}

#define RESIZE(name, kind) \
    {name, .tensor = decompose_interpolate, .variant = (kind), .format = FORMAT_SUGGESTED}

static const Operator rows[] = {
    RESIZE("aten.upsample_nearest1d", 1 | NEAREST),
    RESIZE("aten.upsample_nearest2d", 2 | NEAREST),
    RESIZE("aten.upsample_nearest3d", 3 | NEAREST),
    RESIZE("aten._upsample_nearest_exact1d", 1 | NEAREST_EXACT),
    RESIZE("aten._upsample_nearest_exact2d", 2 | NEAREST_EXACT),
    RESIZE("aten._upsample_nearest_exact3d", 3 | NEAREST_EXACT),
    RESIZE("aten.upsample_linear1d", 1 | LINEAR),
    RESIZE("aten.upsample_bilinear2d", 2 | LINEAR),
    RESIZE("aten.upsample_trilinear3d", 3 | LINEAR),
    RESIZE("aten.upsample_bicubic2d", 2 | CUBIC),
    RESIZE("aten._upsample_bilinear2d_aa", 2 | LINEAR | ANTIALIAS),
    RESIZE("aten._upsample_bicubic2d_aa", 2 | CUBIC | ANTIALIAS),
    RESIZE("aten._upsample_lanczos2d_aa", 2 | LANCZOS | ANTIALIAS),
};
OPERATOR_GROUP(interpolation, rows);
