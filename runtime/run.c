/* The runtime: checks a context before a run, and carries kernels to the caller's hooks. It is
 * freestanding, has no data of its own, and is linked into each library's object. */
#include "run.h"

typedef struct {
    IngotKernel *kernel;
    const intptr_t *frame;
    const IngotRun *run;
} Job;

static bool is_aligned(const void *pointer)
{
    return (uintptr_t)pointer % INGOT_ALIGNMENT == 0;
}

static bool is_block(const void *block, size_t bytes, uint64_t needed)
{
    return block && is_aligned(block) && bytes >= needed;
}

static bool has_stamp(const void *block, const IngotStamp *stamp)
{
    IngotStamp found;
    __builtin_memcpy(&found, __builtin_assume_aligned(block, sizeof(uint64_t)), sizeof found);
    return found.magic == stamp->magic && found.layout == stamp->layout;
}

static bool is_context(const IngotContext *context)
{
    return context && (context->size == 0 || context->size >= sizeof *context);
}

/* NULL if the model has weights and the right ones are not there. */
static const char *choose_weights(const IngotContext *context, const IngotLayout *layout,
                                  const void *own)
{
    if (!context->weights)
        return own;
    bool fits = is_block(context->weights, context->weights_bytes, layout->weights_bytes) &&
                has_stamp(context->weights, &layout->weights_stamp);
    return fits ? context->weights : NULL;
}

IngotStatus ingot_set_up(IngotContext *context, size_t context_bytes, void *arena,
                         size_t arena_bytes)
{
    if (!context || context_bytes < sizeof *context)
        return INGOT_BAD_ARGUMENT;
    __builtin_memset(context, 0, context_bytes);
    context->size = (uint32_t)context_bytes;
    context->arenas[0].data = arena;
    context->arenas[0].bytes = arena_bytes;
    return context->failure = is_aligned(arena) ? INGOT_OK : INGOT_ARENA_MISALIGNED;
}

IngotStatus ingot_restore(IngotContext *context, const IngotLayout *layout, const void *weights)
{
    if (!is_context(context))
        return INGOT_BAD_ARGUMENT;
    if (!layout->state_bytes)
        return INGOT_OK;
    if (!is_block(context->state, context->state_bytes, layout->state_bytes))
        return INGOT_BAD_STATE;
    const char *source = layout->span_count ? choose_weights(context, layout, weights) : NULL;
    if (layout->span_count && !source)
        return INGOT_BAD_WEIGHTS;

    char *state = context->state;
    const IngotSpan *spans = (const IngotSpan *)(layout + 1);
    __builtin_memset(state, 0, (size_t)layout->state_bytes);
    __builtin_memcpy(state, &layout->state_stamp, sizeof layout->state_stamp);
    for (size_t i = 0; i < layout->span_count; i++)
        __builtin_memcpy(state + spans[i].state_offset, source + spans[i].weights_offset,
                         (size_t)spans[i].bytes);
    return INGOT_OK;
}

size_t ingot_arena_need(const IngotLayout *layout, int32_t workers, int64_t tensor_bytes)
{
    uint64_t need = (uint64_t)tensor_bytes + layout->worker_bytes * (workers > 1 ? workers : 1);
    if (need < INGOT_ALIGNMENT)
        return INGOT_ALIGNMENT;
    return (size_t)need == need ? (size_t)need : 0;
}

/* An arena that the caller left out is taken from the end of the first. */
static IngotStatus find_arenas(IngotRun *run, const IngotContext *context,
                               const IngotLayout *layout, int64_t tensor_bytes)
{
    size_t first_need = ingot_arena_need(layout, context->workers, tensor_bytes);
    size_t scratch = (size_t)layout->worker_bytes * (context->workers > 1 ? context->workers : 1);
    size_t taken = (size_t)tensor_bytes + scratch; /* of the first */
    run->arena = context->arenas[0].data;
    if (!run->arena || !first_need)
        return INGOT_ARENA_TOO_SMALL;
    size_t needs[INGOT_LATER_ARENAS];
    for (size_t i = 0; i < INGOT_LATER_ARENAS; i++) {
        needs[i] =
            (size_t)layout->later_arena_bytes[i] + (layout->scratch_arena == i + 1) * scratch;
        taken -= needs[i];
        first_need -= context->arenas[i + 1].data ? needs[i] : 0;
    }
    if (context->arenas[0].bytes < first_need)
        return INGOT_ARENA_TOO_SMALL;
    if (!is_aligned(run->arena))
        return INGOT_ARENA_MISALIGNED;
    if (!layout->scratch_arena)
        run->scratch = run->arena + taken - scratch;
    for (size_t i = 0; i < INGOT_LATER_ARENAS && needs[i]; i++) {
        const IngotArena *given = &context->arenas[i + 1];
        if (given->data && given->bytes < needs[i])
            return INGOT_ARENA_TOO_SMALL;
        if (!is_aligned(given->data))
            return INGOT_ARENA_MISALIGNED;
        run->later_arenas[i] = given->data ? given->data : run->arena + taken;
        taken += given->data ? 0 : needs[i];
        if (layout->scratch_arena == i + 1)
            run->scratch = run->later_arenas[i] + needs[i] - scratch;
    }
    return INGOT_OK;
}

