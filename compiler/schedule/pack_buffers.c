/* Offsets for buffers with known lifetimes. The best packing is NP-hard, so this places buffers
 * greedily in a few orders and keeps the lowest result. */
#include "schedule/plan.h"

#include <stdlib.h>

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
        height = max_int(height, offset + buffer->bytes);
        int at = count;
        for (; at > 0 && placed[at - 1]->offset > offset; at--)
            placed[at] = placed[at - 1];
        placed[at] = buffer;
    }
    return height;
}

int64_t pack_buffers(Context *context, BufferList *buffers)
{
    static int (*const orders[])(const void *, const void *) = {largest_first, longest_first,
                                                                earliest_first, latest_first};
    if (!buffers->count)
        return 0;
    Buffer **placed = NEW_ARRAY(context, Buffer *, buffers->count);
    size_t best = 0;
    int64_t best_height = INT64_MAX;
    for (size_t i = 0; i <= COUNT_OF(orders); i++) {
        qsort((void *)buffers->items, (size_t)buffers->count, sizeof(Buffer *),
              orders[i < COUNT_OF(orders) ? i : best]);
        int64_t height = place_in_order(buffers, placed);
        if (height < best_height) {
            best = i;
            best_height = height;
        }
    }
    qsort((void *)buffers->items, (size_t)buffers->count, sizeof(Buffer *), lowest_first);
    return best_height;
}
