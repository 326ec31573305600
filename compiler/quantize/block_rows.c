#include "quantize/block_rows.h"

#include "quantize/quantizer.h"
#include "quantize/round_blocks.h"

/* With windows, one grid would have to serve a whole signal or image, and its quiet parts would be
 * lost. */
uint32_t row_axes_of(const Node *contraction, int weight_side)
{
    const Map *map = contraction->attributes.maps[!weight_side];
    int rank = contraction->results[0]->shape.rank;
    uint32_t axes = 0, result_slots = (1U << rank) - 1;
    for (int axis = 0; axis < map->rank; axis++) {
        uint32_t slots = size_slots(map->index[axis]);
        if (slots >> rank && slots & result_slots)
            return 0;
        axes |= slots >> rank ? 1U << axis : 0;
    }
    return map->condition ? 0 : axes;
}

bool suits_blocks(const Node *contraction, int weight_side)
{
    enum { FEWEST_CHANNELS = 8, ADDED_AXES = 3 };
    const Attributes *a = &contraction->attributes;
    const Shape *result = &contraction->results[0]->shape;
    Shape summed = shape_of(a->size_count, a->sizes);
    if (!row_axes_of(contraction, weight_side) || !shape_is_static(&summed) ||
        result->rank + ADDED_AXES > MAX_RANK)
        return false;
    uint32_t own = map_slots(a->maps[weight_side]) & ~map_slots(a->maps[!weight_side]);
    int64_t channels = 1;
    for (int axis = 0; axis < result->rank; axis++)
        if (own >> axis & 1)
            channels *= size_is_constant(result->dims[axis]) ? result->dims[axis]->value : 0;
    return channels >= FEWEST_CHANNELS &&
           shape_count(summed.dims[0]->context, &summed)->value >= BLOCK_LENGTH;
}

BlockView block_view(Builder *b, const Node *contraction, int side, int64_t length)
{
    const Attributes *a = &contraction->attributes;
    const Shape *result = &contraction->results[0]->shape;
    BlockView view = {0};
    Size point[2 * MAX_RANK];
    for (int slot = 0; slot < result->rank; slot++) {
        point[slot] = size_index(view.shape.rank, result->dims[slot]);
        if (map_slots(a->maps[side]) >> slot & 1) {
            view.map.index[view.map.rank++] = size_index(slot, result->dims[slot]);
            shape_append(&view.shape, result->dims[slot]);
        }
    }
    Shape summed = shape_of(a->size_count, a->sizes);
    Size depth = shape_count(b->context, &summed), blocks = size_div_up_int(depth, length);
    Size position = size_add(size_mul_int(size_index(view.shape.rank, blocks), length),
                             size_index(view.shape.rank + 1, ir_size(b, length)));
    shape_append(&view.shape, blocks);
    shape_append(&view.shape, ir_size(b, length));
    Size rest = position;
    for (int i = a->size_count - 1; i >= 0; i--) {
        bool is_first = depth == a->sizes[i];
        point[result->rank + i] = is_first ? rest : size_mod(rest, a->sizes[i]);
        rest = is_first ? ir_size(b, 0) : size_div(rest, a->sizes[i]);
        depth = size_div(depth, a->sizes[i]);
    }
    view.source = map_at(a->maps[side], point);
    map_require(&view.source, size_less(position, shape_count(b->context, &summed)));
    return view;
}

Value *seen_in_blocks(Builder *b, Value *operand, const BlockView *view)
{
    return ir_map_or(b, operand, view->shape, &view->source, ir_number(b, operand->dtype, 0));
}

/* NaN or infinity in a block reaches the result through its scale. */
BlockOperand round_input(Builder *b, Value *rows, const BlockView *view)
{
    Value *peak =
        ir_reduce(b, ELEMENT_MAX, ir_unary(b, ELEMENT_ABS, rows), 1U << (rows->shape.rank - 1));
    Value *scales = ir_binary_number(b, ELEMENT_MUL, peak, 1.0 / INT8_MAX);
    Value *gains =
        ir_div(b, ir_number(b, DTYPE_F32, 1), ir_binary_number(b, ELEMENT_MAX, scales, 1e-36));
    return (BlockOperand){round_to_int8(b, ir_mul(b, rows, gains), 0), scales, NULL, view->map};
}

Value *mixed(Builder *b, Value *x, int count)
{
    Array signs = array_new(b->context, DTYPE_F32, 2, (int64_t[]){count, count});
    for (int i = 0; i < count * count; i++)
        ((float *)signs.data)[i] = __builtin_parity(i / count & i % count) ? -1 : 1;
    Size length = ir_size(b, count);
    Shape shape = x->shape;
    int last = shape.rank;
    shape.dims[last - 1] = size_div(shape.dims[last - 1], length);
    shape_append(&shape, length);
    Map read = map_identity(&shape);
    Map matrix = {2, {size_index(last + 1, length), read.index[last]}, NULL};
    read.index[last] = matrix.index[0];
    Value *sums = ir_contract(b, DTYPE_F32, shape, shape_of(1, &length), ir_reshape(b, x, shape),
                              &read, ir_array(b, signs), &matrix);
    return ir_reshape(b, sums, x->shape);
}
