/* What the attention operators of ONNX and of ONNX Runtime share. */
#ifndef INGOT_OPERATORS_ONNX_HEADS_H
#define INGOT_OPERATORS_ONNX_HEADS_H

#include "operators/onnx/onnx.h"

/* From [batch, tokens, heads * width] to [batch, heads, tokens, width], and back. */
Value *split_heads(Builder *b, Value *x, int64_t heads);
Value *merge_heads(Builder *b, Value *x);
/* Times the attribute `scale`, or over the root of `width` if that is absent or 0. */
Value *scale_scores(Builder *b, Call *call, Value *scores, Size width);
Value *cap_scores(Builder *b, Call *call, Value *scores); /* by the attribute `softcap` */
/* Turns the first pairs of each head of x, as many as the tables [batch, tokens, pairs] have. */
Value *rotate_heads(Builder *b, Value *x, Value *cosine, Value *sine, bool alternates);

#endif
