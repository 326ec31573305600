/* What bands.c, which searches, shares with band_boxes.c, which works out the exact boxes. */
#ifndef INGOT_SCHEDULE_BAND_TILING_H
#define INGOT_SCHEDULE_BAND_TILING_H

#include "schedule/bands.h"

/* The band's extent along each axis of the root's domain, or 0 for the whole axis. */
typedef struct {
    int64_t tile[MAX_RANK];
} Tiling;

Kernel *kernel_with_tiling(Context *context, Formula *const *formulas, int count,
                           const Tiling *tiling);

#endif
