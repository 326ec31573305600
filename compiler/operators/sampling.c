/* Reading an image at positions that come from data: grid_sample, and torchvision's roi_align and
 * deform_conv2d. Each axis gives a few taps, and the result sums a gather for every combination of
 * them. */
#include "operators/vocabulary.h"

enum { MAX_SPATIAL = 3, MAX_TAPS = 4 };
/* As ATen numbers them. */
enum { MODE_LINEAR, MODE_NEAREST, MODE_CUBIC };
enum { PADDING_ZEROS, PADDING_BORDER, PADDING_REFLECTION };

static const int tap_counts[] = {[MODE_LINEAR] = 2, [MODE_NEAREST] = 1, [MODE_CUBIC] = 4};

/* These broadcast to the sampler's shape. `is_inside` may be NULL, for always. */
typedef struct {
    Value *index, *weight, *is_inside;
} Tap;

typedef struct {
    Value *x;     /* [images, channels, spatial...] */
    Value *image; /* which image to read; NULL means the result's first index */
    Shape shape;  /* of the result, whose second axis is the channel */
    int spatial, tap_count;
    Tap taps[MAX_SPATIAL][MAX_TAPS];
} Sampler;

static Value *weighted_sample(Builder *b, const Sampler *s, int combination)
{
    Map map = map_identity(&s->shape);
    map.rank = 2 + s->spatial;
    Value *indices[MAX_SPATIAL + 1];
    Size extents[MAX_SPATIAL + 1];
    Value *weight = NULL;
    Value *is_inside = NULL;
    for (int i = 0; i < s->spatial; i++, combination /= s->tap_count) {
        const Tap *tap = &s->taps[i][combination % s->tap_count];
        indices[i] = tap->index;
        extents[i] = s->x->shape.dims[2 + i];
        map.index[2 + i] = size_index(s->shape.rank + i, extents[i]);
        weight = weight ? ir_mul(b, weight, tap->weight) : tap->weight;
        is_inside = is_inside ? ir_and(b, is_inside, tap->is_inside) : tap->is_inside;
    }
    if (s->image) {
        indices[s->spatial] = s->image;
        extents[s->spatial] = s->x->shape.dims[0];
        map.index[0] = size_index(s->shape.rank + s->spatial, extents[s->spatial]);
    }
    int count = s->spatial + (s->image != NULL);
    Value *sample = ir_gather(b, s->x, s->shape, &map, count, indices, extents);
    return ir_mul(b, is_inside ? only_if(b, is_inside, sample) : sample, weight);
}

static Value *sum_samples(Builder *b, const Sampler *s)
{
    int combinations = 1;
    for (int i = 0; i < s->spatial; i++) {
        combinations *= s->tap_count;
        ir_check(b, size_less(ir_size(b, 0), s->x->shape.dims[2 + i]), CHECK_SIZE_MISMATCH,
                 "cannot sample an empty image");
    }
    Value *total = weighted_sample(b, s, 0);
    for (int combination = 1; combination < combinations; combination++)
        total = ir_add(b, total, weighted_sample(b, s, combination));
    return total;
}

static Value *is_between(Builder *b, Value *x, double lowest, Size highest)
{
    Value *not_below = ir_le(b, number_like(b, x, lowest), x);
    return ir_and(b, not_below, ir_le(b, x, size_as(b, highest, x->dtype)));
}

static Value *clip(Builder *b, Value *position, Size length)
{
    Value *last = size_as(b, size_add_int(length, -1), position->dtype);
    return ir_min(b, at_least(b, position, 0), last);
}

typedef struct {
    int64_t mode, padding;
    bool aligns_corners;
} GridOptions;

static Value *apply_padding(Builder *b, const GridOptions *options, Value *position, Size length)
{
    if (options->padding == PADDING_REFLECTION) {
        double edge = options->aligns_corners ? 0 : -0.5;
        Size span = size_max_int(size_add_int(length, options->aligns_corners ? -1 : 0), 1);
        Value *period = size_as(b, size_mul_int(span, 2), position->dtype);
        Value *rest = ir_abs(b, plus(b, position, -edge));
        rest = ir_sub(b, rest, ir_mul(b, ir_floor(b, ir_div(b, rest, period)), period));
        position = plus(b, ir_min(b, rest, ir_sub(b, period, rest)), edge);
    }
    if (options->padding == PADDING_ZEROS)
        return position;
    return clip(b, number_if(b, is_nan(b, position), 0, position), length);
}

