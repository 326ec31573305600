/* A graph is right only for input sizes that take the path that was traced. torch.export records
 * those conditions as Python expressions, such as "L['x'].size()[2] % 8 != 0". This parses each
 * into calls of Python's operators, and checks it at run time. Nothing is executed. */
#include "import/pt2/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/text.h"

enum { MAX_DEPTH = 200 };

typedef struct {
    Builder *builder;
    const Table *inputs; /* by their keys joined with underscores: "batch_ids_0" */
    const char *text, *at;
    int depth;
} Parser;

typedef enum {
    LEVEL_CHOICE,
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_BIT_OR,
    LEVEL_BIT_XOR,
    LEVEL_BIT_AND,
    LEVEL_SHIFT,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_SIGN,
    LEVEL_POWER,
} Level;

/* A token comes before any that it starts with. */
static const struct {
    const char *token, *name;
    Level level;
} infixes[] = {
    {"or ", "or_", LEVEL_OR},        {"and ", "and_", LEVEL_AND},
    {"**", "pow", LEVEL_POWER},      {"//", "floordiv", LEVEL_PRODUCT},
    {"<<", "lshift", LEVEL_SHIFT},   {">>", "rshift", LEVEL_SHIFT},
    {"==", "eq", LEVEL_COMPARISON},  {"!=", "ne", LEVEL_COMPARISON},
    {"<=", "le", LEVEL_COMPARISON},  {">=", "ge", LEVEL_COMPARISON},
    {"<", "lt", LEVEL_COMPARISON},   {">", "gt", LEVEL_COMPARISON},
    {"|", "or_", LEVEL_BIT_OR},      {"^", "xor", LEVEL_BIT_XOR},
    {"&", "and_", LEVEL_BIT_AND},    {"+", "add", LEVEL_SUM},
    {"-", "sub", LEVEL_SUM},         {"*", "mul", LEVEL_PRODUCT},
    {"/", "truediv", LEVEL_PRODUCT}, {"%", "mod", LEVEL_PRODUCT},
};

static NORETURN void refuse(const Parser *parser)
{
    fail(parser->builder->context,
         "the model was exported on the condition \"%.200s\", which Ingot cannot check. Save the "
         "model with ingot.capture instead",
         parser->text);
}

static bool sees(Parser *parser, const char *token)
{
    parser->at += strspn(parser->at, " ");
    return !strncmp(parser->at, token, strlen(token));
}

static bool accept(Parser *parser, const char *token)
{
    bool found = sees(parser, token);
    parser->at += found ? strlen(token) : 0;
    return found;
}

static void expect(Parser *parser, const char *token)
{
    if (!accept(parser, token))
        refuse(parser);
}

static const char *take(Parser *parser, size_t length)
{
    parser->at += length;
    return format_string(parser->builder->context, "%.*s", (int)length, parser->at - length);
}

static Argument apply(Parser *parser, const char *name, int count, Argument *operands)
{
    static const char *const names[] = {"a", "b", "c"};
    ASSERT(count <= (int)COUNT_OF(names));
    for (int i = 0; i < count; i++)
        operands[i].name = names[i];
    Builder *b = parser->builder;
    return argument_value(call_add_result(b, call_append(b, name, count, operands)));
}

static Argument parse_expression(Parser *parser, Level level);

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static Argument parse_number(Parser *parser)
{
    char *integer_end;
    char *float_end;
    double real = strtod(parser->at, &float_end);
    errno = 0;
    int64_t integer = strtoll(parser->at, &integer_end, 10);
    parser->at = float_end;
    return errno || integer_end != float_end ? argument_float(real)
                                             : argument_int(ir_size(parser->builder, integer));
}

