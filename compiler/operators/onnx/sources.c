/* ONNX's operators that make a tensor from attributes, sizes or random numbers. */
#include "operators/onnx/onnx.h"

static Value *constant(Builder *b, Call *call)
{
    static const char *const names[] = {"value_int", "value_float", "value_ints", "value_floats"};
    arg_ignore(call, "inputs");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!arg_given(call, names[i]))
            continue;
        Value *list = onnx_list(call, names[i], i % 2 ? DTYPE_F32 : DTYPE_I64);
        if (i >= 2 || !size_is(last_size(list), 1))
            return list;
        Array scalar = *value_array(list);
        scalar.rank = 0;
        return ir_array(b, scalar);
    }
    return arg_tensor(call, "value");
}

static Value *constant_of_shape(Builder *b, Call *call)
{
    Shape shape = onnx_shape(call, 0, "shape");
    if (!arg_given(call, "value"))
        return ir_fill(b, DTYPE_F32, shape, (Scalar){.real = 0});
    return ir_broadcast(b, ir_reshape(b, arg_tensor(call, "value"), (Shape){0}), shape);
}

static int clamped_axis(int64_t axis, int rank)
{
    return (int)min_int(max_int(axis < 0 ? axis + rank : axis, 0), rank);
}

static Value *shape_of_input(Builder *b, Call *call)
{
    const Shape *shape = &onnx_input(call, 0)->shape;
    int start = clamped_axis(arg_int_or(call, "start", 0), shape->rank);
    int end = clamped_axis(arg_int_or(call, "end", shape->rank), shape->rank);
    Size count = ir_size(b, max_int(end - start, 0));
    Size formula = ir_size(b, 0);
    for (int axis = start; axis < end; axis++) {
        Size is_here = size_equal(size_index(0, count), ir_size(b, axis - start));
        formula = size_add(formula, size_mul(is_here, shape->dims[axis]));
    }
    return ir_iota(b, shape_of(1, &count), formula);
}

static Value *element_count(Builder *b, Call *call)
{
    return ir_from_size(b, shape_count(b->context, &onnx_input(call, 0)->shape));
}

static Value *range(Builder *b, Call *call)
{
    arg_ignore(call, "stash_type");
    Value *start = ir_reshape(b, onnx_input(call, 0), (Shape){0});
    Value *limit = onnx_input(call, 1), *step = ir_reshape(b, onnx_input(call, 2), (Shape){0});
    if (dtype_is_float(start->dtype)) {
        Value *steps = ir_unary(b, ELEMENT_CEIL, ir_div(b, ir_sub(b, limit, start), step));
        Size count = size_max_int(onnx_element(b, ir_cast(b, steps, DTYPE_I64)), 0);
        return ir_add(b, start, ir_mul(b, ir_cast(b, count_up(b, count), start->dtype), step));
    }
    Size first = onnx_element(b, start), stride = onnx_element(b, step);
    ir_check(b, size_not(size_equal(stride, ir_size(b, 0))), CHECK_ASSERTION, "`delta` is zero");
    Size falling = size_div(size_sub(first, onnx_element(b, limit)), stride);
    Size count = size_max_int(size_mul_int(falling, -1), 0);
    Size formula = size_add(first, size_mul(size_index(0, count), stride));
    return ir_cast(b, ir_iota(b, shape_of(1, &count), formula), start->dtype);
}

static Value *eye_like(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, 2);
    Value *diagonal = ir_sub(b, positions(b, x, 1), positions(b, x, 0));
    Value *is_one = ir_eq(b, diagonal, ir_integer(b, DTYPE_I64, arg_int_or(call, "k", 0)));
    return onnx_round_to(b, is_one, onnx_dtype_or(call, "dtype", x->dtype));
}

/* a[0] - a[1] cos(t) + a[2] cos(2t), with the row's coefficients. */
static Value *window(Builder *b, Call *call)
{
    const double *a = call->row->data;
    Size length = size_max_int(onnx_element(b, onnx_input(call, 0)), 0);
    Size period = size_add_int(length, arg_int_or(call, "periodic", 1) ? 0 : -1);
    Value *turns =
        ir_div(b, ir_cast(b, count_up(b, length), DTYPE_F64), size_as(b, period, DTYPE_F64));
    Value *y = subtract_from(b, a[0], times(b, ir_cos(b, times(b, turns, 2 * M_PI)), a[1]));
    y = ir_add(b, y, times(b, ir_cos(b, times(b, turns, 4 * M_PI)), a[2]));
    return onnx_round_to(b, y, onnx_dtype_or(call, "output_datatype", DTYPE_F32));
}

