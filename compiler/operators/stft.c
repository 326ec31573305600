/* The short-time Fourier transform (pad, frame, window, transform), its inverse (transform, window,
 * overlap and add), and the window functions. */
#include "operators/fourier.h"

#include <string.h>

typedef struct {
    Size length, hop;
    Value *window; /* centred and padded to `length`; NULL if that would be all ones */
    bool is_normalized;
} Framing;

static Framing read_framing(Builder *b, Call *call, DType dtype)
{
    Framing f = {.length = arg_size(call, "n_fft")};
    f.hop = arg_size_or(call, "hop_length", size_div_int(f.length, 4));
    f.is_normalized = arg_bool_or(call, "normalized", false);
    Size width = arg_size_or(call, "win_length", f.length);
    Size zero = ir_size(b, 0);
    ir_check(b, size_less(zero, f.hop), CHECK_ASSERTION, "`hop_length` must be positive");
    ir_check(b, size_and(size_less(zero, width), size_less_equal(width, f.length)), CHECK_ASSERTION,
             "`win_length` must be from 1 to `n_fft`");
    if (arg_given(call, "window")) {
        f.window = ir_cast(b, arg_of_rank(call, "window", 1, 1), dtype);
        ir_require_equal(b, last_size(f.window), width, "the window's length and `win_length`");
    } else if (width != f.length) {
        f.window = ir_broadcast(b, ir_number(b, dtype, 1), shape_of(1, &width));
    }
    Size before = size_div_int(size_sub(f.length, width), 2);
    if (f.window)
        f.window = slice_or_zero(b, f.window, 0, size_sub(zero, before), f.length);
    return f;
}

static Value *apply_window(Builder *b, const Framing *f, Value *frames, bool is_complex)
{
    if (!f->window)
        return frames;
    return ir_mul(b, frames, is_complex ? ir_unsqueeze(b, f->window, 1) : f->window);
}

static Argument pad_both_ends(Builder *b, Call *call, Argument signal, Size amount,
                              const char *mode)
{
    Argument ends[] = {argument_int(amount), argument_int(amount)};
    signal.value = ir_unsqueeze(b, signal.value, 0);
    signal = CALL_OPERATOR(call, "aten.pad.default", argument_named("self", signal),
                           argument_named("pad", argument_list(b, 2, ends)),
                           argument_named("mode", argument_string(mode)));
    signal.value = ir_drop_axes(b, signal.value, axis_bit(0));
    return signal;
}

/* Replaces the axis of samples by the frames and the samples of each. */
static Value *cut_frames(Builder *b, const Framing *f, Value *x, int axis)
{
    Size spare = size_sub(x->shape.dims[axis], f->length);
    ir_check(b, size_nonnegative(spare), CHECK_SIZE_MISMATCH,
             "a signal of %s samples is shorter than `n_fft`, %s", size_text(x->shape.dims[axis]),
             size_text(f->length));
    Shape shape = shape_of(axis, x->shape.dims);
    shape_append(&shape, size_add_int(size_div(spare, f->hop), 1));
    shape_append(&shape, f->length);
    if (x->shape.rank > axis + 1)
        shape_append(&shape, last_size(x));
    Map map = map_identity(&shape);
    map.index[axis] = size_add(size_mul(map.index[axis], f->hop), map.index[axis + 1]);
    map.index[axis + 1] = map.index[axis + 2];
    map.rank--;
    return ir_map(b, x, shape, &map);
}

static Argument read_signal(Builder *b, Call *call)
{
    Argument signal = arg(call, "self");
    if (signal.kind != ARGUMENT_COMPLEX)
        signal = argument_tensor(arg_tensor(call, "self"));
    int rank = argument_shape(signal).rank;
    if (rank < 1 || rank > 3)
        fail(b->context, "the input has %d dimensions, but needs at most one for the batch", rank);
    return signal;
}

