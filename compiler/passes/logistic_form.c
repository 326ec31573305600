#include "passes/logistic_form.h"

Value *logistic_power(const Node *node)
{
    if (node->op != OP_ELEMENTWISE || node->attributes.element != ELEMENT_DIV)
        return NULL;
    const Value *sum = node->operands[1];
    for (int i = 0; i < 2 && sum->dtype == DTYPE_F32 && value_is_element(sum, ELEMENT_ADD); i++) {
        Value *power = sum->node->operands[i], *one = sum->node->operands[!i];
        if (value_is_element(power, ELEMENT_EXP) && value_is(one, OP_FILL) &&
            one->node->attributes.scalar.real == 1)
            return power;
    }
    return NULL;
}
