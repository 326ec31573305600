/* Reads the sizes of a .pt2, which are integers or SymPy's srepr of an expression, such as
 * "Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))". */
#include "import/pt2/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Products of sums are multiplied out, so the number of terms has a limit too. */
enum { MAX_DEPTH = 32, MAX_TERMS = 256, MAX_EXPONENT = 8 };

typedef struct {
    Reader *reader;
    const char *text, *at;
    SymbolDefiner define;
    void *data;
    bool is_unknown; /* it has a symbol that the inputs do not decide */
} Parser;

static NORETURN void fail_to_parse(const Parser *parser)
{
    fail(parser->reader->context, "the size expression \"%.200s\" is not supported", parser->text);
}

static bool accept(Parser *parser, const char *word)
{
    parser->at += strspn(parser->at, " ");
    if (strncmp(parser->at, word, strlen(word)) != 0)
        return false;
    parser->at += strlen(word);
    return true;
}

static void expect(Parser *parser, const char *word)
{
    if (!accept(parser, word))
        fail_to_parse(parser);
}

static Size parse_integer(Parser *parser)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(parser->at, &end, 10);
    if (errno || end == parser->at)
        fail_to_parse(parser);
    parser->at = end;
    expect(parser, ")");
    return size_constant(parser->reader->context, value);
}

static Size parse_symbol(Parser *parser)
{
    Reader *reader = parser->reader;
    int length = (int)strcspn(parser->at, "'");
    const char *name = format_string(reader->context, "%.*s", length, parser->at);
    parser->at += strcspn(parser->at, ")");
    expect(parser, ")");
    Size symbol = table_get_string(reader->symbols, name);
    if (!symbol && parser->define)
        symbol = parser->define(reader, name, parser->data);
    parser->is_unknown |= !symbol;
    return symbol ? symbol : size_constant(reader->context, 1);
}

static Size multiply(const Parser *parser, Size a, Size b)
{
    if ((int64_t)(a->count + 1) * (b->count + 1) > MAX_TERMS)
        fail_to_parse(parser);
    return size_mul(a, b);
}

static Size power(const Parser *parser, Size base, Size exponent)
{
    if (!size_is_constant(exponent) || exponent->value < 0 || exponent->value > MAX_EXPONENT)
        fail_to_parse(parser);
    Size result = size_constant(base->context, 1);
    for (int64_t i = 0; i < exponent->value; i++)
        result = multiply(parser, result, base);
    return result;
}

static Size parse_expression(Parser *parser, int depth)
{
    static const struct {
        const char *opening;
        Size (*apply)(Size, Size);
        Size (*apply_within_limits)(const Parser *, Size, Size);
    } functions[] = {
        {"Add(", size_add, NULL},        {"Mul(", NULL, multiply},
        {"Pow(", NULL, power},           {"PowByNatural(", NULL, power},
        {"FloorDiv(", size_div, NULL},   {"CleanDiv(", size_div, NULL},
        {"CeilDiv(", size_div_up, NULL}, {"Mod(", size_mod, NULL},
        {"PythonMod(", size_mod, NULL},  {"Min(", size_min, NULL},
        {"Max(", size_max, NULL},
    };
    if (accept(parser, "Integer("))
        return parse_integer(parser);
    if (accept(parser, "Symbol('"))
        return parse_symbol(parser);
    for (size_t i = 0; depth < MAX_DEPTH && i < COUNT_OF(functions); i++) {
        if (!accept(parser, functions[i].opening))
            continue;
        Size result = parse_expression(parser, depth + 1);
        for (int count = 1; count < MAX_TERMS && accept(parser, ","); count++) {
            Size next = parse_expression(parser, depth + 1);
            result = functions[i].apply ? functions[i].apply(result, next)
                                        : functions[i].apply_within_limits(parser, result, next);
        }
        expect(parser, ")");
        return result;
    }
    fail_to_parse(parser);
}

Size pt2_read_size(Reader *reader, json_t *size, SymbolDefiner define, void *data)
{
    Context *context = reader->context;
    const char *tag;
    json_t *value = expect_union(context, size, "a size", &tag);
    if (!strcmp(tag, "as_int"))
        return size_constant(context, expect_int(context, value, "a size"));
    const char *text = field_string(context, value, "expr_str");
    Parser parser = {reader, text, text, define, data, false};
    Size result = parse_expression(&parser, 0);
    if (*parser.at)
        fail_to_parse(&parser);
    return parser.is_unknown ? NULL : result;
}
