/* Rules that compose index maps, and that see through gathers and scatters. */
#include "passes/simplify/rules.h"

enum {
    MAX_MAP_PARTS = 2000, /* past which composing costs more than a copy */
    MAX_CHAIN = 64,       /* of scatters that are compared in pairs */
};

static void spend_parts(Size size, int *budget)
{
    --*budget;
    for (int i = 0; i < size->count && *budget > 0 && size->kind != SIZE_INDEX; i++)
        spend_parts(size->operands[i], budget);
}

static bool compose(const Map *inner, const Map *outer, Map *result)
{
    *result = map_compose(inner, outer);
    int budget = MAX_MAP_PARTS;
    for (int axis = 0; axis < result->rank; axis++)
        spend_parts(result->index[axis], &budget);
    return budget > 0;
}

static bool is_plain_scatter(const Value *value)
{
    if (!value_is(value, OP_SCATTER))
        return false;
    const Attributes *a = &value->node->attributes;
    return !a->combines && !a->size_count && !a->maps[0]->condition;
}

static bool are_disjoint(const Map *a, const Map *b)
{
    for (int axis = 0; axis < a->rank; axis++) {
        Range first = size_range(a->index[axis]), second = size_range(b->index[axis]);
        if (first.high < second.low || second.high < first.low)
            return true;
    }
    return false;
}

/* If `write` only shifts `updates` and `read` stays among them, the map from `read`'s points. */
static bool reads_within(const Map *read, const Map *write, const Shape *updates, Map *result)
{
    *result = map_identity(updates);
    uint32_t found = 0;
    for (int axis = 0; axis < write->rank; axis++) {
        uint32_t slots = size_slots(write->index[axis]);
        if (!slots && size_is_equal(read->index[axis], write->index[axis]) != PROVED)
            return false;
        if (!slots)
            continue;
        int slot = __builtin_ctz(slots);
        Size start = size_sub(write->index[axis], size_index(slot, updates->dims[slot]));
        if (start->has_index || found & slots)
            return false;
        found |= slots;
        result->index[slot] = size_sub(read->index[axis], start);
        if (size_truth(size_within(result->index[slot], updates->dims[slot])) != PROVED)
            return false;
    }
    for (int slot = 0; slot < updates->rank; slot++)
        if (!(found >> slot & 1) && !size_is(updates->dims[slot], 1))
            return false;
    return true;
}

static bool updates_state(const Value *x)
{
    while (value_is(x, OP_SCATTER))
        x = x->node->operands[0];
    return value_is(x, OP_CONSTANT) && x->node->attributes.constant->is_state;
}

/* A read of only what a scatter wrote, or of only what it left alone, skips the scatter. State is
 * updated in place, so reading an earlier version of it would take a copy of it all. */
static Value *read_through_scatter(Builder *b, Value *x, const Shape *shape, const Map *map)
{
    Value *base = x;
    for (int depth = 0; depth < MAX_CHAIN && is_plain_scatter(base); depth++) {
        const Map *write = base->node->attributes.maps[0];
        Value *updates = base->node->operands[1];
        Map inner;
        if (map_same(map, write) && shape_same(shape, &updates->shape))
            return updates;
        if (reads_within(map, write, &updates->shape, &inner))
            return ir_map(b, updates, *shape, &inner);
        if (!are_disjoint(map, write) || updates_state(base))
            break;
        base = base->node->operands[0];
    }
    return base == x ? NULL : ir_map(b, base, *shape, map);
}

