/* Python's operators and functions on numbers, and the ways to get a number from a tensor. They
 * have no schema, so their operands go by position. */
#include "ir/strides.h"
#include "operators/geometry.h"
#include "operators/python_number.h"

#include <math.h>
#include <string.h>

static Argument operand(Call *call, int position)
{
    return python_number(call, arg_at(call, position));
}

static Value *as_float(Builder *b, Argument number)
{
    return argument_as(b, number, DTYPE_F64);
}

static Size is_true(Builder *b, Argument number)
{
    if (number.kind == ARGUMENT_FLOAT)
        return float_compare(b, ELEMENT_NE, as_float(b, number), ir_number(b, DTYPE_F64, 0));
    return number.kind == ARGUMENT_BOOL ? number.size
                                        : size_not(size_equal(number.size, ir_size(b, 0)));
}

static bool either_is_float(Argument x, Argument y)
{
    return x.kind == ARGUMENT_FLOAT || y.kind == ARGUMENT_FLOAT;
}

/* The variant is the ElementOp. */
static Argument arithmetic(Builder *b, Call *call)
{
    static Size (*const on_sizes[ELEMENT_COUNT])(Size, Size) = {
        [ELEMENT_ADD] = size_add, [ELEMENT_SUB] = size_sub, [ELEMENT_MUL] = size_mul,
        [ELEMENT_MIN] = size_min, [ELEMENT_MAX] = size_max,
    };
    Argument x = operand(call, 0);
    Argument y = operand(call, 1);
    ElementOp op = call->row->variant;
    return either_is_float(x, y) ? python_float(ir_binary(b, op, as_float(b, x), as_float(b, y)))
                                 : argument_int(on_sizes[op](x.size, y.size));
}

enum { TRUE_QUOTIENT, FLOOR_QUOTIENT, REMAINDER };

static Argument divide_floats(Builder *b, int variant, Value *x, Value *y)
{
    if (variant == TRUE_QUOTIENT)
        return python_float(ir_div(b, x, y));
    Value *zero = ir_number(b, DTYPE_F64, 0);
    Value *rest = ir_binary(b, ELEMENT_REM, x, y);
    Value *signs_differ = ir_binary(b, ELEMENT_LT, ir_mul(b, rest, y), zero);
    rest = ir_select(b, signs_differ, ir_add(b, rest, y), rest);
    if (variant == REMAINDER)
        return python_float(rest);
    return python_float(ir_unary(b, ELEMENT_ROUND, ir_div(b, ir_sub(b, x, rest), y)));
}

static Argument divide(Builder *b, Call *call)
{
    Argument x = operand(call, 0);
    Argument y = operand(call, 1);
    int variant = call->row->variant;
    ir_check(b, is_true(b, y), CHECK_DIVISION, "division by zero");
    if (either_is_float(x, y) || variant == TRUE_QUOTIENT)
        return divide_floats(b, variant, as_float(b, x), as_float(b, y));
    return argument_int(variant == REMAINDER ? size_mod(x.size, y.size) : size_div(x.size, y.size));
}

static Size integer_power(Builder *b, Size base, Size exponent)
{
    enum { MAX_EXPANDED = 4 };
    if (!size_is_constant(exponent) || exponent->value < 0 ||
        exponent->value > (size_is_constant(base) ? 63 : MAX_EXPANDED)) {
        Value *power = ir_binary(b, ELEMENT_POW, as_float(b, argument_int(base)),
                                 as_float(b, argument_int(exponent)));
        return float_to_size(b, power, ELEMENT_ROUND);
    }
    Size result = ir_size(b, 1);
    for (int64_t i = 0; i < exponent->value; i++)
        result = size_mul(result, base);
    return result;
}

/* The variant is 1 if the result is always a float. */
static Argument power(Builder *b, Call *call)
{
    Argument x = operand(call, 0);
    Argument y = operand(call, 1);
    if (call->row->variant || either_is_float(x, y) ||
        !ir_decide(b, size_nonnegative(y.size), true, "whether the exponent is at least 0"))
        return python_float(ir_binary(b, ELEMENT_POW, as_float(b, x), as_float(b, y)));
    return argument_int(integer_power(b, x.size, y.size));
}

static Size integer_operand(Call *call, int position)
{
    return argument_size(call->builder, arg_at(call, position), "an operand");
}

