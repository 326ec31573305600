/* ONNX's activations that have parameters, and any activation by the name that a recurrent or fused
 * layer gives it. */
#include "operators/onnx/onnx.h"

#include <strings.h>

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

static const Operator rows[] = {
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
OPERATOR_GROUP(onnx_activations, rows);
