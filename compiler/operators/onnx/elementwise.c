/* ONNX's elementwise operators. Their operands have one type, so nothing is promoted. */
#include "ir/evaluate.h"
#include "operators/onnx/onnx.h"

#include <strings.h>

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

static Value *leaky_relu(Builder *b, Call *call)
{
    (void)b;
    return ATEN(call, "leaky_relu", TENSOR("self", onnx_input(call, 0)),
                REAL("negative_slope", arg_float_or(call, "alpha", 0.01)));
}

static Value *parametric_relu(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    return ir_select(b, below(b, x, 0), ir_mul(b, x, onnx_input(call, 1)), x);
}

static Value *exponential_unit(Builder *b, Call *call)
{
    (void)b;
    Argument arguments[] = {TENSOR("self", onnx_input(call, 0)),
                            REAL("alpha", arg_float_or(call, "alpha", 1))};
    return onnx_aten(call, call->row->data, COUNT_OF(arguments), arguments);
}

static Value *selu(Builder *b, Call *call)
{
    (void)b;
    return ATEN(call, "elu", TENSOR("self", onnx_input(call, 0)),
                REAL("alpha", arg_float_or(call, "alpha", 1.6732632423543772)),
                REAL("scale", arg_float_or(call, "gamma", 1.0507009873554805)));
}

static Value *chosen_gelu(Builder *b, Call *call)
{
    (void)b;
    return ATEN(call, "gelu", TENSOR("self", onnx_input(call, 0)), arg(call, "approximate"));
}

static Value *hard_sigmoid(Builder *b, Call *call)
{
    Value *sloped = times(b, onnx_input(call, 0), arg_float_or(call, "alpha", 0.2));
    return at_most(b, at_least(b, plus(b, sloped, arg_float_or(call, "beta", 0.5)), 0), 1);
}

static Value *soft_sign(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    return ir_div(b, x, plus(b, ir_abs(b, x), 1));
}

static Value *swish(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    return ir_mul(b, x, sigmoid(b, times_arg(call, x, "alpha")));
}

static Value *thresholded_relu(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    return only_if(b, above(b, x, arg_float_or(call, "alpha", 1)), x);
}

static Value *shrink(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    double limit = arg_float_or(call, "lambd", 0.5), bias = arg_float_or(call, "bias", 0);
    return ir_select(b, below(b, x, -limit), plus(b, x, bias),
                     only_if(b, above(b, x, limit), plus(b, x, -bias)));
}

/* These three left the standard, and remain as the activations of other operators. */
static Value *affine(Builder *b, Call *call)
{
    return plus_arg(call, times(b, onnx_input(call, 0), arg_float_or(call, "alpha", 1)), "beta");
}

static Value *scaled_tanh(Builder *b, Call *call)
{
    return times_arg(call, ir_tanh(b, times_arg(call, onnx_input(call, 0), "beta")), "alpha");
}

static Value *parametric_softplus(Builder *b, Call *call)
{
    Value *x = times_arg(call, onnx_input(call, 0), "beta");
    return times_arg(call, onnx_apply(b, call, "Softplus", x, 0, NULL), "alpha");
}

typedef struct {
    const char *name, *parameters[2];
} Activation;

static const Activation *find_activation(Builder *b, const char *name)
{
    static const Activation activations[] = {
        {"Relu", {0}},
        {"Tanh", {0}},
        {"Sigmoid", {0}},
        {"Softsign", {0}},
        {"Softplus", {0}},
        {"HardSwish", {0}},
        {"LeakyRelu", {"alpha"}},
        {"ThresholdedRelu", {"alpha"}},
        {"Elu", {"alpha"}},
        {"Selu", {"alpha", "gamma"}},
        {"Clip", {"min", "max"}},
        {"HardSigmoid", {"alpha", "beta"}},
        {"Affine", {"alpha", "beta"}},
        {"ScaledTanh", {"alpha", "beta"}},
        {"ParametricSoftplus", {"alpha", "beta"}},
    };
    const char *known = "";
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        if (!strcasecmp(name, activations[i].name))
            return &activations[i];
        known = format_string(b->context, "%s%s%s", known, i ? ", " : "", activations[i].name);
    }
    fail(b->context, "the activation %s is not one of %s", name, known);
}

int onnx_activation_parameters(Builder *b, const char *name)
{
    const Activation *activation = find_activation(b, name);
    return (activation->parameters[0] != NULL) + (activation->parameters[1] != NULL);
}

Value *onnx_activate(Builder *b, Call *call, const char *name, const double *parameters, Value *x)
{
    const Activation *activation = find_activation(b, name);
    Argument attributes[2];
    int count = 0;
    for (int i = 0; i < 2; i++)
        if (activation->parameters[i] && !isnan(parameters[i]))
            attributes[count++] = REAL(activation->parameters[i], parameters[i]);
    return onnx_apply(b, call, activation->name, x, count, attributes);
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
    ONNX("LeakyRelu", leaky_relu),
    ONNX("PRelu", parametric_relu),
    ONNX("Elu", exponential_unit, .data = "aten.elu"),
    ONNX("Celu", exponential_unit, .data = "aten.celu"),
    ONNX("Selu", selu),
    ONNX("Gelu", chosen_gelu),
    ONNX("HardSigmoid", hard_sigmoid),
    ONNX("Softsign", soft_sign),
    ONNX("Swish", swish),
    ONNX("ThresholdedRelu", thresholded_relu),
    ONNX("Shrink", shrink),
    ONNX("Affine", affine),
    ONNX("ScaledTanh", scaled_tanh),
    ONNX("ParametricSoftplus", parametric_softplus),
};
OPERATOR_GROUP(onnx_elementwise, rows);
