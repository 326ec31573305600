/* The operators that only ingot.capture emits. */
#include "operators/operator.h"

/* Python went one way on `condition` in every example, so only that way was recorded. */
static Argument guard(Builder *b, Call *call)
{
    Size is_false = size_equal(arg_size(call, "condition"), ir_size(b, 0));
    Size holds = arg_bool_or(call, "expected", true) ? size_not(is_false) : is_false;
    ir_check(b, holds, CHECK_PATH, "%s",
             arg_string_or(call, "message", "no example took this path"));
    return argument_list(b, 0, NULL);
}

/* Gives a number a name, so that a region can yield it. */
static Argument literal(Builder *b, Call *call)
{
    (void)b;
    return arg(call, "value");
}

static const Operator captured[] = {
    {"ingot.guard", .general = guard, .has_effect = true},
    {"ingot.literal", .general = literal},
};
OPERATOR_GROUP(captured, captured);
