/* Random numbers, all made from the uniform primitive. They follow eager's distributions, but not
 * its sequence. Dropout is here too, although in a model for inference it does nothing. */
#include "operators/vocabulary.h"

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

/* The class at which the running total passes a uniform share of the whole. One without weight adds
 * nothing to the total, so it is never that one. */
static Value *draw_by_totals(Builder *b, Value *totals, Value *whole, Size samples)
{
    int last = totals->shape.rank - 1;
    Shape draws = totals->shape;
    draws.dims[last] = samples;
    Value *shares = ir_random(b, totals->dtype, draws);
    Value *marks = ir_unsqueeze(b, ir_mul(b, shares, whole), last + 1);
    totals = ir_unsqueeze(b, totals, last);
    Value *is_passed =
        ir_and(b, ir_le(b, totals, marks), ir_lt(b, totals, ir_unsqueeze(b, whole, last)));
    uint32_t classes = axis_bit(last + 1);
    return ir_drop_axes(b, sum_over(b, ir_cast(b, is_passed, DTYPE_I64), classes), classes);
}

/* A race: each class arrives after an exponential time, at the rate of its weight. Among thousands
 * of classes the winning time is tiny, and 24 random bits would too often make it 0. */
static Value *draw_by_race(Builder *b, Value *weights, Size samples)
{
    int last = weights->shape.rank - 1;
    Value *coarse = ir_random(b, weights->dtype, weights->shape);
    Value *fine = times(b, ir_random(b, weights->dtype, weights->shape), 0x1p-24);
    Value *share = at_most(b, ir_add(b, coarse, fine), 1 - 0x1p-24);
    Value *delays = ir_div(b, ir_neg(b, ir_log1p(b, ir_neg(b, share))), weights);
    return ir_slice(b, ir_sort(b, delays, last, false), last, ir_size(b, 0), samples, 1);
}

static Value *multinomial(Builder *b, Call *call)
{
    Value *weights = arg_tensor(call, "self");
    require_rank(b, weights, 1, 2);
    if (!dtype_is_float(weights->dtype))
        fail(b->context, "it needs a float type, but found %s", dtype_user_name(weights->dtype));
    weights = ir_cast(b, weights, promote_types(weights->dtype, DTYPE_F32));
    int last = weights->shape.rank - 1;
    Size samples = checked_extent(b, arg_size(call, "num_samples")), classes = last_size(weights);
    bool replaces = arg_bool_or(call, "replacement", false) || size_is(samples, 1);
    ir_check(b, size_less_equal(replaces ? ir_size(b, 1) : samples, classes), CHECK_ASSERTION,
             "there are fewer classes than samples");
    Value *totals = replaces ? ir_scan(b, ELEMENT_ADD, weights, last) : NULL;
    Value *whole = replaces ? ir_slice(b, totals, last, size_add_int(classes, -1), ir_size(b, 1), 1)
                            : sum_over(b, weights, axis_bit(last));
    Value *least = ir_reduce(b, ELEMENT_MIN, weights, axis_bit(last));
    Value *has_weight = ir_and(b, above(b, whole, 0), below(b, whole, INFINITY));
    ir_check_all(b, ir_and(b, ir_le(b, number_like(b, least, 0), least), has_weight),
                 CHECK_ASSERTION, "the weights must be finite, not negative, and not all 0");
    return replaces ? draw_by_totals(b, totals, whole, samples) : draw_by_race(b, weights, samples);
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
