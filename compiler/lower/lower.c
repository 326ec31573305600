/* Lowers each function to an entry point that launches its kernels in order. */
#include "ir/value_facts.h"
#include "lower/entry.h"
#include "memory/lifetimes.h"

#include <string.h>

static Size constant(const EntryBuilder *e, int64_t value)
{
    return size_constant(e->context, value);
}

Instruction *entry_pointer(EntryBuilder *e, LoopBuilder *b, Address address)
{
    const Buffer *buffer = address.buffer;
    if (!buffer)
        return loop_offset(b, e->weights, constant(e, address.weight_offset));
    if (buffer->space == SPACE_INPUT || buffer->space == SPACE_OUTPUT) {
        int first = buffer->space == SPACE_OUTPUT ? e->entry->function->inputs.count : 0;
        return loop_load(b, loop_pointer_type(), e->tensors, constant(e, first + buffer->offset));
    }
    Size offset = table_get_pointer(e->offsets, buffer);
    return loop_offset(b, buffer->space == SPACE_STATE ? e->state : e->arenas[buffer->arena],
                       offset ? offset : constant(e, buffer->offset));
}

Instruction *entry_value_pointer(EntryBuilder *e, LoopBuilder *b, const Value *value)
{
    return entry_pointer(e, b, address_of(e->lowering, value));
}

static int add_site(EntryBuilder *e, CheckKind kind, const char *message)
{
    Lowered *lowered = e->lowering->lowered;
    PUSH(e->context, lowered->sites,
         (Site){kind, message, kind == CHECK_CANCELLED ? NULL : e->context->location,
                e->has_written});
    return lowered->sites.count;
}

static void return_if(LoopBuilder *b, Size condition, int site)
{
    LoopBuilder failed = loop_if(b, condition, NULL);
    loop_return(&failed, loop_integer(&failed, loop_type(DTYPE_I32, 1), site));
}

void entry_require(EntryBuilder *e, LoopBuilder *b, Size condition, CheckKind kind,
                   const char *message)
{
    if (!size_is(condition, 1))
        return_if(b, size_not(condition), add_site(e, kind, message));
}

static void note_write(EntryBuilder *e, const Value *value)
{
    Space space = address_of(e->lowering, value).buffer->space;
    e->has_written |= space == SPACE_INPUT || space == SPACE_STATE;
}

void entry_copy(EntryBuilder *e, LoopBuilder *b, const Value *to, const Value *from)
{
    if (address_of(e->lowering, to).buffer == address_of(e->lowering, from).buffer)
        return;
    Size bytes = size_mul_int(shape_count(e->context, &to->shape), dtype_bytes(to->dtype));
    Instruction *arguments[] = {entry_value_pointer(e, b, to), entry_value_pointer(e, b, from),
                                loop_size(b, b->module->index_dtype, bytes)};
    loop_call_named(b, loop_pointer_type(), "memcpy", COUNT_OF(arguments), arguments);
    note_write(e, to);
}

static void launch(EntryBuilder *e, LoopBuilder *b, const KernelBuilder *k, const Value *result)
{
    Lowered *lowered = e->lowering->lowered;
    DType index = b->module->index_dtype;
    int words = 0;
    for (int i = 0; i < k->addresses.count; i++)
        loop_store(b, e->frame, constant(e, words++), entry_pointer(e, b, k->addresses.items[i]));
    for (int i = 0; i < k->symbols.count; i++)
        loop_store(b, e->frame, constant(e, words++), loop_size(b, index, k->symbols.items[i]));
    e->frame->number = max_int(e->frame->number, (int64_t)words * dtype_bytes(index));

    LoopType status = loop_type(DTYPE_I32, 1);
    Instruction *arguments[] = {e->run, loop_function_address(b, k->function), e->frame,
                                loop_size(b, index, k->task_count),
                                loop_integer(b, status, lowered->steps.count)};
    Instruction *cancelled =
        loop_call_named(b, status, "ingot_launch", COUNT_OF(arguments), arguments);
    PUSH(e->context, lowered->steps, k->step);
    lowered->steps.items[lowered->steps.count - 1].root = result->id;
    PUSH(e->context, e->step_times, e->lowering->plan->values[result->id].time);
    note_write(e, result);
    int *site = &e->cancelled_site[e->has_written];
    if (!*site)
        *site = add_site(e, CHECK_CANCELLED, "the caller's hook cancelled the run");
    return_if(b, loop_bind(b, cancelled, RANGE_ANY), *site);
}

/* Where in `numbers` an output's capacity lies. */
static int capacity_position(const Function *function, int output)
{
    int position = function->symbols.count;
    for (int i = 0; i < output; i++) {
        const Shape *shape = &function->body->yields.items[i]->shape;
        position += shape_is_static(shape) ? 0 : 1 + shape->rank;
    }
    return position;
}

