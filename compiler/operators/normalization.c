/* Batch, instance, layer, group, RMS and weight normalisation. */
#include "operators/vocabulary.h"

enum { WITH_STATISTICS = 1, WITH_RESERVE = 2, ALWAYS_TRAINING = 4 };

typedef struct {
    Value *mean, *variance, *scale; /* scale is 1 / sqrt(variance + eps) */
    Value *normalized;
} Moments;

static Value *inverse_deviation(Builder *b, Value *variance, double eps)
{
    return reciprocal(b, ir_sqrt(b, plus(b, variance, eps)));
}

/* The element that lies `halves` halves of the way along each of `axes`, or 0 if they are empty. */
static Value *sample_over(Builder *b, Value *x, uint32_t axes, int halves)
{
    Shape shape = x->shape;
    Map map = map_identity(&shape);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axes & axis_bit(axis)) {
            Size last = size_add_int(shape.dims[axis], -1);
            map.index[axis] = size_div_int(size_mul_int(last, halves), 2);
            map_require(&map, size_nonnegative(last));
            shape.dims[axis] = ir_size(b, 1);
        }
    }
    return ir_map_or(b, x, shape, &map, number_like(b, x, 0));
}

/* An element is at most sqrt(n) deviations from the mean. That matters only in a long row, which
 * takes the median of three in case one is an outlier. */
Value *pivot_over(Builder *b, Value *x, uint32_t axes)
{
    enum { LONG_ROW = 4096 };
    Value *pivot = sample_over(b, x, axes, 0);
    if (size_range(count_over(b, x, axes)).high > LONG_ROW) {
        Value *middle = sample_over(b, x, axes, 1), *last = sample_over(b, x, axes, 2);
        Value *low = ir_binary(b, ELEMENT_MIN, pivot, last);
        Value *high = ir_binary(b, ELEMENT_MAX, pivot, last);
        pivot = ir_binary(b, ELEMENT_MAX, low, ir_binary(b, ELEMENT_MIN, middle, high));
    }
    return pivot;
}

/* The distances from an element are small where a plain sum would lose x's spread in its offset. */
Value *centre_over(Builder *b, Value *x, uint32_t axes)
{
    Value *pivot = pivot_over(b, x, axes);
    return ir_add(b, pivot, mean_over(b, ir_sub(b, x, pivot), axes));
}

/* In two passes, because the mean of squares less the square of the mean cancels. */
static Moments normalize(Builder *b, Value *x, uint32_t axes, double eps)
{
    Moments m = {.mean = centre_over(b, x, axes)};
    Value *centred = ir_sub(b, x, m.mean);
    m.variance = mean_over(b, square(b, centred), axes);
    m.scale = inverse_deviation(b, m.variance, eps);
    m.normalized = ir_mul(b, centred, m.scale);
    return m;
}

static Value *affine(Builder *b, Value *x, Value *weight, Value *bias)
{
    if (weight)
        x = ir_mul(b, x, ir_cast(b, weight, x->dtype));
    return bias ? ir_add(b, x, ir_cast(b, bias, x->dtype)) : x;
}

Value *layer_norm_over(Builder *b, Value *x, uint32_t axes, Value *weight, Value *bias, double eps)
{
    return affine(b, normalize(b, x, axes, eps).normalized, weight, bias);
}

static Value *channel_affine(Builder *b, Value *x, Value *weight, Value *bias)
{
    weight = weight ? along_axis(b, weight, 1, x->shape.rank) : NULL;
    bias = bias ? along_axis(b, bias, 1, x->shape.rank) : NULL;
    return affine(b, x, weight, bias);
}

static Value *learned_channel_affine(Builder *b, Call *call, Value *x)
{
    return channel_affine(b, x, arg_tensor_or_null(call, "weight"),
                          arg_tensor_or_null(call, "bias"));
}

/* The scale and shift depend on weights alone, so they fold, and then into a convolution. */
static Value *apply_running_statistics(Builder *b, Call *call, Value *x, double eps)
{
    Value *variance = ir_cast(b, arg_tensor(call, "running_var"), x->dtype);
    Value *scale = times_arg(call, inverse_deviation(b, variance, eps), "weight");
    Value *offset = ir_mul(b, ir_cast(b, arg_tensor(call, "running_mean"), x->dtype), scale);
    Value *shift = ir_sub(b, arg_as_or(call, "bias", x->dtype, 0), offset);
    return channel_affine(b, x, scale, shift);
}

