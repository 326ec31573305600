/* A tensor of the state is a constant that is written. If its shape changes it lies in the corner
 * of one that has its largest shape. Integers and changing sizes are the variables of variables.h,
 * and each of their leaders is one more constant. */
#include "operators/state.h"

#include "operators/apply.h"
#include "operators/regions.h"
#include "operators/variables.h"
#include "support/table.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const char *name;
    Argument initial;
    Constant first; /* of a tensor or a float */
    int variable;   /* of an integer, or of a tensor's first axis */
    Constant *room; /* in this round */
    int round;
} State;

struct States {
    Context *context;
    Table *by_name;
    Variables variables;
    int round;

    /* Of this round. */
    LIST(const char *) unknown; /* names that were stored before any load gave their type */
    Constant **leaders;         /* by variable */
    SizeList first_sizes;       /* the variables in the first function, which --max names */
    SizeList sizes;             /* and in the current one */
    const Region *storing;      /* where the last transition takes place */
};

States *states_new(Context *context)
{
    States *states = NEW(context, States);
    *states = (States){.context = context,
                       .by_name = table_new(context),
                       .variables = {.context = context},
                       .round = 1};
    return states;
}

static Array scalar_array(Context *context, DType dtype, Scalar value)
{
    Array array = array_new(context, dtype, 0, NULL);
    memcpy(array.data, &value, sizeof value);
    return array;
}

static Constant *leader_constant(States *states, int index)
{
    Context *context = states->context;
    const Variable *variable = &states->variables.items.items[index];
    if (!states->leaders[index]) {
        states->leaders[index] = NEW(context, Constant);
        *states->leaders[index] = (Constant){
            .name = variable->kind == VARIABLE_EXTENT
                        ? format_string(context, "%s.size", variable->name)
                        : variable->name,
            .array = scalar_array(context, DTYPE_I64, (Scalar){.integer = variable->first->value})};
    }
    return states->leaders[index];
}

void states_begin_function(States *states, Builder *b)
{
    const Variables *variables = &states->variables;
    int count = variables->items.count;
    bool is_first = !states->leaders;
    if (is_first)
        states->leaders = NEW_ARRAY(b->context, Constant *, count);
    Value **stored = NEW_ARRAY(b->context, Value *, count);
    for (int i = 0; i < count; i++)
        if (variables_is_leader(variables, i))
            stored[i] = ir_constant(b, leader_constant(states, i));
    states->sizes = variables_define(variables, b, NULL, stored);
    states->storing = NULL;
    if (is_first)
        states->first_sizes = states->sizes;
    for (int i = 0; i < count; i++) {
        if (!stored[i])
            continue;
        Symbol *own = states->sizes.items[i]->symbol, *first = states->first_sizes.items[i]->symbol;
        own->cap = first->cap;
        own->cap_origin = first->cap_origin;
        own->label = first->label;
    }
    for (int i = 0; i < count && variables->are_bounded; i++)
        if (variables->items.items[i].kind == VARIABLE_EXTENT)
            size_bound_outside(states->sizes.items[i], NULL, true);
}

bool states_end_round(States *states)
{
    Variables *variables = &states->variables;
    bool is_stale = false;
    for (int i = 0; i < states->unknown.count; i++)
        is_stale |= table_get_string(states->by_name, states->unknown.items[i]) != NULL;
    is_stale = is_stale || variables_revise(variables, NULL) ||
               (!variables->are_bounded && variables_bound(variables, 1, false));
    variables->transitions.count = states->unknown.count = 0;
    states->leaders = NULL;
    states->round++;
    return is_stale;
}

static Constant initial_constant(Builder *b, const char *name, Argument initial)
{
    if (initial.kind == ARGUMENT_FLOAT && !initial.value)
        return (Constant){.name = name,
                          .array = scalar_array(b->context, DTYPE_F64, (Scalar){initial.real})};
    const Value *x = initial.value;
    while (value_is(x, OP_VIEW) &&
           map_is_identity(x->node->attributes.maps[0], &x->node->operands[0]->shape, &x->shape))
        x = x->node->operands[0];
    if (!value_is(x, OP_CONSTANT))
        fail(b->context, "the first value of the state `%s` must be a constant", name);
    const Constant *given = x->node->attributes.constant;
    return (Constant){.name = name, .array = given->array, .strides = given->strides};
}

static State *declare(States *states, Call *call, const char *name, Argument initial)
{
    Builder *b = call->builder;
    Variables *variables = &states->variables;
    State *state = NEW(b->context, State);
    *state = (State){.name = name, .initial = initial, .variable = variables->items.count};
    require_alike(b, initial, initial, "the first values of the state");
    int64_t largest = call_observed(call, 1);
    if (!argument_is_size(initial))
        state->first = initial_constant(b, name, initial);
    else if (size_is_constant(initial.size))
        variables_add(variables, name, initial.kind == ARGUMENT_INT ? VARIABLE_INT : VARIABLE_BOOL,
                      initial.size, largest);
    else
        fail(b->context, "the first value of the state `%s` must be a constant", name);
    for (int axis = 0; axis < state->first.array.rank; axis++)
        variables_add(variables, name, VARIABLE_EXTENT, initial.value->shape.dims[axis], largest);
    for (int i = state->variable; i < variables->items.count; i++)
        PUSH(b->context, states->sizes, variables->items.items[i].first);
    table_set_string(states->by_name, name, state);
    return state;
}

static Shape shape_now(const States *states, const State *state)
{
    return shape_of(state->first.array.rank, states->sizes.items + state->variable);
}

