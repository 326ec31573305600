/* Inverses, solutions, determinants and Cholesky factors of batches of square matrices. Each is a
 * loop over the columns whose body updates the whole matrix, which suits the small ones that
 * models use for geometry, beamforming and normalising flows. */
#include "operators/matrices.h"

/* One row or column, whose axis is kept. */
static Value *line(Builder *b, Value *m, int from_end, Size index)
{
    return ir_slice(b, m, m->shape.rank - from_end, index, ir_size(b, 1), 1);
}

/* For each element, how many rows it lies below the diagonal. */
static Value *depth_below_diagonal(Builder *b, const Value *m)
{
    Size n = size_along(m, COLUMNS);
    return ir_iota(b, (Shape){3, {n, n, ir_size(b, 1)}},
                   size_sub(size_index(0, n), size_index(1, n)));
}

static Value *one_like(Builder *b, const Value *m)
{
    return ir_cast(b, equals(b, count_up(b, last_size(m)), 0), m->dtype);
}

static Value *identity_like(Builder *b, const Value *m)
{
    Value *is_diagonal = equals(b, depth_below_diagonal(b, m), 0);
    return only_if(b, is_diagonal, one_like(b, m));
}

static Value *triangle(Builder *b, Value *m, bool is_upper)
{
    Value *depth = depth_below_diagonal(b, m);
    return only_if(b, is_upper ? below(b, depth, 1) : above(b, depth, -1), m);
}

typedef struct {
    Value *solution;
    Value *pivots; /* a column, negated at each exchange of rows, so that its product is det(a) */
} Elimination;

/* Gauss-Jordan elimination with partial pivoting, on a and the right-hand sides together. */
static Elimination eliminate(Builder *b, Value *a, Value *sides)
{
    Size n = size_along(a, COLUMNS);
    Value *halves[] = {a, sides};
    Shape batches[] = {a->shape, sides->shape};
    for (int i = 0; i < 2; i++)
        batches[i].dims[batches[i].rank - COLUMNS] = ir_size(b, 1);
    ir_require_equal(b, size_along(sides, ROWS), n, "the rows of the two sides");
    Shape column = ir_broadcast_shapes(b, &batches[0], &batches[1]);
    int across = column.rank - COLUMNS;
    int down = column.rank - ROWS;
    for (int i = 0; i < 2; i++) {
        Shape shape = column;
        shape.dims[across] = size_along(halves[i], COLUMNS);
        halves[i] = ir_broadcast(b, halves[i], shape);
    }
    Value *carried[] = {ir_concat(b, 2, halves, across), NULL};
    carried[1] = ir_broadcast(b, number_like(b, a, 1), column);
    if (size_is(n, 0))
        return (Elimination){halves[1], carried[1]};

    Repeat r = repeat_begin(b, n, 2, carried);
    Builder *body = &r.body;
    Value *row = positions(body, carried[0], down);
    Value *current = ir_from_size(body, r.step);
    Value *is_current = ir_eq(body, row, current);
    Value *size = parts_modulus(body, line(body, carried[0], COLUMNS, r.step));
    size = number_if(body, ir_lt(body, row, current), -1, size);
    Value *best = position_of_extreme(body, ELEMENT_MAX, size, down);
    Value *pivot_row = take_along(body, carried[0], down, best);
    Value *pivot = line(body, pivot_row, COLUMNS, r.step);
    Value *is_zero = equals(body, parts_modulus(body, pivot), 0);
    pivot_row = parts_divide(body, pivot_row, number_if(body, is_zero, 1, pivot));
    Value *m = line(body, carried[0], ROWS, r.step);
    m = ir_select(body, ir_eq(body, row, best), m, carried[0]);
    m = ir_sub(body, m, parts_multiply(body, line(body, m, COLUMNS, r.step), pivot_row));
    carried[0] = ir_select(body, is_current, pivot_row, m);
    Value *negated = ir_neg(body, pivot);
    pivot = ir_select(body, ir_eq(body, best, current), pivot, negated);
    carried[1] = ir_select(body, is_current, pivot, carried[1]);
    repeat_finish(b, &r);
    return (Elimination){ir_slice(b, carried[0], across, n, size_along(sides, COLUMNS), 1),
                         carried[1]};
}

