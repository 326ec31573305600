/* Each hypothesis holds at the start, so one that every transition keeps holds always. The ranges
 * of free variables are found by the same induction. */
#include "operators/variables.h"

#include <string.h>

/* Far above any real size, and far below where arithmetic overflows. */
#define HUGE_SIZE ((int64_t)1 << 40)

int variables_add(Variables *variables, const char *name, VariableKind kind, Size first,
                  int64_t largest)
{
    PUSH(variables->context, variables->items,
         (Variable){.name = name,
                    .kind = kind,
                    .first = first,
                    .largest = largest,
                    .increment = size_constant(variables->context, 0)});
    return variables->items.count - 1;
}

static Size next_of(const Transition *transition, int index)
{
    return index < transition->next.count ? transition->next.items[index] : NULL;
}

static Size offset_of(const Variables *variables, int index)
{
    const Variable *items = variables->items.items;
    return size_sub(items[index].first, items[items[index].leader].first);
}

const Variable *variable_better_known(const Variable *x, const Variable *y)
{
    if (!x || (x->kind == VARIABLE_EXTENT) != (y->kind == VARIABLE_EXTENT))
        return x && x->kind == VARIABLE_EXTENT ? x : y;
    return strlen(y->name) < strlen(x->name) ? y : x;
}

static const Variable *namesake(const Variables *variables, int leader)
{
    const Variable *best = &variables->items.items[leader];
    for (int i = 0; i < variables->items.count; i++)
        if (!variables->items.items[i].increment && variables->items.items[i].leader == leader)
            best = variable_better_known(best, &variables->items.items[i]);
    return best;
}

static Size define_leader(const Variables *variables, int index, Builder *b, Size step,
                          Value *stored)
{
    const Variable *variable = &variables->items.items[index];
    Size size = ir_read_named(b, stored, variable->range, namesake(variables, index)->name);
    Symbol *symbol = size->symbol;
    if (variable->growth && step)
        symbol->limit = size_add(variable->first, size_mul(variable->growth, step));
    symbol->starts_as_one = variable->kind == VARIABLE_EXTENT && size_is(variable->first, 1);
    symbol->cap = variable->cap;
    program_apply_bounds(b->program);
    /* Sizes of 0 and 1 are special, and would decide questions in a way that fits no other. */
    size_example(variable->first, &symbol->example);
    symbol->example = max_int(symbol->example, max_int(variable->largest / 2, 2));
    symbol->example = min_int(symbol->example, size_range(size).high);
    symbol->has_example = true;
    return size;
}

SizeList variables_define(const Variables *variables, Builder *b, Size step, Value *const *stored)
{
    int count = variables->items.count;
    Size *sizes = NEW_ARRAY(b->context, Size, count);
    for (int i = 0; i < count; i++)
        if (variables_is_leader(variables, i))
            sizes[i] = define_leader(variables, i, b, step, stored[i]);
    for (int i = 0; i < count; i++) {
        const Variable *variable = &variables->items.items[i];
        if (variable_is_fixed(variable))
            sizes[i] = variable->first;
        else if (variable->increment)
            sizes[i] = size_add(variable->first, size_mul(variable->increment, step));
        else
            sizes[i] = size_add(sizes[variable->leader], offset_of(variables, i));
    }
    return (SizeList){sizes, count, count};
}

static bool keeps_increment(const Variables *variables, int index)
{
    Size increment = variables->items.items[index].increment;
    for (int t = 0; increment && t < variables->transitions.count; t++) {
        const Transition *transition = &variables->transitions.items[t];
        Size next = next_of(transition, index);
        if (next &&
            !cases_prove(transition->cases,
                         size_equal(next, size_add(transition->current.items[index], increment))))
            return false;
    }
    return true;
}

/* The second guess is for where the first rested on a wrong one about another variable. */
static bool guess_increment(Variables *variables, int index, Size step)
{
    enum { MOST_GUESSES = 2 };
    Variable *variable = &variables->items.items[index];
    if (!step || variable->kind == VARIABLE_BOOL || variable->guess_count == MOST_GUESSES)
        return false;
    const Transition *pass = &variables->transitions.items[0];
    Cases first_pass = pass->cases;
    first_pass.symbol = step;
    first_pass.value = size_constant(variables->context, 0);
    Size guess =
        cases_sample(first_pass, size_sub(next_of(pass, index), pass->current.items[index]));
    if (!guess || guess == variable->increment || size_is_inside(guess, pass->cases.scope))
        return false;
    variable->increment = guess;
    variable->guess_count++;
    return true;
}

static bool move_together(const Variables *variables, int x, int y)
{
    for (int t = 0; t < variables->transitions.count; t++) {
        const Transition *transition = &variables->transitions.items[t];
        Size p = next_of(transition, x), q = next_of(transition, y);
        Size gap = size_sub(variables->items.items[x].first, variables->items.items[y].first);
        if (p && q ? !cases_prove(transition->cases, size_equal(p, size_add(q, gap))) : p != q)
            return false;
    }
    return true;
}

