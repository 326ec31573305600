/* What a library's exported functions call around the model's own code. Users never see it. */
#ifndef INGOT_RUNTIME_RUN_H
#define INGOT_RUNTIME_RUN_H

#include "ingot.h"
#include "launch.h"

/* An outcome is a status, with the number of its text above it. A status alone has its own text. */
enum { INGOT_TEXT_SHIFT = 9, INGOT_STATUS_COUNT = INGOT_UNSUPPORTED_CPU + 1 };

enum { INGOT_LATER_ARENAS = 3 }; /* after the first */

/* The state and the weights both start with one, in a block of INGOT_ALIGNMENT bytes. */
typedef struct IngotStamp {
    uint64_t magic, layout;
} IngotStamp;

/* Bytes of the first state that are not zero, and where the weights hold them. */
typedef struct IngotSpan {
    uint64_t state_offset, weights_offset, bytes;
} IngotSpan;

/* One library's constants. Its spans follow it. */
typedef struct IngotLayout {
    IngotStamp state_stamp, weights_stamp;
    uint64_t state_bytes, weights_bytes; /* with their stamps; 0 if there is none */
    uint64_t worker_bytes;
    uint64_t span_count;
    uint64_t scratch_arena;
    uint64_t later_arena_bytes[INGOT_LATER_ARENAS]; /* without scratch */
} IngotLayout;

/* Every field is as wide as a pointer. Generated code reads the first three. */
typedef struct IngotRun {
    char *arena, *state;
    const char *weights;
    IngotContext *context;
    char *scratch;
    size_t worker_bytes;
    char *later_arenas[INGOT_LATER_ARENAS];
} IngotRun;

IngotStatus ingot_set_up(IngotContext *context, size_t context_bytes, void *arena,
                         size_t arena_bytes);
/* `weights` are the archive's, or NULL. */
IngotStatus ingot_restore(IngotContext *context, const IngotLayout *layout, const void *weights);
/* The arena that `workers` need beside `tensor_bytes`, or 0 if that is more than can be addressed.
 */
size_t ingot_arena_need(const IngotLayout *layout, int32_t workers, int64_t tensor_bytes);
/* Checks the context, and fills `run`. */
IngotStatus ingot_begin(IngotRun *run, IngotContext *context, const IngotLayout *layout,
                        const void *weights, int64_t tensor_bytes);
/* Records an outcome in the context, and returns its status. */
IngotStatus ingot_conclude(IngotContext *context, const IngotLayout *layout, int32_t outcome);

/* `texts` is a count, an offset from its start for each number and one for any other number, and
 * the strings. */
const char *ingot_text(const uint32_t *texts, int32_t number);
int32_t ingot_failure_of(const IngotContext *context);
int32_t ingot_variant_of(const IngotContext *context);
void ingot_choose_variant(IngotContext *context, int32_t variant);

#endif
