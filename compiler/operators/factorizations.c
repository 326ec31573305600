/* QR, eigh and SVD, which are one `factor` each, and what follows from singular values: ranks,
 * pseudo-inverses, least squares and condition numbers. */
#include "operators/matrices.h"

#include <float.h>
#include <string.h>

/* The matrix is left * diag(values) * right, or for QR left * right. */
typedef struct {
    Value *values; /* [..., k], with no axis of parts */
    Value *left, *right;
} Factors;

static Size smaller_side(const Value *m)
{
    return size_min(size_along(m, ROWS), size_along(m, COLUMNS));
}

/* As the rows of a matrix, the vectors that start at `start` in the result of a `factor`. */
static Value *vectors_at(Builder *b, Value *packed, Size start, Size count, Size length, Size parts)
{
    int batch = packed->shape.rank - 1;
    Shape shape = shape_of(batch, packed->shape.dims);
    shape_append(&shape, count);
    shape_append(&shape, length);
    shape_append(&shape, parts);
    Map map = map_identity(&shape);
    Size run = size_add(size_mul(map.index[batch], parts), map.index[batch + 2]);
    map.index[batch] = size_add(size_add(start, size_mul(run, length)), map.index[batch + 1]);
    map.rank = batch + 1;
    return ir_map(b, packed, shape, &map);
}

static Factors factor(Builder *b, FactorKind kind, Value *m, Size left, Size right)
{
    Value *packed = ir_factor(b, kind, m, left, right);
    Size rows = size_along(m, ROWS);
    Size parts = last_size(m);
    Size start = smaller_side(m);
    Factors f = {.values = ir_slice(b, packed, packed->shape.rank - 1, ir_size(b, 0), start, 1)};
    f.left = matrices_transpose(b, vectors_at(b, packed, start, left, rows, parts));
    start = size_add(start, size_mul(size_mul(left, rows), parts));
    f.right = vectors_at(b, packed, start, right, size_along(m, COLUMNS), parts);
    return f;
}

typedef enum { NO_VECTORS, REDUCED, FULL } Extent;

static Size vector_count(Builder *b, const Value *m, Extent extent, int side)
{
    return extent == FULL      ? size_along(m, side)
           : extent == REDUCED ? smaller_side(m)
                               : ir_size(b, 0);
}

/* Eager raises an error for a NaN, and gives NaN for an infinity. */
static Factors svd(Builder *b, Value *m, Extent extent)
{
    ir_check_all(b, ir_eq(b, m, m), CHECK_ASSERTION, "a matrix with a NaN has no singular values");
    return factor(b, FACTOR_SINGULAR, m, vector_count(b, m, extent, ROWS),
                  vector_count(b, m, extent, COLUMNS));
}

Value *singular_values(Builder *b, Value *m)
{
    return svd(b, m, NO_VECTORS).values;
}

static Factors eigh(Builder *b, Value *lower, Extent extent)
{
    Factors f = factor(b, FACTOR_EIGEN, lower, vector_count(b, lower, extent, ROWS), ir_size(b, 0));
    ir_check_all(b, ir_eq(b, f.values, f.values), CHECK_ASSERTION,
                 "a matrix that is not finite has no eigenvalues");
    f.right = matrices_adjoint(b, f.left);
    return f;
}

/* What eager returns in place of a result that was not asked for. */
static Value *nothing(Builder *b, DType dtype)
{
    return ir_fill(b, dtype, (Shape){1, {ir_size(b, 0)}}, (Scalar){0});
}

static Argument matrices_if(Builder *b, bool is_wanted, Value *m)
{
    Shape empty = {2, {ir_size(b, 0), last_size(m)}};
    return result_of_parts(b, is_wanted ? m : ir_fill(b, m->dtype, empty, (Scalar){0}));
}

static Argument svd_results(Builder *b, Factors f, bool has_vectors)
{
    Argument results[] = {matrices_if(b, has_vectors, f.left), argument_tensor(f.values), {0}};
    results[2] = matrices_if(b, has_vectors, f.right);
    return argument_list(b, 3, results);
}

/* The variant is the default of `full_matrices`. run_decompositions() asks for vectors even where
 * only the values are used. */
