#include "cost/windows.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"

enum { SAMPLES = 2048 };

static int64_t sampled_leaf(Size leaf, void *data)
{
    if (leaf->kind != SIZE_INDEX)
        return size_typical(leaf);
    uint64_t z = (*(const uint64_t *)data * 64 + (uint64_t)leaf->value) * 0x9e3779b97f4a7c15ULL;
    z = (z ^ z >> 32) * 0xbf58476d1ce4e5b9ULL;
    return (int64_t)(z >> 24) % max_int(size_typical(leaf->operands[0]), 1);
}

/* Of the points at which both operands have an element. */
static double useful_share(const Node *node)
{
    int count = 0;
    for (uint64_t sample = 0; sample < SAMPLES; sample++) {
        bool holds = true;
        for (int i = 0; i < 2 && holds; i++) {
            Size condition = node->attributes.maps[i]->condition;
            holds = !condition || size_evaluate(condition, sampled_leaf, &sample);
        }
        count += holds;
    }
    return (double)count / SAMPLES;
}

int skipping_axis(const Schedule *schedule, const Node *contraction)
{
    const Attributes *a = &contraction->attributes;
    const Value *result = contraction->results[0];
    uint32_t guarded = 0;
    for (int i = 0; i < 2; i++)
        guarded |= a->maps[i]->condition ? size_slots(a->maps[i]->condition) : 0;
    if (!guarded || result->dtype != DTYPE_F32 || !value_array(contraction->operands[1]) ||
        !spends_memory(schedule))
        return -1;
    bool has_vectors = false;
    for (int slot = 0; slot < result->shape.rank; slot++)
        has_vectors |=
            !((guarded | map_slots(a->maps[0])) >> slot & 1) &&
            size_typical(result->shape.dims[slot]) >= target_lanes(schedule->target, DTYPE_F32);
    for (int i = 0; i < a->size_count && has_vectors; i++) {
        int slot = result->shape.rank + i;
        if (guarded >> slot & 1 || (double)size_typical(a->sizes[i]) < costs.skipped_depth)
            continue;
        for (int axis = 0; axis < a->maps[0]->rank; axis++)
            if (size_slots(a->maps[0]->index[axis]) >> slot & 1)
                return useful_share(contraction) < costs.skipping_share ? axis : -1;
    }
    return -1;
}

double computed_share(const Schedule *schedule, const Node *contraction)
{
    return skipping_axis(schedule, contraction) < 0 ? 1 : useful_share(contraction);
}
