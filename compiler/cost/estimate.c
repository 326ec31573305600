#include "cost/estimate.h"

typedef struct {
    int slot;
    int64_t value;
} Probe;

/* An example is often tiny, and says little about a size that may reach thousands. */
static int64_t typical_leaf(Size leaf, void *data)
{
    const Probe *probe = data;
    if (leaf->kind == SIZE_INDEX)
        return leaf->value == probe->slot ? probe->value : 0;
    if (leaf->symbol->is_typical)
        return leaf->symbol->example;
    Range range = size_capped_range(leaf);
    int64_t value = leaf->symbol->has_example ? leaf->symbol->example : (int64_t)costs.typical_size;
    if (range.high < INT64_MAX)
        value = max_int(value, min_int(range.high / (int64_t)costs.typical_size_divisor,
                                       (int64_t)costs.smallest_typical_size));
    return max_int(range.low, min_int(max_int(value, 1), range.high));
}

int64_t size_typical_at(Size size, int slot, int64_t value)
{
    return size_evaluate(size, typical_leaf, &(Probe){slot, value});
}

void size_tune_for(Size symbol, int64_t value)
{
    symbol->symbol->is_typical = true;
    symbol->symbol->example = value;
}

int64_t size_typical(Size size)
{
    return size_typical_at(size, -1, 0);
}

int64_t size_largest(Size size)
{
    int64_t high = size_capped_range(size).high;
    return high == INT64_MAX ? size_typical(size) : high;
}

static double count_by(const Size *dims, int rank, int64_t (*measure)(Size))
{
    double count = 1;
    for (int i = 0; i < rank; i++)
        count *= (double)max_int(measure(dims[i]), 1);
    return count;
}

double shape_typical_count(const Shape *shape)
{
    return count_by(shape->dims, shape->rank, size_typical);
}

double shape_largest_count(const Shape *shape)
{
    return count_by(shape->dims, shape->rank, size_largest);
}

double node_summed_count(const Node *node)
{
    if (node->op == OP_CONTRACT)
        return count_by(node->attributes.sizes, node->attributes.size_count, size_typical);
    return shape_typical_count(&node->operands[0]->shape) /
           shape_typical_count(&node->results[0]->shape);
}

int target_lanes(const Target *target, DType dtype)
{
    if (!target->vector_bytes || (dtype == DTYPE_F64 && !target->has_f64_vectors))
        return 1;
    return target->vector_bytes / dtype_bytes(dtype);
}

double lane_efficiency(Size extent, int lanes)
{
    int64_t count = max_int(size_typical(extent), 1);
    if (!size_is_constant(extent) && count > lanes)
        return (double)count / ((double)count + (lanes - 1) / 2.0);
    return (double)count / (double)round_up(count, lanes);
}

void believe_batch_sizes(const Program *program)
{
    for (int f = 0; f < program->functions.count; f++) {
        const Region *body = program->functions.items[f]->body;
        for (int i = 0; i < body->parameters.count; i++) {
            const Shape *shape = &body->parameters.items[i]->shape;
            bool is_batch = shape->rank >= 3 && shape->dims[0]->kind == SIZE_SYMBOL &&
                            shape->dims[0]->symbol->has_example &&
                            shape->dims[0]->symbol->example > 0;
            for (int axis = 1; axis < shape->rank; axis++)
                is_batch &= shape->dims[axis] != shape->dims[0] &&
                            (shape->rank > 3 || (double)size_typical(shape->dims[axis]) >=
                                                    costs.smallest_typical_size);
            if (is_batch)
                shape->dims[0]->symbol->is_typical = true;
        }
    }
}
