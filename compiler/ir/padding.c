#include "ir/padding.h"

#include "ir/value_facts.h"

Value *pad_with(Builder *b, Value *x, Map *map, Value *fill)
{
    if (!map->condition)
        return x;
    if (map->condition != map_in_bounds(b->context, map, &x->shape))
        return NULL;
    Shape shape = x->shape;
    Map read = {.rank = map->rank}, padding = read;
    for (int i = 0; i < map->rank; i++) {
        Size low = ir_size(b, 0);
        if (size_truth(size_within(map->index[i], x->shape.dims[i])) != PROVED) {
            Size high = size_highest(map->index[i]);
            low = size_lowest(map->index[i]);
            if (!low || !high)
                return NULL;
            shape.dims[i] = size_max_int(size_add_int(size_sub(high, low), 1), 0);
        }
        read.index[i] = size_sub(map->index[i], low);
        padding.index[i] = size_add(size_index(i, shape.dims[i]), low);
    }
    *map = read;
    map_require(&padding, map_in_bounds(b->context, &padding, &x->shape));
    return ir_map_or(b, x, shape, &padding, fill);
}

Value *pad_for_map(Builder *b, Value *x, Map *map, Scalar fill)
{
    return map->condition ? pad_with(b, x, map, ir_fill(b, x->dtype, (Shape){0}, fill)) : x;
}
