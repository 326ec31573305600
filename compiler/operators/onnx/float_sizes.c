/* Exporters also compute sizes in floats: floor(height * 0.5), or a scale as a ratio of sizes. This
 * follows such a float as a fraction of two sizes. Where no rounding can have changed it, its whole
 * part is a size like any other. Elsewhere the run reads the real result, and the fraction gives
 * its bound, so that the user need not. */
#include "operators/onnx/size_trace.h"

enum { SIGNIFICANT_BITS = 12, EXACT_INTEGERS = 1 << 24 };

static const Fraction unknown = {0};

static bool is_small(Size size)
{
    Range range = size_range(size);
    return range.low > -EXACT_INTEGERS && range.high < EXACT_INTEGERS;
}

static bool is_power_of_two(Size size)
{
    return size_is_constant(size) && size->value > 0 && !(size->value & (size->value - 1));
}

/* The result of one float32 operation on operands that were, or were not, exact. */
static Fraction rounded(Size over, Size under, bool was_exact)
{
    if (size_is_constant(under) && under->value > UINT32_MAX) /* the next might overflow */
        return unknown;
    Accuracy accuracy = is_power_of_two(under) ? EXACT : ROUNDED_ONCE;
    bool fits = was_exact && is_small(over) && is_small(under);
    return (Fraction){over, under, fits ? accuracy : APPROXIMATE};
}

Fraction fraction_of_number(Builder *b, double number)
{
    if (number != 0 && !(fabs(number) >= 0x1p-16 && fabs(number) < EXACT_INTEGERS))
        return unknown;
    int64_t under = 1;
    for (; number != floor(number) && fabs(number) < 1 << SIGNIFICANT_BITS; number *= 2)
        under *= 2;
    return rounded(ir_size(b, (int64_t)number), ir_size(b, under), number == floor(number));
}

Fraction fraction_of_size(Builder *b, Size size)
{
    return size ? rounded(size, ir_size(b, 1), true) : unknown;
}

Fraction fraction_product(Fraction x, Fraction y)
{
    return rounded(size_mul(x.over, y.over), size_mul(x.under, y.under),
                   x.accuracy == EXACT && y.accuracy == EXACT);
}

static Fraction fraction_sum(Fraction x, Fraction y)
{
    Size left = size_mul(x.over, y.under), right = size_mul(y.over, x.under);
    bool is_exact = x.accuracy == EXACT && y.accuracy == EXACT;
    /* Approximate terms that cancel would leave a fraction that bounds nothing. */
    if (!is_exact && (size_range(left).low < 0 || size_range(right).low < 0))
        return unknown;
    return rounded(size_add(left, right), size_mul(x.under, y.under), is_exact);
}

Size fraction_whole(Builder *b, Fraction x, ElementOp rounding, Value *whole)
{
    Size down = size_div(x.over, x.under);
    Size up = size_mul_int(size_div(size_mul_int(x.over, -1), x.under), -1);
    if (x.accuracy != APPROXIMATE && rounding != ELEMENT_ROUND) {
        if (rounding == ELEMENT_TRUNC)
            return size_select(size_nonnegative(x.over), down, up);
        return rounding == ELEMENT_FLOOR ? down : up;
    }
    /* Each constant was cut to its leading bits, and this leaves room for several. */
    Size bound =
        size_add_int(size_add(up, size_div_int(size_max(up, size_mul_int(up, -1)), 256)), 1);
    ir_check_all(b, ir_le(b, ir_cast(b, whole, DTYPE_I64), ir_from_size(b, bound)),
                 CHECK_SIZE_MISMATCH, "a size that is computed in floats exceeds its bound");
    Range range = {size_range(x.over).low >= 0 ? 0 : INT64_MIN, size_range(bound).high};
    Size read = ir_read_named(b, whole, range, "rounded");
    read->symbol->limit = bound;
    return read;
}

Size traced_whole(Walk *walk, const Node *node, const Size *index)
{
    Builder *b = walk->b;
    Value *result = node->results[0];
    ElementOp op = node->attributes.element;
    Scalar known;
    if (traced_constant(walk, traced_origin(walk, result, index), &known))
        return ir_size(b, scalar_cast(DTYPE_I64, result->dtype, known).integer);
    Fraction x = traced_fraction(walk, node->operands[0], index);
    if (!x.over)
        return NULL;
    walk->met_floats = true;
    Map map = {.rank = result->shape.rank};
    for (int axis = 0; axis < map.rank; axis++)
        map.index[axis] = index[axis];
    return fraction_whole(b, x, op == ELEMENT_CAST ? ELEMENT_TRUNC : op,
                          ir_map(b, result, (Shape){0}, &map));
}

static Fraction from_arithmetic(Walk *walk, const Node *node, const Size *index)
{
    ElementOp op = node->attributes.element;
    Fraction x = traced_fraction(walk, node->operands[0], index);
    Fraction y = x.over ? traced_fraction(walk, node->operands[1], index) : unknown;
    if (!y.over)
        return unknown;
    if (op == ELEMENT_MUL)
        return fraction_product(x, y);
    if (op == ELEMENT_DIV) {
        if (size_range(y.over).low < 0 || size_is(y.over, 0))
            return unknown;
        return fraction_product(x, (Fraction){y.under, y.over, y.accuracy});
    }
    y.over = op == ELEMENT_SUB ? size_mul_int(y.over, -1) : y.over;
    return fraction_sum(x, y);
}

static Fraction from_elementwise(Walk *walk, const Node *node, const Size *index)
{
    const Value *first = node->operands[0];
    switch (node->attributes.element) {
    case ELEMENT_CAST:
        return dtype_is_float(first->dtype)
                   ? traced_fraction(walk, first, index)
                   : fraction_of_size(walk->b, traced_size(walk, first, index));
    case ELEMENT_FLOOR:
    case ELEMENT_CEIL:
    case ELEMENT_ROUND:
        return fraction_of_size(walk->b, traced_whole(walk, node, index));
    case ELEMENT_ADD:
    case ELEMENT_SUB:
    case ELEMENT_MUL:
    case ELEMENT_DIV:
        return from_arithmetic(walk, node, index);
    default:
        return unknown;
    }
}

Fraction traced_fraction(Walk *walk, const Value *x, const Size *index)
{
    Element element = traced_origin(walk, x, index);
    x = element.tensor;
    if (!x || (x->dtype != DTYPE_F32 && x->dtype != DTYPE_F64))
        return unknown;
    Scalar known;
    if (traced_constant(walk, element, &known))
        return fraction_of_number(walk->b, known.real);
    return value_is(x, OP_ELEMENTWISE) ? from_elementwise(walk, x->node, element.index) : unknown;
}
