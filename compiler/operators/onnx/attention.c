/* ONNX's attention and rotary position embedding, as the primitives that written-out ones give. */
#include "operators/onnx/heads.h"

Value *split_heads(Builder *b, Value *x, int64_t heads)
{
    const Size *dims = x->shape.dims;
    Shape split = {4,
                   {dims[0], dims[1], ir_size(b, heads), size_div_int(dims[2], max_int(heads, 1))}};
    return ir_move_axis(b, ir_reshape(b, x, split), 2, 1);
}

Value *merge_heads(Builder *b, Value *x)
{
    return onnx_merge_axes(b, ir_move_axis(b, x, 1, 2), 2, 4);
}

Value *scale_scores(Builder *b, Call *call, Value *scores, Size width)
{
    if (arg_float_or(call, "scale", 0) != 0)
        return times_arg(call, scores, "scale");
    return ir_mul(b, scores, reciprocal(b, ir_sqrt(b, size_as(b, width, scores->dtype))));
}

Value *cap_scores(Builder *b, Call *call, Value *scores)
{
    double cap = arg_float_or(call, "softcap", 0);
    return cap > 0 ? times(b, ir_tanh(b, over(b, scores, cap)), cap) : scores;
}

/* [batch, heads, tokens, width], from that or from [batch, tokens, heads * width]. */
static Value *by_heads(Builder *b, Call *call, int position, const char *heads_name)
{
    Value *x = onnx_input_of_rank(call, position, 3, 4);
    arg_ignore(call, heads_name);
    return x->shape.rank == 4 ? x : split_heads(b, x, onnx_positive(call, heads_name));
}

static Value *shaped_like_input(Builder *b, Call *call, Value *y)
{
    return onnx_input(call, 0)->shape.rank == 4 ? y : merge_heads(b, y);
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
    stages[RAW] = scale_scores(
        b, call, product_with_transpose(b, query, share_heads(b, key, query)), last_size(query));
    stages[CAPPED] = cap_scores(b, call, stages[RAW]);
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
    return table;
}

Value *rotate_heads(Builder *b, Value *x, Value *cosine, Value *sine, bool alternates)
{
    Size zero = ir_size(b, 0), half = last_size(cosine), rotated = size_mul_int(half, 2);
    ir_check(b, size_within(rotated, size_add_int(last_size(x), 1)), CHECK_SIZE_MISMATCH,
             "the rotated width exceeds that of a head");
    cosine = ir_unsqueeze(b, cosine, 1);
    sine = ir_unsqueeze(b, sine, 1);
    Value *real = ir_slice(b, x, 3, zero, half, 1 + alternates);
    Value *imaginary = ir_slice(b, x, 3, alternates ? ir_size(b, 1) : half, half, 1 + alternates);
    Value *parts[] = {ir_sub(b, ir_mul(b, cosine, real), ir_mul(b, sine, imaginary)),
                      ir_add(b, ir_mul(b, sine, real), ir_mul(b, cosine, imaginary))};
    for (int i = 0; i < 2; i++)
        parts[i] = ir_unsqueeze(b, parts[i], 3 + alternates);
    parts[0] = onnx_merge_axes(b, ir_concat(b, 2, parts, 3 + alternates), 3, 5);
    parts[1] = ir_slice(b, x, 3, rotated, size_sub(last_size(x), rotated), 1);
    return ir_concat(b, rotated == last_size(x) ? 1 : 2, parts, 3);
}

static Value *rotary_embedding(Builder *b, Call *call)
{
    Value *x = by_heads(b, call, 0, "num_heads");
    Size zero = ir_size(b, 0), width = arg_size_or(call, "rotary_embedding_dim", zero);
    Size half = size_div_int(width == zero ? last_size(x) : width, 2);
    Value *cosine = rotation_table(b, call, 1, half), *sine = rotation_table(b, call, 2, half);
    Value *y = rotate_heads(b, x, cosine, sine, arg_int_or(call, "interleaved", 0));
    return shaped_like_input(b, call, y);
}

/* One token of each head, as [batch, heads, 1, width]. */
static Value *token_at(Builder *b, Value *x, int64_t heads, Size time)
{
    return ir_slice(b, split_heads(b, x, heads), 2, time, ir_size(b, 1), 1);
}

/* Each head keeps a matrix from keys to values, which may decay, and may first give up what it
 * already holds for the new key. */
static Argument linear_attention(Builder *b, Call *call)
{
    enum { QUERY, KEY, VALUE, STATE, DECAY, RATE };
    enum { GATED = 1, DELTA = 2 };
    static const char *const rules[] = {"gated_delta", "delta", "gated", "linear", NULL};
    int rule = (GATED | DELTA) - arg_choice(call, "update_rule", rules);
    int64_t heads = onnx_positive(call, "kv_num_heads");
    arg_ignore(call, "chunk_size");
    Value *inputs[RATE + 1] = {0};
    for (int i = QUERY; i <= RATE; i++) {
        if (i == STATE || (i == DECAY && !(rule & GATED)) || (i == RATE && !(rule & DELTA)))
            continue;
        inputs[i] = onnx_input_of_rank(call, i, 3, 3);
        ir_require_equal(b, inputs[i]->shape.dims[1], inputs[QUERY]->shape.dims[1], "the lengths");
    }
    const Size *dims = inputs[KEY]->shape.dims;
    Shape shape = {4,
                   {dims[0], ir_size(b, heads), size_div_int(dims[2], heads),
                    size_div_int(last_size(inputs[VALUE]), heads)}};
    Value *state = onnx_input_or_null(call, STATE), *yes = ir_integer(b, DTYPE_BOOL, 1);
    state = ir_broadcast(b, state ? state : number_like(b, inputs[KEY], 0), shape);

    Node *loop = ir_loop_begin(b, dims[1], yes, 1, &state);
    Region *body = loop->regions[0];
    Builder inner = builder_at_end(b->program, body), *in = &inner;
    Size time = loop->symbols[0];
    Value *query = token_at(in, inputs[QUERY], onnx_positive(call, "q_num_heads"), time);
    Value *key = token_at(in, inputs[KEY], heads, time);
    Value *value = token_at(in, inputs[VALUE], heads, time);
    state = body->parameters.items[0];
    if (rule & GATED)
        state =
            ir_mul(in, state,
                   ir_exp(in, ir_move_axis(in, token_at(in, inputs[DECAY], heads, time), 3, 2)));
    if (rule & DELTA)
        value = ir_mul(
            in, token_at(in, inputs[RATE], size_is(last_size(inputs[RATE]), 1) ? 1 : heads, time),
            ir_sub(in, value, matrix_product(in, key, state)));
    state = ir_add(in, state, ir_mul(in, ir_move_axis(in, key, 3, 2), value));
    Value *y = merge_heads(in, matrix_product(in, query, share_heads(in, state, query)));
    PUSH(b->context, body->yields, yes);
    PUSH(b->context, body->yields, state);
    onnx_stack_steps(b, loop, ir_drop_axes(in, y, axis_bit(1)), time, dims[1]);
    ir_loop_finish(b, loop);
    y = scale_scores(b, call, ir_move_axis(b, loop->results[1], 0, 1), shape.dims[2]);
    return OUTPUTS(call, y, loop->results[0]);
}

static const Operator rows[] = {
    ONNX_MANY("Attention", attention),
    ONNX_MANY("LinearAttention", linear_attention),
    ONNX("RotaryEmbedding", rotary_embedding),
};
OPERATOR_GROUP(onnx_attention, rows);
