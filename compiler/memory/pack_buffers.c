/* Offsets for buffers with known lifetimes. The best packing is NP-hard, so this places buffers
 * greedily in a few orders, retries each with the worst offender earlier, and keeps the lowest. */
#include "memory/plan.h"

#include <stdlib.h>
#include <string.h>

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
ORDER(largest_first, LARGEST)
ORDER(longest_first, LONGEST)
ORDER(earliest_first, EARLIEST)
ORDER(latest_first, LATEST)
ORDER(lowest_first, LOWEST)

static int64_t top_of(const Buffer *buffer)
{
    return buffer->offset + buffer->bytes + buffer->headroom;
}

/* `placed` stays sorted by offset. */
static int64_t place_in_order(const BufferList *buffers, Buffer **placed)
{
    int64_t height = 0;
    for (int count = 0; count < buffers->count; count++) {
        Buffer *buffer = buffers->items[count];
        int64_t offset = 0;
        for (int i = 0; i < count && placed[i]->offset < offset + buffer->bytes; i++)
            if (placed[i]->first <= buffer->last && buffer->first <= placed[i]->last)
                offset = max_int(offset, placed[i]->offset + placed[i]->bytes);
        buffer->offset = offset;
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

int64_t pack_buffers(Context *context, BufferList *buffers)
{
    static int (*const orders[])(const void *, const void *) = {largest_first, longest_first,
                                                                earliest_first, latest_first};
    if (!buffers->count)
        return 0;
    Buffer **placed = NEW_ARRAY(context, Buffer *, buffers->count);
    Buffer **best = NEW_ARRAY(context, Buffer *, buffers->count);
    size_t list_bytes = (size_t)buffers->count * sizeof(Buffer *);
    int64_t best_height = INT64_MAX;
    int rounds = (int)min_int(min_int(4 * (int64_t)buffers->count, 100),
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