static Argument shift(Builder *b, Call *call)
{
    Size x = integer_operand(call, 0);
    Size scale = integer_power(b, ir_size(b, 2), checked_extent(b, integer_operand(call, 1)));
    return argument_int(call->row->variant == ELEMENT_SHL ? size_mul(x, scale)
                                                          : size_div(x, scale));
}

static Argument bitwise(Builder *b, Call *call)
{
    ElementOp op = call->row->variant;
    Size x = integer_operand(call, 0);
    Size y = integer_operand(call, 1);
    if (arg_at(call, 0).kind == ARGUMENT_BOOL && arg_at(call, 1).kind == ARGUMENT_BOOL) {
        if (op == ELEMENT_XOR)
            return argument_bool(size_not(size_equal(x, y)));
        return argument_bool(op == ELEMENT_AND ? size_and(x, y) : size_or(x, y));
    }
    Value *result = ir_binary(b, op, ir_from_size(b, x), ir_from_size(b, y));
    if (value_is(result, OP_FILL))
        return argument_int(ir_size(b, result->node->attributes.scalar.integer));
    /* Without signs, no bit is set that is not set in the sum or in an operand. */
    bool has_no_sign = size_range(x).low >= 0 && size_range(y).low >= 0;
    Size largest = op == ELEMENT_AND ? size_min(x, y) : size_add(x, y);
    Size size = ir_read(b, result, has_no_sign ? (Range){0, size_range(largest).high} : RANGE_ANY);
    call_observe(call, size);
    return argument_int(size);
}

/* The variant is the ElementOp, negated if the operands swap. */
static Argument compare(Builder *b, Call *call)
{
    bool swaps = call->row->variant < 0;
    ElementOp op = swaps ? -call->row->variant : call->row->variant;
    Argument x = operand(call, swaps);
    Argument y = operand(call, !swaps);
    if (either_is_float(x, y)) {
        Size holds = float_compare(b, op, as_float(b, x), as_float(b, y));
        call_observe(call, holds);
        return argument_bool(holds);
    }
    if (op == ELEMENT_LT || op == ELEMENT_LE)
        return argument_bool((op == ELEMENT_LT ? size_less : size_less_equal)(x.size, y.size));
    Size is_equal = size_equal(x.size, y.size);
    return argument_bool(op == ELEMENT_EQ ? is_equal : size_not(is_equal));
}

/* The variant is ELEMENT_NEG, ELEMENT_ABS or, for unary plus, ELEMENT_CAST. */
static Argument change_sign(Builder *b, Call *call)
{
    Argument x = operand(call, 0);
    ElementOp op = call->row->variant;
    if (x.kind == ARGUMENT_FLOAT)
        return python_float(ir_unary(b, op, as_float(b, x)));
    if (op == ELEMENT_CAST)
        return argument_int(x.size);
    Size negated = size_mul_int(x.size, -1);
    return argument_int(op == ELEMENT_NEG ? negated : size_max(x.size, negated));
}

/* The variant is 1 for `not`. */
static Argument truth(Builder *b, Call *call)
{
    Size holds = is_true(b, operand(call, 0));
    return argument_bool(call->row->variant ? size_not(holds) : holds);
}

static Argument choose(Builder *b, Call *call)
{
    Size condition = is_true(b, operand(call, 0));
    Argument x = operand(call, 1);
    Argument y = operand(call, 2);
    if (either_is_float(x, y))
        return python_float(ir_select(b, argument_as(b, argument_bool(condition), DTYPE_BOOL),
                                      as_float(b, x), as_float(b, y)));
    Size chosen = size_select(condition, x.size, y.size);
    return x.kind == y.kind && x.kind == ARGUMENT_BOOL ? argument_bool(chosen)
                                                       : argument_int(chosen);
}

/* The variant is the ElementOp that rounds. */
static Argument to_integer(Builder *b, Call *call)
{
    Argument x = operand(call, 0);
    if (x.kind != ARGUMENT_FLOAT)
        return argument_int(x.size);
    Size size = float_to_size(b, as_float(b, x), call->row->variant);
    call_observe(call, size);
    return argument_int(size);
}

/* The variant is the ElementOp, and ELEMENT_CAST for float() itself. */
static Argument float_function(Builder *b, Call *call)
{
    return python_float(ir_unary(b, call->row->variant, as_float(b, operand(call, 0))));
}

