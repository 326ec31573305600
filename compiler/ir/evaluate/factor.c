/* Evaluates a factorization in double, by the routines that libraries call. */
#include "ir/evaluate/memory.h"

#include "kernels/kernels.h"

void evaluate_factor(Memory *m, const Node *node)
{
    static __typeof__(ingot_factor_qr_f64) *const routines[] = {
        [FACTOR_QR] = ingot_factor_qr_f64,
        [FACTOR_EIGEN] = ingot_factor_eigen_f64,
        [FACTOR_SINGULAR] = ingot_factor_singular_f64,
    };
    const Attributes *a = &node->attributes;
    Array x = memory_array(m, node->operands[0]);
    Array result = memory_allocate(m, node->results[0]);
    if (!array_count(&result))
        return;
    int64_t rows = x.dims[x.rank - 3];
    int64_t columns = x.dims[x.rank - 2];
    int64_t parts = x.dims[x.rank - 1];
    int64_t in_count = rows * columns * parts;
    int64_t out_count = result.dims[result.rank - 1];
    double *in = memory_scratch(m, in_count + out_count, sizeof *in);
    double *out = in + in_count;
    double *work = memory_scratch(m, INGOT_FACTOR_WORK_COUNT(rows, columns, parts), sizeof *work);

    for (int64_t matrix = 0; matrix < array_count(&result) / out_count; matrix++) {
        for (int64_t i = 0; i < in_count; i++)
            in[i] = scalar_load(x.dtype, x.data, matrix * in_count + i).real;
        routines[a->factors](out, in, work, rows, columns, memory_size(m, a->sizes[0]),
                             memory_size(m, a->sizes[1]), (int32_t)parts);
        for (int64_t i = 0; i < out_count; i++)
            scalar_store(x.dtype, result.data, matrix * out_count + i,
                         scalar_from_double(x.dtype, out[i]));
    }
}
