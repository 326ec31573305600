/* Cheaper algorithms for contractions. */
#ifndef INGOT_RESTRUCTURE_RESTRUCTURE_H
#define INGOT_RESTRUCTURE_RESTRUCTURE_H

#include "cost/schedule_options.h"

#define XNNPACK_FUNCTION "ingot_v1_xnnpack" /* in runtime/xnnpack.c */

/* PURE to PURE: replaces contractions by cheaper equivalents, and moves maps out of the way. */
void restructure(const Schedule *schedule);

#endif