static void report_shape(EntryBuilder *e, LoopBuilder *b, int output)
{
    const Shape *shape = &e->entry->function->body->yields.items[output]->shape;
    int position = capacity_position(e->entry->function, output);
    for (int i = 0; i < shape->rank && !shape_is_static(shape); i++)
        loop_store(b, e->numbers, constant(e, position + 1 + i),
                   loop_size(b, DTYPE_I64, shape->dims[i]));
}

static void check_capacity(EntryBuilder *e, LoopBuilder *b, int output)
{
    const Function *function = e->entry->function;
    const Shape *shape = &function->body->yields.items[output]->shape;
    e->has_capacity[output] = true;
    if (shape_is_static(shape))
        return;
    Instruction *capacity = loop_load(b, loop_type(DTYPE_I64, 1), e->numbers,
                                      constant(e, capacity_position(function, output)));
    Instruction *needed = loop_size(b, DTYPE_I64, shape_count(e->context, shape));
    entry_require(e, b, loop_bind(b, loop_binary(b, ELEMENT_LE, needed, capacity), (Range){0, 1}),
                  CHECK_CAPACITY,
                  format_string(e->context, "the output %s needs more than its capacity",
                                function->outputs.items[output].name));
}

static void ask_if_read_from_data(Size leaf, void *answer)
{
    *(bool *)answer |= leaf->symbol->region != NULL;
}

/* Outputs whose shapes follow from the inputs' are checked before any work is done. */
static void check_known_outputs(EntryBuilder *e, LoopBuilder *b)
{
    const ValueList *yields = &e->entry->function->body->yields;
    for (int checking = 0; checking < 2; checking++) {
        for (int i = 0; i < yields->count; i++) {
            bool is_read_from_data = false;
            for (int k = 0; k < yields->items[i]->shape.rank; k++)
                size_visit_leaves(yields->items[i]->shape.dims[k], ask_if_read_from_data,
                                  &is_read_from_data);
            if (!is_read_from_data)
                (checking ? check_capacity : report_shape)(e, b, i);
        }
    }
}

static void lower_node(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    Lowering *l = e->lowering;
    for (int i = 0; i < node->result_count; i++) {
        const Buffer *buffer = address_of(l, node->results[i]).buffer;
        if (buffer->space == SPACE_OUTPUT && !e->has_capacity[buffer->offset]) {
            report_shape(e, b, (int)buffer->offset);
            check_capacity(e, b, (int)buffer->offset);
        }
    }
    if (node->op == OP_CLONE && value_is(node->operands[0], OP_UNDEFINED))
        return;
    if (op_is_formula(node->op))
        launch(e, b, lower_kernel(l, node->results[0]), node->results[0]);
    else if (node->op == OP_SCAN)
        launch(e, b, lower_scan(l, node), node->results[0]);
    else if (node->op == OP_SORT || node->op == OP_FFT || node->op == OP_FACTOR)
        launch(e, b, lower_routine(l, node), node->results[0]);
    else if (node->op == OP_COMMIT)
        entry_copy(e, b, node->operands[0], node->operands[1]);
    else
        entry_lower_control(e, b, node);
}

void entry_lower_region(EntryBuilder *e, LoopBuilder *b, const Region *region)
{
    const Location *outer = e->context->location;
    FOR_EACH_NODE (node, region) {
        e->context->location = node->location;
        if (node_runs(node))
            lower_node(e, b, node);
    }
    e->context->location = outer;
}

/* Binds the inputs' sizes, stacks the buffers for them, and gives the height of the stack. */
static Size lay_out_arena(EntryBuilder *e, LoopBuilder *b, const BufferList *arena,
                          Instruction *numbers)
{
    const SizeList *symbols = &e->entry->function->symbols;
    DType index = b->module->index_dtype;
    for (int i = 0; i < symbols->count; i++)
        loop_bind_symbol(b, symbols->items[i],
                         loop_load(b, loop_type(DTYPE_I64, 1), numbers, constant(e, i)));
    if (!symbols->count || e->lowering->plan->arena_count > 1)
        return constant(e, e->entry->arena_bytes);

    Table *tops = table_new(e->context);
    Instruction *height = loop_integer(b, loop_type(index, 1), 0), *zero = height;
    for (int i = 0; i < arena->count; i++) {
        const Buffer *buffer = arena->items[i];
        Instruction *offset = zero;
        for (int k = 0; k < buffer->below.count; k++) {
            Instruction *top = table_get_pointer(tops, buffer->below.items[k]);
            offset = k ? loop_binary(b, ELEMENT_MAX, offset, top) : top;
        }
        table_set_pointer(e->offsets, buffer, loop_bind(b, offset, (Range){0, buffer->offset}));
        Size bytes = size_min_int(buffer->varying_bytes, buffer->bytes);
        Instruction *top = loop_binary(b, ELEMENT_ADD, offset, loop_size(b, index, bytes));
        table_set_pointer(tops, buffer, top);
        height = loop_binary(b, ELEMENT_MAX, height, top);
    }
    return size_min_int(loop_bind(b, height, (Range){0, INT64_MAX}), e->entry->arena_bytes);
}

