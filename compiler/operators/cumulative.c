/* Running sums, products and extremes along an axis, and their inverse: differences. */
#include "operators/pairs.h"

enum { LONGEST_FLOAT32_SCAN = 64 };

static Value *decompose_scan(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    DType dtype = arg_dtype_or(call, "dtype", dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64);
    int axis = arg_axis(call, "dim", x->shape.rank);
    /* Eager carries a float32 total in float64, and long sums such as a phase rely on that. */
    Size length = x->shape.rank ? x->shape.dims[axis] : ir_size(b, 1);
    bool is_widened = dtype == DTYPE_F32 && size_range(length).high > LONGEST_FLOAT32_SCAN;
    Value *wide = ir_cast(b, ir_cast(b, x, dtype), is_widened ? DTYPE_F64 : dtype);
    return ir_cast(b, ir_scan(b, (ElementOp)call->row->variant, wide, axis), dtype);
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

static const Operator rows[] = {
    {"aten.cumsum", .general = decompose_cumsum, .variant = ELEMENT_ADD},
    {"aten.cumprod", .tensor = decompose_scan, .variant = ELEMENT_MUL},
    {"aten.cummax", .general = decompose_running_extreme, .variant = ELEMENT_MAX},
    {"aten.cummin", .general = decompose_running_extreme, .variant = ELEMENT_MIN},
    {"aten.logcumsumexp", .tensor = decompose_logcumsumexp},
    {"aten.diff", .tensor = decompose_diff},
    {"aten.trapezoid", .tensor = decompose_trapezoid},
    {"aten.trapz", .tensor = decompose_trapezoid},
    {"aten.cumulative_trapezoid", .tensor = decompose_trapezoid, .variant = CUMULATIVE},
};
OPERATOR_GROUP(cumulative, rows);
