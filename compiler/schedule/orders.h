/* What the files of choose_layouts() share. */
#ifndef INGOT_SCHEDULE_ORDERS_H
#define INGOT_SCHEDULE_ORDERS_H

#include "cost/schedule_options.h"
#include "ir/builder.h"

void order_as_given(Value *value);
void order_like(Value *value, const Value *model);
void move_innermost(Value *value, int axis);
Value *clone_like(Builder *b, Value *x, const Value *model);

/* How far in x's memory one step of `slot` goes. */
int64_t stride_of_slot(const Value *x, const Map *map, int slot);
/* The one axis of the operand that `slot` walks an element at a time, or -1. */
int unit_step_axis(const Map *map, int slot);

/* Orders the result, and clones any operand that needs another order. */
/* Longest stride outermost, and a stride of 0 outside that. */
void order_by_strides(Value *value, int64_t *strides);
void order_through_map(Value *value, const Value *x, const Map *map);

void order_contraction(Builder *b, Node *node, const Schedule *schedule);
/* For what find_block_sums() marks, and for the float contraction after it. */
void order_in_blocks(Builder *b, Node *node);
void order_over_blocks(const Node *node);
/* Where it pays, these make a contraction read operand `i` from a copy: in panels, or with the
 * vectors innermost and none of the elements that it does not read. */
bool pack_operand(Builder *b, Node *node, int i, int vector_slot, const Schedule *schedule);
bool transpose_part(Builder *b, Node *node, int i, int vector_slot);
/* Likewise for a broadcast operand whose index takes a division at each step of the sum. */
bool unskew_operand(Builder *b, Node *node, int i, int vector_slot, const Schedule *schedule);

/* A value to replace a reduction over windows, made of nodes that still lack orders; or NULL. */
Value *separate_windows(Builder *b, const Node *reduce, const Schedule *schedule);
/* The same for a reduction or a contraction down the columns of a large matrix. */
Value *separate_columns(Builder *b, const Node *node, const Schedule *schedule);
/* And for a product whose operand could be packed if its columns were whole panels. */
Value *pad_to_panels(Builder *b, const Node *node, const Schedule *schedule);
/* Where it pays, a gather of pixels reads from a copy with the channels innermost. */
void order_sampled(Builder *b, Node *gather, const Schedule *schedule);

#endif
