/* A whole C file: the routines that the module uses, its data and its functions. */
#include "codegen/c/printer.h"
#include "support/embedded.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const EmbeddedFile *find_header(Context *context, const char *line)
{
    const char *directive = "#include \"";
    if (strncmp(line, directive, strlen(directive)) != 0)
        return NULL;
    const char *name = line + strlen(directive);
    name = format_string(context, "%.*s", (int)strcspn(name, "\""), name);
    const EmbeddedFile *file =
        embedded_file(strchr(name, '/') ? name : format_string(context, "runtime/%s", name));
    ASSERT(file);
    return file;
}

/* Such a line starts the declaration of an external function, whose name begins with "ingot_". */
static bool needs_static(const char *line)
{
    static const char *const others[] = {"static", "typedef", "INGOT_INLINE"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (strncmp(line, others[i], strlen(others[i])) == 0)
            return false;
    return isalpha((unsigned char)line[0]) && strstr(line, "ingot_") && strchr(line, '(');
}

/* Puts headers in place, and makes functions static so that several models can link together. */
static void include_source(Text *out, const EmbeddedFile *file)
{
    for (const char *at = file->bytes; at < file->end; at += strcspn(at, "\n") + 1) {
        const char *line = format_string(out->context, "%.*s", (int)strcspn(at, "\n"), at);
        const EmbeddedFile *header = find_header(out->context, line);
        if (header)
            include_source(out, header);
        else
            text_print(out, "%s%s\n", needs_static(line) ? "static " : "", line);
    }
    text_print(out, "\n");
}

/* Words of 64 bits align the data for any element, and compile several times faster than bytes. */
static void print_data(CPrinter *p, Text *out, const LoopData *data)
{
    enum { WORDS_PER_LINE = 5 };
    text_print(out, "%sconst uint64_t %s[] = {", data->is_exported ? "" : "static ",
               c_global_name(p, data->name, data->is_exported));
    for (size_t at = 0; at == 0 || at < data->bytes; at += 8) {
        uint64_t word = 0;
        if (at < data->bytes)
            memcpy(&word, (const char *)data->contents + at,
                   data->bytes - at < 8 ? data->bytes - at : 8);
        text_print(out, "%s0x%" PRIx64 ",", at / 8 % WORDS_PER_LINE ? "" : "\n    ", word);
    }
    text_print(out, "\n};\n\n");
}

/* The runtime calls a kernel through a pointer, so its type must be exactly IngotKernel. */
static const char *const *declared_types(const LoopModule *module, const LoopFunction *function)
{
    static const char *const kernel[] = {"void", "const intptr_t *", "void *", "intptr_t",
                                         "intptr_t"};
    if (function->c_types)
        return function->c_types;
    bool is_kernel = function->result.kind == LOOP_VOID && function->parameters.count == 4;
    for (int i = 0; is_kernel && i < 4; i++) {
        LoopType type = function->parameters.items[i]->type;
        is_kernel = i < 2 ? type.kind == LOOP_POINTER
                          : type.kind == LOOP_NUMBER && type.dtype == module->index_dtype;
    }
    return is_kernel ? kernel : NULL;
}

static const char *plain_type(LoopType type)
{
    return type.kind == LOOP_POINTER ? "void *" : c_type(type);
}

static void print_function(CPrinter *p, const LoopModule *module, const LoopFunction *function)
{
    const char *const *types = declared_types(module, function);
    text_print(&p->code, "\n%s%s %s(", function->is_exported ? "" : "static ",
               types ? types[0] : plain_type(function->result),
               c_global_name(p, function->name, function->is_exported));
    for (int i = 0; i < function->parameters.count; i++)
        text_print(&p->code, "%s%s p%d", i ? ", " : "",
                   types ? types[i + 1] : plain_type(function->parameters.items[i]->type), i);
    text_print(&p->code, "%s)\n", function->parameters.count ? "" : "void");
    c_print_body(p, function);
}

const char *codegen_c(const LoopModule *module, const char *prefix)
{
    loop_module_verify_or_abort(module);
    Context *context = module->context;
    CPrinter p = {
        .context = context,
        .prefix = prefix,
        .code = text_new(context),
        .declarations = text_new(context),
        .declared = table_new(context),
    };
    for (int i = 0; i < module->functions.count; i++)
        print_function(&p, module, module->functions.items[i]);

    const struct {
        bool is_used;
        const char *path;
    } sources[] = {
        {true, "kernels/portable.h"},      {p.uses_math, "kernels/math.c"},
        {p.uses_fft, "kernels/fft.c"},     {p.uses_fixed_fft, "kernels/fft_fixed.c"},
        {p.uses_sort, "kernels/sort.c"},   {p.uses_factor, "kernels/factor.c"},
        {p.uses_runtime, "runtime/run.c"},
    };
    Text out = text_new(context);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (sources[i].is_used)
            include_source(&out, embedded_file(sources[i].path));
    int bits = 8 * dtype_bytes(module->index_dtype);
    text_print(&out,
               "#if UINTPTR_MAX != UINT%d_MAX\n"
               "#error \"This code needs %d-bit pointers. Emit it again with another --target.\"\n"
               "#endif\n\n%s\n",
               bits, bits, p.declarations.data);
    for (int i = 0; i < module->data.count; i++)
        print_data(&p, &out, module->data.items[i]);
    text_append(&out, p.code.data, p.code.length);
    return out.data;
}
