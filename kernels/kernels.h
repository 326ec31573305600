/* The routines in kernels/ that lowered code calls by name. Each works on one row, allocates
 * nothing, and stays inside the buffers that it is given. */
#ifndef INGOT_KERNELS_KERNELS_H
#define INGOT_KERNELS_KERNELS_H

#include <stdint.h>

/* An unnormalised transform of any length n >= 1 in O(n log n), between buffers that do not
 * overlap. `kind` is 0 for forward and 1 for inverse, both from n interleaved pairs to n, and 2 for
 * n reals to n/2 + 1 pairs.
 *
 * ingot_fft_prepare fills `table`, at compile time where n is known. The table needs at most
 * ingot_fft_table_count(n) elements and `work` ingot_fft_work_count(n), and both stay within
 * INGOT_FFT_COUNT_BOUND(n). */
#define INGOT_FFT_COUNT_BOUND(n) (32 * (n) + 256)
intptr_t ingot_fft_table_count(intptr_t n, int32_t kind);
intptr_t ingot_fft_work_count(intptr_t n, int32_t kind);
void ingot_fft_prepare_f32(float *table, float *work, intptr_t n, int32_t kind);
void ingot_fft_prepare_f64(double *table, double *work, intptr_t n, int32_t kind);
void ingot_fft_f32(float *out, const float *in, const float *table, float *work, intptr_t n,
                   int32_t kind);
void ingot_fft_f64(double *out, const double *in, const double *table, double *work, intptr_t n,
                   int32_t kind);

/* The positions that sort `keys`: stable, with NaN largest. `work` holds n positions. */
void ingot_sort_f32(int64_t *positions, const float *keys, int64_t *work, intptr_t n,
                    int32_t descending);
void ingot_sort_f64(int64_t *positions, const double *keys, int64_t *work, intptr_t n,
                    int32_t descending);
void ingot_sort_i64(int64_t *positions, const int64_t *keys, int64_t *work, intptr_t n,
                    int32_t descending);

#endif
