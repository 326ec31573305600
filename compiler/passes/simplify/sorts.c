/* Rules that turn a sort and a slice of its start, as in topk, into a sort that stops there. */
#include "passes/simplify/rules.h"

static bool is_whole_sort(const Value *x)
{
    return value_is(x, OP_SORT) && x->node->operand_count == 1 &&
           shape_same(&x->shape, &x->node->operands[0]->shape);
}

/* map(gather(x, order)) == gather(x, map(order)), which is less work if the map takes only some. */
static Value *slice_before_gather(Builder *b, const Node *slice, const Node *gather)
{
    const Shape *shape = &slice->results[0]->shape;
    const Map *map = slice->attributes.maps[0];
    Value *order = gather->operands[1];
    if (!is_whole_sort(plain_map(order) ? order->node->operands[0] : order) ||
        size_is_less_equal(shape_count(b->context, &order->shape),
                           shape_count(b->context, shape)) == PROVED)
        return NULL;
    Size slots[MAX_RANK + 1];
    for (int axis = 0; axis < map->rank; axis++)
        slots[axis] = map->index[axis];
    slots[map->rank] = size_index(shape->rank, gather->attributes.sizes[0]);
    Map read = map_at(gather->attributes.maps[0], slots);
    order = ir_map(b, order, *shape, map);
    return ir_gather(b, gather->operands[0], *shape, &read, 1, &order, gather->attributes.sizes);
}

Value *shorten_sort(Simplifier *s, Builder *b, Node *node)
{
    Value *x = node->operands[0];
    const Map *map = plain_map(node->results[0]);
    if (!map || !has_one_use(s, x) || !x->node || x->node->parent != node->parent)
        return NULL;
    if (value_is(x, OP_GATHER) && x->node->operand_count == 2)
        return slice_before_gather(b, node, x->node);
    if (!is_whole_sort(x))
        return NULL;
    Shape shape = x->shape;
    Size *length = &shape.dims[shape.rank - 1], last = map->index[shape.rank - 1];
    Size kept = last->kind == SIZE_INDEX ? last->operands[0]
                : size_is_constant(last) ? size_add_int(last, 1)
                                         : NULL;
    if (!kept || size_is_less_equal(*length, kept) == PROVED)
        return NULL;
    *length = size_min(kept, *length);
    Value *first = ir_value(b, OP_SORT, 1, x->node->operands, x->node->attributes, x->dtype, shape);
    return ir_map(b, first, node->results[0]->shape, map);
}
