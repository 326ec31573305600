/* ONNX's sequences of tensors, which exist only while a model is decomposed. One whose length is
 * known is a list of values. Any other is packed into tensors, which loops and branches can carry.
 */
#ifndef INGOT_OPERATORS_ONNX_SEQUENCE_H
#define INGOT_OPERATORS_ONNX_SEQUENCE_H

#include "operators/onnx/onnx.h"

typedef struct {
    ValueList items; /* if `packed` is NULL */
    /* The items one after another on the first axis. Without `ends` they have one shape, and that
     * axis is new. With it, that axis is their own axis `ragged`, on which alone they differ. */
    Value *packed;
    Value *ends; /* an i64 vector */
    int ragged;
} Sequence;

bool is_sequence(Argument argument);
Sequence sequence_of(Builder *b, Argument argument); /* fails if it is not one */
Argument sequence_argument(Builder *b, Sequence sequence);
Sequence sequence_input(Call *call, int position);

Size sequence_length(Builder *b, Sequence sequence);
Value *sequence_item(Builder *b, Sequence sequence, Size position); /* which is within it */
ValueList sequence_items(Builder *b, Sequence sequence); /* fails unless its length is known */
/* The same items packed, which a list must have some of. */
Sequence sequence_pack(Builder *b, Sequence sequence);
/* The same, with `ends` for an axis on which they may differ. */
Sequence sequence_ragged(Builder *b, Sequence sequence, int axis);
/* The same, in the form of the packed `model`, which also gives an empty list its shape. */
Sequence sequence_like(Builder *b, Sequence sequence, Sequence model);
Sequence sequence_append(Builder *b, Sequence sequence, Value *item);

#endif
