/* ONNX's elementwise operators. Their operands have one type, so nothing is promoted. */
#include "ir/evaluate.h"
#include "operators/onnx/onnx.h"

enum { SWAPPED = 256 };

/* Those that ATen has under another name, in the row's data. */
static Value *same_as_aten(Builder *b, Call *call)
{
    (void)b;
    return onnx_aten(call, call->row->data, 1,
                     &(Argument[]){TENSOR("self", onnx_input(call, 0))}[0]);
}

static Value *unary(Builder *b, Call *call)
{
    return ir_unary(b, call->row->variant, onnx_input(call, 0));
}

static Value *binary(Builder *b, Call *call)
{
    int first = call->row->variant >= SWAPPED;
    return ir_binary(b, call->row->variant % SWAPPED, onnx_input(call, first),
                     onnx_input(call, !first));
}

static Value *fold(Builder *b, Call *call)
{
    ValueList inputs = onnx_inputs(call);
    Value *total = inputs.items[0];
    for (int i = 1; i < inputs.count; i++)
        total = ir_binary(b, call->row->variant, total, inputs.items[i]);
    return total;
}

static Value *mean(Builder *b, Call *call)
{
    return over(b, fold(b, call), onnx_inputs(call).count);
}

static Value *divisor(Builder *b, Call *call)
{
    Value *y = onnx_input(call, 1);
    if (!dtype_is_float(y->dtype))
        ir_check_all(b, ir_not(b, equals(b, y, 0)), CHECK_DIVISION, "integer division by zero");
    return y;
}

static Value *divide(Builder *b, Call *call)
{
    return ir_div(b, onnx_input(call, 0), divisor(b, call));
}

static Value *modulo(Builder *b, Call *call)
{
    Value *y = divisor(b, call);
    Value *rest = ir_binary(b, ELEMENT_REM, onnx_input(call, 0), y);
    if (arg_int_or(call, "fmod", 0))
        return rest;
    Value *is_opposed = ir_select(b, below(b, y, 0), above(b, rest, 0), below(b, rest, 0));
    return ir_select(b, is_opposed, ir_add(b, rest, y), rest);
}

static Value *power(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0), *y = onnx_input(call, 1);
    const Array *known = value_array(y);
    if (known && !known->rank && dtype_is_float(x->dtype))
        return power_of(b, x, scalar_to_double(y->dtype, scalar_load(y->dtype, known->data, 0)));
    DType dtype = dtype_is_float(y->dtype) && !dtype_is_float(x->dtype) ? DTYPE_F64 : x->dtype;
    Value *base = ir_cast(b, x, dtype), *exponent = ir_cast(b, y, dtype);
    Value *result =
        ATEN(call, "pow.Tensor_Tensor", TENSOR("self", base), TENSOR("exponent", exponent));
    return ir_cast(b, result, x->dtype);
}

static Value *shift(Builder *b, Call *call)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    ElementOp op = arg_choice(call, "direction", directions) ? ELEMENT_SHR : ELEMENT_SHL;
    return ir_binary(b, op, onnx_input(call, 0), onnx_input(call, 1));
}

static const Value *before_broadcast(Builder *b, const Value *x)
{
    if (!value_is(x, OP_MAP) || x->node->attributes.maps[0]->condition)
        return x;
    const Value *source = x->node->operands[0];
    int added = x->shape.rank - source->shape.rank;
    for (int axis = 0; axis < source->shape.rank; axis++) {
        Size index = x->node->attributes.maps[0]->index[axis], extent = source->shape.dims[axis];
        if (added < 0 || index != size_index(added + axis, extent) ||
            (extent != ir_size(b, 1) && extent != x->shape.dims[added + axis]))
            return x;
    }
    return source;
}

