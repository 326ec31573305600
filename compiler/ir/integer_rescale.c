/* Rescaling in fixed point, clamps and tables. A scale becomes constants here, in the form that
 * suits NEON and Helium; restructure/fixed_point.c rearranges them for other targets. */
#include "ir/integer.h"

#include "ir/evaluate.h"

#include <math.h>
#include <string.h>

static Value *along_axis(Builder *b, DType dtype, const void *data, int64_t count, int axis,
                         int rank)
{
    if (count == 1)
        return ir_fill(b, dtype, (Shape){0}, scalar_load(dtype, data, 0));
    int64_t dims[MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = i == axis ? count : 1;
    Array array = array_new(b->context, dtype, rank, dims);
    if (count)
        memcpy(array.data, data, array_bytes(&array));
    return ir_array(b, array);
}

Value *ir_channel_scales(Builder *b, const double *scales, int64_t count, int axis, int rank)
{
    return along_axis(b, DTYPE_F64, scales, count, axis, rank);
}

Value *ir_channel_integers(Builder *b, const int32_t *numbers, int64_t count, int axis, int rank)
{
    return along_axis(b, DTYPE_I32, numbers, count, axis, rank);
}

FixedScale fixed_scale(double scale)
{
    int shift;
    double multiplier = round(ldexp(frexp(scale, &shift), 31));
    if (fabs(multiplier) == 0x1p31) {
        multiplier /= 2;
        shift++;
    }
    return shift < -31 ? (FixedScale){0, 0} : (FixedScale){(int32_t)multiplier, shift};
}

/* One number for each scale. It is a fill if they are all the same. */
static Value *for_each_scale(Builder *b, const Array *scales, int64_t (*number)(FixedScale))
{
    Array array = array_new(b->context, DTYPE_I32, scales->rank, scales->dims);
    int32_t *numbers = array.data;
    bool is_uniform = true;
    for (int64_t i = 0; i < array_count(&array); i++) {
        double scale = scalar_load(scales->dtype, scales->data, i).real;
        if (!(fabs(scale) < 0x1p30))
            fail(b->context,
                 "its scales come to a factor of %g between its integers, and that "
                 "must be finite and below 2^30",
                 scale);
        numbers[i] = (int32_t)number(fixed_scale(scale));
        is_uniform &= numbers[i] == numbers[0];
    }
    if (is_uniform)
        return ir_integer(b, DTYPE_I32, array_count(&array) ? numbers[0] : 0);
    return ir_array(b, array);
}

static int64_t multiplier_of(FixedScale scale)
{
    return scale.multiplier;
}

static int64_t short_multiplier_of(FixedScale scale)
{
    return min_int(((int64_t)scale.multiplier + (1 << 15)) >> 16, INT16_MAX);
}

static int64_t shift_of(FixedScale scale)
{
    return scale.shift;
}

static int64_t left_shift_of(FixedScale scale)
{
    return max_int(scale.shift, 0);
}

/* A scale of 0 gets an ordinary multiplier, and a shift that leaves nothing. */
static int64_t normal_multiplier_of(FixedScale scale)
{
    return scale.multiplier ? scale.multiplier : 1 << 30;
}

static int64_t right_shift_of(FixedScale scale)
{
    return scale.multiplier ? min_int(scale.shift, 0) : -32;
}

static int64_t tie_mask_of(FixedScale scale)
{
    return right_shift_of(scale) < 0 ? -1 : 0;
}

static Value *round_twice(Builder *b, Value *x, const Array *scales, bool ties_go_away)
{
    x = ir_binary(b, ELEMENT_SHL, x, for_each_scale(b, scales, left_shift_of));
    x = ir_multiply_high(b, x, for_each_scale(b, scales, normal_multiplier_of));
    if (ties_go_away) {
        Value *signs = ir_binary(b, ELEMENT_AND, x, for_each_scale(b, scales, tie_mask_of));
        x = ir_add(b, x, ir_binary_number(b, ELEMENT_SHR, signs, 31));
    }
    Value *shift = for_each_scale(b, scales, right_shift_of);
    bool stays = value_is(shift, OP_FILL) && !shift->node->attributes.scalar.integer;
    return stays ? x : ir_binary(b, ELEMENT_SHL_ROUND, x, shift);
}

/* The product has 64 bits, so an i64 gets a multiplier of 16. */
static Value *round_once(Builder *b, Value *x, const Array *scales, bool ties_go_even)
{
    bool is_long = x->dtype == DTYPE_I64;
    Value *multiplier = for_each_scale(b, scales, is_long ? short_multiplier_of : multiplier_of);
    Value *shift = ir_sub(b, ir_integer(b, DTYPE_I64, is_long ? 15 : 31),
                          ir_cast(b, for_each_scale(b, scales, shift_of), DTYPE_I64));
    Value *one = ir_integer(b, DTYPE_I64, 1);
    Value *half = ir_binary(b, ELEMENT_SHL, one, ir_sub(b, shift, one));
    x = ir_mul(b, ir_cast(b, x, DTYPE_I64), ir_cast(b, multiplier, DTYPE_I64));
    if (ties_go_even) {
        x = ir_add(b, x, ir_binary(b, ELEMENT_AND, ir_binary(b, ELEMENT_SHR, x, shift), one));
        half = ir_sub(b, half, one);
    }
    return ir_cast(b, ir_binary(b, ELEMENT_SHR, ir_add(b, x, half), shift), DTYPE_I32);
}

static Value *clamp(Builder *b, Value *x, double low, double high)
{
    return ir_binary_number(b, ELEMENT_MIN, ir_binary_number(b, ELEMENT_MAX, x, low), high);
}

static Value *round_in_float(Builder *b, Value *x, Value *scale, double low, double high)
{
    Value *product = ir_mul(b, ir_cast(b, x, DTYPE_F32), ir_cast(b, scale, DTYPE_F32));
    return ir_cast(b, ir_unary(b, ELEMENT_ROUND, clamp(b, product, low, high)), DTYPE_I32);
}

static bool has_shift_over(const Array *scales, int most)
{
    for (int64_t i = 0; i < array_count(scales); i++)
        if (fabs(scalar_load(scales->dtype, scales->data, i).real) >= ldexp(1 - 0x1p-32, most))
            return true;
    return false;
}

Value *ir_rescale(Builder *b, Value *x, Value *scale, Rounding rounding)
{
    ASSERT((x->dtype == DTYPE_I32 || x->dtype == DTYPE_I64) && dtype_is_float(scale->dtype));
    if (rounding == ROUND_IN_FLOAT)
        return round_in_float(b, x, scale, INT32_MIN, nextafterf(0x1p31F, 0));
    const Array *scales = evaluate_constant(b->program, scale);
    ASSERT(scales);
    if (x->dtype == DTYPE_I64 && has_shift_over(scales, 14))
        fail(b->context, "its scales come to a factor of 2^14 or more, which is too much for sums "
                         "of 64 bits");
    if (x->dtype == DTYPE_I64 || rounding == ROUND_TO_EVEN)
        return round_once(b, x, scales, rounding == ROUND_TO_EVEN);
    return round_twice(b, x, scales, rounding == ROUND_AS_GEMMLOWP);
}

IntegerRange integer_range(DType dtype, int32_t zero)
{
    return (IntegerRange){dtype, zero, (int32_t)scalar_lowest(dtype).integer,
                          (int32_t)scalar_highest(dtype).integer};
}

Value *ir_saturate(Builder *b, Value *x, IntegerRange range)
{
    x = ir_binary_number(b, ELEMENT_ADD, x, range.zero);
    return ir_cast(b, clamp(b, x, range.low, range.high), range.dtype);
}

Value *ir_requantize(Builder *b, Value *x, Value *scale, Rounding rounding, IntegerRange range)
{
    if (rounding == ROUND_IN_FLOAT && dtype_bytes(range.dtype) < 4) {
        x = round_in_float(b, x, scale, range.low - range.zero, range.high - range.zero);
        return ir_cast(b, ir_binary_number(b, ELEMENT_ADD, x, range.zero), range.dtype);
    }
    /* The two differ only in negative results. */
    if (rounding == ROUND_AS_GEMMLOWP && range.low >= range.zero)
        rounding = ROUND_CHEAPLY;
    return ir_saturate(b, ir_rescale(b, x, scale, rounding), range);
}

Value *ir_multiply_high(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_MUL_HIGH, x, y);
}

