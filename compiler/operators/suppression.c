/* torchvision's non-maximum suppression, as a loop over the surviving boxes in order of score. */
#include "operators/vocabulary.h"

/* The intersection over union of each row's `box` with each of the row's boxes. */
static Value *overlaps(Builder *b, Value *const *edges, Value *area, Value *box)
{
    int last = area->shape.rank - 1;
    Value *sides[2];
    for (int i = 0; i < 2; i++) {
        Value *low = ir_max(b, edges[i], take_along(b, edges[i], last, box));
        Value *high = ir_min(b, edges[2 + i], take_along(b, edges[2 + i], last, box));
        sides[i] = at_least(b, ir_sub(b, high, low), 0);
    }
    Value *shared = ir_mul(b, sides[0], sides[1]);
    return ir_div(b, shared, ir_sub(b, ir_add(b, area, take_along(b, area, last, box)), shared));
}

/* The least position of each row, where removed boxes have the row's length for theirs. */
static Value *first_of(Builder *b, Value *places)
{
    Value *first = ir_reduce(b, ELEMENT_MIN, places, axis_bit(places->shape.rank - 1));
    return ir_min(b, first, size_as(b, last_size(places), first->dtype));
}

static Value *is_any_below(Builder *b, Value *x, Size limit)
{
    Value *is_below = ir_lt(b, x, size_as(b, limit, x->dtype));
    return ir_reduce(b, ELEMENT_MAX, is_below, axes_between(0, x->shape.rank));
}

Value *surviving_boxes(Builder *b, Value *const *edges, Value *alive, Size most, Value *threshold)
{
    int last = alive->shape.rank - 1;
    Size count = last_size(alive);
    Value *width = ir_sub(b, edges[2], edges[0]);
    Value *area = ir_mul(b, width, ir_sub(b, edges[3], edges[1]));
    Value *none = size_as(b, count, DTYPE_I32);
    Value *places = ir_select(b, alive, ir_cast(b, positions(b, alive, last), DTYPE_I32), none);
    Value *first = first_of(b, places);

    Node *loop =
        ir_loop_begin(b, most, is_any_below(b, first, count), 2, (Value *[]){places, first});
    Builder inside = builder_at_end(b->program, loop->regions[0]), *body = &inside;
    Value *before = body->region->parameters.items[0], *box = body->region->parameters.items[1];
    Value *overlap = overlaps(body, edges, area, clamped_index(body, box, count));
    Value *is_removed = ir_and(body, ir_lt(body, threshold, overlap), ir_lt(body, box, before));
    Value *after = ir_select(body, is_removed, none, before);
    Value *next = first_of(body, ir_select(body, ir_lt(body, box, after), after, none));
    PUSH(b->context, body->region->yields, is_any_below(body, next, count));
    PUSH(b->context, body->region->yields, after);
    PUSH(b->context, body->region->yields, next);
    ir_loop_finish(b, loop);
    return ir_lt(b, loop->results[0], none);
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
