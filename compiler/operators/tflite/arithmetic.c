/* Elementwise operators of two or more tensors, which broadcast. */
#include "operators/tflite/fixed_point.h"

/* Set in a comparison's variant, beside its ElementOp. */
enum { SWAPPED = 1 << 8 };

static bool are_quantized(const Layer *l, Tensor x, Tensor y)
{
    bool is_first = layer_is_quantized(l, x, l->outputs[0]);
    return layer_is_quantized(l, x, y) && is_first;
}

static Value *raised(Builder *b, Tensor x, int bits, double scale)
{
    return rescaled(b, shifted_left(b, centred(b, x), bits), scale);
}

/* Both are brought to a common scale, with bits to spare. */
static Value *add(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = layer_input(l, 1);
    ElementOp op = (ElementOp)l->variant;
    if (!are_quantized(l, x, y))
        return layer_activate(l, ir_binary(b, op, x.value, y.value));
    int bits = dtype_bytes(x.dtype) == 2 ? 15 : 20;
    double common = 2 * fmax(x.scale, y.scale);

    Value *sum = ir_binary(b, op, raised(b, x, bits, x.scale / common),
                           raised(b, y, bits, y.scale / common));
    return requantized(b, sum, common / ldexp(l->outputs[0].scale, bits), layer_range(l));
}

static Value *add_all(Builder *b, Layer *l)
{
    enum { BITS = 20 };
    Tensor first = layer_input(l, 0);
    bool is_integer = layer_is_quantized(l, first, l->outputs[0]);
    Value *sum = is_integer ? plus(b, centred(b, first), -first.zero) : first.value;
    for (int i = 1; i < l->input_count; i++) {
        Tensor x = layer_input(l, i);
        if (x.scale != first.scale || x.zero != first.zero)
            fail(b->context, "its inputs must all have one scale and zero point");
        sum = ir_add(b, sum, is_integer ? centred(b, x) : x.value);
    }
    if (!is_integer)
        return sum;
    if (dtype_bytes(first.dtype) != 1)
        layer_refuse_type(l, first);
    layer_warn_of_first_term(l, first);
    return requantized(b, shifted_left(b, sum, BITS - 1),
                       2.0 * first.scale / ldexp(l->outputs[0].scale, BITS),
                       whole_range(l->outputs[0]));
}

static Value *multiply(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = layer_input(l, 1);
    if (!are_quantized(l, x, y))
        return layer_activate(l, ir_mul(b, x.value, y.value));
    return requantized(b, ir_mul(b, centred(b, x), centred(b, y)),
                       x.scale * y.scale / l->outputs[0].scale, layer_range(l));
}

static void require_no_zero(Builder *b, Value *divisor)
{
    ir_check_all(b, ir_not(b, equals(b, divisor, 0)), CHECK_DIVISION, "division by zero");
}

/* The numerator is shifted up as far as it goes, and meets the divisor's reciprocal. */
static Value *divide(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = layer_input(l, 1);
    if (!are_quantized(l, x, y)) {
        if (dtype_is_integer(y.dtype))
            require_no_zero(b, y.value);
        return layer_activate(l, ir_div(b, x.value, y.value));
    }
    FixedScale scale = fixed_scale(x.scale / (y.scale * l->outputs[0].scale));
    Value *top = centred(b, x), *bottom = centred(b, y), *shift;
    require_no_zero(b, bottom);
    top = ir_select(b, below(b, bottom, 0), ir_neg(b, top), top);
    Value *inverse = fixed_reciprocal(b, ir_abs(b, bottom), 31, &shift);
    Value *magnitude = ir_xor(b, top, shifted_right(b, top, 31));
    Value *room = fixed_leading_zeros(b, plus(b, shifted_left(b, magnitude, 1), 1));
    Value *quotient = ir_multiply_high(b, ir_binary(b, ELEMENT_SHL, top, room), inverse);
    shift = at_most(b, subtract_from(b, scale.shift, ir_add(b, shift, room)), 0);
    quotient = fixed_rescaled(b, quotient, number_like(b, top, scale.multiplier), shift);
    return ir_saturate(b, quotient, layer_range(l));
}

static Value *squared_difference(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0), y = layer_input(l, 1);
    if (!are_quantized(l, x, y))
        return square(b, ir_sub(b, x.value, y.value));
    int bits = dtype_bytes(x.dtype) == 2 ? 0 : 7;
    double common = 2 * fmax(x.scale, y.scale);
    Value *difference =
        ir_sub(b, raised(b, x, bits, x.scale / common), raised(b, y, bits, y.scale / common));
    return requantized(b, square(b, difference),
                       common * common / ldexp(l->outputs[0].scale, 2 * bits),
                       whole_range(l->outputs[0]));
}

