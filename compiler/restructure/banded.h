/* A banded constant, such as a mel bank, is zero outside one run in each row. A contraction with it
 * stores and multiplies only those runs. */
#ifndef INGOT_RESTRUCTURE_BANDED_H
#define INGOT_RESTRUCTURE_BANDED_H

#include "ir/graph.h"

typedef struct {
    int axis; /* of the result, that picks a row */
    int64_t count, total, longest;
    int32_t (*rows)[3]; /* for each: its first column, its length, and its place in `elements` */
    void *elements;
} NonzeroRuns;

/* NULL unless x is a constant of which `map` picks a row by one axis of `result`, and a column by
 * the index `summed`. */
const NonzeroRuns *find_nonzero_runs(Context *context, const Value *x, const Map *map,
                                     const Shape *result, Size summed);

#endif
