/* The operators that PyTorch's ways of quantizing leave in a graph: PT2E's, those that fake it for
 * training, and torchao's. */
#include "operators/grids.h"
#include "operators/vocabulary.h"

#include <float.h>

enum { PER_TENSOR, PER_CHANNEL, PER_TOKEN };

/* The scale or the zero point, shaped to broadcast against x; NULL if it is absent. It goes by a
 * plural name in some schemas. */
static Value *parameter(Builder *b, Call *call, const Value *x, const char *name)
{
    if (!arg_given(call, name))
        name = format_string(b->context, "%ss", name);
    if (call->row->variant == PER_CHANNEL)
        arg_ignore(call, "axis");
    if (!arg_given(call, name))
        return NULL;
    Argument given = arg(call, name);
    Value *numbers = given.kind == ARGUMENT_TENSOR ? given.value : argument_as(b, given, DTYPE_F32);
    if (call->row->variant == PER_TOKEN)
        return numbers;
    if (call->row->variant == PER_TENSOR || size_is(shape_count(b->context, &numbers->shape), 1))
        return ir_reshape(b, numbers, (Shape){0});
    return along_axis(b, arg_of_rank(call, name, 1, 1), arg_axis(call, "axis", x->shape.rank),
                      x->shape.rank);
}

static Value *scale_of(Builder *b, Call *call, const Value *x)
{
    Value *scale = parameter(b, call, x, "scale");
    if (!scale)
        fail(b->context, "it has no scale");
    return ir_cast(b, scale, DTYPE_F32);
}

/* In the integers' own type, where it can stand for padding. */
static Value *zero_as(Builder *b, Value *zero, DType dtype)
{
    return zero ? ir_cast(b, zero, dtype) : NULL;
}

static Levels levels_given(Call *call, DType dtype)
{
    if (!dtype_is_integer(dtype))
        fail(call->builder->context, "cannot quantize to %s", dtype_user_name(dtype));
    Levels all = levels_of(dtype);
    return (Levels){dtype, arg_float_or(call, "quant_min", all.low),
                    arg_float_or(call, "quant_max", all.high)};
}

static Value *in_steps(Builder *b, Value *x, Value *scale)
{
    return ir_mul(b, ir_cast(b, x, DTYPE_F32), reciprocal(b, scale));
}

static Value *decompose_quantize(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input");
    return round_to_levels(b, in_steps(b, x, scale_of(b, call, x)),
                           parameter(b, call, x, "zero_point"),
                           levels_given(call, arg_dtype_or(call, "dtype", DTYPE_I8)));
}

static Value *decompose_dequantize(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input");
    arg_ignore(call, "quant_min");
    arg_ignore(call, "quant_max");
    arg_ignore(call, "dtype");
    Value *zero = parameter(b, call, x, "zero_point");
    if (zero && !value_is(zero, OP_FILL) && call->row->variant != PER_CHANNEL)
        zero = zero_as(b, zero, x->dtype);
    Value *real = from_levels(b, x, scale_of(b, call, x), zero);
    return ir_cast(b, real,
                   arg_dtype_or(call, "out_dtype", arg_dtype_or(call, "output_dtype", DTYPE_F32)));
}

typedef struct {
    Value *scale, *zero;
} Choice;

/* The grid from the least value along `axes` to the greatest, widened to include zero. */
static Choice choose_asymmetric(Builder *b, Value *x, uint32_t axes, Levels levels, double least)
{
    Value *low = at_most(b, ir_reduce(b, ELEMENT_MIN, x, axes), 0);
    Value *high = at_least(b, ir_reduce(b, ELEMENT_MAX, x, axes), 0);
    Value *scale = at_least(b, over(b, ir_sub(b, high, low), levels.high - levels.low), least);
    Value *zero = subtract_from(b, levels.low, ir_round(b, ir_div(b, low, scale)));
    return (Choice){scale, at_most(b, at_least(b, zero, levels.low), levels.high)};
}

static Choice choose_symmetric(Builder *b, Value *x, uint32_t axes, Levels levels, double least,
                               bool never_clips)
{
    Value *scale =
        over(b, ir_reduce(b, ELEMENT_MAX, ir_abs(b, x), axes), (levels.high - levels.low) / 2);
    if (never_clips)
        scale = ir_max(b, over(b, at_most(b, ir_reduce(b, ELEMENT_MIN, x, axes), 0), levels.low),
                       over(b, at_least(b, ir_reduce(b, ELEMENT_MAX, x, axes), 0), levels.high));
    Value *middle = number_like(b, x, trunc((levels.high + levels.low + 1) / 2));
    return (Choice){at_least(b, scale, least), ir_broadcast(b, middle, scale->shape)};
}

