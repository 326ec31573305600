#include "quantize/float_bits.h"

enum { TOP_BIT = 31, LARGEST_EXPONENT = 254 };

Value *shifted(Builder *b, Value *x, int left)
{
    return ir_binary_number(b, left < 0 ? ELEMENT_SHL_ROUND : ELEMENT_SHL, x, left);
}

static Value *number(Builder *b, int64_t x)
{
    return ir_integer(b, DTYPE_I32, x);
}

static Value *shift_in_zeros(Builder *b, Value *x, Value *right)
{
    return ir_cast(
        b, ir_binary(b, ELEMENT_SHR, ir_cast(b, x, DTYPE_U32), ir_cast(b, right, DTYPE_U32)),
        DTYPE_I32);
}

Value *bits_of_float(Builder *b, Value *x)
{
    return ir_elementwise(b, ELEMENT_BITCAST, DTYPE_I32, &x);
}

Value *bits_of_magnitude(Builder *b, Value *x)
{
    return ir_binary_number(b, ELEMENT_AND, bits_of_float(b, x), INT32_MAX);
}

/* The leading 1 stays in the mantissa, from where it adds one to the exponent. */
Value *bits_of_integer(Builder *b, Value *x)
{
    Value *exponent = number(b, EXPONENT_BIAS + TOP_BIT - 1);
    if (x->dtype == DTYPE_I64) {
        Value *upper = ir_cast(b, ir_binary_number(b, ELEMENT_SHR, x, 32), DTYPE_I32);
        Value *dropped = ir_sub(b, number(b, 32), ir_unary(b, ELEMENT_CLZ, upper));
        Value *kept = ir_binary(b, ELEMENT_SHL, upper, ir_unary(b, ELEMENT_CLZ, upper));
        x = ir_binary(b, ELEMENT_OR, kept, shift_in_zeros(b, ir_cast(b, x, DTYPE_I32), dropped));
        exponent = ir_add(b, exponent, dropped);
    }
    Value *zeros = ir_unary(b, ELEMENT_CLZ, x);
    Value *mantissa =
        shift_in_zeros(b, ir_binary(b, ELEMENT_SHL, x, zeros), number(b, TOP_BIT - MANTISSA_BITS));
    return ir_add(b, mantissa, shifted(b, ir_sub(b, exponent, zeros), MANTISSA_BITS));
}

static Value *integer_from_bits(Builder *b, Value *x, Value *magnitude, Value *exponent)
{
    Value *mantissa =
        ir_binary_number(b, ELEMENT_OR, shifted(b, magnitude, TOP_BIT - MANTISSA_BITS), INT32_MIN);
    Value *right = ir_sub(b, ir_binary_number(b, ELEMENT_ADD, exponent, EXPONENT_BIAS + TOP_BIT),
                          ir_binary_number(b, ELEMENT_SHR, magnitude, MANTISSA_BITS));
    Value *sign = ir_binary_number(b, ELEMENT_SHR, bits_of_float(b, x), TOP_BIT);
    return ir_sub(b, ir_binary(b, ELEMENT_XOR, shift_in_zeros(b, mantissa, right), sign), sign);
}

Value *integer_from_float(Builder *b, Value *x, int exponent, int bits)
{
    int64_t limit = min_int(exponent + bits + EXPONENT_BIAS, LARGEST_EXPONENT + 1) << MANTISSA_BITS;
    Value *magnitude = ir_binary(b, ELEMENT_MIN, bits_of_magnitude(b, x), number(b, limit - 1));
    return integer_from_bits(b, x, magnitude, number(b, exponent));
}

Value *integer_in_block(Builder *b, Value *x, Value *exponent)
{
    return integer_from_bits(b, x, bits_of_magnitude(b, x), exponent);
}

Value *float_from_integer(Builder *b, Value *x, Value *exponent)
{
    Value *bits = bits_of_integer(b, ir_unary(b, ELEMENT_ABS, x));
    Value *raised = ir_add(b, ir_binary_number(b, ELEMENT_SHR, bits, MANTISSA_BITS), exponent);
    Value *is_normal = ir_binary(b, ELEMENT_AND, ir_binary_number(b, ELEMENT_NE, x, 0),
                                 ir_binary(b, ELEMENT_LT, number(b, 0), raised));
    raised = shifted(b, ir_binary_number(b, ELEMENT_MIN, raised, LARGEST_EXPONENT), MANTISSA_BITS);
    bits = ir_binary(b, ELEMENT_OR,
                     ir_binary_number(b, ELEMENT_AND, bits, (1 << MANTISSA_BITS) - 1), raised);
    Value *upper =
        ir_cast(b, ir_binary_number(b, ELEMENT_SHR, x, 8 * dtype_bytes(x->dtype) - 32), DTYPE_I32);
    bits = ir_binary(b, ELEMENT_OR, bits, ir_binary_number(b, ELEMENT_AND, upper, INT32_MIN));
    bits = ir_select(b, is_normal, bits, number(b, 0));
    return ir_elementwise(b, ELEMENT_BITCAST, DTYPE_F32, &bits);
}
