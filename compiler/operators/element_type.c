/* Conversions between real and complex tensors of any element type. */
#include "operators/element_type.h"

ElementType argument_type(Builder *b, Argument argument)
{
    return (ElementType){promote_arguments(b, 1, &argument),
                         argument.kind == ARGUMENT_COMPLEX ||
                             argument.kind == ARGUMENT_COMPLEX_NUMBER};
}

ElementType arg_element_type(Call *call, ElementType absent)
{
    const char *name = arg_string_or(call, "dtype", NULL);
    if (name && !dtype_parse(name, &absent.dtype, &absent.is_complex))
        fail(call->builder->context, "the type %s is not supported", name);
    return absent;
}

Argument argument_converted(Builder *b, Argument argument, ElementType type)
{
    if (type.is_complex && argument.kind == ARGUMENT_COMPLEX)
        return argument_complex(ir_cast(b, argument.value, type.dtype));
    Value *real = argument_as(b, argument_part(b, argument, 0), type.dtype);
    if (!type.is_complex && !(type.dtype == DTYPE_BOOL && argument_type(b, argument).is_complex))
        return argument_tensor(real);
    Value *imaginary = argument_as(b, argument_part(b, argument, 1), type.dtype);
    return type.is_complex ? argument_from_parts(b, real, imaginary)
                           : argument_tensor(ir_binary(b, ELEMENT_OR, real, imaginary));
}

Argument argument_spread(Builder *b, Argument argument, ElementType type, Shape shape)
{
    argument = argument_converted(b, argument, type);
    if (type.is_complex)
        shape_append(&shape, ir_size(b, 2));
    argument.value = ir_broadcast(b, argument.value, shape);
    return argument;
}

/* Pairs are always taken to be contiguous. */
Argument argument_fresh(Builder *b, Argument tensor, Format format, Argument like)
{
    int rank = argument_shape(tensor).rank;
    if (format == FORMAT_CHANNELS_LAST && rank != 4 && rank != 5)
        fail(b->context, "channels_last needs a tensor of 4 or 5 dimensions, but it has %d", rank);
    bool has_like = format == FORMAT_PRESERVE && argument_is_tensor(like);
    if (tensor.kind == ARGUMENT_COMPLEX || (format == FORMAT_PRESERVE && !has_like)) {
        format = FORMAT_CONTIGUOUS;
        has_like = false;
    }
    Value *model = has_like ? argument_part(b, like, 0).value : NULL;
    tensor.value = ir_fresh(b, tensor.value, format, has_like, &model);
    return tensor;
}
