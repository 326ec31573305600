/* Ingot cannot infer the results of a custom operator, so here alone it takes the types and shapes
 * that the file records. Where they cannot be worked out before the call, the operator stays
 * unsupported. */
#include "import/pt2/reader.h"

#include <string.h>

static bool is_custom(const char *name)
{
    static const char *const built_in[] = {
        "aten.", "prims.",    "prim.",  "higher_order.", "_operator.", "torch.",
        "math.", "builtins.", "ingot.", "torchvision.",  "torch_nn."};
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (!strncmp(name, built_in[i], strlen(built_in[i])))
            return false;
    Form form;
    return !operator_find(name, &form);
}

static const json_t *expression_of(const json_t *size)
{
    return json_object_get(json_object_get(size, "as_expr"), "expr_str");
}

/* A size that the inputs decide, or one of an operand's sizes. NONE if it is neither. */
static Argument result_size(Reader *reader, Builder *b, const Node *call, json_t *size)
{
    Size known = pt2_read_size(reader, size, NULL, NULL);
    if (known)
        return argument_int(known);
    for (int i = 0; i < call->attributes.argument_count; i++) {
        Argument operand = call->attributes.arguments[i];
        json_t *sizes = json_object_get(table_get_pointer(reader->metas, operand.value), "sizes");
        for (size_t k = 0; k < json_array_size(sizes); k++)
            if (json_equal(expression_of(json_array_get(sizes, k)), expression_of(size)))
                return argument_value(
                    CALL_VALUE(b, "aten.sym_size.int", argument_named("self", operand),
                               argument_named("dim", argument_int(ir_size(b, (int64_t)k)))));
    }
    return (Argument){.kind = ARGUMENT_NONE};
}

/* [type, sizes], or NONE. */
static Argument describe_result(Reader *reader, Builder *b, const Node *call, const Value *result)
{
    json_t *meta = table_get_pointer(reader->metas, result);
    json_t *sizes = json_object_get(meta, "sizes");
    Argument dims[MAX_RANK];
    int rank = (int)json_array_size(sizes);
    if (!meta || rank > MAX_RANK)
        return (Argument){.kind = ARGUMENT_NONE};
    for (int k = 0; k < rank; k++) {
        dims[k] = result_size(reader, b, call, json_array_get(sizes, (size_t)k));
        if (dims[k].kind == ARGUMENT_NONE)
            return dims[k];
    }
    Argument pair[] = {argument_string(pt2_dtype_name(reader, meta)), argument_list(b, rank, dims)};
    return argument_list(b, 2, pair);
}

void pt2_adapt_custom_call(Reader *reader, Node *call)
{
    Attributes *attributes = &call->attributes;
    if (!call->result_count || !is_custom(attributes->name))
        return;
    Builder b = builder_before(reader->program, call);
    Argument *results = NEW_ARRAY(b.context, Argument, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        results[i] = describe_result(reader, &b, call, call->results[i]);
        if (results[i].kind == ARGUMENT_NONE)
            return;
    }
    Argument *arguments = NEW_ARRAY(b.context, Argument, attributes->argument_count + 2);
    arguments[0] = argument_named("operator", argument_string(attributes->name));
    arguments[1] = argument_named("results", argument_list(&b, call->result_count, results));
    memcpy(arguments + 2, attributes->arguments,
           (size_t)attributes->argument_count * sizeof *arguments);
    *attributes = (Attributes){.name = "ingot.external",
                               .argument_count = attributes->argument_count + 2,
                               .arguments = arguments};
}
