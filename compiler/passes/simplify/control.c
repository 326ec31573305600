/* Settles what turns out to be known before the run: sizes read from data, checks and branches. A
 * symbol that is settled is bound to a size, which replaces it in every later node. */
#include "passes/simplify/rules.h"

#include "ir/evaluate.h"

static Size bound_leaf(Size leaf, void *bindings)
{
    return table_get_pointer(bindings, leaf);
}

static void rebind(const Simplifier *s, int count, Size *sizes)
{
    for (int i = 0; i < count; i++)
        if (sizes[i])
            sizes[i] = size_rewrite(sizes[i], bound_leaf, s->bindings);
}

void apply_bindings(Simplifier *s, Builder *b, Node *node)
{
    if (!s->bindings)
        return;
    Attributes *a = &node->attributes;
    rebind(s, 1, &a->size);
    if (a->size_count) {
        Size *sizes = (Size *)duplicate(b->context, (const void *)a->sizes, (size_t)a->size_count,
                                        sizeof(Size));
        rebind(s, a->size_count, sizes);
        a->sizes = sizes;
    }
    for (int i = 0; i < 2 && a->maps[i]; i++) {
        Map map = *a->maps[i];
        rebind(s, map.rank, map.index);
        rebind(s, 1, &map.condition);
        if (!map_same(&map, a->maps[i]))
            a->maps[i] = ir_keep_map(b, &map);
    }
    if (node->op == OP_MAP && plain_map(node->results[0]))
        node->operand_count = 1;
    for (int i = 0; i < node->symbol_count; i++)
        rebind(s, 1, &node->symbols[i]->symbol->limit);
    for (int i = 0; i < node->result_count; i++) {
        Shape *shape = &node->results[i]->shape;
        rebind(s, shape->rank, shape->dims);
        if (node->op == OP_LOOP)
            node->regions[0]->parameters.items[i]->shape = *shape;
    }
}

void apply_bindings_to_yields(Simplifier *s, Region *region)
{
    if (s->bindings)
        rebind(s, region->sizes.count, region->sizes.items);
}

/* The user's cap comes before a guess. */
static void merge_caps(Symbol *kept, const Symbol *other)
{
    kept->observed = max_int(kept->observed, other->observed);
    if (other->cap_origin == kept->cap_origin) {
        kept->cap = max_int(kept->cap, other->cap);
    } else if (other->cap_origin > kept->cap_origin) {
        kept->cap = other->cap;
        kept->cap_origin = other->cap_origin;
    }
}

/* Clamping changes no value that passes the check, and keeps the bounds that memory is planned by.
 */
void replace_symbol(Simplifier *s, Builder *b, Size symbol, Size size)
{
    Range range = symbol->symbol->range;
    Size holds = ir_size(b, 1), clamped = size;
    if (range.low > size_range(size).low) {
        holds = size_less_equal(ir_size(b, range.low), size);
        clamped = size_max_int(clamped, range.low);
    }
    if (range.high < size_range(size).high) {
        holds = size_and(holds, size_less_equal(size, ir_size(b, range.high)));
        clamped = size_min_int(clamped, range.high);
    }
    if (size_truth(holds) != PROVED)
        ir_node(b, OP_CHECK, 0, NULL,
                (Attributes){.size = holds,
                             .check = CHECK_SIZE_BOUND,
                             .name = format_string(b->context, "the size %s is outside its range",
                                                   symbol->symbol->label)});
    if (size->kind == SIZE_SYMBOL && size->symbol->location)
        merge_caps(size->symbol, symbol->symbol);
    if (!s->bindings)
        s->bindings = table_new(b->context);
    table_set_pointer(s->bindings, symbol, clamped);
}

static void enforce_cap(Size leaf, void *simplifier)
{
    Simplifier *s = simplifier;
    Symbol *symbol = leaf->symbol;
    if (!symbol->cap || symbol->cap_origin == CAP_PROVISIONAL ||
        symbol->cap >= size_range(leaf).high || symbol->cap < symbol->range.low)
        return;
    symbol->is_capped = true;
    size_narrow(leaf, (Range){-symbol->cap, symbol->cap});

    s->has_narrowed = s->has_changed = true;
}

void enforce_caps(Simplifier *s, const Node *node)
{
    const Shape *shape = &node->results[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (size_range(shape->dims[axis]).high > size_capped_range(shape->dims[axis]).high)
            size_visit_leaves(shape->dims[axis], enforce_cap, s);
}

static bool settle_read(Simplifier *s, Builder *b, Node *node)
{
    const Value *x = node->operands[0];
    Size size = value_is(x, OP_IOTA) ? x->node->attributes.size : NULL;
    if (value_is(x, OP_FILL))
        size = ir_size(b, x->node->attributes.scalar.integer);
    if (!size || ir_size_needs_name(size) ||
        (node->symbols[0]->symbol->cap && size_capped_range(size).high == INT64_MAX))
        return false;
    replace_symbol(s, b, node->symbols[0], size);
    return true;
}

static bool settle_compact(Simplifier *s, Builder *b, Node *node)
{
    if (!facts_of(s, node->operands[0])->is_constant)
        return false;
    const Array *mask = evaluate_constant(b->program, node->operands[0]);
    if (!mask)
        return false;
    LIST(int64_t) positions = {0};
    for (int64_t i = 0; i < mask->dims[0]; i++)
        if (((const uint8_t *)mask->data)[i])
            PUSH(b->context, positions, i);
    Range range = node->symbols[0]->symbol->range;
    if (positions.count < range.low || positions.count > range.high)
        return false;
    replace_symbol(s, b, node->symbols[0], ir_size(b, positions.count));
    Array array = {
        .dtype = DTYPE_I64, .rank = 1, .dims = {positions.count}, .data = positions.items};
    replace_value(s, node->results[0], ir_array(b, array));
    return true;
}

/* The branch's sizes may use symbols that it has yet to settle, so they are read anew. */
static bool settle_if(Simplifier *s, Builder *b, Node *node)
{
    Truth truth = size_truth(node->attributes.size);
    if (truth == UNKNOWN)
        return false;
    Region *taken = node->regions[truth == REFUTED];
    FOR_EACH_NODE (inner, taken) {
        node_remove(inner);
        node_insert(inner, node->parent, node);
    }
    for (int i = 0; i < node->symbol_count; i++) {
        Value *size = ir_from_size(b, taken->sizes.items[i]);
        node_add_symbol(b->program, ir_node(b, OP_READ, 1, &size, (Attributes){0}),
                        node->symbols[i]);
    }
    for (int i = 0; i < node->result_count; i++)
        replace_value(s, node->results[i], taken->yields.items[i]);
    return true;
}

static bool settle_loop(Simplifier *s, const Node *node)
{
    Size limit = node->attributes.size;
    if (!is_fill_of(node->operands[0], 0) && !(limit && size_range(limit).high <= 0))
        return false;
    for (int i = 0; i < node->result_count; i++)
        replace_value(s, node->results[i], node->operands[i + 1]);
    return true;
}

bool simplify_control(Simplifier *s, Builder *b, Node *node)
{
    switch (node->op) {
    case OP_CHECK:
        return size_truth(node->attributes.size) == PROVED;
    case OP_COMMIT:
        return node->operands[0] == node->operands[1];
    case OP_READ:
        return settle_read(s, b, node);
    case OP_COMPACT:
        return settle_compact(s, b, node);
    case OP_IF:
        return settle_if(s, b, node);
    case OP_LOOP:
        return settle_loop(s, node);
    default:
        return false;
    }
}
