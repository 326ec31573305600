/* What an FFT of i32s needs. It is defined by its routine, ingot_fft_i32() in kernels/kernels.h. */
#ifndef INGOT_IR_FIXED_FFT_H
#define INGOT_IR_FIXED_FFT_H

#include "ir/graph.h"

bool fixed_fft_takes(Size length, FftKind kind);
/* No input may be larger in magnitude than 2 to this power. No result is then larger than 2^30.5.
 */
int fixed_fft_input_bits(int64_t length);
/* Fills the routine's table, and gives the numbers that it used of FIXED_FFT_TABLE_ROOM. */
#define FIXED_FFT_TABLE_ROOM(length) (3 * (length) + 24)
int64_t fixed_fft_prepare(int16_t *table, int64_t length, FftKind kind);

#endif