/* Triangles between whole bins, which are evenly spaced in mels. */
static Value *mel_weights(Builder *b, Call *call)
{
    Value *given[5];
    for (int i = 0; i < 5; i++)
        given[i] = ir_cast(b, ir_reshape(b, onnx_input(call, i), (Shape){0}), DTYPE_F64);
    Size bands = size_max_int(onnx_scalar_or(call, 0, 0), 0);
    Size bins = size_add_int(size_div_int(size_max_int(onnx_scalar_or(call, 1, 0), 0), 2), 1);
    Value *low = ir_log1p(b, over(b, given[3], 700)), *high = ir_log1p(b, over(b, given[4], 700));
    Value *step = ir_div(b, ir_sub(b, high, low), plus(b, given[0], 2)), *edges[3];
    for (int i = 0; i < 3; i++) {
        Value *mel = ir_mul(b, plus(b, ir_cast(b, count_up(b, bands), DTYPE_F64), i), step);
        Value *hertz = times(b, ir_expm1(b, ir_add(b, mel, low)), 700);
        edges[i] = ir_floor(b, ir_div(b, ir_mul(b, hertz, plus(b, given[1], 1)), given[2]));
    }
    Value *bin = along_axis(b, ir_cast(b, count_up(b, bins), DTYPE_F64), 0, 2);
    Value *foot = ir_select(b, ir_lt(b, bin, edges[1]), edges[0], edges[2]);
    Value *slope = ir_div(b, ir_abs(b, ir_sub(b, bin, foot)), ir_abs(b, ir_sub(b, edges[1], foot)));
    Value *is_inside = ir_and(b, ir_lt(b, edges[0], bin), ir_lt(b, bin, edges[2]));
    Value *y = number_if(b, ir_eq(b, bin, edges[1]), 1, only_if(b, is_inside, slope));
    return onnx_round_to(b, y, onnx_dtype_or(call, "output_datatype", DTYPE_F32));
}

/* The numbers come from the context's seed, whatever seed the node names. */
static Value *uniform_numbers(Builder *b, Call *call)
{
    arg_ignore(call, "seed");
    Value *like = onnx_input_or_null(call, 0);
    DType dtype = onnx_widened(onnx_dtype_or(call, "dtype", like ? like->dtype : DTYPE_F32));
    if (!dtype_is_float(dtype))
        fail(b->context, "random numbers must be floats, not %s", dtype_user_name(dtype));
    return ir_random(b, dtype, like ? like->shape : onnx_shape(call, NO_INPUT, "shape"));
}

static Value *random_uniform(Builder *b, Call *call)
{
    double low = arg_float_or(call, "low", 0), high = arg_float_or(call, "high", 1);
    return plus(b, times(b, uniform_numbers(b, call), high - low), low);
}

static Value *random_normal(Builder *b, Call *call)
{
    Value *like = uniform_numbers(b, call);
    Value *normal = ATEN(call, "randn_like", TENSOR("self", like));
    return plus_arg(call, times_arg(call, normal, "scale"), "mean");
}

static const double hann[] = {0.5, 0.5, 0}, hamming[] = {25.0 / 46, 21.0 / 46, 0},
                    blackman[] = {0.42, 0.5, 0.08};

static const Operator rows[] = {
    ONNX("Constant", constant),
    ONNX("ConstantOfShape", constant_of_shape),
    ONNX("Shape", shape_of_input),
    ONNX("Size", element_count),
    ONNX("Range", range),
    ONNX("EyeLike", eye_like),
    ONNX("HannWindow", window, .data = hann),
    ONNX("HammingWindow", window, .data = hamming),
    ONNX("BlackmanWindow", window, .data = blackman),
    ONNX("MelWeightMatrix", mel_weights),
    ONNX("RandomUniform", random_uniform),
    ONNX("RandomUniformLike", random_uniform),
    ONNX("RandomNormal", random_normal),
    ONNX("RandomNormalLike", random_normal),
};
OPERATOR_GROUP(onnx_sources, rows);
