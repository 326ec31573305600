/* Bounds sizes from outside the branch or loop that defines them, and proves claims by cases: a
 * symbol that an `if` defines gives way to the size of each side in turn. */
#include "ir/scopes.h"

bool region_is_inside(const Region *region, const Node *scope)
{
    for (; scope && region && region->owner; region = region->owner->parent)
        if (region->owner == scope)
            return true;
    return !scope;
}

static bool symbol_is_inside(const Symbol *symbol, const Node *scope)
{
    return symbol->node &&
           (symbol->node == scope ? scope->op == OP_LOOP : region_is_inside(symbol->region, scope));
}

typedef struct {
    const Node *scope;
    bool only_merged;
    Size youngest;
} Search;

static void find_inner_symbol(Size leaf, void *data)
{
    Search *search = data;
    if (leaf->symbol && symbol_is_inside(leaf->symbol, search->scope) &&
        (!search->only_merged || leaf->symbol->node->op == OP_IF) &&
        (!search->youngest || leaf->id > search->youngest->id))
        search->youngest = leaf;
}

bool size_is_inside(Size size, const Node *scope)
{
    Search search = {.scope = scope};
    size_visit_leaves(size, find_inner_symbol, &search);
    return search.youngest;
}

typedef struct {
    const Node *scope;
    bool uses_caps;
} Bounding;

static Size bound(const Bounding *bounding, Size size, bool upper);

static Size end_of_range(Size size, bool upper)
{
    int64_t end = upper ? size_range(size).high : size_range(size).low;
    return end == INT64_MAX || end == INT64_MIN ? NULL : size_constant(size->context, end);
}

static Size tighter(Size x, Size y, bool upper)
{
    if (!x || !y)
        return x ? x : y;
    return upper ? size_min(x, y) : size_max(x, y);
}

static Size bound_symbol(const Bounding *bounding, Size size, bool upper)
{
    Symbol *symbol = size->symbol;
    Size limit = upper && symbol->limit ? bound(bounding, symbol->limit, true) : NULL;
    Size found = tighter(limit, end_of_range(size, upper), upper);
    if (!bounding->uses_caps || !symbol->cap || symbol->cap < symbol->range.low ||
        (found && (!upper || size_capped_range(found).high <= symbol->cap)))
        return found;
    symbol->is_capped = true;
    size_narrow(size, (Range){-symbol->cap, symbol->cap});
    return tighter(limit, end_of_range(size, upper), upper);
}

static Size bound_pair(const Bounding *bounding, Size size, bool upper)
{
    Size x = bound(bounding, size->operands[0], upper), divisor = size->operands[1];
    if (size->kind == SIZE_DIV)
        return x && !size_is_inside(divisor, bounding->scope) && size_range(divisor).low > 0
                   ? size_div(x, divisor)
                   : NULL;
    Size y = bound(bounding, size->operands[1], upper);
    if (upper == (size->kind == SIZE_MINIMUM))
        return tighter(x, y, upper);
    return x && y ? tighter(x, y, !upper) : NULL;
}

static void enforce_cap(Size leaf, void *bounding)
{
    bound(bounding, leaf, true);
}

static Size bound(const Bounding *bounding, Size size, bool upper)
{
    if (!size_is_inside(size, bounding->scope))
        return size;
    if (size->kind == SIZE_SYMBOL)
        return bound_symbol(bounding, size, upper);
    Size result = NULL;
    if (size->kind == SIZE_SUM) {
        result = size_constant(size->context, size->value);
        for (int i = 0; i < size->count && result; i++) {
            Size part = bound(bounding, size->operands[i], upper == (size->coefficients[i] > 0));
            result = part ? size_add(result, size_mul_int(part, size->coefficients[i])) : NULL;
        }
    } else if (size->kind == SIZE_PRODUCT) {
        result = size_constant(size->context, 1);
        for (int i = 0; i < size->count && result; i++) {
            Size part = bound(bounding, size->operands[i], upper);
            result = part && size_range(size->operands[i]).low >= 0 && size_range(part).low >= 0
                         ? size_mul(result, part)
                         : NULL;
        }
    } else if (size->kind != SIZE_MOD && size->kind != SIZE_NONNEGATIVE) {
        result = bound_pair(bounding, size, upper);
    }
    if (!result && !end_of_range(size, upper))
        size_visit_leaves(size, enforce_cap, (void *)bounding);
    return result ? result : end_of_range(size, upper);
}

