#include "restructure/trim.h"

#include "passes/passes.h"

static Range range_where(Size condition, Size size)
{
    Assumption assumption = size_assume_for_proof(condition);
    Range range = size_range(size_refresh(size));
    size_retract(&assumption);
    return range;
}

/* Python's `n > 1 and flag` is a branch whose other side yields `n > 1`, which is false there. */
static bool settle_flags(const Region *region)
{
    bool has_changed = false;
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            has_changed |= settle_flags(node->regions[i]);
        for (int i = 0; node->op == OP_IF && i < node->symbol_count; i++) {
            Size condition = node->attributes.size;
            Range first = range_where(condition, node->regions[0]->sizes.items[i]);
            Range second = range_where(size_not(condition), node->regions[1]->sizes.items[i]);
            Range both = {min_int(first.low, second.low), max_int(first.high, second.high)};
            Range known = node->symbols[i]->symbol->range;
            if (both.low == both.high && known.low < known.high && known.low <= both.low &&
                both.low <= known.high) {
                size_narrow(node->symbols[i], both);
                has_changed = true;
            }
        }
    }
    return has_changed;
}

void trim(const Schedule *schedule)
{
    Program *program = schedule->program;
    bool has_settled = false;
    for (int i = 0; i < program->functions.count; i++)
        has_settled |= settle_flags(program->functions.items[i]->body);
    if (has_settled)
        simplify(program);
    if (trim_rows(program))
        simplify(program);
    if (trim_caches(schedule))
        simplify(program);
}
