/* Unpacks a call for a decomposition, and holds its results to what the file declares. */
#include "operators/onnx/onnx.h"
#include "operators/tflite/tflite.h"

#include <float.h>
#include <inttypes.h>

static Argument item_of(Builder *b, Argument list, int position, ArgumentKind kind)
{
    if (list.kind != ARGUMENT_LIST || position >= list.count || list.items[position].kind != kind)
        fail(b->context, "its lists `quantization` and `outputs` are damaged");
    return list.items[position];
}

static int64_t integer_of(Builder *b, Argument list, int position)
{
    return onnx_known(b, item_of(b, list, position, ARGUMENT_INT).size, "a declared size");
}

static void read_quantization(Builder *b, Argument list, Tensor *x)
{
    if (list.kind == ARGUMENT_NONE)
        return;
    if (list.count == 2) {
        x->scale = (float)item_of(b, list, 0, ARGUMENT_FLOAT).real;
        x->zero = (int32_t)integer_of(b, list, 1);
        /* The converter gives a constant of zeros the scale 0. It is quantized nonetheless. */
        if (x->scale == 0 && x->value && value_array(x->value) && dtype_bytes(x->dtype) <= 2)
            x->scale = FLT_TRUE_MIN;
        return;
    }
    x->scales = value_array(item_of(b, list, 0, ARGUMENT_TENSOR).value);
    x->zeros = value_array(item_of(b, list, 1, ARGUMENT_TENSOR).value);
    x->axis = integer_of(b, list, 2);
    if (!x->scales || !x->zeros || x->scales->dtype != DTYPE_F32 || x->zeros->dtype != DTYPE_I32 ||
        x->scales->rank != 1 || !x->scales->dims[0] || array_count(x->zeros) != x->scales->dims[0])
        fail(b->context, "its scales for each channel are damaged");
    x->scale = *(const float *)x->scales->data;
    x->zero = *(const int32_t *)x->zeros->data;
}

static Layer unpack(Builder *b, Call *call, Argument outputs)
{
    ValueList values = arg_optional_tensors(call, "inputs");
    Argument quantization = arg_list(call, "quantization");
    Layer l = {b,
               call,
               call->row->variant,
               values.count,
               outputs.count,
               NEW_ARRAY(b->context, Tensor, values.count),
               NEW_ARRAY(b->context, Tensor, outputs.count + 1)};
    for (int i = 0; i < values.count; i++) {
        if (!values.items[i])
            continue;
        l.inputs[i] = (Tensor){.value = values.items[i], .dtype = values.items[i]->dtype};
        if (i < quantization.count && dtype_is_integer(l.inputs[i].dtype))
            read_quantization(b, quantization.items[i], &l.inputs[i]);
    }
    for (int i = 0; i < outputs.count; i++) {
        Argument declared = item_of(b, outputs, i, ARGUMENT_LIST);
        bool is_complex;
        if (!dtype_parse(item_of(b, declared, 0, ARGUMENT_STRING).string, &l.outputs[i].dtype,
                         &is_complex))
            fail(b->context, "the type of its output %d is not supported", i);
        if (declared.count > 2 && dtype_is_integer(l.outputs[i].dtype))
            read_quantization(b, declared.items[2], &l.outputs[i]);
    }
    return l;
}

/* TensorFlow Lite Micro goes by the file's shapes, which also settle sizes that are read from data.
 * An empty one may only mean that the converter did not know it. */
static Value *in_declared_shape(Builder *b, Value *y, Argument dims)
{
    Shape declared = {0};
    bool is_open = false;
    for (int axis = 0; axis < dims.count; axis++) {
        int64_t size = integer_of(b, dims, axis);
        is_open |= size < 0;
        shape_append(&declared,
                     size < 0 && axis < y->shape.rank ? y->shape.dims[axis] : ir_size(b, size));
    }
    if (declared.rank != y->shape.rank && (is_open || !declared.rank))
        return y;
    if (declared.rank == y->shape.rank && !shape_is_static(&y->shape)) {
        for (int axis = 0; axis < declared.rank; axis++)
            ir_check(b, size_equal(y->shape.dims[axis], declared.dims[axis]), CHECK_SIZE_MISMATCH,
                     "its result does not have the shape %s that the file declares",
                     shape_text(b->context, &declared));
        Map same = map_identity(&declared);
        return ir_map(b, y, declared, &same);
    }
    Size counts[] = {shape_count(b->context, &y->shape), shape_count(b->context, &declared)};
    if (size_is_equal(counts[0], counts[1]) == REFUTED)
        fail(b->context, "its result has the shape %s, but the file says %s",
             shape_text(b->context, &y->shape), shape_text(b->context, &declared));
    return shape_same(&y->shape, &declared) ? y : ir_reshape(b, y, declared);
}

