/* Cheaper algorithms for contractions. */
#ifndef INGOT_RESTRUCTURE_RESTRUCTURE_H
#define INGOT_RESTRUCTURE_RESTRUCTURE_H

#include "cost/schedule_options.h"

#define XNNPACK_FUNCTION "ingot_v1_xnnpack" /* in runtime/xnnpack.c */

/* Both are PURE to PURE. */
void choose_algorithms(const Schedule *schedule);
/* Carries out each algorithm, and moves maps out of the way. Fails on one that does not apply. */
void restructure(const Schedule *schedule);

/* Whether a contraction reads a padded copy of its operand, rather than test each element. */
bool wants_padded_copy(const Node *contraction, const Target *target);

#endif