/* As LAPACK's `info`: the number from 1 of the first row that failed in each matrix of `a`, or 0.
 * `failed` is a column of bools, in a batch that may have been broadcast. */
static Value *first_failure(Builder *b, Value *failed, const Value *a)
{
    int down = failed->shape.rank - ROWS;
    Value *numbers = ir_cast(b, plus(b, positions(b, failed, down), 1), DTYPE_I32);
    numbers = number_if(b, ir_not(b, failed), INT32_MAX, numbers);
    Value *first = ir_reduce(b, ELEMENT_MIN, numbers, axis_bit(down));
    first = ir_drop_axes(b, first,
                         axes_between(down, first->shape.rank) |
                             axes_between(0, first->shape.rank - a->shape.rank));
    Shape batch = batch_of(a);
    Map own = map_identity(&batch);
    return ir_map(b, only_if(b, below(b, first, INT32_MAX), first), batch, &own);
}

/* A row's variant is the position of `info` among its results. With none, a failure ends the run.
 */
static Value *checked(Call *call, Value *failed, const Value *a, const char *message)
{
    Builder *b = call->builder;
    if (arg_bool_or(call, "check_errors", !call->row->variant))
        ir_check_all(b, ir_not(b, failed), CHECK_ASSERTION, message);
    return first_failure(b, failed, a);
}

static Argument with_info(Call *call, Argument result, Value *info)
{
    /* The LU factors and pivots that one operator also returns serve only its gradient. */
    Argument items[] = {result, {.kind = ARGUMENT_NONE}, {.kind = ARGUMENT_NONE}, {0}};
    int count = call->row->variant + 1;
    items[count - 1] = argument_tensor(info);
    return count > 1 ? argument_list(call->builder, count, items) : result;
}

/* With `left` false the unknown is on the left of a. */
static Value *solve(Call *call, Value *a, Value *sides, Value **info)
{
    Builder *b = call->builder;
    bool is_left = arg_bool_or(call, "left", true);
    a = is_left ? a : matrices_transpose(b, a);
    Elimination e = eliminate(b, a, is_left ? sides : matrices_transpose(b, sides));
    *info = checked(call, equals(b, parts_modulus(b, e.pivots), 0), a, "a matrix is singular");
    return is_left ? e.solution : matrices_transpose(b, e.solution);
}

/* The row's data is the name of the matrix. */
static Argument decompose_inverse(Builder *b, Call *call)
{
    Value *info;
    Value *a = arg_square(call, call->row->data);
    Value *inverse = solve(call, a, identity_like(b, a), &info);
    return with_info(call, result_of_parts(b, inverse), info);
}

static Argument decompose_solve(Builder *b, Call *call)
{
    Value *info;
    bool are_vectors;
    Value *a = arg_square(call, "A");
    Value *solution = solve(call, a, arg_sides(call, "B", a, &are_vectors), &info);
    return with_info(call, result_of_sides(b, solution, are_vectors), info);
}

static Value *arg_triangle(Call *call, const char *name)
{
    Builder *b = call->builder;
    Value *a = triangle(b, arg_square(call, name), arg_bool_or(call, "upper", true));
    if (!arg_bool_or(call, "unitriangular", false))
        return a;
    Value *is_diagonal = equals(b, depth_below_diagonal(b, a), 0);
    return ir_select(b, is_diagonal, one_like(b, a), a);
}

static Argument decompose_solve_triangular(Builder *b, Call *call)
{
    Value *info;
    Value *a = arg_triangle(call, "self");
    return result_of_parts(b, solve(call, a, arg_sides(call, "B", a, NULL), &info));
}

/* The older spelling also returns the matrix, in the batch of the solution. */
static Argument decompose_triangular_solve(Builder *b, Call *call)
{
    Value *info;
    Value *a = arg_triangle(call, "A");
    a = arg_bool_or(call, "transpose", false) ? matrices_transpose(b, a) : a;
    Value *solution = solve(call, a, arg_sides(call, "self", a, NULL), &info);
    Shape shape = solution->shape;
    shape.dims[shape.rank - COLUMNS] = size_along(a, COLUMNS);
    Argument results[2] = {result_of_parts(b, solution)};
    results[1] = result_of_parts(b, ir_broadcast(b, arg_square(call, "A"), shape));
    return argument_list(b, 2, results);
}

