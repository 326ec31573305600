/* The text is untrusted, so nesting and the growth of size expressions are limited. */
#include "ir/text/scanner.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPERATORS = 4096, MAX_PRODUCT_TERMS = 1024 };

static char *copy_text(Context *context, const char *text, size_t length)
{
    char *copy = allocate(context, length + 1, 1);
    if (length)
        memcpy(copy, text, length);
    return copy;
}

Scanner scanner_new(Context *context, const char *text, size_t length)
{
    const char *copy = copy_text(context, text, length);
    return (Scanner){.context = context,
                     .what = "graph",
                     .start = copy,
                     .at = copy,
                     .end = copy + length,
                     .symbols = table_new(context)};
}

void scan_fail(const Scanner *s, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(s->context, format, arguments);
    va_end(arguments);
    size_t line = 1;
    for (const char *c = s->start; c < s->at; c++)
        line += *c == '\n';
    fail(s->context, "line %zu of the %s: %s", line, s->what, message);
}

void scan_enter(Scanner *s)
{
    if (++s->depth > MAX_NESTING)
        scan_fail(s, "nesting is deeper than the limit of %d", MAX_NESTING);
}

void scan_leave(Scanner *s)
{
    s->depth--;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_word_part(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

char scan_peek(Scanner *s)
{
    s->at += strspn(s->at, " \t\r");
    if (*s->at == '#' && !is_digit(s->at[1]))
        s->at += strcspn(s->at, "\n");
    return *s->at;
}

void scan_blank_lines(Scanner *s)
{
    while (scan_peek(s) == '\n')
        s->at++;
}

bool scan_accept(Scanner *s, char mark)
{
    if (scan_peek(s) != mark)
        return false;
    s->at++;
    return true;
}

bool scan_accept_word(Scanner *s, const char *word)
{
    if (scan_peek(s) != *word)
        return false;
    size_t length = strlen(word);
    if (strncmp(s->at, word, length) != 0 || is_word_part(s->at[length]))
        return false;
    s->at += length;
    return true;
}

void scan_expect(Scanner *s, char mark)
{
    if (scan_accept(s, mark))
        return;
    if (mark == '\n')
        scan_fail(s, "expected the end of the line");
    scan_fail(s, "expected '%c'", mark);
}

void scan_expect_word(Scanner *s, const char *word)
{
    if (!scan_accept_word(s, word))
        scan_fail(s, "expected '%s'", word);
}

bool scan_more(Scanner *s, int64_t index, char closing)
{
    scan_blank_lines(s);
    if (scan_accept(s, closing))
        return false;
    if (index)
        scan_expect(s, ',');
    scan_blank_lines(s);
    return true;
}

int scan_accept_choice(Scanner *s, const char *const *words)
{
    for (int i = 0; words[i]; i++)
        if (scan_accept_word(s, words[i]))
            return i;
    return -1;
}

int scan_choice(Scanner *s, const char *const *words, const char *what)
{
    int choice = scan_accept_choice(s, words);
    if (choice < 0)
        scan_fail(s, "expected %s", what);
    return choice;
}

const char *scan_word(Scanner *s)
{
    if (!is_word_part(scan_peek(s)) || is_digit(*s->at))
        scan_fail(s, "expected a name");
    const char *start = s->at;
    while (is_word_part(*s->at))
        s->at++;
    return copy_text(s->context, start, (size_t)(s->at - start));
}

const char *scan_symbol_name(Scanner *s)
{
    if (scan_accept(s, '$'))
        return format_string(s->context, "$%lld", (long long)scan_integer(s));
    return scan_word(s);
}

const char *scan_string(Scanner *s)
{
    scan_expect(s, '"');
    const char *start = s->at;
    bool has_escape = false;
    for (; *s->at != '"'; s->at++) {
        if (*s->at == '\\') {
            has_escape = true;
            s->at++;
        }
        if (!*s->at || *s->at == '\n')
            scan_fail(s, "a string does not end");
    }
    size_t length = (size_t)(s->at++ - start);
    char *string = copy_text(s->context, start, length);
    if (!has_escape)
        return string;
    json_t *json = json_loadb(start - 1, length + 2, JSON_DECODE_ANY, NULL);
    if (!json)
        scan_fail(s, "a string is not valid JSON");
    memcpy(string, json_string_value(json), json_string_length(json) + 1); /* never longer */
    json_decref(json);
    return string;
}

const char *scan_string_or_none(Scanner *s)
{
    return scan_accept_word(s, "none") ? NULL : scan_string(s);
}

bool scan_sees_integer(Scanner *s)
{
    bool is_negative = scan_peek(s) == '-';
    const char *digits = s->at + is_negative;
    size_t length = strspn(digits, "0123456789");
    return length && (digits[length] != '.' || digits[length + 1] == '.') &&
           digits[length] != 'e' && digits[length] != 'E';
}

int64_t scan_integer(Scanner *s)
{
    if (!scan_sees_integer(s))
        scan_fail(s, "expected an integer");
    char *end;
    errno = 0;
    int64_t value = strtoll(s->at, &end, 10);
    if (errno)
        scan_fail(s, "an integer does not fit 64 bits");
    s->at = end;
    return value;
}

int scan_integer_below(Scanner *s, int limit)
{
    int64_t value = scan_integer(s);
    if (value < 0 || value >= limit)
        scan_fail(s, "expected a number from 0 to %d", limit - 1);
    return (int)value;
}

double scan_real(Scanner *s)
{
    if (scan_peek(s) == '\n')
        scan_fail(s, "expected a number");
    char *end;
    double value = strtod(s->at, &end);
    if (end == s->at)
        scan_fail(s, "expected a number");
    s->at = end;
    return value;
}

DType scan_dtype(Scanner *s)
{
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (scan_accept_word(s, dtype_name(dtype)))
            return dtype;
    scan_fail(s, "expected an element type");
}

ElementOp scan_accept_element(Scanner *s)
{
    ElementOp op = 0;
    while (op < ELEMENT_COUNT && !scan_accept_word(s, element_info(op)->name))
        op++;
    return op;
}

static Size scan_sum(Scanner *s);

static Size scan_function(Scanner *s, const char *name)
{
    Size first = scan_sum(s);
    Size result;
    if (!strcmp(name, "nonnegative")) {
        result = size_nonnegative(first);
    } else if (!strcmp(name, "min") || !strcmp(name, "max")) {
        scan_expect(s, ',');
        Size second = scan_sum(s);
        result = !strcmp(name, "min") ? size_min(first, second) : size_max(first, second);
    } else {
        scan_fail(s, "sizes have no function '%s'", name);
    }
    scan_expect(s, ')');
    return result;
}

static Size scan_factor(Scanner *s)
{
    if (++s->operator_count > MAX_OPERATORS)
        scan_fail(s, "a size has more than %d parts", MAX_OPERATORS);
    if (scan_sees_integer(s))
        return size_constant(s->context, scan_integer(s));
    if (scan_accept(s, '(')) {
        Size inner = scan_sum(s);
        scan_expect(s, ')');
        return inner;
    }
    if (scan_accept(s, '#')) {
        int64_t slot = scan_integer(s);
        if (slot >= s->slot_count)
            scan_fail(s, "there is no index #%lld here", (long long)slot);
        return size_index((int)slot, s->slots[slot]);
    }
    const char *name = scan_symbol_name(s);
    if (scan_accept(s, '('))
        return scan_function(s, name);
    Size symbol = table_get_string(s->symbols, name);
    if (!symbol)
        scan_fail(s, "the size '%s' is not declared", name);
    return symbol;
}

static Size scan_term(Scanner *s)
{
    Size term = scan_factor(s);
    for (;;) {
        if (scan_accept(s, '*')) {
            Size factor = scan_factor(s);
            if ((int64_t)term->count * factor->count > MAX_PRODUCT_TERMS)
                scan_fail(s, "a size multiplies out to more than %d terms", MAX_PRODUCT_TERMS);
            term = size_mul(term, factor);
        } else if (scan_accept(s, '/')) {
            term = size_div(term, scan_factor(s));
        } else if (scan_accept(s, '%')) {
            term = size_mod(term, scan_factor(s));
        } else {
            return term;
        }
    }
}

static Size scan_sum(Scanner *s)
{
    scan_enter(s);
    bool is_negated = !scan_sees_integer(s) && scan_accept(s, '-');
    Size sum = size_mul_int(scan_term(s), is_negated ? -1 : 1);
    for (;;) {
        if (scan_accept(s, '+'))
            sum = size_add(sum, scan_term(s));
        else if (scan_accept(s, '-'))
            sum = size_sub(sum, scan_term(s));
        else
            break;
    }
    scan_leave(s);
    return sum;
}

Size scan_size(Scanner *s)
{
    s->operator_count = 0;
    return scan_sum(s);
}

SizeList scan_sizes(Scanner *s)
{
    SizeList sizes = {0};
    scan_expect(s, '[');
    while (scan_more(s, sizes.count, ']'))
        PUSH(s->context, sizes, scan_size(s));
    return sizes;
}
