/* Winograd's minimal filtering for dense 3x3 convolution at stride 1 (Lavin and Gray, 2015).
 *
 * Each m x m tile of the result is A'((G w G') * (B' x B))A, where only the product in the middle
 * is summed over channels. G w G' is computed here. The rest are ordinary contractions, which
 * fusion then runs in bands. The transforms mix the pixels of a tile, so an infinity or NaN in the
 * input makes its whole tile NaN. */
#include "schedule/estimate.h"
#include "schedule/rewrites.h"
#include "schedule/value_facts.h"

#include <math.h>
#include <string.h>

enum { TAPS = 3, MAX_SPAN = 6 };

typedef struct {
    int tile, span;                   /* m, and m + 2 */
    float input[MAX_SPAN][MAX_SPAN];  /* B' */
    double filter[MAX_SPAN][TAPS];    /* G */
    float output[MAX_SPAN][MAX_SPAN]; /* A' */
    double transform_ops;             /* for each channel of a tile, in and out on average */
} Scheme;

/* From the points 0, 1, -1, infinity, and then also 2 and -2. */
static const Scheme schemes[] = {
    {2,
     4,
     {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
     {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
     {{1, 1, 1, 0}, {0, 1, -1, -1}},
     170},
    {4,
     6,
     {{4, 0, -5, 0, 1, 0},
      {0, -4, -4, 1, 1, 0},
      {0, 4, -4, -1, 1, 0},
      {0, -2, -1, 2, 1, 0},
      {0, 2, -1, -2, 1, 0},
      {0, 4, 0, -5, 0, 1}},
     {{1 / 4.0, 0, 0},
      {-1 / 6.0, -1 / 6.0, -1 / 6.0},
      {-1 / 6.0, 1 / 6.0, -1 / 6.0},
      {1 / 24.0, 1 / 12.0, 1 / 6.0},
      {1 / 24.0, -1 / 12.0, 1 / 6.0},
      {0, 0, 1}},
     {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}},
     450},
};

typedef struct {
    Value *x;
    const Array *weights; /* [out, in, 3, 3] */
    Shape result;
    Size top, left; /* the input pixel under the first tap of the first result */
} Convolution;

static bool match(Builder *b, const Node *node, Convolution *c)
{
    const Attributes *attributes = &node->attributes;
    *c = (Convolution){.x = node->operands[0],
                       .weights = value_array(node->operands[1]),
                       .result = node->results[0]->shape};
    if (!c->weights || c->weights->rank != 4 || c->result.rank != 4 || c->x->shape.rank != 4 ||
        attributes->size_count != 3 || c->weights->dtype != DTYPE_F32 || c->x->dtype != DTYPE_F32 ||
        node->results[0]->dtype != DTYPE_F32)
        return false;
    Shape space = c->result;
    for (int i = 0; i < attributes->size_count; i++)
        shape_append(&space, attributes->sizes[i]);
    const Size *at = map_identity(&space).index;
    Map filter = {4, {at[1], at[4], at[5], at[6]}, NULL};
    Shape filter_shape = {4, {space.dims[1], space.dims[4], ir_size(b, TAPS), ir_size(b, TAPS)}};
    const Map *read = attributes->maps[0];
    c->top = size_sub(read->index[2], size_add(at[2], at[5]));
    c->left = size_sub(read->index[3], size_add(at[3], at[6]));
    Size in_bounds = map_in_bounds(b->context, read, &c->x->shape);
    return size_is(space.dims[5], TAPS) && size_is(space.dims[6], TAPS) &&
           map_same(attributes->maps[1], &filter) &&
           shape_same(&node->operands[1]->shape, &filter_shape) && read->index[0] == at[0] &&
           read->index[1] == at[4] && !c->top->has_index && !c->left->has_index &&
           (!read->condition || read->condition == in_bounds);
}

/* In vector multiply-adds. Weights stream from memory, which bounds a layer with few tiles. */
static double estimate(const Convolution *c, const Target *target, const Scheme *scheme)
{
    const double stream_bytes_per_op = 3.5;
    int64_t tile = scheme ? scheme->tile : 1, lanes = target_lanes(target, DTYPE_F32);
    double products = scheme ? scheme->span * scheme->span : TAPS * TAPS;
    double tiles = (double)size_typical(c->result.dims[0]) *
                   (double)divide_up(size_typical(c->result.dims[2]), tile) *
                   (double)divide_up(size_typical(c->result.dims[3]), tile);
    double in = (double)c->weights->dims[1], out = (double)divide_up(c->weights->dims[0], lanes);
    double transforms =
        scheme ? scheme->transform_ops * ((double)divide_up(c->weights->dims[1], lanes) + out) : 0;
    double streaming = products * in * (double)c->weights->dims[0] * 4 / stream_bytes_per_op;
    return tiles * transforms + fmax(tiles * products * in * out, streaming);
}

static const Scheme *choose_scheme(const Convolution *c, const Target *target)
{
    const Scheme *best = NULL;
    double best_cost = 0.85 * estimate(c, target, NULL); /* the larger weights must pay their way */
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (estimate(c, target, &schemes[i]) < best_cost) {
            best = &schemes[i];
            best_cost = estimate(c, target, best);
        }
    }
    return best;
}

