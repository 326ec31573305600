/* Where a sum hides a denormal power and none is huge, or a quotient hides that too, the quick
 * exponential serves. */
#include "operators/vocabulary.h"
#include "passes/logistic_form.h"
#include "restructure/rewrites.h"

/* sum(exp(x - max(x))), as in log_softmax. */
static void quicken_total(const Node *total, const int *uses)
{
    const Value *power = total->operands[0];
    if (total->attributes.element != ELEMENT_ADD || power->dtype != DTYPE_F32 ||
        !value_is_element(power, ELEMENT_EXP) || uses[power->id] != 1 ||
        !value_is_element(power->node->operands[0], ELEMENT_SUB))
        return;
    Value *const *parts = power->node->operands[0]->node->operands;
    if (!value_is(parts[1], OP_MAP) || parts[1]->node->operand_count > 1)
        return;
    const Value *peak = parts[1]->node->operands[0];
    Map broadcast = map_identity(&peak->shape);
    if (value_is(peak, OP_REDUCE) && peak->node->attributes.element == ELEMENT_MAX &&
        peak->node->operands[0] == parts[0] &&
        peak->node->attributes.axes == total->attributes.axes &&
        map_same(parts[1]->node->attributes.maps[0], &broadcast))
        power->node->attributes.element = ELEMENT_QUICK_EXP;
}

/* That, or x / (1 + exp(y)), as in sigmoid and SiLU. */
void rewrite_logistic(Program *program, const Node *node, const int *uses)
{
    if (node->op == OP_REDUCE) {
        quicken_total(node, uses);
        return;
    }
    Value *power = logistic_power(node);
    if (!power || uses[power->id] != 1 || uses[node->operands[1]->id] != 1)
        return;
    Builder before = builder_before(program, power->node);
    power->node->operands[0] = at_most(&before, power->node->operands[0], 89);
    power->node->attributes.element = ELEMENT_QUICK_EXP;
}
