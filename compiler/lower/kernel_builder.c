/* The outside of a kernel: its frame, its loop over tasks, and sharing code between twins. */
#include "cost/estimate.h"
#include "lower/lowering.h"

KernelBuilder *kernel_begin(Lowering *l, int64_t scratch_bytes)
{
    KernelBuilder *k = NEW(l->context, KernelBuilder);
    k->lowering = l;
    k->prologue = loop_function_begin(l->lowered->module, NULL, loop_void_type());
    k->body = k->prologue;
    k->body.block = NEW(l->context, Block);
    k->task_count = size_constant(l->context, 1);
    k->step.scratch_bytes = scratch_bytes;

    LoopBuilder *b = &k->prologue;
    Range tasks = {0, INT32_MAX};
    k->frame = loop_parameter(b, loop_pointer_type());
    k->scratch = loop_parameter(b, loop_pointer_type());
    k->first_task = loop_bind(b, loop_parameter(b, loop_index_type(b)), tasks);
    k->end_task = loop_bind(b, loop_parameter(b, loop_index_type(b)), tasks);
    if (scratch_bytes)
        k->scratch = loop_offset(b, k->scratch,
                                 size_constant(l->context, l->plan->scratch_bytes - scratch_bytes));
    return k;
}

Instruction *kernel_pointer(KernelBuilder *k, Address address)
{
    Context *context = k->lowering->context;
    for (int i = 0; i < k->addresses.count; i++)
        if (k->addresses.items[i].buffer == address.buffer &&
            k->addresses.items[i].given == address.given &&
            k->addresses.items[i].weight_offset == address.weight_offset)
            return k->pointers.items[i];
    PUSH(context, k->pointers,
         loop_load(&k->prologue, loop_pointer_type(), k->frame,
                   size_constant(context, k->addresses.count)));
    PUSH(context, k->addresses, address);
    return k->pointers.items[k->pointers.count - 1];
}

void limit_counter(Size counter, Size count)
{
    size_narrow(counter, size_range(size_index(0, count)));
    if (!size_is_constant(count))
        counter->symbol->limit = size_add_int(count, -1);
}

LoopBuilder repeat(LoopBuilder *b, Size count, Size *counter)
{
    *counter = size_constant(b->context, 0);
    if (size_is(count, 1))
        return *b;
    if (size_range(count).high <= 1)
        return loop_if(b, size_less(*counter, count), NULL);
    LoopBuilder body = loop_for(b, *counter, count, 1, counter);
    if (!size_is_constant(count))
        (*counter)->symbol->limit = size_add_int(count, -1);
    return body;
}

static void count_tasks(KernelBuilder *k, int rank, const Size *counts)
{
    for (int i = 0; i < rank; i++)
        k->task_count = size_mul(k->task_count, size_max_int(counts[i], 0));
}

static void bind_counters(LoopBuilder *b, Size task, int rank, const Size *counts, Size *counters)
{
    for (int i = rank - 1; i >= 0; i--) {
        if (!counters[i]) {
            counters[i] = size_symbol(b->context, "task", RANGE_ANY);
            limit_counter(counters[i], counts[i]);
        }
        Size digit = i ? size_mod(task, counts[i]) : task;
        loop_bind_symbol(b, counters[i], loop_size(b, b->module->index_dtype, digit));
        task = size_div(task, counts[i]);
    }
}

LoopBuilder kernel_tasks(KernelBuilder *k, int rank, const Size *counts, Size *counters)
{
    Size task;
    count_tasks(k, rank, counts);
    LoopBuilder b = loop_for(&k->body, k->first_task, k->end_task, 1, &task);
    bind_counters(&b, task, rank, counts, counters);
    return b;
}

static Size is_callers(const KernelBuilder *k, Size task)
{
    return size_and(size_less_equal(k->first_task, task), size_less(task, k->end_task));
}

