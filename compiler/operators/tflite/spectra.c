/* The first half of the audio front end in TensorFlow Lite Micro's signal library, from samples to
 * energies. Its transform is KISS FFT's in 16 bits, which divides by the radix in each stage. */
#include "operators/tflite/fixed_point.h"

#include <inttypes.h>

static Value *window(Builder *b, Layer *l)
{
    Value *x = layer_input_of_type(l, 0, DTYPE_I16),
          *weights = layer_input_of_type(l, 1, DTYPE_I16);
    Value *y = ir_mul(b, ir_cast(b, x, DTYPE_I32), ir_cast(b, weights, DTYPE_I32));
    y = shifted_right(b, y, (double)arg_int(l->call, "shift"));
    return ir_saturate(b, y, integer_range(DTYPE_I16, 0));
}

/* TensorFlow Lite Micro's search for the peak starts again after a sample of -32768, and also
 * forgets the negative samples that rise from there. */
static Value *peak_of(Builder *b, Value *x)
{
    Value *places = positions(b, x, 0), *none = number_like(b, places, -1);
    Value *restart =
        ir_reduce(b, ELEMENT_MAX, ir_select(b, equals(b, x, INT16_MIN), places, none), 1);
    Value *previous = slice_or_zero(b, x, 0, ir_size(b, -1), last_size(x));
    Value *is_skipped =
        ir_or(b, ir_le(b, places, restart), ir_and(b, below(b, x, 0), ir_lt(b, previous, x)));
    Value *first = ir_reduce(b, ELEMENT_MIN, number_if(b, is_skipped, INT32_MAX, places), 1);
    return ir_reduce(b, ELEMENT_MAX, only_if(b, ir_le(b, first, places), ir_abs(b, x)), 1);
}

static Value *fill_range(Builder *b, Layer *l)
{
    layer_input_of_rank(l, 0, 1, 1);
    layer_require_outputs(l, 2);
    Value *x = ir_cast(b, layer_input_of_type(l, 0, DTYPE_I16), DTYPE_I32), *peak = peak_of(b, x);
    Value *bits = only_if(b, above(b, peak, 0), plus(b, fixed_leading_zeros(b, peak), -17));
    l->outputs[0].value = ir_cast(b, ir_binary(b, ELEMENT_SHL, x, bits), DTYPE_I16);
    l->outputs[1].value = ir_drop_axes(b, bits, 1);
    return NULL;
}

/* From here on a complex number is a last axis of two i32s, each within 16 bits. */
static Value *wrapped(Builder *b, Value *x)
{
    return ir_cast(b, ir_cast(b, x, DTYPE_I16), DTYPE_I32);
}

static Value *from_product(Builder *b, Value *x)
{
    return wrapped(b, shifted_right(b, plus(b, x, 1 << 14), 15));
}

static Value *divided(Builder *b, Value *x, int64_t radix)
{
    int64_t fraction = INT16_MAX / radix;
    return from_product(b, times(b, x, (double)fraction));
}

static Value *part_of(Builder *b, Value *x, int part)
{
    return ir_slice(b, x, x->shape.rank - 1, ir_size(b, part), ir_size(b, 1), 1);
}

static Value *conjugate(Builder *b, Value *x)
{
    return ir_select(b, ir_cast(b, count_up(b, ir_size(b, 2)), DTYPE_BOOL), ir_neg(b, x), x);
}

static Value *swapped(Builder *b, Value *x)
{
    return ir_slice(b, x, x->shape.rank - 1, ir_size(b, 1), ir_size(b, 2), -1);
}

static Value *turned(Builder *b, Value *x, Array turns)
{
    Constant *constant = NEW(b->context, Constant);
    *constant = (Constant){.array = turns, .is_packed = true};
    Value *by = ir_cast(b, ir_constant(b, constant), DTYPE_I32);
    return from_product(b, ir_sub(b, ir_mul(b, x, part_of(b, by, 0)),
                                  ir_mul(b, conjugate(b, swapped(b, x)), part_of(b, by, 1))));
}

static void set_turn(const Array *turns, int64_t index, double angle)
{
    ((int16_t *)turns->data)[2 * index] = (int16_t)floor(0.5 + INT16_MAX * cos(angle));
    ((int16_t *)turns->data)[2 * index + 1] = (int16_t)floor(0.5 + INT16_MAX * sin(angle));
}

/* A transform of 2 or 4 points, as [output, its part, input, its part]. */
static Value *butterfly(Builder *b, int64_t radix)
{
    Array matrix = array_new(b->context, DTYPE_I16, 4, (int64_t[]){radix, 2, radix, 2});
    for (int64_t i = 0; i < array_count(&matrix); i++) {
        int64_t output = i / (4 * radix), input = i / 2 % radix,
                parts = i / (2 * radix) % 2 - i % 2;
        double angle =
            -2 * M_PI * (double)(output * input) / (double)radix - M_PI_2 * (double)parts;
        ((int16_t *)matrix.data)[i] = (int16_t)lround(cos(angle));
    }
    return ir_array(b, matrix);
}

/* x is [frames, transforms, points, 2], where each transform is of every so many samples. A stage
 * makes one of `radix` of them. */
