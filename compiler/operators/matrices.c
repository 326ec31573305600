/* Arithmetic on matrices that may be real or complex. */
#include "operators/matrices.h"

static bool has_two_parts(const Value *x)
{
    return size_is(last_size(x), 2);
}

Value *arg_with_parts(Call *call, const char *name, int lowest)
{
    Builder *b = call->builder;
    Argument given = arg(call, name);
    Value *x = given.kind == ARGUMENT_COMPLEX ? given.value : arg_tensor(call, name);
    Shape shape = argument_shape(given);
    if (shape.rank < lowest)
        fail(b->context, "`%s` has shape %s, but needs at least %d dimensions", name,
             shape_text(b->context, &shape), lowest);
    if (!dtype_is_float(x->dtype))
        fail(b->context, "`%s` must hold floats, but is %s", name, dtype_user_name(x->dtype));
    return given.kind == ARGUMENT_COMPLEX ? x : ir_unsqueeze(b, x, shape.rank);
}

Value *arg_square(Call *call, const char *name)
{
    Value *m = arg_with_parts(call, name, 2);
    ir_require_equal(call->builder, size_along(m, ROWS), size_along(m, COLUMNS),
                     "the rows and columns of a square matrix");
    return m;
}

Value *arg_sides(Call *call, const char *name, const Value *a, bool *are_vectors)
{
    Builder *b = call->builder;
    Value *sides = arg_with_parts(call, name, are_vectors ? 1 : 2);
    if (sides->dtype != a->dtype || has_two_parts(sides) != has_two_parts(a))
        fail(b->context, "`%s` must have the type of the matrix", name);
    if (!are_vectors)
        return sides;
    int rank = sides->shape.rank - PARTS;
    *are_vectors = rank == 1 || rank == a->shape.rank - COLUMNS;
    for (int axis = 0; *are_vectors && rank > 1 && axis < rank; axis++)
        *are_vectors = ir_decide(b, size_equal(sides->shape.dims[axis], a->shape.dims[axis]), true,
                                 "whether the right-hand sides are a batch of vectors");
    return *are_vectors ? ir_unsqueeze(b, sides, rank) : sides;
}

Argument result_of_parts(Builder *b, Value *x)
{
    if (has_two_parts(x))
        return argument_complex(x);
    return argument_tensor(ir_drop_axes(b, x, axis_bit(x->shape.rank - PARTS)));
}

Argument result_of_sides(Builder *b, Value *x, bool are_vectors)
{
    return result_of_parts(b,
                           are_vectors ? ir_drop_axes(b, x, axis_bit(x->shape.rank - COLUMNS)) : x);
}

Value *parts_multiply(Builder *b, Value *x, Value *y)
{
    if (!has_two_parts(x) || !has_two_parts(y))
        return ir_mul(b, x, y);
    Complex left = complex_split(b, x);
    return complex_join(b, complex_multiply(b, left, complex_split(b, y)));
}

Value *parts_divide(Builder *b, Value *x, Value *y)
{
    if (!has_two_parts(y))
        return ir_div(b, x, y);
    Complex left = complex_split(b, x);
    return complex_join(b, complex_divide(b, left, complex_split(b, y)));
}

Value *parts_conjugate(Builder *b, Value *x)
{
    return has_two_parts(x) ? conjugate_pairs(b, x) : x;
}

Value *parts_real(Builder *b, Value *x)
{
    return ir_slice(b, x, x->shape.rank - PARTS, ir_size(b, 0), ir_size(b, 1), 1);
}

Value *parts_modulus(Builder *b, Value *x)
{
    if (!has_two_parts(x))
        return ir_abs(b, x);
    Complex z = complex_split(b, x);
    return ir_unsqueeze(b, hypotenuse(b, z.real, z.imaginary), z.real->shape.rank);
}

Value *matrices_transpose(Builder *b, Value *m)
{
    return ir_move_axis(b, m, m->shape.rank - ROWS, m->shape.rank - COLUMNS);
}

Value *matrices_adjoint(Builder *b, Value *m)
{
    return parts_conjugate(b, matrices_transpose(b, m));
}

Value *matrices_multiply(Builder *b, Value *x, Value *y)
{
    if (!has_two_parts(x)) {
        x = result_of_parts(b, x).value;
        Value *product = matrix_product(b, x, result_of_parts(b, y).value);
        return ir_unsqueeze(b, product, product->shape.rank);
    }
    Complex left = complex_split(b, x);
    Complex right = complex_split(b, y);
    Value *real = matrix_product(b, left.real, right.real);
    real = ir_sub(b, real, matrix_product(b, left.imaginary, right.imaginary));
    Value *imaginary = matrix_product(b, left.real, right.imaginary);
    imaginary = ir_add(b, imaginary, matrix_product(b, left.imaginary, right.real));
    return complex_join(b, (Complex){real, imaginary});
}
