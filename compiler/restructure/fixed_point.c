/* Rearranges a rescale by constants into the fewest instructions that the target has for it.
 * ir/integer_rescale.c leaves it as NEON and Helium take it. */
#include "restructure/rewrites.h"

/* A number, or a constant as it is broadcast. */
static const Value *source_of(const Value *x)
{
    return value_is(x, OP_MAP) && x->node->operand_count == 1 ? x->node->operands[0] : x;
}

static bool is_constant_within(const Value *x, int64_t low, int64_t high)
{
    if (value_is(x, OP_FILL))
        return x->node->attributes.scalar.integer >= low &&
               x->node->attributes.scalar.integer <= high;
    const Array *array = value_array(source_of(x));
    for (int64_t i = 0, count = array ? array_count(array) : 0; i < count; i++) {
        int64_t number = scalar_load(array->dtype, array->data, i).integer;
        if (number < low || number > high)
            return false;
    }
    return array;
}

/* x * factor + offset for such a constant, wrapped to `dtype`. */
static Value *transformed(Builder *b, const Value *x, int64_t factor, int64_t offset, DType dtype)
{
    if (value_is(x, OP_FILL))
        return ir_integer(b, dtype, x->node->attributes.scalar.integer * factor + offset);
    const Array *old = value_array(source_of(x));
    Array array = array_new(b->context, dtype, old->rank, old->dims);
    for (int64_t i = 0, count = array_count(old); i < count; i++) {
        int64_t number = scalar_load(old->dtype, old->data, i).integer * factor + offset;
        scalar_store(dtype, array.data, i, scalar_from_int(dtype, number));
    }
    Value *constant = ir_array(b, array);
    return source_of(x) == x ? constant
                             : ir_map(b, constant, x->shape, x->node->attributes.maps[0]);
}

/* For `x op number`: x, and the number. Else NULL. */
static Value *split_number(const Value *value, ElementOp op, int64_t *number)
{
    if (!value || !value_is_element(value, op) || !value_is(value->node->operands[1], OP_FILL))
        return NULL;
    *number = value->node->operands[1]->node->attributes.scalar.integer;
    return value->node->operands[0];
}

static Value *add_number(Builder *b, Value *x, int64_t number)
{
    int64_t earlier = 0;
    Value *inner = split_number(x, ELEMENT_ADD, &earlier);
    x = inner ? inner : x;
    return number + earlier ? ir_add(b, x, ir_integer(b, x->dtype, number + earlier)) : x;
}

Value *rewrite_sign_flip(Builder *b, const Node *node)
{
    int64_t bit, low, high, zero = 0;
    const Value *bytes = split_number(node->results[0], ELEMENT_XOR, &bit);
    if (!bytes || bytes->dtype != DTYPE_I8 || bit != INT8_MIN ||
        !value_is_element(bytes, ELEMENT_CAST) || bytes->node->operands[0]->dtype != DTYPE_I32)
        return NULL;
    Value *x =
        split_number(split_number(bytes->node->operands[0], ELEMENT_MIN, &high), ELEMENT_MAX, &low);
    const Value *rounded = x && split_number(x, ELEMENT_ADD, &zero) ? x->node->operands[0] : x;
    /* What has been shifted right has room for the addition. */
    if (!x || low < INT8_MIN || low > high || high > INT8_MAX || zero < INT8_MIN ||
        zero > INT8_MAX || !value_is_element(rounded, ELEMENT_SHL_ROUND) ||
        !is_constant_within(rounded->node->operands[1], -32, -1))
        return NULL;
    x = ir_binary_number(b, ELEMENT_MAX, add_number(b, x, -INT8_MIN), (double)(low - INT8_MIN));
    return ir_cast(b, ir_binary_number(b, ELEMENT_MIN, x, (double)(high - INT8_MIN)), DTYPE_I8);
}

/* x * m / 2^31 = x + x * (2m - 2^32) / 2^32, and that factor fits an i32 if m is 2^30 or more. */
static Value *multiply_without_doubling(Builder *b, Value *x, const Value *m)
{
    if (!is_constant_within(m, 1 << 30, INT32_MAX))
        return NULL;
    return ir_elementwise(b, ELEMENT_MULADD_HIGH, DTYPE_I32,
                          (Value *[]){x, transformed(b, m, 2, 0, DTYPE_I32), x});
}

/* x / 2^s, rounded, plus z is (t + 1 + 2z) >> 1, where t is x >> (s - 1). The last shift is free in
 * ARM's saturation. The mask tells LLVM that the amount is in range. */
static Value *shift_in_two(Builder *b, Value *x, const Value *shift, int64_t addend)
{
    if (!is_constant_within(shift, -32, -1))
        return NULL;
    Value *amount = transformed(b, shift, -1, -1, DTYPE_I32);
    Value *halves = ir_binary(b, ELEMENT_SHR, x, ir_binary_number(b, ELEMENT_AND, amount, 31));
    if (!is_constant_within(shift, -32, -2))
        return add_number(b, ir_sub(b, halves, ir_binary_number(b, ELEMENT_SHR, halves, 1)),
                          addend);
    return ir_binary_number(b, ELEMENT_SHR, add_number(b, halves, 1 + 2 * addend), 1);
}

Value *rewrite_rounded_sum(Builder *b, const Node *node)
{
    int64_t addend;
    const Value *x = split_number(node->results[0], ELEMENT_ADD, &addend);
    if (!x || !value_is_element(x, ELEMENT_SHL_ROUND) || addend < INT16_MIN || addend > UINT16_MAX)
        return NULL;
    return shift_in_two(b, x->node->operands[0], x->node->operands[1], addend);
}

Value *rewrite_fixed_point(Builder *b, const Node *node)
{
    if (value_is_element(node->results[0], ELEMENT_MUL_HIGH))
        return multiply_without_doubling(b, node->operands[0], node->operands[1]);
    if (value_is_element(node->results[0], ELEMENT_SHL_ROUND))
        return shift_in_two(b, node->operands[0], node->operands[1], 0);
    return NULL;
}
