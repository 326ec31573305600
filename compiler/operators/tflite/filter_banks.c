/* The second half of the audio front end in TensorFlow Lite Micro's signal library, from energies
 * to features: a bank of filters, a root, noise reduction, gain control and a logarithm. */
#include "operators/tflite/fixed_point.h"

enum { MOST_BINS = INT16_MAX, MOST_WEIGHTS = 1 << 24 };

static const Array *known_shorts(const Layer *l, int position, int64_t least)
{
    const Array *array = value_array(layer_input_of_type(l, position, DTYPE_I16));
    if (!array || array_count(array) < least)
        fail(l->builder->context, "its input %d must be a constant of at least %lld elements",
             position, (long long)least);
    return array;
}

static int64_t length_of(const Layer *l)
{
    int64_t length = layer_known(l, dim(layer_input_of_rank(l, 0, 1, 1), 0), "its length");
    if (length < 1 || length > MOST_BINS)
        fail(l->builder->context, "its input must have 1 to %d elements", MOST_BINS);
    return length;
}

/* A run of bins, which falls in one channel as it rises in the next. */
typedef struct {
    int64_t first, count;
    const int16_t *falling, *rising;
} Band;

static Band band_of(const Layer *l, int64_t index)
{
    enum { WEIGHTS = 1, UNWEIGHTS, FIRST_BINS, FIRST_WEIGHTS, WIDTHS };
    int64_t numbers[WIDTHS + 1];
    for (int i = FIRST_BINS; i <= WIDTHS; i++)
        numbers[i] = ((const int16_t *)known_shorts(l, i, index + 1)->data)[index];
    Band band = {.first = numbers[FIRST_BINS], .count = numbers[WIDTHS]};
    int64_t start = numbers[FIRST_WEIGHTS];
    if (band.first < 0 || band.count < 0 || start < 0 || band.first + band.count > length_of(l))
        fail(l->builder->context, "a band lies outside its input");
    band.falling = (const int16_t *)known_shorts(l, WEIGHTS, start + band.count)->data + start;
    band.rising = (const int16_t *)known_shorts(l, UNWEIGHTS, start + band.count)->data + start;
    return band;
}

/* Each channel reads as many bins as the widest, from a start of its own. */
static Value *filter_bank(Builder *b, Layer *l)
{
    Value *x = layer_input_of_type(l, 0, DTYPE_U32);
    int64_t channels = layer_positive(l, "num_channels", 0), width = 1;
    for (int64_t c = 0; c < channels; c++) {
        Band low = band_of(l, c), high = band_of(l, c + 1);
        int64_t end = max_int(low.first + low.count, high.first + high.count);
        width = max_int(width, end - min_int(low.first, high.first));
    }
    if (channels * width > MOST_WEIGHTS)
        fail(b->context, "it has more weights than the limit of %d", MOST_WEIGHTS);
    Array starts = array_new(b->context, DTYPE_I64, 2, (int64_t[]){channels, 1});
    Array weights = array_new(b->context, DTYPE_I16, 2, (int64_t[]){channels, width});
    for (int64_t c = 0; c < channels; c++) {
        Band low = band_of(l, c), high = band_of(l, c + 1);
        int64_t start = min_int(min_int(low.first, high.first), length_of(l) - width);
        int16_t *row = (int16_t *)weights.data + c * width;
        ((int64_t *)starts.data)[c] = start;
        for (int64_t i = 0; i < low.count; i++)
            row[low.first - start + i] = low.rising[i];
        for (int64_t i = 0; i < high.count; i++) {
            int16_t *weight = &row[high.first - start + i];
            if (__builtin_add_overflow(*weight, high.falling[i], weight))
                fail(b->context, "a bin that two bands share has a weight of over 16 bits");
        }
    }
    Constant *packed = NEW(b->context, Constant);
    *packed = (Constant){.array = weights, .is_packed = true};
    Value *matrix = ir_constant(b, packed), *firsts = ir_array(b, starts);
    Size choices = ir_size(b, length_of(l) - width + 1);
    Map map = {.rank = 1,
               .index = {size_add(size_index(2, choices), size_index(1, last_size(matrix)))}};
    x = ir_gather(b, x, matrix->shape, &map, 1, &firsts, &choices);
    x = ir_mul(b, ir_cast(b, x, DTYPE_I64), ir_cast(b, matrix, DTYPE_I64));
    return ir_cast(b, ir_drop_axes(b, sum_over(b, x, axis_bit(1)), axis_bit(1)), DTYPE_U64);
}

