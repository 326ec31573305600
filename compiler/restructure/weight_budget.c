/* Shares out the room by which faster algorithms may grow a model's weights. Each step takes the
 * option that saves the most for each byte that it adds. */
#include "restructure/weight_budget.h"

#include "cost/estimate.h"
#include "support/table.h"

#include <math.h>

static double count_room(const Target *target, const Region *region, Table *seen)
{
    double bytes = 0;
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            bytes += count_room(target, node->regions[i], seen);
        const Array *array = node->op == OP_CONSTANT ? value_array(node->results[0]) : NULL;
        if (array && !table_get_pointer(seen, array)) {
            table_set_pointer(seen, array, array);
            bool has_extra_steps = array->dtype == DTYPE_I8 && target->dot.has_byte_pairs;
            bytes +=
                (double)array_bytes(array) * (costs.weight_growth - 1 - costs.weight_growth_margin -
                                              (has_extra_steps ? costs.usual_pair_growth : 0));
        }
    }
    return bytes;
}

static double room_to_grow(const Schedule *schedule)
{
    const Program *program = schedule->program;
    Table *seen = table_new(program->context);
    double bytes = 0;
    for (int i = 0; i < program->functions.count; i++)
        bytes += count_room(schedule->target, program->functions.items[i]->body, seen);
    return schedule->options.has_full_winograd ? INFINITY : bytes;
}

static bool is_twin(const Claim *a, const Claim *b)
{
    if (value_array(a->node->operands[1]) != value_array(b->node->operands[1]))
        return false;
    for (int i = 0; i < a->count && a->count == b->count; i++)
        if (a->options[i].algorithm.kind != b->options[i].algorithm.kind ||
            a->options[i].algorithm.number != b->options[i].algorithm.number)
            return false;
    return a->count == b->count;
}

/* Contractions with the same weights and options, as in two entry points, ship one copy, so the
 * first chooses for all. Gives the number of each one's leader. */
static int *join_twins(Context *context, ClaimList claims)
{
    int *leaders = NEW_ARRAY(context, int, claims.count);
    for (int i = 0; i < claims.count; i++) {
        while (!is_twin(&claims.items[leaders[i]], &claims.items[i]))
            leaders[i]++;
        for (int k = 0; leaders[i] < i && k < claims.items[i].count; k++)
            claims.items[leaders[i]].options[k].operations += claims.items[i].options[k].operations;
    }
    return leaders;
}

void grant_claims(const Schedule *schedule, ClaimList claims)
{
    Context *context = schedule->program->context;
    const int *leaders = join_twins(context, claims);
    int *granted = NEW_ARRAY(context, int, claims.count);
    double room = room_to_grow(schedule);
    for (int i = 0; i < claims.count; i++) { /* the first option's padding takes some */
        const Array *weights = value_array(claims.items[i].node->operands[1]);
        room -=
            leaders[i] == i ? claims.items[i].options[0].bytes - (double)array_bytes(weights) : 0;
    }
    for (;;) {
        double best_rate = 0, best_bytes = 0;
        int winner = -1, option = 0;
        for (int i = 0; i < claims.count; i++) {
            const Option *options = claims.items[i].options, *now = &options[granted[i]];
            for (int k = 0; leaders[i] == i && k < claims.items[i].count; k++) {
                double bytes = options[k].bytes - now->bytes;
                double rate = (now->operations - options[k].operations) / fmax(bytes, 1);
                if (rate > best_rate && bytes <= room) {
                    best_rate = rate;
                    best_bytes = bytes;
                    winner = i;
                    option = k;
                }
            }
        }
        if (winner < 0)
            break;
        granted[winner] = option;
        room -= best_bytes;
    }
    for (int i = 0; i < claims.count; i++) {
        const Claim *claim = &claims.items[i];
        Option usual = claim->options[granted[i]], chosen = usual;
        if (schedule->options.tuning && leaders[i] == i)
            chosen = tune_algorithm(schedule, claim->node, usual, fmax(room, 0), claim->possible,
                                    claim->possible_count);
        room -= chosen.bytes - usual.bytes;
        claim->node->results[0]->placement.algorithm =
            leaders[i] == i ? chosen.algorithm
                            : claims.items[leaders[i]].node->results[0]->placement.algorithm;
    }
}
