/* Random numbers, all made from the uniform primitive. They follow eager's distributions, but not
 * its sequence. Dropout is here too, although in a model for inference it does nothing. */
#include "operators/geometry.h"

#include <math.h>
#include <string.h>

/* The shape and type of the result: as given, or else those of `self`. */
static Value *arg_blank(Call *call, DType usual)
{
    Value *self = arg_tensor_or_null(call, "self");
    DType dtype = arg_dtype_or(call, "dtype", self ? self->dtype : usual);
    arg_ignore(call, "memory_format");
    return ir_undefined(call->builder, dtype, self ? self->shape : arg_shape(call, "size"));
}

static Value *arg_parameter(Call *call, const char *name, DType dtype, double absent)
{
    return arg_given(call, name) ? argument_as(call->builder, arg(call, name), dtype)
                                 : ir_number(call->builder, dtype, absent);
}

static Value *draw_uniform(Builder *b, DType dtype, Shape shape)
{
    if (!dtype_is_float(dtype))
        fail(b->context, "it needs a float type, but found %s", dtype_user_name(dtype));
    return ir_random(b, dtype, shape);
}

static Value *draw_exponential(Builder *b, DType dtype, Shape shape)
{
    Value *negated = ir_unary(b, ELEMENT_NEG, draw_uniform(b, dtype, shape));
    return ir_unary(b, ELEMENT_NEG, ir_unary(b, ELEMENT_LOG1P, negated));
}

/* The Box-Muller transform. */
static Value *draw_normal(Builder *b, DType dtype, Shape shape)
{
    Value *square = ir_binary_number(b, ELEMENT_MUL, draw_exponential(b, dtype, shape), 2);
    Value *angle = ir_binary_number(b, ELEMENT_MUL, draw_uniform(b, dtype, shape), 2 * M_PI);
    return ir_mul(b, ir_unary(b, ELEMENT_SQRT, square), ir_unary(b, ELEMENT_COS, angle));
}

static Value *uniform(Builder *b, Call *call)
{
    Value *blank = arg_blank(call, DTYPE_F32);
    Value *x = draw_uniform(b, blank->dtype, blank->shape);
    Value *low = arg_parameter(call, "from", x->dtype, 0);
    return ir_add(b, low, ir_mul(b, x, ir_sub(b, arg_parameter(call, "to", x->dtype, 1), low)));
}

static Value *normal(Builder *b, Call *call)
{
    Argument operands[] = {arg(call, "mean"), arg(call, "std")};
    bool has_tensor = argument_is_tensor(operands[0]) || argument_is_tensor(operands[1]);
    Value *blank = has_tensor ? NULL : arg_blank(call, DTYPE_F32);
    DType dtype = blank ? blank->dtype : promote_arguments(b, 2, operands);
    Value *mean = arg_parameter(call, "mean", dtype, 0);
    Value *deviation = arg_parameter(call, "std", dtype, 1);
    Shape shape = blank ? blank->shape : ir_broadcast_shapes(b, &mean->shape, &deviation->shape);
    return ir_add(b, mean, ir_mul(b, draw_normal(b, dtype, shape), deviation));
}

static Value *exponential(Builder *b, Call *call)
{
    Value *blank = arg_blank(call, DTYPE_F32);
    return ir_div(b, draw_exponential(b, blank->dtype, blank->shape),
                  arg_parameter(call, "lambd", blank->dtype, 1));
}

static Value *log_normal(Builder *b, Call *call)
{
    Value *blank = arg_blank(call, DTYPE_F32);
    Value *spread = ir_mul(b, draw_normal(b, blank->dtype, blank->shape),
                           arg_parameter(call, "std", blank->dtype, 2));
    return ir_unary(b, ELEMENT_EXP,
                    ir_add(b, spread, arg_parameter(call, "mean", blank->dtype, 1)));
}

static Value *bernoulli(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    bool is_own_chance = !arg_given(call, "p") && !strstr(call->name, "bernoulli_");
    Value *chance =
        is_own_chance ? ir_cast(b, x, DTYPE_F32) : arg_parameter(call, "p", DTYPE_F32, 0.5);
    return ir_cast(b, ir_binary(b, ELEMENT_LT, ir_random(b, DTYPE_F32, x->shape), chance),
                   x->dtype);
}

static Value *random_integers(Builder *b, Call *call)
{
    Value *blank = arg_blank(call, DTYPE_I64);
    Size low = arg_size_or(call, "low", ir_size(b, 0));
    Size span = size_sub(arg_size(call, "high"), low);
    ir_check(b, size_less(ir_size(b, 0), span), CHECK_ASSERTION, "`high` must be above `low`");
    Value *scaled = ir_mul(b, ir_random(b, DTYPE_F64, blank->shape),
                           argument_as(b, argument_int(span), DTYPE_F64));
    return ir_cast(b, ir_add(b, ir_cast(b, scaled, DTYPE_I64), ir_from_size(b, low)), blank->dtype);
}

static Value *random_permutation(Builder *b, Call *call)
{
    Value *keys = ir_random(b, DTYPE_F64, arg_shape(call, "n"));
    require_rank(b, keys, 1, 1);
    return ir_cast(b, ir_sort(b, keys, 0, false), arg_dtype_or(call, "dtype", DTYPE_I64));
}

