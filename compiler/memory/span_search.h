/* What spans.c, which finds the nodes that could be one kernel, shares with span_tilings.c, which
 * prices that kernel. */
#ifndef INGOT_MEMORY_SPAN_SEARCH_H
#define INGOT_MEMORY_SPAN_SEARCH_H

#include "memory/lifetimes.h"
#include "memory/spans.h"

typedef struct {
    const Node *node;
    int time;
    double live_bytes; /* with every formula a kernel of its own */
} Place;

typedef struct {
    const Schedule *schedule;
    Context *context;
    const Stored *stored;
    Lifetimes lifetimes; /* of the current function */
    double *bytes;       /* by value id; 0 outside the arena */
    int *readers, *seen; /* by value id: in the chain, if `seen` is that chain's number */
    int chain_count;
    KernelStage stages[MAX_STAGES];
    LIST(Place) row;
    SpansByEnd spans;
} Search;

/* A kernel up to one more stage, as far as it does not depend on the tiling. */
typedef struct {
    int first;
    double live_bytes;   /* of whole buffers */
    double other_cycles; /* of bystanders, and of the tail of a carried sum */
    double other_bytes;  /* the most that one of those adds */
    const Value *dying;  /* the largest buffer that it is the last to read, or NULL */
    SpanList spans;
} Link;

typedef struct {
    int count;
    Formula *formulas[MAX_STAGES];
    Link links[MAX_STAGES];
} Chain;

double arena_bytes_of(DType dtype, const Shape *shape);
/* To launch a kernel and store its root. */
double root_cycles(const Search *s, const Formula *root);
/* The work of an FFT, or 0. */
double routine_bytes(const Search *s, const Node *node);

/* These add to the spans of each link. */
void try_bands(Search *s, Chain *chain);
void try_carrying(Search *s, Chain *chain);

#endif
