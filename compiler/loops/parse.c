/* Reads what print.c writes. It checks only what building needs, and runs the verifier last. */
#include "ir/text/scanner.h"
#include "loops/loop.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LANES = 1 << 10, MOST_INSTRUCTIONS = 1 << 24 };

typedef struct {
    Scanner *s;
    Context *context;
    LoopModule *module;
    LoopFunction *function;
    Table *functions, *data; /* by name */
    Table *values;           /* by number */
} Parser;

/* Such as "pointer", "i64" or "f32x8". */
static LoopType parse_type(Parser *p)
{
    const char *word = scan_word(p->s);
    if (!strcmp(word, "void") || !strcmp(word, "pointer"))
        return *word == 'v' ? loop_void_type() : loop_pointer_type();
    size_t length = strcspn(word, "x");
    char *end = (char *)word + length;
    long lanes = *end ? strtol(end + 1, &end, 10) : 1;
    for (DType dtype = 0; dtype < DTYPE_COUNT && !*end && lanes > 0 && lanes <= MOST_LANES; dtype++)
        if (strlen(dtype_name(dtype)) == length && !strncmp(word, dtype_name(dtype), length))
            return loop_type(dtype, (int)lanes);
    scan_fail(p->s, "'%s' is not a type", word);
}

static int parse_number(Parser *p)
{
    scan_expect(p->s, '%');
    return scan_integer_below(p->s, MOST_INSTRUCTIONS);
}

/* With its "%N: type", if it has a result. One without gets its number from number_statements(). */
static Instruction *parse_result(Parser *p)
{
    Instruction *x = NEW(p->context, Instruction);
    *x = (Instruction){.id = -1, .type = loop_void_type()};
    if (scan_peek(p->s) != '%')
        return x;
    x->id = parse_number(p);
    if (table_get(p->values, &x->id, sizeof x->id))
        scan_fail(p->s, "%%%d is defined twice", x->id);
    table_set(p->values, &x->id, sizeof x->id, x);
    p->function->instruction_count = (int)max_int(p->function->instruction_count, x->id + 1);
    scan_expect(p->s, ':');
    x->type = parse_type(p);
    return x;
}

static ElementOp parse_element(Parser *p)
{
    ElementOp op = scan_accept_element(p->s);
    if (op == ELEMENT_COUNT)
        scan_fail(p->s, "expected an operation");
    return op;
}

static void parse_operation(Parser *p, Instruction *x)
{
    x->op = LOOP_CONSTANT;
    while (x->op < LOOP_OP_COUNT &&
           (x->op == LOOP_ELEMENT || !scan_accept_word(p->s, loop_op_name(x->op))))
        x->op++;
    x->op = x->op == LOOP_OP_COUNT ? LOOP_ELEMENT : x->op;
    if (x->op == LOOP_ELEMENT || x->op == LOOP_REDUCE)
        x->element = parse_element(p);
    Block operands = {0};
    while (scan_peek(p->s) == '%') {
        int number = parse_number(p);
        PUSH(p->context, operands, table_get(p->values, &number, sizeof number));
        if (!operands.items[operands.count - 1])
            scan_fail(p->s, "%%%d is not defined", number);
    }
    x->operand_count = operands.count;
    x->operands = operands.items;
}

/* "$N in [LOW..HIGH]", where either end may be left out. */
static Size parse_definition(Parser *p)
{
    Scanner *s = p->s;
    const char *name = scan_symbol_name(s);
    scan_expect_word(s, "in");
    scan_expect(s, '[');
    Range range = {scan_sees_integer(s) ? scan_integer(s) : INT64_MIN, INT64_MAX};
    scan_expect(s, '.');
    scan_expect(s, '.');
    range.high = scan_sees_integer(s) ? scan_integer(s) : INT64_MAX;
    scan_expect(s, ']');
    if (range.low > range.high)
        scan_fail(s, "%s has an empty range", name);
    Size symbol = table_get_string(s->symbols, name);
    if (!symbol)
        table_set_string(s->symbols, name, symbol = size_symbol(p->context, "bound", range));
    return symbol;
}

static void parse_attributes(Parser *p, Instruction *x)
{
    Scanner *s = p->s;
    if (x->op == LOOP_BIND || x->op == LOOP_FOR)
        x->symbol = parse_definition(p);
    if (x->op == LOOP_FOR) {
        scan_expect_word(s, "from");
        x->size = scan_size(s);
        scan_expect_word(s, "to");
        x->end = scan_size(s);
        scan_expect_word(s, "by");
    } else if (scan_accept(s, '[')) {
        x->size = scan_size(s);
        scan_expect(s, ']');
    }
    if (scan_accept_word(s, "active"))
        x->active = scan_size(s);

    if (x->op == LOOP_CONSTANT && dtype_is_float(x->type.dtype)) {
        x->scalar = scalar_from_double(x->type.dtype, scan_real(s));
    } else if (x->op == LOOP_CONSTANT) {
        x->scalar = scalar_from_int(x->type.dtype, scan_integer(s));
    } else if (x->op == LOOP_SHUFFLE) {
        int *picks = NEW_ARRAY(p->context, int, x->type.lanes);
        for (int i = 0; i < x->type.lanes; i++)
            picks[i] = scan_integer_below(s, INT_MAX);
        x->picks = picks;
    } else if (scan_sees_integer(s)) {
        x->number = scan_integer(s);
    }
    if (scan_accept(s, '@')) {
        const char *name = scan_word(s);
        x->function = table_get_string(p->functions, name);
        x->data = table_get_string(p->data, name);
        x->name = x->function || x->data ? NULL : name;
    }
}

