/* The search for kernels: which producers join a root, and how large its bands are. */
#ifndef INGOT_SCHEDULE_BANDS_H
#define INGOT_SCHEDULE_BANDS_H

#include "schedule/kernel.h"
#include "schedule/schedule.h"

/* What the search needs to know of each stored value. */
typedef struct {
    int readers; /* formulas that read it */
    double gain; /* the cycles that its best kernel saves, which it forfeits by joining another */
} BandFacts;

typedef struct {
    const Schedule *schedule;
    BandFacts *facts;          /* by value id */
    double unfused_peak_bytes; /* what the hungriest formula needs by itself */
} BandSearch;

/* The bytes of the buffers that a formula reads and writes, at the bounds. */
double formula_footprint(const Formula *formula);

/* The best kernel among `formulas`: a root, then possible producers, latest first. The facts
 * must be complete for the producers, and get the root's gain. */
Kernel *kernel_choose(const BandSearch *search, Formula **formulas, int count);

/* Writes the band of a root whose producers are marked already. */
void choose_band(const BandSearch *search, Value *root);

#endif
