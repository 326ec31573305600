/* Removes writes. Each storage has a current value, a write gives it a new one, and a view is
 * derived again from that wherever it is used. A storage that a branch or a loop writes becomes one
 * more of its results, and one that outlives the call is committed at the end. */
#include "passes/passes.h"

#include "ir/builder.h"
#include "passes/aliases.h"
#include "passes/grow_in_place.h"
#include "support/table.h"

/* A value as the old program sees it: the root of a storage, or a view of one. */
typedef struct Alias {
    Value *value;
    struct Alias *root;
    /* Of a root. */
    bool is_defined; /* by the nodes that have been rewritten so far */
    Value *current;
    struct Alias *source; /* of a `reinterpret`, which is a root whose contents are these bytes */
    /* Of a view of a written root. */
    struct Alias *parent;
    Map to_root;
    Value *last_written, *root_after; /* the first is its value while the second is the root's */
} Alias;

typedef LIST(Alias *) AliasList;

typedef struct {
    Program *program;
    Table *aliases; /* by value */
} Functionalizer;

static Alias *find_alias(const Functionalizer *f, const Value *value)
{
    return table_get_pointer(f->aliases, value);
}

static Alias *add_alias(Functionalizer *f, Value *value)
{
    Alias *alias = NEW(f->program->context, Alias);
    *alias = (Alias){.value = value, .root = alias, .current = value};
    table_set_pointer(f->aliases, value, alias);
    return alias;
}

static Value *read_alias(const Functionalizer *f, Builder *b, Value *value)
{
    const Alias *alias = find_alias(f, value);
    if (!alias)
        return value_resolve(value);
    const Alias *source = alias->root->source;
    Value *whole = source ? ir_bytes_as(b, read_alias(f, b, source->value), value->dtype)
                          : value_resolve(alias->root->current);
    if (alias->root == alias)
        return whole;
    return alias->root_after == whole ? alias->last_written
                                      : ir_map(b, whole, value->shape, &alias->to_root);
}

static const Map *step_of(const Alias *view)
{
    return view->value->node->attributes.maps[0];
}

static bool invert_step(Context *context, const Alias *view, Map *inverse)
{
    return map_invert(context, step_of(view), &view->parent->value->shape, &view->value->shape,
                      inverse);
}

static bool may_overlap(Context *context, const Alias *view)
{
    Map unused;
    for (; view->parent; view = view->parent)
        if (!map_steps_apart(step_of(view), &view->value->shape) &&
            !invert_step(context, view, &unused))
            return true;
    return false;
}

/* The root's contents if the view covers it one to one, or else NULL. */
static Value *undo_views(Builder *b, const Alias *view, Value *x)
{
    Map inverse;
    const Shape *whole = &view->root->value->shape;
    if (map_invert(b->context, &view->to_root, whole, &view->value->shape, &inverse))
        return ir_map(b, x, *whole, &inverse);
    for (const Alias *step = view; step->parent; step = step->parent)
        if (!invert_step(b->context, step, &inverse))
            return NULL;
    for (; view->parent; view = view->parent) {
        invert_step(b->context, view, &inverse);
        x = ir_map(b, x, view->parent->value->shape, &inverse);
    }
    return x;
}

static Value *bits_of(Builder *b, Value *x)
{
    int bytes = dtype_bytes(x->dtype);
    DType bits = bytes == 8 ? DTYPE_I64 : bytes == 4 ? DTYPE_I32 : DTYPE_I16;
    return dtype_is_float(x->dtype) ? ir_elementwise(b, ELEMENT_BITCAST, bits, &x) : x;
}

/* Where several elements of a view share a place, only those that change are written. Otherwise
 * what masked_fill_ or index_put_ left alone would overwrite what it changed. */
static Value *scatter_changes(Builder *b, const Alias *view, Value *whole, Value *x)
{
    Value *old = ir_map(b, whole, x->shape, &view->to_root);
    Value *changed = ir_binary(b, ELEMENT_NE, bits_of(b, x), bits_of(b, old));
    Size extent = ir_size(b, 2);
    Map map = view->to_root;
    map_require(&map, size_less(ir_size(b, 0), size_index(x->shape.rank, extent)));
    return ir_scatter(b, whole, x, &map, SCATTER_REPLACE, 1, &changed, &extent);
}

/* If `x` is a scatter into the view as it is now, the same scatter into its root; or else NULL.
 * That costs what it writes, where writing `x` back would cost the whole view. */
