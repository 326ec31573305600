/* Prints the loop IR. Symbols are numbered as they are defined and the terms of a size are sorted
 * by their text, so that two functions built alike print alike. A symbol's range is printed too,
 * because code generation relies on it. */
#include "loops/loop.h"
#include "support/table.h"
#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Context *context;
    Text text;
    Table *size_texts;
    int symbol_count;
} Printer;

const char *loop_op_name(LoopOp op)
{
    static const char *const names[] = {
#define X(id, name) name,
        LOOP_OPS(X)
#undef X
    };
    return names[op];
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *size_name(Printer *p, Size size);

static const char *compound_name(Printer *p, Size size)
{
    static const struct {
        const char *open, *between;
    } forms[] = {
        [SIZE_SUM] = {"(", " + "},
        [SIZE_PRODUCT] = {"(", "*"},
        [SIZE_DIV] = {"(", "/"},
        [SIZE_MOD] = {"(", "%"},
        [SIZE_MINIMUM] = {"min(", ", "},
        [SIZE_MAXIMUM] = {"max(", ", "},
        [SIZE_NONNEGATIVE] = {"nonnegative(", ""},
    };
    const char **parts = NEW_ARRAY(p->context, const char *, size->count);
    for (int i = 0; i < size->count; i++) {
        parts[i] = size_name(p, size->operands[i]);
        if (size->kind == SIZE_SUM && size->coefficients[i] != 1)
            parts[i] = format_string(p->context, "%s*%" PRId64, parts[i], size->coefficients[i]);
    }
    if (size->kind != SIZE_DIV && size->kind != SIZE_MOD)
        qsort((void *)parts, (size_t)size->count, sizeof(*parts), compare_strings);

    Text text = text_new(p->context);
    for (int i = 0; i < size->count; i++)
        text_print(&text, "%s%s", i ? forms[size->kind].between : forms[size->kind].open, parts[i]);
    if (size->kind == SIZE_SUM && size->value != 0)
        text_print(&text, " + %" PRId64, size->value);
    text_print(&text, ")");
    return text.data;
}

static const char *size_name(Printer *p, Size size)
{
    const char *name = table_get_pointer(p->size_texts, size);
    if (!name) {
        bool is_leaf = size->kind <= SIZE_INDEX;
        name = is_leaf ? size_text(size) : compound_name(p, size);
        table_set_pointer(p->size_texts, size, name);
    }
    return name;
}

static void print_definition(Printer *p, Size symbol)
{
    const char *name = table_get_pointer(p->size_texts, symbol);
    if (!name) {
        name = format_string(p->context, "$%d", p->symbol_count++);
        table_set_pointer(p->size_texts, symbol, name);
    }
    Range range = size_range(symbol);
    text_print(&p->text, " %s in [", name);
    if (range.low != INT64_MIN)
        text_print(&p->text, "%" PRId64, range.low);
    text_print(&p->text, "..");
    if (range.high != INT64_MAX)
        text_print(&p->text, "%" PRId64, range.high);
    text_print(&p->text, "]");
}

static void print_type(Printer *p, LoopType type)
{
    if (type.kind != LOOP_NUMBER)
        text_print(&p->text, type.kind == LOOP_VOID ? "void" : "pointer");
    else if (type.lanes == 1)
        text_print(&p->text, "%s", dtype_name(type.dtype));
    else
        text_print(&p->text, "%sx%d", dtype_name(type.dtype), type.lanes);
}

static void print_attributes(Printer *p, const Instruction *x)
{
    Text *text = &p->text;
    if (x->symbol)
        print_definition(p, x->symbol);
    if (x->size)
        text_print(text, x->op == LOOP_FOR ? " from %s" : " [%s]", size_name(p, x->size));
    if (x->end)
        text_print(text, " to %s by", size_name(p, x->end));
    if (x->active)
        text_print(text, " active %s", size_name(p, x->active));
    if (x->op == LOOP_FOR || x->op == LOOP_INSERT || x->op == LOOP_LOCAL || x->number)
        text_print(text, " %" PRId64, x->number);
    if (x->op == LOOP_CONSTANT && dtype_is_float(x->type.dtype))
        text_print(text, " %.17g", x->scalar.real);
    else if (x->op == LOOP_CONSTANT)
        text_print(text, " %" PRId64, x->scalar.integer);
    for (int i = 0; x->picks && i < x->type.lanes; i++)
        text_print(text, " %d", x->picks[i]);
    if (x->function || x->data || x->name)
        text_print(text, " @%s", x->name ? x->name : x->data ? x->data->name : x->function->name);
}

static void print_block(Printer *p, const Block *block, int depth);

static void print_instruction(Printer *p, const Instruction *x, int depth)
{
    text_print(&p->text, "%*s", 2 * depth, "");
    if (x->type.kind != LOOP_VOID) {
        text_print(&p->text, "%%%d: ", x->id);
        print_type(p, x->type);
        text_print(&p->text, " = ");
    }
    text_print(&p->text, "%s",
               x->op == LOOP_ELEMENT ? element_info(x->element)->name : loop_op_name(x->op));
    if (x->op == LOOP_REDUCE)
        text_print(&p->text, " %s", element_info(x->element)->name);
    for (int i = 0; i < x->operand_count; i++)
        text_print(&p->text, " %%%d", x->operands[i]->id);
    print_attributes(p, x);
    if (x->blocks[0])
        print_block(p, x->blocks[0], depth);
    if (x->blocks[1] && x->blocks[1]->count > 0) {
        text_print(&p->text, " else");
        print_block(p, x->blocks[1], depth);
    }
    text_print(&p->text, "\n");
}

static void print_block(Printer *p, const Block *block, int depth)
{
    text_print(&p->text, " {\n");
    for (int i = 0; i < block->count; i++)
        print_instruction(p, block->items[i], depth + 1);
    text_print(&p->text, "%*s}", 2 * depth, "");
}

const char *loop_function_text(Context *context, const LoopFunction *function)
{
    Printer p = {context, text_new(context), table_new(context), 0};
    text_print(&p.text, "(");
    for (int i = 0; i < function->parameters.count; i++) {
        text_print(&p.text, "%s%%%d: ", i ? ", " : "", function->parameters.items[i]->id);
        print_type(&p, function->parameters.items[i]->type);
    }
    text_print(&p.text, ") -> ");
    print_type(&p, function->result);
    print_block(&p, &function->body, 0);
    return p.text.data;
}

const char *loop_module_text(const LoopModule *module)
{
    Text text = text_new(module->context);
    text_print(&text, "index %s\n\n", dtype_name(module->index_dtype));
    for (int i = 0; i < module->data.count; i++) {
        const LoopData *data = module->data.items[i];
        text_print(&text, "%sdata @%s aligned %d = [", data->is_exported ? "export " : "",
                   data->name, data->alignment);
        for (size_t k = 0; k < data->bytes; k++)
            text_print(&text, "%s%d", k ? ", " : "", ((const uint8_t *)data->contents)[k]);
        text_print(&text, "]\n\n");
    }
    for (int i = 0; i < module->functions.count; i++) {
        const LoopFunction *function = module->functions.items[i];
        text_print(&text, "%s%sfunction @%s%s\n\n", function->is_exported ? "export " : "",
                   function->is_cold ? "cold " : "", function->name,
                   loop_function_text(module->context, function));
    }
    return text.data;
}
