/* Winograd's minimal filtering for dense convolutions in one or two dimensions.
 *
 * The weights are transformed here or, where there is no room for that, on each run.
 * The transform of the input along each axis, the sum over
 * channels and the transform back are ordinary contractions, which fusion then runs in bands. The
 * transforms mix the elements of a tile, so an infinity or NaN in the input makes the tile NaN.
 *
 * An integer convolution is exact this way too. Its matrices are scaled to integers, the input and
 * the weights are transformed into 16 bits, the sums wrap, and the scale is divided out at the end.
 *
 * A float16 convolution is transformed in float32, and only the sum over channels is in halves.
 *
 * With a dilation of d, each d tiles in a row are interleaved, and their elements lie d apart. */
#include "cost/estimate.h"
#include "cost/windows.h"
#include "ir/value_facts.h"
#include "restructure/convolution.h"
#include "restructure/filtering.h"
#include "restructure/operand_copy.h"
#include "restructure/rewrites.h"
#include "restructure/winograd_integers.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The algorithm's numbers: the tile's length along each axis, as one digit if they are equal. Along
 * an axis with 1 the products are the plain ones, so the weights grow least. */
static const int tilings[] = {21, 2, 3, 4, 6};

typedef double Matrix[MAX_PRODUCTS][MAX_PRODUCTS];

static int count_entries(const Matrix matrix)
{
    int count = 0;
    for (int i = 0; i < MAX_PRODUCTS * MAX_PRODUCTS; i++)
        count += matrix[i / MAX_PRODUCTS][i % MAX_PRODUCTS] != 0;
    return count;
}

static bool is_integer(const Convolution *c)
{
    return c->weights->dtype == DTYPE_I8;
}

static bool is_half(const Convolution *c)
{
    return c->weights->dtype == DTYPE_F16;
}

/* Of the transformed input and weights. */
static DType factor_dtype(const Convolution *c)
{
    return is_integer(c) ? DTYPE_I16 : c->weights->dtype;
}

static Size tile_count(const Convolution *c, int k, int64_t tile)
{
    return size_mul_int(size_div_up_int(c->result.dims[2 + k], tile * c->dilation[k]),
                        c->dilation[k]);
}

/* In vector multiply-adds, with `f` NULL for the direct way. Weights stream from memory, which
 * bounds a layer with few tiles. */
static double estimate(const Convolution *c, const Target *target, const Filtering *f)
{
    int64_t lanes = target_lanes(target, DTYPE_F32);
    double tiles = (double)size_typical(c->result.dims[0]), products = 1, in_ops = 0, out_ops = 0;
    for (int k = 0; k < c->rank; k++) {
        tiles *= (double)size_typical(f ? tile_count(c, k, f[k].tile) : c->result.dims[2 + k]);
        products *= (double)(f ? f[k].products : c->weights->dims[2 + k]);
    }
    for (int k = 0; f && k < c->rank; k++) {
        in_ops += products *
                  (costs.transform_operations + (double)count_entries(f[k].input) / f[k].products);
        out_ops += products * (costs.transform_operations +
                               (double)count_entries(f[k].output) / f[k].products);
    }
    double in = (double)c->weights->dims[1], out = (double)c->weights->dims[0];
    double in_vectors = ceil(in / (double)lanes), out_vectors = ceil(out / (double)lanes);
    double summing = tiles * products * (in + costs.sum_start_operations) * out_vectors;
    double bytes = products * in * out * dtype_bytes(f ? factor_dtype(c) : c->weights->dtype);
    double streaming = bytes / costs.streamed_bytes_per_operation;
    if (is_integer(c)) {
        summing *= (f ? costs.wide_pair_multiplies : costs.byte_pair_multiplies) / 8;
        in_ops /= 2;
    }
    summing /= is_half(c) ? 2 : 1;
    return tiles * (in_ops * in_vectors + out_ops * out_vectors) + fmax(summing, streaming) +
           costs.unhidden_streaming * fmin(summing, streaming);
}

/* The limits on points keep the error within a few times that of the direct sum. */
static bool make_filterings(const Convolution *c, int tiling, Filtering *f)
{
    int most_points = (c->rank == 1 ? 8 : 6) - (is_half(c) ? 2 : 0);
    int tiles[] = {tiling > 9 ? tiling / 10 : tiling, tiling % 10};
    bool exists = false;
    for (size_t i = 0; i < COUNT_OF(tilings); i++)
        exists |= tiling == tilings[i] && (tiling <= 9 || c->rank == 2) &&
                  (tiling % 2 == 0 || !is_integer(c));
    for (int k = 0; k < c->rank && exists; k++)
        exists = c->weights->dims[2 + k] <= MAX_FILTER_TAPS && c->stride[k] <= 2 &&
                 filtering_make(tiles[k], (int)c->weights->dims[2 + k], (int)c->stride[k], &f[k]) &&
                 f[k].points <= most_points && (!is_integer(c) || filtering_make_whole(&f[k]));
    return exists && (!is_integer(c) || winograd_stays_exact(c, f));
}

