/* The parts of formula.h that belong to no one family of operators. */
#include "operators/vocabulary.h"

#include <string.h>

DType floating_dtype(DType dtype)
{
    return dtype_is_float(dtype) ? dtype : DTYPE_F32;
}

Value *size_as(Builder *b, Size size, DType dtype)
{
    if (size_is_constant(size))
        return ir_integer(b, dtype, size->value);
    return ir_cast(b, ir_from_size(b, size), dtype);
}

Value *arg_as_or(Call *call, const char *name, DType dtype, double absent)
{
    if (!arg_given(call, name))
        return ir_number(call->builder, dtype, absent);
    return argument_as(call->builder, arg(call, name), dtype);
}

Value *times_arg(Call *call, Value *x, const char *name)
{
    Argument factor = arg(call, name);
    if (factor.kind == ARGUMENT_NONE || (factor.kind == ARGUMENT_INT && size_is(factor.size, 1)))
        return x;
    return ir_mul(call->builder, x, argument_as(call->builder, factor, x->dtype));
}

Value *plus_arg(Call *call, Value *x, const char *name)
{
    return arg_given(call, name) ? ir_add(call->builder, x, arg_as_or(call, name, x->dtype, 0)) : x;
}

Value *arg_of_rank(Call *call, const char *name, int lowest, int highest)
{
    Context *context = call->builder->context;
    Value *x = arg_tensor(call, name);
    int rank = x->shape.rank;
    if (rank < lowest || rank > highest)
        fail(context, "`%s` has shape %s, but needs at %s %d dimensions", name,
             shape_text(context, &x->shape), rank < lowest ? "least" : "most",
             rank < lowest ? lowest : highest);
    return x;
}

void arg_ints_from(Call *call, const char *name, int count, int64_t absent, int64_t lowest,
                   int64_t *items)
{
    arg_ints(call, name, count, absent, items);
    for (int i = 0; i < count; i++)
        if (items[i] < lowest || items[i] > INT32_MAX)
            fail(call->builder->context, "`%s` is %lld, but must be from %lld to %d", name,
                 (long long)items[i], (long long)lowest, INT32_MAX);
}

int arg_choice(Call *call, const char *name, const char *const *choices)
{
    Context *context = call->builder->context;
    const char *given = arg_string_or(call, name, choices[0]);
    const char *known = "";
    for (int i = 0; choices[i]; i++) {
        if (strcmp(given, choices[i]) == 0)
            return i;
        known = format_string(context, "%s%s\"%s\"", known, i ? ", " : "", choices[i]);
    }
    fail(context, "`%s` is \"%s\", but must be one of %s", name, given, known);
}

Argument tensor_results(Builder *b, int count, Value *const *values)
{
    Argument *items = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        items[i] = values[i] ? argument_tensor(values[i]) : (Argument){.kind = ARGUMENT_NONE};
    return argument_list(b, count, items);
}

Value *is_nan(Builder *b, Value *x)
{
    return ir_ne(b, x, x);
}

Value *is_infinite(Builder *b, Value *x)
{
    if (!dtype_is_float(x->dtype))
        return ir_fill(b, DTYPE_BOOL, x->shape, (Scalar){.integer = 0});
    return equals(b, ir_abs(b, x), INFINITY);
}

Value *has_sign_bit(Builder *b, Value *x)
{
    if (dtype_is_float(x->dtype))
        x = ir_elementwise(b, ELEMENT_BITCAST, x->dtype == DTYPE_F64 ? DTYPE_I64 : DTYPE_I32, &x);
    return below(b, x, 0);
}

Value *copy_sign(Builder *b, Value *magnitude, Value *sign)
{
    Value *positive = ir_abs(b, magnitude);
    Value *negative = ir_neg(b, positive);
    return ir_select(b, has_sign_bit(b, sign), negative, positive);
}

Value *polynomial(Builder *b, Value *x, int count, const double *highest_first)
{
    Value *total = number_like(b, x, highest_first[0]);
    for (int i = 1; i < count; i++)
        total = plus(b, ir_mul(b, total, x), highest_first[i]);
    return total;
}

