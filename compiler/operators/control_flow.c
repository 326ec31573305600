/* PyTorch's higher-order operators, which take functions. They have no schema, so their arguments
 * go by position. */
#include "operators/geometry.h"
#include "operators/regions.h"

static const Region *region_at(Call *call, int position)
{
    Argument argument = arg_at(call, position);
    if (argument.kind != ARGUMENT_REGION)
        fail(call->builder->context, "argument %d must be a function, but is %s", position,
             argument_description(argument));
    return argument.region;
}

static Argument list_at(Call *call, int position)
{
    Argument argument = arg_at(call, position);
    if (argument.kind == ARGUMENT_LIST)
        return argument;
    return argument_list(call->builder, argument.kind != ARGUMENT_NONE, &argument);
}

static Argument joined(Builder *b, Argument first, Argument second)
{
    int count = first.count + second.count;
    Argument *items = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        items[i] = i < first.count ? first.items[i] : second.items[i - first.count];
    return (Argument){.kind = ARGUMENT_LIST, .count = count, .items = items};
}

static Argument apply(Call *call, Builder *b, const Region *function, Argument arguments)
{
    return call_region(call, b, function, arguments.count, arguments.items);
}

static Argument cond_side(Builder *b, Argument side, void *call)
{
    return apply(call, b, region_at(call, 1 + (int)side.size->value), list_at(call, 3));
}

/* (predicate, true function, false function, operands) */
static Argument cond(Builder *b, Call *call)
{
    region_at(call, 1);
    region_at(call, 2);
    return build_branch(b, argument_truth(b, arg_at(call, 0), "pred"), cond_side, call);
}

typedef struct {
    Node *node;
    Builder body;
    int count; /* of carried values */
    PortKind *kinds;
} Loop;

static Argument carried_as_arguments(const Loop *loop, Builder *b, Value *const *values)
{
    Argument *items = NEW_ARRAY(b->context, Argument, loop->count);
    for (int i = 0; i < loop->count; i++)
        items[i] = argument_from_port(b, loop->kinds[i], values[i]);
    return (Argument){.kind = ARGUMENT_LIST, .count = loop->count, .items = items};
}

static Loop begin_loop(Builder *b, Size limit, Value *go, Argument carried)
{
    Loop loop = {.count = carried.count, .kinds = NEW_ARRAY(b->context, PortKind, carried.count)};
    Value **values = NEW_ARRAY(b->context, Value *, carried.count);
    for (int i = 0; i < carried.count; i++)
        values[i] = argument_to_port(b, carried.items[i], &loop.kinds[i]);
    loop.node = ir_loop_begin(b, limit, go, carried.count, values);
    loop.body = builder_at_end(b->program, loop.node->regions[0]);
    return loop;
}

static Argument loop_parameters(Loop *loop)
{
    return carried_as_arguments(loop, &loop->body, loop->body.region->parameters.items);
}

/* The carried values are the first of `results`. */
static void yield_from_loop(Loop *loop, Value *go, Argument results)
{
    Builder *body = &loop->body;
    if (results.count < loop->count)
        fail(body->context, "it carries %d values, but its body gives %d", loop->count,
             results.count);
    PUSH(body->context, body->region->yields, go);
    for (int i = 0; i < loop->count; i++) {
        PortKind kind;
        PUSH(body->context, body->region->yields, argument_to_port(body, results.items[i], &kind));
        if (kind != loop->kinds[i])
            fail(body->context, "carried value %d changes its kind", i);
    }
}

static Value *test_condition(Call *call, Builder *b, Argument carried)
{
    Argument results = apply(call, b, region_at(call, 0), joined(b, carried, list_at(call, 3)));
    if (results.count != 1)
        fail(b->context, "its condition must give one value, but gives %d", results.count);
    return argument_as(b, results.items[0], DTYPE_BOOL);
}

/* (condition, body, carried values, other operands) */
static Argument while_loop(Builder *b, Call *call)
{
    Argument first = list_at(call, 2);
    Loop loop = begin_loop(b, NULL, test_condition(call, b, first), first);
    Argument next = apply(call, &loop.body, region_at(call, 1),
                          joined(b, loop_parameters(&loop), list_at(call, 3)));
    yield_from_loop(&loop, test_condition(call, &loop.body, next), next);
    ir_loop_finish(b, loop.node);
    return carried_as_arguments(&loop, b, loop.node->results);
}

