/* Computes a spectrogram in integers: the window, the FFT, the power or magnitude, and a bank of
 * filters. Each frame has an exponent of its own, so a quiet one is as precise as a loud one.
 *
 * Every stage also gets a float made from its integers, and those that nothing reads are pruned. So
 * a model that goes its own way after any stage has the earlier ones in integers. The logarithm
 * reads the bits of the last float: see tables.c. */
#include "quantize/spectrum.h"

#include "ir/evaluate.h"
#include "ir/fixed_fft.h"
#include "quantize/float_bits.h"

#include <math.h>

enum { SAMPLE_BITS = 16, FACTOR_BITS = 15, POWER_BITS = 62, ROOT_BITS = 31 };

static Value *plus(Builder *b, Value *x, int64_t y)
{
    return ir_binary_number(b, ELEMENT_ADD, x, (double)y);
}

static double largest_element(Builder *b, Value *constant)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, constant, (1U << constant->shape.rank) - 1);
    const Array *array = evaluate_constant(b->program, peak);
    return array ? scalar_to_double(array->dtype, scalar_load(array->dtype, array->data, 0)) : NAN;
}

/* The value times `gain` as i16. There is none unless it is a constant, finite and not zero. */
static Block factors_of(Builder *b, Value *constant, double gain)
{
    double largest = largest_element(b, ir_unary(b, ELEMENT_ABS, constant)) * fabs(gain);
    if (!isnormal((float)largest))
        return (Block){0};
    double step = wide_grid_to(largest, FACTOR_BITS).scale;
    Value *steps = ir_binary_number(b, ELEMENT_MUL, ir_cast(b, constant, DTYPE_F64), gain / step);
    steps = ir_binary_number(b, ELEMENT_MIN, ir_unary(b, ELEMENT_ROUND, steps), INT16_MAX);
    steps = ir_cast(b, ir_binary_number(b, ELEMENT_MAX, steps, -INT16_MAX), DTYPE_I16);
    return (Block){ir_constant(b, pack_constant(b, steps)), ir_integer(b, DTYPE_I32, ilogb(step))};
}

/* For frames of a sensor's integers, perhaps padded with zeros. */
static Value *split_samples(Builder *b, Value *frames, double *scale)
{
    const Node *node = frames->node;
    if (!value_is(frames, OP_MAP))
        return split_scaled_integers(frames, scale);
    bool is_plain = node->operand_count == 1 ||
                    (is_move(node) && node->operands[1]->node->attributes.scalar.real == 0);
    Value *x = is_plain ? split_samples(b, node->operands[0], scale) : NULL;
    return x ? ir_map_or(b, x, frames->shape, node->attributes.maps[0], ir_integer(b, x->dtype, 0))
             : NULL;
}

static Block normalize(Builder *b, Value *frames, uint32_t axes, int bits)
{
    Value *peak = ir_reduce(b, ELEMENT_MAX, bits_of_magnitude(b, frames), axes);
    Value *exponent =
        plus(b, ir_binary_number(b, ELEMENT_SHR, peak, MANTISSA_BITS), 1 - EXPONENT_BIAS - bits);
    exponent = ir_binary_number(b, ELEMENT_MAX, exponent, 1 - EXPONENT_BIAS);
    return (Block){integer_in_block(b, frames, exponent), exponent};
}

/* The frames before a constant multiplied them, and that constant. Else NULL. */
static Value *split_window(Builder *b, Value *frames, Value **window)
{
    if (value_is_element(frames, ELEMENT_MUL))
        return split_constant(b, frames, window);
    bool is_view = value_is(frames, OP_MAP) && frames->node->operand_count == 1;
    Value *inner, *bare = is_view ? split_window(b, frames->node->operands[0], &inner) : NULL;
    if (!bare)
        return NULL;
    const Map *map = frames->node->attributes.maps[0];
    Map broadcast = ir_broadcast_map(b, &inner->shape, &bare->shape);
    Map both = map_compose(&broadcast, map);
    Value *spread = ir_map(b, ir_constant(b, plain_constant(b, inner)), frames->shape, &both);
    return read_constant(b, spread, window) ? ir_map(b, bare, frames->shape, map) : NULL;
}

