/* Lets a pass try something on a program and take it back. */
#ifndef INGOT_IR_CHECKPOINT_H
#define INGOT_IR_CHECKPOINT_H

#include "ir/graph.h"

typedef struct Checkpoint Checkpoint;

/* Of its regions, nodes and values, but not of its symbols, its constants or its state. */
const Checkpoint *checkpoint_take(Program *program);
/* Whatever was added since then must not be used again. */
void checkpoint_restore(const Checkpoint *checkpoint);

#endif
