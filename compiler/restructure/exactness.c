/* Finds the contractions whose rounding can be seen in the results, so that no rewrite may add to
 * it: those that eager computes exactly, and those that a step function follows. */
#include "ir/value_facts.h"
#include "restructure/rewrites.h"

#include <math.h>

/* Eager counts exactly with coarse weights. With weights of one sign, as in an average, it keeps
 * the data's sign and zeros, and a root or a division may rely on that. */
bool filters_are_exact(const Array *weights)
{
    int64_t length = weights->dims[0] ? array_count(weights) / weights->dims[0] : 0;
    bool all_have_one_sign = true;
    for (int64_t channel = 0; channel < weights->dims[0]; channel++) {
        const float *filter = (const float *)weights->data + channel * length;
        bool has_positive = false, has_negative = false;
        for (int64_t i = 0; i < length && !(has_positive && has_negative); i++) {
            has_positive |= filter[i] > 0;
            has_negative |= filter[i] < 0;
        }
        if ((has_positive || has_negative) && floats_are_coarse(filter, length))
            return true;
        all_have_one_sign &= !(has_positive && has_negative);
    }
    return all_have_one_sign;
}

/* A value where the operands of `comparison` meet at `level`. Whatever it does not follow from them
 * by a few elementwise steps is given an arbitrary number of its own. */
static Scalar value_at_level(const Value *value, const Node *comparison, Scalar level, int budget)
{
    if (value == comparison->operands[0] || value == comparison->operands[1])
        return level;
    if (value_is(value, OP_FILL))
        return value->node->attributes.scalar;
    if (!value_is(value, OP_ELEMENTWISE) || !budget)
        return scalar_from_double(value->dtype, 2 + sin(value->id));
    const Node *node = value->node;
    Scalar operands[3];
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = value_at_level(node->operands[i], comparison, level, budget - 1);
    return element_apply(node->attributes.element, value->dtype,
                         node->operands[node->operand_count - 1]->dtype, operands);
}

static bool is_float_comparison(const Value *value)
{
    return value_is(value, OP_ELEMENTWISE) &&
           element_info(value->node->attributes.element)->gives_bool &&
           dtype_is_float(value->node->operands[0]->dtype);
}

static Scalar level_of(const Node *comparison)
{
    for (int i = 0; i < 2; i++)
        if (value_is(comparison->operands[i], OP_FILL))
            return comparison->operands[i]->node->attributes.scalar;
    return (Scalar){.real = 0.6180339887};
}

/* Whether it selects between two pieces that meet, as leaky ReLU and ELU do. */
static bool is_seamless(const Node *node)
{
    enum { LONGEST_PIECE = 6 };
    if (node->op != OP_ELEMENTWISE || node->attributes.element != ELEMENT_SELECT ||
        !dtype_is_float(node->results[0]->dtype) || !is_float_comparison(node->operands[0]))
        return false;
    const Node *comparison = node->operands[0]->node;
    Scalar level = level_of(comparison);
    double first = value_at_level(node->operands[1], comparison, level, LONGEST_PIECE).real;
    double second = value_at_level(node->operands[2], comparison, level, LONGEST_PIECE).real;
    return fabs(first - second) <= 1e-6 * fabs(first);
}

typedef struct {
    bool *is_stepped; /* by value id: a last bit of it can change a result by much more */
    bool has_changed;
} Search;

static void mark(Search *s, const Value *value)
{
    s->has_changed |= !s->is_stepped[value->id];
    s->is_stepped[value->id] = true;
}

/* Tests for NaN and infinity are no steps, since rounding does not reach them. */
static bool is_step(const Search *s, const Node *node)
{
    if (node->op != OP_ELEMENTWISE)
        return node->op == OP_SORT;
    if (is_float_comparison(node->results[0]))
        return s->is_stepped[node->results[0]->id] && node->operands[0] != node->operands[1] &&
               isfinite(level_of(node).real);
    ElementOp op = node->attributes.element;
    return op == ELEMENT_FLOOR || op == ELEMENT_CEIL || op == ELEMENT_ROUND ||
           op == ELEMENT_TRUNC || op == ELEMENT_REM || !dtype_is_float(node->results[0]->dtype);
}

/* The search ends at a contraction, whose own rounding hides that of the layers before it. */
static void search_region(Search *s, const Region *region, bool is_needed)
{
    for (int i = 0; i < region->yields.count; i++)
        if (is_needed || !dtype_is_float(region->yields.items[i]->dtype))
            mark(s, region->yields.items[i]);
    FOR_EACH_NODE_BACKWARDS (node, region) {
        bool passes_on = false;
        for (int i = 0; i < node->result_count && node->op != OP_CONTRACT; i++)
            passes_on |=
                dtype_is_float(node->results[i]->dtype) && s->is_stepped[node->results[i]->id];
        for (int i = 0; i < node->region_count; i++) {
            const ValueList *carried = &node->regions[i]->parameters;
            for (int k = 0; k < carried->count; k++)
                passes_on |= dtype_is_float(carried->items[k]->dtype) &&
                             s->is_stepped[carried->items[k]->id];
            search_region(s, node->regions[i], passes_on);
        }
        passes_on |= is_step(s, node);
        for (int i = is_seamless(node); i < node->operand_count; i++)
            if (passes_on || !dtype_is_float(node->operands[i]->dtype))
                mark(s, node->operands[i]);
    }
}

const bool *find_stepped_values(const Program *program)
{
    Search s = {NEW_ARRAY(program->context, bool, program->value_count), true};
    while (s.has_changed) {
        s.has_changed = false;
        for (int i = 0; i < program->functions.count; i++)
            search_region(&s, program->functions.items[i]->body, false);
    }
    return s.is_stepped;
}
