/* Turns a planned program into loops, and says what the library needs to know of them. */
#ifndef INGOT_LOWER_LOWER_H
#define INGOT_LOWER_LOWER_H

#include "loops/loop.h"
#include "memory/plan.h"

/* A place where a run can stop. */
typedef struct Site {
    CheckKind kind;
    const char *message;
    const Location *location;
    bool needs_reset; /* the state or an input may have changed by then */
} Site;

/* One launch of a kernel, for reports and profiles. Figures are at the bounds. */
typedef struct Step {
    const char *name;               /* of the kernel, which several steps may share */
    LIST(const Location *) sources; /* what was fused into it, the main operation first */
    int root;                       /* the id of the value that it computes */
    int64_t flops, bytes_moved;
    int64_t weight_bytes, scratch_bytes;
} Step;

typedef struct Entry {
    const Function *function;
    /* int32_t body(void *run, void *arena, void *state, const void *weights,
     *              void *const *tensors, int64_t *numbers)
     *
     * `tensors` holds the inputs and then the outputs. `numbers` holds the value of each of the
     * function's symbols, already checked, and then for each output of dynamic shape its capacity
     * in elements followed by room for its dims. The result is 0, or 1 + the index of a site.
     *
     * The body hands `run` back to the runtime (see runtime/launch.h), and never looks inside. */
    LoopFunction *body;
    /* int64_t arena(const int64_t *numbers): the bytes that those sizes need, without scratch. */
    LoopFunction *arena;
    int64_t arena_bytes; /* at the bounds, without scratch; a multiple of BUFFER_ALIGNMENT */
    int64_t live_bytes;  /* the largest set of tensors that is live at once */
    AllocationList allocations;
} Entry;

typedef struct Lowered {
    const Plan *plan;
    LoopModule *module;
    LIST(Entry) entries; /* one for each function */
    LIST(Site) sites;
    LIST(Step) steps;
    LIST(const Node *) externals; /* the first call of each of the user's functions */
    int kernel_count;
    SegmentList weights;
    int64_t weight_bytes;
} Lowered;

/* The weights start with those of `earlier`, the same model for another CPU, unless that is NULL.
 */
Lowered lower(const Schedule *schedule, const Plan *plan, const Lowered *earlier);

/* Takes loops that were edited by hand. Fails unless the entry points are declared as they were. */
void replace_loops(Lowered *lowered, LoopModule *module);

#endif
