/* Inverses, solutions, determinants and Cholesky factors of batches of square matrices. Each is a
 * loop over the columns whose body updates the whole matrix, which suits the small ones that
 * models use for geometry and normalising flows. */
#include "operators/vocabulary.h"

static Value *arg_square(Call *call, const char *name)
{
    Builder *b = call->builder;
    Value *x = arg_of_rank(call, name, 2, MAX_RANK);
    ir_require_equal(b, x->shape.dims[x->shape.rank - 2], last_size(x),
                     "the rows and columns of a square matrix");
    if (!dtype_is_float(x->dtype))
        fail(b->context, "`%s` must hold floats, but is %s", name, dtype_user_name(x->dtype));
    return x;
}

static Value *transposed(Builder *b, Value *x)
{
    return ir_move_axis(b, x, x->shape.rank - 2, x->shape.rank - 1);
}

/* Index `index` of an axis that is kept: the last (1) or the last but one (2). */
static Value *line(Builder *b, Value *x, int from_end, Size index)
{
    return ir_slice(b, x, x->shape.rank - from_end, index, ir_size(b, 1), 1);
}

/* For each element, how many rows it lies below the diagonal. */
static Value *depth_below_diagonal(Builder *b, Size n)
{
    return ir_iota(b, (Shape){2, {n, n}}, size_sub(size_index(0, n), size_index(1, n)));
}

static Value *identity_like(Builder *b, const Value *x)
{
    return ir_cast(b, equals(b, depth_below_diagonal(b, last_size(x)), 0), x->dtype);
}

static Value *triangle(Builder *b, Value *x, bool is_upper)
{
    Value *depth = depth_below_diagonal(b, last_size(x));
    return only_if(b, is_upper ? below(b, depth, 1) : above(b, depth, -1), x);
}

typedef struct {
    Value *solution;
    Value *pivots; /* [..., n, 1], negated at each exchange of rows, so their product is det(a) */
} Elimination;

/* Gauss-Jordan elimination with partial pivoting, on a and the right-hand sides together. */
static Elimination eliminate(Builder *b, Value *a, Value *sides)
{
    Size n = last_size(a);
    Value *parts[] = {a, sides};
    Shape batches[] = {a->shape, sides->shape};
    batches[0].dims[batches[0].rank - 1] = batches[1].dims[batches[1].rank - 1] = ir_size(b, 1);
    ir_require_equal(b, sides->shape.dims[sides->shape.rank - 2], n, "the rows of the two sides");
    Shape column = ir_broadcast_shapes(b, &batches[0], &batches[1]);
    int last = column.rank - 1;
    for (int i = 0; i < 2; i++) {
        Shape shape = column;
        shape.dims[last] = last_size(parts[i]);
        parts[i] = ir_broadcast(b, parts[i], shape);
    }
    Value *carried[] = {ir_concat(b, 2, parts, last), NULL};
    carried[1] = ir_broadcast(b, number_like(b, a, 1), column);
    if (size_is(n, 0))
        return (Elimination){parts[1], carried[1]};

    Repeat r = repeat_begin(b, n, 2, carried);
    Builder *body = &r.body;
    Value *row = positions(body, carried[0], last - 1);
    Value *current = ir_from_size(body, r.step);
    Value *is_current = ir_eq(body, row, current);
    Value *size = ir_abs(body, line(body, carried[0], 1, r.step));
    size = number_if(body, ir_lt(body, row, current), -1, size);
    Value *best = position_of_extreme(body, ELEMENT_MAX, size, last - 1);
    Value *pivot_row = take_along(body, carried[0], last - 1, best);
    Value *pivot = line(body, pivot_row, 1, r.step);
    pivot_row = ir_div(body, pivot_row, number_if(body, equals(body, pivot, 0), 1, pivot));
    Value *m = line(body, carried[0], 2, r.step);
    m = ir_select(body, ir_eq(body, row, best), m, carried[0]);
    m = ir_sub(body, m, ir_mul(body, line(body, m, 1, r.step), pivot_row));
    carried[0] = ir_select(body, is_current, pivot_row, m);
    Value *negated = ir_neg(body, pivot);
    pivot = ir_select(body, ir_eq(body, best, current), pivot, negated);
    carried[1] = ir_select(body, is_current, pivot, carried[1]);
    repeat_finish(b, &r);
    return (Elimination){ir_slice(b, carried[0], last, n, last_size(sides), 1), carried[1]};
}

static Value *solve(Builder *b, Value *a, Value *sides)
{
    Elimination e = eliminate(b, a, sides);
    ir_check_all(b, ir_cast(b, e.pivots, DTYPE_BOOL), CHECK_ASSERTION, "a matrix is singular");
    return e.solution;
}

/* With `left` false the unknown is on the left of a. */
static Value *solve_on_side(Builder *b, Call *call, Value *a, Value *sides)
{
    if (arg_bool_or(call, "left", true))
        return solve(b, a, sides);
    a = transposed(b, a);
    return transposed(b, solve(b, a, transposed(b, sides)));
}

/* The row's data is the name of the matrix. */
static Value *decompose_inverse(Builder *b, Call *call)
{
    Value *a = arg_square(call, call->row->data);
    return solve(b, a, identity_like(b, a));
}

