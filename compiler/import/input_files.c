/* Conversions between what users keep in files and what a model takes. None loses information,
 * except that floats and a WAV file's samples are rounded to the input's type. */
#include "import/input_files.h"

#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/wav.h"
#include "import/tensors.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

static void input_check_shape(Context *context, const Function *function, int input,
                              const Array *array)
{
    Port port = function->inputs.items[input];
    const Value *parameter = function->body->parameters.items[input];
    bool fits = array->rank == parameter->shape.rank;
    for (int axis = 0; fits && axis < array->rank; axis++) {
        Size dim = parameter->shape.dims[axis];
        fits = !size_is_constant(dim) || dim->value == array->dims[axis];
    }
    if (fits)
        return;
    Array shown = *array;
    shown.rank -= port.kind == PORT_COMPLEX && shown.rank > 0;
    fail(context, "input '%s' must be %s, but has shape %s", port.name,
         port_type_text(context, port, parameter), array_shape_text(context, &shown));
}

/* Floats round to floats, and within integers the values decide. An integer type converts to a
 * float type that holds all its values, and nothing converts from float to integer. */
static bool may_convert(DType to, DType from)
{
    if (dtype_is_float(to) == dtype_is_float(from))
        return true;
    return dtype_is_float(to) && dtype_bytes(from) < dtype_bytes(to);
}

static bool survives(DType to, DType from, Scalar value)
{
    Scalar converted = scalar_cast(to, from, value);
    if (dtype_is_float(from))
        return !isfinite(value.real) || isfinite(converted.real);
    return scalar_to_double(to, converted) == scalar_to_double(from, value);
}

static Array convert(Context *context, const Array *array, DType dtype, const char *name)
{
    if (array->dtype == dtype)
        return *array;
    const char *problem =
        format_string(context, "input '%s' must be %s, but the file holds %s", name,
                      dtype_user_name(dtype), dtype_user_name(array->dtype));
    if (!may_convert(dtype, array->dtype))
        fail(context, "%s; convert it with astype()", problem);
    Array result = array_new(context, dtype, array->rank, array->dims);
    for (int64_t i = 0, count = array_count(array); i < count; i++) {
        Scalar value = scalar_load(array->dtype, array->data, i);
        if (!survives(dtype, array->dtype, value))
            fail(context, "%s, and converting would change %.17g; convert it with astype()",
                 problem, scalar_to_double(array->dtype, value));
        scalar_store(dtype, result.data, i, scalar_cast(dtype, array->dtype, value));
    }
    return result;
}

static bool may_hold(Size dim, int64_t length)
{
    return size_range(dim).low <= length && length <= size_range(dim).high;
}

/* Time is the last axis that is not fixed at 1, and channels are the axis before it. They change
 * places if the last is fixed at the clip's number of channels. */
static Array fit_sound(Context *context, const Array *sound, const char *name, const Value *input)
{
    const Shape *shape = &input->shape;
    int last = shape->rank - 1;
    while (last > 0 && size_is(shape->dims[last], 1))
        last--;
    if (last < 0 || !(dtype_is_float(input->dtype) || input->dtype == DTYPE_I16))
        fail(context, "input '%s' is %s%s, which cannot hold sound", name,
             dtype_user_name(input->dtype), shape_text(context, shape));
    int64_t channels = sound->dims[0], frames = sound->dims[1];
    bool is_interleaved = last > 0 && size_is(shape->dims[last], channels) && frames != channels;
    if (channels > 1 && !is_interleaved &&
        (last == 0 || !may_hold(shape->dims[last - 1], channels)))
        fail(context,
             "the clip has %lld channels, but input '%s' is %s; mix it down to mono, as with "
             "`sox clip.wav -c 1 mono.wav`",
             (long long)channels, name, shape_text(context, shape));
    int time = last - is_interleaved, channel = last - !is_interleaved;
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = axis == time ? frames : axis == channel ? channels : 1;
    Array result = array_new(context, input->dtype, shape->rank, dims);
    for (int64_t i = 0, count = array_count(sound); i < count; i++) {
        int64_t at = is_interleaved ? i % channels * frames + i / channels : i;
        double sample = ((const double *)sound->data)[at];
        if (input->dtype == DTYPE_I16)
            sample = fmax(INT16_MIN, fmin(INT16_MAX, rint(sample * -INT16_MIN)));
        scalar_store(input->dtype, result.data, i, scalar_from_double(input->dtype, sample));
    }
    return result;
}

