/* What plan_memory() leaves for lower(): the kernels, and a buffer for each stored value. */
#ifndef INGOT_MEMORY_PLAN_H
#define INGOT_MEMORY_PLAN_H

#include "schedule/bands.h"

typedef struct Buffer {
    Space space;
    int64_t offset;   /* as in Placement */
    int64_t bytes;    /* at the bounds */
    int first, last;  /* the times between which it is live */
    int64_t headroom; /* the most scratch that lies above it while it is live */
    bool is_dense;    /* something outside a formula sees it, so its rows are not spaced out */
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

typedef struct Plan {
    ValuePlan *values;  /* by id */
    BufferList *arenas; /* by function, lowest first */
} Plan;

/* The strides, in elements, of a value laid out in `shape`. */
void layout_strides(const Target *target, const Value *value, const Shape *shape, bool is_dense,
                    Size *strides);

/* Gives each buffer an offset such that no two that are live at once overlap, and returns the
 * height of the highest with its headroom. It sorts them by offset. */
int64_t pack_buffers(Context *context, BufferList *buffers);

#endif
