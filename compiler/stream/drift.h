/* What a size does when time moves on. All that streaming knows of an operator is asked this way,
 * of its index maps. */
#ifndef INGOT_STREAM_DRIFT_H
#define INGOT_STREAM_DRIFT_H

#include "ir/graph.h"

#define ENDLESS ((int64_t)1 << 50)

enum { MOST_STREAMED = 16 };

/* The columns [begin, end) along the axis of time. */
typedef struct Span {
    int64_t begin, end;
} Span;

static inline int64_t span_length(Span span)
{
    return max_int(span.end - span.begin, 0);
}

/* A box of points, and a move within it. Every other index and symbol takes its whole range, and
 * stays where it is. */
typedef struct Probe {
    int slot;     /* of the index that is the column, or NO_AXIS */
    Size counter; /* or the symbol that is; may be NULL */
    Span columns;
    int64_t shift;
    /* If not 0, only columns that exist count. They end here while each length is within one shift
     * of its least, and that end moves along. */
    int64_t first_end;
    int length_count;
    struct {
        Size symbol;
        Range range;
        int64_t shift;
    } lengths[MOST_STREAMED];
} Probe;

typedef struct Drift {
    int64_t low, high; /* over the box */
    /* If `flaw` is 0, the move adds `shift` to the size wherever it stays in the box. A flaw over 1
     * means that a move so many times as long might, because of a division. */
    int64_t shift, flaw;
} Drift;

Drift drift_of(const Probe *probe, Size size);

/* 0 if it moves by exactly `shift`, and else its flaw. */
static inline int64_t drift_flaw(Drift drift, int64_t shift)
{
    return drift.flaw ? drift.flaw : drift.shift != shift;
}

/* A shift of the indices that every division in the size divides. */
int64_t divisible_shift(Size size);

int64_t common_divisor(int64_t a, int64_t b); /* of positive numbers */

#endif
