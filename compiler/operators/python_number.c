/* Models compute sizes through floats, as in math.ceil(n / 160) or int(n * 0.3). Where the float
 * arithmetic is exact, this gives the same size as an integer expression. Otherwise the size is
 * read at run time, with the range and the example that follow from its operands'. */
#include "operators/python_number.h"

#include "ir/interval.h"

#include <math.h>

/* Expressions share operands, so a walk costs up to 2^depth. */
enum { MAX_DEPTH = 12 };

/* Few enough significant bits that a product with any real size is exact in float64. */
#define MAX_EXACT_FACTOR 1048576.0

Argument python_float(Value *scalar)
{
    if (value_is(scalar, OP_FILL))
        return argument_float(scalar->node->attributes.scalar.real);
    return (Argument){.kind = ARGUMENT_FLOAT, .value = scalar};
}

Argument python_number(Call *call, Argument argument)
{
    Builder *b = call->builder;
    if (argument_is_number(argument))
        return argument;
    if (argument.kind != ARGUMENT_TENSOR)
        fail(b->context, "it needs a real number, but found %s", argument_description(argument));
    Value *x = ir_reshape(b, argument.value, (Shape){0});
    if (dtype_is_float(x->dtype)) /* a copy, because the tensor may be written later */
        return python_float(ir_fresh(b, ir_cast(b, x, DTYPE_F64), FORMAT_CONTIGUOUS, 0, NULL));
    Size size = argument_size(b, argument_tensor(x), "self");
    call_observe(call, size);
    return x->dtype == DTYPE_BOOL ? argument_bool(size) : argument_int(size);
}

/* The size that `x` was converted from, or NULL. */
static Size converted_size(const Value *x)
{
    if (!value_is_element(x, ELEMENT_CAST) || !value_is(x->node->operands[0], OP_IOTA))
        return NULL;
    return x->node->operands[0]->node->attributes.size;
}

/* A float that equals numerator / denominator. If `is_rounded`, it is only near that: it is on the
 * same side of every integer, and is exact when the ratio is an integer. */
typedef struct {
    Size numerator; /* NULL if the float is no such ratio */
    int64_t denominator;
    bool is_rounded;
} Ratio;

static Ratio constant_ratio(Context *context, double value)
{
    for (int64_t denominator = 1; (double)denominator <= MAX_EXACT_FACTOR; denominator *= 2) {
        double numerator = value * (double)denominator;
        if (fabs(numerator) <= MAX_EXACT_FACTOR && numerator == floor(numerator))
            return (Ratio){size_constant(context, (int64_t)numerator), denominator, false};
    }
    return (Ratio){0};
}

static Ratio combine_ratios(ElementOp op, Ratio x, Ratio y)
{
    if (!x.numerator || !y.numerator ||
        (double)x.denominator * (double)y.denominator > MAX_EXACT_FACTOR)
        return (Ratio){0};
    int64_t denominator = x.denominator * y.denominator;
    Size left = size_mul_int(x.numerator, y.denominator);
    Size right = size_mul_int(y.numerator, x.denominator);
    bool is_rounded = x.is_rounded || y.is_rounded;
    if ((op == ELEMENT_ADD || op == ELEMENT_SUB) &&
        (!is_rounded || x.denominator == 1 || y.denominator == 1))
        return (Ratio){op == ELEMENT_ADD ? size_add(left, right) : size_sub(left, right),
                       denominator, is_rounded};
    if (op == ELEMENT_MUL && !is_rounded)
        return (Ratio){size_mul(x.numerator, y.numerator), denominator, false};
    if (op == ELEMENT_DIV && !is_rounded && size_is_constant(right) && right->value > 0)
        return (Ratio){left, right->value, (right->value & (right->value - 1)) != 0};
    return (Ratio){0};
}

