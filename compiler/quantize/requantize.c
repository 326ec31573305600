/* Computes a value on a grid straight from the integers that it follows from.
 *
 * The constants on the way, and the grid's own scale, are gathered into one gain and one offset. At
 * a contraction the offset becomes an i32 bias and the gain a single multiplier, in f32 or in fixed
 * point. No product of floats feeds an addition directly, so whether a target fuses the two cannot
 * change a bit. In fixed point each term has a bound, and is clamped if it could overflow. */
#include "quantize/quantizer.h"

#include "ir/evaluate.h"
#include "quantize/float_bits.h"

#include <math.h>

#define LARGEST_TERM (0x1p30 - 0x1p16) /* so that two and a zero point can be added */
enum { FRACTION_BITS = 8 };            /* of terms that are added before they become a byte */

/* x * gain + offset, with f32 constants that broadcast against x. `offset` may be NULL. */
typedef struct {
    Value *gain, *offset;
    bool is_coarse; /* in fixed point: whole steps are too large for terms that are to be added */
} Affine;

/* In f32, or in i32 with a bound on its magnitude. */
typedef struct {
    Value *value;
    double bound;
} Term;

typedef struct {
    Quantizer *quantizer;
    Builder *builder;
    bool is_fixed_point;
} Lowering;

/* source[map] over `shape`, but with size 1 along the axes that the map ignores. */
static Shape varying_shape(Context *context, const Map *map, Shape shape)
{
    uint32_t slots = map_slots(map);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(slots >> axis & 1))
            shape.dims[axis] = size_constant(context, 1);
    return shape;
}

bool read_constant(Builder *b, Value *value, Value **constant)
{
    if (value_is(value, OP_FILL)) {
        if (b)
            *constant = ir_fill(b, value->dtype, (Shape){0}, value->node->attributes.scalar);
        return true;
    }
    bool is_map = value_is(value, OP_MAP) && value->node->operand_count == 1;
    Value *source = is_map ? value->node->operands[0] : value;
    Map map = is_map ? *value->node->attributes.maps[0] : map_identity(&value->shape);
    if (!value_array(source) || !value->shape.rank)
        return false;
    Shape shape = varying_shape(value->shape.dims[0]->context, &map, value->shape);
    if (b && shape_is_static(&shape))
        *constant = ir_map(b, source, shape, &map);
    return shape_is_static(&shape);
}

Value *split_constant(Builder *b, const Value *value, Value **constant)
{
    bool commutes = value_is_element(value, ELEMENT_ADD) || value_is_element(value, ELEMENT_MUL);
    if (!commutes && !value_is_element(value, ELEMENT_SUB) && !value_is_element(value, ELEMENT_DIV))
        return NULL;
    Value *const *x = value->node->operands;
    if (read_constant(b, x[1], constant))
        return x[0];
    return commutes && read_constant(b, x[0], constant) ? x[1] : NULL;
}

Value *split_clamp(const Value *value, double *limit)
{
    if (!value_is_element(value, ELEMENT_MIN) && !value_is_element(value, ELEMENT_MAX))
        return NULL;
    Value *const *x = value->node->operands;
    int side = value_is(x[1], OP_FILL);
    if (!value_is(x[side], OP_FILL))
        return NULL;
    *limit = x[side]->node->attributes.scalar.real;
    return x[!side];
}

Value *split_scaled_integers(const Value *value, double *scale)
{
    *scale = 1;
    if (value_is_element(value, ELEMENT_MUL) && value_is(value->node->operands[1], OP_FILL)) {
        *scale = value->node->operands[1]->node->attributes.scalar.real;
        value = value->node->operands[0];
    }
    Value *x = value_is_element(value, ELEMENT_CAST) ? value->node->operands[0] : NULL;
    return x && dtype_is_integer(x->dtype) && dtype_bytes(x->dtype) <= 2 && isnormal(*scale) ? x
                                                                                             : NULL;
}

