/* Conversions between what users keep in files and what a model takes. None loses information,
 * except that a WAV file's samples are rounded to the input's type. */
#include "import/tensors.h"

#include "formats/npy.h"
#include "formats/wav.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

Size solve_for(Size size, Size symbol, Size value)
{
    Size factor = size_coefficient(size, symbol);
    if (!factor || !size_is_constant(factor) || factor->value == 0)
        return NULL;
    return size_div(size_sub(value, size_sub(size, size_mul(factor, symbol))), factor);
}

int input_named(const Function *function, const char *name)
{
    for (int i = 0; i < function->inputs.count; i++)
        if (!strcmp(function->inputs.items[i].name, name))
            return i;
    return -1;
}

void require_input(const Program *program, const char *flag, const char *name)
{
    Text names = text_new(program->context);
    for (int f = 0; f < program->functions.count; f++) {
        const Function *function = program->functions.items[f];
        if (input_named(function, name) >= 0)
            return;
        for (int i = 0; i < function->inputs.count; i++)
            text_print(&names, " '%s'", function->inputs.items[i].name);
    }
    fail(program->context, "%s: the model has no input '%s'. Its inputs are:%s", flag, name,
         names.data);
}

const Value *function_tensor(const Function *function, int index, Port *port)
{
    int output = index - function->inputs.count;
    if (port)
        *port = output < 0 ? function->inputs.items[index] : function->outputs.items[output];
    return output < 0 ? function->body->parameters.items[index]
                      : function->body->yields.items[output];
}

static bool find_source(const Function *function, const bool *is_known, SizeSource *source)
{
    for (source->input = 0; source->input < function->inputs.count; source->input++) {
        const Shape *shape = &function->body->parameters.items[source->input]->shape;
        for (source->axis = 0; source->axis < shape->rank; source->axis++) {
            Size dim = shape->dims[source->axis];
            bool is_solvable = solve_for(dim, source->symbol, dim);
            for (int i = 0; is_solvable && i < function->symbols.count; i++)
                is_solvable = i == source->number || is_known[i] ||
                              !size_contains(dim, function->symbols.items[i]);
            if (is_solvable)
                return true;
        }
    }
    return false;
}

const SizeSource *size_sources(Context *context, const Function *function)
{
    int count = function->symbols.count;
    SizeSource *sources = NEW_ARRAY(context, SizeSource, count);
    bool *is_known = NEW_ARRAY(context, bool, count);
    for (SizeSource *source = sources; source < sources + count; source++) {
        Size unsolved = NULL;
        for (source->number = 0; source->number < count; source->number++) {
            if (is_known[source->number])
                continue;
            unsolved = source->symbol = function->symbols.items[source->number];
            if (find_source(function, is_known, source))
                break;
        }
        if (source->number == count)
            fail(context, "size %s cannot be worked out from the shapes of the inputs",
                 size_text(unsolved));
        is_known[source->number] = true;
    }
    return sources;
}

int64_t largest_count(const Shape *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(count, size_capped_range(shape->dims[axis]).high, &count))
            count = INT64_MAX;
    return count;
}

const char *port_type_text(Context *context, Port port, const Value *value)
{
    Shape shape = value->shape;
    if (port.kind != PORT_COMPLEX)
        return format_string(context, "%s%s", dtype_user_name(value->dtype),
                             shape_text(context, &shape));
    shape.rank--;
    return format_string(context, "complex%d%s", 16 * dtype_bytes(value->dtype),
                         shape_text(context, &shape));
}

const char *array_shape_text(Context *context, const Array *array)
{
    Text text = text_new(context);
    for (int axis = 0; axis < array->rank; axis++)
        text_print(&text, "%s%lld", axis ? ", " : "", (long long)array->dims[axis]);
    return format_string(context, "[%s]", text.data);
}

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

/* Within floats, or within integers, the values decide. An integer type converts to a float type
 * that holds all its values, and nothing converts from float to integer. */
static bool may_convert(DType to, DType from)
{
    if (dtype_is_float(to) == dtype_is_float(from))
        return true;
    return dtype_is_float(to) && dtype_bytes(from) < dtype_bytes(to);
}

static bool survives(DType to, DType from, Scalar value)
{
    Scalar converted = scalar_cast(to, from, value);
    if (dtype_is_float(from) && isnan(value.real))
        return true;
    return scalar_to_double(to, converted) == scalar_to_double(from, value);
}

static Array convert_exactly(Context *context, const Array *array, DType dtype, const char *name)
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

/* Time is the last axis that is not fixed at 1, and channels are the axis before it. */
static Array fit_sound(Context *context, const Array *sound, const char *name, const Value *input)
{
    const Shape *shape = &input->shape;
    int time = shape->rank - 1;
    while (time > 0 && size_is(shape->dims[time], 1))
        time--;
    if (time < 0 || !(dtype_is_float(input->dtype) || input->dtype == DTYPE_I16))
        fail(context, "input '%s' is %s%s, which cannot hold sound", name,
             dtype_user_name(input->dtype), shape_text(context, shape));
    int64_t channels = sound->dims[0];
    if (channels > 1 && (time == 0 || !size_is(shape->dims[time - 1], channels)))
        fail(context,
             "the clip has %lld channels, but input '%s' is %s; mix it down to mono, as with "
             "`sox clip.wav -c 1 mono.wav`",
             (long long)channels, name, shape_text(context, shape));
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = axis == time ? sound->dims[1] : axis == time - 1 ? channels : 1;
    Array result = array_new(context, input->dtype, shape->rank, dims);
    for (int64_t i = 0, count = array_count(sound); i < count; i++) {
        double sample = ((const double *)sound->data)[i];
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
    if (!strncmp((const char *)file.data, "PK", 2))
        return "this is a zip file, as from numpy.savez or torch.save; use numpy.save";
    return "this is neither a .npy nor a WAV file";
}

Array input_read(Context *context, const Function *function, int input, const char *path)
{
    return input_parse(context, function, input, path, file_read(context, path));
}

Array input_parse(Context *context, const Function *function, int input, const char *path,
                  Bytes file)
{
    Port port = function->inputs.items[input];
    const Value *parameter = function->body->parameters.items[input];
    const char *subject = context->subject;
    context->subject = path;
    Array array;
    bool is_complex = false;
    if (is_wav(file)) {
        Array sound = wav_parse(context, file);
        array = fit_sound(context, &sound, port.name, parameter);
    } else if (is_npy(file)) {
        array = npy_parse(context, file, &is_complex);
    } else {
        fail(context, "%s", foreign_file_advice(file));
    }
    if (is_complex != (port.kind == PORT_COMPLEX))
        fail(context, "input '%s' must be %s, but the file holds %s numbers", port.name,
             port_type_text(context, port, parameter), is_complex ? "complex" : "real");
    array = convert_exactly(context, &array, parameter->dtype, port.name);
    input_check_shape(context, function, input, &array);
    context->subject = subject;
    return array;
}
