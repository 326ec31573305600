/* Tensors made from sizes and numbers alone. */
#include "operators/element_type.h"
#include "operators/python_number.h"
#include "operators/vocabulary.h"

static const ElementType default_type = {DTYPE_F32, false};

/* `zeros`, `zeros_like`, `new_zeros` and their kin. The variant is the value, unless one is given.
 * `empty` gives zeros, so that results never depend on what the arena held. */
static Argument filled(Builder *b, Call *call)
{
    Argument self = arg(call, "self");
    Argument value = arg(call, "fill_value");
    ElementType type = default_type;
    if (argument_is_tensor(self) || value.kind != ARGUMENT_NONE)
        type = argument_type(b, argument_is_tensor(self) ? self : value);
    if (value.kind == ARGUMENT_NONE)
        value = argument_int(ir_size(b, call->row->variant));
    bool has_size = arg_given(call, "size");
    Shape shape = has_size ? arg_shape(call, "size") : argument_shape(self);
    Format format = arg_format(call, has_size ? FORMAT_CONTIGUOUS : FORMAT_PRESERVE);
    return argument_fresh(b, argument_spread(b, value, arg_element_type(call, type), shape), format,
                          has_size ? argument_tensor(NULL) : self);
}

static Value *zeros_with_strides(Call *call, Shape shape, const Shape *strides)
{
    Builder *b = call->builder;
    Value *self = arg_tensor_or_null(call, "self");
    DType dtype = arg_dtype_or(call, "dtype", self ? self->dtype : DTYPE_F32);
    if (strides->rank != shape.rank)
        fail(b->context, "it has %d sizes, but %d strides", shape.rank, strides->rank);
    Value *zeros = ir_fresh(b, ir_fill(b, dtype, shape, (Scalar){0}), FORMAT_EXPLICIT, 0, NULL);
    zeros->node->attributes.size_count = shape.rank;
    zeros->node->attributes.sizes =
        ((const Shape *)duplicate(b->context, strides, 1, sizeof *strides))->dims;
    return zeros;
}

static Value *empty_strided(Builder *b, Call *call)
{
    (void)b;
    Shape strides = arg_shape(call, "stride");
    return zeros_with_strides(call, arg_shape(call, "size"), &strides);
}

static Value *empty_permuted(Builder *b, Call *call)
{
    Shape shape = arg_shape(call, "size");
    int64_t order[MAX_RANK];
    arg_ints(call, "physical_layout", shape.rank, 0, order);
    Shape strides = shape;
    Size stride = ir_size(b, 1);
    for (int k = shape.rank - 1; k >= 0; k--) {
        int axis = wrap_axis(b, order[k], shape.rank);
        strides.dims[axis] = stride;
        stride = size_mul(stride, size_max_int(shape.dims[axis], 1));
    }
    return zeros_with_strides(call, shape, &strides);
}

static Argument scalar_tensor(Builder *b, Call *call)
{
    return argument_converted(b, arg_at(call, 0), arg_element_type(call, default_type));
}

static Argument tensor_of_number(Builder *b, Call *call)
{
    Argument number = arg_at(call, 0);
    return argument_converted(b, number, arg_element_type(call, argument_type(b, number)));
}

static Argument arg_number_or(Call *call, const char *name, int64_t absent)
{
    Builder *b = call->builder;
    return arg_given(call, name) ? python_number(call, arg(call, name))
                                 : argument_int(ir_size(b, absent));
}

static Value *integer_range(Builder *b, Size start, Size end, Size step)
{
    ir_check(b, size_not(size_equal(step, ir_size(b, 0))), CHECK_ASSERTION, "the step is 0");
    Size length = size_mul_int(size_div(size_sub(start, end), step), -1);
    length = checked_extent(b, length);
    return ir_iota(b, shape_of(1, &length), size_add(start, size_mul(step, size_index(0, length))));
}

static Size truncated(Builder *b, Argument number)
{
    return number.kind == ARGUMENT_FLOAT
               ? float_to_size(b, argument_as(b, number, DTYPE_F64), ELEMENT_TRUNC)
               : number.size;
}

static bool is_unbounded(Size size)
{
    Range range = size_range(size);
    return range.low < -INT32_MAX || range.high > INT32_MAX;
}

static bool is_whole(Argument number)
{
    return number.kind != ARGUMENT_FLOAT || (!number.value && number.real == trunc(number.real));
}

/* Given floats, eager works out the length in float64, and for integer elements it then truncates
 * the start and the step. Before release 2.14 an int64 range `truncates` all three first. A length
 * from floats that may be anything gets the cap that capture observed. */
static Value *arange(Builder *b, Call *call)
{
    Argument limits[] = {arg_number_or(call, "start", 0), arg_number_or(call, "end", 0),
                         arg_number_or(call, "step", 1)};
    bool has_float = false;
    bool are_whole = true;
    for (int i = 0; i < 3; i++) {
        has_float |= limits[i].kind == ARGUMENT_FLOAT;
        are_whole &= is_whole(limits[i]);
    }
    are_whole |= arg_bool_or(call, "truncates", false);
    DType dtype = arg_dtype_or(call, "dtype", has_float ? DTYPE_F32 : DTYPE_I64);
    if (!has_float || (dtype == DTYPE_I64 && are_whole)) {
        Size whole[3];
        bool needs_cap = false;
        for (int i = 0; i < 3; i++) {
            whole[i] = truncated(b, limits[i]);
            needs_cap |= limits[i].kind == ARGUMENT_FLOAT && is_unbounded(whole[i]);
            limits[i] = argument_int(whole[i]);
        }
        if (!needs_cap)
            return ir_cast(b, integer_range(b, whole[0], whole[1], whole[2]), dtype);
    }

    Value *first = argument_as(b, limits[0], DTYPE_F64);
    Value *stride = argument_as(b, limits[2], DTYPE_F64);
    Value *steps = ir_div(b, ir_sub(b, argument_as(b, limits[1], DTYPE_F64), first), stride);
    Size length = float_to_size(b, steps, ELEMENT_CEIL);
    call_observe(call, length);
    length = checked_extent(b, length);
    DType exact = dtype_is_float(dtype) ? DTYPE_F64 : DTYPE_I64;
    Value *offsets = ir_mul(b, ir_cast(b, count_up(b, length), exact), ir_cast(b, stride, exact));
    return ir_cast(b, ir_add(b, ir_cast(b, first, exact), offsets), dtype);
}

