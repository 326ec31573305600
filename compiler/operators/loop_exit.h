/* How many passes a do-while loop makes. `go` is its condition for another, as its body gives it.
 */
#ifndef INGOT_OPERATORS_LOOP_EXIT_H
#define INGOT_OPERATORS_LOOP_EXIT_H

#include "ir/graph.h"

/* A value of the counter at which `go` is proved to fail, or NULL. */
Size loop_last_step(const Node *loop, Size go);

/* What one pass leaves for the next. `from` is a symbol or a tensor of the body. */
typedef struct {
    const void *from;
    Size next_size; /* one of these */
    const Value *next_value;
} Handover;
typedef LIST(Handover) HandoverList;

/* The least bound that is not below `observed`, among those of the comparisons of the counter that
 * reach `go` through tensors, in this pass or the next. 0 if there is none. It is a guess. */
int64_t loop_likely_last_step(const Node *loop, Size go, HandoverList handovers, int64_t observed);

#endif
