/* Makes the function's inputs. Each dynamic size gets a symbol named for the first dimension that
 * has it, such as x_dim1, with the range that the program was exported for. */
#include "import/pt2/reader.h"

#include <string.h>

#define MAX_DIMENSION ((int64_t)1 << 48)

json_t *pt2_port_leaf(Reader *reader, int port)
{
    return keep_json(reader->context, json_pack("{si}", "port", port));
}

json_t *pt2_constant_leaf(Reader *reader, json_t *argument)
{
    const char *tag;
    json_t *value = expect_union(reader->context, argument, "a constant", &tag);
    if (json_is_object(value) && !strncmp(tag, "as_sym_", strlen("as_sym_")))
        return pt2_constant_leaf(reader, value);
    if (json_is_object(value) || json_is_array(value))
        fail(reader->context, "an input or output of the kind `%s` is not supported", tag);
    bool is_non_finite = !strcmp(tag, "as_float") && json_is_string(value);
    return keep_json(reader->context,
                     json_pack("{sO}", is_non_finite ? "constant_float" : "constant",
                               strcmp(tag, "as_none") ? value : json_null()));
}

static Range recorded_range(Reader *reader, const char *symbol)
{
    json_t *constraint =
        json_object_get(json_object_get(reader->root, "range_constraints"), symbol);
    json_t *low = json_object_get(constraint, "min_val");
    json_t *high = json_object_get(constraint, "max_val");
    Range range = {json_is_integer(low) ? json_integer_value(low) : INT64_MIN,
                   json_is_integer(high) ? json_integer_value(high) : INT64_MAX};
    if (range.high > MAX_DIMENSION)
        range.high = INT64_MAX;
    /* Dim.AUTO and Dim.DYNAMIC record "2 or more", which PyTorch itself does not enforce. */
    if (range.low == 2 && range.high == INT64_MAX)
        range.low = 1;
    if (range.low > range.high || range.low > MAX_DIMENSION)
        fail_damaged(reader->context, "the range of the size %s is empty", symbol);
    return range;
}

/* A symbol that stands alone for SymPy's while one expression is worked out. */
typedef struct {
    const char *name;
    Size symbol;
} Root;

static Size define_root(Reader *reader, const char *name, void *data)
{
    Root *root = data;
    if (root->name)
        return strcmp(root->name, name) ? NULL : root->symbol;
    *root = (Root){name, size_symbol(reader->context, "root", recorded_range(reader, name))};
    return root->symbol;
}

static void assert_equal(Builder *b, Argument x, Size y, const char *message)
{
    Value *holds =
        CALL_VALUE(b, "_operator.eq", argument_named("a", x), argument_named("b", argument_int(y)));
    call_append_assertion(b, argument_value(holds), message);
}

static Size new_dimension(Reader *reader, Function *function, const char *name, Range range,
                          const json_t *size)
{
    range.low = max_int(range.low, 0);
    if (range.high < range.low)
        fail_damaged(reader->context, "the size %s is negative", name);
    Size symbol = size_symbol(reader->context, name, range);
    json_t *hint = json_object_get(json_object_get(size, "as_expr"), "hint");
    hint = json_object_get(hint, "as_int");
    symbol->symbol->example = json_integer_value(hint);
    symbol->symbol->has_example = json_is_integer(hint) && symbol->symbol->example >= range.low &&
                                  symbol->symbol->example <= range.high;
    PUSH(reader->context, function->symbols, symbol);
    return symbol;
}

/* The first dimension with SymPy's symbol s is factor * s + offset. It becomes a symbol of ours, in
 * whose terms s is then known. */
static Size read_dimension(Reader *reader, Builder *b, Function *function, const char *name,
                           json_t *size)
{
    Context *context = reader->context;
    Root root = {0};
    Size expression = pt2_read_size(reader, size, define_root, &root);
    if (expression && size_is_constant(expression) &&
        (expression->value < 0 || expression->value > MAX_DIMENSION))
        fail_damaged(context, "the size %s is %s", name, size_text(expression));
    if (expression && (!root.name || !size_contains(expression, root.symbol)))
        return expression;

    Size factor = expression ? size_coefficient(expression, root.symbol) : NULL;
    if (!factor || !size_is_constant(factor) || factor->value <= 0)
        fail(context, "the size %s is not a multiple of one dynamic size plus a constant", name);
    Size offset = size_sub(expression, size_mul(factor, root.symbol));
    Size dimension = new_dimension(reader, function, name, size_range(expression), size);
    Size rest = size_sub(dimension, offset);
    table_set_string(reader->symbols, root.name, size_div(rest, factor));
    if (factor->value > 1)
        assert_equal(b, argument_int(size_mod(rest, factor)), ir_size(b, 0),
                     format_string(context, "%s must be a multiple of %s", size_text(rest),
                                   size_text(factor)));
    return dimension;
}

