/* Builds a do-while loop on Python's values from a `loop`, whose values keep their shapes.
 *
 * The body is built again until variables.h has learned how sizes change. A tensor whose shape
 * changes is then carried in the corner of one that has its largest shape. The results are carried
 * too, with the symbols of their shapes, so that the last pass leaves them behind. */
#include "ir/endless.h"
#include "operators/loop_exit.h"
#include "operators/regions.h"
#include "operators/variables.h"
#include "support/table.h"

typedef struct {
    Argument first;
    int variable;     /* of an integer, or of a tensor's first axis */
    Value *parameter; /* NULL for an integer */
    Value *corner;
} Carried;

typedef struct {
    Builder *b;
    const LoopRequest *request;
    Carried *carried;
    Variables variables;
    Size last_step;   /* a proved bound of the counter, or NULL */
    int64_t step_cap; /* and a guess */

    /* Of the current trial. */
    Node *node;
    Builder body;
    int first_value; /* the id of the first value inside */
    Value **stored;  /* by variable: the parameter of a leader */
    SizeList current;
    Size go;
    Argument *next, results;

    /* While finishing. */
    Builder before;
    Size exact_step; /* the counter in the last pass, if it is known before the loop */
    Table *exported; /* what stands for a value or a symbol of the last pass */
} Loop;

static void add_variables(Loop *loop, int index, Argument first)
{
    Carried *carried = &loop->carried[index];
    const char *name = loop->request->names[index];
    *carried = (Carried){.first = first, .variable = loop->variables.items.count};
    require_alike(loop->b, first, first, "the values that it carries");
    if (argument_is_size(first))
        variables_add(&loop->variables, name,
                      first.kind == ARGUMENT_INT ? VARIABLE_INT : VARIABLE_BOOL, first.size, 0);
    for (int axis = 0; first.value && axis < first.value->shape.rank; axis++)
        variables_add(&loop->variables, name, VARIABLE_EXTENT, first.value->shape.dims[axis], 0);
}

static const char *counter_name(const Loop *loop)
{
    const Variable *best = NULL;
    for (int i = 0; i < loop->variables.items.count; i++)
        if (!variable_is_fixed(&loop->variables.items.items[i]))
            best = variable_better_known(best, &loop->variables.items.items[i]);
    return best ? format_string(loop->b->context, "%s_passes", best->name) : "step";
}

static Size step_of(const Loop *loop)
{
    return loop->node->symbols[0];
}

static void begin_trial(Loop *loop)
{
    Builder *b = loop->b;
    loop->first_value = b->program->value_count;
    loop->node = ir_loop_begin_named(b, loop->last_step ? size_add_int(loop->last_step, 1) : NULL,
                                     ir_integer(b, DTYPE_BOOL, 1), counter_name(loop));
    loop->body = builder_at_end(b->program, loop->node->regions[0]);
    Symbol *counter = step_of(loop)->symbol;
    counter->location = b->context->location;
    counter->cap = loop->step_cap;
    /* In the first passes growing sizes are 0 and 1, which would decide questions as no other. */
    counter->example = min_int(max_int(loop->request->passes / 2, 2), counter->range.high);
    program_apply_bounds(b->program);
}

static Value *add_parameter(Loop *loop, DType dtype, Shape shape)
{
    return region_add_parameter(loop->b->program, loop->body.region, dtype, shape);
}

static Argument define_parameters(Loop *loop)
{
    Context *context = loop->b->context;
    loop->stored = NEW_ARRAY(context, Value *, loop->variables.items.count);
    for (int i = 0; i < loop->variables.items.count; i++)
        if (variables_is_leader(&loop->variables, i))
            loop->stored[i] = add_parameter(loop, DTYPE_I64, (Shape){0});
    loop->current = variables_define(&loop->variables, &loop->body, step_of(loop), loop->stored);

    Argument list = loop->request->carried;
    list = argument_list(loop->b, list.count, list.items);
    for (int i = 0; i < list.count; i++) {
        Carried *carried = &loop->carried[i];
        Argument *item = &list.items[i];
        const Size *sizes = loop->current.items + carried->variable;
        *item = carried->first;
        if (argument_is_size(*item)) {
            item->size = *sizes;
        } else if (item->kind == ARGUMENT_FLOAT) {
            item->value = carried->parameter = add_parameter(loop, DTYPE_F64, (Shape){0});
        } else if (item->value) {
            Shape shape = shape_of(item->value->shape.rank, sizes);
            carried->parameter = add_parameter(loop, item->value->dtype, item->value->shape);
            item->value = carried->corner = ir_corner(&loop->body, carried->parameter, shape);
        }
    }
    return list;
}

