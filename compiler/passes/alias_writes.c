/* After `y = x if c else -x`, a write to y must change x in some runs. Whether two storages are one
 * is worked out beside them, as one more result of each branch and loop that decides it. */
#include "passes/aliases.h"

#include "ir/builder.h"
#include "support/table.h"

typedef struct {
    Program *program;
    Aliases aliases;
    Table *flags; /* by pair of stores */
    const Node *write;
} Writer;

static Value *are_one(Writer *w, Builder b, Link x, Link y);

static Value *add_flag(Writer *w, Store *x, Store *y, Link earlier[2][2])
{
    Program *program = w->program;
    Node *node = earlier[0][0].node;
    Store *key[] = {x, y};
    if (!node->region_count)
        return are_one(w, builder_before(program, node), earlier[0][0], earlier[0][1]);
    if (node->op == OP_IF) {
        Value *sides[2];
        for (int r = 0; r < 2; r++)
            sides[r] =
                are_one(w, builder_at_end(program, node->regions[r]), earlier[r][0], earlier[r][1]);
        for (int r = 0; r < 2; r++)
            PUSH(program->context, node->regions[r]->yields, sides[r]);
        return node_add_result(program, node, DTYPE_BOOL, (Shape){0});
    }
    Region *body = node->regions[0];
    int index = node->operand_count;
    Value *parameter = region_add_parameter(program, body, DTYPE_BOOL, (Shape){0});
    Value *result = node_add_result(program, node, DTYPE_BOOL, (Shape){0});
    node_add_operand(program, node, NULL);
    PUSH(program->context, body->yields, NULL);
    Value *flag = x->value->node ? result : parameter;
    table_set(w->flags, (const void *)key, sizeof key, flag); /* the next step's may rest on it */
    Value *first = are_one(w, builder_before(program, node), earlier[0][0], earlier[0][1]);
    Value *next = are_one(w, builder_at_end(program, body), earlier[1][0], earlier[1][1]);
    node->operands[index] = first;
    body->yields.items[index] = next;
    return flag;
}

static Value *are_one(Writer *w, Builder b, Link x, Link y)
{
    if (!stores_may_meet(&w->aliases, x.other, y.other))
        return ir_integer(&b, DTYPE_BOOL, 0);
    if (x.is_part || y.is_part) {
        b.context->location = w->write->location;
        fail(b.context,
             "this writes in place to a tensor that may share memory with a part of another, "
             "depending on %s. Call .clone() on what that gives, or write the operation out of "
             "place",
             control_flow_text(b.context, x.is_part ? x.node : y.node));
    }
    if (x.other == y.other)
        return ir_integer(&b, DTYPE_BOOL, 1);
    Link earlier[2][2];
    Store *key[] = {x.other, y.other};
    stores_step_back(&key[0], &key[1], earlier);
    Value *flag = table_get(w->flags, (const void *)key, sizeof key);
    if (!flag) {
        flag = add_flag(w, key[0], key[1], earlier);
        table_set(w->flags, (const void *)key, sizeof key, flag);
    }
    return flag;
}

static bool may_have_one_shape(const Value *x, const Value *y)
{
    for (int axis = 0; axis < x->shape.rank && axis < y->shape.rank; axis++)
        if (size_is_equal(x->shape.dims[axis], y->shape.dims[axis]) == REFUTED)
            return false;
    return true;
}

static void repeat_write(Writer *w, Hazard hazard)
{
    Value *written = hazard.written->value, *other = hazard.other->value;
    Builder b = builder_before(w->program, hazard.write);
    b.before = hazard.write->next;
    b.context->location = hazard.write->location;
    w->write = hazard.write;
    Value *flag = are_one(w, b, (Link){.other = hazard.written}, (Link){.other = hazard.other});
    if (!may_have_one_shape(written, other))
        return;
    Node *branch = ir_if_begin(&b, ir_read(&b, flag, (Range){0, 1}));
    Builder inner = builder_at_end(w->program, branch->regions[0]);
    Map same = map_identity(&other->shape);
    ir_write(&inner, other, ir_map(&inner, written, other->shape, &same));
}

void write_to_aliases(Program *program, const Function *function)
{
    Writer w = {program, find_aliases(program, function), table_new(program->context), NULL};
    for (int i = 0; i < w.aliases.hazards.count; i++)
        repeat_write(&w, w.aliases.hazards.items[i]);
}