/* Samples of 16 bits need no exponent, since the FFT has bits to spare below their last. */
static Block window_frames(Builder *b, Value *frames, uint32_t axes, int bits)
{
    Value *window = ir_number(b, DTYPE_F32, 1);
    Value *bare = split_window(b, frames, &window);
    double scale = 1;
    Value *samples = split_samples(b, bare ? bare : frames, &scale);
    Block factors = samples || bare ? factors_of(b, window, samples ? scale : 1) : (Block){0};
    if (!factors.integers)
        return normalize(b, frames, axes, bits);
    Block x = samples ? (Block){ir_cast(b, samples, DTYPE_I32), ir_integer(b, DTYPE_I32, 0)}
                      : normalize(b, bare, axes, SAMPLE_BITS);
    int sample_bits =
        samples ? 8 * dtype_bytes(samples->dtype) - (dtype_kind(samples->dtype) == KIND_SIGNED)
                : SAMPLE_BITS;
    int dropped = sample_bits + FACTOR_BITS - bits;
    Value *product = ir_mul(b, x.integers, ir_cast(b, factors.integers, DTYPE_I32));
    return (Block){shifted(b, product, -dropped),
                   plus(b, ir_add(b, x.exponent, factors.exponent), dropped)};
}

/* Its exponent has the result's rank, and is 1 long in the last two axes. */
static Block transform(Builder *b, const Node *node)
{
    Value *frames = node->operands[0];
    Shape rows = node->results[0]->shape;
    int axis = rows.rank - 2;
    Block x = window_frames(b, frames, (1U << frames->shape.rank) - (1U << axis),
                            fixed_fft_input_bits(frames->shape.dims[axis]->value));
    rows.dims[axis] = rows.dims[axis + 1] = ir_size(b, 1);
    if (x.exponent->shape.rank && node->attributes.fft == FFT_REAL_FORWARD)
        x.exponent = ir_unsqueeze(b, x.exponent, axis);
    return (Block){ir_fft(b, node->attributes.fft, x.integers), ir_broadcast(b, x.exponent, rows)};
}

static Value *square_of_part(Builder *b, Value *pairs, int part)
{
    Value *x = ir_slice(b, pairs, pairs->shape.rank - 1, ir_size(b, part), ir_size(b, 1), 1);
    x = ir_cast(b, x, DTYPE_I64);
    return ir_mul(b, x, x);
}

static Value *lowered_by(Builder *b, Value *x, Value *bits)
{
    return ir_binary(b, ELEMENT_SHR, x, ir_cast(b, bits, x->dtype));
}

/* A frame that is far below the floor takes the floor's exponent. Both are even. */
static Block with_floor(Builder *b, Block power, double floor, ElementOp combine)
{
    int least = 2 * (int)ceil((log2(floor) - (POWER_BITS - 2)) / 2);
    Value *exponent = ir_binary_number(b, ELEMENT_MAX, power.exponent, least);
    Value *integer = ir_integer(b, DTYPE_I64, (int64_t)ldexp(floor, -least));
    return (Block){ir_binary(b, combine,
                             lowered_by(b, power.integers, ir_sub(b, exponent, power.exponent)),
                             lowered_by(b, integer, plus(b, exponent, -least))),
                   exponent};
}

/* A table covers two octaves, and the rest of the number's exponent is halved. */
static Value *square_root(Builder *b, Value *x)
{
    enum { KNOT_BITS = 4, KNOTS = 1 << KNOT_BITS, TABLE_BITS = 14 };
    Array table = array_new(b->context, DTYPE_I16, 1, (int64_t[]){2 * KNOTS + 1});
    for (int i = 0; i <= 2 * KNOTS; i++) {
        double root = sqrt(ldexp(1 + (double)(i % KNOTS) / KNOTS, i / KNOTS));
        ((int16_t *)table.data)[i] = (int16_t)fmin(round(ldexp(root, TABLE_BITS)), INT16_MAX);
    }
    Value *bits = plus(b, bits_of_integer(b, x), -((int64_t)EXPONENT_BIAS << MANTISSA_BITS));
    Value *position = ir_binary_number(b, ELEMENT_AND, bits, (2 << MANTISSA_BITS) - 1);
    Value *root = interpolate(b, ir_array(b, table), position, MANTISSA_BITS - KNOT_BITS);
    Value *right = ir_sub(b, ir_integer(b, DTYPE_I32, ROOT_BITS - 1),
                          ir_binary_number(b, ELEMENT_SHR, bits, MANTISSA_BITS + 1));
    return lowered_by(b, shifted(b, root, ROOT_BITS - 1 - TABLE_BITS), right);
}

