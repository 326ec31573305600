#include "schedule/fft_stage.h"

#include "kernels/kernels.h"

int fft_own_axes(const Value *value)
{
    return value_is(value, OP_FFT) ? 2 : 0;
}

Size fft_length(const Node *node)
{
    return node->operands[0]->shape.dims[node->results[0]->shape.rank - 2];
}

bool fft_may_be_stage(const Node *node)
{
    return node->op == OP_FFT && size_is_constant(fft_length(node)) &&
           fft_length(node)->value > 1 && !value_array(node->operands[0]);
}

bool fft_runs_in_place(const Target *target, const Node *node)
{
    Size length = fft_length(node);
    return !target->vector_bytes && node->results[0]->dtype == DTYPE_F32 &&
           size_is_constant(length) &&
           ingot_fft_in_place_table_count(length->value, node->attributes.fft) > 0;
}

int64_t fft_work_bytes(const Target *target, const Node *node)
{
    if (fft_runs_in_place(target, node) || node->results[0]->dtype == DTYPE_I32)
        return 0;
    return dtype_bytes(node->results[0]->dtype) *
           ingot_fft_work_count(max_int(fft_length(node)->value, 1), node->attributes.fft);
}
