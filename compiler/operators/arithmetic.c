/* Sums, products, quotients, powers and rounding. */
#include "operators/pointwise.h"

static Value *add(Builder *b, Call *call, Value *const *x)
{
    return ir_add(b, x[0], times_arg(call, x[1], "alpha"));
}

static Value *subtract(Builder *b, Call *call, Value *const *x)
{
    return ir_sub(b, x[0], times_arg(call, x[1], "alpha"));
}

static Value *add_product(Builder *b, Call *call, Value *const *x)
{
    return ir_add(b, x[0], ir_mul(b, times_arg(call, x[1], "value"), x[2]));
}

static Value *add_quotient(Builder *b, Call *call, Value *const *x)
{
    return ir_add(b, x[0], ir_div(b, times_arg(call, x[1], "value"), x[2]));
}

/* Starting from the nearer end makes both ends exact. */
static Value *interpolate(Builder *b, Call *call, Value *const *x)
{
    (void)call;
    Value *is_near_start = below(b, ir_abs(b, x[2]), 0.5);
    Value *weight = ir_select(b, is_near_start, x[2], plus(b, x[2], -1));
    Value *step = ir_mul(b, weight, ir_sub(b, x[1], x[0]));
    return ir_add(b, ir_select(b, is_near_start, x[0], x[1]), step);
}

/* Eager raises only if it comes to divide, so an empty dividend excuses a zero. */
static void require_divisor(Builder *b, Value *x, Value *y)
{
    if (dtype_is_float(y->dtype))
        return;
    if (value_is(y, OP_FILL) && y->node->attributes.scalar.integer != 0)
        return;
    Value *is_nonzero = ir_cast(b, y, DTYPE_BOOL);
    Size is_empty = size_equal(shape_count(b->context, &x->shape), ir_size(b, 0));
    ir_check_all(b, ir_or(b, is_nonzero, size_as(b, is_empty, DTYPE_BOOL)), CHECK_DIVISION,
                 "integer division by zero");
}

static Value *round_to_zero(Builder *b, Value *x)
{
    return dtype_is_float(x->dtype) ? ir_unary(b, ELEMENT_TRUNC, x) : x;
}

static Value *round_down(Builder *b, Value *x)
{
    return dtype_is_float(x->dtype) ? ir_floor(b, x) : x;
}

static Value *round_upwards(Builder *b, Value *x)
{
    return dtype_is_float(x->dtype) ? ir_unary(b, ELEMENT_CEIL, x) : x;
}

static Value *round_decimals(Builder *b, Call *call, Value *const *x)
{
    int64_t decimals = arg_int_or(call, "decimals", 0);
    if (!dtype_is_float(x[0]->dtype))
        return x[0];
    if (decimals == 0)
        return ir_round(b, x[0]);
    double scale = pow(10, fabs((double)decimals));
    if (decimals < 0)
        return times(b, ir_round(b, over(b, x[0], scale)), scale);
    return over(b, ir_round(b, times(b, x[0], scale)), scale);
}

static Value *fraction(Builder *b, Value *x)
{
    return ir_sub(b, x, round_to_zero(b, x));
}

static Value *truncated_remainder(Builder *b, Value *x, Value *y)
{
    require_divisor(b, x, y);
    return ir_binary(b, ELEMENT_REM, x, y);
}

/* Whether truncating the quotient rounded it up, judged by the remainder that it left. */
static Value *was_rounded_up(Builder *b, Value *remainder, Value *divisor)
{
    Value *is_negative = below(b, remainder, 0);
    Value *signs_differ = ir_ne(b, is_negative, below(b, divisor, 0));
    return ir_and(b, signs_differ, ir_cast(b, remainder, DTYPE_BOOL));
}

static Value *floored_remainder(Builder *b, Value *x, Value *y)
{
    Value *remainder = truncated_remainder(b, x, y);
    Value *adjusted = ir_add(b, remainder, y);
    return ir_select(b, was_rounded_up(b, remainder, y), adjusted, remainder);
}

