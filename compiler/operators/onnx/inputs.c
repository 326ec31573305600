/* Reads an ONNX call's inputs and attributes, and hands work on to ATen's decompositions. */
#include "ir/evaluate.h"
#include "operators/onnx/onnx.h"

#include <stdlib.h>
#include <string.h>

DType onnx_dtype(Context *context, int64_t number)
{
    enum { STRING = 8, COMPLEX64 = 14, COMPLEX128 = 15 };
    static const DType types[] = {
        DTYPE_COUNT, DTYPE_F32, DTYPE_U8,    DTYPE_I8,    DTYPE_U16,  DTYPE_I16,
        DTYPE_I32,   DTYPE_I64, DTYPE_COUNT, DTYPE_BOOL,  DTYPE_F16,  DTYPE_F64,
        DTYPE_U32,   DTYPE_U64, DTYPE_COUNT, DTYPE_COUNT, DTYPE_BF16,
    };
    if (number == STRING || number == COMPLEX64 || number == COMPLEX128)
        fail(context, "ONNX's %s tensors are not supported",
             number == STRING ? "string" : "complex");
    if (number <= 0 || number >= (int64_t)COUNT_OF(types))
        fail(context,
             "ONNX's element type %lld is not supported; those of 8 bits or more are, "
             "apart from float8, and inside a graph so are int4 and int2",
             (long long)number);
    return types[number];
}

OnnxSmallType onnx_small_type(int64_t number)
{
    enum { UINT4 = 21, INT4, UINT2 = 25, INT2 };
    int bits = number == UINT4 || number == INT4 ? 4 : number == UINT2 || number == INT2 ? 2 : 0;
    return (OnnxSmallType){bits, number == INT4 || number == INT2 ? DTYPE_I8 : DTYPE_U8};
}

DType onnx_widened(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16 ? DTYPE_F32 : dtype;
}

Value *onnx_round_to(Builder *b, Value *x, DType dtype)
{
    return ir_cast(b, ir_cast(b, x, dtype), onnx_widened(dtype));
}

DType onnx_dtype_or(Call *call, const char *name, DType absent)
{
    return arg_given(call, name) ? onnx_dtype(call->builder->context, arg_int(call, name)) : absent;
}

int onnx_opset(const Call *call)
{
    const char *version = strrchr(call->name, '.');
    if (version[1] != 'v')
        fail(call->builder->context, "its name lacks an opset, as in onnx.Add.v17");
    return (int)strtol(version + 2, NULL, 10);
}

int onnx_output_count(const Call *call)
{
    return call->node->result_count;
}

Argument onnx_outputs(Call *call, int count, Value *const *values)
{
    return tensor_results(call->builder, (int)min_int(count, onnx_output_count(call)), values);
}

Value *onnx_input_or_null(Call *call, int position)
{
    Argument inputs = arg_list(call, "inputs");
    bool is_given = position < inputs.count && inputs.items[position].kind == ARGUMENT_TENSOR;
    return is_given ? inputs.items[position].value : NULL;
}

Value *onnx_input(Call *call, int position)
{
    Value *x = onnx_input_or_null(call, position);
    if (!x)
        fail(call->builder->context, "input %d is missing", position);
    return x;
}

Value *onnx_input_of_rank(Call *call, int position, int lowest, int highest)
{
    Value *x = onnx_input(call, position);
    if (x->shape.rank < lowest || x->shape.rank > highest)
        fail(call->builder->context, "input %d has rank %d, but needs %d to %d", position,
             x->shape.rank, lowest, highest);
    return x;
}

ValueList onnx_inputs(Call *call)
{
    onnx_input(call, 0);
    return arg_tensors(call, "inputs");
}

int onnx_axis(Call *call, const Value *x, int absent)
{
    if (!x->shape.rank)
        fail(call->builder->context, "its input is a scalar, which has no axis");
    return arg_axis_or(call, "axis", x->shape.rank, absent);
}

SizeList onnx_integers(Call *call, int position, const char *name)
{
    Builder *b = call->builder;
    Value *input = onnx_input_or_null(call, position);
    if (!input && arg(call, name).kind == ARGUMENT_TENSOR) /* a long list */
        input = arg_tensor(call, name);
    if (input)
        return onnx_elements(b, input);
    Argument list = arg_list(call, name);
    SizeList sizes = {0};
    for (int i = 0; i < list.count; i++)
        PUSH(b->context, sizes, argument_size(b, list.items[i], name));
    return sizes;
}

