/* The reference evaluator: a plain interpreter of the primitives from STAGE_PURE on. It folds
 * constants, and is the oracle for every later stage. */
#ifndef INGOT_IR_EVALUATE_H
#define INGOT_IR_EVALUATE_H

#include "ir/graph.h"

/* Holds the state and the random seed between calls. */
typedef struct Evaluator Evaluator;

Evaluator *evaluator_new(Program *program);
uint64_t *evaluator_seed(Evaluator *evaluator);

/* Shows `observe` each value as it is computed. The array is valid only during that call. */
void evaluator_observe(Evaluator *evaluator,
                       void (*observe)(const Value *value, const Array *array, void *data),
                       void *data);

/* Writes through to mutated inputs, and allocates `outputs` in the program's context. Inputs that
 * do not fit, and a check that does not hold, are a fail(). */
void evaluator_run(Evaluator *evaluator, const Function *function, Array *inputs, Array *outputs);

/* Whether the node's result follows from its operands alone, with no size left open. */
bool node_is_foldable(const Node *node);

/* Shows `use` the contents of a value that depends on constants alone, valid only during that call.
 * Gives false for any other value, and for one that only a failed run would reach. */
bool evaluate_briefly(const Value *value, void (*use)(const Array *array, void *data), void *data);

/* The same contents in the program's context, or NULL. */
const Array *evaluate_constant(Program *program, const Value *value);

#endif