static Argument build_pass(Builder *body, Argument parameters, void *data)
{
    Loop *loop = data;
    Argument yields = loop->request->build_body(body, parameters, loop->request->data);
    if (yields.count <= parameters.count)
        fail(body->context, "it carries %d values, but its body gives %d besides its condition",
             parameters.count, yields.count - 1);
    loop->go = argument_truth(body, yields.items[0], "the condition");
    return yields;
}

/* A value that only later passes read starts as anything of the type that the body gives. */
static Argument filler_like(Loop *loop, Argument next)
{
    if (argument_is_size(next)) {
        next.size = ir_size(loop->b, 0);
    } else if (argument_is_tensor(next)) {
        Shape shape = next.value->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            if (size_is_inside(shape.dims[axis], loop->node))
                shape.dims[axis] = ir_size(loop->b, 0);
        next.value = ir_undefined(loop->b, next.value->dtype, shape);
    } else if (next.kind == ARGUMENT_FLOAT) {
        next = argument_float(0);
    }
    return next;
}

/* Gives false if it found the type of another carried value instead. */
static bool note_transition(Loop *loop)
{
    int count = loop->variables.items.count;
    Transition pass = {{loop->node, loop->go, NULL, NULL},
                       loop->current,
                       {NEW_ARRAY(loop->b->context, Size, count), count, count}};
    bool has_types = true;
    for (int i = 0; i < loop->request->carried.count; i++) {
        const Carried *carried = &loop->carried[i];
        Argument next = loop->next[i];
        if (next.kind == ARGUMENT_UNUSED)
            continue;
        if (carried->first.kind == ARGUMENT_UNUSED) {
            add_variables(loop, i, filler_like(loop, next));
            has_types = false;
            continue;
        }
        require_alike(loop->b, carried->first, next,
                      format_string(loop->b->context, "`%s` before and after a pass",
                                    loop->request->names[i]));
        if (argument_is_size(next))
            pass.next.items[carried->variable] = next.size;
        for (int axis = 0; next.value && axis < next.value->shape.rank; axis++)
            pass.next.items[carried->variable + axis] = next.value->shape.dims[axis];
    }
    loop->variables.transitions.count = 0;
    PUSH(loop->b->context, loop->variables.transitions, pass);
    return has_types;
}

static HandoverList list_handovers(const Loop *loop)
{
    HandoverList list = {0};
    for (int i = 0; i < loop->request->carried.count; i++) {
        const Carried *carried = &loop->carried[i];
        Argument next = loop->next[i];
        if (argument_is_tensor(next))
            PUSH(loop->b->context, list, (Handover){carried->corner, NULL, next.value});
        else if (argument_is_size(next))
            PUSH(loop->b->context, list,
                 (Handover){loop->current.items[carried->variable], next.size, NULL});
    }
    return list;
}

static void find_bounds(Loop *loop)
{
    int64_t observed = max_int(loop->request->most_passes - 1, 0);
    if (!loop->last_step)
        loop->last_step = loop_last_step(loop->node, loop->go);
    int64_t most = loop->last_step ? size_capped_range(loop->last_step).high : INT64_MAX;
    int64_t likely = loop_likely_last_step(loop->node, loop->go, list_handovers(loop), observed);
    if (most >= INT32_MAX && !(loop->last_step && size_is_endless(loop->last_step)))
        loop->step_cap =
            likely ? likely
                   : size_guess_cap((double)loop->request->most_passes * loop->b->program->growth);
    bool is_short = most <= size_guess_cap((double)observed);
    variables_bound(&loop->variables, is_short ? most : max_int(observed, 1), is_short);
}

/* Gives whether what it built will do. */
static bool run_trial(Loop *loop)
{
    begin_trial(loop);
    Argument yields;
    if (!build_region(&loop->body, build_pass, define_parameters(loop), loop, &yields))
        fail_like_region(loop->b, loop->body.region);
    int count = loop->request->carried.count;
    loop->next = yields.items + 1;
    loop->results = argument_list(loop->b, yields.count - 1 - count, loop->next + count);
    if (!note_transition(loop) || variables_revise(&loop->variables, step_of(loop)))
        return false;
    if (loop->variables.are_bounded)
        return true;
    find_bounds(loop);
    return false;
}

