/* The rewrites of restructure(). Each gives a value to replace the node's result, or NULL. */
#ifndef INGOT_RESTRUCTURE_REWRITES_H
#define INGOT_RESTRUCTURE_REWRITES_H

#include "ir/builder.h"
#include "restructure/restructure.h"

/* A dense convolution as Winograd's minimal filtering, where that is estimated to be faster. */
Value *rewrite_winograd(Builder *b, const Node *node, const Schedule *schedule);

/* Whether eager's sums with these f32 weights, [out, ...], are exact in a way that models use. */
bool filters_are_exact(const Array *weights);
/* For each value id, whether it reaches a comparison, a rounding or a sort with no contraction in
 * between. */
const bool *find_stepped_values(const Program *program);

/* A deep matrix product as the sum of a few whose weights fit the cache. */
Value *rewrite_deep_sum(Builder *b, const Node *node, const Schedule *schedule);

/* May instead change the node's operands, and give NULL. */
Value *rewrite_integer_sum(Builder *b, Node *node, const Target *target);

/* Unlike those, this takes the whole program, and adds calls of XNNPACK_FUNCTION. */
void delegate_to_xnnpack(Program *program);

#endif
