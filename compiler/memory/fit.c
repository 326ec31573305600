/* Chooses the kernels where RAM is scarce or limited.
 *
 * The frontier is a list of schedules, each the fastest among those that need less than the one
 * before. It does not depend on the limit. Its bytes are estimates, so under a limit each schedule
 * in turn is planned on trial until one fits. If none does the smallest stays, for the caller to
 * refuse, and a limit of just that size gets it or a faster one. */
#include "cost/costs.h"
#include "ir/checkpoint.h"
#include "memory/plan.h"
#include "memory/spans.h"
#include "passes/passes.h"

#include <math.h>

typedef struct {
    double cycles, bytes;
    LIST(const Span *) spans;
    bool is_tried;
    double excess;
    int scratch_arena;
} Point;

typedef LIST(Point) Frontier;

/* The shortest path through the spans that are within the budget. Bytes over `aim` outweigh time.
 */
static Point fastest_within(Context *context, const SpansByEnd *all, double budget, double aim,
                            double *cycles, const Span **last)
{
    for (int end = 0; end < all->count; end++) {
        cycles[end + 1] = INFINITY;
        for (int i = 0; i < all->items[end].count; i++) {
            const Span *span = &all->items[end].items[i];
            double total = cycles[span->first] + span->cycles +
                           costs.over_aim_cycles * fmax(span->bytes - aim, 0);
            if (span->bytes <= budget && total < cycles[end + 1]) {
                cycles[end + 1] = total;
                last[end + 1] = span;
            }
        }
    }
    Point point = {.cycles = cycles[all->count]};
    for (int end = all->count; end > 0 && point.cycles < INFINITY; end = last[end]->first) {
        point.bytes = fmax(point.bytes, last[end]->bytes);
        PUSH(context, point.spans, last[end]);
    }
    return point;
}

static Frontier find_frontier(const Schedule *schedule)
{
    Context *context = schedule->program->context;
    SpansByEnd all = list_spans(schedule, inline_values(schedule));
    double *cycles = NEW_ARRAY(context, double, all.count + 1);
    const Span **last = NEW_ARRAY(context, const Span *, all.count + 1);
    Frontier frontier = {0};
    Point point = fastest_within(context, &all, INFINITY, INFINITY, cycles, last);
    double least = INFINITY;
    while (point.cycles < INFINITY && point.bytes < least) {
        PUSH(context, frontier, point);
        least = point.bytes;
        point = fastest_within(context, &all, costs.frontier_step * least, INFINITY, cycles, last);
        if (point.cycles == INFINITY)
            point = fastest_within(context, &all, least - 1, INFINITY, cycles, last);
    }
    /* One kernel now sets the peak. Buffers may yet pack better if the others leave more room. */
    for (int tenths = 9; tenths > 0 && limits_ram(&schedule->options); tenths--)
        PUSH(context, frontier,
             fastest_within(context, &all, least, least * tenths / 10, cycles, last));
    return frontier;
}

static void apply(const Point *point)
{
    for (int i = 0; i < point->spans.count; i++)
        span_apply(point->spans.items[i]);
}

static const Point *most_frugal(const Frontier *frontier)
{
    const Point *best = NULL;
    double best_price = INFINITY;
    for (int i = 0; i < frontier->count; i++) {
        const Point *point = &frontier->items[i];
        double price = point->cycles *
                       pow(1 + costs.halving_worth, log2(point->bytes + costs.negligible_bytes));
        if (!best || price < best_price) {
            best = point;
            best_price = price;
        }
    }
    return best;
}

/* What --ram-limit leaves for the arenas. The state starts with a stamp. */
static double room_in_limit(const Schedule *schedule)
{
    int64_t state = schedule->program->state_bytes, limit = schedule->options.ram_limit_bytes;
    state = state ? round_up(state, BUFFER_ALIGNMENT) + BUFFER_ALIGNMENT : 0;
    return limit ? (double)(limit - state) : INFINITY;
}

static double room_in_all(const Schedule *schedule)
{
    double rams = schedule->options.ram_count ? 0 : INFINITY;
    for (int i = 0; i < schedule->options.ram_count; i++)
        rams += (double)schedule->options.rams[i].bytes;
    return fmin(rams, room_in_limit(schedule));
}

