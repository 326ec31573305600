/* Running sums, products and extremes along an axis, and their inverse: differences. */
#include "operators/pairs.h"

static Value *decompose_scan(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    DType dtype = arg_dtype_or(call, "dtype", dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64);
    int axis = arg_axis(call, "dim", x->shape.rank);
    return ir_scan(b, (ElementOp)call->row->variant, ir_cast(b, x, dtype), axis);
}

static Argument decompose_cumsum(Builder *b, Call *call)
{
    return apply_linear(b, call, decompose_scan);
}

/* The position is that of the latest element to equal the extreme, or of the latest NaN. */
static Argument decompose_running_extreme(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", x->shape.rank);
    if (x->shape.rank == 0)
        return RESULTS(b, x, ir_integer(b, DTYPE_I64, 0));
    Value *extreme = ir_scan(b, (ElementOp)call->row->variant, x, axis);
    Value *is_record = ir_eq(b, x, extreme);
    is_record = ir_or(b, is_record, is_nan(b, x));
    Value *records = only_if(b, is_record, positions(b, x, axis));
    return RESULTS(b, extreme, ir_scan(b, ELEMENT_MAX, records, axis));
}

/* Element i of the result is element i - distance of x, or `outside` if there is none. */
static Value *delayed(Builder *b, Value *x, int axis, int64_t distance, double outside)
{
    Map map = map_identity(&x->shape);
    map.index[axis] = size_add_int(map.index[axis], -distance);
    map_require(&map, size_nonnegative(map.index[axis]));
    return ir_map_or(b, x, x->shape, &map, number_like(b, x, outside));
}

/* By doubling. A plain running sum of exponentials would underflow before the row's peak. */
static Value *decompose_logcumsumexp(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", x->shape.rank);
    int64_t longest = x->shape.rank ? min_int(size_range(x->shape.dims[axis]).high, 1LL << 32) : 1;
    for (int64_t distance = 1; distance < longest; distance *= 2)
        x = log_add_exp(b, x, delayed(b, x, axis, distance, -INFINITY));
    return x;
}

/* `op` of each element and the one before it. */
static Value *with_previous(Builder *b, ElementOp op, Value *x, int axis)
{
    Size length = size_max_int(size_add_int(x->shape.dims[axis], -1), 0);
    Value *later = ir_slice(b, x, axis, ir_size(b, 1), length, 1);
    return ir_binary(b, op, later, ir_slice(b, x, axis, ir_size(b, 0), length, 1));
}

static Value *decompose_diff(Builder *b, Call *call)
{
    enum { HIGHEST_ORDER = 4096 };
    static const char *const names[] = {"prepend", "self", "append"};
    Value *x = arg_of_rank(call, "self", 1, MAX_RANK);
    int axis = arg_axis_or(call, "dim", x->shape.rank, x->shape.rank - 1);
    int64_t order = arg_int_or(call, "n", 1);
    if (order > HIGHEST_ORDER)
        fail(b->context, "`n` is %lld, and Ingot's limit is %d", (long long)order, HIGHEST_ORDER);
    Value *parts[COUNT_OF(names)];
    int count = 0;
    DType dtype = x->dtype;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (arg_given(call, names[i])) {
            parts[count] = arg_of_rank(call, names[i], x->shape.rank, x->shape.rank);
            dtype = promote_types(dtype, parts[count++]->dtype);
        }
    }
    if (order <= 0)
        return x;
    for (int i = 0; i < count; i++)
        parts[i] = ir_cast(b, parts[i], dtype);
    x = ir_concat(b, count, parts, axis);
    for (int64_t i = 0; i < order; i++)
        x = with_previous(b, dtype == DTYPE_BOOL ? ELEMENT_XOR : ELEMENT_SUB, x, axis);
    return x;
}

enum { CUMULATIVE = 1 };

static Value *decompose_trapezoid(Builder *b, Call *call)
{
    Value *y = arg_of_rank(call, "y", 1, MAX_RANK);
    int rank = y->shape.rank;
    int axis = arg_axis_or(call, "dim", rank, rank - 1);
    Value *areas = with_previous(b, ELEMENT_ADD, y, axis);
    if (arg_given(call, "x")) {
        Value *x = arg_of_rank(call, "x", 1, rank);
        if (x->shape.rank == 1)
            x = along_axis(b, x, axis, rank);
        while (x->shape.rank < rank)
            x = ir_unsqueeze(b, x, 0);
        DType common = promote_types(x->dtype, y->dtype);
        Value *widths = ir_cast(b, with_previous(b, ELEMENT_SUB, x, axis), common);
        areas = ir_mul(b, ir_cast(b, areas, common), widths);
    }
    areas = times(b, times_arg(call, ir_cast(b, areas, floating_dtype(areas->dtype)), "dx"), 0.5);
    if (call->row->variant == CUMULATIVE)
        return ir_scan(b, ELEMENT_ADD, areas, axis);
    return ir_drop_axes(b, sum_over(b, areas, axis_bit(axis)), axis_bit(axis));
}