static Value *scatter_through(Builder *b, const Alias *view, Value *whole, const Value *x)
{
    if (!value_is(x, OP_SCATTER))
        return NULL;
    const Node *node = x->node;
    const Attributes *a = &node->attributes;
    const Value *base = node->operands[0];
    if (!value_is(base, OP_MAP) || base->node->operands[0] != whole ||
        !map_same(base->node->attributes.maps[0], &view->to_root))
        return NULL;
    Map map = map_compose(&view->to_root, a->maps[0]);
    return ir_scatter(b, whole, node->operands[1], &map, a->combines ? a->element : SCATTER_REPLACE,
                      a->size_count, node->operands + 2, a->sizes);
}

static void write_alias(Builder *b, Alias *target, Value *x)
{
    Alias *root = target->root;
    Map same = map_identity(&target->value->shape);
    x = ir_map(b, x, target->value->shape, &same);
    Value *whole = value_resolve(root->current);
    if (target == root) {
        root->current = x;
        return;
    }
    root->current = undo_views(b, target, x);
    if (!root->current && may_overlap(b->context, target)) {
        root->current = scatter_changes(b, target, whole, x);
        return;
    }
    if (!root->current && (root->current = scatter_through(b, target, whole, x)))
        return;
    if (!root->current)
        root->current = ir_scatter(b, whole, x, &target->to_root, SCATTER_REPLACE, 0, NULL, NULL);
    target->last_written = x;
    target->root_after = root->current;
}

/* Through a `reinterpret` the write is made in integers, which keep every bit that it leaves alone.
 */
static void write_through(const Functionalizer *f, Builder *b, Alias *target, Value *x)
{
    for (Alias *root = target->root; root->source; target = root->source, root = target->root) {
        DType bits = dtype_of_bits(x->dtype);
        root->current = ir_bytes_as(b, read_alias(f, b, root->source->value), bits);
        write_alias(b, target, ir_bytes_as(b, x, bits));
        x = ir_bytes_as(b, root->current, root->source->value->dtype);
    }
    write_alias(b, target, x);
}

/* Lists, once each, the roots that a region writes. */
static void find_written(Functionalizer *f, const Region *region, Table *seen, AliasList *roots)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            find_written(f, node->regions[i], seen, roots);
        if (node->op != OP_WRITE)
            continue;
        Value *root = view_root(node->operands[0]);
        if (!table_get_pointer(seen, root))
            PUSH(f->program->context, *roots,
                 find_alias(f, root) ? find_alias(f, root) : add_alias(f, root));
        table_set_pointer(seen, root, root);
    }
}

/* The roots that exist before `node` and that its regions write. */
static AliasList written_within(Functionalizer *f, const Node *node)
{
    AliasList all = {0}, outer = {0};
    Table *seen = table_new(f->program->context);
    for (int i = 0; i < node->region_count; i++)
        find_written(f, node->regions[i], seen, &all);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->is_defined)
            PUSH(f->program->context, outer, all.items[i]);
    return outer;
}

static void define_values(const Functionalizer *f, int count, Value *const *values)
{
    for (int i = 0; i < count; i++)
        if (find_alias(f, values[i]))
            find_alias(f, values[i])->is_defined = true;
}

static void rewrite_region(Functionalizer *f, Region *region);

static void rewrite_control(Functionalizer *f, Node *node)
{
    Program *program = f->program;
    AliasList roots = written_within(f, node);
    Value **before = NEW_ARRAY(program->context, Value *, roots.count);
    for (int i = 0; i < roots.count; i++)
        before[i] = value_resolve(roots.items[i]->current);

    for (int r = 0; r < node->region_count; r++) {
        Region *region = node->regions[r];
        for (int i = 0; i < roots.count; i++) {
            const Value *root = roots.items[i]->value;
            roots.items[i]->current = before[i];
            if (node->op == OP_LOOP) {
                node_add_operand(program, node, before[i]);
                roots.items[i]->current =
                    region_add_parameter(program, region, root->dtype, root->shape);
            }
        }
        rewrite_region(f, region);
        for (int i = 0; i < roots.count; i++)
            PUSH(program->context, region->yields, value_resolve(roots.items[i]->current));
    }
    for (int i = 0; i < roots.count; i++) {
        const Value *root = roots.items[i]->value;
        roots.items[i]->current = node_add_result(program, node, root->dtype, root->shape);
    }
}

static void rewrite_view(Functionalizer *f, Node *node)
{
    Alias *parent = find_alias(f, node->operands[0]);
    if (!parent) {
        node->op = OP_MAP;
        node_resolve(node);
        return;
    }
    Alias *view = add_alias(f, node->results[0]);
    view->parent = parent;
    view->root = parent->root;
    view->to_root = parent->parent ? map_compose(&parent->to_root, step_of(view)) : *step_of(view);
    node_remove(node);
}

