/* QR, Hermitian eigenvalues and singular values of one real or complex matrix.
 *
 * Householder reflections bring the matrix to a triangle, or to a real band of two or three
 * diagonals. Implicitly shifted QR steps then drive the band to its diagonal. Their rotations are
 * gathered in small real vectors, and the reflections are applied to those last.
 *
 * All work is on whole vectors. A complex one is its real parts followed by its imaginary parts, so
 * that three real loops serve every case: a dot product, a scaled sum and a rotation. */
#include "kernels/kernels.h"

#include <float.h>
#include <stdbool.h>

enum {
    FACTOR_STEPS_PER_VALUE = 60, /* two or three are usual */
    FACTOR_DOT_BLOCK = 128,
};

typedef struct {
    intptr_t rows, columns, left, right;
    int32_t parts;
} FactorShape;

#ifdef INGOT_VECTORS
#define FACTOR_LANES 4
#define FACTOR_VECTOR(Type) \
    __attribute__((vector_size(FACTOR_LANES * sizeof(Type)), aligned(sizeof(Type)), may_alias))
#define FACTOR_SUM(lanes) (((lanes)[0] + (lanes)[1]) + ((lanes)[2] + (lanes)[3]))
#else
#define FACTOR_LANES 1
#define FACTOR_VECTOR(Type)
#define FACTOR_SUM(lanes) (lanes)
#endif

#define TYPED(name) name##_f32
#define BY_TYPE(for_f32, for_f64) for_f32
#include "kernels/factor_typed.h"

#define TYPED(name) name##_f64
#define BY_TYPE(for_f32, for_f64) for_f64
#include "kernels/factor_typed.h"
