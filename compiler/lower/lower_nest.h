/* Turns a nest with its tile into loops. */
#ifndef INGOT_LOWER_LOWER_NEST_H
#define INGOT_LOWER_LOWER_NEST_H

#include "lower/lowering.h"
#include "schedule/tile.h"

/* In order. */
void nest_place_constants(KernelBuilder *k, Nest *nest);
/* If the tile has tasks, `b` must be the kernel's body. */
void nest_emit(KernelBuilder *k, Nest *nest, LoopBuilder *b);

/* Has one of a kernel's nests, which have their tiles, prefetch for the others. */
void plan_band_prefetch(KernelBuilder *k, const Kernel *kernel, NestList nests);

/* Panels that hold each element of a constant once. */
typedef struct PackedTable PackedTable;
/* Packs the term's constant for this nest. NULL unless the nest reads all of it, plainly. */
const PackedTable *pack_table(Lowering *l, Nest *nest, const Term *term);
bool is_looked_up(const Formula *formula, const Term *term);

#endif
