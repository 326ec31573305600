/* Comparisons, logic, bit operations, and the operators that choose among their operands. */
#include "operators/pointwise.h"

static Value *greater(Builder *b, Value *x, Value *y)
{
    return ir_lt(b, y, x);
}

static Value *greater_or_equal(Builder *b, Value *x, Value *y)
{
    return ir_le(b, y, x);
}

static Value *shift_left(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_SHL, x, y);
}

static Value *shift_right(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_SHR, x, y);
}

static Value *always(Builder *b, Value *x)
{
    return ir_fill(b, DTYPE_BOOL, x->shape, (Scalar){.integer = 1});
}

static Value *is_finite(Builder *b, Value *x)
{
    return dtype_is_float(x->dtype) ? below(b, ir_abs(b, x), INFINITY) : always(b, x);
}

static Value *is_positive_infinity(Builder *b, Value *x)
{
    return equals(b, x, INFINITY);
}

static Value *is_negative_infinity(Builder *b, Value *x)
{
    return equals(b, x, -INFINITY);
}

static Value *is_close(Builder *b, Call *call, Value *const *x)
{
    Value *same = ir_eq(b, x[0], x[1]);
    if (arg_bool_or(call, "equal_nan", false)) {
        Value *first_is_nan = is_nan(b, x[0]);
        same = ir_or(b, same, ir_and(b, first_is_nan, is_nan(b, x[1])));
    }
    Value *other = ir_cast(b, x[1], floating_dtype(x[1]->dtype));
    Value *error = ir_abs(b, ir_sub(b, ir_cast(b, x[0], other->dtype), other));
    Value *allowed = times(b, ir_abs(b, other), arg_float_or(call, "rtol", 1e-5));
    Value *is_within = ir_le(b, error, plus(b, allowed, arg_float_or(call, "atol", 1e-8)));
    return ir_or(b, same, ir_and(b, is_within, is_finite(b, error)));
}

static Size holds_throughout(Builder *b, Value *condition)
{
    Value *all = ir_reduce(b, ELEMENT_MIN, condition, axes_between(0, condition->shape.rank));
    return ir_read(b, all, (Range){0, 1});
}

static Argument decompose_allclose(Builder *b, Call *call)
{
    return argument_bool(holds_throughout(b, decompose_pointwise(b, call).value));
}

static Argument decompose_equal(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *y = arg_tensor(call, "other");
    if (x->shape.rank != y->shape.rank)
        return argument_bool(ir_size(b, 0));
    Size shapes_agree = ir_size(b, 1);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size common = size_min(x->shape.dims[axis], y->shape.dims[axis]);
        shapes_agree = size_and(shapes_agree, size_equal(x->shape.dims[axis], y->shape.dims[axis]));
        x = ir_slice(b, x, axis, ir_size(b, 0), common, 1);
        y = ir_slice(b, y, axis, ir_size(b, 0), common, 1);
    }
    DType dtype = promote_types(x->dtype, y->dtype);
    x = ir_cast(b, x, dtype);
    Size elements_agree = holds_throughout(b, ir_eq(b, x, ir_cast(b, y, dtype)));
    return argument_bool(size_and(shapes_agree, elements_agree));
}

static Value *ignoring_nan(Builder *b, ElementOp op, Value *x, Value *y)
{
    Value *first = ir_select(b, is_nan(b, x), y, x);
    return ir_binary(b, op, first, ir_select(b, is_nan(b, y), x, y));
}

static Value *largest_number(Builder *b, Value *x, Value *y)
{
    return ignoring_nan(b, ELEMENT_MAX, x, y);
}

static Value *smallest_number(Builder *b, Value *x, Value *y)
{
    return ignoring_nan(b, ELEMENT_MIN, x, y);
}

static Value *clamp(Builder *b, Call *call, Value *const *x)
{
    (void)call;
    Value *raised = x[1] ? ir_max(b, x[0], x[1]) : x[0];
    return x[2] ? ir_min(b, raised, x[2]) : raised;
}

static Value *heaviside(Builder *b, Value *x, Value *at_zero)
{
    Value *step = ir_cast(b, above(b, x, 0), x->dtype);
    return ir_select(b, equals(b, x, 0), at_zero, step);
}

static double largest_finite(DType dtype)
{
    switch (dtype) {
    case DTYPE_F16:
        return 0x1.ffcp15;
    case DTYPE_BF16:
        return 0x1.fep127;
    case DTYPE_F32:
        return 0x1.fffffep127;
    default:
        return 0x1.fffffffffffffp1023;
    }
}

static Value *replace_non_finite(Builder *b, Call *call, Value *const *x)
{
    double largest = largest_finite(arg_tensor(call, "self")->dtype);
    double for_nan = arg_float_or(call, "nan", 0);
    double for_high = arg_float_or(call, "posinf", largest);
    double for_low = arg_float_or(call, "neginf", -largest);
    if (!dtype_is_float(x[0]->dtype))
        return x[0];
    Value *result = number_if(b, is_nan(b, x[0]), for_nan, x[0]);
    result = number_if(b, is_positive_infinity(b, x[0]), for_high, result);
    return number_if(b, is_negative_infinity(b, x[0]), for_low, result);
}

static Value *where(Builder *b, Call *call, Value *const *x)
{
    return ir_select(b, ir_cast(b, arg_tensor(call, "condition"), DTYPE_BOOL), x[0], x[1]);
}