/* Infinity if it holds NaN. */
static double largest_of(Builder *b, const Value *constant)
{
    const Array *array = evaluate_constant(b->program, constant);
    double largest = array ? 0 : INFINITY;
    for (int64_t i = 0; array && i < array_count(array); i++) {
        float x = ((const float *)array->data)[i];
        largest = fmax(largest, isnan(x) ? INFINITY : fabsf(x));
    }
    return largest;
}

static Value *clamp(Builder *b, Value *x, double low, double high)
{
    return ir_binary_number(b, ELEMENT_MIN, ir_binary_number(b, ELEMENT_MAX, x, low), high);
}

/* The minimum changes no result that fits an i8. It stands between a product and a sum. */
static Term as_summand(const Lowering *l, Term x)
{
    if (!l->is_fixed_point && value_is_element(x.value, ELEMENT_MUL))
        x.value = ir_binary_number(l->builder, ELEMENT_MIN, x.value, 0x1p40);
    if (l->is_fixed_point && x.bound > LARGEST_TERM)
        x = (Term){clamp(l->builder, x.value, -LARGEST_TERM, LARGEST_TERM), LARGEST_TERM};
    return x;
}

static Term combine(const Lowering *l, ElementOp op, Term x, Term y)
{
    x = as_summand(l, x);
    y = as_summand(l, y);
    return (Term){ir_binary(l->builder, op, x.value, y.value), x.bound + y.bound};
}

static Term multiply(const Lowering *l, Term x, Value *gain)
{
    Builder *b = l->builder;
    if (!l->is_fixed_point)
        return (Term){ir_mul(b, ir_cast(b, x.value, DTYPE_F32), gain), 0};
    double largest = largest_of(b, gain);
    if (largest > 0x1p29) {
        gain = clamp(b, gain, -0x1p29, 0x1p29);
        largest = 0x1p29;
    }
    if (largest > 1 && x.bound * largest > LARGEST_TERM) {
        Value *most =
            ir_div(b, ir_number(b, DTYPE_F32, LARGEST_TERM), ir_unary(b, ELEMENT_ABS, gain));
        most = ir_cast(b, ir_binary_number(b, ELEMENT_MIN, most, 0x1p31 - 0x1p8), DTYPE_I32);
        x.value = ir_binary(b, ELEMENT_MAX, x.value, ir_unary(b, ELEMENT_NEG, most));
        x = (Term){ir_binary(b, ELEMENT_MIN, x.value, most), LARGEST_TERM / largest};
    }
    int exponent;
    if (!value_is(gain, OP_FILL) || frexp(gain->node->attributes.scalar.real, &exponent) != 0.5)
        return (Term){ir_rescale(b, x.value, gain, ROUND_CHEAPLY), ceil(x.bound * largest)};
    return (Term){shifted(b, x.value, (int)max_int(exponent - 1, -32)), ceil(x.bound * largest)};
}

/* The same in smaller steps, and back. */
static Affine finer(Builder *b, Affine a)
{
    Value *factor = ir_number(b, DTYPE_F32, 1 << FRACTION_BITS);
    return (Affine){ir_mul(b, a.gain, factor), a.offset ? ir_mul(b, a.offset, factor) : NULL,
                    false};
}

static Term coarser(Builder *b, Term x)
{
    return (Term){shifted(b, x.value, -FRACTION_BITS), ceil(ldexp(x.bound, -FRACTION_BITS))};
}

/* For (x - zero) * scale, where the bound is that of the difference and `zero` may be NULL. The
 * offset joins the integers only where they are fine enough. */
