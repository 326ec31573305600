/* Contractions that would spend much of their time on zeros: the padding of a dilated convolution,
 * or the taps that some phase of a transposed one lacks. */
#ifndef INGOT_COST_WINDOWS_H
#define INGOT_COST_WINDOWS_H

#include "cost/schedule_options.h"

/* If it is better to branch around those than to pad and multiply them, the axis of the first
 * operand that the loop inside each branch walks; else -1. */
int skipping_axis(const Schedule *schedule, const Node *contraction);
/* The share of the products that is then computed, and else 1. */
double computed_share(const Schedule *schedule, const Node *contraction);

#endif