Value *along_axis(Builder *b, Value *vector, int axis, int rank)
{
    Shape shape = {0};
    for (int i = 0; i < rank; i++)
        shape_append(&shape, i == axis ? shape_count(b->context, &vector->shape) : ir_size(b, 1));
    return ir_reshape(b, vector, shape);
}

Value *count_up(Builder *b, Size count)
{
    return ir_iota(b, shape_of(1, &count), size_index(0, count));
}

Value *positions(Builder *b, const Value *x, int axis)
{
    return along_axis(b, count_up(b, x->shape.dims[axis]), axis, x->shape.rank);
}

Value *slice_or_zero(Builder *b, Value *x, int axis, Size start, Size length)
{
    Shape shape = x->shape;
    shape.dims[axis] = length;
    Map map = map_identity(&shape);
    map.index[axis] = size_add(map.index[axis], start);
    map_require(&map, size_within(map.index[axis], x->shape.dims[axis]));
    return ir_map_or(b, x, shape, &map, number_like(b, x, 0));
}

Value *take_along(Builder *b, Value *x, int axis, Value *indices)
{
    Shape shape = x->shape;
    shape.dims[axis] = indices->shape.dims[axis];
    Map map = map_identity(&shape);
    map.index[axis] = size_index(shape.rank, x->shape.dims[axis]);
    return ir_gather(b, x, shape, &map, 1, &indices, &x->shape.dims[axis]);
}

Value *clamped_index(Builder *b, Value *position, Size extent)
{
    Value *index = at_least(b, ir_cast(b, position, DTYPE_I64), 0);
    return ir_min(b, index, ir_from_size(b, size_add_int(extent, -1)));
}

Value *element_at(Builder *b, Value *x, int axis, Size index)
{
    return ir_drop_axes(b, ir_slice(b, x, axis, index, ir_size(b, 1), 1), axis_bit(axis));
}

Value *take_rows(Builder *b, Value *x, Value *indices)
{
    return take_along(b, x, 0, along_axis(b, indices, 0, x->shape.rank));
}

void require_indices(Builder *b, Value *indices, Size extent, const char *message)
{
    Value *not_negative = ir_not(b, below(b, indices, 0));
    Value *before_end = ir_lt(b, indices, size_as(b, extent, indices->dtype));
    ir_check_all(b, ir_and(b, not_negative, before_end), CHECK_INDEX, message);
}

Size count_over(Builder *b, const Value *x, uint32_t axes)
{
    Size count = ir_size(b, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes & axis_bit(axis))
            count = size_mul(count, x->shape.dims[axis]);
    return count;
}

Value *sum_over(Builder *b, Value *x, uint32_t axes)
{
    return ir_reduce(b, ELEMENT_ADD, x, axes);
}

Value *mean_over(Builder *b, Value *x, uint32_t axes)
{
    Value *total = sum_over(b, x, axes);
    return ir_div(b, total, size_as(b, count_over(b, x, axes), x->dtype));
}

Value *drop_out(Call *call, Value *x, double rate)
{
    if (rate == 0)
        return x;
    return CALL_OPERATOR(call, "aten.dropout.default", argument_named("input", argument_tensor(x)),
                         argument_named("p", argument_float(rate)),
                         argument_named("train", argument_bool(ir_size(call->builder, 1))))
        .value;
}

Repeat repeat_begin(Builder *b, Size steps, int count, Value **carried)
{
    Node *loop = ir_loop_begin(b, steps, ir_integer(b, DTYPE_BOOL, 1), count, carried);
    for (int i = 0; i < count; i++)
        carried[i] = loop->regions[0]->parameters.items[i];
    return (Repeat){builder_at_end(b->program, loop->regions[0]), loop->symbols[0], carried};
}

void repeat_finish(Builder *b, Repeat *repeat)
{
    Region *body = repeat->body.region;
    PUSH(b->context, body->yields, ir_integer(&repeat->body, DTYPE_BOOL, 1));
    for (int i = 0; i < body->parameters.count; i++)
        PUSH(b->context, body->yields, repeat->carried[i]);
    ir_loop_finish(b, body->owner);
    for (int i = 0; i < body->parameters.count; i++)
        repeat->carried[i] = body->owner->results[i];
}
