/* When each buffer of a fused function is last read. A kernel reads, at the place of its root,
 * everything behind the values that are fused into it. */
#ifndef INGOT_MEMORY_LIFETIMES_H
#define INGOT_MEMORY_LIFETIMES_H

#include "ir/graph.h"

/* Times number the nodes that run, nested ones included, and the end of each region. */
typedef struct {
    int defined, last_read; /* a read inside a loop of something outside it lasts to its end */
} Lifetime;

typedef struct Lifetimes {
    Lifetime *of_value;  /* by id */
    struct Table *nodes; /* of Lifetime: when a node starts, and when its last region ends */
    int value_count;
    int end;
    struct Table *reads; /* from a value to the times at which it is read */
} Lifetimes;

Lifetimes lifetimes_of(Program *program, const Function *function);
Lifetime lifetime_of_node(const Lifetimes *lifetimes, const Node *node);

int end_of_region(const Lifetimes *lifetimes, const Region *region);
/* At some time after `after`, up to `until`. */
bool is_read_between(const Lifetimes *lifetimes, const Value *value, int after, int until);

/* Whether the node does work of its own at run time, rather than inside another's kernel. */
bool node_runs(const Node *node);

#endif