static Argument decompose_stft(Builder *b, Call *call)
{
    Argument signal = read_signal(b, call);
    bool is_complex = signal.kind == ARGUMENT_COMPLEX;
    int axis = argument_shape(signal).rank - 1;
    Framing f = read_framing(b, call, signal.value->dtype);
    const char *mode = arg_string_or(call, "pad_mode", "reflect");
    bool is_aligned = arg_bool_or(call, "align_to_window", false);
    if (arg_bool_or(call, "center", strstr(call->name, ".center") != NULL)) {
        signal = pad_both_ends(b, call, signal, size_div_int(f.length, 2), mode);
    } else if (is_aligned) {
        Size margin = size_sub(f.length, arg_size_or(call, "win_length", f.length));
        signal = pad_both_ends(b, call, signal, size_div_int(margin, 2), mode);
    }

    Value *frames = apply_window(b, &f, cut_frames(b, &f, signal.value, axis), is_complex);
    bool is_onesided = arg_bool_or(call, "onesided", !is_complex);
    if (is_onesided && is_complex)
        fail(b->context, "a complex signal has no one-sided spectrum");
    if (!is_onesided && !is_complex)
        frames = argument_pairs(b, argument_tensor(frames));
    Value *spectra = ir_fft(b, is_onesided ? FFT_REAL_FORWARD : FFT_FORWARD, frames);
    spectra = scale_by_length(b, spectra, f.length, f.is_normalized);

    /* Eager's result is a transposed view of the frames' spectra. */
    Shape shape = spectra->shape;
    shape.dims[axis] = spectra->shape.dims[axis + 1];
    shape.dims[axis + 1] = spectra->shape.dims[axis];
    Map map = map_identity(&shape);
    map.index[axis] = size_index(axis + 1, shape.dims[axis + 1]);
    map.index[axis + 1] = size_index(axis, shape.dims[axis]);
    spectra = ir_view(b, ir_fresh(b, spectra, FORMAT_CONTIGUOUS, 0, NULL), shape, &map);
    return arg_bool_or(call, "return_complex", is_complex) ? argument_complex(spectra)
                                                           : argument_tensor(spectra);
}

/* The inverse of cut_frames(). Each hop of the result sums the few frames that cover it. */
static Value *overlap_add(Builder *b, const Framing *f, Value *frames, int axis)
{
    Size count = frames->shape.dims[axis];
    Size depth = size_div_up(f->length, f->hop);
    Shape shape = frames->shape;
    shape.dims[axis] = size_add_int(size_add(count, depth), -1);
    shape.dims[axis + 1] = f->hop;
    Map map = map_identity(&shape);
    Size layer = size_index(shape.rank, depth);
    shape_append(&shape, depth);
    map.index[axis] = size_sub(map.index[axis], layer);
    map.index[axis + 1] = size_add(map.index[axis + 1], size_mul(layer, f->hop));
    map_require(&map, size_within(map.index[axis], count));
    map_require(&map, size_within(map.index[axis + 1], f->length));
    Value *layers = ir_map_or(b, frames, shape, &map, number_like(b, frames, 0));

    Shape flat = shape_of(axis, shape.dims);
    shape_append(&flat, size_mul(shape.dims[axis], f->hop));
    if (frames->shape.rank > axis + 2)
        shape_append(&flat, last_size(frames));
    return ir_reshape(b, sum_over(b, layers, axis_bit(shape.rank - 1)), flat);
}

static Value *window_envelope(Builder *b, const Framing *f, DType dtype, Size count)
{
    Value *power = f->window ? square(b, f->window) : ir_number(b, dtype, 1);
    return overlap_add(b, f, ir_broadcast(b, power, (Shape){2, {count, f->length}}), 0);
}

static Value *inverse_frames(Builder *b, Call *call, const Framing *f, Value *spectra,
                             bool is_complex)
{
    Size bins = spectra->shape.dims[spectra->shape.rank - 2];
    bool is_onesided = arg_bool_or(call, "onesided", size_is_equal(bins, f->length) != PROVED);
    if (is_onesided && is_complex)
        fail(b->context, "a one-sided spectrum has no complex signal");
    Size needed = is_onesided ? size_add_int(size_div_int(f->length, 2), 1) : f->length;
    ir_require_equal(b, bins, needed, "the frequencies given and those that `n_fft` implies");
    Value *frames = is_complex ? ir_fft(b, FFT_INVERSE, spectra)
                               : inverse_real_transform(b, spectra, f->length);
    frames = scale_by_length(b, frames, f->length, f->is_normalized ? 1 : 2);
    return apply_window(b, f, frames, is_complex);
}