/* Whether x is `op` with this operand, and that constant as the other. */
static bool is_with_constant(Builder *b, const Value *x, ElementOp op, int position,
                             const Value *operand, double constant)
{
    x = before_broadcast(b, x);
    if (!value_is_element(x, op) ||
        before_broadcast(b, x->node->operands[position]) != before_broadcast(b, operand))
        return false;
    const Value *other = before_broadcast(b, x->node->operands[!position]);
    const Array *known = size_is(shape_count(b->context, &other->shape), 1)
                             ? evaluate_constant(b->program, other)
                             : NULL;
    return known &&
           fabs(scalar_load(known->dtype, known->data, 0).real - constant) <= 1e-6 * constant;
}

/* PyTorch exports atan2(y, x) as Where(x < 0, Where(y > 0, a + pi, a - pi), a), where a is
 * Atan(y / x). Gives the division, or NULL. */
static const Node *slope_of_angle(Builder *b, const Value *is_left, const Value *turned,
                                  const Value *a)
{
    if (!value_is_element(a, ELEMENT_ATAN) || !value_is_element(turned, ELEMENT_SELECT) ||
        !value_is_element(a->node->operands[0], ELEMENT_DIV))
        return NULL;
    const Node *slope = a->node->operands[0]->node;
    Value *const *inner = turned->node->operands;
    bool matches = is_with_constant(b, is_left, ELEMENT_LT, 0, slope->operands[1], 0) &&
                   is_with_constant(b, inner[0], ELEMENT_LT, 1, slope->operands[0], 0) &&
                   is_with_constant(b, inner[1], ELEMENT_ADD, 0, a, M_PI) &&
                   is_with_constant(b, inner[2], ELEMENT_SUB, 0, a, M_PI);
    return matches ? slope : NULL;
}

/* That export is wrong where y is 0: NaN at the origin, and -pi for pi. Models that take the phase
 * of a spectrum work in ONNX Runtime only through the rounding noise of its transforms. Ours give
 * exact zeros, so this is atan2 again. */
static Value *where(Builder *b, Call *call)
{
    Value *condition = onnx_input(call, 0), *x = onnx_input(call, 1), *y = onnx_input(call, 2);
    const Node *slope = slope_of_angle(b, condition, x, y);
    return slope ? arc_tangent(b, slope->operands[0], slope->operands[1])
                 : ir_select(b, condition, x, y);
}

static Value *clip(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    for (int side = 0; side < 2; side++) {
        const char *name = side ? "max" : "min";
        Value *limit = onnx_input_or_null(call, 1 + side);
        if (arg_given(call, name))
            limit = arg_as_or(call, name, x->dtype, 0);
        if (limit)
            x = ir_binary(b, side ? ELEMENT_MIN : ELEMENT_MAX, x, limit);
    }
    return x;
}

static Value *is_infinity(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    double high = arg_int_or(call, "detect_positive", 1) ? INFINITY : NAN;
    double low = arg_int_or(call, "detect_negative", 1) ? -INFINITY : NAN;
    return ir_or(b, equals(b, x, high), equals(b, x, low));
}

static Value *cast(Builder *b, Call *call)
{
    arg_ignore(call, "saturate"); /* both are for float8 */
    arg_ignore(call, "round_mode");
    DType dtype = onnx_dtype_or(call, "to", DTYPE_COUNT);
    if (dtype == DTYPE_COUNT)
        dtype = onnx_input(call, 1)->dtype;
    return onnx_round_to(b, onnx_input(call, 0), dtype);
}

static Value *bit_cast(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    DType dtype = onnx_dtype_or(call, "to", x->dtype);
    if (dtype_bytes(dtype) != dtype_bytes(x->dtype) || dtype == DTYPE_BOOL)
        fail(b->context, "cannot read %s as %s", dtype_user_name(x->dtype), dtype_user_name(dtype));
    x = x->dtype == DTYPE_BOOL ? ir_cast(b, x, DTYPE_U8) : x;
    return onnx_round_to(b, ir_elementwise(b, ELEMENT_BITCAST, dtype, &x), dtype);
}

#define ATEN_ROW(name, aten) ONNX(name, same_as_aten, .data = "aten." aten)
#define ELEMENT_ROW(name, function, op) ONNX(name, function, .variant = (op))