static Argument decompose_choose(Builder *b, Call *call)
{
    Value *x = ir_cast(b, arg_tensor(call, "input"), DTYPE_F32);
    Levels levels = levels_given(call, arg_dtype_or(call, "dtype", DTYPE_I8));
    bool is_per_token = call->row->variant == PER_TOKEN && x->shape.rank;
    uint32_t axes = axes_between(is_per_token ? x->shape.rank - 1 : 0, x->shape.rank);
    Choice c = choose_asymmetric(b, x, axes, levels,
                                 arg_float_or(call, "eps", is_per_token ? FLT_EPSILON : 0));
    Shape shape = is_per_token ? c.scale->shape : shape_from_ints(b->context, 1, (int64_t[]){1});
    return RESULTS(b, ir_cast(b, ir_reshape(b, c.scale, shape), DTYPE_F64),
                   ir_cast(b, ir_reshape(b, c.zero, shape), DTYPE_I64));
}

/* The narrowest type that holds the levels, since training never names one. */
static Levels faked_levels(Call *call)
{
    static const DType types[] = {DTYPE_I8, DTYPE_U8, DTYPE_I16, DTYPE_U16};
    Levels levels = levels_given(call, DTYPE_I32);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (levels.low >= levels_of(types[i]).low && levels.high <= levels_of(types[i]).high)
            return (Levels){types[i], levels.low, levels.high};
    return levels;
}

/* A zero point that is a float tensor may lie between two integers. */
static Value *faked(Builder *b, Value *x, Value *scale, Value *zero, Levels levels)
{
    Value *steps = in_steps(b, x, scale), *integers;
    if (zero && dtype_is_float(zero->dtype) && !value_is(zero, OP_FILL)) {
        integers = round_to_levels(b, ir_add(b, steps, ir_cast(b, zero, DTYPE_F32)), NULL, levels);
    } else {
        zero = zero_as(b, zero, levels.dtype);
        integers = round_to_levels(b, steps, zero, levels);
    }
    return ir_cast(b, from_levels(b, integers, scale, zero), x->dtype);
}

static Value *decompose_fake(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *y =
        faked(b, x, scale_of(b, call, x), parameter(b, call, x, "zero_point"), faked_levels(call));
    Value *is_on = arg_tensor_or_null(call, "fake_quant_enabled");
    return is_on ? ir_select(b, above(b, ir_reshape(b, is_on, (Shape){0}), 0), y, x) : y;
}

/* The second result says where gradients pass. */
static Argument decompose_fake_with_mask(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self"), *zero = parameter(b, call, x, "zero_point");
    Levels levels = faked_levels(call);
    Value *steps = ir_round(b, in_steps(b, x, scale_of(b, call, x)));
    steps = zero ? ir_add(b, steps, ir_cast(b, zero, DTYPE_F32)) : steps;
    Value *is_clamped = ir_or(b, below(b, steps, levels.low), above(b, steps, levels.high));
    return RESULTS(b, decompose_fake(b, call), ir_not(b, is_clamped));
}

static Value *decompose_learnable(Builder *b, Call *call)
{
    arg_ignore(call, "grad_factor");
    Value *x = arg_tensor(call, "self"), *zero = parameter(b, call, x, "zero_point");
    Levels levels = faked_levels(call);
    if (zero)
        zero = round_to_levels(b, ir_cast(b, zero, DTYPE_F32), NULL, levels);
    return faked(b, x, scale_of(b, call, x), zero, levels);
}