/* Each half counts from its own end, so both ends are exact. */
static Value *spaced(Call *call, DType dtype)
{
    Builder *b = call->builder;
    Size steps = checked_extent(b, arg_size(call, "steps"));
    Value *start = ir_cast(b, argument_as(b, arg(call, "start"), dtype), DTYPE_F64);
    Value *end = ir_cast(b, argument_as(b, arg(call, "end"), dtype), DTYPE_F64);
    Value *gaps = argument_as(b, argument_int(size_max_int(size_add_int(steps, -1), 1)), DTYPE_F64);
    Value *step = ir_div(b, ir_sub(b, end, start), gaps);
    Value *index = ir_cast(b, count_up(b, steps), DTYPE_F64);
    Value *half = argument_as(b, argument_int(size_max_int(size_div_int(steps, 2), 1)), DTYPE_F64);
    return ir_select(b, ir_binary(b, ELEMENT_LT, index, half),
                     ir_add(b, start, ir_mul(b, step, index)),
                     ir_sub(b, end, ir_mul(b, step, ir_sub(b, gaps, index))));
}

static Value *linspace(Builder *b, Call *call)
{
    DType dtype = arg_dtype_or(call, "dtype", DTYPE_F32);
    return ir_cast(b, spaced(call, dtype), dtype);
}

static Value *logspace(Builder *b, Call *call)
{
    DType dtype = arg_dtype_or(call, "dtype", DTYPE_F32);
    Value *base = ir_number(b, DTYPE_F64, arg_float_or(call, "base", 10));
    return ir_cast(b, ir_binary(b, ELEMENT_POW, base, spaced(call, dtype)), dtype);
}

static Argument eye(Builder *b, Call *call)
{
    Size rows = checked_extent(b, arg_size(call, "n"));
    Size columns = checked_extent(b, arg_size_or(call, "m", rows));
    Value *ones = ir_iota(b, (Shape){2, {rows, columns}},
                          size_equal(size_index(0, rows), size_index(1, columns)));
    return argument_converted(b, argument_tensor(ones), arg_element_type(call, default_type));
}

/* The variant is 1 for the upper triangle and -1 for the lower. */
static Value *triangle_indices(Builder *b, Call *call)
{
    enum { MAX_ELEMENTS = 1 << 26 };
    int64_t rows = arg_int(call, "row");
    int64_t columns = arg_int(call, "col");
    int64_t offset = arg_int_or(call, "offset", 0);
    if (rows < 0 || columns < 0 || rows > MAX_ELEMENTS / max_int(columns, 1))
        fail(b->context, "the matrix must have from 0 to %d elements", MAX_ELEMENTS);
    LIST(int64_t) kept = {0};
    for (int64_t i = 0; i < rows * columns; i++) {
        int64_t above = i % columns - i / columns;
        if (call->row->variant > 0 ? above >= offset : above <= offset)
            PUSH(b->context, kept, i);
    }
    Array array = array_new(b->context, DTYPE_I64, 2, (int64_t[]){2, kept.count});
    for (int i = 0; i < kept.count; i++) {
        ((int64_t *)array.data)[i] = kept.items[i] / columns;
        ((int64_t *)array.data)[kept.count + i] = kept.items[i] % columns;
    }
    return ir_cast(b, ir_array(b, array), arg_dtype_or(call, "dtype", DTYPE_I64));
}

#define FILLED(value) .general = filled, .variant = (value), .aliases = true

static const Operator factories[] = {
    {"aten.empty", FILLED(0)},
    {"aten.zeros", FILLED(0)},
    {"aten.ones", FILLED(1)},
    {"aten.full", FILLED(0)},
    {"aten.empty_like", FILLED(0)},
    {"aten.zeros_like", FILLED(0)},
    {"aten.ones_like", FILLED(1)},
    {"aten.full_like", FILLED(0)},
    {"aten.new_empty", FILLED(0)},
    {"aten.new_zeros", FILLED(0)},
    {"aten.new_ones", FILLED(1)},
    {"aten.new_full", FILLED(0)},
    {"aten._efficientzerotensor", FILLED(0)},
    {"aten.empty_strided", empty_strided, .aliases = true},
    {"aten.new_empty_strided", empty_strided, .aliases = true},
    {"aten.empty_permuted", empty_permuted, .aliases = true},
    {"aten.scalar_tensor", .general = scalar_tensor, .operands = OPERANDS_AS_GIVEN},
    {"aten.tensor", .general = tensor_of_number, .operands = OPERANDS_AS_GIVEN},
    {"aten.arange", .tensor = arange},
    {"aten.linspace", .tensor = linspace},
    {"aten.logspace", .tensor = logspace},
    {"aten.eye", .general = eye},
    {"aten.triu_indices", triangle_indices, .variant = 1},
    {"aten.tril_indices", triangle_indices, .variant = -1},
};
OPERATOR_GROUP(factories, factories);
