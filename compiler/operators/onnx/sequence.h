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
Sequence sequence_append(Builder *b, Sequence sequence, Value *item);
/* The items of a packed sequence along a new first axis. The run fails if they differ in shape. */
Value *sequence_stacked(Builder *b, Sequence sequence);

/* How a sequence is packed, which the two sides of a branch or a loop's passes must agree on. */
typedef struct {
    DType dtype;
    Shape shape; /* of `packed` if there are no items */
    bool is_ragged;
    int ragged;
} SequenceForm;

/* A form for a sequence that is not an empty list, with no size that `scope` defines. */
SequenceForm sequence_form(Builder *b, Sequence sequence, const Node *scope);
Sequence sequence_in_form(Builder *b, Sequence sequence, SequenceForm form);

/* The tensors in a list of tensors and sequences, and that list with others in their places. */
void sequence_list_tensors(Builder *b, Argument values, ValueList *tensors);
Argument sequence_with_tensors(Builder *b, Argument values, const Argument *tensors);

#endif
