/* In an autocast region, the graph holds the calls as Python made them, without the casts that
 * PyTorch puts before each. The types that it records for their results tell what those were,
 * whatever the device and the release. */
#include "import/pt2/reader.h"

#include <string.h>

/* DTYPE_COUNT for anything but a tensor of a known type. A complex one gives that of its parts. */
static DType recorded_dtype(Reader *reader, const Value *value, bool *is_complex)
{
    DType dtype;
    json_t *meta = table_get_pointer(reader->metas, value);
    *is_complex = false;
    return meta && dtype_parse(pt2_dtype_name(reader, meta), &dtype, is_complex) ? dtype
                                                                                 : DTYPE_COUNT;
}

static bool is_narrow(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

/* Autocast leaves float64 alone. */
static bool is_eligible(Reader *reader, Argument argument, DType *dtype)
{
    bool is_complex;
    if (argument.kind != ARGUMENT_VALUE)
        return false;
    *dtype = recorded_dtype(reader, argument.value, &is_complex);
    return !is_complex && (*dtype == DTYPE_F32 || is_narrow(*dtype));
}

static bool has_narrow_operand(Reader *reader, int count, const Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        DType dtype;
        if (arguments[i].kind == ARGUMENT_LIST
                ? has_narrow_operand(reader, arguments[i].count, arguments[i].items)
                : is_eligible(reader, arguments[i], &dtype) && is_narrow(dtype))
            return true;
    }
    return false;
}

static Value *converted(Builder *b, Value *value, const char *type)
{
    return CALL_VALUE(b, "aten.to.dtype", argument_named("self", argument_value(value)),
                      argument_named("dtype", argument_string(type)));
}

static void cast_operands(Reader *reader, Builder *b, int count, Argument *arguments, DType wanted)
{
    for (int i = 0; i < count; i++) {
        DType dtype;
        if (arguments[i].kind == ARGUMENT_LIST)
            cast_operands(reader, b, arguments[i].count, arguments[i].items, wanted);
        else if (is_eligible(reader, arguments[i], &dtype) && dtype != wanted)
            arguments[i].value = converted(b, arguments[i].value, dtype_user_name(wanted));
    }
}

/* These narrow all their operands. Others, such as norms, take float32 weights for a narrow input.
 */
static bool is_product(const char *name)
{
    static const char *const stems[] = {
        "aten.conv",
        "aten._conv",
        "aten.linear.",
        "aten.matmul.",
        "aten.linalg_matmul.",
        "aten.mm.",
        "aten.bmm.",
        "aten.mv.",
        "aten.addmm.",
        "aten.addmv.",
        "aten.addbmm.",
        "aten.baddbmm.",
        "aten.einsum.",
        "aten.tensordot.",
        "aten.inner.",
        "aten.linalg_vecdot.",
        "aten.prelu.",
        "aten.lstm.",
        "aten.scaled_dot_product_attention.",
        "aten._native_multi_head_attention.",
    };
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        if (!strncmp(name, stems[i], strlen(stems[i])))
            return true;
    return false;
}

/* Whether the type of the result says nothing of the type in which the call computes. */
static bool sets_own_type(const Attributes *call)
{
    for (int i = 0; i < call->argument_count; i++)
        if (call->arguments[i].kind == ARGUMENT_REGION ||
            (call->arguments[i].kind != ARGUMENT_NONE && !strcmp(call->arguments[i].name, "dtype")))
            return true;
    return !strcmp(call->name, "ingot.external") ||
           !strncmp(call->name, "quantized", strlen("quantized"));
}

bool pt2_enables_autocast(const char *name, int count, const Argument *arguments)
{
    enum { ENABLED = 2 }; /* after the device and the type */
    return !strcmp(name, "higher_order.wrap_with_autocast") && count > ENABLED &&
           arguments[ENABLED].kind == ARGUMENT_BOOL && size_is(arguments[ENABLED].size, 1);
}

void pt2_autocast_operands(Reader *reader, Node *call)
{
    Attributes *a = &call->attributes;
    bool is_complex;
    DType result =
        call->result_count ? recorded_dtype(reader, call->results[0], &is_complex) : DTYPE_COUNT;
    bool narrows =
        is_narrow(result) &&
        (is_product(a->name) || !has_narrow_operand(reader, a->argument_count, a->arguments));
    Builder b = builder_before(reader->program, call);
    if ((narrows || result == DTYPE_F32) && !sets_own_type(a))
        cast_operands(reader, &b, a->argument_count, a->arguments, result);
}
