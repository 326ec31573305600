/* Evaluates one value from the constants that it depends on. All the work is done in a context of
 * its own, so that nothing but the answer stays in memory. */
#include "ir/evaluate.h"

#include "ir/evaluate/memory.h"

static void find_symbol(Size leaf, void *found)
{
    *(bool *)found |= leaf->kind == SIZE_SYMBOL;
}

static void find_symbols(Size size, void *found)
{
    size_visit_leaves(size, find_symbol, found);
}

bool node_is_foldable(const Node *node)
{
    static const bool is_plain[OP_COUNT] = {
        [OP_FILL] = true,     [OP_UNDEFINED] = true, [OP_IOTA] = true,    [OP_ELEMENTWISE] = true,
        [OP_MAP] = true,      [OP_GATHER] = true,    [OP_SCATTER] = true, [OP_REDUCE] = true,
        [OP_CONTRACT] = true, [OP_SCAN] = true,      [OP_SORT] = true,    [OP_FFT] = true,
        [OP_FACTOR] = true,
    };
    if (node->op == OP_CONSTANT)
        return !node->attributes.constant->is_state;
    bool has_symbol = false;
    if (is_plain[node->op])
        node_visit_sizes(node, find_symbols, &has_symbol);
    return is_plain[node->op] && !has_symbol;
}

typedef struct {
    Memory *memory;
    const Value *value;
} Task;

typedef struct {
    const Value *value;
    int next_operand;
} Frame;

/* A depth-first walk with a stack of its own, since a chain may be very long. */
static void run_task(void *data)
{
    const Task *task = data;
    Memory *m = task->memory;
    Table *seen = table_new(m->context);
    LIST(const Node *) order = {0};
    LIST(Frame) stack = {0};
    PUSH(m->context, stack, (Frame){task->value, 0});
    while (stack.count) {
        Frame *frame = &stack.items[stack.count - 1];
        const Node *node = frame->value->node;
        if (!node || (!frame->next_operand && !node_is_foldable(node)))
            fail_verbatim(m->context, "not a constant");
        if (frame->next_operand == node->operand_count) {
            for (int i = 0; i < node->operand_count; i++)
                memory_slot(m, node->operands[i])->last_use = node;
            PUSH(m->context, order, node);
            stack.count--;
            continue;
        }
        const Value *operand = node->operands[frame->next_operand++];
        if (!table_get_pointer(seen, operand))
            PUSH(m->context, stack, (Frame){operand, 0});
        table_set_pointer(seen, operand, operand);
    }

    for (int k = 0; k < order.count; k++) {
        const Node *node = order.items[k];
        evaluate_primitive(m, node);
        for (int i = 0; i < node->operand_count; i++)
            if (memory_slot(m, node->operands[i])->last_use == node)
                memory_free(m, node->operands[i]);
    }
}

bool evaluate_briefly(const Value *value, void (*use)(const Array *array, void *data), void *data)
{
    Context *context = context_create();
    Task task = {memory_new(context), value};
    bool is_known = context_try(context, run_task, &task) == STATUS_OK;
    if (is_known) {
        Array array = memory_array(task.memory, value);
        use(&array, data);
    }
    context_destroy(context);
    return is_known;
}

typedef struct {
    Context *context;
    Array *kept;
} Keeper;

static void keep(const Array *array, void *data)
{
    Keeper *keeper = data;
    keeper->kept = duplicate(keeper->context, array, 1, sizeof *array);
    keeper->kept->data = duplicate(keeper->context, array->data, array_bytes(array), 1);
}

const Array *evaluate_constant(Program *program, const Value *value)
{
    if (value_array(value))
        return value_array(value);
    Keeper keeper = {program->context, NULL};
    evaluate_briefly(value, keep, &keeper);
    return keeper.kept;
}