/* After "L": keys and attributes that lead to an input, then perhaps ".size()[k]". */
static Argument parse_input(Parser *parser)
{
    Builder *b = parser->builder;
    Text path = text_new(b->context);
    size_t first_length = 0;
    while (!sees(parser, ".size()") && (sees(parser, "[") || sees(parser, "."))) {
        const char *key;
        if (accept(parser, "['")) {
            key = take(parser, strcspn(parser->at, "'"));
            expect(parser, "']");
        } else {
            bool is_index = *parser->at++ == '[';
            key = take(parser, strspn(parser->at, WORD));
            expect(parser, is_index ? "]" : "");
        }
        text_print(&path, path.length ? "_%s" : "%s", key);
        first_length = first_length ? first_length : path.length;
    }
    Value *input = table_get_string(parser->inputs, path.data);
    if (!input && first_length < path.length) /* an item of **kwargs goes by its own name */
        input = table_get_string(parser->inputs, path.data + first_length + 1);
    if (!input)
        refuse(parser);
    if (!accept(parser, ".size()["))
        return argument_value(input);
    Argument axis = parse_expression(parser, LEVEL_CHOICE);
    expect(parser, "]");
    return argument_value(CALL_VALUE(b, "aten.sym_size.int",
                                     argument_named("self", argument_value(input)),
                                     argument_named("dim", axis)));
}

static const char *function_name(Context *context, const char *name)
{
    static const char *const builtins[][2] = {
        {"max", "torch.sym_max"},     {"min", "torch.sym_min"}, {"abs", "_operator.abs"},
        {"float", "torch.sym_float"}, {"int", "torch.sym_int"}, {"round", "builtins.round"},
    };
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (!strcmp(name, builtins[i][0]))
            return builtins[i][1];
    if (!strncmp(name, "torch._sym_", strlen("torch._sym_")))
        return format_string(context, "math.%s", name + strlen("torch._sym_"));
    return name;
}

/* max and min take any number of operands. */
static Argument parse_call(Parser *parser, const char *name)
{
    Argument result = parse_expression(parser, LEVEL_CHOICE);
    if (accept(parser, ")"))
        return apply(parser, name, 1, &result);
    while (accept(parser, ","))
        result =
            apply(parser, name, 2, (Argument[]){result, parse_expression(parser, LEVEL_CHOICE)});
    expect(parser, ")");
    return result;
}

static Argument parse_operand(Parser *parser)
{
    if (accept(parser, "(")) {
        Argument inner = parse_expression(parser, LEVEL_CHOICE);
        expect(parser, ")");
        return inner;
    }
    if (accept(parser, "-"))
        return apply(parser, "_operator.neg", 1,
                     (Argument[]){parse_expression(parser, LEVEL_SIGN)});
    if (accept(parser, "not "))
        return apply(parser, "torch.sym_not", 1, (Argument[]){parse_expression(parser, LEVEL_NOT)});
    if (*parser->at >= '0' && *parser->at <= '9')
        return parse_number(parser);
    const char *word = take(parser, strspn(parser->at, WORD "."));
    if (!strcmp(word, "L"))
        return parse_input(parser);
    if (!strcmp(word, "True") || !strcmp(word, "False"))
        return argument_bool(ir_size(parser->builder, *word == 'T'));
    expect(parser, "(");
    return parse_call(parser, function_name(parser->builder->context, word));
}

/* Takes the operators that bind at least as tightly as `level`. */
static Argument parse_expression(Parser *parser, Level level)
{
    if (++parser->depth > MAX_DEPTH)
        refuse(parser);
    Argument left = parse_operand(parser);
    for (;;) {
        size_t i = 0;
        while (i < COUNT_OF(infixes) && !sees(parser, infixes[i].token))
            i++;
        if (i == COUNT_OF(infixes) || infixes[i].level < level)
            break;
        accept(parser, infixes[i].token);
        Level next = infixes[i].level == LEVEL_POWER ? LEVEL_SIGN : infixes[i].level + 1;
        const char *name = format_string(parser->builder->context, "_operator.%s", infixes[i].name);
        left = apply(parser, name, 2, (Argument[]){left, parse_expression(parser, next)});
    }
    if (level == LEVEL_CHOICE && accept(parser, "if ")) {
        Argument condition = parse_expression(parser, LEVEL_OR);
        expect(parser, "else ");
        left = apply(parser, "torch.sym_ite", 3,
                     (Argument[]){condition, left, parse_expression(parser, LEVEL_CHOICE)});
    }
    parser->depth--;
    return left;
}

