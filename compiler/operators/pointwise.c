/* Type promotion around the formula of a pointwise row. */
#include "operators/pointwise.h"

static DType computed_dtype(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16 ? DTYPE_F32 : dtype;
}

static DType result_dtype(Builder *b, Promotion promotion, const Argument *operands)
{
    DType promoted = promote_arguments(b, MAX_POINTWISE_OPERANDS, operands);
    switch (promotion) {
    case PROMOTE_TO_FLOAT:
        return floating_dtype(promoted);
    case PROMOTE_TO_DOUBLE:
        return DTYPE_F64;
    case PROMOTE_TO_BOOL:
        return DTYPE_BOOL;
    default:
        return promoted;
    }
}

Argument decompose_pointwise(Builder *b, Call *call)
{
    const Pointwise *row = call->row->data;
    Argument operands[MAX_POINTWISE_OPERANDS] = {0};
    bool is_complex = false;
    for (int i = 0; i < MAX_POINTWISE_OPERANDS && row->operands[i]; i++) {
        operands[i] = arg(call, row->operands[i]);
        if (operands[i].kind == ARGUMENT_NONE && (i == 0 || !row->has_optional_operands))
            fail(b->context, "the argument `%s` is missing", row->operands[i]);
        is_complex |=
            operands[i].kind == ARGUMENT_COMPLEX || operands[i].kind == ARGUMENT_COMPLEX_NUMBER;
    }
    if (is_complex)
        return decompose_complex_pointwise(b, call, operands);

    DType dtype = result_dtype(b, row->promotion, operands);
    DType computed = computed_dtype(dtype);
    Value *x[MAX_POINTWISE_OPERANDS] = {0};
    for (int i = 0; i < MAX_POINTWISE_OPERANDS; i++) {
        if (operands[i].kind == ARGUMENT_NONE)
            continue;
        bool is_rounded = operands[i].kind == ARGUMENT_TENSOR || row->promotion == PROMOTE_COMPARED;
        x[i] = ir_cast(b, argument_as(b, operands[i], is_rounded ? dtype : computed), computed);
    }

    Value *result = row->unary    ? row->unary(b, x[0])
                    : row->binary ? row->binary(b, x[0], x[1])
                                  : row->formula(b, call, x);
    return argument_tensor(result->dtype == computed ? ir_cast(b, result, dtype) : result);
}
