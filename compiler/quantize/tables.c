/* Computes a curve from a table.
 *
 * A byte indexes 256 entries. A wide integer, or the float under a logarithm, is interpolated
 * between knots that are spaced as floats are: so many to each octave, and evenly near zero. The
 * bits of a float are then the position in the table. The smallest table that is accurate enough is
 * taken, and it ends where the curve has settled. */
#include "quantize/quantizer.h"

#include "quantize/float_bits.h"

#include <math.h>

enum { BYTE_VALUES = 256, MOST_KNOTS = 1024, LEAST_KNOT_BITS = 2, MOST_KNOT_BITS = 6 };
enum { OCTAVES_OVER = 12, OCTAVES_UNDER = 72 }; /* the largest float of the samples */

/* Errors allowed between knots, as shares of the result and of its root mean square. */
#define RELATIVE_ERROR 0x1p-11
#define ABSOLUTE_ERROR 0x1p-12
#define SETTLED 0x1p-16 /* of its largest */

typedef struct {
    Curve curve;
    Extent source, result;
    bool reads_floats;
    double step;      /* of an integer source */
    double limit;     /* of entries */
    double leeway;    /* times the errors allowed */
    int bits;         /* of entries */
    int knot_bits;    /* 2^this knots to an octave */
    int first_octave; /* of an integer, the even ones span 2^this steps */
    int counts[2];    /* of segments over positive and over negative numbers */
    double error;     /* the worst, as a share of that allowed */
} Spacing;

static double knot_at(const Spacing *s, int side, int knot)
{
    double x = ldexp(1 + ldexp(knot & ((1 << s->knot_bits) - 1), -s->knot_bits),
                     s->first_octave + (knot >> s->knot_bits));
    return s->reads_floats ? x : (side ? -1 : 1) * (x - ldexp(1, s->first_octave)) * s->step;
}

static double entry_at(const Spacing *s, double x)
{
    double y = curve_at(&s->curve, x);
    return isnan(y) ? 0 : fmin(fmax(y, -s->limit), s->limit);
}

/* Only what the samples came near is checked. */
static void measure_side(Spacing *s, int side, int octaves)
{
    int count = octaves << s->knot_bits;
    double last = entry_at(s, knot_at(s, side, count));
    while (count &&
           fabs(entry_at(s, knot_at(s, side, count - 1)) - last) <= SETTLED * s->result.peak)
        count--;
    s->counts[side] = count;
    double near = fmax(side ? -s->source.high : s->source.low, 0) / 4;
    double far = 2 * (side ? -s->source.low : s->source.high);
    for (int knot = 0; knot < count && fabs(knot_at(s, side, knot)) < far; knot++) {
        double from = knot_at(s, side, knot), to = knot_at(s, side, knot + 1);
        double ends[] = {entry_at(s, from), entry_at(s, to)};
        if (fabs(to) < near)
            continue;
        double least = ends[0] * ends[1] > 0 ? fmin(fabs(ends[0]), fabs(ends[1])) : 0;
        double checked = fmin((far - fabs(from)) / fabs(to - from), 1);
        for (int quarter = 1; quarter < 4; quarter++) {
            double share = checked * quarter / 4, y = entry_at(s, from + (to - from) * share);
            double allowed = RELATIVE_ERROR * fabs(y) + ABSOLUTE_ERROR * s->result.root_mean_square;
            double error = fabs(ends[0] + (ends[1] - ends[0]) * share - y);
            if (fmin(least, fabs(y)) <= 2 * s->result.peak)
                s->error = fmax(s->error, error / (allowed * s->leeway));
        }
    }
}

static Spacing measured(Spacing s, int end_octave)
{
    s.error = 0;
    for (int side = 0; side < 2; side++)
        if (side ? !s.reads_floats && s.source.low < 0 : s.source.high > 0)
            measure_side(&s, side, end_octave - s.first_octave);
    if (s.counts[0] + s.counts[1] > MOST_KNOTS)
        s.error = INFINITY;
    return s;
}

