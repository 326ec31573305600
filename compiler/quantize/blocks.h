/* The form of weights that have four bits, or a scale for each block, whoever quantized them.
 *
 * One summed axis is split into blocks, the pairs within a block, and the two of a pair. A byte
 * holds a pair of numbers from -8 to 7, the first in its high half. */
#ifndef INGOT_QUANTIZE_BLOCKS_H
#define INGOT_QUANTIZE_BLOCKS_H

#include "ir/builder.h"

/* The longest summed axis of a contraction whose length is known and even, or -1. */
int longest_even_sum(const Node *contraction);
/* A copy of a contraction, outside the program, with summed axis `axis` split so. `block` is even.
 * A last block that is not full reaches past both operands, which their conditions then say. */
bool split_into_pairs(Builder *b, const Node *contraction, int axis, int64_t block, Node *copy);

/* `integers` is a constant i8 whose last axis is the two of a pair. */
Constant *pack_nibbles(Builder *b, Value *integers);
Value *unpack_nibbles(Builder *b, Constant *bytes); /* as i32 */

#endif
