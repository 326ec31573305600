/* A copy of a contraction's operand, in the order in which tiles read it: the other axes that it
 * has, a panel, the summed axes, and then the vectors. */
#ifndef INGOT_RESTRUCTURE_OPERAND_COPY_H
#define INGOT_RESTRUCTURE_OPERAND_COPY_H

#include "ir/builder.h"
#include "target/target.h"

typedef struct {
    Shape shape;
    Map source; /* from the copy to the operand */
    Map read;   /* from the contraction's slots to the copy */
} OperandCopy;

/* Of float32 panels that are packed at run time: a power of two that divides the extent and makes a
 * good tile, or 0 if there is none. */
int64_t panel_width(const Target *target, Size extent);
/* With a `width` of 0 there is one panel. False if the operand is read with a condition. */
bool plan_operand_copy(const Node *node, int operand, int vector_slot, int64_t width,
                       OperandCopy *copy);
/* Makes the node read it. Gives the clone, which has its order already. */
Value *make_operand_copy(Builder *b, Node *node, int operand, const OperandCopy *copy);

#endif
