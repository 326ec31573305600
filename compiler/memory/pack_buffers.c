/* Offsets for buffers with known lifetimes. The best packing is NP-hard, so this places buffers
 * greedily in a few orders, retries each with the worst offender earlier, and keeps the lowest. */
#include "memory/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROUNDS = 100 };
enum { WORK_BUDGET = 10000000 }; /* pairs of buffers to compare for each order */

static int compare_keys(int64_t a_key, int64_t b_key, const Buffer *a, const Buffer *b)
{
    return a_key != b_key ? (a_key > b_key) - (a_key < b_key) : a->id - b->id;
}

#define ORDER(name, key)                                   \
    static int name(const void *first, const void *second) \
    {                                                      \
        const Buffer *a = *(Buffer *const *)first;         \
        const Buffer *b = *(Buffer *const *)second;        \
        return compare_keys(key(a), key(b), a, b);         \
    }
#define LARGEST(x) (-(x)->bytes)
#define LONGEST(x) ((int64_t)(x)->first - (x)->last)
#define EARLIEST(x) ((x)->first)
#define LATEST(x) (-(x)->last)
#define LOWEST(x) ((x)->offset)
#define BUSIEST(x) (-(int64_t)fmin(1024 * (x)->traffic / (double)(x)->bytes, 0x1p62))
ORDER(largest_first, LARGEST)
ORDER(longest_first, LONGEST)
ORDER(earliest_first, EARLIEST)
ORDER(latest_first, LATEST)
ORDER(lowest_first, LOWEST)
ORDER(busiest_first, BUSIEST)

static int64_t top_of(const Buffer *buffer)
{
    return buffer->offset + buffer->bytes + buffer->headroom;
}

/* How far above the start of `lower` the other must start. */
static int64_t clearance(const Buffer *lower, const Buffer *upper)
{
    return lower->overwrites == upper ? lower->lead_bytes : lower->bytes;
}

static int64_t lowest_offset(const Buffer *buffer, Buffer *const *placed, int count)
{
    int64_t offset = 0;
    for (int i = 0; i < count && placed[i]->offset < offset + buffer->bytes; i++) {
        const Buffer *other = placed[i];
        if (other->first > buffer->last || buffer->first > other->last ||
            other->offset >= offset + clearance(buffer, other) ||
            offset >= other->offset + clearance(other, buffer))
            continue;
        offset = other->offset + clearance(other, buffer);
        if (buffer->overwrites) /* it may now be too close to that one */
            i = -1;
    }
    return offset;
}

/* `placed` stays sorted by offset. */
static int64_t place_in_order(const BufferList *buffers, Buffer **placed)
{
    int64_t height = 0;
    for (int count = 0; count < buffers->count; count++) {
        Buffer *buffer = buffers->items[count];
        int64_t offset = buffer->offset = lowest_offset(buffer, placed, count);
        height = max_int(height, top_of(buffer));
        int at = count;
        for (; at > 0 && placed[at - 1]->offset > offset; at--)
            placed[at] = placed[at - 1];
        placed[at] = buffer;
    }
    return height;
}

/* Moves one of the buffers that reach highest to an earlier turn. */
static void promote_highest(BufferList *buffers, int64_t height, int round)
{
    int from = buffers->count - 1;
    while (top_of(buffers->items[from]) < height)
        from--;
    Buffer *promoted = buffers->items[from];
    for (int to = round % 2 ? from / 2 : 0; from > to; from--)
        buffers->items[from] = buffers->items[from - 1];
    buffers->items[from] = promoted;
}