/* The variant is the base. Sizes are often exact powers, whose logarithm must be exact too. */
static Argument logarithm(Builder *b, Call *call)
{
    double base = call->row->variant;
    Value *x = as_float(b, operand(call, 0));
    Value *rough = ir_binary_number(b, ELEMENT_DIV, ir_unary(b, ELEMENT_LOG, x), log(base));
    /* Adding and removing 2^12 rounds away the last bits, in which the quotient may be wrong. */
    Value *shifted = ir_binary_number(b, ELEMENT_ADD, rough, 4096);
    return python_float(ir_binary_number(b, ELEMENT_SUB, shifted, 4096));
}

/* The rest of the math module is the tensor operator of the same name. */
static Argument by_tensor_operator(Builder *b, Call *call)
{
    const char *name = format_string(b->context, "aten%s", strchr(call->row->name, '.'));
    Argument x = argument_tensor(as_float(b, operand(call, 0)));
    return python_float(CALL_OPERATOR(call, name, argument_named("self", x)).value);
}

static Argument item(Builder *b, Call *call)
{
    (void)b;
    return operand(call, 0);
}

static Argument get_item(Builder *b, Call *call)
{
    Argument list = arg_at(call, 0);
    if (list.kind != ARGUMENT_LIST)
        list = argument_list(b, 1, &list);
    Size index = integer_operand(call, 1);
    if (!size_is_constant(index) || index->value < -list.count || index->value >= list.count)
        fail(b->context, "cannot take item %s of a list of %d", size_text(index), list.count);
    return list.items[index->value < 0 ? index->value + list.count : index->value];
}

static Argument arg_measured(Call *call)
{
    Argument x = arg(call, "self");
    return x.kind == ARGUMENT_COMPLEX ? x : argument_tensor(arg_tensor(call, "self"));
}

/* Strides and offsets count whole complex numbers. */
static Size in_elements(Argument x, Size real_elements)
{
    return x.kind == ARGUMENT_COMPLEX ? size_div_int(real_elements, 2) : real_elements;
}

/* The variant is 1 for strides. Without `dim` it gives the list of all. */
static Argument size_or_stride(Builder *b, Call *call)
{
    Argument x = arg_measured(call);
    Shape shape = argument_shape(x);
    Argument items[MAX_RANK];
    for (int k = 0; k < shape.rank; k++)
        items[k] = argument_int(call->row->variant
                                    ? in_elements(x, value_strides(b->program, x.value)->strides[k])
                                    : shape.dims[k]);
    if (!arg_given(call, "dim"))
        return argument_list(b, shape.rank, items);
    if (!shape.rank)
        fail(b->context, "the tensor has no dimensions");
    return items[arg_axis(call, "dim", shape.rank)];
}

static Argument element_count(Builder *b, Call *call)
{
    Shape shape = argument_shape(arg_measured(call));
    return argument_int(shape_count(b->context, &shape));
}

static Argument rank(Builder *b, Call *call)
{
    return argument_int(ir_size(b, argument_shape(arg_measured(call)).rank));
}

static Argument storage_offset(Builder *b, Call *call)
{
    Argument x = arg_measured(call);
    return argument_int(in_elements(x, value_strides(b->program, x.value)->offset));
}

static Argument is_contiguous(Builder *b, Call *call)
{
    Value *x = arg_measured(call).value;
    const Strides *observed = value_strides(b->program, x);
    bool is_channels_last = arg_format(call, FORMAT_CONTIGUOUS) == FORMAT_CHANNELS_LAST;
    int rank = x->shape.rank;
    if (is_channels_last && rank != 4 && rank != 5)
        return argument_bool(ir_size(b, 0));
    Size one = ir_size(b, 1);
    Size holds = one;
    Size expected = one;
    for (int place = rank - 1; place >= 0; place--) {
        int axis = !is_channels_last || !place ? place : place % (rank - 1) + 1;
        Size dim = x->shape.dims[axis];
        holds = size_and(
            holds, size_or(size_equal(dim, one), size_equal(observed->strides[axis], expected)));
        expected = size_mul(expected, dim);
    }
    return argument_bool(is_channels_last ? holds
                                          : size_or(holds, size_equal(expected, ir_size(b, 0))));
}

#define PYTHON(name, function, ...) {name, .general = (function), .aliases = true, __VA_ARGS__}

