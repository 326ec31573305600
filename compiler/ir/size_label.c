/* Names the sizes that are read from data in the user's own words.
 *
 * Each is first numbered by its kind, as item_2. Users' flags hold those names, so they keep their
 * meaning, and no label may take one. */
#include "ir/size_internal.h"

#include <ctype.h>
#include <string.h>

static bool is_numbered_name(const char *word)
{
    static const char *const kinds[] = {"item", "count", "size"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strncmp(word, kinds[i], strlen(kinds[i])) != 0)
            continue;
        const char *rest = word + strlen(kinds[i]);
        return !*rest || (*rest == '_' && !rest[1 + strspn(rest + 1, "0123456789")]);
    }
    return false;
}

static bool is_same_line(const Location *a, const Location *b)
{
    if (!a || !b)
        return a == b;
    return a->line == b->line &&
           (a->file && b->file ? !strcmp(a->file, b->file) : a->file == b->file);
}

static bool can_take(Size symbol, const char *label)
{
    Size holder = size_find_symbol(symbol->context, label);
    if (!holder)
        return !is_numbered_name(label);
    return holder == symbol ||
           (holder->symbol->has_own_label && !strcmp(holder->symbol->label, label) &&
            is_same_line(holder->symbol->location, symbol->symbol->location));
}

void size_label(Size symbol, const char *word)
{
    Context *context = symbol->context;
    const Location *at = symbol->symbol->location;
    word += strspn(word, "/_");
    if (!*word)
        return;
    const char *label = size_identifier(context, word);
    if (!can_take(symbol, label))
        label = at && at->line ? format_string(context, "%s_line%d", label, at->line)
                               : format_string(context, "%s_value", label);
    bool is_free = can_take(symbol, label);
    Size holder = size_find_symbol(context, label);
    if (holder != symbol)
        size_add_name(symbol, label);
    if (is_free && holder && holder != symbol) {
        symbol->symbol->fellow = holder->symbol->fellow;
        holder->symbol->fellow = symbol->symbol;
    }
    symbol->symbol->label = is_free ? label : symbol->symbol->name;
    symbol->symbol->has_own_label = true;
}

static bool is_word(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* The last name before `end`, passing over a subscript, as `lengths` in `self.lengths[0]`. */
static const char *name_before(Context *context, const char *code, const char *end)
{
    for (int depth = 0; end > code && (depth || end[-1] == ']' || end[-1] == ' '); end--)
        depth += (end[-1] == ']') - (end[-1] == '[');
    const char *start = end;
    while (start > code && is_word(start[-1]))
        start--;
    return start < end ? format_string(context, "%.*s", (int)(end - start), start) : NULL;
}

/* The target of `n = ...`, `n: int = ...` or `n += ...`, and the last of several. */
static const char *assigned_name(Context *context, const char *code)
{
    const char *end = code + strcspn(code, "=(\"'#");
    if (*end != '=' || end[1] == '=' || end == code || strchr("<>!", end[-1]))
        return NULL;
    const char *colon = code + strcspn(code, ":[");
    if (*colon == ':' && colon < end)
        end = colon;
    while (end > code && strchr("+-*/%|&^", end[-1]))
        end--;
    return name_before(context, code, end);
}

/* The tensor in `n.item()`, `n.max().item()`, `n.tolist()` or `int(n)`. */
static const char *converted_name(Context *context, const char *code)
{
    const char *end = strstr(code, ".item()");
    end = end ? end : strstr(code, ".tolist()");
    while (end && end - code > 2 && !strncmp(end - 2, "()", 2)) {
        for (end -= 2; end > code && is_word(end[-1]);)
            end--;
        end = end > code && end[-1] == '.' ? end - 1 : NULL;
    }
    const char *call = strstr(code, "int(");
    if (!end && call && (call == code || !is_word(call[-1])))
        for (end = call + strlen("int("); is_word(*end);)
            end++;
    return end && *end != '(' ? name_before(context, code, end) : NULL;
}

void size_label_from_code(Size symbol)
{
    Context *context = symbol->context;
    const Location *at = symbol->symbol->location;
    if (!at || !at->code || !*at->code)
        return;
    const char *word = assigned_name(context, at->code);
    word = word ? word : converted_name(context, at->code);
    size_label(symbol, word ? word : format_string(context, "size_line%d", at->line));
}
