/* Rules for elementwise operations and reductions. Each holds for NaN, infinity and either zero. */
#include "passes/simplify/rules.h"

#include <math.h>

bool is_fill_of(const Value *value, double number)
{
    return value_is(value, OP_FILL) && value->node->attributes.scalar.integer ==
                                           scalar_from_double(value->dtype, number).integer;
}

static bool is_fill_scalar(const Value *value, Scalar scalar)
{
    return value_is(value, OP_FILL) && value->node->attributes.scalar.integer == scalar.integer;
}

uint32_t broadcast_axes(const Value *value)
{
    uint32_t used = 0;
    const Map *map = plain_map(value);
    if (map)
        used = map_slots(map);
    else if (value_is(value, OP_IOTA))
        used = size_slots(value->node->attributes.size);
    else if (!value_is(value, OP_FILL))
        return 0;
    for (int axis = 0; axis < value->shape.rank; axis++)
        used |= (uint32_t)size_is(value->shape.dims[axis], 1) << axis;
    return ~used & ((1U << value->shape.rank) - 1);
}

static bool may_be_empty(const Value *value)
{
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (size_range(value->shape.dims[axis]).low < 1)
            return true;
    return false;
}

/* f(broadcast(x), broadcast(y)) = broadcast(f(x, y)). An axis that may be empty is left alone if
 * the source may be too, since its first element would then be read. */
static Value *push_below_broadcast(Builder *b, const Node *node)
{
    const Value *result = node->results[0];
    uint32_t axes = UINT32_MAX;
    bool is_safe = true;
    for (int i = 0; i < node->operand_count; i++) {
        const Value *operand = node->operands[i];
        axes &= broadcast_axes(operand);
        is_safe &= !value_is(operand, OP_MAP) || !may_be_empty(operand->node->operands[0]);
    }
    Shape narrow = result->shape;
    for (int axis = 0; axis < narrow.rank; axis++)
        if (axes >> axis & 1 && (is_safe || size_range(narrow.dims[axis]).low >= 1))
            narrow.dims[axis] = ir_size(b, 1);
    if (shape_same(&narrow, &result->shape))
        return NULL;

    Map first = map_identity(&narrow);
    Value *operands[3] = {0};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = ir_map(b, node->operands[i], narrow, &first);
    Value *once = ir_elementwise(b, node->attributes.element, result->dtype, operands);
    return ir_map(b, once, result->shape, &first);
}

/* The formula of an i64 fill or iota whose arithmetic cannot wrap, or NULL. */
static Size formula_of(Builder *b, const Value *value)
{
    Size formula = value_is(value, OP_IOTA) ? value->node->attributes.size : NULL;
    if (value_is(value, OP_FILL) && value->dtype == DTYPE_I64)
        formula = ir_size(b, value->node->attributes.scalar.integer);
    bool is_modest =
        formula && size_range(formula).low >= INT32_MIN && size_range(formula).high <= INT32_MAX;
    return is_modest ? formula : NULL;
}

static Value *decided(Builder *b, const Shape *shape, Size condition)
{
    Truth truth = size_truth(condition);
    return truth == UNKNOWN ? NULL
                            : ir_fill(b, DTYPE_BOOL, *shape, (Scalar){.integer = truth == PROVED});
}

/* Arithmetic on iotas is an iota, and a comparison of them may be proved. */
static Value *combine_iotas(Builder *b, const Node *node)
{
    Size x = formula_of(b, node->operands[0]), y = formula_of(b, node->operands[1]);
    const Shape *shape = &node->results[0]->shape;
    if (!x || !y || x->count + y->count > 8 * MAX_RANK)
        return NULL;
    bool rounds_down = size_range(x).low >= 0 && size_is_constant(y) && y->value > 0;
    switch (node->attributes.element) {
    case ELEMENT_ADD:
        return ir_iota(b, *shape, size_add(x, y));
    case ELEMENT_SUB:
        return ir_iota(b, *shape, size_sub(x, y));
    case ELEMENT_MUL:
        return x->has_index && y->has_index ? NULL : ir_iota(b, *shape, size_mul(x, y));
    case ELEMENT_DIV:
        return rounds_down ? ir_iota(b, *shape, size_div(x, y)) : NULL;
    case ELEMENT_REM:
        return rounds_down ? ir_iota(b, *shape, size_mod(x, y)) : NULL;
    case ELEMENT_MIN:
        return ir_iota(b, *shape, size_min(x, y));
    case ELEMENT_MAX:
        return ir_iota(b, *shape, size_max(x, y));
    case ELEMENT_LT:
        return decided(b, shape, size_less(x, y));
    case ELEMENT_LE:
        return decided(b, shape, size_less_equal(x, y));
    case ELEMENT_EQ:
        return decided(b, shape, size_equal(x, y));
    case ELEMENT_NE:
        return decided(b, shape, size_not(size_equal(x, y)));
    default:
        return NULL;
    }
}

static bool cast_is_exact(DType from, DType to)
{
    if (from == DTYPE_BOOL || to == DTYPE_BOOL)
        return from == DTYPE_BOOL;
    bool loses_sign = dtype_kind(from) == KIND_SIGNED && dtype_kind(to) == KIND_UNSIGNED;
    return dtype_is_float(from) == dtype_is_float(to) && dtype_bytes(to) > dtype_bytes(from) &&
           !loses_sign;
}

