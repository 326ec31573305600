/* The ways to cut a program into kernels, each with its cycles and its bytes.
 *
 * The nodes that run are in a row. A span is some of them that follow one another, as one kernel:
 * the last is its root, and the others are its stages, or small bystanders that run before it. A
 * schedule is spans that cover the row, and needs the RAM of the hungriest. */
#ifndef INGOT_MEMORY_SPANS_H
#define INGOT_MEMORY_SPANS_H

#include "schedule/kernel.h"
#include "schedule/schedule.h"

typedef struct {
    int first; /* its first node's place in the row */
    double cycles;
    double bytes; /* of the arena that are live while it runs, scratch included */
    int stage_count;
    Formula *const *formulas; /* the root, or the root's sum if that is carried, and the stages */
    const Tiling *tiling;     /* NULL for a node by itself */
} Span;

typedef LIST(Span) SpanList;
typedef LIST(SpanList) SpansByEnd; /* for each node, the spans that end in it */

/* Leaves out each span that another of the same nodes beats in both figures. */
SpansByEnd list_spans(const Schedule *schedule, const Stored *stored);
/* Writes its choices into the program. */
void span_apply(const Span *span);

#endif
