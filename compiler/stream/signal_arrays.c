#include "stream/signal_arrays.h"

#include "import/tensors.h"

#include <string.h>

/* NO_AXIS if the input is not streamed. */
static int streamed_axis(const Function *function, const StreamOptions *options, int input)
{
    int rank = function->body->parameters.items[input]->shape.rank -
               (function->inputs.items[input].kind == PORT_COMPLEX);
    for (const StreamedInput *s = options->items; s < options->items + options->count; s++)
        if (input_named(function, s->name) == input && s->axis >= -rank && s->axis < rank)
            return (int)(s->axis < 0 ? s->axis + rank : s->axis);
    return NO_AXIS;
}

const Function *signal_signature(Program *program, const Function *function,
                                 const StreamOptions *options)
{
    Context *context = program->context;
    Function *signature = NEW(context, Function);
    *signature = (Function){.name = function->name, .body = NEW(context, Region)};
    for (int i = 0; i < function->inputs.count; i++) {
        Value *input = duplicate(context, function->body->parameters.items[i], 1, sizeof(Value));
        int axis = streamed_axis(function, options, i);
        if (axis != NO_AXIS) {
            Size steps = size_find_symbol(context, "any_length");
            input->shape.dims[axis] =
                steps ? steps : size_symbol(context, "any_length", (Range){0, INT64_MAX});
        }
        PUSH(context, signature->inputs, function->inputs.items[i]);
        PUSH(context, signature->body->parameters, input);
    }
    return signature;
}

/* Copies `count` steps. */
static void copy_steps(Array *to, int64_t to_begin, const Array *from, int64_t from_begin,
                       int64_t count, int axis)
{
    int64_t rows = 1, bytes = dtype_bytes(to->dtype);
    for (int k = 0; k < to->rank; k++)
        *(k < axis ? &rows : &bytes) *= k == axis ? 1 : to->dims[k];
    for (int64_t row = 0; row < rows && count > 0 && bytes; row++)
        memcpy((char *)to->data + (row * to->dims[axis] + to_begin) * bytes,
               (const char *)from->data + (row * from->dims[axis] + from_begin) * bytes,
               (size_t)(count * bytes));
}

static Array zeros_like(Context *context, Array array, int axis, int64_t length)
{
    array.dims[axis] = length;
    return array_new(context, array.dtype, array.rank, array.dims);
}

Array array_steps(Context *context, const Array *array, int axis, int64_t begin, int64_t length)
{
    Array steps = zeros_like(context, *array, axis, length);
    int64_t first = max_int(begin, 0), end = min_int(begin + length, array->dims[axis]);
    copy_steps(&steps, first - begin, array, first, end - first, axis);
    return steps;
}

Array arrays_joined(Context *context, int count, const Array *arrays, int axis)
{
    int64_t length = 0;
    for (int i = 0; i < count; i++)
        length += arrays[i].dims[axis];
    Array joined = zeros_like(context, arrays[0], axis, length);
    length = 0;
    for (int i = 0; i < count; length += arrays[i++].dims[axis])
        copy_steps(&joined, length, &arrays[i], 0, arrays[i].dims[axis], axis);
    return joined;
}

/* The windows are spread evenly, from the signal's start to its end. */
static void add_windows(Context *context, const Function *whole, const StreamOptions *options,
                        CalibrationSample signal, SampleList *samples)
{
    for (int64_t k = 0, count = 1; k < count; k++) {
        Array *inputs =
            duplicate(context, signal.inputs, (size_t)whole->inputs.count, sizeof(Array));
        for (int i = 0; i < whole->inputs.count; i++) {
            int axis = streamed_axis(whole, options, i);
            Size window =
                axis == NO_AXIS ? NULL : whole->body->parameters.items[i]->shape.dims[axis];
            if (!window || !size_is_constant(window) || !window->value)
                continue;
            int64_t spare = inputs[i].dims[axis] - window->value;
            count = max_int(count, divide_up(inputs[i].dims[axis], window->value));
            int64_t begin = spare > 0 ? spare * k / (count - 1) : spare;
            inputs[i] = array_steps(context, &inputs[i], axis, begin, window->value);
        }
        PUSH(context, *samples, (CalibrationSample){.name = signal.name, .inputs = inputs});
    }
}

SampleList samples_in_windows(Program *program, const Function *whole, const StreamOptions *options,
                              SampleList signals)
{
    SampleList samples = {0};
    for (int i = 0; i < signals.count; i++)
        add_windows(program->context, whole, options, signals.items[i], &samples);
    return samples;
}
