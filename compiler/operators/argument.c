/* Makes and converts arguments, with PyTorch's rules for promoting their types. */
#include "operators/operator.h"

#include <string.h>

Argument argument_tensor(Value *value)
{
    return (Argument){.kind = value ? ARGUMENT_TENSOR : ARGUMENT_NONE, .value = value};
}

Argument argument_complex(Value *pairs)
{
    return (Argument){.kind = ARGUMENT_COMPLEX, .value = pairs};
}

Argument argument_int(Size size)
{
    return (Argument){.kind = ARGUMENT_INT, .size = size};
}

Argument argument_bool(Size condition)
{
    return (Argument){.kind = ARGUMENT_BOOL, .size = condition};
}

Argument argument_float(double real)
{
    return (Argument){.kind = ARGUMENT_FLOAT, .real = real};
}

Argument argument_string(const char *string)
{
    return (Argument){.kind = ARGUMENT_STRING, .string = string};
}

Argument argument_list(Builder *b, int count, const Argument *items)
{
    return (Argument){.kind = ARGUMENT_LIST,
                      .count = count,
                      .items = duplicate(b->context, items, (size_t)count, sizeof *items)};
}

Argument argument_named(const char *name, Argument argument)
{
    argument.name = name;
    return argument;
}

bool argument_is_tensor(Argument argument)
{
    return argument.kind == ARGUMENT_TENSOR || argument.kind == ARGUMENT_COMPLEX;
}

bool argument_is_number(Argument argument)
{
    return argument.kind == ARGUMENT_INT || argument.kind == ARGUMENT_BOOL ||
           argument.kind == ARGUMENT_FLOAT;
}

Shape argument_shape(Argument argument)
{
    if (!argument_is_tensor(argument))
        return (Shape){0};
    const Shape *shape = &argument.value->shape;
    return shape_of(shape->rank - (argument.kind == ARGUMENT_COMPLEX), shape->dims);
}

const char *argument_description(Argument argument)
{
    static const char *const descriptions[] = {
        [ARGUMENT_NONE] = "missing",
        [ARGUMENT_VALUE] = "a value",
        [ARGUMENT_TENSOR] = "a tensor",
        [ARGUMENT_COMPLEX] = "a complex tensor",
        [ARGUMENT_INT] = "an integer",
        [ARGUMENT_BOOL] = "a bool",
        [ARGUMENT_FLOAT] = "a float",
        [ARGUMENT_COMPLEX_NUMBER] = "a complex number",
        [ARGUMENT_STRING] = "a string",
        [ARGUMENT_LIST] = "a list",
        [ARGUMENT_REGION] = "a function",
        [ARGUMENT_UNUSED] = "a value that this path does not give",
    };
    if (argument.kind == ARGUMENT_FLOAT && argument.value)
        return "a float that is computed at run time";
    return descriptions[argument.kind];
}

bool dtype_parse(const char *name, DType *dtype, bool *is_complex)
{
    *is_complex = !strcmp(name, "complex64") || !strcmp(name, "complex128");
    if (*is_complex)
        name = strcmp(name, "complex64") ? "float64" : "float32";
    for (DType candidate = 0; candidate < DTYPE_COUNT; candidate++) {
        if (!strcmp(name, dtype_user_name(candidate))) {
            *dtype = candidate;
            return true;
        }
    }
    return false;
}

Value *argument_as(Builder *b, Argument argument, DType dtype)
{
    switch (argument.kind) {
    case ARGUMENT_TENSOR:
        return ir_cast(b, argument.value, dtype);
    case ARGUMENT_INT:
    case ARGUMENT_BOOL:
        return size_is_constant(argument.size) ? ir_integer(b, dtype, argument.size->value)
                                               : ir_cast(b, ir_from_size(b, argument.size), dtype);
    case ARGUMENT_FLOAT:
        return argument.value ? ir_cast(b, argument.value, dtype)
                              : ir_number(b, dtype, argument.real);
    default:
        fail(b->context, "`%s` must be a real tensor or number, but is %s",
             argument.name ? argument.name : "an operand", argument_description(argument));
    }
}

Argument argument_part(Builder *b, Argument argument, int part)
{
    Argument result = argument;
    if (argument.kind == ARGUMENT_COMPLEX) {
        Shape shape = argument_shape(argument);
        Map map = map_identity(&shape);
        map.index[map.rank++] = ir_size(b, part);
        result = argument_tensor(ir_view(b, argument.value, shape, &map));
    } else if (argument.kind == ARGUMENT_COMPLEX_NUMBER) {
        result = argument_float(part ? argument.imaginary : argument.real);
    } else if (part && argument.kind == ARGUMENT_TENSOR) {
        result.value = ir_fill(b, argument.value->dtype, argument.value->shape, (Scalar){0});
    } else if (part) {
        result = argument_float(0);
    }
    return argument_named(argument.name, result);
}

