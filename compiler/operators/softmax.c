/* Softmax and its logarithm. Subtracting each row's maximum keeps exp from overflowing. */
#include "operators/vocabulary.h"

Value *softmax_over(Builder *b, Value *x, uint32_t axes, bool zero_if_masked)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, x, axes);
    if (zero_if_masked)
        peak = number_if(b, equals(b, peak, -INFINITY), 0, peak);
    Value *weight = ir_exp(b, ir_sub(b, x, peak));
    Value *total = sum_over(b, weight, axes);
    /* The peak alone adds 1, so this changes only a masked row's total. */
    if (zero_if_masked)
        total = at_least(b, total, 0.5);
    return ir_mul(b, weight, reciprocal(b, total));
}

Value *log_softmax_over(Builder *b, Value *x, uint32_t axes)
{
    Value *shifted = ir_sub(b, x, ir_reduce(b, ELEMENT_MAX, x, axes));
    return ir_sub(b, shifted, ir_log(b, sum_over(b, ir_exp(b, shifted), axes)));
}

Value *log_sum_exp_over(Builder *b, Value *x, uint32_t axes)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, x, axes);
    peak = number_if(b, is_infinite(b, peak), 0, peak);
    return ir_add(b, ir_log(b, sum_over(b, ir_exp(b, ir_sub(b, x, peak)), axes)), peak);
}

enum { SOFTMAX_PLAIN, SOFTMAX_SAFE, SOFTMAX_LOG };

static Value *decompose_softmax(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    if (arg_bool_or(call, "half_to_float", false))
        fail(b->context, "`half_to_float` is for GPUs; convert the input to float32 instead");
    uint32_t axes = arg_axes(call, "dim", x->shape.rank);
    x = ir_cast(b, x, arg_dtype_or(call, "dtype", x->dtype));
    if (call->row->variant == SOFTMAX_LOG)
        return log_softmax_over(b, x, axes);
    return softmax_over(b, x, axes, call->row->variant == SOFTMAX_SAFE);
}

static const Operator rows[] = {
    {"aten.softmax", .tensor = decompose_softmax},
    {"aten._softmax", .tensor = decompose_softmax},
    {"aten.special_softmax", .tensor = decompose_softmax},
    {"aten._safe_softmax", .tensor = decompose_softmax, .variant = SOFTMAX_SAFE},
    {"aten.log_softmax", .tensor = decompose_softmax, .variant = SOFTMAX_LOG},
    {"aten._log_softmax", .tensor = decompose_softmax, .variant = SOFTMAX_LOG},
    {"aten.special_log_softmax", .tensor = decompose_softmax, .variant = SOFTMAX_LOG},
};
OPERATOR_GROUP(softmax, rows);
