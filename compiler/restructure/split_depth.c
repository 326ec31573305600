/* Cache blocking along the depth of a large matrix product. A tile's panel of weights must stay in
 * the cache while every row passes, so a deep sum becomes a few shallower ones. */
#include "cost/estimate.h"
#include "restructure/rewrites.h"

enum { PART_MULTIPLE = 16 }; /* a part is whole vectors on any target */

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

/* Of a float32 sum over one axis of known length, and else 0. */
static int64_t depth_of(const Node *node)
{
    const Attributes *a = &node->attributes;
    bool is_plain =
        node->results[0]->dtype == DTYPE_F32 && a->size_count == 1 && size_is_constant(a->sizes[0]);
    return is_plain ? a->sizes[0]->value : 0;
}

int choose_split_parts(const Schedule *schedule, const Node *node)
{
    const Array *weights = value_array(node->operands[1]);
    int64_t depth = depth_of(node);
    if (!weights || (double)depth <= costs.deepest_sum || !schedule->target->l2_bytes ||
        schedule->options.optimize_size || limits_ram(&schedule->options))
        return 0;
    double columns = (double)array_count(weights) / (double)depth;
    if (shape_typical_count(&node->results[0]->shape) < costs.split_rows * columns)
        return 0;
    return (int)min_int(divide_up(depth, (int64_t)costs.split_depth), MOST_PARTS);
}

Value *rewrite_split(Builder *b, const Node *node, int parts)
{
    int64_t depth = depth_of(node);
    if (parts < 2 || parts > MOST_PARTS || depth < (int64_t)parts * PART_MULTIPLE)
        fail(b->context,
             "the algorithm split needs a float32 sum over one fixed axis, in 2 to %d parts of at "
             "least %d terms",
             MOST_PARTS, PART_MULTIPLE);
    int64_t step = round_up(divide_up(depth, parts), PART_MULTIPLE);
    Value *total = part_of_sum(b, node, 0, step);
    for (int64_t start = step; start < depth; start += step)
        total = ir_add(b, total, part_of_sum(b, node, start, min_int(step, depth - start)));
    return total;
}