static bool is_better(const Spacing *a, const Spacing *b)
{
    return a->error <= 1 && b->error <= 1
               ? a->counts[0] + a->counts[1] < b->counts[0] + b->counts[1]
               : a->error < b->error;
}

static Spacing spacing_for(const Quantizer *q, Value *source, Value *end)
{
    const Note *note = note_of(q, end);
    Spacing s = {.curve = curve_from(q, source, end),
                 .source = extent_of(note_of(q, source)->statistics),
                 .result = extent_of(note->statistics),
                 .leeway = note->is_fine ? 1 : 8,
                 .bits = note->is_gate ? HALF_BITS : WORD_BITS,
                 .error = INFINITY};
    s.limit = headroom_of(s.bits) * s.result.peak;
    return s;
}

/* Of each density of knots, the widest even part that is accurate enough is the smallest table. */
static Spacing space_integers(const Quantizer *q, Value *end, Grid grid)
{
    Spacing best = spacing_for(q, note_of(q, end)->source, end), s = best;
    s.step = grid.scale;
    for (s.knot_bits = LEAST_KNOT_BITS; s.knot_bits <= MOST_KNOT_BITS; s.knot_bits++) {
        for (s.first_octave = grid.bits; s.first_octave >= s.knot_bits; s.first_octave--) {
            Spacing tried = measured(s, grid.bits + 1);
            best = is_better(&tried, &best) || !best.knot_bits ? tried : best;
            if (tried.error <= 1)
                break;
        }
        if (best.error <= 1)
            break;
    }
    return best;
}

/* An epsilon or a floor before the logarithm is part of the table where it can be. */
static Value *float_source_of(const Quantizer *q, Value *end)
{
    Value *choices[] = {first_ancestor(q, end), note_of(q, end)->source};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const Statistics *seen = note_of(q, choices[i])->statistics;
        if (!note_of(q, choices[i])->is_passing && statistics_are_finite(seen) &&
            extent_of(seen).low >= 0 && extent_of(seen).high > 0)
            return curve_from(q, choices[i], end).has_logarithm ? choices[i] : NULL;
    }
    return NULL;
}

static Spacing space_floats(const Quantizer *q, Value *end)
{
    Value *source = float_source_of(q, end);
    if (!source)
        return (Spacing){.error = INFINITY};
    Spacing s = spacing_for(q, source, end);
    s.reads_floats = true;
    s.bits = HALF_BITS;
    s.limit = headroom_of(WORD_BITS) * s.result.peak;
    s.leeway *= 2;
    int end_octave = (int)min_int(ilogb(s.source.high) + OCTAVES_OVER, EXPONENT_BIAS);
    s.first_octave = (int)max_int(end_octave - OCTAVES_OVER - OCTAVES_UNDER, 1 - EXPONENT_BIAS);
    double lowest = entry_at(&s, ldexp(1, s.first_octave));
    while (s.first_octave + 1 < end_octave &&
           fabs(entry_at(&s, ldexp(2, s.first_octave)) - lowest) <= SETTLED * s.result.peak)
        s.first_octave++;
    Spacing tried = s;
    for (s.knot_bits = LEAST_KNOT_BITS; s.knot_bits <= MOST_KNOT_BITS && tried.error > 1;
         s.knot_bits++)
        tried = measured(s, end_octave);
    return tried;
}

static double byte_value(Grid grid, int index)
{
    return (index + INT8_MIN - grid.zero) * grid.scale;
}

/* Bytes are not spent where the curve has settled, as a sigmoid has at both ends. */
static Grid trimmed_grid(const Quantizer *q, const Curve *curve, const Value *end)
{
    Grid grid = choose_byte_grid(note_of(q, curve->source)->statistics);
    double least = choose_byte_grid(note_of(q, end)->statistics).scale / 4;
    int ends[] = {0, BYTE_VALUES - 1};
    for (int side = 0, inwards = 1; side < 2; side++, inwards = -1) {
        double last = curve_at(curve, byte_value(grid, ends[side]));
        while (ends[0] + 2 < ends[1] &&
               fabs(curve_at(curve, byte_value(grid, ends[side] + inwards)) - last) < least)
            ends[side] += inwards;
    }
    return byte_grid_between(byte_value(grid, ends[0]), byte_value(grid, ends[1]));
}

