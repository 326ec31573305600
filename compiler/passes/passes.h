/* The passes from an imported program to a simplified pure one, in pipeline order. */
#ifndef INGOT_PASSES_PASSES_H
#define INGOT_PASSES_PASSES_H

#include "ir/graph.h"

/* Removes what no output, write, commit or check needs. Any stage. */
void prune(Program *program);

/* CALLS to PRIMITIVE. Unsupported operators are reported all at once. */
void decompose(Program *program);

/* PRIMITIVE to STRIDED. */
void propagate_strides(Program *program);

/* STRIDED to PURE. */
void functionalize(Program *program);

/* Folds constants and batch norms, composes maps, merges common subexpressions, and prunes. */
void simplify(Program *program);

/* Gives a place to each tensor of the state that has none. What has one never moves, so state that
 * a later pass adds comes after the model's own. */
void lay_out_state(Program *program);

/* Moves costly work out of the loops that would repeat it. STAGE_PURE. */
void hoist(Program *program);

#endif
