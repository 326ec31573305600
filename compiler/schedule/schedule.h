/* The passes that decide how a pure program runs, in pipeline order. */
#ifndef INGOT_SCHEDULE_SCHEDULE_H
#define INGOT_SCHEDULE_SCHEDULE_H

#include "cost/schedule_options.h"

void choose_layouts(const Schedule *schedule);
/* PURE to FUSED. */
void fuse(const Schedule *schedule);
/* On a planned program, because a tile depends on strides. Fails on a given one that is unfit. */
void choose_tiles(const Schedule *schedule);

#endif
