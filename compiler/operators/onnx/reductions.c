/* ONNX's reductions, scans, softmaxes and losses. */
#include "operators/onnx/onnx.h"

typedef enum {
    SUM,
    PRODUCT,
    LEAST,
    MOST,
    MEAN,
    L1,
    L2,
    SUM_SQUARE,
    LOG_SUM,
    LOG_SUM_EXP
} Reduction;

static Value *reduce_as(Builder *b, Reduction kind, Value *x, uint32_t axes)
{
    Value *real = dtype_is_float(x->dtype) ? x : ir_cast(b, x, DTYPE_F64);
    switch (kind) {
    case SUM:
        return sum_over(b, x, axes);
    case PRODUCT:
        return ir_reduce(b, ELEMENT_MUL, x, axes);
    case LEAST:
        return ir_reduce(b, ELEMENT_MIN, x, axes);
    case MOST:
        return ir_reduce(b, ELEMENT_MAX, x, axes);
    case MEAN:
        return mean_over(b, x, axes);
    case L1:
        return sum_over(b, ir_abs(b, x), axes);
    case L2:
        return norm_over(b, real, axes, 2);
    case SUM_SQUARE:
        return sum_over(b, square(b, x), axes);
    case LOG_SUM:
        return ir_log(b, sum_over(b, real, axes));
    case LOG_SUM_EXP:
        return log_sum_exp_over(b, real, axes);
    }
    UNREACHABLE();
}

static Value *keep_or_drop(Builder *b, Call *call, Value *y, uint32_t axes)
{
    return arg_int_or(call, "keepdims", 1) ? y : ir_drop_axes(b, y, axes);
}

static Value *reduce(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    uint32_t axes = onnx_axis_mask(call, 1, "axes", x->shape.rank);
    if (!arg_int_or(call, "noop_with_empty_axes", 0) && !axes)
        axes = axes_between(0, x->shape.rank);
    return keep_or_drop(b, call, ir_cast(b, reduce_as(b, call->row->variant, x, axes), x->dtype),
                        axes);
}

static Value *global_pool(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK);
    return reduce_as(b, call->row->variant, x, axes_between(2, x->shape.rank));
}

static Value *reversed(Builder *b, Value *x, int axis)
{
    return ir_slice(b, x, axis, size_add_int(x->shape.dims[axis], -1), x->shape.dims[axis], -1);
}

static Value *arg_extreme(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    int axis = onnx_axis(call, x, 0);
    bool wants_last = arg_int_or(call, "select_last_index", 0);
    Value *y =
        position_of_extreme(b, call->row->variant, wants_last ? reversed(b, x, axis) : x, axis);
    if (wants_last)
        y = ir_sub(b, ir_from_size(b, size_add_int(x->shape.dims[axis], -1)), y);
    return keep_or_drop(b, call, y, axis_bit(axis));
}

static Value *cumulate(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 1, MAX_RANK);
    ElementOp op = call->row->variant;
    int axis = wrap_axis(b, onnx_known(b, onnx_scalar_or(call, 1, 0), "axis"), x->shape.rank);
    bool runs_back = arg_int_or(call, "reverse", 0);
    Value *y = ir_scan(b, op, runs_back ? reversed(b, x, axis) : x, axis);
    if (arg_int_or(call, "exclusive", 0)) {
        Map map = map_identity(&y->shape);
        map.index[axis] = size_add_int(map.index[axis], -1);
        map_require(&map, size_nonnegative(map.index[axis]));
        y = ir_map_or(b, y, y->shape, &map, number_like(b, y, op == ELEMENT_MUL));
    }
    return runs_back ? reversed(b, y, axis) : y;
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

/* Before opset 13 they work on everything from the axis on. */
static Value *softmax(Builder *b, Call *call)
{
    Value *input = onnx_input(call, 0);
    bool is_old = onnx_opset(call) < 13;
    int axis = onnx_axis(call, input, is_old ? 1 : -1);
    Value *x = is_old ? onnx_merge_axes(b, input, axis, input->shape.rank) : input, *y;
    if (call->row->variant == SOFTMAX)
        y = softmax_over(b, x, axis_bit(axis), false);
    else if (call->row->variant == LOG_SOFTMAX)
        y = log_softmax_over(b, x, axis_bit(axis));
    else
        y = ir_eq(b, positions(b, x, axis), position_of_extreme(b, ELEMENT_MAX, x, axis));
    return ir_reshape(b, ir_cast(b, y, x->dtype), input->shape);
}

static Argument loss(Builder *b, Call *call)
{
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK), *weights = onnx_input_or_null(call, 2);
    int rank = x->shape.rank;
    x = call->row->variant == LOG_SOFTMAX ? log_softmax_over(b, x, axis_bit(1)) : x;
    Value *labels = ir_cast(b, onnx_input_of_rank(call, 1, rank - 1, rank - 1), DTYPE_I64);
    labels = ir_unsqueeze(b, labels, 1);
    Value *counts = ir_eq(b, labels, labels);
    if (arg_given(call, "ignore_index"))
        counts = ir_ne(b, labels, arg_as_or(call, "ignore_index", DTYPE_I64, 0));
    labels = onnx_wrap_indices(b, only_if(b, counts, labels), x->shape.dims[1]);

    weights = weights ? along_axis(b, weights, 1, rank) : number_like(b, x, 1);
    weights = only_if(b, counts, take_along(b, ir_broadcast(b, weights, x->shape), 1, labels));
    Value *y = only_if(b, counts, ir_neg(b, ir_mul(b, take_along(b, x, 1, labels), weights)));
    int reduction = arg_choice(call, "reduction", reductions);
    uint32_t axes = reduction == 2 ? axis_bit(1) : axes_between(0, rank);
    y = sum_over(b, y, axes);
    return OUTPUTS(
        call, ir_drop_axes(b, reduction ? y : ir_div(b, y, sum_over(b, weights, axes)), axes), x);
}

static const Operator rows[] = {
    ONNX("ReduceSum", reduce, .variant = SUM),
    ONNX("ReduceProd", reduce, .variant = PRODUCT),
    ONNX("ReduceMin", reduce, .variant = LEAST),
    ONNX("ReduceMax", reduce, .variant = MOST),
    ONNX("ReduceMean", reduce, .variant = MEAN),
    ONNX("ReduceL1", reduce, .variant = L1),
    ONNX("ReduceL2", reduce, .variant = L2),
    ONNX("ReduceSumSquare", reduce, .variant = SUM_SQUARE),
    ONNX("ReduceLogSum", reduce, .variant = LOG_SUM),
    ONNX("ReduceLogSumExp", reduce, .variant = LOG_SUM_EXP),
    ONNX("GlobalAveragePool", global_pool, .variant = MEAN),
    ONNX("GlobalMaxPool", global_pool, .variant = MOST),
    ONNX("ArgMin", arg_extreme, .variant = ELEMENT_MIN),
    ONNX("ArgMax", arg_extreme, .variant = ELEMENT_MAX),
    ONNX("CumSum", cumulate, .variant = ELEMENT_ADD),
    ONNX("CumProd", cumulate, .variant = ELEMENT_MUL),
    ONNX("Softmax", softmax, .variant = SOFTMAX),
    ONNX("LogSoftmax", softmax, .variant = LOG_SOFTMAX),
    ONNX("Hardmax", softmax, .variant = HARDMAX),
    ONNX_MANY("NegativeLogLikelihoodLoss", loss),
    ONNX_MANY("SoftmaxCrossEntropyLoss", loss, .variant = LOG_SOFTMAX),
};
OPERATOR_GROUP(onnx_reductions, rows);