/* A bit at a time. It is rounded, unless it would then not fit half the bits that x needs. */
static Value *root(Builder *b, Layer *l)
{
    enum { REST, ROOT };
    Value *x = layer_input_of_type(l, 0, DTYPE_U64), *bits = layer_input_of_type(l, 1, DTYPE_I32);
    Value *carried[] = {x, ir_broadcast(b, number_like(b, x, 0), x->shape)};
    Repeat r = repeat_begin(b, ir_size(b, 32), COUNT_OF(carried), carried);
    Builder *body = &r.body;
    Value *place = size_as(body, size_add_int(size_mul_int(r.step, -2), 62), DTYPE_U64);
    Value *bit = ir_binary(body, ELEMENT_SHL, number_like(body, x, 1), place);
    Value *trial = ir_add(body, carried[ROOT], bit), *fits = ir_le(body, trial, carried[REST]);
    carried[REST] = ir_sub(body, carried[REST], only_if(body, fits, trial));
    carried[ROOT] = ir_add(body, shifted_right(body, carried[ROOT], 1), only_if(body, fits, bit));
    repeat_finish(b, &r);
    Value *y =
        ir_add(b, carried[ROOT], ir_cast(b, ir_lt(b, carried[ROOT], carried[REST]), DTYPE_U64));
    y = ir_min(b, y, number_if(b, below(b, x, 0x1p32), UINT16_MAX, number_like(b, x, UINT32_MAX)));
    return ir_binary(b, ELEMENT_SHR, ir_cast(b, y, DTYPE_U32), ir_cast(b, bits, DTYPE_U32));
}

static Value *wide(Builder *b, Value *x)
{
    return ir_cast(b, x, DTYPE_U64);
}

static Value *option_of(const Layer *l, const char *name)
{
    return ir_integer(l->builder, DTYPE_U32, arg_int(l->call, name));
}

static Value *narrowed(const Layer *l, Value *x, const char *shift)
{
    Builder *b = l->builder;
    return ir_cast(b, ir_binary(b, ELEMENT_SHR, x, wide(b, option_of(l, shift))), DTYPE_U32);
}

/* The noise is a running average, with other factors for the odd channels. It is the operator's own
 * state, for which the file has no tensor. */
static Value *subtract_noise(Builder *b, Layer *l)
{
    static const char fraction[] = "spectral_subtraction_bits";
    Value *x = layer_input_of_type(l, 0, DTYPE_U32), *bits = option_of(l, "smoothing_bits");
    layer_require_outputs(l, 2);
    Constant *state = NEW(b->context, Constant);
    *state = (Constant){.name = "noise",
                        .array = array_new(b->context, DTYPE_U32, 1, (int64_t[]){length_of(l)}),
                        .is_state = true};
    Value *is_odd = ir_cast(b, masked(b, positions(b, x, 0), 1), DTYPE_BOOL);
    Value *taken =
        ir_select(b, is_odd, option_of(l, "alternate_smoothing"), option_of(l, "smoothing"));
    Value *kept = ir_select(b, is_odd, option_of(l, "alternate_one_minus_smoothing"),
                            option_of(l, "one_minus_smoothing"));
    Value *signal = ir_binary(b, ELEMENT_SHL, x, bits), *stored = ir_constant(b, state);
    Value *noise = ir_add(b, ir_mul(b, wide(b, signal), wide(b, taken)),
                          ir_mul(b, wide(b, stored), wide(b, kept)));
    noise = narrowed(l, noise, fraction);
    Value *present = ir_min(b, noise, signal);
    l->outputs[1].value = arg_int_or(l->call, "clamping", 0) ? present : noise;
    ir_write(b, stored, l->outputs[1].value);
    Value *least = ir_mul(b, wide(b, x), wide(b, option_of(l, "min_signal_remaining")));
    l->outputs[0].value = ir_max(b, ir_binary(b, ELEMENT_SHR, ir_sub(b, signal, present), bits),
                                 narrowed(l, least, fraction));
    return NULL;
}

