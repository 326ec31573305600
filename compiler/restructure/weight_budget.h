/* Algorithms that buy speed with larger weights compete for a limited room. */
#ifndef INGOT_RESTRUCTURE_WEIGHT_BUDGET_H
#define INGOT_RESTRUCTURE_WEIGHT_BUDGET_H

#include "cost/schedule_options.h"

enum { MAX_OPTIONS = 12 };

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
    int possible_count;
    Option possible[MAX_OPTIONS]; /* also those that are not expected to pay */
} Claim;

typedef LIST(Claim) ClaimList;

/* One of the `options` if it was measured to beat `usual` and takes at most `room` more bytes. The
 * schedule must have a tuning. */
Option tune_algorithm(const Schedule *schedule, const Node *node, Option usual, double room,
                      const Option *options, int count);

/* Writes one of its algorithms on each contraction. */
void grant_claims(const Schedule *schedule, ClaimList claims);

#endif