/* The outer map has no condition, or both fall back on the same fill. */
static Value *compose_conditional(Builder *b, const Node *node, const Node *inner)
{
    const Map *map = node->attributes.maps[0];
    Shape shape = node->results[0]->shape;
    Value *otherwise = inner->operands[1];
    Map both;
    if (!compose(inner->attributes.maps[0], map, &both))
        return NULL;
    if (!map->condition) {
        bool is_open = both.condition && size_truth(both.condition) == UNKNOWN;
        if (is_open && !value_is(otherwise, OP_FILL))
            return NULL;
        return ir_map_or(b, inner->operands[0], shape, &both, ir_map(b, otherwise, shape, map));
    }
    bool is_same_fill = value_is(otherwise, OP_FILL) && value_is(node->operands[1], OP_FILL) &&
                        otherwise->node->attributes.scalar.integer ==
                            node->operands[1]->node->attributes.scalar.integer;
    return is_same_fill ? ir_map_or(b, inner->operands[0], shape, &both, node->operands[1]) : NULL;
}

Value *simplify_map(Builder *b, Node *node)
{
    const Map *map = node->attributes.maps[0];
    Value *x = node->operands[0];
    Shape shape = node->results[0]->shape;
    Truth truth = map->condition ? size_truth(map->condition) : UNKNOWN;
    if (truth != UNKNOWN)
        return truth == PROVED ? ir_map(b, x, shape, map) : node->operands[1];

    Map both;
    if (plain_map(x) && compose(plain_map(x), map, &both))
        return ir_map_or(b, x->node->operands[0], shape, &both,
                         node->operands[map->condition != NULL]);
    if (value_is(x, OP_MAP) && !plain_map(x))
        return compose_conditional(b, node, x->node);
    if (map->condition)
        return NULL;
    if (value_is(x, OP_FILL) || value_is(x, OP_IOTA) || map_is_identity(map, &x->shape, &shape))
        return ir_map(b, x, shape, map);
    if (value_is(x, OP_UNDEFINED))
        return ir_undefined(b, x->dtype, shape);
    return read_through_scatter(b, x, &shape, map);
}

/* The indices of a gather or a scatter that are not known formulas, and its map in terms of them.
 */
typedef struct {
    int count;
    Value *indices[MAX_RANK];
    Size extents[MAX_RANK];
    Map map;
} Indexing;

/* A formula must be proved in range, because only a run would fail the check that guards it. */
static bool drop_known_indices(Builder *b, const Node *node, const Shape *domain, Indexing *kept)
{
    const Attributes *a = &node->attributes;
    Size slots[2 * MAX_RANK];
    for (int axis = 0; axis < domain->rank; axis++)
        slots[axis] = size_index(axis, domain->dims[axis]);
    kept->count = 0;
    for (int i = 0; i < a->size_count; i++) {
        Value *index = node->operands[node->operand_count - a->size_count + i];
        Size formula = value_is(index, OP_IOTA) ? index->node->attributes.size : NULL;
        if (value_is(index, OP_FILL))
            formula = ir_size(b, index->node->attributes.scalar.integer);
        if (!formula || size_truth(size_within(formula, a->sizes[i])) != PROVED) {
            formula = size_index(domain->rank + kept->count, a->sizes[i]);
            kept->indices[kept->count] = index;
            kept->extents[kept->count++] = a->sizes[i];
        }
        slots[domain->rank + i] = formula;
    }
    kept->map = map_at(a->maps[0], slots);
    return kept->count < a->size_count;
}

Value *simplify_gather(Builder *b, Node *node)
{
    Value *x = node->operands[0];
    Shape shape = node->results[0]->shape;
    if (value_is(x, OP_FILL))
        return ir_fill(b, x->dtype, shape, x->node->attributes.scalar);
    Indexing kept;
    Map both;
    if (drop_known_indices(b, node, &shape, &kept) || !kept.count)
        return ir_gather(b, x, shape, &kept.map, kept.count, kept.indices, kept.extents);
    if (plain_map(x) && compose(plain_map(x), &kept.map, &both))
        return ir_gather(b, x->node->operands[0], shape, &both, kept.count, kept.indices,
                         kept.extents);
    return NULL;
}

static Value *scatter_into(Builder *b, const Node *scatter, Value *base)
{
    return ir_scatter(b, base, scatter->operands[1], scatter->attributes.maps[0], SCATTER_REPLACE,
                      0, NULL, NULL);
}