static Ratio as_ratio(Context *context, const Value *x, int depth)
{
    if (value_is(x, OP_FILL))
        return constant_ratio(context, x->node->attributes.scalar.real);
    if (converted_size(x))
        return (Ratio){converted_size(x), 1, false};
    if (!value_is(x, OP_ELEMENTWISE) || x->node->operand_count != 2 || depth == MAX_DEPTH)
        return (Ratio){0};
    return combine_ratios(x->node->attributes.element,
                          as_ratio(context, x->node->operands[0], depth + 1),
                          as_ratio(context, x->node->operands[1], depth + 1));
}

typedef enum { OVER_ALL_RUNS, WITHIN_CAPS, IN_THE_EXAMPLE } Occasion;

static Interval size_interval(Size size, Occasion occasion)
{
    Range range = occasion == WITHIN_CAPS ? size_capped_range(size) : size_range(size);
    if (occasion == IN_THE_EXAMPLE && size_example(size, &range.low))
        range.high = range.low;
    return interval_from_range(range);
}

static Interval interval_of(const Value *x, Occasion occasion, int depth)
{
    if (value_is(x, OP_FILL))
        return (Interval){x->node->attributes.scalar.real, x->node->attributes.scalar.real};
    if (converted_size(x))
        return size_interval(converted_size(x), occasion);
    if (!value_is(x, OP_ELEMENTWISE) || depth == MAX_DEPTH ||
        x->node->operands[0]->dtype != DTYPE_F64)
        return INTERVAL_ANY;
    const Node *node = x->node;
    Interval p = interval_of(node->operands[0], occasion, depth + 1);
    Interval q = node->operand_count > 1 ? interval_of(node->operands[1], occasion, depth + 1) : p;
    return interval_apply(node->attributes.element, p, q);
}

static int64_t saturated(double value)
{
    return scalar_cast(DTYPE_I64, DTYPE_F64, (Scalar){value}).integer;
}

static Size round_ratio(Ratio ratio, ElementOp rounding)
{
    Size down = size_div_int(ratio.numerator, ratio.denominator);
    Size up = size_div_up_int(ratio.numerator, ratio.denominator);
    if (rounding == ELEMENT_TRUNC)
        return size_select(size_nonnegative(ratio.numerator), down, up);
    return rounding == ELEMENT_FLOOR ? down : up;
}

Size float_to_size(Builder *b, Value *scalar, ElementOp rounding)
{
    Value *rounded = ir_unary(b, rounding, scalar);
    if (value_is(rounded, OP_FILL)) {
        double value = rounded->node->attributes.scalar.real;
        if (!isfinite(value))
            fail(b->context, "%f cannot be converted to an integer", value);
        return ir_size(b, saturated(value));
    }
    Ratio ratio = as_ratio(b->context, scalar, 0);
    if (ratio.numerator && (rounding != ELEMENT_ROUND || ratio.denominator == 1))
        return round_ratio(ratio, rounding);

    Interval all = interval_of(rounded, OVER_ALL_RUNS, 0);
    Interval capped = interval_of(rounded, WITHIN_CAPS, 0);
    Interval example = interval_of(rounded, IN_THE_EXAMPLE, 0);
    Size size = ir_read(b, rounded, (Range){saturated(all.low), saturated(all.high)});
    size->symbol->has_example = example.low == example.high;
    size->symbol->example = size->symbol->has_example ? saturated(example.low) : 0;
    if (isinf(all.high) && isfinite(capped.high))
        size->symbol->cap = max_int(saturated(capped.high), 1);
    return size;
}

Size float_compare(Builder *b, ElementOp op, Value *x, Value *y)
{
    Value *holds = ir_binary(b, op, x, y);
    if (value_is(holds, OP_FILL))
        return ir_size(b, holds->node->attributes.scalar.integer);
    Ratio gap = combine_ratios(ELEMENT_SUB, as_ratio(b->context, y, 0), as_ratio(b->context, x, 0));
    if (!gap.numerator)
        return ir_read(b, holds, (Range){0, 1});
    if (op == ELEMENT_LT || op == ELEMENT_LE)
        return size_nonnegative(size_add_int(gap.numerator, -(op == ELEMENT_LT)));
    Size is_equal = size_equal(gap.numerator, ir_size(b, 0));
    return op == ELEMENT_EQ ? is_equal : size_not(is_equal);
}
