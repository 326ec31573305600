/* The bounds that memory is planned for: which caps they rely on, and which are missing. */
#include "cost/estimate.h"
#include "memory/plan.h"
#include "support/text.h"

#include <string.h>

static void add_once(SizeList *symbols, Size leaf)
{
    for (int i = 0; i < symbols->count; i++) {
        const Symbol *other = symbols->items[i]->symbol;
        if (other->cap == leaf->symbol->cap && !strcmp(other->label, leaf->symbol->label))
            return;
    }
    PUSH(leaf->context, *symbols, leaf);
}

static void enforce_cap(Size leaf, void *data)
{
    Plan *plan = data;
    Symbol *symbol = leaf->symbol;
    if (symbol && symbol->limit)
        size_visit_leaves(symbol->limit, enforce_cap, plan);
    if (!symbol)
        return;
    if (symbol->cap)
        symbol->is_capped |=
            symbol->cap < size_range(leaf).high || -symbol->cap > symbol->range.low;
    if (symbol->is_capped || symbol->is_implied)
        add_once(&plan->capped_symbols, leaf);
}

/* A size with a limit lacks a bound only because the limit does. */
static void find_unbounded(Size leaf, void *data)
{
    Size *found = data;
    Range range = size_capped_range(leaf);
    Size limit = leaf->symbol ? leaf->symbol->limit : leaf->operands[0];
    if (range.high == INT64_MAX && limit)
        size_visit_leaves(limit, find_unbounded, data);
    else if (range.high == INT64_MAX || (range.low == INT64_MIN && !*found))
        *found = leaf;
}

int64_t plan_for_bound(Plan *plan, Size size)
{
    if (plan->is_trial)
        return max_int(size_largest(size), 0);
    size_visit_leaves(size, enforce_cap, plan);
    while (size_capped_range(size).high == INT64_MAX) {
        Size culprit = NULL;
        size_visit_leaves(size, find_unbounded, (void *)&culprit);
        if (!culprit || culprit->symbol->cap)
            break;
        culprit->symbol->cap = 1;
        add_once(&plan->unbounded, culprit);
    }
    return max_int(size_capped_range(size).high, 0);
}

static void print_origin(Text *text, const Location *at)
{
    if (at && at->file && at->line)
        text_print(text, ", read at %s:%d", at->file, at->line);
    else if (at && at->module && *at->module)
        text_print(text, ", read in %s", at->module);
    if (at && at->code && *at->code)
        text_print(text, ": %s", at->code);
}

void refuse_missing_bounds(Context *context, const Plan *plan)
{
    const SizeList *missing = &plan->unbounded;
    if (missing->count == 1) {
        const Symbol *symbol = missing->items[0]->symbol;
        context->location = symbol->location;
        fail(context,
             "the size %s has no upper bound, and Ingot plans all memory when it compiles: give "
             "one with --max %s=N",
             symbol->label, symbol->label);
    }
    if (!missing->count)
        return;
    Text flags = text_new(context), places = text_new(context);
    for (int i = 0; i < missing->count; i++) {
        const Symbol *symbol = missing->items[i]->symbol;
        text_print(&flags, " --max %s=N", symbol->label);
        text_print(&places, "\n    the size %s has no upper bound", symbol->label);
        print_origin(&places, symbol->location);
    }
    context->location = NULL;
    fail(context, "Ingot plans all memory when it compiles, and needs %d more bounds:%s%s",
         missing->count, flags.data, places.data);
}
