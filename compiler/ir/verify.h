#ifndef INGOT_IR_VERIFY_H
#define INGOT_IR_VERIFY_H

#include "ir/graph.h"

/* The first way in which the program breaks the rules of its stage, or NULL. */
const char *program_verify(const Program *program);

#endif
