/* What keeps Winograd's algorithm exact on bytes. `f` has a whole filtering for each spatial axis.
 */
#ifndef INGOT_RESTRUCTURE_WINOGRAD_INTEGERS_H
#define INGOT_RESTRUCTURE_WINOGRAD_INTEGERS_H

#include "ir/builder.h"
#include "restructure/convolution.h"
#include "restructure/filtering.h"

/* Whether, whatever the input, the transforms fit 16 bits and the results 32. An odd factor of the
 * gain has an inverse there, so only its power of two takes room. */
bool winograd_stays_exact(const Convolution *c, const Filtering *f);
/* The true sums, from those of the scaled matrices, which may have wrapped. */
Value *winograd_without_gain(Builder *b, Value *sums, const Convolution *c, const Filtering *f);

#endif