/* Scatters that do not meet, and write as many elements as their base has, leave nothing of it. */
static Value *drop_dead_base(Simplifier *s, Builder *b, Node *last)
{
    const Node *chain[MAX_CHAIN];
    int count = 0;
    Value *base = last->results[0];
    Size missing = shape_count(b->context, &base->shape);
    while (!size_is(missing, 0)) {
        if (count == MAX_CHAIN || !is_plain_scatter(base) || (count && !has_one_use(s, base)))
            return NULL;
        chain[count++] = base->node;
        missing = size_sub(missing, shape_count(b->context, &base->node->operands[1]->shape));
        base = base->node->operands[0];
    }
    if (value_is(base, OP_UNDEFINED))
        return NULL;
    for (int i = 0; i < count; i++)
        for (int k = 0; k < i; k++)
            if (!are_disjoint(chain[i]->attributes.maps[0], chain[k]->attributes.maps[0]))
                return NULL;
    Value *whole = ir_undefined(b, base->dtype, base->shape);
    while (count)
        whole = scatter_into(b, chain[--count], whole);
    return whole;
}

/* Known indices may go only if the updates then provably do not meet, or are combined anyway. */
static Value *simplify_indexed_scatter(Builder *b, const Node *node)
{
    const Attributes *a = &node->attributes;
    Value *updates = node->operands[1];
    Indexing kept;
    if (!drop_known_indices(b, node, &updates->shape, &kept) ||
        (!kept.count && !a->combines && !map_steps_apart(&kept.map, &updates->shape)))
        return NULL;
    return ir_scatter(b, node->operands[0], updates, &kept.map,
                      a->combines ? a->element : SCATTER_REPLACE, kept.count, kept.indices,
                      kept.extents);
}

Value *simplify_scatter(Simplifier *s, Builder *b, Node *node)
{
    const Map *map = node->attributes.maps[0];
    Value *base = node->operands[0], *updates = node->operands[1];
    if (shape_is_empty(&updates->shape) ||
        (map->condition && size_truth(map->condition) == REFUTED))
        return base;
    if (!is_plain_scatter(node->results[0]))
        return simplify_indexed_scatter(b, node);

    Map inverse;
    if (map_invert(b->context, map, &base->shape, &updates->shape, &inverse))
        return ir_map(b, updates, base->shape, &inverse);
    if (plain_map(updates) && updates->node->operands[0] == base &&
        map_same(plain_map(updates), map))
        return base;
    if (is_plain_scatter(base) && map_same(base->node->attributes.maps[0], map) &&
        shape_same(&base->node->operands[1]->shape, &updates->shape))
        return scatter_into(b, node, base->node->operands[0]);
    return drop_dead_base(s, b, node);
}

/* A float contraction also absorbs padding with zeros. */
Value *simplify_contract(Builder *b, Node *node)
{
    const Attributes *a = &node->attributes;
    const Value *result = node->results[0];
    for (int i = 0; i < a->size_count; i++)
        if (size_is(a->sizes[i], 0))
            return ir_fill(b, result->dtype, result->shape, (Scalar){0});
    for (int i = 0; i < 2; i++) {
        Value *operands[] = {node->operands[0], node->operands[1]};
        Map maps[] = {*a->maps[0], *a->maps[1]};
        const Node *inner = operands[i]->node;
        bool is_absorbed = plain_map(operands[i]) ||
                           (value_is(operands[i], OP_MAP) && dtype_is_float(result->dtype) &&
                            is_fill_of(inner->operands[1], 0));
        if (!is_absorbed || !compose(inner->attributes.maps[0], a->maps[i], &maps[i]))
            continue;
        operands[i] = inner->operands[0];
        return ir_contract(b, result->dtype, result->shape, shape_of(a->size_count, a->sizes),
                           operands[0], &maps[0], operands[1], &maps[1]);
    }
    return NULL;
}