static bool is_calibrated(const Quantizer *q, const Value *end)
{
    return statistics_are_finite(note_of(q, end)->statistics) &&
           statistics_are_finite(note_of(q, note_of(q, end)->source)->statistics);
}

/* A logarithm of what may be a float is left for a table of floats. */
bool curve_suits_bytes(const Quantizer *q, Value *end)
{
    const double steepest = 1.0 / 16; /* of its range, in one step */
    if (!is_calibrated(q, end) || float_source_of(q, end))
        return true;
    Curve curve = curve_from(q, note_of(q, end)->source, end);
    Grid grid = trimmed_grid(q, &curve, end);
    Extent result = extent_of(note_of(q, end)->statistics);
    Extent source = extent_of(note_of(q, curve.source)->statistics);
    for (int i = 1; i < BYTE_VALUES; i++) {
        double from = byte_value(grid, i - 1), to = byte_value(grid, i);
        if (to >= source.low && from <= source.high &&
            !(fabs(curve_at(&curve, to) - curve_at(&curve, from)) <=
              steepest * (result.high - result.low)))
            return false;
    }
    return true;
}

/* A logarithm needs more of a small number than bytes keep. */
static bool has_table_of_integers(const Quantizer *q, Value *end)
{
    const Note *source = note_of(q, note_of(q, end)->source);
    if (!is_calibrated(q, end) || !source->is_integral)
        return false;
    if (!source->is_fine)
        return !float_source_of(q, end);
    return space_integers(q, end, choose_wide_grid(source->statistics, WORD_BITS)).error <= 1;
}

bool curve_reads_floats(const Quantizer *q, Value *end)
{
    return !has_table_of_integers(q, end);
}

bool curve_has_table(const Quantizer *q, Value *end)
{
    return has_table_of_integers(q, end) || space_floats(q, end).error <= 1;
}

static void store_on_grid(Array *table, int index, double y, Grid grid)
{
    IntegerRange range = range_of(grid);
    double steps = fmin(fmax(rint(y / grid.scale) + grid.zero, range.low), range.high);
    scalar_store(table->dtype, table->data, index, scalar_from_int(table->dtype, (int64_t)steps));
}

/* Without a grid, the entries get the wide one that they fill. */
static Form table_of(Builder *b, const double *entries, int count, Grid grid)
{
    double largest = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, fabs(entries[i]));
    grid = grid.scale ? grid : wide_grid_to(largest, grid.bits);
    Array table = array_new(b->context, range_of(grid).dtype, 1, (int64_t[]){count});
    for (int i = 0; i < count; i++)
        store_on_grid(&table, i, entries[i], grid);
    return (Form){ir_array(b, table), grid};
}

Value *interpolate(Builder *b, Value *table, Value *position, int fraction_bits)
{
    enum { HALF_FRACTION_BITS = 14 };
    Value *index = ir_binary_number(b, ELEMENT_SHR, position, fraction_bits), *ends[2];
    Size segments = size_add_int(table->shape.dims[0], -1);
    for (int i = 0; i < 2; i++) {
        Map map = {.rank = 1,
                   .index = {size_add_int(size_index(position->shape.rank, segments), i)}};
        ends[i] =
            ir_cast(b, ir_gather(b, table, position->shape, &map, 1, &index, &segments), DTYPE_I32);
    }
    Value *rise = ir_sub(b, ends[1], ends[0]);
    Value *fraction = ir_binary_number(b, ELEMENT_AND, position, (1 << fraction_bits) - 1);
    if (table->dtype == DTYPE_I32)
        return ir_add(b, ends[0],
                      ir_multiply_high(b, rise, shifted(b, fraction, 31 - fraction_bits)));
    fraction = ir_binary_number(b, ELEMENT_SHR, fraction, fraction_bits - HALF_FRACTION_BITS);
    return ir_add(b, ends[0], shifted(b, ir_mul(b, rise, fraction), -HALF_FRACTION_BITS));
}

