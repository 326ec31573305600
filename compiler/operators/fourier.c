/* torch.fft. Every transform is a series of one-dimensional ones, each on an axis moved last. */
#include "operators/fourier.h"

#include <math.h>

/* A row's variant. The last of the transformed axes is the one that may be real. */
enum { INVERSE = 1, REAL_INPUT = 2, REAL_OUTPUT = 4, TWO_AXES = 8, ALL_AXES = 16 };

typedef struct {
    Argument signal;
    int kind, rank, count;
    int axes[MAX_RANK];
    Size lengths[MAX_RANK];
} Transform;

/* Both parts of result k read one `part` of bin k, or of its mirror. */
static Value *bin_parts(Builder *b, Value *pairs, Size half, bool is_mirrored, int part)
{
    int axis = pairs->shape.rank - 2;
    Shape shape = pairs->shape;
    shape.dims[axis] = half;
    Map map = map_identity(&shape);
    map.index[axis] = is_mirrored ? size_sub(half, map.index[axis]) : map.index[axis];
    map.index[axis + 1] = ir_size(b, part);
    return ir_map(b, pairs, shape, &map);
}

/* The even and the odd samples are the parts of one transform of half the length. With x as bin k
 * and y as the conjugate of its mirror, that transform's bin is x + y + i exp(pi i k / half) (x -
 * y). The outermost two bins count as real. */
static Value *inverse_by_pairs(Builder *b, Value *pairs, Size length)
{
    Size half = size_div_int(length, 2);
    Value *z = NULL;
    for (int term = 0; term < 4; term++) {
        int part = term % 2, sign = term < 2 ? 1 : -1;
        Array factors = array_new(b->context, pairs->dtype, 2, (int64_t[]){half->value, 2});
        for (int64_t k = part; k < half->value; k++) {
            double angle = M_PI * (double)k / (double)half->value;
            double own = (1 - sign * sin(angle)) * (part ? sign : 1);
            double other = cos(angle) * (part ? -1 : sign);
            scalar_store(factors.dtype, factors.data, 2 * k + part,
                         scalar_from_double(factors.dtype, own));
            scalar_store(factors.dtype, factors.data, 2 * k + 1 - part,
                         scalar_from_double(factors.dtype, other));
        }
        Value *product = ir_mul(b, bin_parts(b, pairs, half, sign < 0, part), ir_array(b, factors));
        z = z ? ir_add(b, z, product) : product;
    }
    Shape shape = shape_of(z->shape.rank - 1, z->shape.dims);
    shape.dims[shape.rank - 1] = length;
    return ir_reshape(b, ir_fft(b, FFT_INVERSE, z), shape);
}

Value *inverse_real_transform(Builder *b, Value *pairs, Size length)
{
    enum { LONGEST_BY_PAIRS = 8192 }; /* its factors are four numbers for each sample */
    if (size_is_constant(length) && length->value % 2 == 0 && length->value > 2 &&
        length->value <= LONGEST_BY_PAIRS) {
        Size bins = ir_size(b, length->value / 2 + 1);
        pairs = slice_or_zero(b, pairs, pairs->shape.rank - 2, ir_size(b, 0), bins);
        return inverse_by_pairs(b, pairs, length);
    }
    /* The real part of the sum over both halves is that over one half, with its bins doubled. */
    int axis = pairs->shape.rank - 2;
    Size bins = size_min(size_add_int(size_div_int(length, 2), 1), pairs->shape.dims[axis]);
    Size bin = size_index(0, bins);
    Size has_mirror =
        size_and(size_less(ir_size(b, 0), bin), size_less(size_mul_int(bin, 2), length));
    Shape shape = {2, {bins, ir_size(b, 1)}};
    Value *weight = ir_cast(b, ir_iota(b, shape, size_add_int(has_mirror, 1)), pairs->dtype);
    Value *half = ir_mul(b, ir_slice(b, pairs, axis, ir_size(b, 0), bins, 1), weight);
    Value *whole = slice_or_zero(b, half, axis, ir_size(b, 0), length);
    return complex_split(b, ir_fft(b, FFT_INVERSE, whole)).real;
}