Argument tflite_decompose(Builder *b, Call *call)
{
    Argument outputs = arg_list(call, "outputs");
    Layer l = unpack(b, call, outputs);
    if (!l.output_count && l.variant != ANY_OUTPUTS)
        layer_require_outputs(&l, 1);
    Value *first = ((const LayerKind *)call->row->data)->build(b, &l);
    if (first) {
        layer_require_outputs(&l, 1);
        l.outputs[0].value = first;
    }
    Value **results = NEW_ARRAY(b->context, Value *, l.output_count);
    for (int i = 0; i < l.output_count; i++) {
        Value *y = l.outputs[i].value;
        if (y->dtype != l.outputs[i].dtype)
            fail(b->context, "its result is %s, but the file says %s", dtype_user_name(y->dtype),
                 dtype_user_name(l.outputs[i].dtype));
        /* A later write to a variable must not change what was read from it. */
        if (value_is(y, OP_CONSTANT) && !value_array(y))
            y = ir_fresh(b, y, FORMAT_CONTIGUOUS, 0, NULL);
        results[i] = in_declared_shape(b, y, item_of(b, outputs.items[i], 1, ARGUMENT_LIST));
    }
    return tensor_results(b, l.output_count, results);
}

void layer_require_outputs(const Layer *l, int count)
{
    if (l->output_count != count)
        fail(l->builder->context, "it gives %d outputs, but the file lists %d", count,
             l->output_count);
}

Tensor layer_optional(const Layer *l, int position)
{
    return position < l->input_count ? l->inputs[position] : (Tensor){0};
}

Tensor layer_input(const Layer *l, int position)
{
    Tensor x = layer_optional(l, position);
    if (!x.value)
        fail(l->builder->context, "its input %d is missing", position);
    return x;
}

Tensor layer_input_of_rank(const Layer *l, int position, int lowest, int highest)
{
    Tensor x = layer_input(l, position);
    if (rank_of(x) < lowest || rank_of(x) > highest)
        fail(l->builder->context, "its input %d has the shape %s, but needs at %s %d axes",
             position, shape_text(l->builder->context, &x.value->shape),
             rank_of(x) < lowest ? "least" : "most", rank_of(x) < lowest ? lowest : highest);
    return x;
}

Value *layer_input_of_type(const Layer *l, int position, DType dtype)
{
    Tensor x = layer_input(l, position);
    if (x.dtype != dtype)
        fail(l->builder->context, "its input %d must be %s, but is %s", position,
             dtype_user_name(dtype), dtype_user_name(x.dtype));
    return x.value;
}

Tensor layer_state(const Layer *l, int position)
{
    Tensor x = layer_input(l, position);
    if (!value_is(x.value, OP_CONSTANT) || value_array(x.value))
        fail(l->builder->context, "its input %d must be a variable", position);
    return x;
}

SizeList layer_sizes(const Layer *l, int position)
{
    return onnx_elements(l->builder, layer_input(l, position).value);
}

SizeList layer_sizes_of_count(const Layer *l, int position, int count)
{
    SizeList sizes = layer_sizes(l, position);
    if (sizes.count != count)
        fail(l->builder->context, "its input %d must have %d elements, but has %d", position, count,
             sizes.count);
    return sizes;
}

Size layer_size(const Layer *l, int position)
{
    return onnx_element(l->builder, layer_input(l, position).value);
}

int64_t layer_known(const Layer *l, Size size, const char *what)
{
    if (!size_is_constant(size))
        fail(l->builder->context, "%s must be known at compile time, but is %s", what,
             size_text(size));
    return size->value;
}

int layer_axis(const Layer *l, int position, int rank)
{
    return wrap_axis(l->builder, layer_known(l, layer_size(l, position), "its axis"), rank);
}

Shape layer_shape(const Layer *l, int position)
{
    SizeList sizes = layer_sizes(l, position);
    Shape shape = {0};
    for (int i = 0; i < sizes.count; i++)
        shape_append(&shape, checked_extent(l->builder, sizes.items[i]));
    return shape;
}

