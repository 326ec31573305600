/* Makes the untyped nodes that importers produce. */
#include "import/calls.h"

Argument argument_value(Value *value)
{
    return (Argument){.kind = ARGUMENT_VALUE, .value = value};
}

Node *call_append(Builder *b, const char *name, int count, const Argument *arguments)
{
    Attributes attributes = {.name = name,
                             .argument_count = count,
                             .arguments = argument_list(b, count, arguments).items};
    return ir_node(b, OP_CALL, 0, NULL, attributes);
}

Value *call_add_result(Builder *b, Node *node)
{
    return node_add_result(b->program, node, DTYPE_COUNT, (Shape){0});
}

void call_append_assertion(Builder *b, Argument condition, const char *message)
{
    Argument arguments[] = {argument_named("self", condition),
                            argument_named("assert_msg", argument_string(message))};
    call_append(b, "aten._assert_scalar.default", COUNT_OF(arguments), arguments);
}