/* As in Python, floats go through the remainder: floor(x / y) is wrong where x / y rounds up. */
static Value *floored_quotient(Builder *b, Value *x, Value *y)
{
    Value *remainder = truncated_remainder(b, x, y);
    Value *excess = ir_cast(b, was_rounded_up(b, remainder, y), x->dtype);
    Value *plain = ir_div(b, x, y);
    if (!dtype_is_float(x->dtype))
        return ir_sub(b, plain, excess);
    Value *whole = ir_round(b, ir_sub(b, ir_div(b, ir_sub(b, x, remainder), y), excess));
    whole = copy_sign(b, whole, plain);
    return ir_select(b, equals(b, y, 0), plain, whole);
}

static Value *rounded_quotient(Builder *b, Call *call, Value *const *x)
{
    static const char *const modes[] = {"trunc", "floor", NULL};
    if (arg_choice(call, "rounding_mode", modes) == 1)
        return floored_quotient(b, x[0], x[1]);
    require_divisor(b, x[0], x[1]);
    return round_to_zero(b, ir_div(b, x[0], x[1]));
}

static const Operator exact_division = BINARY("div", PROMOTE_TO_FLOAT, ir_div);
static const Operator rounded_division =
    FORMULA("div", PROMOTE_USUAL, rounded_quotient, "self", "other");

/* The rounding mode decides the promotion, so it chooses between two rows. */
static Argument decompose_divide(Builder *b, Call *call)
{
    Call chosen = *call;
    chosen.row = arg_given(call, "rounding_mode") ? &rounded_division : &exact_division;
    return decompose_pointwise(b, &chosen);
}

static Value *repeated_product(Builder *b, Value *x, int64_t count)
{
    if (count == 1)
        return x;
    Value *even = square(b, repeated_product(b, x, count / 2));
    return count % 2 ? ir_mul(b, even, x) : even;
}

Value *power_of(Builder *b, Value *x, double exponent)
{
    /* Each product rounds, so longer chains would be less accurate than pow. */
    enum { LONGEST_PRODUCT = 4 };
    if (exponent == 0)
        return ir_broadcast(b, number_like(b, x, 1), x->shape);
    if (exponent == -0.5 || exponent == -1 || exponent == -2)
        return reciprocal(b, power_of(b, x, -exponent));
    if (exponent == 0.5)
        return ir_sqrt(b, x);
    if (exponent > 0 && exponent <= LONGEST_PRODUCT && exponent == floor(exponent))
        return repeated_product(b, x, (int64_t)exponent);
    return ir_binary_number(b, ELEMENT_POW, x, exponent);
}

/* By squaring. A negative exponent truncates to zero unless the base is 1 or -1. */
static Value *integer_power(Builder *b, Value *base, Value *exponent)
{
    Value *one = number_like(b, base, 1);
    Value *is_fraction =
        ir_ne(b, square(b, ir_cast(b, base, DTYPE_F32)), ir_number(b, DTYPE_F32, 1));
    is_fraction = ir_and(b, is_fraction, below(b, exponent, 0));
    Value *result = one;
    for (int bit = 0; bit < 8 * dtype_bytes(base->dtype); bit++) {
        Value *is_set = ir_cast(b, ir_and(b, exponent, one), DTYPE_BOOL);
        result = ir_mul(b, result, ir_select(b, is_set, base, one));
        base = square(b, base);
        exponent = ir_binary(b, ELEMENT_SHR, exponent, one);
    }
    return number_if(b, is_fraction, 0, result);
}

