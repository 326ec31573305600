#include "schedule/fft_stage.h"

#include "cost/estimate.h"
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

int fft_row_axis(const Schedule *schedule, const Node *node)
{
    const Value *result = node->results[0];
    Size length = fft_length(node);
    if (!spends_memory(schedule) || !schedule->target->vector_bytes || result->dtype != DTYPE_F32 ||
        !size_is_constant(length) || (double)length->value > costs.longest_fft_rows ||
        !ingot_fft_rows_table_count(length->value, node->attributes.fft))
        return NO_AXIS;
    for (int axis = result->shape.rank - 3; axis >= 0; axis--)
        if ((double)size_typical(result->shape.dims[axis]) >= costs.fewest_fft_rows)
            return axis;
    return NO_AXIS;
}

int64_t fft_work_bytes(const Schedule *schedule, const Node *node)
{
    if (fft_row_axis(schedule, node) != NO_AXIS)
        return (int64_t)sizeof(float) *
               ingot_fft_rows_work_count(fft_length(node)->value, node->attributes.fft);
    if (fft_runs_in_place(schedule->target, node) || node->results[0]->dtype == DTYPE_I32)
        return 0;
    return dtype_bytes(node->results[0]->dtype) *
           ingot_fft_work_count(max_int(fft_length(node)->value, 1), node->attributes.fft);
}