static void update_running(Builder *b, Call *call, const char *name, Value *observed)
{
    Value *running = arg_tensor_or_null(call, name);
    if (!running)
        return;
    if (value_is_element(running, ELEMENT_CAST)) /* a 16-bit buffer arrives widened */
        running = running->node->operands[0];
    double momentum = arg_float_or(call, "momentum", 0.1);
    Value *news = times(b, flattened(b, mean_over(b, observed, axis_bit(0))), momentum);
    Value *kept = times(b, ir_cast(b, running, news->dtype), 1 - momentum);
    ir_write(b, running, ir_cast(b, ir_add(b, kept, news), running->dtype));
}

/* Normalises each channel by its running statistics, or if `measures` by those over `axes`. */
static Moments normalize_channels(Builder *b, Call *call, Value *x, bool measures, uint32_t axes)
{
    double eps = arg_float_or(call, "eps", 1e-5);
    arg_ignore(call, "momentum");
    if (!measures) {
        Value *empty = ir_broadcast(b, number_like(b, x, 0), (Shape){1, {ir_size(b, 0)}});
        return (Moments){empty, empty, empty, apply_running_statistics(b, call, x, eps)};
    }
    Moments m = normalize(b, x, axes, eps);
    m.normalized = learned_channel_affine(b, call, m.normalized);
    Value *count = size_as(b, count_over(b, x, axes), x->dtype);
    Value *unbiased = ir_mul(b, m.variance, ir_div(b, count, plus(b, count, -1)));
    update_running(b, call, "running_mean", m.mean);
    update_running(b, call, "running_var", unbiased);
    return m;
}

static Argument decompose_batch_norm(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "input", 2, MAX_RANK);
    int variant = call->row->variant;
    bool is_training = arg_bool_or(call, "training", variant & ALWAYS_TRAINING);
    uint32_t axes = axes_between(0, x->shape.rank) & ~axis_bit(1);
    Moments m = normalize_channels(b, call, x, is_training, axes);
    Value *y = m.normalized;
    if (!(variant & WITH_STATISTICS))
        return argument_tensor(y);
    Value *results[] = {y, m.mean, m.scale, NULL};
    for (int i = 1; i < 3; i++)
        results[i] = flattened(b, results[i]);
    results[3] = ir_fill(b, DTYPE_U8, (Shape){1, {ir_size(b, 0)}}, (Scalar){.integer = 0});
    return tensor_results(b, variant & WITH_RESERVE ? 4 : 3, results);
}

static Value *decompose_instance_norm(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "input", 2, MAX_RANK);
    bool measures = arg_bool_or(call, "use_input_stats", true);
    Moments m = normalize_channels(b, call, x, measures, axes_between(2, x->shape.rank));
    return m.normalized;
}

static uint32_t read_normalized_axes(Builder *b, Call *call, const Value *x)
{
    Shape tail = arg_sizes(call, "normalized_shape");
    int first = x->shape.rank - tail.rank;
    if (first < 0)
        fail(b->context, "`normalized_shape` is %s, but the input has shape %s",
             shape_text(b->context, &tail), shape_text(b->context, &x->shape));
    for (int i = 0; i < tail.rank; i++)
        ir_require_equal(b, x->shape.dims[first + i], tail.dims[i],
                         "the input's last sizes and `normalized_shape`");
    return axes_between(first, x->shape.rank);
}

static Argument with_statistics(Builder *b, Call *call, Value *y, Value *mean, Value *scale)
{
    return call->row->variant & WITH_STATISTICS ? RESULTS(b, y, mean, scale) : argument_tensor(y);
}

static Argument decompose_layer_norm(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input");
    arg_ignore(call, "cudnn_enable");
    uint32_t axes = read_normalized_axes(b, call, x);
    Moments m = normalize(b, x, axes, arg_float_or(call, "eps", 1e-5));
    Value *y = plus_arg(call, times_arg(call, m.normalized, "weight"), "bias");
    if (size_is(count_over(b, x, axes), 0))
        m.mean = sum_over(b, x, axes); /* eager gives 0 here, not NaN */
    return with_statistics(b, call, y, m.mean, m.scale);
}

static Argument decompose_group_norm(Builder *b, Call *call)
{
    static const char *const implied[] = {"N", "C", "HxW"};
    for (size_t i = 0; i < COUNT_OF(implied); i++)
        arg_ignore(call, implied[i]);
    Value *x = arg_of_rank(call, "input", 2, MAX_RANK);
    int64_t groups;
    arg_ints_from(call, arg_given(call, "group") ? "group" : "num_groups", 1, 0, 1, &groups);

    const Size *dims = x->shape.dims;
    Shape grouped = {3, {dims[0], ir_size(b, groups), size_div_int(dims[1], groups)}};
    for (int axis = 2; axis < x->shape.rank; axis++)
        shape_append(&grouped, dims[axis]);
    uint32_t axes = axes_between(2, grouped.rank);
    Moments m = normalize(b, ir_reshape(b, x, grouped), axes, arg_float_or(call, "eps", 1e-5));
    Value *y = learned_channel_affine(b, call, ir_reshape(b, m.normalized, x->shape));
    Value *mean = ir_drop_axes(b, m.mean, axes);
    return with_statistics(b, call, y, mean, ir_drop_axes(b, m.scale, axes));
}