/* Whether they stay finite when transformed, which makes none a million times as large. */
static bool are_moderate(const Array *weights)
{
    for (int64_t i = 0, count = array_count(weights); weights->dtype == DTYPE_F32 && i < count; i++)
        if (!(fabsf(((const float *)weights->data)[i]) < FLT_MAX / 1e6))
            return false;
    return true;
}

static double product_count(const Convolution *c, const Filtering *f)
{
    double count = (double)c->weights->dims[1];
    for (int k = 0; k < c->rank; k++)
        count *= (double)(f ? f[k].products : c->weights->dims[2 + k]);
    return count;
}

/* The last panel is padded, and a tile is usually up to three vectors wide, or four if it can be.
 */
static double packed_bytes(const Convolution *c, const Target *target, const Filtering *f)
{
    int64_t lanes = target_lanes(target, is_half(c) ? DTYPE_F16 : DTYPE_F32), most = 0;
    int64_t vectors = divide_up(c->weights->dims[0], lanes);
    for (int64_t width = 1; width <= min_int(vectors, target->vector_registers > 16 ? 4 : 3);
         width++)
        most = max_int(most, round_up(vectors, width));
    int64_t columns = target->panel_columns && !is_integer(c)
                          ? round_up(c->weights->dims[0], target->panel_columns)
                          : most * lanes;
    return product_count(c, f) * (double)columns *
           dtype_bytes(f ? factor_dtype(c) : c->weights->dtype);
}

/* What transforming the weights on each run adds: reading, arithmetic and writing. */
static double late_operations(const Convolution *c, const Target *target, const Filtering *f)
{
    double count = product_count(c, f) * (double)c->weights->dims[0], bytes = count * sizeof(float);
    if (bytes > costs.late_weights_bytes || c->weights->dtype != DTYPE_F32)
        return INFINITY;
    return count * costs.late_transform_operations / target_lanes(target, DTYPE_F32) +
           (double)array_bytes(c->weights) / costs.streamed_bytes_per_operation;
}

/* The transforms cost the same for any number of channels, so an image's few are joined by its
 * phases. */
static Convolution with_enough_channels(Context *context, const Convolution *c)
{
    bool joins =
        c->weights->dtype == DTYPE_F32 && (double)c->weights->dims[1] <= costs.phased_channels;
    for (int k = 0; k < c->rank; k++)
        joins &= c->stride[k] == 2 && c->weights->dims[2 + k] > 4;
    return joins ? convolution_of_phases(context, c) : *c;
}

bool claim_winograd(const Schedule *schedule, const Node *node, Claim *claim)
{
    const ScheduleOptions *options = &schedule->options;
    Convolution c;
    if (options->direct_convolution || options->optimize_size || limits_ram(options) ||
        schedule->target->has_scarce_ram ||
        !convolution_match(schedule->program->context, node, &c) ||
        (is_half(&c) && !schedule->target->has_half_arithmetic) ||
        (is_integer(&c) && schedule->target->dot.group != 2)) /* or bytes are faster still */
        return false;
    const Target *target = schedule->target;
    double direct = computed_share(schedule, node) * estimate(&c, target, NULL);
    double limit = costs.winograd_gain * direct, late_limit = limit;
    Option plain = {{ALGORITHM_DIRECT, 0}, direct, packed_bytes(&c, target, NULL)};
    *claim = (Claim){node, 1, {plain}, 1, {plain}};
    if (c.weights->dtype == DTYPE_F32 && (!are_moderate(c.weights) || filters_are_exact(c.weights)))
        return false;
    c = with_enough_channels(schedule->program->context, &c);
    for (size_t i = 0; i < COUNT_OF(tilings); i++) {
        int tile = tilings[i];
        Filtering f[MAX_SPATIAL];
        if (!make_filterings(&c, tile, f))
            continue;
        double operations = estimate(&c, target, f),
               late = operations + late_operations(&c, target, f);
        Option early = {{ALGORITHM_WINOGRAD, tile}, operations, packed_bytes(&c, target, f)};
        Option on_each_run = {{ALGORITHM_LATE_WINOGRAD, tile}, late, plain.bytes};
        claim->possible[claim->possible_count++] = early;
        if (isfinite(late))
            claim->possible[claim->possible_count++] = on_each_run;
        if (late < late_limit) {
            late_limit = costs.larger_winograd_gain * late;
            claim->options[0] = on_each_run;
        }
        if (operations < limit) {
            limit = costs.larger_winograd_gain * operations;
            claim->options[claim->count++] = early;
        }
    }
    return (options->tuning ? claim->possible_count : claim->count) > 1;
}