LoopBuilder kernel_halved_tasks(KernelBuilder *k, int rank, const Size *counts, Size *counters,
                                Size *first_half, Size *end_half)
{
    Size task;
    count_tasks(k, rank, counts);
    LoopBuilder all = repeat(&k->body, k->task_count, &task);
    Size has_first = is_callers(k, task), has_second = is_callers(k, size_add(task, k->task_count));
    k->task_count = size_mul_int(k->task_count, 2);
    LoopBuilder b = loop_if(&all, size_or(has_first, has_second), NULL);
    DType index = b.module->index_dtype;
    *first_half = loop_bind(&b, loop_size(&b, index, size_not(has_first)), (Range){0, 1});
    *end_half = loop_bind(&b, loop_size(&b, index, size_add_int(has_second, 1)), (Range){1, 2});
    size_tune_for(*first_half, 0);
    size_tune_for(*end_half, 2);
    bind_counters(&b, task, rank, counts, counters);
    return b;
}

typedef struct {
    KernelBuilder *kernel;
    Table *defined;
} FreeSymbols;

static void note_symbol(Size leaf, void *data)
{
    FreeSymbols *search = data;
    if (!table_get_pointer(search->defined, leaf)) {
        table_set_pointer(search->defined, leaf, leaf);
        PUSH(leaf->context, search->kernel->symbols, leaf);
    }
}

static void find_free_symbols(const Block *block, FreeSymbols *search)
{
    for (int i = 0; i < block->count; i++) {
        const Instruction *instruction = block->items[i];
        const Size sizes[] = {instruction->size, instruction->end, instruction->active};
        for (size_t k = 0; k < COUNT_OF(sizes); k++)
            if (sizes[k])
                size_visit_leaves(sizes[k], note_symbol, search);
        if (instruction->symbol)
            table_set_pointer(search->defined, instruction->symbol, instruction);
        for (size_t k = 0; k < COUNT_OF(instruction->blocks) && instruction->blocks[k]; k++)
            find_free_symbols(instruction->blocks[k], search);
    }
}

static const char *unused_name(Lowering *l, const char *stem)
{
    int *count = table_get_string(l->kernel_names, stem);
    if (count)
        return format_string(l->context, "%s_v%d", stem, ++*count + 1);
    table_set_string(l->kernel_names, stem, NEW(l->context, int));
    return stem;
}

void kernel_finish(KernelBuilder *k, const char *name)
{
    Lowering *l = k->lowering;
    LoopBuilder *b = &k->prologue;
    FreeSymbols search = {k, table_new(l->context)};
    find_free_symbols(b->block, &search);
    find_free_symbols(k->body.block, &search);
    for (int i = 0; i < k->symbols.count; i++)
        loop_bind_symbol(b, k->symbols.items[i],
                         loop_load(b, loop_index_type(b), k->frame,
                                   size_constant(l->context, k->addresses.count + i)));
    for (int i = 0; i < k->body.block->count; i++)
        PUSH(l->context, *b->block, k->body.block->items[i]);
    loop_return(b, NULL);

    const char *text = loop_function_text(l->context, b->function);
    k->function = table_get_string(l->kernels, text);
    if (!k->function) {
        k->function = b->function;
        k->function->name = unused_name(l, name);
        loop_function_add(l->lowered->module, k->function);
        table_set_string(l->kernels, text, k->function);
        l->lowered->kernel_count++;
    }
    k->step.name = k->function->name;
}

void kernel_call_part(KernelBuilder *k, LoopBuilder *b, KernelBuilder *part, const char *name)
{
    Context *context = k->lowering->context;
    int kernel_count = k->lowering->lowered->kernel_count, words = 0;
    kernel_finish(part, name);
    k->lowering->lowered->kernel_count = kernel_count;
    k->step.weight_bytes += part->step.weight_bytes;

    DType index = b->module->index_dtype;
    if (!k->part_frame)
        k->part_frame = loop_local(&k->prologue, dtype_bytes(index));
    for (int i = 0; i < part->addresses.count; i++) {
        Address address = part->addresses.items[i];
        loop_store(b, k->part_frame, size_constant(context, words++),
                   address.given ? address.given : kernel_pointer(k, address));
    }
    for (int i = 0; i < part->symbols.count; i++)
        loop_store(b, k->part_frame, size_constant(context, words++),
                   loop_size(b, index, part->symbols.items[i]));
    k->part_frame->number = max_int(k->part_frame->number, (int64_t)words * dtype_bytes(index));
    Instruction *zero = loop_integer(b, loop_index_type(b), 0);
    Instruction *arguments[] = {k->part_frame, k->scratch, zero, zero};
    loop_call(b, part->function, COUNT_OF(arguments), arguments);
}
