#include "ir/value_facts.h"

#include <math.h>

static void count_in_region(const Region *region, int *uses)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->operand_count; i++)
            uses[node->operands[i]->id]++;
        for (int i = 0; i < node->region_count; i++)
            count_in_region(node->regions[i], uses);
    }
    for (int i = 0; i < region->yields.count; i++)
        uses[region->yields.items[i]->id]++;
}

int *count_uses(const Program *program)
{
    int *uses = NEW_ARRAY(program->context, int, program->value_count);
    for (int i = 0; i < program->functions.count; i++)
        count_in_region(program->functions.items[i]->body, uses);
    return uses;
}

bool op_is_formula(Op op)
{
    return op == OP_FILL || op == OP_UNDEFINED || op == OP_IOTA || op == OP_ELEMENTWISE ||
           op == OP_MAP || op == OP_GATHER || op == OP_SCATTER || op == OP_REDUCE ||
           op == OP_CONTRACT || op == OP_CLONE;
}

bool value_accumulates(const Value *value)
{
    return value_is(value, OP_REDUCE) || value_is(value, OP_CONTRACT);
}

int scanned_axis(const Node *scan)
{
    uint32_t axes = scan->attributes.axes;
    return axes ? __builtin_ctz(axes) : scan->results[0]->shape.rank - 1;
}

bool value_is_sparse(const Value *value)
{
    return value && value_array(value) && value->node->attributes.constant->is_sparse;
}

/* The finest step keeps out a dead channel of a float16 checkpoint, which has few bits left. */
bool floats_are_coarse(const float *numbers, int64_t count)
{
    const double finest_step = 0x1p-16, most_steps = 0x1p12;
    double largest = 0;
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++) {
        double steps = fabsf(numbers[i]) / finest_step;
        if (!(steps < 0x1p63) || steps != floor(steps))
            return false;
        largest = fmax(largest, steps);
        bits |= (uint64_t)steps;
    }
    return largest <= most_steps * (double)(bits & -bits);
}

bool sums_short_window(const Node *node)
{
    const Attributes *attributes = &node->attributes;
    const Value *weights = node->operands[1], *result = node->results[0];
    if (value_is_sparse(weights))
        return false;
    for (int i = 0; i < attributes->size_count; i++)
        if (size_range(attributes->sizes[i]).high > LONGEST_UNROLLED)
            return false;
    for (int axis = 0; axis < result->shape.rank; axis++)
        if (!size_is(result->shape.dims[axis], 1) &&
            !map_uses(attributes->maps[0], size_index(axis, result->shape.dims[axis])))
            return false;
    return true;
}

bool map_uses(const Map *map, Size index)
{
    for (int i = 0; i < map->rank && !size_is_constant(index); i++)
        if (size_contains(map->index[i], index))
            return true;
    return map->condition && !size_is_constant(index) && size_contains(map->condition, index);
}

int value_axis_at(const Value *value, int depth)
{
    return value->placement.has_order ? value->placement.order[depth] : depth;
}

static int long_axes(const Value *value, int *axes)
{
    int count = 0;
    for (int depth = 0; depth < value->shape.rank; depth++)
        if (!size_is(value->shape.dims[value_axis_at(value, depth)], 1))
            axes[count++] = value_axis_at(value, depth);
    return count;
}

int value_inner_axis(const Value *value)
{
    int axes[MAX_RANK], count = long_axes(value, axes);
    return count ? axes[count - 1] : -1;
}

bool value_same_order(const Value *a, const Value *b)
{
    int a_axes[MAX_RANK], b_axes[MAX_RANK], count = long_axes(a, a_axes);
    if (count != long_axes(b, b_axes))
        return false;
    for (int i = 0; i < count; i++)
        if (a_axes[i] != b_axes[i])
            return false;
    return true;
}

bool value_is_contiguous(const Value *value)
{
    return value_same_order(value, &(Value){.shape = value->shape});
}

Size map_in_bounds(Context *context, const Map *map, const Shape *source)
{
    Size condition = size_constant(context, 1);
    for (int i = 0; i < map->rank; i++)
        condition = size_and(condition, size_within(map->index[i], source->dims[i]));
    return condition;
}

bool value_is_padding(const Value *value, Size *shift)
{
    if (!value_is(value, OP_MAP) || value->node->operand_count != 2 ||
        !value_is(value->node->operands[1], OP_FILL))
        return false;
    const Map *map = value->node->attributes.maps[0];
    if (map->rank != value->shape.rank)
        return false;
    for (int i = 0; i < map->rank; i++) {
        shift[i] = size_sub(size_index(i, value->shape.dims[i]), map->index[i]);
        if (shift[i]->has_index)
            return false;
    }
    return map->condition ==
           map_in_bounds(map->condition->context, map, &value->node->operands[0]->shape);
}

bool multiplies_halves(const Node *node)
{
    return node->op == OP_CONTRACT && node->results[0]->dtype == DTYPE_F32 &&
           node->operands[0]->dtype == DTYPE_F16 && node->operands[1]->dtype == DTYPE_F16;
}
