/* A kernel is a root formula and the formulas that feed only it. It runs a band of the root at a
 * time, computing just the part of each producer that the band needs into scratch that stays in
 * cache. That one mechanism gives one-pass softmax and layer norm, attention in memory linear in
 * its length, chains of convolutions, and Winograd's transforms. */
#ifndef INGOT_SCHEDULE_BANDS_H
#define INGOT_SCHEDULE_BANDS_H

#include "schedule/formula.h"
#include "schedule/schedule.h"

enum { MAX_STAGES = 16 };

/* The points [low, low + extent) of each axis. */
typedef struct Box {
    int rank;
    Size low[MAX_RANK], extent[MAX_RANK];
} Box;

typedef struct {
    Formula *formula;
    Box box;              /* in terms of the kernel's counters */
    Shape capacity;       /* holds any band */
    int64_t offset_bytes; /* into the scratch */
} KernelStage;

typedef struct Kernel {
    int stage_count;
    KernelStage *stages; /* the root first, and each before its producers */
    /* A band is one value of each counter, which is below its count. Outermost first. */
    SizeList counters, counts;
} Kernel;

/* What the search needs to know of each stored value. */
typedef struct {
    int readers; /* formulas that read it */
    double gain; /* the cycles that its best kernel saves, which it forfeits by joining another */
} BandFacts;

/* The bytes of the buffers that a formula reads and writes, at the bounds. */
double formula_footprint(const Formula *formula);

/* The best kernel among `formulas`: a root, then possible producers, latest first. `facts`, by
 * value id, must be complete for the producers, and gets the root's gain. */
Kernel *kernel_choose(const Schedule *schedule, Formula **formulas, int count, BandFacts *facts);

/* The kernel of a root whose producers are marked already. */
Kernel *kernel_of(const Schedule *schedule, Value *root);

Box box_whole(Context *context, const Shape *shape);
/* The part of `box` in which a padding's result holds. Any other formula's holds throughout. */
Box box_inside(const Formula *formula, const Box *box);

#endif
