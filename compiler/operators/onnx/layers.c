/* ONNX's matrix products and normalisations. */
#include "operators/onnx/onnx.h"

static Value *matmul(Builder *b, Call *call)
{
    return matrix_product(b, onnx_input_of_rank(call, 0, 1, MAX_RANK),
                          onnx_input_of_rank(call, 1, 1, MAX_RANK));
}

static Value *gemm_operand(Builder *b, Call *call, int position, const char *flag)
{
    Value *x = onnx_input_of_rank(call, position, 2, 2);
    return arg_int_or(call, flag, 0) ? ir_move_axis(b, x, 0, 1) : x;
}

Value *onnx_gemm(Builder *b, Call *call)
{
    Value *y =
        matrix_product(b, gemm_operand(b, call, 0, "transA"), gemm_operand(b, call, 1, "transB"));
    Value *bias = onnx_input_or_null(call, 2);
    y = times_arg(call, y, "alpha");
    return arg_float_or(call, "beta", 1) != 0 && bias ? ir_add(b, y, times_arg(call, bias, "beta"))
                                                      : y;
}

static Value *determinant(Builder *b, Call *call)
{
    (void)b;
    return ATEN(call, "det", TENSOR("self", onnx_input(call, 0)));
}

static Value *einsum(Builder *b, Call *call)
{
    (void)b;
    return ATEN(call, "einsum", arg(call, "equation"),
                argument_named("tensors", arg(call, "inputs")));
}

static double epsilon(Call *call)
{
    arg_ignore(call, "stash_type"); /* float32 or wider is what we compute in anyway */
    return arg_float_or(call, "epsilon", 1e-5);
}

static Value *variance_over(Builder *b, Value *x, uint32_t axes)
{
    return mean_over(b, square(b, ir_sub(b, x, centre_over(b, x, axes))), axes);
}

static Value *blend(Builder *b, Value *old, Value *current, double momentum)
{
    return ir_add(b, times(b, old, momentum), times(b, current, 1 - momentum));
}

static Argument batch_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK);
    Value *mean = onnx_input(call, 3), *variance = onnx_input(call, 4);
    double momentum = arg_float_or(call, "momentum", 0.9);
    bool is_training = arg_int_or(call, "training_mode", 0);
    if (!arg_int_or(call, "spatial", 1) || (!is_training && onnx_output_count(call) > 1))
        fail(b->context, "this form, from before opset 14, is not supported");
    if (is_training) {
        uint32_t axes = axes_between(0, x->shape.rank) & ~axis_bit(1);
        mean = ir_drop_axes(b, centre_over(b, x, axes), axes);
        variance = ir_drop_axes(b, variance_over(b, x, axes), axes);
    }
    Value *y = ATEN(call, "batch_norm", TENSOR("input", x), TENSOR("weight", onnx_input(call, 1)),
                    TENSOR("bias", onnx_input(call, 2)), TENSOR("running_mean", mean),
                    TENSOR("running_var", variance), REAL("eps", epsilon(call)));
    return OUTPUTS(call, y, blend(b, onnx_input(call, 3), mean, momentum),
                   blend(b, onnx_input(call, 4), variance, momentum));
}

static Value *instance_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 3, MAX_RANK);
    int rank = x->shape.rank;
    return layer_norm_over(b, x, axes_between(2, rank), along_axis(b, onnx_input(call, 1), 1, rank),
                           along_axis(b, onnx_input(call, 2), 1, rank), epsilon(call));
}

static Value *group_normalization(Builder *b, Call *call)
{
    if (onnx_opset(call) < 21)
        fail(b->context, "ONNX withdrew this form of it; export with opset 21 or later");
    return ATEN(call, "group_norm", TENSOR("input", onnx_input(call, 0)), arg(call, "num_groups"),
                TENSOR("weight", onnx_input(call, 1)), TENSOR("bias", onnx_input(call, 2)),
                REAL("eps", epsilon(call)));
}

static Argument layer_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    uint32_t axes = axes_between(onnx_axis(call, x, -1), x->shape.rank);
    Value *y = layer_norm_over(b, x, axes, onnx_input(call, 1), onnx_input_or_null(call, 2),
                               epsilon(call));
    if (onnx_output_count(call) == 1)
        return argument_tensor(y);
    Value *deviation = ir_sqrt(b, plus(b, variance_over(b, x, axes), epsilon(call)));
    return OUTPUTS(call, y, ir_cast(b, centre_over(b, x, axes), DTYPE_F32),
                   ir_cast(b, reciprocal(b, deviation), DTYPE_F32));
}

