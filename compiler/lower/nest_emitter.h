/* What the files that emit a nest share. */
#ifndef INGOT_LOWER_NEST_EMITTER_H
#define INGOT_LOWER_NEST_EMITTER_H

#include "lower/point.h"

enum { MAX_RUN_LEVELS = 6 };

typedef struct {
    Size first; /* along its axis */
    int units;
    Size last_active;
} Extent;

/* How the loop over a summed axis is cut: the rounds in a run, in a run of runs, and so on. */
typedef struct {
    int levels;
    int64_t rounds[MAX_RUN_LEVELS];
    bool widens; /* each run of the last level ends in the float32 totals */
} Runs;

typedef struct {
    int levels;
    bool widens;
    LoopBuilder bodies[MAX_RUN_LEVELS];
    Instruction *earlier[MAX_RUN_LEVELS][MAX_TILE_ROWS][MAX_TILE_VECTORS];
} OpenRuns;

typedef struct {
    Nest *nest;
    Nest *block; /* of the sums within a block, if the formula has those */
    Point point;
    int order[MAX_AXES]; /* the parallel axes, outermost first */
    Size task_counters[MAX_AXES];
    Extent rows, vectors;
    Instruction *sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    Runs runs[MAX_AXES];
    bool has_totals; /* variables in float32, beside `sums` in float16 */
    Instruction *totals[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    Size group_active; /* the products in this step, if it is a short last group */
    Size hoisted_guard, row_guard;
    Instruction *prefetched_bytes; /* a variable */
    Instruction **stream_places;   /* the same for each of the nest's `ahead` */
    Size first_half, end_half;     /* of the rows, that the task covers; NULL if it has them all */
} Emitter;

/* nest_emit.c */
Extent extent_at(Emitter *e, LoopBuilder *b, int axis, const Stretch *stretch, Size counter);
void move_to(Emitter *e, int row, int vector);

/* nest_sum.c */
int vectors_of_sums(const Emitter *e);
void start_prefetch(Emitter *e, LoopBuilder *b); /* at the start of each panel */
void compute_sums(Emitter *e, LoopBuilder *b);   /* leaves their values in `sums` */

/* nest_guard.c */
/* What the whole tile shares of the summand's condition becomes one branch, such as that a row of
 * the window lies inside the image. */
void hoist_guard(Emitter *e);
/* Emits the innermost sum without `row_guard` for where all rows pass it, and with it for where
 * some do. */
void branch_on_rows(Emitter *e, LoopBuilder *b, void (*emit)(Emitter *e, LoopBuilder *b));

/* nest_stores.c */
/* If a group of the tile's vectors starts at `number`, takes the steps of the summand or of the
 * tail with them all. */
void join_functions(Emitter *e, int number, bool is_summed);
void store_tile(Emitter *e); /* with the tail applied */
/* All the rows of one vector, where they are the interleaved_axis(). */
void store_interleaved(Emitter *e, int vector);

/* nest_lookups.c: at the start of the loop's body at `depth`. */
void prefetch_lookups(Emitter *e, LoopBuilder *b, int depth);
/* And before these steps of the innermost sum. */
void prefetch_next_rows(Emitter *e, LoopBuilder *b, Extent steps);

/* band_prefetch.c: before the nest, and at each tile. */
void start_streams(Emitter *e, LoopBuilder *b);
void advance_streams(Emitter *e, LoopBuilder *b);

/* nest_runs.c */
void plan_runs(Emitter *e);
/* As repeat(), for a summed axis whose `sums` are variables. Call end_runs() after the body. */
LoopBuilder begin_runs(Emitter *e, LoopBuilder *b, int axis, Size count, Size *counter,
                       OpenRuns *open);
void end_runs(Emitter *e, OpenRuns *open);

/* nest_halves.c */
void plan_halves(Emitter *e); /* after plan_runs() */
/* Takes the float32 values in `sums` as their start, and leaves float16 ones. */
void begin_halves(Emitter *e, LoopBuilder *b);
void empty_into_totals(Emitter *e, LoopBuilder *b); /* `sums` are variables */
/* From the value of one of `sums` at its end, in any nest. */
Instruction *whole_sum(const Emitter *e, LoopBuilder *b, int row, int vector, Instruction *halves);

/* nest_pairs.c */
/* Takes the weights that could saturate out of `count` packed ones. */
void set_aside_weights(KernelBuilder *k, Nest *nest, int8_t *panels, int64_t count);
Instruction *add_pairs(Emitter *e, Instruction *sum);
void add_extra_steps(Emitter *e, LoopBuilder *b); /* to the values in `sums` */

/* nest_blocks.c */
void split_at_blocks(Emitter *e); /* leaves DOT to `block` */
void compute_block_sums(const Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS]);
Instruction *unpack_weights(Emitter *e, Instruction *bytes);

/* nest_dot.c */
Instruction *add_dot(Emitter *e, Instruction *sum);
/* As compute_sums(), where DOT adds into integer registers and the tail takes vectors. */
void compute_sums_in_passes(Emitter *e, LoopBuilder *b);
/* Where rows go in pairs, an odd one is paired with itself. */
int rows_of_sums(const Emitter *e);
/* Turns the sums of each pair of rows into two blocks of two by two, or back. */
void swap_blocks(Emitter *e, LoopBuilder *b, Instruction *sums[][MAX_TILE_VECTORS]);
void add_blocks(Emitter *e, Instruction *sums[][MAX_TILE_VECTORS], int row);

#endif
