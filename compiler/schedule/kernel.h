/* A kernel is a root formula and the formulas that feed only it. It runs a band of the root at a
 * time, computing just the part of each producer that the band needs into scratch that stays in
 * cache. That one mechanism gives one-pass softmax and layer norm, attention in memory linear in
 * its length, chains of convolutions, and Winograd's transforms. */
#ifndef INGOT_SCHEDULE_KERNEL_H
#define INGOT_SCHEDULE_KERNEL_H

#include "schedule/formula.h"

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

/* As Placement.band. */
typedef struct {
    int64_t tile[MAX_RANK];
} Tiling;

typedef struct Kernel {
    Tiling tiling;
    int stage_count;
    KernelStage *stages; /* the root first, and each before its producers */
    /* A band is one value of each counter, which is below its count. Outermost first. */
    SizeList counters, counts;
} Kernel;

/* Whether its result is the root of a kernel. */
bool node_is_kernel(const Node *node);
/* The kernel that the placements describe. */
Kernel *kernel_of(Context *context, Value *root);
/* Its formulas, in the order of its stages. Gives their number, which is at most MAX_STAGES. */
int kernel_formulas(Context *context, Value *root, Formula **formulas);
Kernel *kernel_with_tiling(Context *context, Formula *const *formulas, int count,
                           const Tiling *tiling);

/* The producer that computes `value` in bands, or NULL. */
const KernelStage *kernel_band_of(const Kernel *kernel, const Value *value);

Box box_whole(Context *context, const Shape *shape);
/* The part of `box` in which a padding's result holds. Any other formula's holds throughout. */
Box box_inside(const Formula *formula, const Box *box);

#endif
