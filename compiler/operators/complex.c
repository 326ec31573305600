/* Complex arithmetic in terms of real, and the operators that convert between the two. */
#include "operators/pairs.h"

#include "operators/pointwise.h"

#include <string.h>

static Value *part_of(Builder *b, Value *pairs, int part)
{
    return element_at(b, pairs, pairs->shape.rank - 1, ir_size(b, part));
}

Complex complex_split(Builder *b, Value *pairs)
{
    Value *real = part_of(b, pairs, 0);
    return (Complex){real, part_of(b, pairs, 1)};
}

Value *complex_join(Builder *b, Complex z)
{
    Shape shape = ir_broadcast_shapes(b, &z.real->shape, &z.imaginary->shape);
    Value *parts[] = {z.real, z.imaginary};
    for (int i = 0; i < 2; i++)
        parts[i] = ir_unsqueeze(b, ir_broadcast(b, parts[i], shape), shape.rank);
    return ir_concat(b, 2, parts, shape.rank);
}

static Complex argument_parts(Builder *b, Argument argument, DType dtype)
{
    if (argument.kind == ARGUMENT_COMPLEX)
        return complex_split(b, ir_cast(b, argument.value, dtype));
    bool is_number = argument.kind == ARGUMENT_COMPLEX_NUMBER;
    Value *real = is_number ? ir_number(b, dtype, argument.real) : argument_as(b, argument, dtype);
    return (Complex){real, ir_number(b, dtype, is_number ? argument.imaginary : 0)};
}

Value *argument_pairs(Builder *b, Argument argument)
{
    if (argument.kind == ARGUMENT_COMPLEX)
        return argument.value;
    if (argument.kind != ARGUMENT_TENSOR)
        fail(b->context, "expected a real or complex tensor");
    return complex_join(b, argument_parts(b, argument, floating_dtype(argument.value->dtype)));
}

Value *conjugate_pairs(Builder *b, Value *pairs)
{
    Value *signs = subtract_from(b, 1, times(b, count_up(b, ir_size(b, 2)), 2));
    return ir_mul(b, pairs, ir_cast(b, signs, pairs->dtype));
}

/* A copy of `call` in which the argument `name` is the real tensor x. */
static Call call_with(const Call *call, const char *name, Value *x)
{
    Call changed = *call;
    changed.arguments =
        duplicate(call->builder->context, call->arguments, (size_t)call->count, sizeof(Argument));
    for (int i = 0; i < call->count; i++)
        if (strcmp(call->arguments[i].name, name) == 0)
            changed.arguments[i] = argument_named(name, argument_tensor(x));
    return changed;
}

static Complex apply_to_parts(Builder *b, Call *call, RealOperator *real, const char *name)
{
    Complex z = complex_split(b, arg(call, name).value);
    Call first = call_with(call, name, z.real);
    Call second = call_with(call, name, z.imaginary);
    z.real = real(b, &first);
    z.imaginary = real(b, &second);
    return z;
}

Argument apply_linear(Builder *b, Call *call, RealOperator *real)
{
    if (arg(call, "self").kind != ARGUMENT_COMPLEX)
        return argument_tensor(real(b, call));
    return argument_complex(complex_join(b, apply_to_parts(b, call, real, "self")));
}

Argument apply_bilinear(Builder *b, Call *call, RealOperator *real, const char *left,
                        const char *right)
{
    if (arg(call, left).kind != ARGUMENT_COMPLEX || arg(call, right).kind != ARGUMENT_COMPLEX)
        return argument_tensor(real(b, call));
    Complex x = complex_split(b, arg(call, left).value);
    Call first = call_with(call, left, x.real);
    Call second = call_with(call, left, x.imaginary);
    Complex by_real = apply_to_parts(b, &first, real, right);
    Complex by_imaginary = apply_to_parts(b, &second, real, right);
    x.real = ir_sub(b, by_real.real, by_imaginary.imaginary);
    x.imaginary = ir_add(b, by_real.imaginary, by_imaginary.real);
    return argument_complex(complex_join(b, x));
}

Argument plus_complex_bias(Call *call, Argument y, int later)
{
    Builder *b = call->builder;
    Argument bias = arg(call, "bias");
    if (bias.kind == ARGUMENT_NONE || (bias.kind != ARGUMENT_COMPLEX && y.kind != ARGUMENT_COMPLEX))
        return y;
    if (bias.kind != y.kind || bias.value->dtype != y.value->dtype)
        fail(b->context, "`bias` must have the type of the input");
    for (int i = 0; i < later; i++)
        bias.value = ir_unsqueeze(b, bias.value, bias.value->shape.rank - 1);
    return argument_complex(ir_add(b, y.value, bias.value));
}

