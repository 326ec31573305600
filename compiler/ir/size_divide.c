/* Floor division and remainder. Most of the work is to make them vanish, because a reshape of a
 * reshape must come out as plain strides. */
#include "ir/size_internal.h"

int64_t floor_divide(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floor_remainder(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return 0;
    return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    while (b != 0 && b != -1) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    if (b == -1 || a == INT64_MIN)
        return 1;
    return a < 0 ? -a : a;
}

typedef struct {
    Size quotient, rest; /* a == quotient * b + rest */
} Division;

static bool is_below(Size a, Size b)
{
    return size_proves_nonnegative(a) && size_truth(size_less(a, b)) == PROVED;
}

/* A coefficient just under b stands for a skew, as in (b - 1) * i + j, so it is also tried as -1.
 */
static Division divide_by_constant(Size a, int64_t b, bool rounds_up)
{
    Size quotient = size_constant(a->context, floor_divide(size_offset(a), b));
    Size rest = size_constant(a->context, floor_remainder(size_offset(a), b));
    bool has_skew = false;
    for (int i = 0; i < size_term_count(a); i++) {
        int64_t coefficient = size_term_coefficient(a, i);
        bool is_skew = b > 2 && coefficient % b == b - 1 && size_term(a, i)->has_index;
        int64_t whole = coefficient / b + (is_skew && rounds_up);
        quotient = size_add(quotient, size_mul_int(size_term(a, i), whole));
        rest = size_add(rest, size_mul_int(size_term(a, i), coefficient - whole * b));
        has_skew |= is_skew;
    }
    if (has_skew && !rounds_up) {
        Division skewed = divide_by_constant(a, b, true);
        Range near = size_range(skewed.rest), far = size_range(rest);
        if (near.low > -b && near.high < 2 * b && far.high >= 2 * b)
            return skewed;
    }
    return (Division){quotient, rest};
}

static int leading_term(Size size)
{
    int best = 0;
    for (int i = 1; i < size_term_count(size); i++)
        if (size_factor_count(size_term(size, i)) >= size_factor_count(size_term(size, best)))
            best = i;
    return best;
}

/* Takes out the multiples of b's leading term, unless that leaves something longer. */
static Division divide(Size a, Size b)
{
    if (size_is_constant(b))
        return divide_by_constant(a, b->value, false);
    Division none = {size_constant(a->context, 0), a};
    if (is_below(a, b))
        return none;

    int lead = leading_term(b);
    int64_t lead_coefficient = size_term_coefficient(b, lead);
    Size quotient = none.quotient;
    for (int i = 0; i < size_term_count(a); i++) {
        Size part = size_divide_term(size_term(a, i), size_term(b, lead));
        int64_t coefficient = size_term_coefficient(a, i);
        if (part && floor_remainder(coefficient, lead_coefficient) == 0)
            quotient =
                size_add(quotient, size_mul_int(part, floor_divide(coefficient, lead_coefficient)));
    }
    Size rest = size_sub(a, size_mul(quotient, b));
    return size_term_count(rest) < size_term_count(a) || is_below(rest, b)
               ? (Division){quotient, rest}
               : none;
}

/* The value of a / b if it is the same throughout, or NULL. */
static Size fixed_quotient(Size a, Size b)
{
    Range range = size_range(a);
    if (size_is_constant(b) && range.low > INT64_MIN && range.high < INT64_MAX &&
        floor_divide(range.low, b->value) == floor_divide(range.high, b->value))
        return size_constant(a->context, floor_divide(range.low, b->value));
    return is_below(a, b) ? size_constant(a->context, 0) : NULL;
}

/* a == unit * high + low with 0 <= low < unit, and b == unit * divisor. */
typedef struct {
    Size unit, high, low, divisor;
} Digits;

static bool try_unit(Size a, Size b, Size unit, Digits *digits)
{
    if (size_is(unit, 1) || unit == b)
        return false;
    Division of_b = divide(b, unit), of_a = divide(a, unit);
    if (!size_is(of_b.rest, 0) || size_is(of_a.quotient, 0) || !is_below(of_a.rest, unit))
        return false;
    *digits = (Digits){unit, of_a.quotient, of_a.rest, of_b.quotient};
    return true;
}

/* Looks among the strides of a's terms for one that also divides b. */
static bool find_common_unit(Size a, Size b, Digits *digits)
{
    int64_t b_scale = size_offset(b);
    for (int i = 0; i < size_term_count(b); i++)
        b_scale = greatest_common_divisor(b_scale, size_term_coefficient(b, i));
    if (!size_proves_nonnegative(b))
        return false;

    for (int i = 0; i < size_term_count(a); i++) {
        int64_t scale = greatest_common_divisor(size_term_coefficient(a, i), b_scale);
        if (try_unit(a, b, size_constant(a->context, scale), digits))
            return true;
        Size term = size_term(a, i);
        for (int k = 0; k < size_factor_count(term) && !size_is_constant(b); k++) {
            Size stride, rest;
            if (!size_factor(term, k)->has_index)
                continue;
            size_split(a, size_factor(term, k), &stride, &rest);
            if (!stride->has_index && size_range(stride).low >= 0 && try_unit(a, b, stride, digits))
                return true;
        }
    }
    return false;
}

static bool is_multiple(Size a, Size b)
{
    return a == b || size_is(divide(a, b).rest, 0);
}

static Size divide_rest(Size a, Size b)
{
    Size fixed = fixed_quotient(a, b);
    Digits digits;
    if (fixed)
        return fixed;
    if (find_common_unit(a, b, &digits))
        return size_div(digits.high, digits.divisor);

    if (size_range(b).low >= 0) {
        /* (x / c + y) / b == (x + c * y) / (c * b) for positive b and c. */
        for (int i = 0; i < size_term_count(a); i++) {
            Size term = size_term(a, i);
            if (term->kind != SIZE_DIV || size_term_coefficient(a, i) != 1)
                continue;
            Size c = term->operands[1];
            Size y = size_sub(a, term);
            if (size_range(c).low >= 0 && size_range(c).high <= INT32_MAX &&
                size_range(b).high <= INT32_MAX && size_is_constant(y))
                return size_div(size_add(term->operands[0], size_mul(c, y)), size_mul(c, b));
        }
        /* x % (m * b) / b == x / b % m */
        if (a->kind == SIZE_MOD && is_multiple(a->operands[1], b))
            return size_mod(size_div(a->operands[0], b), size_div(a->operands[1], b));
    }
    return size_intern(a->context, SIZE_DIV, 0, 2, (Size[]){a, b}, NULL);
}

Size size_div(Size a, Size b)
{
    if (size_is_constant(b)) {
        if (size_is_constant(a) || b->value == 0)
            return size_constant(a->context, floor_divide(a->value, b->value));
        if (b->value < 0)
            return size_div(size_mul_int(a, -1), size_mul_int(b, -1));
    }
    if (size_is(a, 0) || size_is(b, 1))
        return a;
    Division parts = divide(a, b);
    return size_is(parts.rest, 0) ? parts.quotient
                                  : size_add(parts.quotient, divide_rest(parts.rest, b));
}

Size size_mod(Size a, Size b)
{
    if (size_is_constant(b)) {
        if (size_is_constant(a) || b->value == 0)
            return size_constant(a->context, floor_remainder(a->value, b->value));
        if (b->value < 0)
            return size_mul_int(size_mod(size_mul_int(a, -1), size_mul_int(b, -1)), -1);
    }
    a = divide(a, b).rest;
    if (size_is(a, 0))
        return a;
    Size fixed = fixed_quotient(a, b);
    Digits digits;
    if (fixed)
        return size_sub(a, size_mul(fixed, b));
    if (find_common_unit(a, b, &digits))
        return size_add(size_mul(digits.unit, size_mod(digits.high, digits.divisor)), digits.low);

    /* (k * (x % (m * b)) + y) % b == (k * x + y) % b */
    for (int i = 0; i < size_term_count(a); i++) {
        Size term = size_term(a, i);
        if (term->kind == SIZE_MOD && is_multiple(term->operands[1], b)) {
            /* The remainder goes first: x - x % m would be rewritten, and then not cancel it. */
            int64_t k = size_term_coefficient(a, i);
            Size y = size_sub(a, size_mul_int(term, k));
            return size_mod(size_add(y, size_mul_int(term->operands[0], k)), b);
        }
    }
    return size_intern(a->context, SIZE_MOD, 0, 2, (Size[]){a, b}, NULL);
}

static int count_factors(Size sum, SizeKind kind)
{
    int count = 0;
    for (int i = 0; i < size_term_count(sum); i++)
        for (int k = 0; k < size_factor_count(size_term(sum, i)); k++)
            count += size_factor(size_term(sum, i), k)->kind == kind;
    return count;
}

/* `sum` with this remainder written as x - b * (x / b), if the quotient then cancels. */
static Size cancel_remainder(Size sum, Size remainder)
{
    Size x = remainder->operands[0], b = remainder->operands[1];
    Size quotient = size_div(x, b);
    if (size_term_count(quotient) != 1 || size_term(quotient, 0)->kind != SIZE_DIV ||
        size_term_coefficient(quotient, 0) != 1)
        return NULL;

    Size atom = size_term(quotient, 0), of_remainder, of_quotient, rest;
    size_split(sum, remainder, &of_remainder, &rest);
    size_split(rest, atom, &of_quotient, &rest);
    if (size_is(of_quotient, 0) || size_range(b).low < 0 ||
        of_quotient != size_mul(of_remainder, b))
        return NULL;
    Size whole = size_sub(x, size_mul_int(b, size_offset(quotient)));
    return size_add(rest, size_mul(of_remainder, whole));
}

/* x - x % b and x + -x % b are x rounded to a multiple of b, and are written so that it shows. */
static Size round_to_multiple(Size sum, int i)
{
    Size remainder = size_term(sum, i);
    if (remainder->kind != SIZE_MOD || remainder->has_index ||
        !size_is_constant(remainder->operands[1]))
        return NULL;
    Size x = remainder->operands[0], b = remainder->operands[1];
    int64_t scale = size_term_coefficient(sum, i);
    for (int k = 0; k < size_term_count(x); k++) {
        int64_t product;
        int at = 0;
        while (at < sum->count && sum->operands[at] != size_term(x, k))
            at++;
        if (at == sum->count ||
            __builtin_mul_overflow(size_term_coefficient(x, k), -scale, &product) ||
            product != sum->coefficients[at])
            return NULL;
    }
    Size quotient = size_term_coefficient(x, 0) > 0
                        ? size_div(x, b)
                        : size_mul_int(size_div_up(size_mul_int(x, -1), b), -1);
    Size rest = size_add(size_mul_int(x, scale), size_constant(sum->context, sum->value));
    for (int k = 0; k < sum->count; k++)
        if (k != i)
            rest = size_add(rest, size_mul_int(sum->operands[k], sum->coefficients[k]));
    return size_sub(rest, size_mul_int(size_mul(b, quotient), scale));
}

Size size_recombine(Size sum)
{
    if (sum->kind != SIZE_SUM || !count_factors(sum, SIZE_MOD))
        return sum;
    for (int i = 0; i < sum->count; i++) {
        Size rounded = round_to_multiple(sum, i);
        if (rounded)
            return rounded;
    }
    if (!count_factors(sum, SIZE_DIV))
        return sum;
    for (int i = 0; i < size_term_count(sum); i++) {
        for (int k = 0; k < size_factor_count(size_term(sum, i)); k++) {
            Size factor = size_factor(size_term(sum, i), k);
            Size joined = factor->kind == SIZE_MOD ? cancel_remainder(sum, factor) : NULL;
            if (joined)
                return joined;
        }
    }
    return sum;
}

Size size_div_up(Size a, Size b)
{
    return size_div(size_add(a, size_add_int(b, -1)), b);
}

Size size_div_int(Size a, int64_t b)
{
    return size_div(a, size_constant(a->context, b));
}

Size size_mod_int(Size a, int64_t b)
{
    return size_mod(a, size_constant(a->context, b));
}

Size size_div_up_int(Size a, int64_t b)
{
    return size_div_up(a, size_constant(a->context, b));
}