static Value *decompose_solve(Builder *b, Call *call)
{
    Value *a = arg_square(call, "A");
    Value *sides = arg_of_rank(call, "B", 1, MAX_RANK);
    int rank = sides->shape.rank;
    bool is_vector = rank == 1 || rank == a->shape.rank - 1;
    for (int axis = 0; is_vector && rank > 1 && axis < rank; axis++)
        is_vector = ir_decide(b, size_equal(sides->shape.dims[axis], a->shape.dims[axis]), true,
                              "whether `B` is a batch of vectors");
    if (!is_vector)
        return solve_on_side(b, call, a, sides);
    Value *solution = solve_on_side(b, call, a, ir_unsqueeze(b, sides, rank));
    return ir_drop_axes(b, solution, axis_bit(solution->shape.rank - 1));
}

static Value *decompose_solve_triangular(Builder *b, Call *call)
{
    Value *a = triangle(b, arg_square(call, "self"), arg_bool_or(call, "upper", true));
    if (arg_bool_or(call, "unitriangular", false))
        a = number_if(b, equals(b, depth_below_diagonal(b, last_size(a)), 0), 1, a);
    return solve_on_side(b, call, a, arg_of_rank(call, "B", 2, MAX_RANK));
}

enum { DETERMINANT, ITS_LOG, ITS_SIGN_AND_LOG };

static Value *over_pivots(Builder *b, ElementOp op, Value *x)
{
    uint32_t axes = axes_between(x->shape.rank - 2, x->shape.rank);
    return ir_drop_axes(b, ir_reduce(b, op, x, axes), axes);
}

static Argument decompose_determinant(Builder *b, Call *call)
{
    Value *a = arg_square(call, call->row->data);
    Value *no_sides = ir_slice(b, a, a->shape.rank - 1, ir_size(b, 0), ir_size(b, 0), 1);
    Value *pivots = eliminate(b, a, no_sides).pivots;
    if (call->row->variant == DETERMINANT)
        return argument_tensor(over_pivots(b, ELEMENT_MUL, pivots));
    Value *sizes = ir_abs(b, pivots);
    Value *signs = only_if(b, above(b, sizes, 0), ir_div(b, pivots, sizes));
    Value *sign = over_pivots(b, ELEMENT_MUL, signs);
    Value *logarithm = over_pivots(b, ELEMENT_ADD, ir_log(b, sizes));
    if (call->row->variant == ITS_SIGN_AND_LOG)
        return RESULTS(b, sign, logarithm);
    return argument_tensor(number_if(b, below(b, sign, 0), NAN, logarithm));
}

/* Each round finishes one column, and subtracts its outer product from those after it. */
static Value *decompose_cholesky(Builder *b, Call *call)
{
    bool is_upper = arg_bool_or(call, "upper", false);
    Value *m = arg_square(call, "self");
    if (size_is(last_size(m), 0))
        return m;
    m = is_upper ? transposed(b, m) : m;

    Repeat r = repeat_begin(b, last_size(m), 1, &m);
    Builder *body = &r.body;
    Value *column = line(body, m, 1, r.step);
    column = ir_div(body, column, ir_sqrt(body, line(body, column, 2, r.step)));
    Value *updated = ir_sub(body, m, ir_mul(body, column, transposed(body, column)));
    Value *ahead = positions(body, m, m->shape.rank - 1);
    ahead = ir_sub(body, ahead, ir_from_size(body, r.step));
    m = ir_select(body, above(body, ahead, 0), updated, m);
    m = ir_select(body, equals(body, ahead, 0), column, m);
    repeat_finish(b, &r);

    m = triangle(b, m, false);
    ir_check_all(b, ir_eq(b, m, m), CHECK_ASSERTION, "a matrix is not positive definite");
    return is_upper ? transposed(b, m) : m;
}

/* The row's data is the name of the factor. */
static Value *decompose_cholesky_solve(Builder *b, Call *call)
{
    bool is_upper = arg_bool_or(call, "upper", false);
    Value *factor = arg_square(call, call->row->data);
    Value *lower = triangle(b, is_upper ? transposed(b, factor) : factor, false);
    Value *sides = arg_given(call, "input2") ? arg_of_rank(call, "self", 2, MAX_RANK)
                                             : identity_like(b, factor);
    sides = solve(b, lower, sides);
    return solve(b, transposed(b, lower), sides);
}

static const Operator rows[] = {
    {"aten.inverse", .tensor = decompose_inverse, .data = "self"},
    {"aten.linalg_inv", .tensor = decompose_inverse, .data = "A"},
    {"aten.linalg_solve", .tensor = decompose_solve},
    {"aten.linalg_solve_triangular", .tensor = decompose_solve_triangular},
    {"aten.det", .general = decompose_determinant, .data = "self"},
    {"aten.linalg_det", .general = decompose_determinant, .data = "A"},
    {"aten.logdet", .general = decompose_determinant, .data = "self", .variant = ITS_LOG},
    {"aten.slogdet", .general = decompose_determinant, .data = "self", .variant = ITS_SIGN_AND_LOG},
    {"aten.linalg_slogdet", .general = decompose_determinant, .data = "A",
     .variant = ITS_SIGN_AND_LOG},
    {"aten.cholesky", .tensor = decompose_cholesky},
    {"aten.linalg_cholesky", .tensor = decompose_cholesky},
    {"aten.cholesky_solve", .tensor = decompose_cholesky_solve, .data = "input2"},
    {"aten.cholesky_inverse", .tensor = decompose_cholesky_solve, .data = "self"},
};
OPERATOR_GROUP(linear_systems, rows);
