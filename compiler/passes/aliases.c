/* Numbers the nodes, and records for each storage when it is made, written and last read, and which
 * other storages it may be. Two storages may be one if they have a common origin. */
#include "passes/aliases.h"

#include "support/table.h"

#include <limits.h>

typedef struct Link {
    struct Store *other;
    Node *node;
} Link;

typedef struct Write {
    int time;
    const Node *node;
} Write;

typedef struct Store {
    int made, last_read;
    LIST(Write) writes;
    LIST(Link) origins, heirs;
    const struct Store *visitor[2]; /* the last search to pass, towards origins and heirs */
    const Node *found[2];           /* and its answer */
} Store;

typedef struct {
    Context *context;
    Table *stores; /* by value, and by named constant */
    LIST(Store *) written, read_in_loops;
    int time, loop_depth;
    HazardList hazards;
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
        store->made = a->time;
    }
    if (constant && constant->name) {
        store->made = 0;
        store->last_read = INT_MAX;
        table_set_pointer(a->stores, constant, store);
    }
    table_set_pointer(a->stores, value, store);
    return store;
}

static void note_read(Analysis *a, Value *value)
{
    Store *store = store_of(a, value);
    store->last_read = (int)max_int(store->last_read, a->time);
    if (a->loop_depth)
        PUSH(a->context, a->read_in_loops, store);
}

static void link_stores(Analysis *a, Store *heir, Store *origin, Node *node)
{
    PUSH(a->context, heir->origins, (Link){origin, node});
    PUSH(a->context, origin->heirs, (Link){heir, node});
}

static void link_values(Analysis *a, Value *heir, Value *origin, Node *node)
{
    link_stores(a, store_of(a, heir), store_of(a, origin), node);
}

static void scan_region(Analysis *a, const Region *region);

typedef LIST(Store *) StoreList;

static bool is_listed(const StoreList *list, const Store *store)
{
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == store)
            return true;
    return false;
}

/* A storage, and all that it may be, back to the start of the step. */
static void list_ancestors(Analysis *a, Store *store, int start, StoreList *ancestors)
{
    if (is_listed(ancestors, store))
        return;
    PUSH(a->context, *ancestors, store);
    for (int i = 0; store->made > start && i < store->origins.count; i++)
        list_ancestors(a, store->origins.items[i].other, start, ancestors);
}

static void scan_loop(Analysis *a, Node *node)
{
    const Region *body = node->regions[0];
    Value *const *parameters = body->parameters.items, *const *yields = body->yields.items + 1;
    int start = a->time, first_read = a->read_in_loops.count;
    for (int i = 0; i < node->result_count; i++)
        link_values(a, parameters[i], node->operands[i + 1], node);
    a->loop_depth++;
    scan_region(a, body);
    a->loop_depth--;
    for (int i = first_read; i < a->read_in_loops.count; i++) {
        Store *store = a->read_in_loops.items[i]; /* the next step reads it again */
        if (store->made < start)
            store->last_read = (int)max_int(store->last_read, a->time);
    }

    /* What a step makes anew is not what the next step makes, so it is no origin. */
    StoreList *ancestors = NEW_ARRAY(a->context, StoreList, node->result_count);
    for (int i = 0; i < node->result_count; i++) {
        Store *parameter = store_of(a, parameters[i]);
        list_ancestors(a, store_of(a, yields[i]), start, &ancestors[i]);
        for (int j = 0; j < ancestors[i].count; j++) {
            Store *ancestor = ancestors[i].items[j];
            if (ancestor->made <= start)
                link_stores(a, parameter, ancestor, node);
            for (int k = 0; ancestor->made > start && k < i; k++)
                if (is_listed(&ancestors[k], ancestor))
                    link_stores(a, parameter, store_of(a, parameters[k]), node);
        }
        link_values(a, node->results[i], parameters[i], node);
    }
}

static void scan_node(Analysis *a, Node *node)
{
    a->time++;
    if (node->op == OP_WRITE) {
        Store *store = store_of(a, node->operands[0]);
        if (!store->writes.count)
            PUSH(a->context, a->written, store);
        PUSH(a->context, store->writes, (Write){a->time, node});
    }
    int first = node->op == OP_WRITE || is_view(node);
    for (int i = first;
         i < (node->op == OP_FRESH || node->op == OP_PLACE ? 1 : node->operand_count); i++)
        note_read(a, node->operands[i]);

    if (node->op == OP_RESHAPE || node->op == OP_CONTIGUOUS || node->op == OP_CORNER ||
        node->op == OP_PLACE)
        link_values(a, node->results[0], node->operands[0], node);
    if (node->op == OP_LOOP)
        scan_loop(a, node);
    for (int r = 0; node->op == OP_IF && r < 2; r++)
        scan_region(a, node->regions[r]);
    for (int i = 0; i < node->result_count; i++) {
        store_of(a, node->results[i]);
        for (int r = 0; node->op == OP_IF && r < 2; r++)
            link_values(a, node->results[i], node->regions[r]->yields.items[i], node);
    }
}

static void scan_region(Analysis *a, const Region *region)
{
    FOR_EACH_NODE (node, region)
        scan_node(a, node);
    a->time++;
    for (int i = 0; i < region->yields.count; i++)
        note_read(a, region->yields.items[i]);
}

/* A write to `written` that falls within the life of `other`. */
static const Node *write_during(const Store *written, const Store *other)
{
    for (int i = 0; other != written && i < written->writes.count; i++)
        if (written->writes.items[i].time > other->made)
            return written->writes.items[i].time < other->last_read ? written->writes.items[i].node
                                                                    : NULL;
    return NULL;
}

enum { TOWARDS_ORIGINS, TOWARDS_HEIRS };

/* Climbs to each origin and descends from there, and lists the links on the way to any conflict. */
static const Node *search(Analysis *a, const Store *written, Store *at, int direction)
{
    if (at->visitor[direction] == written)
        return at->found[direction];
    at->visitor[direction] = written;
    at->found[direction] = NULL;
    bool is_climbing = direction == TOWARDS_ORIGINS;
    const Node *found =
        is_climbing ? search(a, written, at, TOWARDS_HEIRS) : write_during(written, at);
    const Link *links = is_climbing ? at->origins.items : at->heirs.items;
    for (int i = 0; i < (is_climbing ? at->origins.count : at->heirs.count); i++) {
        const Node *write = search(a, written, links[i].other, direction);
        if (write)
            PUSH(a->context, a->hazards, (Hazard){links[i].node, write});
        found = found ? found : write;
    }
    return at->found[direction] = found;
}

HazardList find_alias_hazards(Program *program, const Function *function)
{
    Analysis a = {.context = program->context, .stores = table_new(program->context)};
    for (int i = 0; i < function->inputs.count; i++)
        store_of(&a, function->body->parameters.items[i])->last_read = INT_MAX;
    scan_region(&a, function->body);
    for (int i = 0; i < a.written.count; i++)
        search(&a, a.written.items[i], a.written.items[i], TOWARDS_ORIGINS);
    return a.hazards;
}
