/* Reads a call's arguments by name, and notes which ones were read. */
#include "operators/operator.h"

#include <inttypes.h>
#include <string.h>

/* Schemas disagree on the name of the first argument, even between `dropout` and `dropout_`. */
static bool is_subject(const char *name)
{
    return !strcmp(name, "self") || !strcmp(name, "input");
}

Argument arg_at(Call *call, int position)
{
    if (position >= call->count)
        return (Argument){.kind = ARGUMENT_NONE};
    call->was_read[position] = true;
    return call->arguments[position];
}

Argument arg(Call *call, const char *name)
{
    for (int i = 0; i < call->count; i++)
        if (call->arguments[i].name && !strcmp(call->arguments[i].name, name))
            return arg_at(call, i);
    if (call->count && call->arguments[0].name && is_subject(call->arguments[0].name) &&
        is_subject(name))
        return arg_at(call, 0);
    return (Argument){.kind = ARGUMENT_NONE, .name = name};
}

bool arg_given(Call *call, const char *name)
{
    return arg(call, name).kind != ARGUMENT_NONE;
}

void arg_ignore(Call *call, const char *name)
{
    arg(call, name);
}

bool arg_is_complex(Call *call, const char *name)
{
    ArgumentKind kind = arg(call, name).kind;
    return kind == ARGUMENT_COMPLEX || kind == ARGUMENT_COMPLEX_NUMBER;
}

Argument arg_list(Call *call, const char *name)
{
    Argument argument = arg(call, name);
    if (argument.kind == ARGUMENT_LIST)
        return argument;
    return argument_list(call->builder, argument.kind != ARGUMENT_NONE, &argument);
}

static NORETURN void fail_kind(Builder *b, const char *name, const char *wanted, Argument found)
{
    fail(b->context, "`%s` must be %s, but is %s", name, wanted, argument_description(found));
}

static Value *as_tensor(Builder *b, Argument argument, const char *name)
{
    if (argument.kind == ARGUMENT_TENSOR)
        return argument.value;
    if (!argument_is_number(argument))
        fail_kind(b, name, "a real tensor", argument);
    return argument_as(b, argument, promote_arguments(b, 1, &argument));
}

Value *arg_tensor(Call *call, const char *name)
{
    return as_tensor(call->builder, arg(call, name), name);
}

Value *arg_tensor_or_null(Call *call, const char *name)
{
    return arg_given(call, name) ? arg_tensor(call, name) : NULL;
}

ValueList arg_optional_tensors(Call *call, const char *name)
{
    Builder *b = call->builder;
    Argument list = arg_list(call, name);
    ValueList values = {0};
    for (int i = 0; i < list.count; i++)
        PUSH(b->context, values,
             list.items[i].kind == ARGUMENT_NONE ? NULL : as_tensor(b, list.items[i], name));
    return values;
}

ValueList arg_tensors(Call *call, const char *name)
{
    ValueList values = arg_optional_tensors(call, name);
    for (int i = 0; i < values.count; i++)
        if (!values.items[i])
            fail(call->builder->context, "item %d of `%s` is missing", i, name);
    return values;
}

Size argument_size(Builder *b, Argument argument, const char *name)
{
    if (argument.kind == ARGUMENT_INT || argument.kind == ARGUMENT_BOOL)
        return argument.size;
    if (argument.kind != ARGUMENT_TENSOR || dtype_is_float(argument.value->dtype))
        fail_kind(b, name, "an integer", argument);
    Range range = argument.value->dtype == DTYPE_BOOL ? (Range){0, 1} : RANGE_ANY;
    return ir_read(b, ir_reshape(b, argument.value, (Shape){0}), range);
}

Size arg_size(Call *call, const char *name)
{
    return argument_size(call->builder, arg(call, name), name);
}

Size arg_size_or(Call *call, const char *name, Size absent)
{
    return arg_given(call, name) ? arg_size(call, name) : absent;
}