static Value *merged(Builder *b, Value *x, int64_t radix)
{
    int64_t count = x->shape.dims[1]->value / radix, points = x->shape.dims[2]->value;
    Size frames = x->shape.dims[0], sources = ir_size(b, radix), two = ir_size(b, 2);
    Size left = ir_size(b, count), length = x->shape.dims[2];
    Array turns = array_new(b->context, DTYPE_I16, 4, (int64_t[]){radix, 1, points, 2});
    for (int64_t i = 0; i < radix * points; i++) {
        int64_t step = i / points * (i % points) * count;
        set_turn(&turns, i, -2 * M_PI * (double)step / (double)(radix * points * count));
    }
    x = ir_reshape(b, divided(b, x, radix),
                   shape_of(5, (Size[]){frames, sources, left, length, two}));
    x = ir_cast(b, turned(b, x, turns), DTYPE_I16);

    Shape shape = shape_of(5, (Size[]){frames, left, sources, length, two});
    Map at = map_identity(&shape);
    Size source = size_index(5, sources), part = size_index(6, two);
    x = ir_contract(b, DTYPE_I32, shape, shape_of(2, (Size[]){sources, two}), x,
                    &(Map){5, {at.index[0], source, at.index[1], at.index[3], part}, NULL},
                    butterfly(b, radix), &(Map){4, {at.index[2], at.index[4], source, part}, NULL});
    return ir_reshape(b, wrapped(b, x),
                      shape_of(4, (Size[]){frames, left, size_mul(sources, length), two}));
}

/* The spectrum of real samples, from z[frames, points, 2], which is that of their pairs. */
static Value *unpaired(Builder *b, Value *z)
{
    int64_t points = z->shape.dims[1]->value, count = points / 2;
    Size one = ir_size(b, 1), half = ir_size(b, count);
    Array turns = array_new(b->context, DTYPE_I16, 2, (int64_t[]){count, 2});
    for (int64_t i = 0; i < count; i++)
        set_turn(&turns, i, -M_PI * ((double)(i + 1) / (double)points + 0.5));
    Value *rising = divided(b, ir_slice(b, z, 1, one, half, 1), 2);
    Value *falling = ir_slice(b, z, 1, ir_size(b, points - 1), half, -1);
    falling = divided(b, wrapped(b, conjugate(b, falling)), 2);
    Value *even = wrapped(b, ir_add(b, rising, falling));
    Value *odd = turned(b, wrapped(b, ir_sub(b, rising, falling)), turns);
    Value *low = shifted_right(b, ir_add(b, even, odd), 1);
    Value *high = shifted_right(b, conjugate(b, ir_sub(b, even, odd)), 1);

    Value *first = divided(b, ir_slice(b, z, 1, ir_size(b, 0), one, 1), 2);
    Value *is_real = equals(b, count_up(b, ir_size(b, 2)), 0);
    Value *parts[] = {only_if(b, is_real, ir_add(b, part_of(b, first, 0), part_of(b, first, 1))),
                      ir_slice(b, low, 1, ir_size(b, 0), ir_size(b, count - 1), 1),
                      ir_slice(b, high, 1, ir_size(b, count - 1), half, -1),
                      only_if(b, is_real, ir_sub(b, part_of(b, first, 0), part_of(b, first, 1)))};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = ir_cast(b, parts[i], DTYPE_I16);
    return ir_concat(b, COUNT_OF(parts), parts, 1);
}

static Value *short_transform(Builder *b, Value *x, int64_t points)
{
    Size frames = size_div_int(shape_count(b->context, &x->shape), 2 * points);
    Size dims[] = {frames, ir_size(b, points), ir_size(b, 1), ir_size(b, 2)};
    x = ir_cast(b, ir_reshape(b, x, shape_of(4, dims)), DTYPE_I32);
    if (ilogb((double)points) % 2)
        x = merged(b, x, 2);
    while (!size_is(x->shape.dims[1], 1))
        x = merged(b, x, 4);
    return unpaired(b, ir_drop_axes(b, x, axis_bit(1)));
}

static Value *transform(Builder *b, Layer *l)
{
    enum { LONGEST = 1 << 16 };
    Tensor x = layer_input_of_rank(l, 0, 1, MAX_RANK - 1);
    int64_t length = layer_positive(l, "fft_length", 0);
    if (length < 4 || length > LONGEST || (length & (length - 1)))
        fail(b->context, "`fft_length` must be a power of two from 4 to %d, but is %" PRId64,
             LONGEST, length);
    int last = rank_of(x) - 1;
    Value *y = slice_or_zero(b, x.value, last, ir_size(b, 0), ir_size(b, length));
    if (x.dtype != DTYPE_I16)
        layer_floats(l, x);
    y = x.dtype == DTYPE_I16 ? short_transform(b, y, length / 2) : ir_fft(b, FFT_REAL_FORWARD, y);
    Shape shape = x.value->shape;
    shape.dims[last] = ir_size(b, length + 2);
    return ir_reshape(b, y, shape);
}

/* Outside its range, which TensorFlow Lite Micro leaves unwritten, the result is 0. */
static Value *energy(Builder *b, Layer *l)
{
    Size dims[] = {size_div_int(dim(layer_input_of_rank(l, 0, 1, 1), 0), 2), ir_size(b, 2)};
    Value *x = ir_reshape(b, layer_input_of_type(l, 0, DTYPE_I16), shape_of(2, dims));
    x = square(b, ir_cast(b, x, DTYPE_I32));
    x = ir_drop_axes(b, ir_add(b, part_of(b, x, 0), part_of(b, x, 1)), axis_bit(1));
    Map map = map_identity(&x->shape);
    map_require(&map, size_less_equal(arg_size(l->call, "start_index"), map.index[0]));
    map_require(&map, size_less(map.index[0], arg_size(l->call, "end_index")));
    return ir_cast(b, ir_map_or(b, x, x->shape, &map, number_like(b, x, 0)), DTYPE_U32);
}

static const Operator rows[] = {
    TFLITE_ROW("tflite_custom.SignalWindow", window),
    TFLITE_ROW("tflite_custom.SignalFftAutoScale", fill_range),
    TFLITE_ROW("tflite_custom.SignalRfft", transform),
    TFLITE_ROW("tflite_custom.SignalEnergy", energy),
};
OPERATOR_GROUP(tflite_spectra, rows);
