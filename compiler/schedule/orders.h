/* What the files of choose_layouts() share. */
#ifndef INGOT_SCHEDULE_ORDERS_H
#define INGOT_SCHEDULE_ORDERS_H

#include "ir/builder.h"
#include "target/target.h"

void order_as_given(Value *value);
void order_like(Value *value, const Value *model);
void move_innermost(Value *value, int axis);
Value *clone_like(Builder *b, Value *x, const Value *model);

/* How far in x's memory one step of `slot` goes. */
int64_t stride_of_slot(const Value *x, const Map *map, int slot);
/* The one axis of the operand that `slot` walks an element at a time, or -1. */
int unit_step_axis(const Map *map, int slot);

/* Orders the result, and clones any operand that needs another order. */
void order_contraction(Builder *b, Node *node, const Target *target);

#endif
