/* Makes the untyped nodes that importers produce. */
#include "import/calls.h"

#include <string.h>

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

static void mark_ranges(Builder *b, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        Attributes *call = &node->attributes;
        if (node->op != OP_CALL)
            continue;
        bool may_have_float = false;
        for (int i = 0; i < call->argument_count; i++) {
            ArgumentKind kind = call->arguments[i].kind;
            may_have_float |= kind == ARGUMENT_FLOAT || kind == ARGUMENT_VALUE;
            if (kind == ARGUMENT_REGION)
                mark_ranges(b, call->arguments[i].region);
        }
        if (!may_have_float || strncmp(call->name, "aten.arange.", strlen("aten.arange.")) != 0)
            continue;
        /* It comes first, because an `out` must come last. */
        Argument *arguments = NEW_ARRAY(b->context, Argument, call->argument_count + 1);
        arguments[0] = argument_named("truncates", argument_bool(ir_size(b, 1)));
        memcpy(arguments + 1, call->arguments, (size_t)call->argument_count++ * sizeof *arguments);
        call->arguments = arguments;
    }
}

void calls_follow_release(Program *program, const char *release)
{
    if (release && strverscmp(release, "2.14") >= 0)
        return;
    for (int i = 0; i < program->functions.count; i++) {
        Builder b = builder_at_end(program, program->functions.items[i]->body);
        mark_ranges(&b, b.region);
    }
}