const Array *onnx_list_array(Call *call, const char *name, DType dtype)
{
    Builder *b = call->builder;
    if (arg(call, name).kind == ARGUMENT_TENSOR) {
        Value *x = arg_tensor(call, name);
        return onnx_known_array(b, ir_cast(b, onnx_merge_axes(b, x, 0, x->shape.rank), dtype),
                                name);
    }
    Argument list = arg_list(call, name);
    Array array = array_new(b->context, dtype, 1, &(int64_t){list.count});
    for (int i = 0; i < list.count; i++) {
        Argument item = list.items[i];
        scalar_store(
            dtype, array.data, i,
            item.kind == ARGUMENT_FLOAT
                ? scalar_from_double(dtype, item.real)
                : scalar_from_int(dtype, onnx_known(b, argument_size(b, item, name), name)));
    }
    return duplicate(b->context, &array, 1, sizeof array);
}

Value *onnx_list(Call *call, const char *name, DType dtype)
{
    return ir_array(call->builder, *onnx_list_array(call, name, dtype));
}

int64_t onnx_positive(Call *call, const char *name)
{
    int64_t number;
    arg_ints_from(call, name, 1, 0, 1, &number);
    return number;
}

void onnx_refuse_input(Call *call, int position, const char *what)
{
    if (onnx_input_or_null(call, position))
        fail(call->builder->context, "%s (input %d) is not supported", what, position);
}

static NORETURN void fail_unknown(Builder *b, const char *name)
{
    fail(b->context,
         "`%s` must be known at compile time. If it is an input of the model, bind it "
         "with --constant",
         name);
}

int64_t onnx_known(Builder *b, Size size, const char *name)
{
    if (!size_is_constant(size))
        fail_unknown(b, name);
    return size->value;
}

const Array *onnx_known_array(Builder *b, const Value *x, const char *name)
{
    const Array *array = evaluate_constant(b->program, x);
    if (!array)
        fail_unknown(b, name);
    return array;
}

int onnx_axes(Call *call, int position, const char *name, int rank, int *axes)
{
    Builder *b = call->builder;
    SizeList given = onnx_integers(call, position, name);
    uint32_t seen = 0;
    for (int i = 0; i < given.count; i++) {
        int axis = wrap_axis(b, onnx_known(b, given.items[i], name), rank);
        if (!rank || seen & axis_bit(axis))
            fail(b->context, "`%s` repeats axis %d, or the input lacks it", name, axis);
        seen |= axis_bit(axis);
        axes[i] = axis;
    }
    return given.count;
}

uint32_t onnx_axis_mask(Call *call, int position, const char *name, int rank)
{
    int axes[MAX_RANK];
    uint32_t mask = 0;
    for (int i = onnx_axes(call, position, name, rank, axes); i > 0; i--)
        mask |= axis_bit(axes[i - 1]);
    return mask;
}

Shape onnx_shape(Call *call, int position, const char *name)
{
    SizeList sizes = onnx_integers(call, position, name);
    Shape shape = {0};
    for (int i = 0; i < sizes.count; i++) {
        ir_check(call->builder, size_nonnegative(sizes.items[i]), CHECK_ASSERTION,
                 "`%s` holds a negative size", name);
        shape_append(&shape, size_max_int(sizes.items[i], 0));
    }
    return shape;
}

Size onnx_scalar_or(Call *call, int position, int64_t absent)
{
    Value *x = onnx_input_or_null(call, position);
    return x ? onnx_element(call->builder, x) : ir_size(call->builder, absent);
}

Value *onnx_aten(Call *call, const char *name, int count, const Argument *arguments)
{
    Argument result = call_operator(call, name, count, arguments);
    Value *value = (result.kind == ARGUMENT_LIST ? result.items[0] : result).value;
    return value_is(value, OP_FRESH) ? value->node->operands[0] : value;
}

Value *onnx_apply(Builder *b, Call *call, const char *name, Value *x, int count,
                  const Argument *attributes)
{
    Argument *arguments = NEW_ARRAY(b->context, Argument, count + 1);
    arguments[0] = argument_named("inputs", RESULTS(b, x));
    for (int i = 0; i < count; i++)
        arguments[i + 1] = attributes[i];
    Call through = *call;
    through.builder = b;
    const char *row = format_string(b->context, "onnx.%s.v%d", name, ONNX_NEWEST_OPSET);
    return onnx_aten(&through, row, count + 1, arguments);
}

Argument onnx_size_list(Builder *b, const char *name, int count, const Size *sizes)
{
    Argument *items = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        items[i] = argument_int(sizes[i]);
    return argument_named(name, argument_list(b, count, items));
}

Value *onnx_merge_axes(Builder *b, Value *x, int first, int end)
{
    Shape shape = shape_of(first, x->shape.dims);
    Shape merged = shape_of(end - first, x->shape.dims + first);
    shape_append(&shape, shape_count(b->context, &merged));
    for (int axis = end; axis < x->shape.rank; axis++)
        shape_append(&shape, x->shape.dims[axis]);
    return ir_reshape(b, x, shape);
}