Shape layer_declared_shape(const Layer *l)
{
    Builder *b = l->builder;
    Argument dims = item_of(b, arg_list(l->call, "outputs").items[0], 1, ARGUMENT_LIST);
    Shape shape = {0};
    for (int axis = 0; axis < dims.count; axis++)
        shape_append(&shape, ir_size(b, integer_of(b, dims, axis)));
    return shape;
}

int64_t layer_positive(const Layer *l, const char *option, int64_t absent)
{
    int64_t number = arg_int_or(l->call, option, absent);
    if (number < 1 || number > INT32_MAX)
        fail(l->builder->context, "`%s` must be at least 1, but is %" PRId64, option, number);
    return number;
}

void layer_refuse_type(const Layer *l, Tensor x)
{
    fail(l->builder->context, "%s%s%s is not supported here", is_quantized(x) ? "quantized " : "",
         dtype_user_name(x.dtype),
         x.scales                                        ? " with a scale for each channel"
         : dtype_is_integer(x.dtype) && !is_quantized(x) ? " without a scale"
                                                         : "");
}

void layer_warn_of_first_term(const Layer *l, Tensor x)
{
    if (x.zero)
        warn(l->builder->context,
             "TensorFlow Lite Micro takes the zero point, %d, off this sum once too often. Ingot "
             "gives its results, which are not those of the float model",
             x.zero);
}

bool layer_is_quantized(const Layer *l, Tensor x, Tensor y)
{
    if (!is_quantized(x) && !is_quantized(y))
        return false;
    if (!is_quantized(x) || !is_quantized(y))
        fail(l->builder->context, "only one of its tensors of %s and %s is quantized",
             dtype_user_name(x.dtype), dtype_user_name(y.dtype));
    if (dtype_bytes(x.dtype) > 2 || x.scales)
        layer_refuse_type(l, x);
    if (dtype_bytes(y.dtype) > 2 || y.scales)
        layer_refuse_type(l, y);
    return true;
}

Value *layer_floats(const Layer *l, Tensor x)
{
    if (x.dtype != DTYPE_F32 && x.dtype != DTYPE_F64)
        layer_refuse_type(l, x);
    return x.value;
}

static void activation_bounds(const Layer *l, float *low, float *high)
{
    int64_t activation = arg_int_or(l->call, "activation", ACTIVATION_NONE);
    if (activation < ACTIVATION_NONE || activation > ACTIVATION_RELU_6)
        fail(l->builder->context, "the fused activation %" PRId64 " is not supported", activation);
    *low = (const float[]){-INFINITY, 0, -1, 0}[activation];
    *high = (const float[]){INFINITY, INFINITY, 1, 6}[activation];
}

Value *layer_activate(const Layer *l, Value *x)
{
    float low, high;
    activation_bounds(l, &low, &high);
    x = isfinite(low) ? at_least(l->builder, x, low) : x;
    return isfinite(high) ? at_most(l->builder, x, high) : x;
}

IntegerRange layer_range(const Layer *l)
{
    float low, high;
    activation_bounds(l, &low, &high);
    Tensor y = l->outputs[0];
    return (IntegerRange){y.dtype, y.zero, quantized_number(y, low), quantized_number(y, high)};
}

Window layer_window(const Layer *l, int axis, Size length, Size taps)
{
    enum { PADDING_SAME, PADDING_VALID };
    Builder *b = l->builder;
    Window w = {.stride = layer_positive(l, axis ? "stride_w" : "stride_h", 0),
                .dilation = layer_positive(l, axis ? "dilation_w" : "dilation_h", 1)};
    int64_t padding = arg_int_or(l->call, "padding", PADDING_SAME);
    if (padding != PADDING_SAME && padding != PADDING_VALID)
        fail(b->context, "the padding %" PRId64 " is neither SAME nor VALID", padding);
    Size reach = size_mul_int(size_add_int(taps, -1), w.dilation);
    Size starts = padding == PADDING_SAME ? length : size_sub(length, reach);
    ir_check(b, size_and(size_less(ir_size(b, 0), starts), size_nonnegative(reach)),
             CHECK_SIZE_MISMATCH, "an input of length %s does not fit a window of %s taps",
             size_text(length), size_text(taps));
    w.count = size_div_up_int(starts, w.stride);
    Size last = size_add(size_mul_int(size_add_int(w.count, -1), w.stride), reach);
    Size total = size_max_int(size_sub(size_add_int(last, 1), length), 0);
    w.before = padding == PADDING_SAME ? size_div_int(total, 2) : ir_size(b, 0);
    return w;
}