static Value *simplify_unary(Builder *b, ElementOp op, Value *x, DType dtype)
{
    if (op == ELEMENT_NEG && formula_of(b, x))
        return ir_iota(b, x->shape, size_mul_int(formula_of(b, x), -1));
    if (op == ELEMENT_ABS && formula_of(b, x))
        return ir_iota(b, x->shape, size_max(formula_of(b, x), size_mul_int(formula_of(b, x), -1)));
    if (!value_is_element(x, op))
        return op == ELEMENT_CAST && x->dtype == dtype ? x : NULL;
    Value *inner = x->node->operands[0];
    if (op == ELEMENT_NEG || op == ELEMENT_NOT)
        return inner;
    if (op == ELEMENT_CAST && cast_is_exact(inner->dtype, x->dtype))
        return ir_cast(b, inner, dtype);
    return NULL;
}

/* For operations whose operands may be swapped: `x op y` where `y` may be a fill. */
static Value *simplify_commutative(ElementOp op, Value *x, Value *y)
{
    DType dtype = x->dtype;
    bool is_exact = !dtype_is_float(dtype);
    bool is_all_ones = is_fill_scalar(y, scalar_from_int(dtype, -1));
    switch (op) {
    case ELEMENT_ADD: /* -0 + 0 is 0, so of the float zeros only -0 changes nothing */
        return is_fill_of(y, -0.0) ? x : NULL;
    case ELEMENT_MUL:
        return is_fill_of(y, 1) ? x : is_exact && is_fill_of(y, 0) ? y : NULL;
    case ELEMENT_MIN:
    case ELEMENT_MAX:
        return x == y || is_fill_scalar(y, element_identity(op, dtype)) ? x : NULL;
    case ELEMENT_AND:
        return x == y || is_all_ones ? x : is_fill_of(y, 0) ? y : NULL;
    case ELEMENT_OR:
        return x == y || is_fill_of(y, 0) ? x : is_all_ones ? y : NULL;
    case ELEMENT_XOR:
        return is_fill_of(y, 0) ? x : NULL;
    default:
        return NULL;
    }
}

/* x / 2^k = x * 2^-k, while both are normal numbers. */
static Value *divide_by_power_of_two(Builder *b, Value *x, const Value *y)
{
    int exponent;
    if (!dtype_is_float(x->dtype) || !value_is(y, OP_FILL))
        return NULL;
    double divisor = y->node->attributes.scalar.real;
    bool is_power = fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -120 && exponent < 120;
    return is_power ? ir_binary_number(b, ELEMENT_MUL, x, 1 / divisor) : NULL;
}

static Value *simplify_binary(Builder *b, ElementOp op, Value *x, Value *y)
{
    if ((op == ELEMENT_SUB || op == ELEMENT_SHL || op == ELEMENT_SHR) && is_fill_of(y, 0))
        return x;
    if ((op == ELEMENT_DIV || op == ELEMENT_POW) && is_fill_of(y, 1))
        return x;
    if (op == ELEMENT_DIV)
        return divide_by_power_of_two(b, x, y);
    if (op == ELEMENT_POW && is_fill_of(y, 2))
        return ir_mul(b, x, x);
    Value *simpler = simplify_commutative(op, x, y);
    return simpler ? simpler : simplify_commutative(op, y, x);
}

static Value *simplify_select(Builder *b, Value *condition, Value *if_true, Value *if_false)
{
    if (if_true == if_false || value_is(condition, OP_FILL))
        return is_fill_of(condition, 0) ? if_false : if_true;
    if (value_is_element(condition, ELEMENT_NOT))
        return ir_select(b, condition->node->operands[0], if_false, if_true);
    return NULL;
}

Value *simplify_elementwise(Builder *b, Node *node)
{
    ElementOp op = node->attributes.element;
    Value *const *x = node->operands;
    const Value *result = node->results[0];
    bool all_fills = true;
    for (int i = 0; i < node->operand_count; i++) {
        if (!shape_same(&x[i]->shape, &result->shape))
            return NULL; /* equal only by a check, and the builder would add it again */
        all_fills &= value_is(x[i], OP_FILL);
    }
    if (all_fills)
        return ir_elementwise(b, op, result->dtype, x);

    Value *simpler = NULL;
    if (node->operand_count == 1)
        simpler = simplify_unary(b, op, x[0], result->dtype);
    else if (node->operand_count == 2)
        simpler = simplify_binary(b, op, x[0], x[1]);
    else if (op == ELEMENT_SELECT)
        simpler = simplify_select(b, x[0], x[1], x[2]);
    if (!simpler && op == ELEMENT_MUL && x[0] == x[1])
        simpler = square_of_modulus(b, x[0]);
    if (!simpler && node->operand_count == 2)
        simpler = combine_iotas(b, node);
    return simpler ? simpler : push_below_broadcast(b, node);
}

Value *simplify_reduce(Builder *b, Node *node)
{
    Value *x = node->operands[0];
    const Value *result = node->results[0];
    ElementOp op = node->attributes.element;
    if (shape_same(&x->shape, &result->shape))
        return x;
    bool picks = op == ELEMENT_MIN || op == ELEMENT_MAX;
    if (value_is(x, OP_FILL) &&
        ((picks && !may_be_empty(x)) || is_fill_scalar(x, element_identity(op, x->dtype))))
        return ir_fill(b, x->dtype, result->shape, x->node->attributes.scalar);
    return NULL;
}
