/* Evaluates a size on intervals, together with how far a move takes it. A comparison that the box
 * decides does not move, which is how the middle of a signal is told from its padded edges. */
#include "stream/drift.h"

#include <stdlib.h>

/* Far enough out that no box reaches it, and near enough that two of them add up. */
static int64_t bounded(__int128 number)
{
    const int64_t limit = (int64_t)1 << 61;
    return number > limit ? limit : number < -limit ? -limit : (int64_t)number;
}

static int64_t times(int64_t a, int64_t b)
{
    return bounded((__int128)a * b);
}

static int64_t quotient(int64_t a, int64_t b)
{
    return a / b - (a % b < 0);
}

int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static Drift fixed(int64_t low, int64_t high)
{
    return (Drift){bounded(low), bounded(high), 0, 0};
}

static bool is_number(Drift drift)
{
    return drift.low == drift.high && !drift_flaw(drift, 0);
}

static Drift leaf_drift(const Probe *probe, Size leaf)
{
    if (leaf == probe->counter || (leaf->kind == SIZE_INDEX && leaf->value == probe->slot))
        return (Drift){probe->columns.begin, probe->columns.end - 1, probe->shift, 0};
    if (leaf->kind == SIZE_INDEX) {
        Drift extent = drift_of(probe, leaf->operands[0]);
        return (Drift){0, max_int(extent.high - 1, 0), 0, drift_flaw(extent, 0)};
    }
    for (int i = 0; i < probe->length_count; i++)
        if (probe->lengths[i].symbol == leaf)
            return (Drift){probe->lengths[i].range.low, probe->lengths[i].range.high,
                           probe->lengths[i].shift, 0};
    return fixed(size_range(leaf).low, size_range(leaf).high);
}

static int64_t either_flaw(Drift a, Drift b)
{
    return a.flaw ? a.flaw : b.flaw;
}

static Drift sum(Drift a, Drift b)
{
    return (Drift){bounded(a.low + b.low), bounded(a.high + b.high), bounded(a.shift + b.shift),
                   either_flaw(a, b)};
}

static Drift product(Drift a, Drift b)
{
    if ((is_number(a) && !a.low) || (is_number(b) && !b.low))
        return fixed(0, 0);
    int64_t corners[] = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low),
                         times(a.high, b.high)};
    Drift result = {min_int(min_int(corners[0], corners[1]), min_int(corners[2], corners[3])),
                    max_int(max_int(corners[0], corners[1]), max_int(corners[2], corners[3])), 0,
                    either_flaw(a, b)};
    if (is_number(a) || is_number(b))
        result.shift = is_number(a) ? times(a.low, b.shift) : times(b.low, a.shift);
    else if (!result.flaw)
        result.flaw = a.shift || b.shift;
    return result;
}

static Drift division(SizeKind kind, Drift a, Drift b)
{
    Drift result = fixed(INT64_MIN, INT64_MAX);
    if (b.low > 0 && kind == SIZE_DIV)
        result = fixed(min_int(quotient(a.low, b.low), quotient(a.low, b.high)),
                       max_int(quotient(a.high, b.low), quotient(a.high, b.high)));
    else if (b.low > 0)
        result = fixed(0, b.high - 1);
    result.flaw = either_flaw(a, b);
    if (!is_number(b) || b.low <= 0) {
        result.flaw = result.flaw || a.shift || b.shift;
        return result;
    }
    if (!result.flaw && a.shift % b.low)
        result.flaw = b.low / common_divisor(b.low, llabs(a.shift));
    int64_t whole = times(quotient(a.low, b.low), b.low);
    if (kind == SIZE_DIV) {
        result.shift = a.shift / b.low;
    } else if (a.high - whole < b.low) {
        result.low = a.low - whole;
        result.high = a.high - whole;
    }
    return result;
}

/* Whether `greater` is at least `lesser` (or 0) in every column that exists, if each move widens
 * the gap. It is enough to look where the moves begin: at the first columns, and the least lengths.
 */
static bool stays_ahead(const Probe *probe, Size greater, Size lesser)
{
    Probe starts[] = {*probe, *probe};
    starts[0].columns.end = probe->columns.begin + probe->shift;
    starts[1].columns.end = max_int(probe->first_end, starts[0].columns.end);
    for (int i = 0; i < probe->length_count; i++)
        starts[1].lengths[i].range.high = probe->lengths[i].range.low + probe->lengths[i].shift - 1;
    bool holds = probe->first_end && probe->length_count == 1;
    for (Probe *start = starts; holds && start < starts + COUNT_OF(starts); start++) {
        start->first_end = 0;
        holds = drift_of(start, greater).low >= (lesser ? drift_of(start, lesser).high : 0);
    }
    return holds;
}

static Drift extreme(const Probe *probe, Size size, Drift a, Drift b)
{
    bool is_minimum = size->kind == SIZE_MINIMUM;
    if (a.high <= b.low || b.high <= a.low)
        return (a.high <= b.low) == is_minimum ? a : b;
    bool is_b_faster = b.shift > a.shift;
    if (!either_flaw(a, b) && a.shift != b.shift &&
        stays_ahead(probe, size->operands[is_b_faster], size->operands[!is_b_faster]))
        return is_b_faster == is_minimum ? a : b;
    int64_t (*pick)(int64_t, int64_t) = is_minimum ? min_int : max_int;
    return (Drift){pick(a.low, b.low), pick(a.high, b.high), a.shift,
                   a.flaw ? a.flaw : drift_flaw(b, a.shift)};
}

Drift drift_of(const Probe *probe, Size size)
{
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX)
        return leaf_drift(probe, size);
    if (size->kind == SIZE_CONSTANT || size->kind == SIZE_SUM) {
        Drift total = fixed(size->value, size->value);
        for (int i = 0; i < size->count; i++)
            total = sum(total, product(fixed(size->coefficients[i], size->coefficients[i]),
                                       drift_of(probe, size->operands[i])));
        return total;
    }
    Drift first = drift_of(probe, size->operands[0]);
    switch (size->kind) {
    case SIZE_PRODUCT:
        for (int i = 1; i < size->count; i++)
            first = product(first, drift_of(probe, size->operands[i]));
        return first;
    case SIZE_NONNEGATIVE:
        if (first.low >= 0 || first.high < 0)
            return fixed(first.low >= 0, first.low >= 0);
        if (!first.flaw && first.shift > 0 && stays_ahead(probe, size->operands[0], NULL))
            return fixed(1, 1);
        return (Drift){0, 1, 0, drift_flaw(first, 0)};
    case SIZE_DIV:
    case SIZE_MOD:
        return division(size->kind, first, drift_of(probe, size->operands[1]));
    default:
        return extreme(probe, size, first, drift_of(probe, size->operands[1]));
    }
}

int64_t divisible_shift(Size size)
{
    int64_t shift = 1;
    for (int i = 0; size->kind != SIZE_INDEX && i < size->count; i++) {
        int64_t part = divisible_shift(size->operands[i]);
        shift = times(shift / common_divisor(shift, part), part);
    }
    bool divides = size->kind == SIZE_DIV || size->kind == SIZE_MOD;
    return divides && size_is_constant(size->operands[1]) && size->operands[1]->value > 0
               ? times(shift, size->operands[1]->value)
               : shift;
}
