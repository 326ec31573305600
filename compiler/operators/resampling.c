#include "operators/resampling.h"

#include "ir/endless.h"

bool exact_position(const Value *x, int axis, Size outputs, double count, int64_t offset,
                    ExactPosition *position)
{
    Size inputs = x->shape.dims[axis];
    if (!size_is_endless(inputs) || !(count >= 2 && count < INT32_MAX) ||
        count != (double)(int64_t)count || size_mul_int(inputs, (int64_t)count) != outputs)
        return false;
    *position = (ExactPosition){axis, size_add_int(size_mul_int(size_index(0, outputs), 2), offset),
                                2 * (int64_t)count, outputs};
    return true;
}

Value *exact_fraction(Builder *b, const ExactPosition *position, DType dtype)
{
    Value *part = ir_iota(b, shape_of(1, &position->outputs),
                          size_mod_int(position->numerator, position->denominator));
    return ir_binary_number(b, ELEMENT_DIV, ir_cast(b, part, dtype), (double)position->denominator);
}

Value *exact_samples(Builder *b, const ExactPosition *position, Value *x, int64_t tap)
{
    Shape shape = x->shape;
    shape.dims[position->axis] = position->outputs;
    Map map = map_identity(&shape);
    Size *index = &map.index[position->axis];
    Size whole = size_div_int(size_at(position->numerator, index), position->denominator);
    *index = size_min(size_max_int(size_add_int(whole, tap), 0),
                      size_add_int(x->shape.dims[position->axis], -1));
    return ir_map(b, x, shape, &map);
}
