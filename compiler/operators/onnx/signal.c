/* ONNX's Fourier transforms. A signal's last axis holds its real part, or both parts. */
#include "operators/fourier.h"
#include "operators/onnx/onnx.h"

static bool is_real(Builder *b, const Value *x)
{
    if (!size_is(last_size(x), 1) && !size_is(last_size(x), 2))
        fail(b->context, "the last axis of a signal must have 1 or 2 parts, but has %s",
             size_text(last_size(x)));
    return size_is(last_size(x), 1);
}

/* Along the axis before that of the parts. */
static Value *transform(Builder *b, Value *x, FftKind kind, bool is_onesided)
{
    int parts = x->shape.rank - 1;
    if (!is_real(b, x) && is_onesided)
        fail(b->context, "a complex signal has no one-sided spectrum");
    if (is_onesided)
        return ir_fft(b, FFT_REAL_FORWARD, ir_drop_axes(b, x, axis_bit(parts)));
    return ir_fft(b, kind, slice_or_zero(b, x, parts, ir_size(b, 0), ir_size(b, 2)));
}

static void require_positive(Builder *b, Size size, const char *name)
{
    ir_check(b, size_less(ir_size(b, 0), size), CHECK_ASSERTION, "`%s` must be positive", name);
}

static Value *dft(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, MAX_RANK), *given = onnx_input_or_null(call, 1);
    int rank = x->shape.rank, last = rank - 2;
    Size named = onnx_opset(call) < 20 ? arg_size_or(call, "axis", ir_size(b, 1))
                                       : onnx_scalar_or(call, 2, -2);
    int axis = wrap_axis(b, onnx_known(b, named, "axis"), rank);
    if (axis > last)
        fail(b->context, "the last axis holds the parts of each number, and cannot be transformed");
    bool is_inverse = arg_int_or(call, "inverse", 0), is_onesided = arg_int_or(call, "onesided", 0);
    x = ir_move_axis(b, x, axis, last);
    Size length = x->shape.dims[last];
    if (is_inverse && is_onesided)
        length = size_mul_int(size_add_int(length, -1), 2);
    length = given ? onnx_element(b, given) : length;
    require_positive(b, length, "dft_length");
    if (is_inverse && is_onesided && !is_real(b, x))
        x = ir_unsqueeze(b, inverse_real_transform(b, x, length), rank - 1);
    else if (is_inverse && is_onesided)
        fail(b->context, "a one-sided spectrum must be complex");
    else
        x = transform(b, slice_or_zero(b, x, last, ir_size(b, 0), length),
                      is_inverse ? FFT_INVERSE : FFT_FORWARD, is_onesided);
    return ir_move_axis(b, is_inverse ? scale_by_length(b, x, length, 2) : x, last, axis);
}

static Value *stft(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 2, 3), *window = onnx_input_or_null(call, 2);
    x = x->shape.rank == 2 ? ir_unsqueeze(b, x, 2) : x;
    const Size *dims = x->shape.dims;
    Size hop = onnx_element(b, onnx_input(call, 1));
    Size length =
        window ? shape_count(b->context, &window->shape) : onnx_element(b, onnx_input(call, 3));
    require_positive(b, hop, "frame_step");
    require_positive(b, length, "frame_length");
    ir_require_equal(b, length,
                     onnx_input_or_null(call, 3) && window ? onnx_scalar_or(call, 3, 0) : length,
                     "the window's length and `frame_length`");
    ir_check(b, size_less_equal(length, dims[1]), CHECK_SIZE_MISMATCH,
             "the signal is shorter than a frame");
    Size count = size_add_int(size_div(size_sub(dims[1], length), hop), 1);
    Shape shape = {4, {dims[0], count, length, dims[2]}};
    Size sample = size_add(size_mul(size_index(1, count), hop), size_index(2, length));
    Map map = {.rank = 3, .index = {size_index(0, dims[0]), sample, size_index(3, dims[2])}};
    Value *frames = ir_map(b, x, shape, &map);
    frames = window ? ir_mul(b, frames, along_axis(b, window, 2, 4)) : frames;
    return transform(b, frames, FFT_FORWARD, arg_int_or(call, "onesided", 1));
}

static const Operator rows[] = {
    ONNX("DFT", dft),
    ONNX("STFT", stft),
};
OPERATOR_GROUP(onnx_signal, rows);