static Value *power(Builder *b, Call *call, Value *const *x)
{
    Argument exponent = arg(call, "exponent");
    bool is_whole = (exponent.kind == ARGUMENT_INT || exponent.kind == ARGUMENT_BOOL) &&
                    size_is_constant(exponent.size);
    if (dtype_is_float(x[0]->dtype)) {
        if (exponent.kind == ARGUMENT_FLOAT && !exponent.value)
            return power_of(b, x[0], exponent.real);
        return is_whole ? power_of(b, x[0], (double)exponent.size->value) : ir_pow(b, x[0], x[1]);
    }
    if (is_whole && exponent.size->value > 0)
        return repeated_product(b, x[0], exponent.size->value);
    if (x[0]->dtype == DTYPE_BOOL)
        return ir_or(b, x[0], ir_not(b, x[1]));
    return integer_power(b, x[0], x[1]);
}

/* This is pow(x, 2), and so a bool becomes an integer. */
static Value *squared(Builder *b, Value *x)
{
    return square(b, x->dtype == DTYPE_BOOL ? ir_cast(b, x, DTYPE_I64) : x);
}

static Value *unchanged(Builder *b, Value *x)
{
    (void)b;
    return x;
}

static Value *magnitude(Builder *b, Value *x)
{
    return x->dtype == DTYPE_BOOL ? x : ir_abs(b, x);
}

static Value *sign(Builder *b, Value *x)
{
    if (x->dtype == DTYPE_BOOL)
        return x;
    Value *positive = ir_cast(b, above(b, x, 0), x->dtype);
    return ir_sub(b, positive, ir_cast(b, below(b, x, 0), x->dtype));
}

static Value *reciprocal_root(Builder *b, Value *x)
{
    return reciprocal(b, ir_sqrt(b, x));
}

static Value *radians(Builder *b, Value *x)
{
    return times(b, x, M_PI / 180);
}

static Value *degrees(Builder *b, Value *x)
{
    return times(b, x, 180 / M_PI);
}

static Value *load_exponent(Builder *b, Value *x, Value *exponent)
{
    return ir_mul(b, x, ir_pow(b, number_like(b, x, 2), exponent));
}

/* Euclid's algorithm. Its steps shrink the pair at least as fast as Fibonacci numbers do. */
static Value *common_divisor(Builder *b, Value *x, Value *y)
{
    enum { STEPS_PER_BYTE = 12 };
    Shape shape = ir_broadcast_shapes(b, &x->shape, &y->shape);
    Value *pair[] = {ir_broadcast(b, x, shape), ir_broadcast(b, y, shape)};
    Repeat r =
        repeat_begin(b, ir_size(b, (int64_t)STEPS_PER_BYTE * dtype_bytes(x->dtype)), 2, pair);
    Value *rest = ir_binary(&r.body, ELEMENT_REM, pair[0], pair[1]);
    pair[0] = ir_select(&r.body, equals(&r.body, pair[1], 0), pair[0], pair[1]);
    pair[1] = rest;
    repeat_finish(b, &r);
    return ir_abs(b, pair[0]);
}

static Value *common_multiple(Builder *b, Value *x, Value *y)
{
    return ir_abs(b, ir_mul(b, ir_div(b, x, common_divisor(b, x, y)), y));
}

/* The fields of the float64 that holds x, after scaling any subnormal into the normal range. */
static Argument decompose_frexp(Builder *b, Call *call)
{
    enum { FRACTION_BITS = 52, EXPONENT_OF_HALF = 1022, BOOST = 64 };
    Value *x = arg_tensor(call, "self");
    Value *wide = ir_cast(b, x, DTYPE_F64);
    Value *is_small = below(b, ir_abs(b, wide), 1);
    wide = ir_select(b, is_small, times(b, wide, ldexp(1, BOOST)), wide);
    Value *bits = ir_elementwise(b, ELEMENT_BITCAST, DTYPE_I64, &wide);
    Value *field = ir_binary_number(b, ELEMENT_SHR, bits, FRACTION_BITS);
    Value *exponent = plus(b, ir_binary_number(b, ELEMENT_AND, field, 0x7ff), -EXPONENT_OF_HALF);
    bits = ir_sub(b, bits, ir_binary_number(b, ELEMENT_SHL, exponent, FRACTION_BITS));
    exponent = ir_select(b, is_small, plus(b, exponent, -BOOST), exponent);
    Value *mantissa = ir_cast(b, ir_elementwise(b, ELEMENT_BITCAST, DTYPE_F64, &bits), x->dtype);
    Value *is_ordinary = ir_lt(b, ir_abs(b, x), times(b, ir_abs(b, x), INFINITY));
    mantissa = ir_select(b, is_ordinary, mantissa, x);
    return RESULTS(b, mantissa, ir_cast(b, only_if(b, is_ordinary, exponent), DTYPE_I32));
}

