/* Rewrites a pure program into the forms from which fast kernels come: contractions that read
 * without conditions, and elementwise tails that have the shape of the sum before them. */
#include "restructure/restructure.h"
#include "cost/windows.h"
#include "ir/block_sums.h"
#include "ir/padding.h"
#include "ir/value_facts.h"
#include "passes/passes.h"
#include "restructure/rewrites.h"

typedef struct {
    const Schedule *schedule;
    const int *uses;
    int counted; /* values made since then have one use */
    const bool *is_in_blocks;
} Restructuring;

static bool has_one_use(const Restructuring *r, const Value *value)
{
    return value->id >= r->counted || r->uses[value->id] == 1;
}

/* A test costs a core that issues one instruction at a time more than an integer product does. */
bool wants_padded_copy(const Node *contraction, const Target *target)
{
    return !sums_short_window(contraction) ||
           (target->is_single_issue && dtype_is_integer(contraction->results[0]->dtype));
}

static void pad_operands(Builder *b, Node *node, const Target *target)
{
    for (int i = 0; i < 2; i++) {
        Map map = *node->attributes.maps[i];
        if (!map.condition || value_array(node->operands[i]) || !wants_padded_copy(node, target))
            continue;
        Value *x = node->operands[i];
        Value *padded = pad_for_map(b, x, &map, (Scalar){0});
        if (padded) {
            node->operands[i] = padded;
            node->attributes.maps[i] = ir_keep_map(b, &map);
        }
    }
}

static bool is_tail_of_sum(const Restructuring *r, const Value *value, int depth)
{
    if (!has_one_use(r, value) || depth == 0)
        return false;
    for (int i = 0; value_is(value, OP_ELEMENTWISE) && i < value->node->operand_count; i++)
        if (is_tail_of_sum(r, value->node->operands[i], depth - 1))
            return true;
    return value_accumulates(value);
}

static Value *map_through(Builder *b, Value *x, Shape shape, const Map *map)
{
    if (!value_is(x, OP_MAP) || x->node->operand_count != 1)
        return ir_map(b, x, shape, map);
    Map composed = map_compose(x->node->attributes.maps[0], map);
    return ir_map(b, x->node->operands[0], shape, &composed);
}

/* The operand that is a map of a sum's tail, or NULL. A map that this pass made goes on sinking
 * even if it is used twice, as it is by GELU, unless another operand has a better claim. */
static const Value *view_to_sink(const Node *node, const Restructuring *r)
{
    enum { LONGEST_TAIL = 12 };
    const Value *sinking = NULL;
    for (int i = 0; i < node->operand_count; i++) {
        const Value *x = node->operands[i];
        if (is_tail_of_sum(r, x, LONGEST_TAIL))
            return NULL;
        if (!value_is(x, OP_MAP) || x->node->operand_count != 1 ||
            shape_count(r->schedule->program->context, &x->shape) !=
                shape_count(r->schedule->program->context, &x->node->operands[0]->shape))
            continue;
        bool is_new = x->id >= r->counted;
        if (!is_new && has_one_use(r, x) && is_tail_of_sum(r, x->node->operands[0], LONGEST_TAIL))
            return x;
        if (is_new && value_is(x->node->operands[0], OP_ELEMENTWISE) &&
            (!sinking || x->id > sinking->id))
            sinking = x;
        else if (!sinking && is_tail_of_sum(r, x->node->operands[0], LONGEST_TAIL))
            sinking = x;
    }
    return sinking;
}

/* f(map(x), y) == map(f(x, inverse(y))) for a map that is one to one and onto. */
static Value *sink_map(Builder *b, const Node *node, const Restructuring *r)
{
    const Value *view = view_to_sink(node, r);
    if (!view)
        return NULL;
    Value *sum = view->node->operands[0], *operands[3] = {0};
    const Map *map = view->node->attributes.maps[0];
    Map inverse;
    if (!map_invert(b->context, map, &sum->shape, &view->shape, &inverse))
        return NULL;
    for (int k = 0; k < node->operand_count; k++)
        operands[k] = node->operands[k] == view
                          ? sum
                          : map_through(b, node->operands[k], sum->shape, &inverse);
    Value *result = ir_elementwise(b, node->attributes.element, node->results[0]->dtype, operands);
    return ir_map(b, result, view->shape, map);
}

