/* Constant folding. Of the values that depend on constants alone, only those that the rest of the
 * program uses are computed, and only where that makes no large constant out of small ones. */
#include "passes/simplify/rules.h"

#include "ir/evaluate.h"

#include <string.h>

/* In elements. */
enum {
    ALWAYS_FOLDED = 1 << 10,
    SMALL_WEIGHT = 1 << 16,  /* may be copied just to rearrange it */
    LARGEST_TABLE = 1 << 22, /* may be made out of nothing, to save costly work */
    LARGEST_INTERMEDIATE = 1 << 26,
};

static int64_t element_count(const Value *value)
{
    int64_t count = 1;
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (__builtin_mul_overflow(count, value->shape.dims[axis]->value, &count))
            return INT64_MAX;
    return count;
}

static bool is_costly(const Node *node)
{
    if (node->op == OP_ELEMENTWISE)
        return element_info(node->attributes.element)->cost >= element_info(ELEMENT_SQRT)->cost;
    return node->operand_count && node->op != OP_MAP && node->op != OP_SCATTER;
}

/* A model that stores a matrix in bytes has quantized it, and folding would widen it again. */
static bool stays_narrow(const Constant *constant)
{
    const Array *array = &constant->array;
    return constant->is_packed ||
           (constant->name && array->rank >= 2 && dtype_is_integer(array->dtype) &&
            dtype_bytes(array->dtype) == 1);
}

/* The same goes for a matrix that has no name, or that the model rounds to integers itself. */
static bool widens_matrix(const Node *node)
{
    if (node->op != OP_ELEMENTWISE || node->attributes.element != ELEMENT_CAST)
        return false;
    const Value *x = node->operands[0];
    return x->shape.rank >= 2 && dtype_is_integer(x->dtype) && dtype_bytes(x->dtype) <= 2 &&
           dtype_bytes(node->results[0]->dtype) > 2;
}

void note_constness(Simplifier *s, const Node *node)
{
    int64_t stored = 0;
    bool has_cost = is_costly(node);
    for (int i = 0; i < node->operand_count; i++) {
        const Facts *operand = facts_of(s, node->operands[i]);
        if (!operand->is_constant)
            return;
        stored = node->op == OP_ELEMENTWISE ? max_int(stored, operand->stored)
                                            : stored + operand->stored;
        has_cost |= operand->is_costly;
    }
    if (!node_is_foldable(node) || widens_matrix(node) ||
        (node->op == OP_CONSTANT && stays_narrow(node->attributes.constant)))
        return;
    int64_t count = element_count(node->results[0]);
    Facts *facts = facts_of(s, node->results[0]);
    facts->stored = node->op == OP_CONSTANT ? count : min_int(stored, count);
    facts->is_costly = has_cost && !broadcast_axes(node->results[0]);
    facts->is_constant = count <= max_int(facts->stored, LARGEST_INTERMEDIATE);
}

static bool is_worth_folding(Simplifier *s, const Node *node)
{
    if (!node->operand_count || broadcast_axes(node->results[0]))
        return false;
    int64_t count = element_count(node->results[0]);
    if (node->op == OP_MAP && value_array(node->operands[0]) && count > SMALL_WEIGHT)
        return false;
    const Facts *facts = facts_of(s, node->results[0]);
    return count <= max_int(facts->stored, facts->is_costly ? LARGEST_TABLE : ALWAYS_FOLDED);
}

static void choose_values(Simplifier *s, const Region *region)
{
    for (int i = 0; i < region->yields.count; i++)
        facts_of(s, region->yields.items[i])->is_wanted = true;
    FOR_EACH_NODE_BACKWARDS (node, region) {
        Facts facts = node->result_count ? *facts_of(s, node->results[0]) : (Facts){0};
        if (facts.is_constant && !facts.is_wanted)
            continue;
        if (facts.is_constant && is_worth_folding(s, node)) {
            facts_of(s, node->results[0])->is_folded = true;
            continue;
        }
        for (int i = 0; i < node->operand_count; i++)
            facts_of(s, node->operands[i])->is_wanted = true;
        for (int i = 0; i < node->region_count; i++)
            choose_values(s, node->regions[i]);
    }
}

static Value *fold_node(Builder *b, Node *node, void *data)
{
    Simplifier *s = data;
    if (!node->result_count || !facts_of(s, node->results[0])->is_folded)
        return NULL;
    const Array *array = evaluate_constant(b->program, node->results[0]);
    s->has_changed |= array != NULL;
    return array ? ir_array(b, *array) : NULL;
}

bool fold_constants(Simplifier *s, Region *body)
{
    choose_values(s, body);
    region_rewrite(s->program, body, fold_node, s);
    return s->has_changed;
}

static bool is_uniform(const Array *array)
{
    size_t bytes = (size_t)dtype_bytes(array->dtype);
    return !memcmp(array->data, (const char *)array->data + bytes, array_bytes(array) - bytes);
}

/* The formula of an i64 array of modest numbers that changes evenly along each axis, or NULL. */
static Size affine_formula(Builder *b, const Array *array, const Shape *shape)
{
    const int64_t *numbers = array->data;
    int64_t count = array_count(array), stride = count;
    for (int64_t i = 0; i < count; i++)
        if (numbers[i] < INT32_MIN || numbers[i] > INT32_MAX)
            return NULL;
    Size formula = ir_size(b, numbers[0]);
    for (int axis = 0; axis < array->rank; axis++) {
        stride /= array->dims[axis];
        int64_t step = array->dims[axis] > 1 ? numbers[stride] - numbers[0] : 0;
        for (int64_t i = stride; i < count; i++)
            if (i / stride % array->dims[axis] && numbers[i] - numbers[i - stride] != step)
                return NULL;
        formula = size_add(formula, size_mul_int(size_index(axis, shape->dims[axis]), step));
    }
    return formula;
}

/* Named floats stay as they are, whatever they hold today: they are the model's weights. */
Value *simplify_constant(Builder *b, Node *node)
{
    const Constant *constant = node->attributes.constant;
    const Array *array = &constant->array;
    const Shape *shape = &node->results[0]->shape;
    if (constant->is_packed || (constant->name && dtype_is_float(array->dtype) && array->rank))
        return NULL;
    if (is_uniform(array))
        return ir_fill(b, array->dtype, *shape, scalar_load(array->dtype, array->data, 0));
    Size formula = array->dtype == DTYPE_I64 ? affine_formula(b, array, shape) : NULL;
    return formula ? ir_iota(b, *shape, formula) : NULL;
}
