/* Algorithms that buy speed with larger weights compete for a limited room. */
#ifndef INGOT_RESTRUCTURE_WEIGHT_BUDGET_H
#define INGOT_RESTRUCTURE_WEIGHT_BUDGET_H

#include "cost/schedule_options.h"

enum { MAX_OPTIONS = 8 };

typedef struct {
    Algorithm algorithm;
    double operations; /* vector multiply-adds, or their worth */
    double bytes;      /* of its weights */
} Option;

/* The ways to compute a contraction. The first takes no more room than the checkpoint. */
typedef struct {
    const Node *node;
    int count;
    Option options[MAX_OPTIONS];
} Claim;

typedef LIST(Claim) ClaimList;

/* Writes one of its algorithms on each contraction. */
void grant_claims(const Schedule *schedule, ClaimList claims);

#endif