/* The `bits` bits of a u32 that follow its highest, as an i32, and the place of that one. */
static Value *fraction_of(Builder *b, Value *x, int bits, Value **highest)
{
    Value *zeros = fixed_leading_zeros(b, x);
    *highest = ir_cast(b, subtract_from(b, 31, zeros), DTYPE_I32);
    Value *top = shifted_right(b, ir_binary(b, ELEMENT_SHL, x, zeros), 31 - bits);
    return ir_cast(b, masked(b, top, (1 << bits) - 1), DTYPE_I32);
}

/* The gain is a parabola for each octave of the noise, in a table that starts with 0, 1 and 2. */
static Value *control_gain(Builder *b, Layer *l)
{
    enum { TABLE_ENTRIES = 125 };
    Value *x = layer_input_of_type(l, 0, DTYPE_U32), *noise = layer_input_of_type(l, 1, DTYPE_U32);
    Value *table = flattened(b, ir_array(b, *known_shorts(l, 2, TABLE_ENTRIES)));
    Value *octave, *fraction = fraction_of(b, noise, 10, &octave), *is_tiny = below(b, noise, 3);
    Value *index =
        ir_select(b, is_tiny, ir_cast(b, noise, DTYPE_I32), plus(b, times(b, octave, 4), -2));
    Value *slope = shifted_right(b, ir_mul(b, table_entry(b, table, index, 2), fraction), 5);
    slope = ir_add(b, slope, shifted_left(b, table_entry(b, table, index, 1), 5));
    Value *rise = shifted_right(b, plus(b, ir_mul(b, slope, fraction), 1 << 14), 15);
    Value *gain = ir_add(b, table_entry(b, table, index, 0), number_if(b, is_tiny, 0, rise));
    gain = ir_cast(b, ir_cast(b, gain, DTYPE_I16), DTYPE_U32);
    Value *ratio = narrowed(l, ir_mul(b, wide(b, x), wide(b, gain)), "snr_shift");
    return ir_select(b, below(b, ratio, 2 << 12), shifted_right(b, square(b, ratio), 20),
                     plus(b, shifted_right(b, ratio, 6), -(1 << 6)));
}

/* In steps of 2^-16. A table has what a straight line through each octave lacks. */
static Value *logarithm(Builder *b, Layer *l)
{
    enum { PIECES = 128, HALF = 1 << 15 };
    Array lacks = array_new(b->context, DTYPE_U16, 1, (int64_t[]){PIECES + 1});
    for (int i = 0; i <= PIECES; i++)
        ((uint16_t *)lacks.data)[i] =
            (uint16_t)lround(ldexp(log2(1 + i / (double)PIECES) - i / (double)PIECES, 16));
    Value *x = layer_input_of_type(l, 0, DTYPE_U32), *table = ir_array(b, lacks), *octave;
    x = ir_binary(b, ELEMENT_SHL, x, option_of(l, "input_correction_bits"));
    Value *fraction = fraction_of(b, x, 16, &octave), *index = shifted_right(b, fraction, 9);
    Value *low = table_entry(b, table, index, 0),
          *slope = ir_sub(b, table_entry(b, table, index, 1), low);
    Value *lack = ir_add(b, low, shifted_right(b, ir_mul(b, slope, masked(b, fraction, 511)), 16));
    Value *y = ir_add(b, ir_add(b, shifted_left(b, octave, 16), fraction), lack);
    y = shifted_right(b, plus(b, times(b, wide(b, y), round(ldexp(M_LN2, 16))), HALF), 16);
    y = shifted_right(
        b, plus(b, ir_mul(b, ir_cast(b, y, DTYPE_U32), option_of(l, "output_scale")), HALF), 16);
    return ir_cast(b, only_if(b, above(b, x, 1), at_most(b, y, INT16_MAX)), DTYPE_I16);
}

static const Operator rows[] = {
    TFLITE_ROW("tflite_custom.SignalFilterBank", filter_bank),
    TFLITE_ROW("tflite_custom.SignalFilterBankSquareRoot", root),
    TFLITE_ROW("tflite_custom.SignalFilterBankSpectralSubtraction", subtract_noise,
               .has_effect = true),
    TFLITE_ROW("tflite_custom.SignalPCAN", control_gain),
    TFLITE_ROW("tflite_custom.SignalFilterBankLog", logarithm),
};
OPERATOR_GROUP(tflite_filter_banks, rows);
