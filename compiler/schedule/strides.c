#include "schedule/strides.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"

/* Rows of a power-of-two length fall into the same cache sets, and long rows of an odd length
 * split vectors between cache lines. */
static Size row_pitch(const Target *target, Size length, DType dtype)
{
    int lanes = target_lanes(target, dtype);
    if (target->has_scarce_ram || size_largest(length) < (int64_t)costs.spaced_row_elements)
        return length;
    if (size_is_constant(length) &&
        length->value * dtype_bytes(dtype) % (int64_t)costs.cache_conflict_bytes == 0)
        return size_add_int(length, CACHE_LINE_BYTES / dtype_bytes(dtype));
    return size_mul_int(size_div_up_int(length, lanes), lanes);
}

Size layout_strides(const Target *target, Context *context, const Value *value, const Shape *shape,
                    bool is_dense, Size *strides)
{
    Size stride = size_constant(context, 1);
    bool is_spaced = false;
    for (int depth = shape->rank - 1; depth >= 0; depth--) {
        int axis = value_axis_at(value, depth);
        if (!is_dense && !is_spaced && !size_is(stride, 1) && !size_is(shape->dims[axis], 1)) {
            stride = row_pitch(target, stride, value->dtype);
            is_spaced = true;
        }
        strides[axis] = stride;
        stride = size_mul(stride, shape->dims[axis]);
    }
    return stride;
}
