/* Walks over sizes: substitution, search, evaluation and printing. */
#include "ir/size_internal.h"
#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Size (*replace)(Size leaf, void *data);
    void *data;
    uint64_t leaf_bits; /* of the leaves that may change */
    bool only_indices;
    int64_t stamp;
} Rewrite;

static Size rewrite(Size size, const Rewrite *r);

static Size rebuild(Size size, const Rewrite *r)
{
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX) {
        Size replacement = r->replace(size, r->data);
        if (replacement || size->kind == SIZE_SYMBOL)
            return replacement ? replacement : size;
        return size_index((int)size->value, rewrite(size->operands[0], r));
    }
    if (size->kind == SIZE_SUM) {
        Size sum = size_constant(size->context, size->value);
        for (int i = 0; i < size->count; i++)
            sum = size_add(sum, size_mul_int(rewrite(size->operands[i], r), size->coefficients[i]));
        return sum;
    }
    Size result = rewrite(size->operands[0], r);
    if (size->kind == SIZE_NONNEGATIVE)
        return size_nonnegative(result);
    static Size (*const combine[])(Size, Size) = {[SIZE_PRODUCT] = size_mul,
                                                  [SIZE_DIV] = size_div,
                                                  [SIZE_MOD] = size_mod,
                                                  [SIZE_MINIMUM] = size_min,
                                                  [SIZE_MAXIMUM] = size_max};
    for (int i = 1; i < size->count; i++)
        result = combine[size->kind](result, rewrite(size->operands[i], r));
    return result;
}

static Size rewrite(Size size, const Rewrite *r)
{
    if (!(size->leaf_bits & r->leaf_bits) || (r->only_indices && !size->has_index))
        return size;
    if (size->visit_stamp != r->stamp) {
        Size result = rebuild(size, r);
        ((SizeNode *)size)->visit_result = result;
        ((SizeNode *)size)->visit_stamp = r->stamp;
    }
    return size->visit_result;
}

static int64_t new_stamp(Size size)
{
    return ++size->context->sizes->visit_stamp;
}

Size size_rewrite(Size size, Size (*replace)(Size leaf, void *data), void *data)
{
    return rewrite(size, &(Rewrite){replace, data, UINT64_MAX, false, new_stamp(size)});
}

static Size replace_one(Size leaf, void *data)
{
    const Size *pair = (const Size *)data;
    return leaf == pair[0] ? pair[1] : NULL;
}

Size size_substitute(Size size, Size leaf, Size replacement)
{
    Size pair[] = {leaf, replacement};
    return rewrite(size, &(Rewrite){replace_one, (void *)pair, leaf->leaf_bits,
                                    leaf->kind == SIZE_INDEX, new_stamp(size)});
}

static Size replace_by_slot(Size leaf, void *data)
{
    return ((const Size *)data)[leaf->value];
}

Size size_at(Size size, const Size *indices)
{
    return rewrite(size,
                   &(Rewrite){replace_by_slot, (void *)indices, UINT64_MAX, true, new_stamp(size)});
}

static bool contains(Size size, Size part, int64_t stamp)
{
    if (size == part)
        return true;
    if (size->id < part->id || (size->leaf_bits & part->leaf_bits) != part->leaf_bits ||
        size->kind == SIZE_INDEX || size->visit_stamp == stamp)
        return false;
    ((SizeNode *)size)->visit_stamp = stamp;
    for (int i = 0; i < size->count; i++)
        if (contains(size->operands[i], part, stamp))
            return true;
    return false;
}

bool size_contains(Size size, Size part)
{
    return contains(size, part, new_stamp(size));
}

static void visit_leaves(Size size, void (*visit)(Size leaf, void *data), void *data, int64_t stamp)
{
    if (size->visit_stamp == stamp)
        return;
    ((SizeNode *)size)->visit_stamp = stamp;
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX)
        visit(size, data);
    else
        for (int i = 0; i < size->count; i++)
            visit_leaves(size->operands[i], visit, data, stamp);
}

void size_visit_leaves(Size size, void (*visit)(Size leaf, void *data), void *data)
{
    visit_leaves(size, visit, data, new_stamp(size));
}

Size size_coefficient(Size size, Size leaf)
{
    Size coefficient, rest;
    size_split(size, leaf, &coefficient, &rest);
    return size_contains(coefficient, leaf) || size_contains(rest, leaf) ? NULL : coefficient;
}

