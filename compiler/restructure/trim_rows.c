/* Computes one row of a tensor where nothing reads another, as when a decoder takes the last
 * token's logits or a classifier the first token's features.
 *
 * From the last node to the first, each value learns the one index along each axis at which all
 * its users read it, if there is one. Such a value is then computed at that index alone. */
#include "restructure/trim.h"

#include "ir/builder.h"

typedef struct {
    bool is_read;
    Size at[MAX_RANK]; /* NULL where more than one index is read */
} Demand;

typedef struct {
    Demand *demands; /* by value id */
    bool saves_product;
} Trimming;

static void note_late_symbol(Size leaf, void *found)
{
    *(bool *)found |= leaf->kind == SIZE_INDEX || leaf->symbol->node;
}

/* The row is computed before the checks that guard its reader, so it must exist in every run. */
static bool is_sure_index(Size index, Size extent)
{
    if (index->has_index || size_is(extent, 1))
        return false;
    bool is_late = false;
    size_visit_leaves(index, note_late_symbol, &is_late);
    return !is_late && size_truth(size_within(index, extent)) == PROVED;
}

/* A NULL `map` reads all of it. */
static void demand(Trimming *t, const Value *x, const Map *map)
{
    Demand *d = &t->demands[x->id];
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size at =
            map && is_sure_index(map->index[axis], x->shape.dims[axis]) ? map->index[axis] : NULL;
        d->at[axis] = !d->is_read || d->at[axis] == at ? at : NULL;
    }
    d->is_read = true;
}

static bool is_trimmed(const Trimming *t, const Node *node)
{
    bool can_be = node->op == OP_ELEMENTWISE || node->op == OP_REDUCE || node->op == OP_CONTRACT;
    for (int axis = 0; can_be && axis < node->results[0]->shape.rank; axis++)
        if (t->demands[node->results[0]->id].at[axis])
            return true;
    return false;
}

/* The map by which a node that passes demands on reads an operand, at the points that are wanted.
 */
static Map wanted_part(const Trimming *t, const Node *node, int operand)
{
    const Value *result = node->results[0];
    const Attributes *a = &node->attributes;
    Size slots[2 * MAX_RANK];
    int rank = result->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        Size at = t->demands[result->id].at[axis];
        const Value *domain = node->op == OP_REDUCE ? node->operands[0] : result;
        slots[axis] = at ? at : size_index(axis, domain->shape.dims[axis]);
    }
    for (int i = 0; i < a->size_count; i++)
        slots[rank + i] = size_index(rank + i, a->sizes[i]);
    Map map = a->maps[0] ? *a->maps[operand] : map_identity(&node->operands[operand]->shape);
    return map_at(&map, slots);
}

static void find_demands(Trimming *t, const Region *region)
{
    for (int i = 0; i < region->yields.count; i++)
        demand(t, region->yields.items[i], NULL);
    FOR_EACH_NODE_BACKWARDS (node, region) {
        for (int i = 0; i < node->region_count; i++)
            find_demands(t, node->regions[i]);
        bool passes_on = is_trimmed(t, node) || node->op == OP_CONTRACT ||
                         (node->op == OP_MAP && node->operand_count == 1);
        for (int i = 0; i < node->operand_count; i++) {
            Map part = passes_on ? wanted_part(t, node, i) : (Map){0};
            demand(t, node->operands[i], passes_on ? &part : NULL);
        }
        t->saves_product |= node->op == OP_CONTRACT && is_trimmed(t, node);
    }
}

static Shape narrowed(Builder *b, Shape shape, const Demand *d)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (d->at[axis])
            shape.dims[axis] = ir_size(b, 1);
    return shape;
}

/* Gives the row repeated to the whole shape, which simplifying takes away again. */
static Value *compute_row(Builder *b, Node *node, void *data)
{
    const Trimming *t = data;
    if (!is_trimmed(t, node))
        return NULL;
    const Value *result = node->results[0];
    const Attributes *a = &node->attributes;
    const Demand *d = &t->demands[result->id];
    Shape shape = narrowed(b, result->shape, d);
    Value *operands[3] = {0}, *row;
    Map parts[3];
    for (int i = 0; i < node->operand_count; i++) {
        Value *x = node->operands[i];
        parts[i] = wanted_part(t, node, i);
        operands[i] =
            node->op == OP_CONTRACT ? x : ir_map(b, x, narrowed(b, x->shape, d), &parts[i]);
    }
    if (node->op == OP_CONTRACT)
        row = ir_contract(b, result->dtype, shape, shape_of(a->size_count, a->sizes), operands[0],
                          &parts[0], operands[1], &parts[1]);
    else if (node->op == OP_REDUCE)
        row = ir_reduce(b, a->element, operands[0], a->axes);
    else
        row = ir_elementwise(b, a->element, result->dtype, operands);
    Map repeat = map_identity(&shape);
    return ir_map(b, row, result->shape, &repeat);
}

bool trim_rows(Program *program)
{
    Trimming t = {.demands = NEW_ARRAY(program->context, Demand, program->value_count)};
    bool has_changed = false;
    for (int i = 0; i < program->functions.count; i++) {
        Region *body = program->functions.items[i]->body;
        t.saves_product = false;
        find_demands(&t, body);
        if (t.saves_product)
            region_rewrite(program, body, compute_row, &t);
        has_changed |= t.saves_product;
    }
    return has_changed;
}
