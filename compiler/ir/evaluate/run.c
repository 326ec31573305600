/* Runs a function: binds its inputs, follows its control flow, checks what compiled code checks,
 * and frees each value after its last use. */
#include "ir/evaluate.h"

#include "ir/evaluate/memory.h"

#include <inttypes.h>
#include <string.h>

struct Evaluator {
    Memory *memory;
    Table *state; /* the current data of each state constant */
    void (*observe)(const Value *value, const Array *array, void *data);
    void *observer_data;
};

/* Visits what `node` uses, in its regions too, on behalf of `user`. */
static void visit_uses(Memory *m, const Node *node, const Node *user,
                       void (*visit)(Memory *m, const Value *value, const Node *user))
{
    for (int i = 0; i < node->operand_count; i++)
        visit(m, node->operands[i], user);
    for (int r = 0; r < node->region_count; r++) {
        const Region *region = node->regions[r];
        FOR_EACH_NODE (inner, region)
            visit_uses(m, inner, user, visit);
        for (int i = 0; i < region->yields.count; i++)
            visit(m, region->yields.items[i], user);
    }
}

static void note_use(Memory *m, const Value *value, const Node *user)
{
    Slot *slot = memory_slot(m, value);
    if (slot->region == user->parent)
        slot->last_use = user->op == OP_COMMIT ? NULL : user;
}

static void free_if_last(Memory *m, const Value *value, const Node *user)
{
    if (memory_slot(m, value)->last_use == user)
        memory_free(m, value);
}

static void find_last_uses(Memory *m, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        visit_uses(m, node, node, note_use);
        for (int r = 0; r < node->region_count; r++)
            find_last_uses(m, node->regions[r]);
        for (int i = 0; i < node->result_count; i++)
            memory_slot(m, node->results[i])->region = region;
    }
    for (int i = 0; i < region->yields.count; i++) {
        Slot *slot = memory_slot(m, region->yields.items[i]);
        if (slot->region == region)
            slot->last_use = NULL;
    }
}

Evaluator *evaluator_new(Program *program)
{
    ASSERT(program->stage >= STAGE_PURE);
    Evaluator *e = NEW(program->context, Evaluator);
    e->memory = memory_new(program->context);
    e->state = table_new(program->context);
    for (int i = 0; i < program->functions.count; i++)
        find_last_uses(e->memory, program->functions.items[i]->body);
    return e;
}

uint64_t *evaluator_seed(Evaluator *evaluator)
{
    return &evaluator->memory->seed;
}

void evaluator_observe(Evaluator *evaluator,
                       void (*observe)(const Value *value, const Array *array, void *data),
                       void *data)
{
    evaluator->observe = observe;
    evaluator->observer_data = data;
}

static void show(Evaluator *e, int count, Value *const *values)
{
    for (int i = 0; e->observe && i < count; i++) {
        Array array = memory_array(e->memory, values[i]);
        e->observe(values[i], &array, e->observer_data);
    }
}

static void define_symbol(Memory *m, Size size, int64_t value)
{
    const Symbol *symbol = size->symbol;
    Range range = symbol->range;
    if (symbol->is_capped)
        range = (Range){max_int(range.low, -symbol->cap), min_int(range.high, symbol->cap)};
    if (value < range.low || value > range.high)
        fail(m->context, "the size %s is %" PRId64 ", but must be at %s %" PRId64, symbol->label,
             value, value < range.low ? "least" : "most",
             value < range.low ? range.low : range.high);
    memory_bind(m, size, value);
}

static void copy_data(void *to, const Array *from)
{
    if (array_count(from))
        memmove(to, from->data, array_bytes(from));
}

static void assign(Memory *m, const Value *to, const Value *from)
{
    Array source = memory_array(m, from);
    copy_data(memory_allocate(m, to).data, &source);
}

static bool is_true(Memory *m, const Value *flag)
{
    return *(const uint8_t *)memory_slot(m, flag)->data;
}

static void run_region(Evaluator *e, const Region *region);

static void free_region(Memory *m, const Region *region)
{
    for (int i = 0; i < region->parameters.count; i++)
        memory_free(m, region->parameters.items[i]);
    FOR_EACH_NODE (node, region)
        for (int i = 0; i < node->result_count; i++)
            memory_free(m, node->results[i]);
}

static void run_if(Evaluator *e, const Node *node)
{
    Memory *m = e->memory;
    const Region *branch = node->regions[!memory_size(m, node->attributes.size)];
    run_region(e, branch);
    m->context->location = node->location;
    for (int i = 0; i < node->symbol_count; i++)
        define_symbol(m, node->symbols[i], memory_size(m, branch->sizes.items[i]));
    for (int i = 0; i < node->result_count; i++)
        assign(m, node->results[i], branch->yields.items[i]);
    free_region(m, branch);
}

/* The results hold the carried values between steps. */
static void run_loop(Evaluator *e, const Node *node)
{
    Memory *m = e->memory;
    const Region *body = node->regions[0];
    int64_t limit = node->attributes.size ? memory_size(m, node->attributes.size) : INT64_MAX;
    bool go = is_true(m, node->operands[0]);
    for (int i = 0; i < node->result_count; i++)
        assign(m, node->results[i], node->operands[i + 1]);
    for (int64_t step = 0; go && step < limit; step++) {
        define_symbol(m, node->symbols[0], step);
        for (int i = 0; i < node->result_count; i++)
            assign(m, body->parameters.items[i], node->results[i]);
        run_region(e, body);
        go = is_true(m, body->yields.items[0]);
        for (int i = 0; i < node->result_count; i++)
            assign(m, node->results[i], body->yields.items[i + 1]);
        free_region(m, body);
    }
}