static const Operator scalars[] = {
    PYTHON("_operator.add", arithmetic, .variant = ELEMENT_ADD),
    PYTHON("_operator.sub", arithmetic, .variant = ELEMENT_SUB),
    PYTHON("_operator.mul", arithmetic, .variant = ELEMENT_MUL),
    PYTHON("torch.sym_min", arithmetic, .variant = ELEMENT_MIN),
    PYTHON("torch.sym_max", arithmetic, .variant = ELEMENT_MAX),
    PYTHON("_operator.truediv", divide, .variant = TRUE_QUOTIENT),
    PYTHON("_operator.floordiv", divide, .variant = FLOOR_QUOTIENT),
    PYTHON("_operator.mod", divide, .variant = REMAINDER),
    PYTHON("_operator.pow", power),
    PYTHON("math.pow", power, .variant = 1),
    PYTHON("_operator.lshift", shift, .variant = ELEMENT_SHL),
    PYTHON("_operator.rshift", shift, .variant = ELEMENT_SHR),
    PYTHON("_operator.and_", bitwise, .variant = ELEMENT_AND),
    PYTHON("_operator.or_", bitwise, .variant = ELEMENT_OR),
    PYTHON("_operator.xor", bitwise, .variant = ELEMENT_XOR),
    PYTHON("_operator.eq", compare, .variant = ELEMENT_EQ),
    PYTHON("_operator.ne", compare, .variant = ELEMENT_NE),
    PYTHON("_operator.lt", compare, .variant = ELEMENT_LT),
    PYTHON("_operator.le", compare, .variant = ELEMENT_LE),
    PYTHON("_operator.gt", compare, .variant = -ELEMENT_LT),
    PYTHON("_operator.ge", compare, .variant = -ELEMENT_LE),
    PYTHON("_operator.neg", change_sign, .variant = ELEMENT_NEG),
    PYTHON("_operator.abs", change_sign, .variant = ELEMENT_ABS),
    PYTHON("_operator.pos", change_sign, .variant = ELEMENT_CAST),
    PYTHON("_operator.truth", truth),
    PYTHON("_operator.not_", truth, .variant = 1),
    PYTHON("torch.sym_not", truth, .variant = 1),
    PYTHON("torch.sym_ite", choose),
    PYTHON("torch.sym_int", to_integer, .variant = ELEMENT_TRUNC),
    PYTHON("math.trunc", to_integer, .variant = ELEMENT_TRUNC),
    PYTHON("math.floor", to_integer, .variant = ELEMENT_FLOOR),
    PYTHON("math.ceil", to_integer, .variant = ELEMENT_CEIL),
    PYTHON("builtins.round", to_integer, .variant = ELEMENT_ROUND),
    PYTHON("torch.sym_float", float_function, .variant = ELEMENT_CAST),
    PYTHON("torch.sym_sqrt", float_function, .variant = ELEMENT_SQRT),
    PYTHON("torch._sym_sqrt", float_function, .variant = ELEMENT_SQRT),
    PYTHON("math.sqrt", float_function, .variant = ELEMENT_SQRT),
    PYTHON("math.exp", float_function, .variant = ELEMENT_EXP),
    PYTHON("math.log", float_function, .variant = ELEMENT_LOG),
    PYTHON("math.log2", logarithm, .variant = 2),
    PYTHON("math.log10", logarithm, .variant = 10),
    PYTHON("math.sin", by_tensor_operator),
    PYTHON("math.cos", by_tensor_operator),
    PYTHON("math.tan", by_tensor_operator),
    PYTHON("math.asin", by_tensor_operator),
    PYTHON("math.acos", by_tensor_operator),
    PYTHON("math.atan", by_tensor_operator),
    PYTHON("math.sinh", by_tensor_operator),
    PYTHON("math.cosh", by_tensor_operator),
    PYTHON("math.tanh", by_tensor_operator),
    PYTHON("_operator.getitem", get_item),
    PYTHON("aten.item", item),
    PYTHON("aten._local_scalar_dense", item),
    PYTHON("aten.is_nonzero", truth),
    PYTHON("aten.sym_size", size_or_stride),
    PYTHON("aten.size", size_or_stride),
    PYTHON("aten.sym_stride", size_or_stride, .variant = 1),
    PYTHON("aten.stride", size_or_stride, .variant = 1),
    PYTHON("aten.sym_numel", element_count),
    PYTHON("aten.numel", element_count),
    PYTHON("aten.sym_is_contiguous", is_contiguous),
    PYTHON("aten.dim", rank),
    PYTHON("aten.sym_storage_offset", storage_offset),
};
OPERATOR_GROUP(scalars, scalars);
