/* The strides that eager PyTorch would observe. They decide what aliases and what as_strided
 * reads, and have no bearing on how the compiled program lays out memory. */
#ifndef INGOT_IR_STRIDES_H
#define INGOT_IR_STRIDES_H

#include "ir/graph.h"

typedef struct Strides {
    Size strides[MAX_RANK]; /* in elements */
    Size offset;
} Strides;

/* Worked out on first use and kept in the value, so that a decomposition can ask too. */
const Strides *value_strides(Program *program, Value *value);

#endif