/* [span, span, in, out], or NULL if a weight is not finite. */
static Value *transform_weights(Builder *b, const Array *weights, const Scheme *s)
{
    int64_t out = weights->dims[0], in = weights->dims[1];
    Array result = array_new(b->context, DTYPE_F32, 4, (int64_t[]){s->span, s->span, in, out});
    for (int64_t pair = 0; pair < in * out; pair++) {
        float w[TAPS][TAPS];
        memcpy(w, (const char *)weights->data + (pair % out * in + pair / out) * sizeof w,
               sizeof w);
        for (int i = 0; i < s->span; i++) {
            double row[TAPS];
            for (int k = 0; k < TAPS; k++)
                row[k] = s->filter[i][0] * w[0][k] + s->filter[i][1] * w[1][k] +
                         s->filter[i][2] * w[2][k];
            for (int j = 0; j < s->span; j++) {
                float sum = (float)(row[0] * s->filter[j][0] + row[1] * s->filter[j][1] +
                                    row[2] * s->filter[j][2]);
                if (!isfinite(sum))
                    return NULL;
                ((float *)result.data)[(i * s->span + j) * in * out + pair] = sum;
            }
        }
    }
    return ir_array(b, result);
}

static Value *transform_matrix(Builder *b, const float (*rows)[MAX_SPAN], int count, int span)
{
    Array array = array_new(b->context, DTYPE_F32, 2, (int64_t[]){count, span});
    for (int64_t i = 0; i < count; i++)
        memcpy((float *)array.data + i * span, rows[i], (size_t)span * sizeof(float));
    Value *matrix = ir_array(b, array);
    matrix->node->attributes.constant->is_sparse = true;
    return matrix;
}

enum { RANK = 6, SUMMED = RANK };

/* A contraction with six result axes and one summed. Each operand is indexed by these slots. */
static Value *contract(Builder *b, Shape shape, Value *x, const int *x_slots, Value *y,
                       const int *y_slots)
{
    Shape space = shape;
    for (int i = 0; i < y->shape.rank; i++)
        if (y_slots[i] == SUMMED)
            shape_append(&space, y->shape.dims[i]);
    Map at = map_identity(&space), x_map = {.rank = RANK}, y_map = {.rank = y->shape.rank};
    for (int i = 0; i < RANK; i++)
        x_map.index[i] = at.index[x_slots[i]];
    for (int i = 0; i < y->shape.rank; i++)
        y_map.index[i] = at.index[y_slots[i]];
    return ir_contract(b, DTYPE_F32, shape, shape_of(1, &space.dims[SUMMED]), x, &x_map, y, &y_map);
}

/* The columns of each tile times B': [n, tile row, tile column, span, span, in]. */
static Value *transform_columns(Builder *b, const Convolution *c, const Scheme *s, Value *matrix,
                                Shape shape)
{
    Shape space = shape;
    shape_append(&space, ir_size(b, s->span));
    Map at = map_identity(&space);
    Size row = size_add(size_mul_int(at.index[1], s->tile), at.index[SUMMED]);
    Size column = size_add(size_mul_int(at.index[2], s->tile), at.index[4]);
    Map read = {4, {at.index[0], at.index[5], size_add(row, c->top), size_add(column, c->left)}, 0};
    map_require(&read, map_in_bounds(b->context, &read, &c->x->shape));
    Value *padded = pad_for_map(b, c->x, &read, (Scalar){.real = 0});
    Map entry = {2, {at.index[3], at.index[SUMMED]}, NULL};
    return ir_contract(b, DTYPE_F32, shape, shape_of(1, &space.dims[SUMMED]),
                       padded ? padded : c->x, &read, matrix, &entry);
}

Value *rewrite_winograd(Builder *b, const Node *node, const Schedule *schedule)
{
    const ScheduleOptions *options = &schedule->options;
    Convolution c;
    if (options->direct_convolution || options->optimize_size || options->ram_limit_bytes ||
        schedule->target->is_bare_metal || !match(b, node, &c))
        return NULL;
    const Scheme *s = choose_scheme(&c, schedule->target);
    Value *weights = s ? transform_weights(b, c.weights, s) : NULL;
    if (!weights)
        return NULL;

    Size n = c.result.dims[0], out = c.result.dims[1], in = weights->shape.dims[2];
    Size rows = size_div_up_int(c.result.dims[2], s->tile), span = ir_size(b, s->span);
    Size columns = size_div_up_int(c.result.dims[3], s->tile), tile = ir_size(b, s->tile);
    Value *before = transform_matrix(b, s->input, s->span, s->span);
    Value *after = transform_matrix(b, s->output, s->tile, s->span);

    Value *t =
        transform_columns(b, &c, s, before, (Shape){RANK, {n, rows, columns, span, span, in}});
    t = contract(b, (Shape){RANK, {n, span, span, rows, columns, in}}, t,
                 (int[]){0, 3, 4, 1, SUMMED, 5}, before, (int[]){2, SUMMED});
    t = contract(b, (Shape){RANK, {n, span, span, rows, columns, out}}, t,
                 (int[]){0, 1, 2, 3, 4, SUMMED}, weights, (int[]){1, 2, SUMMED, 5});
    t = contract(b, (Shape){RANK, {n, rows, columns, tile, span, out}}, t,
                 (int[]){0, SUMMED, 4, 1, 2, 5}, after, (int[]){3, SUMMED});
    t = contract(b, (Shape){RANK, {n, rows, tile, columns, tile, out}}, t,
                 (int[]){0, 1, 3, 2, SUMMED, 5}, after, (int[]){4, SUMMED});

    Map at = map_identity(&c.result);
    Map untile = {RANK,
                  {at.index[0], size_div(at.index[2], tile), size_mod(at.index[2], tile),
                   size_div(at.index[3], tile), size_mod(at.index[3], tile), at.index[1]},
                  NULL};
    return ir_map(b, t, c.result, &untile);
}
