/* torchvision's non-maximum suppression, as a loop over the boxes in order of score. */
#include "operators/vocabulary.h"

static Value *of_box(Builder *b, Value *x, Size box)
{
    return ir_slice(b, x, x->shape.rank - 1, box, ir_size(b, 1), 1);
}

/* The intersection over union of one box with each of them. */
static Value *overlaps(Builder *b, Value *const *edges, Value *area, Size box)
{
    Value *sides[2];
    for (int i = 0; i < 2; i++) {
        Value *low = ir_max(b, edges[i], of_box(b, edges[i], box));
        Value *high = ir_min(b, edges[2 + i], of_box(b, edges[2 + i], box));
        sides[i] = at_least(b, ir_sub(b, high, low), 0);
    }
    Value *shared = ir_mul(b, sides[0], sides[1]);
    return ir_div(b, shared, ir_sub(b, ir_add(b, area, of_box(b, area, box)), shared));
}

Value *surviving_boxes(Builder *b, Value *const *edges, Value *alive, Size contenders,
                       Value *threshold)
{
    Value *width = ir_sub(b, edges[2], edges[0]);
    Value *area = ir_mul(b, width, ir_sub(b, edges[3], edges[1]));
    Repeat r = repeat_begin(b, contenders, 1, &alive);
    Builder *body = &r.body;
    Value *is_removed = ir_lt(body, threshold, overlaps(body, edges, area, r.step));
    Size box = size_index(alive->shape.rank - 1, last_size(alive));
    Value *is_later = ir_iota(body, alive->shape, size_less(r.step, box));
    is_removed = ir_and(body, is_removed, ir_cast(body, is_later, DTYPE_BOOL));
    is_removed = ir_and(body, is_removed, of_box(body, alive, r.step));
    alive = ir_and(body, alive, ir_not(body, is_removed));
    repeat_finish(b, &r);
    return alive;
}

static Value *survivors(Builder *b, Value *boxes, double threshold)
{
    /* Eager compares in float64, so the threshold must not round upwards. */
    if (boxes->dtype == DTYPE_F32 && (float)threshold > threshold)
        threshold = nextafterf((float)threshold, -INFINITY);
    Size count = boxes->shape.dims[0];
    Value *edges[4];
    for (int i = 0; i < 4; i++)
        edges[i] = element_at(b, boxes, 1, ir_size(b, i));
    Value *alive = ir_broadcast(b, ir_integer(b, DTYPE_BOOL, 1), shape_of(1, &count));
    return surviving_boxes(b, edges, alive, count, number_like(b, boxes, threshold));
}

static Value *decompose_nms(Builder *b, Call *call)
{
    Value *boxes = arg_of_rank(call, "dets", 2, 2);
    Value *scores = arg_of_rank(call, "scores", 1, 1);
    ir_require_equal(b, last_size(boxes), ir_size(b, 4), "the coordinates of a box");
    ir_require_equal(b, boxes->shape.dims[0], last_size(scores), "the numbers of boxes and scores");
    Value *order = ir_sort(b, scores, 0, true);
    double threshold = arg_float_or(call, "iou_threshold", 0);
    Value *kept = ir_compact(b, survivors(b, take_rows(b, boxes, order), threshold));
    call_observe(call, last_size(kept));
    return take_rows(b, order, kept);
}

static const Operator rows[] = {
    {"torchvision.nms", .tensor = decompose_nms},
};
OPERATOR_GROUP(suppression, rows);