static void rewrite_reinterpret(Functionalizer *f, Builder *b, Node *node)
{
    Value *result = node->results[0];
    Alias *source = find_alias(f, node->operands[0]);
    if (source)
        add_alias(f, result)->source = source;
    else
        value_replace(result, ir_bytes_as(b, value_resolve(node->operands[0]), result->dtype));
    node_remove(node);
}

static void rewrite_node(Functionalizer *f, Node *node)
{
    Builder b = builder_before(f->program, node);
    b.context->location = node->location;
    if (node->op == OP_VIEW) {
        rewrite_view(f, node);
        return;
    }
    if (node->op == OP_REINTERPRET) {
        rewrite_reinterpret(f, &b, node);
        return;
    }
    for (int i = node->op == OP_WRITE; i < node->operand_count; i++)
        node->operands[i] = read_alias(f, &b, node->operands[i]);
    if (node->op == OP_WRITE)
        write_through(f, &b, find_alias(f, node->operands[0]), node->operands[1]);
    if (node->op == OP_FRESH)
        value_replace(node->results[0], node->operands[0]);
    if (node->op == OP_WRITE || node->op == OP_FRESH)
        node_remove(node);
    if (node->region_count)
        rewrite_control(f, node);
    define_values(f, node->result_count, node->results);
}

static void rewrite_region(Functionalizer *f, Region *region)
{
    define_values(f, region->parameters.count, region->parameters.items);
    FOR_EACH_NODE (node, region)
        rewrite_node(f, node);
    Builder b = builder_at_end(f->program, region);
    for (int i = 0; i < region->yields.count; i++)
        region->yields.items[i] = read_alias(f, &b, region->yields.items[i]);
}

typedef struct {
    Region *body;
    Table *constants;
} Sharing;

/* Gives each storage one root where that is known: a named constant gets one node, and what a
 * branch or a loop only passes on stays itself. */
static Value *share_root(Builder *b, Node *node, void *data)
{
    const Sharing *sharing = data;
    Constant *constant = node->attributes.constant;
    if (node->op == OP_CONSTANT && constant->name) {
        Value *first = table_get_pointer(sharing->constants, constant);
        if (first)
            return first;
        table_set_pointer(sharing->constants, constant, node->results[0]);
        if (b->region != sharing->body) {
            node_remove(node);
            node_insert(node, sharing->body, sharing->body->first);
        }
    }
    for (int i = 0; node->region_count && i < node->result_count; i++) {
        const Region *first = node->regions[0];
        if (node->op == OP_IF && first->yields.items[i] == node->regions[1]->yields.items[i])
            value_replace(node->results[i], first->yields.items[i]);
        if (node->op == OP_LOOP && first->yields.items[i + 1] == first->parameters.items[i]) {
            value_replace(first->parameters.items[i], node->operands[i + 1]);
            value_replace(node->results[i], node->operands[i + 1]);
        }
    }
    return NULL;
}

static void commit(Builder *b, Function *function, const Alias *root)
{
    Value *target = root->value;
    bool is_state = value_is(target, OP_CONSTANT) && target->node->attributes.constant->name;
    bool is_input = false;
    for (int i = 0; !target->node && i < function->inputs.count; i++)
        if (function->body->parameters.items[i] == target)
            is_input = function->inputs.items[i].is_written = true;
    if (is_state)
        target->node->attributes.constant->is_state = true;
    if (is_state || is_input)
        ir_node(b, OP_COMMIT, 2, (Value *[]){target, value_resolve(root->current)},
                (Attributes){0});
}

static void functionalize_function(Program *program, Function *function)
{
    Context *context = program->context;
    region_rewrite(program, function->body, share_root,
                   &(Sharing){function->body, table_new(context)});
    region_resolve(function->body);
    write_to_aliases(program, function);

    Functionalizer f = {program, table_new(context)};
    AliasList roots = {0};
    find_written(&f, function->body, table_new(context), &roots);
    rewrite_region(&f, function->body);
    context->location = NULL;
    Builder b = builder_at_end(program, function->body);
    for (int i = 0; i < roots.count; i++)
        commit(&b, function, roots.items[i]);
    grow_in_place(program, function);
}

void functionalize(Program *program)
{
    for (int i = 0; i < program->functions.count; i++)
        functionalize_function(program, program->functions.items[i]);
    program->stage = STAGE_PURE;
}
