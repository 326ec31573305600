#include "restructure/convolution.h"

#include "ir/value_facts.h"

/* Which axis of [n, in, spatial...] this index of the input walks, or -1. `at` holds the slots. */
static int role_of(Size index, const Size *at, Convolution *c)
{
    const Size *summed = at + c->result.rank;
    if (index == summed[0])
        return 1;
    if (index == at[0])
        return 0;
    for (int k = 0; k < c->rank; k++) {
        if (size_is_constant(at[2 + k]) || size_is_constant(summed[1 + k]))
            return -1;
        Size stride = size_coefficient(index, at[2 + k]);
        if (!stride || !size_is_constant(stride) || stride->value < 1)
            continue;
        Size dilation = size_coefficient(index, summed[1 + k]);
        if (!dilation || !size_is_constant(dilation) || dilation->value < 1 ||
            (dilation->value > 1 && stride->value > 1))
            return -1;
        c->stride[k] = stride->value;
        c->dilation[k] = dilation->value;
        c->start[k] = size_sub(
            index, size_add(size_mul(stride, at[2 + k]), size_mul(dilation, summed[1 + k])));
        return c->start[k]->has_index ? -1 : 2 + k;
    }
    return -1;
}

static bool match_input(Context *context, const Map *read, const Size *at, Convolution *c)
{
    const Shape *shape = &c->x->shape;
    c->input = (Shape){.rank = c->result.rank};
    c->view = (Map){.rank = read->rank};
    for (int axis = 0; axis < read->rank; axis++) {
        c->view.index[axis] = read->index[axis];
        if (size_is(read->index[axis], 0) && size_is(shape->dims[axis], 1))
            continue;
        int role = role_of(read->index[axis], at, c);
        if (role < 0 || c->input.dims[role] || size_is_constant(read->index[axis]))
            return false;
        c->input.dims[role] = shape->dims[axis];
        c->view.index[axis] = size_index(role, shape->dims[axis]);
    }
    if (!c->input.dims[0] && size_is(c->result.dims[0], 1))
        c->input.dims[0] = c->result.dims[0];
    for (int role = 0; role < c->input.rank; role++)
        if (!c->input.dims[role])
            return false;
    return read->condition ? read->condition == map_in_bounds(context, read, shape)
                           : size_is(map_in_bounds(context, read, shape), 1);
}

static bool has_usual_types(const Convolution *c, DType result)
{
    if (result == DTYPE_I32)
        return c->weights->dtype == DTYPE_I8 &&
               (c->x->dtype == DTYPE_I8 || c->x->dtype == DTYPE_U8);
    return result == DTYPE_F32 && c->weights->dtype == c->x->dtype &&
           (c->x->dtype == DTYPE_F32 || c->x->dtype == DTYPE_F16);
}

bool convolution_match(Context *context, const Node *node, Convolution *c)
{
    const Attributes *attributes = &node->attributes;
    const Value *result = node->results[0];
    *c = (Convolution){.rank = result->shape.rank - 2,
                       .x = node->operands[0],
                       .weights = value_array(node->operands[1]),
                       .result = result->shape,
                       .phases = {1, 1}};
    if (c->rank < 1 || c->rank > MAX_SPATIAL || attributes->size_count != 1 + c->rank ||
        !c->weights || !has_usual_types(c, result->dtype))
        return false;

    Shape space = c->result, filter_shape = shape_of(1, &c->result.dims[1]);
    for (int i = 0; i < attributes->size_count; i++) {
        shape_append(&space, attributes->sizes[i]);
        shape_append(&filter_shape, attributes->sizes[i]);
    }
    Map point = map_identity(&space), filter = {.rank = filter_shape.rank};
    for (int i = 0; i < filter.rank; i++)
        filter.index[i] = point.index[i ? c->result.rank + i - 1 : 1];
    return map_same(attributes->maps[1], &filter) &&
           shape_same(&node->operands[1]->shape, &filter_shape) &&
           match_input(context, attributes->maps[0], point.index, c);
}

Convolution convolution_of_phases(Context *context, const Convolution *c)
{
    const Array *plain = c->weights;
    Convolution phased = *c;
    int64_t dims[2 + MAX_SPATIAL] = {plain->dims[0], plain->dims[1]};
    for (int k = 0; k < c->rank; k++) {
        phased.phases[k] = c->stride[k];
        phased.stride[k] = 1;
        dims[1] *= c->stride[k];
        dims[2 + k] = divide_up(plain->dims[2 + k], c->stride[k]);
    }
    Array *weights = NEW(context, Array);
    *weights = array_new(context, DTYPE_F32, plain->rank, dims);
    for (int64_t i = 0; i < array_count(plain); i++) {
        int64_t rest = i, at = 0, step = 1, phase = 0, phases = 1;
        for (int k = c->rank - 1; k >= 0; rest /= plain->dims[2 + k--]) {
            int64_t tap = rest % plain->dims[2 + k];
            at += tap / c->stride[k] * step;
            phase += tap % c->stride[k] * phases;
            step *= dims[2 + k];
            phases *= c->stride[k];
        }
        ((float *)weights->data)[(rest * phases + phase) * step + at] =
            ((const float *)plain->data)[i];
    }
    phased.weights = weights;
    return phased;
}
