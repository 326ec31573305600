/* Gives the sigmoid or SiLU of an int8 layer an exponential of half the steps. It is within 0.2%
 * everywhere, which is well below what rounding to bytes has done to its argument. */
#include "quantize/quantizer.h"

#include "passes/logistic_form.h"

static bool follows_integer_layer(const Quantizer *q, const Value *value, int steps)
{
    if (value_is(value, OP_CONTRACT))
        return note_of(q, value)->sums != NULL;
    if (!steps || !(value_is(value, OP_ELEMENTWISE) || value_is(value, OP_MAP)))
        return false;
    for (int i = 0; i < value->node->operand_count; i++)
        if (follows_integer_layer(q, value->node->operands[i], steps - 1))
            return true;
    return false;
}

static Value *times(Builder *b, Value *x, double factor)
{
    return ir_binary_number(b, ELEMENT_MUL, x, factor);
}

/* e^x is 2^n 2^f, with f within a half of 0. */
static Value *rough_exponential(Builder *b, Value *x)
{
    enum { EXPONENT_BIAS = 127, FRACTION_BITS = 23 };
    x = ir_binary_number(b, ELEMENT_MIN, ir_binary_number(b, ELEMENT_MAX, x, -30), 80);
    Value *octaves = times(b, x, 1.4426950408889634);
    Value *biased = ir_binary_number(b, ELEMENT_ADD, octaves, ROUNDING_BIAS + EXPONENT_BIAS);
    Value *minus_n = ir_sub(b, ir_number(b, DTYPE_F32, ROUNDING_BIAS + EXPONENT_BIAS), biased);
    Value *f = ir_add(b, octaves, minus_n);
    Value *slope = ir_binary_number(b, ELEMENT_ADD, times(b, f, 0.239864), 0.702942);
    Value *bits = ir_binary_number(
        b, ELEMENT_SHL, ir_elementwise(b, ELEMENT_BITCAST, DTYPE_I32, &biased), FRACTION_BITS);
    return ir_mul(b, ir_binary_number(b, ELEMENT_ADD, ir_mul(b, f, slope), 1),
                  ir_elementwise(b, ELEMENT_BITCAST, DTYPE_F32, &bits));
}

void roughen_logistic(Quantizer *q, const Node *node)
{
    enum { REACH = 6 };
    Value *power = logistic_power(node);
    if (!power || note_of(q, power)->uses != 1 || note_of(q, node->operands[1])->uses != 1 ||
        !follows_integer_layer(q, power, REACH))
        return;
    Builder b = builder_before(q->program, power->node);
    note_of(q, power)->replacement = rough_exponential(&b, power->node->operands[0]);
}
