/* Recognises sigmoid and SiLU. */
#ifndef INGOT_PASSES_LOGISTIC_FORM_H
#define INGOT_PASSES_LOGISTIC_FORM_H

#include "ir/graph.h"

/* For x / (1 + exp(y)) in f32: the exponential. Else NULL. */
Value *logistic_power(const Node *node);

#endif
