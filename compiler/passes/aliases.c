/* Numbers the nodes, and records for each storage when it is made, written and read, and which
 * other storages it may be. Two storages may be one if, on some way through the branches and loops
 * before them, they have a common origin. */
#include "passes/aliases.h"

#include "ir/map.h"
#include "support/table.h"

typedef struct {
    Aliases result;
    Context *context;
    Table *stores; /* by value, and by named constant */
    LIST(Store *) written, read_in_loops;
    int time, loop_depth;
} Analysis;

const char *control_flow_text(Context *context, const Node *node)
{
    const char *kind = node->op == OP_IF ? "branch" : "loop";
    const Location *at = node->location;
    return at && at->file ? format_string(context, "the %s at %s:%d", kind, at->file, at->line)
                          : format_string(context, "an earlier %s", kind);
}

static bool is_view(const Node *node)
{
    return node && (node->op == OP_VIEW || node->op == OP_REINTERPRET);
}

Value *view_root(Value *value)
{
    while (is_view(value->node))
        value = value->node->operands[0];
    return value;
}

static Store *store_of(Analysis *a, Value *value)
{
    Store *store = table_get_pointer(a->stores, value);
    if (store)
        return store;
    const Constant *constant =
        value_is(value, OP_CONSTANT) ? value->node->attributes.constant : NULL;
    if (is_view(value->node))
        store = store_of(a, view_root(value));
    else if (constant && constant->name)
        store = table_get_pointer(a->stores, constant);
    if (!store) {
        store = NEW(a->context, Store);
        *store = (Store){.value = value, .made = a->time};
    }
    if (constant && constant->name) {
        store->made = 0;
        store->outlives_call = true;
        table_set_pointer(a->stores, constant, store);
    }
    table_set_pointer(a->stores, value, store);
    return store;
}

static void note_read(Analysis *a, Store *store, const Region *region)
{
    PUSH(a->context, store->reads, (Access){a->time, region, NULL});
    if (a->loop_depth)
        PUSH(a->context, a->read_in_loops, store);
}

static bool is_part(const Value *value)
{
    for (; is_view(value->node); value = value->node->operands[0])
        if (!value_is(value, OP_VIEW) ||
            !map_is_identity(value->node->attributes.maps[0], &value->node->operands[0]->shape,
                             &value->shape))
            return true;
    return false;
}

static void link_stores(Analysis *a, Value *heir, Value *origin, Node *node)
{
    Store *from = store_of(a, heir), *to = store_of(a, origin);
    PUSH(a->context, from->origins, (Link){to, node, is_part(origin)});
    PUSH(a->context, to->heirs, (Link){from, node, is_part(origin)});
}

static void scan_region(Analysis *a, const Region *region);

static void scan_loop(Analysis *a, Node *node)
{
    const Region *body = node->regions[0];
    Value *const *parameters = body->parameters.items, *const *yields = body->yields.items + 1;
    int start = a->time, first_read = a->read_in_loops.count;
    for (int i = 0; i < node->result_count; i++)
        link_stores(a, parameters[i], node->operands[i + 1], node);
    a->loop_depth++;
    scan_region(a, body);
    a->loop_depth--;
    a->time++;
    for (int i = first_read; i < a->read_in_loops.count; i++) {
        Store *store = a->read_in_loops.items[i]; /* the next step reads it again */
        if (store->made < start && store->reads.items[store->reads.count - 1].time < a->time)
            PUSH(a->context, store->reads, (Access){a->time, node->parent, NULL});
    }
    for (int i = 0; i < node->result_count; i++) {
        link_stores(a, parameters[i], yields[i], node);
        link_stores(a, node->results[i], node->operands[i + 1], node);
        link_stores(a, node->results[i], yields[i], node);
    }
}

static void scan_node(Analysis *a, Node *node)
{
    a->time++;
    if (node->op == OP_WRITE) {
        Store *store = store_of(a, node->operands[0]);
        if (!store->writes.count)
            PUSH(a->context, a->written, store);
        PUSH(a->context, store->writes, (Access){a->time, node->parent, node});
    }
    int first = node->op == OP_WRITE || is_view(node);
    int end = node->op == OP_FRESH || node->op == OP_PLACE ? 1 : node->operand_count;
    for (int i = first; i < end; i++)
        note_read(a, store_of(a, node->operands[i]), node->parent);

    if (node->op == OP_RESHAPE || node->op == OP_CONTIGUOUS || node->op == OP_CORNER ||
        node->op == OP_PLACE)
        link_stores(a, node->results[0], node->operands[0], node);
    if (node->op == OP_LOOP)
        scan_loop(a, node);
    for (int r = 0; node->op == OP_IF && r < 2; r++)
        scan_region(a, node->regions[r]);
    for (int i = 0; i < node->result_count; i++) {
        store_of(a, node->results[i]);
        for (int r = 0; node->op == OP_IF && r < 2; r++)
            link_stores(a, node->results[i], node->regions[r]->yields.items[i], node);
    }
}

