/* Works out how a value is linear in integers, from how its operands are. The integers follow the
 * value through moves and sums, in nodes that are pruned if nothing comes to use them. */
#include "quantize/adopt/adopter.h"

#include "operators/grids.h"

bool is_narrow(Adopter *a, const Value *value)
{
    const Linear *linear = linear_of(a, value);
    return linear && linear->count == 1 && dtype_bytes(linear->terms[0].integers->dtype) <= 2;
}

const Term *grid_of(Adopter *a, const Value *value)
{
    const Linear *linear = linear_of(a, value);
    return is_narrow(a, value) && spread_is(&linear->offset, 0) ? linear->terms : NULL;
}

Value *term_steps(Builder *b, const Term *term)
{
    DType dtype = term->integers->dtype == DTYPE_I64 ? DTYPE_I64 : DTYPE_I32;
    Value *minus_zero = ir_unary(
        b, ELEMENT_NEG, ir_cast(b, spread_value(b, &term->zero, term->integers->shape), dtype));
    return ir_add(b, ir_cast(b, term->integers, dtype), minus_zero);
}

Value *linear_value(Builder *b, const Linear *linear)
{
    Shape shape = linear->terms[0].integers->shape;
    Value *sum = spread_is(&linear->offset, 0) ? NULL : spread_value(b, &linear->offset, shape);
    for (const Term *term = linear->terms; term < linear->terms + linear->count; term++) {
        Value *real = ir_mul(b, ir_cast(b, term_steps(b, term), DTYPE_F32),
                             spread_value(b, &term->scale, shape));
        sum = sum ? ir_add(b, real, sum) : real;
    }
    return sum;
}

/* What an integer contraction adds to its sums becomes their zero point, which a bias can join. */
Term term_of_integers(Adopter *a, Builder *b, Value *integers)
{
    Term term = {integers, spread_number(b, DTYPE_I32, 0), spread_number(b, DTYPE_F32, 1)};
    if (signed_source(integers)) {
        term.integers = signed_source(integers);
        term.zero = spread_number(b, DTYPE_I32, INT8_MIN);
    } else if (integers->dtype == DTYPE_I32 && value_is_element(integers, ELEMENT_ADD)) {
        Spread added = spread_of(b, integers->node->operands[1]);
        if (is_fixed(a, added.source)) {
            term.integers = integers->node->operands[0];
            term.zero = (Spread){ir_unary(b, ELEMENT_NEG, added.source), added.map};
        }
    }
    return term;
}

static bool through_cast(Adopter *a, Builder *b, const Value *value, Linear *result)
{
    Value *x = value->node->operands[0];
    /* Weights that were rounded to a 16-bit float on the way are better without that. */
    if (value_is_element(x, ELEMENT_CAST) && (x->dtype == DTYPE_F16 || x->dtype == DTYPE_BF16) &&
        is_fixed(a, x))
        x = x->node->operands[0];
    if (linear_of(a, x)) {
        *result = *linear_of(a, x);
        return value->dtype == DTYPE_F32;
    }
    if (!dtype_is_integer(x->dtype) || (dtype_bytes(x->dtype) > 2 && x->dtype != DTYPE_I32))
        return false;
    *result = (Linear){1, {term_of_integers(a, b, x)}, spread_number(b, DTYPE_F32, 0), x->dtype};
    return true;
}

/* Whether `value` holds whole numbers that the type could. */
static bool read_zero(Adopter *a, Builder *b, Value *value, DType dtype, Spread *zero)
{
    *zero = spread_of(b, value);
    Value *x = zero->source;
    if (is_fixed(a, x)) {
        Limits limits = limits_of(x);
        if (!(limits.low >= levels_of(dtype).low && limits.high <= levels_of(dtype).high) ||
            (dtype_is_float(x->dtype) &&
             limits_of(ir_binary(b, ELEMENT_NE, x, ir_unary(b, ELEMENT_ROUND, x))).high != 0))
            return false;
    } else if (value_is_element(x, ELEMENT_CAST) && x->node->operands[0]->dtype == dtype) {
        x = x->node->operands[0];
    } else {
        return false;
    }
    zero->source = ir_cast(b, x, DTYPE_I32);
    return true;
}

static bool scaled(Builder *b, const Value *value, const Spread *factor, Linear *result)
{
    ElementOp op = value->node->attributes.element;
    bool holds = spread_combine(b, op, &result->offset, factor, &value->shape, &result->offset);
    for (Term *term = result->terms; holds && term < result->terms + result->count; term++)
        holds = spread_combine(b, op, &term->scale, factor, &value->shape, &term->scale);
    return holds;
}

static bool multiplied(Builder *b, const Value *value, const Term *x, const Term *y, Linear *result)
{
    Term *product = result->terms;
    product->integers = ir_mul(b, term_steps(b, x), term_steps(b, y));
    product->zero = spread_number(b, DTYPE_I32, 0);
    return spread_combine(b, ELEMENT_MUL, &x->scale, &y->scale, &value->shape, &product->scale);
}

