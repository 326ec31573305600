/* Bounds for the sizes that are read from data. */
#ifndef INGOT_PASSES_BOUND_H
#define INGOT_PASSES_BOUND_H

#include "ir/graph.h"

/* PURE to PURE, best after simplify(), which merges the reads of one value. */
void bound_data_sizes(Program *program);

/* Warns of each guess that a run will be held to. */
void announce_guesses(const Program *program);

/* From a symbol that a node of `function` defines to a Range that holds of it in every run that
 * succeeds. Nothing checks these, so they must not be used before size_narrow() has made it so. */
struct Table *implied_ranges(const Program *program, const Function *function);

#endif
