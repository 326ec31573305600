/* Folds constant scales into the weights of a contraction, and merges the constants that are added
 * after it. That removes a batch norm:
 *
 *     (x . w + bias) * scale + shift  =  x . (w * scale) + (bias * scale + shift)
 *
 * The two sides round differently, so this is done only next to a contraction, whose rounding is
 * open anyway, and only with constants too moderate to overflow or underflow anything. Coarse
 * weights are left alone, since eager counts exactly with them. */
#include "passes/simplify/rules.h"

#include "ir/evaluate.h"
#include "ir/value_facts.h"
#include "passes/weight_layout.h"

#include <math.h>

enum { MAX_DEPTH = 8 };

/* A constant seen through a map from the points of another tensor. */
typedef struct {
    Value *source;
    Map map;
} Term;

static bool read_term(Simplifier *s, Value *value, Term *term)
{
    const Map *map = plain_map(value);
    *term =
        (Term){map ? value->node->operands[0] : value, map ? *map : map_identity(&value->shape)};
    if (!value_is(value, OP_FILL))
        return facts_of(s, term->source)->is_constant;
    term->map = (Map){0};
    return true;
}

static Value *term_at(Builder *b, const Term *term, Shape shape, const Size *point)
{
    if (value_is(term->source, OP_FILL))
        return ir_fill(b, term->source->dtype, shape, term->source->node->attributes.scalar);
    Map map = map_at(&term->map, point);
    return ir_map(b, term->source, shape, &map);
}

static bool is_moderate_number(double number, ElementOp op)
{
    return fabs(number) <= 1e12 && (op != ELEMENT_DIV || fabs(number) >= 1e-12);
}

typedef struct {
    ElementOp op;
    bool holds;
} Moderation;

static void check_elements(const Array *array, void *data)
{
    Moderation *check = data;
    for (int64_t i = 0, count = array_count(array); i < count && check->holds; i++)
        check->holds =
            is_moderate_number(scalar_load(array->dtype, array->data, i).real, check->op);
}

static bool is_moderate(const Term *term, ElementOp op)
{
    if (value_is(term->source, OP_FILL))
        return is_moderate_number(term->source->node->attributes.scalar.real, op);
    Moderation check = {op, true};
    return evaluate_briefly(term->source, check_elements, &check) && check.holds;
}

/* Splits `value` into the tensor and the constant of which it is a sum, difference, product or
 * quotient. */
static Value *split(Simplifier *s, const Value *value, Term *term)
{
    if (!value_is(value, OP_ELEMENTWISE) || !dtype_is_float(value->dtype))
        return NULL;
    ElementOp op = value->node->attributes.element;
    Value *const *x = value->node->operands;
    bool commutes = op == ELEMENT_ADD || op == ELEMENT_MUL;
    if ((commutes || op == ELEMENT_SUB || op == ELEMENT_DIV) && read_term(s, x[1], term))
        return facts_of(s, x[0])->is_constant ? NULL : x[0];
    return commutes && read_term(s, x[0], term) ? x[1] : NULL;
}

static bool is_shift(ElementOp op)
{
    return op == ELEMENT_ADD || op == ELEMENT_SUB;
}

static bool is_coarse(const Value *weights)
{
    weights = plain_map(weights) ? weights->node->operands[0] : weights;
    if (value_is(weights, OP_FILL))
        return floats_are_coarse(&(float){(float)weights->node->attributes.scalar.real}, 1);
    const Array *array = value_array(weights);
    return array && array->dtype == DTYPE_F32 && floats_are_coarse(array->data, array_count(array));
}

