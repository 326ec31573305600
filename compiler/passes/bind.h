/* Applies --constant and --max. */
#ifndef INGOT_PASSES_BIND_H
#define INGOT_PASSES_BIND_H

#include "pipeline/compilation.h"

/* Before decomposition: turns bound inputs into constants, and narrows the inputs' sizes. */
void bind_inputs(Compilation *c);

/* After it: caps the sizes that are read from data. Fails on a name that matches no size. */
void bound_data_sizes(Compilation *c);

#endif
