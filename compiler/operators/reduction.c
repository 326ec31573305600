/* Sums, products, extremes, moments and norms over axes. */
#include "operators/matrices.h"

typedef struct {
    Value *x;
    uint32_t axes;
    bool keeps_axes;
    DType dtype; /* of the result */
} Reduction;

static Reduction reduction_of(Call *call, Value *x, DType usual)
{
    Reduction r = {.dtype = arg_dtype_or(call, "dtype", usual)};
    r.x = ir_cast(call->builder, x, r.dtype);
    r.axes = arg_axes(call, "dim", x->shape.rank);
    r.keeps_axes = arg_bool_or(call, "keepdim", false);
    return r;
}

static Reduction read_reduction(Call *call)
{
    Value *x = arg_tensor(call, "self");
    return reduction_of(call, x, x->dtype);
}

/* Integers and bool accumulate as int64. */
static Reduction read_accumulation(Call *call)
{
    Value *x = arg_tensor(call, "self");
    return reduction_of(call, x, dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64);
}

static Value *drop_reduced(Builder *b, const Reduction *r, Value *kept)
{
    return r->keeps_axes ? kept : ir_drop_axes(b, kept, r->axes);
}

static Value *finish(Builder *b, const Reduction *r, Value *kept)
{
    return ir_cast(b, drop_reduced(b, r, kept), r->dtype);
}

static Value *decompose_accumulate(Builder *b, Call *call)
{
    Reduction r = read_accumulation(call);
    return finish(b, &r, ir_reduce(b, (ElementOp)call->row->variant, r.x, r.axes));
}

static Argument decompose_sum(Builder *b, Call *call)
{
    return apply_linear(b, call, decompose_accumulate);
}

static Value *real_mean(Builder *b, Call *call)
{
    Reduction r = read_reduction(call);
    return finish(b, &r, mean_over(b, r.x, r.axes));
}

static Argument decompose_mean(Builder *b, Call *call)
{
    return apply_linear(b, call, real_mean);
}

static Value *decompose_sum_to_size(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Shape shape = arg_sizes(call, "size");
    int extra = x->shape.rank - shape.rank;
    uint32_t axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis < extra ||
            (size_is(shape.dims[axis - extra], 1) && !size_is(x->shape.dims[axis], 1)))
            axes |= axis_bit(axis);
    DType dtype = (!axes && shape.rank > 0) || dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64;
    Value *total = sum_over(b, ir_cast(b, x, dtype), axes);
    return ir_reshape(b, total, shape);
}

static Value *sum_of_numbers(Builder *b, Value *x, uint32_t axes)
{
    return sum_over(b, number_if(b, is_nan(b, x), 0, x), axes);
}

static Value *decompose_nansum(Builder *b, Call *call)
{
    Reduction r = read_accumulation(call);
    return finish(b, &r, sum_of_numbers(b, r.x, r.axes));
}

static Value *decompose_nanmean(Builder *b, Call *call)
{
    Reduction r = read_reduction(call);
    Value *count = sum_over(b, ir_cast(b, ir_eq(b, r.x, r.x), r.x->dtype), r.axes);
    return finish(b, &r, ir_div(b, sum_of_numbers(b, r.x, r.axes), count));
}

static Value *decompose_count_nonzero(Builder *b, Call *call)
{
    Reduction r = reduction_of(call, ir_cast(b, arg_tensor(call, "self"), DTYPE_BOOL), DTYPE_I64);
    return finish(b, &r, sum_over(b, r.x, r.axes));
}

/* Unlike the others, these take an empty list of axes to mean none. */
static Value *decompose_any_or_all(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Reduction r = reduction_of(call, x, DTYPE_BOOL);
    if (arg(call, "dim").kind == ARGUMENT_LIST && arg(call, "dim").count == 0)
        r.axes = 0;
    if (x->dtype == DTYPE_U8)
        r.dtype = DTYPE_U8;
    return finish(b, &r, ir_reduce(b, (ElementOp)call->row->variant, r.x, r.axes));
}

static Value *extreme_over(Builder *b, ElementOp op, Value *x, uint32_t axes)
{
    ir_check(b, size_less(ir_size(b, 0), count_over(b, x, axes)), CHECK_ASSERTION,
             "an empty dimension has no %s element", op == ELEMENT_MAX ? "largest" : "smallest");
    return ir_reduce(b, op, x, axes);
}

Value *position_of_extreme(Builder *b, ElementOp op, Value *x, int axis)
{
    Value *is_extreme = ir_eq(b, x, extreme_over(b, op, x, axis_bit(axis)));
    if (dtype_is_float(x->dtype))
        is_extreme = ir_or(b, is_extreme, is_nan(b, x));
    /* 32-bit positions fill twice the lanes, and have a vector minimum on every target. */
    Size length = x->shape.dims[axis];
    DType dtype = size_range(length).high <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    Value *position = ir_cast(b, positions(b, x, axis), dtype);
    position = ir_select(b, is_extreme, position, size_as(b, size_add_int(length, -1), dtype));
    return ir_cast(b, ir_reduce(b, ELEMENT_MIN, position, axis_bit(axis)), DTYPE_I64);
}