static bool is_zero(const Value *x)
{
    return value_is(x, OP_FILL) && x->shape.rank == 0 && x->node->attributes.scalar.real == 0;
}

static Complex each_part(Builder *b, ElementOp op, Complex x, Complex y)
{
    Value *real = ir_binary(b, op, x.real, y.real);
    return (Complex){real, ir_binary(b, op, x.imaginary, y.imaginary)};
}

static Complex twice(Value *x)
{
    return (Complex){x, x};
}

static Complex from_real(Builder *b, Value *x)
{
    return (Complex){x, number_like(b, x, 0)};
}

static Complex conjugate(Builder *b, Complex z)
{
    return (Complex){z.real, ir_neg(b, z.imaginary)};
}

Complex complex_multiply(Builder *b, Complex x, Complex y)
{
    if (is_zero(x.imaginary))
        return each_part(b, ELEMENT_MUL, twice(x.real), y);
    Complex straight = each_part(b, ELEMENT_MUL, x, twice(y.real));
    if (is_zero(y.imaginary))
        return straight;
    Complex crossed = each_part(b, ELEMENT_MUL, x, twice(y.imaginary));
    Value *real = ir_sub(b, straight.real, crossed.imaginary);
    return (Complex){real, ir_add(b, straight.imaginary, crossed.real)};
}

static Value *modulus(Builder *b, Complex z)
{
    return hypotenuse(b, z.real, z.imaginary);
}

static Value *angle(Builder *b, Complex z)
{
    return arc_tangent(b, z.imaginary, z.real);
}

static Complex direction(Builder *b, Complex z)
{
    Value *length = modulus(b, z);
    return each_part(b, ELEMENT_DIV, z, twice(number_if(b, equals(b, length, 0), 1, length)));
}

/* Through the modulus, whose square might overflow. */
Complex complex_divide(Builder *b, Complex x, Complex y)
{
    if (is_zero(y.imaginary))
        return each_part(b, ELEMENT_DIV, x, twice(y.real));
    Value *length = modulus(b, y);
    Complex unit = each_part(b, ELEMENT_DIV, y, twice(length));
    unit.real = number_if(b, equals(b, length, 0), 1, unit.real);
    unit.imaginary = number_if(b, equals(b, length, 0), 0, unit.imaginary);
    return each_part(b, ELEMENT_DIV, complex_multiply(b, x, conjugate(b, unit)), twice(length));
}

static Complex invert(Builder *b, Complex z)
{
    return complex_divide(b, from_real(b, number_like(b, z.real, 1)), z);
}

static Complex negate(Builder *b, Complex z)
{
    return conjugate(b, (Complex){ir_neg(b, z.real), z.imaginary});
}

static Complex from_polar(Builder *b, Value *length, Value *phase)
{
    Value *real = ir_mul(b, length, ir_cos(b, phase));
    return (Complex){real, ir_mul(b, length, ir_sin(b, phase))};
}

static Complex exponential(Builder *b, Complex z)
{
    return from_polar(b, ir_exp(b, z.real), z.imaginary);
}

static Complex logarithm(Builder *b, Complex z)
{
    Value *real = ir_log(b, modulus(b, z));
    return (Complex){real, angle(b, z)};
}

static Complex root(Builder *b, Complex z)
{
    Value *length = modulus(b, z);
    Value *larger = ir_sqrt(b, times(b, ir_add(b, length, ir_abs(b, z.real)), 0.5));
    Value *smaller = ir_div(b, times(b, ir_abs(b, z.imaginary), 0.5), larger);
    smaller = number_if(b, equals(b, length, 0), 0, smaller);
    Value *is_left = below(b, z.real, 0);
    Value *real = ir_select(b, is_left, smaller, larger);
    return (Complex){real, copy_sign(b, ir_select(b, is_left, larger, smaller), z.imaginary)};
}

static Complex squared(Builder *b, Complex z)
{
    return complex_multiply(b, z, z);
}