static const Operator rows[] = {
    ATEN_ROW("Acos", "acos"),
    ATEN_ROW("Acosh", "acosh"),
    ATEN_ROW("Asin", "asin"),
    ATEN_ROW("Asinh", "asinh"),
    ATEN_ROW("Atanh", "atanh"),
    ATEN_ROW("Cosh", "cosh"),
    ATEN_ROW("Sinh", "sinh"),
    ATEN_ROW("Tan", "tan"),
    ATEN_ROW("Sign", "sign"),
    ATEN_ROW("Reciprocal", "reciprocal"),
    ATEN_ROW("IsNaN", "isnan"),
    ATEN_ROW("Relu", "relu"),
    ATEN_ROW("Sigmoid", "sigmoid"),
    ATEN_ROW("Softplus", "softplus"),
    ATEN_ROW("HardSwish", "hardswish"),
    ATEN_ROW("Mish", "mish"),
    ELEMENT_ROW("Abs", unary, ELEMENT_ABS),
    ELEMENT_ROW("Neg", unary, ELEMENT_NEG),
    ELEMENT_ROW("Not", unary, ELEMENT_NOT),
    ELEMENT_ROW("BitwiseNot", unary, ELEMENT_NOT),
    ELEMENT_ROW("Floor", unary, ELEMENT_FLOOR),
    ELEMENT_ROW("Ceil", unary, ELEMENT_CEIL),
    ELEMENT_ROW("Round", unary, ELEMENT_ROUND),
    ELEMENT_ROW("Sqrt", unary, ELEMENT_SQRT),
    ELEMENT_ROW("Exp", unary, ELEMENT_EXP),
    ELEMENT_ROW("Log", unary, ELEMENT_LOG),
    ELEMENT_ROW("Tanh", unary, ELEMENT_TANH),
    ELEMENT_ROW("Erf", unary, ELEMENT_ERF),
    ELEMENT_ROW("Sin", unary, ELEMENT_SIN),
    ELEMENT_ROW("Cos", unary, ELEMENT_COS),
    ELEMENT_ROW("Atan", unary, ELEMENT_ATAN),
    ELEMENT_ROW("Add", binary, ELEMENT_ADD),
    ELEMENT_ROW("Sub", binary, ELEMENT_SUB),
    ELEMENT_ROW("Mul", binary, ELEMENT_MUL),
    ELEMENT_ROW("And", binary, ELEMENT_AND),
    ELEMENT_ROW("Or", binary, ELEMENT_OR),
    ELEMENT_ROW("Xor", binary, ELEMENT_XOR),
    ELEMENT_ROW("BitwiseAnd", binary, ELEMENT_AND),
    ELEMENT_ROW("BitwiseOr", binary, ELEMENT_OR),
    ELEMENT_ROW("BitwiseXor", binary, ELEMENT_XOR),
    ELEMENT_ROW("Equal", binary, ELEMENT_EQ),
    ELEMENT_ROW("Less", binary, ELEMENT_LT),
    ELEMENT_ROW("LessOrEqual", binary, ELEMENT_LE),
    ELEMENT_ROW("Greater", binary, ELEMENT_LT + SWAPPED),
    ELEMENT_ROW("GreaterOrEqual", binary, ELEMENT_LE + SWAPPED),
    ELEMENT_ROW("Sum", fold, ELEMENT_ADD),
    ELEMENT_ROW("Min", fold, ELEMENT_MIN),
    ELEMENT_ROW("Max", fold, ELEMENT_MAX),
    ELEMENT_ROW("Mean", mean, ELEMENT_ADD),
    ONNX("Div", divide),
    ONNX("Mod", modulo),
    ONNX("Pow", power),
    ONNX("BitShift", shift),
    ONNX("Where", where),
    ONNX("Clip", clip),
    ONNX("IsInf", is_infinity),
    ONNX("Cast", cast),
    ONNX("CastLike", cast),
    ONNX("BitCast", bit_cast),
};
OPERATOR_GROUP(onnx_elementwise, rows);
