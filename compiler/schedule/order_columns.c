/* A tile that sums a few columns of a large matrix from top to bottom takes a line from each page,
 * which no core prefetches. So a few rows are summed at a time, across the whole width, and then
 * those sums. That depends on the order of the matrix, so it happens as orders are chosen. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/orders.h"

static bool is_large(const Value *x, const Schedule *schedule)
{
    return x->placement.has_order && spends_memory(schedule) && schedule->target->l2_bytes &&
           shape_typical_count(&x->shape) * dtype_bytes(x->dtype) >
               costs.l2_usable * schedule->target->l2_bytes;
}

static Value *reduce_in_blocks(Builder *b, const Node *node, int axis)
{
    ElementOp op = node->attributes.element;
    Value *x = node->operands[0];
    int64_t length = x->shape.dims[axis]->value, rows = (int64_t)costs.column_block;
    Shape shape = x->shape;
    shape.dims[axis] = ir_size(b, length / rows);
    Map map = map_identity(&shape);
    uint32_t last = 1U << shape.rank;
    map.index[axis] =
        size_add(size_mul_int(map.index[axis], rows), size_index(shape.rank, ir_size(b, rows)));
    shape_append(&shape, ir_size(b, rows));
    Value *blocks = ir_drop_axes(b, ir_reduce(b, op, ir_map(b, x, shape, &map), last), last);
    Value *total = ir_reduce(b, op, blocks, 1U << axis);
    if (length % rows == 0)
        return total;
    x = ir_slice(b, x, axis, ir_size(b, length / rows * rows), ir_size(b, length % rows), 1);
    return ir_binary(b, op, total, ir_reduce(b, op, x, 1U << axis));
}

static Value *separate_reduction(Builder *b, const Node *node, const Schedule *schedule)
{
    Value *x = node->operands[0];
    uint32_t axes = node->attributes.axes;
    double width = 1, rows = node_summed_count(node);
    if (!is_large(x, schedule) || x->shape.rank == MAX_RANK || rows < costs.long_column)
        return NULL;
    for (int depth = x->shape.rank - 1; depth >= 0; depth--) {
        int axis = value_axis_at(x, depth);
        Size length = x->shape.dims[axis];
        if (!(axes >> axis & 1) || size_is(length, 1)) {
            width *= (double)size_typical(length);
            continue;
        }
        if (width < costs.wide_columns ||
            width * rows * dtype_bytes(x->dtype) < costs.l2_usable * schedule->target->l2_bytes)
            return NULL;
        if (rows >= 2 * (double)size_typical(length))
            return ir_reduce(b, node->attributes.element,
                             ir_reduce(b, node->attributes.element, x, 1U << axis),
                             axes & ~(1U << axis));
        return size_is_constant(length) && axes == 1U << axis ? reduce_in_blocks(b, node, axis)
                                                              : NULL;
    }
    return NULL;
}

/* The terms from `start` on, in `blocks` sums of `rows` each. */
static Value *contract_blocks(Builder *b, const Node *node, int64_t start, int64_t blocks,
                              int64_t rows)
{
    const Value *result = node->results[0];
    Shape shape = shape_from_ints(b->context, 1, &blocks);
    Shape summed = shape_from_ints(b->context, 1, &rows);
    Size point[MAX_RANK + 1];
    for (int axis = 0; axis < result->shape.rank; axis++) {
        point[axis] = size_index(axis + 1, result->shape.dims[axis]);
        shape_append(&shape, result->shape.dims[axis]);
    }
    Size first = size_add_int(size_mul_int(size_index(0, shape.dims[0]), rows), start);
    point[result->shape.rank] = size_add(first, size_index(shape.rank, summed.dims[0]));
    Map x = map_at(node->attributes.maps[0], point), y = map_at(node->attributes.maps[1], point);
    Value *sums =
        ir_contract(b, result->dtype, shape, summed, node->operands[0], &x, node->operands[1], &y);
    return ir_drop_axes(b, blocks > 1 ? ir_reduce(b, ELEMENT_ADD, sums, 1) : sums, 1);
}

/* Few where each element is used once or twice. Where both operands are tall and the result is
 * small, as many as stay in the cache. Otherwise 0. */
static int64_t rows_of_block(const Node *node, const Schedule *schedule)
{
    const Value *result = node->results[0];
    double depth = node_summed_count(node);
    bool are_tall = depth > costs.deepest_sum;
    for (int i = 0; i < 2; i++) {
        const Value *x = node->operands[i];
        if (!x->placement.has_order || value_array(node->operands[1 - i]))
            return 0;
        double uses = shape_largest_count(&result->shape) * depth / shape_largest_count(&x->shape);
        double stride = (double)stride_of_slot(x, node->attributes.maps[i], result->shape.rank);
        if (is_large(x, schedule) && uses >= 1 && uses <= costs.column_uses &&
            stride >= costs.evicting_stride)
            return (int64_t)costs.column_block;
        are_tall &= is_large(x, schedule) && stride > 1 && uses <= costs.tall_block;
    }
    return are_tall ? (int64_t)costs.tall_block : 0;
}

static Value *separate_product(Builder *b, const Node *node, const Schedule *schedule)
{
    const Value *result = node->results[0];
    const Attributes *a = &node->attributes;
    int rank = result->shape.rank;
    if (result->dtype != DTYPE_F32 || rank >= MAX_RANK - 1 || a->size_count != 1 ||
        !size_is_constant(a->sizes[0]) || (double)a->sizes[0]->value < costs.long_column ||
        result->placement.algorithm.kind == ALGORITHM_BANDED)
        return NULL;
    int64_t depth = a->sizes[0]->value, rows = rows_of_block(node, schedule);
    if (!rows)
        return NULL;
    Value *total = contract_blocks(b, node, 0, depth / rows, rows);
    if (depth % rows == 0)
        return total;
    return ir_add(b, total, contract_blocks(b, node, depth - depth % rows, 1, depth % rows));
}

Value *separate_columns(Builder *b, const Node *node, const Schedule *schedule)
{
    if (node->op == OP_REDUCE)
        return separate_reduction(b, node, schedule);
    return node->op == OP_CONTRACT ? separate_product(b, node, schedule) : NULL;
}
