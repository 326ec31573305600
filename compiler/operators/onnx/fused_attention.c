/* The attention operators and the rotary embedding that ONNX Runtime's transformer tools write. */
#include "operators/onnx/heads.h"

#include <float.h>

static Value *part_of(Builder *b, Value *x, int axis, Size start, Size length)
{
    Size end = size_add(start, length);
    ir_check(b, size_less_equal(end, x->shape.dims[axis]), CHECK_SIZE_MISMATCH,
             "it needs %s packed columns, but has %s", size_text(end),
             size_text(x->shape.dims[axis]));
    return ir_slice(b, x, axis, start, length, 1);
}

/* A mask is a length for each sequence, its end and then its start, or 0 for each hidden key. */
static Value *hidden_keys(Builder *b, Value *mask, Value *scores)
{
    Size batch = scores->shape.dims[0];
    if (mask->shape.rank == 1) {
        Value *key = positions(b, scores, 3);
        mask = ir_cast(b, mask, DTYPE_I64);
        Value *ends = part_of(b, mask, 0, ir_size(b, 0), batch);
        Value *starts = slice_or_zero(b, mask, 0, batch, batch);
        ir_check(b, size_less_equal(last_size(mask), size_mul_int(batch, 2)), CHECK_SIZE_MISMATCH,
                 "a mask of cumulative lengths is not supported");
        return ir_or(b, ir_le(b, along_axis(b, ends, 0, 4), key),
                     ir_lt(b, key, along_axis(b, starts, 0, 4)));
    }
    if (mask->shape.rank > 3 || !mask->shape.rank)
        fail(b->context, "its mask has rank %d, but needs 1 to 3", mask->shape.rank);
    while (mask->shape.rank < 4)
        mask = ir_unsqueeze(b, mask, 1);
    return ir_not(b, above(b, mask, 0));
}

typedef struct {
    Value *query, *key, *value; /* by heads, with the past */
    Value *mask, *bias;
    Size past;
} Heads;

/* Hidden keys are lowered and not removed, which decides a row whose keys are all hidden. */
static Value *masked_scores(Builder *b, Call *call, const Heads *h)
{
    Value *scores = product_with_transpose(b, h->query, h->key), *offset = NULL;
    scores = scale_scores(b, call, scores, last_size(h->query));
    Value *filter = arg_as_or(call, "mask_filter_value", scores->dtype, -10000);
    if (h->mask)
        offset = only_if(b, hidden_keys(b, h->mask, scores), filter);
    if (arg_int_or(call, "unidirectional", 0)) {
        Size queries = scores->shape.dims[2];
        Value *query = ir_add(b, positions(b, scores, 2), ir_from_size(b, h->past));
        Value *is_future = ir_and(b, ir_lt(b, query, positions(b, scores, 3)),
                                  size_as(b, size_less(ir_size(b, 1), queries), DTYPE_BOOL));
        offset = number_if(b, is_future, -FLT_MAX, offset ? offset : number_like(b, scores, 0));
    }
    if (h->bias)
        offset = offset ? ir_add(b, offset, h->bias) : h->bias;
    return offset ? ir_add(b, scores, ir_broadcast(b, offset, scores->shape)) : scores;
}

static Value *mix_values(Builder *b, Value *scores, Value *value)
{
    return merge_heads(b, matrix_product(b, softmax_over(b, scores, axis_bit(3), false), value));
}

static void append_to_past(Builder *b, Heads *h, Value *keys, Value *values)
{
    h->past = keys->shape.dims[2];
    h->key = ir_concat(b, 2, (Value *[]){keys, h->key}, 2);
    h->value = ir_concat(b, 2, (Value *[]){values, h->value}, 2);
}

