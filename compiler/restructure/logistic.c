/* x / (1 + exp(y)), as in sigmoid and SiLU. The sum hides a denormal power, and the quotient a huge
 * one, so the quick exponential serves. */
#include "operators/vocabulary.h"
#include "restructure/rewrites.h"

void rewrite_logistic(Program *program, const Node *node, const int *uses)
{
    const Value *sum = node->operands[node->operand_count - 1];
    if (!value_is_element(node->results[0], ELEMENT_DIV) || sum->dtype != DTYPE_F32 ||
        !value_is_element(sum, ELEMENT_ADD) || uses[sum->id] != 1)
        return;
    for (int i = 0; i < 2; i++) {
        const Value *power = sum->node->operands[i], *one = sum->node->operands[!i];
        if (!value_is_element(power, ELEMENT_EXP) || uses[power->id] != 1 ||
            !value_is(one, OP_FILL) || one->node->attributes.scalar.real != 1)
            continue;
        Builder before = builder_before(program, power->node);
        power->node->operands[0] = at_most(&before, power->node->operands[0], 89);
        power->node->attributes.element = ELEMENT_QUICK_EXP;
    }
}
