#include "restructure/attention_parts.h"

#include "ir/value_facts.h"
#include "operators/vocabulary.h"
#include "restructure/operand_copy.h"

Shape block_result_shape(const Attention *a, const Block *block)
{
    Shape shape = a->product->results[0]->shape;
    if (block->rows)
        shape.dims[a->row_slot] = block->rows;
    return shape;
}

Value *spread_rows(Builder *b, const Attention *a, Value *rows, Shape shape)
{
    Size slots[MAX_RANK + 1];
    for (int i = 0; i < shape.rank; i++)
        slots[i] = size_index(i, shape.dims[i]);
    slots[shape.rank] = ir_size(b, 0);
    Map map = map_at(a->product->attributes.maps[0], slots);
    return ir_map(b, rows, shape, &map);
}

Value *decay_from(Builder *b, Value *peak, Value *x)
{
    return ir_unary(b, ELEMENT_QUICK_EXP, ir_sub(b, x, peak));
}

Value *weigh_values(Builder *b, const Attention *a, const Block *block, Value *powers)
{
    const Attributes *attributes = &a->product->attributes;
    Shape shape = block_result_shape(a, block);
    Size slots[MAX_RANK + 1];
    for (int i = 0; i <= shape.rank; i++)
        slots[i] = size_index(i, i < shape.rank ? shape.dims[i] : block->keys);
    Map weight = map_at(attributes->maps[0], slots);
    slots[shape.rank] = size_add(slots[shape.rank], block->first_key);
    Map value = map_at(attributes->maps[1], slots);
    return ir_contract(b, DTYPE_F32, shape, shape_of(1, &block->keys), powers, &weight,
                       a->product->operands[1], &value);
}

/* A sum over no keys is 0, though its total is too. */
Value *scale_rows(Builder *b, const Attention *a, Value *sums, Value *scale)
{
    Value *result = ir_binary(b, a->scales, sums, spread_rows(b, a, scale, sums->shape));
    Size has_none = size_less(a->product->attributes.sizes[0], ir_size(b, 1));
    if (size_truth(has_none) == REFUTED)
        return result;
    return number_if(b, ir_cast(b, ir_iota(b, sums->shape, has_none), DTYPE_BOOL), 0, result);
}

static void pack(const Builder *b, Node *node, int operand, int vector_slot, const Target *target)
{
    Builder before = builder_before(b->program, node);
    int64_t width = panel_width(target, node->results[0]->shape.dims[vector_slot]);
    OperandCopy copy;
    if (!value_array(node->operands[operand]) && node->operands[operand]->dtype == DTYPE_F32 &&
        plan_operand_copy(node, operand, vector_slot, width, &copy))
        make_operand_copy(&before, node, operand, &copy);
}

void pack_keys(const Builder *b, const Attention *a, Node *product, const Map *at,
               const Target *target)
{
    int key = axis_of_slot(at, a->key_axis), row = axis_of_slot(at, a->row_axis);
    for (int i = 0; i < 2 && key >= 0 && row >= 0; i++) {
        uint32_t slots = map_slots(product->attributes.maps[i]);
        if (slots >> key & 1 && !(slots >> row & 1))
            pack(b, product, i, key, target);
    }
}

void pack_values(const Builder *b, Node *product, const Target *target)
{
    int last = product->results[0]->shape.rank - 1;
    if (map_slots(product->attributes.maps[1]) >> last & 1)
        pack(b, product, 1, last, target);
}
