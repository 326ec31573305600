/* Calls the user's C function for a custom operator, with its operands described on the stack as
 * IngotOperands. */
#include "lower/entry.h"
#include "restructure/restructure.h"
#include "runtime/ingot.h"

#include <string.h>

enum { OPERAND_WORDS = 5 };
_Static_assert(sizeof(IngotOperand) == OPERAND_WORDS * sizeof(void *), "each field is one word");
_Static_assert(INGOT_BOOL + DTYPE_F64 == INGOT_FLOAT64, "both list the types in one order");

static Instruction *word(LoopBuilder *b, int64_t value)
{
    return loop_integer(b, loop_index_type(b), value);
}

/* With `names` NULL, they are empty. */
static Instruction *describe(EntryBuilder *e, LoopBuilder *b, int count, Value *const *values,
                             const Argument *names)
{
    int word_bytes = dtype_bytes(b->module->index_dtype);
    Instruction *operands = loop_local(b, max_int(count, 1) * OPERAND_WORDS * word_bytes);
    for (int i = 0; i < count; i++) {
        const Shape *shape = &values[i]->shape;
        Instruction *dims = loop_local(b, max_int(shape->rank, 1) * dtype_bytes(DTYPE_I64));
        for (int k = 0; k < shape->rank; k++)
            loop_store(b, dims, size_constant(e->context, k),
                       loop_size(b, DTYPE_I64, shape->dims[k]));
        const char *name = names && names[i].name ? names[i].name : "";
        int64_t offset = weights_add(e->lowering, NULL, name, (int64_t)strlen(name) + 1);
        Instruction *fields[OPERAND_WORDS] = {0};
        fields[0] = entry_pointer(e, b, (Address){.weight_offset = offset});
        fields[1] = entry_value_pointer(e, b, values[i]);
        fields[2] = dims;
        fields[3] = word(b, shape->rank);
        fields[4] = word(b, INGOT_BOOL + values[i]->dtype);
        for (int k = 0; k < OPERAND_WORDS; k++)
            loop_store(b, operands, size_constant(e->context, i * OPERAND_WORDS + k), fields[k]);
    }
    return operands;
}

void entry_lower_external(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    const Attributes *attributes = &node->attributes;
    bool has_names = attributes->argument_count == node->operand_count;
    bool is_xnnpack = !strcmp(attributes->name, XNNPACK_FUNCTION);
    Instruction *user = loop_call_named(
        b, loop_pointer_type(), is_xnnpack ? "ingot_context_of" : "ingot_user_of", 1, &e->run);
    Instruction *inputs = describe(e, b, node->operand_count, node->operands,
                                   has_names ? attributes->arguments : NULL);
    Instruction *outputs = describe(e, b, node->result_count, node->results, NULL);
    Instruction *input_count = word(b, node->operand_count);
    Instruction *arguments[] = {user, inputs, input_count, outputs, word(b, node->result_count)};
    LoopType int32 = loop_type(DTYPE_I32, 1);
    Instruction *status =
        loop_call_named(b, int32, attributes->name, COUNT_OF(arguments), arguments);
    Instruction *succeeded = loop_binary(b, ELEMENT_EQ, status, loop_integer(b, int32, 0));
    entry_require(
        e, b, loop_bind(b, succeeded, (Range){0, 1}), CHECK_EXTERNAL,
        is_xnnpack ? "XNNPACK could not allocate or run this layer"
                   : format_string(e->context, "the custom operator %s failed", attributes->name));
    if (is_xnnpack)
        return;

    Lowered *lowered = e->lowering->lowered;
    for (int i = 0; i < lowered->externals.count; i++)
        if (!strcmp(lowered->externals.items[i]->attributes.name, attributes->name))
            return;
    PUSH(e->context, lowered->externals, node);
}