static void parse_block(Parser *p, Block *block);

static Instruction *parse_instruction(Parser *p)
{
    Instruction *x = parse_result(p);
    if (x->id >= 0)
        scan_expect(p->s, '=');
    parse_operation(p, x);
    parse_attributes(p, x);
    if (x->op == LOOP_FOR || x->op == LOOP_IF)
        parse_block(p, x->blocks[0] = NEW(p->context, Block));
    if (x->op == LOOP_IF) {
        x->blocks[1] = NEW(p->context, Block);
        if (scan_accept_word(p->s, "else"))
            parse_block(p, x->blocks[1]);
    }
    scan_expect(p->s, '\n');
    return x;
}

static void parse_block(Parser *p, Block *block)
{
    Scanner *s = p->s;
    scan_enter(s);
    scan_expect(s, '{');
    for (scan_blank_lines(s); !scan_accept(s, '}'); scan_blank_lines(s))
        PUSH(p->context, *block, parse_instruction(p));
    scan_leave(s);
}

static void number_statements(LoopFunction *function, const Block *block)
{
    for (int i = 0; i < block->count; i++) {
        Instruction *x = block->items[i];
        x->id = x->id < 0 ? function->instruction_count++ : x->id;
        for (size_t k = 0; k < COUNT_OF(x->blocks) && x->blocks[k]; k++)
            number_statements(function, x->blocks[k]);
    }
}

static const char *parse_new_name(Parser *p)
{
    scan_expect(p->s, '@');
    const char *name = scan_word(p->s);
    if (table_get_string(p->functions, name) || table_get_string(p->data, name))
        scan_fail(p->s, "@%s is defined twice", name);
    return name;
}

static LoopFunction *parse_function(Parser *p)
{
    Scanner *s = p->s;
    LoopFunction *function = p->function = NEW(p->context, LoopFunction);
    function->name = parse_new_name(p);
    p->values = table_new(p->context);
    s->symbols = table_new(p->context);
    scan_expect(s, '(');
    while (scan_more(s, function->parameters.count, ')')) {
        if (scan_peek(s) != '%')
            scan_fail(s, "expected a parameter");
        PUSH(p->context, function->parameters, parse_result(p));
    }
    scan_expect(s, '-');
    scan_expect(s, '>');
    function->result = parse_type(p);
    parse_block(p, &function->body);
    number_statements(function, &function->body);
    table_set_string(p->functions, function->name, function);
    loop_function_add(p->module, function);
    return function;
}

static LoopData *parse_data(Parser *p)
{
    Scanner *s = p->s;
    const char *name = parse_new_name(p);
    scan_expect_word(s, "aligned");
    int alignment = scan_integer_below(s, INT_MAX);
    LIST(uint8_t) bytes = {0};
    scan_expect(s, '=');
    scan_expect(s, '[');
    while (scan_more(s, bytes.count, ']'))
        PUSH(p->context, bytes, (uint8_t)scan_integer_below(s, UINT8_MAX + 1));
    LoopData *data = loop_data_add(p->module, name, bytes.items, (size_t)bytes.count, alignment);
    table_set_string(p->data, name, data);
    return data;
}

LoopModule *loop_module_parse(Context *context, const char *text, size_t length)
{
    static const char *const index_types[] = {"i32", "i64", NULL};
    Scanner scanner = scanner_new(context, text, length), *s = &scanner;
    s->what = "loops";
    scan_blank_lines(s);
    scan_expect_word(s, "index");
    int pointer_bytes = 4 << scan_choice(s, index_types, "i32 or i64");
    Parser p = {.s = s,
                .context = context,
                .module = loop_module_new(context, pointer_bytes),
                .functions = table_new(context),
                .data = table_new(context)};
    for (scan_blank_lines(s); s->at < s->end; scan_blank_lines(s)) {
        bool is_exported = scan_accept_word(s, "export");
        if (scan_accept_word(s, "data")) {
            parse_data(&p)->is_exported = is_exported;
            continue;
        }
        bool is_cold = scan_accept_word(s, "cold");
        scan_expect_word(s, "function");
        LoopFunction *function = parse_function(&p);
        function->is_exported = is_exported;
        function->is_cold = is_cold;
    }
    const char *problem = loop_module_verify(p.module);
    if (problem)
        fail(context, "the loops are not valid: %s", problem);
    return p.module;
}
