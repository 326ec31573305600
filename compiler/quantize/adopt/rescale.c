/* Rounds a sum of scaled integers to a grid: with one float multiplication for each term, as ONNX
 * Runtime and PyTorch do, or else in fixed point. */
#include "quantize/adopt/adopter.h"

#include "operators/grids.h"

#include <math.h>

static double magnitude(const Value *value)
{
    Limits limits = limits_of(value);
    return isnan(limits.low) ? NAN : fmax(-limits.low, limits.high);
}

Value *round_float(Builder *b, Value *steps, IntegerRange range)
{
    return round_to_levels(b, steps, ir_integer(b, DTYPE_I32, range.zero),
                           (Levels){range.dtype, range.low, range.high});
}

/* A pool that keeps its grid has many ties, which a rounding error in 1/n would decide. */
static bool is_reciprocal(const Spread *scale, double *count)
{
    const double rounding_error = 0x1p-21;
    double number;
    if (!spread_is_number(scale, &number))
        return false;
    *count = rint(1 / number);
    return fabs(number * *count - 1) < rounding_error;
}

/* The offset joins the zero point of the finest term, if no result moves by over `slack` steps. */
static void merge_offset(Builder *b, Linear *linear, double slack)
{
    Term *term = linear->terms;
    const Shape *shape = &term->integers->shape;
    Spread bias, zero;
    if (spread_is(&linear->offset, 0) || dtype_bytes(term->integers->dtype) < 4 ||
        !spread_combine(b, ELEMENT_DIV, &linear->offset, &term->scale, shape, &bias))
        return;
    Spread whole = {ir_unary(b, ELEMENT_ROUND, bias.source), bias.map};
    Spread rest = {ir_sub(b, bias.source, whole.source), bias.map};
    if (!(magnitude(whole.source) < 0x1p29) ||
        !spread_combine(b, ELEMENT_MUL, &rest, &term->scale, shape, &rest) ||
        !(magnitude(rest.source) <= slack))
        return;
    whole.source = ir_cast(b, whole.source, DTYPE_I32);
    if (!spread_combine(b, ELEMENT_SUB, &term->zero, &whole, shape, &zero))
        return;
    term->zero = zero;
    linear->offset = spread_number(b, DTYPE_F32, 0);
}

static Value *times_power(Builder *b, const Spread *spread, Shape shape, int exponent)
{
    return ir_binary_number(b, ELEMENT_MUL, spread_value(b, spread, shape), ldexp(1, exponent));
}

static Value *whole_number(Builder *b, Value *x, DType dtype)
{
    return ir_cast(b, ir_unary(b, ELEMENT_ROUND, x), dtype);
}

enum { TERM_BITS = 28 }; /* so that an i32 holds the sum of the terms and the offset */

/* In steps of 2^-fraction. A term that could exceed its bits is clamped, far outside any grid. */
static Value *fixed_term(Builder *b, const Term *term, int fraction)
{
    Value *x = term_steps(b, term), *gain = times_power(b, &term->scale, x->shape, fraction);
    double most = magnitude(gain);
    if (dtype_bytes(term->integers->dtype) == 1 && fraction > 8 && most < ldexp(1, TERM_BITS - 8))
        return ir_mul(b, x, whole_number(b, gain, DTYPE_I32));
    if (!(most < (x->dtype == DTYPE_I64 ? 0x1p13 : 0x1p24)))
        return NULL;
    Value *limit =
        ir_div(b, ir_number(b, DTYPE_F32, ldexp(1, TERM_BITS)), ir_unary(b, ELEMENT_ABS, gain));
    limit = whole_number(
        b, ir_binary_number(b, ELEMENT_MIN, limit, x->dtype == DTYPE_I64 ? 0x1p47 : 0x1.fffp30),
        x->dtype);
    x = ir_binary(b, ELEMENT_MAX, ir_binary(b, ELEMENT_MIN, x, limit),
                  ir_unary(b, ELEMENT_NEG, limit));
    return ir_rescale(b, x, gain, ROUND_CHEAPLY);
}

static Value *in_fixed_point(Builder *b, const Linear *linear, IntegerRange range)
{
    const double finest_direct = 1.0 / 16; /* where rounding twice is off by 1/32 step at most */
    const Term *first = linear->terms;
    Shape shape = first->integers->shape;
    double count;
    if (linear->count == 1 && spread_is(&linear->offset, 0) &&
        magnitude(first->scale.source) <= finest_direct)
        return ir_requantize(b, term_steps(b, first), spread_value(b, &first->scale, shape),
                             is_reciprocal(&first->scale, &count) ? ROUND_TO_EVEN : ROUND_CHEAPLY,
                             range);

    int fraction = dtype_bytes(range.dtype) == 1 ? 16 : 8;
    Value *offset = times_power(b, &linear->offset, shape, fraction);
    if (!(magnitude(offset) < ldexp(1, TERM_BITS)))
        return NULL;
    Value *sum = whole_number(b, offset, DTYPE_I32);
    for (int i = 0; i < linear->count; i++) {
        Value *term = fixed_term(b, &linear->terms[i], fraction);
        if (!term)
            return NULL;
        sum = ir_add(b, term, sum);
    }
    Value *is_odd =
        ir_binary_number(b, ELEMENT_AND, ir_binary_number(b, ELEMENT_SHR, sum, fraction), 1);
    sum = ir_binary_number(b, ELEMENT_ADD, ir_add(b, sum, is_odd), ldexp(1, fraction - 1) - 1);
    return ir_saturate(b, ir_binary_number(b, ELEMENT_SHR, sum, fraction), range);
}

static Value *on_same_steps(Builder *b, const Term *term, IntegerRange range)
{
    Value *x = term->integers;
    if (x->dtype != range.dtype || !spread_is(&term->zero, range.zero))
        return ir_saturate(b, term_steps(b, term), range);
    return ir_binary_number(b, ELEMENT_MIN, ir_binary_number(b, ELEMENT_MAX, x, range.low),
                            range.high);
}

Value *rescale_linear(Adopter *a, Builder *b, const Linear *linear, double gain, IntegerRange range)
{
    Linear steps = *linear;
    double count;
    steps.offset.source = ir_binary_number(b, ELEMENT_MUL, steps.offset.source, gain);
    bool is_known = is_fixed(a, steps.offset.source);
    for (Term *term = steps.terms; term < steps.terms + steps.count; term++) {
        is_known &= is_fixed(a, term->scale.source) && is_fixed(a, term->zero.source);
        term->scale.source = ir_binary_number(b, ELEMENT_MUL, term->scale.source, gain);
        if (is_reciprocal(&term->scale, &count))
            term->scale = spread_number(b, DTYPE_F32, 1 / count);
    }
    if (!is_known)
        return NULL;
    const Term *first = steps.terms;
    if (steps.count == 1 && spread_is(&steps.offset, 0) && spread_is(&first->scale, 1) &&
        dtype_bytes(first->integers->dtype) <= 2)
        return on_same_steps(b, first, range);
    merge_offset(b, &steps, a->is_integer_only ? 0x1p-6 : 0x1p-12);
    Value *integers = a->is_integer_only ? in_fixed_point(b, &steps, range) : NULL;
    return integers ? integers : round_float(b, linear_value(b, &steps), range);
}
