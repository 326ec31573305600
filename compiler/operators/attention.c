/* Attention, and the fused layers that nn.MultiheadAttention and nn.TransformerEncoderLayer call
 * at inference. All become the same products and softmax that hand-written attention does. */
#include "operators/vocabulary.h"

Value *share_heads(Builder *b, Value *x, const Value *query)
{
    int axis = x->shape.rank - 3;
    if (axis < 0 || query->shape.rank < 3)
        return x;
    Shape shape = x->shape;
    shape.dims[axis] = query->shape.dims[query->shape.rank - 3];
    Size sharers = size_div(shape.dims[axis], size_max_int(x->shape.dims[axis], 1));
    ir_require_equal(b, size_mul(sharers, x->shape.dims[axis]), shape.dims[axis],
                     "the query's heads and a multiple of the key's and value's");
    Map map = map_identity(&shape);
    map.index[axis] = size_div(map.index[axis], sharers);
    return ir_map(b, x, shape, &map);
}

static Value *scaled_scores(Builder *b, Call *call, Value *query, Value *key)
{
    Value *scores = product_with_transpose(b, query, key);
    if (arg_given(call, "scale"))
        return times_arg(call, scores, "scale");
    Value *width = size_as(b, size_max_int(last_size(query), 1), scores->dtype);
    return ir_mul(b, scores, reciprocal(b, ir_sqrt(b, width)));
}

static Value *apply_masks(Builder *b, Call *call, Value *scores)
{
    Value *mask = arg_tensor_or_null(call, "attn_mask");
    if (mask && mask->dtype == DTYPE_BOOL)
        mask = number_if(b, mask, 0, number_like(b, scores, -INFINITY));
    if (mask)
        scores = ir_add(b, scores, ir_cast(b, mask, scores->dtype));
    if (!arg_bool_or(call, "is_causal", false))
        return scores;
    Shape plane = shape_of(2, &scores->shape.dims[scores->shape.rank - 2]);
    Size is_future = size_less(size_index(0, plane.dims[0]), size_index(1, plane.dims[1]));
    return number_if(b, ir_cast(b, ir_iota(b, plane, is_future), DTYPE_BOOL), -INFINITY, scores);
}

enum { RESULT_ALONE, WITH_LOG_SUM, WITH_WEIGHTS };

static Argument decompose_attention(Builder *b, Call *call)
{
    Value *query = arg_of_rank(call, "query", 2, MAX_RANK);
    Value *key = arg_of_rank(call, "key", 2, MAX_RANK);
    Value *value = arg_of_rank(call, "value", 2, MAX_RANK);
    if (arg_bool_or(call, "enable_gqa", call->row->variant == WITH_LOG_SUM)) {
        key = share_heads(b, key, query);
        value = share_heads(b, value, query);
    }
    Value *scores = apply_masks(b, call, scaled_scores(b, call, query, key));
    uint32_t keys = axis_bit(scores->shape.rank - 1);
    Value *weights =
        drop_out(call, softmax_over(b, scores, keys, true), arg_float_or(call, "dropout_p", 0));
    Value *y = matrix_product(b, weights, value);
    if (call->row->variant == WITH_WEIGHTS)
        return RESULTS(b, y, weights);
    if (call->row->variant == RESULT_ALONE)
        return argument_tensor(y);
    Value *log_sum = ir_drop_axes(b, log_sum_exp_over(b, scores, keys), keys);
    return RESULTS(b, y, number_if(b, equals(b, log_sum, -INFINITY), 0, log_sum));
}

/* Projects [batch, tokens, width] by one third of the packed weights, to [batch, heads, ...]. */
static Value *project_heads(Builder *b, Call *call, Value *x, int third, int64_t heads)
{
    Size width = arg_size(call, "embed_dim");
    Value *packed[] = {arg_of_rank(call, "qkv_weight", 2, 2), arg_of_rank(call, "qkv_bias", 1, 1)};
    for (int i = 0; i < 2; i++) {
        ir_require_equal(b, packed[i]->shape.dims[0], size_mul_int(width, 3),
                         "the packed projections and three times `embed_dim`");
        packed[i] = ir_slice(b, packed[i], 0, size_mul_int(width, third), width, 1);
    }
    const Size *dims = x->shape.dims;
    Shape split = {4, {dims[0], dims[1], ir_size(b, heads), size_div_int(width, heads)}};
    return ir_move_axis(b, ir_reshape(b, linear_layer(b, x, packed[0], packed[1]), split), 2, 1);
}

