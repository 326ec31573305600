/* A custom operator becomes a call of a C function that the user supplies. Its arguments are the
 * operator's name, a [type, sizes] pair for each result, and then the operator's own. Each of those
 * reaches the function as a named tensor. */
#include "operators/geometry.h"

#include <ctype.h>
#include <string.h>

/* "audio.resample.default" is audio_resample. */
static const char *function_name(Builder *b, Argument name)
{
    if (name.kind != ARGUMENT_STRING || !strchr(name.string, '.'))
        fail(b->context, "a custom operator needs a name with a namespace");
    bool is_reserved = !isalpha((unsigned char)*name.string) || !strncmp(name.string, "ingot", 5);
    char *text = format_string(b->context, "%s%s", is_reserved ? "custom_" : "", name.string);
    char *overload = strrchr(text, '.');
    if (overload != strchr(text, '.') && !strcmp(overload, ".default"))
        *overload = '\0';
    for (char *c = text; *c; c++)
        *c = isalnum((unsigned char)*c) ? *c : '_';
    return text;
}

static Value *text_as_bytes(Builder *b, const char *text)
{
    Array array = array_new(b->context, DTYPE_U8, 1, (int64_t[]){(int64_t)strlen(text) + 1});
    memcpy(array.data, text, array_bytes(&array));
    return ir_array(b, array);
}

static Value *numbers_as_vector(Builder *b, Argument list)
{
    DType dtype = promote_arguments(b, list.count, list.items);
    dtype = dtype_is_float(dtype) ? DTYPE_F64 : dtype;
    Value **items = NEW_ARRAY(b->context, Value *, list.count);
    for (int i = 0; i < list.count; i++)
        items[i] = flattened(b, argument_as(b, list.items[i], dtype));
    return ir_concat(b, list.count, items, 0);
}

typedef struct {
    ValueList values;
    LIST(Argument) names;
} Inputs;

/* A list of tensors gives several inputs of one name. None and an empty list give none. */
static void add_input(Builder *b, Inputs *inputs, const char *name, Argument argument)
{
    PortKind kind;
    Value *value;
    if (argument.kind == ARGUMENT_NONE)
        return;
    if (argument.kind == ARGUMENT_LIST &&
        !(argument.count && argument_is_number(argument.items[0]))) {
        for (int i = 0; i < argument.count; i++)
            add_input(b, inputs, name, argument.items[i]);
        return;
    }
    if (argument.kind == ARGUMENT_LIST)
        value = numbers_as_vector(b, argument);
    else if (argument.kind == ARGUMENT_STRING)
        value = text_as_bytes(b, argument.string);
    else
        value = argument_to_port(b, argument, &kind);
    PUSH(b->context, inputs->values, value);
    PUSH(b->context, inputs->names, (Argument){.name = name ? name : ""});
}

typedef struct {
    DType dtype;
    bool is_complex;
    Shape shape;
} ResultType;

static ResultType result_type(Builder *b, Argument pair)
{
    ResultType type = {0};
    if (pair.kind != ARGUMENT_LIST || pair.count != 2 || pair.items[0].kind != ARGUMENT_STRING ||
        pair.items[1].kind != ARGUMENT_LIST ||
        !dtype_parse(pair.items[0].string, &type.dtype, &type.is_complex))
        fail(b->context, "each result of a custom operator needs a known type and its sizes");
    for (int k = 0; k < pair.items[1].count; k++)
        shape_append(&type.shape,
                     checked_extent(b, argument_size(b, pair.items[1].items[k], "a size")));
    if (type.is_complex)
        shape_append(&type.shape, ir_size(b, 2));
    return type;
}

/* Nobody expects to have to write an operator that came with PyTorch or one of its libraries. */
static void warn_if_from_pytorch(Context *context, const char *name, const char *function)
{
    static const char *const families[] = {
        "torchao",
        "quantized",
        "_quantized",
        "quantized_decomposed",
        "quantization",
        "quant",
        "pt2e_quant",
        "onednn",
        "mkldnn",
        "mkldnn_prepacked",
        "mkl",
        "prepacked",
        "xnnpack",
        "sparse",
        "fbgemm",
        "torchaudio",
        "torchtext",
        "torchcodec_ns",
        "image",
        "executorch_prim",
        "dim_order_ops",
        "inductor",
        "inductor_prims",
        "rngprims",
        "debugprims",
        "export",
        "onnx",
        "onnx_symbolic",
        "c10d",
        "c10d_functional",
        "_c10d_functional",
        "_c10d_functional_autograd",
        "_dtensor",
        "fsdp",
        "symm_mem",
        "static_runtime",
        "streams",
        "_native",
    };
    size_t length = strcspn(name, ".");
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strlen(families[i]) != length || strncmp(name, families[i], length) != 0)
            continue;
        const char *subject = context->subject;
        context->subject = name;
        warn(context,
             "Ingot does not have this operator of PyTorch's, so the library calls the C function "
             "%s, and will not link unless you supply it. The header declares it",
             function);
        context->subject = subject;
    }
}

static Argument external(Builder *b, Call *call)
{
    const char *name = function_name(b, arg_at(call, 0));
    Argument pairs = arg_at(call, 1);
    if (pairs.kind != ARGUMENT_LIST || !pairs.count)
        fail(b->context, "a custom operator must have results");
    warn_if_from_pytorch(b->context, arg_at(call, 0).string, name);
    ResultType *types = NEW_ARRAY(b->context, ResultType, pairs.count);
    for (int i = 0; i < pairs.count; i++)
        types[i] = result_type(b, pairs.items[i]);
    Inputs inputs = {0};
    for (int i = 2; i < call->count; i++)
        add_input(b, &inputs, call->arguments[i].name, arg_at(call, i));

    Attributes attributes = {
        .name = name, .argument_count = inputs.names.count, .arguments = inputs.names.items};
    Node *node = ir_node(b, OP_EXTERNAL, inputs.values.count, inputs.values.items, attributes);
    Argument results = argument_list(b, pairs.count, pairs.items);
    for (int i = 0; i < results.count; i++) {
        Value *value = node_add_result(b->program, node, types[i].dtype, types[i].shape);
        results.items[i] = types[i].is_complex ? argument_complex(value) : argument_tensor(value);
    }
    return results;
}

static const Operator externals[] = {
    {"ingot.external", .general = external, .operands = OPERANDS_AS_GIVEN},
};
OPERATOR_GROUP(external, externals);
