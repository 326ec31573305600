/* torchvision's non-maximum suppression, as a loop over the boxes in order of score. */
#include "operators/formula.h"

/* Each box that is still alive kills those it overlaps. */
static Value *survivors(Builder *b, Value *boxes, double threshold)
{
    Size count = boxes->shape.dims[0];
    Value *edges[4];
    for (int i = 0; i < 4; i++)
        edges[i] = element_at(b, boxes, 1, ir_size(b, i));
    Value *width = ir_sub(b, edges[2], edges[0]);
    Value *area = ir_mul(b, width, ir_sub(b, edges[3], edges[1]));
    Value *yes = ir_integer(b, DTYPE_BOOL, 1);
    Value *alive = ir_broadcast(b, yes, shape_of(1, &count));

    Node *loop = ir_loop_begin(b, count, yes, 1, &alive);
    Builder body = builder_at_end(b->program, loop->regions[0]);
    Size best = loop->symbols[0];
    Value *sides[2];
    for (int i = 0; i < 2; i++) {
        Value *low = ir_max(&body, edges[i], element_at(&body, edges[i], 0, best));
        Value *high = ir_min(&body, edges[2 + i], element_at(&body, edges[2 + i], 0, best));
        sides[i] = at_least(&body, ir_sub(&body, high, low), 0);
    }
    Value *shared = ir_mul(&body, sides[0], sides[1]);
    Value *either = ir_sub(&body, ir_add(&body, area, element_at(&body, area, 0, best)), shared);
    /* Eager compares with the threshold in float64. */
    double limit = boxes->dtype == DTYPE_F64 || (float)threshold <= threshold
                       ? threshold
                       : nextafterf((float)threshold, -INFINITY);
    Value *dies = above(&body, ir_div(&body, shared, either), limit);
    Value *is_later = ir_iota(&body, alive->shape, size_less(best, size_index(0, count)));
    alive = body.region->parameters.items[0];
    dies = ir_and(&body, dies, ir_cast(&body, is_later, DTYPE_BOOL));
    dies = ir_and(&body, dies, element_at(&body, alive, 0, best));
    PUSH(b->context, body.region->yields, yes);
    PUSH(b->context, body.region->yields, ir_and(&body, alive, ir_not(&body, dies)));
    ir_loop_finish(b, loop);
    return loop->results[0];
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