static Value *decompose_extreme(Builder *b, Call *call)
{
    Reduction r = read_reduction(call);
    return finish(b, &r, extreme_over(b, (ElementOp)call->row->variant, r.x, r.axes));
}

static Value *decompose_position(Builder *b, Call *call)
{
    Reduction r = read_reduction(call);
    ElementOp op = (ElementOp)call->row->variant;
    int rank = r.x->shape.rank;
    if (arg_given(call, "dim") && rank > 0)
        return drop_reduced(b, &r, position_of_extreme(b, op, r.x, arg_axis(call, "dim", rank)));
    Value *position = position_of_extreme(b, op, flattened(b, r.x), 0);
    return drop_reduced(b, &r, along_axis(b, position, 0, rank));
}

static Argument decompose_extreme_and_position(Builder *b, Call *call)
{
    Value *extreme = decompose_extreme(b, call);
    return RESULTS(b, extreme, decompose_position(b, call));
}

static Argument decompose_aminmax(Builder *b, Call *call)
{
    Reduction r = read_reduction(call);
    Value *smallest = finish(b, &r, extreme_over(b, ELEMENT_MIN, r.x, r.axes));
    return RESULTS(b, smallest, finish(b, &r, extreme_over(b, ELEMENT_MAX, r.x, r.axes)));
}

enum { WITH_ROOT = 1, WITH_MEAN = 2 };

static Argument decompose_variance(Builder *b, Call *call)
{
    Reduction r = read_reduction(call);
    double correction = arg_float_or(call, "correction", arg_bool_or(call, "unbiased", true));
    Value *mean = centre_over(b, r.x, r.axes);
    Value *squares = sum_over(b, square(b, ir_sub(b, r.x, mean)), r.axes);
    Value *count = size_as(b, count_over(b, r.x, r.axes), r.x->dtype);
    Value *spread = ir_div(b, squares, at_least(b, plus(b, count, -correction), 0));
    spread = finish(b, &r, call->row->variant & WITH_ROOT ? ir_sqrt(b, spread) : spread);
    if (call->row->variant & WITH_MEAN)
        return RESULTS(b, spread, finish(b, &r, mean));
    return argument_tensor(spread);
}

static Value *decompose_logsumexp(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Reduction r = reduction_of(call, x, floating_dtype(x->dtype));
    return finish(b, &r, log_sum_exp_over(b, r.x, r.axes));
}

Value *norm_over(Builder *b, Value *x, uint32_t axes, double order)
{
    if (order == 0)
        return sum_over(b, ir_cast(b, ir_cast(b, x, DTYPE_BOOL), x->dtype), axes);
    if (order == INFINITY)
        return at_least(b, ir_reduce(b, ELEMENT_MAX, ir_abs(b, x), axes), 0);
    if (order == -INFINITY)
        return ir_reduce(b, ELEMENT_MIN, ir_abs(b, x), axes);
    Value *powers = power_of(b, order == 2 ? x : ir_abs(b, x), order);
    return power_of(b, sum_over(b, powers, axes), 1 / order);
}

static Reduction read_magnitudes(Builder *b, Call *call)
{
    Argument self = arg(call, "self");
    if (self.kind != ARGUMENT_COMPLEX)
        return read_reduction(call);
    Complex z = complex_split(b, self.value);
    return reduction_of(call, hypotenuse(b, z.real, z.imaginary), self.value->dtype);
}

static Value *decompose_vector_norm(Builder *b, Call *call)
{
    Reduction r = read_magnitudes(b, call);
    double order = arg_float_or(call, "ord", arg_float_or(call, "p", 2));
    return finish(b, &r, norm_over(b, r.x, r.axes, order));
}

/* A norm of the singular values of the matrices on two axes, which are kept. */
static Value *spectral_norm(Call *call, const Reduction *r, double order)
{
    Builder *b = call->builder;
    Value *m = ir_cast(b, arg_with_parts(call, "self", 2), r->x->dtype);
    Shape kept = r->x->shape;
    for (int axis = kept.rank - 1; axis >= 0; axis--) {
        if (r->axes & axis_bit(axis)) {
            m = ir_move_axis(b, m, axis, kept.rank - 1);
            kept.dims[axis] = ir_size(b, 1);
        }
    }
    Value *values = singular_values(b, m);
    return ir_reshape(b, norm_over(b, values, axis_bit(values->shape.rank - 1), order), kept);
}

enum { FROBENIUS, NUCLEAR };

/* The variant is the norm to take if none is given. Orders 1 and infinity are the largest sum of a
 * column or a row, and negative orders take the smallest. */
