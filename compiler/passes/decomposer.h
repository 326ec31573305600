/* What decompose.c and fork.c share. */
#ifndef INGOT_PASSES_DECOMPOSER_H
#define INGOT_PASSES_DECOMPOSER_H

#include "operators/state.h"
#include "support/table.h"

/* The way that a fork took, for the calls that follow it in one region. */
typedef struct Choice {
    const Node *call;
    Size condition;
    bool holds;
    const Region *region; /* where that was checked */
    const struct Choice *earlier;
} Choice;

typedef struct Decomposer {
    Argument *meanings; /* by the id of an imported value */
    int value_count;
    States *states;
    const Choice *choices;
    Size fork; /* the condition that the last call asked to fork on, or NULL */
    int open_forks;
} Decomposer;

/* Decomposes a call, or several if it forks, and gives the next. */
const Node *decompose_step(Decomposer *decomposer, Builder *b, const Node *node);
const Node *decompose_fork(Decomposer *decomposer, Builder *b, const Node *node, Size condition);

#endif