IngotStatus ingot_begin(IngotRun *run, IngotContext *context, const IngotLayout *layout,
                        const void *weights, int64_t tensor_bytes)
{
    if (!is_context(context) || context->workers < 0)
        return INGOT_BAD_ARGUMENT;
    IngotStatus status = find_arenas(run, context, layout, tensor_bytes);
    if (status != INGOT_OK)
        return status;

    run->state = NULL;
    if (layout->state_bytes) {
        if (!is_block(context->state, context->state_bytes, layout->state_bytes) ||
            !has_stamp(context->state, &layout->state_stamp))
            return INGOT_BAD_STATE;
        run->state = (char *)context->state + INGOT_ALIGNMENT;
    }
    run->weights = NULL;
    if (layout->weights_bytes) {
        const char *chosen = choose_weights(context, layout, weights);
        if (!chosen)
            return INGOT_BAD_WEIGHTS;
        run->weights = chosen + INGOT_ALIGNMENT;
    }
    run->context = context;
    run->worker_bytes = (size_t)layout->worker_bytes;
    return INGOT_OK;
}

IngotStatus ingot_conclude(IngotContext *context, const IngotLayout *layout, int32_t outcome)
{
    if (!is_context(context))
        return INGOT_BAD_ARGUMENT;
    int32_t text = outcome >> INGOT_TEXT_SHIFT;
    context->failure = text ? text : outcome;
    if (outcome & INGOT_NEEDS_RESET && layout->state_bytes)
        *(char *)context->state = 0; /* spoils the stamp */
    return outcome & ((1 << INGOT_TEXT_SHIFT) - 1);
}

static void run_tasks(void *data, int32_t worker, size_t begin, size_t end)
{
    const Job *job = data;
    if (begin < end)
        job->kernel(job->frame, job->run->scratch + (size_t)worker * job->run->worker_bytes,
                    (intptr_t)begin, (intptr_t)end);
}

int32_t ingot_launch(IngotRun *run, IngotKernel *kernel, const intptr_t *frame, intptr_t tasks,
                     int32_t step)
{
    const IngotContext *context = run->context;
    if (tasks > 1 && context->workers > 1 && context->parallel_for) {
        Job job = {kernel, frame, run};
        context->parallel_for(context->pool, run_tasks, &job, (size_t)tasks);
    } else if (tasks > 0) {
        kernel(frame, run->scratch, 0, tasks);
    }
    return context->after_step ? context->after_step(context->user, step) : 0;
}

void *ingot_arena_of(IngotRun *run, int32_t number)
{
    return run->later_arenas[number - 1];
}

/* SplitMix64. */
uint64_t ingot_next_key(IngotRun *run)
{
    uint64_t key = run->context->seed += 0x9e3779b97f4a7c15U;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9U;
    key = (key ^ key >> 27) * 0x94d049bb133111ebU;
    return key ^ key >> 31;
}

void *ingot_user_of(IngotRun *run)
{
    return run->context->user;
}

void *ingot_context_of(IngotRun *run)
{
    return run->context;
}

const char *ingot_text(const uint32_t *texts, int32_t number)
{
    return (const char *)texts +
           texts[1 + ((uint32_t)number < texts[0] ? (uint32_t)number : texts[0])];
}

int32_t ingot_failure_of(const IngotContext *context)
{
    return is_context(context) ? context->failure : INGOT_BAD_ARGUMENT;
}

int32_t ingot_variant_of(const IngotContext *context)
{
    return is_context(context) ? context->variant : 0;
}

void ingot_choose_variant(IngotContext *context, int32_t variant)
{
    context->variant = variant;
}