static Value *named_linear(Builder *b, Call *call, Value *x, const char *weight, const char *bias)
{
    return linear_layer(b, x, arg_of_rank(call, weight, 2, 2), arg_tensor(call, bias));
}

/* Here any element of the mask that is not zero hides its key, whatever its type. */
static Value *multi_head(Builder *b, Call *call, Value *const *inputs, const char *heads_name,
                         Value **weights)
{
    enum { KEY_PADDING_MASK = 1 };
    int64_t heads;
    arg_ints_from(call, heads_name, 1, 0, 1, &heads);
    Value *projected[3];
    for (int i = 0; i < 3; i++)
        projected[i] = project_heads(b, call, inputs[i], i, heads);
    Value *scores = scaled_scores(b, call, projected[0], projected[1]);
    Value *mask = arg_tensor_or_null(call, "mask");
    if (arg_int_or(call, "mask_type", 0) == KEY_PADDING_MASK && mask && mask->shape.rank == 2)
        mask = ir_unsqueeze(b, ir_unsqueeze(b, mask, 1), 1);
    if (mask)
        scores = number_if(b, ir_cast(b, mask, DTYPE_BOOL), -INFINITY, scores);
    *weights = softmax_over(b, scores, axis_bit(3), false);
    Value *mixed = ir_move_axis(b, matrix_product(b, *weights, projected[2]), 1, 2);
    return named_linear(b, call, ir_reshape(b, mixed, inputs[0]->shape), "proj_weight",
                        "proj_bias");
}

static Argument decompose_multi_head(Builder *b, Call *call)
{
    Value *inputs[] = {arg_of_rank(call, "query", 3, 3), arg_of_rank(call, "key", 3, 3),
                       arg_of_rank(call, "value", 3, 3)};
    Value *weights;
    Value *y = multi_head(b, call, inputs, "num_head", &weights);
    if (arg_bool_or(call, "average_attn_weights", true))
        weights = ir_drop_axes(b, mean_over(b, weights, axis_bit(1)), axis_bit(1));
    return RESULTS(b, y, arg_bool_or(call, "need_weights", true) ? weights : NULL);
}

static Value *encoder_norm(Builder *b, Call *call, Value *x, int number)
{
    Value *weight = arg_tensor(call, number == 1 ? "norm_weight_1" : "norm_weight_2");
    Value *bias = arg_tensor(call, number == 1 ? "norm_bias_1" : "norm_bias_2");
    return layer_norm_over(b, x, axis_bit(2), weight, bias, arg_float_or(call, "eps", 1e-5));
}

static Value *decompose_encoder_layer(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "src", 3, 3);
    bool norm_first = arg_bool_or(call, "norm_first", false);

    Value *h = norm_first ? encoder_norm(b, call, x, 1) : x;
    Value *weights;
    x = ir_add(b, multi_head(b, call, (Value *[]){h, h, h}, "num_heads", &weights), x);
    x = norm_first ? x : encoder_norm(b, call, x, 1);

    h = norm_first ? encoder_norm(b, call, x, 2) : x;
    h = named_linear(b, call, h, "ffn_weight_1", "ffn_bias_1");
    h = arg_bool_or(call, "use_gelu", false) ? gelu(b, h) : at_least(b, h, 0);
    x = ir_add(b, named_linear(b, call, h, "ffn_weight_2", "ffn_bias_2"), x);
    return norm_first ? x : encoder_norm(b, call, x, 2);
}

static const Operator rows[] = {
    {"aten.scaled_dot_product_attention", .general = decompose_attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu", .general = decompose_attention,
     .variant = WITH_LOG_SUM},
    {"aten._scaled_dot_product_attention_math", .general = decompose_attention,
     .variant = WITH_WEIGHTS},
    {"aten._native_multi_head_attention", .general = decompose_multi_head},
    {"aten._transformer_encoder_layer_fwd", .tensor = decompose_encoder_layer},
};
OPERATOR_GROUP(attention, rows);