/* Neighbouring floats of one sign have neighbouring bit patterns. */
static Value *next_after(Builder *b, Call *call, Value *const *x)
{
    DType dtype = x[0]->dtype;
    if (dtype_bytes(arg_tensor(call, "self")->dtype) == 2)
        fail(b->context, "16-bit floats are not supported; convert to float32 first");
    DType integer = dtype == DTYPE_F64 ? DTYPE_I64 : DTYPE_I32;
    Value *is_zero = equals(b, x[0], 0);
    Value *start = ir_select(b, is_zero, copy_sign(b, x[0], x[1]), x[0]);
    Value *is_rising = ir_lt(b, x[0], x[1]);
    Value *shrinks = ir_eq(b, is_rising, has_sign_bit(b, start));
    Value *step = number_if(b, shrinks, -1, ir_integer(b, integer, 1));
    Value *bits = ir_add(b, ir_elementwise(b, ELEMENT_BITCAST, integer, &start), step);
    Value *next = ir_elementwise(b, ELEMENT_BITCAST, dtype, &bits);
    next = ir_select(b, ir_eq(b, x[0], x[1]), x[1], next);
    return number_if(b, is_nan(b, ir_max(b, x[0], x[1])), NAN, next);
}

#define CLAMP(op)                                                              \
    POINTWISE_ROW(op, PROMOTE_USUAL, {"self", "min", "max"}, .formula = clamp, \
                  .has_optional_operands = true)

static const Pointwise closeness = {PROMOTE_COMPARED, {"self", "other"}, .formula = is_close};

static const Operator rows[] = {
    BINARY("eq", PROMOTE_COMPARED, ir_eq),
    BINARY("ne", PROMOTE_COMPARED, ir_ne),
    BINARY("not_equal", PROMOTE_COMPARED, ir_ne),
    BINARY("lt", PROMOTE_COMPARED, ir_lt),
    BINARY("less", PROMOTE_COMPARED, ir_lt),
    BINARY("le", PROMOTE_COMPARED, ir_le),
    BINARY("less_equal", PROMOTE_COMPARED, ir_le),
    BINARY("gt", PROMOTE_COMPARED, greater),
    BINARY("greater", PROMOTE_COMPARED, greater),
    BINARY("ge", PROMOTE_COMPARED, greater_or_equal),
    BINARY("greater_equal", PROMOTE_COMPARED, greater_or_equal),
    {"aten.isclose", POINTWISE_FIELDS(decompose_pointwise), .data = &closeness},
    {"aten.allclose", .general = decompose_allclose, .data = &closeness},
    {"aten.equal", .general = decompose_equal},
    UNARY("isnan", PROMOTE_USUAL, is_nan),
    UNARY("isinf", PROMOTE_USUAL, is_infinite),
    UNARY("isfinite", PROMOTE_USUAL, is_finite),
    UNARY("isposinf", PROMOTE_TO_FLOAT, is_positive_infinity),
    UNARY("isneginf", PROMOTE_TO_FLOAT, is_negative_infinity),
    UNARY("isreal", PROMOTE_USUAL, always),
    UNARY("signbit", PROMOTE_USUAL, has_sign_bit),
    UNARY("logical_not", PROMOTE_TO_BOOL, ir_not),
    BINARY("logical_and", PROMOTE_TO_BOOL, ir_and),
    BINARY("logical_or", PROMOTE_TO_BOOL, ir_or),
    BINARY("logical_xor", PROMOTE_TO_BOOL, ir_xor),
    UNARY("bitwise_not", PROMOTE_USUAL, ir_not),
    BINARY("bitwise_and", PROMOTE_USUAL, ir_and),
    BINARY("bitwise_or", PROMOTE_USUAL, ir_or),
    BINARY("bitwise_xor", PROMOTE_USUAL, ir_xor),
    BINARY("bitwise_left_shift", PROMOTE_USUAL, shift_left),
    BINARY("bitwise_right_shift", PROMOTE_USUAL, shift_right),
    BINARY("__and__", PROMOTE_USUAL, ir_and),
    BINARY("__or__", PROMOTE_USUAL, ir_or),
    BINARY("__xor__", PROMOTE_USUAL, ir_xor),
    BINARY("__lshift__", PROMOTE_USUAL, shift_left),
    BINARY("__rshift__", PROMOTE_USUAL, shift_right),
    BINARY("maximum", PROMOTE_USUAL, ir_max),
    BINARY("minimum", PROMOTE_USUAL, ir_min),
    BINARY("max.other", PROMOTE_USUAL, ir_max),
    BINARY("min.other", PROMOTE_USUAL, ir_min),
    BINARY("fmax", PROMOTE_USUAL, largest_number),
    BINARY("fmin", PROMOTE_USUAL, smallest_number),
    CLAMP("clamp"),
    CLAMP("clip"),
    CLAMP("clamp_min"),
    CLAMP("clamp_max"),
    POINTWISE_ROW("heaviside", PROMOTE_USUAL, {"self", "values"}, .binary = heaviside),
    FORMULA("nan_to_num", PROMOTE_USUAL, replace_non_finite, "self"),
    FORMULA("nextafter", PROMOTE_TO_FLOAT, next_after, "self", "other"),
    FORMULA("where", PROMOTE_USUAL, where, "self", "other"),
};
OPERATOR_GROUP(comparison, rows);
