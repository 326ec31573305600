/* Turns a built library into the files that ship. */
#include "formats/archive.h"
#include "formats/elf_file.h"
#include "library/library.h"
#include "library/report.h"
#include "support/embedded.h"

#include <string.h>

Image archive_image(const Library *library)
{
    Context *context = library->context;
    ArchiveMemberList members = {0};
    for (int i = 0; i < library->members.count; i++) {
        const Member *member = &library->members.items[i];
        Image contents = {0};
        if (member->variant) {
            ElfFile file = elf_open(context, member->object.bytes);
            contents = elf_define(context, &file, weights_symbol(member->variant),
                                  library->options->weights_section, &member->variant->weights);
        } else {
            image_append(context, &contents, member->object.bytes.data,
                         member->object.bytes.length);
        }
        PUSH(context, members, (ArchiveMember){member->name, contents, member->exports});
    }
    return archive_of(context, members,
                      library_compilation(library)->target.object_format == OBJECT_MACH_O);
}

static void add_xnnpack_source(Context *context, Outputs *outputs, const char *path)
{
    Text text = text_new(context);
    append_embedded_source(&text, "runtime/ingot.h");
    append_embedded_source(&text, "runtime/xnnpack_layer.h");
    append_embedded_source(&text, "runtime/xnnpack.c");
    outputs_add(outputs, path, text.data, text.length);
}

void add_xnnpack_glue(Context *context, Outputs *outputs, const char *path)
{
    if (!embedded_file("xnnpack.so"))
        fail(context,
             "this ingot was built without XNNPACK, so with --kernels xnnpack it can write an "
             "archive, but neither run the result nor write a shared object");
    outputs_add_embedded(outputs, path, "xnnpack.so");
}

const char *library_file_name(const Library *library)
{
    const Options *options = library->options;
    const char *form = options->emits_c ? "%s.c" : options->emits_shared ? "lib%s.so" : "lib%s.a";
    return format_string(library->context, form, library->name);
}

static void add_weights(const Library *library, Outputs *outputs, const char *folder)
{
    const char *name = format_string(library->context, "%s.weights", library->name);
    if (library->options->has_weights_file)
        image_write(&library->variants.items[0].weights,
                    outputs_open(outputs, path_join(library->context, folder, name)));
}

/* The pool and XNNPACK's glue were built with the compiler, so they suit only its architecture. */
void library_write_shared(const Library *library, Outputs *outputs, const char *folder)
{
    Context *context = library->context;
    const char *name = format_string(context, "lib%s.so", library->name);
    Image image =
        link_shared(context, library->members.count, library->members.items, name, library->tag);
    image_write(&image, outputs_open(outputs, path_join(context, folder, name)));
    add_weights(library, outputs, folder);
    if (library_compilation(library)->target.architecture !=
        target_find(context, "native").architecture)
        return;
    outputs_add_embedded(outputs, path_join(context, folder, "ingot_pool.so"), "pool.so");
    if (library->options->schedule.uses_xnnpack)
        add_xnnpack_glue(context, outputs, path_join(context, folder, "ingot_xnnpack.so"));
}

void library_write(const Library *library, Outputs *outputs, const char *folder)
{
    Context *context = library->context;
    const char *stem = path_join(context, folder, library->name);
    const char *code = path_join(context, folder, library_file_name(library));
    const char *header = header_text(library);
    const char *report = json_pretty(context, report_library(library));
    if (library->options->emits_shared) {
        library_write_shared(library, outputs, folder);
    } else if (library->options->emits_c) {
        const char *source = source_text(library);
        outputs_add(outputs, code, source, strlen(source));
    } else {
        Image archive = archive_image(library);
        image_write(&archive, outputs_open(outputs, code));
    }
    if (!library->options->emits_shared)
        add_weights(library, outputs, folder);
    outputs_add(outputs, format_string(context, "%s.h", stem), header, strlen(header));
    outputs_add(outputs, format_string(context, "%s.json", stem), report, strlen(report));
    if (library->options->schedule.uses_xnnpack)
        add_xnnpack_source(context, outputs, path_join(context, folder, "ingot_xnnpack.c"));
}
