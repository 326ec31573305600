/* Keeps attention's caches in a 16-bit type. */
#ifndef INGOT_RESTRUCTURE_NARROW_CACHES_H
#define INGOT_RESTRUCTURE_NARROW_CACHES_H

#include "ir/graph.h"

/* STAGE_PURE, before the state is laid out. Warns if the program has no cache of float32. */
void narrow_caches(Program *program, DType dtype);

#endif
