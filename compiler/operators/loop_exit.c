/* A loop can end where a comparison of its counter changes its answer, so those are tried. */
#include "operators/loop_exit.h"

#include "ir/scopes.h"
#include "operators/apply.h"
#include "support/table.h"

/* The first step at which the comparison has its last answer, or NULL. */
static Size turning_step(const Node *loop, Size comparison)
{
    Size step = loop->symbols[0], compared = comparison->operands[0];
    Size scale = compared->has_index ? NULL : size_coefficient(compared, step);
    if (!scale || size_is_inside(scale, loop))
        return NULL;
    Size rest = size_sub(compared, size_mul(scale, step));
    if (size_is_inside(rest, loop))
        return NULL;
    if (size_range(scale).high < 0)
        return size_max_int(size_add_int(size_div(rest, size_mul_int(scale, -1)), 1), 0);
    if (size_range(scale).low > 0)
        return size_max_int(size_div_up(size_mul_int(rest, -1), scale), 0);
    return NULL;
}

Size loop_last_step(const Node *loop, Size go)
{
    SizeList comparisons = {0};
    size_list_comparisons(go, loop, &comparisons);
    Size last = NULL, never = size_constant(go->context, 0);
    for (int i = 0; i < comparisons.count; i++) {
        Size step = turning_step(loop, comparisons.items[i]);
        if (step && size_range(step).low < INT32_MAX &&
            cases_prove((Cases){loop, go, loop->symbols[0], step}, never))
            last = last ? size_min(last, step) : step;
    }
    return size_is(go, 0) ? never : last;
}

typedef struct {
    const Node *loop;
    Table *reached; /* symbols, and the bases of tensors */
    SizeList comparisons;
} Trace;

static void reach_symbol(Size leaf, void *reached)
{
    table_set_pointer(reached, leaf, leaf);
}

static void reach_size(Trace *trace, Size size)
{
    size_visit_leaves(size, reach_symbol, trace->reached);
    size_list_comparisons(size, trace->loop, &trace->comparisons);
}

/* Behind floats lies the model itself, whose masks compare the counter for other reasons. */
static void reach_value(const Trace *trace, const Value *value)
{
    if (!dtype_is_float(value->dtype))
        table_set_pointer(trace->reached, view_base(value), value);
}

static bool is_reached(const Trace *trace, const Node *node)
{
    bool found = node->op == OP_WRITE &&
                 table_get_pointer(trace->reached, view_base(node->operands[0])) != NULL;
    for (int i = 0; i < node->result_count; i++)
        found |= table_get_pointer(trace->reached, node->results[i]) != NULL;
    for (int i = 0; i < node->symbol_count; i++)
        found |= table_get_pointer(trace->reached, node->symbols[i]) != NULL;
    return found;
}

static void trace_region(Trace *trace, const Region *region)
{
    FOR_EACH_NODE_BACKWARDS (node, region) {
        for (int r = 0; node->op == OP_IF && r < 2; r++) {
            const Region *side = node->regions[r];
            for (int i = 0; i < node->result_count; i++)
                if (table_get_pointer(trace->reached, node->results[i]))
                    reach_value(trace, side->yields.items[i]);
            for (int i = 0; i < node->symbol_count; i++)
                if (table_get_pointer(trace->reached, node->symbols[i]))
                    reach_size(trace, side->sizes.items[i]);
            trace_region(trace, side);
        }
        if (!is_reached(trace, node))
            continue;
        if (node->attributes.size)
            reach_size(trace, node->attributes.size);
        for (int i = 0; i < node->operand_count; i++)
            reach_value(trace, node->operands[i]);
    }
}

int64_t loop_likely_last_step(const Node *loop, Size go, HandoverList handovers, int64_t observed)
{
    enum { MOST_DELAY = 2 };
    Trace trace = {.loop = loop, .reached = table_new(go->context)};
    reach_size(&trace, go);
    int64_t best = INT32_MAX;
    for (int delay = 0, seen = 0; delay <= MOST_DELAY; delay++) {
        trace_region(&trace, loop->regions[0]);
        for (; seen < trace.comparisons.count; seen++) {
            Size step = turning_step(loop, trace.comparisons.items[seen]);
            int64_t most = step ? size_capped_range(step).high : 0;
            if (most > 0 && most < INT32_MAX && most + delay >= observed)
                best = min_int(best, most + delay);
        }
        for (int i = 0; i < handovers.count; i++) {
            const Handover *handover = &handovers.items[i];
            if (!table_get_pointer(trace.reached, handover->from))
                continue;
            if (handover->next_size)
                reach_size(&trace, handover->next_size);
            else
                reach_value(&trace, handover->next_value);
        }
    }
    return best < INT32_MAX ? best : 0;
}
