/* Matrix products. Each is one contraction in the result's own rank: batch axes broadcast through
 * its maps, and nothing is flattened. */
#include "operators/pairs.h"

static Shape batch_shape(const Value *x)
{
    return shape_of(x->shape.rank > 2 ? x->shape.rank - 2 : 0, x->shape.dims);
}

static Map batch_map(Builder *b, const Value *x, const Shape *batch)
{
    Shape own = batch_shape(x);
    return ir_broadcast_map(b, &own, batch);
}

static Size append_axis(Shape *shape, Size size)
{
    shape_append(shape, size);
    return size_index(shape->rank - 1, size);
}

/* Sums the last axis of x against the last (if `transposed`) or the last but one of y. */
static Value *product(Builder *b, Value *x, Value *y, bool transposed)
{
    int x_rank = x->shape.rank;
    int y_rank = y->shape.rank;
    if (x_rank == 0 || y_rank == 0)
        fail(b->context, "both operands need at least one dimension");
    if (x->dtype != y->dtype)
        fail(b->context, "the operands are %s and %s, but must have one type",
             dtype_user_name(x->dtype), dtype_user_name(y->dtype));
    int y_summed = transposed || y_rank == 1 ? y_rank - 1 : y_rank - 2;
    int y_kept = transposed ? y_rank - 2 : y_rank - 1;
    Size depth = last_size(x);
    if (size_is_equal(depth, y->shape.dims[y_summed]) == REFUTED)
        fail(b->context, "left operand has %s columns, but right operand has %s rows",
             size_text(depth), size_text(y->shape.dims[y_summed]));
    ir_require_equal(b, depth, y->shape.dims[y_summed], "the inner sizes of a matrix product");

    Shape x_batch = batch_shape(x);
    Shape y_batch = batch_shape(y);
    Shape shape = ir_broadcast_shapes(b, &x_batch, &y_batch);
    Map x_map = batch_map(b, x, &shape);
    Map y_map = batch_map(b, y, &shape);
    x_map.rank = x_rank;
    y_map.rank = y_rank;
    if (x_rank > 1)
        x_map.index[x_rank - 2] = append_axis(&shape, x->shape.dims[x_rank - 2]);
    if (y_rank > 1)
        y_map.index[y_kept] = append_axis(&shape, y->shape.dims[y_kept]);
    x_map.index[x_rank - 1] = y_map.index[y_summed] = size_index(shape.rank, depth);
    return ir_contract(b, x->dtype, shape, shape_of(1, &depth), x, &x_map, y, &y_map);
}

Value *matrix_product(Builder *b, Value *x, Value *y)
{
    return product(b, x, y, false);
}

Value *product_with_transpose(Builder *b, Value *x, Value *y)
{
    return product(b, x, y, true);
}

Value *linear_layer(Builder *b, Value *x, Value *matrix, Value *bias)
{
    Value *y = product_with_transpose(b, x, matrix);
    return bias ? ir_add(b, y, ir_cast(b, bias, y->dtype)) : y;
}

/* A complex bias is left to the caller. */
static Value *real_linear(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "input");
    Value *weight = arg_of_rank(call, "weight", 1, 2);
    return linear_layer(b, x, weight,
                        arg_is_complex(call, "bias") ? NULL : arg_tensor_or_null(call, "bias"));
}

static Argument decompose_linear(Builder *b, Call *call)
{
    return plus_complex_bias(call, apply_bilinear(b, call, real_linear, "input", "weight"), 0);
}

/* The row's data is the name of the right operand. */
static Value *real_matmul(Builder *b, Call *call)
{
    return matrix_product(b, arg_tensor(call, "self"), arg_tensor(call, call->row->data));
}

static Argument decompose_matmul(Builder *b, Call *call)
{
    return apply_bilinear(b, call, real_matmul, "self", call->row->data);
}

static Value *outer_product(Builder *b, Value *x, Value *y)
{
    DType dtype = promote_types(x->dtype, y->dtype);
    Value *column = along_axis(b, ir_cast(b, x, dtype), 0, 2);
    return ir_mul(b, column, ir_cast(b, y, dtype));
}

/* With a beta of zero, NaN in `self` does not reach the result. */
static bool drops_self(Call *call)
{
    Argument beta = arg(call, "beta");
    arg_ignore(call, "self");
    return beta.kind == ARGUMENT_FLOAT ? !beta.value && beta.real == 0
                                       : beta.size && size_is(beta.size, 0);
}

/* beta * self + alpha * term. */
static Value *add_to_self(Builder *b, Call *call, Value *term)
{
    Value *self = ir_cast(b, arg_tensor(call, "self"), term->dtype);
    term = times_arg(call, term, "alpha");
    return drops_self(call) ? term : ir_add(b, term, times_arg(call, self, "beta"));
}

static Argument complex_times_arg(Call *call, Argument z, const char *name)
{
    if (!arg_given(call, name))
        return z;
    return CALL_OPERATOR(call, "aten.mul.Scalar", argument_named("self", z),
                         argument_named("other", arg(call, name)));
}