/* [products..., in, out]. One axis counts as two. */
static Value *transform_weights(Builder *b, const Convolution *c, const Filtering *filterings)
{
    static const Filtering trivial = {.taps = 1, .products = 1, .filter = {{1}}};
    const Filtering *down = c->rank == 2 ? filterings : &trivial,
                    *across = filterings + c->rank - 1;
    int64_t out = c->weights->dims[0], in = c->weights->dims[1];
    int64_t dims[] = {down->products, across->products, in, out};
    Array result = array_new(b->context, factor_dtype(c), 2 + c->rank, dims + 2 - c->rank);
    int64_t taps = (int64_t)down->taps * across->taps;
    for (int64_t pair = 0; pair < in * out; pair++) {
        float w[MAX_FILTER_TAPS * MAX_FILTER_TAPS] = {0};
        for (int64_t i = 0, at = (pair % out * in + pair / out) * taps; i < taps; i++, at++)
            w[i] = is_integer(c) ? (float)((const int8_t *)c->weights->data)[at]
                   : is_half(c)  ? (float)scalar_load(DTYPE_F16, c->weights->data, at).real
                                 : ((const float *)c->weights->data)[at];
        int64_t next = pair;
        for (int i = 0; i < down->products; i++) {
            double row[MAX_FILTER_TAPS] = {0};
            for (int k = 0; k < down->taps; k++)
                for (int t = 0; t < across->taps; t++)
                    row[t] += down->filter[i][k] * w[k * across->taps + t];
            for (int j = 0; j < across->products; j++, next += in * out) {
                double sum = 0;
                for (int t = 0; t < across->taps; t++)
                    sum += across->filter[j][t] * row[t];
                if (result.dtype == DTYPE_I16)
                    ((int16_t *)result.data)[next] = (int16_t)sum;
                else if (result.dtype == DTYPE_F16)
                    scalar_store(DTYPE_F16, result.data, next, scalar_from_double(DTYPE_F16, sum));
                else
                    ((float *)result.data)[next] = (float)sum;
            }
        }
    }
    return ir_array(b, result);
}

static Value *sparse_matrix(Builder *b, DType dtype, const Matrix matrix, int rows, int columns)
{
    Array array = array_new(b->context, dtype, 2, (int64_t[]){rows, columns});
    for (int i = 0; i < rows * columns; i++)
        scalar_store(dtype, array.data, i,
                     scalar_from_double(dtype, matrix[i / columns][i % columns]));
    Value *value = ir_array(b, array);
    value->node->attributes.constant->is_sparse = true;
    return value;
}

/* [products..., panels, in, width], computed from the plain weights in that order. */
static Value *transform_weights_late(Builder *b, const Convolution *c, const Filtering *f,
                                     int64_t width)
{
    int64_t out = c->weights->dims[0], in = c->weights->dims[1], dims[MAX_SPATIAL + 3];
    int64_t taps = array_count(c->weights) / (in * out);
    width = width ? width : out;
    memcpy(dims, c->weights->dims + 2, (size_t)c->rank * sizeof *dims);
    memcpy(dims + c->rank, (int64_t[]){out / width, in, width}, 3 * sizeof *dims);
    Array plain = array_new(b->context, DTYPE_F32, c->rank + 3, dims);
    for (int64_t i = 0; i < taps * in * out; i++) {
        int64_t o = i / width / in % (out / width) * width + i % width;
        memcpy((float *)plain.data + i,
               (const float *)c->weights->data + (o * in + i / width % in) * taps + i / (in * out),
               sizeof(float));
    }
    Value *weights = ir_array(b, plain);
    for (int k = 0; k < c->rank; k++) {
        Value *matrix = sparse_matrix(b, DTYPE_F32, f[k].filter, f[k].products, f[k].taps);
        Shape shape = weights->shape;
        shape.dims[k] = matrix->shape.dims[0];
        Map read = map_identity(&shape);
        Map entry = {2, {read.index[k], size_index(shape.rank, matrix->shape.dims[1])}, NULL};
        read.index[k] = entry.index[1];
        weights = ir_contract(b, DTYPE_F32, shape, shape_of(1, &matrix->shape.dims[1]), weights,
                              &read, matrix, &entry);
    }
    return weights;
}