static int64_t pack_in_rounds(Context *context, BufferList *buffers, int most_rounds)
{
    static int (*const orders[])(const void *, const void *) = {largest_first, longest_first,
                                                                earliest_first, latest_first};
    if (!buffers->count)
        return 0;
    Buffer **placed = NEW_ARRAY(context, Buffer *, buffers->count);
    Buffer **best = NEW_ARRAY(context, Buffer *, buffers->count);
    size_t list_bytes = (size_t)buffers->count * sizeof(Buffer *);
    int64_t best_height = INT64_MAX;
    int rounds = (int)min_int(min_int(4 * (int64_t)buffers->count, most_rounds),
                              1 + WORK_BUDGET / buffers->count / buffers->count);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        qsort((void *)buffers->items, (size_t)buffers->count, sizeof(Buffer *), orders[i]);
        for (int round = 0; round < rounds; round++) {
            int64_t height = place_in_order(buffers, placed);
            if (height < best_height) {
                best_height = height;
                memcpy((void *)best, (const void *)buffers->items, list_bytes);
            }
            promote_highest(buffers, height, round);
        }
    }
    buffers->items = best;
    buffers->capacity = buffers->count;
    place_in_order(buffers, placed);
    qsort((void *)buffers->items, (size_t)buffers->count, sizeof(Buffer *), lowest_first);
    return best_height;
}

int64_t pack_buffers(Context *context, BufferList *buffers)
{
    return pack_in_rounds(context, buffers, MOST_ROUNDS);
}

static BufferList copy_of(Context *context, const BufferList *list)
{
    BufferList copy = {0};
    for (int i = 0; i < list->count; i++)
        PUSH(context, copy, list->items[i]);
    return copy;
}

/* Packs what it can of `waiting`, in that order, into `bytes`, and leaves the rest there. */
static BufferList fill_arena(Context *context, BufferList *waiting, int64_t bytes)
{
    BufferList taken = copy_of(context, waiting), left = {0};
    if (pack_buffers(context, &taken) > bytes) {
        taken = (BufferList){0};
        for (int i = 0; i < waiting->count; i++) {
            BufferList more = copy_of(context, &taken);
            PUSH(context, more, waiting->items[i]);
            if (waiting->items[i]->bytes <= bytes && pack_in_rounds(context, &more, 1) <= bytes)
                taken = more;
            else
                PUSH(context, left, waiting->items[i]);
        }
        pack_in_rounds(context, &taken, 1);
    }
    *waiting = left;
    return taken;
}

/* Gives the height of the last arena. Only the one with the scratch needs the headroom. */
static int64_t fill_arenas(const Schedule *schedule, int scratch_arena, BufferList waiting,
                           const int64_t *headroom, BufferList *packed)
{
    Context *context = schedule->program->context;
    const ScheduleOptions *options = &schedule->options;
    int64_t height = 0;
    *packed = (BufferList){0};
    for (int arena = 0; arena < options->ram_count; arena++) {
        for (int i = 0; i < waiting.count; i++)
            waiting.items[i]->headroom =
                arena == scratch_arena ? headroom[waiting.items[i]->id] : 0;
        BufferList taken =
            fill_arena(context, &waiting,
                       arena + 1 < options->ram_count ? options->rams[arena].bytes : INT64_MAX);
        height = 0;
        for (int i = 0; i < taken.count; i++) {
            taken.items[i]->arena = arena;
            height = max_int(height, top_of(taken.items[i]));
            PUSH(context, *packed, taken.items[i]);
        }
    }
    return height;
}

/* The busiest go first, unless the last arena then overflows and does less so if the largest do. */
void pack_into_arenas(const Schedule *schedule, int scratch_arena, BufferList *buffers)
{
    Context *context = schedule->program->context;
    int ids = 0;
    for (int i = 0; i < buffers->count; i++)
        ids = (int)max_int(ids, buffers->items[i]->id + 1);
    if (!ids)
        return;
    int64_t *headroom = NEW_ARRAY(context, int64_t, ids);
    for (int i = 0; i < buffers->count; i++)
        headroom[buffers->items[i]->id] = buffers->items[i]->headroom;
    BufferList busiest = copy_of(context, buffers), largest = copy_of(context, buffers);
    qsort((void *)busiest.items, (size_t)busiest.count, sizeof(Buffer *), busiest_first);
    qsort((void *)largest.items, (size_t)largest.count, sizeof(Buffer *), largest_first);
    int64_t height = fill_arenas(schedule, scratch_arena, busiest, headroom, buffers);
    if (height > schedule->options.rams[schedule->options.ram_count - 1].bytes &&
        fill_arenas(schedule, scratch_arena, largest, headroom, buffers) >= height)
        fill_arenas(schedule, scratch_arena, busiest, headroom, buffers);
}
