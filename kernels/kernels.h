/* The routines in kernels/ that lowered code calls by name. Each works on one row or matrix,
 * allocates nothing, and stays inside the buffers that it is given. */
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

/* The same transform for a core without vectors. It works in `out`, and ignores `work`. The table's
 * count is 0 unless n has no prime factor above 5 and, for reals, is even. */
intptr_t ingot_fft_in_place_table_count(intptr_t n, int32_t kind);
void ingot_fft_in_place_prepare_f32(float *table, intptr_t n, int32_t kind);
void ingot_fft_in_place_f32(float *out, const float *in, const float *table, float *work,
                            intptr_t n, int32_t kind);

/* The same transform of 1 to INGOT_FFT_ROWS rows, which lie so many elements apart. It exists only
 * for a core with vectors. The table's count is 0 unless n has no prime factor above 7, a row has
 * INGOT_FFT_ROWS numbers or more and, for reals, n is even. */
#define INGOT_FFT_ROWS 8
intptr_t ingot_fft_rows_table_count(intptr_t n, int32_t kind);
intptr_t ingot_fft_rows_work_count(intptr_t n, int32_t kind);
void ingot_fft_rows_prepare_f32(float *table, intptr_t n, int32_t kind);
void ingot_fft_rows_f32(float *out, const float *in, const float *table, float *work, intptr_t n,
                        int32_t kind, intptr_t rows, intptr_t out_stride, intptr_t in_stride);

/* The same transform of integers, with roots of 15 bits. Where `kind` is 2, n is even. The prime
 * factors of n are at most INGOT_FIXED_FFT_LARGEST_RADIX, and n times any input is within 2^30.
 *
 * `table` holds the n roots of unity as pairs; then which pair of the input goes to each place; and
 * then for each pass its radix, and how many numbers apart its roots are. `work` is not used. */
#define INGOT_FIXED_FFT_LARGEST_RADIX 13
void ingot_fft_i32(int32_t *out, const int32_t *in, const int16_t *table, void *work, intptr_t n,
                   int32_t kind);

/* Positions in the order that sorts the n `keys`: stable, with NaN largest.
 *
 *   sort         all n, by merging. `work` holds n positions.
 *   sort_radix   all n, which is below 2^31, in linear time. `work` holds INGOT_RADIX_WORK_COUNT.
 *   sort_first   the first `count`, which is at most n, through a heap.
 *   sort_select  the one at `rank`, which is below n, in linear time. `work` holds n keys. */
#define INGOT_RADIX_WORK_COUNT(n) ((n) + 512)
void ingot_sort_f32(int64_t *positions, const float *keys, int64_t *work, intptr_t n,
                    int32_t descending);
void ingot_sort_radix_f32(int64_t *positions, const float *keys, int64_t *work, intptr_t n,
                          int32_t descending);
void ingot_sort_first_f32(int64_t *positions, const float *keys, intptr_t count, intptr_t n,
                          int32_t descending);
void ingot_sort_select_f32(int64_t *position, const float *keys, void *work, intptr_t rank,
                           intptr_t n, int32_t descending);
void ingot_sort_f64(int64_t *positions, const double *keys, int64_t *work, intptr_t n,
                    int32_t descending);
void ingot_sort_radix_f64(int64_t *positions, const double *keys, int64_t *work, intptr_t n,
                          int32_t descending);
void ingot_sort_first_f64(int64_t *positions, const double *keys, intptr_t count, intptr_t n,
                          int32_t descending);
void ingot_sort_select_f64(int64_t *position, const double *keys, void *work, intptr_t rank,
                           intptr_t n, int32_t descending);
void ingot_sort_i64(int64_t *positions, const int64_t *keys, int64_t *work, intptr_t n,
                    int32_t descending);
void ingot_sort_radix_i64(int64_t *positions, const int64_t *keys, int64_t *work, intptr_t n,
                          int32_t descending);
void ingot_sort_first_i64(int64_t *positions, const int64_t *keys, intptr_t count, intptr_t n,
                          int32_t descending);
void ingot_sort_select_i64(int64_t *position, const int64_t *keys, void *work, intptr_t rank,
                           intptr_t n, int32_t descending);

/* Factors of a row-major matrix, whose elements are real if `parts` is 1 and pairs if it is 2. With
 * k = min(rows, columns), `out` gets k real values, then `left` vectors of `rows` elements, then
 * `right` vectors of `columns` elements. A complex vector is its real parts, then its imaginary
 * parts.
 *
 *             values             left vectors                  right vectors
 *   qr        R's diagonal       0, k or `rows` columns of Q   k or `rows` rows of R
 *   eigen     ascending          0 or k eigenvectors           none
 *   singular  descending         0, k or `rows` columns of U   0, k or `columns` rows of V*
 *
 * `eigen` reads the lower triangle of a Hermitian matrix. It and `singular` give NaN throughout if
 * an element is not finite. `work` holds INGOT_FACTOR_WORK_COUNT numbers. */
#define INGOT_FACTOR_WORK_COUNT(rows, columns, parts)      \
    ((parts) * ((rows) * (columns) + (rows) + (columns)) + \
     5 * ((rows) < (columns) ? (rows) : (columns)))
void ingot_factor_qr_f32(float *out, const float *in, float *work, intptr_t rows, intptr_t columns,
                         intptr_t left, intptr_t right, int32_t parts);
void ingot_factor_qr_f64(double *out, const double *in, double *work, intptr_t rows,
                         intptr_t columns, intptr_t left, intptr_t right, int32_t parts);
void ingot_factor_eigen_f32(float *out, const float *in, float *work, intptr_t rows,
                            intptr_t columns, intptr_t left, intptr_t right, int32_t parts);
void ingot_factor_eigen_f64(double *out, const double *in, double *work, intptr_t rows,
                            intptr_t columns, intptr_t left, intptr_t right, int32_t parts);
void ingot_factor_singular_f32(float *out, const float *in, float *work, intptr_t rows,
                               intptr_t columns, intptr_t left, intptr_t right, int32_t parts);
void ingot_factor_singular_f64(double *out, const double *in, double *work, intptr_t rows,
                               intptr_t columns, intptr_t left, intptr_t right, int32_t parts);

#endif