static void refuse_inner_symbol(Size leaf, void *body)
{
    for (const Region *region = leaf->symbol ? leaf->symbol->region : NULL; region && region->owner;
         region = region->owner->parent)
        if (region == body)
            fail(leaf->context, "the results of all steps must have one shape");
}

/* Adds a carried tensor that gathers this result of every step. Its shape is known only now that
 * the body is built. */
static void stack_steps(Loop *loop, Size steps, Argument result)
{
    Builder *body = &loop->body;
    Builder outside = builder_before(body->program, loop->node);
    if (!argument_is_tensor(result))
        fail(body->context, "each step must give tensors, but gives %s",
             argument_description(result));
    Value *item = result.value;
    Shape shape = shape_with_axis(item->shape, 0, steps);
    Map place = {shape.rank, {loop->node->symbols[0]}, NULL};
    for (int k = 1; k < shape.rank; k++) {
        size_visit_leaves(shape.dims[k], refuse_inner_symbol, body->region);
        place.index[k] = size_index(k - 1, shape.dims[k]);
    }
    node_add_operand(body->program, loop->node, ir_fill(&outside, item->dtype, shape, (Scalar){0}));
    Value *stack = region_add_parameter(body->program, body->region, item->dtype, shape);
    PUSH(body->context, body->region->yields,
         ir_scatter(body, stack, item, &place, SCATTER_REPLACE, 0, NULL, NULL));
}

static Argument scan_over(Call *call, Argument carried, Argument sequences, Argument others)
{
    Builder *b = call->builder;
    Size steps = NULL;
    for (int i = 0; i < sequences.count; i++) {
        Shape shape = argument_shape(sequences.items[i]);
        if (!shape.rank)
            fail(b->context, "a sequence must be a tensor with at least one dimension");
        steps = steps ? steps : shape.dims[0];
        ir_require_equal(b, steps, shape.dims[0], "the lengths of the sequences");
    }
    if (!steps)
        fail(b->context, "it needs at least one sequence");

    Loop loop = begin_loop(b, steps, ir_integer(b, DTYPE_BOOL, 1), carried);
    Argument items = argument_list(b, sequences.count, sequences.items);
    for (int i = 0; i < items.count; i++)
        items.items[i].value =
            view_select(&loop.body, items.items[i].value, 0, loop.node->symbols[0]);
    Argument results = apply(call, &loop.body, region_at(call, 0),
                             joined(b, joined(b, loop_parameters(&loop), items), others));
    yield_from_loop(&loop, ir_integer(&loop.body, DTYPE_BOOL, 1), results);
    for (int i = loop.count; i < results.count; i++)
        stack_steps(&loop, steps, results.items[i]);
    ir_loop_finish(b, loop.node);

    Argument last = carried_as_arguments(&loop, b, loop.node->results);
    for (int i = 0; i < results.count; i++) {
        if (i < loop.count)
            results.items[i] = last.items[i];
        else
            results.items[i].value = loop.node->results[i];
    }
    return results;
}

/* (function, carried values, sequences, other operands) */
static Argument scan(Builder *b, Call *call)
{
    (void)b;
    return scan_over(call, list_at(call, 1), list_at(call, 2), list_at(call, 3));
}

/* (function, sequences, other operands) */
static Argument map(Builder *b, Call *call)
{
    return scan_over(call, argument_list(b, 0, NULL), list_at(call, 1), list_at(call, 2));
}

/* (settings..., function, operands...). The variant is the number of settings. The importer has
 * already put the casts of autocast into the function. */
static Argument wrapped(Builder *b, Call *call)
{
    int settings = call->row->variant;
    const Region *function = region_at(call, settings);
    for (int i = 0; i < call->count; i++)
        arg_at(call, i);
    return call_region(call, b, function, call->count - settings - 1,
                       call->arguments + settings + 1);
}

static const Operator control_flow[] = {
    {"higher_order.cond", .general = cond, .aliases = true, .takes_unused = true},
    {"higher_order.while_loop", .general = while_loop, .aliases = true},
    {"higher_order.scan", .general = scan, .operands = OPERANDS_AS_GIVEN},
    {"higher_order.map_impl", .general = map, .operands = OPERANDS_AS_GIVEN},
    {"higher_order.wrap_with_set_grad_enabled", .general = wrapped, .variant = 1, .aliases = true},
    {"higher_order.wrap_with_autocast", .general = wrapped, .variant = 4, .aliases = true},
};
OPERATOR_GROUP(control_flow, control_flow);
