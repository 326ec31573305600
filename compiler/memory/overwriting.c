/* A kernel that takes its bands in order reads each row of its input for the last time soon after
 * it starts. Its root can then lie over that input, a few rows lower, and the two take the room of
 * one. */
#include "ir/value_facts.h"
#include "memory/plan.h"
#include "schedule/strides.h"

enum { MOST_BANDS = 4096 };

static int outermost_axis(const Value *value)
{
    for (int depth = 0; depth < value->shape.rank; depth++)
        if (!size_is(value->shape.dims[value_axis_at(value, depth)], 1))
            return value_axis_at(value, depth);
    return NO_AXIS;
}

static int64_t row_bytes(const Target *target, const Value *value, bool is_dense)
{
    Size strides[MAX_RANK];
    layout_strides(target, value->shape.dims[0]->context, value, &value->shape, is_dense, strides);
    return strides[outermost_axis(value)]->value * dtype_bytes(value->dtype);
}

int64_t overwriting_lead(const Target *target, const Kernel *kernel, int count, const Value *old,
                         bool is_old_dense, bool is_root_dense)
{
    const KernelStage *top = &kernel->stages[0];
    const Value *root = top->formula->root;
    Size low, end;
    if (kernel->counters.count != 1 || (target->has_threads && !kernel->is_serial) ||
        root != top->formula->domain || !shape_is_static(&root->shape) ||
        !shape_is_static(&old->shape) || outermost_axis(old) == NO_AXIS ||
        top->moving_axis == NO_AXIS || top->moving_axis != outermost_axis(root) ||
        !kernel_reads(kernel, count, old, outermost_axis(old), &low, &end))
        return -1;
    Size counter = kernel->counters.items[0], step = size_coefficient(low, counter);
    Size start = step ? size_sub(low, size_mul(step, counter)) : NULL;
    int64_t rows = root->shape.dims[top->moving_axis]->value, bands = divide_up(rows, top->step);
    if (!step || !size_is_constant(step) || step->value <= 0 || !size_is_constant(start) ||
        bands > MOST_BANDS)
        return -1;

    /* The other stages have done their reading for a band before the root writes. */
    int64_t ahead = kernel->warm_up + (kernel_last_reader(kernel, old) > 0), lead = 0;
    int64_t written = row_bytes(target, root, is_root_dense);
    int64_t read = row_bytes(target, old, is_old_dense);
    for (int64_t band = 0; band < bands; band++)
        lead = max_int(lead, written * min_int((band + 1) * top->step, rows) -
                                 read * max_int(start->value + step->value * (band + ahead), 0));
    return round_up(lead, BUFFER_ALIGNMENT);
}