static void find_grid_taps(Builder *b, const GridOptions *options, Value *coordinate, Size length,
                           Tap *taps)
{
    Size span = size_add_int(length, options->aligns_corners ? -1 : 0);
    Value *half_span = times(b, size_as(b, span, coordinate->dtype), 0.5);
    Value *position = ir_mul(b, plus(b, coordinate, 1), half_span);
    if (!options->aligns_corners)
        position = plus(b, position, -0.5);
    bool is_cubic = options->mode == MODE_CUBIC;
    if (!is_cubic)
        position = apply_padding(b, options, position, length);
    Value *base = options->mode == MODE_NEAREST ? ir_round(b, position) : ir_floor(b, position);
    Value *fraction = ir_sub(b, position, base);

    for (int i = 0; i < tap_counts[options->mode]; i++) {
        Value *at = plus(b, base, is_cubic ? i - 1 : i);
        if (is_cubic) {
            at = apply_padding(b, options, at, length);
            taps[i].weight = cubic_kernel(b, plus(b, fraction, 1 - i), -0.75);
        } else if (options->mode == MODE_LINEAR) {
            taps[i].weight = i ? fraction : subtract_from(b, 1, fraction);
        } else {
            taps[i].weight = number_like(b, at, 1);
        }
        taps[i].index = clamped_index(b, at, length);
        if (options->padding == PADDING_ZEROS)
            taps[i].is_inside = is_between(b, at, 0, size_add_int(length, -1));
    }
}

static Value *decompose_grid_sample(Builder *b, Call *call)
{
    Sampler s = {.x = arg_of_rank(call, "input", 3, 2 + MAX_SPATIAL)};
    int rank = s.x->shape.rank;
    Value *grid = ir_cast(b, arg_of_rank(call, "grid", rank, rank), s.x->dtype);
    GridOptions options = {arg_int(call, "interpolation_mode"), arg_int(call, "padding_mode"),
                           arg_bool_or(call, "align_corners", false)};
    if ((uint64_t)options.mode > MODE_CUBIC || (uint64_t)options.padding > PADDING_REFLECTION)
        fail(b->context, "the modes of interpolation and padding must be 0, 1 or 2");
    s.spatial = rank - 2;
    s.tap_count = tap_counts[options.mode];
    ir_require_equal(b, last_size(grid), ir_size(b, s.spatial), "the coordinates of a grid point");
    ir_require_equal(b, grid->shape.dims[0], s.x->shape.dims[0], "the batches of input and grid");

    s.shape = shape_of(2, s.x->shape.dims);
    grid = ir_move_axis(b, grid, rank - 1, 1);
    for (int i = 0; i < s.spatial; i++) {
        shape_append(&s.shape, grid->shape.dims[2 + i]);
        Value *coordinate = ir_slice(b, grid, 1, ir_size(b, s.spatial - 1 - i), ir_size(b, 1), 1);
        find_grid_taps(b, &options, coordinate, s.x->shape.dims[2 + i], s.taps[i]);
    }
    return sum_samples(b, &s);
}

static Value *decompose_affine_grid(Builder *b, Call *call)
{
    Value *theta = arg_of_rank(call, "theta", 3, 3);
    Shape size = arg_sizes(call, "size");
    int spatial = size.rank - 2;
    if (spatial < 2 || spatial > MAX_SPATIAL)
        fail(b->context, "`size` must have 4 or 5 items, but has %d", size.rank);
    ir_require_equal(b, last_size(theta), ir_size(b, spatial + 1), "the columns of `theta`");
    bool aligns_corners = arg_bool_or(call, "align_corners", false);

    Value *columns[MAX_SPATIAL + 1];
    for (int k = 0; k <= spatial; k++) {
        columns[k] = element_at(b, theta, 2, ir_size(b, k));
        for (int i = 0; i < spatial; i++)
            columns[k] = ir_unsqueeze(b, columns[k], 1);
    }
    Value *grid = columns[spatial];
    for (int i = 0; i < spatial; i++) {
        Size length = size.dims[2 + i];
        Size doubled = size_sub(size_mul_int(size_index(0, length), 2), size_add_int(length, -1));
        Size span = size_max_int(size_add_int(length, aligns_corners ? -1 : 0), 1);
        Value *coordinate = ir_cast(b, ir_iota(b, shape_of(1, &length), doubled), theta->dtype);
        coordinate = ir_div(b, coordinate, size_as(b, span, theta->dtype));
        coordinate = along_axis(b, coordinate, 1 + i, size.rank);
        grid = ir_add(b, grid, ir_mul(b, coordinate, columns[spatial - 1 - i]));
    }
    return grid;
}

/* The sampler of roi_align has the axes [box, channel, row, column, point row, point column]. */
enum { ROI_RANK = 6, ROI_BINS = 2, ROI_POINTS = 4 };

static Value *box_field(Builder *b, Value *boxes, int field)
{
    return along_axis(b, element_at(b, boxes, 1, ir_size(b, field)), 0, ROI_RANK);
}

