/* Removes dead nodes in one backward walk. A node lives if it has an effect, or if a live node uses
 * one of its results or symbols. An `if` also loses the results that nothing uses, and a loop the
 * values that it carries for nothing. */
#include "passes/passes.h"

#include "operators/operator.h"
#include "support/table.h"

typedef struct {
    bool *is_live; /* by value id */
    Table *live_symbols;
    bool only_marks; /* while it is not yet known what a loop around here needs */
} Liveness;

static bool range_covers(Range outer, Range inner)
{
    return outer.low <= inner.low && inner.high <= outer.high;
}

/* A symbol's definition checks its range, which may be all that is left of an assertion. */
static bool checks_range(const Node *node, int index)
{
    Range range = node->symbols[index]->symbol->range;
    switch (node->op) {
    case OP_READ:
        return !range_covers(range, RANGE_ANY);
    case OP_COMPACT:
        return !range_covers(range, (Range){0, size_range(node->operands[0]->shape.dims[0]).high});
    case OP_IF:
        return !range_covers(range, size_range(node->regions[0]->sizes.items[index])) ||
               !range_covers(range, size_range(node->regions[1]->sizes.items[index]));
    default:
        return false;
    }
}

static bool region_has_effect(const Region *region);

static bool arguments_have_effect(int count, const Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        const Argument *argument = &arguments[i];
        if (argument->kind == ARGUMENT_REGION && region_has_effect(argument->region))
            return true;
        if (argument->kind == ARGUMENT_LIST &&
            arguments_have_effect(argument->count, argument->items))
            return true;
    }
    return false;
}

static bool node_has_effect(const Node *node)
{
    if (node->op == OP_CALL)
        return call_has_effect(node) ||
               arguments_have_effect(node->attributes.argument_count, node->attributes.arguments);
    for (int i = 0; i < node->symbol_count; i++)
        if (checks_range(node, i))
            return true;
    for (int i = 0; i < node->region_count; i++)
        if (region_has_effect(node->regions[i]))
            return true;
    return op_info(node->op)->has_effect || (node->op == OP_EXTERNAL && !node->result_count);
}

static bool region_has_effect(const Region *region)
{
    FOR_EACH_NODE (node, region)
        if (node_has_effect(node))
            return true;
    return false;
}

static bool node_is_live(const Liveness *live, const Node *node)
{
    for (int i = 0; i < node->result_count; i++)
        if (live->is_live[node->results[i]->id])
            return true;
    for (int i = 0; i < node->symbol_count; i++)
        if (table_get_pointer(live->live_symbols, node->symbols[i]))
            return true;
    return node_has_effect(node);
}

static void mark_leaf(Size leaf, void *data)
{
    Liveness *live = data;
    if (leaf->kind == SIZE_SYMBOL)
        table_set_pointer(live->live_symbols, leaf, leaf);
}

static void mark_size(Size size, void *data)
{
    size_visit_leaves(size, mark_leaf, data);
}

static void drop_dead_results(const Liveness *live, Node *node)
{
    int kept = 0;
    for (int i = 0; i < node->result_count; i++) {
        if (!live->is_live[node->results[i]->id])
            continue;
        for (int r = 0; r < 2; r++)
            node->regions[r]->yields.items[kept] = node->regions[r]->yields.items[i];
        node->results[kept++] = node->results[i];
    }
    node->result_count = node->regions[0]->yields.count = node->regions[1]->yields.count = kept;
}

static void prune_region(Liveness *live, Region *region);

static void mark_arguments(Liveness *live, int count, const Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        const Argument *argument = &arguments[i];
        if (argument->value)
            live->is_live[argument->value->id] = true;
        if (argument->size)
            mark_size(argument->size, live);
        if (argument->kind == ARGUMENT_LIST)
            mark_arguments(live, argument->count, argument->items);
        if (argument->kind == ARGUMENT_REGION)
            prune_region(live, argument->region);
    }
}

static void mark_call(Liveness *live, const Node *call)
{
    Form form;
    const Attributes *a = &call->attributes;
    const Operator *row = a->argument_count == 1 && a->arguments->kind == ARGUMENT_REGION
                              ? operator_find(a->name, &form)
                              : NULL;
    if (!row || !row->tries) {
        mark_arguments(live, a->argument_count, a->arguments);
        return;
    }
    FOR_EACH_NODE_BACKWARDS (node, a->arguments->region)
        mark_call(live, node);
    for (int i = 0; i < a->arguments->region->yields.count; i++)
        live->is_live[a->arguments->region->yields.items[i]->id] = true;
}

/* A carried value is needed if its result is, or if a step reads it for something that is. */
static void mark_carried(Liveness *live, const Node *loop)
{
    Region *body = loop->regions[0];
    bool only_marks = live->only_marks;
    live->only_marks = true;
    for (bool has_grown = true; has_grown;) {
        prune_region(live, body);
        has_grown = false;
        for (int i = 0; i < loop->result_count; i++) {
            bool *is_needed = &live->is_live[loop->results[i]->id];
            has_grown |= !*is_needed && live->is_live[body->parameters.items[i]->id];
            *is_needed |= live->is_live[body->parameters.items[i]->id];
        }
    }
    live->only_marks = only_marks;
}

static void drop_dead_carried(const Liveness *live, Node *loop)
{
    Region *body = loop->regions[0];
    int kept = 0;
    for (int i = 0; i < loop->result_count; i++) {
        if (!live->is_live[loop->results[i]->id])
            continue;
        loop->operands[kept + 1] = loop->operands[i + 1];
        body->yields.items[kept + 1] = body->yields.items[i + 1];
        body->parameters.items[kept] = body->parameters.items[i];
        loop->results[kept++] = loop->results[i];
    }
    loop->result_count = body->parameters.count = kept;
    loop->operand_count = body->yields.count = kept + 1;
}

/* Whether an operand of a loop, or a yield of any node's region, is needed. */
static bool leads_to_live_result(const Liveness *live, const Node *owner, int index)
{
    index -= owner && owner->op == OP_LOOP;
    return !owner || index < 0 || live->is_live[owner->results[index]->id];
}

static void prune_region(Liveness *live, Region *region)
{
    for (int i = 0; i < region->yields.count; i++)
        if (leads_to_live_result(live, region->owner, i))
            live->is_live[region->yields.items[i]->id] = true;
    FOR_EACH_NODE_BACKWARDS (node, region) {
        if (!node_is_live(live, node)) {
            if (!live->only_marks)
                node_remove(node);
            continue;
        }
        if (node->op == OP_LOOP)
            mark_carried(live, node);
        if (node->region_count && !live->only_marks)
            (node->op == OP_IF ? drop_dead_results : drop_dead_carried)(live, node);
        node_visit_sizes(node, mark_size, live);
        for (int i = 0; i < node->operand_count; i++)
            if (node->op != OP_LOOP || leads_to_live_result(live, node, i))
                live->is_live[node->operands[i]->id] = true;
        for (int i = 0; i < node->region_count && !(node->op == OP_LOOP && live->only_marks); i++)
            prune_region(live, node->regions[i]);
        mark_call(live, node);
    }
}

void prune(Program *program)
{
    Liveness live = {NEW_ARRAY(program->context, bool, program->value_count),
                     table_new(program->context), false};
    for (int i = 0; i < program->functions.count; i++)
        prune_region(&live, program->functions.items[i]->body);
}
