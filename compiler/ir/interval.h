/* Intervals of real numbers, for bounds on what tensors and Python's floats hold. */
#ifndef INGOT_IR_INTERVAL_H
#define INGOT_IR_INTERVAL_H

#include "ir/element.h"
#include "ir/size.h"

#include <math.h>

typedef struct {
    double low, high; /* inclusive, and infinite where there is no bound */
} Interval;

#define INTERVAL_ANY ((Interval){-INFINITY, INFINITY})

Interval interval_from_range(Range range);
Range interval_to_range(Interval interval); /* rounded outwards */

/* What `op` gives in real arithmetic. `y` is ignored if it takes one operand. */
Interval interval_apply(ElementOp op, Interval x, Interval y);

#endif
