/* Polynomials, Newton's method and tables in fixed point. A product of Qm and Qn is Q(m + n). */
#include "operators/tflite/fixed_point.h"

#include "ir/evaluate.h"

static double in_fixed(double real, int bits)
{
    return fmin(round(ldexp(real, 31 - bits)), INT32_MAX);
}

static Value *product(Builder *b, Value *x, Value *y)
{
    return ir_multiply_high(b, x, y);
}

static Value *product_with(Builder *b, Value *x, double real, int bits)
{
    return product(b, x, number_like(b, x, in_fixed(real, bits)));
}

Value *fixed_halved(Builder *b, Value *x, int times)
{
    return ir_divide_by_power(b, x, number_like(b, x, times));
}

/* Saturated. */
static Value *doubled(Builder *b, Value *x, int times)
{
    double most = INT32_MAX >> times;
    return number_if(b, above(b, x, most), INT32_MAX,
                     shifted_left(b, at_least(b, x, -most - 1), times));
}

/* Of two that are not negative, rounded up. */
static Value *average(Builder *b, Value *x, double y)
{
    Value *other = number_like(b, x, y);
    return ir_sub(b, ir_or(b, x, other), shifted_right(b, ir_xor(b, x, other), 1));
}

/* A binary search for the highest bit. */
Value *fixed_leading_zeros(Builder *b, Value *x)
{
    Value *highest = number_like(b, x, 0);
    for (int step = 16; step; step /= 2) {
        Value *next = plus(b, highest, step);
        highest = ir_select(b, above(b, ir_binary(b, ELEMENT_SHR, x, next), 0), next, highest);
    }
    return subtract_from(b, 31, highest);
}

Value *fixed_rescaled(Builder *b, Value *x, Value *multiplier, Value *shift)
{
    x = product(b, ir_binary(b, ELEMENT_SHL, x, at_least(b, shift, 0)), multiplier);
    Value *y = ir_divide_by_power(b, x, clamped(b, ir_neg(b, shift), 0, 31));
    return number_if(b, below(b, shift, -31), 0, y);
}

int32_t fixed_radius(int bits, int shift)
{
    return (int32_t)fmin(floor(ldexp((1 << bits) - 1, 31 - bits - shift)), INT32_MAX);
}

/* For Q0 in [-1/4, 0): four terms of Taylor's series around -1/8. */
static Value *exp_of_fraction(Builder *b, Value *fraction)
{
    Value *x = plus(b, fraction, in_fixed(0.125, 0));
    Value *second = product(b, x, x), *third = product(b, second, x);
    Value *higher = ir_add(b, fixed_halved(b, product(b, second, second), 2), third);
    higher = fixed_halved(b, ir_add(b, product_with(b, higher, 1.0 / 3, 0), second), 1);
    return plus(b, product_with(b, ir_add(b, x, higher), exp(-0.125), 0), in_fixed(exp(-0.125), 0));
}

/* Each bit of the whole quarters is one more factor. */
Value *fixed_exp(Builder *b, Value *x, int bits)
{
    double quarter = in_fixed(0.25, bits);
    Value *fraction = plus(b, masked(b, x, quarter - 1), -quarter), *rest = ir_sub(b, fraction, x);
    Value *y = exp_of_fraction(b, shifted_left(b, fraction, bits));
    for (int power = -2; power < bits; power++) {
        double part = ldexp(1, power);
        y = ir_select(b, equals(b, masked(b, rest, in_fixed(part, bits)), 0), y,
                      product_with(b, y, exp(-part), 0));
    }
    return number_if(b, equals(b, x, 0), INT32_MAX, y);
}

/* 2 / (1 + x) as Q2, for Q0 that is not negative. */
static Value *two_over_one_plus(Builder *b, Value *x)
{
    Value *half = average(b, x, INT32_MAX);
    Value *y = plus(b, product_with(b, half, -32.0 / 17, 2), in_fixed(48.0 / 17, 2));
    for (int step = 0; step < 3; step++) {
        Value *error = subtract_from(b, in_fixed(1, 2), product(b, half, y));
        y = ir_add(b, y, shifted_left(b, product(b, y, error), 2));
    }
    return y;
}

static Value *one_over_one_plus(Builder *b, Value *x)
{
    return doubled(b, two_over_one_plus(b, x), 1);
}

Value *fixed_sigmoid(Builder *b, Value *x)
{
    Value *y = one_over_one_plus(b, fixed_exp(b, ir_neg(b, ir_abs(b, x)), 4));
    y = ir_select(b, below(b, x, 0), subtract_from(b, INT32_MAX, y), y);
    return number_if(b, equals(b, x, 0), in_fixed(0.5, 0), y);
}