/* The slope at `at` of the parabola, or the line, through `count` points from `first`. The points
 * are `length` neighbouring ones at once. */
static Value *slope_through(Builder *b, Value *x, Value *y, int axis, Size first, Size length,
                            int count, int at)
{
    ASSERT(count == 2 || count == 3);
    Value *xs[3];
    Value *slopes[2];
    for (int i = 0; i < count; i++)
        xs[i] = ir_slice(b, x, axis, size_add_int(first, i), length, 1);
    Value *rises = with_previous(b, ELEMENT_SUB, y, axis);
    for (int i = 0; i < count - 1; i++) {
        Value *run = ir_sub(b, xs[i + 1], xs[i]);
        slopes[i] = ir_div(b, ir_slice(b, rises, axis, size_add_int(first, i), length, 1), run);
    }
    if (count == 2)
        return slopes[0];
    Value *bend = ir_sub(b, slopes[1], slopes[0]);
    bend = ir_div(b, bend, ir_sub(b, xs[2], xs[0]));
    Value *lever = ir_sub(b, xs[at], xs[0]);
    lever = ir_add(b, lever, ir_sub(b, xs[at], xs[1]));
    return ir_add(b, slopes[0], ir_mul(b, bend, lever));
}

/* `spacing` is None, a step or a vector of coordinates. */
static Value *gradient_along(Builder *b, Value *y, int axis, Argument spacing, int edge_points)
{
    Size length = y->shape.dims[axis];
    Size zero = ir_size(b, 0);
    Size one = ir_size(b, 1);
    ir_check(b, size_less_equal(ir_size(b, edge_points), length), CHECK_SIZE_MISMATCH,
             "a gradient needs at least %d points", edge_points);
    bool has_coordinates = spacing.kind == ARGUMENT_TENSOR && spacing.value->shape.rank > 0;
    Value *x = has_coordinates ? spacing.value : count_up(b, length);
    x = along_axis(b, ir_cast(b, x, y->dtype), axis, y->shape.rank);
    ir_require_equal(b, x->shape.dims[axis], length, "the numbers of coordinates and of points");
    Value *parts[3];
    parts[0] = slope_through(b, x, y, axis, zero, one, edge_points, 0);
    parts[1] = slope_through(b, x, y, axis, zero, size_add_int(length, -2), 3, 1);
    parts[2] =
        slope_through(b, x, y, axis, size_add_int(length, -edge_points), one, edge_points, 2);
    Value *slopes = ir_concat(b, 3, parts, axis);
    if (has_coordinates || spacing.kind == ARGUMENT_NONE)
        return slopes;
    return ir_div(b, slopes, argument_as(b, spacing, y->dtype));
}

static Argument decompose_gradient(Builder *b, Call *call)
{
    Value *y = arg_of_rank(call, "self", 1, MAX_RANK);
    Argument spacings = arg_list(call, "spacing");
    int given = arg_sizes(call, "dim").rank;
    int count = given ? given : y->shape.rank;
    int64_t dims[MAX_RANK];
    arg_ints(call, "dim", count, 0, dims);
    if (spacings.count > 1 && spacings.count != count)
        fail(b->context, "it has %d spacings for %d dimensions", spacings.count, count);
    int edge_points = arg_int_or(call, "edge_order", 1) == 2 ? 3 : 2;
    Value *results[MAX_RANK];
    for (int i = 0; i < count; i++) {
        Argument operands[2] = {argument_tensor(y)};
        if (spacings.count)
            operands[1] = spacings.items[spacings.count > 1 ? i : 0];
        Value *values = ir_cast(b, y, floating_dtype(promote_arguments(b, 2, operands)));
        int axis = given ? wrap_axis(b, dims[i], y->shape.rank) : i;
        results[i] = gradient_along(b, values, axis, operands[1], edge_points);
    }
    return tensor_results(b, count, results);
}

static const Operator rows[] = {
    {"aten.cumsum", .general = decompose_cumsum, .variant = ELEMENT_ADD},
    {"aten.cumprod", .tensor = decompose_scan, .variant = ELEMENT_MUL},
    {"aten.cummax", .general = decompose_running_extreme, .variant = ELEMENT_MAX},
    {"aten.cummin", .general = decompose_running_extreme, .variant = ELEMENT_MIN},
    {"aten.logcumsumexp", .tensor = decompose_logcumsumexp},
    {"aten.diff", .tensor = decompose_diff},
    {"aten.gradient", .general = decompose_gradient},
    {"aten.trapezoid", .tensor = decompose_trapezoid},
    {"aten.trapz", .tensor = decompose_trapezoid},
    {"aten.cumulative_trapezoid", .tensor = decompose_trapezoid, .variant = CUMULATIVE},
};
OPERATOR_GROUP(cumulative, rows);
