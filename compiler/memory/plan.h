/* Gives each stored value of a fused program a buffer, and each buffer an address. */
#ifndef INGOT_MEMORY_PLAN_H
#define INGOT_MEMORY_PLAN_H

#include "cost/schedule_options.h"
#include "formats/image.h"
#include "schedule/kernel.h"

enum { BUFFER_ALIGNMENT = 64 }; /* of the arena, the state and the weights */

typedef struct Buffer {
    Space space;
    int64_t offset;   /* as in Placement */
    int64_t bytes;    /* at the bounds */
    int first, last;  /* the times between which it is live */
    int64_t headroom; /* the most scratch that lies above it while it is live */
    bool is_dense;    /* as in Placement */
    ValueList values;
    /* Where the inputs' sizes vary: its bytes, and the buffers that it must lie above. */
    Size varying_bytes;
    LIST(struct Buffer *) below;
    int id; /* in its function */
} Buffer;

typedef LIST(Buffer *) BufferList;

typedef struct {
    Buffer *buffer;
    Kernel *kernel;        /* of which it is the root */
    int64_t scratch_bytes; /* for that kernel, or for the routine that makes it */
    int time;
} ValuePlan;

/* A buffer in the arena, at the bounds. */
typedef struct Allocation {
    const Value *value;
    int64_t offset, bytes;
    int first_step, last_step;
} Allocation;

typedef LIST(Allocation) AllocationList;

/* One function's. */
typedef struct Arena {
    BufferList buffers;         /* lowest first */
    AllocationList allocations; /* with times in place of steps */
    int64_t bytes;              /* at the bounds, without scratch; a multiple of BUFFER_ALIGNMENT */
    int64_t live_bytes;         /* the largest set of tensors that is live at once */
} Arena;

typedef struct Plan {
    ValuePlan *values;     /* by id */
    Arena *arenas;         /* by function */
    int64_t scratch_bytes; /* for each worker, after the arena; a multiple of BUFFER_ALIGNMENT */
    SegmentList state;     /* its first value */
    int64_t state_bytes;
    SizeList capped_symbols; /* sizes read from data for whose bound the arena is planned */
    SizeList unbounded;      /* those that lack a bound; empty in a finished plan */
} Plan;

void insert_clones(const Schedule *schedule);
/* FUSED to PLANNED. Fails, naming the size, if a stored tensor has no bound. */
Plan *plan_memory(const Schedule *schedule);

/* Gives each buffer an offset such that no two that are live at once overlap, and returns the
 * height of the highest with its headroom. It sorts them by offset. */
int64_t pack_buffers(Context *context, BufferList *buffers);

/* The most that `size` can be. The caps that this relies on are enforced from now on. A size
 * without a bound is noted and counts as small, so that planning can go on to find the others. */
int64_t plan_for_bound(Plan *plan, Size size);
void refuse_missing_bounds(Context *context, const Plan *plan);

#endif
