/* The custom operator that ends an SSD detector: it decodes boxes and suppresses overlaps. Each
 * round of a loop takes the best box that is left, so the work is that of the few detections. */
#include "operators/tflite/tflite.h"

enum { TOP, LEFT, BOTTOM, RIGHT, EDGES };

/* An anchor is a centre and a size, and an encoding moves the one and stretches the other. */
static void decode(const Layer *l, Value **edges)
{
    static const char *const scales[] = {"y_scale", "x_scale", "h_scale", "w_scale"};
    Builder *b = l->builder;
    Tensor encodings = layer_input_of_rank(l, 0, 3, 3), anchors = layer_input_of_rank(l, 2, 2, 2);
    ir_require_equal(b, dim(encodings, 0), ir_size(b, 1), "its batch and 1");
    ir_require_equal(b, dim(encodings, 1), dim(anchors, 0), "the numbers of boxes and of anchors");
    if (layer_known(l, size_min(dim(encodings, 2), dim(anchors, 1)), "the size of a box") < EDGES)
        fail(b->context, "a box and an anchor must have four numbers");
    Value *boxes = ir_drop_axes(b, dequantized(b, encodings), axis_bit(0)), *code[EDGES],
          *anchor[EDGES];
    for (int i = 0; i < EDGES; i++) {
        code[i] =
            over(b, element_at(b, boxes, 1, ir_size(b, i)), arg_float_or(l->call, scales[i], 0));
        anchor[i] = element_at(b, dequantized(b, anchors), 1, ir_size(b, i));
    }
    for (int i = 0; i < 2; i++) {
        Value *centre = ir_add(b, ir_mul(b, code[i], anchor[2 + i]), anchor[i]);
        Value *half = ir_mul(b, times(b, ir_exp(b, code[2 + i]), 0.5), anchor[2 + i]);
        edges[i] = ir_sub(b, centre, half);
        edges[2 + i] = ir_add(b, centre, half);
    }
}

static Value *area_of(Builder *b, Value *const *edges)
{
    return ir_mul(b, at_least(b, ir_sub(b, edges[BOTTOM], edges[TOP]), 0),
                  at_least(b, ir_sub(b, edges[RIGHT], edges[LEFT]), 0));
}

static Value *overlaps(Builder *b, Value *const *all, Value *const *one, double threshold)
{
    Value *common[EDGES];
    for (int i = 0; i < EDGES; i++)
        common[i] = (i < BOTTOM ? ir_max : ir_min)(b, all[i], one[i]);
    Value *shared = area_of(b, common);
    Value *covered = ir_sub(b, ir_add(b, area_of(b, one), area_of(b, all)), shared);
    return above(b, ir_div(b, shared, covered), threshold);
}

/* Boxes compete within a group. The usual, fast form has one, in which each box stands for its best
 * class. The regular form has a group for each class. */
typedef struct {
    Value *edges[EDGES];     /* [boxes] */
    Value *scores, *classes; /* [groups, boxes] */
    int64_t most_in_group;
} Candidates;

static Candidates candidates_of(const Layer *l, int64_t most)
{
    Builder *b = l->builder;
    Candidates c = {.most_in_group = layer_positive(l, "detections_per_class", 100)};
    decode(l, c.edges);
    Tensor all = layer_input_of_rank(l, 1, 3, 3);
    Size count = ir_size(b, layer_positive(l, "num_classes", 0));
    Size background = checked_extent(b, size_sub(dim(all, 2), count));
    ir_require_equal(b, dim(all, 0), ir_size(b, 1), "its batch and 1");
    ir_require_equal(b, dim(all, 1), last_size(c.edges[0]), "the numbers of scores and of boxes");
    c.scores =
        ir_drop_axes(b, ir_slice(b, dequantized(b, all), 2, background, count, 1), axis_bit(0));
    c.scores = ir_move_axis(b, c.scores, 1, 0);
    c.classes = positions(b, c.scores, 0);
    int64_t classes_of_box = arg_int_or(l->call, "max_classes_per_detection", 1);
    if (!arg_int_or(l->call, "use_regular_nms", 0)) {
        if (classes_of_box != 1)
            fail(b->context, "`max_classes_per_detection` must be 1");
        c.classes = position_of_extreme(b, ELEMENT_MAX, c.scores, 0);
        c.scores = ir_reduce(b, ELEMENT_MAX, c.scores, axis_bit(0));
        c.most_in_group = most;
    }
    c.classes = ir_broadcast(b, ir_cast(b, c.classes, DTYPE_F32), c.scores->shape);
    double least = arg_float_or(l->call, "nms_score_threshold", 0);
    c.scores = number_if(b, below(b, c.scores, least), -INFINITY, c.scores);
    return c;
}