static Term lower_integers(const Lowering *l, Term x, Value *zero, Value *scale, Affine a)
{
    Builder *b = l->builder;
    Value *gain = ir_mul(b, a.gain, scale);
    Value *bias = a.offset ? ir_unary(b, ELEMENT_ROUND, ir_div(b, a.offset, gain)) : NULL;
    double largest_bias = bias ? largest_of(b, bias) : 0;
    if (bias && largest_of(b, gain) <= 0x1p-3 && x.bound + largest_bias < INT32_MAX) {
        zero = ir_sub(b, zero ? zero : ir_integer(b, DTYPE_I32, 0), ir_cast(b, bias, DTYPE_I32));
        x.bound += largest_bias;
        a.offset = NULL;
    }
    if (a.offset && a.is_coarse)
        return coarser(b, lower_integers(l, x, zero, scale, finer(b, a)));
    if (zero)
        x.value = ir_add(b, x.value, ir_unary(b, ELEMENT_NEG, zero));
    Term product = multiply(l, x, gain), offset = {a.offset, 0};
    if (a.offset && l->is_fixed_point) {
        Value *whole = ir_unary(b, ELEMENT_ROUND, clamp(b, a.offset, -LARGEST_TERM, LARGEST_TERM));
        offset = (Term){ir_cast(b, whole, DTYPE_I32), largest_of(b, whole)};
    }
    return a.offset ? combine(l, ELEMENT_ADD, product, offset) : product;
}

/* For integers below 2^bits, with one scale. */
static Term lower_steps(const Lowering *l, Value *steps, int bits, double scale, Affine a)
{
    return lower_integers(l, (Term){steps, ldexp(1, bits) - 1}, NULL,
                          ir_number(l->builder, DTYPE_F32, scale), a);
}

static Term lower_stored(const Lowering *l, Value *value, Affine a)
{
    Form form = own_form(l->quantizer, value);
    return lower_steps(l, steps_of(l->builder, form), form.grid.bits, form.grid.scale, a);
}

/* A total that could outgrow an i32 is taken in i64, and loses its last bits. */
static Term lower_sum(const Lowering *l, const Node *node, Affine a)
{
    Builder *b = l->builder;
    Form form = own_form(l->quantizer, node->operands[0]);
    int bits = form.grid.bits + (int)ceil(log2((double)max_int(longest_sum(node), 1)));
    int dropped = (int)max_int(bits - 31, 0);
    Value *steps = ir_cast(b, steps_of(b, form), dropped ? DTYPE_I64 : DTYPE_I32);
    Value *total = ir_reduce(b, ELEMENT_ADD, steps, node->attributes.axes);
    total = ir_cast(b, ir_binary_number(b, ELEMENT_SHR, total, dropped), DTYPE_I32);
    return lower_steps(l, total, bits - dropped, ldexp(form.grid.scale, dropped), a);
}

/* A product that could outgrow an i32 keeps its upper half. */
static Term lower_product(const Lowering *l, const Node *node, Affine a)
{
    Builder *b = l->builder;
    Form x = own_form(l->quantizer, node->operands[0]),
         y = own_form(l->quantizer, node->operands[1]);
    int bits = x.grid.bits + y.grid.bits, dropped = (int)max_int(bits - 31, 0);
    Value *product = !dropped ? ir_mul(b, steps_of(b, x), steps_of(b, y))
                              : ir_multiply_high(b, shifted(b, steps_of(b, x), 31 - x.grid.bits),
                                                 shifted(b, steps_of(b, y), 31 - y.grid.bits));
    return lower_steps(l, product, bits - dropped, ldexp(x.grid.scale * y.grid.scale, dropped), a);
}

/* The constant as seen from the source of a map, or NULL if its shape would be dynamic there. */
static Value *move_constant(Builder *b, Value *constant, const Value *mapped, const Map *inverse)
{
    Map broadcast = ir_broadcast_map(b, &constant->shape, &mapped->shape);
    Map map = map_compose(&broadcast, inverse);
    Shape shape = varying_shape(b->context, &map, mapped->node->operands[0]->shape);
    return shape_is_static(&shape) ? ir_map(b, constant, shape, &map) : NULL;
}

