/* Where the elements of a stored value lie. */
#ifndef INGOT_SCHEDULE_STRIDES_H
#define INGOT_SCHEDULE_STRIDES_H

#include "ir/graph.h"
#include "target/target.h"

/* Fills in the strides, in elements, of a value laid out in `shape`, and gives the elements in all.
 */
Size layout_strides(const Target *target, Context *context, const Value *value, const Shape *shape,
                    bool is_dense, Size *strides);

#endif
