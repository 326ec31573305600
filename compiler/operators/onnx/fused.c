/* The layers that ONNX Runtime's optimizer and its transformer tools fuse, taken apart again. */
#include "operators/onnx/onnx.h"

static Value *plus_input(Builder *b, Call *call, Value *x, int position)
{
    Value *addend = onnx_input_or_null(call, position);
    return addend ? ir_add(b, x, addend) : x;
}

Value *onnx_finish_convolution(Builder *b, Call *call, Value *y, Value *addend)
{
    const Array *given = onnx_list_array(call, "activation_params", DTYPE_F64);
    double parameters[2];
    for (int i = 0; i < 2; i++)
        parameters[i] = i < array_count(given) ? ((const double *)given->data)[i] : NAN;
    const char *name = arg_string_or(call, "activation", NULL);
    y = addend ? ir_add(b, y, addend) : y;
    return name ? onnx_activate(b, call, name, parameters, y) : y;
}

static Value *fused_convolution(Builder *b, Call *call)
{
    Value *y = onnx_convolve(b, call, onnx_input(call, 0), onnx_input(call, 1),
                             onnx_input_or_null(call, 2));
    return onnx_finish_convolution(b, call, y, onnx_input_or_null(call, 3));
}

static Value *channels_first(Builder *b, Call *call, int position)
{
    Value *x = onnx_input_of_rank(call, position, 3, MAX_RANK);
    return ir_move_axis(b, x, x->shape.rank - 1, 1);
}

static Value *channels_last_convolution(Builder *b, Call *call)
{
    Value *y = onnx_convolve(b, call, channels_first(b, call, 0), channels_first(b, call, 1),
                             onnx_input_or_null(call, 2));
    return ir_move_axis(b, y, 1, y->shape.rank - 1);
}

static Value *fused_gemm(Builder *b, Call *call)
{
    double second = arg_float_or(call, "activation_gamma", NAN);
    double parameters[] = {arg_float_or(call, "activation_alpha", NAN),
                           arg_float_or(call, "activation_beta", second)};
    const char *name = arg_string_or(call, "activation", NULL);
    return name ? onnx_activate(b, call, name, parameters, onnx_gemm(b, call)) : onnx_gemm(b, call);
}

static Value *matmul_operand(Builder *b, Call *call, int position, const char *swap,
                             const char *rotate)
{
    Value *x = onnx_input_of_rank(call, position, 1, MAX_RANK);
    int last = x->shape.rank - 1;
    if (arg_int_or(call, rotate, 0) && last)
        x = ir_move_axis(b, x, 0, last - 1);
    return arg_int_or(call, swap, 0) && last ? ir_move_axis(b, x, last, last - 1) : x;
}

static Value *fused_matmul(Builder *b, Call *call)
{
    Value *y = matrix_product(b, matmul_operand(b, call, 0, "transA", "transBatchA"),
                              matmul_operand(b, call, 1, "transB", "transBatchB"));
    return times_arg(call, y, "alpha");
}

static Value *exact_gelu(Builder *b, Call *call)
{
    return gelu(b, plus_input(b, call, onnx_input(call, 0), 1));
}

enum { AFTER_PRODUCT = 1 };

static Value *fast_gelu(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    if (call->row->variant == AFTER_PRODUCT)
        x = matrix_product(b, onnx_input_of_rank(call, 0, 1, MAX_RANK),
                           onnx_input_of_rank(call, 1, 2, 2));
    x = plus_input(b, call, x, 1 + call->row->variant);
    return ATEN(call, "gelu", TENSOR("self", x),
                argument_named("approximate", argument_string("tanh")));
}

static Value *quick_gelu(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    double slope = arg_float_or(call, "alpha", 1.702);
    return ir_mul(b, x, sigmoid(b, slope == 1 ? x : times(b, x, slope)));
}

static Value *split_gelu(Builder *b, Call *call)
{
    Value *x = plus_input(b, call, onnx_input_of_rank(call, 0, 1, MAX_RANK), 1);
    int last = x->shape.rank - 1;
    Size half = size_div_int(last_size(x), 2);
    ir_require_equal(b, size_mul_int(half, 2), last_size(x), "the two halves and the whole");
    Value *gate = gelu(b, ir_slice(b, x, last, half, half, 1));
    return ir_mul(b, ir_slice(b, x, last, ir_size(b, 0), half, 1), gate);
}

static Value *bias_add(Builder *b, Call *call)
{
    return plus_input(b, call, plus_input(b, call, onnx_input(call, 0), 1), 2);
}

enum { CENTRED, ROOT_MEAN_SQUARE };
static const double usual_epsilon = 1e-12;