/* As Q5 the same bits are twice as much. */
Value *fixed_tanh(Builder *b, Value *x)
{
    Value *y = two_over_one_plus(b, fixed_exp(b, ir_neg(b, ir_abs(b, x)), 5));
    y = doubled(b, plus(b, y, -in_fixed(1, 2)), 2);
    return number_if(b, equals(b, x, 0), 0, ir_select(b, below(b, x, 0), ir_neg(b, y), y));
}

/* x is r * 2^power, in whichever of two ways gives the smaller r, which is then near 2^-1/4. A
 * rational function of r does the rest. The sum is Q6. */
Value *fixed_log(Builder *b, Value *x)
{
    enum { INPUT_BITS = 12, SUM_BITS = 6 };
    const double root = pow(2, 0.25), quarter = in_fixed(0.25, SUM_BITS);
    Value *room = plus(b, fixed_leading_zeros(b, x), -1);
    Value *r = doubled(b, product_with(b, ir_binary(b, ELEMENT_SHL, x, room), M_SQRT1_2, 0), 1);
    Value *power =
        plus(b, shifted_left(b, subtract_from(b, INPUT_BITS - 1, room), 31 - SUM_BITS), quarter);

    Value *more = plus(b, fixed_leading_zeros(b, product_with(b, x, M_SQRT1_2, 0)), -1);
    r = ir_select(b, ir_lt(b, room, more), r, ir_min(b, r, ir_binary(b, ELEMENT_SHL, x, more)));
    power = ir_max(
        b, power,
        plus(b, shifted_left(b, subtract_from(b, INPUT_BITS, more), 31 - SUM_BITS), -quarter));

    Value *p = average(b, r, in_fixed(1 / root, 0));
    Value *q = shifted_left(b, plus(b, r, -in_fixed(1 / root, 0)), 1), *second = product(b, q, q);
    Value *numerator =
        ir_add(b, product(b, q, r), product_with(b, product(b, q, second), 11 * root / 240, 0));
    Value *inner =
        ir_add(b, plus(b, q, in_fixed(2 / root - root, 0)), product_with(b, second, root / 20, 0));
    Value *excess = ir_add(b, product(b, p, inner), product_with(b, q, root / 4, 0));
    Value *quotient =
        product(b, fixed_halved(b, numerator, SUM_BITS), one_over_one_plus(b, excess));
    return doubled(b, ir_add(b, product_with(b, power, M_LN2, 0), quotient), 1);
}

Value *fixed_reciprocal(Builder *b, Value *x, int bits, Value **shift)
{
    Value *zeros = fixed_leading_zeros(b, x);
    *shift = subtract_from(b, bits, zeros);
    return one_over_one_plus(b, masked(b, ir_binary(b, ELEMENT_SHL, x, zeros), INT32_MAX));
}

/* x is moved into [2^27, 2^29) by a power of 4. Five of Newton's steps from 1 follow, in Q3. */
Value *fixed_inverse_root(Builder *b, Value *x, Value **shift)
{
    Value *pairs = shifted_right(b, plus(b, fixed_leading_zeros(b, x), -3), 1);
    Value *moved = ir_select(b, below(b, pairs, 0), shifted_right(b, x, 2),
                             ir_binary(b, ELEMENT_SHL, x, shifted_left(b, pairs, 1)));
    Value *half = fixed_halved(b, shifted_right(b, moved, 1), 1);
    Value *y = number_like(b, x, in_fixed(1, 3));
    for (int step = 0; step < 5; step++) {
        Value *cube = doubled(b, product(b, product(b, y, y), y), 6);
        y = doubled(b, ir_sub(b, product_with(b, y, 1.5, 3), product(b, half, cube)), 3);
    }
    Value *exponent = plus(b, pairs, -11), *is_tiny = below(b, x, 2);
    y = ir_binary(b, ELEMENT_SHL, product_with(b, y, M_SQRT1_2, 0), at_least(b, exponent, 0));
    *shift = number_if(b, is_tiny, 0, at_most(b, exponent, 0));
    return number_if(b, is_tiny, INT32_MAX, y);
}

Value *table_entry(Builder *b, Value *table, Value *index, int offset)
{
    Size extent = size_add_int(table->shape.dims[0], -offset);
    Map map = {.rank = 1, .index = {size_add_int(size_index(index->shape.rank, extent), offset)}};
    return ir_cast(b, ir_gather(b, table, index->shape, &map, 1, &index, &extent), DTYPE_I32);
}

