/* Bounds each size that is read from data, in the first way that serves:
 *
 * 1. Not at all, if every shape is bounded without it, as that of x[:n] is.
 * 2. By what the model declares, through implied_ranges(). That narrows its range.
 * 3. By a cap: the user's, or that of the sizes that it is made from, or a guess from the examples.
 *
 * One that is left without a bound is an error only if a tensor that needs it is stored. */
#include "passes/bound.h"

#include "ir/interval.h"
#include "support/table.h"

#include <inttypes.h>

/* A bound beyond HUGE_SIZE is only that of a type, or a check against nonsense. */
enum { HUGE_SIZE = INT32_MAX, TRIAL_BOUND = 4096 };

/* A symbol that has no bound of its own, or only a cap. */
typedef struct {
    Size symbol;
    const Node *node;
    Size sources[2]; /* if it is one of these */
    Range own;       /* its range, while another is supposed */
    Range implied;
    int64_t least_guess; /* what the examples alone suggest, or 0 */
    bool needs_cap;
} Candidate;

/* A size that must end up bounded, and its bound while every candidate is held to a trial range. */
typedef struct {
    Size size;
    int64_t at_trial;
} Need;

typedef struct {
    Context *context;
    LIST(Candidate) candidates;
    LIST(Need) needs;
    Table *needed;
    ValueList dynamic; /* the values whose shapes are */
} Bounder;

static bool is_bounded(Range range)
{
    return range.low > -HUGE_SIZE && range.high < HUGE_SIZE;
}

static void add_need(Bounder *b, Size size)
{
    if (!size || size_is_constant(size) || table_get_pointer(b->needed, size))
        return;
    table_set_pointer(b->needed, size, size);
    PUSH(b->context, b->needs, (Need){size, size_range(size).high});
}

static void add_candidate(Bounder *b, const Node *node, int index)
{
    Size size = node->symbols[index];
    Symbol *symbol = size->symbol;
    /* A loop or the state may have taken its room from a cap already. */
    if (symbol->is_capped && symbol->cap_origin == CAP_PROVISIONAL)
        symbol->cap_origin = CAP_GUESSED;
    if (symbol->is_capped || (!symbol->cap && is_bounded(size_range(size))))
        return;
    Candidate candidate = {.symbol = size, .node = node, .own = symbol->range};
    if (symbol->cap && symbol->cap_origin == CAP_PROVISIONAL)
        candidate.least_guess = min_int(size_guess_cap((double)symbol->observed), symbol->cap);
    for (int r = 0; node->op == OP_IF && r < 2; r++)
        candidate.sources[r] = node->regions[r]->sizes.items[index];
    if (node->op == OP_READ && value_is(node->operands[0], OP_IOTA))
        candidate.sources[0] = node->operands[0]->node->attributes.size;
    PUSH(b->context, b->candidates, candidate);
}

/* A candidate comes after those that it is made from. */
static void collect(Bounder *b, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            collect(b, node->regions[i]);
        for (int i = 0; i < node->symbol_count; i++)
            add_candidate(b, node, i);
        for (int i = 0; i < node->result_count; i++)
            if (!shape_is_static(&node->results[i]->shape))
                PUSH(b->context, b->dynamic, node->results[i]);
    }
}

static Range clamped(Range range, int64_t magnitude)
{
    int64_t low = min_int(max_int(range.low, -magnitude), range.high);
    return (Range){low, max_int(min_int(range.high, magnitude), low)};
}

static Range trial_range(const Candidate *c)
{
    Range range = clamped(c->own, max_int(c->symbol->symbol->cap, TRIAL_BOUND));
    return (Range){c->implied.low > -HUGE_SIZE ? c->implied.low : range.low,
                   c->implied.high < HUGE_SIZE ? c->implied.high : range.high};
}

/* Leaves the range supposed. */
static bool is_enough(const Bounder *b, const Candidate *c, Range range)
{
    size_suppose(c->symbol, range);
    for (int i = 0; i < b->needs.count; i++) {
        int64_t high = size_range(b->needs.items[i].size).high;
        if (high >= HUGE_SIZE && high > b->needs.items[i].at_trial)
            return false;
    }
    return true;
}

/* The range narrows no more than it must, so that a run still fails at the model's own check. */
static void decide(Bounder *b, Candidate *c)
{
    Range own = c->own, implied = c->implied;
    Range choices[] = {own, {own.low, implied.high}, {implied.low, own.high}, implied};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (is_enough(b, c, choices[i])) {
            c->symbol->symbol->is_implied = choices[i].high < own.high;
            c->own = choices[i];
            return;
        }
    }
    size_suppose(c->symbol, trial_range(c));
    c->needs_cap = true;
    add_need(b, c->sources[0]);
    add_need(b, c->sources[1]);
}

/* Frees one candidate at a time from its trial range. Those with nothing declared go first, so that
 * min(a, b) does not take a guess for one where the other has a bound. */
