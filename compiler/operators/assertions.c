/* The model's own assertions, which become run-time checks, and annotations that mean nothing. */
#include "operators/operator.h"

#include <string.h>

static Argument nothing(Builder *b)
{
    return argument_list(b, 0, NULL);
}

static Argument assert_scalar(Builder *b, Call *call)
{
    Size holds = size_not(size_equal(arg_size(call, "self"), ir_size(b, 0)));
    ir_check(b, holds, CHECK_ASSERTION, "%s",
             arg_string_or(call, "assert_msg", "an assertion failed"));
    return nothing(b);
}

static Argument assert_tensor(Builder *b, Call *call)
{
    ir_check_all(b, argument_as(b, arg(call, "self"), DTYPE_BOOL), CHECK_ASSERTION,
                 arg_string_or(call, "assert_msg", "an assertion failed"));
    return nothing(b);
}

/* The variant is 1 for a size, which cannot be negative. */
static Argument constrain_range(Builder *b, Call *call)
{
    Size size = arg_size(call, "size");
    Size low = arg_size_or(call, "min", call->row->variant ? ir_size(b, 0) : size);
    Size high = arg_size_or(call, "max", size);
    ir_check(b, size_less_equal(low, size), CHECK_ASSERTION, "a value is below its minimum of %s",
             size_text(low));
    ir_check(b, size_less_equal(size, high), CHECK_ASSERTION, "a value is above its maximum of %s",
             size_text(high));
    return nothing(b);
}

static Argument annotation(Builder *b, Call *call)
{
    for (int i = 0; i < call->count; i++)
        arg_at(call, i);
    return nothing(b);
}

/* run_decompositions() orders calls that have effects by passing a token from one to the next.
 * Calls stay in order anyway. The arguments are the token, the operator and its own, without their
 * names. */
static Argument with_effects(Builder *b, Call *call)
{
    const char *check = "aten._linalg_check_errors.default";
    Argument name = arg_at(call, 1);
    if (name.kind != ARGUMENT_STRING || !strstr(name.string, check))
        fail(b->context, "the effects of %s are not supported",
             name.kind == ARGUMENT_STRING ? name.string : "this call");
    CALL_OPERATOR(call, check, argument_named("info", arg_at(call, 2)),
                  argument_named("api_name", arg_at(call, 3)));
    arg_ignore(call, "is_matrix");
    return argument_list(b, 2, (Argument[]){arg_at(call, 0), {.kind = ARGUMENT_NONE}});
}

static const Operator assertions[] = {
    {"aten._assert_scalar", .general = assert_scalar, .has_effect = true},
    {"aten._assert_async", .general = assert_tensor, .has_effect = true},
    {"aten.sym_constrain_range", .general = constrain_range, .has_effect = true},
    {"aten.sym_constrain_range_for_size", .general = constrain_range, .variant = 1,
     .has_effect = true},
    {"aten._assert_tensor_metadata", .general = annotation},
    {"higher_order.with_effects", .general = with_effects, .has_effect = true},
};
OPERATOR_GROUP(assertions, assertions);