Shape arg_sizes(Call *call, const char *name)
{
    Argument list = arg_list(call, name);
    Shape shape = {0};
    Builder *b = call->builder;
    for (int i = 0; i < list.count; i++)
        shape_append(&shape, ir_name_size(b, argument_size(b, list.items[i], name)));
    return shape;
}

static int64_t known_int(Builder *b, Argument argument, const char *name)
{
    Size size = argument_size(b, argument, name);
    if (!size_is_constant(size))
        fail(b->context, "`%s` must be known at compile time, but is %s", name, size_text(size));
    return size->value;
}

int64_t arg_int(Call *call, const char *name)
{
    return known_int(call->builder, arg(call, name), name);
}

int64_t arg_int_or(Call *call, const char *name, int64_t absent)
{
    return arg_given(call, name) ? arg_int(call, name) : absent;
}

void arg_ints(Call *call, const char *name, int count, int64_t absent, int64_t *items)
{
    Builder *b = call->builder;
    Argument list = arg_list(call, name);
    if (list.count > 1 && list.count != count)
        fail(b->context, "`%s` must have %d items, but has %d", name, count, list.count);
    for (int i = 0; i < count; i++)
        items[i] = list.count ? known_int(b, list.items[list.count > 1 ? i : 0], name) : absent;
}

double arg_float_or(Call *call, const char *name, double absent)
{
    Argument argument = arg(call, name);
    if (argument.kind == ARGUMENT_NONE)
        return absent;
    if (argument.kind == ARGUMENT_INT || argument.kind == ARGUMENT_BOOL)
        return (double)arg_int(call, name);
    if (argument.kind != ARGUMENT_FLOAT || argument.value)
        fail_kind(call->builder, name, "a number that is known at compile time", argument);
    return argument.real;
}

bool arg_bool_or(Call *call, const char *name, bool absent)
{
    if (!arg_given(call, name))
        return absent;
    Builder *b = call->builder;
    Size is_true = size_not(size_equal(arg_size(call, name), ir_size(b, 0)));
    return ir_decide(b, is_true, absent, format_string(b->context, "whether `%s` is true", name));
}

const char *arg_string_or(Call *call, const char *name, const char *absent)
{
    Argument argument = arg(call, name);
    if (argument.kind == ARGUMENT_NONE)
        return absent;
    if (argument.kind != ARGUMENT_STRING)
        fail_kind(call->builder, name, "a string", argument);
    return argument.string;
}

DType arg_dtype_or(Call *call, const char *name, DType absent)
{
    const char *text = arg_string_or(call, name, NULL);
    DType dtype = absent;
    bool is_complex = false;
    if (text && (!dtype_parse(text, &dtype, &is_complex) || is_complex))
        fail(call->builder->context, "the type %s is not supported here", text);
    return dtype;
}

int wrap_axis(Builder *b, int64_t axis, int rank)
{
    int extent = rank ? rank : 1;
    if (axis < -extent || axis >= extent)
        fail(b->context, "dimension %" PRId64 " is out of range for a tensor of rank %d", axis,
             rank);
    return (int)(axis < 0 ? axis + extent : axis);
}

int arg_axis(Call *call, const char *name, int rank)
{
    return wrap_axis(call->builder, arg_int(call, name), rank);
}

int arg_axis_or(Call *call, const char *name, int rank, int absent)
{
    return wrap_axis(call->builder, arg_int_or(call, name, absent), rank);
}

uint32_t arg_axes(Call *call, const char *name, int rank)
{
    Builder *b = call->builder;
    Argument list = arg_list(call, name);
    uint32_t all = (1U << rank) - 1;
    uint32_t axes = 0;
    for (int i = 0; i < list.count; i++) {
        int axis = wrap_axis(b, known_int(b, list.items[i], name), rank);
        if (axes >> axis & 1)
            fail(b->context, "dimension %d appears twice in `%s`", axis, name);
        axes |= 1U << axis;
    }
    return list.count ? axes & all : all;
}
