/* Lets a row that knows only float32 and real tensors serve 16-bit and complex ones too. */
#include "operators/apply.h"

#include <string.h>

#include "support/table.h"

typedef struct {
    Builder *builder;
    int part;     /* of a complex number */
    Table *pairs; /* from a real stand-in to the pairs that it stands for */
    DType narrow;
} Adapter;

typedef Argument (*Conversion)(Adapter *adapter, Argument argument);

static Argument convert(Adapter *adapter, Argument argument, Conversion conversion)
{
    if (argument.kind != ARGUMENT_LIST)
        return argument_named(argument.name, conversion(adapter, argument));
    Argument list = argument_list(adapter->builder, argument.count, argument.items);
    for (int i = 0; i < list.count; i++)
        list.items[i] = convert(adapter, list.items[i], conversion);
    return argument_named(argument.name, list);
}

static Argument run(Call *call)
{
    const Operator *row = call->row;
    return row->general ? row->general(call->builder, call)
                        : argument_tensor(row->tensor(call->builder, call));
}

static Argument run_converted(const Call *call, Adapter *adapter, Conversion conversion)
{
    Argument list = {.kind = ARGUMENT_LIST, .count = call->count, .items = call->arguments};
    Call converted = *call;
    converted.arguments = convert(adapter, list, conversion).items;
    return run(&converted);
}

static bool any_argument(int count, const Argument *arguments, bool (*test)(Argument))
{
    for (int i = 0; i < count; i++)
        if (arguments[i].kind == ARGUMENT_LIST
                ? any_argument(arguments[i].count, arguments[i].items, test)
                : test(arguments[i]))
            return true;
    return false;
}