/* Each side has its last knot twice, so that it can be reached. */
static Form interpolate_curve(Builder *b, const Spacing *s, Value *x)
{
    int fraction_bits = MANTISSA_BITS - s->knot_bits, count = 0;
    double *entries = NEW_ARRAY(b->context, double, s->counts[0] + s->counts[1] + 4);
    for (int side = 0; side < (s->counts[1] ? 2 : 1); side++)
        for (int knot = 0; knot < s->counts[side] + 2; knot++)
            entries[count++] = entry_at(s, knot_at(s, side, (int)min_int(knot, s->counts[side])));
    Form table = table_of(b, entries, count, (Grid){.bits = s->bits});

    double first = ldexp(s->first_octave + EXPONENT_BIAS, MANTISSA_BITS);
    Value *position;
    if (s->reads_floats) {
        position = ir_binary_number(b, ELEMENT_MAX, bits_of_float(b, x), first);
        position =
            ir_binary_number(b, ELEMENT_MIN, position, first + ldexp(s->counts[0], fraction_bits));
    } else {
        x = ir_binary_number(b, ELEMENT_MIN, x, knot_at(s, 0, s->counts[0]) / s->step);
        x = ir_binary_number(b, ELEMENT_MAX, x, knot_at(s, 1, s->counts[1]) / s->step);
        position = bits_of_integer(b, ir_binary_number(b, ELEMENT_ADD, ir_unary(b, ELEMENT_ABS, x),
                                                       ldexp(1, s->first_octave)));
    }
    position = ir_binary_number(b, ELEMENT_SUB, position, first);
    if (s->counts[1])
        position = ir_add(b, position,
                          ir_binary_number(b, ELEMENT_AND, ir_binary_number(b, ELEMENT_SHR, x, 31),
                                           ldexp(s->counts[0] + 2, fraction_bits)));
    Value *y = interpolate(b, table.integers, position, fraction_bits);
    return (Form){ir_cast(b, y, table.integers->dtype), table.grid};
}

static Form look_up_bytes(Builder *b, const Spacing *s, Form source, Grid grid)
{
    double entries[BYTE_VALUES];
    for (int i = 0; i < BYTE_VALUES; i++)
        entries[i] = entry_at(s, byte_value(source.grid, i));
    Form table = table_of(b, entries, BYTE_VALUES, grid);
    return (Form){ir_lookup(b, source.integers, table.integers), table.grid};
}

static Form in_bytes(Builder *b, Form wide, Grid grid)
{
    Value *gain = ir_number(b, DTYPE_F64, fmin(wide.grid.scale / grid.scale, 0x1p14));
    return (Form){ir_requantize(b, steps_of(b, wide), gain, ROUND_CHEAPLY, range_of(grid)), grid};
}

Form look_up_curve(Quantizer *q, Builder *b, Value *end, Width width)
{
    const Note *note = note_of(q, end);
    Grid bytes = note->byte_grid.scale ? note->byte_grid : choose_byte_grid(note->statistics);
    if (curve_reads_floats(q, end)) {
        Spacing s = space_floats(q, end);
        Form wide = interpolate_curve(b, &s, s.curve.source);
        return width == FORM_WIDE ? wide : in_bytes(b, wide, bytes);
    }
    Spacing s = spacing_for(q, note->source, end);
    Note *before = note_of(q, note->source);
    if (!note->is_fine && !before->is_output && before->uses == s.curve.source_uses)
        before->byte_grid = trimmed_grid(q, &s.curve, end);
    Form source = own_form(q, note->source);
    if (source.grid.bits == BYTE_BITS)
        return look_up_bytes(b, &s, source, width == FORM_WIDE ? (Grid){.bits = s.bits} : bytes);
    s = space_integers(q, end, source.grid);
    return interpolate_curve(b, &s, steps_of(b, source));
}