Value *ir_divide_by_power(Builder *b, Value *x, Value *exponent)
{
    /* A negative number is made one less, unless it is the lowest, which is never a tie. */
    Value *shift = ir_unary(b, ELEMENT_NEG, exponent);
    Value *sign = ir_binary_number(b, ELEMENT_SHR, ir_binary(b, ELEMENT_AND, x, shift), 31);
    x = ir_add(b,
               ir_binary(b, ELEMENT_MAX, x, ir_sub(b, ir_integer(b, DTYPE_I32, INT32_MIN), sign)),
               sign);
    return ir_binary(b, ELEMENT_SHL_ROUND, x, shift);
}

enum { TABLE_ENTRIES = 256 };

Value *ir_table_domain(Builder *b, DType dtype)
{
    Size count = ir_size(b, TABLE_ENTRIES);
    Size value = size_add_int(size_index(0, count), scalar_lowest(dtype).integer);
    return ir_cast(b, ir_iota(b, shape_of(1, &count), value), dtype);
}

/* The table is turned so that the byte itself is the index. */
Value *ir_lookup(Builder *b, Value *x, Value *table)
{
    const Array *entries = evaluate_constant(b->program, table);
    ASSERT(entries && array_count(entries) == TABLE_ENTRIES && dtype_bytes(x->dtype) == 1);
    Array turned = array_new(b->context, entries->dtype, 1, (int64_t[]){TABLE_ENTRIES});
    for (int i = 0; i < TABLE_ENTRIES; i++)
        scalar_store(turned.dtype, turned.data, (uint8_t)(i + scalar_lowest(x->dtype).integer),
                     scalar_load(entries->dtype, entries->data, i));
    Size count = ir_size(b, TABLE_ENTRIES);
    Map map = {.rank = 1, .index = {size_index(x->shape.rank, count)}};
    Value *index = ir_cast(b, x, DTYPE_U8);
    return ir_gather(b, ir_array(b, turned), x->shape, &map, 1, &index, &count);
}
