/* What a generated entry point calls in the runtime. Users never see it. */
#ifndef INGOT_RUNTIME_LAUNCH_H
#define INGOT_RUNTIME_LAUNCH_H

#include <stdint.h>

/* Computes tasks [begin, end), which are independent of all others. `frame` holds its pointers and
 * sizes, and `scratch` belongs to the calling worker. */
typedef void IngotKernel(const intptr_t *frame, void *scratch, intptr_t begin, intptr_t end);

struct IngotRun;

/* Runs all of a kernel's tasks, through the caller's parallel_for if there is one, and then the
 * caller's hook for `step`. Returns nonzero if that hook cancels the run. */
int32_t ingot_launch(struct IngotRun *run, IngotKernel *kernel, const intptr_t *frame,
                     intptr_t tasks, int32_t step);

/* One of the arenas after the first, which are numbered from 1. */
void *ingot_arena_of(struct IngotRun *run, int32_t number);

/* Returns a key for `random` from the context's seed, and advances the seed. */
uint64_t ingot_next_key(struct IngotRun *run);

/* The context's user pointer, for a custom operator. */
void *ingot_user_of(struct IngotRun *run);
/* The context itself, for XNNPACK's layers. */
void *ingot_context_of(struct IngotRun *run);

#endif