/* Whether it is read from its form, and not computed again from its operands. */
static bool is_stored(const Quantizer *q, const Value *value)
{
    const Note *note = note_of(q, value);
    return !note->is_integral || note->source || note->forms[note->is_fine].integers ||
           (note->uses > 1 && !value_is_element(value, ELEMENT_CAST));
}

/* Whether lowering it reaches a contraction's sums. A kernel holds only one. */
static bool reaches_sums(const Quantizer *q, const Value *value)
{
    if (is_stored(q, value) || value_is(value, OP_CONTRACT) || value_is(value, OP_REDUCE))
        return !is_stored(q, value);
    if (is_product(q, value) || !(value_is(value, OP_ELEMENTWISE) || value_is(value, OP_MAP)))
        return false;
    for (int i = 0; i < value->node->operand_count; i++)
        if (reaches_sums(q, value->node->operands[i]))
            return true;
    return false;
}

static Term lower_node(const Lowering *l, Value *value, Affine a);

static Term lower_value(const Lowering *l, Value *value, Affine a)
{
    return is_stored(l->quantizer, value) ? lower_stored(l, value, a) : lower_node(l, value, a);
}

static Term lower_map(const Lowering *l, Value *value, Affine a)
{
    Builder *b = l->builder;
    Value *source = value->node->operands[0];
    const Map *map = value->node->attributes.maps[0];
    Map inverse;
    if (!map_invert(b->context, map, &source->shape, &value->shape, &inverse))
        return lower_stored(l, value, a);
    Affine moved = {move_constant(b, a.gain, value, &inverse),
                    a.offset ? move_constant(b, a.offset, value, &inverse) : NULL, a.is_coarse};
    if (!moved.gain || (a.offset && !moved.offset))
        return lower_stored(l, value, a);
    Term x = lower_value(l, source, moved);
    x = l->is_fixed_point ? x : as_summand(l, x);
    return (Term){ir_map(b, x.value, value->shape, map), x.bound};
}

static Affine with_offset(Builder *b, Affine a, ElementOp op, Value *constant)
{
    Value *offset = a.offset ? a.offset : ir_number(b, DTYPE_F32, 0);
    a.offset = ir_binary(b, op, offset, ir_mul(b, a.gain, constant));
    return a;
}

static Term lower_arithmetic(const Lowering *l, const Value *value, Affine a)
{
    Builder *b = l->builder;
    ElementOp op = value->node->attributes.element;
    Value *const *terms = value->node->operands, *constant = NULL;
    Value *x = split_constant(b, value, &constant);
    if (x && (op == ELEMENT_MUL || op == ELEMENT_DIV))
        return lower_value(l, x,
                           (Affine){ir_binary(b, op, a.gain, constant), a.offset, a.is_coarse});
    if (x)
        return lower_value(l, x, with_offset(b, a, op, constant));
    if (op == ELEMENT_NEG || (op == ELEMENT_SUB && read_constant(b, terms[0], &constant))) {
        a = constant ? with_offset(b, a, ELEMENT_ADD, constant) : a;
        a.gain = ir_unary(b, ELEMENT_NEG, a.gain);
        return lower_value(l, terms[op == ELEMENT_SUB], a);
    }
    if (op == ELEMENT_CAST)
        return lower_steps(l, ir_cast(b, terms[0], DTYPE_I32), BYTE_BITS, 1, a);
    if (op == ELEMENT_MUL)
        return lower_product(l, value->node, a);
    if (a.is_coarse)
        return coarser(b, lower_arithmetic(l, value, finer(b, a)));
    if (reaches_sums(l->quantizer, terms[0]) && reaches_sums(l->quantizer, terms[1]))
        own_form(l->quantizer, terms[1]);
    Term first = lower_value(l, terms[0], a);
    return combine(l, op, first, lower_value(l, terms[1], (Affine){.gain = a.gain}));
}

