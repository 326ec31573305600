/* The passes that decide how a pure program runs, in pipeline order. */
#ifndef INGOT_SCHEDULE_SCHEDULE_H
#define INGOT_SCHEDULE_SCHEDULE_H

#include "cost/schedule_options.h"

void choose_layouts(const Schedule *schedule);
/* PURE to FUSED, with kernels that suit the caches. */
void fuse(const Schedule *schedule);

/* What a search for kernels needs to know of a value that is not inlined. */
typedef struct {
    struct Formula *formula; /* NULL if it can be neither a root nor a stage */
    int readers;             /* formulas that read it */
    bool is_pinned;          /* something else needs it whole in memory */
} Stored;

/* The first half of fuse(), which leaves each formula a kernel of its own. By value id. */
const Stored *inline_values(const Schedule *schedule);

/* On a planned program, because a tile depends on strides. Fails on a given one that is unfit. */
void choose_tiles(const Schedule *schedule);

#endif