static Value *decompose_matrix_norm(Builder *b, Call *call)
{
    static const char *const names[] = {"fro", "nuc", NULL};
    Reduction r = read_magnitudes(b, call);
    int rank = r.x->shape.rank;
    int64_t dims[2] = {-2, -1};
    if (arg_given(call, "dim"))
        arg_ints(call, "dim", 2, 0, dims);
    uint32_t row_axis = axis_bit(wrap_axis(b, dims[0], rank));
    uint32_t column_axis = axis_bit(wrap_axis(b, dims[1], rank));
    if (row_axis == column_axis)
        fail(b->context, "a matrix needs two different dimensions");
    r.axes = row_axis | column_axis;
    if (!arg_given(call, "ord") || arg(call, "ord").kind == ARGUMENT_STRING) {
        int kind = arg_given(call, "ord") ? arg_choice(call, "ord", names) : call->row->variant;
        return finish(b, &r,
                      kind == NUCLEAR ? spectral_norm(call, &r, 1) : norm_over(b, r.x, r.axes, 2));
    }
    double order = arg_float_or(call, "ord", 2);
    double extreme = copysign(INFINITY, order);
    if (fabs(order) == 2)
        return finish(b, &r, spectral_norm(call, &r, extreme));
    if (fabs(order) != 1 && !isinf(order))
        fail(b->context,
             "the order of a matrix norm is %g, but must be 1, 2 or inf, of either sign", order);
    uint32_t summed = isinf(order) ? column_axis : row_axis;
    Value *sums = norm_over(b, r.x, summed, 1);
    return finish(b, &r, norm_over(b, sums, r.axes & ~summed, extreme));
}

static Value *decompose_linalg_norm(Builder *b, Call *call)
{
    Reduction r = read_magnitudes(b, call);
    bool is_matrix = arg_given(call, "ord") && __builtin_popcount(r.axes) == 2;
    return is_matrix ? decompose_matrix_norm(b, call) : decompose_vector_norm(b, call);
}

static const Operator rows[] = {
    {"aten.sum", .general = decompose_sum, .variant = ELEMENT_ADD},
    {"aten.prod", .tensor = decompose_accumulate, .variant = ELEMENT_MUL},
    {"aten.mean", .general = decompose_mean},
    {"aten.sum_to_size", .tensor = decompose_sum_to_size},
    {"aten.nansum", .tensor = decompose_nansum},
    {"aten.nanmean", .tensor = decompose_nanmean},
    {"aten.count_nonzero", .tensor = decompose_count_nonzero},
    {"aten.any", .tensor = decompose_any_or_all, .variant = ELEMENT_MAX},
    {"aten.all", .tensor = decompose_any_or_all, .variant = ELEMENT_MIN},
    {"aten._is_any_true", .tensor = decompose_any_or_all, .variant = ELEMENT_MAX},
    {"aten._is_all_true", .tensor = decompose_any_or_all, .variant = ELEMENT_MIN},
    {"aten.amax", .tensor = decompose_extreme, .variant = ELEMENT_MAX},
    {"aten.amin", .tensor = decompose_extreme, .variant = ELEMENT_MIN},
    {"aten.max.default", .tensor = decompose_extreme, .variant = ELEMENT_MAX},
    {"aten.min.default", .tensor = decompose_extreme, .variant = ELEMENT_MIN},
    {"aten.max.dim", .general = decompose_extreme_and_position, .variant = ELEMENT_MAX},
    {"aten.min.dim", .general = decompose_extreme_and_position, .variant = ELEMENT_MIN},
    {"aten.argmax", .tensor = decompose_position, .variant = ELEMENT_MAX},
    {"aten.argmin", .tensor = decompose_position, .variant = ELEMENT_MIN},
    {"aten.aminmax", .general = decompose_aminmax},
    {"aten.var", .general = decompose_variance},
    {"aten.std", .general = decompose_variance, .variant = WITH_ROOT},
    {"aten.var_mean", .general = decompose_variance, .variant = WITH_MEAN},
    {"aten.std_mean", .general = decompose_variance, .variant = WITH_ROOT | WITH_MEAN},
    {"aten.logsumexp", .tensor = decompose_logsumexp},
    {"aten.special_logsumexp", .tensor = decompose_logsumexp},
    {"aten.norm", .tensor = decompose_vector_norm},
    {"aten.frobenius_norm", .tensor = decompose_vector_norm},
    {"aten.linalg_vector_norm", .tensor = decompose_vector_norm},
    {"aten.linalg_matrix_norm", .tensor = decompose_matrix_norm},
    {"aten.nuclear_norm", .tensor = decompose_matrix_norm, .variant = NUCLEAR},
    {"aten.linalg_norm", .tensor = decompose_linalg_norm},
};
OPERATOR_GROUP(reduction, rows);
