/* One task of a routine: a row, or a matrix. */
#ifndef INGOT_LOWER_ROW_H
#define INGOT_LOWER_ROW_H

#include "lower/lowering.h"

typedef struct {
    KernelBuilder *kernel;
    LoopBuilder b;
    const Node *node;
    Size length;
    Instruction *in, *out; /* this row's */
} Row;

/* `ranks` points to this row's, or is NULL. */
void emit_sort(Row *row, Instruction *ranks);

#endif
