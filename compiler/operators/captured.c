/* The operators that only ingot.capture emits. */
#include "operators/regions.h"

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

static const Region *arg_body(Call *call)
{
    Argument body = arg(call, "body");
    if (body.kind != ARGUMENT_REGION)
        fail(call->builder->context, "`body` must be a function, but is %s",
             argument_description(body));
    return body.region;
}

static Argument run_body(Builder *b, Argument parameters, void *call)
{
    return call_region(call, b, arg_body(call), parameters.count, parameters.items);
}

static Argument loop(Builder *b, Call *call)
{
    Argument carried = arg_list(call, "carried"), given = arg_list(call, "names");
    const char **names = NEW_ARRAY(b->context, const char *, carried.count);
    for (int i = 0; i < carried.count; i++)
        names[i] = i < given.count && given.items[i].string ? given.items[i].string : "carried";
    return build_loop(b, &(LoopRequest){carried, names, call_observed(call, 0),
                                        call_observed(call, 1), run_body, call});
}

static Argument succeeds(Builder *b, Call *call)
{
    return argument_bool(build_attempt(b, run_body, call));
}

static const Operator captured[] = {
    {"ingot.succeeds", .general = succeeds, .tries = true},
    {"ingot.loop", .general = loop, .aliases = true, .takes_unused = true},
    {"ingot.guard", .general = guard, .has_effect = true},
    {"ingot.literal", .general = literal},
};
OPERATOR_GROUP(captured, captured);
