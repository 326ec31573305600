/* Writes on each contraction how it is to be computed, unless that is written already. */
#include "restructure/rewrites.h"
#include "support/table.h"

typedef struct {
    const Schedule *schedule;
    const bool *is_stepped;
    ClaimList claims;
    Table *whole; /* the constants that something reads without splitting them */
    Table *split; /* the first contraction that splits each of the others */
} Choosing;

static void note_whole_reads(Choosing *c, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            note_whole_reads(c, node->regions[i]);
        if (node->op == OP_CONTRACT && choose_split_parts(c->schedule, node))
            continue;
        for (int i = 0; i < node->operand_count; i++)
            if (value_array(node->operands[i]))
                table_set_pointer(c->whole, value_array(node->operands[i]), node);
    }
}

/* Into fewer or more parts, if that was measured to be better. The first user of the weights asks.
 */
static Algorithm choose_parts(Choosing *c, const Node *node, int parts)
{
    Option usual = {.algorithm = {ALGORITHM_SPLIT, parts}};
    if (!c->schedule->options.tuning)
        return usual.algorithm;
    const Array *weights = value_array(node->operands[1]);
    const Node *first = table_get_pointer(c->split, weights);
    if (first)
        return first->results[0]->placement.algorithm;
    table_set_pointer(c->split, weights, node);
    Option options[] = {{.algorithm = {ALGORITHM_DIRECT, 0}},
                        {.algorithm = {ALGORITHM_SPLIT, (int)max_int(parts - 1, 2)}},
                        {.algorithm = {ALGORITHM_SPLIT, (int)min_int(parts + 1, MOST_PARTS)}}};
    return tune_algorithm(c->schedule, node, usual, 0, options, COUNT_OF(options)).algorithm;
}

/* Weights are split only for all their users, or they would ship twice. */
static Algorithm choose(Choosing *c, const Node *node)
{
    if (choose_banded(c->schedule, node))
        return (Algorithm){ALGORITHM_BANDED, 0};
    Claim claim;
    bool may_round = node->results[0]->dtype != DTYPE_I32; /* integers stay exact */
    if (!(may_round && c->is_stepped[node->results[0]->id]) &&
        claim_winograd(c->schedule, node, &claim))
        PUSH(c->schedule->program->context, c->claims, claim);
    int parts = choose_split_parts(c->schedule, node);
    if (parts && !table_get_pointer(c->whole, value_array(node->operands[1])))
        return choose_parts(c, node, parts);
    return (Algorithm){ALGORITHM_DIRECT, 0};
}

static void choose_in_region(Choosing *c, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            choose_in_region(c, node->regions[i]);
        Value *result = node->op == OP_CONTRACT ? node->results[0] : NULL;
        if (result && result->placement.algorithm.kind == ALGORITHM_UNDECIDED)
            result->placement.algorithm = choose(c, node);
    }
}

static void choose_all(const Schedule *schedule)
{
    const Program *program = schedule->program;
    Choosing c = {schedule,
                  find_stepped_values(program),
                  {0},
                  table_new(program->context),
                  table_new(program->context)};
    for (int i = 0; i < program->functions.count; i++)
        note_whole_reads(&c, program->functions.items[i]->body);
    for (int i = 0; i < program->functions.count; i++)
        choose_in_region(&c, program->functions.items[i]->body);
    grant_claims(schedule, c.claims);
}

/* An algorithm shapes the weights, so CPUs that share those all choose as a middling one would. */
void choose_algorithms(const Schedule *schedule)
{
    Target middling = *schedule->target;
    middling.vector_bytes = middling.panel_columns / 2 * (int)sizeof(float);
    middling.vector_registers = 16;
    Schedule common = {schedule->program, &middling, schedule->options};
    common.options.tuning = NULL;
    choose_all(middling.panel_columns ? &common : schedule);
}
