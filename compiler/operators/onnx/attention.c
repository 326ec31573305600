/* ONNX's attention and rotary position embedding, as the primitives that written-out ones give. */
#include "operators/onnx/onnx.h"

/* [batch, heads, tokens, width], from that or from [batch, tokens, heads * width]. */
static Value *by_heads(Builder *b, Call *call, int position, const char *heads_name)
{
    Value *x = onnx_input_of_rank(call, position, 3, 4);
    arg_ignore(call, heads_name);
    if (x->shape.rank == 4)
        return x;
    int64_t heads;
    arg_ints_from(call, heads_name, 1, 0, 1, &heads);
    const Size *dims = x->shape.dims;
    Shape split = {4, {dims[0], dims[1], ir_size(b, heads), size_div_int(dims[2], heads)}};
    return ir_move_axis(b, ir_reshape(b, x, split), 2, 1);
}

static Value *shaped_like_input(Builder *b, Call *call, Value *y)
{
    return onnx_input(call, 0)->shape.rank == 4
               ? y
               : onnx_merge_axes(b, ir_move_axis(b, y, 1, 2), 2, 4);
}

static Value *after_past(Builder *b, Call *call, int position, int past_position)
{
    Value *x = by_heads(b, call, position, "kv_num_heads");
    Value *past = onnx_input_or_null(call, past_position);
    return past ? ir_concat(b, 2, (Value *[]){past, x}, 2) : x;
}

/* A mask may be shorter than the keys, and hides the rest. */
static Value *add_mask(Builder *b, Value *scores, Value *mask)
{
    Value *hidden = number_like(b, scores, -INFINITY);
    mask = mask->shape.rank ? mask : ir_broadcast(b, mask, scores->shape);
    mask =
        mask->dtype == DTYPE_BOOL ? number_if(b, mask, 0, hidden) : ir_cast(b, mask, scores->dtype);
    Shape shape = mask->shape;
    shape.dims[shape.rank - 1] = last_size(scores);
    Map map = map_identity(&shape);
    map_require(&map, size_less(map.index[shape.rank - 1], last_size(mask)));
    return ir_add(b, scores, ir_map_or(b, mask, shape, &map, hidden));
}

static Value *apply_masks(Builder *b, Call *call, Value *scores)
{
    Value *mask = onnx_input_or_null(call, 3), *past = onnx_input_or_null(call, 4);
    Value *lengths = onnx_input_or_null(call, 6), *key = positions(b, scores, 3);
    if (mask)
        scores = add_mask(b, scores, mask);
    if (arg_int_or(call, "is_causal", 0)) {
        Value *query = positions(b, scores, 2);
        query = past ? ir_add(b, query, ir_from_size(b, past->shape.dims[2])) : query;
        scores = number_if(b, ir_lt(b, query, key), -INFINITY, scores);
    }
    return lengths ? number_if(b, ir_le(b, along_axis(b, lengths, 0, 4), key), -INFINITY, scores)
                   : scores;
}

static Argument attention(Builder *b, Call *call)
{
    enum { RAW, CAPPED, MASKED, WEIGHTS, STAGE_COUNT };
    arg_ignore(call, "softmax_precision");
    Value *query = by_heads(b, call, 0, "q_num_heads");
    Value *key = after_past(b, call, 1, 4), *value = after_past(b, call, 2, 5),
          *stages[STAGE_COUNT];
    Value *scale = reciprocal(b, ir_sqrt(b, size_as(b, last_size(query), query->dtype)));
    scale = arg_given(call, "scale") ? arg_as_or(call, "scale", query->dtype, 1) : scale;
    stages[RAW] = ir_mul(b, product_with_transpose(b, query, share_heads(b, key, query)), scale);
    double cap = arg_float_or(call, "softcap", 0);
    stages[CAPPED] = cap > 0 ? times(b, ir_tanh(b, over(b, stages[RAW], cap)), cap) : stages[RAW];
    stages[MASKED] = apply_masks(b, call, stages[CAPPED]);
    stages[WEIGHTS] = softmax_over(b, stages[MASKED], axis_bit(3), false);
    Value *y = matrix_product(b, stages[WEIGHTS], share_heads(b, value, query));
    int shown = wrap_axis(b, arg_int_or(call, "qk_matmul_output_mode", RAW), STAGE_COUNT);
    return OUTPUTS(call, shaped_like_input(b, call, y), key, value, stages[shown]);
}

static Value *rotation_table(Builder *b, Call *call, int position, Size half)
{
    Value *ids = onnx_input_or_null(call, 3);
    int rank = ids ? 2 : 3;
    Value *table = onnx_input_of_rank(call, position, rank, rank);
    ir_require_equal(b, last_size(table), half, "the cache's width and half the rotated width");
    if (ids)
        table = onnx_select(b, table, 0, onnx_input_of_rank(call, 3, 2, 2));
    return ir_unsqueeze(b, table, 1);
}

static Value *rotary_embedding(Builder *b, Call *call)
{
    Value *x = by_heads(b, call, 0, "num_heads");
    Size zero = ir_size(b, 0), width = arg_size_or(call, "rotary_embedding_dim", zero);
    Size half = size_div_int(width == zero ? last_size(x) : width, 2),
         rotated = size_mul_int(half, 2);
    ir_check(b, size_within(rotated, size_add_int(last_size(x), 1)), CHECK_SIZE_MISMATCH,
             "`rotary_embedding_dim` exceeds the width of a head");
    Value *cosine = rotation_table(b, call, 1, half), *sine = rotation_table(b, call, 2, half);
    bool alternates = arg_int_or(call, "interleaved", 0);
    Value *real = ir_slice(b, x, 3, zero, half, 1 + alternates);
    Value *imaginary = ir_slice(b, x, 3, alternates ? ir_size(b, 1) : half, half, 1 + alternates);
    Value *parts[] = {ir_sub(b, ir_mul(b, cosine, real), ir_mul(b, sine, imaginary)),
                      ir_add(b, ir_mul(b, sine, real), ir_mul(b, cosine, imaginary))};
    for (int i = 0; i < 2; i++)
        parts[i] = ir_unsqueeze(b, parts[i], 3 + alternates);
    parts[0] = onnx_merge_axes(b, ir_concat(b, 2, parts, 3 + alternates), 3, 5);
    parts[1] = ir_slice(b, x, 3, rotated, size_sub(last_size(x), rotated), 1);
    return shaped_like_input(b, call, ir_concat(b, rotated == last_size(x) ? 1 : 2, parts, 3));
}

static const Operator rows[] = {
    ONNX_MANY("Attention", attention),
    ONNX("RotaryEmbedding", rotary_embedding),
};
OPERATOR_GROUP(onnx_attention, rows);
