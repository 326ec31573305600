#include "memory/lifetimes.h"

#include "ir/value_facts.h"
#include "support/table.h"

typedef LIST(int) Times;

typedef struct {
    Context *context;
    Lifetimes result;
    int *visited_at;
    LIST(ValueList) loops; /* for each loop around this point, what it reads */
} Walk;

bool node_runs(const Node *node)
{
    if (op_is_formula(node->op) || node->op == OP_FFT)
        return node->results[0]->placement.storage == STORAGE_BUFFER;
    return node->op != OP_CONSTANT;
}

static void note_read(Walk *w, Value *value)
{
    int now = w->result.end;
    if (w->visited_at[value->id] == now)
        return;
    w->visited_at[value->id] = now;
    if (value->placement.storage != STORAGE_BUFFER) {
        for (int i = 0; i < value->node->operand_count; i++)
            note_read(w, value->node->operands[i]);
        return;
    }
    w->result.of_value[value->id].last_read = now;
    Times *times = table_get_pointer(w->result.reads, value);
    if (!times)
        table_set_pointer(w->result.reads, value, times = NEW(w->context, Times));
    PUSH(w->context, *times, now);
    if (w->loops.count)
        PUSH(w->context, w->loops.items[w->loops.count - 1], value);
}

static void define(Walk *w, Value *const *values, int count)
{
    for (int i = 0; i < count; i++)
        w->result.of_value[values[i]->id] = (Lifetime){w->result.end, w->result.end};
}

static void walk_region(Walk *w, const Region *region);

static void walk_node(Walk *w, const Node *node)
{
    Lifetime *span = NEW(w->context, Lifetime);
    span->defined = ++w->result.end;
    table_set_pointer(w->result.nodes, node, span);
    /* A commit names its target only to say where it goes. */
    for (int i = node->op == OP_COMMIT; i < node->operand_count; i++)
        note_read(w, node->operands[i]);

    if (node->op == OP_LOOP)
        PUSH(w->context, w->loops, (ValueList){0});
    for (int i = 0; i < node->region_count; i++)
        walk_region(w, node->regions[i]);
    if (node->op == OP_LOOP) {
        ValueList read = w->loops.items[--w->loops.count];
        w->result.end++;
        for (int i = 0; i < read.count; i++)
            if (w->result.of_value[read.items[i]->id].defined < span->defined)
                note_read(w, read.items[i]);
    }
    span->last_read = w->result.end;
    define(w, node->results, node->result_count);
}

static void walk_region(Walk *w, const Region *region)
{
    define(w, region->parameters.items, region->parameters.count);
    FOR_EACH_NODE (node, region)
        if (node_runs(node))
            walk_node(w, node);
    Lifetime *span = NEW(w->context, Lifetime);
    span->last_read = ++w->result.end;
    table_set_pointer(w->result.nodes, region, span);
    for (int i = 0; i < region->yields.count; i++)
        note_read(w, region->yields.items[i]);
}

Lifetimes lifetimes_of(Program *program, const Function *function)
{
    Context *context = program->context;
    Walk w = {.context = context,
              .result = {NEW_ARRAY(context, Lifetime, program->value_count), table_new(context),
                         program->value_count, 0, table_new(context)},
              .visited_at = NEW_ARRAY(context, int, program->value_count)};
    walk_region(&w, function->body);
    return w.result;
}

Lifetime lifetime_of_node(const Lifetimes *lifetimes, const Node *node)
{
    return *(const Lifetime *)table_get_pointer(lifetimes->nodes, node);
}

int end_of_region(const Lifetimes *lifetimes, const Region *region)
{
    return ((const Lifetime *)table_get_pointer(lifetimes->nodes, region))->last_read;
}

bool is_read_between(const Lifetimes *lifetimes, const Value *value, int after, int until)
{
    const Times *times = table_get_pointer(lifetimes->reads, value);
    for (int i = times ? times->count - 1 : -1; i >= 0 && times->items[i] > after; i--)
        if (times->items[i] <= until)
            return true;
    return false;
}