Argument argument_from_parts(Builder *b, Value *real, Value *imaginary)
{
    Shape shape = ir_broadcast_shapes(b, &real->shape, &imaginary->shape);
    Value *parts[] = {ir_unsqueeze(b, ir_broadcast(b, real, shape), shape.rank),
                      ir_unsqueeze(b, ir_broadcast(b, imaginary, shape), shape.rank)};
    return argument_complex(ir_concat(b, 2, parts, shape.rank));
}

/* Bool, integer, float. */
static int category(DType dtype)
{
    return dtype_is_float(dtype) ? 2 : dtype != DTYPE_BOOL;
}

DType promote_types(DType x, DType y)
{
    if (x == y || category(x) != category(y))
        return category(x) > category(y) ? x : y;
    DType wider = dtype_bytes(x) > dtype_bytes(y) ? x : y;
    if (dtype_is_float(x))
        return dtype_bytes(x) == dtype_bytes(y) ? DTYPE_F32 : wider;
    if (dtype_kind(x) == dtype_kind(y))
        return wider;
    DType with_sign = dtype_kind(x) == KIND_SIGNED ? x : y;
    int unsigned_bytes = dtype_bytes(with_sign == x ? y : x);
    if (dtype_bytes(with_sign) > unsigned_bytes)
        return with_sign;
    if (unsigned_bytes == 1)
        return DTYPE_I16;
    return unsigned_bytes == 2 ? DTYPE_I32 : DTYPE_I64;
}

/* Tensors with dimensions outrank those without, which outrank Python numbers. A lower tier counts
 * only if it is of a higher category. A complex operand gives the type of its parts. */
DType promote_arguments(Builder *b, int count, const Argument *arguments)
{
    enum { DIMENSIONED, ZERO_RANK, NUMBER, TIER_COUNT };
    DType tiers[TIER_COUNT] = {DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL};
    for (int i = 0; i < count; i++) {
        Argument argument = arguments[i];
        int tier = NUMBER;
        DType dtype = DTYPE_BOOL;
        if (argument_is_tensor(argument)) {
            tier = argument_shape(argument).rank ? DIMENSIONED : ZERO_RANK;
            dtype = argument.value->dtype;
        } else if (argument.kind == ARGUMENT_INT) {
            dtype = DTYPE_I64;
        } else if (argument.kind == ARGUMENT_FLOAT || argument.kind == ARGUMENT_COMPLEX_NUMBER) {
            dtype = DTYPE_F32;
        } else if (argument.kind != ARGUMENT_BOOL && argument.kind != ARGUMENT_NONE) {
            fail(b->context, "an operand must be a tensor or a number, but is %s",
                 argument_description(argument));
        }
        tiers[tier] = promote_types(tiers[tier], dtype);
    }
    DType result = tiers[DIMENSIONED];
    for (int tier = ZERO_RANK; tier < TIER_COUNT; tier++)
        if (category(tiers[tier]) > category(result))
            result = tiers[tier];
    return result;
}

Value *argument_to_port(Builder *b, Argument argument, PortKind *kind)
{
    switch (argument.kind) {
    case ARGUMENT_TENSOR:
    case ARGUMENT_COMPLEX:
        *kind = argument.kind == ARGUMENT_TENSOR ? PORT_TENSOR : PORT_COMPLEX;
        return argument.value;
    case ARGUMENT_INT:
        *kind = PORT_INT;
        return argument_as(b, argument, DTYPE_I64);
    case ARGUMENT_BOOL:
        *kind = PORT_BOOL;
        return argument_as(b, argument, DTYPE_BOOL);
    case ARGUMENT_FLOAT:
        *kind = PORT_FLOAT;
        return argument_as(b, argument, DTYPE_F64);
    default:
        fail(b->context, "a result must be a tensor or a real number, but is %s",
             argument_description(argument));
    }
}

Argument argument_from_port(Builder *b, PortKind kind, Value *value)
{
    switch (kind) {
    case PORT_TENSOR:
        return argument_tensor(value);
    case PORT_COMPLEX:
        return argument_complex(value);
    case PORT_INT:
        return argument_int(ir_read(b, value, RANGE_ANY));
    case PORT_BOOL:
        return argument_bool(ir_read(b, value, (Range){0, 1}));
    case PORT_FLOAT:
        return (Argument){.kind = ARGUMENT_FLOAT, .value = ir_cast(b, value, DTYPE_F64)};
    }
    UNREACHABLE();
}