/* In the shape of the FFT's result with one part, and without the law's gain. */
static Block apply_law(const Quantizer *q, Builder *b, const Spectrum *spectrum, PowerLaw law)
{
    Block pairs = note_of(q, spectrum->transform)->block;
    Block power = {
        ir_add(b, square_of_part(b, pairs.integers, 0), square_of_part(b, pairs.integers, 1)),
        shifted(b, pairs.exponent, 1)};
    if (law.floor)
        power = with_floor(b, power, law.floor / law.gain, law.combine);
    if (!law.is_root)
        return power;
    return (Block){square_root(b, power.integers),
                   ir_binary_number(b, ELEMENT_SHR, power.exponent, 1)};
}

static double gain_of(PowerLaw law)
{
    return law.is_root ? sqrt(law.gain) : law.gain;
}

static Value *float_spectrum(const Quantizer *q, Builder *b, const Value *value, PowerLaw law)
{
    const Spectrum *spectrum = note_of(q, value)->spectrum;
    Block x = apply_law(q, b, spectrum, law);
    Value *floats =
        ir_map(b, float_from_integer(b, x.integers, x.exponent), value->shape, &spectrum->map);
    return fabs(gain_of(law) - 1) < 1e-6 ? floats
                                         : ir_binary_number(b, ELEMENT_MUL, floats, gain_of(law));
}

/* A constant times the bins of one frame. */
static Value *filter_bank(const Quantizer *q, Builder *b, const Node *node)
{
    enum { GROWTH = 2 }; /* a bank may be padded */
    int side = note_of(q, node->operands[0])->spectrum != NULL;
    const Spectrum *spectrum = note_of(q, node->operands[!side])->spectrum;
    const Shape *shape = &node->results[0]->shape;
    PowerLaw law;
    WeightLayout layout;
    if (!spectrum || node->results[0]->dtype != DTYPE_F32 || !spectrum_has_law(spectrum, &law) ||
        !weight_layout_of(b->context, node, side, GROWTH, &layout))
        return NULL;
    Map bins = map_compose(&spectrum->map, node->attributes.maps[!side]), frames = bins;
    frames.index[frames.rank - 2] = ir_size(b, 0);
    Block bank = factors_of(b, node->operands[side], gain_of(law));
    if (bins.condition || map_slots(&frames) >> shape->rank || !bank.integers)
        return NULL;

    Value *sizes = ir_unary(b, ELEMENT_ABS, ir_cast(b, bank.integers, DTYPE_I64));
    double heaviest = largest_element(
        b, ir_reduce(b, ELEMENT_ADD, laid_out(b, sizes, &layout), row_axes(&layout)));
    int dropped =
        (int)max_int((law.is_root ? ROOT_BITS : POWER_BITS) + ilogb(fmax(heaviest, 1)) + 1 - 63, 0);
    Block x = apply_law(q, b, spectrum, law);
    Value *sums = contract_again(b, node, DTYPE_I64, 1, bank.integers, node->attributes.maps[side],
                                 ir_binary_number(b, ELEMENT_SHR, x.integers, dropped), &bins);
    Value *exponent = plus(b, ir_add(b, x.exponent, bank.exponent), dropped);
    return float_from_integer(b, sums, ir_map(b, exponent, *shape, &frames));
}

Value *quantize_spectrum(Quantizer *q, Builder *b, const Node *node)
{
    const Value *value = node->results[0];
    Note *note = note_of(q, value);
    if (node->op == OP_CONTRACT)
        return filter_bank(q, b, node);
    if (node->op == OP_FFT && value->dtype == DTYPE_F32 &&
        fixed_fft_takes(node->operands[0]->shape.dims[value->shape.rank - 2],
                        node->attributes.fft)) {
        note->spectrum = spectrum_of_transform(b->context, value);
        note->block = transform(b, node);
        return float_from_integer(b, note->block.integers, note->block.exponent);
    }
    note->spectrum = spectrum_of_step(q, node);
    PowerLaw law;
    bool is_power =
        note->spectrum && value->dtype == DTYPE_F32 && spectrum_has_law(note->spectrum, &law);
    return is_power ? float_spectrum(q, b, value, law) : NULL;
}