/* What the loop carries: the scores that are left, how many each group has given, and the results.
 */
enum { SCORES, TAKEN, FOUND_BOXES, FOUND_CLASSES, FOUND_SCORES, FOUND_COUNT, CARRIED };

static Value *with_row(Builder *b, Value *rows, Size step, Value *row, Value *is_found)
{
    Map place = {.rank = rows->shape.rank,
                 .index = {ir_size(b, 0), step, size_index(0, last_size(row))}};
    return ir_scatter(b, rows, only_if(b, is_found, row), &place, SCATTER_REPLACE, 0, NULL, NULL);
}

static void take_best(const Layer *l, const Candidates *c, Repeat *r)
{
    Builder *b = &r->body;
    Value **carried = r->carried, *scores = carried[SCORES], *box[EDGES];
    Value *best = position_of_extreme(b, ELEMENT_MAX, flattened(b, scores), 0);
    Value *score = take_rows(b, flattened(b, scores), best), *is_found = above(b, score, -INFINITY);
    Value *boxes = ir_from_size(b, last_size(scores)),
          *index = ir_binary(b, ELEMENT_REM, best, boxes);
    for (int i = 0; i < EDGES; i++)
        box[i] = take_rows(b, c->edges[i], index);

    Value *is_group = ir_eq(b, positions(b, scores, 0), ir_div(b, best, boxes));
    carried[TAKEN] = ir_add(b, carried[TAKEN], ir_cast(b, is_group, DTYPE_I32));
    Value *is_out = overlaps(b, c->edges, box, arg_float_or(l->call, "nms_iou_threshold", 0));
    is_out = ir_or(b, is_out, ir_eq(b, positions(b, scores, 1), index));
    is_out = ir_or(b, is_out, equals(b, carried[TAKEN], (double)c->most_in_group));
    carried[SCORES] = number_if(b, ir_and(b, is_group, is_out), -INFINITY, scores);

    Value *rows[] = {ir_concat(b, EDGES, box, 0), take_rows(b, flattened(b, c->classes), best),
                     score};
    for (int i = FOUND_BOXES; i < FOUND_COUNT; i++)
        carried[i] = with_row(b, carried[i], r->step, rows[i - FOUND_BOXES], is_found);
    carried[FOUND_COUNT] = ir_add(b, carried[FOUND_COUNT], ir_cast(b, is_found, DTYPE_F32));
}

static Value *zeros(Builder *b, DType dtype, int rank, const Size *dims)
{
    return ir_fill(b, dtype, shape_of(rank, dims), (Scalar){0});
}

/* The rows after the last detection are zero. */
static Value *detect(Builder *b, Layer *l)
{
    layer_require_outputs(l, CARRIED - FOUND_BOXES);
    int64_t most = layer_positive(l, "max_detections", 0);
    Candidates c = candidates_of(l, most);
    ir_check(b, size_less(ir_size(b, 0), last_size(c.scores)), CHECK_ASSERTION, "it has no boxes");
    Size one = ir_size(b, 1), dims[] = {one, ir_size(b, most), ir_size(b, EDGES)};
    Value *carried[CARRIED] = {c.scores,
                               zeros(b, DTYPE_I32, 2, (Size[]){c.scores->shape.dims[0], one}),
                               zeros(b, DTYPE_F32, 3, dims),
                               zeros(b, DTYPE_F32, 2, dims),
                               zeros(b, DTYPE_F32, 2, dims),
                               zeros(b, DTYPE_F32, 1, dims)};
    Repeat r = repeat_begin(b, dims[1], CARRIED, carried);
    take_best(l, &c, &r);
    repeat_finish(b, &r);
    for (int i = FOUND_BOXES; i < CARRIED; i++)
        l->outputs[i - FOUND_BOXES].value = carried[i];
    return NULL;
}

static const Operator rows[] = {
    TFLITE_ROW("tflite_custom.TFLite_Detection_PostProcess", detect),
};
OPERATOR_GROUP(tflite_detection, rows);