static void decide_all(Bounder *b, const Table *implied)
{
    for (int i = 0; i < b->candidates.count; i++) {
        Candidate *c = &b->candidates.items[i];
        const Range *range = table_get_pointer(implied, c->symbol);
        c->implied = range ? *range : c->own;
        size_suppose(c->symbol, trial_range(c));
    }
    for (int i = 0; i < b->dynamic.count; i++)
        for (int axis = 0; axis < b->dynamic.items[i]->shape.rank; axis++)
            add_need(b, b->dynamic.items[i]->shape.dims[axis]);
    for (int is_declared = 0; is_declared < 2; is_declared++)
        for (int i = b->candidates.count - 1; i >= 0; i--)
            if ((b->candidates.items[i].implied.high < HUGE_SIZE) == is_declared)
                decide(b, &b->candidates.items[i]);
    for (int i = 0; i < b->candidates.count; i++)
        size_suppose(b->candidates.items[i].symbol, b->candidates.items[i].own);
}

/* The one whose bound is least certain: none at all, then a guess, then the user's. */
static void find_weakest(Size leaf, void *data)
{
    const Symbol **weakest = (const Symbol **)data, *symbol = leaf->symbol;
    if (symbol->limit)
        size_visit_leaves(symbol->limit, find_weakest, data);
    else if (!symbol->cap && is_bounded(size_range(leaf)))
        return;
    else if (!*weakest || !symbol->cap ||
             ((*weakest)->cap && symbol->cap_origin < (*weakest)->cap_origin))
        *weakest = symbol;
}

/* The user knows it only as what it is made from, so it takes that name. */
static void follow_sources(const Candidate *c)
{
    Symbol *symbol = c->symbol->symbol;
    const Symbol *weakest = NULL;
    int64_t cap = 1;
    for (int i = 0; i < 2 && c->sources[i]; i++) {
        Range range = size_capped_range(c->sources[i]);
        cap = max_int(cap, max_int(range.high, range.low == INT64_MIN ? 0 : -range.low));
        size_visit_leaves(c->sources[i], find_weakest, (void *)&weakest);
    }
    symbol->cap = cap < INT64_MAX ? cap : symbol->observed ? symbol->cap : 0;
    symbol->cap_origin = CAP_GUESSED;
    if (weakest && (cap < INT64_MAX || !symbol->cap)) {
        symbol->cap_origin = weakest->cap_origin;
        symbol->label = weakest->label;
        symbol->location = weakest->location;
    }
}

static void settle_cap(const Candidate *c)
{
    Symbol *symbol = c->symbol->symbol;
    if (symbol->cap_origin != CAP_PROVISIONAL)
        return;
    if (!c->needs_cap && c->node->op != OP_LOOP) {
        symbol->cap = 0;
    } else if (c->sources[0]) {
        follow_sources(c);
    } else if (symbol->cap) {
        symbol->cap_origin = CAP_GUESSED;
    }
}

static bool is_too_large(const Shape *shape)
{
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= interval_from_range(size_capped_range(shape->dims[axis])).high;
    return count > HUGE_SIZE && isfinite(count);
}

static bool halve_bounds(const Bounder *b, const Shape *shape)
{
    bool has_changed = false;
    for (int i = 0; i < b->candidates.count; i++) {
        const Candidate *c = &b->candidates.items[i];
        int64_t high = size_capped_range(c->symbol).high;
        bool is_used = false;
        for (int axis = 0; axis < shape->rank; axis++)
            is_used |= size_contains(shape->dims[axis], c->symbol);
        if (is_used && c->least_guess && high > c->least_guess && high < HUGE_SIZE) {
            c->symbol->symbol->cap = max_int(high / 2, c->least_guess);
            c->symbol->symbol->cap_origin = CAP_GUESSED;
            has_changed = true;
        }
    }
    return has_changed;
}

static void bound_function(const Program *program, const Function *function)
{
    Bounder b = {.context = program->context, .needed = table_new(program->context)};
    collect(&b, function->body);
    if (!b.candidates.count)
        return;
    decide_all(&b, implied_ranges(program, function));
    for (int i = 0; i < b.candidates.count; i++)
        settle_cap(&b.candidates.items[i]);
    /* `assert n < 10**6` does not mean that memory for n * n elements is wanted. */
    for (int i = 0; i < b.dynamic.count; i++)
        while (is_too_large(&b.dynamic.items[i]->shape) &&
               halve_bounds(&b, &b.dynamic.items[i]->shape))
            continue;
}

void bound_data_sizes(Program *program)
{
    for (int i = 0; i < program->functions.count; i++)
        bound_function(program, program->functions.items[i]);
}

static void announce(Context *context, const Region *region, Table *announced)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            announce(context, node->regions[i], announced);
        for (int i = 0; i < node->symbol_count; i++) {
            const Symbol *symbol = node->symbols[i]->symbol;
            if (!symbol->is_capped || symbol->cap_origin != CAP_GUESSED ||
                table_get_string(announced, symbol->label))
                continue;
            table_set_string(announced, symbol->label, symbol);
            context->location = symbol->location;
            warn(context,
                 "the size %s is read from data, and its bound of %" PRId64
                 " is a guess from the examples. A run beyond it fails; --max %s=N changes it",
                 symbol->label, symbol->cap, symbol->label);
        }
    }
}

void announce_guesses(const Program *program)
{
    Table *announced = table_new(program->context);
    for (int i = 0; i < program->functions.count; i++)
        announce(program->context, program->functions.items[i]->body, announced);
    program->context->location = NULL;
}
