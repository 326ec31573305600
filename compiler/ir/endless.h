/* A sequence's length is endless: an input's size of which the user has said that it has no cap. */
#ifndef INGOT_IR_ENDLESS_H
#define INGOT_IR_ENDLESS_H

#include "ir/size.h"

static inline void size_make_endless(Size symbol)
{
    size_suppose(symbol, (Range){max_int(symbol->symbol->range.low, 1), INT64_MAX});
    symbol->symbol->cap_origin = CAP_GIVEN;
}

static inline void note_if_endless(Size leaf, void *found)
{
    *(bool *)found |= leaf->symbol && !leaf->symbol->node && leaf->symbol->cap_origin == CAP_GIVEN;
}

static inline bool size_is_endless(Size size)
{
    bool found = false;
    size_visit_leaves(size, note_if_endless, &found);
    return found && size_range(size).high == INT64_MAX;
}

#endif
