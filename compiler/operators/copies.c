/* Copies and conversions. Several of them give back their operand itself when there is nothing to
 * do, and a later write then reaches that operand. They must do so exactly when eager does. */
#include "operators/element_type.h"
#include "operators/geometry.h"

static Argument arg_any_tensor(Call *call, const char *name)
{
    Argument argument = arg(call, name);
    return argument.kind == ARGUMENT_COMPLEX ? argument : argument_tensor(arg_tensor(call, name));
}

static Argument in_format(Builder *b, Argument x, Format format)
{
    if (format == FORMAT_CHANNELS_LAST && x.kind == ARGUMENT_COMPLEX)
        return x;
    if (format == FORMAT_CHANNELS_LAST)
        require_rank(b, x.value, 4, 5);
    if (format != FORMAT_PRESERVE)
        x.value = ir_view_contiguous(b, x.value, format);
    return x;
}

static Argument contiguous(Builder *b, Call *call)
{
    return in_format(b, arg_any_tensor(call, "self"), arg_format(call, FORMAT_CONTIGUOUS));
}

/* The variant is 1 if it always copies. */
static Argument convert(Builder *b, Call *call)
{
    Argument x = arg_any_tensor(call, arg_given(call, "a") ? "a" : "self");
    ElementType from = argument_type(b, x);
    ElementType to = arg_given(call, "other") ? argument_type(b, arg(call, "other"))
                                              : arg_element_type(call, from);
    Format format = arg_format(call, FORMAT_PRESERVE);
    if (arg_bool_or(call, "copy", call->row->variant) || to.dtype != from.dtype ||
        to.is_complex != from.is_complex)
        return argument_fresh(b, argument_converted(b, x, to), format, x);
    /* To `to`, whatever cannot be channels last counts as contiguous. */
    int rank = argument_shape(x).rank;
    return format == FORMAT_CONTIGUOUS && rank != 4 && rank != 5 ? x : in_format(b, x, format);
}

static Argument spread_over_self(Call *call, Argument source)
{
    Builder *b = call->builder;
    Argument x = arg_any_tensor(call, "self");
    Shape shape = argument_shape(x);
    /* Assignment to a slice drops leading axes of size 1. */
    while (argument_shape(source).rank > shape.rank && size_is(source.value->shape.dims[0], 1))
        source.value = ir_drop_axes(b, source.value, 1);
    return argument_spread(b, source, argument_type(b, x), shape);
}

static Argument copy(Builder *b, Call *call)
{
    (void)b;
    return spread_over_self(call, arg(call, "src"));
}

static Argument fill(Builder *b, Call *call)
{
    return spread_over_self(call,
                            call->row->variant ? argument_int(ir_size(b, 0)) : arg(call, "value"));
}

/* Tensor.view(dtype). The parts of complex numbers are elements of the last axis. */
static Argument reinterpret(Builder *b, Call *call)
{
    Argument x = arg_any_tensor(call, "self");
    ElementType from = argument_type(b, x);
    ElementType to = arg_element_type(call, from);
    if (from.dtype == to.dtype && from.is_complex == to.is_complex)
        return x;
    Shape shape = argument_shape(x);
    if (from.is_complex || to.is_complex)
        require_rank(b, argument_part(b, x, 0).value, 1, MAX_RANK);
    if (from.is_complex) {
        shape.dims[shape.rank - 1] = size_mul_int(shape.dims[shape.rank - 1], 2);
        x.value = ir_view_reshape(b, x.value, shape);
    }
    Value *result = ir_view_bytes_as(b, x.value, to.dtype);
    if (!to.is_complex)
        return argument_tensor(result);
    shape.dims[shape.rank - 1] = size_div_int(result->shape.dims[shape.rank - 1], 2);
    shape_append(&shape, ir_size(b, 2));
    return argument_complex(ir_view_reshape(b, result, shape));
}

/* A tensor that grows moves to new storage. */
static Value *resize(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *model = arg_tensor_or_null(call, "the_template");
    Shape shape = model ? model->shape : arg_shape(call, "size");
    Size wanted = shape_count(b->context, &shape);
    Size present = shape_count(b->context, &x->shape);
    if (arg_format(call, FORMAT_CONTIGUOUS) != FORMAT_CONTIGUOUS)
        fail(b->context, "only the contiguous format is supported");
    Size strides[MAX_RANK];
    Size stride = ir_size(b, 1);
    for (int k = shape.rank - 1; k >= 0; k--) {
        strides[k] = stride;
        stride = size_mul(stride, shape.dims[k]);
    }
    if (ir_decide(b, size_less_equal(wanted, present), !size_is(present, 0), "whether it shrinks"))
        return ir_view_strided(b, x, shape, strides, NULL);
    ir_require_equal(b, present, ir_size(b, 0), "the size of a tensor that grows and 0");
    return ir_fresh(b, ir_fill(b, x->dtype, shape, (Scalar){0}), FORMAT_CONTIGUOUS, 0, NULL);
}

static const Operator copies[] = {
    {"aten.contiguous", .general = contiguous, .aliases = true},
    {"aten.to", .general = convert, .aliases = true},
    {"aten.type_as", .general = convert, .aliases = true},
    {"aten.cpu", .general = convert, .aliases = true},
    {"aten._to_copy", .general = convert, .variant = 1, .aliases = true},
    {"aten.clone", .general = convert, .variant = 1, .aliases = true},
    {"prims.convert_element_type", .general = convert, .variant = 1, .aliases = true},
    {"aten.copy", .general = copy, .format = FORMAT_PRESERVE, .operands = OPERANDS_AS_GIVEN},
    {"aten.fill", .general = fill, .format = FORMAT_PRESERVE, .operands = OPERANDS_AS_GIVEN},
    {"aten.zero", .general = fill, .variant = 1, .format = FORMAT_PRESERVE,
     .operands = OPERANDS_AS_GIVEN},
    {"aten.view.dtype", .general = reinterpret, .aliases = true},
    {"aten.resize", resize, VIEWS},
    {"aten.resize_as", resize, VIEWS},
};
OPERATOR_GROUP(copies, copies);
