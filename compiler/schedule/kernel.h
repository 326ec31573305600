/* A kernel is a root formula and the formulas that feed only it. It runs a band of the root at a
 * time, computing just the part of each producer that the band needs into scratch that stays in
 * cache. That one mechanism gives one-pass softmax and layer norm, attention in memory linear in
 * its length, chains of convolutions, and Winograd's transforms.
 *
 * Bands that run in order can also hand something on. A ring keeps the rows that the next band
 * reads too, so that a band computes only its new ones. A carried sum takes a part of a summed axis
 * in each band. */
#ifndef INGOT_SCHEDULE_KERNEL_H
#define INGOT_SCHEDULE_KERNEL_H

#include "schedule/formula.h"

enum { MAX_STAGES = 64 };

/* The points [low, low + extent) of each axis, and likewise of at most one summed index. */
typedef struct Box {
    int rank;
    Size low[MAX_RANK], extent[MAX_RANK];
    Size summed, summed_low, summed_extent; /* NULL for all of the sum */
} Box;

typedef struct {
    Formula *formula;
    Box box;               /* what a band computes, in terms of the kernel's counters */
    Box nominal;           /* the same of a full band, with nothing cut off at the edges */
    Size origin[MAX_RANK]; /* the point at the start of its scratch */
    Shape capacity;        /* holds any band */
    /* The axis along which it moves with the last counter, and how far; or NO_AXIS. */
    int moving_axis;
    int64_t step;
    bool overlaps; /* the next band reads some of the same rows, so it could be a ring */
    bool is_ring;
    int64_t offset_bytes, work_offset_bytes; /* into the scratch; only an FFT has work */
} KernelStage;

typedef struct {
    int64_t tile[MAX_RANK], carry[MAX_RANK]; /* as Placement.band and carry */
    uint64_t rings;                          /* the stages that are rings if they overlap */
} Tiling;

typedef struct Kernel {
    Tiling tiling;
    int stage_count;
    KernelStage *stages; /* the root first, and each before its producers */
    /* A band is one value of each counter, which is below its count. Outermost first. */
    SizeList counters, counts;
    bool has_rings;
    bool is_serial;  /* the bands along the last counter must run in order, on one thread */
    int64_t warm_up; /* so many of them come before the root's first, and only fill the rings */
} Kernel;

/* Whether its result is the root of a kernel. */
bool node_is_kernel(const Node *node);
/* The kernel that the placements describe. */
Kernel *kernel_of(Context *context, Value *root);
/* Its formulas, in the order of its stages. Gives their number, which is at most MAX_STAGES. */
int kernel_formulas(Context *context, Value *root, Formula **formulas);
Kernel *kernel_with_tiling(Context *context, Formula *const *formulas, int count,
                           const Tiling *tiling);

/* For a search, which needs no real boxes: a kernel of its root alone, in `stages`, which has room
 * for MAX_STAGES. Then one more producer, all of whose readers are there. */
Kernel kernel_outline(Context *context, KernelStage *stages, Formula *root, const Tiling *tiling);
const KernelStage *kernel_add_outline(Context *context, Kernel *kernel, Formula *producer);
/* The bands before the root's first that a ring needs to reach its own first row. */
int64_t ring_warm_up(const Kernel *kernel, const KernelStage *ring);
/* The span of one axis of `value` that the first `count` stages read in a full band. */
bool kernel_reads(const Kernel *kernel, int count, const Value *value, int axis, Size *low,
                  Size *end);
/* The last stage to run that reads `value`, or -1. */
int kernel_last_reader(const Kernel *kernel, const Value *value);

/* The producer that computes `value` in bands, or NULL. */
const KernelStage *kernel_band_of(const Kernel *kernel, const Value *value);

Box box_whole(Context *context, const Shape *shape);
/* The part of `box` in which a padding's result holds. Any other formula's holds throughout. */
Box box_inside(const Formula *formula, const Box *box);

#endif