/* A tensor on the way: a batch, then for each spatial axis a tile and a part, then channels. A part
 * is a product or a position in the tile. Until an axis is transformed, its tiles are the input's
 * own elements and it has one part. */
enum { BATCH, CHANNEL, TILE, PART = TILE + MAX_SPATIAL, ROLE_COUNT = PART + MAX_SPATIAL };

typedef struct {
    Value *value;
    Size extents[ROLE_COUNT];
    int axes[ROLE_COUNT]; /* by role; -1 for none */
} Tiled;

/* The sum over channels wants the parts outermost, and the others want each inside its tile. */
static Shape arrange(Tiled *t, int rank, bool parts_first, Size *at)
{
    Shape shape = {0};
    int roles[ROLE_COUNT] = {BATCH}, count = 1;
    for (int i = 0; i < 2 * rank; i++)
        roles[count++] =
            parts_first ? (i < rank ? PART + i : TILE + i - rank) : (i % 2 ? PART : TILE) + i / 2;
    roles[count++] = CHANNEL;
    for (int i = 0; i < count; i++) {
        t->axes[roles[i]] = i;
        at[roles[i]] = size_index(i, t->extents[roles[i]]);
        shape_append(&shape, t->extents[roles[i]]);
    }
    return shape;
}

static Map map_by_roles(const Tiled *t, const Size *at)
{
    Map map = {.rank = t->value->shape.rank};
    for (int role = 0; role < ROLE_COUNT; role++)
        if (t->axes[role] >= 0)
            map.index[t->axes[role]] = at[role];
    return map;
}

/* Multiplies the parts of axis k by `matrix`. With a `step`, it cuts them from the input first. */
static Tiled transform(Builder *b, const Tiled *t, const Convolution *c, int k, Value *matrix,
                       int64_t step, Size tiles, bool parts_first)
{
    int64_t dilation = c->dilation[k];
    Tiled next = *t;
    Size at[ROLE_COUNT] = {0};
    next.extents[TILE + k] = tiles;
    next.extents[PART + k] = matrix->shape.dims[0];
    Shape shape = arrange(&next, c->rank, parts_first, at);
    Size summed = size_index(shape.rank, matrix->shape.dims[1]);
    Map entry = {2, {at[PART + k], summed}, NULL};
    at[PART + k] = step ? ir_size(b, 0) : summed;
    if (step) {
        Size undilated = size_add(size_mul_int(size_div_int(at[TILE + k], dilation), step), summed);
        at[TILE + k] =
            size_add(size_mul_int(undilated, dilation), size_mod_int(at[TILE + k], dilation));
    }
    Map read = map_by_roles(t, at);
    next.value = ir_contract(b, matrix->dtype, shape, shape_of(1, &matrix->shape.dims[1]), t->value,
                             &read, matrix, &entry);
    return next;
}

static Tiled sum_channels(Builder *b, const Tiled *t, int rank, Value *weights, DType dtype)
{
    Tiled next = *t;
    Size at[ROLE_COUNT] = {0};
    int last = weights->shape.rank - 1;
    bool has_panels = last > rank + 1;
    Size width = weights->shape.dims[last];
    next.extents[CHANNEL] = has_panels ? size_mul(weights->shape.dims[rank], width) : width;
    Shape shape = arrange(&next, rank, true, at);
    Map weight = {.rank = last + 1};
    for (int k = 0; k < rank; k++)
        weight.index[k] = at[PART + k];
    weight.index[rank] = size_div(at[CHANNEL], width);
    weight.index[last] = size_mod(at[CHANNEL], width);
    weight.index[last - 1] = at[CHANNEL] = size_index(shape.rank, t->extents[CHANNEL]);
    Map read = map_by_roles(t, at);
    next.value = ir_contract(b, dtype, shape, shape_of(1, &t->extents[CHANNEL]), t->value, &read,
                             weights, &weight);
    return next;
}