Value *scale_by_length(Builder *b, Value *x, Size length, int64_t halves)
{
    if (halves == 0)
        return x;
    return ir_mul(b, x, power_of(b, size_as(b, length, x->dtype), -0.5 * (double)halves));
}

static Transform read_signal(Builder *b, Call *call)
{
    Transform t = {.signal = arg(call, "self"), .kind = call->row->variant};
    if (t.signal.kind != ARGUMENT_COMPLEX || t.kind & REAL_INPUT) {
        Value *x = arg_tensor(call, "self");
        t.signal = argument_tensor(ir_cast(b, x, floating_dtype(x->dtype)));
    }
    t.rank = argument_shape(t.signal).rank;
    if (t.rank == 0)
        fail(b->context, "a transform needs at least one dimension");
    return t;
}

static void read_axes(Builder *b, Call *call, Transform *t, const char *lengths_name)
{
    Shape lengths = arg_sizes(call, lengths_name);
    int64_t dims[MAX_RANK];
    t->count = arg_sizes(call, "dim").rank;
    if (t->count > 0) {
        arg_ints(call, "dim", t->count, 0, dims);
    } else {
        int all = lengths.rank ? lengths.rank : t->rank;
        t->count = t->kind & ALL_AXES ? all : t->kind & TWO_AXES ? 2 : 1;
        for (int i = 0; i < t->count; i++)
            dims[i] = i - t->count;
    }
    if (lengths.rank > t->count)
        fail(b->context, "it has %d lengths for %d dimensions", lengths.rank, t->count);
    for (int i = 0; i < t->count; i++) {
        t->axes[i] = wrap_axis(b, dims[i], t->rank);
        Size length = t->signal.value->shape.dims[t->axes[i]];
        if (t->kind & REAL_OUTPUT && i == t->count - 1)
            length = size_mul_int(size_add_int(length, -1), 2);
        int given = i - (t->count - lengths.rank);
        t->lengths[i] =
            given >= 0 && !size_is(lengths.dims[given], -1) ? lengths.dims[given] : length;
        ir_check(b, size_less(ir_size(b, 0), t->lengths[i]), CHECK_ASSERTION,
                 "a transform needs at least one point, but has %s", size_text(t->lengths[i]));
    }
}

static Value *transform_axis(Builder *b, const Transform *t, int i, FftKind kind, Value *x)
{
    x = slice_or_zero(b, x, t->axes[i], ir_size(b, 0), t->lengths[i]);
    x = ir_fft(b, kind, ir_move_axis(b, x, t->axes[i], t->rank - 1));
    return ir_move_axis(b, x, t->rank - 1, t->axes[i]);
}

/* A real transform runs only one way, and the other way is the same on conjugates. */
static Argument apply_transform(Builder *b, const Transform *t, int64_t scale_halves)
{
    int last = t->count - 1;
    FftKind kind = t->kind & INVERSE ? FFT_INVERSE : FFT_FORWARD;
    Value *x;
    if (t->kind & REAL_INPUT) {
        x = transform_axis(b, t, last, FFT_REAL_FORWARD, t->signal.value);
        x = kind == FFT_INVERSE ? conjugate_pairs(b, x) : x;
    } else {
        x = argument_pairs(b, t->signal);
    }
    Size points = ir_size(b, 1);
    for (int i = last; i >= 0; i--) {
        if (i < last || !(t->kind & (REAL_INPUT | REAL_OUTPUT)))
            x = transform_axis(b, t, i, kind, x);
        points = size_mul(points, t->lengths[i]);
    }
    if (!(t->kind & REAL_OUTPUT))
        return argument_complex(scale_by_length(b, x, points, scale_halves));
    x = ir_move_axis(b, kind == FFT_FORWARD ? conjugate_pairs(b, x) : x, t->axes[last],
                     t->rank - 1);
    x = ir_move_axis(b, inverse_real_transform(b, x, t->lengths[last]), t->rank - 1, t->axes[last]);
    return argument_tensor(scale_by_length(b, x, points, scale_halves));
}

