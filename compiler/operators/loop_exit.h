/* How many passes a do-while loop makes. `go` is its condition for another, as its body gives it.
 */
#ifndef INGOT_OPERATORS_LOOP_EXIT_H
#define INGOT_OPERATORS_LOOP_EXIT_H

#include "ir/graph.h"

/* A value of the counter at which `go` is proved to fail, or NULL. */
Size loop_last_step(const Node *loop, Size go);

/* The least bound that is not below `observed`, among those of the comparisons of the counter that
 * reach `go` through tensors. 0 if there is none. It is a guess. */
int64_t loop_likely_last_step(Context *context, const Node *loop, Size go, int64_t observed);

#endif
