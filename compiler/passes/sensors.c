/* Gives an input the type and layout in which a microphone or a camera delivers it. The
 * conversion is a few primitives at the start of the function, which fusion then moves into the
 * kernels that read it. */
#include "passes/sensors.h"

#include "import/tensors.h"
#include "ir/integer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The input that a sensor stands for. `parameter` starts with its type and shape. */
typedef struct {
    const SensorOptions *options;
    bool has_channels_last; /* unless the options say */
    Port port;
    DType dtype;
    Value *parameter;
} Input;

/* Changes the parameter, and returns what replaces the old one. */
typedef Value *Adapter(Builder *b, const Input *input);

static Value *adapt_audio(Builder *b, const Input *input)
{
    Value *parameter = input->parameter;
    parameter->dtype = DTYPE_I16;
    if (!dtype_is_float(input->dtype))
        return ir_requantize(b, ir_cast(b, parameter, DTYPE_I32),
                             ir_number(b, DTYPE_F64, fmin(0x1p-15 / input->port.scale, 0x1p15)),
                             ROUND_TO_EVEN, integer_range(input->dtype, input->port.zero_point));
    Value *scaled = ir_binary_number(b, ELEMENT_MUL, ir_cast(b, parameter, DTYPE_F32), 1.0 / 32768);
    return ir_cast(b, scaled, input->dtype);
}

static double *parse_numbers(Context *context, const char *flag, const char *text, int64_t count)
{
    double *numbers = NEW_ARRAY(context, double, count);
    const char *at = text;
    for (int64_t i = 0; i < count; i++) {
        char *end;
        numbers[i] = strtod(at, &end);
        bool is_single = at == text && !*end;
        if (end == at || !isfinite(numbers[i]) ||
            (!is_single && *end != (i + 1 < count ? ',' : '\0')))
            fail(context, "%s needs one number, or %lld separated by commas, not '%s'", flag,
                 (long long)count, text);
        at = is_single ? text : end + 1;
    }
    return numbers;
}

/* Where each of the model's channels is in a pixel, which may have a byte to spare. */
static Size byte_of_channel(Context *context, const char *order, Size channel, int64_t channels)
{
    const char *rgb = order + strspn(order, "ax"), *after = rgb + strspn(rgb, "rgb");
    bool is_reversed = !strncmp(rgb, "bgr", 3);
    if (after - rgb != 3 || (!is_reversed && strncmp(rgb, "rgb", 3) != 0) ||
        after[strspn(after, "ax")] || strlen(order) > 4)
        fail(context,
             "--channel-order needs rgb or bgr, perhaps with an a or x before or after it, "
             "not '%s'",
             order);
    if (channels != 3)
        fail(context, "--channel-order needs an input with 3 channels, not %lld",
             (long long)channels);
    return size_add_int(is_reversed ? size_mul_int(channel, -1) : channel,
                        rgb - order + 2 * is_reversed);
}

static bool may_be_channels(Size size)
{
    enum { MOST_COLOURS = 4 };
    return size_is_constant(size) && size->value <= MOST_COLOURS;
}

static int channel_axis_of(Context *context, const Input *input)
{
    const Shape *shape = &input->parameter->shape;
    ImageLayout layout = input->options->layout;
    bool is_last = layout ? layout == LAYOUT_NHWC : input->has_channels_last;
    int axis = shape->rank - (is_last ? 1 : 3), other = shape->rank - (is_last ? 3 : 1);
    const char *taken =
        is_last ? "[..., height, width, channels]" : "[..., channels, height, width]";
    const char *advice = is_last ? "If its channels come first, add --input-layout nchw"
                                 : "If its channels come last, add --input-layout nhwc";
    if (shape->rank < 3 || !size_is_constant(shape->dims[axis]))
        fail(context, "--uint8-input needs an input of shape %s, not %s%s%s", taken,
             shape_text(context, shape), shape->rank < 3 ? "" : ". ",
             shape->rank < 3 ? "" : advice);
    if (!layout && !may_be_channels(shape->dims[axis]) && may_be_channels(shape->dims[other]))
        warn(context, "--uint8-input takes input '%s', %s, as %s. %s", input->port.name,
             shape_text(context, shape), taken, advice);
    return axis;
}

