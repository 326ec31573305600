/* A scan is built along the last axis, between two transpositions. This takes it back to the axis
 * that it came from, so that they cancel. */
#include "restructure/rewrites.h"

Value *rewrite_scan(Builder *b, const Node *node)
{
    Value *x = node->operands[0];
    if (node->attributes.axes || !value_is(x, OP_MAP) || x->node->operand_count > 1)
        return NULL;
    const Map *map = x->node->attributes.maps[0];
    const Shape *source = &x->node->operands[0]->shape;
    int last = x->shape.rank - 1;
    uint32_t inside = 0; /* the slots that walk later axes of the source than the scan does */
    for (int i = map->rank - 1; i >= 0 && !(size_slots(map->index[i]) >> last & 1); i--)
        inside |= size_is(source->dims[i], 1) ? 0 : size_slots(map->index[i]);
    if (!inside || !(map_slots(map) >> last & 1))
        return NULL;
    int axis = __builtin_ctz(inside);
    Value *turned = ir_move_axis(b, x, last, axis);
    Attributes along = {.element = node->attributes.element, .axes = 1U << axis};
    return ir_move_axis(b, ir_value(b, OP_SCAN, 1, &turned, along, x->dtype, turned->shape), axis,
                        last);
}