static Argument decompose_svd(Builder *b, Call *call)
{
    arg_ignore(call, "driver");
    bool has_vectors = arg_bool_or(call, "compute_uv", true) &&
                       (call_result_is_used(call, 0) || call_result_is_used(call, 2));
    Extent extent = arg_bool_or(call, "full_matrices", call->row->variant) ? FULL : REDUCED;
    Value *m = arg_with_parts(call, "A", 2);
    return svd_results(b, svd(b, m, has_vectors ? extent : NO_VECTORS), has_vectors);
}

static Value *zero_square(Builder *b, const Value *m, int side)
{
    Shape shape = m->shape;
    shape.dims[shape.rank - ROWS] = shape.dims[shape.rank - COLUMNS] = size_along(m, side);
    return ir_fill(b, m->dtype, shape, (Scalar){0});
}

/* torch.svd gives V and not its adjoint, and zeros for vectors that were not asked for. */
static Argument decompose_older_svd(Builder *b, Call *call)
{
    bool has_vectors = arg_bool_or(call, "compute_uv", true);
    Extent extent = arg_bool_or(call, "some", true) ? REDUCED : FULL;
    Value *m = arg_with_parts(call, "self", 2);
    Factors f = svd(b, m, has_vectors ? extent : NO_VECTORS);
    f.left = has_vectors ? f.left : zero_square(b, m, ROWS);
    f.right = has_vectors ? matrices_adjoint(b, f.right) : zero_square(b, m, COLUMNS);
    return svd_results(b, f, true);
}

static Value *decompose_svdvals(Builder *b, Call *call)
{
    arg_ignore(call, "driver");
    return singular_values(b, arg_with_parts(call, "A", 2));
}

/* The row's data is the name of the matrix, and its variant the extent of the vectors. */
static Argument decompose_eigh(Builder *b, Call *call)
{
    static const char *const triangles[] = {"L", "U", "l", "u", NULL};
    Value *m = arg_square(call, call->row->data);
    m = arg_choice(call, "UPLO", triangles) % 2 ? matrices_adjoint(b, m) : m;
    bool has_vectors =
        arg_bool_or(call, "compute_v", call->row->variant) && call_result_is_used(call, 1);
    Factors f = eigh(b, m, has_vectors ? REDUCED : NO_VECTORS);
    if (call->row->variant == NO_VECTORS)
        return argument_tensor(f.values);
    Argument results[] = {argument_tensor(f.values), matrices_if(b, has_vectors, f.left)};
    return argument_list(b, 2, results);
}

/* The row's data is the name of the matrix. */
static Argument decompose_qr(Builder *b, Call *call)
{
    static const char *const modes[] = {"reduced", "complete", "r", NULL};
    static const Extent extents[] = {REDUCED, FULL, NO_VECTORS};
    Extent extent =
        arg_bool_or(call, "some", true) ? extents[arg_choice(call, "mode", modes)] : FULL;
    Value *m = arg_with_parts(call, call->row->data, 2);
    Factors f = factor(b, FACTOR_QR, m, vector_count(b, m, extent, ROWS),
                       vector_count(b, m, extent == FULL ? FULL : REDUCED, ROWS));
    Argument results[2] = {matrices_if(b, extent != NO_VECTORS, f.left)};
    results[1] = result_of_parts(b, f.right);
    return argument_list(b, 2, results);
}

/* The precision times the longer side. */
static Value *usual_tolerance(Builder *b, const Value *m)
{
    Size longer = size_max(size_along(m, ROWS), size_along(m, COLUMNS));
    return times(b, size_as(b, longer, m->dtype),
                 m->dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON);
}

/* Which values count. The tolerances are one for all matrices, or one for each. */
static Value *exceeds(Builder *b, Value *values, Value *absolute, Value *relative)
{
    Value *sizes = ir_abs(b, values);
    Value *largest = ir_reduce(b, ELEMENT_MAX, sizes, axis_bit(sizes->shape.rank - 1));
    Value *limit = ir_mul(b, ir_unsqueeze(b, relative, relative->shape.rank), largest);
    return ir_lt(b, ir_max(b, ir_unsqueeze(b, absolute, absolute->shape.rank), limit), sizes);
}