/* The planner counted in times, which also number the nodes that launch nothing. */
static void count_in_steps(EntryBuilder *e, int first_step)
{
    for (int i = 0; i < e->entry->allocations.count; i++) {
        Allocation *allocation = &e->entry->allocations.items[i];
        int first = 0, last = e->step_times.count - 1;
        while (first < last && e->step_times.items[first] < allocation->first_step)
            first++;
        while (last > first && e->step_times.items[last] > allocation->last_step)
            last--;
        allocation->first_step = first_step + first;
        allocation->last_step = first_step + (int)max_int(last, 0);
    }
}

static void lower_entry(Lowering *l, const Function *function, int number)
{
    Lowered *lowered = l->lowered;
    const Arena *planned = &l->plan->arenas[number];
    const BufferList *arena = &planned->buffers;
    PUSH(l->context, lowered->entries,
         (Entry){.function = function,
                 .arena_bytes = planned->bytes,
                 .live_bytes = planned->live_bytes,
                 .allocations = planned->allocations});
    Entry *entry = &lowered->entries.items[number];
    EntryBuilder e = {.lowering = l,
                      .context = l->context,
                      .entry = entry,
                      .offsets = table_new(l->context),
                      .has_capacity = NEW_ARRAY(l->context, bool, entry->function->outputs.count)};
    int first_step = lowered->steps.count;

    LoopBuilder b = loop_function_begin(
        lowered->module, format_string(l->context, "arena_%d", number), loop_type(DTYPE_I64, 1));
    Size bytes = lay_out_arena(&e, &b, arena, loop_parameter(&b, loop_pointer_type()));
    loop_return(&b, loop_size(&b, DTYPE_I64, bytes));
    entry->arena = b.function;

    b = loop_function_begin(lowered->module, format_string(l->context, "body_%d", number),
                            loop_type(DTYPE_I32, 1));
    Instruction **parameters[] = {&e.run, e.arenas, &e.state, &e.weights, &e.tensors, &e.numbers};
    for (size_t i = 0; i < COUNT_OF(parameters); i++)
        *parameters[i] = loop_parameter(&b, loop_pointer_type());
    for (int i = 1; i < l->plan->arena_count; i++) {
        Instruction *arguments[] = {e.run, loop_integer(&b, loop_type(DTYPE_I32, 1), i)};
        e.arenas[i] = loop_call_named(&b, loop_pointer_type(), "ingot_arena_of", 2, arguments);
    }
    e.frame = loop_local(&b, l->target->pointer_bytes);
    lay_out_arena(&e, &b, arena, e.numbers);
    check_known_outputs(&e, &b);
    entry_lower_region(&e, &b, entry->function->body);
    loop_return(&b, loop_integer(&b, loop_type(DTYPE_I32, 1), 0));
    entry->body = b.function;

    entry->arena->is_cold = entry->body->is_cold = true;
    loop_function_add(lowered->module, entry->arena);
    loop_function_add(lowered->module, entry->body);
    count_in_steps(&e, first_step);
}

Lowered lower(const Schedule *schedule, const Plan *plan, const Lowered *earlier)
{
    const Program *program = schedule->program;
    Context *context = program->context;
    Lowered lowered = {plan, .module = loop_module_new(context, schedule->target->pointer_bytes)};
    Lowering l = {.context = context,
                  .schedule = schedule,
                  .plan = plan,
                  .lowered = &lowered,
                  .target = schedule->target,
                  .plain_weights = table_new(context),
                  .packed_weights = table_new(context),
                  .tables = table_new(context),
                  .kernels = table_new(context),
                  .kernel_names = table_new(context)};
    if (earlier)
        weights_continue(&l, earlier);
    pack_tied_weights(&l);
    for (int i = 0; i < program->functions.count; i++)
        lower_entry(&l, program->functions.items[i], i);
    return lowered;
}

static LoopFunction *namesake(const LoopModule *module, const LoopFunction *old)
{
    const char *text = loop_function_text(module->context, old);
    size_t head_bytes = strcspn(text, "{");
    for (int i = 0; i < module->functions.count; i++) {
        LoopFunction *function = module->functions.items[i];
        if (!strcmp(function->name, old->name) &&
            !strncmp(loop_function_text(module->context, function), text, head_bytes))
            return function;
    }
    fail(module->context, "the loops need a function @%s%.*s", old->name, (int)head_bytes - 1,
         text);
}

void replace_loops(Lowered *lowered, LoopModule *module)
{
    if (module->index_dtype != lowered->module->index_dtype)
        fail(module->context, "the loops need an index of %s",
             dtype_name(lowered->module->index_dtype));
    for (int i = 0; i < lowered->entries.count; i++) {
        Entry *entry = &lowered->entries.items[i];
        entry->arena = namesake(module, entry->arena);
        entry->body = namesake(module, entry->body);
    }
    lowered->module = module;
}
