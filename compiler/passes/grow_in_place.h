#ifndef INGOT_PASSES_GROW_IN_PLACE_H
#define INGOT_PASSES_GROW_IN_PLACE_H

#include "ir/graph.h"

/* Removes every `corner` and `place` from a function that has no writes left. */
void grow_in_place(Program *program, Function *function);

#endif