Value *onnx_rms_norm(Builder *b, Value *x, uint32_t axes, double epsilon)
{
    Value *size = ir_sqrt(b, plus(b, mean_over(b, square(b, x), axes), epsilon));
    return ir_mul(b, x, reciprocal(b, size));
}

static Value *rms_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    uint32_t axes = axes_between(onnx_axis(call, x, -1), x->shape.rank);
    return ir_mul(b, onnx_rms_norm(b, x, axes, epsilon(call)), onnx_input(call, 1));
}

static Value *lp_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    Value *norm = norm_over(b, x, axis_bit(onnx_axis(call, x, -1)), arg_float_or(call, "p", 2));
    return number_if(b, equals(b, norm, 0), 0, ir_div(b, x, norm));
}

static Value *mean_variance_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    uint32_t axes = onnx_axis_mask(call, NO_INPUT, "axes", x->shape.rank);
    axes = axes ? axes : axes_between(0, x->shape.rank) & ~axis_bit(1);
    Value *deviation = plus(b, ir_sqrt(b, variance_over(b, x, axes)), 1e-9);
    return ir_div(b, ir_sub(b, x, centre_over(b, x, axes)), deviation);
}

static Value *local_response_normalization(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK);
    int rank = x->shape.rank;
    int64_t size;
    arg_ints_from(call, "size", 1, 0, 1, &size);
    Shape shape = x->shape;
    Map map = map_identity(&shape);
    shape_append(&shape, ir_size(b, size));
    Size offset = size_add_int(size_index(rank, ir_size(b, size)), -((size - 1) / 2));
    map.index[1] = size_add(map.index[1], offset);
    map_require(&map, size_within(map.index[1], shape.dims[1]));
    Value *near = ir_map_or(b, square(b, x), shape, &map, number_like(b, x, 0));
    Value *energy = ir_drop_axes(b, mean_over(b, near, axis_bit(rank)), axis_bit(rank));
    energy =
        plus(b, times(b, energy, arg_float_or(call, "alpha", 1e-4)), arg_float_or(call, "bias", 1));
    return ir_div(b, x, power_of(b, energy, arg_float_or(call, "beta", 0.75)));
}

static Argument dropout(Builder *b, Call *call)
{
    arg_ignore(call, "seed");
    arg_ignore(call, "ratio");
    Value *x = onnx_input(call, 0), *ratio = onnx_input_or_null(call, 1);
    Value *training = onnx_input_or_null(call, 2);
    if (!training || size_is(onnx_element(b, training), 0)) {
        DType dtype = onnx_opset(call) < 10 ? x->dtype : DTYPE_BOOL;
        return OUTPUTS(call, x, ir_fill(b, dtype, x->shape, scalar_from_int(dtype, 1)));
    }
    ratio = only_if(b, training, ratio ? ir_cast(b, ratio, x->dtype) : number_like(b, x, 0.5));
    Value *kept = ir_le(b, ratio, ir_random(b, x->dtype, x->shape));
    return OUTPUTS(call, only_if(b, kept, ir_div(b, x, subtract_from(b, 1, ratio))), kept);
}

static const Operator rows[] = {
    ONNX("MatMul", matmul),
    ONNX("Gemm", onnx_gemm),
    ONNX("Det", determinant),
    ONNX("Einsum", einsum),
    ONNX_MANY("BatchNormalization", batch_normalization),
    ONNX("InstanceNormalization", instance_normalization),
    ONNX("GroupNormalization", group_normalization),
    ONNX_MANY("LayerNormalization", layer_normalization),
    ONNX("RMSNormalization", rms_normalization),
    ONNX("SimplifiedLayerNormalization", rms_normalization), /* ONNX Runtime's name for it */
    ONNX("LpNormalization", lp_normalization),
    ONNX("MeanVarianceNormalization", mean_variance_normalization),
    ONNX("LRN", local_response_normalization),
    ONNX_MANY("Dropout", dropout),
};
OPERATOR_GROUP(onnx_layers, rows);
