/* Questions about the tensors that a function takes and gives. */
#include "import/tensors.h"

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

Array array_for_port(Context *context, Port port, DType dtype, Array array)
{
    if (array.dtype == dtype)
        return array;
    Array converted = array_new(context, dtype, array.rank, array.dims);
    for (int64_t i = 0, count = array_count(&array); i < count; i++) {
        double x = scalar_to_double(array.dtype, scalar_load(array.dtype, array.data, i));
        x = dtype_is_float(dtype) ? (x - port.zero_point) * port.scale
                                  : rint(x / port.scale) + port.zero_point;
        if (!dtype_is_float(dtype))
            x = fmin(fmax(x, (double)scalar_lowest(dtype).integer),
                     (double)scalar_highest(dtype).integer);
        scalar_store(dtype, converted.data, i, scalar_from_double(dtype, x));
    }
    return converted;
}
