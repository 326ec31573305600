/* Bounds on sizes: intervals, symbolic bounds over indices, and proofs that a size is not negative.
 */
#include "ir/size_internal.h"

#include <math.h>

static int64_t saturate(__int128 value)
{
    if (value > INT64_MAX)
        return INT64_MAX;
    return value < INT64_MIN ? INT64_MIN : (int64_t)value;
}

static bool is_unbounded(int64_t end)
{
    return end == INT64_MIN || end == INT64_MAX;
}

static Range range_add(Range a, Range b)
{
    return (Range){
        a.low == INT64_MIN || b.low == INT64_MIN ? INT64_MIN : saturate((__int128)a.low + b.low),
        a.high == INT64_MAX || b.high == INT64_MAX ? INT64_MAX
                                                   : saturate((__int128)a.high + b.high)};
}

static int64_t multiply_ends(int64_t a, int64_t b)
{
    if (a && b && (is_unbounded(a) || is_unbounded(b)))
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return saturate((__int128)a * b);
}

static int64_t divide_ends(int64_t a, int64_t b)
{
    return is_unbounded(a) ? a : floor_divide(a, b);
}

static Range over_corners(Range a, Range b, int64_t (*apply)(int64_t, int64_t))
{
    int64_t corners[] = {apply(a.low, b.low), apply(a.low, b.high), apply(a.high, b.low),
                         apply(a.high, b.high)};
    return (Range){min_int(min_int(corners[0], corners[1]), min_int(corners[2], corners[3])),
                   max_int(max_int(corners[0], corners[1]), max_int(corners[2], corners[3]))};
}

static Range range_of_pair(SizeKind kind, Range a, Range b)
{
    if (kind == SIZE_MINIMUM)
        return (Range){min_int(a.low, b.low), min_int(a.high, b.high)};
    if (kind == SIZE_MAXIMUM)
        return (Range){max_int(a.low, b.low), max_int(a.high, b.high)};
    if (b.low < 0)
        return kind == SIZE_MOD ? (Range){b.low, max_int(b.high, 0)} : RANGE_ANY;

    b = (Range){max_int(b.low, 1), max_int(b.high, 1)};
    if (kind == SIZE_DIV)
        return over_corners(a, b, divide_ends);
    int64_t high = b.high == INT64_MAX ? INT64_MAX : b.high - 1;
    return (Range){0, a.low >= 0 ? min_int(a.high, high) : high};
}

static Range compute_range(Size size, Range (*range_of)(Size))
{
    Range range = {size->value, size->value};
    switch (size->kind) {
    case SIZE_CONSTANT:
        return range;
    case SIZE_SYMBOL:
        range = size->symbol->range;
        if (size->symbol->limit)
            range.high = min_int(range.high, range_of(size->symbol->limit).high);
        return range;
    case SIZE_INDEX:
        range = range_of(size->operands[0]);
        return (Range){0, range.high == INT64_MAX ? INT64_MAX : max_int(range.high, 1) - 1};
    case SIZE_SUM:
        for (int i = 0; i < size->count; i++) {
            Range scale = {size->coefficients[i], size->coefficients[i]};
            range =
                range_add(range, over_corners(range_of(size->operands[i]), scale, multiply_ends));
        }
        return range;
    case SIZE_PRODUCT:
        range = (Range){1, 1};
        for (int i = 0; i < size->count; i++)
            range = over_corners(range, range_of(size->operands[i]), multiply_ends);
        return range;
    case SIZE_NONNEGATIVE:
        range = range_of(size->operands[0]);
        return (Range){range.low >= 0, range.high >= 0};
    default:
        return range_of_pair(size->kind, range_of(size->operands[0]), range_of(size->operands[1]));
    }
}

Range size_range(Size size)
{
    SizeNode *node = (SizeNode *)size;
    int epoch = size->context->sizes->epoch;
    if (size->kind == SIZE_SYMBOL) /* its author may still be filling it in */
        return compute_range(size, size_range);
    if (node->cached_epoch != epoch) {
        node->cached_range = compute_range(size, size_range);
        node->cached_epoch = epoch;
    }
    return node->cached_range;
}

Range size_capped_range(Size size)
{
    Range range = compute_range(size, size_capped_range);
    if (size->kind == SIZE_SYMBOL && size->symbol->cap) {
        int64_t cap = size->symbol->cap;
        range = (Range){max_int(range.low, -cap), min_int(range.high, max_int(cap, range.low))};
    }
    return range;
}

int64_t size_planned_bound(Size symbol)
{
    return symbol->symbol->is_capped ? symbol->symbol->cap : size_range(symbol).high;
}

int64_t size_guess_cap(double largest)
{
    enum { HEADROOM = 4, SMALLEST_CAP = 64 };
    return max_int((int64_t)fmin(ceil(HEADROOM * largest), 0x1p60), SMALLEST_CAP);
}

