#include "quantize/blocks.h"

#include "quantize/quantizer.h"

int longest_even_sum(const Node *contraction)
{
    const Attributes *a = &contraction->attributes;
    int chosen = -1;
    for (int i = 0; i < a->size_count; i++)
        if (size_is_constant(a->sizes[i]) && a->sizes[i]->value % 2 == 0 &&
            (chosen < 0 || a->sizes[i]->value > a->sizes[chosen]->value))
            chosen = i;
    return chosen;
}

bool split_into_pairs(Builder *b, const Node *contraction, int axis, int64_t block, Node *copy)
{
    const Attributes *a = &contraction->attributes;
    const Shape *result = &contraction->results[0]->shape;
    if (a->size_count + 2 > MAX_RANK || block <= 2)
        return false;
    Size *extents = NEW_ARRAY(b->context, Size, a->size_count + 2);
    Size point[2 * MAX_RANK];
    int count = 0;
    for (int i = 0; i < result->rank; i++)
        point[i] = size_index(i, result->dims[i]);
    for (int i = 0; i < a->size_count; i++) {
        if (i != axis) {
            point[result->rank + i] = size_index(result->rank + count, a->sizes[i]);
            extents[count++] = a->sizes[i];
        }
    }
    Size position = ir_size(b, 0);
    const int64_t parts[] = {divide_up(a->sizes[axis]->value, block), block / 2, 2};
    for (size_t i = 0; i < COUNT_OF(parts); i++, count++) {
        extents[count] = ir_size(b, parts[i]);
        position = size_add(size_mul_int(position, parts[i]),
                            size_index(result->rank + count, extents[count]));
    }
    point[result->rank + axis] = position;

    *copy = *contraction;
    copy->attributes.size_count = count;
    copy->attributes.sizes = extents;
    for (int side = 0; side < 2; side++) {
        Map map = map_at(a->maps[side], point);
        map_require(&map, size_within(position, a->sizes[axis]));
        copy->attributes.maps[side] = ir_keep_map(b, &map);
    }
    return true;
}

Constant *pack_nibbles(Builder *b, Value *integers)
{
    int last = integers->shape.rank - 1;
    Value *first = ir_slice(b, integers, last, ir_size(b, 0), ir_size(b, 1), 1);
    Value *second = ir_slice(b, integers, last, ir_size(b, 1), ir_size(b, 1), 1);
    return pack_constant(b, ir_binary(b, ELEMENT_OR, ir_binary_number(b, ELEMENT_SHL, first, 4),
                                      ir_binary_number(b, ELEMENT_AND, second, 15)));
}

/* Shifting left and then right extracts either half. */
Value *unpack_nibbles(Builder *b, Constant *bytes)
{
    Size two = ir_size(b, 2);
    Value *shifts = ir_iota(b, shape_of(1, &two), size_mul_int(size_index(0, two), 4));
    shifts = ir_cast(b, ir_binary_number(b, ELEMENT_ADD, shifts, 24), DTYPE_I32);
    Value *pairs = ir_constant(b, bytes);
    Shape shape = pairs->shape;
    shape.dims[shape.rank - 1] = two;
    Value *raised =
        ir_binary(b, ELEMENT_SHL, ir_cast(b, ir_broadcast(b, pairs, shape), DTYPE_I32), shifts);
    return ir_binary_number(b, ELEMENT_SHR, raised, 28);
}
