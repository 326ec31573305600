/* The strides that eager PyTorch would observe. They decide what aliases and what as_strided
 * reads, and have no bearing on how the compiled program lays out memory. */
#ifndef INGOT_IR_STRIDES_H
#define INGOT_IR_STRIDES_H

#include "ir/graph.h"

typedef struct Strides {
    Size strides[MAX_RANK]; /* in elements */
    Size offset;
    const Node *varies_with; /* an `if` or a `loop` after which they are only a guess, or NULL */
} Strides;

/* Worked out on first use and kept in the value, so that a decomposition can ask too. Where the
 * answer turns on a dynamic size, it is the one for sizes above 1. */
const Strides *value_strides(Program *program, Value *value);

/* For a `reshape` or `contiguous`: whether it is an alias for sizes above 1, and if it is not, the
 * condition under which it is one after all. */
bool strides_allow_alias(Program *program, const Node *node);
Size strides_alias_condition(Program *program, const Node *node);

/* From a position in the storage of `root`, which is no view, to its element there. Fails unless
 * its elements fill that storage. */
Map strides_locate(Program *program, Value *root, Size position);

#endif
