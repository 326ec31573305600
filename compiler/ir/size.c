/* Interning, symbols, and sums and products in canonical form. */
#include "ir/size_internal.h"

#include <ctype.h>
#include <string.h>

static SizeTable *table_of(Context *context)
{
    if (!context->sizes) {
        context->sizes = NEW(context, SizeTable);
        *context->sizes = (SizeTable){.nodes = table_new(context),
                                      .symbols = table_new(context),
                                      .name_counts = table_new(context),
                                      .epoch = 1};
    }
    return context->sizes;
}

static SizeNode *new_node(Context *context, SizeKind kind)
{
    SizeNode *node = NEW(context, SizeNode);
    *node = (SizeNode){.context = context, .kind = kind, .id = table_of(context)->count++};
    node->latest = kind == SIZE_SYMBOL ? node->id : -1;
    if (kind == SIZE_SYMBOL || kind == SIZE_INDEX)
        node->leaf_bits = (uint64_t)1 << (node->id % 64);
    return node;
}

enum { FEW = 32 };

/* `local` has room for FEW items. */
static void *room_for(Context *context, void *local, int count, size_t item_bytes)
{
    return count <= FEW ? local : allocate(context, (size_t)count, item_bytes);
}

Size size_intern(Context *context, SizeKind kind, int64_t value, int count, const Size *operands,
                 const int64_t *coefficients)
{
    int64_t local[FEW][2];
    int64_t(*key)[2] = room_for(context, local, count + 1, sizeof local[0]);
    size_t key_bytes = (size_t)(count + 1) * sizeof local[0];
    key[0][0] = kind;
    key[0][1] = value;
    for (int i = 0; i < count; i++) {
        key[i + 1][0] = operands[i]->id;
        key[i + 1][1] = coefficients ? coefficients[i] : 0;
    }
    Size known = table_get(table_of(context)->nodes, key, key_bytes);
    if (known)
        return known;

    SizeNode *node = new_node(context, kind);
    node->value = value;
    node->count = count;
    if (count)
        node->operands = duplicate(context, operands, (size_t)count, sizeof(Size));
    if (coefficients)
        node->coefficients = duplicate(context, coefficients, (size_t)count, sizeof(int64_t));
    node->has_index = kind == SIZE_INDEX;
    for (int i = 0; i < count; i++) {
        node->has_index |= operands[i]->has_index;
        node->leaf_bits |= operands[i]->leaf_bits;
        if (kind == SIZE_INDEX)
            continue;
        node->height = (int)max_int(node->height, operands[i]->height + 1);
        node->latest = (int)max_int(node->latest, operands[i]->latest);
    }
    table_set(context->sizes->nodes, key, key_bytes, node);
    return node;
}

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

int size_order(Size a, Size b)
{
    if (a == b)
        return 0;
    if (a->height != b->height || a->kind != b->kind)
        return a->height != b->height ? compare(a->height, b->height) : compare(a->kind, b->kind);
    if (a->kind == SIZE_SYMBOL)
        return compare(a->id, b->id);
    if (a->kind == SIZE_INDEX && a->value != b->value)
        return compare(a->value, b->value);
    for (int i = 0; i < a->count && i < b->count; i++) {
        if (a->operands[i] != b->operands[i])
            return size_order(a->operands[i], b->operands[i]);
        if (a->coefficients && a->coefficients[i] != b->coefficients[i])
            return compare(a->coefficients[i], b->coefficients[i]);
    }
    return a->count != b->count ? compare(a->count, b->count) : compare(a->value, b->value);
}

Size size_constant(Context *context, int64_t value)
{
    return size_intern(context, SIZE_CONSTANT, value, 0, NULL, NULL);
}

char *size_identifier(Context *context, const char *name)
{
    char *stem = format_string(context, "%s%s", isalpha((unsigned char)*name) ? "" : "s", name);
    for (char *c = stem; *c; c++)
        if (!isalnum((unsigned char)*c))
            *c = '_';
    return stem;
}

