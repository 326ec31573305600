/* The three factorizations for one type. factor.c includes this once for each. */

#define Real BY_TYPE(float, double)
#define EPSILON BY_TYPE(FLT_EPSILON, DBL_EPSILON)
#define LANES_AT(pointer) (*(TYPED(FactorLanes) *)(pointer))
#define Number TYPED(FactorNumber)
#define Vectors TYPED(FactorVectors)
#define Reflection TYPED(FactorReflection)
#define Rotation TYPED(FactorRotation)
#define Band TYPED(FactorBand)
#define Problem TYPED(FactorProblem)

#include "kernels/factor_reflect.h"
#include "kernels/factor_rotate.h"

/* The work buffer and the result, divided up. Each column keeps the vector of the reflection that
 * cleared it, and each row likewise. */
typedef struct {
    Vectors columns, row;
    Real *sum;
    Number *column_taus, *row_taus;
    Band band;
    intptr_t result_count;
} Problem;

static void TYPED(set_to_axes)(const Vectors *set)
{
    for (intptr_t i = 0; i < set->count * set->parts * set->length; i++)
        set->data[i] = 0;
    for (intptr_t k = 0; k < set->count && k < set->length; k++)
        TYPED(vector_at)(set, k)[k] = 1;
}

/* Copies the matrix, or its transpose, whose left and right vectors are exchanged. */
static void TYPED(set_up)(Problem *p, Real *out, const Real *in, Real *work,
                          const FactorShape *shape, bool transposes)
{
    intptr_t m = shape->rows;
    intptr_t n = shape->columns;
    intptr_t order = m < n ? m : n;
    int32_t parts = shape->parts;
    Vectors left = {out + order, shape->left, m, parts};
    Vectors right = {TYPED(vector_at)(&left, left.count), shape->right, n, parts};
    p->result_count = TYPED(vector_at)(&right, right.count) - out;
    TYPED(set_to_axes)(&left);
    TYPED(set_to_axes)(&right);

    p->columns = (Vectors){work, transposes ? m : n, transposes ? n : m, parts};
    p->row = (Vectors){work + parts * m * n, 1, p->columns.count, parts};
    p->sum = TYPED(vector_at)(&p->row, 1);
    Real *beside = p->sum + parts * p->columns.length;
    p->column_taus = (Number *)(beside + order);
    p->row_taus = p->column_taus + order;
    p->band = (Band){out, beside, order, transposes ? right : left, transposes ? left : right};
    for (intptr_t i = 0; i < m; i++)
        for (intptr_t j = 0; j < n; j++, in += parts) {
            Number z = {in[0], in[parts - 1]};
            TYPED(set_number)(&p->columns, transposes ? i : j, transposes ? j : i, z);
        }
}

/* Divides the matrix by a power of two near its largest element, and gives that power. It is
 * infinite, and nothing is divided, if some element is not finite. */
static Real TYPED(normalize)(const Vectors *columns)
{
    intptr_t count = columns->count * columns->parts * columns->length;
    TYPED(FactorBits) scale = {.real = BY_TYPE(FLT_MIN, DBL_MIN)};
    for (intptr_t i = 0; i < count; i++)
        scale.real = TYPED(larger)(scale.real, TYPED(absolute)(columns->data[i]));
    scale.word &= BY_TYPE(0x7f800000U, 0x7ff0000000000000U);
    for (intptr_t i = 0; i < count && scale.real - scale.real == 0; i++)
        columns->data[i] /= scale.real;
    return scale.real;
}

static void TYPED(give_up)(const Problem *p)
{
    TYPED(FactorBits) nan = {.word = BY_TYPE(0x7fc00000U, 0x7ff8000000000000U)};
    for (intptr_t i = 0; i < p->result_count; i++)
        p->band.diagonal[i] = nan.real;
}

/* Clears column j below row `start`, and gives what is left in that row. */
static Real TYPED(clear_column)(const Problem *p, intptr_t j, intptr_t start)
{
    Reflection h = {TYPED(vectors_from)(&p->columns, j), start, {0, 0}};
    Real image = TYPED(find_reflection)(&h);
    Vectors later = TYPED(vectors_from)(&p->columns, j + 1);
    TYPED(reflect_each)(&later, h.normal.data, start, TYPED(conjugate)(h.tau));
    p->column_taus[j] = h.tau;
    return image;
}

/* Clears row j after column j + 1, and gives what is left in that column. */
static Real TYPED(clear_row)(const Problem *p, intptr_t j)
{
    Reflection h = {p->row, j + 1, {0, 0}};
    for (intptr_t k = h.start; k < p->row.length; k++)
        TYPED(set_number)(&p->row, 0, k, TYPED(conjugate)(TYPED(number_at)(&p->columns, k, j)));
    Real image = TYPED(find_reflection)(&h);
    TYPED(reflect_rows)(&p->columns, j + 1, &h, p->sum);
    for (intptr_t k = h.start; k < p->row.length; k++)
        TYPED(set_number)(&p->columns, k, j, TYPED(conjugate)(TYPED(number_at)(&p->row, 0, k)));
    p->row_taus[j] = TYPED(conjugate)(h.tau);
    return image;
}

/* Applies the columns' reflections to the left vectors. That of column j starts at row j + offset.
 */
