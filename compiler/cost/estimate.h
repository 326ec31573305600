/* Numbers to tune for. A wrong estimate costs speed, never correctness. */
#ifndef INGOT_COST_ESTIMATE_H
#define INGOT_COST_ESTIMATE_H

#include "cost/costs.h"
#include "ir/graph.h"
#include "target/target.h"

/* A likely value: the example's, or failing that one within the range. An index counts as 0. */
int64_t size_typical(Size size);
/* The same with the index in `slot` at `value`. */
int64_t size_typical_at(Size size, int slot, int64_t value);
/* Sets it for a symbol that the schedule has made. */
void size_tune_for(Size symbol, int64_t value);
/* A batch's example is likely however small it is, since one image or sequence has rows enough for
 * any tile. This marks the inputs' first sizes for which that holds. */
void believe_batch_sizes(const Program *program);
/* The largest value that memory would be planned for, or a typical one if there is no bound. */
int64_t size_largest(Size size);

double shape_typical_count(const Shape *shape);
double shape_largest_count(const Shape *shape);
/* How many elements of its first operand a contraction or reduction takes for each result. */
double node_summed_count(const Node *node);

/* Elements of `dtype` in one register, or 1 if the target has no vectors of that type. */
int target_lanes(const Target *target, DType dtype);
/* The share of the lanes that does useful work along an axis of this extent. */
double lane_efficiency(Size extent, int lanes);

#endif
