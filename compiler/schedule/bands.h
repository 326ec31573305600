/* The search for kernels: which producers join a root, and how large its bands are. */
#ifndef INGOT_SCHEDULE_BANDS_H
#define INGOT_SCHEDULE_BANDS_H

#include "schedule/kernel.h"
#include "schedule/schedule.h"

enum { MAX_CANDIDATES = 14 };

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

/* To compute one box of a formula. */
double box_cycles(const Target *target, const Formula *formula, const Box *box);
/* To write a byte and read it back, among `working_bytes` in use; and the same of a whole buffer.
 */
double cycles_per_byte(const Schedule *schedule, double working_bytes);
double buffer_cycles(const Schedule *schedule, const Value *value);
/* What it costs that `work` is in so many tasks. Threads want several, and even ones. */
double uneven_cycles(const Target *target, double work, double tasks);

/* The best kernel among `formulas`: a root, then possible producers, latest first. The facts
 * must be complete for the producers, and get the root's gain. */
Kernel *kernel_choose(const BandSearch *search, Formula **formulas, int count);

/* Writes the band of a root whose producers are marked already. */
void choose_band(const BandSearch *search, Value *root);

#endif