static const Operator rows[] = {
    FORMULA("add", PROMOTE_USUAL, add, "self", "other"),
    FORMULA("sub", PROMOTE_USUAL, subtract, "self", "other"),
    FORMULA("subtract", PROMOTE_USUAL, subtract, "self", "other"),
    FORMULA("rsub", PROMOTE_USUAL, subtract, "other", "self"),
    BINARY("mul", PROMOTE_USUAL, ir_mul),
    BINARY("multiply", PROMOTE_USUAL, ir_mul),
    {"aten.div", POINTWISE_FIELDS(decompose_divide)},
    {"aten.divide", POINTWISE_FIELDS(decompose_divide)},
    BINARY("true_divide", PROMOTE_TO_FLOAT, ir_div),
    BINARY("floor_divide", PROMOTE_USUAL, floored_quotient),
    BINARY("remainder", PROMOTE_USUAL, floored_remainder),
    BINARY("fmod", PROMOTE_USUAL, truncated_remainder),
    FORMULA("addcmul", PROMOTE_USUAL, add_product, "self", "tensor1", "tensor2"),
    FORMULA("addcdiv", PROMOTE_TO_FLOAT, add_quotient, "self", "tensor1", "tensor2"),
    FORMULA("lerp", PROMOTE_USUAL, interpolate, "self", "end", "weight"),
    FORMULA("pow", PROMOTE_USUAL, power, "self", "exponent"),
    FORMULA("float_power", PROMOTE_TO_DOUBLE, power, "self", "exponent"),
    BINARY("gcd", PROMOTE_USUAL, common_divisor),
    BINARY("lcm", PROMOTE_USUAL, common_multiple),
    {"aten.frexp", .general = decompose_frexp, .format = FORMAT_POINTWISE},
    BINARY("ldexp", PROMOTE_TO_FLOAT, load_exponent),
    BINARY("copysign", PROMOTE_TO_FLOAT, copy_sign),
    UNARY("square", PROMOTE_USUAL, squared),
    UNARY("sqrt", PROMOTE_TO_FLOAT, ir_sqrt),
    UNARY("rsqrt", PROMOTE_TO_FLOAT, reciprocal_root),
    UNARY("reciprocal", PROMOTE_TO_FLOAT, reciprocal),
    UNARY("neg", PROMOTE_USUAL, ir_neg),
    UNARY("negative", PROMOTE_USUAL, ir_neg),
    UNARY("abs", PROMOTE_USUAL, magnitude),
    UNARY("absolute", PROMOTE_USUAL, magnitude),
    UNARY("sign", PROMOTE_USUAL, sign),
    UNARY("sgn", PROMOTE_USUAL, sign),
    UNARY("conj_physical", PROMOTE_USUAL, unchanged),
    UNARY("floor", PROMOTE_USUAL, round_down),
    UNARY("ceil", PROMOTE_USUAL, round_upwards),
    UNARY("trunc", PROMOTE_USUAL, round_to_zero),
    UNARY("fix", PROMOTE_USUAL, round_to_zero),
    UNARY("frac", PROMOTE_USUAL, fraction),
    FORMULA("round", PROMOTE_USUAL, round_decimals, "self"),
    UNARY("deg2rad", PROMOTE_TO_FLOAT, radians),
    UNARY("rad2deg", PROMOTE_TO_FLOAT, degrees),
};
OPERATOR_GROUP(arithmetic, rows);