static Value *decompose_observed(Builder *b, Call *call)
{
    static const char *const observers[] = {"running_min", "running_max", "averaging_const",
                                            "symmetric_quant"};
    for (size_t i = 0; i < COUNT_OF(observers); i++)
        arg_ignore(call, observers[i]);
    const char *problem = "this observer is still on, so each call would move its scale; apply "
                          "disable_observer to the model first";
    Value *observes = arg_tensor(call, "observer_on");
    const Array *at_first = value_array(observes);
    if (at_first && array_count(at_first) &&
        scalar_load(at_first->dtype, at_first->data, 0).integer)
        fail(b->context, "%s", problem);
    ir_check_all(b, equals(b, observes, 0), CHECK_ASSERTION, problem);
    Value *x = arg_tensor(call, "self"), *parts[2];
    bool is_per_row = arg_bool_or(call, "per_row_fake_quant", false);
    arg_ignore(call, "ch_axis");
    for (int i = 0; i < 2; i++) {
        Value *numbers = arg_of_rank(call, i ? "zero_point" : "scale", is_per_row, 1);
        parts[i] = is_per_row ? along_axis(b, numbers, arg_axis(call, "ch_axis", x->shape.rank),
                                           x->shape.rank)
                              : ir_reshape(b, numbers, (Shape){0});
    }
    Value *y = faked(b, x, ir_cast(b, parts[0], DTYPE_F32), parts[1], faked_levels(call));
    Value *is_on = ir_reshape(b, arg_tensor(call, "fake_quant_on"), (Shape){0});
    return ir_select(b, above(b, is_on, 0), y, x);
}

/* torchao cuts each axis into blocks, and has a scale for each block of the whole. */
typedef struct {
    Shape counts, lengths;
} Blocks;

static Blocks read_blocks(Builder *b, Call *call, const Value *x)
{
    Blocks blocks = {x->shape, arg_sizes(call, "block_size")};
    if (blocks.lengths.rank != x->shape.rank)
        fail(b->context, "`block_size` has %d sizes for %d axes", blocks.lengths.rank,
             x->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size whole = x->shape.dims[axis], length = blocks.lengths.dims[axis];
        blocks.counts.dims[axis] =
            length == whole ? ir_size(b, 1) : size_div(whole, size_max_int(length, 1));
        ir_require_equal(b, size_mul(blocks.counts.dims[axis], length), whole,
                         "the blocks of an axis and its length");
    }
    return blocks;
}

static Value *for_each_element(Builder *b, Value *numbers, const Blocks *blocks, const Value *x)
{
    if (!numbers || shape_is_empty(&numbers->shape))
        return NULL;
    Map map = map_identity(&x->shape);
    Shape shape = x->shape;
    for (int axis = 0; axis < map.rank; axis++) {
        bool is_whole = size_is(blocks->counts.dims[axis], 1);
        shape.dims[axis] = is_whole ? ir_size(b, 1) : shape.dims[axis];
        map.index[axis] =
            is_whole ? ir_size(b, 0)
                     : size_div(map.index[axis], size_max_int(blocks->lengths.dims[axis], 1));
    }
    return ir_map(b, ir_reshape(b, numbers, blocks->counts), shape, &map);
}

static Value *decompose_quantize_affine(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input"), *scale = ir_cast(b, arg_tensor(call, "scale"), DTYPE_F32);
    Blocks blocks = read_blocks(b, call, x);
    Value *gain = for_each_element(b, reciprocal(b, scale), &blocks, x);
    return round_to_levels(b, gain ? ir_mul(b, ir_cast(b, x, DTYPE_F32), gain) : x,
                           for_each_element(b, arg_tensor_or_null(call, "zero_point"), &blocks, x),
                           levels_given(call, arg_dtype_or(call, "output_dtype", DTYPE_I8)));
}

static Value *decompose_dequantize_affine(Builder *b, Call *call)
{
    arg_ignore(call, "input_dtype");
    arg_ignore(call, "quant_min");
    arg_ignore(call, "quant_max");
    Value *x = arg_tensor(call, "input"), *zero = arg_tensor_or_null(call, "zero_point");
    Blocks blocks = read_blocks(b, call, x);
    Value *scale =
        for_each_element(b, ir_cast(b, arg_tensor(call, "scale"), DTYPE_F32), &blocks, x);
    if (zero && dtype_is_integer(zero->dtype) && dtype_is_integer(x->dtype))
        zero = zero_as(b, zero, x->dtype);
    zero = for_each_element(b, zero ? ir_cast(b, zero, DTYPE_F32) : NULL, &blocks, x);
    return ir_cast(b, scale ? from_levels(b, x, scale, zero) : x,
                   arg_dtype_or(call, "output_dtype", DTYPE_F32));
}

