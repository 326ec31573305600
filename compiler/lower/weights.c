/* Lays out the weights in the order in which kernels first need them. */
#include "lower/lowering.h"

#include <string.h>

static const Segment *append(Lowering *l, const char *name, const void *data, int64_t bytes)
{
    Lowered *lowered = l->lowered;
    int alignment = (int)max_int(l->target->vector_bytes, 8);
    Segment segment = {name, round_up(lowered->weight_bytes, alignment), bytes, data};
    PUSH(l->context, lowered->weights, segment);
    lowered->weight_bytes = segment.offset + bytes;
    if (l->target->pointer_bytes == 4 && lowered->weight_bytes > INT32_MAX)
        fail(l->context, "the weights take over 2 GB, more than %s can address", l->target->label);
    return duplicate(l->context, &segment, 1, sizeof segment);
}

int64_t weights_add_constant(Lowering *l, const Constant *constant)
{
    const Segment *segment = table_get_pointer(l->plain_weights, constant);
    if (!segment) {
        segment =
            append(l, constant->name, constant->array.data, (int64_t)array_bytes(&constant->array));
        table_set_pointer(l->plain_weights, constant, segment);
    }
    return segment->offset;
}

int64_t weights_add(Lowering *l, const char *name, const void *data, int64_t bytes)
{
    uint64_t hash = hash_bytes(0, data, (size_t)bytes);
    const Segment *segment = table_get(l->packed_weights, &hash, sizeof hash);
    if (!segment || segment->bytes != bytes || memcmp(segment->data, data, (size_t)bytes) != 0) {
        segment = append(l, name, data, bytes);
        table_set(l->packed_weights, &hash, sizeof hash, segment);
    }
    return segment->offset;
}

Address address_of(Lowering *l, const Value *value)
{
    if (value_array(value))
        return (Address){.weight_offset = weights_add_constant(l, value->node->attributes.constant)};
    return (Address){.buffer = l->plan->values[value->id].buffer};
}
