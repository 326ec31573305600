/* Writes on each contraction how it is to be computed, unless that is written already. */
#include "restructure/rewrites.h"

static Algorithm choose(const Schedule *schedule, const Node *node, bool is_stepped)
{
    if (choose_banded(schedule, node))
        return (Algorithm){ALGORITHM_BANDED, 0};
    int tile = is_stepped ? 0 : choose_winograd_tile(schedule, node);
    if (tile)
        return (Algorithm){ALGORITHM_WINOGRAD, tile};
    int parts = choose_split_parts(schedule, node);
    return (Algorithm){parts ? ALGORITHM_SPLIT : ALGORITHM_DIRECT, parts};
}

static void choose_in_region(const Schedule *schedule, const Region *region, const bool *is_stepped)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            choose_in_region(schedule, node->regions[i], is_stepped);
        Value *result = node->op == OP_CONTRACT ? node->results[0] : NULL;
        if (result && result->placement.algorithm.kind == ALGORITHM_UNDECIDED)
            result->placement.algorithm = choose(schedule, node, is_stepped[result->id]);
    }
}

void choose_algorithms(const Schedule *schedule)
{
    const Program *program = schedule->program;
    const bool *is_stepped = find_stepped_values(program);
    for (int i = 0; i < program->functions.count; i++)
        choose_in_region(schedule, program->functions.items[i]->body, is_stepped);
}
