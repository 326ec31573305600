/* The evaluator's memory, and the values of its symbols. */
#include "ir/evaluate/memory.h"

#include <stdlib.h>

static void release(void *memory)
{
    memory_release(memory);
}

Memory *memory_new(Context *context)
{
    Memory *m = NEW(context, Memory);
    *m = (Memory){.context = context, .symbols = table_new(context), .slots = table_new(context)};
    context_defer(context, release, m);
    return m;
}

static void free_slot(Slot *slot)
{
    if (slot->is_owned)
        free(slot->data);
    slot->data = NULL;
    slot->is_owned = false;
}

void memory_release(Memory *m)
{
    for (int i = 0; i < m->all_slots.count; i++)
        free_slot(m->all_slots.items[i]);
    memory_free_scratch(m);
}

Slot *memory_slot(Memory *m, const Value *value)
{
    Slot *slot = table_get_pointer(m->slots, value);
    if (!slot) {
        slot = NEW(m->context, Slot);
        table_set_pointer(m->slots, value, slot);
        PUSH(m->context, m->all_slots, slot);
    }
    return slot;
}

void memory_free(Memory *m, const Value *value)
{
    free_slot(memory_slot(m, value));
}

void memory_bind(Memory *m, Size symbol, int64_t value)
{
    int64_t *cell = table_get_pointer(m->symbols, symbol);
    if (!cell) {
        cell = NEW(m->context, int64_t);
        table_set_pointer(m->symbols, symbol, cell);
    }
    *cell = value;
}

static int64_t look_up(Size leaf, void *data)
{
    const Memory *m = data;
    if (leaf->kind == SIZE_INDEX)
        return 0;
    const int64_t *cell = table_get_pointer(m->symbols, leaf);
    if (!cell)
        fail(m->context, "the size %s has no value", leaf->symbol->name);
    return *cell;
}

int64_t memory_size(Memory *m, Size size)
{
    return size_evaluate(size, look_up, m);
}

Array memory_array(Memory *m, const Value *value)
{
    Array array = {
        .dtype = value->dtype, .rank = value->shape.rank, .data = memory_slot(m, value)->data};
    int64_t bytes = dtype_bytes(value->dtype);
    for (int axis = 0; axis < array.rank; axis++) {
        array.dims[axis] = memory_size(m, value->shape.dims[axis]);
        if (array.dims[axis] < 0 ||
            __builtin_mul_overflow(bytes, max_int(array.dims[axis], 1), &bytes))
            fail(m->context, "a tensor cannot have the size %lld", (long long)array.dims[axis]);
    }
    return array;
}

static void *zeroed(Memory *m, int64_t count, size_t element_bytes)
{
    void *data = calloc((size_t)max_int(count, 1), element_bytes);
    if (!data)
        fail(m->context, "out of memory for a tensor of %lld elements", (long long)count);
    return data;
}

Array memory_allocate(Memory *m, const Value *value)
{
    Slot *slot = memory_slot(m, value);
    free_slot(slot);
    Array array = memory_array(m, value);
    slot->data = array.data = zeroed(m, array_count(&array), (size_t)dtype_bytes(array.dtype));
    slot->is_owned = true;
    return array;
}

void *memory_scratch(Memory *m, int64_t count, size_t element_bytes)
{
    PUSH(m->context, m->scratch, NULL);
    return m->scratch.items[m->scratch.count - 1] = zeroed(m, count, element_bytes);
}

void memory_free_scratch(Memory *m)
{
    while (m->scratch.count)
        free(m->scratch.items[--m->scratch.count]);
}