static Value *exceeds_given_tolerances(Call *call, const Value *m, Value *values)
{
    Builder *b = call->builder;
    Value *zero = number_like(b, m, 0);
    if (arg_given(call, "tol"))
        return exceeds(b, values, arg_as_or(call, "tol", m->dtype, 0), zero);
    if (arg_given(call, "rcond") || !strcmp(call->row->name, "aten.pinverse"))
        return exceeds(b, values, zero, arg_as_or(call, "rcond", m->dtype, 1e-15));
    Value *absolute = arg_as_or(call, "atol", m->dtype, 0);
    if (arg_given(call, "rtol"))
        return exceeds(b, values, absolute, arg_as_or(call, "rtol", m->dtype, 0));
    Value *usual = usual_tolerance(b, m);
    return exceeds(b, values, absolute, number_if(b, above(b, absolute, 0), 0, usual));
}

static Value *count_true(Builder *b, Value *flags)
{
    uint32_t last = axis_bit(flags->shape.rank - 1);
    return ir_drop_axes(b, sum_over(b, ir_cast(b, flags, DTYPE_I64), last), last);
}

/* The reciprocals of the values that count, as a column. */
static Value *inverse_values(Builder *b, Value *values, Value *counts)
{
    Value *inverses = only_if(b, counts, reciprocal(b, values));
    int rank = inverses->shape.rank;
    return ir_unsqueeze(b, ir_unsqueeze(b, inverses, rank), rank);
}

static Factors spectrum(Call *call, const char *name, Extent extent)
{
    if (arg_bool_or(call, "hermitian", false))
        return eigh(call->builder, arg_square(call, name), extent);
    return svd(call->builder, arg_with_parts(call, name, 2), extent);
}

static Value *decompose_matrix_rank(Builder *b, Call *call)
{
    const char *name = arg_given(call, "input") ? "input" : "self";
    Value *values = spectrum(call, name, NO_VECTORS).values;
    return count_true(b, exceeds_given_tolerances(call, arg_with_parts(call, name, 2), values));
}

static Argument decompose_pinv(Builder *b, Call *call)
{
    Factors f = spectrum(call, "self", REDUCED);
    Value *counts = exceeds_given_tolerances(call, arg_with_parts(call, "self", 2), f.values);
    Value *scaled = matrices_adjoint(b, f.left);
    scaled = ir_mul(b, scaled, inverse_values(b, f.values, counts));
    return result_of_parts(b, matrices_multiply(b, matrices_adjoint(b, f.right), scaled));
}

/* The squared length of each column of a * solution - sides, which eager gives only if every matrix
 * is tall and of full rank. For a batch that decides the result's rank, which cannot vary. */
static Value *residuals(Builder *b, Value *a, Value *solution, Value *sides, Value *counts)
{
    Size is_given = size_less(size_along(a, COLUMNS), size_along(a, ROWS));
    bool is_batch = solution->shape.rank > ROWS;
    if (is_batch ? !ir_decide(b, is_given, true, "whether the matrices are tall")
                 : size_is(is_given, 0))
        return nothing(b, a->dtype);
    Value *errors = square(b, ir_sub(b, matrices_multiply(b, a, solution), sides));
    uint32_t axes = axis_bit(errors->shape.rank - ROWS) | axis_bit(errors->shape.rank - PARTS);
    Value *sums = ir_drop_axes(b, sum_over(b, errors, axes), axes);
    if (is_batch) {
        ir_check_all(b, counts, CHECK_PATH,
                     "a batch has `residuals` only if every matrix is of full rank");
        return sums;
    }
    Value *is_full = ir_reduce(b, ELEMENT_MIN, counts, axes_between(0, counts->shape.rank));
    is_given = size_and(is_given, ir_read(b, is_full, (Range){0, 1}));
    return ir_slice(b, sums, 0, ir_size(b, 0), size_mul(is_given, sums->shape.dims[0]), 1);
}

