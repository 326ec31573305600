/* Branches and loops on Python's values: tensors, ints, floats and bools. An ARGUMENT_UNUSED stands
 * for a value that no run reads. */
#ifndef INGOT_OPERATORS_REGIONS_H
#define INGOT_OPERATORS_REGIONS_H

#include "operators/operator.h"

/* Fills a region through `b`, and gives the LIST of what it yields. */
typedef Argument (*RegionBuilder)(Builder *b, Argument parameters, void *data);

/* Gives false if every run of the region fails, which then holds nothing but that check. None among
 * the `yields` becomes ARGUMENT_UNUSED. */
bool build_region(Builder *b, RegionBuilder build, Argument parameters, void *data,
                  Argument *yields);
/* Fails every run that gets here, as those of `region` do. */
NORETURN void fail_like_region(Builder *b, const Region *region);

/* The first side if `condition` holds, else the second. A side gets its number as `parameters`, and
 * may rely on the condition. One that cannot be taken is not built. */
Argument build_branch(Builder *b, Size condition, RegionBuilder build_side, void *data);

/* One more result of an `if`: x after that side, and unused after the other. */
Argument branch_take_one_side(Builder *b, Node *node, int side, Argument x);

/* A do-while loop. The body takes the LIST of carried values and gives (go, next..., results...),
 * and runs again on `next` while the bool `go` holds. It is built several times, on trial, to learn
 * how sizes change. Tensors keep their type and rank, but any axis may change. */
typedef struct {
    Argument carried;            /* the LIST of their first values */
    const char *const *names;    /* of each, for the sizes that --max bounds */
    int64_t passes, most_passes; /* in the first example and in any; 0 if unknown */
    RegionBuilder build_body;
    void *data;
} LoopRequest;

/* Gives the LIST of the last pass's results. */
Argument build_loop(Builder *b, const LoopRequest *request);

/* Whether what `build` makes would raise nothing in eager. None of its effects take place. */
Size build_attempt(Builder *b, RegionBuilder build, void *data);

/* An integer or a bool, as a condition: whether it is not 0. */
Size argument_truth(Builder *b, Argument argument, const char *name);
bool argument_is_size(Argument argument);
/* Fails unless two values have one kind, type and rank. */
void require_alike(Builder *b, Argument x, Argument y, const char *what);

#endif
