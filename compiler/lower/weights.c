/* Lays out the weights in the order in which kernels first need them. */
#include "cost/estimate.h"
#include "lower/lowering.h"

#include <string.h>

/* What another variant may share suits any CPU's vectors. */
static int64_t alignment_of(const Lowering *l, int64_t bytes)
{
    enum { LARGE_BYTES = 4096 };
    bool is_large = bytes >= LARGE_BYTES && !l->target->has_scarce_ram;
    return is_large || l->target->panel_columns ? CACHE_LINE_BYTES
                                                : max_int(l->target->vector_bytes, 8);
}

static const Segment *append(Lowering *l, const char *name, const void *data, int64_t bytes)
{
    Lowered *lowered = l->lowered;
    int64_t alignment = alignment_of(l, bytes);
    Segment segment = {name, round_up(lowered->weight_bytes, alignment), bytes, data};
    PUSH(l->context, lowered->weights, segment);
    lowered->weight_bytes = segment.offset + bytes;
    if (l->target->pointer_bytes == 4 && lowered->weight_bytes > INT32_MAX)
        fail(l->context, "the weights take over 2 GB, more than %s can address", l->target->label);
    return duplicate(l->context, &segment, 1, sizeof segment);
}

static const Segment *find_hashed(const Lowering *l, const Table *table, uint64_t hash,
                                  const void *data, int64_t bytes)
{
    const Segment *segment = table_get(table, &hash, sizeof hash);
    bool is_equal = segment && segment->bytes == bytes &&
                    segment->offset % alignment_of(l, bytes) == 0 &&
                    (!bytes || memcmp(segment->data, data, (size_t)bytes) == 0);
    return is_equal ? segment : NULL;
}

void weights_continue(Lowering *l, const Lowered *earlier)
{
    l->has_earlier = true;
    l->lowered->weight_bytes = earlier->weight_bytes;
    for (int i = 0; i < earlier->weights.count; i++) {
        const Segment *segment = &earlier->weights.items[i];
        uint64_t hash = hash_bytes(0, segment->data, (size_t)segment->bytes);
        table_set(l->packed_weights, &hash, sizeof hash, segment);
        PUSH(l->context, l->lowered->weights, *segment);
    }
}

int64_t weights_add_constant(Lowering *l, const Constant *constant)
{
    const Segment *segment = table_get_pointer(l->plain_weights, constant);
    if (!segment) {
        const void *data = constant->array.data;
        int64_t bytes = (int64_t)array_bytes(&constant->array);
        if (l->has_earlier)
            return weights_add(l, constant->name, data, bytes);
        segment = append(l, constant->name, data, bytes);
        table_set_pointer(l->plain_weights, constant, segment);
    }
    return segment->offset;
}

int64_t weights_add(Lowering *l, const char *name, const void *data, int64_t bytes)
{
    uint64_t hash = hash_bytes(0, data, (size_t)bytes);
    const Segment *segment = find_hashed(l, l->packed_weights, hash, data, bytes);
    if (!segment) {
        segment = append(l, name, data, bytes);
        table_set(l->packed_weights, &hash, sizeof hash, segment);
    }
    return segment->offset;
}

Address address_of(Lowering *l, const Value *value)
{
    if (value_array(value))
        return (Address){.weight_offset =
                             weights_add_constant(l, value->node->attributes.constant)};
    return (Address){.buffer = l->plan->values[value->id].buffer};
}
