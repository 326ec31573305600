/* Cache blocking along the depth of a large matrix product. A tile's panel of weights must stay in
 * the cache while every row passes, so a deep sum becomes a few shallower ones. */
#include "cost/estimate.h"
#include "restructure/rewrites.h"

enum { DEEPEST = 1536, PART_DEPTH = 1024, MOST_PARTS = 8, FEWEST_ROWS = 96 };

static Value *part_of_sum(Builder *b, const Node *node, int64_t start, int64_t depth)
{
    const Value *result = node->results[0];
    Shape summed = shape_from_ints(b->context, 1, &depth);
    Size point[MAX_RANK + 1];
    for (int axis = 0; axis < result->shape.rank; axis++)
        point[axis] = size_index(axis, result->shape.dims[axis]);
    point[result->shape.rank] = size_add_int(size_index(result->shape.rank, summed.dims[0]), start);
    Map x = map_at(node->attributes.maps[0], point), y = map_at(node->attributes.maps[1], point);
    return ir_contract(b, result->dtype, result->shape, summed, node->operands[0], &x,
                       node->operands[1], &y);
}

Value *rewrite_deep_sum(Builder *b, const Node *node, const Schedule *schedule)
{
    const Attributes *a = &node->attributes;
    const Value *result = node->results[0];
    const Array *weights = value_array(node->operands[1]);
    if (!weights || result->dtype != DTYPE_F32 || a->size_count != 1 ||
        !size_is_constant(a->sizes[0]) || a->sizes[0]->value <= DEEPEST ||
        !schedule->target->l2_bytes || schedule->options.optimize_size ||
        schedule->options.ram_limit_bytes)
        return NULL;
    int64_t depth = a->sizes[0]->value;
    double columns = (double)array_count(weights) / (double)depth;
    if (shape_typical_count(&result->shape) < FEWEST_ROWS * columns)
        return NULL;
    int64_t parts = min_int(divide_up(depth, PART_DEPTH), MOST_PARTS);
    int64_t step = round_up(divide_up(depth, parts), 16);
    Value *total = part_of_sum(b, node, 0, step);
    for (int64_t start = step; start < depth; start += step)
        total = ir_add(b, total, part_of_sum(b, node, start, min_int(step, depth - start)));
    return total;
}