static Complex power(Builder *b, Call *call, const Complex *z)
{
    (void)call;
    Value *exponent = z[1].real;
    if (!is_zero(z[1].imaginary))
        return exponential(b, complex_multiply(b, z[1], logarithm(b, z[0])));
    if (value_is(exponent, OP_FILL) && exponent->shape.rank == 0 &&
        exponent->node->attributes.scalar.real == 2)
        return squared(b, z[0]);
    Value *length = ir_pow(b, modulus(b, z[0]), exponent);
    return from_polar(b, length, ir_mul(b, angle(b, z[0]), exponent));
}

static Complex times_alpha(Builder *b, Call *call, Complex z)
{
    if (!arg_given(call, "alpha"))
        return z;
    return complex_multiply(b, z, argument_parts(b, arg(call, "alpha"), z.real->dtype));
}

static Complex add(Builder *b, Call *call, const Complex *z)
{
    return each_part(b, ELEMENT_ADD, z[0], times_alpha(b, call, z[1]));
}

static Complex subtract(Builder *b, Call *call, const Complex *z)
{
    return each_part(b, ELEMENT_SUB, z[0], times_alpha(b, call, z[1]));
}

static Complex where(Builder *b, Call *call, const Complex *z)
{
    Value *condition = ir_cast(b, arg_tensor(call, "condition"), DTYPE_BOOL);
    Value *real = ir_select(b, condition, z[0].real, z[1].real);
    return (Complex){real, ir_select(b, condition, z[0].imaginary, z[1].imaginary)};
}

static Complex differ(Builder *b, Complex x, Complex y)
{
    Complex parts = each_part(b, ELEMENT_NE, x, y);
    return (Complex){ir_or(b, parts.real, parts.imaginary), NULL};
}

static Complex same(Builder *b, Complex x, Complex y)
{
    return (Complex){ir_not(b, differ(b, x, y).real), NULL};
}

static Value *has_nan(Builder *b, Complex z)
{
    return differ(b, z, z).real;
}

static Value *is_real(Builder *b, Complex z)
{
    return equals(b, z.imaginary, 0);
}

/* The complex form of a pointwise row has one of these functions. A result that has no imaginary
 * part is a real tensor. */
typedef struct {
    const char *name;
    Value *(*measure)(Builder *b, Complex z);
    Complex (*unary)(Builder *b, Complex z);
    Complex (*binary)(Builder *b, Complex x, Complex y);
    Complex (*formula)(Builder *b, Call *call, const Complex *z);
} ComplexForm;

static const ComplexForm forms[] = {
    {"aten.abs", .measure = modulus},
    {"aten.absolute", .measure = modulus},
    {"aten.angle", .measure = angle},
    {"aten.isnan", .measure = has_nan},
    {"aten.isreal", .measure = is_real},
    {"aten.neg", .unary = negate},
    {"aten.conj_physical", .unary = conjugate},
    {"aten.sgn", .unary = direction},
    {"aten.reciprocal", .unary = invert},
    {"aten.square", .unary = squared},
    {"aten.sqrt", .unary = root},
    {"aten.exp", .unary = exponential},
    {"aten.log", .unary = logarithm},
    {"aten.mul", .binary = complex_multiply},
    {"aten.multiply", .binary = complex_multiply},
    {"aten.div", .binary = complex_divide},
    {"aten.true_divide", .binary = complex_divide},
    {"aten.eq", .binary = same},
    {"aten.ne", .binary = differ},
    {"aten.add", .formula = add},
    {"aten.sub", .formula = subtract},
    {"aten.subtract", .formula = subtract},
    {"aten.rsub", .formula = subtract},
    {"aten.pow", .formula = power},
    {"aten.where", .formula = where},
};

static const ComplexForm *find_form(Builder *b, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (strcmp(forms[i].name, name) == 0)
            return &forms[i];
    fail(b->context, "complex operands are not supported; use their .real and .imag");
}

