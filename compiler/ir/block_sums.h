/* The integer form of a layer whose scales change along its sum: an integer contraction within each
 * block, and a float one over the blocks, with only elementwise steps between. The schedule makes
 * one nest of the two, so the sums of the blocks never reach memory. Where only the weights
 * are integers, the first contraction may be a float one too. */
#ifndef INGOT_IR_BLOCK_SUMS_H
#define INGOT_IR_BLOCK_SUMS_H

#include "ir/builder.h"

enum { NIBBLE_BITS = 4, NIBBLE_MASK = 15 };

/* (integers - zeros) * scales. Each is [..., blocks, length], and the last two broadcast. */
typedef struct BlockOperand {
    Value *
        integers; /* i8; or u8 weights, half as long, with a block's second half in the high bits */
    Value *scales; /* f32 */
    Value *zeros;  /* f32, for weights; or NULL */
    Map map;       /* from the result's axes to those before the blocks */
} BlockOperand;

Value *ir_block_contract(Builder *b, Shape shape, BlockOperand x, BlockOperand weights);

/* For each value id, whether it is the first contraction of such a layer, or a step from that to
 * the second. */
const bool *find_block_sums(const Program *program);

#endif