/* Gives the loop's result for the parameter whose turn it is. */
static Value *carry(Loop *loop, Value *first, Value *next)
{
    node_add_operand(loop->b->program, loop->node, first);
    PUSH(loop->b->context, loop->body.region->yields, next);
    return node_add_result(loop->b->program, loop->node, first->dtype, first->shape);
}

static void name_unbounded(Size leaf, void *data)
{
    if (size_capped_range(leaf).high == INT64_MAX)
        *(Size *)data = leaf;
}

static void make_room_for(const Loop *loop, Shape *room, const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        Size dim = shape->dims[axis], most = size_bound_outside(dim, loop->node, true);
        if (!most) {
            size_visit_leaves(dim, name_unbounded, (void *)&dim);
            fail(loop->b->context,
                 "the size %s has no upper bound, and Ingot plans all memory when it compiles: "
                 "give one with --max %s=N",
                 size_text(dim), size_text(dim));
        }
        room->dims[axis] = size_max(room->dims[axis], most);
    }
}

static Value *place_in(Builder *b, Value *x, Value *room)
{
    return ir_place(b, x, room, "a tensor outgrew the memory that was planned for its loop");
}

static void carry_tensor(Loop *loop, const Carried *carried, Value *next)
{
    Value *first = carried->first.value, *parameter = carried->parameter;
    if (!next)
        next = ir_undefined(&loop->body, first->dtype, first->shape);
    Value *result;
    if (shape_same(&first->shape, &carried->corner->shape) &&
        shape_same(&first->shape, &next->shape)) {
        value_replace(carried->corner, parameter);
        node_remove(carried->corner->node);
        result = carry(loop, first, next);
    } else {
        make_room_for(loop, &parameter->shape, &carried->corner->shape);
        make_room_for(loop, &parameter->shape, &next->shape);
        Value *room = ir_undefined(&loop->before, first->dtype, parameter->shape);
        result = carry(loop, place_in(&loop->before, first, room),
                       place_in(&loop->body, next, parameter));
    }
    table_set_pointer(loop->exported, next, result);
}

static void carry_values(Loop *loop)
{
    const Transition *pass = &loop->variables.transitions.items[0];
    for (int i = 0; i < loop->variables.items.count; i++)
        if (loop->stored[i])
            carry(loop, ir_from_size(&loop->before, loop->variables.items.items[i].first),
                  pass->next.items[i] ? ir_from_size(&loop->body, pass->next.items[i])
                                      : loop->stored[i]);
    for (int i = 0; i < loop->request->carried.count; i++) {
        const Carried *carried = &loop->carried[i];
        Argument next = loop->next[i];
        if (carried->first.kind == ARGUMENT_FLOAT)
            carry(loop, argument_as(&loop->before, carried->first, DTYPE_F64),
                  next.kind == ARGUMENT_FLOAT ? argument_as(&loop->body, next, DTYPE_F64)
                                              : carried->parameter);
        else if (carried->parameter)
            carry_tensor(loop, carried, next.value);
    }
}

/* The value that `x` has in the last pass, perhaps in the corner of a larger one. */
static Value *leave_behind(Loop *loop, Value *x)
{
    if (table_get_pointer(loop->exported, x))
        return table_get_pointer(loop->exported, x);
    Shape room = x->shape;
    for (int axis = 0; axis < room.rank; axis++)
        if (size_is_inside(room.dims[axis], loop->node))
            room.dims[axis] = ir_size(loop->b, 0);
    make_room_for(loop, &room, &x->shape);
    Value *parameter = add_parameter(loop, x->dtype, room);
    Value *result = carry(loop, ir_undefined(&loop->before, x->dtype, room),
                          shape_same(&room, &x->shape) ? x : place_in(&loop->body, x, parameter));
    table_set_pointer(loop->exported, x, result);
    return result;
}