static Value *read_tensor_input(Reader *reader, Scope *scope, Function *function, const char *name)
{
    Context *context = reader->context;
    json_t *meta = pt2_tensor_meta(reader, scope, name);
    json_t *sizes = field_array(context, meta, "sizes");
    bool is_complex;
    DType dtype = pt2_dtype(reader, meta, &is_complex);
    Shape shape = {0};
    for (size_t k = 0; k < json_array_size(sizes); k++)
        shape_append(&shape, read_dimension(reader, &scope->builder, function,
                                            format_string(context, "%s_dim%zu", name, k),
                                            json_array_get(sizes, k)));
    if (is_complex)
        shape_append(&shape, size_constant(context, 2));
    shape_count(context, &shape); /* fails if it overflows */
    Port port = {.name = name, .kind = is_complex ? PORT_COMPLEX : PORT_TENSOR};
    return function_add_input(reader->program, function, port, dtype, shape);
}

static Value *read_scalar_input(Reader *reader, Function *function, const char *name,
                                const json_t *argument)
{
    Port port = {.name = name, .kind = PORT_INT};
    DType dtype = DTYPE_I64;
    if (json_object_get(argument, "as_sym_float")) {
        port.kind = PORT_FLOAT;
        dtype = DTYPE_F64;
    } else if (json_object_get(argument, "as_sym_bool")) {
        port.kind = PORT_BOOL;
        dtype = DTYPE_BOOL;
    }
    return function_add_input(reader->program, function, port, dtype, (Shape){0});
}

/* A dynamic integer has a range, or was found to equal some size. */
static void constrain_integer(Reader *reader, Scope *scope, const char *name, Value *input)
{
    Context *context = reader->context;
    Builder *b = &scope->builder;
    json_t *size =
        field_object(context, field_object(context, scope->graph, "sym_int_values"), name);
    Root root = {0};
    Size expression = pt2_read_size(reader, size, define_root, &root);
    if (!expression)
        return;
    if (!root.name) {
        assert_equal(b, argument_value(input), expression,
                     format_string(context, "%s must equal %s", name, size_text(expression)));
        return;
    }
    Range range = size_range(expression);
    Argument arguments[3] = {argument_named("size", argument_value(input))};
    int count = 1;
    if (range.low != INT64_MIN)
        arguments[count++] = argument_named("min", argument_int(ir_size(b, range.low)));
    if (range.high != INT64_MAX)
        arguments[count++] = argument_named("max", argument_int(ir_size(b, range.high)));
    call_append(b, "aten.sym_constrain_range.default", count, arguments);
}

json_t *pt2_read_inputs(Reader *reader, Scope *scope, Function *function, json_t *input_specs)
{
    Context *context = reader->context;
    json_t *leaves = keep_json(context, json_array());
    for (size_t i = 0; i < json_array_size(input_specs); i++) {
        const char *kind;
        json_t *spec = expect_union(context, json_array_get(input_specs, i), "an input", &kind);
        if (!strcmp(kind, "token"))
            pt2_define(reader, scope,
                       field_string(context, field_object(context, spec, "arg"), "name"),
                       CALL_VALUE(&scope->builder, "ingot.literal",
                                  argument_named("value", (Argument){.kind = ARGUMENT_NONE})));
        bool is_constant = !strcmp(kind, "constant_input");
        if (!is_constant && strcmp(kind, "user_input") != 0)
            continue;
        json_t *argument = field_object(context, spec, is_constant ? "value" : "arg");
        const char *name = pt2_argument_name(reader, argument);
        if (!name) {
            json_array_append(leaves, pt2_constant_leaf(reader, argument));
            continue;
        }
        json_array_append(leaves, pt2_port_leaf(reader, function->inputs.count));
        pt2_define(reader, scope, name,
                   json_object_get(argument, "as_tensor")
                       ? read_tensor_input(reader, scope, function, name)
                       : read_scalar_input(reader, function, name, argument));
    }
    for (int i = 0; i < function->inputs.count; i++)
        if (function->inputs.items[i].kind == PORT_INT)
            constrain_integer(reader, scope, function->inputs.items[i].name,
                              function->body->parameters.items[i]);
    return leaves;
}