/* Self-attention with its three projections, whose weights lie side by side. */
static Argument attention(Builder *b, Call *call)
{
    enum { X, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    if (arg_int_or(call, "do_rotary", 0) || arg_int_or(call, "past_present_share_buffer", 0))
        fail(b->context, "`do_rotary` and `past_present_share_buffer` are not supported");
    arg_ignore(call, "rotary_embedding_dim");
    Value *x = onnx_input_of_rank(call, X, 3, 3),
          *weights = onnx_input_of_rank(call, WEIGHTS, 2, 2);
    Shape widths = onnx_shape(call, NO_INPUT, "qkv_hidden_sizes");
    Size start = ir_size(b, 0);
    Value *parts[3];
    for (int i = 0; i < 3; i++) {
        Size width = widths.rank == 3 ? widths.dims[i] : size_div_int(last_size(weights), 3);
        Value *y = matrix_product(b, x, part_of(b, weights, 1, start, width));
        if (onnx_input_or_null(call, BIAS))
            y = ir_add(b, y, part_of(b, onnx_input_of_rank(call, BIAS, 1, 1), 0, start, width));
        parts[i] = split_heads(b, y, onnx_positive(call, "num_heads"));
        start = size_add(start, width);
    }
    Heads h = {parts[0],
               parts[1],
               parts[2],
               onnx_input_or_null(call, MASK),
               onnx_input_or_null(call, SCORE_BIAS),
               ir_size(b, 0)};
    if (onnx_input_or_null(call, PAST)) {
        Value *past = onnx_input_of_rank(call, PAST, 5, 5);
        ir_require_equal(b, past->shape.dims[0], ir_size(b, 2), "the parts of the past and 2");
        append_to_past(b, &h, element_at(b, past, 0, ir_size(b, 0)),
                       element_at(b, past, 0, ir_size(b, 1)));
    }
    Value *y = mix_values(b, masked_scores(b, call, &h), h.value);
    if (onnx_output_count(call) == 1)
        return argument_tensor(y);
    Value *present[] = {ir_unsqueeze(b, h.key, 0), ir_unsqueeze(b, h.value, 0)};
    return OUTPUTS(call, y, ir_concat(b, 2, present, 0));
}

/* The query, key or value, with its bias. They may be packed as [batch, tokens, heads, n, width]
 * in the first input or the second. A key or value that is already by heads has its bias. */
static Value *projected(Builder *b, Call *call, int role, Size *bias_start)
{
    enum { BIAS = 3 };
    int position = role;
    while (position && !onnx_input_or_null(call, position))
        position--;
    Value *x = onnx_input_of_rank(call, position, position == role ? 3 : 5, 5);
    if (x->shape.rank == 4)
        return x;
    if (x->shape.rank == 5) {
        ir_require_equal(b, x->shape.dims[3], ir_size(b, 3 - position), "the packed parts");
        x = onnx_merge_axes(b, element_at(b, x, 3, ir_size(b, role - position)), 2, 4);
    }
    if (onnx_input_or_null(call, BIAS))
        x = ir_add(b, x,
                   part_of(b, onnx_input_of_rank(call, BIAS, 1, 1), 0, *bias_start, last_size(x)));
    *bias_start = size_add(*bias_start, last_size(x));
    return split_heads(b, x, onnx_positive(call, "num_heads"));
}

static Argument multi_head_attention(Builder *b, Call *call)
{
    enum { MASK = 4, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAMS };
    onnx_refuse_input(call, PAST_LENGTH, "a past that shares its buffer with the present");
    onnx_refuse_input(call, BEAMS, "beam search");
    Size start = ir_size(b, 0);
    Heads h = {.mask = onnx_input_or_null(call, MASK),
               .bias = onnx_input_or_null(call, SCORE_BIAS),
               .past = start};
    h.query = projected(b, call, 0, &start);
    h.key = projected(b, call, 1, &start);
    h.value = projected(b, call, 2, &start);
    if (onnx_input_or_null(call, PAST_KEY))
        append_to_past(b, &h, onnx_input_of_rank(call, PAST_KEY, 4, 4),
                       onnx_input_of_rank(call, PAST_VALUE, 4, 4));
    Value *scores = masked_scores(b, call, &h);
    return OUTPUTS(call, mix_values(b, scores, h.value), h.key, h.value, scores);
}

/* `tables` is the position of the cosines, which the sines follow. */
static Value *rotate_at(Builder *b, Call *call, Value *x, int tables, Value *ids, bool alternates)
{
    Value *cosine = onnx_select(b, onnx_input_of_rank(call, tables, 2, 2), 0, ids);
    Value *sine = onnx_select(b, onnx_input_of_rank(call, tables + 1, 2, 2), 0, ids);
    return rotate_heads(b, x, cosine, sine, alternates);
}

static Value *rotary_embedding(Builder *b, Call *call)
{
    if (arg_int_or(call, "is_packed_batching", 0) || arg_float_or(call, "scale", 1) != 1)
        fail(b->context, "`is_packed_batching` and `scale` are not supported");
    Value *input = onnx_input_of_rank(call, 0, 3, 4), *x = input;
    Value *ids = ir_cast(b, onnx_input_of_rank(call, 1, 0, 2), DTYPE_I64);
    Size rotated = size_mul_int(last_size(onnx_input_of_rank(call, 2, 2, 2)), 2);
    if (arg_int_or(call, "rotary_embedding_dim", 0))
        ir_require_equal(b, arg_size(call, "rotary_embedding_dim"), rotated,
                         "`rotary_embedding_dim` and twice the cache's width");
    bool has_heads = arg_int_or(call, "num_heads", 0);
    if (x->shape.rank == 3)
        x = split_heads(b, x,
                        has_heads ? onnx_positive(call, "num_heads")
                                  : onnx_known(b, size_div(last_size(x), rotated), "num_heads"));
    if (ids->shape.rank < 2) /* the position of the first token */
        ids = ir_add(b, ir_reshape(b, ids, (Shape){0}),
                     along_axis(b, count_up(b, x->shape.dims[2]), 1, 2));
    x = rotate_at(b, call, x, 2, ids, arg_int_or(call, "interleaved", 0));
    return input->shape.rank == 3 ? merge_heads(b, x) : x;
}

/* The inputs of GroupQueryAttention. */
enum {
    QUERY,
    KEY,
    VALUE,
    KEY_CACHE,
    VALUE_CACHE,
    LAST_KEYS,
    TOTAL,
    COSINES,
    SINES,
    POSITION_IDS,
    GROUP_BIAS,
    SINKS,
    KEY_SCALE
};

static void read_groups(Builder *b, Call *call, Value **parts)
{
    int64_t heads = onnx_positive(call, "num_heads"), shared = onnx_positive(call, "kv_num_heads");
    for (int i = QUERY; i <= VALUE; i++) {
        int64_t count = i == QUERY ? heads : shared;
        if (onnx_input_or_null(call, KEY)) {
            parts[i] = split_heads(b, onnx_input_of_rank(call, i, 3, 3), count);
            continue;
        }
        Value *all = split_heads(b, onnx_input_of_rank(call, QUERY, 3, 3), heads + 2 * shared);
        Size start = ir_size(b, i == QUERY ? 0 : heads + (i - KEY) * shared);
        parts[i] = ir_slice(b, all, 1, start, ir_size(b, count), 1);
    }
}

/* Each sequence's first `past` tokens from the cache, then its new ones, then zeros. */
static Value *updated_cache(Builder *b, Value *cache, Value *fresh, Value *past, Size length)
{
    Shape shape = fresh->shape;
    shape.dims[2] = length;
    Value *y = ir_fill(b, fresh->dtype, shape, (Scalar){0});
    if (cache)
        y = ir_select(b, ir_lt(b, positions(b, y, 2), past),
                      slice_or_zero(b, cache, 2, ir_size(b, 0), length), y);
    Value *at = onnx_wrap_indices(b, ir_add(b, past, positions(b, fresh, 2)), length);
    Map map = map_identity(&fresh->shape);
    map.index[2] = size_index(4, length);
    return ir_scatter(b, y, fresh, &map, SCATTER_REPLACE, 1, &at, &length);
}

/* A sink is one more score for each head, whose share of the softmax goes to no value. */
static Value *softmax_with_sink(Builder *b, Value *scores, Value *sink)
{
    Value *peak = ir_max(b, ir_reduce(b, ELEMENT_MAX, scores, axis_bit(3)), sink);
    Value *weight = ir_exp(b, ir_sub(b, scores, peak));
    Value *total = ir_add(b, sum_over(b, weight, axis_bit(3)), ir_exp(b, ir_sub(b, sink, peak)));
    return ir_mul(b, weight, reciprocal(b, total));
}

static Value *group_weights(Builder *b, Call *call, Value *scores, Value *past)
{
    Value *bias = onnx_input_or_null(call, GROUP_BIAS), *sink = onnx_input_or_null(call, SINKS);
    scores = cap_scores(b, call, scores);
    if (bias)
        scores = ir_add(b, scores,
                        slice_or_zero(b, onnx_input_of_rank(call, GROUP_BIAS, 4, 4), 3,
                                      ir_size(b, 0), last_size(scores)));
    Value *age = ir_sub(b, ir_add(b, past, positions(b, scores, 2)), positions(b, scores, 3));
    Value *is_hidden = below(b, age, 0);
    int64_t window = arg_int_or(call, "local_window_size", -1);
    if (window >= 0)
        is_hidden = ir_or(b, is_hidden, ir_le(b, ir_integer(b, DTYPE_I64, window), age));
    scores = number_if(b, is_hidden, -INFINITY, scores);
    if (arg_int_or(call, "smooth_softmax", 0) != 1 && !sink)
        return softmax_over(b, scores, axis_bit(3), false);
    return softmax_with_sink(b, scores,
                             sink ? along_axis(b, sink, 1, 4) : number_like(b, scores, 0));
}

/* Causal attention over a cache that may be longer than what it holds. A call whose tokens are all
 * that there are starts afresh, and its sequences may be padded at the end. */
static Argument group_query_attention(Builder *b, Call *call)
{
    onnx_refuse_input(call, KEY_SCALE, "a quantized cache");
    if (arg_int_or(call, "qk_output", 0))
        fail(b->context, "`qk_output` is not supported");
    Value *parts[3], *caches[2] = {0};
    read_groups(b, call, parts);
    Size tokens = parts[QUERY]->shape.dims[2], total = onnx_element(b, onnx_input(call, TOTAL));
    Value *last = along_axis(b, ir_cast(b, onnx_input(call, LAST_KEYS), DTYPE_I64), 0, 4);
    Value *past = number_if(b, size_as(b, size_equal(tokens, total), DTYPE_BOOL), 0,
                            ir_sub(b, last, ir_from_size(b, size_add_int(tokens, -1))));
    ir_check_all(b, ir_not(b, below(b, past, 0)), CHECK_INDEX,
                 "`seqlens_k` is too small for the new tokens");

    bool alternates = arg_int_or(call, "rotary_interleaved", 0);
    Value *ids =
        ir_drop_axes(b, ir_add(b, past, positions(b, parts[QUERY], 2)), axis_bit(1) | axis_bit(3));
    if (onnx_input_or_null(call, POSITION_IDS))
        ids = onnx_input_of_rank(call, POSITION_IDS, 2, 2);
    for (int i = QUERY; i <= KEY && arg_int_or(call, "do_rotary", 0); i++)
        parts[i] = rotate_at(b, call, parts[i], COSINES, ids, alternates);

    Size length = size_max_int(total, 0);
    for (int i = 0; i < 2 && onnx_input_or_null(call, KEY_CACHE); i++) {
        caches[i] = onnx_input_of_rank(call, KEY_CACHE + i, 4, 4);
        length = size_max(length, caches[0]->shape.dims[2]);
    }
    Value *key = updated_cache(b, caches[0], parts[KEY], past, length);
    Value *value = updated_cache(b, caches[1], parts[VALUE], past, length), *query = parts[QUERY];
    Value *scores = product_with_transpose(b, query, share_heads(b, key, query));
    Value *weights = group_weights(b, call, scale_scores(b, call, scores, last_size(query)), past);
    return OUTPUTS(call, merge_heads(b, matrix_product(b, weights, share_heads(b, value, query))),
                   key, value);
}

static const Operator rows[] = {
    MICROSOFT_MANY("Attention", attention),
    MICROSOFT_MANY("MultiHeadAttention", multi_head_attention),
    MICROSOFT_MANY("GroupQueryAttention", group_query_attention),
    MICROSOFT("RotaryEmbedding", rotary_embedding),
};
OPERATOR_GROUP(onnx_fused_attention, rows);
