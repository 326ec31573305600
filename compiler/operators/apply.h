/* Runs one row of the operator table. For the decomposition pass and the machinery behind it. */
#ifndef INGOT_OPERATORS_APPLY_H
#define INGOT_OPERATORS_APPLY_H

#include "operators/operator.h"

/* Decomposes `call`, whose `row` and `was_read` it fills in. Results have their storage, and the
 * in-place and `out=` forms have written theirs. */
Argument operator_apply(Call *call);

/* Runs the row's function, after treating the operands as the row asks. */
Argument operands_adapt_and_run(Call *call);

/* The tensor that `value` is, or may be, a view of. */
const Value *view_base(const Value *value);

#endif
