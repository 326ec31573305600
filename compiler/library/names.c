/* Turns the model's names, which may be any bytes, into C identifiers that collide with no keyword,
 * no usual macro and not each other, while staying as close to the original as that allows. */
#include "import/tensors.h"
#include "library/library.h"
#include "support/table.h"
#include "support/text.h"

#include <ctype.h>
#include <string.h>

enum { MAX_NAME_BYTES = 48 };

/* Of C and C++, lower-case macros of their libraries and compilers, and the API's own parameters.
 */
static const char reserved[] =
    " alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class "
    "co_await co_return co_yield compl complex concept const const_cast consteval constexpr "
    "constinit context continue contract_assert decltype default delete do double dynamic_cast "
    "else "
    "enum errno explicit export extern false far float for friend goto i386 if imaginary inline "
    "int "
    "interface linux long math_errhandling mips mutable namespace near new noexcept noreturn not "
    "not_eq nullptr operator or or_eq pascal private protected public register reinterpret_cast "
    "requires restrict return short signed sizeof small sparc static static_assert static_cast "
    "stderr stdin stdout struct sun switch template this thread_local throw true try typedef "
    "typeid "
    "typename typeof typeof_unqual union unix unsigned using virtual void volatile while workers "
    "xor "
    "xor_eq ";

char *identifier(Context *context, const char *name, const char *fallback)
{
    Text text = text_new(context);
    bool needs_break = false;
    for (const char *at = name ? name : ""; *at && text.length < MAX_NAME_BYTES; at++) {
        if (*at & 0x80 || !isalnum(*at)) {
            needs_break = text.length > 0;
            continue;
        }
        text_print(&text, "%s%c", needs_break ? "_" : "", *at);
        needs_break = false;
    }
    if (isalpha(text.data[0]))
        return text.data;
    return format_string(context, "%s%s%s", fallback, text.length ? "_" : "", text.data);
}

const char *upper_case(Context *context, const char *name)
{
    char *upper = format_string(context, "%s", name);
    for (char *at = upper; *at; at++)
        *at = (char)toupper(*at);
    return upper;
}

const char *library_name(Context *context, const Options *options, const Model *model)
{
    const char *name = options->name;
    if (name && !isdigit(*name & 0x7f) && strlen(name) <= MAX_NAME_BYTES &&
        !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")])
        return name;
    return identifier(context, name ? name : model->name, "model");
}

/* Names that differ only in case would give the same macros, so case does not tell them apart. */
static const char *claim(Context *context, Table *taken, const char *name)
{
    static const char *const endings[] = {"", "_SHAPE", "_CAPACITY"};
    const char *candidate = name;
    for (int number = 2;; number++) {
        const char *keys[COUNT_OF(endings)];
        bool is_free = true;
        for (size_t i = 0; i < COUNT_OF(endings); i++) {
            keys[i] = format_string(context, "%s%s", upper_case(context, candidate), endings[i]);
            is_free &= !table_get_string(taken, keys[i]);
        }
        for (size_t i = 0; is_free && i < COUNT_OF(endings); i++)
            table_set_string(taken, keys[i], candidate);
        if (is_free)
            return candidate;
        candidate = format_string(context, "%s_%d", name, number);
    }
}

static const char *parameter_name(Context *context, Table *taken, const char *original,
                                  const char *fallback)
{
    char *name = identifier(context, original, fallback);
    if (isupper(name[0])) /* as macros and types are */
        for (char *at = name; *at; at++)
            *at = (char)tolower(*at);
    size_t length = strlen(name);
    bool is_type = length > 2 && !strcmp(name + length - 2, "_t");
    if (is_type || strstr(reserved, format_string(context, " %s ", name)))
        name = format_string(context, "%s_%s", name, fallback);
    return claim(context, taken, name);
}

static void add_stems(const Library *library, Table *stems, Signature *signature, StringList names)
{
    Context *context = library->context;
    for (int i = 0; i < names.count; i++) {
        const char *stem =
            format_string(context, "%s%s_%s", library->name, signature->suffix, names.items[i]);
        PUSH(context, signature->stems, claim(context, stems, upper_case(context, stem)));
    }
}

void name_signatures(Library *library)
{
    Context *context = library->context;
    const Program *program = library_compilation(library)->model.program;
    Table *entries = table_new(context), *stems = table_new(context);
    int own_count =
        program->functions.count - (stream_finish_entry(&library_compilation(library)->model) >= 0);
    for (int f = 0; f < program->functions.count; f++) {
        const Function *function = program->functions.items[f];
        const char *name = claim(context, entries, identifier(context, function->name, "entry"));
        bool is_main = (!f && own_count == 1) || !strcmp(name, "forward");
        Signature signature = {.suffix = is_main ? "" : format_string(context, "_%s", name)};

        Table *taken = table_new(context);
        for (int i = 0; i < function->inputs.count + function->outputs.count; i++) {
            Port port;
            function_tensor(function, i, &port);
            const char *role = i < function->inputs.count ? "input" : "output";
            PUSH(context, signature.tensors, parameter_name(context, taken, port.name, role));
        }
        for (int i = 0; i < function->symbols.count; i++)
            PUSH(context, signature.sizes,
                 parameter_name(context, taken, function->symbols.items[i]->symbol->name, "size"));
        add_stems(library, stems, &signature, signature.sizes);
        add_stems(library, stems, &signature, signature.tensors);
        PUSH(context, library->signatures, signature);
    }
}