static void run_compact(Memory *m, const Node *node)
{
    Array mask = memory_array(m, node->operands[0]);
    const uint8_t *flags = mask.data;
    int64_t count = 0;
    for (int64_t i = 0; i < mask.dims[0]; i++)
        count += flags[i] != 0;
    define_symbol(m, node->symbols[0], count);
    int64_t *positions = memory_allocate(m, node->results[0]).data;
    for (int64_t i = 0; i < mask.dims[0]; i++)
        if (flags[i])
            *positions++ = i;
}

static void *state_data(Evaluator *e, const Constant *constant)
{
    if (!table_get_pointer(e->state, constant))
        table_set_pointer(
            e->state, constant,
            duplicate(e->memory->context, constant->array.data, array_bytes(&constant->array), 1));
    return table_get_pointer(e->state, constant);
}

static void run_node(Evaluator *e, const Node *node)
{
    Memory *m = e->memory;
    const Attributes *a = &node->attributes;
    switch (node->op) {
    case OP_IF:
        run_if(e, node);
        break;
    case OP_LOOP:
        run_loop(e, node);
        break;
    case OP_COMPACT:
        run_compact(m, node);
        break;
    case OP_READ:
        define_symbol(m, node->symbols[0], *(int64_t *)memory_slot(m, node->operands[0])->data);
        break;
    case OP_CHECK:
        if (!memory_size(m, a->size))
            fail(m->context, "%s", a->name);
        break;
    case OP_EXTERNAL:
        fail(m->context, "the reference evaluator cannot call the C function %s", a->name);
    case OP_COMMIT:
        break;
    default:
        if (node->op == OP_CONSTANT && a->constant->is_state)
            memory_slot(m, node->results[0])->data = state_data(e, a->constant);
        else
            evaluate_primitive(m, node);
    }
}

static void run_region(Evaluator *e, const Region *region)
{
    show(e, region->parameters.count, region->parameters.items);
    FOR_EACH_NODE (node, region) {
        e->memory->context->location = node->location;
        run_node(e, node);
        show(e, node->result_count, node->results);
        visit_uses(e->memory, node, node, free_if_last);
    }
}

/* Finds a symbol from an input's size that is a multiple of it plus a constant. */
static void solve_symbol(Memory *m, const Function *function, const Array *inputs, Size symbol)
{
    for (int i = 0; i < function->inputs.count; i++) {
        const Shape *shape = &function->body->parameters.items[i]->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            Size dim = shape->dims[axis];
            bool is_linear = dim->kind == SIZE_SUM && dim->count == 1 && dim->operands[0] == symbol;
            if (dim == symbol || is_linear) {
                int64_t found = inputs[i].dims[axis];
                define_symbol(m, symbol,
                              is_linear ? (found - dim->value) / dim->coefficients[0] : found);
                return;
            }
        }
    }
    fail(m->context, "no input decides the size %s", symbol->symbol->name);
}

static NORETURN void fail_input(Memory *m, const Function *function, int index, const Array *given)
{
    const Value *wanted = function->body->parameters.items[index];
    Shape shape = shape_from_ints(m->context, given->rank, given->dims);
    fail(m->context, "input %s must be %s%s, but is %s%s", function->inputs.items[index].name,
         dtype_user_name(wanted->dtype), shape_text(m->context, &wanted->shape),
         dtype_user_name(given->dtype), shape_text(m->context, &shape));
}

static void bind_inputs(Memory *m, const Function *function, const Array *inputs)
{
    Value *const *parameters = function->body->parameters.items;
    for (int i = 0; i < function->inputs.count; i++)
        if (inputs[i].dtype != parameters[i]->dtype || inputs[i].rank != parameters[i]->shape.rank)
            fail_input(m, function, i, &inputs[i]);
    for (int i = 0; i < function->symbols.count; i++)
        solve_symbol(m, function, inputs, function->symbols.items[i]);
    for (int i = 0; i < function->inputs.count; i++) {
        for (int axis = 0; axis < inputs[i].rank; axis++)
            if (memory_size(m, parameters[i]->shape.dims[axis]) != inputs[i].dims[axis])
                fail_input(m, function, i, &inputs[i]);
        memory_slot(m, parameters[i])->data = inputs[i].data;
    }
}

/* Every new value is copied aside first, because one may be another's target. */
static void commit(Memory *m, const Region *body)
{
    int count = 0;
    for (const Node *node = body->last; node && node->op == OP_COMMIT; node = node->previous)
        count++;
    Array *values = memory_scratch(m, count, sizeof *values);
    const Node *node = body->last;
    for (int i = 0; node && i < count; i++, node = node->previous) {
        Array value = values[i] = memory_array(m, node->operands[1]);
        values[i].data = memory_scratch(m, (int64_t)array_bytes(&value), 1);
        copy_data(values[i].data, &value);
    }
    node = body->last;
    for (int i = 0; node && i < count; i++, node = node->previous)
        copy_data(memory_slot(m, node->operands[0])->data, &values[i]);
}

void evaluator_run(Evaluator *evaluator, const Function *function, Array *inputs, Array *outputs)
{
    Memory *m = evaluator->memory;
    const Location *outer = m->context->location;
    memory_release(m); /* what a failed run left */
    bind_inputs(m, function, inputs);
    run_region(evaluator, function->body);
    m->context->location = outer;
    for (int i = 0; i < function->outputs.count; i++) {
        outputs[i] = memory_array(m, function->body->yields.items[i]);
        outputs[i].data = duplicate(m->context, outputs[i].data, array_bytes(&outputs[i]), 1);
    }
    commit(m, function->body);
    memory_release(m);
}
