/* x86 without VNNI multiplies unsigned bytes by signed ones, and adds the products in pairs into 16
 * bits, where they can saturate. They cannot if the positive weights among them come to at most 128
 * and so do the negative ones, which nearly always holds. The few weights that break it are set
 * aside, and added in steps of their own (lower/nest_pairs.c).
 *
 * In a group of four terms each half is such a sum. A group of eight adds two of those first, so
 * that one widening serves both, and then four weights share the limit. */
#ifndef INGOT_COST_BYTE_PAIRS_H
#define INGOT_COST_BYTE_PAIRS_H

#include "ir/graph.h"

enum { PAIR_STEP = 4, PAIR_LIMIT = 128 };

/* An i8 constant as a sum reads it. */
typedef struct PairedWeights {
    const Array *weights;
    Size offset; /* of an element, in terms of any indices */
    Size inner;  /* the index along which the groups run */
    double uses; /* of each weight */
    int lanes;
} PairedWeights;

/* The vector multiplications for eight terms, judged from a sample of the weights. INFINITY if
 * `inner` is not whole groups, or too many weights would be set aside. */
double byte_pair_cost(const PairedWeights *paired, int group);

#endif