/* The kernels sort f32, f64 and i64. */
static Value *as_sort_keys(Builder *b, Value *x)
{
    if (x->dtype == DTYPE_U64)
        x = ir_binary(b, ELEMENT_XOR, x, ir_integer(b, DTYPE_U64, INT64_MIN));
    if (x->dtype == DTYPE_F64)
        return x;
    return ir_cast(b, x, dtype_is_float(x->dtype) ? DTYPE_F32 : DTYPE_I64);
}

static Value *rewrite_sums(Builder *b, Node *node, void *data)
{
    const Restructuring *r = data;
    if (node->op == OP_SORT)
        node->operands[0] = as_sort_keys(b, node->operands[0]);
    if (node->op == OP_ELEMENTWISE && has_one_use(r, node->operands[0]))
        return rewrite_sign_flip(b, node);
    if (node->op != OP_CONTRACT)
        return NULL;
    Algorithm algorithm = node->results[0]->placement.algorithm;
    if (multiplies_halves(node) && !r->schedule->target->has_half_arithmetic)
        node->operands[1] = ir_cast(b, node->operands[1], DTYPE_F32);
    if (algorithm.kind == ALGORITHM_BANDED)
        return NULL;
    node->results[0]->placement.algorithm = (Algorithm){0};
    if (node->results[0]->id < r->counted && r->is_in_blocks[node->results[0]->id])
        return rewrite_block_sum(b, node, r->schedule->target);
    if (algorithm.kind == ALGORITHM_WINOGRAD || algorithm.kind == ALGORITHM_LATE_WINOGRAD)
        return rewrite_winograd(b, node, algorithm, r->schedule->target);
    if (algorithm.kind == ALGORITHM_SPLIT)
        return rewrite_split(b, node, algorithm.number);
    if (skipping_axis(r->schedule, node) < 0)
        pad_operands(b, node, r->schedule->target);
    return rewrite_integer_sum(b, node, r->schedule);
}

static Value *rewrite_tails(Builder *b, Node *node, void *data)
{
    if (node->op == OP_MAP && node->operand_count == 1 && value_is(node->operands[0], OP_MAP) &&
        node->operands[0]->node->operand_count == 1)
        return map_through(b, node->operands[0], node->results[0]->shape, node->attributes.maps[0]);
    return node->op == OP_ELEMENTWISE ? sink_map(b, node, data) : NULL;
}

static Value *rewrite_rows(Builder *b, Node *node, void *data)
{
    const Restructuring *r = data;
    if (node->op == OP_CONTRACT && node->operands[0]->id < r->counted)
        return rewrite_attention(b, node, r->schedule, r->uses);
    return node->op == OP_SCAN ? rewrite_scan(b, node) : NULL;
}

static Value *rewrite_functions(Builder *b, Node *node, void *data)
{
    const Restructuring *r = data;
    if (node->op == OP_ELEMENTWISE || node->op == OP_REDUCE)
        rewrite_logistic(b->program, node, r->uses);
    return NULL;
}

static Value *rewrite_rounded_sums(Builder *b, Node *node, void *data)
{
    bool applies = node->op == OP_ELEMENTWISE && has_one_use(data, node->operands[0]);
    return applies ? rewrite_rounded_sum(b, node) : NULL;
}

static Value *rewrite_rescales(Builder *b, Node *node, void *data)
{
    (void)data;
    return node->op == OP_ELEMENTWISE ? rewrite_fixed_point(b, node) : NULL;
}

static void rewrite_program(const Schedule *schedule, Value *(*rewrite)(Builder *, Node *, void *))
{
    Program *program = schedule->program;
    Restructuring r = {schedule, count_uses(program), program->value_count,
                       find_block_sums(program)};
    for (int i = 0; i < program->functions.count; i++)
        region_rewrite(program, program->functions.items[i]->body, rewrite, &r);
    prune(program);
}

void restructure(const Schedule *schedule)
{
    if (schedule->options.uses_xnnpack)
        delegate_to_xnnpack(schedule->program);
    rewrite_program(schedule, rewrite_rows);
    rewrite_program(schedule, rewrite_functions);
    rewrite_program(schedule, rewrite_tails);
    rewrite_program(schedule, rewrite_sums);
    if (!schedule->target->has_fixed_point) {
        rewrite_program(schedule, rewrite_rounded_sums);
        rewrite_program(schedule, rewrite_rescales);
    }
}