typedef struct {
    const Schedule *schedule;
    double excess;
    int scratch_arena;
} Trial;

static void plan_on_trial(void *data)
{
    Trial *trial = data;
    const ScheduleOptions *options = &trial->schedule->options;
    insert_clones(trial->schedule);
    const Plan *plan = plan_memory_on_trial(trial->schedule);
    int64_t bytes = 0;
    for (int i = 0; i < plan->arena_count; i++)
        bytes += plan_arena_bytes(plan, i);
    trial->excess = (double)bytes - room_in_limit(trial->schedule);
    trial->scratch_arena = plan->scratch_arena;
    int last = options->ram_count - 1;
    if (last >= 0)
        trial->excess =
            fmax(trial->excess, (double)(plan_arena_bytes(plan, last) - options->rams[last].bytes));
}

/* By how many bytes the fused program misses the limits. One too large to plan misses by all. */
static Trial try_plan(const Schedule *schedule, const Checkpoint *to_restore)
{
    Context *context = schedule->program->context;
    Trial trial = {schedule, INFINITY, 0};
    int symbol_count = size_symbol_count(context);
    context_try(context, plan_on_trial, &trial);
    size_forget_symbols(context, symbol_count);
    checkpoint_restore(to_restore);
    return trial;
}

bool fits_limits(const Schedule *schedule)
{
    return try_plan(schedule, checkpoint_take(schedule->program)).excess <= 0;
}

static double excess_at(const Schedule *schedule, const Checkpoint *unfused, Point *point)
{
    if (!point->is_tried) {
        apply(point);
        Trial trial = try_plan(schedule, unfused);
        point->excess = trial.excess;
        point->scratch_arena = trial.scratch_arena;
        point->is_tried = true;
    }
    return point->excess;
}

/* Point `first` fits. One that is hardly slower is better if its scratch lies in a faster RAM. */
static const Point *with_fast_scratch(const Schedule *schedule, const Checkpoint *unfused,
                                      const Frontier *frontier, int first)
{
    const Point *best = &frontier->items[first];
    double most_cycles = costs.fast_scratch_worth * best->cycles;
    for (int i = first + 1; i < frontier->count && best->scratch_arena; i++) {
        Point *point = &frontier->items[i];
        if (point->cycles <= most_cycles && excess_at(schedule, unfused, point) <= 0 &&
            point->scratch_arena < best->scratch_arena)
            best = point;
    }
    return best;
}

static const Point *fastest_to_fit(const Schedule *schedule, const Frontier *frontier)
{
    const Checkpoint *unfused = checkpoint_take(schedule->program);
    double room = room_in_all(schedule);
    for (int i = 0; i < frontier->count; i++)
        if (frontier->items[i].bytes <= costs.estimate_slack * room &&
            excess_at(schedule, unfused, &frontier->items[i]) <= 0)
            return with_fast_scratch(schedule, unfused, frontier, i);

    Point *least = &frontier->items[frontier->count - 1];
    excess_at(schedule, unfused, least);
    for (int i = frontier->count - 2; i >= 0; i--) {
        if (frontier->items[i].bytes > costs.estimate_slack * (room + least->excess))
            break;
        if (excess_at(schedule, unfused, &frontier->items[i]) <= least->excess)
            least = &frontier->items[i];
    }
    return least;
}

void fuse_to_fit(const Schedule *schedule)
{
    bool is_limited = limits_ram(&schedule->options), is_scarce = schedule->target->has_scarce_ram;
    if (!is_limited && !is_scarce) {
        fuse(schedule);
        return;
    }
    lay_out_state(schedule->program);
    const Checkpoint *pure = checkpoint_take(schedule->program), *for_caches = NULL;
    double excess_for_caches = INFINITY;
    if (!is_scarce) {
        fuse(schedule);
        for_caches = checkpoint_take(schedule->program);
        excess_for_caches = try_plan(schedule, for_caches).excess;
        if (excess_for_caches <= 0)
            return;
        checkpoint_restore(pure);
    }
    Frontier frontier = find_frontier(schedule);
    const Point *best = is_limited ? fastest_to_fit(schedule, &frontier) : most_frugal(&frontier);
    if (for_caches && excess_for_caches <= best->excess)
        checkpoint_restore(for_caches);
    else
        apply(best);
}