/* Every driver is served by the SVD, and decides only which results are empty. */
static Argument decompose_lstsq(Builder *b, Call *call)
{
    enum { GELSY, GELS, GELSD, GELSS };
    static const char *const drivers[] = {"gelsy", "gels", "gelsd", "gelss", NULL};
    int driver = arg_choice(call, "driver", drivers);
    bool are_vectors;
    Value *a = arg_with_parts(call, "self", 2);
    Value *sides = arg_sides(call, "b", a, &are_vectors);
    Factors f = svd(b, a, REDUCED);

    /* `gels` takes the rank to be full. To the others' LAPACK, a negative limit is the precision.
     */
    Value *zero = number_like(b, a, 0);
    Value *limit =
        arg_given(call, "rcond") ? arg_as_or(call, "rcond", a->dtype, 0) : usual_tolerance(b, a);
    limit =
        number_if(b, below(b, limit, 0), a->dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON, limit);
    Value *counts = exceeds(b, f.values, zero, driver == GELS ? zero : limit);
    Value *solution = matrices_multiply(b, matrices_adjoint(b, f.left), sides);
    solution = ir_mul(b, solution, inverse_values(b, f.values, counts));
    solution = matrices_multiply(b, matrices_adjoint(b, f.right), solution);

    Argument results[4] = {result_of_sides(b, solution, are_vectors)};
    results[1] = argument_tensor(driver == GELSY || !call_result_is_used(call, 1)
                                     ? nothing(b, a->dtype)
                                     : residuals(b, a, solution, sides, counts));
    results[2] = argument_tensor(driver == GELS ? nothing(b, DTYPE_I64) : count_true(b, counts));
    results[3] = argument_tensor(driver >= GELSD ? f.values : nothing(b, a->dtype));
    return argument_list(b, 4, results);
}

static Value *matrix_norm(Call *call, Argument m, Argument order)
{
    return CALL_OPERATOR(call, "aten.linalg_matrix_norm.default", argument_named("self", m),
                         argument_named("ord", order))
        .value;
}

static Value *decompose_cond(Builder *b, Call *call)
{
    Value *m = arg_with_parts(call, "self", 2);
    if (size_is(smaller_side(m), 0))
        return ir_fill(b, m->dtype, batch_of(m), (Scalar){0});
    Argument order = arg(call, "p");
    double number = order.kind == ARGUMENT_STRING ? 0 : arg_float_or(call, "p", 2);
    if (fabs(number) == 2) {
        Value *values = singular_values(b, m);
        ir_check(b, size_less(ir_size(b, 0), last_size(values)), CHECK_SIZE_MISMATCH,
                 "the matrix is empty");
        int last = values->shape.rank - 1;
        Value *largest = element_at(b, values, last, ir_size(b, 0));
        Value *smallest = element_at(b, values, last, size_add_int(last_size(values), -1));
        return number > 0 ? ir_div(b, largest, smallest) : ir_div(b, smallest, largest);
    }
    Argument self = arg(call, "self");
    Argument inverse = CALL_OPERATOR(call, "aten.linalg_inv_ex.default", argument_named("A", self));
    Value *product = matrix_norm(call, self, order);
    product = ir_mul(b, product, matrix_norm(call, inverse.items[0], order));
    return number_if(b, above(b, inverse.items[1].value, 0), INFINITY, product);
}

static const Operator rows[] = {
    {"aten.linalg_svd", .general = decompose_svd, .variant = true},
    {"aten._linalg_svd", .general = decompose_svd, .variant = false},
    {"aten.svd", .general = decompose_older_svd},
    {"aten.linalg_svdvals", .tensor = decompose_svdvals},
    {"aten.linalg_eigh", .general = decompose_eigh, .data = "self", .variant = REDUCED},
    {"aten._linalg_eigh", .general = decompose_eigh, .data = "A", .variant = REDUCED},
    {"aten.linalg_eigvalsh", .general = decompose_eigh, .data = "self", .variant = NO_VECTORS},
    {"aten.linalg_qr", .general = decompose_qr, .data = "A"},
    {"aten.qr", .general = decompose_qr, .data = "self"},
    {"aten.linalg_matrix_rank", .tensor = decompose_matrix_rank},
    {"aten.linalg_pinv", .general = decompose_pinv},
    {"aten.pinverse", .general = decompose_pinv},
    {"aten.linalg_lstsq", .general = decompose_lstsq},
    {"aten.linalg_cond", .tensor = decompose_cond},
};
OPERATOR_GROUP(factorizations, rows);
