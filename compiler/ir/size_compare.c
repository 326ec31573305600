/* Conditions, minima and maxima: the sizes that depend on a comparison. */
#include "ir/size_internal.h"

Size size_nonnegative(Size a)
{
    Context *context = a->context;
    Range range = size_range(a);
    if (range.low >= 0 || range.high < 0)
        return size_constant(context, range.low >= 0);
    if (size_proves_nonnegative(a))
        return size_constant(context, 1);
    if (size_proves_nonnegative(size_sub(size_constant(context, -1), a)))
        return size_constant(context, 0);

    int64_t scale = 0;
    for (int i = 0; i < size_term_count(a); i++)
        scale = greatest_common_divisor(scale, size_term_coefficient(a, i));
    if (scale > 1)
        return size_nonnegative(size_div_int(a, scale));

    if (size_term_count(a) == 1) {
        Size term = size_term(a, 0);
        bool is_added = size_term_coefficient(a, 0) == 1;
        if (is_added && size_offset(a) == -1 && range.low == -1 && range.high == 0)
            return term;
        if (!is_added && !size_offset(a) && term->kind == SIZE_NONNEGATIVE)
            return size_not(term);
        /* x / b >= k exactly when x >= k * b. */
        if (term->kind == SIZE_DIV && size_is_constant(term->operands[1]) &&
            size_offset(a) > INT32_MIN && size_offset(a) < INT32_MAX &&
            term->operands[1]->value < INT32_MAX) {
            int64_t b = term->operands[1]->value, k = size_offset(a);
            Size x = term->operands[0];
            return size_nonnegative(is_added ? size_add_int(x, k * b)
                                             : size_add_int(size_mul_int(x, -1), k * b + b - 1));
        }
    }
    return size_intern(context, SIZE_NONNEGATIVE, 0, 1, &a, NULL);
}

/* Ranges come first, because INT64_MAX is a common end of a slice and must not be subtracted. */
Size size_less_equal(Size a, Size b)
{
    Range x = size_range(a), y = size_range(b);
    if (x.high <= y.low || x.low > y.high)
        return size_constant(a->context, x.high <= y.low);
    return size_nonnegative(size_sub(b, a));
}

Size size_less(Size a, Size b)
{
    return size_not(size_less_equal(b, a));
}

Size size_equal(Size a, Size b)
{
    if (a == b)
        return size_constant(a->context, 1);
    Size at_most = size_less_equal(a, b);
    return size_is(at_most, 0) ? at_most : size_and(at_most, size_less_equal(b, a));
}

Size size_within(Size index, Size extent)
{
    return size_and(size_nonnegative(index), size_less(index, extent));
}

Size size_not(Size condition)
{
    if (condition->kind == SIZE_NONNEGATIVE)
        return size_nonnegative(
            size_sub(size_constant(condition->context, -1), condition->operands[0]));
    return size_nonnegative(size_mul_int(condition, -1));
}

/* Products of sums would multiply out, so a sum is wrapped first. */
static Size as_factor(Size condition)
{
    return condition->kind == SIZE_SUM ? size_nonnegative(size_add_int(condition, -1)) : condition;
}

Size size_and(Size a, Size b)
{
    return a == b ? a : size_mul(as_factor(a), as_factor(b));
}

Size size_or(Size a, Size b)
{
    return size_not(size_and(size_not(a), size_not(b)));
}

Size size_select(Size condition, Size if_true, Size if_false)
{
    if (size_is_constant(condition))
        return condition->value ? if_true : if_false;
    return size_add(if_false, size_mul(condition, size_sub(if_true, if_false)));
}

static Size extreme(SizeKind kind, Size a, Size b)
{
    bool wants_lesser = kind == SIZE_MINIMUM;
    if (size_is(size_less_equal(a, b), 1))
        return wants_lesser ? a : b;
    if (size_is(size_less_equal(b, a), 1))
        return wants_lesser ? b : a;
    bool is_sorted = size_order(a, b) < 0;
    Size sorted[] = {is_sorted ? a : b, is_sorted ? b : a};
    return size_intern(a->context, kind, 0, 2, sorted, NULL);
}

Size size_min(Size a, Size b)
{
    return extreme(SIZE_MINIMUM, a, b);
}

Size size_max(Size a, Size b)
{
    return extreme(SIZE_MAXIMUM, a, b);
}

Size size_min_int(Size a, int64_t b)
{
    return size_min(a, size_constant(a->context, b));
}

Size size_max_int(Size a, int64_t b)
{
    return size_max(a, size_constant(a->context, b));
}

Truth size_truth(Size condition)
{
    Range range = size_range(condition);
    if (range.low == range.high)
        return range.low ? PROVED : REFUTED;
    return UNKNOWN;
}

Truth size_is_equal(Size a, Size b)
{
    return size_truth(size_equal(a, b));
}

Truth size_is_less_equal(Size a, Size b)
{
    return size_truth(size_less_equal(a, b));
}
