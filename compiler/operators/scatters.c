/* Writing and combining elements along one axis, at indices that come from a tensor. */
#include "operators/geometry.h"

#include <string.h>

/* Where each element of a tensor of updates goes. */
typedef struct {
    Map map;
    Value *indices; /* in the shape of the updates */
    Size extent;
} Destination;

static Value *scatter_to(Builder *b, Value *x, const Destination *to, Value *updates,
                         ElementOp combine)
{
    return ir_scatter(b, x, ir_broadcast(b, updates, to->indices->shape), &to->map, combine, 1,
                      &to->indices, &to->extent);
}

static Value *floor_divide(Builder *b, Value *x, Value *positive)
{
    Value *quotient = ir_div(b, x, positive);
    if (dtype_is_float(x->dtype))
        return quotient;
    Value *is_too_high = ir_binary(b, ELEMENT_LT, x, ir_mul(b, quotient, positive));
    return ir_sub(b, quotient, ir_cast(b, is_too_high, x->dtype));
}

/* Follows the arguments `reduce` and `include_self`. The variant is 1 if the default is to add. */
static Value *reduce_into(Call *call, Value *x, const Destination *to, Value *updates)
{
    static const struct {
        const char *name;
        ElementOp op;
    } reductions[] = {
        {"", SCATTER_REPLACE}, {"add", ELEMENT_ADD},  {"sum", ELEMENT_ADD},
        {"mean", ELEMENT_ADD}, {"prod", ELEMENT_MUL}, {"multiply", ELEMENT_MUL},
        {"amax", ELEMENT_MAX}, {"amin", ELEMENT_MIN},
    };
    Builder *b = call->builder;
    const char *name = arg_string_or(call, "reduce", call->row->variant ? "add" : "");
    size_t row = 0;
    while (strcmp(reductions[row].name, name) != 0)
        if (++row == COUNT_OF(reductions))
            fail(b->context, "there is no reduction \"%s\"", name);
    ElementOp op = reductions[row].op;

    bool includes_self = arg_bool_or(call, "include_self", true);
    if (!includes_self && op != SCATTER_REPLACE)
        x = scatter_to(b, x, to, ir_fill(b, x->dtype, (Shape){0}, element_identity(op, x->dtype)),
                       SCATTER_REPLACE);
    x = scatter_to(b, x, to, updates, op);
    if (strcmp(name, "mean") != 0)
        return x;
    Value *counts = ir_broadcast(b, ir_integer(b, x->dtype, includes_self), x->shape);
    counts = scatter_to(b, counts, to, ir_integer(b, x->dtype, 1), ELEMENT_ADD);
    return floor_divide(b, x, ir_binary_number(b, ELEMENT_MAX, counts, 1));
}

/* `src` may be larger than `index`, and then its corner is used. */
static Value *scatter(Builder *b, Call *call)
{
    Value *self = arg_tensor(call, "self");
    Value *x = at_least_vector(b, self);
    int axis = arg_axis(call, "dim", x->shape.rank);
    Value *index = at_least_vector(b, arg_tensor(call, "index"));
    Value *updates = argument_as(b, arg(call, arg_given(call, "src") ? "src" : "value"), x->dtype);
    if (size_is(shape_count(b->context, &index->shape), 0)) {
        arg_ignore(call, "reduce");
        arg_ignore(call, "include_self");
        return self;
    }
    Destination to = {.map = along_axis_map(b, x, axis, index), .extent = x->shape.dims[axis]};
    to.indices = checked_indices(b, index, to.extent, false);
    if (updates->shape.rank) {
        Map corner = along_axis_map(b, updates, -1, index);
        updates = ir_map(b, updates, index->shape, &corner);
    }
    return ir_reshape(b, reduce_into(call, x, &to, updates), self->shape);
}

/* index_copy, index_add, index_reduce and index_fill, whose indices alone may be negative. */
static Value *index_update(Builder *b, Call *call)
{
    Value *self = arg_tensor(call, "self");
    Value *x = at_least_vector(b, self);
    int axis = arg_axis(call, "dim", x->shape.rank);
    Value *index = at_least_vector(b, arg_tensor(call, "index"));
    require_rank(b, index, 1, 1);
    bool fills = arg_given(call, "value");
    Value *updates = argument_as(b, arg(call, fills ? "value" : "source"), x->dtype);
    if (arg_given(call, "alpha"))
        updates = ir_mul(b, updates, argument_as(b, arg(call, "alpha"), x->dtype));

    /* Eager looks at no index if there is nothing to fill. */
    for (int other = 0; fills && other < x->shape.rank; other++)
        if (other != axis && size_is(x->shape.dims[other], 0))
            return self;

    Shape shape = x->shape;
    shape.dims[axis] = index->shape.dims[0];
    Destination to = {.map = map_identity(&shape), .extent = x->shape.dims[axis]};
    to.indices = ir_map(b, checked_indices(b, index, to.extent, fills), shape,
                        &(Map){.rank = 1, .index = {to.map.index[axis]}});
    to.map.index[axis] = size_index(shape.rank, to.extent);
    return ir_reshape(b, reduce_into(call, x, &to, updates), self->shape);
}

static Value *put(Builder *b, Call *call)
{
    Value *self = arg_tensor(call, "self");
    Value *x = flattened(b, self);
    Destination to = {.map = {1, {size_index(1, x->shape.dims[0])}, NULL},
                      .extent = x->shape.dims[0]};
    to.indices = checked_indices(b, flattened(b, arg_tensor(call, "index")), to.extent, true);
    x = scatter_to(b, x, &to, flattened(b, arg_tensor(call, "source")),
                   arg_bool_or(call, "accumulate", false) ? ELEMENT_ADD : SCATTER_REPLACE);
    return ir_reshape(b, x, self->shape);
}

static const Operator scatters[] = {
    {"aten.scatter.src", scatter, .format = FORMAT_PRESERVE, MOVES},
    {"aten.scatter", scatter, .format = FORMAT_PRESERVE},
    {"aten.scatter_add", scatter, .variant = 1, .format = FORMAT_PRESERVE},
    {"aten.scatter_reduce", scatter, .format = FORMAT_PRESERVE},
    {"aten.index_copy", index_update, .format = FORMAT_PRESERVE, MOVES},
    {"aten.index_fill", index_update, .format = FORMAT_PRESERVE, MOVES},
    {"aten.index_add", index_update, .variant = 1, .format = FORMAT_PRESERVE},
    {"aten.index_reduce", index_update, .format = FORMAT_PRESERVE},
    {"aten.put", put, .format = FORMAT_PRESERVE},
};
OPERATOR_GROUP(scatters, scatters);
