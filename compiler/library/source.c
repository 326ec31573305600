/* The library as one file of portable C, for --emit c. Each exported function is defined with the
 * types that the header declares, which are read back from the header so that the two cannot part.
 */
#include "library/library.h"
#include "support/text.h"

#include <ctype.h>
#include <string.h>

/* "const float *x" gives "const float *", and "int64_t shape[2]" gives "int64_t *". */
static const char *without_name(Context *context, const char *declarator, size_t length)
{
    size_t end = strcspn(format_string(context, "%.*s", (int)length, declarator), "[");
    bool is_array = end < length;
    while (end > 0 && (isalnum((unsigned char)declarator[end - 1]) || declarator[end - 1] == '_'))
        end--;
    while (end > 0 && declarator[end - 1] == ' ')
        end--;
    return format_string(context, "%.*s%s", (int)end, declarator, is_array ? " *" : "");
}

/* Where the line starts that declares a function, and where its parameters do. */
static bool find_declaration(const char *header, const char *name_and_bracket, const char **line,
                             const char **parameters)
{
    for (const char *at = header; (at = strstr(at, name_and_bracket)); at++) {
        *line = at;
        while ((*line)[-1] != '\n')
            (*line)--;
        *parameters = at + strlen(name_and_bracket);
        if (isalpha((unsigned char)**line) && (at[-1] == ' ' || at[-1] == '*'))
            return true;
    }
    return false;
}

/* The header may give the function its tag through a macro. */
static const char *const *declared_types(const Library *library, const char *header,
                                         const LoopFunction *function)
{
    Context *context = library->context;
    const char *line = NULL;
    const char *at = NULL;
    if (!find_declaration(header, format_string(context, "%s(", function->name), &line, &at)) {
        int length = (int)(strlen(function->name) - strlen(library->tag) - 1);
        const char *untagged = format_string(context, "%.*s(", length, function->name);
        bool is_declared = find_declaration(header, untagged, &line, &at);
        ASSERT(is_declared);
    }
    const char **types = NEW_ARRAY(context, const char *, function->parameters.count + 1);
    types[0] = without_name(context, line, (size_t)(at - line) - 1);
    for (int i = 1; i <= function->parameters.count; i++) {
        at += strspn(at, ", \n");
        size_t length = strcspn(at, ",)");
        types[i] = without_name(context, at, length);
        at += length;
    }
    return types;
}

const char *source_text(const Library *library)
{
    LoopModule *module = library_compilation(library)->lowered.module;
    const char *header = header_text(library);
    for (int i = 0; i < module->functions.count; i++)
        if (module->functions.items[i]->is_exported)
            module->functions.items[i]->c_types =
                declared_types(library, header, module->functions.items[i]);

    const char *name = format_string(library->context, "%s_cpu_supported", library->name);
    LoopBuilder b = loop_function_begin(module, name, loop_type(DTYPE_I32, 1));
    b.function->is_exported = true;
    loop_return(&b, loop_integer(&b, b.function->result, 1));
    loop_function_add(module, b.function);
    return codegen_c(module, library->name);
}