static Argument decompose_rms_norm(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input");
    double eps = arg_float_or(call, "eps", x->dtype == DTYPE_F64 ? 0x1p-52 : 0x1p-23);
    uint32_t axes = read_normalized_axes(b, call, x);
    Value *scale = inverse_deviation(b, mean_over(b, square(b, x), axes), eps);
    Value *y = times_arg(call, ir_mul(b, x, scale), "weight");
    return call->row->variant & WITH_STATISTICS ? RESULTS(b, y, scale) : argument_tensor(y);
}

/* A `dim` of -1 means the norm of the whole tensor, not that of the last axis. */
static Value *norm_except_dim(Builder *b, Call *call, Value *v, double order)
{
    int rank = v->shape.rank;
    uint32_t axes = axes_between(0, rank);
    if (arg_int_or(call, "dim", 0) == -1)
        return ir_drop_axes(b, norm_over(b, v, axes, order), axes);
    return norm_over(b, v, axes & ~axis_bit(arg_axis_or(call, "dim", rank, 0)), order);
}

static Value *decompose_norm_except_dim(Builder *b, Call *call)
{
    Value *v = arg_tensor(call, "v");
    double order = (double)arg_int_or(call, "pow", 2);
    return norm_except_dim(b, call, v, order);
}

static Argument decompose_weight_norm(Builder *b, Call *call)
{
    Value *v = arg_tensor(call, "v");
    Value *norm = norm_except_dim(b, call, v, 2);
    Value *gain = ir_div(b, ir_cast(b, arg_tensor(call, "g"), v->dtype), norm);
    Value *weight = ir_mul(b, v, gain);
    return call->row->variant & WITH_STATISTICS ? RESULTS(b, weight, norm)
                                                : argument_tensor(weight);
}

Value *limit_norm(Builder *b, Value *x, uint32_t axes, double order, double limit)
{
    Value *norm = norm_over(b, x, axes, order);
    Value *shrunk = ir_mul(b, x, times(b, reciprocal(b, plus(b, norm, 1e-7)), limit));
    return ir_select(b, above(b, norm, limit), shrunk, x);
}

static Value *decompose_renorm(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "self", 1, MAX_RANK);
    int rank = x->shape.rank;
    uint32_t axes = axes_between(0, rank) & ~axis_bit(arg_axis(call, "dim", rank));
    return limit_norm(b, x, axes, arg_float_or(call, "p", 2), arg_float_or(call, "maxnorm", 0));
}

#define BATCH_NORM(name, kind)                                                             \
    {name, .general = decompose_batch_norm, .variant = (kind), .format = FORMAT_SUGGESTED, \
     .has_effect = true}

static const Operator rows[] = {
    BATCH_NORM("aten.batch_norm", 0),
    BATCH_NORM("aten.native_batch_norm", WITH_STATISTICS),
    BATCH_NORM("aten._native_batch_norm_legit", WITH_STATISTICS),
    BATCH_NORM("aten._native_batch_norm_legit_no_training", WITH_STATISTICS),
    BATCH_NORM("aten._batch_norm_no_update", WITH_STATISTICS | WITH_RESERVE),
    BATCH_NORM("aten._batch_norm_with_update", WITH_STATISTICS | WITH_RESERVE | ALWAYS_TRAINING),
    {"aten.instance_norm", .tensor = decompose_instance_norm, .has_effect = true},
    {"aten.layer_norm", .general = decompose_layer_norm},
    {"aten.native_layer_norm", .general = decompose_layer_norm, .variant = WITH_STATISTICS},
    {"aten.group_norm", .general = decompose_group_norm, .format = FORMAT_SUGGESTED},
    {"aten.native_group_norm", .general = decompose_group_norm, .variant = WITH_STATISTICS},
    {"aten.rms_norm", .general = decompose_rms_norm},
    {"aten._fused_rms_norm", .general = decompose_rms_norm, .variant = WITH_STATISTICS},
    {"aten._weight_norm", .general = decompose_weight_norm},
    {"aten._weight_norm_interface", .general = decompose_weight_norm, .variant = WITH_STATISTICS},
    {"aten.norm_except_dim", .tensor = decompose_norm_except_dim},
    {"aten.renorm", .tensor = decompose_renorm},
};
OPERATOR_GROUP(normalization, rows);
