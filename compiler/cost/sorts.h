/* Which routine of kernels/sort.c a sort takes. The arena and the code must agree on that. */
#ifndef INGOT_COST_SORTS_H
#define INGOT_COST_SORTS_H

#include "cost/schedule_options.h"

/* The condition under which a sort keeps so few positions that a heap of them is best. */
Size sort_uses_heap(const Schedule *schedule, const Node *sort);
/* Otherwise all are sorted: by radix, or by merging, which needs less code and scratch. */
bool sort_uses_radix(const Schedule *schedule, const Node *sort);
/* For rows of at most `length`. If only some positions are kept, all of them come first. */
int64_t sort_scratch_bytes(const Schedule *schedule, const Node *sort, int64_t length);

#endif