static bool added(Builder *b, const Value *value, const Linear *other, Linear *result)
{
    ElementOp op = value->node->attributes.element;
    if (result->count + other->count > MAX_TERMS)
        return false;
    for (int i = 0; i < other->count; i++) {
        Term *term = &result->terms[result->count++];
        *term = other->terms[i];
        if (op == ELEMENT_SUB)
            term->scale.source = ir_unary(b, ELEMENT_NEG, term->scale.source);
    }
    return spread_combine(b, op, &result->offset, &other->offset, &value->shape, &result->offset);
}

static bool through_arithmetic(Adopter *a, Builder *b, const Value *value, Linear *result)
{
    ElementOp op = value->node->attributes.element;
    Value *x = value->node->operands[0], *y = value->node->operands[1];
    if (!linear_of(a, x) && (op == ELEMENT_ADD || op == ELEMENT_MUL)) {
        y = x;
        x = value->node->operands[1];
    }
    if (!linear_of(a, x))
        return false;
    *result = *linear_of(a, x);
    DType cast_from = result->cast_from;
    result->cast_from = DTYPE_COUNT;
    Spread other;
    if (op == ELEMENT_SUB && cast_from != DTYPE_COUNT && dtype_bytes(cast_from) <= 2 &&
        read_zero(a, b, y, cast_from, &other))
        return spread_combine(b, ELEMENT_ADD, &result->terms[0].zero, &other, &value->shape,
                              &result->terms[0].zero);
    if (value->dtype != DTYPE_F32)
        return false;

    const Term *left = grid_of(a, x), *right = grid_of(a, y);
    if (op == ELEMENT_MUL && left && right && dtype_bytes(left->integers->dtype) == 1)
        return multiplied(b, value, left, right, result);
    other = spread_of(b, y);
    if (op == ELEMENT_MUL || op == ELEMENT_DIV)
        return scaled(b, value, &other, result);
    if (linear_of(a, y))
        return added(b, value, linear_of(a, y), result);
    return is_fixed(a, other.source) &&
           spread_combine(b, op, &result->offset, &other, &value->shape, &result->offset);
}

/* Padding with 0 is padding with the zero point. */
static bool through_map(Builder *b, const Value *value, Linear *result)
{
    const Map *map = value->node->attributes.maps[0];
    if (map->condition) {
        Spread padding = spread_of(b, value->node->operands[1]);
        if (!spread_is(&padding, 0) || !spread_is(&result->offset, 0))
            return false;
        result->cast_from = DTYPE_COUNT;
    }
    for (Term *term = result->terms; term < result->terms + result->count; term++) {
        if (!spread_through(b, &term->zero, map, &term->zero) ||
            !spread_through(b, &term->scale, map, &term->scale))
            return false;
        Value *zero = spread_value(b, &term->zero, value->shape);
        term->integers = ir_map_or(b, term->integers, value->shape, map,
                                   ir_cast(b, zero, term->integers->dtype));
    }
    return spread_through(b, &result->offset, map, &result->offset);
}

static bool through_sum(Adopter *a, Builder *b, const Node *node, Linear *result)
{
    enum { LONGEST_SUM = INT32_MAX / UINT8_MAX };
    const Term *term = grid_of(a, node->operands[0]);
    uint32_t axes = node->attributes.axes;
    if (!term || node->attributes.element != ELEMENT_ADD || map_slots(&term->scale.map) & axes)
        return false;
    Size count = ir_size(b, dtype_bytes(term->integers->dtype) == 1 ? 1 : UINT8_MAX + 2);
    for (int axis = 0; axis < term->integers->shape.rank; axis++)
        count = axes >> axis & 1 ? size_mul(count, term->integers->shape.dims[axis]) : count;
    result->terms[0].integers = ir_reduce(b, ELEMENT_ADD, term_steps(b, term), axes);
    result->terms[0].zero = spread_number(b, DTYPE_I32, 0);
    result->cast_from = DTYPE_COUNT;
    return size_range(count).high <= LONGEST_SUM;
}

void find_linear(Adopter *a, Builder *b, Value *value)
{
    const Node *node = value->node;
    if ((value->dtype != DTYPE_F32 && value->dtype != DTYPE_I32) || !node->operand_count)
        return;
    const Linear *source = linear_of(a, node->operands[0]);
    Linear result = source ? *source : (Linear){0};
    bool is_found = false;
    if (value_is_element(value, ELEMENT_CAST))
        is_found = through_cast(a, b, value, &result);
    else if (value_is_element(value, ELEMENT_ADD) || value_is_element(value, ELEMENT_SUB) ||
             value_is_element(value, ELEMENT_MUL) || value_is_element(value, ELEMENT_DIV))
        is_found = through_arithmetic(a, b, value, &result);
    else if (source && node->op == OP_MAP)
        is_found = through_map(b, value, &result);
    else if (source && node->op == OP_REDUCE)
        is_found = through_sum(a, b, node, &result);
    if (is_found)
        note_linear(a, b, value, &result);
}