static bool start_together(const Variables *variables, int x, int y)
{
    const Variable *p = &variables->items.items[x], *q = &variables->items.items[y];
    return p->kind != VARIABLE_BOOL && q->kind != VARIABLE_BOOL &&
           size_is_constant(size_sub(p->first, q->first));
}

/* Sorts the free variables into groups, each led by its smallest. Gives whether that differs. */
static bool regroup(Variables *variables, bool starts_over)
{
    Variable *items = variables->items.items;
    int count = variables->items.count;
    int *group = NEW_ARRAY(variables->context, int, count);
    int *smallest = NEW_ARRAY(variables->context, int, count);
    for (int i = 0; i < count; i++) {
        group[i] = smallest[i] = i;
        for (int k = 0; k < i && !items[i].increment && group[i] == i; k++)
            if (!items[k].increment && group[k] == k &&
                (starts_over
                     ? start_together(variables, i, k)
                     : items[i].leader == items[k].leader && move_together(variables, i, k)))
                group[i] = k;
        if (size_sub(items[i].first, items[smallest[group[i]]].first)->value < 0)
            smallest[group[i]] = i;
    }
    bool differs = starts_over;
    for (int i = 0; i < count; i++) {
        differs |= !items[i].increment && items[i].leader != smallest[group[i]];
        items[i].leader = smallest[group[i]];
    }
    for (int i = 0; differs && i < count; i++) {
        items[i].range = items[i].kind == VARIABLE_BOOL ? (Range){0, 1} : RANGE_ANY;
        items[i].growth = NULL;
        items[i].cap = 0;
    }
    for (int i = 0; differs && i < count; i++) {
        Range *range = &items[items[i].leader].range;
        if (!items[i].increment && items[i].kind == VARIABLE_EXTENT)
            range->low = max_int(range->low, -offset_of(variables, i)->value);
    }
    variables->are_bounded &= !differs;
    return differs;
}

/* Counters go first, since what a pass adds to an axis is often cut out by one. */
bool variables_revise(Variables *variables, Size step)
{
    Variable *items = variables->items.items;
    int count = variables->items.count;
    bool *is_broken = NEW_ARRAY(variables->context, bool, count);
    bool any_broken = false, has_guessed = false;
    for (int i = 0; i < count; i++)
        any_broken |= is_broken[i] = !keeps_increment(variables, i);
    if (!any_broken)
        return regroup(variables, false);

    bool is_first = variables->revisions++ == 0;
    for (int extents = 0; extents < 2 && !(has_guessed && is_first); extents++)
        for (int i = 0; i < count; i++)
            if (is_broken[i] && (items[i].kind == VARIABLE_EXTENT) == extents)
                has_guessed |= guess_increment(variables, i, step);
    if (has_guessed)
        return true;
    for (int i = 0; i < count; i++)
        if (is_broken[i])
            items[i].increment = NULL;
    return regroup(variables, true);
}

typedef struct {
    const Variables *variables;
    int index;
    int sign; /* -1 turns a lower bound into an upper one */
} Question;

static bool stays_below(const Question *q, int64_t end)
{
    Size bound = size_constant(q->variables->context, end);
    for (int t = 0; t < q->variables->transitions.count; t++) {
        const Transition *transition = &q->variables->transitions.items[t];
        Size next = next_of(transition, q->index);
        if (!next)
            continue;
        Cases cases = transition->cases;
        Assumption assumption = size_assume(
            size_less_equal(size_mul_int(transition->current.items[q->index], q->sign), bound));
        bool holds = cases_prove(cases, size_less_equal(size_mul_int(next, q->sign), bound));
        size_retract(&assumption);
        if (!holds)
            return false;
    }
    return true;
}

static bool grows_at_most(const Question *q, int64_t growth)
{
    for (int t = 0; t < q->variables->transitions.count; t++) {
        const Transition *transition = &q->variables->transitions.items[t];
        Size next = next_of(transition, q->index);
        Size most = size_add_int(transition->current.items[q->index], growth);
        if (next && !cases_prove(transition->cases, size_less_equal(next, most)))
            return false;
    }
    return true;
}

/* A small number from `least` up for which `holds`, or INT64_MAX. */
static int64_t bisect(const Question *q, bool (*holds)(const Question *, int64_t), int64_t least)
{
    if (holds(q, least))
        return least;
    if (!holds(q, HUGE_SIZE))
        return INT64_MAX;
    int64_t good = HUGE_SIZE;
    for (int64_t bad = least; bad + 1 < good;) {
        int64_t middle = bad + min_int((good - bad) / 2, bad - least + 1);
        *(holds(q, middle) ? &good : &bad) = middle;
    }
    return good;
}