static Size export_symbol(Size leaf, void *data)
{
    Loop *loop = data;
    if (!size_is_inside(leaf, loop->node))
        return NULL;
    if (leaf == step_of(loop) && loop->exact_step)
        return loop->exact_step;
    if (table_get_pointer(loop->exported, leaf))
        return table_get_pointer(loop->exported, leaf);
    Size limit = size_bound_outside(leaf, loop->node, false);
    Size last = ir_read_named(loop->b, leave_behind(loop, ir_from_size(&loop->body, leaf)),
                              size_range(leaf),
                              format_string(loop->b->context, "last_%s", leaf->symbol->name));
    Symbol *symbol = last->symbol;
    symbol->limit = limit && !size_is_constant(limit) ? limit : NULL;
    int64_t cap = size_capped_range(leaf).high;
    symbol->cap = cap < size_range(last).high ? max_int(cap, 1) : 0;
    symbol->has_example = size_example(leaf, &symbol->example);
    table_set_pointer(loop->exported, leaf, last);
    return last;
}

static Argument export_result(Loop *loop, Argument result)
{
    if (result.kind != ARGUMENT_UNUSED)
        require_alike(loop->b, result, result, "its results");
    if (argument_is_size(result))
        result.size = size_rewrite(result.size, export_symbol, loop);
    if (!result.value || result.value->id < loop->first_value)
        return result;
    Shape shape = result.value->shape;
    result.value = leave_behind(loop, result.value);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = size_max_int(size_rewrite(shape.dims[axis], export_symbol, loop), 0);
    if (!shape_same(&shape, &result.value->shape))
        result.value = ir_corner(loop->b, result.value, shape);
    return result;
}

/* A result that is the value a pass began with is taken on the side that ends the loop. Read after
 * the other side, it would keep that from updating it in place. */
static Argument take_at_exit(Loop *loop, Argument result)
{
    bool is_parameter = false;
    for (int i = 0; result.value && i < loop->request->carried.count; i++)
        is_parameter |= result.value == loop->carried[i].corner;
    for (Node *node = loop->body.region->first; node && is_parameter; node = node->next) {
        for (int side = 0; node->op == OP_IF && side < 2; side++) {
            Size condition = side ? size_not(node->attributes.size) : node->attributes.size;
            if (cases_prove((Cases){.scope = loop->node, .given = condition}, loop->go))
                return branch_take_one_side(&loop->body, node, !side, result);
        }
    }
    return result;
}

static Argument finish(Loop *loop)
{
    Builder *body = &loop->body;
    loop->before = builder_before(body->program, loop->node);
    loop->exported = table_new(body->context);
    bool runs_out =
        loop->last_step && cases_prove((Cases){.scope = loop->node,
                                               .given = size_less(step_of(loop), loop->last_step)},
                                       loop->go);
    if (runs_out && !loop->step_cap)
        loop->exact_step = loop->last_step;
    Argument go = argument_bool(runs_out ? ir_size(body, 1) : loop->go);
    PUSH(body->context, body->region->yields, argument_as(body, go, DTYPE_BOOL));
    for (int i = 0; i < loop->results.count; i++)
        loop->results.items[i] = take_at_exit(loop, loop->results.items[i]);
    carry_values(loop);
    for (int i = 0; i < loop->results.count; i++)
        loop->results.items[i] = export_result(loop, loop->results.items[i]);
    region_resolve(body->region);
    return loop->results;
}

/* Each level builds the next about three times. */
static void require_shallow(const Builder *b)
{
    enum { MOST_NESTED = 8 };
    int depth = 1;
    for (const Region *region = b->region; region->owner; region = region->owner->parent)
        depth += region->owner->op == OP_LOOP;
    if (depth > MOST_NESTED)
        fail(b->context, "loops are nested more than %d deep, which is Ingot's limit", MOST_NESTED);
}

Argument build_loop(Builder *b, const LoopRequest *request)
{
    require_shallow(b);
    Loop loop = {.b = b,
                 .request = request,
                 .carried = NEW_ARRAY(b->context, Carried, request->carried.count),
                 .variables = {.context = b->context}};
    for (int i = 0; i < request->carried.count; i++) {
        Argument first = request->carried.items[i];
        if (first.kind == ARGUMENT_NONE || first.kind == ARGUMENT_UNUSED)
            loop.carried[i].first.kind = ARGUMENT_UNUSED;
        else
            add_variables(&loop, i, first);
    }
    int symbol_count = size_symbol_count(b->context);
    while (!run_trial(&loop)) {
        Node *go = loop.node->operands[0]->node;
        node_remove(loop.node);
        node_remove(go);
        size_forget_symbols(b->context, symbol_count);
    }
    return finish(&loop);
}