static const char *unused_name(Context *context, const char *stem)
{
    SizeTable *table = table_of(context);
    if (!size_find_symbol(context, stem))
        return stem;

    int *suffix = table_get_string(table->name_counts, stem);
    if (!suffix)
        table_set_string(table->name_counts, stem, suffix = NEW(context, int));
    for (;;) {
        const char *candidate = format_string(context, "%s_%d", stem, ++*suffix);
        if (!size_find_symbol(context, candidate))
            return candidate;
    }
}

void size_add_name(Size symbol, const char *identifier)
{
    symbol->symbol->name = unused_name(symbol->context, identifier);
    table_set_string(symbol->context->sizes->symbols, symbol->symbol->name, symbol);
    PUSH(symbol->context, symbol->context->sizes->named, symbol->symbol->name);
}

Size size_symbol(Context *context, const char *name, Range range)
{
    SizeNode *node = new_node(context, SIZE_SYMBOL);
    node->symbol = NEW(context, Symbol);
    size_add_name(node, size_identifier(context, name));
    node->symbol->label = node->symbol->name;
    node->symbol->range = range;
    return node;
}

Size size_find_symbol(Context *context, const char *name)
{
    return table_get_string(table_of(context)->symbols, name);
}

void size_narrow(Size symbol, Range range)
{
    Range *known = &symbol->symbol->range;
    if (range.low <= known->low && range.high >= known->high)
        return;
    *known = (Range){max_int(known->low, range.low), min_int(known->high, range.high)};
    symbol->context->sizes->epoch++;
}

Range size_suppose(Size symbol, Range range)
{
    Range old = symbol->symbol->range;
    symbol->symbol->range = range;
    symbol->context->sizes->epoch++;
    return old;
}

Size size_index(int slot, Size extent)
{
    if (size_is(extent, 1))
        return size_constant(extent->context, 0);
    return size_intern(extent->context, SIZE_INDEX, slot, 1, &extent, NULL);
}

int64_t size_offset(Size size)
{
    return size->kind == SIZE_SUM || size->kind == SIZE_CONSTANT ? size->value : 0;
}

int size_term_count(Size size)
{
    return size->kind == SIZE_SUM || size->kind == SIZE_CONSTANT ? size->count : 1;
}

Size size_term(Size size, int i)
{
    return size->kind == SIZE_SUM ? size->operands[i] : size;
}

int64_t size_term_coefficient(Size size, int i)
{
    return size->kind == SIZE_SUM ? size->coefficients[i] : 1;
}

int size_factor_count(Size term)
{
    return term->kind == SIZE_PRODUCT || term->kind == SIZE_CONSTANT ? term->count : 1;
}

Size size_factor(Size term, int i)
{
    return term->kind == SIZE_PRODUCT ? term->operands[i] : term;
}

/* a + b * c */
static int64_t multiply_add(Context *context, int64_t a, int64_t b, int64_t c)
{
    int64_t product, sum;
    if (!__builtin_mul_overflow(b, c, &product) && !__builtin_add_overflow(a, product, &sum))
        return sum;
    if (!context->sizes->proof_depth)
        fail(context, "a size does not fit in 64 bits");
    context->sizes->overflowed = true;
    return 0;
}

/* a + scale * b, by merging their sorted terms. */
static Size add_scaled(Size a, int64_t scale, Size b)
{
    Context *context = a->context;
    int a_count = size_term_count(a), b_count = size_term_count(b), count = 0;
    Size local_terms[FEW];
    int64_t local_coefficients[FEW];
    Size *terms = room_for(context, (void *)local_terms, a_count + b_count, sizeof(Size));
    int64_t *coefficients = room_for(context, local_coefficients, a_count + b_count, 8);

    for (int i = 0, j = 0; i < a_count || j < b_count;) {
        bool take_a =
            j == b_count || (i < a_count && size_order(size_term(a, i), size_term(b, j)) <= 0);
        bool take_b = !take_a || (j < b_count && size_term(b, j) == size_term(a, i));
        terms[count] = take_a ? size_term(a, i) : size_term(b, j);
        int64_t from_a = take_a ? size_term_coefficient(a, i++) : 0;
        int64_t from_b = take_b ? size_term_coefficient(b, j++) : 0;
        coefficients[count] = multiply_add(context, from_a, scale, from_b);
        count += coefficients[count] != 0;
    }
    int64_t offset = multiply_add(context, size_offset(a), scale, size_offset(b));
    if (count == 0)
        return size_constant(context, offset);
    if (count == 1 && offset == 0 && coefficients[0] == 1)
        return terms[0];
    return size_intern(context, SIZE_SUM, offset, count, terms, coefficients);
}