/* Between the entries around x / 2^bits, with that many more bits. */
static Value *interpolated(Builder *b, Value *table, Value *x, int bits)
{
    Value *index = shifted_right(b, x, bits), *low = table_entry(b, table, index, 0);
    Value *slope = ir_sub(b, table_entry(b, table, index, 1), low);
    return ir_add(b, shifted_left(b, low, bits), ir_mul(b, slope, masked(b, x, (1 << bits) - 1)));
}

enum { SIGMOID_ENTRIES = 256 };

/* 2^16 sigmoid(i / 24). To make up for the curve between entries, some are one above the nearest.
 */
static Value *sigmoid_table(Builder *b)
{
    static const uint8_t raised[] = {4,  8,  12, 14, 15, 16,  17,  19,  20,  21,  22,
                                     25, 27, 28, 29, 30, 31,  33,  34,  35,  37,  39,
                                     40, 41, 43, 44, 45, 46,  49,  50,  54,  62,  63,
                                     64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255};
    Array table = array_new(b->context, DTYPE_U16, 1, (int64_t[]){SIGMOID_ENTRIES});
    uint16_t *entries = table.data;
    for (int i = 0; i < SIGMOID_ENTRIES; i++)
        entries[i] = (uint16_t)lround(65536 / (1 + exp(-i / 24.0)));
    for (size_t i = 0; i < COUNT_OF(raised); i++)
        entries[raised[i]]++;
    return ir_array(b, table);
}

static Value *sigmoid_of_size(Builder *b, Value *x, int bits, double beyond)
{
    double end = (SIGMOID_ENTRIES - 1) << bits;
    Value *size = ir_abs(b, x);
    Value *y = interpolated(b, sigmoid_table(b), clamped(b, size, 0, end - 1), bits);
    return ir_select(b, below(b, size, end), y, number_like(b, x, beyond));
}

Value *short_sigmoid(Builder *b, Value *x)
{
    Value *y = sigmoid_of_size(b, x, 9, INT16_MAX << 10);
    y = ir_select(b, below(b, x, 0), subtract_from(b, (1 << 25) - 1, y), y);
    return shifted_right(b, plus(b, y, 1 << 9), 10);
}

/* tanh(x) = 2 sigmoid(2 x) - 1. */
Value *short_tanh(Builder *b, Value *x)
{
    Value *y = plus(b, sigmoid_of_size(b, x, 8, UINT16_MAX << 8), -(1 << 23));
    y = ir_select(b, below(b, x, 0), ir_not(b, y), y);
    return shifted_right(b, plus(b, y, 1 << 7), 8);
}

/* Each entry is moved by half of the error in the middle of its piece. */
Value *short_function(Builder *b, Value *x, Tensor from, Tensor to,
                      Value *(*function)(Builder *b, Value *x))
{
    enum { PIECES = 512, PIECE_BITS = 7 };
    float first = (float)from.scale * (float)(INT16_MIN - from.zero);
    float last = (float)from.scale * (float)(INT16_MAX - from.zero), step = (last - first) / PIECES;
    float highest = (float)to.scale * (float)(INT16_MAX - to.zero);
    float lowest = (float)to.scale * (float)(INT16_MIN - to.zero),
          steps = 65536 / (highest - lowest);

    Value *index = ir_cast(b, count_up(b, ir_size(b, PIECES + 1)), DTYPE_F32);
    Value *is_last = equals(b, index, PIECES);
    Value *start = number_if(b, is_last, last, plus(b, times(b, index, step), first));
    Value *end = plus(b, times(b, plus(b, index, 1), step), first);
    Value *entry = rounded_away(b, times(b, function(b, start), steps));
    Value *chord = over(b, ir_add(b, times(b, function(b, end), steps), entry), 2);
    Value *middle = times(b, function(b, plus(b, start, step / 2)), steps);
    Value *error = ir_sub(b, rounded_away(b, chord), rounded_away(b, middle));
    entry = ir_sub(b, entry, number_if(b, is_last, 0, rounded_away(b, over(b, error, 2))));
    const Array *table = evaluate_constant(
        b->program, ir_cast(b, clamped(b, entry, INT16_MIN, INT16_MAX), DTYPE_I16));
    ASSERT(table);

    Value *y = interpolated(b, ir_array(b, *table), plus(b, x, -INT16_MIN), PIECE_BITS);
    return shifted_right(b, plus(b, y, 1 << (PIECE_BITS - 1)), PIECE_BITS);
}