static const char *foreign_file_advice(Bytes file)
{
    static const char pointer[] = "version https://git-lfs";
    if (file.length == 0)
        return "the file is empty";
    if (!strncmp((const char *)file.data, pointer, strlen(pointer)))
        return "this is a Git LFS pointer; fetch the data with `git lfs pull`";
    return "this is not a .npy, .npz or WAV file";
}

static Array fit_file(Context *context, const Function *function, int input, const char *path,
                      Bytes file)
{
    Port port = function->inputs.items[input];
    const Value *parameter = function->body->parameters.items[input];
    const char *subject = context->subject;
    context->subject = path;
    Array array;
    bool is_complex = false;
    bool is_quantized = port.scale != 0 && parameter->dtype == DTYPE_I8;
    if (is_wav(file)) {
        Array sound = wav_parse(context, file);
        array = fit_sound(context, &sound, port.name,
                          is_quantized ? &(Value){.dtype = DTYPE_F32, .shape = parameter->shape}
                                       : parameter);
    } else if (is_npy(file)) {
        array = npy_parse(context, file, &is_complex);
    } else {
        fail(context, "%s", foreign_file_advice(file));
    }
    if (is_complex != (port.kind == PORT_COMPLEX))
        fail(context, "input '%s' must be %s, but the file holds %s numbers", port.name,
             port_type_text(context, port, parameter), is_complex ? "complex" : "real");
    if (is_quantized && dtype_is_float(array.dtype))
        array = array_for_port(context, port, DTYPE_I8, array);
    array = convert(context, &array, parameter->dtype, port.name);
    input_check_shape(context, function, input, &array);
    context->subject = subject;
    return array;
}

static const NpzArray *array_named(const NpzArrays *arrays, const char *name)
{
    for (int i = 0; i < arrays->count; i++)
        if (!strcmp(arrays->items[i].name, name))
            return &arrays->items[i];
    return NULL;
}

/* By name, or else by position. A file for this input alone may call its only array anything but
 * the name of another input. */
static Array fit_archived(Context *context, const Function *function, int input, const char *path,
                          const NpzArrays *arrays, bool is_own_file)
{
    const char *name = function->inputs.items[input].name;
    const NpzArray *found = array_named(arrays, name);
    found = found ? found : array_named(arrays, format_string(context, "arr_%d", input));
    if (!found && is_own_file && arrays->count == 1 &&
        input_named(function, arrays->items[0].name) < 0)
        found = arrays->items;
    if (found)
        return fit_file(context, function, input, path, found->npy);
    Text names = text_new(context);
    for (int i = 0; i < arrays->count; i++)
        text_print(&names, " '%s'", arrays->items[i].name);
    fail(context, "%s: it has no array named '%s' or 'arr_%d'. It has:%s", path, name, input,
         names.data);
}

Array input_read(Context *context, const Function *function, int input, const char *path)
{
    Bytes file = file_read(context, path);
    if (!is_zip(file))
        return fit_file(context, function, input, path, file);
    NpzArrays arrays = npz_read(context, path);
    return fit_archived(context, function, input, path, &arrays, true);
}

Array *inputs_read(Context *context, const Function *function, const char *path)
{
    int count = function->inputs.count;
    Array *inputs = NEW_ARRAY(context, Array, count);
    if (count == 1) {
        inputs[0] = input_read(context, function, 0, path);
        return inputs;
    }
    if (!is_zip(file_read(context, path)))
        return NULL;
    NpzArrays arrays = npz_read(context, path);
    for (int i = 0; i < count; i++)
        inputs[i] = fit_archived(context, function, i, path, &arrays, false);
    return inputs;
}