static void copy_to_corner(const Array *room, const Array *array)
{
    int64_t count = array_count(array), bytes = dtype_bytes(array->dtype);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = 0, stride = 1, rest = i;
        for (int axis = array->rank - 1; axis >= 0; axis--) {
            position += rest % array->dims[axis] * stride;
            rest /= array->dims[axis];
            stride *= room->dims[axis];
        }
        memcpy((char *)room->data + position * bytes, (const char *)array->data + i * bytes,
               (size_t)bytes);
    }
}

/* The symbol that bounds the first axis that changes. */
static const Symbol *bounding_symbol(const States *states, const State *state)
{
    const Symbol *found = NULL;
    for (int axis = 0; axis < state->first.array.rank; axis++) {
        const Variable *variable = &states->variables.items.items[state->variable + axis];
        if (!variable->increment && (!found || !found->is_capped))
            found = states->first_sizes.items[variable->leader]->symbol;
    }
    return found;
}

/* NULL while the sizes have no bounds yet. */
static Value *room_of(States *states, Builder *b, State *state)
{
    const Symbol *bounding = bounding_symbol(states, state);
    if (!bounding)
        return ir_constant(b, &state->first);
    if (!states->variables.are_bounded)
        return NULL;
    if (state->round != states->round) {
        const Array *first = &state->first.array;
        int64_t dims[MAX_RANK];
        double bytes = dtype_bytes(first->dtype);
        for (int axis = 0; axis < first->rank; axis++) {
            const Variable *variable = &states->variables.items.items[state->variable + axis];
            dims[axis] = variable->increment
                             ? first->dims[axis]
                             : size_range(states->first_sizes.items[state->variable + axis]).high;
            bytes *= (double)dims[axis];
            if (dims[axis] < first->dims[axis])
                fail(b->context, "--max %s: the state `%s` starts with a size of %" PRId64,
                     bounding->name, state->name, first->dims[axis]);
        }
        if (bytes > 0x1p34)
            fail(b->context,
                 "the state `%s` could take %.3g bytes: lower its bound with --max %s=N",
                 state->name, bytes, bounding->name);
        state->room = NEW(b->context, Constant);
        *state->room = (Constant){.name = state->name,
                                  .array = array_new(b->context, first->dtype, first->rank, dims)};
        copy_to_corner(&state->room->array, first);
        state->round = states->round;
    }
    return ir_constant(b, state->room);
}

static Argument load(Builder *b, Call *call)
{
    States *states = call->states;
    const char *name = arg_string_or(call, "name", "");
    Argument result = arg(call, "initial");
    State *state = table_get_string(states->by_name, name);
    state = state ? state : declare(states, call, name, result);
    require_alike(b, state->initial, result, "the first values of the state");
    if (argument_is_size(result)) {
        result.size = states->sizes.items[state->variable];
        return result;
    }
    Shape shape = shape_now(states, state);
    Value *x = room_of(states, b, state);
    if (bounding_symbol(states, state))
        x = x ? ir_corner(b, x, shape) : ir_undefined(b, state->first.array.dtype, shape);
    result.value = ir_fresh(b, x, FORMAT_PRESERVE, 1, &x);
    return result;
}

/* Stores that follow one another in a region take place together. */
static void store_variable(States *states, Builder *b, int index, Size size)
{
    Variables *variables = &states->variables;
    int count = variables->items.count;
    if (states->storing != b->region ||
        variables->transitions.items[variables->transitions.count - 1].next.count != count)
        PUSH(b->context, variables->transitions,
             (Transition){{.given = region_condition(b->context, b->region)},
                          states->sizes,
                          {NEW_ARRAY(b->context, Size, count), count, count}});
    states->storing = b->region;
    variables->transitions.items[variables->transitions.count - 1].next.items[index] = size;
    if (variables_is_leader(variables, index))
        ir_write(b, ir_constant(b, leader_constant(states, index)), ir_from_size(b, size));
}

static void store_tensor(States *states, Builder *b, State *state, Value *x)
{
    for (int axis = 0; axis < x->shape.rank; axis++)
        store_variable(states, b, state->variable + axis, x->shape.dims[axis]);
    Value *room = room_of(states, b, state);
    const Symbol *bounding = bounding_symbol(states, state);
    Map same = map_identity(&state->initial.value->shape);
    if (!bounding)
        ir_write(b, room, ir_map(b, x, room->shape, &same));
    else if (room)
        ir_write(b, room,
                 ir_place(b, x, room,
                          format_string(b->context,
                                        "the state `%s` would outgrow %s, the most that memory was "
                                        "planned for: compile with --max %s=N",
                                        state->name, shape_text(b->context, &room->shape),
                                        bounding->name)));
}

static Argument store(Builder *b, Call *call)
{
    States *states = call->states;
    const char *name = arg_string_or(call, "name", "");
    Argument value = arg(call, "value");
    State *state = table_get_string(states->by_name, name);
    if (!state)
        PUSH(b->context, states->unknown, name);
    if (!state || value.kind == ARGUMENT_UNUSED)
        return argument_list(b, 0, NULL);
    require_alike(b, state->initial, value,
                  format_string(b->context, "the first and the next value of `%s`", name));
    if (argument_is_size(value))
        store_variable(states, b, state->variable, value.size);
    else if (value.kind == ARGUMENT_FLOAT)
        ir_write(b, room_of(states, b, state), argument_as(b, value, DTYPE_F64));
    else
        store_tensor(states, b, state, value.value);
    return argument_list(b, 0, NULL);
}

static const Operator state[] = {
    {"ingot.load", .general = load, .aliases = true},
    {"ingot.store", .general = store, .aliases = true, .has_effect = true, .takes_unused = true},
};
OPERATOR_GROUP(state, state);
