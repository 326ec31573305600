/* Gives a float input the type and layout in which a microphone or a camera delivers it. The
 * conversion is a few primitives at the start of the function, which fusion then moves into the
 * kernels that read it. */
#include "passes/sensors.h"

#include "import/tensors.h"
#include "ir/builder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Makes the new parameter, and returns what replaces the old one. */
typedef Value *Adapter(Builder *b, const SensorOptions *options, Value *parameter, DType dtype);

static Value *adapt_audio(Builder *b, const SensorOptions *options, Value *parameter, DType dtype)
{
    (void)options;
    parameter->dtype = DTYPE_I16;
    Value *scaled = ir_binary_number(b, ELEMENT_MUL, ir_cast(b, parameter, DTYPE_F32), 1.0 / 32768);
    return ir_cast(b, scaled, dtype);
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

static Value *adapt_image(Builder *b, const SensorOptions *options, Value *parameter, DType dtype)
{
    Context *context = b->context;
    const Shape planar = parameter->shape;
    int axis = planar.rank - 3;
    if (axis < 0 || !size_is_constant(planar.dims[axis]))
        fail(context,
             "--uint8-input needs an input of shape [..., channels, height, width], not %s",
             shape_text(context, &planar));
    int64_t channels = planar.dims[axis]->value;
    Map map = map_identity(&planar);
    Size channel = map.index[axis];
    for (int k = axis; k < axis + 2; k++) {
        map.index[k] = map.index[k + 1];
        parameter->shape.dims[k] = planar.dims[k + 1];
    }
    const char *order = options->channel_order;
    map.index[axis + 2] = order ? byte_of_channel(context, order, channel, channels) : channel;
    parameter->shape.dims[axis + 2] = ir_size(b, order ? (int64_t)strlen(order) : channels);
    parameter->dtype = DTYPE_U8;

    const double *mean =
        parse_numbers(context, "--mean", options->mean ? options->mean : "0", channels);
    const double *deviation =
        parse_numbers(context, "--std", options->deviation ? options->deviation : "1", channels);
    Array scale = array_new(context, DTYPE_F32, 3, (int64_t[]){channels, 1, 1});
    Array shift = array_new(context, DTYPE_F32, 3, scale.dims);
    for (int64_t i = 0; i < channels; i++) {
        if (deviation[i] == 0)
            fail(context, "--std cannot be zero");
        ((float *)scale.data)[i] = (float)(1 / (255 * deviation[i]));
        ((float *)shift.data)[i] = (float)(-mean[i] / deviation[i]);
    }
    Value *pixels = ir_cast(b, ir_map(b, parameter, planar, &map), DTYPE_F32);
    return ir_cast(b, ir_add(b, ir_mul(b, pixels, ir_array(b, scale)), ir_array(b, shift)), dtype);
}

static void adapt_input(Model *model, const SensorOptions *options, Function *function, int input,
                        Adapter *adapt)
{
    Program *program = model->program;
    Port port = function->inputs.items[input];
    Value *old = function->body->parameters.items[input];
    if (port.kind != PORT_TENSOR || !dtype_is_float(old->dtype) || port.is_written)
        fail(program->context,
             "input '%s' is %s%s, but a sensor can stand only for a read-only float tensor",
             port.name, port.is_written ? "a mutated " : "",
             port_type_text(program->context, port, old));
    Value *parameter = region_add_parameter(program, function->body, old->dtype, old->shape);
    function->body->parameters.count--;
    function->body->parameters.items[input] = parameter;
    Builder b = builder_at_end(program, function->body);
    b.before = function->body->first;
    value_replace(old, adapt(&b, options, parameter, old->dtype));
    region_resolve(function->body);
    if (parameter->dtype == DTYPE_I16)
        function->inputs.items[input].scale = 1.0F / 32768;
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
    if (options->int16_input)
        adapt_named(model, options, "--int16-input", options->int16_input, adapt_audio);
    if (options->uint8_input)
        adapt_named(model, options, "--uint8-input", options->uint8_input, adapt_image);
}
