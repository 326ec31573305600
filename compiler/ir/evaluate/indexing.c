/* Evaluates the primitives that only move elements: iota, map, gather and scatter. */
#include "ir/evaluate/memory.h"

#include <string.h>

static void copy_element(int bytes, void *to, int64_t i, const void *from, int64_t k)
{
    if (bytes == 4) /* a length that the C compiler can see */
        memcpy((char *)to + i * 4, (const char *)from + k * 4, 4);
    else
        memcpy((char *)to + i * bytes, (const char *)from + k * bytes, (size_t)bytes);
}

/* Over every point of `domain`, with the node's last operands as further slots. */
static Walk *walk_domain(Memory *m, const Node *node, const Array *domain)
{
    const Attributes *a = &node->attributes;
    int order[MAX_RANK];
    for (int axis = 0; axis < domain->rank; axis++)
        order[axis] = axis;
    if (node->op == OP_IOTA)
        return walk_new(m, &(Map){.rank = 1, .index = {a->size}}, NULL, domain->rank, order,
                        domain->dims, NULL);

    const int64_t **columns = (const int64_t **)memory_scratch(m, MAX_SLOTS, sizeof *columns);
    for (int i = 0; i < a->size_count; i++)
        columns[domain->rank + i] =
            memory_slot(m, node->operands[node->operand_count - a->size_count + i])->data;
    Array source = memory_array(m, node->operands[0]);
    return walk_new(m, a->maps[0], &source, domain->rank, order, domain->dims,
                    a->size_count ? columns : NULL);
}

/* Takes over the base's memory if this is its last use. */
static Array copy_base(Memory *m, const Node *node)
{
    Slot *base = memory_slot(m, node->operands[0]);
    bool is_dead = base->is_owned && base->last_use == node;
    for (int i = 1; i < node->operand_count; i++)
        is_dead &= node->operands[i] != node->operands[0];
    if (is_dead) {
        Slot *result = memory_slot(m, node->results[0]);
        result->data = base->data;
        result->is_owned = true;
        base->is_owned = false;
        return memory_array(m, node->results[0]);
    }
    Array result = memory_allocate(m, node->results[0]);
    if (array_count(&result))
        memcpy(result.data, base->data, array_bytes(&result));
    return result;
}

static void store_update(const Attributes *a, const Array *result, int64_t offset,
                         const Array *updates, int64_t position)
{
    DType dtype = result->dtype;
    if (!a->combines) {
        copy_element(dtype_bytes(dtype), result->data, offset, updates->data, position);
        return;
    }
    Scalar pair[] = {scalar_load(dtype, result->data, offset),
                     scalar_load(dtype, updates->data, position)};
    scalar_store(dtype, result->data, offset, element_apply(a->element, dtype, dtype, pair));
}

void evaluate_indexing(Memory *m, const Node *node)
{
    bool is_scatter = node->op == OP_SCATTER;
    Array result = is_scatter ? copy_base(m, node) : memory_allocate(m, node->results[0]);
    Array domain = is_scatter ? memory_array(m, node->operands[1]) : result;
    int64_t total = array_count(&domain);
    if (!total)
        return;
    const void *source = node->operand_count ? memory_slot(m, node->operands[0])->data : NULL;
    const void *otherwise =
        node->operand_count > 1 ? memory_slot(m, node->operands[1])->data : NULL;
    int bytes = dtype_bytes(result.dtype);

    Walk *walk = walk_domain(m, node, &domain);
    for (int64_t start = 0; start < total; start += WALK_CHUNK) {
        int count = (int)min_int(WALK_CHUNK, total - start);
        const int64_t *offsets = walk_next(walk, count);
        for (int i = 0; i < count; i++) {
            if (!source)
                ((int64_t *)result.data)[start + i] = offsets[i];
            else if (!is_scatter && offsets[i] >= 0)
                copy_element(bytes, result.data, start + i, source, offsets[i]);
            else if (!is_scatter && otherwise)
                copy_element(bytes, result.data, start + i, otherwise, start + i);
            else if (offsets[i] >= 0)
                store_update(&node->attributes, &result, offsets[i], &domain, start + i);
        }
    }
}
