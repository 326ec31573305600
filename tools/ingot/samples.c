/* Finds inputs for a model when the user gives none. */
#include "session.h"
#include "support/table.h"

#include <stdlib.h>
#include <string.h>

enum { USUAL_SIZE = 16 };

static void check_size_names(const Request *request, const Function *function)
{
    for (int i = 0; i < request->sizes.count; i++) {
        bool is_known = false;
        for (int k = 0; k < function->symbols.count; k++)
            is_known |=
                !strcmp(function->symbols.items[k]->symbol->name, request->sizes.items[i].name);
        if (!is_known)
            fail(request->context, "--size: no input has a size '%s'. `ingot inspect` lists them",
                 request->sizes.items[i].name);
    }
}

static int64_t chosen_size(Size size, void *data)
{
    const Request *request = data;
    const Symbol *symbol = size->symbol;
    for (int i = 0; i < request->sizes.count; i++) {
        if (strcmp(request->sizes.items[i].name, symbol->name) != 0)
            continue;
        long long value = strtoll(request->sizes.items[i].value, NULL, 10);
        if (value < symbol->range.low || value > symbol->range.high)
            fail(request->context, "--size: %s is %lld, outside its bounds [%lld, %lld]",
                 symbol->name, value, (long long)symbol->range.low, (long long)symbol->range.high);
        return value;
    }
    int64_t wanted = symbol->has_example ? symbol->example : USUAL_SIZE;
    return max_int(symbol->range.low, min_int(symbol->range.high, wanted));
}

/* Floats are in (-1, 1), and narrow integers anywhere in their range. Wide ones may be indices,
 * masks, lengths or divisors, for all of which 1 will do. */
static void fill(Array *array, uint64_t seed)
{
    DType dtype = array->dtype;
    for (int64_t i = 0, count = array_count(array); i < count; i++) {
        uint64_t bits = hash_bytes(seed, &i, sizeof i) * 0x9e3779b97f4a7c15U >> 40;
        bool is_narrow = dtype_is_integer(dtype) && dtype_bytes(dtype) <= 2;
        Scalar value = dtype_is_float(dtype)
                           ? scalar_from_double(dtype, ((double)bits + 0.5) / 0x1p23 - 1)
                           : scalar_from_int(dtype, is_narrow ? (int64_t)bits : 1);
        scalar_store(dtype, array->data, i, value);
    }
}

Array *copy_arrays(Context *context, int count, const Array *arrays)
{
    Array *copies = duplicate(context, arrays, (size_t)count, sizeof *arrays);
    for (int i = 0; i < count; i++)
        copies[i].data = duplicate(context, arrays[i].data, array_bytes(&arrays[i]), 1);
    return copies;
}

const Example *first_example(const Request *request, const Compilation *c, int entry)
{
    for (int i = 0; i < c->model.examples.count && !request->inputs.count && !request->sizes.count;
         i++)
        if (c->model.examples.items[i].function == entry)
            return &c->model.examples.items[i];
    return NULL;
}

Array *sample_inputs(const Request *request, const Compilation *c, int entry)
{
    Context *context = request->context;
    const Function *function = c->model.program->functions.items[entry];
    if (request->inputs.count)
        return read_inputs(request, function);
    const Example *example = first_example(request, c, entry);
    if (example)
        return copy_arrays(context, example->inputs.count, example->inputs.items);

    check_size_names(request, function);
    Array *inputs = NEW_ARRAY(context, Array, function->inputs.count);
    for (int i = 0; i < function->inputs.count; i++) {
        const Value *parameter = function->body->parameters.items[i];
        int64_t dims[MAX_RANK];
        for (int axis = 0; axis < parameter->shape.rank; axis++)
            dims[axis] = size_evaluate(parameter->shape.dims[axis], chosen_size, (void *)request);
        inputs[i] = array_new(context, parameter->dtype, parameter->shape.rank, dims);
        fill(&inputs[i], (uint64_t)i);
    }
    return inputs;
}
