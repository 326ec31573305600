/* The rows of a contraction's input as 8-bit blocks, which are rounded at run time. */
#ifndef INGOT_QUANTIZE_BLOCK_ROWS_H
#define INGOT_QUANTIZE_BLOCK_ROWS_H

#include "ir/block_sums.h"

/* How to see one operand as [..., blocks, length], where the first axes are those of the result
 * that it varies along. Its summed axes run together, and zeros fill the last block. */
typedef struct BlockView {
    Shape shape;
    Map source; /* to the operand */
    Map map;    /* as in BlockOperand */
} BlockView;

/* The axes of the input that make up a row, or 0 if a sum reads only a window of them. */
uint32_t row_axes_of(const Node *contraction, int weight_side);
/* Whether it has rows, and is deep and wide enough to repay blocks. */
bool suits_blocks(const Node *contraction, int weight_side);

BlockView block_view(Builder *b, const Node *contraction, int side, int64_t length);
Value *seen_in_blocks(Builder *b, Value *operand, const BlockView *view);
BlockOperand round_input(Builder *b, Value *rows, const BlockView *view);

/* Each `count` numbers along the last axis, times Hadamard's matrix. One large number becomes that
 * many, each smaller beside the rest by the root of `count`. */
Value *mixed(Builder *b, Value *x, int count);

#endif
