/* Gives a Python loop over time the form of a recurrent layer's, which regions.c recognises.
 *
 * Captured, `for t in range(n)` makes n + 1 passes, each a branch on whether any steps are left,
 * and it fills a tensor that may already hold the first step's result. */
#include "ir/copy.h"
#include "ir/value_facts.h"
#include "passes/passes.h"
#include "stream/signals.h"

/* The body's only branch, if it tells the last pass from the others. */
static const Node *find_exit(const Node *loop)
{
    Size is_not_last = size_less(loop->symbols[0], size_add_int(loop->attributes.size, -1));
    const Node *exit = NULL;
    FOR_EACH_NODE (node, loop->regions[0]) {
        if (!exit && node->op == OP_IF && !node->symbol_count &&
            node->attributes.size == is_not_last)
            exit = node;
        else if (!op_is_formula(node->op) && node->op != OP_CONSTANT)
            return NULL;
    }
    return exit;
}

/* One pass that takes that side of the exit. `carried` becomes what it yields. */
static void copy_pass(const Stream *s, Builder *b, const Node *loop, Size step, int side,
                      Value **carried)
{
    const Region *body = loop->regions[0];
    const Node *exit = find_exit(loop);
    Copier copier = copier_new(s->context);
    ValueList outer = outer_values(s, loop);
    for (int i = 0; i < outer.count; i++)
        table_set_pointer(copier.values, outer.items[i], outer.items[i]);
    table_set_pointer(copier.symbols, loop->symbols[0], step);
    for (int i = 0; i < loop->result_count; i++)
        table_set_pointer(copier.values, body->parameters.items[i], carried[i]);
    FOR_EACH_NODE (node, body) {
        if (node != exit) {
            copy_node(&copier, b, node);
            continue;
        }
        FOR_EACH_NODE (inner, exit->regions[side])
            copy_node(&copier, b, inner);
        for (int i = 0; i < exit->result_count; i++)
            table_set_pointer(copier.values, exit->results[i],
                              copy_of(&copier, exit->regions[side]->yields.items[i]));
    }
    for (int i = 0; i < loop->result_count; i++)
        carried[i] = copy_of(&copier, body->yields.items[i + 1]);
}

static bool peel_last_pass(const Stream *s, Node *loop)
{
    if (!find_exit(loop))
        return false;
    Builder b = builder_before(s->program, loop);
    int count = loop->result_count;
    Size passes = size_add_int(loop->attributes.size, -1);
    Node *plain = ir_loop_begin(&b, passes, loop->operands[0], count, loop->operands + 1);
    Builder inner = builder_at_end(s->program, plain->regions[0]);
    Value **carried = (Value **)duplicate(s->context, (void *)inner.region->parameters.items,
                                          (size_t)count, sizeof(Value *));
    copy_pass(s, &inner, loop, plain->symbols[0], 0, carried);
    PUSH(s->context, inner.region->yields, loop->operands[0]);
    for (int i = 0; i < count; i++) /* what only the last pass sets stays as it is until then */
        PUSH(s->context, inner.region->yields,
             value_is(carried[i], OP_UNDEFINED) ? inner.region->parameters.items[i] : carried[i]);
    ir_loop_finish(&b, plain);
    for (int i = 0; i < count; i++) {
        bool stays = inner.region->yields.items[i + 1] == inner.region->parameters.items[i];
        carried[i] = stays ? loop->operands[i + 1] : plain->results[i];
    }
    copy_pass(s, &b, loop, passes, 1, carried);
    for (int i = 0; i < count; i++)
        value_replace(loop->results[i], carried[i]);
    node_remove(loop);
    return true;
}

/* Columns that go somewhere inside a longer tensor are collected by themselves, and then put there.
 */
static bool collect_apart(const Stream *s, Node *loop, int carried, const int *uses)
{
    Region *body = loop->regions[0];
    Value *parameter = body->parameters.items[carried], *next = body->yields.items[carried + 1];
    int axis = time_axis(s, parameter);
    if (axis == NO_AXIS || !writes_one_column(s, loop, carried, uses) ||
        parameter->shape.dims[axis] == loop->attributes.size)
        return false;
    Map map = *next->node->attributes.maps[0];
    Size offset = size_sub(map.index[axis], loop->symbols[0]);
    if (!size_is_constant(offset))
        return false;
    Builder b = builder_before(s->program, loop);
    Value *first = loop->operands[carried + 1], *whole = loop->results[carried];
    map.index[axis] = loop->symbols[0];
    next->node->attributes.maps[0] = ir_keep_map(&b, &map);
    parameter->shape.dims[axis] = next->shape.dims[axis] = loop->attributes.size;
    loop->operands[carried + 1] = ir_undefined(&b, parameter->dtype, parameter->shape);
    Value *columns = node_add_result(s->program, loop, parameter->dtype, parameter->shape);
    loop->results[carried] = columns;
    loop->result_count--;
    b.before = loop->next;
    Map place = map_identity(&columns->shape);
    place.index[axis] = size_add(place.index[axis], offset);
    value_replace(whole, ir_scatter(&b, first, columns, &place, SCATTER_REPLACE, 0, NULL, NULL));
    return true;
}

static bool is_over_time(const Stream *s, const Node *node)
{
    return node->op == OP_LOOP && node->attributes.size && has_length(s, node->attributes.size) &&
           runs_every_pass(node);
}

void straighten_loops(const Stream *s)
{
    Region *body = s->whole->body;
    for (int round = 0; round < 2; round++) {
        const int *uses = count_uses(s->program);
        bool has_changed = false;
        FOR_EACH_NODE (node, body) {
            if (!is_over_time(s, node))
                continue;
            s->context->location = node->location;
            for (int i = 0; round && i < node->result_count; i++)
                has_changed |= collect_apart(s, node, i, uses);
            has_changed |= !round && peel_last_pass(s, node);
            region_resolve(body);
        }
        if (has_changed)
            simplify(s->program);
    }
    s->context->location = NULL;
}