/* A model that takes integers itself gets them from a table for each channel. */
static Value *look_up_pixels(Builder *b, const Input *input, Value *bytes, Size channel,
                             const Array *scale, const Array *shift)
{
    enum { BYTE_VALUES = 256 };
    int64_t channels = array_count(scale);
    Array reals = array_new(b->context, DTYPE_F32, 2, (int64_t[]){channels, BYTE_VALUES});
    for (int64_t i = 0; i < array_count(&reals); i++)
        ((float *)reals.data)[i] =
            (float)(i % BYTE_VALUES) * ((float *)scale->data)[i / BYTE_VALUES] +
            ((float *)shift->data)[i / BYTE_VALUES];
    Size count = ir_size(b, BYTE_VALUES);
    Map map = {.rank = 2, .index = {channel, size_index(bytes->shape.rank, count)}};
    return ir_gather(b, ir_array(b, array_for_port(b->context, input->port, input->dtype, reals)),
                     bytes->shape, &map, 1, &bytes, &count);
}

static Value *adapt_image(Builder *b, const Input *input)
{
    Context *context = b->context;
    const SensorOptions *options = input->options;
    Value *parameter = input->parameter;
    const Shape own = parameter->shape;
    int axis = channel_axis_of(context, input), last = own.rank - 1;
    int64_t channels = own.dims[axis]->value;
    Map map = map_identity(&own);
    Size channel = map.index[axis];
    for (int k = axis; k < last; k++) {
        map.index[k] = map.index[k + 1];
        parameter->shape.dims[k] = own.dims[k + 1];
    }
    const char *order = options->channel_order;
    map.index[last] = order ? byte_of_channel(context, order, channel, channels) : channel;
    parameter->shape.dims[last] = ir_size(b, order ? (int64_t)strlen(order) : channels);
    parameter->dtype = DTYPE_U8;

    const double *mean =
        parse_numbers(context, "--mean", options->mean ? options->mean : "0", channels);
    const double *deviation =
        parse_numbers(context, "--std", options->deviation ? options->deviation : "1", channels);
    Array scale = array_new(context, DTYPE_F32, own.rank - axis, (int64_t[]){channels, 1, 1});
    Array shift = array_new(context, DTYPE_F32, scale.rank, scale.dims);
    for (int64_t i = 0; i < channels; i++) {
        if (deviation[i] == 0)
            fail(context, "--std cannot be zero");
        ((float *)scale.data)[i] = (float)(1 / (255 * deviation[i]));
        ((float *)shift.data)[i] = (float)(-mean[i] / deviation[i]);
    }
    Value *bytes = ir_map(b, parameter, own, &map);
    if (!dtype_is_float(input->dtype))
        return look_up_pixels(b, input, bytes, channel, &scale, &shift);
    Value *pixels = ir_mul(b, ir_cast(b, bytes, DTYPE_F32), ir_array(b, scale));
    return ir_cast(b, ir_add(b, pixels, ir_array(b, shift)), input->dtype);
}

static void adapt_input(Model *model, const SensorOptions *options, Function *function, int input,
                        Adapter *adapt)
{
    Program *program = model->program;
    Port *port = &function->inputs.items[input];
    Value *old = function->body->parameters.items[input];
    bool is_quantized = port->scale != 0 && dtype_bytes(old->dtype) <= 2 && old->dtype != DTYPE_U16;
    if (port->kind != PORT_TENSOR || !(dtype_is_float(old->dtype) || is_quantized) ||
        port->is_written)
        fail(program->context,
             "input '%s' is %s%s, but a sensor can stand only for a read-only float tensor, or a "
             "quantized one",
             port->name, port->is_written ? "a mutated " : "",
             port_type_text(program->context, *port, old));
    Value *parameter = region_add_parameter(program, function->body, old->dtype, old->shape);
    function->body->parameters.count--;
    function->body->parameters.items[input] = parameter;
    Builder b = builder_at_end(program, function->body);
    b.before = function->body->first;
    value_replace(
        old, adapt(&b, &(Input){options, model->has_channels_last, *port, old->dtype, parameter}));
    region_resolve(function->body);
    port->scale = parameter->dtype == DTYPE_I16 ? 1.0F / 32768 : 0;
    port->zero_point = 0;
}

static void adapt_named(Model *model, const SensorOptions *options, const char *flag,
                        const char *name, Adapter *adapt)
{
    const Program *program = model->program;
    require_input(program, flag, name);
    for (int f = 0; f < program->functions.count; f++) {
        int input = input_named(program->functions.items[f], name);
        if (input >= 0)
            adapt_input(model, options, program->functions.items[f], input, adapt);
    }
    model->examples.count = 0; /* their inputs are no longer the model's */
}

void adapt_sensor_inputs(Model *model, const SensorOptions *options)
{
    if (options->int16_input && options->uint8_input &&
        !strcmp(options->int16_input, options->uint8_input))
        fail(model->program->context, "input '%s' cannot take both sound and pixels",
             options->int16_input);
    if (options->int16_input)
        adapt_named(model, options, "--int16-input", options->int16_input, adapt_audio);
    if (options->uint8_input)
        adapt_named(model, options, "--uint8-input", options->uint8_input, adapt_image);
}