typedef struct {
    Context *context;
    const Function *function;
    const json_t *leaves;
    size_t leaf_count; /* those seen so far */
    Table *inputs;
} Namer;

/* Names the inputs below a node of PyTorch's tree spec. A dict's context lists its keys. */
static void name_leaves(Namer *namer, const json_t *tree, const char *path)
{
    Context *context = namer->context;
    if (json_is_null(json_object_get(tree, "type"))) {
        size_t leaf = namer->leaf_count++;
        json_t *port = json_object_get(json_array_get(namer->leaves, leaf), "port");
        if (!port)
            return;
        Value *input = namer->function->body->parameters.items[json_integer_value(port)];
        table_set_string(namer->inputs, path, input);
        table_set_string(namer->inputs, format_string(context, "flat_args_%zu", leaf), input);
        return;
    }
    const char *text = json_string_value(json_object_get(tree, "context"));
    json_t *keys = text && *text == '[' ? parse_json(context, "in_spec", text, strlen(text)) : NULL;
    json_t *children = json_object_get(tree, "children_spec");
    for (size_t i = 0; i < json_array_size(children); i++) {
        json_t *key = json_array_get(keys, i);
        long long number = json_is_integer(key) ? json_integer_value(key) : (long long)i;
        name_leaves(namer, json_array_get(children, i),
                    json_is_string(key)
                        ? format_string(context, "%s_%s", path, json_string_value(key))
                        : format_string(context, "%s_%lld", path, number));
    }
}

/* The graph's own names for inputs are made from the same keys, but may have been adjusted. */
static Table *name_inputs(Context *context, const Function *function, json_t *structure)
{
    Namer namer = {context, function, json_object_get(structure, "inputs"), 0, table_new(context)};
    for (int i = 0; i < function->inputs.count; i++)
        table_set_string(namer.inputs, function->inputs.items[i].name,
                         function->body->parameters.items[i]);
    const char *text = field_string(context, structure, "in_spec");
    json_t *tree = json_array_get(parse_json(context, "in_spec", text, strlen(text)), 1);
    json_t *names = json_object_get(structure, "arg_names");
    size_t position = 0;
    for (size_t half = 0; half < 2; half++) {
        json_t *arguments = json_array_get(json_object_get(tree, "children_spec"), half);
        json_t *children = json_object_get(arguments, "children_spec");
        for (size_t i = 0; i < json_array_size(children); i++) {
            const char *name = json_string_value(json_array_get(names, position++));
            name_leaves(&namer, json_array_get(children, i), name ? name : "");
        }
    }
    return namer.inputs;
}

void pt2_read_guards(Reader *reader, Scope *scope, const Function *function, json_t *structure)
{
    Context *context = reader->context;
    json_t *guards = json_object_get(reader->root, "guards_code");
    Table *inputs = json_array_size(guards) ? name_inputs(context, function, structure) : NULL;
    for (size_t i = 0; i < json_array_size(guards); i++) {
        const char *text = expect_string(context, json_array_get(guards, i), "a guard");
        if (strstr(text, ".stride()") || strstr(text, ".storage_offset()"))
            continue; /* inputs reach the library in one layout, whatever the caller's was */
        Parser parser = {&scope->builder, inputs, text, text, 0};
        Argument holds = parse_expression(&parser, LEVEL_CHOICE);
        if (*parser.at)
            refuse(&parser);
        const char *message = format_string(context, "the model was exported only for %s", text);
        call_append_assertion(&scope->builder, holds, message);
    }
}