/* run_decompositions() puts this after each operator that reports failures in a result. */
static Argument decompose_check_errors(Builder *b, Call *call)
{
    ir_check_all(b, equals(b, arg_tensor(call, "info"), 0), CHECK_ASSERTION,
                 format_string(b->context, "%s: a matrix is singular, or not positive definite",
                               arg_string_or(call, "api_name", "linalg")));
    arg_ignore(call, "is_matrix");
    return argument_list(b, 0, NULL);
}

static Value *over_pivots(Builder *b, ElementOp op, Value *x)
{
    uint32_t axes = axes_between(x->shape.rank - ROWS, x->shape.rank - PARTS);
    return ir_drop_axes(b, ir_reduce(b, op, x, axes), axes);
}

static Value *product_of_pivots(Builder *b, Value *x)
{
    if (size_is(last_size(x), 1))
        return over_pivots(b, ELEMENT_MUL, x);
    Value *product = ir_broadcast(b, one_like(b, x),
                                  shape_with_axis(batch_of(x), x->shape.rank - ROWS, last_size(x)));
    if (size_is(size_along(x, ROWS), 0))
        return product;
    Repeat r = repeat_begin(b, size_along(x, ROWS), 1, &product);
    Value *pivot = line(&r.body, x, ROWS, r.step);
    product = parts_multiply(&r.body, product, ir_reshape(&r.body, pivot, product->shape));
    repeat_finish(b, &r);
    return product;
}

enum { DETERMINANT, ITS_LOG, ITS_SIGN_AND_LOG, WITH_FACTORS = 4 };

static Argument decompose_determinant(Builder *b, Call *call)
{
    Value *a = arg_square(call, call->row->data);
    Value *no_sides = ir_slice(b, a, a->shape.rank - COLUMNS, ir_size(b, 0), ir_size(b, 0), 1);
    Value *pivots = eliminate(b, a, no_sides).pivots;
    int kind = call->row->variant & ~WITH_FACTORS;
    Argument results[4] = {0};
    if (kind == DETERMINANT) {
        results[0] = result_of_parts(b, product_of_pivots(b, pivots));
        return call->row->variant & WITH_FACTORS ? argument_list(b, 3, results) : results[0];
    }
    Value *sizes = parts_modulus(b, pivots);
    Value *is_regular = ir_not(b, equals(b, sizes, 0));
    Value *sign = product_of_pivots(b, only_if(b, is_regular, ir_div(b, pivots, sizes)));
    results[0] = result_of_parts(b, sign);
    results[1] = result_of_parts(b, over_pivots(b, ELEMENT_ADD, ir_log(b, sizes)));
    if (kind == ITS_SIGN_AND_LOG)
        return argument_list(b, call->row->variant & WITH_FACTORS ? 4 : 2, results);
    if (results[0].kind == ARGUMENT_TENSOR)
        return argument_tensor(number_if(b, below(b, results[0].value, 0), NAN, results[1].value));
    Complex z = complex_split(b, sign);
    return argument_from_parts(b, results[1].value, arc_tangent(b, z.imaginary, z.real));
}

/* Each round finishes one column, and subtracts its outer product from those after it. */
static Value *cholesky_factor(Builder *b, Value *m)
{
    if (size_is(size_along(m, COLUMNS), 0))
        return m;
    Repeat r = repeat_begin(b, size_along(m, COLUMNS), 1, &m);
    Builder *body = &r.body;
    Value *column = line(body, m, COLUMNS, r.step);
    Value *pivot = parts_real(body, line(body, column, ROWS, r.step));
    column = ir_div(body, column, ir_sqrt(body, pivot));
    Value *updated = ir_sub(body, m, parts_multiply(body, column, matrices_adjoint(body, column)));
    Value *ahead = positions(body, m, m->shape.rank - COLUMNS);
    ahead = ir_sub(body, ahead, ir_from_size(body, r.step));
    m = ir_select(body, above(body, ahead, 0), updated, m);
    m = ir_select(body, equals(body, ahead, 0), column, m);
    repeat_finish(b, &r);
    return triangle(b, m, false);
}