enum { SUMS_BATCH = 1 };

/* The row's data is the names of the two factors. */
static Value *real_addmm_term(Builder *b, Call *call)
{
    const char *const *names = call->row->data;
    Value *x = arg_tensor(call, names[0]);
    Value *term = matrix_product(b, x, arg_tensor(call, names[1]));
    if (call->row->variant == SUMS_BATCH && term->shape.rank == 3)
        term = ir_drop_axes(b, sum_over(b, term, axis_bit(0)), axis_bit(0));
    return term;
}

static Argument decompose_addmm(Builder *b, Call *call)
{
    const char *const *names = call->row->data;
    Argument term = apply_bilinear(b, call, real_addmm_term, names[0], names[1]);
    if (term.kind != ARGUMENT_COMPLEX)
        return argument_tensor(add_to_self(b, call, term.value));
    term = complex_times_arg(call, term, "alpha");
    if (drops_self(call))
        return term;
    Argument self = complex_times_arg(call, arg(call, "self"), "beta");
    return argument_complex(
        ir_add(b, term.value, ir_cast(b, argument_pairs(b, self), term.value->dtype)));
}

static Value *decompose_addr(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "vec1", 1, 1);
    Value *y = arg_of_rank(call, "vec2", 1, 1);
    x = ir_cast(b, x, promote_types(arg_tensor(call, "self")->dtype, x->dtype));
    return add_to_self(b, call, outer_product(b, x, y));
}

static Value *real_outer(Builder *b, Call *call)
{
    return outer_product(b, arg_of_rank(call, "self", 1, 1), arg_of_rank(call, "vec2", 1, 1));
}

static Argument decompose_outer(Builder *b, Call *call)
{
    return apply_bilinear(b, call, real_outer, "self", "vec2");
}

static Value *decompose_bilinear(Builder *b, Call *call)
{
    Value *left = arg_of_rank(call, "input1", 1, MAX_RANK);
    Value *right = arg_of_rank(call, "input2", left->shape.rank, left->shape.rank);
    Value *weight = arg_of_rank(call, "weight", 3, 3);
    int last = left->shape.rank - 1;
    Value *row = ir_unsqueeze(b, ir_unsqueeze(b, left, last), last);
    Value *mixed = ir_drop_axes(b, matrix_product(b, row, weight), axis_bit(last + 1));
    Value *y = matrix_product(b, mixed, ir_unsqueeze(b, right, last + 1));
    return plus_arg(call, ir_drop_axes(b, y, axis_bit(last + 1)), "bias");
}

static Value *decompose_kron(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *y = arg_tensor(call, "other");
    DType dtype = promote_types(x->dtype, y->dtype);
    while (x->shape.rank < y->shape.rank)
        x = ir_unsqueeze(b, x, 0);
    while (y->shape.rank < x->shape.rank)
        y = ir_unsqueeze(b, y, 0);
    Shape shape = x->shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        shape.dims[axis] = size_mul(shape.dims[axis], y->shape.dims[axis]);
        x = ir_unsqueeze(b, x, axis + 1);
        y = ir_unsqueeze(b, y, axis);
    }
    x = ir_cast(b, x, dtype);
    return ir_reshape(b, ir_mul(b, x, ir_cast(b, y, dtype)), shape);
}

/* Component k of the result is component k + shift of x, cyclically. */
static Value *rotate_components(Builder *b, Value *x, int axis, int shift)
{
    Map map = map_identity(&x->shape);
    map.index[axis] = size_mod_int(size_add_int(map.index[axis], shift), 3);
    return ir_map(b, x, x->shape, &map);
}

enum { FIRST_TRIPLE = 1 };

static Value *decompose_cross(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "self", 1, MAX_RANK);
    int rank = x->shape.rank;
    Value *y = arg_of_rank(call, "other", rank, rank);
    int axis = call->row->variant == FIRST_TRIPLE ? 0 : rank - 1;
    while (axis < rank - 1 && !size_is(x->shape.dims[axis], 3))
        axis++;
    axis = arg_axis_or(call, "dim", rank, axis);
    ir_require_equal(b, x->shape.dims[axis], ir_size(b, 3), "the components of a cross product");
    ir_require_equal(b, y->shape.dims[axis], ir_size(b, 3), "the components of a cross product");
    Value *terms[2];
    for (int i = 0; i < 2; i++) {
        Value *factor = rotate_components(b, x, axis, 1 + i);
        terms[i] = ir_mul(b, factor, rotate_components(b, y, axis, 2 - i));
    }
    return ir_sub(b, terms[0], terms[1]);
}

static Value *decompose_trace(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "self", 2, 2);
    DType dtype = dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64;
    Size length = size_min(x->shape.dims[0], x->shape.dims[1]);
    Map map = {.rank = 2, .index = {size_index(0, length), size_index(0, length)}};
    Value *diagonal = ir_cast(b, ir_map(b, x, shape_of(1, &length), &map), dtype);
    return ir_drop_axes(b, sum_over(b, diagonal, 1), 1);
}