/* Without a fixed ratio a bin has a point for each pixel, so the largest box decides the axis. */
static Size most_points(Builder *b, Value *points, Size length, Size bins)
{
    enum { BOXES_PER_IMAGE_SIDE = 4 };
    int64_t pixels = size_range(size_div_up(length, bins)).high;
    Value *most = at_least(b, ir_reduce(b, ELEMENT_MAX, points, axis_bit(0)), 1);
    Range range = {1, pixels < INT32_MAX ? BOXES_PER_IMAGE_SIDE * (pixels + 1) : INT64_MAX};
    return ir_read(b, ir_cast(b, most, DTYPE_I64), range);
}

static void find_box_taps(Builder *b, Call *call, Sampler *s, Value *boxes, int axis)
{
    bool is_aligned = arg_bool_or(call, "aligned", false);
    Size length = s->x->shape.dims[2 + axis];
    Size bins = s->shape.dims[ROI_BINS + axis];
    Value *start = times_arg(call, box_field(b, boxes, 2 - axis), "spatial_scale");
    Value *extent =
        ir_sub(b, times_arg(call, box_field(b, boxes, 4 - axis), "spatial_scale"), start);
    Value *bin_size = is_aligned ? extent : at_least(b, extent, 1);
    bin_size = ir_div(b, bin_size, size_as(b, bins, boxes->dtype));
    int64_t ratio = arg_int(call, "sampling_ratio");
    Value *points =
        ratio > 0 ? number_like(b, boxes, (double)ratio) : ir_unary(b, ELEMENT_CEIL, bin_size);
    Size most = ratio > 0 ? ir_size(b, ratio) : most_points(b, points, length, bins);
    shape_append(&s->shape, most);

    Value *bin =
        along_axis(b, ir_cast(b, count_up(b, bins), boxes->dtype), ROI_BINS + axis, ROI_RANK);
    Value *point =
        along_axis(b, ir_cast(b, count_up(b, most), boxes->dtype), ROI_POINTS + axis, ROI_RANK);
    Value *share = reciprocal(b, at_least(b, points, 1));
    Value *position = ir_add(b, bin, ir_mul(b, plus(b, point, 0.5), share));
    position = ir_add(b, ir_mul(b, position, bin_size), start);
    if (is_aligned)
        position = plus(b, position, -0.5);
    Value *is_inside = is_between(b, position, -1, length);
    is_inside = ir_and(b, is_inside, ir_lt(b, point, points));
    position = clip(b, position, length);
    Value *base = ir_floor(b, position);
    Value *fraction = ir_sub(b, position, base);
    for (int i = 0; i < 2; i++) {
        Value *weight = ir_mul(b, i ? fraction : subtract_from(b, 1, fraction), share);
        s->taps[axis][i] = (Tap){clamped_index(b, plus(b, base, i), length), weight, is_inside};
    }
}

static Value *decompose_roi_align(Builder *b, Call *call)
{
    Sampler s = {.x = arg_of_rank(call, "input", 4, 4), .spatial = 2, .tap_count = 2};
    Value *boxes = ir_cast(b, arg_of_rank(call, "rois", 2, 2), s.x->dtype);
    ir_require_equal(b, last_size(boxes), ir_size(b, 5), "the fields of a region");
    s.image = ir_cast(b, box_field(b, boxes, 0), DTYPE_I64);
    require_indices(b, s.image, s.x->shape.dims[0], "a region names an image outside the batch");
    int64_t bins[2];
    arg_ints_from(call, "pooled_height", 1, 0, 1, &bins[0]);
    arg_ints_from(call, "pooled_width", 1, 0, 1, &bins[1]);
    s.shape = (Shape){
        4, {boxes->shape.dims[0], s.x->shape.dims[1], ir_size(b, bins[0]), ir_size(b, bins[1])}};
    for (int axis = 0; axis < 2; axis++)
        find_box_taps(b, call, &s, boxes, axis);
    uint32_t points = axes_between(ROI_POINTS, ROI_RANK);
    return ir_drop_axes(b, sum_over(b, sum_samples(b, &s), points), points);
}

/* The sampler of deform_conv2d has the axes [image and offset group, channel in that group, kernel
 * row, kernel column, row, column]. */
enum { DEFORM_KERNEL = 2, DEFORM_OUTPUT = 4 };

static int64_t arg_on_axis(Call *call, const char *stem, int axis, int64_t lowest)
{
    int64_t value;
    const char *name = format_string(call->builder->context, "%s_%c", stem, "hw"[axis]);
    arg_ints_from(call, name, 1, lowest, lowest, &value);
    return value;
}