static Argument decompose_choose_affine(Builder *b, Call *call)
{
    enum { SYMMETRIC, NEVER_CLIPS, ASYMMETRIC };
    static const char *const mappings[] = {"SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC",
                                           NULL};
    int mapping = arg_choice(call, "mapping_type", mappings);
    Value *given = arg_tensor(call, "input");
    Levels levels = levels_given(call, arg_dtype_or(call, "target_dtype", DTYPE_I8));
    Blocks blocks = read_blocks(b, call, given);
    Shape cut = {0}, squeezed = {0};
    uint32_t axes = 0;
    for (int axis = 0; axis < given->shape.rank; axis++) {
        Size count = blocks.counts.dims[axis], length = blocks.lengths.dims[axis];
        if (size_is(length, 1) || !size_is(count, 1)) {
            shape_append(&cut, count);
            shape_append(&squeezed, count);
        }
        if (!size_is(length, 1)) {
            shape_append(&cut, length);
            axes |= axis_bit(cut.rank - 1);
        }
    }
    Value *x = ir_reshape(b, ir_cast(b, given, DTYPE_F32), cut);
    double least = arg_float_or(call, "eps", given->dtype == DTYPE_F16 ? 0x1p-14 : FLT_MIN);
    Choice c = mapping == ASYMMETRIC
                   ? choose_asymmetric(b, x, axes, levels, least)
                   : choose_symmetric(b, x, axes, levels, least, mapping == NEVER_CLIPS);
    Shape shape = arg_bool_or(call, "keepdim", false) ? blocks.counts : squeezed;
    DType scale_dtype = arg_dtype_or(call, "scale_dtype", given->dtype);
    DType zero_dtype =
        arg_dtype_or(call, "zero_point_dtype", mapping == ASYMMETRIC ? DTYPE_I32 : given->dtype);
    return RESULTS(b, ir_cast(b, ir_reshape(b, c.scale, shape), scale_dtype),
                   ir_cast(b, ir_reshape(b, c.zero, shape), zero_dtype));
}

static Value *decompose_integer_product(Builder *b, Call *call)
{
    return matrix_product(b, ir_cast(b, arg_of_rank(call, "self", 2, 2), DTYPE_I32),
                          ir_cast(b, arg_of_rank(call, "mat2", 2, 2), DTYPE_I32));
}

#define PT2E(name, function, per) {"quantized_decomposed." name, function, .variant = (per)}
#define AFFINE(name, ...) {"torchao." name "_affine", __VA_ARGS__, .operands = OPERANDS_AS_GIVEN}

static const Operator rows[] = {
    PT2E("quantize_per_tensor", .tensor = decompose_quantize, PER_TENSOR),
    PT2E("quantize_per_channel", .tensor = decompose_quantize, PER_CHANNEL),
    PT2E("quantize_per_token", .tensor = decompose_quantize, PER_TOKEN),
    PT2E("dequantize_per_tensor", .tensor = decompose_dequantize, PER_TENSOR),
    PT2E("dequantize_per_channel", .tensor = decompose_dequantize, PER_CHANNEL),
    PT2E("dequantize_per_token", .tensor = decompose_dequantize, PER_TOKEN),
    PT2E("choose_qparams", .general = decompose_choose, PER_TENSOR),
    PT2E("choose_qparams_per_token_asymmetric", .general = decompose_choose, PER_TOKEN),
    {"aten.fake_quantize_per_tensor_affine", .tensor = decompose_fake},
    {"aten.fake_quantize_per_channel_affine", .tensor = decompose_fake, .variant = PER_CHANNEL},
    {"aten.fake_quantize_per_tensor_affine_cachemask", .general = decompose_fake_with_mask},
    {"aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
     .general = decompose_fake_with_mask},
    {"aten.fake_quantize_per_channel_affine_cachemask", .general = decompose_fake_with_mask,
     .variant = PER_CHANNEL},
    {"aten._fake_quantize_learnable_per_tensor_affine", .tensor = decompose_learnable},
    {"aten._fake_quantize_learnable_per_channel_affine", .tensor = decompose_learnable,
     .variant = PER_CHANNEL},
    {"aten.fused_moving_avg_obs_fake_quant", .tensor = decompose_observed},
    {"aten._int_mm", .tensor = decompose_integer_product},
    AFFINE("quantize", .tensor = decompose_quantize_affine),
    AFFINE("dequantize", .tensor = decompose_dequantize_affine),
    AFFINE("choose_qparams", .general = decompose_choose_affine),
};
OPERATOR_GROUP(quantized, rows);
