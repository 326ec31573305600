/* The evaluator's memory, and the values of its symbols. */
#include "ir/evaluate/machine.h"

#include <stdlib.h>

static void release(void *machine)
{
    machine_release(machine);
}

Machine *machine_new(Context *context)
{
    Machine *m = NEW(context, Machine);
    *m = (Machine){.context = context, .symbols = table_new(context), .slots = table_new(context)};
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

void machine_release(Machine *m)
{
    for (int i = 0; i < m->all_slots.count; i++)
        free_slot(m->all_slots.items[i]);
    machine_free_scratch(m);
}

Slot *machine_slot(Machine *m, const Value *value)
{
    Slot *slot = table_get_pointer(m->slots, value);
    if (!slot) {
        slot = NEW(m->context, Slot);
        table_set_pointer(m->slots, value, slot);
        PUSH(m->context, m->all_slots, slot);
    }
    return slot;
}

void machine_free(Machine *m, const Value *value)
{
    free_slot(machine_slot(m, value));
}

void machine_bind(Machine *m, Size symbol, int64_t value)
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
    const Machine *m = data;
    if (leaf->kind == SIZE_INDEX)
        return 0;
    const int64_t *cell = table_get_pointer(m->symbols, leaf);
    if (!cell)
        fail(m->context, "the size %s has no value", leaf->symbol->name);
    return *cell;
}

int64_t machine_size(Machine *m, Size size)
{
    return size_evaluate(size, look_up, m);
}

Array machine_array(Machine *m, const Value *value)
{
    Array array = {
        .dtype = value->dtype, .rank = value->shape.rank, .data = machine_slot(m, value)->data};
    int64_t bytes = dtype_bytes(value->dtype);
    for (int axis = 0; axis < array.rank; axis++) {
        array.dims[axis] = machine_size(m, value->shape.dims[axis]);
        if (array.dims[axis] < 0 ||
            __builtin_mul_overflow(bytes, max_int(array.dims[axis], 1), &bytes))
            fail(m->context, "a tensor cannot have the size %lld", (long long)array.dims[axis]);
    }
    return array;
}

static void *zeroed(Machine *m, int64_t count, size_t element_bytes)
{
    void *data = calloc((size_t)max_int(count, 1), element_bytes);
    if (!data)
        fail(m->context, "out of memory for a tensor of %lld elements", (long long)count);
    return data;
}

Array machine_allocate(Machine *m, const Value *value)
{
    Slot *slot = machine_slot(m, value);
    free_slot(slot);
    Array array = machine_array(m, value);
    slot->data = array.data = zeroed(m, array_count(&array), (size_t)dtype_bytes(array.dtype));
    slot->is_owned = true;
    return array;
}

void *machine_scratch(Machine *m, int64_t count, size_t element_bytes)
{
    PUSH(m->context, m->scratch, NULL);
    return m->scratch.items[m->scratch.count - 1] = zeroed(m, count, element_bytes);
}

void machine_free_scratch(Machine *m)
{
    while (m->scratch.count)
        free(m->scratch.items[--m->scratch.count]);
}