static bool is_narrow(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

/* The type that a `dtype` argument names, or DTYPE_COUNT. */
static DType requested_dtype(Argument argument)
{
    DType dtype = DTYPE_COUNT;
    bool is_complex;
    if (argument.kind == ARGUMENT_STRING && argument.name && !strcmp(argument.name, "dtype"))
        dtype_parse(argument.string, &dtype, &is_complex);
    return dtype;
}

static bool needs_widening(Argument argument)
{
    return is_narrow(argument.kind == ARGUMENT_TENSOR ? argument.value->dtype
                                                      : requested_dtype(argument));
}

static Argument widen(Adapter *adapter, Argument argument)
{
    if (!needs_widening(argument))
        return argument;
    return argument.kind == ARGUMENT_STRING
               ? argument_string("float32")
               : argument_tensor(ir_cast(adapter->builder, argument.value, DTYPE_F32));
}

static Argument narrow(Adapter *adapter, Argument result)
{
    if (result.kind == ARGUMENT_TENSOR && result.value->dtype == DTYPE_F32)
        result.value = ir_cast(adapter->builder, result.value, adapter->narrow);
    return result;
}

/* The type of a widened call's float results. Where operands broadcast it is their promoted type.
 * Elsewhere it is the first one's: a norm may have float32 weights for a 16-bit input. */
static DType narrow_result_dtype(const Call *call)
{
    Builder *b = call->builder;
    LIST(Argument) floats = {0};
    for (int i = 0; i < call->count; i++) {
        Argument argument = call->arguments[i];
        if (requested_dtype(argument) != DTYPE_COUNT)
            return requested_dtype(argument);
        if (argument.kind == ARGUMENT_LIST && argument.count)
            argument = argument.items[0];
        if (argument.kind == ARGUMENT_TENSOR && dtype_is_float(argument.value->dtype))
            PUSH(b->context, floats, argument);
    }
    int count = call->row->format == FORMAT_POINTWISE ? floats.count : floats.count > 0;
    return promote_arguments(b, count, floats.items);
}

static Argument run_widened(const Call *call)
{
    Adapter adapter = {.builder = call->builder, .narrow = narrow_result_dtype(call)};
    Argument result = run_converted(call, &adapter, widen);
    return is_narrow(adapter.narrow) ? convert(&adapter, result, narrow) : result;
}

static bool is_complex(Argument argument)
{
    return argument.kind == ARGUMENT_COMPLEX || argument.kind == ARGUMENT_COMPLEX_NUMBER;
}

/* Elements are told from indices and sizes by their type, and numbers by their names. */
static Argument take_part(Adapter *adapter, Argument argument)
{
    bool is_element = is_complex(argument) ||
                      (argument.kind == ARGUMENT_TENSOR && dtype_is_float(argument.value->dtype)) ||
                      (argument.kind != ARGUMENT_NONE && argument.name &&
                       (!strcmp(argument.name, "value") || !strcmp(argument.name, "fill_value")));
    return is_element ? argument_part(adapter->builder, argument, adapter->part) : argument;
}

static Argument join_parts(Builder *b, Argument real, Argument imaginary)
{
    if (real.kind == ARGUMENT_TENSOR)
        return argument_from_parts(b, real.value, imaginary.value);
    for (int i = 0; real.kind == ARGUMENT_LIST && i < real.count; i++)
        real.items[i] = join_parts(b, real.items[i], imaginary.items[i]);
    return real;
}

static Argument run_by_parts(const Call *call)
{
    Argument real = run_converted(call, &(Adapter){.builder = call->builder}, take_part);
    Argument imaginary =
        run_converted(call, &(Adapter){.builder = call->builder, .part = 1}, take_part);
    return join_parts(call->builder, real, imaginary);
}

static Argument stand_in(Adapter *adapter, Argument argument)
{
    if (argument.kind != ARGUMENT_COMPLEX)
        return argument;
    Builder *b = adapter->builder;
    Value *real = ir_undefined(b, argument.value->dtype, argument_shape(argument));
    real = ir_fresh(b, real, FORMAT_CONTIGUOUS, 0, NULL);
    table_set_pointer(adapter->pairs, real, argument.value);
    return argument_tensor(real);
}

/* Repeats on the pairs the views that lead from a stand-in to `value`. NULL if none do. */
static Value *repeat_views(const Adapter *adapter, const Value *value)
{
    Builder *b = adapter->builder;
    Value *pairs = table_get_pointer(adapter->pairs, value);
    const Node *node = value->node;
    if (pairs || !node || !node->operand_count)
        return pairs;
    pairs = repeat_views(adapter, node->operands[0]);
    if (!pairs)
        return NULL;

    const Attributes *attributes = &node->attributes;
    Shape shape = value->shape;
    shape_append(&shape, ir_size(b, 2));
    if (node->op == OP_VIEW) {
        Map map = *attributes->maps[0];
        map.index[map.rank++] = size_index(value->shape.rank, ir_size(b, 2));
        return ir_view(b, pairs, shape, &map);
    }
    if (node->op == OP_RESHAPE)
        return ir_view_reshape(b, pairs, shape);
    if (node->op != OP_AS_STRIDED)
        fail(b->context, "complex tensors are not supported");
    Size strides[MAX_RANK];
    for (int k = 0; k < shape.rank; k++)
        strides[k] = k < value->shape.rank ? size_mul_int(attributes->sizes[k], 2) : ir_size(b, 1);
    return ir_view_strided(b, pairs, shape, strides,
                           attributes->size ? size_mul_int(attributes->size, 2) : NULL);
}

static Argument restore_pairs(Adapter *adapter, Argument result)
{
    Value *pairs = result.kind == ARGUMENT_TENSOR ? repeat_views(adapter, result.value) : NULL;
    return pairs ? argument_complex(pairs) : result;
}

static Argument run_on_stand_ins(const Call *call)
{
    Adapter adapter = {.builder = call->builder, .pairs = table_new(call->builder->context)};
    return convert(&adapter, run_converted(call, &adapter, stand_in), restore_pairs);
}

Argument operands_adapt_and_run(Call *call)
{
    Operands operands = call->row->operands;
    if (operands == OPERANDS_WIDENED && !call->row->aliases &&
        any_argument(call->count, call->arguments, needs_widening))
        return run_widened(call);
    if (operands == OPERANDS_VIEWED && any_argument(call->count, call->arguments, is_complex))
        return run_on_stand_ins(call);
    if (operands == OPERANDS_MOVED && any_argument(call->count, call->arguments, is_complex))
        return run_by_parts(call);
    return run(call);
}