/* A race: each class arrives after an exponential time, at the rate of its weight. */
static Value *multinomial(Builder *b, Call *call)
{
    Value *weights = arg_tensor(call, "self");
    require_rank(b, weights, 1, 2);
    int last = weights->shape.rank - 1;
    Size samples = checked_extent(b, arg_size(call, "num_samples"));
    bool replaces = arg_bool_or(call, "replacement", false);
    Size winners = replaces ? ir_size(b, 1) : samples;
    ir_check(b, size_less_equal(winners, weights->shape.dims[last]), CHECK_ASSERTION,
             "there are fewer classes than samples");
    Value *total = ir_reduce(b, ELEMENT_ADD, weights, 1U << last);
    Value *least = ir_reduce(b, ELEMENT_MIN, weights, 1U << last);
    Value *zero = ir_number(b, weights->dtype, 0);
    Value *is_finite = ir_binary_number(b, ELEMENT_LT, total, INFINITY);
    Value *has_weight = ir_binary(b, ELEMENT_AND, ir_binary(b, ELEMENT_LT, zero, total), is_finite);
    ir_check_all(b, ir_binary(b, ELEMENT_AND, ir_binary(b, ELEMENT_LE, zero, least), has_weight),
                 CHECK_ASSERTION, "the weights must be finite, not negative, and not all 0");
    if (replaces) {
        Shape races = shape_with_axis(weights->shape, last, samples);
        weights = ir_broadcast(b, ir_unsqueeze(b, weights, last++), races);
    }
    Value *times = ir_div(b, draw_exponential(b, weights->dtype, weights->shape), weights);
    Value *first = ir_slice(b, ir_sort(b, times, last, false), last, ir_size(b, 0), winners, 1);
    return replaces ? ir_drop_axes(b, first, 1U << last) : first;
}

static bool arg_drops(Call *call, double *chance)
{
    *chance = arg_float_or(call, "p", 0);
    return arg_bool_or(call, "train", true) && *chance != 0;
}

static Value *draw_keep(Builder *b, Shape shape, double chance)
{
    return ir_binary(b, ELEMENT_LE, ir_number(b, DTYPE_F32, chance),
                     ir_random(b, DTYPE_F32, shape));
}

static Value *rescale_kept(Builder *b, Value *x, Value *keep, double chance)
{
    DType dtype = promote_types(x->dtype, DTYPE_F32);
    Value *scale = ir_binary_number(b, ELEMENT_MUL, ir_cast(b, keep, dtype),
                                    chance < 1 ? 1 / (1 - chance) : 0);
    return ir_cast(b, ir_mul(b, ir_cast(b, x, dtype), scale), x->dtype);
}

enum { DROP_ELEMENTS, DROP_CHANNELS, DROP_TO_SATURATION };

/* When nothing is dropped, eager gives back the very same tensor. */
static Argument dropout(Builder *b, Call *call)
{
    double chance;
    if (!arg_drops(call, &chance))
        return arg(call, "input");
    if (call->row->variant == DROP_TO_SATURATION)
        fail(b->context, "it is supported only for inference. Call eval() on the model");
    Value *x = arg_tensor(call, "input");
    Shape shape = x->shape;
    for (int k = 2; call->row->variant == DROP_CHANNELS && k < shape.rank; k++)
        shape.dims[k] = ir_size(b, 1);
    Value *kept = rescale_kept(b, x, draw_keep(b, shape, chance), chance);
    return argument_tensor(ir_fresh(b, kept, FORMAT_PRESERVE, 1, &x));
}

static Argument dropout_with_mask(Builder *b, Call *call)
{
    double chance;
    Value *x = arg_tensor(call, "input");
    bool drops = arg_drops(call, &chance);
    Value *keep = drops ? draw_keep(b, x->shape, chance)
                        : ir_broadcast(b, ir_integer(b, DTYPE_BOOL, 1), x->shape);
    Argument results[] = {argument_tensor(drops ? rescale_kept(b, x, keep, chance) : x),
                          argument_tensor(keep)};
    return argument_list(b, 2, results);
}

static const Operator randoms[] = {
    {"aten.rand", .tensor = uniform},
    {"aten.rand_like", uniform, .format = FORMAT_PRESERVE},
    {"aten.uniform", uniform, .format = FORMAT_PRESERVE},
    {"aten.randn", .tensor = normal},
    {"aten.randn_like", normal, .format = FORMAT_PRESERVE},
    {"aten.normal", .tensor = normal},
    {"aten.normal_functional", normal, .format = FORMAT_PRESERVE},
    {"aten.exponential", exponential, .format = FORMAT_PRESERVE},
    {"aten.log_normal", log_normal, .format = FORMAT_PRESERVE},
    {"aten.bernoulli", .tensor = bernoulli},
    {"aten.randint", .tensor = random_integers},
    {"aten.randint_like", random_integers, .format = FORMAT_PRESERVE},
    {"aten.randperm", .tensor = random_permutation},
    {"aten.multinomial", .tensor = multinomial},
    {"aten.dropout", .general = dropout, .aliases = true},
    {"aten.feature_dropout", .general = dropout, .variant = DROP_CHANNELS, .aliases = true},
    {"aten.alpha_dropout", .general = dropout, .variant = DROP_TO_SATURATION, .aliases = true},
    {"aten.feature_alpha_dropout", .general = dropout, .variant = DROP_TO_SATURATION,
     .aliases = true},
    {"aten.native_dropout", .general = dropout_with_mask, .format = FORMAT_PRESERVE},
};
OPERATOR_GROUP(random, randoms);
