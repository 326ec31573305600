/* Shared by the passes that rewrite a contraction's weights. */
#include "passes/weight_layout.h"

bool weight_layout_of(Context *context, const Node *contract, int side, int growth,
                      WeightLayout *layout)
{
    const Attributes *a = &contract->attributes;
    const Shape *result = &contract->results[0]->shape;
    uint32_t slots = map_slots(a->maps[side]);
    if (__builtin_popcount(slots) > MAX_RANK)
        return false;
    *layout = (WeightLayout){0};
    for (int slot = 0; slot < result->rank + a->size_count; slot++) {
        Size extent = slot < result->rank ? result->dims[slot] : a->sizes[slot - result->rank];
        layout->point[slot] = size_index(layout->shape.rank, extent);
        if (slots >> slot & 1) {
            layout->map.index[layout->map.rank++] = size_index(slot, extent);
            layout->channel_rank += slot < result->rank;
            shape_append(&layout->shape, extent);
        }
    }
    layout->source = map_at(a->maps[side], layout->point);
    Size limit = size_mul_int(shape_count(context, &contract->operands[side]->shape), growth);
    return shape_is_static(&layout->shape) &&
           size_is_less_equal(shape_count(context, &layout->shape), limit) == PROVED;
}

Value *contract_again(Builder *b, const Node *contract, DType dtype, int side, Value *weights,
                      const Map *weight_map, Value *x, const Map *x_map)
{
    Shape shape = contract->results[0]->shape;
    Shape summed = shape_of(contract->attributes.size_count, contract->attributes.sizes);
    Value *sums = side ? ir_contract(b, dtype, shape, summed, x, x_map, weights, weight_map)
                       : ir_contract(b, dtype, shape, summed, weights, weight_map, x, x_map);
    sums->node->location = contract->location;
    return sums;
}