static Term lower_node(const Lowering *l, Value *value, Affine a)
{
    const Node *node = value->node;
    const Note *note = note_of(l->quantizer, value);
    double limit;
    if (node->op == OP_CONTRACT)
        return lower_integers(l, (Term){note->sums, note->sum_bound}, note->zero, note->scale, a);
    if (node->op == OP_MAP)
        return lower_map(l, value, a);
    if (node->op == OP_REDUCE && node->attributes.element == ELEMENT_ADD)
        return lower_sum(l, node, a);
    if (node->op == OP_ELEMENTWISE && !split_clamp(value, &limit) && !is_choice(value))
        return lower_arithmetic(l, value, a);
    return lower_stored(l, value, a);
}

/* Software floats would take ten times as long as these few steps on the bits. */
static Term lower_float(const Lowering *l, Value *value, Grid grid, Affine a)
{
    enum { BITS_UNDER_A_STEP = 16 };
    Builder *b = l->builder;
    double scale;
    Value *integers = split_scaled_integers(value, &scale);
    if (integers)
        return lower_steps(l, ir_cast(b, integers, DTYPE_I32), 16, scale, a);
    int exponent = ilogb(grid.scale) - (grid.bits == BYTE_BITS ? BITS_UNDER_A_STEP : 0);
    return lower_steps(l, integer_from_float(b, value, exponent, WORD_BITS), WORD_BITS,
                       ldexp(1, exponent), a);
}

static Value *round_float(Builder *b, Value *steps, IntegerRange range)
{
    if (range.dtype == DTYPE_I8)
        return round_to_int8(b, clamp(b, steps, range.low - range.zero, range.high - range.zero),
                             range.zero);
    steps = ir_unary(b, ELEMENT_ROUND, clamp(b, steps, -0x1p30, 0x1p30));
    return ir_saturate(b, ir_cast(b, steps, DTYPE_I32), range);
}

static Value *lower_to_grid(Quantizer *q, Builder *b, Value *value, Grid grid, bool is_computed)
{
    /* A ReLU or a clamp merges with the one that the grid needs anyway. */
    IntegerRange range = range_of(grid);
    double limit;
    for (Value *inner; (inner = split_clamp(value, &limit)); value = inner, is_computed = false) {
        const Note *note = note_of(q, value);
        if (note->source || (!is_computed && note->forms[note->is_fine].integers))
            break;
        double steps = fmin(fmax(rint(limit / grid.scale) + grid.zero, range.low), range.high);
        *(value_is_element(value, ELEMENT_MIN) ? &range.high : &range.low) = (int32_t)steps;
    }
    const Note *note = note_of(q, value);
    Lowering l = {q, b, q->options->is_integer_only};
    Affine a = {ir_number(b, DTYPE_F32, 1.0 / grid.scale), NULL,
                l.is_fixed_point && grid.bits == BYTE_BITS};
    if (!note->is_integral && !q->options->avoids_floats)
        return round_float(b, ir_mul(b, value, a.gain), range);
    Term steps = !note->is_integral ? lower_float(&l, value, grid, a)
                 : is_computed      ? lower_node(&l, value, a)
                                    : lower_value(&l, value, a);
    if (!l.is_fixed_point)
        return round_float(b, steps.value, range);
    if (!range.zero && -steps.bound >= range.low && steps.bound <= range.high)
        return ir_cast(b, steps.value, range.dtype);
    if (steps.bound > 2 * LARGEST_TERM)
        steps = as_summand(&l, steps);
    return ir_saturate(b, steps.value, range);
}

Value *requantize(Quantizer *q, Builder *b, Value *value, Grid grid)
{
    return lower_to_grid(q, b, value, grid, false);
}

Value *compute_on_grid(Quantizer *q, Builder *b, Value *value, Grid grid)
{
    return lower_to_grid(q, b, value, grid, true);
}