Size size_bound_outside(Size size, const Node *scope, bool uses_caps)
{
    return bound(&(Bounding){scope, uses_caps}, size, true);
}

static Size side_condition(const Node *node, int side)
{
    return side ? size_not(node->attributes.size) : node->attributes.size;
}

Size region_condition(Context *context, const Region *region)
{
    Size condition = size_constant(context, 1);
    for (; region && region->owner; region = region->owner->parent)
        if (region->owner->op == OP_IF)
            condition = size_and(
                condition, side_condition(region->owner, region != region->owner->regions[0]));
    return condition;
}

typedef struct {
    Cases cases;
    int splits_left;
    const Node *node; /* that is being split */
    int side;
    bool wants_sample;
    Size sample;
} Splitter;

static Size with_value(const Cases *cases, Size size)
{
    return cases->symbol ? size_substitute(size, cases->symbol, cases->value) : size;
}

static Size size_on_side(Size leaf, void *data)
{
    const Splitter *s = data;
    for (int i = 0; leaf->symbol->node == s->node && i < s->node->symbol_count; i++)
        if (s->node->symbols[i] == leaf)
            return with_value(&s->cases, s->node->regions[s->side]->sizes.items[i]);
    return NULL;
}

/* Whether `size` is 1 wherever `given` holds. For a sample: whether `given` never does. */
static bool split(Splitter *s, Size given, Size size)
{
    given = size_refresh(given);
    if (size_truth(given) == REFUTED)
        return true;
    Assumption assumption = size_assume_for_proof(given);
    Size simpler = size_refresh(size);
    bool holds = size_truth(size_refresh(given)) == REFUTED ||
                 (!s->wants_sample && size_truth(simpler) == PROVED);
    size_retract(&assumption);
    if (holds)
        return true;

    Search search = {s->cases.scope, true, NULL};
    size_visit_leaves(simpler, find_inner_symbol, &search);
    size_visit_leaves(given, find_inner_symbol, &search);
    if (!search.youngest || s->splits_left-- <= 0) {
        s->sample = simpler;
        return false;
    }
    const Node *node = search.youngest->symbol->node;
    for (int side = 0; side < 2; side++) {
        s->node = node;
        s->side = side;
        Size way = size_and(size_rewrite(given, size_on_side, s),
                            with_value(&s->cases, side_condition(node, side)));
        if (!split(s, way, size_rewrite(simpler, size_on_side, s)))
            return false;
    }
    return true;
}

enum { MOST_SPLITS = 200 };

bool cases_prove(Cases cases, Size claim)
{
    Splitter s = {.cases = cases, .splits_left = MOST_SPLITS};
    return size_is(claim, 1) ||
           split(&s, with_value(&cases, cases.given), with_value(&cases, claim));
}

Size cases_sample(Cases cases, Size size)
{
    Splitter s = {.cases = cases, .splits_left = MOST_SPLITS, .wants_sample = true};
    split(&s, with_value(&cases, cases.given), with_value(&cases, size));
    return s.sample;
}

static void list_comparisons(Size size, const Node *scope, SizeList *comparisons, int *budget)
{
    if (--*budget < 0)
        return;
    for (int i = 0; i < comparisons->count; i++)
        if (comparisons->items[i] == size)
            return;
    if (size->kind == SIZE_NONNEGATIVE)
        PUSH(size->context, *comparisons, size);
    for (int i = 0; i < size->count; i++)
        list_comparisons(size->operands[i], scope, comparisons, budget);
    if (!size->symbol || !symbol_is_inside(size->symbol, scope) || size->symbol->node->op != OP_IF)
        return;
    const Node *node = size->symbol->node;
    list_comparisons(node->attributes.size, scope, comparisons, budget);
    for (int i = 0; i < node->symbol_count; i++)
        for (int side = 0; side < 2 && node->symbols[i] == size; side++)
            list_comparisons(node->regions[side]->sizes.items[i], scope, comparisons, budget);
}

void size_list_comparisons(Size size, const Node *scope, SizeList *comparisons)
{
    enum { MOST_PARTS = 4096 };
    list_comparisons(size, scope, comparisons, &(int){MOST_PARTS});
}
