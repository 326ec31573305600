/* With scales s and t, and a zero point z for the weights, a block adds
 *
 *     t * (s * sum x w - z * s * sum x),
 *
 * which is two multiply-adds where z is one number, as s * z * sum x then serves every column. */
#include "ir/block_sums.h"

#include "ir/value_facts.h"

/* [..., n] as [..., 2, n]. schedule/tile_dot.c knows this form. */
static Value *nibbles_of(Builder *b, Value *bytes)
{
    static const uint8_t shifts[] = {0, NIBBLE_BITS};
    Constant *constant = NEW(b->context, Constant);
    *constant = (Constant){.array = {DTYPE_U8, 2, {2, 1}, (void *)shifts}, .is_packed = true};
    Value *twice = ir_unsqueeze(b, bytes, bytes->shape.rank - 1);
    return ir_binary_number(
        b, ELEMENT_AND, ir_binary(b, ELEMENT_SHR, twice, ir_constant(b, constant)), NIBBLE_MASK);
}

/* The operand's own axes and then its block, from the slots of `blocked`. */
static Map map_to_block(const BlockOperand *x, const Shape *blocked)
{
    Map map = x->map;
    map.index[map.rank++] = size_index(blocked->rank - 1, blocked->dims[blocked->rank - 1]);
    return map;
}

/* Something that the operand has for each block, at each point of `blocked`. */
static Value *spread(Builder *b, const BlockOperand *x, Value *numbers, Shape blocked)
{
    Shape shape = x->integers->shape;
    shape.dims[shape.rank - 1] = ir_size(b, 1);
    Map map = map_to_block(x, &blocked);
    map.index[map.rank++] = ir_size(b, 0);
    return ir_map(b, ir_broadcast(b, numbers, shape), blocked, &map);
}

static Value *sums_in_blocks(Builder *b, Shape blocked, const BlockOperand *x,
                             const BlockOperand *weights)
{
    Value *integers = weights->integers;
    Size length = integers->shape.dims[integers->shape.rank - 1];
    Map x_map = map_to_block(x, &blocked), map = map_to_block(weights, &blocked);
    Shape summed = {0};
    Size half = ir_size(b, 0);
    if (integers->dtype == DTYPE_U8) {
        integers = nibbles_of(b, integers);
        shape_append(&summed, ir_size(b, 2));
        map.index[map.rank++] = half = size_index(blocked.rank, summed.dims[0]);
    }
    Size term = size_index(blocked.rank + summed.rank, length);
    shape_append(&summed, length);
    map.index[map.rank++] = term;
    x_map.index[x_map.rank++] = size_add(size_mul(half, length), term);
    return ir_contract(b, DTYPE_I32, blocked, summed, x->integers, &x_map, integers, &map);
}

Value *ir_block_contract(Builder *b, Shape shape, BlockOperand x, BlockOperand weights)
{
    int last = x.integers->shape.rank - 1;
    Size blocks = x.integers->shape.dims[last - 1];
    Shape blocked = shape;
    shape_append(&blocked, blocks);
    Value *sums = ir_cast(b, sums_in_blocks(b, blocked, &x, &weights), DTYPE_F32);
    sums = ir_mul(b, sums, spread(b, &x, x.scales, blocked));
    if (weights.zeros) {
        Value *totals = ir_reduce(b, ELEMENT_ADD, ir_cast(b, x.integers, DTYPE_I32), 1U << last);
        totals = ir_mul(b, ir_cast(b, totals, DTYPE_F32), x.scales);
        Value *shift;
        if (value_is(weights.zeros, OP_FILL)) {
            double zero = weights.zeros->node->attributes.scalar.real;
            shift = spread(b, &x, ir_binary_number(b, ELEMENT_MUL, totals, -zero), blocked);
        } else {
            shift = ir_mul(b, spread(b, &x, ir_unary(b, ELEMENT_NEG, totals), blocked),
                           spread(b, &weights, weights.zeros, blocked));
        }
        sums = ir_add(b, sums, shift);
    }
    Map each = map_identity(&blocked);
    return ir_contract(b, DTYPE_F32, shape, shape_of(1, &blocks), sums, &each,
                       spread(b, &weights, weights.scales, blocked), &each);
}

typedef struct {
    const int *uses;
    bool *is_in_blocks;
} Search;

enum { MOST_STEPS = 6 };

static bool has_integer_weights(const Node *contraction)
{
    const Value *weights = contraction->operands[1];
    weights = value_is_element(weights, ELEMENT_CAST) ? weights->node->operands[0] : weights;
    return dtype_is_integer(weights->dtype);
}

static bool mark_steps(const Search *s, const Value *value, const Region *region, int steps)
{
    const Node *node = value->node;
    if (!node || node->parent != region || s->uses[value->id] != 1 || !steps)
        return false;
    bool is_found = false;
    if (node->op == OP_CONTRACT && has_integer_weights(node)) {
        Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
        is_found = shape_is_static(&summed) && summed.rank &&
                   !node->attributes.maps[0]->condition &&
                   shape_count(summed.dims[0]->context, &summed)->value > 1;
    }
    for (int i = 0; node->op == OP_ELEMENTWISE && i < node->operand_count && !is_found; i++)
        is_found = mark_steps(s, node->operands[i], region, steps - 1);
    return s->is_in_blocks[value->id] = is_found;
}

/* Whether it reads each element of its first operand once, and sums along the last axis. */
static bool sums_last_axis(const Node *node)
{
    const Shape *shape = &node->results[0]->shape;
    if (node->attributes.size_count != 1 || shape->rank == MAX_RANK)
        return false;
    Shape blocked = *shape;
    shape_append(&blocked, node->attributes.sizes[0]);
    return map_is_identity(node->attributes.maps[0], &node->operands[0]->shape, &blocked);
}

static void search_region(const Search *s, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            search_region(s, node->regions[i]);
        if (node->op == OP_CONTRACT && node->results[0]->dtype == DTYPE_F32 && sums_last_axis(node))
            mark_steps(s, node->operands[0], region, MOST_STEPS);
    }
}

const bool *find_block_sums(const Program *program)
{
    Search s = {count_uses(program), NEW_ARRAY(program->context, bool, program->value_count)};
    for (int i = 0; i < program->functions.count; i++)
        search_region(&s, program->functions.items[i]->body);
    return s.is_in_blocks;
}
