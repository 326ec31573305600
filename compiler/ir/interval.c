#include "ir/interval.h"

Interval interval_from_range(Range range)
{
    return (Interval){range.low == INT64_MIN ? -INFINITY : (double)range.low,
                      range.high == INT64_MAX ? INFINITY : (double)range.high};
}

Range interval_to_range(Interval interval)
{
    return (Range){scalar_cast(DTYPE_I64, DTYPE_F64, (Scalar){floor(interval.low)}).integer,
                   scalar_cast(DTYPE_I64, DTYPE_F64, (Scalar){ceil(interval.high)}).integer};
}

/* Whether `op` takes its extremes at the corners of its operands' intervals. */
static bool is_monotonic(ElementOp op, Interval x, Interval y)
{
    switch (op) {
    case ELEMENT_DIV:
        return y.low > 0 || y.high < 0;
    case ELEMENT_ABS:
    case ELEMENT_POW:
        return x.low >= 0;
    case ELEMENT_NEG:
    case ELEMENT_FLOOR:
    case ELEMENT_CEIL:
    case ELEMENT_ROUND:
    case ELEMENT_TRUNC:
    case ELEMENT_SQRT:
    case ELEMENT_EXP:
    case ELEMENT_LOG:
    case ELEMENT_ADD:
    case ELEMENT_SUB:
    case ELEMENT_MUL:
    case ELEMENT_MIN:
    case ELEMENT_MAX:
        return true;
    default:
        return false;
    }
}

Interval interval_apply(ElementOp op, Interval x, Interval y)
{
    if (!is_monotonic(op, x, y))
        return INTERVAL_ANY;
    Interval result = {INFINITY, -INFINITY};
    for (int corner = 0; corner < 4; corner++) {
        Scalar operands[] = {{corner & 1 ? x.high : x.low}, {corner & 2 ? y.high : y.low}};
        double value = element_apply(op, DTYPE_F64, DTYPE_F64, operands).real;
        if (isnan(value))
            return INTERVAL_ANY;
        result = (Interval){fmin(result.low, value), fmax(result.high, value)};
    }
    return result;
}