static Argument decompose_transform(Builder *b, Call *call)
{
    static const char *const norms[] = {"backward", "ortho", "forward", NULL};
    Transform t = read_signal(b, call);
    read_axes(b, call, &t, t.kind & (TWO_AXES | ALL_AXES) ? "s" : "n");
    int norm = arg_choice(call, "norm", norms);
    return apply_transform(b, &t, t.kind & INVERSE ? 2 - norm : norm);
}

/* What the public transforms become in a graph that has been through run_decompositions. */
static Argument decompose_core_transform(Builder *b, Call *call)
{
    Transform t = read_signal(b, call);
    if (!arg_bool_or(call, "forward", true))
        t.kind |= INVERSE;
    if (!arg_bool_or(call, "onesided", true))
        t.kind &= ~REAL_INPUT;
    read_axes(b, call, &t, "last_dim_size");
    return apply_transform(b, &t, arg_int(call, "normalization"));
}

static Value *decompose_shift(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    uint32_t axes = arg_axes(call, "dim", x->shape.rank);
    Map map = map_identity(&x->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size length = x->shape.dims[axis];
        Size half = size_div_int(size_add_int(length, call->row->variant != INVERSE), 2);
        if (axes & axis_bit(axis))
            map.index[axis] = size_mod(size_add(map.index[axis], half), size_max_int(length, 1));
    }
    return ir_map(b, x, x->shape, &map);
}

static Value *decompose_frequencies(Builder *b, Call *call)
{
    Size length = arg_size(call, "n");
    ir_check(b, size_nonnegative(length), CHECK_ASSERTION, "`n` is negative");
    bool is_half = call->row->variant == REAL_INPUT;
    Size count = is_half ? size_add_int(size_div_int(length, 2), 1) : length;
    Size bin = size_index(0, count);
    if (!is_half)
        bin = size_sub(bin, size_mul(size_less_equal(length, size_mul_int(bin, 2)), length));
    DType dtype = arg_dtype_or(call, "dtype", DTYPE_F32);
    Value *bins = ir_cast(b, ir_iota(b, shape_of(1, &count), bin), dtype);
    return ir_div(b, bins, times_arg(call, size_as(b, length, dtype), "d"));
}

#define TRANSFORM(name, kind) {"aten.fft_" name, .general = decompose_transform, .variant = (kind)}
#define TRANSFORMS(name, kind)                                     \
    TRANSFORM(name, kind), TRANSFORM(name "2", (kind) | TWO_AXES), \
        TRANSFORM(name "n", (kind) | ALL_AXES)

static const Operator rows[] = {
    TRANSFORMS("fft", 0),
    TRANSFORMS("ifft", INVERSE),
    TRANSFORMS("rfft", REAL_INPUT),
    TRANSFORMS("irfft", REAL_OUTPUT | INVERSE),
    TRANSFORMS("hfft", REAL_OUTPUT),
    TRANSFORMS("ihfft", REAL_INPUT | INVERSE),
    {"aten._fft_c2c", .general = decompose_core_transform},
    {"aten._fft_r2c", .general = decompose_core_transform, .variant = REAL_INPUT},
    {"aten._fft_c2r", .general = decompose_core_transform, .variant = REAL_OUTPUT | INVERSE},
    {"aten.fft_fftshift", .tensor = decompose_shift, .operands = OPERANDS_MOVED},
    {"aten.fft_ifftshift", .tensor = decompose_shift, .variant = INVERSE,
     .operands = OPERANDS_MOVED},
    {"aten.fft_fftfreq", .tensor = decompose_frequencies},
    {"aten.fft_rfftfreq", .tensor = decompose_frequencies, .variant = REAL_INPUT},
};
OPERATOR_GROUP(fourier, rows);
