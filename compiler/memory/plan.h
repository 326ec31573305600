/* Gives each stored value of a fused program a buffer, and each buffer an address. */
#ifndef INGOT_MEMORY_PLAN_H
#define INGOT_MEMORY_PLAN_H

#include "cost/schedule_options.h"
#include "formats/image.h"
#include "schedule/kernel.h"

enum { BUFFER_ALIGNMENT = 64 }; /* of the arena, the state and the weights */

typedef struct Buffer {
    Space space;
    int arena;        /* as in Placement */
    int64_t offset;   /* likewise */
    int64_t bytes;    /* at the bounds */
    int first, last;  /* the times between which it is live */
    int64_t headroom; /* the most scratch that lies above it while it is live */
    bool is_dense;    /* as in Placement */
    double traffic;   /* about how many times its elements are read or written */
    /* The buffer whose rows it may overwrite once they are read, if it starts so far below it. */
    const struct Buffer *overwrites;
    int64_t lead_bytes;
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
    bool overwrites;       /* rows that the kernel has read, so its bands must run in order */
    int time;
} ValuePlan;

/* A buffer in the arena, at the bounds. */
typedef struct Allocation {
    const Value *value;
    int64_t offset, bytes;
    int first_step, last_step;
    int arena;
} Allocation;

typedef LIST(Allocation) AllocationList;

/* One function's. */
typedef struct Arena {
    BufferList buffers;         /* lowest first, in each arena */
    AllocationList allocations; /* with times in place of steps */
    int64_t bytes;              /* at the bounds, without scratch; a multiple of BUFFER_ALIGNMENT */
    int64_t live_bytes;         /* the largest set of tensors that is live at once */
} Arena;

typedef struct Plan {
    ValuePlan *values;     /* by id */
    Arena *arenas;         /* by function */
    int64_t scratch_bytes; /* for each worker, after the arena; a multiple of BUFFER_ALIGNMENT */
    /* Several arenas are each planned for the bounds and for all functions. One has the scratch. */
    int arena_count, scratch_arena;
    int64_t arena_bytes[MAX_ARENAS]; /* without that */
    bool is_trial;                   /* it enforces no caps */
    SegmentList state;               /* its first value */
    int64_t state_bytes;
    SizeList capped_symbols; /* sizes read from data for whose bound the arena is planned */
    SizeList unbounded;      /* those that lack a bound; empty in a finished plan */
} Plan;

/* As fuse(), but where RAM is scarce or limited it chooses the kernels for that. */
void fuse_to_fit(const Schedule *schedule);
/* Whether a fused program meets the limits on RAM. */
bool fits_limits(const Schedule *schedule);
void insert_clones(const Schedule *schedule);
/* FUSED to PLANNED. Fails, naming the size, if a stored tensor has no bound. */
Plan *plan_memory(const Schedule *schedule);
/* The same, for a program that will be restored from a checkpoint. */
Plan *plan_memory_on_trial(const Schedule *schedule);
/* The bytes of one arena, with one worker's scratch if that is in it. */
int64_t plan_arena_bytes(const Plan *plan, int arena);

/* Gives each buffer an offset such that no two that are live at once overlap, and returns the
 * height of the highest with its headroom. It sorts them by offset. */
int64_t pack_buffers(Context *context, BufferList *buffers);
/* Likewise, but among the options' RAMs. Only the last may overflow. */
void pack_into_arenas(const Schedule *schedule, int scratch_arena, BufferList *buffers);

/* How far below `old` the root must start for the first `count` stages to have read each row of it
 * before the root overwrites that; or -1 if they do not both go from row to row. */
int64_t overwriting_lead(const Target *target, const Kernel *kernel, int count, const Value *old,
                         bool is_old_dense, bool is_root_dense);

/* The most that `size` can be. The caps that this relies on are enforced from now on. A size
 * without a bound is noted and counts as small, so that planning can go on to find the others. */
int64_t plan_for_bound(Plan *plan, Size size);
void refuse_missing_bounds(Context *context, const Plan *plan);

#endif