static Size product_of(Context *context, int count, const Size *factors)
{
    if (count <= 1)
        return count ? factors[0] : size_constant(context, 1);
    return size_intern(context, SIZE_PRODUCT, 0, count, factors, NULL);
}

static Size multiply_terms(Size a, Size b)
{
    int a_count = size_factor_count(a), b_count = size_factor_count(b), count = 0;
    Size local[FEW];
    Size *factors = room_for(a->context, (void *)local, a_count + b_count, sizeof(Size));
    for (int i = 0, j = 0; i < a_count || j < b_count;) {
        bool take_a =
            j == b_count || (i < a_count && size_order(size_factor(a, i), size_factor(b, j)) <= 0);
        Size next = take_a ? size_factor(a, i++) : size_factor(b, j++);
        bool repeats_condition =
            count && factors[count - 1] == next && next->kind == SIZE_NONNEGATIVE;
        if (!repeats_condition)
            factors[count++] = next;
    }
    return product_of(a->context, count, factors);
}

Size size_divide_term(Size term, Size divisor)
{
    int count = 0, matched = 0;
    Size local[FEW];
    Size *factors = room_for(term->context, (void *)local, size_factor_count(term), sizeof(Size));
    for (int i = 0; i < size_factor_count(term); i++) {
        if (matched < size_factor_count(divisor) &&
            size_factor(term, i) == size_factor(divisor, matched))
            matched++;
        else
            factors[count++] = size_factor(term, i);
    }
    return matched == size_factor_count(divisor) ? product_of(term->context, count, factors) : NULL;
}

void size_split(Size size, Size atom, Size *coefficient, Size *rest)
{
    *coefficient = size_constant(size->context, 0);
    *rest = size;
    for (int i = 0; i < size_term_count(size); i++) {
        Size term = size_term(size, i);
        Size cofactor =
            term->kind == SIZE_PRODUCT || term == atom ? size_divide_term(term, atom) : NULL;
        if (cofactor) {
            *coefficient = add_scaled(*coefficient, size_term_coefficient(size, i), cofactor);
            *rest = add_scaled(*rest, -1, size_mul_int(term, size_term_coefficient(size, i)));
        }
    }
}

Size size_add(Size a, Size b)
{
    Size sum = add_scaled(a, 1, b);
    return size_is_constant(a) || size_is_constant(b) ? sum : size_recombine(sum);
}

Size size_sub(Size a, Size b)
{
    Size sum = add_scaled(a, -1, b);
    return size_is_constant(a) || size_is_constant(b) ? sum : size_recombine(sum);
}

Size size_mul(Size a, Size b)
{
    enum { MAX_TERMS = 1 << 12 };
    if (size_is_constant(a))
        return size_mul_int(b, a->value);
    if ((int64_t)size_term_count(a) * size_term_count(b) > MAX_TERMS)
        fail(a->context, "a size expression has more than %d terms", MAX_TERMS);

    Size product = size_mul_int(a, size_offset(b));
    for (int j = 0; j < size_term_count(b); j++) {
        Size partial = size_mul_int(size_term(b, j), size_offset(a));
        for (int i = 0; i < size_term_count(a); i++)
            partial = add_scaled(partial, size_term_coefficient(a, i),
                                 multiply_terms(size_term(a, i), size_term(b, j)));
        product = add_scaled(product, size_term_coefficient(b, j), partial);
    }
    return product;
}

Size size_add_int(Size a, int64_t b)
{
    return b ? add_scaled(a, 1, size_constant(a->context, b)) : a;
}

Size size_mul_int(Size a, int64_t b)
{
    return b == 1 ? a : add_scaled(size_constant(a->context, 0), b, a);
}
