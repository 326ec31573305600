/* The passes from a pure program to loops, in pipeline order, and what they leave for the library
 * to be built from. */
#ifndef INGOT_SCHEDULE_SCHEDULE_H
#define INGOT_SCHEDULE_SCHEDULE_H

#include "ir/graph.h"
#include "loops/loop.h"
#include "target/target.h"

enum { BUFFER_ALIGNMENT = 64 }; /* of the arena, the state and the weights */

#define XNNPACK_FUNCTION "ingot_v1_xnnpack" /* in runtime/xnnpack.c */

typedef struct ScheduleOptions {
    bool uses_xnnpack;
    bool optimize_size;
    bool direct_convolution; /* never Winograd */
    int64_t ram_limit_bytes; /* 0 for none; the schedule tries to meet it, and does not fail */
} ScheduleOptions;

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
    int64_t flops, bytes_moved;
    int64_t weight_bytes, scratch_bytes;
} Step;

/* A buffer in the arena, at the bounds. */
typedef struct Allocation {
    const Value *value;
    int64_t offset, bytes;
    int first_step, last_step;
} Allocation;

/* Bytes at an offset of the weights or of the first state. Gaps are zero. */
typedef struct Segment {
    const char *name; /* of the constant that it came from, or NULL */
    int64_t offset, bytes;
    const void *data;
} Segment;

typedef LIST(Segment) SegmentList;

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
    LIST(Allocation) allocations;
} Entry;

typedef struct Schedule {
    Program *program;
    const Target *target;
    ScheduleOptions options;

    /* Filled by lay_out_state(). */
    SegmentList state;
    int64_t state_bytes;
    uint64_t state_hash;
    struct Table *state_offsets; /* from a Constant to its offset */

    /* The rest is filled by plan_memory() and lower(). */
    LoopModule *module;
    LIST(Entry) entries; /* one for each function */
    LIST(Site) sites;
    LIST(Step) steps;
    SizeList capped_symbols;      /* sizes read from data for whose cap the arena is planned */
    LIST(const Node *) externals; /* the first call of each of the user's functions */
    int kernel_count;
    int64_t scratch_bytes; /* for each worker, after the arena; a multiple of BUFFER_ALIGNMENT */
    SegmentList weights;
    int64_t weight_bytes;
    /* Private. */
    double unfused_peak_bytes; /* what the hungriest formula needs by itself */
    struct Plan *plan;
} Schedule;

/* Gives a place to each tensor of the state that has none. What has one never moves, so state that
 * a later pass adds comes after the model's own. */
void lay_out_state(Schedule *schedule);
/* PURE to PURE: replaces contractions by cheaper equivalents, and moves maps out of the way. */
void restructure(Schedule *schedule);
void choose_layouts(Schedule *schedule);
/* PURE to FUSED. */
void fuse(Schedule *schedule);
void insert_clones(Schedule *schedule);
/* FUSED to PLANNED. Fails, naming the size, if a stored tensor has no bound. */
void plan_memory(Schedule *schedule);
void lower(Schedule *schedule);

#endif