static Argument skip_layer_norm(Builder *b, Call *call)
{
    bool is_centred = call->row->variant == CENTRED;
    Value *x = ir_add(b, onnx_input_of_rank(call, 0, 1, MAX_RANK), onnx_input(call, 1));
    x = plus_input(b, call, x, is_centred ? 4 : 3);
    uint32_t last = axis_bit(x->shape.rank - 1);
    double epsilon = arg_float_or(call, "epsilon", usual_epsilon);
    Value *gain = onnx_input(call, 2);
    Value *y = is_centred ? layer_norm_over(b, x, last, gain, onnx_input_or_null(call, 3), epsilon)
                          : ir_mul(b, onnx_rms_norm(b, x, last, epsilon), gain);
    Value *mean = centre_over(b, x, last);
    Value *variance = mean_over(b, square(b, is_centred ? ir_sub(b, x, mean) : x), last);
    return OUTPUTS(call, y, mean, reciprocal(b, ir_sqrt(b, plus(b, variance, epsilon))), x);
}

static Value *embedding(Builder *b, Call *call, int table, Value *ids)
{
    return onnx_select(b, onnx_input_of_rank(call, table, 2, 2), 0, ids);
}

static Argument embed_layer_norm(Builder *b, Call *call)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAIN, SHIFT, MASK, POSITION_IDS };
    arg_ignore(call, "mask_index_type");
    Value *ids = onnx_input_of_rank(call, IDS, 2, 2), *at = onnx_input_or_null(call, POSITION_IDS);
    Value *sum = ir_add(b, embedding(b, call, WORDS, ids),
                        embedding(b, call, POSITIONS, at ? at : positions(b, ids, 1)));
    if (onnx_input_or_null(call, SEGMENT_IDS))
        sum = ir_add(b, sum, embedding(b, call, SEGMENTS, onnx_input(call, SEGMENT_IDS)));
    Value *y = layer_norm_over(b, sum, axis_bit(2), onnx_input(call, GAIN), onnx_input(call, SHIFT),
                               arg_float_or(call, "epsilon", usual_epsilon));
    Value *mask = onnx_input_or_null(call, MASK);
    mask = ir_broadcast(b, mask ? mask : number_like(b, ids, 0), ids->shape);
    Value *lengths = sum_over(b, ir_cast(b, equals(b, mask, 1), DTYPE_I32), axis_bit(1));
    return OUTPUTS(call, y, ir_drop_axes(b, lengths, axis_bit(1)), sum);
}

/* SkipGroupNorm adds two more inputs first, of which the skip may lack the axes of the image. */
static Argument group_norm(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 4, 4);
    int channels = arg_int_or(call, "channels_last", 1) ? 3 : 1;
    Value *sum = ir_move_axis(b, x, channels, 3), *skip = onnx_input_or_null(call, 3);
    if (skip && skip->shape.rank == 2)
        sum = ir_add(b, sum, ir_unsqueeze(b, ir_unsqueeze(b, skip, 1), 1));
    else if (skip)
        sum = ir_add(b, sum, ir_move_axis(b, onnx_input_of_rank(call, 3, 4, 4), channels, 3));
    sum = plus_input(b, call, sum, 4);
    Value *y = ATEN(call, "group_norm", TENSOR("input", ir_move_axis(b, sum, 3, 1)),
                    INTEGER(b, "num_groups", onnx_positive(call, "groups")),
                    TENSOR("weight", onnx_input(call, 1)), TENSOR("bias", onnx_input(call, 2)),
                    REAL("eps", arg_float_or(call, "epsilon", 1e-5)));
    y = arg_int_or(call, "activation", 0) ? ir_mul(b, y, sigmoid(b, y)) : y;
    return OUTPUTS(call, ir_move_axis(b, y, 1, channels), ir_move_axis(b, sum, 3, channels));
}

static const Operator rows[] = {
    MICROSOFT("FusedConv", fused_convolution),
    MICROSOFT("NhwcConv", channels_last_convolution),
    MICROSOFT("FusedGemm", fused_gemm),
    MICROSOFT("FusedMatMul", fused_matmul),
    MICROSOFT("TransposeMatMul", fused_matmul),
    MICROSOFT("Gelu", exact_gelu),
    MICROSOFT("BiasGelu", exact_gelu),
    MICROSOFT("FastGelu", fast_gelu),
    MICROSOFT("GemmFastGelu", fast_gelu, .variant = AFTER_PRODUCT),
    MICROSOFT("QuickGelu", quick_gelu),
    MICROSOFT("BiasSplitGelu", split_gelu),
    MICROSOFT("BiasAdd", bias_add),
    MICROSOFT_MANY("SkipLayerNormalization", skip_layer_norm, .variant = CENTRED),
    MICROSOFT_MANY("SkipSimplifiedLayerNormalization", skip_layer_norm,
                   .variant = ROOT_MEAN_SQUARE),
    MICROSOFT_MANY("EmbedLayerNormalization", embed_layer_norm),
    MICROSOFT_MANY("GroupNorm", group_norm),
    MICROSOFT_MANY("SkipGroupNorm", group_norm),
};
OPERATOR_GROUP(onnx_fused, rows);
