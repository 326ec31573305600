/* The rewrites of restructure(). Each gives a value to replace the node's result. */
#ifndef INGOT_RESTRUCTURE_REWRITES_H
#define INGOT_RESTRUCTURE_REWRITES_H

#include "ir/builder.h"
#include "restructure/restructure.h"
#include "restructure/weight_budget.h"

/* A dense convolution as Winograd's minimal filtering. False where no form of that would pay. */
bool claim_winograd(const Schedule *schedule, const Node *node, Claim *claim);
Value *rewrite_winograd(Builder *b, const Node *node, Algorithm algorithm, const Target *target);

/* Whether eager's sums with these f32 weights, [out, ...], are exact in a way that models use. */
bool filters_are_exact(const Array *weights);
/* For each value id, whether it reaches a comparison, a rounding or a sort with no contraction in
 * between. */
const bool *find_stepped_values(const Program *program);

enum { MOST_PARTS = 8 };

/* A deep matrix product as the sum of a few whose weights fit the cache; likewise. */
int choose_split_parts(const Schedule *schedule, const Node *node);
Value *rewrite_split(Builder *b, const Node *node, int parts);

/* These may give NULL. */
Value *rewrite_attention(Builder *b, Node *node, const Schedule *schedule, const int *uses);
Value *rewrite_scan(Builder *b, const Node *node);
/* Changes the operands of an elementwise node or a reduction in place. */
void rewrite_logistic(Program *program, const Node *node, const int *uses);

/* Whether to skip the zeros of a banded constant. Lowering does that, so there is no rewrite. */
bool choose_banded(const Schedule *schedule, const Node *node);

/* May instead change the node's operands, and give NULL. */
Value *rewrite_integer_sum(Builder *b, Node *node, const Schedule *schedule);
Value *rewrite_block_sum(Builder *b, Node *node, const Target *target); /* see ir/block_sums.h */

/* For elementwise nodes. The first makes a rescale's result unsigned in its clamp. The others are
 * for targets without `has_fixed_point`, and run in turn: a rounding shift with a number added, and
 * then what is left of a rescale. */
Value *rewrite_sign_flip(Builder *b, const Node *node);
Value *rewrite_rounded_sum(Builder *b, const Node *node);
Value *rewrite_fixed_point(Builder *b, const Node *node);

/* Unlike those, this takes the whole program, and adds calls of XNNPACK_FUNCTION. */
void delegate_to_xnnpack(Program *program);

#endif
