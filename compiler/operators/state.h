/* What one call leaves for the next, by name: `ingot.load` and `ingot.store`.
 *
 * All functions are decomposed in rounds, until the sizes of the state are known. */
#ifndef INGOT_OPERATORS_STATE_H
#define INGOT_OPERATORS_STATE_H

#include "operators/operator.h"

typedef struct States States;

States *states_new(Context *context);
/* Before anything else is built in a function. */
void states_begin_function(States *states, Builder *b);
/* Gives whether every function must be built again. */
bool states_end_round(States *states);

#endif