static Value *decompose_vecdot(Builder *b, Call *call)
{
    Value *products = at_least_vector(b, ir_mul(b, arg_tensor(call, "x"), arg_tensor(call, "y")));
    int rank = products->shape.rank;
    uint32_t axes = axis_bit(arg_axis_or(call, "dim", rank, rank - 1));
    return ir_drop_axes(b, sum_over(b, products, axes), axes);
}

/* A mixture of experts: rows up to offs[0] meet the first matrix, those from there up to offs[1]
 * the second, and so on. Rows past the last offset give zeros. */
static Value *decompose_grouped_mm(Builder *b, Call *call)
{
    enum { MOST_GROUPS = 4096 };
    const char *const *names = call->row->data;
    Value *x = arg_of_rank(call, names[0], 2, 2);
    Value *weights = arg_of_rank(call, names[1], 3, 3);
    Value *ends = ir_cast(b, arg_of_rank(call, "offs", 1, 1), DTYPE_I64);
    Size groups = weights->shape.dims[0], rows = x->shape.dims[0], one = ir_size(b, 1);
    if (!size_is_constant(groups) || groups->value > MOST_GROUPS)
        fail(b->context, "the number of matrices is %s, but must be fixed and at most %d",
             size_text(groups), MOST_GROUPS);
    ir_require_equal(b, groups, ends->shape.dims[0], "the numbers of matrices and of offsets");

    Shape shape = shape_of(2, (Size[]){rows, last_size(weights)});
    Value *y = ir_broadcast(b, ir_integer(b, x->dtype, 0), shape);
    Value *previous = ir_integer(b, DTYPE_I64, 0);
    Range range = {0, size_range(rows).high};
    for (int64_t i = 0; i < groups->value; i++) {
        Value *end = ir_slice(b, ends, 0, ir_size(b, i), one, 1);
        Size start = ir_read(b, previous, range);
        Size count = ir_read(b, ir_sub(b, end, previous), range);
        ir_check(b, size_nonnegative(size_sub(rows, size_add(start, count))), CHECK_ASSERTION,
                 "`offs` must not exceed the number of rows");
        Value *matrix = ir_drop_axes(b, ir_slice(b, weights, 0, ir_size(b, i), one, 1), 1);
        Value *part = matrix_product(b, ir_slice(b, x, 0, start, count, 1), matrix);
        Map place = map_identity(&part->shape);
        place.index[0] = size_add(place.index[0], start);
        y = ir_scatter(b, y, part, &place, SCATTER_REPLACE, 0, NULL, NULL);
        previous = end;
    }
    if (arg_tensor_or_null(call, "bias"))
        fail(b->context, "a bias is not supported; add it to the result");
    return y;
}

static const char *const rows_and_matrices[] = {"self", "mat2"};
static const char *const input_and_weight[] = {"input", "weight"};
static const char *const matrices[] = {"mat1", "mat2"};
static const char *const matrix_and_vector[] = {"mat", "vec"};
static const char *const batches[] = {"batch1", "batch2"};

static const Operator rows[] = {
    {"aten.linear", .general = decompose_linear},
    {"aten.matmul", .general = decompose_matmul, .data = "other"},
    {"aten.linalg_matmul", .general = decompose_matmul, .data = "other"},
    {"aten.mm", .general = decompose_matmul, .data = "mat2"},
    {"aten.bmm", .general = decompose_matmul, .data = "mat2"},
    {"aten.mv", .general = decompose_matmul, .data = "vec"},
    {"aten.dot", .general = decompose_matmul, .data = "tensor"},
    {"aten.vdot", .tensor = real_matmul, .data = "other"},
    {"aten.linalg_vecdot", .tensor = decompose_vecdot},
    {"aten.addmm", .general = decompose_addmm, .data = matrices},
    {"aten.addmv", .general = decompose_addmm, .data = matrix_and_vector},
    {"aten.baddbmm", .general = decompose_addmm, .data = batches},
    {"aten.addbmm", .general = decompose_addmm, .data = batches, .variant = SUMS_BATCH},
    {"aten._grouped_mm", .tensor = decompose_grouped_mm, .data = rows_and_matrices},
    {"transformers.grouped_mm_fallback", .tensor = decompose_grouped_mm, .data = input_and_weight},
    {"aten.addr", .tensor = decompose_addr},
    {"aten.outer", .general = decompose_outer},
    {"aten.ger", .general = decompose_outer},
    {"aten.bilinear", .tensor = decompose_bilinear},
    {"aten.kron", .tensor = decompose_kron},
    {"aten.cross", .tensor = decompose_cross, .variant = FIRST_TRIPLE},
    {"aten.linalg_cross", .tensor = decompose_cross},
    {"aten.trace", .tensor = decompose_trace},
};
OPERATOR_GROUP(matmul, rows);
