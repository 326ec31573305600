/* The activation functions of torch.nn. */
#include "operators/pointwise.h"

Value *sigmoid(Builder *b, Value *x)
{
    return reciprocal(b, plus(b, ir_exp(b, ir_neg(b, x)), 1));
}

Value *log_sigmoid(Builder *b, Value *x)
{
    Value *excess = ir_log1p(b, ir_exp(b, ir_neg(b, ir_abs(b, x))));
    return ir_sub(b, at_most(b, x, 0), excess);
}

Value *gelu(Builder *b, Value *x)
{
    Value *gate = plus(b, ir_erf(b, times(b, x, M_SQRT1_2)), 1);
    return ir_mul(b, times(b, x, 0.5), gate);
}

static Value *chosen_gelu(Builder *b, Call *call, Value *const *x)
{
    static const char *const forms[] = {"none", "tanh", NULL};
    if (arg_choice(call, "approximate", forms) == 0)
        return gelu(b, x[0]);
    const double scale = M_2_SQRTPI * M_SQRT1_2;
    Value *inner = ir_mul(b, x[0], plus(b, times(b, square(b, x[0]), 0.044715 * scale), scale));
    Value *gate = plus(b, ir_tanh(b, inner), 1);
    return ir_mul(b, times(b, x[0], 0.5), gate);
}

static Value *relu(Builder *b, Value *x)
{
    return at_least(b, x, 0);
}

static Value *relu6(Builder *b, Value *x)
{
    return at_most(b, relu(b, x), 6);
}

static Value *hard_tanh(Builder *b, Call *call, Value *const *x)
{
    Value *raised = ir_max(b, x[0], arg_as_or(call, "min_val", x[0]->dtype, -1));
    return ir_min(b, raised, arg_as_or(call, "max_val", x[0]->dtype, 1));
}

static Value *hard_sigmoid(Builder *b, Value *x)
{
    return times(b, relu6(b, plus(b, x, 3)), 1.0 / 6);
}

static Value *hard_swish(Builder *b, Value *x)
{
    return ir_mul(b, x, hard_sigmoid(b, x));
}

static Value *silu(Builder *b, Value *x)
{
    return ir_div(b, x, plus(b, ir_exp(b, ir_neg(b, x)), 1));
}

static Value *mish(Builder *b, Value *x)
{
    return ir_mul(b, x, ir_tanh(b, ir_log1p(b, ir_exp(b, x))));
}

static Value *unless_positive(Builder *b, Value *x, Value *otherwise)
{
    return ir_select(b, above(b, x, 0), x, otherwise);
}

static Value *leaky_relu(Builder *b, Call *call, Value *const *x)
{
    return unless_positive(b, x[0], times(b, x[0], arg_float_or(call, "negative_slope", 0.01)));
}

static Value *randomized_relu(Builder *b, Call *call, Value *const *x)
{
    double lower = arg_float_or(call, "lower", 1.0 / 8);
    double upper = arg_float_or(call, "upper", 1.0 / 3);
    Value *share = arg_bool_or(call, "training", false) ? ir_random(b, x[0]->dtype, x[0]->shape)
                                                        : number_like(b, x[0], 0.5);
    return unless_positive(b, x[0],
                           ir_mul(b, x[0], plus(b, times(b, share, upper - lower), lower)));
}

static Value *parametric_relu(Builder *b, Call *call, Value *const *x)
{
    (void)call;
    int rank = x[0]->shape.rank;
    Value *slope = along_axis(b, x[1], rank > 1, rank);
    return unless_positive(b, x[0], ir_mul(b, x[0], slope));
}

static Value *exponential_unit(Builder *b, Value *x, double alpha, double input_scale)
{
    Value *scaled = input_scale == 1 ? x : times(b, x, input_scale);
    return unless_positive(b, x, times(b, ir_expm1(b, scaled), alpha));
}

static Value *elu(Builder *b, Call *call, Value *const *x)
{
    double alpha = arg_float_or(call, "alpha", 1);
    double input_scale = arg_float_or(call, "input_scale", 1);
    return times_arg(call, exponential_unit(b, x[0], alpha, input_scale), "scale");
}

