/* Turns a nest with its tile into loops. */
#ifndef INGOT_LOWER_LOWER_NEST_H
#define INGOT_LOWER_LOWER_NEST_H

#include "lower/lowering.h"
#include "schedule/tile.h"

/* In order. */
void nest_place_constants(KernelBuilder *k, Nest *nest);
/* If the tile has tasks, `b` must be the kernel's body. */
void nest_emit(KernelBuilder *k, Nest *nest, LoopBuilder *b);

#endif