int64_t size_evaluate(Size size, int64_t (*lookup)(Size leaf, void *data), void *data)
{
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX)
        return lookup(size, data);
    if (size->kind == SIZE_CONSTANT || size->kind == SIZE_SUM || size->kind == SIZE_PRODUCT) {
        uint64_t total = size->kind == SIZE_PRODUCT ? 1 : (uint64_t)size->value;
        for (int i = 0; i < size->count; i++) {
            uint64_t part = (uint64_t)size_evaluate(size->operands[i], lookup, data);
            total =
                size->coefficients ? total + part * (uint64_t)size->coefficients[i] : total * part;
        }
        return (int64_t)total;
    }
    int64_t a = size_evaluate(size->operands[0], lookup, data);
    if (size->kind == SIZE_NONNEGATIVE)
        return a >= 0;
    int64_t b = size_evaluate(size->operands[1], lookup, data);
    if (size->kind == SIZE_DIV || size->kind == SIZE_MOD)
        return size->kind == SIZE_DIV ? floor_divide(a, b) : floor_remainder(a, b);
    return size->kind == SIZE_MINIMUM ? min_int(a, b) : max_int(a, b);
}

static int64_t example_of(Size leaf, void *is_known)
{
    if (leaf->symbol && leaf->symbol->has_example)
        return leaf->symbol->example;
    *(bool *)is_known = false;
    return 0;
}

bool size_example(Size size, int64_t *value)
{
    bool is_known = true;
    *value = size_evaluate(size, example_of, &is_known);
    return is_known;
}

typedef struct {
    const char *text;
    int64_t coefficient;
} Part;

static int compare_parts(const void *a, const void *b)
{
    return strcmp(((const Part *)a)->text, ((const Part *)b)->text);
}

static const char *factor_text(Size size)
{
    bool is_plain = size->kind != SIZE_SUM && size->kind != SIZE_PRODUCT &&
                    size->kind != SIZE_DIV && size->kind != SIZE_MOD &&
                    !(size_is_constant(size) && size->value < 0);
    return is_plain ? size_text(size) : format_string(size->context, "(%s)", size_text(size));
}

/* In the order of their text, which unlike their ids survives being read back. */
static Part *sorted_parts(Size size)
{
    Part *parts = NEW_ARRAY(size->context, Part, size->count);
    for (int i = 0; i < size->count; i++) {
        Size operand = size->operands[i];
        int64_t coefficient = size->coefficients ? size->coefficients[i] : 1;
        bool is_factor =
            size->kind == SIZE_PRODUCT || (coefficient != 1 && operand->kind != SIZE_PRODUCT);
        parts[i] = (Part){is_factor ? factor_text(operand) : size_text(operand), coefficient};
    }
    qsort(parts, (size_t)size->count, sizeof *parts, compare_parts);
    return parts;
}

static uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static const char *polynomial_text(Size size)
{
    Text text = text_new(size->context);
    const Part *parts = sorted_parts(size);
    for (int i = 0; i < size->count; i++) {
        if (parts[i].coefficient < 0)
            text_print(&text, i ? " - " : "-");
        else if (i)
            text_print(&text, size->kind == SIZE_SUM ? " + " : "*");
        if (magnitude(parts[i].coefficient) != 1)
            text_print(&text, "%" PRIu64 "*", magnitude(parts[i].coefficient));
        text_print(&text, "%s", parts[i].text);
    }
    if (size->value)
        text_print(&text, " %c %" PRIu64, size->value < 0 ? '-' : '+', magnitude(size->value));
    return text.data;
}

const char *size_text(Size size)
{
    Context *context = size->context;
    switch (size->kind) {
    case SIZE_CONSTANT:
        return format_string(context, "%" PRId64, size->value);
    case SIZE_SYMBOL:
        return size->symbol->name;
    case SIZE_INDEX:
        return format_string(context, "#%" PRId64, size->value);
    case SIZE_SUM:
    case SIZE_PRODUCT:
        return polynomial_text(size);
    case SIZE_DIV:
    case SIZE_MOD:
        return format_string(context, "%s%c%s", factor_text(size->operands[0]),
                             size->kind == SIZE_DIV ? '/' : '%', factor_text(size->operands[1]));
    case SIZE_NONNEGATIVE:
        return format_string(context, "nonnegative(%s)", size_text(size->operands[0]));
    default: {
        const Part *parts = sorted_parts(size);
        return format_string(context, "%s(%s, %s)", size->kind == SIZE_MINIMUM ? "min" : "max",
                             parts[0].text, parts[1].text);
    }
    }
}
