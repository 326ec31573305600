/* Rounds a row of weights to integers with a scale for each block. */
#ifndef INGOT_QUANTIZE_ROUND_BLOCKS_H
#define INGOT_QUANTIZE_ROUND_BLOCKS_H

#include <stdint.h>

enum { BLOCK_LENGTH = 32 };
enum { SHORT_ROW = 64 }; /* at 8 bits, one plain grid serves so few terms well */

/* Gives the bits of the bfloat16 scale with the least squared error, each term of which counts by
 * its `importance`. The integers are from -8 to 7 with 4 `bits`, and within 127 of 0 with 8. */
uint16_t round_block(const float *weights, const float *importance, int length, int bits,
                     int8_t *integers);

/* Multiplies each `length` numbers, a power of two, by the inverse of Hadamard's matrix. */
void unmix(float *numbers, int64_t count, int length);

#endif