static void TYPED(restore_left)(const Problem *p, intptr_t offset)
{
    for (intptr_t j = p->band.order - offset - 1; j >= 0; j--) {
        const Real *v = TYPED(vector_at)(&p->columns, j);
        TYPED(reflect_each)(&p->band.left, v, j + offset, p->column_taus[j]);
    }
}

static void TYPED(restore_right)(const Problem *p)
{
    for (intptr_t j = p->band.order - 2; j >= 0 && p->band.right.count; j--) {
        for (intptr_t k = j + 1; k < p->row.length; k++)
            TYPED(set_number)(&p->row, 0, k, TYPED(number_at)(&p->columns, k, j));
        TYPED(reflect_each)(&p->band.right, p->row.data, j + 1, p->row_taus[j]);
    }
}

void TYPED(ingot_factor_qr)(Real *out, const Real *in, Real *work, intptr_t rows, intptr_t columns,
                            intptr_t left, intptr_t right, int32_t parts)
{
    Problem p;
    TYPED(set_up)(&p, out, in, work, &(FactorShape){rows, columns, left, right, parts}, false);
    for (intptr_t j = 0; j < p.band.order; j++)
        out[j] = TYPED(clear_column)(&p, j, j);
    for (intptr_t i = 0; i < right && i < columns; i++) {
        TYPED(set_number)(&p.band.right, i, i, (Number){out[i], 0});
        for (intptr_t j = i + 1; j < columns; j++)
            TYPED(set_number)(&p.band.right, i, j, TYPED(number_at)(&p.columns, j, i));
    }
    /* A reflection leaves the axes before its own as they are. */
    for (intptr_t j = p.band.order - 1; j >= 0 && left; j--) {
        Vectors later = TYPED(vectors_from)(&p.band.left, j);
        TYPED(reflect_each)(&later, TYPED(vector_at)(&p.columns, j), j, p.column_taus[j]);
    }
}

void TYPED(ingot_factor_eigen)(Real *out, const Real *in, Real *work, intptr_t rows,
                               intptr_t columns, intptr_t left, intptr_t right, int32_t parts)
{
    Problem p;
    TYPED(set_up)(&p, out, in, work, &(FactorShape){rows, columns, left, right, parts}, false);
    for (intptr_t j = 0; j < rows; j++) {
        TYPED(set_number)(&p.columns, j, j, (Number){TYPED(vector_at)(&p.columns, j)[j], 0});
        for (intptr_t i = j + 1; i < rows; i++)
            TYPED(set_number)(&p.columns, i, j,
                              TYPED(conjugate)(TYPED(number_at)(&p.columns, j, i)));
    }
    Real scale = TYPED(normalize)(&p.columns);
    if (scale - scale != 0) {
        TYPED(give_up)(&p);
        return;
    }
    for (intptr_t j = 0; j + 1 < rows; j++) {
        p.band.beside[j] = TYPED(clear_column)(&p, j, j + 1);
        Reflection h = {TYPED(vectors_from)(&p.columns, j), j + 1, p.column_taus[j]};
        TYPED(reflect_rows)(&p.columns, j + 1, &h, p.sum);
    }
    for (intptr_t j = 0; j < rows; j++)
        out[j] = TYPED(vector_at)(&p.columns, j)[j];

    intptr_t steps = FACTOR_STEPS_PER_VALUE * rows;
    for (intptr_t first, last = rows - 1; TYPED(find_block)(&p.band, &first, &last); steps--) {
        if (!steps) {
            TYPED(give_up)(&p);
            return;
        }
        TYPED(step_symmetric)(&p.band, first, last);
    }
    TYPED(sort_band)(&p.band, 1);
    TYPED(restore_left)(&p, 1);
    for (intptr_t j = 0; j < rows; j++)
        out[j] *= scale;
}

void TYPED(ingot_factor_singular)(Real *out, const Real *in, Real *work, intptr_t rows,
                                  intptr_t columns, intptr_t left, intptr_t right, int32_t parts)
{
    Problem p;
    TYPED(set_up)(&p, out, in, work, &(FactorShape){rows, columns, left, right, parts},
                  rows < columns);
    intptr_t order = p.band.order;
    Real scale = TYPED(normalize)(&p.columns);
    if (scale - scale != 0) {
        TYPED(give_up)(&p);
        return;
    }
    for (intptr_t j = 0; j < order; j++) {
        out[j] = TYPED(clear_column)(&p, j, j);
        if (j + 1 < order)
            p.band.beside[j] = TYPED(clear_row)(&p, j);
    }

    intptr_t steps = FACTOR_STEPS_PER_VALUE * order;
    for (intptr_t first, last = order - 1; TYPED(find_block)(&p.band, &first, &last); steps--) {
        if (!steps) {
            TYPED(give_up)(&p);
            return;
        }
        TYPED(step_bidiagonal)(&p.band, first, last);
    }
    for (intptr_t j = 0; j < order; j++) {
        for (intptr_t i = 0; i < order && out[j] < 0 && p.band.right.count; i++)
            TYPED(vector_at)(&p.band.right, j)[i] *= -1;
        out[j] = (TYPED(absolute)(out[j]) + 0) * scale; /* the sum makes 0 of -0 */
    }
    TYPED(sort_band)(&p.band, -1);
    TYPED(restore_left)(&p, 0);
    TYPED(restore_right)(&p);
}

#undef TYPED
#undef BY_TYPE
#undef Real
#undef EPSILON
#undef LANES_AT
#undef Number
#undef Vectors
#undef Reflection
#undef Rotation
#undef Band
#undef Problem