static void find_deformed_taps(Builder *b, Call *call, Sampler *s, Value *offset, int axis)
{
    int64_t stride = arg_on_axis(call, "stride", axis, 1);
    int64_t dilation = arg_on_axis(call, "dilation", axis, 1);
    int64_t padding = arg_on_axis(call, "pad", axis, 0);
    Size length = s->x->shape.dims[2 + axis];
    Size taps = s->shape.dims[DEFORM_KERNEL + axis];
    Size outputs = s->shape.dims[DEFORM_OUTPUT + axis];
    Size room = size_sub(size_add_int(length, 2 * padding - 1),
                         size_mul_int(size_add_int(taps, -1), dilation));
    ir_require_equal(b, outputs, size_add_int(size_div_int(room, stride), 1),
                     "the sizes of the offsets and of the output");

    Size regular = size_add(size_mul_int(size_index(DEFORM_OUTPUT + axis, outputs), stride),
                            size_mul_int(size_index(DEFORM_KERNEL + axis, taps), dilation));
    Value *position =
        ir_cast(b, ir_iota(b, offset->shape, size_add_int(regular, -padding)), offset->dtype);
    /* Any place outside the image gives zero, and an infinite one would give NaN. */
    position = at_least(b, ir_add(b, position, offset), -2);
    position = ir_min(b, position, size_as(b, length, position->dtype));
    Value *base = ir_floor(b, position);
    Value *fraction = ir_sub(b, position, base);
    for (int i = 0; i < 2; i++) {
        Value *at = plus(b, base, i);
        Tap *tap = &s->taps[axis][i];
        tap->index = clamped_index(b, at, length);
        tap->weight = i ? fraction : subtract_from(b, 1, fraction);
        tap->is_inside = is_between(b, at, 0, size_add_int(length, -1));
    }
}

/* Samples the image at each tap of each output, and multiplies the samples by the weight. */
static Value *decompose_deform_conv2d(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "input", 4, 4);
    Value *weight = ir_cast(b, arg_of_rank(call, "weight", 4, 4), x->dtype);
    Value *offsets = ir_cast(b, arg_of_rank(call, "offset", 4, 4), x->dtype);
    int64_t groups, offset_groups;
    arg_ints_from(call, "groups", 1, 1, 1, &groups);
    arg_ints_from(call, "offset_groups", 1, 1, 1, &offset_groups);
    const Size *in = x->shape.dims, *kernel = weight->shape.dims, *out = offsets->shape.dims;
    ir_require_equal(b, in[1], size_mul_int(kernel[1], groups),
                     "the channels of the input and of the weight");
    ir_require_equal(b, in[0], out[0], "the batches of the input and of the offsets");

    Size images = size_mul_int(in[0], offset_groups);
    Size channels = size_div_int(in[1], offset_groups);
    Sampler s = {.x = ir_reshape(b, x, (Shape){4, {images, channels, in[2], in[3]}}),
                 .shape = {6, {images, channels, kernel[2], kernel[3], out[2], out[3]}},
                 .spatial = 2,
                 .tap_count = 2};
    Shape shared = s.shape;
    shared.dims[1] = ir_size(b, 1);
    offsets = ir_reshape(b, offsets, shape_with_axis(shared, DEFORM_OUTPUT, ir_size(b, 2)));
    for (int axis = 0; axis < 2; axis++)
        find_deformed_taps(b, call, &s, element_at(b, offsets, DEFORM_OUTPUT, ir_size(b, axis)),
                           axis);
    Value *samples = sum_samples(b, &s);
    Value *mask = arg_tensor(call, "mask");
    if (arg_bool_or(call, "use_mask", false))
        samples = ir_mul(b, samples, ir_reshape(b, ir_cast(b, mask, x->dtype), shared));

    Size depth = size_mul(kernel[1], size_mul(kernel[2], kernel[3]));
    Size count = ir_size(b, groups);
    samples = ir_reshape(b, samples, (Shape){4, {in[0], count, depth, size_mul(out[2], out[3])}});
    weight = ir_reshape(b, weight, (Shape){3, {count, size_div_int(kernel[0], groups), depth}});
    Value *y = ir_reshape(b, matrix_product(b, weight, samples),
                          (Shape){4, {in[0], kernel[0], out[2], out[3]}});
    return ir_add(b, y, along_axis(b, arg_as_or(call, "bias", y->dtype, 0), 1, 4));
}

static const Operator rows[] = {
    {"aten.grid_sampler", .tensor = decompose_grid_sample},
    {"aten.grid_sampler_2d", .tensor = decompose_grid_sample},
    {"aten.grid_sampler_3d", .tensor = decompose_grid_sample},
    {"aten.affine_grid_generator", .tensor = decompose_affine_grid},
    {"torchvision.roi_align", .tensor = decompose_roi_align},
    {"torchvision.deform_conv2d", .tensor = decompose_deform_conv2d},
};
OPERATOR_GROUP(sampling, rows);