static Size bound(Size size, bool upper)
{
    Context *context = size->context;
    if (!size->has_index)
        return size;
    Size result = size_constant(context, size->kind == SIZE_SUM ? size->value : 1);
    switch (size->kind) {
    case SIZE_INDEX:
    case SIZE_MOD: {
        Size extent = size->operands[size->count - 1];
        if (extent->has_index || (size->kind == SIZE_MOD && size_range(extent).low < 0))
            return NULL;
        return upper ? size_add_int(extent, -1) : size_constant(context, 0);
    }
    case SIZE_SUM:
        for (int i = 0; i < size->count && result; i++) {
            Size part = bound(size->operands[i], upper == (size->coefficients[i] > 0));
            result = part ? size_add(result, size_mul_int(part, size->coefficients[i])) : NULL;
        }
        return result;
    case SIZE_PRODUCT:
        for (int i = 0; i < size->count && result; i++) {
            Size part = bound(size->operands[i], upper);
            if (!part || size_range(size->operands[i]).low < 0)
                return NULL;
            result = size_mul(result, upper ? part : size_max_int(part, 0));
        }
        return result;
    case SIZE_NONNEGATIVE:
        return size_constant(context, upper);
    default:
        break;
    }
    Size a = bound(size->operands[0], upper), b = bound(size->operands[1], upper);
    if (!a || !b)
        return NULL;
    if (size->kind == SIZE_DIV)
        return !size->operands[1]->has_index && size_range(b).low >= 0 ? size_div(a, b) : NULL;
    return size->kind == SIZE_MINIMUM ? size_min(a, b) : size_max(a, b);
}

Size size_lowest(Size size)
{
    return bound(size, false);
}

Size size_highest(Size size)
{
    return bound(size, true);
}

/* Eliminating an atom brings in its parts, an index's extent or a symbol's limit, and a limit is in
 * terms of older symbols. So what could bring in another goes before it. */
static bool goes_before(Size a, Size b)
{
    if (a->has_index != b->has_index)
        return a->has_index;
    return a->latest != b->latest ? a->latest > b->latest : size_order(a, b) > 0;
}

static Size next_atom(Size size)
{
    Size best = NULL;
    for (int i = 0; i < size_term_count(size); i++) {
        for (int k = 0; k < size_factor_count(size_term(size, i)); k++) {
            Size atom = size_factor(size_term(size, i), k);
            if (!best || goes_before(atom, best))
                best = atom;
        }
    }
    return best;
}

static bool prove(Size size);

static bool prove_at(Size coefficient, Size value, Size rest)
{
    return prove(size_add(size_mul(coefficient, value), rest));
}

/* Proves coefficient * atom + rest >= 0 by moving the atom to its worse end. */
static bool prove_at_worst(Size coefficient, Size atom, Size rest, bool worst_is_high)
{
    const Size *parts = atom->operands;
    if (atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM) {
        bool either = worst_is_high == (atom->kind == SIZE_MINIMUM);
        bool first = prove_at(coefficient, parts[0], rest);
        return first == either ? first : prove_at(coefficient, parts[1], rest);
    }
    if (atom->kind == SIZE_DIV && size_range(parts[1]).low >= 0) {
        /* Multiply through by b: b * (x / b) lies between x - b + 1 and x. */
        Size scaled = worst_is_high ? parts[0] : size_add_int(size_sub(parts[0], parts[1]), 1);
        Size slack = size_add_int(parts[1], -1);
        if (prove_at(coefficient, scaled, size_add(size_mul(rest, parts[1]), slack)))
            return true;
    }
    if (worst_is_high) {
        Size limit = atom->kind == SIZE_SYMBOL ? atom->symbol->limit : NULL;
        if (atom->kind == SIZE_INDEX || (atom->kind == SIZE_MOD && size_range(parts[1]).low >= 0))
            limit = size_add_int(parts[atom->count - 1], -1);
        if (limit && prove_at(coefficient, limit, rest))
            return true;
        if (atom->kind == SIZE_MOD && size_range(parts[1]).low >= 0 && prove(parts[0]) &&
            prove_at(coefficient, parts[0], rest))
            return true;
    }
    int64_t end = worst_is_high ? size_range(atom).high : size_range(atom).low;
    return !is_unbounded(end) && prove_at(coefficient, size_constant(atom->context, end), rest);
}

static bool prove(Size size)
{
    enum { MAX_STEPS = 48, MAX_TERMS = 24 };
    SizeTable *table = size->context->sizes;
    Range range = size_range(size);
    if (range.low >= 0 || range.high < 0)
        return range.low >= 0;
    if (++table->proof_steps > MAX_STEPS || size_term_count(size) > MAX_TERMS)
        return false;

    Size atom = next_atom(size), coefficient, rest;
    size_split(size, atom, &coefficient, &rest);
    if (size_contains(coefficient, atom) && size_range(atom).low < 0)
        return false;
    if (prove(coefficient))
        return prove_at_worst(coefficient, atom, rest, false);
    return prove(size_mul_int(coefficient, -1)) && prove_at_worst(coefficient, atom, rest, true);
}

/* For a sum of independent leaves the interval is already exact. */
static bool range_is_exact(Size size)
{
    for (int i = 0; i < size_term_count(size); i++) {
        Size term = size_term(size, i);
        if (!(term->kind == SIZE_INDEX && size_is_constant(term->operands[0])) &&
            !(term->kind == SIZE_SYMBOL && !term->symbol->limit))
            return false;
    }
    return true;
}

bool size_proves_nonnegative(Size size)
{
    SizeTable *table = size->context->sizes;
    if (size_range(size).low >= 0)
        return true;
    if (size->unproved_epoch == table->epoch || range_is_exact(size))
        return false;

    bool is_outermost = table->proof_depth++ == 0;
    if (is_outermost) {
        table->proof_steps = 0;
        table->overflowed = false;
    }
    bool proved = prove(size) && !table->overflowed;
    table->proof_depth--;
    if (!proved && is_outermost)
        ((SizeNode *)size)->unproved_epoch = table->epoch;
    return proved;
}