static Argument decompose_istft(Builder *b, Call *call)
{
    Argument spectra = read_signal(b, call);
    int axis = argument_shape(spectra).rank - 2;
    if (spectra.kind != ARGUMENT_COMPLEX || axis < 0)
        fail(b->context,
             "the input must be complex, with frequencies and frames as its last sizes");
    Framing f = read_framing(b, call, spectra.value->dtype);
    bool is_complex = arg_bool_or(call, "return_complex", false);
    Value *frames =
        inverse_frames(b, call, &f, ir_move_axis(b, spectra.value, axis, axis + 1), is_complex);

    Size count = frames->shape.dims[axis];
    Size start = arg_bool_or(call, "center", true) ? size_div_int(f.length, 2) : ir_size(b, 0);
    Size covered = size_sub(size_add(f.length, size_mul(size_add_int(count, -1), f.hop)), start);
    Size length = arg_size_or(call, "length", size_sub(covered, start));
    ir_check(b, size_and(size_less(ir_size(b, 0), count), size_nonnegative(length)),
             CHECK_SIZE_MISMATCH, "the inverse STFT has no frames, or a negative length");
    covered = size_min(covered, length);

    Value *envelope =
        ir_slice(b, window_envelope(b, &f, frames->dtype, count), 0, start, covered, 1);
    ir_check_all(b, ir_not(b, below(b, envelope, 1e-11)), CHECK_ASSERTION,
                 "the windows of the inverse STFT leave a sample uncovered");
    Value *signal = ir_slice(b, overlap_add(b, &f, frames, axis), axis, start, covered, 1);
    signal = ir_div(b, signal, is_complex ? ir_unsqueeze(b, envelope, 1) : envelope);
    signal = slice_or_zero(b, signal, axis, ir_size(b, 0), length);
    return is_complex ? argument_complex(signal) : argument_tensor(signal);
}

enum { WINDOW_HANN, WINDOW_HAMMING, WINDOW_BLACKMAN, WINDOW_BARTLETT, WINDOW_KAISER };

/* `t` runs from 0 to 1 over the window. */
static Value *window_at(Builder *b, Call *call, Value *t)
{
    Value *cosine = ir_cos(b, times(b, t, 2 * M_PI));
    Value *centred = plus(b, times(b, t, 2), -1);
    switch (call->row->variant) {
    case WINDOW_HANN:
        return plus(b, times(b, cosine, -0.5), 0.5);
    case WINDOW_HAMMING:
        return plus(b, times(b, cosine, -arg_float_or(call, "beta", 0.46)),
                    arg_float_or(call, "alpha", 0.54));
    case WINDOW_BLACKMAN: /* 0.42 - 0.5 cos(a) + 0.08 cos(2a) */
        return polynomial(b, cosine, 3, (const double[]){0.16, -0.5, 0.34});
    case WINDOW_BARTLETT:
        return subtract_from(b, 1, ir_abs(b, centred));
    default: {
        Value *beta = arg_as_or(call, "beta", t->dtype, 12);
        Value *radius = ir_sqrt(b, ir_abs(b, subtract_from(b, 1, square(b, centred))));
        Value *peak = bessel_i0(b, beta);
        return ir_div(b, bessel_i0(b, ir_mul(b, radius, beta)), peak);
    }
    }
}

static Value *decompose_window(Builder *b, Call *call)
{
    Size length = arg_size(call, "window_length");
    ir_check(b, size_nonnegative(length), CHECK_ASSERTION, "`window_length` is negative");
    DType dtype = arg_dtype_or(call, "dtype", DTYPE_F32);
    Size period = size_add_int(length, arg_bool_or(call, "periodic", true) ? 0 : -1);
    Value *t = ir_cast(b, count_up(b, length), dtype);
    Value *window = window_at(b, call, ir_div(b, t, size_as(b, period, dtype)));
    return number_if(b, size_as(b, size_equal(length, ir_size(b, 1)), DTYPE_BOOL), 1, window);
}

static const Operator rows[] = {
    {"aten.stft", .general = decompose_stft, .aliases = true},
    {"aten.istft", .general = decompose_istft},
    {"aten.hann_window", .tensor = decompose_window, .variant = WINDOW_HANN},
    {"aten.hamming_window", .tensor = decompose_window, .variant = WINDOW_HAMMING},
    {"aten.blackman_window", .tensor = decompose_window, .variant = WINDOW_BLACKMAN},
    {"aten.bartlett_window", .tensor = decompose_window, .variant = WINDOW_BARTLETT},
    {"aten.kaiser_window", .tensor = decompose_window, .variant = WINDOW_KAISER},
};
OPERATOR_GROUP(stft, rows);
