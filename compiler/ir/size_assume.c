/* Facts that hold for a while, as a branch's condition does, and symbols that were made on trial.
 */
#include "ir/size_internal.h"

static void find_youngest(Size leaf, void *data)
{
    Size *youngest = data;
    if (!*youngest || leaf->id > (*youngest)->id)
        *youngest = leaf;
}

static void assume_range(Assumption *assumption, Size symbol, Range range, Size limit)
{
    Symbol *s = symbol->symbol;
    range = (Range){max_int(range.low, s->range.low), min_int(range.high, s->range.high)};
    if (range.low > range.high || assumption->count == (int)COUNT_OF(assumption->symbols))
        return;
    assumption->symbols[assumption->count] = symbol;
    assumption->before[assumption->count++] = *s;
    if (limit && !size_is_constant(limit))
        s->limit = s->limit ? size_min(s->limit, limit) : limit;
    s->range = range;
    s->example = max_int(range.low, min_int(s->example, range.high));
    symbol->context->sizes->epoch++;
}

/* A limit may only use older symbols, so the fact is stated about the youngest. */
static void assume_nonnegative(Assumption *assumption, Size size)
{
    Size symbol = NULL;
    size_visit_leaves(size, find_youngest, (void *)&symbol);
    Size scale = symbol && (symbol->symbol->node || assumption->narrows_inputs)
                     ? size_coefficient(size, symbol)
                     : NULL;
    if (!scale || !size_is_constant(scale) || !scale->value || scale->value == INT64_MIN)
        return;
    Size rest = size_sub(size, size_mul(scale, symbol));
    Size end = size_div_int(rest, scale->value < 0 ? -scale->value : scale->value);
    int64_t high = size_range(end).high;
    if (scale->value < 0)
        assume_range(assumption, symbol, (Range){INT64_MIN, high}, end);
    else if (high != INT64_MAX && high != INT64_MIN)
        assume_range(assumption, symbol, (Range){-high, INT64_MAX}, NULL);
}

static void assume(Assumption *assumption, Size condition)
{
    for (int i = 0; condition->kind == SIZE_PRODUCT && i < condition->count; i++)
        assume(assumption, condition->operands[i]);
    if (condition->kind == SIZE_NONNEGATIVE)
        assume_nonnegative(assumption, condition->operands[0]);
    else if (condition->kind != SIZE_PRODUCT)
        assume_nonnegative(assumption, size_add_int(condition, -1));
}

static Size keep_leaf(Size leaf, void *data)
{
    (void)leaf;
    (void)data;
    return NULL;
}

Size size_refresh(Size size)
{
    return size_rewrite(size, keep_leaf, NULL);
}

Assumption size_assume(Size condition)
{
    Assumption assumption = {0};
    assume(&assumption, size_refresh(condition));
    return assumption;
}

Assumption size_assume_for_proof(Size condition)
{
    Assumption assumption = {.narrows_inputs = true};
    assume(&assumption, size_refresh(condition));
    return assumption;
}

void size_retract(const Assumption *assumption)
{
    for (int i = assumption->count - 1; i >= 0; i--)
        size_restore(assumption->symbols[i], &assumption->before[i]);
}

void size_restore(Size symbol, const Symbol *before)
{
    symbol->symbol->range = before->range;
    symbol->symbol->limit = before->limit;
    symbol->symbol->example = before->example;
    symbol->context->sizes->epoch++;
}

int size_symbol_count(Context *context)
{
    return context->sizes ? context->sizes->named.count : 0;
}

void size_forget_symbols(Context *context, int kept)
{
    SizeTable *table = context->sizes;
    if (size_symbol_count(context) <= kept)
        return;
    while (table->named.count > kept)
        table_set_string(table->symbols, table->named.items[--table->named.count], NULL);
    table->name_counts = table_new(context);
}
