/* Rules that move a slice past the work done on it. */
#include "passes/simplify/rules.h"

enum { MAX_SOURCES = 3, MOST_STACKED = 8, DEEPEST_STACK = 3 };

/* Constants that are read through maps from the points of a tensor of dynamic shape. */
typedef struct {
    int count;
    Value *sources[MAX_SOURCES];
    Map maps[MAX_SOURCES];
    Shape wide; /* a fixed shape that holds every slice */
    Map slice;  /* from the tensor to that */
} Slicing;

static void note_symbol(Size leaf, void *found)
{
    *(bool *)found |= leaf->kind == SIZE_SYMBOL;
}

static bool is_fixed(const Map *map)
{
    bool has_symbol = false;
    for (int axis = 0; axis < map->rank; axis++)
        size_visit_leaves(map->index[axis], note_symbol, &has_symbol);
    return !has_symbol && !map->condition;
}

/* Every source that the axis walks must be read from one start, an element at a time. */
static bool widen_axis(Builder *b, Slicing *s, int axis)
{
    Size slot = size_index(axis, s->wide.dims[axis]), position = NULL;
    Range range = {0, INT64_MAX};
    for (int i = 0; i < s->count; i++) {
        for (int k = 0; k < s->maps[i].rank; k++) {
            Size index = s->maps[i].index[k];
            if (!size_contains(index, slot))
                continue;
            if (size_sub(index, slot)->has_index || (position && position != index))
                return false;
            position = index;
            range.low = max_int(range.low, size_range(index).low);
            range.high = min_int(min_int(range.high, size_range(index).high),
                                 size_range(s->sources[i]->shape.dims[k]).high - 1);
        }
    }
    if (range.high < range.low)
        return false;
    s->wide.dims[axis] = ir_size(b, position ? range.high - range.low + 1 : 1);
    s->slice.index[axis] = position ? size_add_int(position, -range.low) : ir_size(b, 0);
    for (int i = 0; i < s->count; i++)
        for (int k = 0; k < s->maps[i].rank; k++)
            if (s->maps[i].index[k] == position)
                s->maps[i].index[k] = size_add_int(size_index(axis, s->wide.dims[axis]), range.low);
    return true;
}

/* False if the whole would have over `growth` times the elements of the `judge` source. */
static bool widen(Simplifier *simplifier, Builder *b, Slicing *s, const Shape *shape, int judge,
                  int64_t growth)
{
    for (int i = 0; i < s->count; i++)
        if (!facts_of(simplifier, s->sources[i])->is_constant &&
            (s->maps[i].rank || !value_is(s->sources[i], OP_FILL)))
            return false;
    s->wide = *shape;
    s->slice = map_identity(shape);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!size_is_constant(shape->dims[axis]) && !widen_axis(b, s, axis))
            return false;
    for (int i = 0; i < s->count; i++)
        if (!is_fixed(&s->maps[i]))
            return false;
    return has_one_use(simplifier, s->sources[judge]) &&
           shape_count(b->context, &s->wide)->value / growth <=
               shape_count(b->context, &s->sources[judge]->shape)->value;
}

Value *contract_before_slice(Simplifier *simplifier, Builder *b, Node *node)
{
    enum { GROWTH = 4 }; /* over the weights that the result replaces */
    const Attributes *a = &node->attributes;
    const Value *result = node->results[0];
    Shape summed = shape_of(a->size_count, a->sizes);
    Slicing s = {2, {node->operands[0], node->operands[1]}, .maps = {*a->maps[0], *a->maps[1]}};
    if (shape_is_static(&result->shape) || !shape_is_static(&summed) ||
        !widen(simplifier, b, &s, &result->shape, 1, GROWTH))
        return NULL;
    Value *whole = ir_contract(b, result->dtype, s.wide, summed, s.sources[0], &s.maps[0],
                               s.sources[1], &s.maps[1]);
    return ir_map(b, whole, result->shape, &s.slice);
}

Value *compute_before_slice(Simplifier *simplifier, Builder *b, Node *node)
{
    const Value *result = node->results[0];
    Slicing s = {.count = node->operand_count};
    if (shape_is_static(&result->shape) || !plain_map(node->operands[0]))
        return NULL;
    for (int i = 0; i < s.count; i++) {
        Value *x = node->operands[i];
        if (!shape_same(&x->shape, &result->shape) || !(plain_map(x) || value_is(x, OP_FILL)))
            return NULL;
        s.sources[i] = plain_map(x) ? x->node->operands[0] : x;
        s.maps[i] = plain_map(x) ? *plain_map(x) : (Map){0};
    }
    if (!widen(simplifier, b, &s, &result->shape, 0, 1))
        return NULL;
    for (int i = 0; i < s.count; i++)
        s.sources[i] =
            value_is(s.sources[i], OP_FILL)
                ? ir_fill(b, s.sources[i]->dtype, s.wide, s.sources[i]->node->attributes.scalar)
                : ir_map(b, s.sources[i], s.wide, &s.maps[i]);
    Value *whole = ir_elementwise(b, node->attributes.element, result->dtype, s.sources);
    return ir_map(b, whole, result->shape, &s.slice);
}

/* Whether it is, or is computed from, tensors that were stacked along this axis for it alone. */
static bool is_stacked(Simplifier *s, const Value *x, int axis, int depth)
{
    if (!has_one_use(s, x))
        return false;
    for (int i = 0; depth && value_is(x, OP_ELEMENTWISE) && i < x->node->operand_count; i++)
        if (is_stacked(s, x->node->operands[i], axis, depth - 1))
            return true;
    int64_t count = 0, length = x->shape.dims[axis]->value;
    for (; value_is(x, OP_SCATTER) && !x->node->attributes.size_count && count < length; count++) {
        if (!size_is_constant(x->node->attributes.maps[0]->index[axis]))
            return false;
        x = x->node->operands[0];
    }
    return count == length && value_is(x, OP_UNDEFINED);
}

static Value *layer_of(Simplifier *s, Builder *b, Value *x, int axis, int64_t layer, int depth)
{
    if (!value_is(x, OP_ELEMENTWISE) || !is_stacked(s, x, axis, depth))
        return ir_slice(b, x, axis, ir_size(b, layer), ir_size(b, 1), 1);
    Value *operands[MAX_SOURCES] = {0};
    for (int i = 0; i < x->node->operand_count; i++)
        operands[i] = layer_of(s, b, x->node->operands[i], axis, layer, depth - 1);
    return ir_elementwise(b, x->node->attributes.element, x->dtype, operands);
}

Value *reduce_before_stack(Simplifier *s, Builder *b, Node *node)
{
    uint32_t axes = node->attributes.axes;
    Value *x = node->operands[0];
    if (__builtin_popcount(axes) != 1)
        return NULL;
    int axis = __builtin_ctz(axes);
    Size length = x->shape.dims[axis];
    if (!size_is_constant(length) || length->value < 2 || length->value > MOST_STACKED ||
        !is_stacked(s, x, axis, DEEPEST_STACK))
        return NULL;
    Value *total = layer_of(s, b, x, axis, 0, DEEPEST_STACK);
    for (int64_t i = 1; i < length->value; i++)
        total = ir_binary(b, node->attributes.element, total,
                          layer_of(s, b, x, axis, i, DEEPEST_STACK));
    return total;
}
