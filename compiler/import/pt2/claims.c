/* PyTorch turns the range that it assumes for each data-dependent size into assertions, and some of
 * those ranges are wrong: eager succeeds outside them. This recognises the wrong ones, and leaves
 * those that the model's author asked for with torch._check. */
#include "import/pt2/reader.h"

#include <string.h>

static const Node *producer(Argument argument)
{
    bool is_result = argument.kind == ARGUMENT_VALUE && value_is(argument.value, OP_CALL);
    return is_result ? argument.value->node : NULL;
}

static bool is_call(const Node *node, const char *name, int argument_count)
{
    return node && !strcmp(node->attributes.name, name) &&
           node->attributes.argument_count == argument_count;
}

/* The call that gives the tensor whose size `comparison` compares with a constant, or NULL. */
static const Node *measured_call(const Node *comparison)
{
    const Argument *operands = comparison->attributes.arguments;
    const Node *size = producer(operands[0]);
    if (operands[1].kind != ARGUMENT_INT || !is_call(size, "aten.sym_size.int", 2))
        return NULL;
    return producer(size->attributes.arguments[0]);
}

static json_t *recorded_sizes(const Reader *reader, Argument tensor)
{
    return json_object_get(table_get_pointer(reader->metas, tensor.value), "sizes");
}

static bool is_one(const json_t *size)
{
    return json_integer_value(json_object_get(size, "as_int")) == 1;
}

/* Whether broadcasting against `other` makes a tensor larger. */
static bool is_stretched(const Reader *reader, Argument tensor, Argument other)
{
    json_t *own = recorded_sizes(reader, tensor);
    json_t *others = recorded_sizes(reader, other);
    for (size_t back = 1; back <= json_array_size(others); back++)
        if ((back > json_array_size(own) ||
             is_one(json_array_get(own, json_array_size(own) - back))) &&
            !is_one(json_array_get(others, json_array_size(others) - back)))
            return true;
    return false;
}

bool pt2_is_doubtful_assertion(Reader *reader, const Scope *scope, const json_t *node)
{
    Context *context = reader->context;
    if (strcmp(field_string(context, node, "target"), "torch.ops.aten._assert_scalar.default") != 0)
        return false;
    json_t *input = json_array_get(field_array(context, node, "inputs"), 0);
    const char *name = pt2_argument_name(reader, json_object_get(input, "arg"));
    const Node *comparison = name ? producer(argument_value(pt2_value(reader, scope, name))) : NULL;
    if (!comparison)
        return false;

    /* Operators from outside ATen often claim "at least 2", which is an old default. */
    if (is_call(comparison, "_operator.ge", 2)) {
        const Node *source = measured_call(comparison);
        return source && strncmp(source->attributes.name, "aten.", strlen("aten.")) != 0 &&
               size_is(comparison->attributes.arguments[1].size, 2);
    }
    /* masked_select claims at most as many as its operand has, and forgets that it broadcasts. */
    if (is_call(comparison, "_operator.le", 2)) {
        const Node *source = measured_call(comparison);
        return is_call(source, "aten.masked_select.default", 2) &&
               is_stretched(reader, source->attributes.arguments[0],
                            source->attributes.arguments[1]);
    }
    return false;
}
