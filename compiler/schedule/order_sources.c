/* Transposes an image that is sampled many times over, so that those reads are whole vectors. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/orders.h"

enum { NEARBY_NODES = 256 };

/* The gathers from one tensor that follow each other, as the corners of a bilinear sample do. */
static double count_sampled(Node *first, Value *copy)
{
    const Value *x = first->operands[0];
    double count = 0;
    int distance = 0;
    for (Node *node = first; node && distance++ < NEARBY_NODES; node = node->next) {
        if (node->op != OP_GATHER || value_resolve(node->operands[0]) != x ||
            !map_same(node->attributes.maps[0], first->attributes.maps[0]))
            continue;
        count += shape_typical_count(&node->results[0]->shape);
        node->operands[0] = copy ? copy : node->operands[0];
        distance = 0;
    }
    return count;
}

void order_sampled(Builder *b, Node *node, const Schedule *schedule)
{
    Value *x = node->operands[0];
    const Map *map = node->attributes.maps[0];
    int rank = node->results[0]->shape.rank, inner = value_inner_axis(x);
    int lanes = target_lanes(schedule->target, x->dtype);
    if (!spends_memory(schedule) || !x->placement.has_order || node->operand_count < 3 ||
        inner < 0 || !(size_slots(map->index[inner]) >> rank))
        return;
    uint32_t varying = 0; /* the axes along which an index changes */
    for (int i = 1; i < node->operand_count; i++) {
        const Value *index = node->operands[i];
        varying |= value_is(index, OP_MAP) ? map_slots(index->node->attributes.maps[0]) : ~0U;
    }
    for (int axis = map->rank - 1; axis >= 0; axis--) {
        Size index = map->index[axis];
        if (index->kind != SIZE_INDEX || index->value >= rank || varying >> index->value & 1 ||
            lane_efficiency(index->operands[0], lanes) < costs.useful_lanes)
            continue;
        if (count_sampled(node, NULL) >= costs.sampled_repeats * shape_typical_count(&x->shape)) {
            Value *copy = clone_like(b, x, x);
            move_innermost(copy, axis);
            count_sampled(node, copy);
        }
        return;
    }
}