/* The input with zeros around it, as far as whole tiles reach. */
static Tiled padded_input(Builder *b, const Convolution *c, const Filtering *f)
{
    Tiled t = {.extents = {c->result.dims[0]}};
    memset(t.axes, -1, sizeof t.axes);
    Shape shape = c->input;
    shape.dims[0] = t.extents[BATCH];
    shape.dims[1] = t.extents[CHANNEL] = ir_size(b, c->weights->dims[1]);
    t.axes[BATCH] = 0;
    t.axes[CHANNEL] = 1;
    for (int k = 0; k < c->rank; k++) {
        Size tiles = tile_count(c, k, f[k].tile);
        int64_t step = (int64_t)f[k].tile * f[k].stride;
        shape.dims[2 + k] = t.extents[TILE + k] =
            size_add_int(size_mul_int(tiles, step), (f[k].span - step) * c->dilation[k]);
        t.extents[PART + k] = ir_size(b, 1);
        t.axes[TILE + k] = 2 + k;
    }
    Shape plain = shape;
    Map phased = map_identity(&shape);
    for (int k = c->rank - 1; k >= 0; k--) {
        plain.dims[1] = size_div_int(plain.dims[1], c->phases[k]);
        plain.dims[2 + k] = size_mul_int(shape.dims[2 + k], c->phases[k]);
        phased.index[2 + k] = size_add(size_mul_int(phased.index[2 + k], c->phases[k]),
                                       size_mod_int(phased.index[1], c->phases[k]));
        phased.index[1] = size_div_int(phased.index[1], c->phases[k]);
    }
    Map shift = map_identity(&plain);
    for (int k = 0; k < c->rank; k++)
        shift.index[2 + k] = size_add(shift.index[2 + k], c->start[k]);
    map_require(&shift, map_in_bounds(b->context, &shift, &c->input));
    t.value = ir_map_or(b, ir_map(b, c->x, c->input, &c->view), plain, &shift,
                        ir_number(b, c->x->dtype, 0));
    if (c->phases[0] > 1)
        t.value = ir_clone(b, ir_map(b, t.value, shape, &phased));
    return t;
}

static int64_t late_panel_width(const Target *target, Size channels)
{
    if (!target->panel_columns)
        return panel_width(target, channels);
    return channels->value % target->panel_columns ? 0 : target->panel_columns;
}

Value *rewrite_winograd(Builder *b, const Node *node, Algorithm algorithm, const Target *target)
{
    int tile = algorithm.number;
    Convolution c;
    Filtering f[MAX_SPATIAL];
    if (!convolution_match(b->context, node, &c) || !are_moderate(c.weights))
        fail(b->context, "the algorithm winograd needs a dense float32 convolution with constant, "
                         "finite weights, or one of bytes");
    if (c.weights->dtype != DTYPE_F32 && algorithm.kind != ALGORITHM_WINOGRAD)
        fail(b->context, "only float32 weights can be transformed on each run");
    c = with_enough_channels(b->context, &c);
    if (!make_filterings(&c, tile, f))
        fail(b->context,
             "the algorithm winograd %d does not suit this filter: the number is 21, 2, 3, 4 or 6, "
             "and a larger filter needs a smaller one",
             tile);
    Value *weights =
        algorithm.kind == ALGORITHM_WINOGRAD
            ? transform_weights(b, &c, f)
            : transform_weights_late(b, &c, f, late_panel_width(target, c.result.dims[1]));
    DType dtype = node->results[0]->dtype;

    Tiled t = padded_input(b, &c, f);
    for (int k = 0; k < c.rank; k++)
        t = transform(b, &t, &c, k,
                      sparse_matrix(b, is_half(&c) ? dtype : weights->dtype, f[k].input,
                                    f[k].products, f[k].span),
                      (int64_t)f[k].tile * f[k].stride, tile_count(&c, k, f[k].tile),
                      k == c.rank - 1);
    t.value = ir_cast(b, t.value, weights->dtype);
    t = sum_channels(b, &t, c.rank, weights, dtype);
    for (int k = 0; k < c.rank; k++)
        t = transform(b, &t, &c, k, sparse_matrix(b, dtype, f[k].output, f[k].tile, f[k].products),
                      0, t.extents[TILE + k], false);
    if (is_integer(&c))
        t.value = winograd_without_gain(b, t.value, &c, f);

    Map point = map_identity(&c.result);
    Size at[ROLE_COUNT] = {point.index[0], point.index[1]};
    for (int k = 0; k < c.rank; k++) {
        Size undilated = size_div_int(point.index[2 + k], c.dilation[k]);
        at[TILE + k] = size_add(size_mul_int(size_div_int(undilated, f[k].tile), c.dilation[k]),
                                size_mod_int(point.index[2 + k], c.dilation[k]));
        at[PART + k] = size_mod_int(undilated, f[k].tile);
    }
    Map untile = map_by_roles(&t, at);
    return ir_map(b, t.value, c.result, &untile);
}