static Argument decompose_cholesky(Builder *b, Call *call)
{
    bool is_upper = arg_bool_or(call, "upper", false);
    Value *a = arg_square(call, "self");
    Value *lower = cholesky_factor(b, is_upper ? matrices_transpose(b, a) : a);
    Value *failed = ir_reduce(b, ELEMENT_MAX, is_nan(b, parts_real(b, lower)),
                              axis_bit(a->shape.rank - COLUMNS));
    Value *info = checked(call, failed, a, "a matrix is not positive definite");
    return with_info(call, result_of_parts(b, is_upper ? matrices_transpose(b, lower) : lower),
                     info);
}

/* The row's data is the name of the factor. */
static Argument decompose_cholesky_solve(Builder *b, Call *call)
{
    Value *info;
    bool is_upper = arg_bool_or(call, "upper", false);
    Value *factor = arg_square(call, call->row->data);
    Value *lower = triangle(b, is_upper ? matrices_adjoint(b, factor) : factor, false);
    Value *sides = arg_given(call, "input2") ? arg_sides(call, "self", factor, NULL)
                                             : identity_like(b, factor);
    sides = solve(call, lower, sides, &info);
    return result_of_parts(b, solve(call, matrices_adjoint(b, lower), sides, &info));
}

/* By repeated squaring. */
static Argument decompose_matrix_power(Builder *b, Call *call)
{
    Value *info;
    Value *a = arg_square(call, "self");
    int64_t n = arg_int(call, "n");
    a = n < 0 ? solve(call, a, identity_like(b, a), &info) : a;
    Value *power = NULL;
    for (; n; n /= 2, a = matrices_multiply(b, a, a))
        if (n % 2)
            power = power ? matrices_multiply(b, power, a) : a;
    return result_of_parts(b, power ? power : ir_broadcast(b, identity_like(b, a), a->shape));
}

static const Operator rows[] = {
    {"aten.inverse", .general = decompose_inverse, .data = "self"},
    {"aten.linalg_inv", .general = decompose_inverse, .data = "A"},
    {"aten.linalg_inv_ex", .general = decompose_inverse, .data = "A", .variant = 1},
    {"aten.linalg_solve", .general = decompose_solve},
    {"aten.linalg_solve_ex", .general = decompose_solve, .variant = 1},
    {"aten._linalg_solve_ex", .general = decompose_solve, .variant = 3},
    {"aten.linalg_solve_triangular", .general = decompose_solve_triangular},
    {"aten.triangular_solve", .general = decompose_triangular_solve},
    {"aten._linalg_check_errors", .general = decompose_check_errors, .has_effect = true},
    {"aten.det", .general = decompose_determinant, .data = "self"},
    {"aten.linalg_det", .general = decompose_determinant, .data = "A"},
    {"aten._linalg_det", .general = decompose_determinant, .data = "A", .variant = WITH_FACTORS},
    {"aten.logdet", .general = decompose_determinant, .data = "self", .variant = ITS_LOG},
    {"aten.slogdet", .general = decompose_determinant, .data = "self", .variant = ITS_SIGN_AND_LOG},
    {"aten.linalg_slogdet", .general = decompose_determinant, .data = "A",
     .variant = ITS_SIGN_AND_LOG},
    {"aten._linalg_slogdet", .general = decompose_determinant, .data = "A",
     .variant = ITS_SIGN_AND_LOG | WITH_FACTORS},
    {"aten.cholesky", .general = decompose_cholesky},
    {"aten.linalg_cholesky", .general = decompose_cholesky},
    {"aten.linalg_cholesky_ex", .general = decompose_cholesky, .variant = 1},
    {"aten.cholesky_solve", .general = decompose_cholesky_solve, .data = "input2"},
    {"aten.cholesky_inverse", .general = decompose_cholesky_solve, .data = "self"},
    {"aten.matrix_power", .general = decompose_matrix_power},
    {"aten.linalg_matrix_power", .general = decompose_matrix_power},
};
OPERATOR_GROUP(linear_systems, rows);