/* `contract` with its weights laid out along the slots that they use, and scaled. */
static Value *scale_weights(Simplifier *s, Builder *b, const Node *contract, Value *const *operands,
                            ElementOp op, const Term *scale)
{
    const Attributes *a = &contract->attributes;
    int side = facts_of(s, operands[1])->is_constant;
    Value *weights = operands[side];
    WeightLayout layout;
    if (!facts_of(s, weights)->is_constant || !has_one_use(s, weights) ||
        a->maps[side]->condition || weights->dtype != contract->results[0]->dtype ||
        map_slots(&scale->map) & ~map_slots(a->maps[side]) ||
        !weight_layout_of(b->context, contract, side, 1, &layout) || !is_moderate(scale, op) ||
        is_coarse(weights))
        return NULL;
    Value *scaled = ir_binary(b, op, ir_map(b, weights, layout.shape, &layout.source),
                              term_at(b, scale, layout.shape, layout.point));
    return contract_again(b, contract, weights->dtype, side, scaled, &layout.map, operands[!side],
                          a->maps[!side]);
}

/* `first op second` over the axes that either uses, broadcast to `shape`. */
static Value *combine_terms(Builder *b, ElementOp op, const Term *first, const Term *second,
                            Shape shape)
{
    uint32_t slots = map_slots(&first->map) | map_slots(&second->map);
    Shape narrow = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(slots >> axis & 1))
            narrow.dims[axis] = ir_size(b, 1);
    Map point = map_identity(&narrow);
    Value *both = ir_binary(b, op, term_at(b, first, narrow, point.index),
                            term_at(b, second, narrow, point.index));
    return ir_map(b, both, shape, &point);
}

static bool follows_contraction(const Value *value)
{
    return value_is(plain_map(value) ? value->node->operands[0] : value, OP_CONTRACT);
}

/* `x op term` with the term folded into what computes x, or NULL. */
static Value *absorb(Simplifier *s, Builder *b, Value *x, ElementOp op, const Term *term, int depth)
{
    if (depth == MAX_DEPTH || !x->node || !has_one_use(s, x))
        return NULL;
    if (value_is(x, OP_CONTRACT))
        return is_shift(op) ? NULL : scale_weights(s, b, x->node, x->node->operands, op, term);

    Map inverse;
    const Map *map = plain_map(x);
    if (map && map_invert(b->context, map, &x->node->operands[0]->shape, &x->shape, &inverse)) {
        Term moved = {term->source, map_compose(&term->map, &inverse)};
        Value *inner = absorb(s, b, x->node->operands[0], op, &moved, depth + 1);
        return inner ? ir_map(b, inner, x->shape, map) : NULL;
    }

    Term bias;
    Value *rest = split(s, x, &bias);
    ElementOp sign = x->node->attributes.element;
    if (!rest || !is_shift(sign))
        return NULL;
    uint32_t first = map_slots(&bias.map), second = map_slots(&term->map);
    if (first & ~second && second & ~first)
        return NULL; /* their combination would be larger than either */
    if (!is_shift(op))
        rest = absorb(s, b, rest, op, term, depth + 1);
    else if (follows_contraction(rest) && is_moderate(term, op) && is_moderate(&bias, sign))
        op = op == sign ? ELEMENT_ADD : ELEMENT_SUB;
    else
        return NULL;
    return rest ? ir_binary(b, sign, rest, combine_terms(b, op, &bias, term, x->shape)) : NULL;
}

Value *fold_scale_after(Simplifier *s, Builder *b, Node *node)
{
    Term term;
    Value *x = split(s, node->results[0], &term);
    return x ? absorb(s, b, x, node->attributes.element, &term, 0) : NULL;
}

Value *fold_scale_before(Simplifier *s, Builder *b, Node *node)
{
    int side = !facts_of(s, node->operands[1])->is_constant;
    const Map *map = node->attributes.maps[side];
    const Value *scaled = node->operands[side];
    Value *operands[] = {node->operands[0], node->operands[1]};
    Term term;
    operands[side] = split(s, scaled, &term);
    if (!operands[side] || is_shift(scaled->node->attributes.element) || map->condition ||
        !has_one_use(s, scaled))
        return NULL;
    term.map = map_compose(&term.map, map);
    return scale_weights(s, b, node, operands, scaled->node->attributes.element, &term);
}
