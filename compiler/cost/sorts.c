#include "cost/sorts.h"

#include "cost/estimate.h"
#include "kernels/kernels.h"

static Size last_dim(const Value *value)
{
    return value->shape.dims[value->shape.rank - 1];
}

Size sort_uses_heap(const Schedule *schedule, const Node *sort)
{
    Size kept = last_dim(sort->results[0]), length = last_dim(sort->operands[0]);
    if (kept == length || !spends_memory(schedule))
        return size_constant(kept->context, kept != length);
    return size_less_equal(kept, size_max_int(size_div_int(length, (int64_t)costs.heap_divisor),
                                              (int64_t)costs.small_heap));
}

bool sort_uses_radix(const Schedule *schedule, const Node *sort)
{
    return spends_memory(schedule) &&
           size_capped_range(last_dim(sort->operands[0])).high <= INT32_MAX;
}

int64_t sort_scratch_bytes(const Schedule *schedule, const Node *sort, int64_t length)
{
    if (sort->operand_count > 1)
        return length * dtype_bytes(sort->operands[0]->dtype);
    if (size_truth(sort_uses_heap(schedule, sort)) == PROVED)
        return 0;
    int64_t count = sort_uses_radix(schedule, sort) ? INGOT_RADIX_WORK_COUNT(length) : length;
    bool keeps_all = last_dim(sort->results[0]) == last_dim(sort->operands[0]);
    return (count + (keeps_all ? 0 : length)) * (int64_t)sizeof(int64_t);
}