Argument decompose_complex_pointwise(Builder *b, Call *call, const Argument *operands)
{
    const ComplexForm *form = find_form(b, call->row->name);
    Argument reals[MAX_POINTWISE_OPERANDS];
    for (int i = 0; i < MAX_POINTWISE_OPERANDS; i++) {
        reals[i] = operands[i];
        if (operands[i].kind == ARGUMENT_COMPLEX)
            reals[i] = argument_tensor(part_of(b, operands[i].value, 0));
        else if (operands[i].kind == ARGUMENT_COMPLEX_NUMBER)
            reals[i] = argument_float(operands[i].real);
    }
    DType dtype = promote_arguments(b, MAX_POINTWISE_OPERANDS, reals);
    Complex z[MAX_POINTWISE_OPERANDS] = {0};
    for (int i = 0; i < MAX_POINTWISE_OPERANDS && operands[i].kind != ARGUMENT_NONE; i++)
        z[i] = argument_parts(b, operands[i], dtype == DTYPE_F64 ? dtype : DTYPE_F32);

    Complex result = form->measure  ? (Complex){form->measure(b, z[0]), NULL}
                     : form->unary  ? form->unary(b, z[0])
                     : form->binary ? form->binary(b, z[0], z[1])
                                    : form->formula(b, call, z);
    if (result.imaginary)
        return argument_complex(ir_cast(b, complex_join(b, result), dtype));
    bool is_bool = result.real->dtype == DTYPE_BOOL;
    return argument_tensor(is_bool ? result.real : ir_cast(b, result.real, dtype));
}

static Argument decompose_complex(Builder *b, Call *call)
{
    Value *real = arg_tensor(call, "real");
    return argument_complex(complex_join(b, (Complex){real, arg_tensor(call, "imag")}));
}

static Argument decompose_polar(Builder *b, Call *call)
{
    Complex z = from_polar(b, arg_tensor(call, "abs"), arg_tensor(call, "angle"));
    return argument_complex(complex_join(b, z));
}

static Value *arg_pairs(Call *call)
{
    Argument self = arg(call, "self");
    if (self.kind != ARGUMENT_COMPLEX)
        fail(call->builder->context, "`self` must be a complex tensor");
    return self.value;
}

static Value *decompose_view_as_real(Builder *b, Call *call)
{
    (void)b;
    return arg_pairs(call);
}

static Argument decompose_view_as_complex(Builder *b, Call *call)
{
    Value *pairs = arg_of_rank(call, "self", 1, MAX_RANK);
    if (!dtype_is_float(pairs->dtype) || size_is_equal(last_size(pairs), ir_size(b, 2)) == REFUTED)
        fail(b->context, "needs floats with a last dimension of 2, but got %s %s",
             dtype_user_name(pairs->dtype), shape_text(b->context, &pairs->shape));
    Shape shape = pairs->shape;
    shape.dims[shape.rank - 1] = ir_size(b, 2);
    ir_require_equal(b, last_size(pairs), ir_size(b, 2), "the last size and the parts of a number");
    Map map = map_identity(&shape);
    return argument_complex(ir_view(b, pairs, shape, &map));
}

static Value *decompose_part(Builder *b, Call *call)
{
    if (call->row->variant == 0 && arg(call, "self").kind == ARGUMENT_TENSOR)
        return arg_tensor(call, "self");
    Value *pairs = arg_pairs(call);
    Shape shape = shape_of(pairs->shape.rank - 1, pairs->shape.dims);
    Map map = map_identity(&shape);
    map.index[map.rank++] = ir_size(b, call->row->variant);
    return ir_view(b, pairs, shape, &map);
}

static Argument decompose_itself(Builder *b, Call *call)
{
    (void)b;
    return arg(call, "self");
}

/* Eager gives a lazy alias of a complex tensor, where this gives a copy. */
static Argument decompose_conjugate(Builder *b, Call *call)
{
    Argument self = arg(call, "self");
    if (self.kind != ARGUMENT_COMPLEX)
        return self;
    Value *conjugated = conjugate_pairs(b, self.value);
    return argument_complex(ir_fresh(b, conjugated, FORMAT_PRESERVE, 1, &self.value));
}

static const Operator rows[] = {
    {"aten.complex", .general = decompose_complex},
    {"aten.polar", .general = decompose_polar},
    {"aten.view_as_real", .tensor = decompose_view_as_real, .aliases = true},
    {"aten.view_as_complex", .general = decompose_view_as_complex, .aliases = true},
    {"aten.real", .tensor = decompose_part, .variant = 0, .aliases = true},
    {"aten.imag", .tensor = decompose_part, .variant = 1, .aliases = true},
    {"aten.conj", .general = decompose_conjugate, .aliases = true},
    {"aten._conj", .general = decompose_conjugate, .aliases = true},
    {"aten.resolve_conj", .general = decompose_itself, .aliases = true},
    {"aten.resolve_neg", .general = decompose_itself, .aliases = true},
    {"aten.positive", .general = decompose_itself, .aliases = true},
};
OPERATOR_GROUP(complex, rows);