/* `if i == 4: i = 0` keeps only bounds next to the number that it compares with. */
static int64_t bound_by_comparisons(const Question *q, int64_t least)
{
    SizeList comparisons = {0};
    for (int t = 0; t < q->variables->transitions.count; t++) {
        const Transition *transition = &q->variables->transitions.items[t];
        if (!next_of(transition, q->index))
            continue;
        size_list_comparisons(next_of(transition, q->index), transition->cases.scope, &comparisons);
        size_list_comparisons(transition->cases.given, transition->cases.scope, &comparisons);
    }
    int64_t best = INT64_MAX;
    for (int i = 0; i < comparisons.count; i++) {
        Size compared = comparisons.items[i]->operands[0];
        int64_t offset = compared->kind == SIZE_SUM ? compared->value % HUGE_SIZE : 0;
        for (int k = 0; k < 6; k++) {
            int64_t end = (k < 3 ? offset : -offset) + k % 3 - 1;
            if (end >= least && end < best && stays_below(q, end))
                best = end;
        }
    }
    return best;
}

static int64_t find_end(const Variables *variables, int index, int sign)
{
    Question q = {variables, index, sign};
    int64_t least = size_range(size_mul_int(variables->items.items[index].first, sign)).high;
    int64_t end = INT64_MAX;
    if (least < HUGE_SIZE && least > -HUGE_SIZE) {
        end = bisect(&q, stays_below, least);
        end = end == INT64_MAX ? bound_by_comparisons(&q, least) : end;
    }
    return sign > 0 ? end : (end == INT64_MAX ? INT64_MIN : -end);
}

static void find_range(Variables *variables, int index)
{
    Range *range = &variables->items.items[index].range;
    for (int sign = -1; sign <= 1; sign += 2) {
        if (sign < 0)
            range->low = max_int(range->low, find_end(variables, index, sign));
        else
            range->high = min_int(range->high, find_end(variables, index, sign));
        for (int t = 0; t < variables->transitions.count; t++)
            if (index < variables->transitions.items[t].current.count)
                size_narrow(variables->transitions.items[t].current.items[index], *range);
    }
}

/* The most that `passes` can make of it, or INT64_MAX. */
static int64_t reach(const Variables *variables, int index, int64_t passes)
{
    int64_t most = size_capped_range(variables->items.items[index].first).high, before = INT64_MIN;
    for (; passes > 0 && most > before && most < HUGE_SIZE; passes--) {
        before = most;
        for (int t = 0; t < variables->transitions.count; t++) {
            const Transition *transition = &variables->transitions.items[t];
            if (!next_of(transition, index))
                continue;
            Assumption assumption = size_assume(size_less_equal(
                transition->current.items[index], size_constant(variables->context, before)));
            most = max_int(most, size_capped_range(next_of(transition, index)).high);
            size_retract(&assumption);
        }
    }
    return most < HUGE_SIZE ? most : INT64_MAX;
}

static void guess_cap(Variables *variables, int index, int64_t passes, bool is_most_passes)
{
    enum { MOST_SIMULATED = 4096 };
    Variable *variable = &variables->items.items[index];
    int64_t most = reach(variables, index, min_int(passes, MOST_SIMULATED));
    if (most < INT64_MAX && is_most_passes && passes <= MOST_SIMULATED) {
        variable->cap = max_int(most, 1);
        return;
    }
    most = most < INT64_MAX ? most : 0;
    for (int i = 0; i < variables->items.count; i++)
        if (!variables->items.items[i].increment && variables->items.items[i].leader == index)
            most = max_int(most, variables->items.items[i].largest);
    variable->cap = size_guess_cap((double)most);
}

bool variables_bound(Variables *variables, int64_t passes, bool is_most_passes)
{
    variables->are_bounded = true;
    bool any = false;
    /* Twice, since the range of one may follow from that of a later one. */
    for (int round = 0; round < 2; round++)
        for (int i = 0; i < variables->items.count; i++)
            if (variables_is_leader(variables, i))
                find_range(variables, i);
    for (int i = 0; i < variables->items.count; i++) {
        Variable *variable = &variables->items.items[i];
        if (!variables_is_leader(variables, i))
            continue;
        any = true;
        bool is_loop = variables->transitions.count && variables->transitions.items[0].cases.scope;
        int64_t growth =
            is_loop ? bisect(&(Question){variables, i, 1}, grows_at_most, 0) : INT64_MAX;
        if (growth < INT32_MAX && (!growth || variable->range.high >= INT32_MAX))
            variable->growth = size_constant(variables->context, growth);
        else if (variable->range.high >= INT32_MAX)
            guess_cap(variables, i, passes, is_most_passes);
    }
    return any;
}