static Value *celu(Builder *b, Call *call, Value *const *x)
{
    double alpha = arg_float_or(call, "alpha", 1);
    return exponential_unit(b, x[0], alpha, 1 / alpha);
}

static Value *selu(Builder *b, Value *x)
{
    return times(b, exponential_unit(b, x, 1.6732632423543772, 1), 1.0507009873554805);
}

static Value *softplus(Builder *b, Call *call, Value *const *x)
{
    Value *scaled = times_arg(call, x[0], "beta");
    Value *smooth = times(b, ir_log1p(b, ir_exp(b, scaled)), 1 / arg_float_or(call, "beta", 1));
    return ir_select(b, above(b, scaled, arg_float_or(call, "threshold", 20)), x[0], smooth);
}

static Value *threshold(Builder *b, Call *call, Value *const *x)
{
    Value *is_low = ir_le(b, x[0], argument_as(b, arg(call, "threshold"), x[0]->dtype));
    return ir_select(b, is_low, argument_as(b, arg(call, "value"), x[0]->dtype), x[0]);
}

static Value *hard_shrink(Builder *b, Call *call, Value *const *x)
{
    Value *limit = arg_as_or(call, "lambd", x[0]->dtype, 0.5);
    return number_if(b, ir_le(b, ir_abs(b, x[0]), limit), 0, x[0]);
}

static Value *soft_shrink(Builder *b, Call *call, Value *const *x)
{
    double limit = arg_float_or(call, "lambd", 0.5);
    return ir_sub(b, x[0], at_most(b, at_least(b, x[0], -limit), limit));
}

static Value *decompose_glu(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "self", 1, MAX_RANK);
    int axis = arg_axis_or(call, "dim", x->shape.rank, x->shape.rank - 1);
    Size half = size_div_int(x->shape.dims[axis], 2);
    ir_require_equal(b, size_mul_int(half, 2), x->shape.dims[axis], "the two halves and the whole");
    Value *gate = sigmoid(b, ir_slice(b, x, axis, half, half, 1));
    Value *signal = ir_slice(b, x, axis, ir_size(b, 0), half, 1);
    return ir_mul(b, signal, gate);
}

static const Operator rows[] = {
    UNARY("relu", PROMOTE_USUAL, relu),
    UNARY("relu6", PROMOTE_USUAL, relu6),
    FORMULA("hardtanh", PROMOTE_USUAL, hard_tanh, "self"),
    UNARY("sigmoid", PROMOTE_TO_FLOAT, sigmoid),
    UNARY("special_expit", PROMOTE_TO_FLOAT, sigmoid),
    UNARY("log_sigmoid", PROMOTE_TO_FLOAT, log_sigmoid),
    UNARY("hardsigmoid", PROMOTE_TO_FLOAT, hard_sigmoid),
    UNARY("hardswish", PROMOTE_TO_FLOAT, hard_swish),
    UNARY("silu", PROMOTE_TO_FLOAT, silu),
    UNARY("mish", PROMOTE_TO_FLOAT, mish),
    UNARY("selu", PROMOTE_TO_FLOAT, selu),
    FORMULA("gelu", PROMOTE_TO_FLOAT, chosen_gelu, "self"),
    FORMULA("elu", PROMOTE_TO_FLOAT, elu, "self"),
    FORMULA("celu", PROMOTE_TO_FLOAT, celu, "self"),
    FORMULA("leaky_relu", PROMOTE_TO_FLOAT, leaky_relu, "self"),
    FORMULA("rrelu", PROMOTE_TO_FLOAT, randomized_relu, "self"),
    FORMULA("prelu", PROMOTE_TO_FLOAT, parametric_relu, "self", "weight"),
    FORMULA("softplus", PROMOTE_TO_FLOAT, softplus, "self"),
    FORMULA("threshold", PROMOTE_USUAL, threshold, "self"),
    FORMULA("hardshrink", PROMOTE_TO_FLOAT, hard_shrink, "self"),
    FORMULA("softshrink", PROMOTE_TO_FLOAT, soft_shrink, "self"),
    {"aten.glu", .tensor = decompose_glu},
};
OPERATOR_GROUP(activation, rows);