static void scan_region(Analysis *a, const Region *region)
{
    FOR_EACH_NODE (node, region)
        scan_node(a, node);
    a->time++;
    for (int i = 0; i < region->yields.count; i++)
        note_read(a, store_of(a, region->yields.items[i]), region);
}

int stores_step_back(Store **x, Store **y, Link pairs[2][2])
{
    if ((*y)->made > (*x)->made) {
        Store *later = *y;
        *y = *x;
        *x = later;
    }
    bool are_twins = (*x)->made == (*y)->made && (*x)->origins.count == (*y)->origins.count;
    for (int i = 0; i < (*x)->origins.count; i++) {
        pairs[i][0] = (*x)->origins.items[i];
        pairs[i][1] = are_twins ? (*y)->origins.items[i] : (Link){.other = *y};
    }
    return (*x)->origins.count;
}

typedef struct {
    Store *stores[2];
} Pair;

bool stores_may_meet(Aliases *aliases, Store *x, Store *y)
{
    LIST(Pair) queue = {0};
    PUSH(aliases->context, queue, (Pair){{x, y}});
    bool may_meet = false;
    int done = 0;
    for (; done < queue.count && !may_meet; done++) {
        Pair *pair = &queue.items[done];
        Link earlier[2][2];
        int count = stores_step_back(&pair->stores[0], &pair->stores[1], earlier);
        may_meet = pair->stores[0] == pair->stores[1];
        if (table_get(aliases->apart, pair, sizeof *pair)) {
            *pair = (Pair){0};
            continue;
        }
        table_set(aliases->apart, pair, sizeof *pair, aliases);
        for (int i = 0; i < count; i++)
            PUSH(aliases->context, queue, (Pair){{earlier[i][0].other, earlier[i][1].other}});
    }
    for (int i = 0; may_meet && i < done; i++)
        table_set(aliases->apart, &queue.items[i], sizeof(Pair), NULL);
    return may_meet;
}

/* Whether they lie on the two sides of one branch. */
static bool exclude_each_other(const Region *x, const Region *y)
{
    for (; x->owner; x = x->owner->parent)
        for (const Region *region = y; region->owner; region = region->owner->parent)
            if (region->owner == x->owner)
                return region != x;
    return false;
}

static bool is_needed_after(const Store *store, Access write)
{
    if (store->made >= write.time)
        return false;
    for (int i = store->reads.count - 1; i >= 0 && store->reads.items[i].time > write.time; i--)
        if (!exclude_each_other(store->reads.items[i].region, write.region))
            return true;
    return store->outlives_call;
}

static bool add_hazards(Aliases *aliases, Store *written, Store *other)
{
    bool found = false;
    for (int i = 0; other != written && i < written->writes.count; i++) {
        if (!is_needed_after(other, written->writes.items[i]))
            continue;
        if (!found && !stores_may_meet(aliases, written, other))
            return false;
        PUSH(aliases->context, aliases->hazards,
             (Hazard){written->writes.items[i].node, written, other});
        found = true;
    }
    return found;
}

enum { TOWARDS_ORIGINS, TOWARDS_HEIRS };

/* Climbs to each origin and descends from there, and notes the links on the way to any hazard. */
static bool search(Aliases *aliases, Store *written, Store *at, int direction)
{
    if (at->visitor[direction] == written)
        return at->found[direction];
    at->visitor[direction] = written;
    at->found[direction] = false;
    bool is_climbing = direction == TOWARDS_ORIGINS;
    bool found = is_climbing ? search(aliases, written, at, TOWARDS_HEIRS)
                             : add_hazards(aliases, written, at);
    const Link *links = is_climbing ? at->origins.items : at->heirs.items;
    for (int i = 0; i < (is_climbing ? at->origins.count : at->heirs.count); i++) {
        if (search(aliases, written, links[i].other, direction)) {
            table_set_pointer(aliases->deciders, links[i].node, links[i].node);
            found = true;
        }
    }
    return at->found[direction] = found;
}

Aliases find_aliases(Program *program, const Function *function)
{
    Context *context = program->context;
    Analysis a = {.result = {context, {0}, table_new(context), table_new(context)},
                  .context = context,
                  .stores = table_new(context)};
    for (int i = 0; i < function->inputs.count; i++)
        store_of(&a, function->body->parameters.items[i])->outlives_call = true;
    scan_region(&a, function->body);
    for (int i = 0; i < a.written.count; i++)
        search(&a.result, a.written.items[i], a.written.items[i], TOWARDS_ORIGINS);
    return a.result;
}
