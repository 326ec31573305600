/* Evaluates a Fourier transform in double, splitting it by its smallest prime factor. One of
 * integers runs the routine that libraries call. */
#include "ir/evaluate/memory.h"

#include "ir/fixed_fft.h"
#include "kernels/kernels.h"

#include <complex.h>
#include <math.h>

typedef struct {
    int64_t length;
    double complex *roots; /* of unity, `length` of them */
    double complex *spare;
} Transform;

/* The transform of the `length / stride` elements in[0], in[stride], ... */
static void transform(const Transform *t, const double complex *in, int64_t stride,
                      double complex *out)
{
    int64_t n = t->length / stride;
    if (n == 1) {
        *out = *in;
        return;
    }
    int64_t radix = 2;
    while (n % radix)
        radix++;
    int64_t part = n / radix;
    for (int64_t r = 0; r < radix; r++)
        transform(t, in + r * stride, stride * radix, out + r * part);
    for (int64_t k = 0; k < n; k++) {
        t->spare[k] = out[k % part];
        for (int64_t r = 1; r < radix; r++)
            t->spare[k] += out[r * part + k % part] * t->roots[r * k % n * stride];
    }
    for (int64_t k = 0; k < n; k++)
        out[k] = t->spare[k];
}

static void evaluate_fixed(Memory *m, const Array *x, const Array *result, FftKind kind)
{
    int64_t n = x->dims[result->rank - 2], kept = result->dims[result->rank - 2];
    int16_t *table = memory_scratch(m, FIXED_FFT_TABLE_ROOM(n), sizeof *table);
    fixed_fft_prepare(table, n, kind);
    const int32_t *in = x->data;
    for (int64_t at = 0; at < array_count(result); at += 2 * kept) {
        ingot_fft_i32((int32_t *)result->data + at, in, table, NULL, n, kind);
        in += kind == FFT_REAL_FORWARD ? n : 2 * n;
    }
}

void evaluate_fft(Memory *m, const Node *node)
{
    FftKind kind = node->attributes.fft;
    Array x = memory_array(m, node->operands[0]);
    Array result = memory_allocate(m, node->results[0]);
    int64_t n = x.dims[result.rank - 2];
    int64_t kept = result.dims[result.rank - 2];
    if (!array_count(&x))
        return;
    if (x.dtype == DTYPE_I32) {
        evaluate_fixed(m, &x, &result, kind);
        return;
    }
    double complex *in = memory_scratch(m, n, 4 * sizeof *in);
    double complex *out = in + n;
    Transform t = {n, in + 2 * n, in + 3 * n};
    for (int64_t k = 0; k < n; k++)
        t.roots[k] = cexp((kind == FFT_INVERSE ? 2 : -2) * M_PI * I * (double)k / (double)n);

    DType dtype = x.dtype;
    for (int64_t row = 0; row < array_count(&result) / (2 * kept); row++) {
        for (int64_t k = 0, i = row * n; k < n; k++, i++)
            in[k] = kind == FFT_REAL_FORWARD
                        ? scalar_load(dtype, x.data, i).real
                        : __builtin_complex(scalar_load(dtype, x.data, 2 * i).real,
                                            scalar_load(dtype, x.data, 2 * i + 1).real);
        transform(&t, in, 1, out);
        for (int64_t k = 0, i = row * kept; k < kept; k++, i++) {
            scalar_store(dtype, result.data, 2 * i, scalar_from_double(dtype, creal(out[k])));
            scalar_store(dtype, result.data, 2 * i + 1, scalar_from_double(dtype, cimag(out[k])));
        }
    }
}