/* MAXIMUM and MINIMUM take the integers as they are stored, whatever their scales. */
static Value *plain(Builder *b, Layer *l)
{
    Tensor x = layer_input(l, 0);
    if (l->variant == ELEMENT_POW)
        layer_floats(l, x);
    return ir_binary(b, (ElementOp)l->variant, x.value, layer_input(l, 1).value);
}

/* As Python's // (ELEMENT_DIV) and % (ELEMENT_REM). */
static Value *floor_divide(Builder *b, Layer *l)
{
    Tensor top = layer_input(l, 0);
    Value *x = top.value, *y = layer_input(l, 1).value;
    if (is_quantized(top))
        layer_refuse_type(l, top);
    if (dtype_is_float(x->dtype) && l->variant == ELEMENT_DIV)
        return ir_floor(b, ir_div(b, x, y));
    if (dtype_is_integer(y->dtype))
        require_no_zero(b, y);
    Value *rest = ir_binary(b, ELEMENT_REM, x, y);
    Value *is_off =
        ir_and(b, ir_not(b, equals(b, rest, 0)), ir_ne(b, below(b, rest, 0), below(b, y, 0)));
    if (l->variant == ELEMENT_DIV)
        return ir_sub(b, ir_div(b, x, y), ir_cast(b, is_off, x->dtype));
    return ir_select(b, is_off, ir_add(b, rest, y), rest);
}

/* Quantized operands are compared in steps of 2^-8. */
static Value *compare(Builder *b, Layer *l)
{
    int first = (l->variant & SWAPPED) != 0;
    Tensor x = layer_input(l, first), y = layer_input(l, !first);
    if (layer_is_quantized(l, x, y)) {
        x.value = raised(b, x, 8, x.scale);
        y.value = raised(b, y, 8, y.scale);
    }
    return ir_binary(b, (ElementOp)(l->variant & ~SWAPPED), x.value, y.value);
}

/* SELECT's condition may have just the first axis. */
static Value *choose(Builder *b, Layer *l)
{
    Value *condition = layer_input(l, 0).value, *x = layer_input(l, 1).value;
    if (l->variant && condition->shape.rank == 1 && x->shape.rank > 1)
        condition = along_axis(b, condition, 0, x->shape.rank);
    return ir_select(b, condition, x, layer_input(l, 2).value);
}

static Value *angle(Builder *b, Layer *l)
{
    return arc_tangent(b, layer_floats(l, layer_input(l, 0)), layer_floats(l, layer_input(l, 1)));
}

static const Operator rows[] = {
    TFLITE("ADD", add, ELEMENT_ADD),
    TFLITE("SUB", add, ELEMENT_SUB),
    TFLITE("ADD_N", add_all, 0),
    TFLITE("MUL", multiply, 0),
    TFLITE("DIV", divide, 0),
    TFLITE("SQUARED_DIFFERENCE", squared_difference, 0),
    TFLITE("MAXIMUM", plain, ELEMENT_MAX),
    TFLITE("MINIMUM", plain, ELEMENT_MIN),
    TFLITE("POW", plain, ELEMENT_POW),
    TFLITE("LOGICAL_AND", plain, ELEMENT_AND),
    TFLITE("LOGICAL_OR", plain, ELEMENT_OR),
    TFLITE("BITWISE_XOR", plain, ELEMENT_XOR),
    TFLITE("FLOOR_DIV", floor_divide, ELEMENT_DIV),
    TFLITE("FLOOR_MOD", floor_divide, ELEMENT_REM),
    TFLITE("EQUAL", compare, ELEMENT_EQ),
    TFLITE("NOT_EQUAL", compare, ELEMENT_NE),
    TFLITE("LESS", compare, ELEMENT_LT),
    TFLITE("LESS_EQUAL", compare, ELEMENT_LE),
    TFLITE("GREATER", compare, ELEMENT_LT | SWAPPED),
    TFLITE("GREATER_EQUAL", compare, ELEMENT_LE | SWAPPED),
    TFLITE("SELECT", choose, true),
    TFLITE("SELECT_V2", choose, false),
    TFLITE("ATAN2", angle, 0),
};
OPERATOR_GROUP(tflite_arithmetic, rows);
